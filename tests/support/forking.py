"""Running geng in a new process that is forked from a server, which has imported it already.

Starting Python and importing geng take longer than most of the commands that the tests give. The process is a real one,
with its own folder, environment and pipes. With FORK_GENG=0, each is started from nothing instead.
"""

import io
import multiprocessing
import os
import re
import subprocess
import sys
import time
from multiprocessing.connection import wait

# Python and the C library read these as they start, so a process that is to have other values cannot be forked.
READ_AT_START = re.compile(r"PYTHON|LANG|LC_|TZ$|LD_")


def read_at_start(env):
    return {name: value for name, value in env.items() if READ_AT_START.match(name)}


OF_THE_SERVER = read_at_start(os.environ)


def can_stand_in(env):
    """Whether a forked process would do the same as a new Python with this environment."""
    is_wanted = sys.platform == "linux" and os.environ.get("FORK_GENG") != "0"
    return is_wanted and read_at_start(env) == read_at_start(os.environ) == OF_THE_SERVER


def be_geng(words, cwd, env, out, err):
    import geng

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for pipe, fd in (out, 1), (err, 2):
        os.dup2(pipe.fileno(), fd)
        pipe.close()
    sys.stdout, sys.stderr = os.fdopen(1, "w", closefd=False), os.fdopen(2, "w", buffering=1, closefd=False)
    sys.argv = ["-c", *words]
    sys.exit(geng.main())


def read_to_the_end(pipes, timeout):
    """The text in each pipe; None if one is still open after so many seconds."""
    deadline = time.monotonic() + timeout
    data = {pipe: io.BytesIO() for pipe in pipes}
    open_pipes = set(pipes)
    while open_pipes:
        if time.monotonic() > deadline:
            return None
        for pipe in wait(open_pipes, deadline - time.monotonic()):
            if not data[pipe].write(os.read(pipe.fileno(), 1 << 16)):
                open_pipes.remove(pipe)
    return [io.TextIOWrapper(io.BytesIO(each.getvalue()), "utf-8", "replace").read() for each in data.values()]


def run_geng(words, cwd, env, timeout):
    """As `subprocess.run` would, with no input and the output as text."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", __name__, "tests.support.preloading"])
    (out, its_out), (err, its_err) = context.Pipe(duplex=False), context.Pipe(duplex=False)
    process = context.Process(target=be_geng, args=(words, cwd, env, its_out, its_err))
    with out, err:
        with its_out, its_err:
            process.start()
        texts = read_to_the_end([out, err], timeout)
    if texts is None:
        process.kill()
    process.join()
    code = process.exitcode
    process.close()
    if texts is None:
        raise subprocess.TimeoutExpired(words, timeout)
    return subprocess.CompletedProcess(words, code, *texts)
