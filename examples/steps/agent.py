"""A scripted agent that knows three functions, and slips once on the second."""

import os
import re
import sys
from pathlib import Path

KNOWN = {"double": ("n * 2", 2), "quadruple": ("double(n) + 1", 4), "octuple": ("double(quadruple(n))", 8)}
FUNCTION = '''

def {name}(n):
    """
    >>> {name}(1)
    {result}
    """
    return {body}
'''
source = Path("multiples.py")

match os.environ["GENG_NODE"].split("/")[-1]:  # inside a step, a node's name is like steps/2/fix
    case "plan":
        print(*(f"Add {name}()" for name in KNOWN), sep="\n")
    case "implement":
        name = re.findall(r"(\w+)\(\)", sys.stdin.read())[0]
        body, result = KNOWN.get(name, ("NotImplemented", 0))
        source.write_text(source.read_text() + FUNCTION.format(name=name, body=body, result=result))
        print(f"Added {name}().")
    case "fix":
        source.write_text(source.read_text().replace("double(n) + 1", "double(double(n))"))
        print("Checked the arithmetic.")
