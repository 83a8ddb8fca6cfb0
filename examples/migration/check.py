"""Fails while any package still makes the old call, so it passes only on all the owners' work together."""

import sys
from pathlib import Path

left = [path.as_posix() for path in sorted(Path("packages").rglob("*.py")) if "logging.warn(" in path.read_text()]
sys.exit(f"not migrated: {', '.join(left)}" if left else 0)
