"""The scripted actor (its path is the first argument), answering in the JSON that `claude -p` prints."""

import json
import subprocess
import sys

if "--version" in sys.argv:
    print("0.0.0 (scripted)")
else:
    done = subprocess.run([sys.executable, sys.argv[1]], stdout=subprocess.PIPE, text=True)
    print(json.dumps({"result": done.stdout, "is_error": bool(done.returncode), "total_cost_usd": 0.01}))
    sys.exit(done.returncode)
