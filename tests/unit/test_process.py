"""One command and its output, without a graph: stopping, masking, the log's size, locks and ports."""

import hashlib
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

import geng
from src.base.command import Command
from src.base.masking import Secrets, parse_env_file
from src.process.capture import Capture, shown_file
from src.process.inherited import find_secrets, hook_environment
from src.process.locks import Locks, Ports
from src.process.running import OutputLost, Stopper, run_process
from src.process.system import birth, kill_trees
from tests.support.case import ROOT, linux_only, posix_only

DETACH = f'{sys.executable} -c "import os, sys; os.setsid(); print(os.getpid(), flush=True); os.close(1); input()"'


class InFolder(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def capture(self, secrets=None, name="a"):
        paths = [str(self.dir / f"{name}.{kind}") for kind in ("out", "err", "log")]
        return Capture(*paths, Secrets(secrets))


@posix_only
class Running(InFolder):
    def setUp(self):
        super().setUp()
        self.output = b""
        self.stopper = Stopper()

    def keep(self, stream, data):
        self.output += data

    def run_shell(self, code, feed=None, fields=None, **options):
        env = {**os.environ, "GENG_JOB": f"geng-test-{self.dir.name}"}
        command = Command(["sh", "-c", code], env, str(self.dir), ["sh"], **fields or {})
        return run_process(command, os.devnull, feed or self.keep, stopper=self.stopper, **options)

    def stop_at_first_output(self, stream, data):
        self.keep(stream, data)
        self.stopper.stop()

    def test_an_exit_code_and_all_output_arrive(self):
        ended = self.run_shell("echo one; echo two >&2; exit 3")
        self.assertEqual((ended.code, ended.stopped, sorted(self.output.split())), (3, False, [b"one", b"two"]))

    def test_a_command_that_was_stopped_beforehand_never_starts(self):
        self.stopper.stop()
        self.assertTrue(self.run_shell("touch ran").stopped)
        self.assertEqual(list(self.dir.iterdir()), [])

    def test_it_is_asked_to_end_with_its_own_signal_and_its_last_words_are_kept(self):
        code = "trap 'echo cost; exit 0' INT; echo ready; while :; do sleep 0.01; done"
        ended = self.run_shell(code, self.stop_at_first_output, {"stop_signal": "INT"})
        self.assertEqual((ended.stopped, ended.timed_out, self.output), (True, False, b"ready\ncost\n"))

    def test_a_timeout_runs_the_launchers_stop(self):
        ended = self.run_shell("sleep 600", fields={"stop": {"argv": ["touch", "stopped"], "env": {}}}, timeout=0.05)
        self.assertEqual((ended.timed_out, ended.stopped, (self.dir / "stopped").exists()), (True, False, True))

    @linux_only
    def test_a_process_is_recognised_in_the_middle_of_an_exec(self):
        for _ in range(50):
            with subprocess.Popen(
                ["env", "env", "env", "sleep", "600"], env={**os.environ, "GENG_JOB": "x"}
            ) as process:
                tokens = {geng.token_of(process.pid) for _ in range(40)}
                process.kill()
            self.assertEqual(tokens, {"x"})

    @linux_only
    def test_a_process_that_left_its_session_and_its_pipes_is_gone_on_return(self):
        os.mkfifo(self.dir / "never")
        self.run_shell(f"({DETACH} <> never 2>&- &) | head -1")
        self.assertEqual(birth(int(self.output)), "")

    def test_what_is_left_running_can_go_on_printing_until_it_is_killed(self):
        os.mkfifo(self.dir / "go")
        os.mkfifo(self.dir / "done")
        code = "(read _ < go; head -c 3000000 /dev/zero && echo > done; sleep 600) & echo $! $$"
        self.run_shell(code, leave_running=True)
        server, leader = map(int, self.output.split())
        (self.dir / "go").write_text("\n")
        self.assertEqual((self.dir / "done").read_text(), "\n")
        kill_trees(f"geng-test-{self.dir.name}".__eq__, [leader])
        self.assertEqual(birth(server), "")

    def test_output_that_cannot_be_stored_ends_the_process(self):
        def full_disk(stream, data):
            self.keep(stream, data)
            raise OSError(28, "No space left on device")

        with self.assertRaises(OutputLost):
            self.run_shell("echo $$; sleep 600", full_disk)
        self.assertEqual(birth(int(self.output)), "")


class Output(InFolder):
    def test_masking_does_not_depend_on_where_the_pieces_are_cut(self):
        for seed in range(300):
            dice = random.Random(seed)
            secrets = {f"K{n}": "".join(dice.choices("ab\n", k=dice.randint(2, 6))) for n in range(dice.randint(1, 3))}
            text = "".join(dice.choices([*secrets.values(), "a", "b", "x", "\\n"], k=dice.randint(1, 12)))
            capture, rest = self.capture(secrets, f"n{seed}"), text.encode()
            while rest:
                size = dice.randint(1, 7)
                capture.feed(1, rest[:size])
                rest = rest[size:]
            capture.close()

            masked = Secrets(secrets).mask(text).encode()
            self.assertEqual(Path(capture.out_path).read_bytes(), text.encode(), seed)
            self.assertEqual(Path(shown_file(capture.out_path)).read_bytes(), masked, seed)
            self.assertEqual((self.dir / f"n{seed}.log").read_bytes(), b"--- stdout ---\n" + masked, seed)
            self.assertEqual(capture.sha, hashlib.sha256(text.encode()).hexdigest()[:32])

    def test_a_long_output_is_stored_once_and_the_log_keeps_both_ends(self):
        capture = self.capture()
        capture.feed(1, b"first\n")
        for _ in range(400):
            capture.feed(1, b"x" * 50_000)
        capture.feed(2, b"last\n")
        capture.note("exit: 1")
        capture.close()

        log = (self.dir / "a.log").read_bytes()
        self.assertLess(len(log), 5_000_000)
        self.assertTrue(log.startswith(b"--- stdout ---\nfirst\n"))
        self.assertTrue(log.endswith(b"x\n--- stderr ---\nlast\nexit: 1\n"))
        self.assertIn(capture.out_path.encode(), log)

    def test_a_reply_replaces_the_output_and_its_masked_twin(self):
        capture = self.capture({"API_KEY": "not-a-real-key"})
        capture.feed(1, b'{"tool": "not-a-real-key", "text": "hi"}')
        capture.replace_stdout("hi")
        capture.close()
        self.assertEqual(Path(shown_file(capture.out_path)).read_bytes(), b"hi\n")
        self.assertIn("[secret API_KEY]", Path(shown_file(str(self.dir / "a.raw"))).read_text())


class Environment(InFolder):
    def test_a_secret_has_a_telling_name_and_twelve_characters(self):
        (self.dir / ".env").write_text("export API_KEY='from the env file'\nDB_PASSWORD=twelve-chars # why\n")
        env = {"API_KEY": "from-the-environment", "SHORT_KEY": "eleven-char", "KEYBOARD": "a-long-layout-name"}
        self.assertEqual(
            find_secrets(env, [self.dir / ".env", self.dir / "absent"]),
            {"API_KEY": "from-the-environment", "API_KEY 2": "from the env file", "DB_PASSWORD": "twelve-chars"},
        )

    def test_the_password_in_a_url_is_a_secret_whatever_its_name(self):
        env = {
            "DATABASE_URL": "postgres://app:c0rrect@horse!@db.invalid:5432/app",
            "CACHE": "redis://:battery-staple@cache.invalid",
            "SITE": "https://a-long-host-name.invalid:8443/@someone-at-length",
            "LOCAL": "postgres://postgres:postgres@localhost/app",
        }
        self.assertEqual(find_secrets(env), {"DATABASE_URL": "c0rrect@horse!", "CACHE": "battery-staple"})

    def test_an_env_file_may_hold_values_of_several_lines(self):
        self.assertEqual(
            parse_env_file('# A=1\r\nB="x\ny\\nz"\r\nC=\r\nD = a#b\r\n'), {"B": "x\ny\nz", "C": "", "D": "a#b"}
        )

    def test_masked_text_can_be_given_back(self):
        secrets = Secrets({"API_KEY": "not-a-real-key"})
        self.assertEqual(secrets.unmask(secrets.mask("a not-a-real-key [secret X]")), "a not-a-real-key [secret X]")

    def test_only_a_commits_own_index_of_this_repository_is_passed_on(self):
        git_dir = self.dir / ".git"
        for index, passed in ((git_dir / "index.lock", 1), (git_dir / "index", 0), (self.dir / "index.lock", 0)):
            with mock.patch.dict(os.environ, GIT_INDEX_FILE=str(index)):
                self.assertEqual(len(hook_environment(str(git_dir))), passed, index)


class Sharing(InFolder):
    def test_locks_are_taken_all_or_none(self):
        locks = Locks(str(self.dir))
        held = locks.try_take(["b"])
        self.assertIsNone(locks.try_take(["a", "b"]))
        locks.try_take(["a"]).release()
        held.release()
        locks.try_take(["a", "b", "a"]).release()

    def test_another_process_holds_its_lock_and_ports_until_it_is_killed(self):
        code = (
            "import sys; from src.process.locks import Locks, Ports;"
            "held = Locks(sys.argv[1]).try_take(['db']), Ports().take(); print(held[1].first, flush=True); input()"
        )
        argv = [sys.executable, "-c", code, self.dir]
        with subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
            theirs = int(other.stdout.readline())
            self.assertIsNone(Locks(str(self.dir)).try_take(["db"]))
            self.assertNotIn(theirs, self.every_block())
            other.kill()
        Locks(str(self.dir)).try_take(["db"]).release()

    def every_block(self):
        ports, firsts = Ports(), set()
        for _ in range(1000):
            held = ports.take()
            firsts.add(held.first)
            held.release()
        return firsts

    def test_threads_get_different_ports_and_none_that_is_in_use(self):
        ports, taken = Ports(), []
        threads = [threading.Thread(target=lambda: taken.append(ports.take())) for _ in range(20)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(len({held.first for held in taken}), 20)

        with socket.create_server(("127.0.0.1", taken[0].first + 9)):
            for held in taken:
                held.release()
            self.assertNotIn(taken[0].first, self.every_block())
