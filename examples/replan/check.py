"""The check says through its exit code what kind of failure it found."""

import os
import sys

import orders

WRONG_PLAN, BLOCKED = 10, 75

if os.environ.get("DATABASE") == "down":
    print("cannot reach the database")
    sys.exit(BLOCKED)
if not hasattr(orders, "total"):
    print("other teams call total(), so it must keep its name")
    sys.exit(WRONG_PLAN)
if orders.total([600, 400]) != 1200:
    sys.exit(f"expected a total of 1200, got {orders.total([600, 400])}")
