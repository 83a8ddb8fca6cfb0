"""An agent that plays the acts that a test wrote for its node, one a call, and records what it was given.

An act is an exit code, or a table whose keys are played in the order of `play`. A node's last act repeats.

It is started thousands of times, so its files hold Python literals: importing `json` would double its time.
"""

import os
import sys
import time


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return file.read()


def write(path, text, mode="w"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode, encoding="utf-8", newline="") as file:
        file.write(text)


def outside(name):
    return os.path.join(os.environ["OUTSIDE"], name)


def record(node, prompt):
    """Note this call in a file of its own; return how many calls of this node came before it."""
    stem = node.replace("/", ".")
    turn = sum(name.startswith(stem + "@") for name in os.listdir(outside("calls")))
    cause = os.environ.get("GENG_CAUSE")
    call = {
        "node": node,
        "prompt": prompt,
        "cwd": os.getcwd(),
        "pid": os.getpid(),
        "at": time.time_ns(),
        "round": os.environ.get("GENG_ROUND"),
        "attempt": os.environ.get("GENG_ATTEMPT"),
        "branch": os.environ.get("GENG_BRANCH"),
        "cause": cause and read(cause),
        "files": {name: read(name) for name in os.listdir() if name.endswith(".txt")},
    }
    write(outside(f"{stem}.part"), ascii(call))
    os.replace(outside(f"{stem}.part"), outside(f"calls/{stem}@{turn}"))
    return turn


def play(act, prompt):
    if "usage" in act:
        import json

        write(os.environ["GENG_USAGE"], act["usage"] if isinstance(act["usage"], str) else json.dumps(act["usage"]))
    if "signal" in act:
        write(outside(act["signal"]), "")
    deadline = time.monotonic() + 100
    while not all(os.path.exists(outside(name)) for name in act.get("wait", "").split()):
        if time.monotonic() > deadline:
            return 99
        time.sleep(0.01)
    time.sleep(act.get("sleep", 0))
    for mode, key in ("w", "write"), ("a", "append"):
        for path, text in act.get(key, {}).items():
            write(path, text, mode)
    sys.stdout.buffer.write(act.get("say", prompt if act.get("echo") else "done\n").encode())
    sys.stderr.write(act.get("err", ""))
    satisfied = all(text in read(path) for path, text in act.get("expect", {}).items())
    return act.get("exit", 0) if satisfied else 1


def main():
    node, prompt = os.environ["GENG_NODE"], sys.stdin.buffer.read().decode()
    turn = record(node, prompt)
    script = eval(read(outside("script")))
    acts = script.get(node, script.get(node.split("/")[-1], 0))
    act = acts[min(turn, len(acts) - 1)] if isinstance(acts, list) else acts
    return play(act if isinstance(act, dict) else {"exit": act}, prompt)


if __name__ == "__main__":
    sys.exit(main())
