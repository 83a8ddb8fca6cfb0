"""Stands in for an agent: rewrites one function in the module of toolz that its prompt names.

Usage: refactor.py MODULE [carelessly]. A careless rewrite looks plausible and has a bug.
"""

import sys
from pathlib import Path

# module: (the old text, a sound rewrite, a careless one)
REWRITES = {
    "dicttoolz": (
        "rv.update(zip(d.keys(), map(func, d.values())))",
        "rv.update((key, func(value)) for key, value in d.items())",
        "rv.update((key, func(key)) for key, value in d.items())",
    ),
    "itertoolz": (
        "d = collections.defaultdict(int)\n    for item in seq:\n        d[item] += 1\n    return dict(d)",
        "return dict(collections.Counter(iter(seq)))",
        "return dict(collections.Counter(set(seq)))",
    ),
    "functoolz": (
        "for func in funcs:\n        data = func(data)\n    return data",
        "return reduce(lambda value, func: func(value), funcs, data)",
        "return reduce(lambda value, func: func(value), reversed(funcs), data)",
    ),
}

if __name__ == "__main__":
    module, *careless = sys.argv[1:]
    old, sound, buggy = REWRITES[module]
    path = Path("toolz", f"{module}.py")
    before, after = path.read_text(encoding="utf-8").split(old)
    path.write_text(before + (buggy if careless else sound) + after, encoding="utf-8")
    print(f"rewrote a function in {path}")
