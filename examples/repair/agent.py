"""A scripted agent. Its first draft has three faults, and it mends each only when its prompt complains of it."""

import os
import sys
from pathlib import Path

DRAFT = """import re


def slugify(title):
    print(title)
    return "-".join(re.findall("[^ ]+", title.lower()))
"""
REPAIRS = {  # complaint: (faulty text, mended text)
    "test_drops_punctuation": ("[^ ]+", "[a-z0-9]+"),
    "stray print": ("    print(title)\n", ""),
    "needs a docstring": ("(title):\n", '(title):\n    """The words of a title, joined by hyphens."""\n'),
}
source, prompt = Path("src/slug.py"), sys.stdin.read()
Path(os.environ["GENG_USAGE"]).write_text('{"usd": 0}')

match os.environ["GENG_NODE"]:
    case "plan":
        print("1. Split the title into words.\n2. Join them with hyphens.")
        for objection in prompt.splitlines()[1:]:
            print(">", objection)
    case "implement":
        source.write_text(DRAFT)
        print("Drafted slugify() from:", prompt)
    case "fix":
        for complaint, (faulty, mended) in REPAIRS.items():
            if complaint in prompt and faulty in source.read_text():
                source.write_text(source.read_text().replace(faulty, mended))
                print("Mended:", complaint)
    case "review":
        print("VERDICT: ok" if '"""' in source.read_text() else "slugify() needs a docstring.\nVERDICT: changes")
