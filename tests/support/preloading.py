"""What the server in forking.py imports once, so that no process that it forks has to."""

import gc
import importlib

import geng

IMPORTED_ON_DEMAND = ["concurrent.futures.thread", "glob", "shutil", "socket", "subprocess", "tomllib", "uuid"]

for name in [*IMPORTED_ON_DEMAND, *(f"geng_tools.{module}" for module, _ in geng.find_tools().values())]:
    importlib.import_module(name)
gc.freeze()
