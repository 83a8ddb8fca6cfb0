"""The geng commands that were started from the board, and how far each has come.

Each is a process in a session of its own that prints to a file, so closing the board does not stop it.
"""

import itertools
import subprocess
import threading
import time
from pathlib import Path

import geng

from ..service import FAILED, OK, WAIT
from .orders import Order

SUCCESS_SHOWN_FOR = 8  # seconds
STOPPED = 130
# A page tells why a run waits, but not why `land` does. A run that fails on a rejection does what was asked.
GOOD_ENDINGS = {"land": (OK,), "reject": (OK, FAILED, WAIT, STOPPED)}
DETACHED = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0) | getattr(subprocess, "CREATE_NO_WINDOW", 0)


class Command:
    def __init__(self, number: int, order: Order, log: Path) -> None:
        self.number = number
        self.order = order
        self.log = log
        self.exit_code: int | None = None
        self.ended = 0.0
        self.is_dismissed = False
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*geng.own_program(), *order.words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                creationflags=DETACHED,
            )
        threading.Thread(target=self.wait, daemon=True).start()

    def wait(self) -> None:
        code = self.process.wait()
        self.ended = time.monotonic()
        self.is_dismissed = False  # only its progress was hidden
        self.exit_code = code

    def last_lines(self, count: int) -> list[str]:
        return geng.last_lines(geng.read_bytes(self.log, 8000, from_end=True).decode(errors="replace"), count)

    @property
    def has_failed(self) -> bool:
        endings = GOOD_ENDINGS.get(self.order.words[0], (OK, WAIT, STOPPED))
        return self.exit_code is not None and self.exit_code not in endings

    @property
    def is_shown(self) -> bool:
        """A failure stays until it is dismissed."""
        if self.is_dismissed:
            return False
        return self.exit_code is None or self.has_failed or time.monotonic() < self.ended + SUCCESS_SHOWN_FOR


class Commands:
    """Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.numbers = itertools.count(1)
        self.started: list[Command] = []

    def start(self, order: Order) -> None:
        number = next(self.numbers)
        self.started.append(Command(number, order, self.folder / f"{number}.log"))

    def dismiss(self, number: str) -> None:
        for command in self.started:
            if str(command.number) == number:
                command.is_dismissed = True

    def to_show(self) -> list[Command]:
        return [command for command in self.started if command.is_shown]

    def at_work(self) -> dict[str, str]:
        """For each task that a command is at work on, that command's name."""
        running = [command.order for command in self.started if command.exit_code is None]
        return {key: order.words[0] for order in running for key in order.about}
