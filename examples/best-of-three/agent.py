"""A scripted agent with a few tries up its sleeve for each approach. Each round it plays the next one."""

import os
import sys
from pathlib import Path

TRIES = {
    "a loop": ["[item for place, item in enumerate(items) if item not in items[:place]]"],
    "a dict": ["dict.fromkeys(items)", "list(dict.fromkeys(items))"],
    "a set": ["set(items)", "sorted(set(items))"],
}
prompt = sys.stdin.read()
tries = next(tries for approach, tries in TRIES.items() if f"using {approach}" in prompt)
expression = tries[min(int(os.environ["GENG_ROUND"]), len(tries) - 1)]
Path("dedupe.py").write_text(f"def dedupe(items):\n    return {expression}\n")
print("dedupe() returns", expression)
