#!/usr/bin/env python3
"""geng: run AI coding agents as a graph."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

__version__ = "0.1.0"
__all__ = ["KIT", "GengError", "git", "main", "printable"]
KIT = Path(__file__).resolve().parent


class GengError(Exception):
    """A refusal that names its cause and its remedy."""

    def __init__(self, what: str, hint: str = "") -> None:
        super().__init__(what)
        self.what, self.hint = what, hint


def printable(text: str) -> str:
    """`text` without escape sequences or control characters; newlines and tabs stay."""
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def git(cwd: str | Path, *args: str) -> str:
    """What git prints, without the last newline."""
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")}
    done = subprocess.run(["git", *args], cwd=cwd, env=env, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise GengError(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def main() -> int:
    """Run the tool that the command line names."""
    import importlib

    sys.modules["geng"] = sys.modules[__name__]
    try:
        return int(importlib.import_module(f"tools.{sys.argv[1]}").main(sys.argv[2:]))
    except GengError as error:
        print(f"error: {error.what}" + (f"\n  hint: {error.hint}" if error.hint else ""), file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
