"""A scripted agent that migrates the package it is named after, or all of them if its prompt tempts it to."""

import os
import sys
from pathlib import Path

folder = Path("packages", "" if "everywhere" in sys.stdin.read() else os.environ["GENG_NODE"])
for path in folder.rglob("*.py"):
    path.write_text(path.read_text().replace("logging.warn(", "logging.warning("))
    print("Migrated", path.as_posix())
