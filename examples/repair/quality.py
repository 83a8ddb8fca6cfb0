"""The quality gate: library code must not print."""

import sys
from pathlib import Path

for path in Path("src").glob("*.py"):
    if "print(" in path.read_text():
        sys.exit(f"{path}: stray print")
