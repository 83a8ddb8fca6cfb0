"""A scripted agent whose first plan breaks a public name, and whose code gets the tax rate wrong."""

import os
import sys
from pathlib import Path

prompt, source = sys.stdin.read(), Path("orders.py")
code = source.read_text()

match os.environ["GENG_NODE"]:
    case "plan":
        print("Add the tax inside total()." if "must keep its name" in prompt else "Rename total() to gross().")
    case "implement":
        code = code.replace("total", "gross") if "Rename" in prompt else code
        source.write_text(code.replace("sum(cents)", "sum(cents) * 102 // 100"))
        print("Added the tax.")
    case "fix" if os.environ.get("FIXER") == "stuck":
        source.write_text(f"{code}# guess {os.environ['GENG_ROUND']}\n")
        print("Made a guess.")
    case "fix":
        source.write_text(code.replace("102", "120"))
        print("Corrected the rate.")
