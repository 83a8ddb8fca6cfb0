"""Stand-ins for programs that the default suite cannot assume: agent CLIs and container engines."""

import json
import os
import sys
import textwrap

from support import Case

RECORD = """\
import json, os, sys, time
from pathlib import Path
outside = Path(os.environ["OUTSIDE"])
argv = [Path(sys.argv[0]).name, *sys.argv[1:]]
call = {"argv": argv, "stdin": sys.stdin.buffer.read().decode(), "env": dict(os.environ)}
with open(outside / "calls", "a", encoding="utf-8") as calls:
    calls.write(json.dumps(call) + "\\n")
"""


class StandInCase(Case):
    def stand_in(self, name, body=""):
        """Put a program first on PATH that records its call, then runs the Python in `body`. POSIX only."""
        path = self.outside / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!{sys.executable}\n{RECORD}{textwrap.dedent(body)}", encoding="utf-8")
        path.chmod(0o755)
        self.env["PATH"] = f"{path.parent}{os.pathsep}{self.env['PATH']}"

    def calls(self):
        """Each call so far, as its `argv`, `stdin` and `env`."""
        path = self.outside / "calls"
        return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []
