#!/usr/bin/env python3
"""geng: run AI coding agents as a graph.

A node is a subprocess, an edge is a file, the exit code is the contract. Copy this file next to a repository and run
`python geng.py run SPEC`. It needs Python 3.15 and, for worktrees, git. MIT licence.

This script is joined from the modules in geng's src/ folder by `python tools/build.py`; make changes there. Each
section uses only those above it. Those down to views/ touch no file, process, clock or terminal.
"""

import argparse
import errno
import fnmatch
import gc
import hashlib
import heapq
import io
import itertools
import json
import math
import os
import queue
import re
import shlex
import signal
import stat
import sys
import threading
import time
import unicodedata
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, IntEnum, StrEnum
from functools import cache, cached_property, lru_cache, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, cast
lazy import concurrent.futures  # geng needs Python 3.15 or later; start it with that one
lazy import difflib
lazy import importlib.util
lazy import shutil
lazy import socket
lazy import subprocess
lazy import tomllib
lazy import uuid


# ======================================================================================================================
# src/base/command.py
#
# A process to start, with every placeholder filled in.
# ======================================================================================================================

class Command(NamedTuple):
    argv: Sequence[str]
    env: dict[str, str]
    cwd: str
    shown: Sequence[str]  # argv for logs and the journal, without values from the environment
    stdin: str | None = None
    stop: Mapping[str, Any] = {}  # the `argv` and `env` of its launcher's `stop`, filled in as `shown` is
    stop_signal: str = "TERM"  # how it is asked to end: "TERM", "INT" or "KILL"


# ======================================================================================================================
# src/base/errors.py
#
# Errors that say where, what and how to mend it.
# ======================================================================================================================

class GengError(Exception):
    """A refusal that ends the command. `what` names the cause and `hint` the remedy."""

    def __init__(self, what: str, hint: str = "") -> None:
        super().__init__(what)
        self.what, self.hint = what, hint

    def __str__(self) -> str:
        return f"error: {self.what}" + (f"\n  hint: {self.hint}" if self.hint else "")


class SpecErrors(GengError):
    """All that is wrong with a spec, reported at once."""

    def __init__(self, errors: Sequence[GengError]) -> None:
        super().__init__(errors[0].what, errors[0].hint)
        self.errors = errors

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(map(str, self.errors)))


class Refusal(Exception):
    """geng's own reason to fail one node. The run goes on."""

    def __init__(self, note: str, name: str = "", code: int = 1) -> None:
        super().__init__(note)
        self.note, self.name, self.code = note, name, code


TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127


def suggest(word: str, known: Collection[str], otherwise: str) -> str:
    """The hint for a name that is not among `known`."""
    close = difflib.get_close_matches(word[:100], known, n=1) if len(known) <= 2000 else []
    return f"did you mean `{close[0]}`?" if close else otherwise


# ======================================================================================================================
# src/base/hashing.py
#
# The short hash that keys and fingerprints are made of.
#
# It is taken of canonical JSON, so it depends on the values alone, and not on their Python types or on a table's order.
# ======================================================================================================================

canonical_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode


def digest(*parts: object) -> str:
    return hashlib.sha256(canonical_json(parts).encode()).hexdigest()[:16]


# ======================================================================================================================
# src/base/masking.py
#
# Which values are secrets, and how they are hidden in text and in output that arrives piece by piece.
# ======================================================================================================================

SECRET_NAME_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
SHORTEST_SECRET = 12
ENV_FILE_LINE = r"""(?mx) ^ [ \t]* (?:export[ \t]+)? ([\w.-]+) [ \t]* = [ \t]*
    (?: "((?:\\.|[^"\\])*)" | '([^']*)' | ([^\r\n]*) )"""


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    """The secrets that some variables hold, by their names."""
    candidates = {name: secret_part(name, value) for name, value in variables.items()}
    return {name: value for name, value in candidates.items() if len(value) >= SHORTEST_SECRET}


def secret_part(name: str, value: str) -> str:
    """All of a value whose name says that it is a secret; of any other, the password in a URL."""
    if name.upper().endswith(SECRET_NAME_ENDINGS):
        return value.strip()
    in_url = re.search(r"://[^/:@\s]*:([^/\s]+)@", value)
    return in_url[1] if in_url else ""


def parse_env_file(text: str) -> dict[str, str]:
    """The variables of a `.env` file."""
    variables = {}
    for name, double_quoted, single_quoted, bare in re.findall(ENV_FILE_LINE, text):
        unescaped = re.sub(r'\\(["\\])', r"\1", double_quoted.replace("\\n", "\n"))
        without_comment = re.sub(r"\s+#.*", "", bare)
        variables[name] = unescaped or single_quoted or without_comment.strip()
    return variables


class Secrets:
    """Values to hide, by name. Each is also found as JSON would write it, since agents print JSON."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self.values = {name: value for name, value in (values or {}).items() if value}
        self.labels: dict[str, str] = {}  # each way that a secret is written, to what is shown in its place
        for name, value in sorted(self.values.items()):
            for form in (value, json.dumps(value)[1:-1]):
                self.labels.setdefault(form, f"[secret {name}]")
        self.byte_labels = {
            form.encode(errors="surrogateescape"): label.encode(errors="replace") for form, label in self.labels.items()
        }

    def mask(self, text: str) -> str:
        present = sorted((form for form in self.labels if form in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join(map(re.escape, present)), lambda match: self.labels[match[0]], text)

    def unmask(self, text: str) -> str:
        if "[secret " not in text:
            return text
        return re.sub(r"\[secret ([^]]+)\]", lambda match: self.values.get(match[1], match[0]), text)


class StreamMasker:
    """Masks a stream, wherever its pieces are cut. It holds back only bytes that may be the start of a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self.labels = secrets.byte_labels
        self.held = b""
        self.has_masked = False

    def push(self, data: bytes, *, is_last: bool = False) -> bytes:
        """Take some more of the stream, and give as much of it as can be shown by now."""
        data = self.held + data
        present = sorted((form for form in self.labels if form in data), key=len, reverse=True)
        matches = re.finditer(b"|".join(map(re.escape, present)), data) if present else ()

        pieces, done = [], 0
        unsure = len(data) if is_last else self.unfinished_secret(data, 0)
        for match in matches:
            if match.start() >= unsure:
                break
            self.has_masked = True
            pieces += [data[done : match.start()], self.labels[match[0]]]
            done = match.end()
            if done > unsure:
                unsure = self.unfinished_secret(data, done)

        self.held = data[unsure:]
        return b"".join([*pieces, data[done:unsure]])

    def unfinished_secret(self, data: bytes, start: int) -> int:
        """The first place from `start` on at which `data` ends in the beginning of a secret; else its length."""
        first = len(data)
        for form in self.labels:
            at = data.find(form[:1], max(start, len(data) - len(form) + 1), first)
            while at >= 0 and not form.startswith(data[at:]):
                at = data.find(form[:1], at + 1, first)
            if at >= 0:
                first = at
        return first


# ======================================================================================================================
# src/base/names.py
#
# How an address becomes the name of a file or a branch.
# ======================================================================================================================

def flat(address: str) -> str:
    """An address as part of a file name."""
    return address.replace("/", ".")


def branch_name(run_name: str, address: str) -> str:
    return f"geng{'-' if run_name else ''}{run_name}/{flat(address)}" + "_" * address.endswith("/lock")  # git's suffix


# ======================================================================================================================
# src/base/text.py
#
# Text made fit to show: shortened, listed, quoted, and free of control characters.
# ======================================================================================================================

def shorten(text: str, most: int) -> str:
    """`text` on one line of at most that length."""
    line = " ".join(text[: 10 * most].split())
    return line if len(line) <= most else line[: most - 3] + "..."


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """`text` without escape sequences and control characters. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(
        r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]"
        r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        "",
        text,
    )


def last_lines(text: str, count: int) -> list[str]:
    """The end of some output as a terminal would leave it: a line that rewrites itself counts once."""
    lines = (printable(line.rstrip().rpartition("\r")[2]).rstrip() for line in text.split("\n"))
    return [line for line in lines if line][-count:]


def edge_text(data: bytes) -> str:
    """Output as `{dep}` gives it."""
    text = data.decode("utf-8-sig", "replace").replace(HOLE, "\ufffd").rstrip()
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :]


NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./\\-]+").fullmatch


def quote_words(words: Iterable[str]) -> str:
    """A command line on one line, for people to read."""
    return " ".join([word if NEEDS_NO_QUOTES(word) else "'" + word.replace("'", "'\\''") + "'" for word in words])


def scalar_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


HOLE = "\0"  # stands for a field while code is scanned; no spec string holds one


# ======================================================================================================================
# src/base/traversal.py
#
# Walking a graph.
# ======================================================================================================================

def reach[T](starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """`starts` and all that can be reached from them, in the order found."""
    found = dict.fromkeys(starts)
    todo = deque(found)
    while todo:
        for other in neighbours(todo.popleft()):
            if other not in found:
                found[other] = None
                todo.append(other)
    return found


# ======================================================================================================================
# src/base/version.py
#
# The version of geng.
# ======================================================================================================================

__version__ = "0.2.0"


# ======================================================================================================================
# src/spec/keys.py
#
# How a key of a spec is declared.
#
# A key is one line in a `Table`: its kind, its default, its description, and whether it is part of the recipe. The
# loader's type checks, the JSON Schema and the hash of a recipe all follow from that line.
# ======================================================================================================================

class Kind(NamedTuple):
    """A type of value: its name in messages, its JSON Schema, its test, and the form that it is kept in."""

    wanted: str
    schema: dict[str, Any]
    accepts: Callable[[Any], bool]
    tidy: Callable[[Any], Any] | None = None
    entry: Kind | None = None  # of a table


def list_of(kind: Kind, wanted: str, least: int = 0) -> Kind:
    schema = {"type": "array", "items": kind.schema, "minItems": least}
    return Kind(wanted, schema, lambda v: type(v) is list and len(v) >= least and all(map(kind.accepts, v)))


def table_of(kind: Kind, wanted: str) -> Kind:
    schema = {"type": "object", "additionalProperties": kind.schema}
    return Kind(wanted, schema, lambda v: type(v) is dict and all(map(kind.accepts, v.values())), entry=kind)


def either(one: Kind, other: Kind) -> Kind:
    schema = {"anyOf": [one.schema, other.schema]}
    return Kind(f"{one.wanted} or {other.wanted}", schema, lambda v: one.accepts(v) or other.accepts(v))


def choice(*words: str) -> Kind:
    return Kind("one of " + ", ".join(f'"{word}"' for word in words), {"enum": list(words)}, words.__contains__)


def whole(least: int) -> Kind:
    schema = {"type": "integer", "minimum": least}
    return Kind(f"a whole number from {least} up", schema, lambda v: type(v) is int and least <= v < 1 << 63)


TEXT = Kind("a string", {"type": "string"}, lambda v: type(v) is str and "\0" not in v)
WORD = Kind(
    "a string that is not empty", {"type": "string", "minLength": 1}, lambda v: TEXT.accepts(v) and v.strip() != ""
)
FLAG = Kind("true or false", {"type": "boolean"}, lambda v: type(v) is bool)
AMOUNT = Kind(
    "a number above 0", {"type": "number", "exclusiveMinimum": 0}, lambda v: type(v) in (int, float) and 0 < v < 1e15
)
SECONDS = Kind(
    "a number from 0 up", {"type": "number", "minimum": 0}, lambda v: type(v) in (int, float) and 0 <= v < 1e15
)
TABLE = Kind("a table", {"type": "object"}, lambda v: type(v) is dict)
SCALAR = Kind(
    "a string or a number",
    {"type": ["string", "number", "boolean"]},
    lambda v: TEXT.accepts(v) or type(v) in (int, float, bool),
)
WORDS = list_of(TEXT, "a list of strings")
NAMES = either(TEXT, WORDS)._replace(tidy=lambda v: [v] if type(v) is str else list(dict.fromkeys(v)))
COMMAND = either(WORD, list_of(TEXT, "", 1))._replace(wanted="a command, as a string or a list of strings")
EXITS = list_of(either(whole(0), WORD), "a list of exit codes or names", 1)
ENV = table_of(
    either(TEXT, Kind("false", {"const": False}, lambda v: v is False)), "a table of strings (false unsets a variable)"
)._replace(tidy=lambda v: dict(sorted(v.items())))
PATH = Kind(
    "a path as in `a[type=b].*.c`",
    {"type": "string", "minLength": 1},
    lambda v: WORD.accepts(v) and bool(re.fullmatch(r"[^][]*(\[[^][=]+=[^][]*\]([.][^][]+)?)*", v)),
)
PATHS = either(PATH, list_of(PATH, "a list of paths"))._replace(tidy=NAMES.tidy)
AGENT_NAMES = either(WORD, list_of(WORD, "", 1))._replace(wanted="an agent's name, or a list of names")
FIELD_TYPE = either(choice("bool", "number", "text", "list"), list_of(WORD, "a list of choices", 1))
FIELDS = table_of(FIELD_TYPE, "a table of fields and their types")
WHEN = either(NAMES, table_of(either(SCALAR, table_of(SCALAR, "")), ""))._replace(
    wanted='a field such as "triage.risky", a list of fields, or a table of fields and their values'
)


class SpecKey(NamedTuple):
    kind: Kind
    default: Any
    doc: str
    recipe: bool  # whether a change to it makes the node run again


def key[T](kind: Kind, default: T, doc: str, *, recipe: bool = False) -> T:
    """Declare a spec key. `Table` moves the declaration to KEYS and leaves the default in its place."""
    return cast(T, SpecKey(kind, default, doc, recipe))


class Table:
    """A checked TOML table. Nothing changes it once the spec is loaded.

    A key is the attribute of the same name. Where that name is taken, as `from` is, the attribute ends in `_`.
    """

    KEYS: ClassVar[dict[str, SpecKey]]
    ATTRIBUTES: ClassVar[dict[str, str]]
    # For each key that holds a table of declared keys: the attribute that gets the checked table, and its class.
    NESTED: ClassVar[Mapping[str, tuple[str, type[Table]]]] = {}

    def __init_subclass__(cls) -> None:
        cls.KEYS, cls.ATTRIBUTES = {}, {}
        for attribute, declared in list(vars(cls).items()):
            if isinstance(declared, SpecKey):
                name = attribute.removesuffix("_")
                cls.KEYS[name] = declared
                cls.ATTRIBUTES[name] = attribute
                setattr(cls, attribute, declared.default)

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        for name, value in given.items():
            setattr(self, self.ATTRIBUTES[name], value)

    def ingredients(self) -> list[tuple[str, Any]]:
        """The keys that are given and are part of a recipe."""
        return sorted((name, value) for name, value in self.given.items() if self.KEYS[name].recipe)


# ======================================================================================================================
# src/spec/agents.py
#
# The keys of an [agents.NAME] table: how a program is called, how its output is read, and how it is resumed.
#
# The runner knows no program by name. All that is particular to one is said with these keys.
# ======================================================================================================================

PATTERNS = either(WORD, list_of(WORD, ""))._replace(wanted="a regular expression, or a list of them", tidy=NAMES.tidy)
HARMLESS_SESSION = r"(?a)\w[\w.:@/+=-]{0,199}"  # no option, no placeholder, and nothing that a shell reads


class Reply(Table):
    text: Sequence[str] = key(PATHS, (), "Path to the final text, which becomes the edge.", recipe=True)
    in_pieces: bool = key(FLAG, False, "The text comes in pieces; those since the last tool are joined.", recipe=True)
    error: Sequence[str] = key(PATHS, (), "Path to an error; one that no text follows fails the node.", recipe=True)
    done: Sequence[str] = key(PATHS, (), "Path that only the closing record has; the program should then exit.")
    session: Sequence[str] = key(PATHS, (), "Path to the id of the conversation.")
    retry_at: Sequence[str] = key(PATHS, (), "Path to the time at which a limit ends, in seconds since 1970.")

    activity: Sequence[str] = key(PATHS, (), "Paths to the words that say what it is doing.")
    tool_started: Sequence[str] = key(PATHS, (), "Path to the id of a tool call that starts.")
    tool_ended: Sequence[str] = key(PATHS, (), "Path to the id of a tool call that has ended.")

    usd: Sequence[str] = key(PATHS, (), "Path to the cost in dollars.")
    input_tokens: Sequence[str] = key(PATHS, (), "Path to the count of input tokens.")
    output_tokens: Sequence[str] = key(PATHS, (), "Path to the count of output tokens.")
    total_tokens: Sequence[str] = key(PATHS, (), "Path to the count of all tokens; those that are no input are output.")
    model: Sequence[str] = key(PATHS, (), "Path to the model's name.")
    cumulative: bool = key(FLAG, False, "Dollars and tokens are totals for the whole conversation so far.")
    request_id: Sequence[str] = key(PATHS, (), "Path to the id of one request to the model.")
    request_input_tokens: Sequence[str] = key(PATHS, (), "Path to that request's input tokens, until a total comes.")
    request_output_tokens: Sequence[str] = key(PATHS, (), "Path to that request's output tokens, until a total comes.")


class SessionWords(Table):
    resume: Sequence[str] = key(WORDS, (), "Arguments that go on with the conversation {session}.")
    new: Sequence[str] = key(WORDS, (), "Arguments that give a new conversation the id {session}.")
    open_: Sequence[str] = key(WORDS, (), "The command that opens the conversation {session} for a person.")


class TroubleSigns(Table):
    limit: Sequence[str] = key(PATTERNS, (), "Matches a rate limit, a used-up allowance or an outage.")
    until: Sequence[str] = key(PATTERNS, (), "Its first group is when the limit ends, or how long it lasts.")
    login: Sequence[str] = key(PATTERNS, (), "Matches a bad login, or no credit.")
    remedy: str = key(TEXT, "log in to it, or add credit", "What a person should do about `login`.")
    session: Sequence[str] = key(PATTERNS, (), "Matches the refusal to resume a conversation that it does not know.")
    retrying: Sequence[str] = key(PATTERNS, (), "Matches a line which says that it waits to try a request again.")
    patience: float = key(AMOUNT, 300.0, "Seconds without progress after such a line, until geng takes the wait over.")


class Agent(Table):
    like: str = key(WORD, "", "An agent above this one, to take the other keys from.")
    argv: Sequence[str] = key(COMMAND, (), "The command: a list, or one string split as a shell would.", recipe=True)
    prompt_via: str = key(choice("arg", "stdin", "none"), "arg", "How the prompt is passed.", recipe=True)
    preface: str = key(TEXT, "", "Text put ahead of every prompt.", recipe=True)
    ok_exit: Sequence[int | str] = key(EXITS, (0,), "Exit codes that count as success.")
    env: dict[str, str | bool] = key(ENV, {}, "Variables to set; false unsets.", recipe=True)
    timeout: float = key(AMOUNT, 0.0, "The default timeout of its nodes, in seconds.")
    stall: float = key(SECONDS, 0.0, "The default `stall` of its nodes, in seconds; 0 for none.")
    via: str = key(WORD, "", "The default launcher of its nodes.")
    stop_signal: str = key(choice("TERM", "INT", "KILL"), "TERM", "The signal that asks it to end.")
    budget_args: Sequence[str] = key(WORDS, (), "Arguments that make it stop once it has spent {usd} dollars.")
    reply: dict[str, Any] = key(TABLE, {}, "Paths into the JSON that the program prints.")
    session: dict[str, Any] = key(TABLE, {}, "How it is told which conversation to go on with.")
    trouble: dict[str, Any] = key(TABLE, {}, "Regular expressions that tell why a call failed.")
    formerly: dict[str, Any] = key(TABLE, {}, "Keys as they were in journal format 1, whose results then still stand.")
    description: str = key(TEXT, "", "Free text.")

    NESTED = {"reply": ("paths", Reply), "session": ("session_words", SessionWords), "trouble": ("signs", TroubleSigns)}
    paths = Reply({})  # `reply`, checked
    session_words = SessionWords({})
    signs = TroubleSigns({})
    format_1: Agent | None = None  # this agent with the keys of `formerly`


class AgentCall(NamedTuple):
    """What differs from one call of an agent to the next."""

    session: str = ""  # the conversation to go on with
    new_session: str = ""  # a fresh id, for a program that can be given one
    earlier: Mapping[str, Any] = {}  # what that conversation has used so far
    stall: float = 0
    usd_left: float = 0  # 0 without a budget
    folder: str = ""  # where it works; paths in its activity are shown from there


def laid_over(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of two agents' tables. Those of `above` win, also inside a table such as `reply`."""
    keys = {name: value for name, value in below.items() if name not in ("formerly", "description")}
    for name, value in above.items():
        are_tables = isinstance(value, dict) and isinstance(keys.get(name), dict)
        keys[name] = keys[name] | value if are_tables else value
    del keys["like"]
    return keys


def call_words(agent: Agent, words: list[str], call: AgentCall) -> list[str]:
    """An agent's unfilled argv, with the words that cap its dollars and name its conversation."""
    added = []
    has_own_cap = any(word.partition("=")[0] == first_option(agent.budget_args) for word in words)
    if call.usd_left > 0 and not has_own_cap:
        added += [word.replace("{usd}", f"{max(call.usd_left, 1e-6):.6f}") for word in agent.budget_args]

    session = call.session or call.new_session
    if re.fullmatch(HARMLESS_SESSION, session):
        naming = agent.session_words.resume if call.session else agent.session_words.new
        added += [word.replace("{session}", session) for word in naming]

    end = end_of_options(agent, words)
    return [*words[:end], *added, *words[end:]]


def first_option(words: Sequence[str]) -> str | None:
    return words[0].partition("=")[0] if words else None


def end_of_options(agent: Agent, words: Sequence[str]) -> int:
    """Where more options can go: at the end, but ahead of a closing `--` and of a prompt that geng has put last."""
    if list(words[-2:]) == ["--", "{prompt}"]:
        return len(words) - 2
    if words[-1] == "{prompt}" and "{prompt}" not in agent.argv:
        return len(words) - 1
    return len(words)


def can_resume(agent: Agent | None) -> bool:
    """False if a program prints its conversation's id, but its table gives no way to hand that back."""
    if agent is None or not agent.paths.session or "resume" in agent.session_words.given:
        return True
    return any("GENG_SESSION" in str(word) for word in (*agent.argv, *agent.env.values()))


def open_words(agent: Agent) -> list[str]:
    """The argv, with `{session}` in it, that opens a conversation for a person. It is empty if there is none."""
    return list(agent.session_words.open_)


# ======================================================================================================================
# src/spec/model.py
#
# The tables of a spec, and the graph that is made of them.
#
# Each key is declared here once. The other attributes of a node are worked out while the spec is loaded.
# ======================================================================================================================

MAX_SPEC_BYTES = 32 << 20
MAX_NODES = 100_000
MAX_DEPTH = 16
MAX_ITEMS = 10_000
MAX_PROMPT_BYTES = 16 << 20

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,99}"
HUMAN, WAIT, GOAL = "human", "@wait", "@goal"
OWN_FAILURES = ("denied", "conflict", "limit", "reject")
ACCIDENTS = ("", "denied", "conflict")  # the failures that --resume tries again; any other name is a verdict
CODE_PARTS = ("branch", "worktree", "commit")
DEP_PARTS = ("path", "exit", "failed", *CODE_PARTS)  # {dep_path} and so on
OWN_VARIABLE = re.compile(
    "GENG_(NODE|OUT|ROOT|RUN|RUN_DIR|JOB|ATTEMPT|ROUND|CAUSE|USAGE|USAGE_DIR|BRANCH|BASE|TREE|GIT_DIR|ENV_KEYS|PORT"
    "|SESSION|ITEM_KEY|SCRATCH)"
)
BUILT_INS = ("base", "graph_root", "python", "geng", "cause")


class Spec(Table):
    include: Sequence[str] = key(NAMES, (), "Files to take [agents] and [launchers] from; this file wins.")
    settings: dict[str, Any] = key(TABLE, {}, "How the graph is run.")
    vars: dict[str, Any] = key(table_of(SCALAR, "a table of strings"), {}, "Placeholders for every node.")
    exits: dict[str, int] = key(table_of(whole(1), "a table of exit codes from 1 up"), {}, "Names for exit codes.")
    budget: dict[str, Any] = key(TABLE, {}, "Limits for the whole run, across resumes.")
    agents: dict[str, Any] = key(TABLE, {}, "Programs that take a prompt.")
    launchers: dict[str, Any] = key(TABLE, {}, "Commands that run a node somewhere else.")
    nodes: dict[str, Any] = key(TABLE, {}, "The graph.")


class Settings(Table):
    default_agent: str | list[str] = key(AGENT_NAMES, "", "The agent, or list of agents, of nodes that name none.")
    max_parallel: int = key(whole(1), 4, "How many nodes run at once.")
    base_ref: str = key(WORD, "HEAD", "Where worktrees start; pinned to a commit when the run begins.")
    schedule: str = key(choice("eager", "waves"), "eager", "Whether a node also waits for the whole wave before it.")
    setup: str | list[str] = key(either(TEXT, WORDS), "", "A command that prepares a worktree.")
    setup_timeout: float = key(AMOUNT, 1800.0, "Seconds until `setup` is stopped.")
    setup_inputs: Sequence[str] = key(NAMES, (), "Globs of all that `setup` reads; by default, every tracked file.")
    copy: Sequence[str] = key(NAMES, (), "Globs of ignored files to bring from the checkout into each worktree.")
    keep: Sequence[str] = key(NAMES, (), "Globs of ignored caches that may stay in a worktree across commits.")
    worktrees: str = key(WORD, "", "The folder that holds the worktrees, from the spec's.")
    max_wait: float = key(SECONDS, 21600.0, "Seconds to wait for an agent's limit to end; past it the run parks.")
    notify: str | list[str] = key(either(TEXT, WORDS), "", "A command run when the run waits, meets a limit or ends.")


class Budget(Table):
    seconds: float = key(AMOUNT, 0.0, "Seconds, summed over processes.")
    runs: int = key(whole(1), 0, "Processes started.")
    usd: float = key(AMOUNT, 0.0, "Dollars, as the agents report them.")
    tokens: int = key(whole(1), 0, "Input and output tokens, as the agents report them.")


class Launcher(Table):
    argv: Sequence[str] = key(COMMAND, (), "Put ahead of the node's argv.", recipe=True)
    stop: Sequence[str] = key(COMMAND, (), "Run on timeout or interrupt, for work that outlives its client.")
    env: dict[str, str | bool] = key(ENV, {}, "Variables to set; false unsets.", recipe=True)
    description: str = key(TEXT, "", "Free text.")


class Role(Enum):
    """Where a node runs, and what becomes of its changes."""

    CHECKOUT = "checkout"  # in the user's folder; it carries no code
    WRITER = "writer"  # in a worktree; what it leaves is committed
    JUDGE = "judge"  # in a worktree; it passes on the code that it was given


class Condition(NamedTuple):
    """One part of a `when`."""

    need: str
    field: str
    wanted: str | float | bool | None  # None: the field is true, or not empty


class Node(Table):
    """One [nodes.NAME] table."""

    agent_: str | list[str] = key(
        AGENT_NAMES,
        "",
        'The agent that gets the prompt, or a list of which the first available does; "human" asks a person.',
    )
    prompt: str = key(TEXT, "", "The agent's prompt, with placeholders.", recipe=True)
    run: str | list[str] = key(COMMAND, "", "Instead of an agent: a shell string or an argv list.", recipe=True)
    graph: str = key(WORD, "", "Instead of an agent: a spec to run, with the prompt as its {goal}.", recipe=True)
    needs: Sequence[str] = key(NAMES, (), "Nodes that must succeed first.")
    from_: Sequence[str] = key(NAMES, (), "The needs whose code is merged for this node.")
    args: Sequence[str] = key(WORDS, (), "Appended to the agent's argv, ahead of an appended prompt.", recipe=True)
    skills: Sequence[str] = key(NAMES, (), "Markdown files put ahead of the prompt.")
    out: str = key(WORD, "", "A file that stdout is copied to on success.")
    gate: bool = key(FLAG, False, "Its failure halts the graph.")
    isolate: bool | None = key(FLAG, None, "true: its own worktree and branch. false: always in the checkout.")
    cwd: str = key(WORD, "", "The working folder, from the spec's.", recipe=True)
    env: dict[str, str | bool] = key(ENV, {}, "Variables to set; false unsets.", recipe=True)
    retries: int = key(whole(0), 0, "Further attempts after a failure that has no name.")
    timeout: float = key(AMOUNT, 0.0, "Seconds until it is stopped with exit 124.")
    ok_exit: Sequence[int | str] = key(EXITS, (), "Exit codes or names that count as success.")
    inputs: Sequence[str] = key(NAMES, (), "Globs of files that its result depends on.", recipe=True)
    via: str = key(WORD, "", "The launcher that runs it.")
    on: dict[str, str] = key(table_of(WORD, "a table of node names"), {}, "Who goes next after each failure.")
    standby: bool = key(FLAG, False, "It runs only when a route sends to it.")
    max_rounds: int = key(whole(0), 3, "How often it may be sent back to in one run.")
    excuses: bool = key(FLAG, False, "Its success stands in for a node that was routed forward to it.")
    writes: Sequence[str] | None = key(NAMES, None, "Globs of the paths that it may change.", recipe=True)
    must_change: bool = key(FLAG, False, "Success with no change is the failure `denied`.", recipe=True)
    verdict: bool | list[str] = key(either(FLAG, WORDS), False, "A closing `VERDICT:` line decides its exit.")
    each: str | list[Any] = key(
        either(WORD, list_of(SCALAR, "a list of items")),
        "",
        "Run once per item: of this list, of a need's output, or of one of its fields.",
    )
    join: str = key(
        choice("all", "any", "chain", "first", "best"), "all", "How the items run, and which of them count."
    )
    score: str | list[str] = key(COMMAND, "", 'With join = "best": prints a number for an item; the lowest wins.')
    max_parallel: int = key(whole(1), 0, "How many of its items run at once.")
    fields: dict[str, str | list[str]] = key(
        FIELDS, {}, "Its output is one JSON object with these fields.", recipe=True
    )
    when: str | list[str] | dict[str, Any] = key(WHEN, "", "Fields of its needs that must hold, or else it is idle.")
    ungated: bool = key(FLAG, False, "Its code may be a result though no gate is given it.")
    land: bool = key(FLAG, True, "false: `geng land` does not run it.")
    lock: Sequence[str] = key(NAMES, (), "Nodes that share a lock never overlap, in any run of the repository.")
    continues: str = key(WORD, "", "The node above whose conversation it goes on in.")
    stall: float = key(AMOUNT, 0.0, "Seconds without progress until its agent is stopped and goes on.")
    teardown: str | list[str] = key(COMMAND, "", "A command run when the run ends or parks, if this node began.")
    description: str = key(TEXT, "", "Free text, shown in reports.")

    # Who runs it (nodes.py).
    id: str
    declared_in: Graph
    agents: tuple[str, ...] = ()  # names in the graph's `agents`, or HUMAN alone
    agent = ""  # the first of them
    program: Agent | None = None  # the table of that one
    launcher: Launcher | None = None  # with that agent
    is_paid = False  # one of its agents may cost money: it is no mere interpreter
    skill_text = ""
    ok_codes: Sequence[int] = (0,)
    verdicts: Mapping[str, int] = {}  # the verdicts that it may give, `ok` included

    # What it reads of other nodes (references.py).
    names: frozenset[str] = frozenset()  # the placeholders that it uses
    refs: Mapping[str, tuple[str, str]] = {}  # placeholder to (need, part): "" is stdout, and ".name" is a field
    conditions: tuple[Condition, ...] = ()  # `when`; all must hold
    list_source: tuple[str, str] | None = None  # the need that `each` names, and its field or ""

    # When it runs (waves.py, routes.py).
    wave = 0
    routes: Mapping[int | str, str] = {}  # `on`, with exit names turned into codes
    after: Sequence[str] = ()  # nodes that it waits for only because they may excuse one of its needs
    round_targets: frozenset[str] = frozenset()  # targets of back routes, at or above it

    # Where it runs (placing.py).
    role = Role.CHECKOUT
    sources: Sequence[str] = ()  # the needs whose code it is given
    inner: Graph | None = None  # the sub-graph
    leaves_checkout = False  # only `writes` or `must_change` keeps it out of the checkout
    watched = False  # it is above a node that minds the checkout, so its changes there are noted

    # What it has to do with the gates (gates.py).
    halts_graph = False  # it is a gate or has one below it, so its failure halts the graph
    is_check = False  # it is a gate, or the last node of a sub-graph that is a check and has no gate
    is_last_gate = False  # it is a check in the checkout, and no later check sees a later state of the checkout

    @property
    def carries_code(self) -> bool:
        return self.role is not Role.CHECKOUT

    @property
    def minds_checkout(self) -> bool:
        """Whether changes to the checkout above it matter: it would leave them behind, or approve them."""
        return self.leaves_checkout or (self.agent == HUMAN and self.role is Role.CHECKOUT)

    @property
    def is_conditional(self) -> bool:
        """Whether a run can be green without it."""
        return self.standby or bool(self.when) or self.each == []

    @property
    def code_named(self) -> list[str]:
        """The needs whose branch, worktree or commit it names by a placeholder."""
        return list(dict.fromkeys(need for need, part in self.refs.values() if part in CODE_PARTS))

    @property
    def builds_on(self) -> list[str]:
        """The needs whose code it carries further, so that theirs is no result of the run."""
        if self.role is Role.WRITER:
            return [*self.sources, *self.code_named]
        return list(self.sources)

    @property
    def has_policy(self) -> bool:
        return self.writes is not None or self.must_change

    @property
    def competes(self) -> bool:
        """Whether only one of its items counts."""
        return self.join in ("first", "best")

    @property
    def has_items(self) -> bool:
        """Whether it has `each`, even as an empty list."""
        return self.each != ""

    @property
    def is_group(self) -> bool:
        return self.has_items or bool(self.graph)

    def launcher_for(self, agent: Agent | None) -> Launcher | None:
        via = self.via or (agent.via if agent else "")
        return self.declared_in.launchers.get(via)

    def timeout_for(self, agent: Agent | None) -> float:
        return float(self.given.get("timeout") or (agent.timeout if agent else 0))

    def ok_codes_for(self, agent: Agent | None) -> Sequence[int]:
        """The exit codes that count as success. Names alone add to 0; a list with a number in it is the whole."""
        accepted = self.ok_exit or (agent.ok_exit if agent else ())
        exits = self.declared_in.exits
        numbers = [each for each in accepted if isinstance(each, int)]
        named = [exits[each] for each in accepted if isinstance(each, str) and each in exits]
        return sorted([*(numbers or [0]), *named])


class Graph:
    """One loaded spec file. `nodes` is in an order that puts each node after its needs."""

    def __init__(self, path: str, settings: Settings, budget: Budget, exits: dict[str, int]) -> None:
        self.path = path
        self.settings = settings
        self.budget = budget
        self.exits = exits
        self.vars: dict[str, str] = {}
        self.agents: dict[str, Agent] = {}
        self.launchers: dict[str, Launcher] = {}
        self.nodes: dict[str, Node] = {}
        self.last = ""  # of a sub-graph: the node whose result comes back
        self.warnings: list[str] = []

    def walk(self) -> Iterator[Node]:
        """Every node, those of sub-graphs included."""
        for node in self.nodes.values():
            yield node
            if node.inner:
                yield from node.inner.walk()

    def above(self, names: Iterable[str], from_wave: int = 0) -> dict[str, None]:
        """These nodes and all that they need, directly or not. The needs of nodes up to `from_wave` are left out."""
        return reach(names, lambda name: self.nodes[name].needs if self.nodes[name].wave > from_wave else ())

    def is_above(self, upper: str, lower: str) -> bool:
        return upper in self.above(self.nodes[lower].needs, self.nodes[upper].wave)

    def exit_name(self, code: int) -> str:
        return next((name for name, value in self.exits.items() if value == code), "")


# ======================================================================================================================
# src/spec/interpreters.py
#
# Which words of a command are code, and in what language.
#
# A value that goes into `sh -c …` must be quoted, and one that goes into an agent's prompt must not be. So a command is
# searched for interpreters, also behind wrappers such as `env` and `docker run`.
# ======================================================================================================================

class Interpreter(NamedTuple):
    """Regular expressions for the words of an interpreter's command line."""

    programs: str
    code_flag: str  # the flag that code follows
    valued_options: str  # the options that take a value


INTERPRETERS = {
    "shell": Interpreter(r"(ba|da|z|k|mk|a)?sh", r"-[A-Za-z]*c[A-Za-z]*", r"[-+][a-z]*[oO]|--rcfile|--init-file"),
    "python": Interpreter(r"\{python\}|py|(python|pypy)[\d.]*w?", r"-[A-Za-z]*c", r"-[WX]"),
    "powershell": Interpreter(r"pwsh|powershell", r"(?i)-c(ommand)?", r"(?i)-(e[xp]|w|[io][nuf]|conf|settings)\w*"),
    "cmd": Interpreter(r"cmd", r"(?i)/[ck]", r""),
    "script": Interpreter(
        r"node|perl|ruby", r"-[\dailnpw]*[eE]|-p|--eval|--print", r"-[Ir]|--require|--import|--input-type"
    ),
}
STDIN = -1  # in place of the index of a word
INSTALLED_PROGRAM = r"(?i)(.*[/\\])?s?bin[/\\][^/\\]+|.*\.exe"


@cache
def interpreter_of(word: str) -> str:
    """The language of the program that a word names, if it is an interpreter."""
    if re.match(r"-|\w+=", word):  # an option or a variable, whatever its value ends in
        return ""
    program = word.lower().replace("\\", "/").rpartition("/")[2].removesuffix(".exe")
    for language, interpreter in INTERPRETERS.items():
        if re.fullmatch(interpreter.programs, program):
            return language
    return ""


def find_code(
    argv: Sequence[str], resolve: Callable[[str], str] = str, args_start: int | None = None
) -> dict[int, str]:
    """The words of a command that an interpreter will run, by index or STDIN, each with its language.

    `resolve` fills in a word that may name the program. From `args_start` on, the words are a node's `args`.
    """
    found: dict[int, str] = {}
    for start in range(len(argv)):
        language = "" if start in found else interpreter_of(program_word(argv, start, resolve))
        if not language:
            continue
        at = code_after(argv, start, language)
        if at is None:
            continue
        if at == STDIN:
            if starts_program(argv, start, len(argv) if args_start is None else args_start):
                found[STDIN] = language
        elif language == "powershell":  # it runs all that follows its flag
            found.update(dict.fromkeys(range(at, len(argv)), language))
        else:
            found[at] = language
    return found


def program_word(argv: Sequence[str], at: int, resolve: Callable[[str], str]) -> str:
    """A word of a command, filled in if it is a placeholder that an option follows, as in `{env.SHELL} -c`."""
    word = argv[at]
    has_placeholder = "{" in word and word not in ("{python}", "{prompt}")
    option_follows = at + 1 < len(argv) and argv[at + 1].startswith("-")
    return resolve(word) if has_placeholder and option_follows else word


def code_after(argv: Sequence[str], start: int, language: str) -> int | None:
    """Where the interpreter at `start` finds its code; None if in a script, whose arguments are data."""
    interpreter = INTERPRETERS[language]
    is_shell = language == "shell"
    seen_flag = False
    for at in range(start + 1, len(argv)):
        word = argv[at]
        if word in ("-", "/dev/stdin") or (is_shell and word == "-s"):
            break
        if seen_flag and not (is_shell and re.fullmatch(r"[-+]\S+", word)):  # a shell takes options after -c too
            return at
        if re.fullmatch(interpreter.code_flag, word):
            seen_flag = True
        is_option = re.match(r"[-+](?!m.)|/\w(:\w+)?$", word)
        if not (is_option or re.fullmatch(interpreter.valued_options, argv[at - 1])):
            return None
    return STDIN


def starts_program(argv: Sequence[str], at: int, args_start: int) -> bool:
    """Whether a word that looks like an interpreter with no code of its own is one.

    It may as well be a folder or a profile, as in `--add-dir bindings/python`. A shell's `-s` settles the matter.
    """
    word = argv[at]
    if at == 0 or argv[-1] == "-s":
        return True
    is_other_path = bool(re.search(r"[/\\]", word)) and not re.fullmatch(INSTALLED_PROGRAM, word)
    if at >= args_start:
        return not (is_other_path or has_option(argv[args_start:at]))
    if "-s" in argv[at:]:
        return True
    if is_other_path:
        return not has_option(argv[:at])
    return not (word.isalnum() and re.match(r"--\w", argv[at - 1]))


def has_option(words: Sequence[str]) -> bool:
    """Whether the word after these may be the value of an option."""
    return any(word.startswith("-") for word in words) and words[-1] != "--"


def agent_words(node: Node, agent: Agent, resolve: Callable[[str], str] = str) -> tuple[list[str], str]:
    """An agent's argv for a node, unfilled, and the language of the prompt if that is code.

    The node's `args` go only to its first agent.
    """
    words = list(agent.argv)
    if agent is node.program:
        words += node.args
    if agent.prompt_via == "arg" and not any("{prompt}" in word for word in words):
        words.append("{prompt}")

    code = find_code(words, resolve, len(agent.argv))
    if agent.prompt_via == "stdin":
        return words, code.get(STDIN, "")
    if "{prompt}" in words:
        return words, code.get(words.index("{prompt}"), "")
    return words, ""


# ======================================================================================================================
# src/spec/reading.py
#
# From the bytes of a TOML file to checked tables.
#
# A `Reader` belongs to one file. It checks each table against the keys that are declared for it, and collects errors
# instead of raising them, so that a person sees all that is wrong with a spec at once.
# ======================================================================================================================

MAX_SPEC_ERRORS = 200
HOMES_OF_KEYS = {"in [settings]": Settings, "above the first table": Spec, "in [budget]": Budget}


class Files(Protocol):
    """The files of a spec, as the loader sees them. Each is None when it does not exist."""

    def toml(self, path: str) -> dict[str, Any] | None: ...
    def skill(self, name: str, folders: Sequence[str]) -> str | None: ...
    def adapters(self) -> str: ...
    def real(self, path: str) -> str: ...

    read: dict[str, dict[str, Any]]  # the TOML files so far


def decode_text(data: bytes, what: str) -> str:
    """A file that a person saved, with plain newlines."""
    if b"\0" in data:
        raise GengError(f"{what}: the file is saved in UTF-16", "save it as UTF-8")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise GengError(f"{what}: the file is saved in an encoding other than UTF-8", "save it as UTF-8") from None


def too_many_nodes(path: str) -> GengError:
    return GengError(f"{path}: more than {MAX_NODES:,} nodes", "split the work into several specs")


def parse_toml(data: bytes, path: str) -> dict[str, Any]:
    if len(data) > MAX_SPEC_BYTES:
        raise GengError(f"{path}: a spec may hold at most 32 MiB", "move long texts into files, and name their paths")
    text = decode_text(data, path)
    # Parsing a huge spec takes far more time and memory than counting its tables.
    if len(set(re.findall(r"\n\[nodes\.[\w-]+", text))) > MAX_NODES:
        raise too_many_nodes(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise GengError(f"{path}: not valid TOML: {error}", toml_hint(text, str(error))) from None


def toml_hint(text: str, complaint: str) -> str:
    if re.search("= *[\u2018\u201c]", text):
        return "use straight quotes, not curly ones"
    if re.search("escape|hex", complaint):
        return "double the backslash, or use '…' quotes"
    return "fix the TOML there"


def type_hint(where: str, kind: Kind, value: Any) -> str:
    """The remedy for a common slip that gives a value the wrong type, or else nothing."""
    if isinstance(value, str) and re.fullmatch(r"true|false|0|[1-9][0-9]{0,8}", value):
        return "remove the quotes" if kind.accepts(json.loads(value)) else ""
    if isinstance(value, int | float) and kind.accepts(str(value)):
        return "put it in quotes"
    if kind is TABLE and isinstance(value, list):
        return f"write [{where}] or [{where}.NAME], with single brackets"
    return ""


class Reader:
    """Checks the tables of one file, and adds what is wrong with them to `errors`."""

    def __init__(self, path: str, files: Files, errors: list[GengError]) -> None:
        self.path = path
        self.files = files
        self.errors = errors

    def error(self, where: str, what: str, hint: str) -> None:
        self.errors.append(GengError(f"{self.path}: {where}: {what}", hint))
        if len(self.errors) >= MAX_SPEC_ERRORS:
            raise SpecErrors([*self.errors, GengError("too many errors to go on", "fix these, then try again")])

    def has_error(self, where: str) -> bool:
        """Whether a table, or a key in it, has been refused already."""
        places = (f"{self.path}: {where}:", f"{self.path}: {where}.")
        return any(error.what.startswith(places) for error in self.errors)

    def unknown(self, where: str, what: str, name: str, known: Collection[str], otherwise: str = "") -> None:
        """Refuse a name. The hint is a known name that is like it, or else `otherwise`, or else the choices."""
        if not otherwise:
            otherwise = f"choose from {listing(known, 40)}" if known else "define it first"
        self.error(where, f"unknown {what} `{name}`", suggest(name, known, otherwise))

    def beside(self, name: str) -> str:
        """The path of a file that this one names."""
        return os.path.normpath(os.path.join(os.path.dirname(self.path), name))

    def table[TableType: Table](self, cls: type[TableType], where: str, raw: Any) -> TableType:
        """A table with those of its keys that are right."""
        if not isinstance(raw, dict):
            self.error(where, f"expected a table, found {raw!r:.60}", f"write it as [{where}], with keys below")
            return cls({})

        given = {}
        for name, value in raw.items():
            place = f"{where}.{name}" if where else name
            declared = cls.KEYS.get(name)
            if not declared:
                self.unknown_key(cls, place, name)
            elif not declared.kind.accepts(value):
                self.wrong_type(place, declared.kind, value, f"`{name}`: {declared.doc}")
            else:
                given[name] = declared.kind.tidy(value) if declared.kind.tidy else value

        table = cls(given)
        for name, (attribute, nested) in cls.NESTED.items():
            setattr(table, attribute, self.table(nested, f"{where}.{name}", given.get(name, {})))
        return table

    def unknown_key(self, cls: type[Table], where: str, name: str) -> None:
        for home, table in HOMES_OF_KEYS.items():
            if name in table.KEYS:
                self.error(where, f"unknown key `{name}`", f"it belongs {home}")
                return
        self.unknown(where, "key", name, cls.KEYS)

    def wrong_type(self, where: str, kind: Kind, value: Any, doc: str) -> None:
        if kind.entry and isinstance(value, dict):
            for name, entry in value.items():
                if not kind.entry.accepts(entry):
                    self.wrong_type(f"{where}.{name}", kind.entry, entry, doc)
            return
        found = shorten(json.dumps(value, default=str, ensure_ascii=False), 60)
        self.error(where, f"expected {kind.wanted}, found {found}", type_hint(where, kind, value) or doc)

    def check_name(self, where: str, name: str) -> None:
        if not re.fullmatch(NAME, name):
            hint = "use up to 100 of A-Z, a-z, 0-9, `_` and `-`, and start with a letter or `_`"
            self.error(where, f"`{name}` is not a valid name", hint)

    def check_env(self, where: str, env: Iterable[str]) -> None:
        for name in env:
            if not name or "=" in name or HOLE in name:
                self.error(f"{where}.env", f"`{name}` cannot name a variable", 'write NAME = "value"')
            elif name == "GENG_JOB":
                self.error(f"{where}.env", "geng finds a node's processes by GENG_JOB", "leave it as it is")


# ======================================================================================================================
# src/spec/scanning.py
#
# Where in some code each value will stand: outside any string, in a string of some kind, or somewhere unsafe.
#
# A scanner is given the code with a HOLE for each value, and names the place of each: BARE, the opening of the string
# that holds it, or UNSAFE. It follows only as much of a language as it can be sure of, and calls the rest UNSAFE.
# ======================================================================================================================

BARE, UNSAFE = "", "unsafe"

SHELL_ANYWHERE = r"""
      (?P<unsafe> \\. | \$\0 | `(?:\\.|[^`\\])*`? | \$\[[^\n;]*\] )   # an escape, backticks, or old arithmetic
    | (?P<hole> \0 )
    | (?P<open> \$\(\( | \$\( | \$\{ )
"""
SHELL_QUOTED = SHELL_ANYWHERE + r""" | (?P<close> " ) """
SHELL_UNQUOTED = (
    SHELL_ANYWHERE
    + r"""
    | (?P<single> '[^']*'? )
    | (?P<group> \(\( | \( | " )
    | (?P<close> [)}] )
    | (?P<other> <<< | \|\| | >\| )
    | (?P<pipe> \|&? )
    | (?P<newline> \n )
    | (?P<heredoc> <<-?[ \t]*(?:'[^']*'|"[^"]*"|[^\s;&|<>()])+ )
    | (?P<opaque>
          \$'(?:\\.|[^'\\])*'?                                        # a string with escapes
        | (?<![^\s;&|()])\#[^\n]*                                     # a comment
        | \[\[(?=(?:(?!\]\]).)*\s-(?:eq|ne|[lg][te]|v)\s).*?\]\]      # a test that does arithmetic
        | \[(?![ ])[^]\n]*\]\+?=                                      # the index of an array
      )
    | (?<![^\s;&|(]) (?: (?P<case> case(?=\s[^\n;]*\sin\s) ) | (?P<esac> esac\b ) )
"""
)
SHELL_CLOSERS = {'"': '"', "${": "}", "case": "esac"}  # all else ends at `)`


class ShellToken(NamedTuple):
    kind: str  # the name of a group in the patterns above
    text: str  # a newline's includes the here-documents that follow it
    end: int
    nesting: tuple[str, ...]  # the openings that it lies within, from the outermost


def is_evaluated(nesting: tuple[str, ...]) -> bool:
    """Whether the shell reads text there as arithmetic, or as part of an expansion."""
    return "((" in nesting or "${" in nesting


def shell_tokens(code: str) -> Iterator[ShellToken]:
    """The parts of shell code that bear on quoting, and its pipes."""
    nesting: tuple[str, ...] = ()
    heredocs: list[str] = []  # the delimiters of those that begin on the next line
    at = 0
    while True:
        pattern = SHELL_QUOTED if nesting[-1:] == ('"',) else SHELL_UNQUOTED
        match = re.compile(pattern, re.DOTALL | re.VERBOSE).search(code, at)
        if not match:
            return
        kind = match.lastgroup or ""
        at = match.end()
        if kind == "heredoc" and not is_evaluated(nesting):
            heredocs.append(re.sub(r"""^<<-?\s*|['"\\]""", "", match[0]))
        while kind == "newline" and heredocs:
            at = heredoc_end(code, at, heredocs.pop(0))
        yield ShellToken(kind, code[match.start() : at], at, nesting)
        nesting = nesting_after(nesting, kind, match[0])


def heredoc_end(code: str, start: int, delimiter: str) -> int:
    last_line = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(code, start)
    return last_line.end() if last_line else len(code)


def nesting_after(nesting: tuple[str, ...], kind: str, text: str) -> tuple[str, ...]:
    if text.endswith("((") and kind in ("open", "group"):
        return (*nesting, "((", "(")  # one for each `)` that ends it
    if kind in ("open", "group", "case"):
        return (*nesting, text)
    if kind in ("close", "esac") and nesting and text == SHELL_CLOSERS.get(nesting[-1], ")"):
        return nesting[:-1]
    return nesting


def scan_shell(code: str) -> list[str]:
    places = []
    for token in shell_tokens(code):
        if is_evaluated(token.nesting) or token.kind not in ("hole", "single"):
            place = UNSAFE
        elif token.kind == "single":
            place = "'"
        else:
            place = '"' if token.nesting[-1:] == ('"',) else BARE
        places += [place] * token.text.count(HOLE)
    return places


def scan_python(code: str) -> list[str]:
    """The place of a value in a string is its prefix and its quote, after a backslash if one stands just ahead."""
    outside_strings = re.compile(r"""#[^\n]*|\0|(?:\b([rbfut]{1,2}))?('{3}|"{3}|'|")""", re.IGNORECASE)
    places: list[str] = []
    at = 0
    while token := outside_strings.search(code, at):
        at = token.end()
        if quote := token[2]:
            at = scan_python_string(code, at, (token[1] or "").lower(), quote, places)
        elif token[0] == HOLE:
            places.append(BARE)
        else:  # a comment
            places += [UNSAFE] * token[0].count(HOLE)
    return places


def scan_python_string(code: str, start: int, prefix: str, quote: str, places: list[str]) -> int:
    """Add the places in the string whose text begins at `start`, and return its end."""
    in_text = rf"\\[^{{]|\0|{quote}"
    if "f" in prefix or "t" in prefix:
        in_text += r"|\{\{|\{"
    in_expression = r"""\\[^{]|\0|'[^'\n]*'|"[^"\n]*"|[{}]"""
    is_raw = "r" in prefix
    depth = 0  # of the braces of a formatted string
    at = start
    while part := re.compile(in_expression if depth else in_text).search(code, at):
        at = part.end()
        text = part[0]
        if text == quote:
            return at
        depth += {"{": 1, "}": -1}.get(text, 0)
        if depth or (is_raw and not can_split_raw_string(code, start, part, quote)):
            places += [UNSAFE] * text.count(HOLE)
        elif HOLE in text:
            places.append(text.removesuffix(HOLE) + prefix + quote)
    places += [UNSAFE] * code.count(HOLE, at)
    return len(code)


def can_split_raw_string(code: str, start: int, part: re.Match[str], quote: str) -> bool:
    """A raw string is closed ahead of a value and opened after it. The new quotes must not join what is beside them."""
    if part[0] != HOLE:
        return False
    if len(quote) == 3:
        return not code.endswith(quote[0], start, part.start())
    return not code.startswith(quote * 2, part.end())


def scan_plain_strings(code: str, strings: str, bare: str, beyond: str) -> list[str]:
    """For languages that are followed only through plain strings: from a match of `beyond` on, all is UNSAFE.

    `bare` matches a HOLE that has nothing beside it to spoil the quotes that its value will get.
    """
    followed = re.split(beyond, code, maxsplit=1)[0]
    places = []
    for token in re.finditer(rf"({strings})|({bare})|\0", followed):
        if token[1]:
            places += [token[1][0]] * token[1].count(HOLE)
        else:
            places.append(BARE if token[2] else UNSAFE)
    return places + [UNSAFE] * (code.count(HOLE) - len(places))


def scan_powershell(code: str) -> list[str]:
    return scan_plain_strings(
        code,
        strings=r"""'[^']*'?|"[^"]*"?""",
        bare=r"(?<![^\s(,=])\0(?![^\s),;|])",
        beyond=r"""[`#\u2018-\u201e]|@['"]|\$[({\0]|--%""",
    )


def scan_cmd(code: str) -> list[str]:
    return scan_plain_strings(code, strings=r'"[^"]*"?', bare=r'(?<![\\"\0])\0(?!["\0])', beyond=r"[\^\n]")


def scan_unknown(code: str) -> list[str]:
    return [UNSAFE] * code.count(HOLE)


SCANNERS: dict[str, Callable[[str], list[str]]] = {
    "shell": scan_shell,
    "python": scan_python,
    "powershell": scan_powershell,
    "cmd": scan_cmd,
    "script": scan_unknown,
}


# ======================================================================================================================
# src/spec/quoting.py
#
# How a value is written at some place in code, so that it arrives as data and never runs.
#
# The places are those that scanning.py names. Where no quoting is sure to hold, only one plain word may stand.
# ======================================================================================================================

def shell_assignment(name: str, value: str) -> str:
    escaped = value.replace("'", "'\\''")
    return f"{name}='{escaped}'; "


def shell_expansion(name: str, place: str) -> str:
    if place == '"':
        return f"${{{name}}}"
    return f'{place}"${name}"{place}'


def quote_value(value: str, language: str, place: str, code: str) -> str | None:
    """`value` as it must be written at that place in `code`, or None if it cannot stand there."""
    if language == "python" and place not in (BARE, UNSAFE):
        return quote_for_python(value, place, code)
    if language == "powershell" and place != UNSAFE:
        return quote_for_powershell(value, place)
    if is_plain_word(value, language, code):
        return value
    if language == "cmd" and place != UNSAFE and not re.search(r'["%!\0-\x1f]|\\$', value):
        return f'"{value}"' if place == BARE else value
    return None


def is_plain_word(value: str, language: str, code: str) -> bool:
    word = r"\w+|[-+]?\d+(\.\d+)?" if language in ("python", "script") else r"[\w./:@+-]+"
    if not re.fullmatch(word, value):
        return False
    # `_` and `_geng1` are variables that hold other values, and bash's arithmetic would run what they hold.
    if language == "shell" and re.search(r"\b_(\b|geng)", value):
        return False
    ends_heredoc = re.search(rf"""<<-?\s*['"\\]?{re.escape(value)}\b""", code)
    return not ends_heredoc


def python_escape(match: re.Match[str]) -> str:
    character = match[0]
    return f"\\x{ord(character):02x}" if ord(character) < 0x100 else ascii(character)[1:-1]


def quote_for_python(value: str, place: str, code: str) -> str:
    prefix = place.rstrip("'\"")
    quote = place.removeprefix(prefix)
    if "b" in prefix:
        value = value.encode(errors="replace").decode("latin-1")
    escaped = re.sub(r"[^A-Za-z0-9 _.,/-]", python_escape, value)

    if "r" in prefix:  # a raw string has no escapes, so the value becomes a string of its own between two halves
        own_prefix = "b" if "b" in prefix else ""
        return f"{quote} {own_prefix}'{escaped}' {place}"
    if "\\" in prefix:  # a backslash just ahead, as in 'docs\{a}', must not escape the value
        return "\\" + escaped
    if not escaped and re.search(r"""(['"])(\0+\1+\0*\1|\1\0+\1)""", code):
        return "\\\n"  # stands for nothing, and keeps the quotes around it from becoming a triple quote
    return escaped


def quote_for_powershell(value: str, place: str) -> str:
    """PowerShell takes curly quotes for straight ones."""
    if place == '"':
        return re.sub(r'[`$"\u201c-\u201e]', r"`\g<0>", value)
    doubled = re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", value)
    return f"'{doubled}'" if place == BARE else doubled


# ======================================================================================================================
# src/spec/templates.py
#
# Placeholders: finding them in a prompt, a command or an argv, and filling them in.
#
# A text is parsed into a template of literal parts and fields. Filling substitutes each field once, so a value is never
# scanned again. If the text is code, each value is quoted for the place where it stands.
# ======================================================================================================================

Lookup = Callable[[str], str]  # gives the value of a placeholder


class Field(NamedTuple):
    name: str
    conversion: str = ""  # "", "r", "s" or "raw"


Template = Sequence[str | Field]


def parse_template(text: str, needs: Collection[str] = ()) -> Template:
    """Split a prompt or command at its placeholders. With `needs`, `<need>` counts where no need is in braces."""
    parts: list[str | Field] = []
    end = 0
    for token in re.finditer(r"\{\{|\}\}|\{([\w-]+(?:\.[\w-]+)?)(?:!(raw|r|s))?\}|[{}]", text):
        parts.append(text[end : token.start()])
        if token[1]:
            parts.append(Field(token[1], token[2] or ""))
        elif token[0] in ("{{", "}}"):
            parts.append(token[0][0])
        else:
            raise stray_brace(text[end : token.start()], token[0], text[token.end() :])
        end = token.end()
    parts.append(text[end:])

    if any(isinstance(part, Field) and split_ref(part.name, needs) for part in parts):
        return parts
    return with_tags_as_fields(parts, text, needs)


def stray_brace(before: str, brace: str, after: str) -> GengError:
    near = brace + re.split("[{}]", after, maxsplit=1)[0] if brace == "{" else before[-25:] + brace
    what = f"a `{brace}` that is not part of a placeholder, in `{shorten(near, 30)}`"
    return GengError(what, "double a literal brace: `{{` and `}}`")


def with_tags_as_fields(parts: Template, text: str, needs: Collection[str]) -> Template:
    tags = {name for name in re.findall(r"<([\w-]+)>", text) if name in needs and f"</{name}>" not in text}
    if not tags:
        return parts
    pattern = f"<({'|'.join(tags)})>"
    template: list[str | Field] = []
    for part in parts:
        template += split_fields(part, pattern) if isinstance(part, str) else [part]
    return template


def split_fields(text: str, pattern: str) -> Template:
    """Split a text at a pattern whose one group is the name of a field."""
    return [Field(piece) if at % 2 else piece for at, piece in enumerate(re.split(pattern, text))]


def parse_word(word: str) -> Template:
    """Split a word of an argv or a value of `env`, where all other braces are literal."""
    return split_fields(word, r"\{(prompt|python|geng|graph_root|cwd|env\.\w+)\}")


def split_ref(name: str, needs: Collection[str]) -> tuple[str, str] | None:
    """The need and the part of it that a placeholder names, if it names one."""
    need, dot, field = name.partition(".")
    if need in needs:
        return need, dot + field
    need, _, part = name.rpartition("_")
    return (need, part) if part in DEP_PARTS and need in needs else None


def too_large(name: str) -> Refusal:
    need = name.partition(".")[0]
    return Refusal(f"{{{name}}} takes the prompt past 16 MiB; pass the file {{{need}_path}} instead", code=CANNOT_RUN)


def field_values(template: Template, lookup: Lookup) -> dict[Field, str]:
    values: dict[Field, str] = {}
    size = 0
    for field in template:
        if isinstance(field, str):
            continue
        if field not in values:
            value = lookup(field.name)
            values[field] = repr(value) if field.conversion == "r" else value
        size += len(values[field].encode(errors="replace"))
        if size > MAX_PROMPT_BYTES:
            raise too_large(field.name)
    return values


def fill(template: Template, lookup: Lookup, language: str = "") -> str:
    """Substitute every field, once. In code of some `language`, each value stays data."""
    values = field_values(template, lookup)
    if language and values:
        return fill_code(template, values, language)
    return "".join(part if isinstance(part, str) else values[part] for part in template)


def as_scanned(part: str | Field) -> str:
    if isinstance(part, str):
        return part
    return "x" if part.conversion == "raw" else HOLE


def fill_code(template: Template, values: Mapping[Field, str], language: str) -> str:
    code = "".join(map(as_scanned, template))
    places = iter(SCANNERS[language](code))
    variables: dict[Field, str] = {}
    pieces = []
    for part in template:
        if isinstance(part, str):
            pieces.append(part)
        elif part.conversion == "raw":
            pieces.append(values[part])
        elif (place := next(places)) != UNSAFE and language == "shell":
            # The shell expands a variable only once, so the value cannot run even if the scan misjudged its place.
            name = variables.setdefault(part, f"_geng{len(variables) + 1}")
            pieces.append(shell_expansion(name, place))
        else:
            pieces.append(quote_field(part, values[part], language, place, code))
    assignments = [shell_assignment(name, values[field]) for field, name in variables.items()]
    return "".join([*assignments, *pieces])


def quote_field(field: Field, value: str, language: str, place: str, code: str) -> str:
    if language == "python" and place == BARE and field.conversion == "r":  # a repr is a literal already
        return value
    quoted = quote_value(value, language, place, code)
    if quoted is None:
        raise Refusal(
            f"{{{field.name}}} is not one plain word, and stands where {language} code would run it; put it in "
            f"an ordinary quoted string, read it from its file, or splice it with {{{field.name}!raw}}",
            code=CANNOT_RUN,
        )
    return quoted


def fill_words(words: Sequence[str], lookup: Lookup) -> list[str]:
    """An agent's or a launcher's argv. A prompt that is a word of its own is never taken for a flag."""
    code_in = find_code(words, lambda word: fill(parse_word(word), lookup))
    argv = []
    for at, word in enumerate(words):
        # A prompt that is all of an interpreter's code had its own values quoted when it was made.
        is_whole_code = word == "{prompt}" and at - 1 not in code_in
        filled = fill(parse_word(word), lookup, "" if is_whole_code else code_in.get(at, ""))
        after_options = at > 0 and words[at - 1] == "--"
        if word.startswith("{prompt}") and filled.startswith("-") and not after_options:
            filled = " " + filled
        argv.append(filled)
    return argv


def variable(values: Mapping[str, str], env: Mapping[str, str], name: str) -> str:
    """The value of a placeholder in an argv or in `env`."""
    if not name.startswith("env."):
        return values[name]
    name = name.removeprefix("env.")
    if name not in env:
        raise Refusal(f"the variable {name} is not set; export it, or set it in `env`", code=CANNOT_RUN)
    return env[name]


# ======================================================================================================================
# src/spec/gates.py
#
# Which nodes are checks, which of those have the last word on the checkout, and whether each can fail at all.
# ======================================================================================================================

# What follows a pipe, if it is a program that hands its input on and succeeds whatever that holds.
PASSES_ALL = r"""\s*(?:\\\n\s*)?(?:(?:\w+=\S*|command|exec|env|sudo)\s+)*(?:\S*/)?(tail|head|tee|cat)(?![^\s;&<>)])"""
SEES_WHOLE_PIPE = r"(?m)^[^#\n]*(-\w*o\s+pipefail|PIPESTATUS)"


def mark_checks(graph: Graph, is_check: bool = False) -> None:
    """Mark a graph and its sub-graphs. `is_check` is whether the node that runs this graph is one."""
    gates = [node.id for node in graph.nodes.values() if node.gate]
    for name in graph.above(gates):
        graph.nodes[name].halts_graph = True
    for node in graph.nodes.values():
        node.is_check = node.gate or (is_check and not gates and node.id == graph.last)
        if node.inner:
            mark_checks(node.inner, node.is_check)


class Later(IntEnum):
    """What comes after some point in a graph. Where paths differ, the highest counts."""

    NO_CHECK = 0
    CHECK = 1
    CHANGE_THEN_CHECK = 2  # a node that may change the checkout, and a check below that


def mark_last_gates(graph: Graph, after_graph: Later = Later.NO_CHECK) -> Later:
    """Mark the checks in the checkout, from the bottom up. Returns what comes after the graph's start."""
    after: defaultdict[str, Later] = defaultdict(lambda: after_graph)
    after_start = after_graph
    for node in reversed(graph.nodes.values()):
        later = after[node.id]
        node.is_last_gate = node.is_check and node.role is Role.CHECKOUT and later is not Later.CHANGE_THEN_CHECK
        from_here = with_node(node, later)
        for need in node.needs:
            after[need] = max(after[need], from_here)
        after_start = max(after_start, from_here)
    return after_start


def with_node(node: Node, later: Later) -> Later:
    """What comes after the point just ahead of a node."""
    if node.inner:
        from_inside = mark_last_gates(node.inner, later)
        return later if node.is_conditional else from_inside
    if node.is_check:
        return later if node.is_conditional else max(later, Later.CHECK)
    if node.role is Role.CHECKOUT and node.agent != HUMAN and later is Later.CHECK:
        return Later.CHANGE_THEN_CHECK
    return later


def check_can_fail(reader: Reader, graph: Graph, node: Node) -> None:
    """A pipeline's exit code is its last program's, so a check that ends in `| tail` always passes."""
    for key_name, words, script in shell_scripts(graph, node):
        program = last_pipe_leads_to(script)
        if program and not re.search(SEES_WHOLE_PIPE, " ".join(words)):
            what = f"this gate cannot see a failure ahead of `| {program}`: a pipeline exits as its last program does"
            hint = (
                "remove the pipe, since geng keeps the output and shows its end; "
                'or write run = ["bash", "-o", "pipefail", "-c", "…"]'
            )
            reader.error(f"nodes.{node.id}.{key_name}", what, hint)


def shell_scripts(graph: Graph, node: Node) -> Iterator[tuple[str, Sequence[str], str]]:
    """The shell code that a node runs: the key that holds it, the whole command, and the code."""
    if node.run:
        command = ["sh", "-c", node.run] if isinstance(node.run, str) else node.run
        words = [as_far_as_known(graph, word) for word in command]
        for at, language in find_code(words).items():
            if language == "shell" and at >= 0:
                yield "run", words, words[at]
    elif node.program:
        words, language = agent_words(node, node.program)
        if language == "shell":
            script = f"{node.program.preface}\n{as_far_as_known(graph, node.prompt)}"
            yield "prompt", [*words, script], script


def as_far_as_known(graph: Graph, text: str) -> str:
    """Code with the vars that are spliced into it, and a plain word for each other placeholder."""
    try:
        template = parse_template(text)
    except GengError:  # reported with the node's placeholders
        return ""
    pieces = []
    for part in template:
        if not isinstance(part, Field):
            pieces.append(part)
        elif part.conversion == "raw":
            pieces.append(graph.vars.get(part.name, "x"))
        else:
            pieces.append("x")
    return "".join(pieces)


def last_pipe_leads_to(script: str) -> str:
    """The program after a script's last pipe, if that is one that passes everything."""
    end = None
    for token in shell_tokens(script):
        in_substitution = any(opening not in ("(", "case") for opening in token.nesting)
        in_case_pattern = token.nesting[-1:] == ("case",) and re.match(r"\s*[^\s()]+\)", script[token.end :])
        if token.kind == "pipe" and not (in_substitution or in_case_pattern):
            end = token.end
    if end is None:
        return ""
    program = re.match(PASSES_ALL, script[end:])
    return program[1] if program else ""


# ======================================================================================================================
# src/spec/globs.py
#
# Globs of paths, as in `writes` and `inputs`.
#
# `*` stays within a folder, `**` crosses folders, a folder's name covers all below it, and a leading `!` excludes.
# ======================================================================================================================

GLOB_TOKEN = r"(?s)\*\*/?|\[[\[!]\]|\[!?[\w.*?-]+\]|."
GLOB_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "[!]": "!"}


def glob_token_pattern(token: str) -> str:
    if token in GLOB_WILDCARDS:
        return GLOB_WILDCARDS[token]
    if len(token) == 1:
        return re.escape(token)
    # A set of characters. `translate` ends its pattern with an anchor of two characters.
    return "(?!/)" + fnmatch.translate(token)[:-2]


def glob_pattern(glob: str) -> str:
    """A regular expression for the paths that a glob names, and for all below them."""
    trimmed = re.sub(r"^\.?/|/$|^\.$", "", glob) or "**"
    return "".join(map(glob_token_pattern, re.findall(GLOB_TOKEN, trimmed))) + "(?:/.*)?"


def glob_matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """Whether a path is among `globs`. The last that matches decides."""
    rules = [(re.compile(glob_pattern(glob.removeprefix("!")), re.DOTALL), glob) for glob in reversed(globs)]

    def matches(path: str) -> bool:
        for pattern, glob in rules:
            if pattern.fullmatch(path):
                return not glob.startswith("!")
        return False

    return matches


# ======================================================================================================================
# src/spec/tables.py
#
# The tables of one file, as a graph whose nodes are not linked yet.
#
# This reads the settings, vars and exits, and the agents and launchers with those of included files. A sub-graph starts
# with its parent's agents and launchers, and may not disagree with the top spec about how the run goes.
# ======================================================================================================================

def read_graph(reader: Reader, raw: dict[str, Any], parent: Graph | None) -> Graph:
    spec = reader.table(Spec, "", raw)
    settings = reader.table(Settings, "settings", spec.settings)
    budget = reader.table(Budget, "budget", spec.budget)
    graph = Graph(reader.path, settings, budget, spec.exits)

    if parent:
        graph.agents.update(parent.agents)
        graph.launchers.update(parent.launchers)
    read_programs(reader, spec, graph, [reader.path])
    choose_default_agent(reader, spec, graph, parent)

    for name, value in spec.vars.items():
        reader.check_name(f"vars.{name}", name)
        graph.vars[name] = scalar_text(value)
    check_exits(reader, graph)
    check_worktree_globs(reader, settings)

    if not raw.get("nodes"):
        reader.error("nodes", "the spec has no nodes", 'add one, such as [nodes.hello] with run = "echo hello"')
    for name, table in spec.nodes.items():
        node = reader.table(Node, f"nodes.{name}", table)
        node.id = name
        node.declared_in = graph
        graph.nodes[name] = node
    return graph


def read_programs(reader: Reader, spec: Spec, graph: Graph, includers: Sequence[str]) -> None:
    """Add a file's agents and launchers to `graph`, over those of the files that it includes."""
    for name in spec.include:
        path = reader.beside(name)
        if name == "adapters.toml" and reader.files.toml(path) is None:
            path = reader.files.adapters()
        raw = reader.files.toml(path)
        if raw is None:
            reader.error("include", f"no file `{name}`", "put it beside the spec, or correct the path")
        elif path in includers or len(includers) > MAX_DEPTH:
            reader.error("include", f"`{name}` includes itself", "remove it from `include`")
        else:
            included = Reader(path, reader.files, reader.errors)
            read_programs(included, included.table(Spec, "", raw), graph, [*includers, path])

    for name, table in spec.launchers.items():
        graph.launchers[name] = read_program(reader, Launcher, f"launchers.{name}", table)
    for name, table in spec.agents.items():
        if name == HUMAN:
            reader.error("agents.human", "`human` is built in", "give this agent another name")
        graph.agents[name] = read_agent(reader, f"agents.{name}", table, graph)


def read_agent(reader: Reader, where: str, raw: Any, graph: Graph) -> Agent:
    """An agent, with the keys that it takes from the one that it is `like`."""
    like = raw.get("like") if isinstance(raw, dict) else None
    if isinstance(like, str) and like in graph.agents:
        raw = laid_over(graph.agents[like].given, raw)
    elif isinstance(like, str):
        reader.unknown(f"{where}.like", "agent", like, graph.agents, "define it above this one, or include its file")
        return Agent({})

    agent = read_program(reader, Agent, where, raw)
    check_trouble_signs(reader, f"{where}.trouble", agent)
    if agent.formerly:
        agent.format_1 = read_program(reader, Agent, f"{where}.formerly", former_keys(agent))
    return agent


def former_keys(agent: Agent) -> dict[str, Any]:
    """A table such as `reply` is replaced whole, since it may have gained keys."""
    recipe = dict(agent.ingredients())
    return recipe | {"reply": agent.reply} | agent.formerly


def check_trouble_signs(reader: Reader, where: str, agent: Agent) -> None:
    if reader.path == reader.files.adapters():  # a test checks those, and compiling them would slow every start
        return
    for name, patterns in agent.signs.given.items():
        if name in ("remedy", "patience"):
            continue
        for pattern in patterns:
            try:
                groups = re.compile(pattern).groups
            except (re.PatternError, OverflowError, RecursionError) as error:
                reader.error(f"{where}.{name}", f"not a regular expression: {error}", "correct it, in '…' quotes")
                continue
            if name == "until" and not groups:
                reader.error(f"{where}.until", "it has no group", "put ( ) around the time")


def read_program[TableType: Table](reader: Reader, cls: type[TableType], where: str, raw: Any) -> TableType:
    """An agent or a launcher, with its commands as lists."""
    if isinstance(raw, dict):
        if "argv" not in raw:
            reader.error(where, "`argv` is missing", 'add argv = ["program", "argument"]')
        raw = raw | {
            name: split_command(reader, f"{where}.{name}", raw[name]) for name in raw.keys() & {"argv", "stop"}
        }
    program = reader.table(cls, where, raw)
    reader.check_env(where, program.given.get("env", ()))
    return program


def split_command(reader: Reader, where: str, command: Any) -> Any:
    """A string split as a shell would. Anything else is left for the check of its type."""
    if not isinstance(command, str):
        return command
    try:
        return shlex.split(command)
    except ValueError as error:
        reader.error(where, str(error).lower(), "close the quote, or write a list")
        return command


def choose_default_agent(reader: Reader, spec: Spec, graph: Graph, parent: Graph | None) -> None:
    """Without `default_agent`, it is the only agent. A sub-graph takes its own only one, or else its parent's."""
    settings = graph.settings
    if settings.default_agent:
        check_agent_names(reader, "settings.default_agent", agent_names(settings.default_agent), graph)
    elif parent and len(spec.agents) == 1:
        settings.default_agent = next(iter(spec.agents))
    elif parent and parent.settings.default_agent:
        settings.default_agent = parent.settings.default_agent
    elif len(graph.agents) == 1:
        settings.default_agent = next(iter(graph.agents))


def agent_names(value: str | Sequence[str]) -> tuple[str, ...]:
    """The value of `agent` or `default_agent` as a list."""
    if isinstance(value, str):
        return (value,) if value else ()
    return tuple(dict.fromkeys(value))


def no_agents_hint(graph: Graph) -> str:
    return "" if graph.agents else 'define one in [agents], or add include = ["adapters.toml"]'


def check_agent_names(reader: Reader, where: str, names: Sequence[str], graph: Graph) -> None:
    if HUMAN in names and len(names) > 1:
        reader.error(where, "a person and an agent cannot stand in for each other", "take `human` out of the list")
    for name in names:
        if name != HUMAN and name not in graph.agents:
            reader.unknown(where, "agent", name, graph.agents.keys() | {HUMAN}, agents_hint(graph))


def agents_hint(graph: Graph) -> str:
    return no_agents_hint(graph) or f"choose from {listing(graph.agents, 40)}"


def check_exits(reader: Reader, graph: Graph) -> None:
    for name, code in graph.exits.items():
        where = f"exits.{name}"
        reader.check_name(where, name)
        if name.lower() in ("ok", "fail", *OWN_FAILURES):
            reader.error(where, f"`{name}` is one of geng's own names", "choose another name")
        elif code > 255 or graph.exit_name(code) != name:
            reader.error(where, f"{code} is above 255 or has a name already", "choose another code")


def check_worktree_globs(reader: Reader, settings: Settings) -> None:
    for name in ("setup_inputs", "copy", "keep"):
        for glob in settings.given.get(name, ()):
            leads_outside = ".." in re.split(r"[/\\]", glob) or re.match(r"~/|[A-Za-z]:[/\\]", glob)
            if leads_outside or not glob.strip():
                hint = "give a path from the repository's root"
                reader.error(f"settings.{name}", f"`{glob}` is no path in the repository", hint)


def check_agrees_with_top(reader: Reader, graph: Graph, top: Graph) -> None:
    """A run has one budget and one set of settings, so a sub-graph's that differ would be ignored."""
    pairs: dict[str, tuple[Table, Table]] = {
        "settings": (graph.settings, top.settings),
        "budget": (graph.budget, top.budget),
    }
    for table, (own, in_force) in pairs.items():
        for name, value in own.given.items():
            if name != "default_agent" and value != getattr(in_force, name):
                what = f"a sub-graph runs under the top spec's `{name}`, and this one differs"
                reader.error(f"{table}.{name}", what, f"move it to [{table}] in {top.path}, or remove it")


# ======================================================================================================================
# src/spec/nodes.py
#
# Each node by itself: whether its keys go together, and its agents, launcher, skills and exit codes.
# ======================================================================================================================

AGENT_ONLY_KEYS = ("args", "continues", "stall")
PROCESS_KEYS = ("cwd", "env", "retries", "timeout", "via", "verdict", "lock", "teardown")
UNUSABLE_KEYS = {  # by what a node does: the keys that would have no effect on it
    "`run`": ("agent", "prompt", "graph", "skills", *AGENT_ONLY_KEYS),
    "`graph`": ("agent", "skills", *AGENT_ONLY_KEYS, *PROCESS_KEYS),
    "a person": ("writes", "must_change", *AGENT_ONLY_KEYS, *PROCESS_KEYS),
}
FRONT_MATTER = r"(?s)\A--- *\n.*?\n--- *(\n|\Z)"


def resolve_node(reader: Reader, graph: Graph, node: Node, top_folder: str) -> None:
    if not (node.run or node.graph):
        resolve_agents(reader, graph, node)
    check_unusable_keys(reader, node)
    check_item_keys(reader, node)
    check_isolation(reader, node)
    check_field_names(reader, node)
    check_locks(reader, node)
    reader.check_env(f"nodes.{node.id}", node.env)

    check_defaults(reader, graph, node, node.program)
    for name in node.agents[1:]:
        check_defaults(reader, graph, node, graph.agents.get(name))
    node.launcher = node.launcher_for(node.program)
    node.timeout = node.timeout_for(node.program)
    node.ok_codes = node.ok_codes_for(node.program)
    if node.competes:
        node.isolate = True

    for name in node.skills:
        node.skill_text += read_skill(reader, node, name, top_folder) + "\n\n"
    resolve_verdicts(reader, graph, node)


def resolve_agents(reader: Reader, graph: Graph, node: Node) -> None:
    where = f"nodes.{node.id}"
    node.agents = agent_names(node.agent_ or graph.settings.default_agent)
    if node.agents:
        node.agent = node.agents[0]
        node.program = graph.agents.get(node.agent)
    programs = [graph.agents[name] for name in node.agents if name in graph.agents]
    node.is_paid = any(not is_interpreter(node, program) for program in programs)

    needs_no_prompt = bool(programs) and all(program.prompt_via == "none" for program in programs)
    if "prompt" not in node.given and not needs_no_prompt:
        if not reader.has_error(where):  # or else it is most likely that `run` or `prompt` was refused
            reader.error(where, "the node has nothing to do", "give it `run`, `prompt` or `graph`")
    elif not node.agents:
        hint = no_agents_hint(graph) or "set `agent` here, or `default_agent` in [settings]"
        reader.error(where, "no agent is named for this prompt", hint)
    elif node.agent_:
        check_agent_names(reader, f"{where}.agent", node.agents, graph)


def is_interpreter(node: Node, program: Agent) -> bool:
    """Whether an agent runs its prompt as code, as `sh -c` does."""
    _, language = agent_words(node, program)
    return bool(language)


def check_unusable_keys(reader: Reader, node: Node) -> None:
    if node.run:
        doing = "`run`"
    elif node.graph:
        doing = "`graph`"
    elif node.agent == HUMAN:
        doing = "a person"
    else:
        return
    for name in UNUSABLE_KEYS[doing]:
        if name in node.given:
            reader.error(f"nodes.{node.id}.{name}", f"`{name}` does not go with {doing}", "remove one of the two")


def check_item_keys(reader: Reader, node: Node) -> None:
    where = f"nodes.{node.id}"
    if isinstance(node.each, list) and len(node.each) > MAX_ITEMS:
        reader.error(f"{where}.each", f"more than {MAX_ITEMS:,} items", "put several into each item")
    if "join" in node.given and not node.has_items:
        reader.error(f"{where}.join", "`join` needs a list to join", "add `each`, or remove `join`")
    if node.max_parallel and not node.has_items:
        what = "on a node, `max_parallel` limits its items, and this one has none"
        reader.error(f"{where}.max_parallel", what, "add `each`; for the whole run, it belongs in [settings]")
    if node.score and node.join != "best":
        reader.error(f"{where}.score", "nothing would use this score", 'add join = "best", or remove `score`')


def check_isolation(reader: Reader, node: Node) -> None:
    if node.isolate is False and (node.has_policy or node.competes or node.from_):
        what = "`writes`, `must_change`, `from` and competing items need a worktree"
        reader.error(f"nodes.{node.id}.isolate", what, "remove isolate = false")


def check_field_names(reader: Reader, node: Node) -> None:
    where = f"nodes.{node.id}.fields"
    if node.given.get("fields") == {}:
        reader.error(where, "there are no fields", 'name one, as in { risky = "bool" }, or remove `fields`')
    for name in node.fields:
        reader.check_name(f"{where}.{name}", name)


def check_locks(reader: Reader, node: Node) -> None:
    for name in node.lock:
        if not name.strip() or "{" in name:
            hint = 'write a plain name, as in lock = "database"; it takes no placeholders'
            reader.error(f"nodes.{node.id}.lock", f"`{name}` cannot name a lock", hint)


def check_defaults(reader: Reader, graph: Graph, node: Node, program: Agent | None) -> None:
    """The launcher and the exit names that a node has, or takes from one of its agents, must exist."""
    via = node.via or (program.via if program else "")
    if via and via not in graph.launchers:
        reader.unknown(f"nodes.{node.id}.via", "launcher", via, graph.launchers)
    accepted = node.ok_exit or (program.ok_exit if program else ())
    check_exit_names(reader, graph, f"nodes.{node.id}.ok_exit", accepted)


def check_exit_names(reader: Reader, graph: Graph, where: str, exits: Iterable[int | str]) -> None:
    for name in exits:
        if isinstance(name, str) and name not in graph.exits:
            reader.unknown(where, "exit name", name, graph.exits, "give it a code in [exits]")


def read_skill(reader: Reader, node: Node, name: str, top_folder: str) -> str:
    where = f"nodes.{node.id}.skills"
    text = reader.files.skill(name, [os.path.dirname(reader.path), top_folder])
    if text is None:
        hint = f"write skills/{name}.md beside the spec, or .claude/skills/{name}/SKILL.md"
        reader.error(where, f"no skill `{name}`", hint)
        return ""
    body = re.sub(FRONT_MATTER, "", text).strip()
    if not body:
        reader.error(where, f"the skill `{name}` is empty", "write its instructions, or take it out of `skills`")
    return body


def resolve_verdicts(reader: Reader, graph: Graph, node: Node) -> None:
    if node.verdict is False:
        return
    names = list(graph.exits) if node.verdict is True else [name for name in node.verdict if name != "ok"]
    check_exit_names(reader, graph, f"nodes.{node.id}.verdict", names)
    node.verdicts = {"ok": 0} | {name: graph.exits[name] for name in names if name in graph.exits}


# ======================================================================================================================
# src/spec/placing.py
#
# Where each node runs, and whose code it is given.
#
# Nodes are placed from the top down. One that is given code, or that asks for a worktree, runs in a worktree: as a
# judge if it may not change the code, and otherwise as a writer. Every other node runs in the checkout.
# ======================================================================================================================

class Surroundings(NamedTuple):
    """What a node's place depends on, beyond its own keys and its needs."""

    starts_with_code: bool = False  # it is in a sub-graph whose first nodes are given code
    under_gate: bool = False  # it is a gate, or below one, or in a sub-graph that only judges


def place_node(graph: Graph, node: Node, around: Surroundings) -> None:
    carriers = [need for need in node.needs if graph.nodes[need].carries_code]
    if declines_code(node, carriers):
        is_given_code = False
    else:
        node.sources = [need for need in node.from_ if need in carriers] if node.from_ else carriers
        is_given_code = bool(node.sources) or (around.starts_with_code and not node.needs)

    if is_given_code or asks_for_worktree(node):
        node.role = Role.JUDGE if only_judges(node, around) else Role.WRITER
        node.leaves_checkout = node.has_policy and not (is_given_code or node.isolate)


def asks_for_worktree(node: Node) -> bool:
    return bool(node.isolate) or node.has_policy


def only_judges(node: Node, around: Surroundings) -> bool:
    if node.agent == HUMAN or node.writes == []:
        return True
    return around.under_gate and not asks_for_worktree(node)


def declines_code(node: Node, carriers: list[str]) -> bool:
    """Whether a node is given no code: it says so, or it reaches its needs' code through placeholders instead."""
    if "from" in node.given:
        return not node.from_
    if node.isolate is False:
        return True
    if len(carriers) > 1 and set(node.code_named).issuperset(carriers):
        return True
    visits_code = any(part in ("branch", "worktree") for _, part in node.refs.values())
    return visits_code and not (node.gate or asks_for_worktree(node))


def place_by_sub_graph(node: Node, inner: Graph) -> None:
    """A node whose sub-graph gives code back carries that code, whether or not it was given any."""
    if not (inner.last and inner.nodes[inner.last].carries_code):
        return
    has_writer = any(each.role is Role.WRITER for each in inner.nodes.values())
    if has_writer and node.writes != []:
        node.role = Role.WRITER
    elif not node.carries_code:
        node.role = Role.JUDGE


def check_placement(reader: Reader, graph: Graph, node: Node) -> None:
    where = f"nodes.{node.id}"
    placeholders = {f"{{{name}}}": need for name, (need, part) in node.refs.items() if part in CODE_PARTS}
    from_needs = [("`from`", need) for need in node.from_ if need in node.needs]
    for shown, need in [*placeholders.items(), *from_needs]:
        if not graph.nodes[need].carries_code:
            reader.error(where, f"{shown} names `{need}`, which carries no code", f"set isolate = true on `{need}`")

    if placeholders:
        warn_of_older_code(graph, node, placeholders)

    if node.carries_code and (os.path.isabs(node.cwd) or node.cwd.startswith(("/", "\\"))):
        what = "an absolute `cwd` would leave the node's worktree"
        reader.error(f"{where}.cwd", what, "give the path from the spec's folder")


def warn_of_older_code(graph: Graph, node: Node, placeholders: dict[str, str]) -> None:
    """Warn of a placeholder that names code which another writer above this node builds on."""
    nodes = graph.nodes
    first_wave = min(nodes[need].wave for need in placeholders.values())
    writers = [nodes[name] for name in graph.above(node.needs, first_wave) if nodes[name].role is Role.WRITER]

    extended_by: dict[str, str] = {}  # for each node, a writer that holds its code
    pending = [(source, writer.id) for writer in reversed(writers) for source in writer.sources]
    while pending:
        name, writer_id = pending.pop()
        if name not in extended_by and nodes[name].wave >= first_wave:
            extended_by[name] = writer_id
            pending += [(source, writer_id) for source in nodes[name].sources]

    for shown, need in placeholders.items():
        if later := extended_by.get(need):
            what = f"{shown} lacks whatever `{later}` adds to it; name `{later}` or a node below it instead"
            graph.warnings.append(f"{graph.path}: nodes.{node.id}: {what}")


def mark_watched(graph: Graph) -> None:
    needs = [need for node in graph.nodes.values() if holds_minder(node) for need in node.needs]
    for name in graph.above(needs):
        graph.nodes[name].watched = True


def holds_minder(node: Node) -> bool:
    """Whether a node, or one in its sub-graph, minds changes to the checkout above it."""
    inner_nodes = node.inner.walk() if node.inner else ()
    return node.minds_checkout or any(inner.minds_checkout for inner in inner_nodes)


# ======================================================================================================================
# src/spec/references.py
#
# What a node says of other nodes: its needs, its placeholders, the list of `each`, and the fields of `when`.
#
# A node can read only its own needs. Each reference is checked here, and noted on the node in a form that needs no
# more parsing.
# ======================================================================================================================

KEYS_WITH_PLACEHOLDERS = ("prompt", "run", "score", "teardown", "writes")


def check_node_names(reader: Reader, graph: Graph) -> None:
    """Names must differ as files on any system, and as placeholders."""
    by_lower_case: dict[str, str] = {}
    for name in graph.nodes:
        where = f"nodes.{name}"
        reader.check_name(where, name)
        first = by_lower_case.setdefault(name.lower(), name)
        if first != name:
            reader.error(where, f"`{name}` and `{first}` differ only in case", "rename one of them")
        if name in graph.vars:
            reader.error(where, f"`{name}` is both a node and a var", "rename one of them")
        check_no_collision(reader, graph, where, name)

    for name in graph.vars:
        if name in (*BUILT_INS, "item"):
            reader.error(f"vars.{name}", f"`{name}` is a built-in placeholder", "rename the var")
        check_no_collision(reader, graph, f"vars.{name}", name)


def check_no_collision(reader: Reader, graph: Graph, where: str, name: str) -> None:
    owner, _, part = name.rpartition("_")
    if part not in DEP_PARTS or owner not in graph.nodes:
        return
    # `test_failed` is a natural name beside `test`, and only under `any` does the placeholder have a use.
    if part != "failed" or graph.nodes[owner].join == "any":
        reader.error(where, f"`{name}` collides with a placeholder of node `{owner}`", "rename one of them")


def link_references(reader: Reader, graph: Graph, node: Node) -> None:
    where = f"nodes.{node.id}"
    for name in node.needs:
        if name not in graph.nodes:
            reader.unknown(f"{where}.needs", "node", name, graph.nodes)
    needs = set(node.needs)
    for name in node.from_:
        check_is_need(reader, f"{where}.from", name, needs)
    link_list_source(reader, graph, node)
    link_conditions(reader, graph, node)
    link_placeholders(reader, graph, node)

    # The other checks go on without the unknown needs, to find the rest of the errors.
    node.needs = [need for need in node.needs if need in graph.nodes]
    node.refs = {name: ref for name, ref in node.refs.items() if ref[0] in graph.nodes}


def check_is_need(reader: Reader, where: str, name: str, needs: Collection[str]) -> bool:
    if name not in needs:
        reader.error(where, f"`{name}` is not among this node's needs", "add it to `needs`")
    return name in needs


def field_type(reader: Reader, graph: Graph, where: str, need: str, field: str) -> str | list[str]:
    """The type that a need declares for a field. It is empty, after an error, if the field cannot be read."""
    source = graph.nodes.get(need)
    if not source:
        return ""
    if field not in source.fields:
        hint = suggest(field, source.fields, f"declare it in the `fields` of `{need}`")
        reader.error(where, f"`{need}` has no field `{field}`", hint)
        return ""
    if source.has_items and not source.competes:
        hint = f"add a node that reads {{{need}}} and has `fields` of its own"
        reader.error(where, f"`{need}.{field}` has a value for each item of `{need}`", hint)
        return ""
    return source.fields[field]


def link_list_source(reader: Reader, graph: Graph, node: Node) -> None:
    if not (node.has_items and isinstance(node.each, str)):
        return
    where = f"nodes.{node.id}.each"
    need, dot, field = node.each.partition(".")
    if not check_is_need(reader, where, need, node.needs):
        return
    node.list_source = (need, field)
    if dot:
        if field_type(reader, graph, where, need, field) not in ("list", ""):
            reader.error(where, f"`{node.each}` is not a list", f'declare it as {field} = "list"')
    elif need in graph.nodes and graph.nodes[need].fields:
        reader.error(where, f"`{need}` prints an object, not a list", f'name one of its fields: each = "{need}.FIELD"')


def wanted_values(when: str | list[str] | dict[str, Any]) -> dict[str, Any]:
    """Each `need.field` of a `when`, with the value that it must have, or None."""
    if not isinstance(when, dict):
        return dict.fromkeys([when] if isinstance(when, str) else when)
    wanted = {}
    for name, value in when.items():
        if isinstance(value, dict):  # TOML reads an unquoted `need.field` as a table in a table
            wanted.update({f"{name}.{field}": inner for field, inner in value.items()})
        else:
            wanted[name] = value
    return wanted


def link_conditions(reader: Reader, graph: Graph, node: Node) -> None:
    if "when" not in node.given:
        return
    where = f"nodes.{node.id}.when"
    wanted = wanted_values(node.when)
    if node.agent == HUMAN:
        hint = "remove `when`, so that a person is always asked"
        reader.error(where, "`when` on an approval would let the nodes below it run unapproved", hint)
    elif node.standby:
        reader.error(where, "a standby runs when a route sends to it", "remove `when` or `standby`")
    elif not wanted:
        reader.error(where, "there is no condition", 'name a field, as in when = "triage.risky", or remove `when`')

    for name, value in wanted.items():
        need, dot, field = name.partition(".")
        if not dot:
            reader.error(where, f"`{name}` is not a field of a need", 'write NEED.FIELD, as in when = "triage.risky"')
        elif check_is_need(reader, where, need, node.needs):
            condition = Condition(need, field, value)
            node.conditions += (condition,)
            check_condition(reader, where, condition, field_type(reader, graph, where, need, field))


def check_condition(reader: Reader, where: str, condition: Condition, declared: str | list[str]) -> None:
    """A condition must be able to hold, and able not to."""
    name = f"{condition.need}.{condition.field}"
    wanted = condition.wanted
    if isinstance(declared, list):
        if wanted is None:
            hint = f'say which: when = {{ "{name}" = "{declared[0]}" }}'
            reader.error(where, f"`{name}` is always one of its choices", hint)
        elif wanted not in declared:
            reader.unknown(where, f"choice of `{name}`,", scalar_text(wanted), declared)
    elif declared and wanted is not None and declared != type_of_wanted(wanted):
        hint = f'give a value of that type, or write when = "{name}" for one that is true or not empty'
        reader.error(where, f"`{name}` is of type {declared}, and never equals `{scalar_text(wanted)}`", hint)


def type_of_wanted(value: str | float | bool) -> str:
    if FLAG.accepts(value):
        return "bool"
    return "text" if TEXT.accepts(value) else "number"


def placeholders_in(reader: Reader, where: str, value: str | Sequence[str], needs: Collection[str] = ()) -> list[str]:
    """The names of the placeholders in a text, or in the words of a command."""
    names = []
    for text in [value] if isinstance(value, str) else value:
        try:
            names += [part.name for part in parse_template(text, needs) if isinstance(part, Field)]
        except GengError as error:
            reader.error(where, error.what, error.hint)
    return names


def link_placeholders(reader: Reader, graph: Graph, node: Node) -> None:
    needs = set(node.needs)
    names = set()
    refs = {}
    for key_name in KEYS_WITH_PLACEHOLDERS:
        where = f"nodes.{node.id}.{key_name}"
        value = node.given.get(key_name, ())
        for name in placeholders_in(reader, where, value, needs if key_name == "prompt" else ()):
            names.add(name)
            ref = None if key_name == "writes" or name in graph.vars else split_ref(name, needs)
            if ref:
                refs[name] = ref
                check_ref(reader, graph, where, name, ref)
            elif name not in graph.vars and name not in built_ins_for(node, key_name):
                reader.error(where, f"unknown placeholder `{{{name}}}`", placeholder_hint(graph, node, key_name, name))
    node.names = frozenset(names)
    node.refs = refs


def built_ins_for(node: Node, key_name: str) -> list[str]:
    names = [] if key_name == "writes" else list(BUILT_INS)
    if node.has_items:
        names.append("item")
    return names


def check_ref(reader: Reader, graph: Graph, where: str, name: str, ref: tuple[str, str]) -> None:
    need, part = ref
    if part.startswith("."):
        field_type(reader, graph, where, need, part[1:])
    elif name != need and name in graph.nodes:
        reader.error(where, f"unknown placeholder `{{{name}}}`", f"add `{name}` to this node's `needs`")
    elif part in CODE_PARTS and where.endswith(".teardown"):
        hint = "have `run` write down what the teardown must know"
        reader.error(where, f"{{{name}}} may be gone by the time that a teardown runs", hint)


def placeholder_hint(graph: Graph, node: Node, key_name: str, name: str) -> str:
    if f"${{{name}}}" in str(node.given[key_name]):
        return f"write ${name} or ${{{{{name}}}}}"
    if key_name == "writes":
        return suggest(name, graph.vars, "`writes` may hold only vars and, with `each`, {item}")
    if ref := split_ref(name, graph.nodes):
        return f"add `{ref[0]}` to this node's `needs`"
    if name == "goal":
        return "pass --goal TEXT, or set `goal` in [vars]"
    if name == "item":
        return "only a node with `each` has an item"
    parts = [f"{need}_{part}" for need in node.needs for part in DEP_PARTS]
    known = [*graph.vars, *built_ins_for(node, key_name), *node.needs, *parts]
    return suggest(name, known, "set it in [vars]; for literal braces write `{{` and `}}`")


def check_setting_placeholders(reader: Reader, graph: Graph) -> None:
    """The commands in [settings] belong to no node, so they have only vars and built-ins."""
    known = [*graph.vars, *BUILT_INS]
    for where, command in (("settings.setup", graph.settings.setup), ("settings.notify", graph.settings.notify)):
        for name in placeholders_in(reader, where, command):
            if name not in known:
                hint = f"set it in [vars]; for a variable of the shell write ${name}"
                reader.unknown(where, "placeholder", name, known, hint)


def check_continues(reader: Reader, graph: Graph, node: Node) -> None:
    """`continues` must name one conversation that has taken place by then. The waves must be known."""
    where = f"nodes.{node.id}.continues"
    earlier = graph.nodes.get(node.continues)
    if not earlier:
        reader.unknown(where, "node", node.continues, graph.nodes)
    elif earlier.agent in ("", HUMAN):
        reader.error(where, f"`{earlier.id}` is no agent, so it has no conversation", "name an agent above this node")
    elif not graph.is_above(earlier.id, node.id):
        hint = "name an agent that this node needs, directly or not"
        reader.error(where, f"`{earlier.id}` is not above `{node.id}`", hint)
    elif earlier.has_items:
        hint = "put both nodes in a sub-graph, and run that for each item"
        reader.error(where, f"`{earlier.id}` has a conversation for each item", hint)
    elif node.has_items:
        reader.error(where, "several items cannot go on in one conversation", "remove `continues` or `each`")


# ======================================================================================================================
# src/spec/waves.py
#
# The order of a graph. A node's wave is the length of the longest chain of nodes that it waits for.
# ======================================================================================================================

def number_waves(graph: Graph) -> list[str]:
    """Give each node its wave, and put the nodes in that order. Returns a cycle, if there is one."""
    nodes = graph.nodes
    dependents = defaultdict(list)
    unmet = {}  # for each node, how many of those that it waits for have no wave yet
    for node in nodes.values():
        awaited = (*node.needs, *node.after)
        unmet[node.id] = len(awaited)
        for name in awaited:
            dependents[name].append(node)

    ready = deque(node for node in nodes.values() if not unmet[node.id])
    while ready:
        node = ready.popleft()
        for dependent in dependents[node.id]:
            dependent.wave = max(dependent.wave, node.wave + 1)
            unmet[dependent.id] -= 1
            if not unmet[dependent.id]:
                ready.append(dependent)

    if any(unmet.values()):
        return find_cycle(graph)
    graph.nodes = {node.id: node for node in sorted(nodes.values(), key=lambda node: node.wave)}
    return []


def find_cycle(graph: Graph) -> list[str]:
    import graphlib

    try:
        graphlib.TopologicalSorter({node.id: node.needs for node in graph.nodes.values()}).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


# ======================================================================================================================
# src/spec/routes.py
#
# The routes of `on`: where each may lead, and what they mean for the order of the graph.
#
# A route to the node itself or to one above it starts a round. A route to a node below it goes forward, and that node
# may excuse the sender.
# ======================================================================================================================

OWN_ROUTE_KEYS = ("fail", *OWN_FAILURES)


def link_routes(reader: Reader, graph: Graph, is_top: bool) -> None:
    for node in graph.nodes.values():
        for name, target in node.on.items():
            add_route(reader, graph, node, name, target)
            check_route_target(reader, graph, node, name, target)
    check_governor(reader, graph, is_top)
    check_standbys(reader, graph)
    wait_for_excuses(graph)
    mark_round_targets(graph)


def add_route(reader: Reader, graph: Graph, node: Node, name: str, target: str) -> None:
    where = f"nodes.{node.id}.on.{name}"
    failure = int(name) if re.fullmatch("[0-9]{1,3}", name) else graph.exits.get(name, name)
    if isinstance(failure, str):
        if name not in OWN_ROUTE_KEYS:
            reader.unknown(where, "exit name", name, [*graph.exits, *OWN_ROUTE_KEYS], "give it a code in [exits]")
    elif failure in node.routes:
        reader.error(where, f"exit {failure} has another route", "remove one of the two")
    elif failure in node.ok_codes and not graph.exit_name(failure):
        # A named exit may be in both: it is routed once, and then stands as an objection.
        reader.error(where, f"exit {failure} counts as success", "remove the route, or change `ok_exit`")
    node.routes = {**node.routes, failure: target}


def check_route_target(reader: Reader, graph: Graph, node: Node, name: str, target: str) -> None:
    where = f"nodes.{node.id}.on.{name}"
    if target in (WAIT, GOAL, node.id):
        return
    if target not in graph.nodes:
        reader.unknown(where, "node", target, [*graph.nodes, WAIT, GOAL])
        return
    upper, lower = sorted((target, node.id), key=lambda each: graph.nodes[each].wave)
    if not graph.is_above(upper, lower):
        hint = "route to this node, to one that it needs or to one that needs it, directly or not"
        reader.error(where, f"`{target}` is neither above nor below `{node.id}`", hint)


def check_governor(reader: Reader, graph: Graph, is_top: bool) -> None:
    governors = [node for node in graph.nodes.values() if GOAL in node.on.values()]
    for node in governors[1:] if is_top else governors:
        name = next(name for name, target in node.on.items() if target == GOAL)
        what = "only one node, in the top graph, may be the governor and route to @goal"
        reader.error(f"nodes.{node.id}.on.{name}", what, "route this failure forward to the governor")


def check_standbys(reader: Reader, graph: Graph) -> None:
    """`standby` and `excuses` mean something only for a node that a route sends to."""
    targets = {target for node in graph.nodes.values() for target in node.on.values()}
    for node in graph.nodes.values():
        for option in ("standby", "excuses"):
            if node.given.get(option) and node.id not in targets:
                hint = f'add on.fail = "{node.id}" to another node, or remove `{option}`'
                reader.error(f"nodes.{node.id}.{option}", f"no route sends to `{node.id}`", hint)


def route_targets(graph: Graph, node: Node) -> list[Node]:
    return [graph.nodes[target] for target in dict.fromkeys(node.on.values()) if target in graph.nodes]


def wait_for_excuses(graph: Graph) -> None:
    """Whatever needs a node that may be excused waits to see whether it is."""
    excusable = [
        (sender, target)
        for sender in graph.nodes.values()
        for target in route_targets(graph, sender)
        if target.excuses and target.wave > sender.wave
    ]
    for sender, target in excusable:
        wait_for_excuse(graph, sender, target)
    if excusable:
        number_waves(graph)


def wait_for_excuse(graph: Graph, sender: Node, target: Node) -> None:
    nodes = graph.nodes
    before_target = reach([target.id], lambda name: (*nodes[name].needs, *nodes[name].after))
    skipped = {sender.id}  # the sender, and the nodes between it and the target
    for node in nodes.values():
        if node is target or skipped.isdisjoint(node.needs):
            continue
        if node.id in before_target:
            skipped.add(node.id)
        elif target.id not in (*node.needs, *node.after):
            node.after = (*node.after, target.id)


def mark_round_targets(graph: Graph) -> None:
    nodes = graph.nodes
    for sender in nodes.values():
        for target in route_targets(graph, sender):
            if target.wave <= sender.wave:
                target.round_targets = frozenset([target.id])
    for node in nodes.values():
        inherited = [nodes[name].round_targets for name in (*node.needs, *node.after)]
        node.round_targets = node.round_targets.union(*inherited)


# ======================================================================================================================
# src/spec/ungated.py
#
# No code skips the gates: in a spec that has a gate, each result must be code that some gate is given.
#
# A result is the code at the end of a path, which no other node carries further. Without running anything, code is
# known by its version: the writers whose work is merged in it, leaving out those that another of them builds on. A judge
# passes its version on, a writer makes a new one, and so does a merge. The base is the empty version.
#
# A check vouches for the version that it is given and for those that it names by a placeholder, unless a run can be
# green without it. A sub-graph vouches for what it is given, and for what it gives back, as far as its own checks do.
# ======================================================================================================================

Version = frozenset[str]
BASE_VERSION: Version = frozenset()


class GateCoverage:
    """The versions of code in one graph, and which of them its checks vouch for."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.version_of: dict[str, Version] = {}  # what each node passes on
        self.vouched: set[Version] = set()
        # A writer that vouches for its own work but may be idle: the version that it would then pass on instead.
        self.if_idle: dict[Version, Version] = {}
        self.inner: dict[str, GateCoverage] = {}
        for node in graph.nodes.values():
            self.add(node)

    def add(self, node: Node) -> None:
        if node.inner:
            self.inner[node.id] = GateCoverage(node.inner)
        writes = self.makes_new_version(node)
        judges_input = self.judges_input(node)
        judges_output = writes and self.judges_output(node)

        # Most writers need no version for their input, and finding one may take a search of the graph.
        given = self.merged(node) if judges_input or judges_output or not writes else BASE_VERSION
        version = frozenset([node.id]) if writes else given
        self.version_of[node.id] = version

        if node.ungated:
            self.vouched.add(version)
        if node.is_conditional:
            if judges_output:
                self.if_idle[version] = given
            return
        if judges_input:
            self.vouched.add(given)
        if judges_output:
            self.vouched.add(version)
        if node.is_check:
            self.vouched.update(self.version_of[need] for need in node.code_named)

    def makes_new_version(self, node: Node) -> bool:
        if node.role is not Role.WRITER or is_idle_when_green(node):
            return False
        if node.inner:
            return self.inner[node.id].returned() != BASE_VERSION
        return True

    def judges_input(self, node: Node) -> bool:
        if not node.carries_code:
            return False
        if node.inner:
            return BASE_VERSION in self.inner[node.id].vouched
        return node.is_check

    def judges_output(self, node: Node) -> bool:
        """Whether the code that a writer leaves has passed a check within that node."""
        if merges_items(node):
            return False
        if node.inner:
            inner = self.inner[node.id]
            return inner.is_vouched(inner.returned())
        # An agent exits 0 whatever it did, so it has judged nothing unless it gives a verdict.
        return node.is_check and (bool(node.verdicts) or not node.is_paid)

    def merged(self, node: Node) -> Version:
        """The version that a node is given."""
        versions = {self.version_of[source] for source in node.sources} - {BASE_VERSION}
        if len(versions) < 2:
            return next(iter(versions), BASE_VERSION)
        nodes = self.graph.nodes
        writers = BASE_VERSION.union(*versions)
        first_wave = min(nodes[name].wave for name in writers)
        built_on = reach(
            (source for name in writers for source in nodes[name].sources),
            lambda name: nodes[name].sources if nodes[name].wave > first_wave else (),
        )
        return writers.difference(built_on)

    def returned(self) -> Version:
        """The version that a sub-graph gives back."""
        return self.version_of.get(self.graph.last, BASE_VERSION)

    def is_vouched(self, version: Version) -> bool:
        """The base needs no gate: no node made it."""
        while version not in self.vouched and version in self.if_idle:
            version = self.if_idle[version]
        return version in self.vouched or version == BASE_VERSION

    def results(self) -> list[Node]:
        nodes = self.graph.nodes
        carriers = [node for node in nodes.values() if node.carries_code and not is_idle_when_green(node)]
        carried_on = reach((name for node in carriers for name in node.builds_on), lambda name: nodes[name].sources)
        return [node for node in carriers if node.id not in carried_on]


def is_idle_when_green(node: Node) -> bool:
    """A standby that is reached only by forward routes, and excuses nobody, runs only in a run that fails."""
    return node.standby and not node.excuses and node.id not in node.round_targets


def merges_items(node: Node) -> bool:
    has_one_item = isinstance(node.each, list) and len(node.each) <= 1
    return node.has_items and node.join in ("all", "any") and not has_one_item


def check_results_are_gated(reader: Reader, graph: Graph) -> None:
    if not any(node.gate for node in graph.walk()):
        return
    coverage = GateCoverage(graph)
    for node in coverage.results():
        version = coverage.version_of[node.id]
        if not coverage.is_vouched(version):
            writers = sorted(version, key=lambda name: (graph.nodes[name].wave, name))
            what = f"no gate is given {describe_version(graph, writers)}, which would be a result of the run"
            reader.error(f"nodes.{node.id}", what, ungated_hint(node, writers))


def describe_version(graph: Graph, writers: list[str]) -> str:
    if len(writers) > 1:
        return "the merge of " + listing(f"`{name}`" for name in writers)
    if merges_items(graph.nodes[writers[0]]):
        return f"the merge of the items of `{writers[0]}`"
    return f"the code of `{writers[0]}`"


def ungated_hint(node: Node, writers: list[str]) -> str:
    remedies = [f"add a gate that needs `{node.id}` and has no `when`, `standby` or isolate = false"]
    if writers == [node.id] and not (node.isolate or node.has_policy or node.is_group):
        remedies.append("set writes = [] if it only reads")
    remedies.append(f"set ungated = true on `{node.id}` to accept that")
    return "; or ".join(remedies)


# ======================================================================================================================
# src/spec/loading.py
#
# Loading a spec with its sub-graphs: the order in which the other modules of this folder do their work.
#
# Each file is read, its nodes are resolved and linked, and then they are placed from the top down. A sub-graph is
# loaded when its node is placed, since that decides what code it starts with. The gates are checked last, on the whole.
# ======================================================================================================================

class Loader:
    """Loads one spec. `overrides` are the vars from the command line."""

    def __init__(self, files: Files, overrides: Mapping[str, str]) -> None:
        self.files = files
        self.overrides = overrides
        self.errors: list[GengError] = []
        self.node_count = 0

    def reader(self, path: str) -> Reader:
        return Reader(path, self.files, self.errors)

    def load(self, path: str) -> Graph:
        raw = self.files.toml(path)
        if raw is None:
            raise GengError(f"{path}: no such spec", "give the path of a .toml file")
        reader = self.reader(path)
        graph = self.load_file(reader, raw, [], Surroundings())
        check_setting_placeholders(reader, graph)
        check_outs(reader, graph)

        mark_checks(graph)
        mark_last_gates(graph)
        # In a graph with other errors, such as a misspelt need, code would seem to skip gates that it does not.
        if not self.errors:
            check_results_are_gated(reader, graph)
        for node in graph.walk():
            if node.is_check:
                check_can_fail(self.reader(node.declared_in.path), node.declared_in, node)

        if self.errors:
            raise SpecErrors(self.errors)
        return graph

    def load_file(self, reader: Reader, raw: dict[str, Any], parents: Sequence[Graph], around: Surroundings) -> Graph:
        """One file as a graph. `parents` are the graphs that lead to it, from the top."""
        graph = read_graph(reader, raw, parents[-1] if parents else None)
        self.node_count += len(graph.nodes)
        if self.node_count > MAX_NODES:
            raise too_many_nodes(graph.path)
        self.set_vars(graph, parents)

        top = parents[0] if parents else graph
        top_folder = os.path.dirname(top.path)
        check_node_names(reader, graph)
        for node in graph.nodes.values():
            resolve_node(reader, graph, node, top_folder)
            link_references(reader, graph, node)

        if cycle := number_waves(graph):
            hint = "remove one of these needs; a loop is written as a route, with `on`"
            reader.error(f"nodes.{cycle[0]}.needs", f"cycle: {' -> '.join(cycle)}", hint)
            return graph
        for node in graph.nodes.values():
            if node.continues:
                check_continues(reader, graph, node)
        link_routes(reader, graph, is_top=not parents)
        self.place_nodes(reader, graph, parents, around)
        mark_watched(graph)

        if parents:
            check_agrees_with_top(reader, graph, top)
            find_last_node(reader, graph)
        return graph

    def set_vars(self, graph: Graph, parents: Sequence[Graph]) -> None:
        """A sub-graph has only the vars that it declares, and {goal}. Its parent and the command line may set them."""
        if not parents:
            graph.vars.update(self.overrides)
            return
        outer = {**parents[-1].vars, **self.overrides}
        graph.vars = {name: outer.get(name, value) for name, value in graph.vars.items()}
        graph.vars.setdefault("goal", "")

    def place_nodes(self, reader: Reader, graph: Graph, parents: Sequence[Graph], around: Surroundings) -> None:
        under_gate: set[str] = set()
        for node in graph.nodes.values():
            if around.under_gate or node.gate or not under_gate.isdisjoint(node.needs):
                under_gate.add(node.id)
            here = Surroundings(around.starts_with_code, node.id in under_gate)
            place_node(graph, node, here)
            if node.graph:
                inside = Surroundings(node.carries_code, only_judges(node, here))
                self.load_sub_graph(reader, node, [*parents, graph], inside)
            check_placement(reader, graph, node)

    def load_sub_graph(self, reader: Reader, node: Node, parents: Sequence[Graph], around: Surroundings) -> None:
        where = f"nodes.{node.id}.graph"
        path = reader.beside(node.graph)
        paths = [parent.path for parent in parents]
        if path in paths:
            what = f"the sub-graph includes itself: {' -> '.join([*paths, path])}"
            reader.error(where, what, "to repeat work, use a route or `each`")
        elif len(parents) > MAX_DEPTH:
            reader.error(where, f"sub-graphs nest more than {MAX_DEPTH} deep", "flatten some of them")
        elif (raw := self.files.toml(path)) is None:
            reader.error(where, f"no file `{node.graph}`", "give its path from this spec's folder")
        else:
            node.inner = self.load_file(self.reader(path), raw, parents, around)
            parents[-1].warnings += node.inner.warnings
            place_by_sub_graph(node, node.inner)


def find_last_node(reader: Reader, graph: Graph) -> None:
    """A sub-graph's last node is the one that no other needs, standbys aside."""
    regular = [node for node in graph.nodes.values() if not node.standby]
    needed = graph.above(need for node in regular for need in node.needs)
    last = [node.id for node in regular if node.id not in needed]
    if len(last) == 1:
        graph.last = last[0]
    elif graph.nodes:
        what = f"a sub-graph must have one last node, but this has {listing(last) or 'none'}"
        reader.error("nodes", what, "add a node that needs them all")


def check_outs(reader: Reader, graph: Graph) -> None:
    """An `out` file may be neither a spec, nor geng's or git's own, nor another node's."""
    files = reader.files
    taken = {files.real(path): "a spec" for path in files.read}
    in_items = {inner for node in graph.walk() if node.has_items and node.inner for inner in node.inner.walk()}
    for node in graph.walk():
        if not node.out:
            continue
        path = files.real(os.path.join(os.path.dirname(graph.path), node.out))
        if {".geng", ".git"}.intersection(re.split(r"[/\\]", node.out.lower())):
            objection = "inside .geng or .git"
        elif node in in_items:
            objection = "a file that every item would write"
        else:
            objection = taken.get(path, "")
        if objection:
            reader.error(f"nodes.{node.id}.out", f"`{node.out}` is {objection}", "choose another file")
        taken[path] = f"the `out` of `{node.id}` too"


# ======================================================================================================================
# src/replies/failures.py
#
# What the output of a failure tells: whether it is the same failure as before, and whether a port was taken.
# ======================================================================================================================

CHANGING_PARTS = r"""(?ix)
      \d{4}-\d\d-\d\d | \d\d?:\d\d:\d\d(?:[.,]\d+)?                          # dates and times
    | duration_ms:?\ [\d.]+ | \b\d+m[\d.]+s                                  # durations
    | \b\d+(?:\.\d+)?\ ?(?:[nuµm]?s|secs?|seconds?|m|min|minutes?)\b
    | \b0x[0-9a-f]+ | \bpid[ =:]+\d+                                         # addresses and processes
    | (?:/private)?(?:/var)?[/\\](?:tmp|temp|folders)[/\\]\S+                # temporary paths
    | (?<=localhost:)\d+ | (?<=127\.0\.0\.1:)\d+                             # ports
"""

PORT_IS_TAKEN = (
    r"EADDRINUSE|AddrInUse",  # Node and Winsock; Rust
    r"address (?:is )?(?:already )?in use",  # the C library, and so Python, Go, Java and Ruby
    r"only one usage of each socket address|(?:WinError|os error|Errno) 10048",  # Windows
    r"\bport\b[^\n]{0,40}? (?:is|was) (?:already )?(?:in use|taken|allocated|occupied)",  # Vite, Django, Spring, Docker
    r"\bport \d+ already in use|ports are not available",  # Docker Desktop is the second
    r"is already used, make sure that nothing is running",  # Playwright
    r"already running on port",  # Create React App
)


def without_noise(output: str) -> str:
    """Output without the times, addresses and temporary paths that differ from one run of a failure to the next."""
    return re.sub(CHANGING_PARTS, "", printable(output))


def says_port_is_taken(text: str) -> bool:
    return bool(re.search("|".join(PORT_IS_TAKEN), printable(text), re.IGNORECASE))


# ======================================================================================================================
# src/replies/lists.py
#
# The list that `each` runs over, as a program or a model printed it.
#
# In order of preference it is a JSON array, a Markdown list, or one item a line. A fence or some prose may surround the
# first two. Each item may cost money, so a text that could be read in two ways is refused.
# ======================================================================================================================

FENCE_LINE = r"(?m)^[ \t]*(?:```|~~~)[^`\n]*$"
BULLET_LINE = r"(?P<indent>[ \t]*)(?P<bold>\*\*)?(?:(?P<number>\d{1,5})[.)]|(?P<mark>[-*+\u2022]))[ \t]+(?P<text>\S.*)"
# JSON at the start of a line. `[api] add it` and `[1] first` are ordinary lines.
JSON_ON_LINE = r"""(?m)^(?:\[[ \t]*(?:$|["'\u201c{\[]|\]$|[-\d.]+[ \t]*(?:,|\]$))|\{[ \t]*$|\A\{"\w+": ?\[.*\}\Z)"""
ARRAY_IN_SENTENCE = r"""(?:^|(?<=[\s:`*]))(?!\[ \] \S)\[\s*(?:["'\u201c]|\{\s*"|\]|-?\d[\d.]*\s*,|\Z)"""
INTRODUCES_ARRAY = r"(?:\A|:|\bis|\bare)[\s`*]*\Z"
SAYS_NOTHING = r"(?i)none\.|n/a\.?|nothing\b.*\.|(?:there (?:are|is) )?no \w.*\."
OFFERS_MORE = r"(?i)(?:let me know|shall i|would you like|do you want me|want me to)\b"


class UnclearList(Exception):
    """Why a text is not plainly one list."""


def parse_items(text: str, source: str) -> list[str]:
    """The items in what the node `source` printed. Only an explicit `[]` gives none."""
    try:
        values = find_list(text.replace("\r\n", "\n").strip("\n"))
    except UnclearList as unclear:
        raise Refusal(f"the list from `{source}` {unclear}; have it print a JSON array, or one item a line") from None
    return field_items(values, source)


def field_items(values: Sequence[Any], source: str) -> list[str]:
    """The values of a JSON array as items."""
    if len(values) > MAX_ITEMS:
        raise Refusal(f"the list from `{source}` has {len(values):,} items, and {MAX_ITEMS:,} is the most")
    return [argument_text(value) for value in values]


def argument_text(value: Any) -> str:
    """A JSON value as text that can be passed to a program: with no NUL, and no half of a surrogate pair."""
    return scalar_text(value).replace(HOLE, "\ufffd").encode(errors="replace").decode()


def find_list(text: str) -> list[Any]:
    text = without_fence(text)
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise UnclearList("is empty, and only `[]` means that there is nothing to do")
    if opening := re.search(JSON_ON_LINE, text.strip()):
        return array_on_line(text.strip(), opening.start())
    if any(re.fullmatch(BULLET_LINE, line) for line in lines):
        items = bullet_items(lines)
    elif (array := array_in_prose(text, lines)) is not None:
        return array
    else:
        items = line_items(lines)
    if len(items) == 1 and re.fullmatch(SAYS_NOTHING, items[0]):
        raise UnclearList(f"is only `{shorten(items[0], 60)}`, and only `[]` means that there is nothing to do")
    return items


def without_fence(text: str) -> str:
    """What the fence that holds the list holds, or else all of the text."""
    pieces = re.split(FENCE_LINE, text)
    blocks = pieces[1::2]
    arrays = [block for block in blocks if block.lstrip().startswith("[")]
    outside = "\n".join(pieces[::2]).split("\n")
    has_bullets = any(re.fullmatch(BULLET_LINE, line) for line in outside)
    if has_bullets and not re.search(r"(?m)^(?:```|~~~)", text):  # indented fences are parts of the items
        return text
    if len(arrays) > 1 or (len(blocks) > 1 and not arrays):
        raise UnclearList(f"could be any of {len(arrays or blocks)} fenced lists")
    holds_items = bool(arrays) and not re.fullmatch(r"\s*\[\s*\]\s*", arrays[0])
    if blocks and has_bullets and not holds_items:
        raise UnclearList("could be what its fence holds, or the bullets outside it")
    return (arrays or blocks or [text])[0]


def is_prose(line: str) -> bool:
    """Whether a line reads as a sentence, a heading or a rule, and so as no item."""
    if re.fullmatch(r"\s*(?:#+ .*|\*\*.*\*\*|\W*)", line):
        return True
    words = line.strip(" \t*_`")
    if words.endswith(":"):
        return True
    return not words[:1].islower() and (words.endswith((".", "!", "?", "\u3002", "\uff1a")) or words.count(" ") >= 3)


def all_prose(text: str) -> bool:
    return all(is_prose(line) and not re.fullmatch(BULLET_LINE, line) for line in text.split("\n"))


def decode_array(text: str, start: int) -> tuple[list[Any], str]:
    """The JSON array that begins at `start`, and the text after it."""
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise UnclearList(f"is not valid JSON ({error})") from None
    if not isinstance(value, list):
        raise UnclearList("is a JSON object")
    after = text[end:]
    if re.search(ARRAY_IN_SENTENCE, after) or re.match(r"""\s*(?:[\]\[}]|,\s*["'{\[\d])""", after):
        raise UnclearList("has more JSON after its array")
    return value, after


def array_on_line(text: str, start: int) -> list[Any]:
    array, after = decode_array(text, start)
    before = text[:start]
    later_lines = after.partition("\n")[2].split("\n")
    if not all(is_prose(line) or re.fullmatch(BULLET_LINE, line) for line in later_lines):
        raise UnclearList("has a JSON array, and then lines that may be items too")
    if not array and not (all_prose(before + after) and not re.search(ARRAY_IN_SENTENCE, before)):
        raise UnclearList("has `[]`, and also lines that may be items")
    return array


def array_in_prose(text: str, lines: list[str]) -> list[Any] | None:
    """The array that a sentence gives, as in `The packages are ["a", "b"].`, or None if no sentence holds one."""
    opening = re.search(ARRAY_IN_SENTENCE, text)
    if not opening:
        return None
    earlier_lines, _, lead = text[: opening.start()].rpartition("\n")
    # What programs print, such as `tags = ["a"]` or a line of grep, is no sentence.
    first_letter = re.sub(r"^[\s*`]+", "", lead)[:1]
    if re.search(r'[={"]', lead) or (len(lines) > 1 and first_letter.islower()):
        return None

    array, after = decode_array(text, opening.start())
    rest_of_line, _, later_lines = after.partition("\n")
    is_introduced = re.search(INTRODUCES_ARRAY, lead[-100:])
    is_plain = is_introduced or (bool(array) and len(lines) == 1)
    hedges_empty = not array and re.search(r"\w", rest_of_line)
    if hedges_empty or not (is_plain and all_prose(earlier_lines) and all_prose(later_lines)):
        raise UnclearList("has a JSON array inside a line that may itself be an item")
    return array


def bullet_items(lines: list[str]) -> list[str]:
    """The items of one Markdown list. What is indented below an item is part of it."""
    bullets: list[re.Match[str]] = []
    items: list[list[str]] = []
    has_ended = False
    for line in lines:
        bullet = re.fullmatch(BULLET_LINE, line)
        indent = len(line) - len(line.lstrip())
        if bullets and not has_ended and indent > len(bullets[0]["indent"]) + 1:
            items[-1].append(line[len(bullets[0]["indent"]) :])
        elif bullet and has_ended:
            raise UnclearList("is broken up by other text, and may be several lists")
        elif bullet:
            bullets.append(bullet)
            items.append([bullet_text(bullet)])
        elif re.search(ARRAY_IN_SENTENCE, line):
            raise UnclearList("could be its bullets, or the JSON array beside them")
        elif is_prose(line):
            has_ended = bool(bullets)
        else:
            raise UnclearList(f"has bullets, and also `{shorten(line, 60)}`, which may be an item")
    check_one_list(bullets)
    return ["\n".join(item) for item in items]


def bullet_text(bullet: re.Match[str]) -> str:
    """An item without its empty check box, and without the backticks or stars around the whole of it."""
    text = (bullet["bold"] or "") + bullet["text"].removeprefix("[ ] ")
    wrapped = re.fullmatch(r"`([^`]+)`|\*\*([^*]+)\*\*", text)
    return (wrapped[1] or wrapped[2]) if wrapped else text


def check_one_list(bullets: list[re.Match[str]]) -> None:
    if len({bullet["mark"] for bullet in bullets}) > 1:
        raise UnclearList("mixes kinds of bullets and numbers, and may be several lists")
    numbers = [int(bullet["number"]) for bullet in bullets if bullet["number"]]
    if len(set(numbers)) > 1 and numbers != sorted(set(numbers)):
        raise UnclearList("starts its numbers again, and may be several lists")


def line_items(lines: list[str]) -> list[str]:
    """One item a line. Nothing marks where such a list begins or ends, so no prose may surround it."""
    items = [line.strip() for line in lines]
    leads_in = [item for item in items if re.fullmatch(r"#+ .*|[A-Z][\w',. -]*:", item)]
    if leads_in and len(leads_in) < len(items):
        raise UnclearList(f"has `{shorten(leads_in[0], 60)}`, which may be an item or a heading")
    if re.match(OFFERS_MORE, items[-1]):
        raise UnclearList(f"ends with `{shorten(items[-1], 60)}`, which may be no item")
    if any(re.fullmatch(r"\|[\s:|]*---[\s:|-]*", item) for item in items):
        raise UnclearList("is a table")
    return items


# ======================================================================================================================
# src/replies/fields.py
#
# The JSON object that a node with `fields` must print: how to ask for it, find it, check it and use its values.
#
# Prose or a fence may surround the object. A field that is also given somewhere else in the reply makes it unclear.
# ======================================================================================================================

FieldTypes = Mapping[str, str | Sequence[str]]  # as in a node's `fields`
FIELD_WORDING = {"bool": "true or false", "number": "a number", "text": "a string", "list": "an array"}
MAX_OBJECTS_TRIED = 200


def describe_field(declared: str | Sequence[str]) -> str:
    if isinstance(declared, str):
        return FIELD_WORDING[declared]
    return "one of " + ", ".join(json.dumps(choice, ensure_ascii=False) for choice in declared)


def fields_request(fields: FieldTypes) -> str:
    """What is put after the prompt."""
    lines = [f"- {name}: {describe_field(declared)}" for name, declared in fields.items()]
    return "\n".join(["Reply with one JSON object that has these keys:", *lines])


def parse_fields(text: str, fields: FieldTypes) -> dict[str, Any]:
    """The value of each field in a reply. Other keys are dropped."""
    found = find_object(text, fields)
    faults = []
    for name, declared in fields.items():
        if name not in found:
            faults.append(f"`{name}` is missing")
        elif not fits_field(found[name], declared):
            shown = shorten(json.dumps(found[name]), 60)
            faults.append(f"`{name}` must be {describe_field(declared)}, and is {shown}")
    if faults:
        raise unfit_reply("; ".join(faults))
    return {name: found[name] for name in fields}


def unfit_reply(why: str) -> Refusal:
    return Refusal(f"its reply does not fit `fields`: {why}")


def fits_field(value: Any, declared: str | Sequence[str]) -> bool:
    if not isinstance(declared, str):
        return isinstance(value, str) and value in declared
    if declared == "number":
        return type(value) is int or (type(value) is float and math.isfinite(value))
    return type(value) is {"bool": bool, "text": str, "list": list}[declared]


def object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise ValueError(f"`{shorten(name, 60)}` is given twice")
    return found


def find_object(text: str, fields: FieldTypes) -> dict[str, Any]:
    """The one object in a reply that holds fields. It may be repeated word for word."""
    decoder = json.JSONDecoder(object_pairs_hook=object_with_unique_keys, strict=False)
    why_not = "it holds no JSON object with " + ", ".join(f"`{name}`" for name in fields)
    end = 0
    for opening in islice(re.finditer(r'\{\s*"', text), MAX_OBJECTS_TRIED):
        if opening.start() < end:  # inside an object that holds no field
            continue
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            why_not = f"its JSON is not valid ({error})"
            continue
        if not found.keys().isdisjoint(fields):
            check_given_once(text.replace(text[opening.start() : end], ""), fields)
            return dict(found)
    raise unfit_reply(why_not)


def check_given_once(rest_of_reply: str, fields: FieldTypes) -> None:
    for name in fields:
        if re.search(rf"""["']{re.escape(name)}["']\s*:""", rest_of_reply):
            raise unfit_reply(f"`{name}` is given in more than one place")


def field_text(value: Any) -> str:
    """A field as `{need.field}` gives it: a string as it is, and all else as JSON. An idle need's is empty."""
    return "" if value is None else argument_text(value)


def condition_holds(condition: Condition, values: Mapping[str, Any]) -> bool:
    """Whether a part of `when` holds for its need's fields. An idle need has none, so nothing holds of it."""
    value = values.get(condition.field)
    if condition.wanted is not None:
        return bool(value == condition.wanted)
    return bool(value.strip() if isinstance(value, str) else value)


# ======================================================================================================================
# src/replies/records.py
#
# The JSON records that a program prints, and the paths of `reply` that lead into them.
# ======================================================================================================================

MAX_RECORD_BYTES = 4 << 20  # parsing one takes several times that
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class LineCutter:
    """Cuts a stream into lines, wherever its pieces end. It holds one line at most, and drops one that is too long."""

    def __init__(self, longest: int = MAX_RECORD_BYTES) -> None:
        self.longest = longest
        self.held = bytearray()
        self.is_too_long = False

    def push(self, data: bytes) -> Iterator[bytes | None]:
        """The lines that `data` completes. None stands for one that was dropped."""
        *ends, rest = data.split(b"\n")
        for end in ends:
            self.hold(end)
            line = None if self.is_too_long else bytes(self.held)
            self.held.clear()
            self.is_too_long = False
            yield line
        self.hold(rest)

    def hold(self, data: bytes) -> None:
        if self.is_too_long or len(self.held) + len(data) > self.longest:
            self.is_too_long = True
            self.held.clear()
        else:
            self.held += data


def parse_json(data: bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(data.decode(errors="replace"))
    except ValueError, RecursionError:
        return None


def line_record(line: bytes) -> Any:
    """The JSON object on a line, or None."""
    line = line.removeprefix(BYTE_ORDER_MARK)
    return parse_json(line) if line.startswith(b"{") else None


def whole_document(data: bytes) -> Any:
    """Output as one JSON document, which may follow a banner, or None."""
    data = b"\n" + data.removeprefix(BYTE_ORDER_MARK)
    document = parse_json(data)
    if document is None and b"\n{" in data:
        return parse_json(data[data.index(b"\n{") :])
    return document


def records_in(data: bytes) -> list[Any]:
    """Some output as one document, or else each of its lines that is a JSON object."""
    document = whole_document(data)
    records = [document] if document is not None else map(line_record, data.split(b"\n"))
    return [record for record in records if record is not None]


@cache
def path_steps(path: str) -> list[tuple[str, str, str]]:
    """Each is a filter's key and value, or else a step."""
    return re.findall(r"\[([^]=]+)=([^]]*)\]|([^.[]+)", path)


def follow_path(record: Any, path: str) -> list[Any]:
    """The values at a path: keys, `a|b` for the first key there, `*` for values, `~` for keys, and `[key=value]`."""
    found = [record]
    for name, wanted, step in path_steps(path):
        if name:
            found = [each for each in found if passes_filter(each, name, wanted)]
        else:
            found = [value for each in found for value in take_step(each, step)]
        if not found:
            break
    return [value for value in found if value is not None]


def passes_filter(value: Any, name: str, wanted: str) -> bool:
    if not isinstance(value, dict) or name not in value:
        return False
    return not isinstance(value[name], dict | list) and scalar_text(value[name]) == wanted


def take_step(value: Any, step: str) -> Iterable[Any]:
    if isinstance(value, list):
        return value if step == "*" else ()
    if not isinstance(value, dict):
        return ()
    if step == "*":
        return value.values()
    if step == "~":
        return value.keys()
    if step in value:
        return [value[step]]
    return [value[name] for name in step.split("|") if name in value][:1]


def values_at(record: Any, paths: Iterable[str]) -> list[Any]:
    return [value for path in paths for value in follow_path(record, path)]


def texts_at(record: Any, paths: Iterable[str]) -> list[str]:
    """The values that say something, as text."""
    return [scalar_text(value) for value in values_at(record, paths) if value not in ("", False)]


def amount_at(record: Any, paths: Iterable[str]) -> float | None:
    """The sum of the numbers, or None if there is none that can be an amount."""
    amounts = [value for value in values_at(record, paths) if type(value) in (int, float) and 0 <= value < 1e15]
    return sum(amounts) if amounts else None


# ======================================================================================================================
# src/replies/usage.py
#
# What one call of an agent has used, so that stopped, failed and resumed calls are each counted once.
#
# A program counts in one of two ways: amounts that add up, or totals for the whole conversation. Totals come last, so a
# call that is killed prints none. Until they come, the tokens of each request stand in for them.
# ======================================================================================================================

AMOUNT_NAMES = ("usd", "input_tokens", "output_tokens")
REQUESTS_REMEMBERED = 256


class Meter:
    def __init__(self, paths: Reply) -> None:
        self.paths = paths
        self.model = ""
        self.reported: dict[str, float] = {}
        self.by_request: dict[str, float] = {}
        self.requests: dict[str, None] = {}  # the latest ids; several records may repeat one request's tokens

    def take(self, record: Any) -> None:
        self.model = ", ".join(texts_at(record, self.paths.model)) or self.model
        for name in AMOUNT_NAMES:
            amount = self.amount_in(record, name)
            if amount is not None:
                self.reported[name] = amount if self.paths.cumulative else self.reported.get(name, 0) + amount
        for request in texts_at(record, self.paths.request_id)[:1]:
            self.take_request(request[:200], record)

    def amount_in(self, record: Any, name: str) -> float | None:
        """Some programs leave the model's thinking out of their count of output, but not out of the sum."""
        total = amount_at(record, self.paths.total_tokens) if name == "output_tokens" else None
        if total is None:
            return amount_at(record, getattr(self.paths, name))
        return max(total - (amount_at(record, self.paths.input_tokens) or 0), 0)

    def take_request(self, request: str, record: Any) -> None:
        if request in self.requests:
            return
        self.requests[request] = None
        if len(self.requests) > REQUESTS_REMEMBERED:
            del self.requests[next(iter(self.requests))]
        for name in ("input_tokens", "output_tokens"):
            amount = amount_at(record, getattr(self.paths, f"request_{name}"))
            if amount is not None:
                self.by_request[name] = self.by_request.get(name, 0) + amount

    def usage(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Of this call alone. `earlier` is the conversation's total before it."""
        usage: dict[str, Any] = dict(self.by_request)
        for name, amount in self.reported.items():
            share = amount - earlier.get(name, 0) if self.paths.cumulative else amount
            if getattr(self.paths, f"request_{name}", ()):
                share = max(share, self.by_request.get(name, 0))  # the total may lack a call that was killed
            elif share < -1e-6:
                share = amount  # its counter has started again
            usage[name] = round(max(share, 0), 9)
        if self.reported.get("usd") == 0 and usage.get("output_tokens"):
            del usage["usd"]  # what programs print for a model whose price they do not know
        return usage | {"model": self.model[:200]} if self.model else usage

    def total(self, earlier: Mapping[str, Any], usage: Mapping[str, Any]) -> dict[str, Any]:
        """Of the conversation, as the program will count it at the start of its next call."""
        known = [name for name in AMOUNT_NAMES if name in earlier or name in usage]
        total = {name: round(earlier.get(name, 0) + usage.get(name, 0), 9) for name in known}
        return total | self.reported if self.paths.cumulative else total


# ======================================================================================================================
# src/replies/transcript.py
#
# What a program has said so far, kept up to date record by record and in constant memory.
# ======================================================================================================================

MAX_OPEN_TOOLS = 1000
MAX_EVIDENCE = 1 << 16


class Transcript:
    def __init__(self, paths: Reply) -> None:
        self.paths = paths
        self.meter = Meter(paths)
        self.has_records = False
        self.text: str | None = None
        self.error = ""  # one that no text has followed
        self.evidence = ""  # the record of that error, for the patterns of `trouble`
        self.overcome = ""  # an error that text did follow
        self.session = ""
        self.retry_at = 0.0
        self.open_tools: set[str] = set()
        self.is_done = False  # the latest record is the closing one

    def take(self, record: Any) -> str:
        """Returns the activity that the record tells of, if any."""
        self.has_records = True
        self.meter.take(record)
        self.take_tools(record)
        self.take_text(record)
        self.take_error(record)
        self.is_done = bool(values_at(record, self.paths.done))
        self.retry_at = amount_at(record, self.paths.retry_at) or self.retry_at

        # The first id is the conversation's own. Later ones may be those of its sub-agents.
        for session in texts_at(record, () if self.session else self.paths.session):
            if re.fullmatch(HARMLESS_SESSION, session):
                self.session = session
        return " ".join(texts_at(record, self.paths.activity))

    def take_tools(self, record: Any) -> None:
        for tool in texts_at(record, self.paths.tool_started):
            if len(self.open_tools) < MAX_OPEN_TOOLS:
                self.open_tools.add(tool[:200])
            self.drop_pieces()
        for tool in texts_at(record, self.paths.tool_ended):
            self.open_tools.discard(tool[:200])

    def drop_pieces(self) -> None:
        """What it has said so far was not its answer."""
        if self.paths.in_pieces:
            self.text = None

    def take_text(self, record: Any) -> None:
        texts = [scalar_text(value) for value in values_at(record, self.paths.text)]
        if not texts:
            return
        if self.paths.in_pieces:
            self.text = ((self.text or "") + "".join(texts))[-MAX_RECORD_BYTES:]
        else:
            self.text = "\n".join(texts)
        if self.text and self.error:
            self.overcome, self.error, self.evidence = self.error, "", ""

    def take_error(self, record: Any) -> None:
        if errors := texts_at(record, self.paths.error):
            self.error = "\n".join(errors)
            whole = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
            self.evidence = f"{self.error[:MAX_EVIDENCE]}\n{whole[:MAX_EVIDENCE]}"


# ======================================================================================================================
# src/replies/troubles.py
#
# Why a call failed, by the patterns of its agent's `trouble` table, and when a limit ends.
# ======================================================================================================================

TROUBLES = ("session", "login", "limit")  # the first that matches counts: "no credit" may come as a 429
RETRY_SECONDS = {"login": 2.0, "limit": 30.0}  # that a program may spend on retries, if it meets the same each time
UNIT_SECONDS: dict[str, float] = {
    **dict.fromkeys(("ms", "millisecond"), 0.001),
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
}
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
CLOCK_TIME = r"""(?ixa)
    (?: (?P<month>[a-z]{3})[a-z]*\ (?P<day>\d\d?)(?:st|nd|rd|th)? ,?\ (?:(?P<year>\d{4}),?\ )? (?:at\ )? )?
    (?P<hour>\d\d?) (?: :(?P<minute>\d\d) )? \ ? (?P<half>[ap]m)?
"""


class ClockTime(NamedTuple):
    """A local time. The parts of the date that were not given are 0."""

    year: int
    month: int
    day: int
    hour: int
    minute: int


class Retries:
    """A request that a program says it is trying again, and whether geng should take the wait over.

    One such line proves little: the next try may have got through, and the model may be thinking.
    """

    def __init__(self, signs: TroubleSigns, line: str) -> None:
        self.signs = signs
        self.line = line  # the latest
        self.seconds = 0.0  # since the first
        self.failed_for = 0.0  # from the first to the latest

    def take(self, line: str) -> None:
        self.line = line
        self.failed_for = self.seconds

    @property
    def trouble(self) -> str:
        """Whatever a program retries for long, other than a login, is a limit or an outage."""
        return "login" if first_match(self.signs.login, self.line) else "limit"

    def are_in_vain(self, seconds_to_its_end: float) -> bool:
        return (
            self.failed_for >= RETRY_SECONDS[self.trouble]
            or self.seconds >= self.signs.patience
            or seconds_to_its_end > RETRY_SECONDS["limit"]
        )


def first_match(patterns: Iterable[str], text: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)


def message_in(line: str) -> str:
    """A line without the ids and times around its message, if it is a record or a log's `name="text"` pairs."""
    record = line_record(line.encode())
    if isinstance(record, dict):
        return " ".join(texts_at(record, ["message|error"])) or line
    quoted: list[str] = re.findall(r'\w="((?:[^"\\]|\\.)+)"', line)
    return quoted[-1] if quoted else line


def find_trouble(signs: TroubleSigns, text: str) -> tuple[str, str]:
    """One of TROUBLES and the line that shows it, or else two empty strings."""
    for trouble in TROUBLES:
        if match := first_match(getattr(signs, trouble), text):
            start = text.rfind("\n", 0, match.start()) + 1
            return trouble, text[start:].partition("\n")[0]
    return "", ""


def find_limit_end(signs: TroubleSigns, text: str, now: float) -> float | ClockTime:
    """When a limit ends, in seconds since 1970 or by the clock. It is 0 if the text does not say."""
    match = first_match(signs.until, text)
    if not match or not match.lastindex or not match[1]:
        return 0
    said = " ".join(match[1][:100].split())
    if re.fullmatch(r"(?a)\d+(\.\d+)?", said):
        number = float(said)
        return number if number > 1e9 else now + number
    if seconds := parse_duration(said):
        return now + seconds
    return parse_clock_time(said) or 0


def parse_duration(text: str) -> float:
    """The seconds in `2h3m4s` or `5 minutes`; 0 if it is no duration."""
    part = r"(?a:(\d+(?:\.\d+)?)) ?([a-z]+),? ?"
    if not re.fullmatch(f"(?>{part})+", text):
        return 0
    seconds = 0.0
    for number, unit in re.findall(part, text):
        unit_seconds = UNIT_SECONDS.get(unit) or UNIT_SECONDS.get(unit.removesuffix("s"))
        if not unit_seconds:
            return 0
        seconds += float(number) * unit_seconds
    return seconds


def parse_clock_time(text: str) -> ClockTime | None:
    """As in `8:42 PM`, `9pm`, `20:42` or `Jan 7th, 2027 6:42 PM`."""
    match = re.fullmatch(CLOCK_TIME, text)
    if not match:
        return None
    month = (match["month"] or "").lower()
    if month and month not in MONTH_NAMES:
        return None
    year, day, hour, minute = (int(match[name] or 0) for name in ("year", "day", "hour", "minute"))
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    if hour > 23 or minute > 59:
        return None
    return ClockTime(year, MONTH_NAMES.index(month) + 1 if month else 0, day, hour, minute)


# ======================================================================================================================
# src/replies/verdicts.py
#
# The closing `VERDICT:` line of a reply.
#
# Models decorate that line and add reasons to it. An objection is read whatever stands beside it. An `ok` is read only
# if nothing beside it or after it could take it back: a wrong refusal costs one more call, and a wrong `ok` ships a bug.
# ======================================================================================================================

TICKS = "\u2705\u2714\u2713\u2611\U0001f44d\U0001f7e2\ufe0f"  # the last one asks for the coloured form of a symbol
VERDICT_LINE = (
    r"(?i)(?P<before>(?:.{0,500}[^\W\d][.!] )?(?:[^\w>]|_){0,20})(?:(?:my|final|overall|review) ){0,3}"
    r"verdict[*_`\s]*:(?P<between>(?:\W|_){0,20})(?P<name>[^\W_][\w-]*)(?P<after>.*)"
)
FENCED_BLOCK = r"(?ms)^[ \t]*(```|~~~).*?^[ \t]*\1"

# The reason beside an `ok`, in lower case. Each of its clauses must approve, and none may hold a word of doubt.
NO_FAULTS = (
    r"\b(?:no|zero|0|without) (?:(?:further|other|new|blocking|remaining|open|more) )?"
    r"(?:(?:issue|problem|concern|bug|error|failure|regression|change|objection|finding|blocker|warning)s?(?: or )?)+"
    r"(?: (?:were|was|are|is))?(?: (?:found|needed|required|remain|left))?"
    r"|\bnothing (?:else |left |more )?to (?:fix|change|add|flag|report)"
)
APPROVING = (
    r"\b(?:pass(?:es|ed|ing)?|green|good|great|fine|well|ok|okay|lgtm|approved?|correct(?:ly)?|clean(?:ly)?|sound|solid"
    r"|safe|minimal|complete|works|tested|covered|verified|ready|matches|meets|met|fixed|resolved|addressed)\b"
)
DOUBTING = (
    r"n't\b|\b(?:not?|never|none|nothing|neither|nor|cannot|without|but|however|though|although|yet|still|except\w*"
    r"|apart|aside|besides|despite|other\w*|if|unless|until|once|after|before|when|while|provided|assuming|pending"
    r"|subject|condition\w*|only|just|most\w*|some\w*|few|half|part\w*|almost|nearly|barely|hardly|far|too|less|or"
    r"|maybe|perhaps|probably|seem\w*|must|should|would|could|may|might|needs?|requires?|please|make|to be|todo"
    r"|fail\w*|br(?:eak|ok)\w*|bugs?|errors?|issues?|problems?|concerns?|wrong\w*|bad\w*|miss\w*|lack\w*|leak\w*"
    r"|crash\w*|risk\w*|vulnerab\w*|inject\w*|regress\w*|remain\w*|skip\w*|reject\w*|veto|block\w*|object\w*|verdict"
    r"|un(?:safe|tested|clear|sure|able|\w+ed)|in(?:correct|complete|valid|secure)\w*)\b"
    r"|(?:^|[,;:.] *|- +|\band )(?:fix|add|remove|correct|clean|complete|pass|change|revert|rewrite) \w"  # an order
)


def without_verdict(text: str) -> str:
    before, _, last = text.rstrip().rpartition("\n")
    return before.rstrip() if re.fullmatch(VERDICT_LINE, last) else text


def parse_verdict(ending: str, verdicts: Mapping[str, int]) -> int:
    """The exit code of the last `VERDICT:` line in the end of a reply."""
    codes = {name.lower(): code for name, code in verdicts.items()}
    lines = last_lines(ending, 200)
    for at in reversed(range(len(lines))):
        match = re.fullmatch(VERDICT_LINE, lines[at])
        if not match:
            continue
        code = verdict_code(match, codes)
        if code == 0:
            check_ok_stands(match, lines[:at], lines[at + 1 :], codes)
        if code is not None:
            return code
        break
    choices = ", ".join(f"`VERDICT: {name}`" for name in verdicts)
    raise Refusal(f"no verdict: its output must end with one of {choices}")


def verdict_code(match: re.Match[str], codes: Mapping[str, int]) -> int | None:
    name = match["name"].lower()
    return codes.get(name, codes.get(name.rstrip("_")))  # Markdown may close an emphasis with `_`


def check_ok_stands(match: re.Match[str], earlier: list[str], later: list[str], codes: Mapping[str, int]) -> None:
    """Refuse an `ok` that may be a quotation, a choice among several, or a yes with a but."""
    beside = " . ".join(match.group("before", "between", "after"))
    other_names = [name for name, code in codes.items() if code]
    if not all(re.fullmatch(rf"[\s`~*_={TICKS}-]*", line) for line in later):
        doubt = "more text follows it"
    elif not only_approves(beside, other_names):
        doubt = "the words beside it may take it back"
    elif gives_other_verdict(earlier, codes):
        doubt = "an earlier line gives another verdict"
    else:
        return
    raise Refusal(f"no verdict: its `VERDICT: ok` is unclear, as {doubt}; it must end with one, alone on its line")


def only_approves(reason: str, other_names: list[str]) -> bool:
    plain = re.sub(rf"[*_`#\"{TICKS}]", " ", reason.lower().replace("\u2019", "'"))
    plain = re.sub(NO_FAULTS, " good ", re.sub("[\u2013\u2014()]", ",", plain))
    has_odd_symbol = re.search(r"[^\w\s,;:.!'/%-]|\.\.", plain)  # such as a cross, a question mark or a strike-through
    if has_odd_symbol or re.search(DOUBTING, plain) or set(re.findall(r"[\w-]+", plain)).intersection(other_names):
        return False
    clauses = [clause for clause in re.split(r"[,;:!]|\.(?!\w)|\s-+\s", plain) if re.search(r"\w", clause)]
    return all(re.search(APPROVING, clause.rpartition(" and ")[2]) for clause in clauses)


def gives_other_verdict(lines: list[str], codes: Mapping[str, int]) -> bool:
    """Whether some line objects. One in a fence is a quotation."""
    unquoted = re.sub(FENCED_BLOCK, "", "\n".join(lines)).split("\n")
    matches = (re.fullmatch(VERDICT_LINE, line) for line in unquoted)
    return any(match and verdict_code(match, codes) for match in matches)


# ======================================================================================================================
# src/journal/results.py
#
# How a job ended, and the code that it passes on.
#
# A `Result` is an `end` event of the journal. Its fields are the format: one at its default is left out of the journal,
# and one that this geng does not know is ignored.
# ======================================================================================================================

Event = dict[str, Any]


class Status(StrEnum):
    """How a node stands. Only the journal's events change it."""

    PENDING = "pending"  # it has not been looked at since something above it changed
    RUNNING = "running"
    RESTING = "resting"  # it waits for an agent's limit to end
    WAITING = "waiting"  # it waits for a person's answer
    PARKED = "parked"  # it runs again on --resume
    STOPPED = "stopped"  # it was cut short, so its exit code says nothing
    OK = "ok"
    IDLE = "idle"  # it had nothing to do, and passed its code on
    EXCUSED = "excused"  # another node's success stands in for its own
    FAIL = "fail"
    LIMIT = "limit"  # it failed, and has no rounds left
    SKIP = "skip"  # something that it needs has failed
    DISCARDED = "discarded"  # another item won the race


PASSED = (Status.OK, Status.IDLE)
GREEN = (*PASSED, Status.EXCUSED)


class Cut(StrEnum):
    """Why an attempt ended before the node had its say."""

    TIMEOUT = "timeout"
    STALL = "stall"  # the agent made no progress
    LIMIT = "limit"  # a rate limit, a used-up allowance or an outage
    LOGIN = "login"  # a bad login, or no credit
    SIGNAL = "signal"  # Ctrl-C, `geng stop`, a budget, or a lost race
    CRASH = "crash"  # geng was killed, or the agent's own program broke down
    SESSION = "session"  # the agent no longer knows the conversation that it was to go on with
    MESSAGE = "message"  # `geng tell`
    FIELDS = "fields"  # the reply did not fit `fields`
    PORT = "port"  # a gate said that a port is taken


class Code(NamedTuple):
    """A commit, its tree, and the commit of `base_ref` that it holds. The tree is "" until git has been asked."""

    commit: str
    tree: str
    base: str
    before_trial: Code | None = None  # set when a gate has merged a newer base in, to judge the work on that

    @property
    def work(self) -> Code:
        """What the code is known by, which stays the same wherever the base moves."""
        return self.before_trial or self


NO_CODE = Code("", "", "")


class Result(NamedTuple):
    node: str  # its address at the time, which with `job` names the files that hold its output
    job: int  # counts up through the run
    key: str  # all that it stands on; see schedule/keys.py
    status: Status
    time: float = 0.0  # when it ended
    started: float = 0.0
    seconds: float | None = None  # None if no process ran
    attempt: int = 1

    # What the process said
    exit: int = 0
    name: str = ""  # of the exit: one from [exits], or one of geng's own failures
    refused: bool = False  # geng chose this exit code, as after a timeout
    note: str = ""
    brief: str = ""  # a failure or an objection in one line
    signature: str = ""  # a hash of a failure and of what it failed on, without times and addresses
    size: int = 0  # of stdout
    sha: str = ""  # of stdout
    fields: Mapping[str, Any] = {}  # the reply, if the node has `fields`
    goal: str = ""  # the goal that the governor's failure would set
    command: str = ""  # of a gate, as evidence

    # Its code
    given: str = ""  # the commit that it started from
    commit: str = ""  # the commit that it passes on, where its branch points
    tree: str = ""  # of `commit`; of `given` after a failure
    base: str = ""  # the commit of `base_ref` that those hold
    before_trial: Sequence[str] = ()  # see `Code`: a commit, its tree and its base
    changed: bool = False  # it passes on other code than it was given
    bare: bool = False  # the tree is the base's
    passed_tree: str = ""  # the tree that its process passed on; a trial merge above may move `tree` on from there
    conflicts: Sequence[str] = ()  # the files that do not merge; `given` holds them with markers
    left: str = ""  # a commit with what a failed or stopped attempt left
    saved: Sequence[str] = ()  # lines that say where its work went, if that is on no branch
    ignored: Sequence[str] = ()  # the files that it wrote and that git ignores
    leaves_files: bool = False  # it left ignored files, which commands below it on the same commit may need

    # When it stands
    content: str = ""  # of an agent in a worktree: a second key, made of content alone
    basis: str = ""  # what a round to this node builds on
    about: str = ""  # of a gate: the base, or the count of edits to the checkout, that it judged on
    checkout: str = ""  # the checkout's fingerprint as a gate left it
    checkout_changes: str = ""  # what it changed in the checkout, where a node below would not see that
    outside: Sequence[str] = ()  # files of the checkout that changed while it ran in a worktree
    question: str = ""  # the hash that a person's answer is bound to

    # Its agent
    agent: str = ""  # the one that answered
    account: str = ""  # whose limits that agent shares, as an agent and its read-only twin do
    task: str = ""  # a hash of what it was asked; the next attempt at the same goes on from one that was cut short
    began: bool = False  # its own process started, and not only `setup`
    usage: Mapping[str, Any] = {}  # of this call alone
    total: Mapping[str, Any] = {}  # of its conversation so far, as some programs count
    session: str = ""  # the id of its conversation
    folder: str = ""  # the worktree in which that conversation began
    answered: int = 0  # the job in which the agent gave this reply, if all that was left to do was geng's part
    own_exit: int = 0  # of that reply
    cut: str = ""  # see `Cut`
    cuts: Mapping[str, int] = {}  # how often this attempt has been cut short, by reason, this time included
    retry_at: float = 0.0  # when its agent said that the limit ends

    # Of a group
    winner: int = 0  # of competing items, from 1
    failed: Sequence[str] = ()  # the items that failed under join = "any"

    @property
    def code(self) -> Code:
        """What it passes on. A failure passes on what it was given."""
        before_trial = None
        if self.before_trial:
            commit, tree, base = self.before_trial
            before_trial = Code(commit, tree, base)
        return Code(self.commit or self.given, self.tree, self.base, before_trial)


RESULT_FIELDS = frozenset(Result._fields)


def read_result(event: Event) -> Result:
    known = {name: value for name, value in event.items() if name in RESULT_FIELDS}
    known["status"] = Status(event["status"])
    return Result(**known)


def result_fields(result: Result) -> Event:
    """A result as the journal keeps it."""
    defaults = Result._field_defaults
    return {name: value for name, value in result._asdict().items() if name not in defaults or value != defaults[name]}


def code_fields(code: Code) -> Event:
    """The fields of a result that passes on `code`."""
    before_trial = code.before_trial[:3] if code.before_trial else ()
    return {"commit": code.commit, "tree": code.tree, "base": code.base, "before_trial": before_trial}


def exit_label(result: Result) -> str:
    if result.name:
        return f"exit={result.exit} ({result.name})"
    return f"exit={result.exit}"


# ======================================================================================================================
# src/journal/joins.py
#
# What each kind of `join` means: how the items of a list run, and how many of them must pass.
#
# The journal's readers and the schedule both go by this table. Whether only one item counts is `Node.competes`.
# ======================================================================================================================

def at_least_one(passed: int, total: int) -> bool:
    return passed >= 1


class JoinRule(NamedTuple):
    is_in_order: bool = False  # each item starts on the code of the one before it, and the last one's is the result
    is_race: bool = False  # the first item to pass stops the others
    is_enough: Callable[[int, int], bool] | None = None  # whether the list passes though some items have failed


JOIN_RULES = {
    "all": JoinRule(),
    "any": JoinRule(is_enough=at_least_one),
    "chain": JoinRule(is_in_order=True),
    "first": JoinRule(is_race=True, is_enough=at_least_one),
    "best": JoinRule(is_enough=at_least_one),
}


# ======================================================================================================================
# src/journal/rows.py
#
# What the journal knows of each node.
#
# A `Row` belongs to a node, or to one item of a list. An item is known by its text and occurrence; its address, such as
# `steps/2`, is only its present place. Each row has a *shape*, which is the part of the spec that the journal keeps, so
# that a run can be read after its spec has changed.
# ======================================================================================================================

Shape = dict[str, Any]
NOT_FOR_ITEMS = ("needs", "sources", "builds_on", "visits", "on", "out", "join", "standby", "description", "when")


class Row:
    def __init__(self) -> None:
        self.address = ""
        self.shape: Shape = {}
        self.parent: Row | None = None
        self.children: list[Row] = []
        self.known: dict[Hashable, Row] = {}  # every child that it has ever had
        self.dependents: list[Row] = []

        self.status = Status.PENDING
        self.note = ""
        self.started: Event | None = None  # while its job runs: the `start` event, with what `alive` has added
        self.opened: Event | None = None  # of a group: its latest `open` event
        self.result: Result | None = None  # the one that counts now
        self.last_pass: Result | None = None
        self.since = 0  # the job from which on its dependents have been given what they are given now
        self.jobs: list[Result] = []  # all that it has had
        self.replies: dict[str, Result] = {}  # of an agent in a worktree: the latest for each content

        self.sent: list[Event] = []  # the rounds that were sent back to it
        self.rounds = 0  # how many of those count against `max_rounds`
        self.redone = 0  # how often a person has asked for it to run again
        self.final = False  # its failure ended a run, so it is no longer on its way along a route
        self.answer: Event | None = None
        self.messages: list[str] = []  # from `geng tell`, until the agent has answered them
        self.torn_down = False  # its `teardown` has run since it last did

    def sibling(self, name: str) -> str:
        """The address of another node of the same graph."""
        return f"{self.parent.address}/{name}" if self.parent else name


def flatten(rows: Iterable[Row]) -> Iterator[Row]:
    """Some rows, each followed by all the rows inside it."""
    for row in rows:
        yield row
        if row.children:
            yield from flatten(row.children)


def groups_around(row: Row) -> list[Row]:
    """The groups that a row is inside, from the nearest out."""
    return [row.parent, *groups_around(row.parent)] if row.parent else []


def outline(graph: Graph) -> dict[str, Shape]:
    return {node.id: shape_of(node, graph) for node in graph.nodes.values()}


def shape_of(node: Node, graph: Graph) -> Shape:
    """A key that is missing from a shape is false or empty."""
    shape: Shape = {
        "needs": node.needs,
        "gate": node.gate,
        "agent": node.agent,
        "paid": node.is_paid,
        "standby": node.standby,
        "when": bool(node.conditions),
        "on": node.on,
        "sources": node.sources,
        "builds_on": node.builds_on,
        "visits": node.code_named,
        "out": node.out,
        "description": node.description,
    }
    if node.carries_code:
        shape["role"] = node.role.value
    if node.has_items:
        shape["join"] = node.join
    if node.agent == HUMAN:
        shape["exits"] = graph.exits
    if node.inner:
        shape["graph"] = outline(node.inner)
        shape["last"] = node.inner.last
    present = {name: value for name, value in shape.items() if value}
    return {"command": node.run or node.prompt[:500], **present}


def item_shapes(group: Shape, items: Sequence[str]) -> Iterator[tuple[Hashable, str, Shape]]:
    """For each item of a list: what it is known by, its place, and its shape."""
    common = {name: value for name, value in group.items() if name not in NOT_FOR_ITEMS}
    seen = Counter[str]()
    for place, text in enumerate(items, 1):
        seen[text] += 1
        shape = {**common, "item": text}
        if JOIN_RULES[group["join"]].is_in_order and place > 1:
            shape["needs"] = [str(place - 1)]
        yield (text, seen[text]), str(place), shape


def node_shapes(shapes: dict[str, Shape]) -> Iterator[tuple[Hashable, str, Shape]]:
    """The same for the nodes of a graph, which are known by their names."""
    return ((name, name, shape) for name, shape in shapes.items())


def objections(rows: Iterable[Row]) -> list[str]:
    """A line for each named exit that `ok_exit` let pass. A group that only hands one on gets no line of its own."""
    lines = []
    for row in flatten(rows):
        if row.result and has_objection(row) and not any(map(has_objection, row.children)):
            failures = [step.result for step in row.children if step.result and step.status is Status.FAIL]
            brief = (failures[-1] if failures else row.result).brief
            name = "" if f": {row.result.name}: " in brief else row.result.name  # `geng prove` says it itself
            lines.append(": ".join(filter(None, (row.address, name, brief))))
    return lines


def has_objection(row: Row) -> bool:
    return row.status is Status.OK and row.result is not None and bool(row.result.name)


def is_answered(row: Row) -> bool:
    """Whether a person has answered the question that a row now asks."""
    return bool(row.result and row.answer and row.answer["question"] == row.result.question)


# ======================================================================================================================
# src/journal/state.py
#
# A run, as its events tell it.
#
# `State.apply` is the only way in, for a live run and for a replayed one. Each kind of event has one `on_` method, whose
# docstring is the format of that event. Nothing here decides anything: the schedule does that, and records the outcome.
# ======================================================================================================================

FORMAT = 2  # of the journal; a release that changes what an event or a key means raises it, and migrates the older ones


class Merge(NamedTuple):
    commit: str
    tree: str
    conflicts: tuple[str, ...]  # the commit holds these files with markers


class ManualCommit(NamedTuple):
    """A commit that a person has put on one of the run's branches."""

    code: Code
    before: str  # where that branch pointed
    merge_of: frozenset[str]  # if that was a merge, its inputs; wherever they all meet, this commit joins in


class Rest(NamedTuple):
    """An agent has met a limit."""

    until: float
    since: float  # when it first met one, with no answer in between
    times: int  # how often in a row
    note: str


class State:
    def __init__(self) -> None:
        self.header: Event = {}
        self.session: Event = {}  # the latest `begin`
        self.stop: Event | None = None  # how that session ended
        self.time = 0.0
        self.unsaved: list[Event] = []

        self.top: list[Row] = []
        self.known: dict[Hashable, Row] = {}  # every top row that the run has ever had
        self.rows: dict[str, Row] = {}  # by present address
        self.results: dict[int, Result] = {}  # by job
        self.rounds: list[Event] = []
        self.jobs = 0  # the highest job number
        self.jobs_before = 0  # what that was when this session began

        self.vars: dict[str, str] = {}  # from the command line and the governor
        self.goal = ""
        self.goal_job = 0  # the job that last changed it
        self.bases: list[str] = []  # where `base_ref` has pointed: first when the run began, last now
        self.merges: dict[tuple[str, ...], Merge] = {}
        self.manual: dict[str, ManualCommit] = {}  # those that may still be in the result
        self.checkout = ""  # the checkout's fingerprint as the run last left it
        self.edits = 0  # how often someone has changed the checkout between sessions

        self.spent: dict[str, float] = {"runs": 0, "seconds": 0, "usd": 0, "tokens": 0}
        self.rests: dict[str, Rest] = {}  # by account: see `Result`
        self.unusable: dict[str, str] = {}  # agents that lack a login or credit in this session, each with why
        self.totals: dict[str, Mapping[str, Any]] = {}  # by conversation: see `Result`
        self.teardowns: dict[int, Event] = {}  # by job: those that have yet to run

    @property
    def has_worked(self) -> bool:
        """Whether this session has had a job."""
        return self.jobs > self.jobs_before

    def record(self, kind: str, **fields: Any) -> None:
        """Apply a new event, and queue it for the journal. It is dated `self.time`, which the runner keeps."""
        event = {"event": kind, **fields, "time": self.time}
        self.apply(event)
        self.unsaved.append(event)

    def apply(self, event: Event) -> None:
        """An event that this geng does not know is passed over: one that mattered would have raised the format."""
        handler = getattr(self, "on_" + event["event"], None)
        if handler:
            handler(event)
        self.jobs = max(self.jobs, event.get("job", 0))
        self.time = event["time"]

    # Sessions

    def on_run(self, event: Event) -> None:
        """The first line: the `format`, the `run`'s id, its `spec`, its `name`, and the version of `geng`."""
        self.header = event

    def on_begin(self, event: Event) -> None:
        """geng starts or resumes the run: its `format`, `pid` and `birth`; the `vars`, `goal`, `base` and `checkout`.

        `nodes`, the shapes, is there when the spec differs from the last session's. `lost` lists commits that are gone.
        """
        self.close_killed_jobs()
        self.session = event
        self.stop = None
        self.jobs_before = self.jobs
        self.unusable = {}
        self.vars = dict(event["vars"])
        if "nodes" in event:
            self.rows = {}
            self.top = self.lay_out(None, node_shapes(event["nodes"]))
        if event["goal"] != self.goal:
            self.goal = event["goal"]
            for row in self.rows.values():
                row.rounds = 0
        if event.get("base") and self.bases[-1:] != [event["base"]]:
            self.bases.append(event["base"])
        if event.get("checkout") and event["checkout"] != self.checkout:
            self.checkout = event["checkout"]
            self.edits += 1
        if event.get("lost"):
            self.forget(set(event["lost"]))

    def on_stop(self, event: Event) -> None:
        """The session ends for a `reason`, told in the lines of `why`, and leaves the `checkout` so.

        `shrunk_tests` gives, for each commit of the result, the test files that it has deleted or shortened.
        """
        self.stop = event
        self.checkout = event.get("checkout") or self.checkout
        if event["reason"] == "failed":
            for row in self.rows.values():
                row.final = row.status is Status.FAIL

    def close_killed_jobs(self) -> None:
        """End the jobs that a killed runner left open, at the last moment that it was heard from."""
        for row in self.rows.values():
            if row.started:
                ending = {"status": Status.STOPPED, "cut": Cut.CRASH, "note": "the runner was killed"}
                times = {"started": row.started["time"], "time": self.time}
                seconds = self.time - row.started["time"]
                self.on_end({"seconds": seconds, **row.started, **ending, **times})
            elif row.status in (Status.RUNNING, Status.RESTING):
                row.status = Status.STOPPED

    def forget(self, lost: set[str]) -> None:
        self.merges = {inputs: merge for inputs, merge in self.merges.items() if merge.commit not in lost}
        for row in self.rows.values():
            row.sent = [sent for sent in row.sent if not any(commit in lost for commit, _ in sent["start"])]
            if row.last_pass and not lost.isdisjoint((row.last_pass.commit, row.last_pass.code.work.commit)):
                row.last_pass = None
            for content, reply in list(row.replies.items()):
                if reply.commit in lost or reply.left in lost:
                    del row.replies[content]

    # Rows

    def lay_out(self, parent: Row | None, shapes: Iterable[tuple[Hashable, str, Shape]]) -> list[Row]:
        """Give each row of a graph or a list its present address and shape, and do the same inside it."""
        known = parent.known if parent else self.known
        rows = []
        for identity, name, shape in shapes:
            if identity not in known:
                known[identity] = Row()
            row = known[identity]
            row.parent = parent
            row.address = row.sibling(name)
            row.shape = shape
            row.dependents = []
            self.rows[row.address] = row
            for need in shape.get("needs", ()):
                self.rows[row.sibling(need)].dependents.append(row)
            if row.opened:
                self.lay_out_group(row, row.opened)
            rows.append(row)
        return rows

    def lay_out_group(self, row: Row, opened: Event) -> None:
        if "join" in row.shape:
            row.children = self.lay_out(row, item_shapes(row.shape, opened["items"]))
        else:
            row.children = self.lay_out(row, node_shapes(row.shape.get("graph", {})))

    def outdate(self, row: Row, status: Status) -> None:
        """Give a row a new status. What was made from its old result is pending until the schedule has seen it."""
        row.status = status
        row.note = ""
        todo = list(row.dependents)
        while todo:
            dependent = todo.pop()
            if dependent.status is not Status.PENDING:
                todo += dependent.dependents
                for each in flatten([dependent]):
                    each.status = Status.PENDING
                    each.note = ""
        if row.parent and row.parent.status is not Status.RUNNING:
            self.outdate(row.parent, Status.RUNNING)

    # Jobs

    def on_start(self, event: Event) -> None:
        """A `job` of a `node` takes a slot, and its earlier result is void. The other fields are a `Result`'s."""
        row = self.rows[event["node"]]
        row.started = event
        row.result = None
        row.torn_down = False
        if not event.get("answered"):
            self.spent["runs"] += 1
        self.outdate(row, Status.RUNNING)

    def on_alive(self, event: Event) -> None:
        """What is known of a running job so far, in case the runner dies.

        That is how to end it (`pid` and `birth`, or its launcher's `stop`), its `teardown`, and fields of its `Result`.
        """
        row = self.rows[event["node"]]
        if not row.started:
            return
        row.started = {**row.started, **event, "time": row.started["time"]}
        if "teardown" in event:
            self.teardowns[row.started["job"]] = {"node": row.address, **event["teardown"]}

    def on_end(self, event: Event) -> None:
        """A job has ended: see `Result`."""
        result = read_result(event)
        row = self.rows[result.node]
        if row.started is None:
            self.outdate(row, result.status)
        row.started = None
        row.final = False
        row.jobs.append(result)
        self.results[result.job] = result
        is_recheck = result.status in PASSED and row.last_pass is not None and row.last_pass.key == result.key
        if not is_recheck:
            row.since = result.job
        self.take_result(row, result)
        self.count_spending(result)
        self.checkout = result.checkout or self.checkout
        if result.seconds is not None and not result.cut:
            if result.status in PASSED or result.name not in ACCIDENTS:  # a retry has to hear them too
                row.messages = []
            rest = self.rests.get(result.account)
            if rest and rest.until <= result.started:  # a call that was already in flight proves nothing
                del self.rests[result.account]
        if result.cut == Cut.LOGIN:
            self.unusable[result.account] = result.note

    def take_result(self, row: Row, result: Result) -> None:
        row.result = result
        row.status = result.status
        row.note = result.note
        if result.status in PASSED:
            row.last_pass = result
        if result.content and result.answered:
            row.replies[result.content] = result
        else:
            row.replies.pop(result.content, None)

    def count_spending(self, result: Result) -> None:
        if result.session:
            self.totals[result.session] = result.total
        self.spent["seconds"] += result.seconds or 0
        self.spent["usd"] += result.usage.get("usd", 0)
        self.spent["tokens"] += result.usage.get("input_tokens", 0) + result.usage.get("output_tokens", 0)

    def on_reuse(self, event: Event) -> None:
        """The result `of` an earlier job counts for its `node` now. The other fields replace that result's."""
        row = self.rows[event["node"]]
        is_present = row.result is not None and row.result.job == event["of"]
        earlier = row.result if row.result and is_present else self.results[event["of"]]
        changes = {name: value for name, value in event.items() if name not in ("node", "time")}
        if not is_present:
            row.since = self.jobs
            self.outdate(row, earlier.status)
        self.take_result(row, read_result({**earlier._asdict(), **changes}))

    def on_mark(self, event: Event) -> None:
        """A `status` and a `note` that no job produced: a skip, a limit, or a result that turned out to stand."""
        row = self.rows[event["node"]]
        row.status = Status(event["status"])
        row.note = event["note"]

    def on_open(self, event: Event) -> None:
        """A group gets its `items`, or its `goal`, under a `key`. The results inside it stand on its `seed`."""
        row = self.rows[event["node"]]
        has_new_goal = row.opened is not None and row.opened["goal"] != event["goal"]
        for child in flatten(row.children):
            del self.rows[child.address]
        row.opened = event
        self.lay_out_group(row, event)
        for child in flatten(row.children):
            child.status = Status.PENDING
            if has_new_goal:
                child.rounds = 0
        self.outdate(row, Status.RUNNING)

    def on_merge(self, event: Event) -> None:
        """Git has merged some `inputs` into a `commit` with a `tree`. A single input is its own merge."""
        self.merges[tuple(event["inputs"])] = Merge(event["commit"], event["tree"], tuple(event.get("conflicts", ())))

    def on_teardown(self, event: Event) -> None:
        """The `teardown` `of` a job has run."""
        address = self.teardowns.pop(event["of"])["node"]
        if address in self.rows:
            self.rows[address].torn_down = True

    def on_rest(self, event: Event) -> None:
        """An `agent` may not be called `until` some time: see `Rest`."""
        self.rests[event["agent"]] = Rest(event["until"], event["since"], event["times"], event["note"])

    # Rounds

    def on_round(self, event: Event) -> None:
        """The jobs in `senders` send work back to a `node`. With none, a person's commit is to be its result.

        The node is to `start` from some commits, each with its base. The round holds while the node's `basis` or
        `upstream` does, its `recipe`, and the prompts in `built_on`. `signatures` and `briefs` tell of the failures.
        """
        row = self.rows[event["node"]]
        row.sent.append(event)
        if event["senders"]:
            row.rounds += 1
            self.rounds.append(event)
        self.outdate(row, Status.PENDING)

    def on_rebind(self, event: Event) -> None:
        """The latest round of a `node` gets `fields` that were not known when it was sent."""
        row = self.rows[event["node"]]
        row.sent[-1] = row.sent[-1] | event["fields"]

    def on_withdraw(self, event: Event) -> None:
        """The work that a `node` has repaired starts over, and so do its rounds."""
        row = self.rows[event["node"]]
        row.sent = []
        row.rounds = 0

    def on_goal(self, event: Event) -> None:
        """The governor's `job` has set a new `goal`."""
        self.vars["goal"] = event["goal"]
        self.goal_job = event["job"]

    # People

    def on_answer(self, event: Event) -> None:
        """A person answers the `question` with that hash: an exit `name`, or "" and the file's `sha`; and a `text`."""
        self.rows[event["node"]].answer = event

    def on_tell(self, event: Event) -> None:
        """A person has a `message` for the agent of a `node`."""
        self.rows[event["node"]].messages.append(event["message"])

    def on_rework(self, event: Event) -> None:
        """A `round` that a person sends, with a `message`. It `continues` the conversation of an earlier job.

        `had_passed` says whether the node had. The schedule adds the `base` when it first takes the rework up.
        """
        row = self.rows[event["node"]]
        self.on_round(event)
        self.on_tell(event)
        for each in (row, *groups_around(row)):
            self.reset_rounds_below(each)

    def on_adopt(self, event: Event) -> None:
        """A person has put a `commit` on the one `before`. Unless that is a `merge_of` several, a round follows."""
        code = Code(event["commit"], "", event["base"])
        self.manual[code.commit] = ManualCommit(code, event["before"], frozenset(event.get("merge_of", ())))

    def on_drop(self, event: Event) -> None:
        """A run is green without a person's `commit`, and has said so."""
        self.manual.pop(event["commit"], None)

    def on_void(self, event: Event) -> None:
        """A result is set aside. `why`: it is `lost`, it is asked for `again`, or it is to `redo` with new rounds."""
        top = self.rows[event["node"]]
        why = event["why"]
        for row in [top] if why == "lost" else flatten([top]):
            if row.result:
                row.replies.pop(row.result.content, None)
            if row.opened:
                row.opened = {**row.opened, "key": ""}
            row.result = None
            row.status = Status.PENDING
            if why != "lost":
                row.redone += 1
                row.answer = None
            if why == "redo":
                row.sent = []
                row.messages = []
        self.outdate(top, Status.PENDING)
        if why == "redo":
            self.reset_rounds_below(top)

    def reset_rounds_below(self, top: Row) -> None:
        """Start the counts over for a row, for all below it, and for all that those send work to."""
        for row in flatten(reach([top], lambda row: row.dependents)):
            row.rounds = 0
            for target in row.shape.get("on", {}).values():
                self.rows.get(row.sibling(target), row).rounds = 0


# ======================================================================================================================
# src/journal/branches.py
#
# Which branches hold a run's result, and what has been proven of each.
# ======================================================================================================================

def result_rows(state: State, is_green: bool) -> list[Row]:
    """The ends of the code's paths: the green nodes whose code no other green node carries on."""
    sources = {row.address: built_on_by(row) for row in state.top if row.status in GREEN}
    ends = [row for row in state.top if may_be_result(row, is_green)]
    theirs = (source for row in ends for source in sources[row.address])
    carried_on = reach(theirs, lambda name: sources.get(name, ()))
    return [row for row in ends if row.address not in carried_on]


def built_on_by(row: Row) -> list[str]:
    """The needs whose code a row carries further. Format 1 kept only those whose code it is given."""
    return list(row.shape.get("builds_on") or row.shape.get("sources", ()))


def may_be_result(row: Row, is_green: bool) -> bool:
    """An idle node holds nothing new. Until the run is green, a gate's name would mislead: another may have failed."""
    if row.status is not Status.OK or not row.result or not row.result.commit:
        return False
    return is_green or (row.shape.get("role") == "writer" and not row.result.bare)


def gates_passed_on(state: State, tree: str) -> list[str]:
    """The addresses of the gates that have passed on exactly this tree."""
    return [
        row.address
        for row in flatten(state.top)
        if "gate" in row.shape and row.status is Status.OK and row.result and row.result.passed_tree == tree
    ]


def branch_commits(state: State) -> dict[str, str]:
    """Where the branch of each node that has passed belongs, by address."""
    return {
        row.address: row.result.commit
        for row in flatten(state.top)
        if row.status in PASSED and row.result and row.result.commit
    }


# ======================================================================================================================
# src/journal/format_1.py
#
# Reading the events of journal format 1 as those of today's format.
#
# A run that began in format 1 goes on in the same file, from the first `begin` event that names a later format. Its old
# keys are left as they are here. The schedule replaces each once it has found that the result stands: see
# schedule/old_keys.py.
# ======================================================================================================================

def apply_format_1(state: State, event: Event) -> None:
    if event["event"] == "adopt":
        apply_old_adoption(state, event)
    elif event["event"] == "end":
        state.apply(upgraded_end(state, event))
    elif event["event"] == "round":
        state.apply(event | {"start": [code[:2] for code in event["start"]]})  # a third field is not needed now
    else:
        state.apply(event)


def upgraded_end(state: State, event: Event) -> Event:
    new = {"checkout_changes": event.get("dirt", "")}
    if event.get("commit"):
        new["changed"] = event["commit"] != event.get("given")
        new["passed_tree"] = event.get("tree", "")
    if event.get("origin"):
        new["before_trial"] = [event["origin"], "", state.bases[0]]
    return event | new


def apply_old_adoption(state: State, event: Event) -> None:
    """Format 1 had one event for each writer that a person's commit built on."""
    row = state.rows[event["node"]]
    commit = event["commit"]
    base = event.get("base") or (row.result and row.result.base) or state.bases[0]
    merge_of = set(state.manual[commit].merge_of) if commit in state.manual else set()
    if "share" in event:
        merge_of.add(event["share"])
    state.apply({**event, "base": base, "merge_of": merge_of})
    if row.result and "tree" in event:
        code = {"commit": commit, "tree": event["tree"], "base": base, "before_trial": ()}
        row.result = row.result._replace(changed=True, bare=False, **code)
        row.since = state.jobs
        state.outdate(row, row.result.status)
        if row.sent:
            row.sent[-1] = {**row.sent[-1], "start": [[commit, base]]}


# ======================================================================================================================
# src/journal/lineage.py
#
# Where the code on a node's branch came from, and where it goes, by the shapes and results in the journal.
# ======================================================================================================================

def code_of(row: Row) -> Code:
    """What a row last passed on, or else started from."""
    result = row.result or row.last_pass
    return result.code if result else NO_CODE


def source_rows(row: Row, state: State) -> list[Row]:
    """The rows whose code a row starts from. Inside a group, those may be the group's own."""
    names = row.shape.get("needs" if "item" in row.shape else "sources", ())
    if not names and row.parent:
        return source_rows(row.parent, state)
    return [state.rows[row.sibling(name)] for name in names]


def part_rows(row: Row, state: State) -> list[Row]:
    """The rows inside a group whose code it has passed on."""
    last = row.last_pass
    if not (last and row.children) or last.status is Status.IDLE:
        return []
    if "join" not in row.shape:
        return [state.rows[f"{row.address}/{row.shape['last']}"]]
    if JOIN_RULES[row.shape["join"]].is_in_order:
        return row.children[-1:]
    if last.winner:
        return row.children[last.winner - 1 : last.winner]
    return [item for item in row.children if item.shape["item"] not in last.failed]


def only_judged(row: Row) -> bool:
    """Whether a row has passed its code on as it got it. A writer that is no gate counts even if it changed nothing."""
    if row.shape.get("role") != "writer":
        return True
    if row.children and row.last_pass and row.last_pass.status is not Status.IDLE:
        return not row.last_pass.changed
    return "gate" in row.shape and not (row.result and row.result.changed)


def givers_of(row: Row, state: State) -> list[Row]:
    """The rows whose code, merged, is on a row's branch. There are none if it wrote that code itself."""
    return source_rows(row, state) if only_judged(row) else part_rows(row, state)


def nearest_writers(row: Row, state: State) -> list[Row]:
    """The last rows to have written the code on a row's branch. If none has: the first to have been given it."""
    found = [each for each in reach([row], lambda each: givers_of(each, state)) if not givers_of(each, state)]
    writers = [each for each in found if not only_judged(each)]
    if not writers:
        return list(dict.fromkeys((each, *groups_around(each))[-1] for each in found))
    earlier = rows_built_on(writers, state)
    return [writer for writer in writers if writer not in earlier]


def rows_built_on(rows: Iterable[Row], state: State) -> dict[Row, None]:
    """All the rows whose code some rows were given, the nearest first."""
    sources = (source for row in rows for source in source_rows(row, state))
    return reach(sources, lambda row: [*source_rows(row, state), *part_rows(row, state)])


def name_of(row: Row) -> str:
    return row.address.rpartition("/")[2]


def takers_of(row: Row) -> list[Row]:
    """The rows that carry a row's code further, the group around it among them."""
    if "item" in row.shape:
        takers = list(row.dependents)
    else:
        takers = [other for other in row.dependents if name_of(row) in other.shape.get("builds_on", ())]
    return [*takers, row.parent] if row.parent else takers


def visitors_of(row: Row) -> list[Row]:
    """The rows that name a row's code by a placeholder."""
    return [other for other in row.dependents if name_of(row) in other.shape.get("visits", ())]


def reaches_gate(rows: Iterable[Row]) -> bool:
    """Whether code that some rows start from, or pass on, is sure to be seen by a gate."""
    rows = list(rows)
    around = {group for row in rows for group in groups_around(row)}
    for row in reach(rows, takers_of):
        if row in around and "gate" not in row.shape:
            judges = visitors_of(row)  # the gates inside it may lie above those rows
        else:
            judges = [row, *visitors_of(row)] if "role" in row.shape else []
        if any(is_sure_gate(judge.shape) for judge in judges):
            return True
    return False


def is_sure_gate(shape: Shape) -> bool:
    """Whether a node is, or holds, a gate that no green run is without."""
    if "standby" in shape or "when" in shape:
        return False
    inside = shape.get("graph", {}).values()
    return "gate" in shape or any("role" in inner and is_sure_gate(inner) for inner in inside)


# ======================================================================================================================
# src/journal/replay.py
#
# From the bytes of a journal to a `State`, and from an event to its line.
#
# A journal has one JSON object a line. Each ends with a checksum of the file up to there, so that no damage passes
# unseen. A last line without its newline was cut short by a crash, and never happened.
# ======================================================================================================================

def replay(journal: bytes, path: str) -> State:
    state = State()
    written_in = 0
    for number, line in enumerate(journal.split(b"\n")[:-1], 1):
        try:
            event = json.loads(line)
            if number == 1 or (event["event"] == "begin" and "format" in event):
                written_in = known_format(event["format"], path)
            if written_in == 1:
                apply_format_1(state, event)
            else:
                state.apply(event)
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise damaged(path, number) from None
    return state


def known_format(number: int, path: str) -> int:
    if not 1 <= number <= FORMAT:
        raise GengError(f"{path}: written in format {number}, and this geng reads up to {FORMAT}", "upgrade geng.py")
    return number


def damaged(path: str, line: int) -> GengError:
    return GengError(
        f"{path}: line {line} is damaged",
        "delete that line and all after it to resume from there, or run without --resume",
    )


def seal(body: bytes, crc: int) -> tuple[bytes, int]:
    """Close an event's JSON with a checksum of the journal up to there. Returns the line, and the checksum after it."""
    crc = zlib.crc32(body, crc)
    end = b',"crc":%d}\n' % crc
    return body + end, zlib.crc32(end, crc)


def verify(journal: bytes, path: str) -> int:
    """Check a journal's whole lines, and return their checksum."""
    # An editor may have added these while the user followed the advice of `damaged`.
    journal = journal.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"")
    crc = 0
    for number, line in enumerate(journal.splitlines(keepends=True), 1):
        sealed, crc = seal(line.rpartition(b',"crc":')[0], crc)
        if sealed != line:
            raise damaged(path, number)
    return crc


# ======================================================================================================================
# src/schedule/jobs.py
#
# What the schedule asks a worker to do.
#
# A `Job` is frozen, and holds all that the worker needs to know of the run. So a worker never reads the state, and the
# state may change while it works.
# ======================================================================================================================

class Task(Enum):
    RUN = "run the node's process"
    ASK = "put the question to a person, or take their answer"
    IDLE = "pass the code on, having nothing to do"
    ADOPT = "pass a person's commit on, as the node's own"
    REFUSE = "fail without running"
    OPEN = "work out a group's items or goal"
    JOIN = "make a group's result from those of its steps"
    MERGE = "merge some commits"
    HASH = "hash the node's `inputs`"


class Need(NamedTuple):
    """One of a node's needs, as it has ended."""

    address: str
    result: Result | None  # None if it was skipped
    codes: Sequence[Code]  # what it passes on; several, if it was skipped before they were merged
    is_excused: bool = False
    is_human: bool = False


class Replay(NamedTuple):
    """A command above that left ignored files, and that runs again first in a worktree which lacks them."""

    id: str
    job: Job


class Asking(NamedTuple):
    """What an ASK job needs."""

    answer: Event | None = None
    earlier: Result | None = None  # its latest result
    objections: Sequence[str] = ()
    edits: Sequence[int] = ()  # the jobs above that changed the checkout


class Part(NamedTuple):
    """A step whose result goes into its group's."""

    place: int  # from 1
    result: Result
    job: Job  # the one that it had, or would have had


class Joining(NamedTuple):
    """What a JOIN job needs."""

    parts: Sequence[Part] = ()
    code: Code = NO_CODE  # theirs, merged; unless they compete
    culprits: Sequence[Result] = ()  # the failures that make the group fail
    ending: Mapping[str, Any] = {}  # fields of the result that follow from the steps alone
    manual: Mapping[str, str] = {}  # each commit by a person, and the one that they put it on


class Call(NamedTuple):
    """What a RUN job needs to call an agent."""

    name: str = ""  # chosen when the job starts
    program: Agent | None = None
    account: str = ""
    task: str = ""  # see `Result`
    cut_short: Sequence[Result] = ()  # the attempts at this task since it last had its say, the latest first
    continues: Result | None = None  # of the node whose conversation it is to go on in
    conversation: Result | None = None  # the one of all those that the chosen agent can go on with
    usage_so_far: Mapping[str, Any] = {}  # of that conversation
    messages: Sequence[str] = ()
    repairs: Sequence[Result] = ()  # of the agents whose work it was sent to repair
    reply: Result | None = None  # it has answered already, and only geng's part is to be done again
    usd_left: float = 0.0  # 0 without a budget


class Job(NamedTuple):
    task: Task
    address: str
    node: Node
    number: int = 0  # given when it starts
    why: str = ""  # it has to run

    # When its result stands: see `Result`
    key: str = ""
    content: str = ""
    basis: str = ""
    about: str = ""
    seed: str = ""  # of a group: what the results inside it stand on
    last_pass: Result | None = None

    # Its code
    given: Code = NO_CODE
    base: str = ""  # `{base}`: the commit that its work is measured from
    conflicts: Sequence[str] = ()  # the files that hold markers
    must_differ_from: Sequence[str] = ()  # the bases of the nodes with `must_change`, from here up
    has_met_must_change: bool = False  # it reworks its own pass, and may find nothing to change
    above: Sequence[Replay] = ()
    merge: Sequence[str] = ()  # of a MERGE job

    # What its placeholders stand for
    vars: Mapping[str, str] = {}
    needs: Mapping[str, Need] = {}
    item: str | None = None
    item_key: str = ""  # names the items that it is in, wherever they stand in their lists
    cause: Sequence[Result] = ()
    earlier_rounds: Sequence[str] = ()
    round: int = 0
    ignored: Sequence[str] = ()  # with a cause: the ignored files that agents wrote, which no gate has seen

    # How it runs
    attempt: int = 1
    cuts: Mapping[str, int] = {}  # see `Result`
    not_before: float = 0.0
    alone: bool = False  # no other job may run beside it
    to_route: Sequence[int] = ()  # exit codes in `ok_exit` that are to take their route first
    is_watched: bool = False  # its changes to the checkout are noted
    refusal: Mapping[str, Any] = {}  # of a REFUSE job: the `note` and `name` of its failure
    note: str = ""  # of an IDLE job
    call: Call = Call()
    asking: Asking = Asking()
    joining: Joining = Joining()

    @property
    def takes_slot(self) -> bool:
        return self.task is Task.RUN or (self.task is Task.JOIN and bool(self.node.score and self.joining.parts))

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it only works out what is known already, so that it goes ahead even in a graph that has halted."""
        return not self.takes_slot and self.task in (Task.IDLE, Task.ADOPT, Task.JOIN, Task.MERGE, Task.HASH)


# ======================================================================================================================
# src/schedule/steps.py
#
# The graph as one session runs it.
#
# A `Step` is a node, or one item of a node, in one `Scope`. The top graph is a scope. A sub-graph or a list of items is a
# *group*: a step with a scope inside it. A step is *settled* once it has an `Outcome`, which only a round or a person's
# answer takes back.
# ======================================================================================================================

NOBODY: frozenset[Step] = frozenset()


class Then(Enum):
    """What follows a failure, or an attempt that was cut short."""

    RETRY = "it gets another attempt, by the first of its agents that is available"
    ROUTE = "another node, or a round of this one, goes next"
    PARK = "it runs again on --resume"
    NEW_GOAL = "its output becomes the goal"
    FAIL = "it stands"


class Sequel(NamedTuple):
    then: Then
    target: Step | None = None  # of a route
    limit: str = ""  # why it may not go back again
    at: float = 0.0  # the earliest time for a retry
    is_free: bool = False  # the retry does not count against `retries`


class Outcome(NamedTuple):
    """How a step has ended, and what it hands to its dependents. With no result, it was skipped or it waits."""

    upstream: str  # a hash of the results that it consumes
    codes: Sequence[Code] = ()
    blocked_by: frozenset[Step] = NOBODY  # the steps, at or above it, whose failure or wait holds up its dependents
    excused: frozenset[Step] = NOBODY  # the steps above it that another has stood in for
    senders: Sequence[Step] = ()  # the steps that were routed forward to it
    checkout_changes: str = ""  # made at or above it
    must_differ_from: frozenset[str] = frozenset()  # see `Job`
    above: Sequence[Replay] = ()  # the commands that have left ignored files on its commit

    id: str = ""  # what its dependents' results are bound to
    job: Job | None = None  # the one that it had, or that an earlier result stands for
    result: Result | None = None
    sequel: Sequel | None = None  # of a failure
    waits: bool = False  # for a person, or for --resume


class Step:
    def __init__(self, node: Node, scope: Scope, row: Row, order: int, item: str | None = None) -> None:
        self.node = node
        self.scope = scope
        self.row = row
        self.order = order  # in its scope, from 0
        self.item = item
        self.item_key: str = scope.owner.item_key if scope.owner else ""
        self.needs: Sequence[Step] = ()
        self.sources: Sequence[Step] = ()  # the needs whose code it is given
        self.after: Sequence[Step] = ()  # steps that it waits for because they may excuse one of its needs
        self.dependents: list[Step] = []
        self.rank = 0.0  # seconds from its start to the end of the run, by earlier runs

        self.unsettled = 0  # how many of those that it waits for have no outcome
        self.inputs: str | None = None  # the hash of its `inputs`, once they have been read
        self.job: Job | None = None  # while it is queued or runs
        self.inner: Scope | None = None
        self.outcome: Outcome | None = None

    def follow(self, others: Sequence[Step]) -> Sequence[Step]:
        """Wait for `others` to settle."""
        self.unsettled += len(others)
        for other in others:
            other.dependents.append(self)
        return others

    @property
    def settled(self) -> Outcome:
        """The outcome of a step that is known to have one, such as a need of the step that is being looked at."""
        assert self.outcome is not None
        return self.outcome

    @property
    def result(self) -> Result | None:
        return self.outcome.result if self.outcome else None

    @property
    def passed(self) -> bool:
        return self.result is not None and self.result.status in PASSED

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.status is Status.FAIL

    @property
    def waits(self) -> bool:
        return self.outcome is not None and self.outcome.waits

    @property
    def blocked_by(self) -> frozenset[Step]:
        return self.outcome.blocked_by if self.outcome else NOBODY

    @property
    def sequel(self) -> Sequel | None:
        return self.outcome.sequel if self.outcome else None

    @property
    def target(self) -> Step | None:
        """The step that its failure is routed to."""
        return self.sequel.target if self.sequel else None

    @property
    def goes_back(self) -> bool:
        return self.target is not None and self.target.node.wave <= self.node.wave

    @property
    def is_unrouted(self) -> bool:
        """Whether it has failed, and nothing follows."""
        return self.sequel is not None and self.sequel.then is Then.FAIL


class Scope:
    def __init__(self, graph: Graph, base: Code, variables: Mapping[str, str], owner: Step | None = None) -> None:
        self.graph = graph
        self.base = base  # the code that its first steps start from
        self.vars = variables
        self.owner = owner
        self.steps: list[Step] = []
        self.named: dict[str, Step] = {}  # what placeholders and routes refer to

        # Of a group: see `open_scope`
        self.opening: Job | None = None
        self.handed = Outcome("")  # what its owner was handed
        self.seed = ""
        self.trigger = ""  # changes when its owner is sent back to, or redone
        self.decided = False  # the failures inside it have been dealt with, and stand
        self.benched: list[Step] = []  # items that have lost a race, and run only if its winner now fails
        self.winner: Step | None = None
        self.admitted: set[Step] = set()  # the items that count against its owner's `max_parallel`
        self.in_line: deque[Step] = deque()  # those that wait for a place among them

        self.active: set[Step] = set()  # steps that run, are open, or are queued for a slot
        self.holders: dict[int, set[Step]] = {}  # by wave: the steps that later waves wait for
        self.held: list[Step] = []  # steps whose jobs wait for those
        self.senders: list[Step] = []  # failures that wait to go back
        self.obstacles: dict[Step, Step | None] = {}  # by target: what its round last had to wait for
        self.halted = False
        self.ending = ""  # see `ending_of`; "" while it is open

    @property
    def is_halted(self) -> bool:
        return self.halted or (self.owner is not None and self.owner.scope.is_halted)

    @property
    def is_current(self) -> bool:
        """False once its owner, or a group around that, has been taken back."""
        return self.owner is None or (self.owner.inner is self and self.owner.scope.is_current)

    @property
    def holds_items(self) -> bool:
        return self.owner is not None and self.owner.node.has_items


def owners_of(step: Step) -> list[Step]:
    """The groups that a step is inside, from the nearest out."""
    owner = step.scope.owner
    return [owner, *owners_of(owner)] if owner else []


def step_and_below(step: Step) -> dict[Step, None]:
    return reach([step], lambda other: other.dependents)


def steps_above(step: Step) -> dict[Step, None]:
    """All that a step needs, directly or not, and all that the groups around it need."""
    needs = (need for each in (step, *owners_of(step)) for need in each.needs)
    return reach(needs, lambda other: other.needs)


def awaited_by(step: Step) -> Sequence[Step]:
    """Its needs, and while one of those has a failure to be excused, the steps that may do so."""
    has_failure_above = any(need.blocked_by for need in step.needs)
    return [*step.needs, *step.after] if has_failure_above else step.needs


def steps_awaited_by(step: Step) -> dict[Step, None]:
    """All whose outcomes a step, or a group around it, depends on, directly or not."""
    return reach((other for each in (step, *owners_of(step)) for other in awaited_by(each)), awaited_by)


def steps_affected_by(step: Step) -> list[Step]:
    """The dependents whose outcomes depend on a step's. The others may be running, and are left alone."""
    return [other for other in step.dependents if step not in other.after or step in awaited_by(other)]


def steps_within(steps: Iterable[Step]) -> Iterator[Step]:
    """Some steps, each followed by all the steps inside it."""
    for step in steps:
        yield step
        if step.inner:
            yield from steps_within(step.inner.steps)


def has_lost_race(step: Step) -> bool:
    return any(each.scope.winner for each in (step, *owners_of(step)))


def add_nodes(scope: Scope, nodes: Iterable[Node], rows: Mapping[str, Row], by_waves: bool) -> None:
    prefix = f"{scope.owner.row.address}/" if scope.owner else ""
    named = scope.named
    for order, node in enumerate(nodes):
        step = named[node.id] = Step(node, scope, rows[prefix + node.id], order)
        step.needs = step.follow([named[name] for name in node.needs])
        step.sources = [named[name] for name in node.sources]
        step.after = step.follow([named[name] for name in node.after if name in named])
        if by_waves or (node.gate and not node.standby):
            scope.holders.setdefault(node.wave, set()).add(step)
        scope.steps.append(step)


def add_items(scope: Scope, owner: Step, items: Sequence[str]) -> None:
    node = item_node(owner.node)
    scope.named = owner.scope.named
    seen = Counter[str]()
    for order, item in enumerate(items):
        step = Step(node, scope, owner.row.children[order], order, item)
        seen[item] += 1
        step.item_key = digest(owner.item_key, item, seen[item])[:8]
        if JOIN_RULES[node.join].is_in_order and order:
            step.needs = step.follow(scope.steps[-1:])
            step.sources = step.needs if node.carries_code else ()
        scope.steps.append(step)


def item_node(node: Node) -> Node:
    """The node that each item of `node` runs. Routes to itself are the items' own; the others stay the group's."""
    item = Node(node.given)
    vars(item).update(vars(node))
    item.each = ""
    item.list_source = None
    item.conditions = ()
    item.inputs = ()
    item.out = ""
    item.standby = False
    item.excuses = False
    item.halts_graph = False
    item.wave = 0
    item.round_targets = frozenset()
    item.routes = {failure: target for failure, target in node.routes.items() if target in (node.id, WAIT)}
    return item


# ======================================================================================================================
# src/schedule/failures.py
#
# What follows a failure.
#
# `after_failure` is the one place that decides it, for a result of this session and for one from the journal alike.
# ======================================================================================================================

# How often an attempt may be cut short for each reason, and go on without spending one of its `retries`.
FREE_RETRIES: dict[str, float] = {
    Cut.LIMIT: math.inf,
    Cut.LOGIN: math.inf,  # the next agent takes over; with none, the node is parked
    Cut.MESSAGE: math.inf,
    Cut.SESSION: 2,
    Cut.STALL: 3,
    Cut.FIELDS: 1,
    Cut.PORT: 1,
}


def after_failure(step: Step, result: Result) -> Sequel:
    """What follows an attempt that has failed, or was cut short."""
    node = step.node
    if result.cut and result.cuts.get(result.cut, 1) <= FREE_RETRIES.get(result.cut, 0):
        return Sequel(Then.RETRY, is_free=True)
    if result.status is Status.STOPPED:
        return Sequel(Then.FAIL)
    if is_plain_failure(node, result) and result.attempt <= node.retries:
        pause = min(0.25 * 2 ** min(result.attempt - 1, 6), 15.0)
        return Sequel(Then.RETRY, at=result.time + pause)

    sequel = follow_route(step, result, route_name(node, result))
    if sequel.limit:
        second = follow_route(step, result, node.routes.get("limit"))
        sequel = second._replace(limit=sequel.limit)
    if node.has_items and not result.refused and (sequel.target is step or sequel.then is Then.PARK):
        return Sequel(Then.FAIL, limit=sequel.limit)  # its items have taken that route already
    return sequel


def has_own_route(node: Node, result: Result) -> bool:
    """Whether `on` names a failure's exit code. Of the codes that geng chooses, only these three mean anything."""
    return result.exit in node.routes and (not result.refused or result.exit in (TIMED_OUT, CANNOT_RUN, NOT_FOUND))


def is_plain_failure(node: Node, result: Result) -> bool:
    """Whether a failure is one that `retries` are for."""
    if result.name or node.is_group or has_own_route(node, result):
        return False
    return result.exit not in (CANNOT_RUN, NOT_FOUND)


def route_name(node: Node, result: Result) -> str | None:
    """The value in `on` that a failure matches."""
    if result.name in OWN_FAILURES:
        return node.routes.get(result.name)
    if has_own_route(node, result):
        return node.routes[result.exit]
    if result.name or result.exit in (CANNOT_RUN, NOT_FOUND):
        return None
    return node.routes.get("fail")


def route_target(step: Step, name: str | None) -> Step | None:
    """None for @wait, for @goal, and for a node that --only has left out."""
    return step if name == step.node.id else step.scope.named.get(name or "")


def follow_route(step: Step, result: Result, name: str | None) -> Sequel:
    if name == WAIT:
        return Sequel(Then.PARK)
    if name == GOAL and result.goal:
        return Sequel(Then.NEW_GOAL)
    target = route_target(step, name)
    if target is None:
        return Sequel(Then.FAIL)
    goes_back = target.node.wave <= step.node.wave
    if goes_back and (limit := limit_reached(step, result, target)):
        return Sequel(Then.FAIL, limit=limit)
    return Sequel(Then.ROUTE, target)


def limit_reached(step: Step, result: Result, target: Step) -> str:
    """Why a failure may not be sent back to its target again, or ""."""
    row = target.row
    if row.rounds >= target.node.max_rounds:
        return f"`{row.address}` has had {row.rounds} round(s), its max_rounds"
    before = row.sent[-1]["signatures"].get(step.row.address) if row.rounds and row.sent else None
    if before and before == result.signature:
        return f"a round of `{row.address}` changed no code, and the failure is the same"
    return ""


def exits_to_route(step: Step, state: State) -> list[int]:
    """An exit in both `on` and `ok_exit` is routed once, and then stands as an objection. These have yet to be."""
    codes = [code for code in step.node.ok_codes if code in step.node.routes]
    return [code for code in codes if may_route_once(step, code, state)]


def may_route_once(step: Step, code: int, state: State) -> bool:
    own = {result.job for result in step.row.jobs if result.status is Status.FAIL and result.exit == code}
    target = route_target(step, step.node.routes[code])
    if target is None or target.node.wave > step.node.wave:
        return not own
    was_sent = any(number in own for sent in target.row.sent for number in sent["senders"])
    return not was_sent and target.row.rounds < target.node.max_rounds


def why_try_again(step: Step, result: Result, state: State) -> str:
    """Why a failure whose key still matches is tried again, or "" if it stands.

    On resume an accident is tried again, unless it was on its way along a route. A verdict stands.
    """
    if not step.node.carries_code and has_group_opened_since(step, result):
        return "the checkout may have changed"
    if result.job > state.jobs_before:
        return ""
    sequel = after_failure(step, result)
    outer_routes = routes_of_owners(step, result) if sequel.then is Then.FAIL else []
    if sequel.then is Then.PARK or WAIT in outer_routes:
        return "it was parked"
    if (sequel.then is Then.NEW_GOAL or GOAL in outer_routes) and result.job <= state.goal_job:
        return "the goal changed"
    is_on_its_way = sequel.then is not Then.FAIL and not step.row.final
    if result.name not in ACCIDENTS or sequel.limit or is_on_its_way or step.scope.decided:
        return ""
    return "it failed"


def has_group_opened_since(step: Step, result: Result) -> bool:
    opened = step.scope.owner.row.opened if step.scope.owner else None
    return opened is not None and result.job < opened["job"]


def routes_of_owners(step: Step, result: Result) -> list[str | None]:
    """Where each group around a step sends a failure of this name."""
    return [owner.node.routes.get(owner.scope.graph.exits.get(result.name, result.name)) for owner in owners_of(step)]


def rest_after(result: Result, earlier: Rest | None) -> Rest:
    """How long an agent rests after a limit: until the time that it gave, or else for a pause that grows."""
    since = earlier.since if earlier else result.time
    if earlier and result.time < earlier.until:  # this call was in flight when the rest began
        return earlier._replace(until=max(earlier.until, result.retry_at))
    times = earlier.times + 1 if earlier else 1
    pause = min(5.0 * 2 ** min(times - 1, 10), 900.0)
    until = result.retry_at if result.retry_at > result.time else result.time + pause
    return Rest(until, since, times, result.note)


# ======================================================================================================================
# src/schedule/endings.py
#
# How a scope with nothing left to do has ended, and what became of the steps in it that have no pass.
# ======================================================================================================================

def is_contest(node: Node) -> bool:
    """Whether a node is a list that passes though some of its items fail."""
    return node.has_items and JOIN_RULES[node.join].is_enough is not None


def unexplained_steps(scope: Scope) -> Iterator[tuple[Step, Status, str]]:
    """The status and note of each step whose own result does not tell how it ended.

    Skips are told only when their scope ends, since a round may take them back.
    """
    excused = NOBODY.union(*{step.outcome.excused for step in scope.steps if step.outcome})
    halters = [step for step in scope.steps if step.is_unrouted and step.node.halts_graph]
    for step in scope.steps:
        if not step.passed and (found := explain_step(step, excused, halters)):
            yield step, *found


def explain_step(step: Step, excused: frozenset[Step], halters: Sequence[Step]) -> tuple[Status, str] | None:
    blockers = step.blocked_by - excused
    if step in excused and (step.result or not blockers):
        return Status.EXCUSED, ""
    has_failed = step.failed or step.row.status is Status.FAIL  # the second, if its retry never started
    if has_lost_race(step) and not has_failed:
        return Status.DISCARDED, ""
    if has_failed or step.waits:
        return None
    culprits = [other for other in blockers or step.blocked_by if not other.waits] or halters
    if culprits:
        names = (other.row.address for other in sorted(culprits, key=lambda other: other.order))
        return Status.SKIP, "blocked by " + listing(names, 3)
    return None if step.row.status is Status.STOPPED else (Status.PENDING, "")


def is_open_end(step: Step) -> bool:
    return not step.passed and step.row.status is not Status.EXCUSED


def has_work_left(scope: Scope, is_cut_short: bool) -> bool:
    """Whether a step has not settled, or a round has not been taken."""
    if is_cut_short and scope.senders:
        return True
    return any(is_open_end(step) and not step.outcome for step in scope.steps)


def ending_of(scope: Scope, is_cut_short: bool) -> str:
    """How a scope with nothing left to do has ended: ok, waiting, failed, or unfinished if it was stopped."""
    is_enough = JOIN_RULES[scope.owner.node.join].is_enough if scope.owner and scope.holds_items else None
    open_ends = [step for step in scope.steps if is_open_end(step)]
    if scope.winner or not open_ends:
        return "ok"
    if not is_enough and any(step.is_unrouted for step in open_ends):
        return "failed"
    if any(step.waits for step in open_ends):
        return "waiting"
    if has_work_left(scope, is_cut_short):
        return "unfinished"
    total = len(scope.steps)
    return "ok" if is_enough and is_enough(total - len(open_ends), total) else "failed"


def session_ending(top: Scope, ending: str, stopped: str, stopped_why: str) -> tuple[str, list[str]]:
    """A reason, and lines that tell it. `ending` is the top scope's, and `stopped` why nothing new could start."""
    if ending == "ok" and stopped != "error":
        return "ok" if len(top.steps) == len(top.graph.nodes) else "partial", []
    why = [stopped_why] if stopped else []
    if top.halted:
        why.append(halt_line(top))
    if stopped:
        return stopped, why
    if ending == "unfinished" and not top.halted:
        return "interrupted", why
    return "waiting" if ending == "waiting" else "failed", why


def halt_line(scope: Scope) -> str:
    gates = [step for step in scope.steps if step.node.gate and step.blocked_by]
    names = [step.node.id for step in gates if step.failed] or [f"{step.node.id} (skipped)" for step in gates]
    return "halted: gate node(s) failed: " + listing(names or ["(skipped)"])


# ======================================================================================================================
# src/schedule/keys.py
#
# What a result depends on.
#
# A result stands while its *key* is the one that its node would get now. Resume, rounds, expired approvals and stale
# gates are all a key that no longer matches. The key names the exact results above, so that a node which runs again
# reaches its dependents.
#
# An agent in a worktree has a second key, its *content*, which names only what the agent can see. Its success also
# stands while that does.
# ======================================================================================================================

POLICY_KEYS = ("writes", "must_change")


class Key(NamedTuple):
    """Four hashes, kept apart so that geng can say what has changed."""

    recipe: str  # what the spec says about the process
    policy: str  # what the process may change, and what becomes of that
    upstream: str  # the results and the code that it consumes
    trigger: str  # a round, a redo, a failure sent forward to it, its `inputs`

    def __str__(self) -> str:
        return ".".join(self)


def parse_key(text: str) -> Key:
    """A key from an older format is read as one that matches nothing."""
    parts = text.split(".")
    return Key(*parts) if len(parts) == len(Key._fields) else Key("", "", "", "")


def is_keyed_on_content(node: Node) -> bool:
    return node.is_paid and node.carries_code and not node.is_group


def recipe_of(node: Node, variables: Mapping[str, str]) -> str:
    """A hash of all that the spec says about a node's process. Which of its agents answers is no part of it."""
    keys = {name: value for name, value in node.ingredients() if name not in POLICY_KEYS}
    if "prompt" in keys:
        keys["prompt"] = node.prompt.strip()
    return digest(
        keys,
        {name: variables[name] for name in node.names if name in variables},
        node.program and [node.program.ingredients(), node.program.paths.ingredients()],
        node.launcher and node.launcher.ingredients(),
        node.has_items and [node.each, node.join],
        node.carries_code,
        node.skill_text,
        dict(node.verdicts),
        node.ok_codes,
        inherited_goal(node, variables),
    )


def inherited_goal(node: Node, variables: Mapping[str, str]) -> str:
    """The goal that a sub-graph with no prompt gets, if anything in it asks for one."""
    if not node.inner or "prompt" in node.given or not any("goal" in inner.names for inner in node.inner.walk()):
        return ""
    return variables.get("goal") or node.inner.vars["goal"]


def policy_of(node: Node, setup: str) -> str:
    """`setup` is a hash of how worktrees are prepared, which is part of what a gate's pass says."""
    if not node.carries_code:
        return ""
    return digest(node.writes, node.must_change, node.role.value, node.is_check and not node.is_paid and setup)


def upstream_of(step: Step, codes: Sequence[Code]) -> str:
    """An item in a worktree knows the item before it only by its commit."""
    commits = [code.work.commit for code in codes]
    if step.item is not None:
        return digest(step.scope.seed, step.item, commits or [need.settled.id for need in step.needs])
    return digest(step.scope.seed, [need.settled.id for need in step.needs], commits, list_of_a_check(step))


def list_of_a_check(step: Step) -> str:
    """A check keeps its id when it prints a new list, and a check of each item must not miss one."""
    if not (step.node.list_source and step.node.is_check):
        return ""
    author = step.scope.named[step.node.list_source[0]]
    return author.result.sha if author.node.is_check and author.result else ""


def placeholder_contents(step: Step) -> dict[str, object]:
    """What stands behind each placeholder that names a need."""
    contents: dict[str, object] = {}
    for name, (need, part) in step.node.refs.items():
        outcome = step.scope.named[need].settled
        if part in CODE_PARTS:
            contents[name] = [code.work.commit for code in outcome.codes]
        elif outcome.result:
            contents[name] = value_behind(outcome.result, part)
    return contents


def value_behind(result: Result, part: str) -> object:
    if part.startswith("."):
        return result.fields.get(part[1:])
    if part == "failed":
        return result.failed
    return result.exit if part == "exit" else result.sha


def seen_by_agent(step: Step, codes: Sequence[Code]) -> str:
    """A hash of the files and the text that an agent in a worktree is given."""
    trees = [code.work.tree or code.work.commit for code in codes]
    return digest(trees, placeholder_contents(step), step.item, step.scope.trigger)


def basis_of(step: Step, handed: Outcome) -> str:
    """What a round to a step builds on. Its repairs are dropped when this changes."""
    return seen_by_agent(step, handed.codes) if is_keyed_on_content(step.node) else handed.upstream


def seed_of(step: Step, key: Key) -> str:
    """What the results inside a group stand on. For items that is what their prompt names, and not the list."""
    node = step.node
    if not node.has_items:
        return digest(key.upstream, key.trigger)
    seed = [step.scope.seed, key.trigger, placeholder_contents(step)]
    if node.carries_code:
        return digest(seed)
    # In the checkout no commit tells what was done to the code, so the results above the list's author have to.
    author = step.scope.named[node.list_source[0]] if node.list_source else None
    others = [need.settled.id for need in step.needs if need is not author]
    while author and author.node.agent == HUMAN and len(author.needs) == 1:
        author = author.needs[0]
    return digest(seed, others, author and author.settled.upstream)


def is_verdict(node: Node, result: Result) -> bool:
    """Whether a result is about some code. Inside a gate, one that has written code is work."""
    return node.is_check and (node.gate or not result.changed)


def result_id(job: Job, result: Result) -> str:
    """What dependents know a result by.

    That is its job's number, except where doing the job again must leave the dependents standing: checking a gate
    again, starting a service again, or passing code on.
    """
    if job.task in (Task.IDLE, Task.ADOPT, Task.JOIN):
        return digest(job.key, result.status, result.exit)
    if result.status in PASSED and job.task is Task.RUN and (is_verdict(job.node, result) or job.node.teardown):
        return digest(job.key, result.exit)
    return str(result.job)


# ======================================================================================================================
# src/schedule/merges.py
#
# Which commit a step starts from.
#
# Git makes merges, in MERGE jobs, and the journal keeps them. So here a merge is only looked up. When one is not known
# yet, `MergeNeeded` is raised, and the step is looked at again once that job is done.
# ======================================================================================================================

class MergeNeeded(Exception):
    def __init__(self, commits: tuple[str, ...]) -> None:
        super().__init__(commits)
        self.commits = commits


def merged(codes: Sequence[Code], state: State) -> tuple[Code, Sequence[str]]:
    """One code with the work of all, and the files in which they conflict."""
    if not codes:
        return NO_CODE, ()
    if len(codes) == 1 and codes[0].tree:
        return codes[0], ()
    commits = tuple(dict.fromkeys(code.commit for code in codes))
    if commits not in state.merges:
        raise MergeNeeded(commits)
    merge = state.merges[commits]
    return Code(merge.commit, merge.tree, newest_base(codes, state)), merge.conflicts


def newest_base(codes: Sequence[Code], state: State) -> str:
    bases = {code.base for code in codes}
    return next((base for base in reversed(state.bases) if base in bases), codes[0].base)


def on_present_base(code: Code, state: State) -> tuple[Code, Sequence[str]]:
    """What a gate judges: if the base has moved, a trial merge of the work with the new one."""
    base = state.bases[-1]
    if code.base == base:
        return code, ()
    trial, conflicts = merged([code.work, Code(base, "", base)], state)
    return trial._replace(before_trial=code.work), conflicts


def base_under(step: Step, given: Code, state: State) -> str:
    """The commit that a step's work is measured from: in a sub-graph, the code that the sub-graph was given."""
    scope = step.scope
    while scope.owner and scope.holds_items:
        scope = scope.owner.scope
    start = scope.base
    if not (scope.owner and start.commit):
        return given.base or (state.bases[0] if state.bases else "")
    if given.base in ("", start.base):
        return start.commit
    on_newer_base, conflicts = merged([start.work, Code(given.base, "", given.base)], state)
    return start.commit if conflicts else on_newer_base.commit


def written_code(job: Job, commit: str, tree: str) -> Code:
    """What a job that has written a commit passes on. Doing the same again leaves what was built on it standing."""
    last = job.last_pass
    given = job.given
    if last is None or not last.commit:
        return Code(commit, tree, given.base)
    if (last.given, last.tree) == (given.commit, tree):
        return last.code
    is_repeated_on_new_base = last.key == job.key and last.base != given.base
    if is_repeated_on_new_base and (job.node.gate or job.node.teardown):
        return Code(commit, tree, given.base, last.code.work)
    return Code(commit, tree, given.base)


# ======================================================================================================================
# src/schedule/outcomes.py
#
# What travels down the graph: code, failures and excuses.
#
# A failure *blocks* all below it. A blocked step is skipped, unless the failures that block it are all routed and one
# is sent to it.
# ======================================================================================================================

def handed_to(step: Step, state: State) -> Outcome:
    """What a step's needs hand to it, now that they are settled. It is also the step's outcome if it is skipped."""
    outer = step.scope.handed
    waited_for = [other.settled for other in (*step.needs, *step.after)]
    excused = union(outcome.excused for outcome in waited_for)
    blocked_by = union(need.blocked_by for need in step.needs)
    if excused:
        blocked_by -= excused
    senders = sorted((other for other in blocked_by if other.target is step), key=lambda other: other.order)
    changes = next((each.checkout_changes for each in (outer, *waited_for) if each.checkout_changes), "")

    codes: Sequence[Code] = ()
    givers: Sequence[Outcome] = ()
    if step.node.carries_code:
        givers = [source.settled for source in step.sources] or [outer._replace(codes=[step.scope.base])]
        codes = to_merge([code for giver in givers for code in giver.codes], state)
    upstream = upstream_of(step, codes)
    return Outcome(
        upstream,
        codes=codes,
        blocked_by=blocked_by,
        excused=excused,
        senders=senders,
        checkout_changes=changes,
        must_differ_from=frozenset[str]().union(*(giver.must_differ_from for giver in givers)),
        above=replays_of(givers) if len(codes) == 1 else (),
        id=upstream,
    )


def union(sets: Iterable[frozenset[Step]]) -> frozenset[Step]:
    """Along a chain every step shares one set, so that a failure above 10,000 steps is not copied for each."""
    distinct = {id(each): each for each in sets if each}
    return next(iter(distinct.values())) if len(distinct) == 1 else NOBODY.union(*distinct.values())


def to_merge(codes: Sequence[Code], state: State) -> list[Code]:
    """The different codes among some, and the commits that a person has put on their merge.

    A trial merge with a newer base is passed on only as long as nothing else joins it.
    """
    by_work: dict[str, Code] = {}
    for code in codes:
        if code.before_trial or code.work.commit not in by_work:
            by_work[code.work.commit] = code
    if len(by_work) <= 1:
        return list(by_work.values())
    manual = [each.code for each in state.manual.values() if joins_in(each.merge_of, by_work, state)]
    return [*reversed(manual), *(code.work for code in by_work.values())]


def joins_in(merge_of: Collection[str], inputs: Iterable[str], state: State) -> bool:
    """Whether a commit by hand on one merge belongs in another. An input counts though a person has built on it."""
    present = reach(inputs, lambda commit: [state.manual[commit].before] if commit in state.manual else [])
    return bool(merge_of) and all(commit in present for commit in merge_of)


def replays_of(outcomes: Iterable[Outcome]) -> list[Replay]:
    return list({replay.id: replay for outcome in outcomes for replay in outcome.above}.values())


def is_skipped(handed: Outcome) -> bool:
    if not handed.blocked_by:
        return False
    return not (handed.senders and all(other.target for other in handed.blocked_by))


def waiting(step: Step, handed: Outcome) -> Outcome:
    return handed._replace(blocked_by=handed.blocked_by | {step}, waits=True)


def conclude(step: Step, handed: Outcome, job: Job, result: Result) -> Outcome:
    """The outcome of a step whose result stands."""
    outcome = handed._replace(
        id=result_id(job, result),
        job=job,
        result=result,
        checkout_changes=handed.checkout_changes or result.checkout_changes,
    )
    if result.commit or result.given:
        outcome = with_code(outcome, job, result)
    if result.status is Status.WAITING:
        return waiting(step, outcome)
    if result.status not in PASSED:
        sequel = after_failure(step, result)
        blocked_by = handed.blocked_by | {step}
        return outcome._replace(blocked_by=blocked_by, sequel=sequel, waits=sequel.then is Then.PARK)
    if step.node.excuses and handed.senders:
        excused = handed.excused | excused_by(step, handed.senders)
        return outcome._replace(excused=excused, blocked_by=handed.blocked_by - excused)
    return outcome


def with_code(outcome: Outcome, job: Job, result: Result) -> Outcome:
    above = [] if result.changed or result.code.work.commit != job.given.work.commit else list(outcome.above)
    if job.task is Task.RUN and result.leaves_files and not (result.changed or job.node.teardown):
        above.append(Replay(digest(job.address, job.key), job._replace(above=())))
    must_differ_from = outcome.must_differ_from
    if job.node.must_change and job.task is not Task.IDLE:
        must_differ_from |= {job.base}
    return outcome._replace(codes=[result.code], above=above, must_differ_from=must_differ_from)


def excused_by(step: Step, direct_senders: Sequence[Step]) -> frozenset[Step]:
    """The senders, and the steps skipped since, that a step's success stands in for: none, if one is a check."""
    senders = frozenset(reach(direct_senders, lambda sender: sender.settled.senders if sender.node.excuses else ()))
    between = reach(step.needs, lambda other: other.needs if other.blocked_by & senders else ())
    skipped = [other for other in between if never_ran(other) and other.blocked_by & senders]
    inside = reach(senders, lambda other: other.inner.steps if other.inner and other.failed else ())
    if any(must_not_be_skipped(other) for other in [*skipped, *filter(never_ran, inside)]):
        return NOBODY
    return senders.union(skipped)


def never_ran(step: Step) -> bool:
    return step.result is None and not step.waits


def must_not_be_skipped(step: Step) -> bool:
    """Whether a step is, or holds, a gate or an approval."""
    if step.node.standby:
        return False
    inner = step.node.inner.walk() if step.node.inner else ()
    return any(node.gate or node.agent == HUMAN for node in (step.node, *inner))


# ======================================================================================================================
# src/schedule/groups.py
#
# Lists of items and sub-graphs: opening one, and joining its steps into one result.
#
# What each kind of `join` means is in journal/joins.py. The worker's part is in runner/joining.py.
# ======================================================================================================================

def open_scope(step: Step, handed: Outcome, job: Job, opened: Event, state: State, by_waves: bool) -> Scope:
    """The scope inside a group, whose `open` event stands."""
    node = step.node
    if node.inner and not node.has_items:
        scope = Scope(node.inner, job.given, {**node.inner.vars, "goal": opened["goal"]}, step)
        add_nodes(scope, node.inner.nodes.values(), state.rows, by_waves)
    else:
        scope = Scope(step.scope.graph, job.given, step.scope.vars, step)
        add_items(scope, step, opened["items"])
    scope.opening = job
    scope.handed = handed
    scope.seed = opened["seed"]
    scope.trigger = digest(step.scope.trigger, parse_key(job.key).trigger)
    scope.decided = is_decided(step, job) or step.scope.decided

    last = step.row.result
    if node.has_items and JOIN_RULES[node.join].is_race and scope.decided and last and last.winner:
        scope.benched = [item for item in scope.steps if item.order + 1 != last.winner]
        scope.steps = [item for item in scope.steps if item.order + 1 == last.winner]
    return scope


def is_decided(group: Step, opening: Job) -> bool:
    """Whether the failures inside a group have been dealt with: it passed without them, or they took a route."""
    last = group.row.result
    if not last or group.row.final or parse_key(last.key).recipe != digest(opening.key):
        return False
    if last.status is not Status.FAIL:
        return bool(last.winner or last.failed)
    sequel = after_failure(group, last)
    return sequel.then in (Then.ROUTE, Then.NEW_GOAL) or bool(sequel.limit and sequel.then is not Then.PARK)


# Joining


def plan_join(scope: Scope, opening: Job, state: State) -> Job:
    """The job that ends a group, whose scope has ended as "ok" or "failed"."""
    counted = [scope.winner] if scope.winner else scope.steps
    outcomes = [step.outcome for step in counted if step.outcome]
    limits = [outcome.sequel.limit for outcome in outcomes if outcome.sequel]
    codes = []
    if scope.ending == "failed":
        joining = join_failures(scope, opening)
    else:
        joining = Joining(parts=parts_of(scope), ending=successful_ending(scope))
    parts = parts_with_code(opening.node, joining.parts)
    if opening.node.carries_code and not (scope.holds_items and opening.node.competes):
        codes = to_merge([part.result.code for part in parts], state)
    code, conflicts = merged(codes, state)

    ids = [outcome.id for outcome in outcomes]
    key = Key(digest(opening.key), digest(opening.node.score), digest(ids, limits), digest(code.work.commit))
    manual = {commit: each.before for commit, each in state.manual.items()}
    joining = joining._replace(code=code if codes else opening.given, manual=manual)
    job = opening._replace(task=Task.JOIN, key=str(key), joining=joining)
    if conflicts:
        refusal = {"name": "conflict", "note": f"the code of its items does not merge, in {listing(conflicts)}"}
        return job._replace(task=Task.REFUSE, refusal=refusal, given=code, conflicts=conflicts)
    return job


def parts_of(scope: Scope) -> list[Part]:
    if scope.holds_items:
        steps = [step for step in ([scope.winner] if scope.winner else scope.steps) if step.passed]
    else:
        steps = [stand_in(scope.named[scope.graph.last])]
    return [as_part(step) for step in steps if step.result]


def as_part(step: Step) -> Part:
    outcome = step.settled
    assert outcome.result and outcome.job
    return Part(step.order + 1, outcome.result, outcome.job)


def stand_in(step: Step) -> Step:
    """A step that passed, or the one that excused it."""
    return stand_in(step.target) if step.failed and step.target else step


def successful_ending(scope: Scope) -> dict[str, Any]:
    if not scope.steps:
        return {"status": Status.IDLE, "note": "its list is empty"}
    changes = (step.outcome.checkout_changes for step in scope.steps if step.outcome)
    ending: dict[str, Any] = {"checkout_changes": next(filter(None, changes), "")}
    if scope.owner and is_contest(scope.owner.node) and not scope.owner.node.competes:
        ending["failed"] = [step.item for step in scope.steps if not step.passed]
    return ending


def join_failures(scope: Scope, opening: Job) -> Joining:
    """A group fails as the gravest failure inside it did."""
    failed = [step for step in scope.steps if step.failed and step.row.status is not Status.EXCUSED]
    culprits = [step for step in failed if step.goes_back or not (step.target and step.target.failed)]
    culprits = culprits or failed  # each was handed on to a step that failed too, and was excused
    gravest = max(culprits, key=lambda step: gravity(step, opening))
    ending = failed_ending(gravest, opening, len(failed))
    parts = [as_part(gravest)] if ending["status"] is Status.OK else []
    return Joining(parts=parts, culprits=[as_part(step).result for step in culprits], ending=ending)


def name_for_group(step: Step, opening: Job) -> str:
    """The name under which a step's failure reaches its group; "" makes it a plain failure."""
    node = opening.node
    name = "limit" if step.sequel and step.sequel.limit else as_part(step).result.name
    if node.declared_in.exits.get(name, name) in node.routes:
        return name
    if is_contest(opening.node) or (name == "limit" and "fail" in node.routes):
        return ""
    return name


def gravity(step: Step, opening: Job) -> tuple[bool, bool, bool, int]:
    """A failure that would go back must not hide a veto or an escalation."""
    node, graph = opening.node, opening.node.declared_in
    name = name_for_group(step, opening)
    target = graph.nodes.get(node.routes.get(graph.exits.get(name, name) or "fail", ""))
    is_final_inside = not step.goes_back
    is_final_outside = target is None or target.wave > node.wave
    is_earlier = -step.order
    return is_final_inside, is_final_outside, bool(name), is_earlier


def failed_ending(culprit: Step, opening: Job, failures: int) -> dict[str, Any]:
    """The exit of an item, or of a sub-graph's last node, is the group's own. `ok_exit` may accept the latter."""
    node, graph = opening.node, opening.node.declared_in
    result = as_part(culprit).result
    limit = culprit.sequel.limit if culprit.sequel else ""
    is_last = not node.has_items and culprit.node.id == culprit.scope.graph.last
    speaks_for_group = is_last or (node.has_items and not is_contest(opening.node))
    is_own_exit = speaks_for_group and not (result.refused or result.name or limit)

    name = name_for_group(culprit, opening)
    code = graph.exits.get(name, result.exit)
    if is_own_exit:
        name = graph.exit_name(code)
    refused = not (is_own_exit or name in graph.exits)
    is_accepted = is_last and not refused and failures == 1 and code in node.ok_codes and code not in opening.to_route
    note = failure_note(culprit, opening, limit or result.note, failures)
    status = Status.OK if is_accepted else Status.FAIL
    return {"status": status, "exit": code, "name": name, "note": note, "refused": refused}


def failure_note(culprit: Step, opening: Job, detail: str, failures: int) -> str:
    note = f"{culprit.row.address} failed with {exit_label(as_part(culprit).result)}"
    if is_contest(opening.node):
        note = f"all {failures} {'candidate' if opening.node.competes else 'item'}(s) failed: {note}"
    return f"{note}: {detail}" if detail else note


def counted_parts(job: Job, result: Result) -> Sequence[Part]:
    """The parts whose code a group's result passes on."""
    return parts_with_code(job.node, [part for part in job.joining.parts if result.winner in (0, part.place)])


def parts_with_code(node: Node, parts: Sequence[Part]) -> Sequence[Part]:
    """The last item of a chain holds the code of all."""
    return parts[-1:] if JOIN_RULES[node.join].is_in_order else parts


def conclude_group(outcome: Outcome, scope: Scope, job: Job, result: Result) -> Outcome:
    """Add to a group's outcome what only the steps inside it know."""
    places = {part.place for part in counted_parts(job, result)}
    inside = [step.settled for step in scope.steps if step.order + 1 in places]
    work = result.code.work.commit
    on_same_commit = [each for each in inside if each.codes and each.codes[0].work.commit == work]
    must_differ_from = outcome.must_differ_from.union(*(each.must_differ_from for each in inside))
    outcome = outcome._replace(above=replays_of([outcome, *on_same_commit]), must_differ_from=must_differ_from)
    if result.winner:  # whatever becomes of the losers
        return outcome._replace(id=digest(parse_key(job.key).recipe, [each.id for each in inside]))
    return outcome


# ======================================================================================================================
# src/schedule/rounds.py
#
# Sending work back: when a round is taken, and how long its repairs hold.
#
# A round is taken early only if nothing elsewhere could change it. Any other waits until its whole scope is still. So
# timing, and the number of slots, decide nothing.
# ======================================================================================================================

# When a round is due


def choose_round(scope: Scope) -> Step | None:
    """The target whose round is due. Inner loops that concern nobody else go first; then the most upstream wins."""
    targets = sorted({sender.target for sender in scope.senders if sender.target}, key=lambda step: step.order)
    for target in reversed(targets):
        obstacle = scope.obstacles.get(target)
        if obstacle is target or (obstacle and not obstacle.outcome):
            continue
        scope.obstacles[target] = find_obstacle(target)
        if scope.obstacles[target] is None:
            return target
    return None if scope.active else first_not_cancelled(targets)


def first_not_cancelled(targets: list[Step]) -> Step | None:
    cancelled = {target for target in targets if is_cancelled(step_and_below(target))}
    for target in targets:
        joins_cancelled = any(step.goes_back and step.target in cancelled for step in step_and_below(target))
        if target not in cancelled and not joins_cancelled:
            return target
    return None


def is_cancelled(region: Collection[Step]) -> bool:
    """Whether some steps hold a failure that a round must not wash out: it is unrouted, parked or escalated."""
    excused = NOBODY.union(*(step.outcome.excused for step in region if step.outcome))
    for step in region:
        is_handed_on = step.target is not None and step.target.failed
        if step.failed and not (step.goes_back or step in excused or is_handed_on):
            return True
    return False


def find_obstacle(target: Step) -> Step | None:
    """A step that has to settle before a round, or `target` itself if the round has to wait for the whole scope."""
    region = step_and_below(target)
    senders = [step for step in region if step.goes_back]
    stuck = reach(senders, lambda step: [other for other in step.dependents if step in other.needs])
    awaited = possible_targets(target.scope)
    unfinished = [step for step in region if not step.outcome and may_still_run(step, stuck, awaited)]
    if unfinished:
        return max(unfinished, key=likely_last)
    leaves_region = any(sender.target not in region for sender in senders)
    if leaves_region or is_entangled(target, region, stuck) or is_cancelled(region):
        return target
    return None


def possible_targets(scope: Scope) -> set[str]:
    """The nodes that another node may yet send work to."""
    undecided = [step for step in scope.steps if not step.outcome or step.failed]
    return {name for step in undecided for name in step.node.routes.values() if name != step.node.id}


def may_still_run(step: Step, stuck: Collection[Step], awaited: Collection[str]) -> bool:
    return is_under_way(step) or step not in stuck or step.node.id in awaited


def is_under_way(step: Step) -> bool:
    return step.job is not None or step in step.scope.active


def likely_last(step: Step) -> tuple[bool, float, int]:
    """Waiting for the step that settles last saves looking at the region again after each of the others."""
    return is_under_way(step), -step.rank, step.order


def is_entangled(target: Step, region: Collection[Step], stuck: Collection[Step]) -> bool:
    """Whether a step below a target has run on the work of another loop, or is held up by a failure elsewhere."""
    names = {step.node.id for step in region} | target.node.round_targets
    for step in region:
        if step.result or step.waits:
            if not step.node.round_targets <= names:
                return True
        elif step not in stuck and any(other not in region for other in step.blocked_by):
            return True
    return False


# What a round is


def round_fields(target: Step, handed: Outcome) -> dict[str, Any]:
    """The `round` event for a target. `handed` is what its needs hand to it."""
    senders = sorted((step for step in step_and_below(target) if step.goes_back), key=lambda step: step.order)
    failures = {step.row.address: step.result for step in senders if step.result}
    start = []
    holders = [target]
    if target.node.role is Role.WRITER:  # repairs stack
        start = [(result.given, result.base) for result in failures.values() if result.given]
        start += [(code.commit, code.base) for code in target.settled.codes]
        holders = senders
    elif earlier := round_for(target, basis_of(target, handed)):  # it may have been given a person's commit
        start = [(commit, base) for commit, base in earlier["start"]]
    return {
        "node": target.row.address,
        "senders": [result.job for result in failures.values()],
        "signatures": {address: result.signature for address, result in failures.items()},
        "briefs": [f"{address} failed with {exit_label(each)}: {each.brief}" for address, each in failures.items()],
        "start": list(dict.fromkeys(start)),
        **round_binding(target, handed, holders),
    }


def round_binding(target: Step, handed: Outcome, holders: Iterable[Step]) -> dict[str, Any]:
    """What a round holds by. `holders` are the steps whose code it takes up. A standby's repairs outlive its prompt."""
    authors = [] if target.item is not None else authors_above(holders)
    return {
        "basis": basis_of(target, handed),
        "upstream": handed.upstream,
        "recipe": "" if target.node.standby else recipe_of(target.node, target.scope.vars),
        "built_on": {author.node.id: assignment_of(author) for author in authors if author is not target},
    }


def is_author(node: Node) -> bool:
    """Whether a node does the work itself, and neither judges nor repairs it."""
    if node.standby or node.gate or node.verdicts:
        return False
    return node.role is Role.WRITER or (node.is_paid and node.role is Role.CHECKOUT)


def authors_above(steps: Iterable[Step]) -> list[Step]:
    """The authors at or above some steps, and the agents that their prompts quote, such as a planner."""
    authors = [step for step in reach(steps, lambda step: step.needs) if is_author(step.node)]

    def quoted_by(step: Step) -> list[Step]:
        needs = [step.scope.named[need] for need, _ in step.node.refs.values()]
        return [need for need in needs if need.node.agent and not need.node.verdicts]

    return list(reach(authors, quoted_by))


def assignment_of(step: Step) -> str:
    """A hash that changes when a person has a step start over: by a new prompt, or by --redo."""
    inner = step.node.inner.walk() if step.node.inner else ()
    return digest(
        recipe_of(step.node, step.scope.vars),
        [recipe_of(node, node.declared_in.vars) for node in inner if is_author(node)],
        sum(row.redone for row in flatten([step.row])),
    )


# How long it holds


def is_withdrawn(step: Step) -> bool:
    """Whether work that a step's rounds have built on starts over. Its repairs would bring that work back."""
    for sent in step.row.sent:
        if sent.get("recipe") and sent["recipe"] != recipe_of(step.node, step.scope.vars):
            return True
        for name, assignment in sent.get("built_on", {}).items():
            if name not in step.scope.graph.nodes:
                return True
            author = step.scope.named.get(name)  # --only may have left it out
            if author and assignment_of(author) != assignment:
                return True
    return False


def round_for(step: Step, basis: str) -> Event | None:
    """The latest round sent to a step, unless its needs have handed it something else since."""
    if step.row.sent and step.row.sent[-1].get("basis") == basis:
        return step.row.sent[-1]
    return None


def renewed_binding(step: Step, handed: Outcome) -> dict[str, Any]:
    """A round holds while the results above its target are the same, or while what those show it is.

    If only one has changed, as when a gate is checked again and prints other times, it is bound to both anew.
    """
    if not step.row.sent:
        return {}
    sent = step.row.sent[-1]
    present = {"basis": basis_of(step, handed), "upstream": handed.upstream}
    same = [name for name, value in present.items() if sent.get(name) == value]
    return present if len(same) == 1 else {}


def is_rework(sent: Event) -> bool:
    return bool(sent["event"] == "rework")


def is_manual_commit(sent: Event) -> bool:
    return not sent["senders"] and not is_rework(sent)


def rework_on_present_base(step: Step, state: State) -> dict[str, Any]:
    """The fields that make a rework start in the merge with the base, as that is when the rework is first taken up."""
    sent = step.row.sent[-1] if step.row.sent else None
    if not (sent and is_rework(sent) and sent["start"]) or "base" in sent:
        return {}
    base = state.bases[-1]
    holds_base = any(its_base == base for _, its_base in sent["start"])
    return {"base": base, "start": sent["start"] if holds_base else [*sent["start"], [base, base]]}


def earlier_rounds(step: Step) -> list[str]:
    """A line on each failure of the rounds before the latest."""
    rounds = [sent for sent in step.row.sent[:-1] if sent["senders"]]
    lines = [f"- round {number}: {brief}" for number, sent in enumerate(rounds, 1) for brief in sent["briefs"]]
    return lines[-10:]


# ======================================================================================================================
# src/schedule/old_keys.py
#
# Carrying the results and rounds of journal format 1 over to today's keys.
#
# Format 1 hashed other things, in another way, so none of its keys matches. One of its results still stands if its recipe
# hashes as it did then, and if it is newer than all that it consumes. It then gets today's key, by a `reuse` event.
# ======================================================================================================================

def is_old_key(key: str) -> bool:
    return key.count(".") == 2


def old_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def old_recipe(step: Step, program: Agent | None) -> str:
    node = step.node
    parts: list[object] = [node.ingredients()]
    if node.names:
        parts.append(sorted((name, step.scope.vars[name]) for name in node.names if name in step.scope.vars))
    if program:
        parts += [program.ingredients(), program.paths.ingredients()]
    if node.has_items:
        parts += [node.each, node.join]
    if node.launcher:
        parts.append(node.launcher.ingredients())
    if node.carries_code:
        parts += [node.role.value, node.sources]
    if node.skill_text or node.verdicts or list(node.ok_codes) != [0]:
        parts += [node.skill_text, sorted(node.verdicts.items()), list(node.ok_codes)]
    return old_digest(*parts)


def has_old_recipe(step: Step, key: str) -> bool:
    """A shipped agent's command may have changed since; its table then keeps the old one."""
    program = step.node.program
    programs = [program, program.format_1] if program and program.format_1 else [program]
    return any(key.startswith(old_recipe(step, each)) for each in programs)


def consumed_by(step: Step) -> list[Step]:
    """The steps whose new result would make a step's own run again."""
    consumed: list[Step] = []
    for each in (step, *owners_of(step)):
        if each is step or not each.node.has_items:
            consumed += each.needs
        else:
            consumed += [each.scope.named[need] for need in quoted_needs(each.node)]
    return consumed


def quoted_needs(node: Node) -> list[str]:
    """The needs of a list that its items stand on."""
    if node.carries_code:
        return [*node.sources, *(need for need, _ in node.refs.values())]
    return [need for need in node.needs if need != node.each]


def is_newer(job: int, step: Step) -> bool:
    """Whether a job came after all that a step consumes, and after the rounds of the groups around it."""
    rounds = [owner.row.sent[-1]["job"] for owner in owners_of(step) if owner.row.sent]
    return all(job >= number for number in [*rounds, *(other.row.since for other in consumed_by(step))])


def rebound_round(step: Step, handed: Outcome) -> dict[str, Any]:
    """Today's binding for a step's latest round, if format 1 stored that and it still holds."""
    if not step.row.sent or "basis" in step.row.sent[-1]:
        return {}
    sent = step.row.sent[-1]
    has_same_task = step.node.standby or not sent["senders"] or has_old_recipe(step, sent["key"])
    return round_binding(step, handed, [step]) if has_same_task and is_newer(sent["job"], step) else {}


def carried_over(step: Step, job: Job, result: Result) -> dict[str, Any]:
    """The fields that a result gets today, if format 1 stored it and it stands."""
    if not is_old_key(result.key) or not is_newer(result.job, step):
        return {}
    sent = round_for(step, job.basis)
    if sent and sent["job"] > result.job:
        return {}
    if not old_result_fits(step, job, result, has_lost_round=bool(step.row.sent) and not sent):
        return {}
    fields: dict[str, Any] = {"key": job.key, "basis": job.basis, "content": job.content}
    if job.content and result.status is Status.OK:
        fields |= {"answered": result.job, "own_exit": result.exit}
    # A gate in a worktree names its base as it always has. One in the checkout is checked again, unless it is paid.
    if step.node.is_paid or not job.about:
        fields["about"] = job.about
    return fields | {"checkout": ""}


def old_result_fits(step: Step, job: Job, result: Result, has_lost_round: bool) -> bool:
    """Whether a result is of the kind of job that the step has now."""
    if job.task is Task.JOIN:
        inside = flatten(step.row.children)
        fails_as_before = bool(job.joining.culprits) and result.status is job.joining.ending["status"] is Status.FAIL
        return (fails_as_before or bool(step.row.last_pass)) and all(row.since <= result.job for row in inside)
    if result.status is Status.IDLE or job.task is Task.IDLE:
        return result.status is Status.IDLE and job.task is Task.IDLE
    if has_lost_round and step.row.sent[-1]["job"] > step.row.since:
        return False
    if is_verdict(step.node, result) and not result.changed and result.tree != job.given.tree:
        return step.node.is_paid or job.about != result.about  # the latter is checked again all the same
    return job.task is Task.ADOPT or has_old_recipe(step, result.key)


# ======================================================================================================================
# src/schedule/planning.py
#
# The job that a step has to do, unless a result already stands for it.
# ======================================================================================================================

MOST_TASKS_TOLD = 3  # to a fixer, of the writers above it


def plan_job(step: Step, handed: Outcome, state: State, setup: str) -> Job:
    """`handed` is what the step's needs hand to it, and `setup` a hash of how worktrees are prepared."""
    basis = basis_of(step, handed)
    sent = round_for(step, basis)
    cause = cause_of(step, handed, sent, state)
    task, note = choose_task(step, sent, cause)
    key = key_of(step, task, handed, sent, setup)
    job = Job(
        task,
        step.row.address,
        step.node,
        key=str(key),
        basis=basis,
        last_pass=step.row.last_pass,
        vars=step.scope.vars,
        needs=needs_of(step, handed),
        item=step.item,
        item_key=step.item_key,
        cause=cause,
        earlier_rounds=earlier_rounds(step) if sent else (),
        round=step.row.rounds,
        note=note,
    )
    job = with_given(job, step, handed, sent, state)
    if refusal := find_refusal(job, handed, sent):
        return job._replace(task=Task.REFUSE, refusal=refusal)
    if task is Task.RUN:
        return with_process(job, step, handed, key, sent, state)
    if task is Task.ASK:
        return job._replace(asking=asking_of(step))
    if task is Task.OPEN:
        return job._replace(seed=seed_of(step, key))
    return job


def cause_of(step: Step, handed: Outcome, sent: Event | None, state: State) -> Sequence[Result]:
    """The failures that were sent to a step. What was sent to a list is sent to each item."""
    cause = [state.results[number] for number in sent["senders"]] if sent else []
    cause += [sender.result for sender in handed.senders if sender.result]
    if step.item is not None and step.scope.opening and not cause:
        return step.scope.opening.cause
    return cause


def choose_task(step: Step, sent: Event | None, cause: Sequence[Result]) -> tuple[Task, str]:
    """What kind of job a step gets, and a note if it is idle for a reason worth telling."""
    node = step.node
    if sent and is_manual_commit(sent) and takes_commit_as_it_is(step, cause):
        return Task.ADOPT, ""
    if node.standby and not cause and not (sent and is_rework(sent)):
        return Task.IDLE, ""
    for condition in node.conditions:
        result = step.scope.named[condition.need].result
        if not (result and condition_holds(condition, result.fields)):
            return Task.IDLE, f"its `when` does not hold for {condition.need}.{condition.field}"
    if node.is_group:
        return Task.OPEN, ""
    return Task.ASK if node.agent == HUMAN else Task.RUN, ""


def takes_commit_as_it_is(step: Step, cause: Sequence[Result]) -> bool:
    """Whether a person's commit is a step's result. If not, it starts from that, as a check or a service must."""
    node = step.node
    was_sent_to = bool(cause) and step.item is None  # an item's cause may be that of its list
    may_hold_checks = node.is_check or (node.is_group and not node.standby)
    return node.role is Role.WRITER and not (was_sent_to or may_hold_checks or node.teardown)


def key_of(step: Step, task: Task, handed: Outcome, sent: Event | None, setup: str) -> Key:
    node = step.node
    round_number = sent["job"] if sent else 0
    if task is Task.IDLE:
        return Key("idle", node.role.value, handed.upstream, digest(round_number))
    senders = [sender.settled.id for sender in handed.senders]
    trigger = digest(round_number, step.row.redone, senders, step.inputs)
    return Key(recipe_of(node, step.scope.vars), policy_of(node, setup), handed.upstream, trigger)


def needs_of(step: Step, handed: Outcome) -> dict[str, Need]:
    needs = {}
    for name in step.node.needs:
        need = step.scope.named[name]
        is_excused = not need.passed and need.blocked_by <= handed.excused
        needs[name] = Need(need.row.address, need.result, need.settled.codes, is_excused, need.node.agent == HUMAN)
    return needs


def with_given(job: Job, step: Step, handed: Outcome, sent: Event | None, state: State) -> Job:
    """Add the code that a job starts from."""
    codes = handed.codes
    if codes and sent and sent["start"]:
        codes = [Code(commit, "", base) for commit, base in sent["start"]]
    given, conflicts = merged(codes, state)
    about = ""
    if job.task is Task.RUN and step.node.is_check:
        about = judged_on(step, state)
        if codes and about and not conflicts:
            given, conflicts = on_present_base(given, state)
    base = base_under(step, given, state)
    must_differ_from = sorted(handed.must_differ_from | ({base} if step.node.must_change else set()))
    return job._replace(given=given, base=base, conflicts=conflicts, about=about, must_differ_from=must_differ_from)


def judged_on(step: Step, state: State) -> str:
    """What a check has to be done again for, apart from its key. A moved base pays for no agent again."""
    node = step.node
    if node.carries_code:
        return "" if node.is_paid else state.bases[-1]
    edits = 0 if node.inputs else state.edits
    return digest(edits, [owner.inner.handed.upstream for owner in owners_of(step) if owner.inner])


def starts_in_conflict(job: Job, sent: Event | None) -> bool:
    """A node that is sent a conflict, or a rework, starts in the merge though that holds markers."""
    return any(result.name == "conflict" for result in job.cause) or (sent is not None and is_rework(sent))


def find_refusal(job: Job, handed: Outcome, sent: Event | None) -> dict[str, str]:
    """Why a job fails before it starts, if it does."""
    if job.conflicts and not starts_in_conflict(job, sent):
        return {"name": "conflict", "note": f"the code that it needs does not merge, in {listing(job.conflicts)}"}
    if job.task is Task.RUN and job.node.leaves_checkout and handed.checkout_changes:
        remedy = "which a worktree would leave behind; set isolate = true there"
        return {"name": "denied", "note": f"{handed.checkout_changes}, {remedy}"}
    return {}


def with_process(job: Job, step: Step, handed: Outcome, key: Key, sent: Event | None, state: State) -> Job:
    """Add what only a RUN job needs."""
    node = step.node
    conflicts = [*job.conflicts, *(path for result in job.cause for path in result.conflicts)]
    content = ""
    task = digest(key.recipe, key.upstream, step.row.redone)
    if is_keyed_on_content(node):
        task = digest(key.recipe, seen_by_agent(step, [job.given]), step.row.redone, step.inputs)
        failures = [(sender.result.sha, sender.result.signature) for sender in handed.senders if sender.result]
        content = digest(task, sent and sent["job"], failures, "base" in node.names and job.given.work.base)
    return job._replace(
        content=content,
        has_met_must_change=bool(sent and sent.get("had_passed")),
        conflicts=list(dict.fromkeys(conflicts)),
        above=() if node.is_paid or (sent and sent["start"]) else handed.above,
        ignored=ignored_by_gates(step) if job.cause else (),
        to_route=exits_to_route(step, state),
        is_watched=any(each.node.watched for each in (step, *owners_of(step))),
        call=call_of(step, task, sent, bool(job.cause or sent), state),
    )


def ignored_by_gates(step: Step) -> list[str]:
    """The files that git ignores, which a step or the agents above it have written."""
    results = [other.result for other in steps_within(steps_above(step)) if other.node.is_paid]
    results.append(step.row.last_pass)
    return sorted({path for result in results if result for path in result.ignored})


def call_of(step: Step, task: str, sent: Event | None, is_repair: bool, state: State) -> Call:
    node = step.node
    continued = step.scope.named.get(node.continues)
    continues = continued.result if continued else None
    if sent and is_rework(sent):
        continues = state.results[sent["continues"]]
    return Call(
        task=task,
        cut_short=attempts_cut_short(step, task),
        continues=continues,
        messages=tuple(step.row.messages),
        repairs=work_to_repair(step) if is_repair and node.is_paid and node.standby else (),
    )


def attempts_cut_short(step: Step, task: str) -> list[Result]:
    """The attempts at a task since the node last had its say, the latest first."""
    found = []
    for result in reversed(step.row.jobs):
        if result.task != task or (result.began and not result.cut):
            break
        if result.began:
            found.append(result)
    return found


def work_to_repair(step: Step) -> list[Result]:
    """The results of the nearest agents above that did the work, whose tasks a fixer has to know; earliest first."""
    results = [other.result for other in steps_above(step) if other.result and wrote_the_work(other.node)]
    done = [result for result in results if result.status is Status.OK]
    with_code = [result for result in done if result.commit]
    return list(reversed(with_code[:MOST_TASKS_TOLD])) or done[:1]


def wrote_the_work(node: Node) -> bool:
    return node.is_paid and node.role is not Role.JUDGE and not (node.standby or node.verdicts or node.is_group)


def asking_of(step: Step) -> Asking:
    above = steps_above(step)
    results = [other.result for other in above if other.result]
    return Asking(
        answer=step.row.answer,
        earlier=step.row.result,
        objections=objections(other.row for other in above),
        edits=sorted(result.job for result in results if result.checkout_changes),
    )


# ======================================================================================================================
# src/schedule/assessing.py
#
# The one question that the schedule asks of a step whose needs are settled: what now?
#
# `assess` is pure. It reads the step and the state, and answers with one of:
#
# - an `Outcome`: the step is skipped, or a result stands for it;
# - a `Job` to do;
# - an `Entry`: the step is a group, and the steps inside it are to be looked at;
# - a `Note` for the journal;
# - None: someone has stopped it, and it stays unfinished.
#
# After a job, an entry or a note, the step is assessed again. So a fresh result and one from an earlier session go the
# same way.
# ======================================================================================================================

class Entry(NamedTuple):
    handed: Outcome
    job: Job
    opened: Event


class Note(NamedTuple):
    kind: str
    fields: dict[str, Any]


Decision = Outcome | Job | Entry | Note | None


def assess(step: Step, state: State, setup: str) -> Decision:
    """`setup` is a hash of how worktrees are prepared."""
    address = step.row.address
    if is_withdrawn(step):
        return Note("withdraw", {"node": address})
    handed = handed_to(step, state)
    if is_skipped(handed):
        return handed
    if step.node.inputs and step.inputs is None:
        return Job(Task.HASH, address, step.node)
    if fields := rebound_round(step, handed) or renewed_binding(step, handed) or rework_on_present_base(step, state):
        return Note("rebind", {"node": address, "fields": fields})
    try:
        job = plan_job(step, handed, state, setup)
        if job.task is Task.OPEN:
            return assess_group(step, handed, job._replace(to_route=exits_to_route(step, state)), state)
    except MergeNeeded as needed:
        return Job(Task.MERGE, address, step.node, merge=needed.commits)
    return assess_job(step, handed, job, state)


def assess_group(step: Step, handed: Outcome, opening: Job, state: State) -> Decision:
    opened, scope = step.row.opened, step.inner
    if not opened or opened["key"] != opening.key:
        return assess_job(step, handed, opening, state)
    if scope is None:
        return Entry(handed, opening, opened)
    if scope.ending == "unfinished":
        return None
    if scope.ending == "waiting":
        return waiting(step, handed)
    job = plan_join(scope, opening, state)
    decision = assess_job(step, handed, job, state)
    if isinstance(decision, Outcome) and decision.result:
        return conclude_group(decision, scope, job, decision.result)
    return decision


def assess_job(step: Step, handed: Outcome, job: Job, state: State) -> Decision:
    """Take the result that stands for a job, or else ask for the job."""
    result = step.row.result
    if result and (changes := carried_over(step, job, result)):
        return reuse(step, result, changes)
    why = why_run(step, job, state)
    if why or not result:
        return with_reply(step, job._replace(why=why))
    if result.status in PASSED:
        code = code_to_pass_on(job, result)
        if code.commit and code != result.code:
            return reuse(step, result, code_fields(code))
    elif result.status is not Status.WAITING:
        sequel = after_failure(step, result)
        if sequel.then is Then.RETRY:
            return next_attempt(job, result, sequel.at, sequel.is_free)
        if result.status is Status.STOPPED:
            return None
    return conclude(step, handed, job, result)


def reuse(step: Step, result: Result, changes: dict[str, Any]) -> Note:
    return Note("reuse", {"node": step.row.address, "of": result.job, **changes})


def next_attempt(job: Job, last: Result, at: float, is_free: bool) -> Job:
    job = job._replace(why="it gets another attempt", not_before=at)
    if is_free:
        return job._replace(attempt=last.attempt, cuts=last.cuts, alone=last.cut == Cut.PORT)
    return job._replace(attempt=last.attempt + 1)


def why_run(step: Step, job: Job, state: State) -> str:
    """Why a job has to run, or "" if the latest result stands for it."""
    result = step.row.result
    if result is None:
        return "it was asked for again" if step.row.redone else "it has no result"
    if result.key != job.key:
        return what_changed(job, result)
    is_from_this_session = result.job > state.jobs_before
    if result.about != job.about and is_verdict(step.node, result):
        return "the base moved" if step.node.carries_code else "the checkout changed"
    if not is_from_this_session and has_outdated_checkout(step, result, state):
        return "the checkout changed"
    if result.status is Status.WAITING and (is_answered(step.row) or not is_from_this_session):
        return "it waits for an answer"
    if result.status is Status.STOPPED and not is_from_this_session:
        return "it was interrupted"
    return why_try_again(step, result, state) if result.status is Status.FAIL else ""


def what_changed(job: Job, result: Result) -> str:
    new, old = parse_key(job.key), parse_key(result.key)
    if (new.recipe, new.policy) != (old.recipe, old.policy):
        return "its recipe changed"
    if new.upstream != old.upstream:
        return "a need has a new result"
    return "its inputs changed" if job.node.inputs else "it has a new cause"


def has_outdated_checkout(step: Step, result: Result, state: State) -> bool:
    """No gate comes after a last one, so it has to have seen the checkout as it is, whoever has changed it."""
    if not (step.node.is_last_gate and result.checkout):
        return False
    return bool(result.checkout != state.session.get("checkout"))


def with_reply(step: Step, job: Job) -> Job | Note:
    """An agent is not paid for a reply that it has given to the same content.

    If that passed, it counts again. If it was never judged, or under another `writes`, only geng's part is done.
    """
    last = step.row.result
    if last and last.status is Status.STOPPED and last.key == job.key:
        job = job._replace(attempt=last.attempt, cuts=last.cuts)
    reply = step.row.replies.get(job.content)
    if reply is None:
        return job
    has_same_policy = parse_key(reply.key).policy == parse_key(job.key).policy
    if reply.status is Status.OK and has_same_policy:
        return reuse(step, reply, {"key": job.key, "basis": job.basis})
    if reply.name == "denied" and has_same_policy:
        return job
    return job._replace(call=job.call._replace(reply=reply))


def code_to_pass_on(job: Job, result: Result) -> Code:
    """A pass that wrote nothing hands on what it is given now, such as a gate's trial merge above it."""
    if job.task is Task.JOIN and job.joining.parts:
        codes = {part.result.code for part in counted_parts(job, result)}
        return codes.pop() if len(codes) == 1 else result.code
    return result.code if result.changed else job.given


# ======================================================================================================================
# src/schedule/news.py
#
# What the schedule has to tell the console. The runner hands these over, and neither side reads the other's state.
# ======================================================================================================================

class News(NamedTuple):
    """Something that has happened to a node.

    `word` is a `Status`, or one of these: start; cached, for a pass from an earlier session or of the same content;
    retry, for a failure that gets another attempt; again, for an attempt that was cut short and goes on at no cost in
    retries; and round.
    """

    word: str
    address: str
    node: Node  # for an item, the node that it runs
    wave: int  # of the top node that it is in, from 0
    result: Result | None = None
    route: str = ""  # where its failure goes: an address, "@wait" or "@goal"
    note: str = ""  # the limit that a failure has met; or, with no result, the rest of the line


class Progress(NamedTuple):
    done: int
    total: int
    seconds_left: float  # by earlier runs; 0 if those tell nothing


def route_text(step: Step) -> str:
    if step.target:
        return step.target.row.address
    return {Then.PARK: WAIT, Then.NEW_GOAL: GOAL}.get(step.sequel.then, "") if step.sequel else ""


# ======================================================================================================================
# src/schedule/slots.py
#
# The jobs that wait for a slot, and which agent each is to call.
#
# A job is looked at once as its turn comes. If it cannot start then, it shares a line with those that wait for the same
# things, and only the first of each line is looked at again. So a pass does not take longer as more jobs wait.
# ======================================================================================================================

READ_ONLY = "_ro"  # ends the name of an agent's twin


class Ticket(NamedTuple):
    """A job's place in line. The longest path to the end of the run goes first."""

    priority: float
    order: int
    serial: int
    step: Step
    job: Job


class Lines:
    def __init__(self) -> None:
        self.new: list[Ticket] = []
        self.lines: dict[Hashable, list[Ticket]] = {}
        self.serial = 0

    def add(self, step: Step, job: Job) -> None:
        self.serial += 1
        heapq.heappush(self.new, Ticket(-step.rank, step.order, self.serial, step, job))

    def in_order(self) -> Iterator[Ticket]:
        """The tickets that are worth a look: the new ones, and the first of each line."""
        firsts = deque(self.firsts())
        while self.new or firsts:
            if firsts and (not self.new or firsts[0] < self.new[0]):
                yield firsts.popleft()
                continue
            ticket = heapq.heappop(self.new)
            if ticket.step.job is ticket.job:
                name = ticket.serial if waits_by_itself(ticket.job) else shared_line(ticket.job)
                heapq.heappush(self.lines.setdefault(name, []), ticket)
                yield ticket

    def firsts(self) -> list[Ticket]:
        """The first of each line, in order. A ticket whose step has another job by now is thrown away."""
        for name, line in list(self.lines.items()):
            while line and line[0].step.job is not line[0].job:
                heapq.heappop(line)
            if not line:
                del self.lines[name]
        return sorted(line[0] for line in self.lines.values())


def waits_by_itself(job: Job) -> bool:
    """Whether a job may be held up by something that holds up no other: a time, or the folder of a conversation."""
    call = job.call
    return bool(job.not_before or job.alone or call.cut_short or call.continues or call.reply)


def shared_line(job: Job) -> Hashable:
    """What a job may have to wait for: its locks, and the end of a limit."""
    node = job.node
    return tuple(node.lock), node.agents if node.is_paid else node.id


def swapped(name: str, swaps: Mapping[str, str]) -> str:
    """An agent's name after `--agent OLD=NEW`. With no OLD, which is "" here, every agent is swapped."""
    plain = name.removesuffix(READ_ONLY)
    if name in swaps:
        return swaps[name]
    new = swaps.get(plain) or swaps.get("")
    return new + name.removeprefix(plain) if new else name


def agents_of(node: Node, swaps: Mapping[str, str]) -> list[str]:
    """The agents that may do a node's job, in order. A command has one, with no name."""
    if not node.is_paid:
        return [node.agent]
    return list(dict.fromkeys(swapped(name, swaps) for name in node.agents))


def account_of(node: Node, agent: str) -> str:
    """Whose limit a call counts against. A command can meet one too, and then rests by itself."""
    return agent.removesuffix(READ_ONLY) if node.is_paid else f"the node {node.id}"


class Unavailable(NamedTuple):
    """None of a job's agents can be called now."""

    until: float  # when the first of them can; 0 if that is too far off, or needs a person
    note: str


def choose_agent(job: Job, state: State, swaps: Mapping[str, str], max_wait: float, until: float) -> Call | Unavailable:
    """The call to the first of a job's agents that is available. No paid one is called after the time `until`."""
    names = agents_of(job.node, swaps)
    if job.call.reply:
        return call_to(names[0], job, state)
    last_start = until if job.node.is_paid else math.inf
    if state.time >= last_start:
        return Unavailable(0, "the time or the budget for agents is up")

    ends = []
    notes = []
    for name in names:
        account = account_of(job.node, name)
        rest = state.rests.get(account)
        if account in state.unusable:
            notes.append(state.unusable[account])
        elif not rest or rest.until <= state.time:
            return call_to(name, job, state)
        elif rest.until >= last_start:
            notes.append(f"{account} rests until after the time for agents is up: {rest.note}")
        elif rest.until - max(rest.since, state.session["time"]) > max_wait:
            notes.append(f"{account} rests for longer than `max_wait`: {rest.note}")
        else:
            ends.append(Unavailable(rest.until, f"{account} rests: {rest.note}"))
    return min(ends) if ends else Unavailable(0, "; ".join(notes))


def call_to(name: str, job: Job, state: State) -> Call:
    conversation = find_conversation(name, job)
    return job.call._replace(
        name=name,
        program=job.node.declared_in.agents.get(name),
        account=account_of(job.node, name),
        conversation=conversation,
        usage_so_far=state.totals.get(conversation.session, {}) if conversation else {},
    )


def find_conversation(agent: str, job: Job) -> Result | None:
    """The latest call whose conversation an agent can go on with: one of its own, in the same kind of place."""
    for result in (*job.call.cut_short, job.call.continues):
        if result is None or result.agent.removesuffix(READ_ONLY) != agent.removesuffix(READ_ONLY):
            continue
        if result.cut == Cut.SESSION:
            return None
        if result.session and bool(result.folder) == job.node.carries_code:
            return result
    return None


# ======================================================================================================================
# src/schedule/agenda.py
#
# Which steps are due, which are settled, and which have a job to be started.
#
# The agenda works like a spreadsheet. Each step is assessed once its needs are settled, and settling it makes its
# dependents due. A round or an answer takes back the outcomes below a step, and the same rule then tells which of those
# have to run again. It knows nothing of slots, budgets, agents or the clock: schedule.py adds those.
# ======================================================================================================================

class Options(NamedTuple):
    """How a session is to be run."""

    slots: int = 4
    waves: bool = False
    budget: Mapping[str, float] = {}
    only: Collection[str] = ()  # with all that they need; empty for the whole graph
    durations: Mapping[str, float] = {}  # by address, from earlier runs
    swaps: Mapping[str, str] = {}  # see `swapped`
    setup: str = ""  # a hash of how worktrees are prepared
    until: float = 0.0  # no paid agent starts after this time; 0 for none


class Agenda:
    def __init__(self, graph: Graph, state: State, options: Options) -> None:
        self.state = state
        self.options = options
        self.has_services = any(node.teardown for node in graph.walk())
        self.stopped = ""  # why nothing new starts anywhere
        self.stopped_why = ""

        self.due: deque[Step] = deque()  # steps to assess
        self.lack_services: deque[Step] = deque()  # steps that have to run, below a service that is down
        self.changed: dict[Scope, None] = {}  # scopes that may have a round due, or be over
        self.quick: deque[tuple[Step, Job]] = deque()  # jobs that need no slot
        self.lines = Lines()
        self.running: dict[int, tuple[Step, Job]] = {}  # by number

        # For the runner to take away
        self.news: list[News] = []
        self.branches: dict[str, str] = {}  # by address: the commit that its branch is to point at
        self.unwanted: list[int] = []  # running jobs to stop
        self.untold: set[int] = set()  # jobs that have ended, and have not been in the news

        base = state.bases[0] if state.bases else ""
        self.top = Scope(graph, Code(base, "", base), graph.vars)
        nodes = [node for node in graph.nodes.values() if not options.only or node.id in options.only]
        add_nodes(self.top, nodes, state.rows, options.waves)
        self.begin(self.top)

    def begin(self, scope: Scope) -> None:
        beyond = max((step.rank for step in scope.owner.dependents), default=0.0) if scope.owner else 0.0
        for step in reversed(scope.steps):
            after = max((other.rank for other in step.dependents), default=beyond)
            step.rank = after + self.options.durations.get(step.row.address, 0.01)
        self.due += [step for step in scope.steps if not step.unsettled]
        self.changed[scope] = None

    def tell(self, word: str, step: Step, result: Result | None = None, route: str = "", note: str = "") -> None:
        top = (step, *owners_of(step))[-1]
        self.news.append(News(word, step.row.address, step.node, top.node.wave, result, route, note))

    def mark(self, step: Step, status: Status, note: str) -> None:
        if step.row.status is not status or step.row.note != note:
            self.state.record("mark", node=step.row.address, status=status, note=note)

    # Assessing steps

    def catch_up(self) -> None:
        """Work out all that follows from the state without a job."""
        while self.due or self.lack_services or self.changed:
            if self.due:
                self.consider(self.due.popleft())
            elif self.lack_services:  # only now is it known whether a failure that stands has halted their scope
                self.restart_services(self.lack_services.popleft())
            else:
                self.review(self.changed.popitem()[0])

    def consider(self, step: Step) -> None:
        is_busy = step.job is not None or (step.inner is not None and not step.inner.ending)
        if step.outcome or step.unsettled or is_busy or not step.scope.is_current or not admit_item(step):
            return
        decision = assess(step, self.state, self.options.setup)
        if isinstance(decision, Note):
            self.state.record(decision.kind, **decision.fields)
            self.due.appendleft(step)
        elif isinstance(decision, Entry):
            step.scope.active.add(step)
            step.inner = open_scope(step, *decision, self.state, self.options.waves)
            self.begin(step.inner)
        elif isinstance(decision, Job):
            self.tell_of_last_attempt(step, "retry" if decision.not_before else "again")
            self.enqueue(step, decision)
        elif decision:
            self.settle(step, decision)
        else:
            self.tell_of_last_attempt(step, Status.STOPPED)

    def tell_of_last_attempt(self, step: Step, word: str) -> None:
        result = step.row.result
        if result and result.job in self.untold:
            self.untold.remove(result.job)
            self.tell(word, step, result)

    def settle(self, step: Step, outcome: Outcome) -> None:
        scope = step.scope
        step.outcome = outcome
        for dependent in step.dependents:
            dependent.unsettled -= 1
            if not dependent.unsettled:
                self.due.append(dependent)
        self.changed[scope] = None
        if outcome.result:
            self.announce(step, outcome.result)
            self.act_on_result(step, outcome.result)
        elif outcome.waits and step.inner:
            self.mark(step, Status.WAITING, "")
        self.release_later_waves(step)
        scope.admitted.discard(step)
        if scope.in_line:
            self.due.append(scope.in_line.popleft())

    def announce(self, step: Step, result: Result) -> None:
        sequel = step.sequel
        status, note = result.status, result.note
        if sequel and sequel.then is Then.PARK:
            status = Status.PARKED
        elif sequel and sequel.limit:
            status, note = Status.LIMIT, sequel.limit
        self.mark(step, status, note)

        is_cached = result.status is Status.OK and result.job not in self.untold
        self.untold.discard(result.job)
        self.tell(
            "cached" if is_cached else result.status, step, result, route_text(step), sequel.limit if sequel else ""
        )

    def act_on_result(self, step: Step, result: Result) -> None:
        scope = step.scope
        if result.commit:
            self.branches[step.row.address] = result.commit
        if step.passed and step.item is not None and JOIN_RULES[step.node.join].is_race and not scope.winner:
            scope.winner = step
            self.halt(scope)
            self.unwanted += [job.number for other, job in self.running.values() if has_lost_race(other)]
        elif step.goes_back:
            scope.senders.append(step)
            scope.obstacles.clear()
        elif step.sequel and step.sequel.then is Then.NEW_GOAL:
            self.stop("goal_changed", f"goal_changed: `{step.row.address}` set a new goal")
        elif step.is_unrouted and step.node.halts_graph:
            self.halt(scope)

    def release_later_waves(self, step: Step) -> None:
        """A gate that waits for a person's answer has given no verdict yet."""
        scope = step.scope
        holders = scope.holders.get(step.node.wave)
        is_undecided = step.node.gate and any(other.waits and not other.sequel for other in step.blocked_by)
        if holders is None or is_undecided:
            return
        holders.discard(step)
        if not holders:
            del scope.holders[step.node.wave]
            held, scope.held = scope.held, []
            for other in held:
                if other.job and other not in scope.active:
                    self.enqueue(other, other.job)

    # Queueing jobs

    def enqueue(self, step: Step, job: Job) -> None:
        scope = step.scope
        step.job = None
        self.changed[scope] = None
        if not job.is_bookkeeping and (self.stopped or scope.is_halted):
            return
        if job.task is Task.RUN and self.services_down(step):
            self.lack_services.append(step)
            return
        step.job = job
        if not job.is_bookkeeping and step.node.wave > next(iter(scope.holders), step.node.wave):
            scope.held.append(step)
            return
        scope.active.add(step)
        if job.takes_slot:
            self.lines.add(step, job)
        else:
            self.quick.append((step, job))

    def services_down(self, step: Step) -> list[Step]:
        """The nodes above a step whose `teardown` has run."""
        if not self.has_services:
            return []
        above = steps_within(steps_awaited_by(step))
        return [other for other in above if other.row.torn_down and other.row.status is Status.OK]

    def restart_services(self, step: Step) -> None:
        """Taking a service back makes the steps below it due again, this one among them."""
        if step.scope.is_halted or not step.scope.is_current:
            return
        for service in self.services_down(step):
            self.state.record("void", node=service.row.address, why="lost")
            self.reopen(service)

    def dequeue(self, step: Step) -> None:
        step.job = None
        step.scope.active.discard(step)
        self.changed[step.scope] = None

    def drop_queued(self, scope: Scope) -> None:
        """Take back the jobs in a scope that have not started."""
        for step in [*scope.active, *scope.held]:
            if step.job and not (step.job.number or step.job.is_bookkeeping):
                self.dequeue(step)
            elif step.inner:
                self.drop_queued(step.inner)

    def halt(self, scope: Scope) -> None:
        """Nothing new starts in a scope, and what is running finishes."""
        scope.halted = True
        self.drop_queued(scope)

    def stop(self, reason: str, why: str) -> None:
        """Nothing new starts anywhere."""
        if not self.stopped or reason == "interrupted":
            self.stopped = reason
            self.stopped_why = why
        self.drop_queued(self.top)

    # Rounds, answers and the end of a scope

    def review(self, scope: Scope) -> None:
        if scope.ending or not scope.is_current:
            return
        is_cut_short = bool(self.stopped) or scope.is_halted
        if scope.senders and not is_cut_short and (target := choose_round(scope)):
            self.take_round(target)
        elif scope.active or not scope.owner:
            return
        elif scope.benched and not any(step.passed or not step.failed for step in scope.steps):
            scope.steps = sorted([*scope.steps, *scope.benched], key=lambda step: step.order)
            scope.benched = []
            scope.decided = False
            self.begin(scope)
        else:
            scope.ending = self.wind_up(scope)
            self.dequeue(scope.owner)
            self.due.append(scope.owner)

    def take_round(self, target: Step) -> None:
        fields = round_fields(target, handed_to(target, self.state))
        self.state.record("round", job=self.state.jobs + 1, **fields)
        count = f"{target.row.rounds}/{target.node.max_rounds}"
        self.tell("round", target, note=f"{count} from {listing(fields['signatures'])}")
        self.reopen(target)

    def reopen(self, target: Step) -> None:
        """Take back the outcomes of a step and all below it. If its scope is over, that means those of its group."""
        while target.scope.ending and target.scope.owner:
            target = target.scope.owner
        for step in reach([target], steps_affected_by):
            if step.outcome:
                for dependent in step.dependents:
                    dependent.unsettled += 1
            step.outcome = None
            step.inner = None
            step.inputs = None
            if not (step.job and step.job.number):
                self.dequeue(step)
        target.scope.senders = [step for step in target.scope.senders if step.goes_back]
        target.scope.obstacles.clear()
        self.due.append(target)

    def find_step(self, address: str) -> Step | None:
        return next((step for step in steps_within(self.top.steps) if step.row.address == address), None)

    def wind_up(self, scope: Scope) -> str:
        for step, status, note in unexplained_steps(scope):
            self.mark(step, status, note)
            if status is Status.DISCARDED and step.inner:
                self.wind_up(step.inner)
            if status is not Status.PENDING and not (scope.owner and has_lost_race(scope.owner)):
                self.tell(status, step, note=note)
        return ending_of(scope, bool(self.stopped) or scope.is_halted)


def admit_item(step: Step) -> bool:
    """Whether an item may go ahead under its list's `max_parallel`. If not, it gets in line."""
    scope = step.scope
    if step.item is None or not step.node.max_parallel or step in scope.admitted:
        return True
    if len(scope.admitted) >= step.node.max_parallel:
        scope.in_line.append(step)
        return False
    scope.admitted.add(step)
    return True


# ======================================================================================================================
# src/schedule/prompts.py
#
# What a job's placeholders stand for, and the text that an agent or a person is given.
# ======================================================================================================================

OBJECTIONS = "<!-- geng: objections so far; this comment is not part of the answer"
WHY_CUT_SHORT: dict[str, str] = {
    Cut.TIMEOUT: "it ran out of time",
    Cut.STALL: "it made no progress for a long time",
    Cut.LIMIT: "it met a usage limit",
    Cut.LOGIN: "its login failed",
    Cut.MESSAGE: "the user has a message",
}


class Facts(Protocol):
    """What placeholders need from the disk."""

    constants: dict[str, str]  # python, geng and graph_root
    no_file: str  # the path of an empty edge

    def text(self, result: Result) -> str: ...
    def path(self, result: Result) -> str: ...
    def branch(self, address: str) -> str: ...
    def ending(self, result: Result) -> str: ...


class Placeholders:
    """Gives the value of `{name}` for one job. `worktrees` has the folder of each need whose worktree it names."""

    def __init__(self, job: Job, facts: Facts, worktrees: Mapping[str, str]) -> None:
        self.job = job
        self.facts = facts
        self.worktrees = worktrees

    def __call__(self, name: str) -> str:
        job = self.job
        if name in job.node.refs:
            return self.part_of_need(*job.node.refs[name])
        if name == "item":
            return job.item or ""
        if name == "base":
            return job.base
        if name == "cause":
            return describe_cause(job, self.facts)
        return job.vars[name] if name in job.vars else self.facts.constants[name]

    def part_of_need(self, name: str, part: str) -> str:
        need = self.job.needs[name]
        if part == "branch":
            return self.facts.branch(need.address)
        if part == "worktree":
            return self.worktrees.get(name, "")
        if need.result is None:
            return self.facts.no_file if part == "path" else ""
        return self.part_of_result(name, need.result, part)

    def part_of_result(self, name: str, result: Result, part: str) -> str:
        match part:
            case "path":
                return self.facts.path(result)
            case "commit":
                return "" if result.bare else result.commit
            case "exit":
                return str(result.exit)
            case "failed":
                return "\n".join(result.failed)
            case "":
                if result.size > MAX_PROMPT_BYTES:
                    raise too_large(name)
                return self.facts.text(result)
        return field_text(result.fields.get(part.removeprefix(".")))


def failure_heading(result: Result) -> str:
    heading = f"{result.node} failed with {exit_label(result)}"
    return f"{heading}: {result.note}" if result.note else heading


def describe_cause(job: Job, facts: Facts) -> str:
    """`{cause}`: who sent the job here and the end of what they printed, then earlier rounds in brief."""
    parts = [f"{failure_heading(result)}\n{facts.ending(result)}".rstrip() for result in job.cause]
    if job.conflicts:
        parts.append(f"Resolve the conflict markers in: {listing(job.conflicts, 200)}")
    if job.ignored:
        parts.append(f"Git ignores these files, so they are in no commit and no gate sees them: {listing(job.ignored)}")
    if job.earlier_rounds:
        parts.append("\n".join(["Earlier rounds:", *job.earlier_rounds]))
    return "\n\n".join(parts)


def render_task(values: Placeholders, language: str = "") -> str:
    """The node's own prompt, with its skills."""
    node = values.job.node
    return node.skill_text + fill(parse_template(node.prompt, node.needs), values, language)


def render_prompt(values: Placeholders, agent: Agent, language: str, briefing: str) -> str:
    """All that an agent is given. An interpreter, whose prompt is code in some `language`, gets no words of geng's."""
    node = values.job.node
    parts = [render_task(values, language)]
    if not language:
        if briefing:
            parts.append(briefing)
        if node.fields:
            parts.append(fields_request(node.fields))
        if node.verdicts:
            choices = " or ".join(f"`VERDICT: {name}`" for name in node.verdicts)
            parts.append(f"End your reply with a line that holds nothing but {choices}.")
    text = "\n\n".join(parts)
    return f"{agent.preface}\n{text}" if agent.preface else text


def briefing_lines(job: Job, session: str, has_its_files: bool, repaired_tasks: list[str]) -> Iterator[str]:
    """What an agent must know besides its prompt. `session` is the conversation that it goes on in, if any."""
    call = job.call
    if repaired_tasks and not session:
        yield f"The work that you are repairing was done for this task:\n{repaired_tasks[0]}"
        yield from (f"Another agent then added to it, for this task:\n{task}" for task in repaired_tasks[1:])
    if call.cut_short and call.cut_short[0].cut == Cut.FIELDS:
        yield f"The last reply could not be used, since {call.cut_short[0].note}. The work itself may be done already."
    elif call.cut_short:
        why = WHY_CUT_SHORT.get(call.cut_short[0].cut, "it was interrupted")
        files = "The files are as it left them, so go on from there." if has_its_files else "Its changes are gone."
        yield f"An earlier attempt at this task was cut short, because {why}. {files}"
    if call.conversation and not session:
        yield "The earlier conversation about this work could not be continued."
    if job.conflicts and "cause" not in job.node.names:
        yield f"Other work has been merged in. Resolve the conflict markers in: {listing(job.conflicts, 200)}"
    for message in call.messages:
        yield f"A message from the user, which goes before the task where they differ:\n{message}"


def pose_question(values: Placeholders) -> tuple[str, str]:
    """What a person is asked, and the hash that binds their answer to it, to its files and to its code."""
    job = values.job
    results = {name: need.result for name, need in job.needs.items() if need.result}
    files = [results[name].sha for name, part in job.node.refs.values() if part == "path" and name in results]
    trees = [result.tree for result in results.values() if result.tree]

    # The same output gets a new path when it is made again, and the same code another worktree.
    steady_text = question_text(Placeholders(job, values.facts, {}))
    parts = (re.sub(r"\.\d+\.(out|err)\b", "", steady_text), files, job.given.tree, trees, list(job.asking.edits))
    earlier = job.asking.earlier
    was_asked_in_format_1 = earlier is not None and earlier.question == old_digest(*parts)
    return question_text(values), old_digest(*parts) if was_asked_in_format_1 else digest(*parts)


def question_text(values: Placeholders) -> str:
    text = render_task(values).rstrip("\n") + "\n"
    if objections := values.job.asking.objections:
        text += "\n".join(["", OBJECTIONS, *(line.replace("-->", "->") for line in objections), "-->\n"])
    return text


# ======================================================================================================================
# src/schedule/commands.py
#
# From a job to the argv and environment of its process.
# ======================================================================================================================

def render_run(run: str | Sequence[str], lookup: Lookup, shell: str) -> list[str]:
    """A `run`, `setup` or the like as an argv. `shell` is the language of the string form: "shell" or "cmd"."""
    if isinstance(run, str):
        code = fill(parse_template(run), lookup, shell)
        return ["sh", "-c", code] if shell == "shell" else ["cmd", "/d", "/s", "/c", code]
    code_in = find_code(run, lambda word: fill(parse_template(word), lookup))
    return [fill(parse_template(word), lookup, code_in.get(at, "")) for at, word in enumerate(run)]


class Variables:
    """An environment in the making, and the placeholders of the argv and `env` of agents and launchers."""

    def __init__(self, env: Mapping[str, str], values: Mapping[str, str], shell: str) -> None:
        self.env = dict(env)
        self.values = dict(values)
        self.ignores_case = shell == "cmd"

    def __call__(self, name: str) -> str:
        if name.startswith("env."):
            name = "env." + self.spelling(name.removeprefix("env."))
        return variable(self.values, self.env, name)

    def spelling(self, name: str) -> str:
        return name.upper() if self.ignores_case else name

    def apply(self, setting: Mapping[str, str | bool]) -> None:
        """Set and unset variables as one table's `env` says. Its values see only what was there before it."""
        filled = {name: fill(parse_word(text), self) for name, text in setting.items() if isinstance(text, str)}
        for name in setting:
            self.env.pop(self.spelling(name), None)
        self.env |= {self.spelling(name): value for name, value in filled.items()}

    def shown(self, word: str) -> str:
        """A word as it may be written down: `{env.NAME}` stays, unless the variable is geng's own."""

        def lookup(name: str) -> str:
            is_users = name.startswith("env.") and not OWN_VARIABLE.fullmatch(name.removeprefix("env."))
            return f"{{{name}}}" if is_users else self(name)

        return fill(parse_word(word), lookup)

    def shown_setting(self, setting: Mapping[str, str | bool]) -> dict[str, str]:
        return {name: self.shown(text) for name, text in setting.items() if isinstance(text, str)}


def build_command(
    values: Placeholders, env: Mapping[str, str], cwd: str, shell: str, call: AgentCall, briefing: str = ""
) -> Command:
    """A node's own process. The spec's settings are added to `env`."""
    node = values.job.node
    agent = values.job.call.program or node.program
    launcher = node.launcher_for(agent)
    variables = Variables(env, {**values.facts.constants, "cwd": cwd, "prompt": ""}, shell)

    words: list[str] = []
    if agent:
        words, language = words_of_agent(values, agent, env)
        words = call_words(agent, words, call)
        variables.values["prompt"] = render_prompt(values, agent, language, briefing)
    settings = [table.env for table in (launcher, agent, node) if table]
    for setting in settings:
        variables.apply(setting)

    run = render_run(node.run, values, "shell" if launcher else shell) if node.run else []
    command = Command([*fill_words(words, variables), *run], variables.env, cwd, [*map(variables.shown, words), *run])
    if agent:
        stdin = variables("prompt") if agent.prompt_via == "stdin" else None
        command = command._replace(stdin=stdin, stop_signal=agent.stop_signal)
    if not launcher:
        return command
    names = {name for setting in settings for name in setting if variables.spelling(name) in variables.env}
    variables.env["GENG_ENV_KEYS"] = ",".join(sorted(names))
    return launched(command, launcher, variables)


def words_of_agent(values: Placeholders, agent: Agent, env: Mapping[str, str]) -> tuple[list[str], str]:
    """A variable may name the interpreter, so it is looked up before the prompt's language is known."""
    node = values.job.node
    known = {**env, **{name: text for name, text in (agent.env | node.env).items() if isinstance(text, str)}}

    def resolve(word: str) -> str:
        return re.sub(r"\{env\.(\w+)\}", lambda match: known.get(match[1], ""), word)

    return agent_words(node, agent, resolve)


def launched(command: Command, launcher: Launcher, variables: Variables) -> Command:
    """A command with a launcher ahead of it."""
    stop: dict[str, Any] = {}
    if launcher.stop:
        stop = {"argv": list(map(variables.shown, launcher.stop)), "env": variables.shown_setting(launcher.env)}
    return command._replace(
        argv=[*fill_words(launcher.argv, variables), *command.argv],
        shown=[*map(variables.shown, launcher.argv), *command.shown],
        stop=stop,
    )


def teardown_fields(values: Placeholders, command: Command, shell: str) -> dict[str, Any]:
    """All that is needed to run a node's `teardown` after a crash, with no value from the user's environment."""
    node = values.job.node
    variables = Variables(command.env, {**values.facts.constants, "cwd": command.cwd, "prompt": ""}, shell)
    return {
        "argv": render_run(node.teardown, values, shell),
        "cwd": command.cwd,
        "own": {name: value for name, value in command.env.items() if OWN_VARIABLE.fullmatch(name)},
        "env": variables.shown_setting(node.env),
        "timeout": node.timeout,
    }


# ======================================================================================================================
# src/schedule/manual.py
#
# What a person does to a run between sessions: a commit by hand, or a message to an agent that has finished.
#
# A commit by hand becomes the result of the nearest writer above, or one more input to the nearest merge. If no gate
# would see it there, it is refused. Both kinds are turned into events here, before the schedule is made.
# ======================================================================================================================

NewEvents = Sequence[tuple[str, Event]]
IsAncestor = Callable[[str, str], bool]


class Placement(NamedTuple):
    events: NewEvents = ()
    note: str = ""  # for the console
    refusal: GengError | None = None


def place_commit(state: State, address: str, commit: str, published: str, is_ancestor: IsAncestor) -> Placement:
    """What becomes of a `commit` on a node's branch, which geng had last put at `published`.

    `is_ancestor(older, newer)` is git's.
    """
    row = state.rows.get(address)
    writers = nearest_writers(row, state) if row else []
    if not row or not extends_all(commit, writers, published, state, is_ancestor):
        why = f"it does not build on the present code of {address}"
        return Placement(note=f"your commit {commit[:10]} is not used: {why}")

    base = next((base for base in reversed(state.bases) if is_ancestor(base, commit)), state.bases[0])
    adoption = {"node": address, "commit": commit, "base": base, "before": published}
    if len(writers) == 1 or only_judged(writers[0]):
        return place_on_writers(writers, adoption, state)
    return place_on_merge(nearest_merge(row, state), writers, adoption, state)


def extends_all(commit: str, writers: Sequence[Row], published: str, state: State, is_ancestor: IsAncestor) -> bool:
    """Whether a commit builds on the code of each writer, and on the person's own earlier commit on that branch."""
    under = [code_of(writer).work.commit for writer in writers]
    if published in state.manual:
        under.append(published)
    return all(each not in ("", commit) and is_ancestor(each, commit) for each in under)


def place_on_writers(writers: Sequence[Row], adoption: Event, state: State) -> Placement:
    """There are several only if no node has written anything; each then starts from the commit."""
    if not reaches_gate(writers) and (refusal := unseen_by_gates(adoption, list(rows_built_on(writers, state)), state)):
        return Placement(refusal=refusal)
    events = [("adopt", adoption | {"before": code_of(writers[0]).work.commit})]
    for number, writer in enumerate(writers, state.jobs + 1):
        events.append(("round", round_by_person(writer, number, [[adoption["commit"], adoption["base"]]])))
    names = listing(writer.address for writer in writers)
    return Placement(events, f"{your_commit(adoption)} is now the code of {names}")


def nearest_merge(row: Row, state: State) -> Row:
    """The row at or above one, at which the work of several writers has met."""
    givers = givers_of(row, state)
    if len(commits_of(givers)) > 1 or not givers:
        return row
    return nearest_merge(givers[0], state)


def commits_of(rows: Sequence[Row]) -> set[str]:
    return {code_of(row).work.commit for row in rows}


def place_on_merge(merge: Row, writers: Sequence[Row], adoption: Event, state: State) -> Placement:
    inputs = commits_of(givers_of(merge, state))
    if len(inputs) < 2:  # the writers have all passed on one commit
        return place_on_writers(writers[:1], adoption, state)
    given_it = [row for row in state.rows.values() if joins_in(inputs, commits_of(source_rows(row, state)), state)]
    joins = [row for row in state.rows.values() if joins_in(inputs, commits_of(part_rows(row, state)), state)]

    is_seen = reaches_gate([*given_it, *(taker for row in joins for taker in takers_of(row))])
    is_seen = is_seen or any(reaches_gate(visitors_of(row)) for row in joins)
    refusal = None if is_seen else unseen_by_gates(adoption, [*writers, *rows_built_on(writers, state)], state)
    if refusal := refusal or left_behind(adoption, writers, [*given_it, *joins], state):
        return Placement(refusal=refusal)
    note = f"{your_commit(adoption)} is now the merged code of {listing(writer.address for writer in writers)}"
    return Placement([("adopt", adoption | {"merge_of": sorted(inputs)})], note)


def unseen_by_gates(adoption: Event, above: Sequence[Row], state: State) -> GengError | None:
    """The refusal of a commit that no gate would see. If none sees the code above it either, there is no promise."""
    gated = [row for row in above if not only_judged(row) and not row.children and reaches_gate([row])]
    if not gated:
        return None
    earlier = rows_built_on(gated, state)
    nearest = [row for row in gated if row not in earlier]
    return GengError(f"no gate would see {your_commit(adoption)}", advice_to_commit_on(nearest, state))


def left_behind(adoption: Event, writers: Sequence[Row], holders: Sequence[Row], state: State) -> GengError | None:
    """The refusal of a commit on a merge, if a node below takes one writer's own code, which would be without it."""
    holding = reach(holders, takers_of)
    below = reach(holding, lambda row: row.dependents)
    for row in reach(writers, takers_of):
        for visitor in visitors_of(row):
            if visitor in below and row not in holding:
                what = f"`{visitor.address}` names the code of `{row.address}`, which lacks {your_commit(adoption)}"
                return GengError(what, advice_to_commit_on(writers, state))
    return None


def your_commit(adoption: Event) -> str:
    return f"your commit {adoption['commit'][:10]} on {adoption['node']}"


def advice_to_commit_on(writers: Sequence[Row], state: State) -> str:
    branches = [branch_name(state.header.get("name", ""), writer.address) for writer in writers]
    where = branches[0] if len(branches) == 1 else f"one of {listing(branches)}"
    return f"make that change on {where} instead, as with `git cherry-pick`"


def round_by_person(row: Row, number: int, start: Sequence[Sequence[str]]) -> Event:
    """A round with no sender, which holds for as long as the row's latest result would have."""
    result = row.result or row.last_pass
    assert result
    fields = {"node": row.address, "job": number, "senders": [], "signatures": {}, "briefs": [], "start": start}
    if not result.basis:  # format 1 stored that result; the schedule binds the round when it comes to it
        return fields
    follows_prompt = result.status is not Status.IDLE and not {"standby", "gate", "graph", "join"} & row.shape.keys()
    key = parse_key(result.key)
    recipe = key.recipe if follows_prompt else ""
    return fields | {"basis": result.basis, "upstream": key.upstream, "recipe": recipe, "built_on": {}}


def rework_events(state: State, address: str, message: str) -> NewEvents:
    """Have an agent that has run go on with a message: in its conversation, from the latest code at or below it."""
    row = agent_that_has_run(state, address)
    holders = list(reach([row], takers_short_of_a_list)) if row.shape.get("role") == "writer" else []
    latest = latest_work(holders) if holders else commit_handed_to(row)
    start = [[latest.commit, latest.base]] if latest.commit else []
    conversation = row.result if row.result and row.result.session else calls_of(row)[-1]
    fields = round_by_person(row, state.jobs + 1, start)
    fields |= {"message": message, "continues": conversation.job, "had_passed": row.status is Status.OK}
    if earlier := unfinished_rework(row):  # what that was given may hold conflict markers
        fields |= {"start": earlier["start"], "had_passed": earlier["had_passed"]}

    # The repairs below are in the code that it starts from, so they must not come back by themselves.
    repaired = [other for other in holders if other.sent and other not in (row, *groups_around(row))]
    return [("rework", fields), *(("withdraw", {"node": other.address}) for other in repaired)]


def unfinished_rework(row: Row) -> Event | None:
    """The rework that a row's latest attempt was for, unless that passed."""
    sent = row.sent[-1] if row.sent else None
    if sent is None or not is_rework(sent) or row.status is Status.OK:
        return None
    return sent if row.result is None or row.result.basis == sent.get("basis") else None


def commit_handed_to(judge: Row) -> Code:
    """A node that writes nothing starts from its needs, unless a person's commit has taken their place."""
    return code_of(judge).work if judge.sent and judge.sent[-1]["start"] else NO_CODE


def calls_of(row: Row) -> list[Result]:
    return [result for result in row.jobs if result.seconds is not None]


def agent_that_has_run(state: State, address: str) -> Row:
    agents = {row.address: row for row in state.rows.values() if "paid" in row.shape and not row.children}
    called = {name: row for name, row in agents.items() if calls_of(row) and (row.result or row.last_pass)}
    if address not in called:
        hint = f"name one of {listing(called)}" if called else "no agent of this run has been called yet"
        raise GengError(f"`{address}` is no agent that has run", hint)
    return called[address]


def takers_short_of_a_list(row: Row) -> list[Row]:
    """An item does not take up the work of the other items."""
    return [] if "item" in row.shape else takers_of(row)


def latest_work(rows: Sequence[Row]) -> Code:
    """The newest code that one of some rows has written, and that stands; or else that of the first."""
    results = [row.result for row in rows if row.status is Status.OK and row.result and row.result.changed]
    if not results:
        return code_of(rows[0]).work
    return max(results, key=lambda result: result.job).code.work


# ======================================================================================================================
# src/schedule/opening.py
#
# The items of a list, or the goal of a sub-graph.
# ======================================================================================================================

def open_fields(values: Placeholders) -> dict[str, Any]:
    """The `open` event of an OPEN job."""
    job = values.job
    return {
        "node": job.address,
        "job": job.number,
        "key": job.key,
        "seed": job.seed,
        "given": job.given.commit,
        "base": job.given.base,
        "items": items_of(values),
        "goal": "" if job.node.has_items else goal_of(values),
    }


def items_of(values: Placeholders) -> list[str]:
    node = values.job.node
    if isinstance(node.each, list):
        return [scalar_text(item) for item in node.each]
    if not node.list_source:
        return []
    name, field = node.list_source
    need = values.job.needs[name]
    if need.result and need.result.status is Status.IDLE:
        return []
    if field:
        return field_items(need.result.fields.get(field, []) if need.result else [], name)
    text = values.part_of_need(name, "")
    if need.result and need.is_human:
        text = text.removesuffix(need.result.note.rstrip())  # from `approve -m`
    return parse_items(without_verdict(text), name)


def goal_of(values: Placeholders) -> str:
    job = values.job
    if "prompt" in job.node.given:
        return render_task(values)
    return job.vars.get("goal") or (job.node.inner.vars["goal"] if job.node.inner else "")


# ======================================================================================================================
# src/schedule/schedule.py
#
# What starts next: the agenda's jobs, as slots, locks, budgets, agents and the clock allow.
#
# The schedule learns of the world, and of the time, only from the state. The runner calls `next_job` until that has none,
# does the jobs, records how each has ended, and calls `finish`.
# ======================================================================================================================

class Schedule(Agenda):
    def __init__(self, graph: Graph, state: State, options: Options) -> None:
        super().__init__(graph, state, options)
        self.slots_taken = 0
        self.is_alone = False  # the job that runs must have no other beside it
        self.wake_at = 0.0  # when a job that waits for a time can start; 0 if there is none

        for row in state.rows.values():  # geng may have been killed before it could note a rest
            if row.result and row.result.retry_at > state.time:
                self.rest_if_limited(row.result)

    def next_job(self, claim: Callable[[Job], bool] = bool) -> Job | None:
        """A job to start now, if there is one. `claim` takes the locks that a job needs, and says whether it could."""
        while True:
            self.catch_up()
            if self.quick:
                step, job = self.quick.popleft()
                if step.job is job:
                    return self.start(step, job)
                continue
            chosen = self.choose_ticket(claim)
            if chosen:
                return self.start(chosen.step, chosen.job)
            if not (self.due or self.changed):
                return None

    def choose_ticket(self, claim: Callable[[Job], bool]) -> Ticket | None:
        self.wake_at = 0.0
        if self.slots_taken >= self.options.slots or self.is_alone:
            return None
        for ticket in self.lines.in_order():
            if self.are_slots_spoken_for(ticket):
                return None
            if used_up := self.used_up_budget():
                self.stop("budget", used_up)
                return None
            job = self.made_ready(ticket.step, ticket.job)
            if job and job.alone and self.slots_taken:
                return None  # nothing else starts either, or its turn might never come
            if job and claim(job):
                return ticket._replace(job=job)
        return None

    def are_slots_spoken_for(self, ticket: Ticket) -> bool:
        """A step that is ahead of a ticket does not lose its turn for a brief job, such as a merge, before its own."""
        free = self.options.slots - self.slots_taken
        for step, job in self.running.values():
            if not job.takes_slot and (-step.rank, step.order) < (ticket.priority, ticket.order):
                free -= 1
            if not free:
                return True
        return False

    def made_ready(self, step: Step, job: Job) -> Job | None:
        """A job with its agent, or None if it has to wait."""
        if job.not_before > self.state.time:
            self.wake_by(job.not_before)
            return None
        if job.task is not Task.RUN:
            return job
        max_wait = self.top.graph.settings.max_wait
        call = choose_agent(job, self.state, self.options.swaps, max_wait, self.options.until or math.inf)
        if not isinstance(call, Unavailable):
            usd_left = self.options.budget["usd"] - self.state.spent["usd"] if "usd" in self.options.budget else 0
            return job._replace(call=call._replace(usd_left=usd_left, messages=tuple(step.row.messages)))
        if call.until:
            self.wake_by(call.until)
            self.mark(step, Status.RESTING, call.note)
        else:
            self.dequeue(step)
            self.mark(step, Status.PARKED, call.note)
            self.tell(Status.PARKED, step, note=call.note)
            self.settle(step, waiting(step, handed_to(step, self.state)))
        return None

    def wake_by(self, moment: float) -> None:
        self.wake_at = min(self.wake_at, moment) if self.wake_at else moment

    def used_up_budget(self) -> str:
        for name, limit in self.options.budget.items():
            if self.state.spent[name] >= limit - 1e-9:
                return f"budget: {name} = {limit:g} is used up"
        return ""

    def start(self, step: Step, job: Job) -> Job:
        self.state.jobs += 1
        job = step.job = job._replace(number=self.state.jobs)
        self.running[job.number] = step, job
        if job.takes_slot:
            self.slots_taken += 1
            self.is_alone = job.alone
            self.tell("start", step)
            self.state.record("start", **start_fields(job))
        return job

    def finish(self, job: Job, inputs: str | None = None) -> None:
        """The runner has recorded how a job ended. A HASH job gives the hash of its `inputs` instead."""
        step, _ = self.running.pop(job.number)
        if job.takes_slot:
            self.slots_taken -= 1
            self.is_alone = False
        if job.task is Task.HASH and not step.unsettled:
            step.inputs = inputs
        if result := self.state.results.get(job.number):
            self.untold.add(job.number)
            self.rest_if_limited(result)
        self.dequeue(step)
        self.due.append(step)

    def rest_if_limited(self, result: Result) -> None:
        if result.cut != Cut.LIMIT:
            return
        earlier = self.state.rests.get(result.account)
        rest = rest_after(result, earlier)
        if rest != earlier:
            self.state.record("rest", agent=result.account, **rest._asdict())

    @property
    def is_over(self) -> bool:
        return not (self.due or self.changed or self.running or self.top.active)

    def ending(self) -> tuple[str, list[str]]:
        """Why the session is over: a reason, and lines that tell it."""
        return session_ending(self.top, self.wind_up(self.top), self.stopped, self.stopped_why)


def start_fields(job: Job) -> dict[str, object]:
    """The `start` event: all of a job's result that is known before it runs."""
    fields = {
        "attempt": job.attempt,
        "cuts": job.cuts,
        "basis": job.basis,
        "content": job.content,
        "task": job.call.task,
        "agent": job.call.name,
        "account": job.call.account,
        "given": job.given.commit,
        "tree": job.given.tree,
        "base": job.given.base,
    }
    if reply := job.call.reply:
        fields |= {"answered": reply.answered, "own_exit": reply.own_exit, "left": reply.left}
    present = {name: value for name, value in fields.items() if value}
    return {"node": job.address, "job": job.number, "key": job.key, **present}


# ======================================================================================================================
# src/schedule/progress.py
#
# How far a session has got, and how long it may still take.
# ======================================================================================================================

def progress_of(schedule: Schedule, elapsed: Mapping[str, float]) -> Progress:
    """`elapsed` has the seconds of each running job, by address. A group that is open counts as its own steps."""
    steps = [step for step in steps_within(schedule.top.steps) if not step.inner]
    todo = [step for step in steps if not step.outcome]
    durations = schedule.options.durations
    if not durations:
        return Progress(len(steps) - len(todo), len(steps), 0.0)

    work = 0.0
    longest_path = 0.0
    for step in todo:
        usual = durations.get(step.row.address, 0.0)
        spent = min(elapsed.get(step.row.address, 0.0), usual)
        work += usual - spent
        longest_path = max(longest_path, step.rank - spent)
    return Progress(len(steps) - len(todo), len(steps), max(work / schedule.options.slots, longest_path))


# ======================================================================================================================
# src/schedule/writes.py
#
# What a node may do to the code that it was given: `writes`, `must_change`, and that a gate only judges.
# ======================================================================================================================

def check_changes(job: Job, changes: Mapping[str, str]) -> None:
    """Raise the failure `denied`, if that is due. `changes` maps each path to git's letter for the change."""
    node = job.node
    if node.writes is not None:
        globs = [filled_glob(glob, job) for glob in node.writes]
        allowed = glob_matcher(globs)
        if denied := [path for path in changes if not allowed(path)]:
            rule = f"`writes` allows only {listing(globs)}" if globs else "`writes = []` makes it read-only"
            raise Refusal(f"it changed {listing(denied)}; {rule}", "denied")
    elif node.role is Role.JUDGE and (tracked := [path for path, letter in changes.items() if letter != "A"]):
        raise Refusal(
            f"it changed {listing(tracked)}, but a gate and the nodes below one only judge; "
            "give it `writes` or isolate = true if it should change code",
            "denied",
        )
    if node.must_change and not changes:
        raise Refusal("it changed nothing, and `must_change` is set", "denied")


def filled_glob(glob: str, job: Job) -> str:
    """A value matches only itself, whatever characters it holds."""
    values = {**job.vars, "item": job.item or ""}
    return fill(parse_template(glob), lambda name: re.sub(r"[*?[]|^!", r"[\g<0>]", values[name]))


# ======================================================================================================================
# src/views/formats.py
#
# Times, costs and tables, written the same way wherever geng shows them.
# ======================================================================================================================

Json = dict[str, Any]


def format_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes = int(seconds // 60)
    if minutes < 60:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"


def format_wait(until: float, now: float, utc_offset: int) -> str:
    """The end of a wait, as in `until 03:20 (1h05m from now)`."""
    hour, minute = divmod(int(until + utc_offset) // 60 % (24 * 60), 60)
    return f"until {hour:02}:{minute:02} ({format_seconds(max(until - now, 0))} from now)"


def format_cost(usage: Json) -> str:
    """Dollars, with `?` for calls whose cost is unknown; "" where nothing was paid for."""
    parts = []
    usd = usage.get("usd")
    if usd is not None:
        parts.append(f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:.2f}")
    if usage.get("unpriced"):
        parts.append("?")
    return " + ".join(parts)


def align(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def first_lines(lines: Sequence[str], most: int) -> list[str]:
    """At most so many lines, and then a count of the rest."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"and {len(lines) - most} more"]


# ======================================================================================================================
# src/views/spending.py
#
# Adding up what jobs have used. A cost that an agent did not report is counted as unknown, and never as zero.
# ======================================================================================================================

class Charge(NamedTuple):
    """A job, and whether its agent may cost money."""

    job: Result
    is_paid: bool


def add_up(charges: Iterable[Charge]) -> Json:
    """The `runs`, `seconds` and `usage` of those jobs that had a process."""
    runs = 0
    seconds = 0.0
    usage: Json = {}
    for job, is_paid in charges:
        if job.seconds is None:
            continue
        runs += 1
        seconds += job.seconds
        for name in ("usd", "input_tokens", "output_tokens"):
            if name in job.usage:
                usage[name] = round(usage.get(name, 0) + job.usage[name], 9)
        was_called = job.began or not job.task  # if `setup` fails it is not; format 1 did not say
        if "usd" not in job.usage and (job.usage or (is_paid and was_called)):
            usage["unpriced"] = usage.get("unpriced", 0) + 1
    return {"runs": runs, "seconds": seconds, "usage": usage}


# ======================================================================================================================
# src/views/announcing.py
#
# The line that a run prints for each piece of news, such as `  ok   build  1.2s, commit 66b26a72ca`.
# ======================================================================================================================

def announce(news: News, log_path: Callable[[str], str]) -> str:
    """`log_path` gives the path of a node's log from its address."""
    result = news.result
    start = f"  {news_word(news):<4} {news.address}"
    if result is None:
        return f"{start} {news.note}".rstrip()

    details = list(result_details(news, result))
    if news.word in (Status.FAIL, "retry"):
        start += f" exit={result.exit} {log_path(news.address)}"
        details += failure_details(news, result)
    elif news.note:
        details.append(news.note)
    return f"{start}  {', '.join(details)}".rstrip()


def news_word(news: News) -> str:
    if news.word == Status.FAIL:
        return "GATE" if news.node.gate else "FAIL"
    return {"waiting": "wait", "resting": "rest"}.get(news.word, news.word)


def result_details(news: News, result: Result) -> Iterator[str]:
    node = news.node
    if news.word == Status.OK:
        yield from success_details(node, result)
    if result.name and result.status is Status.OK:
        yield f"objection: {result.name}"
    if result.failed:
        yield f"failed items: {listing(result.failed)}"
    if news.word != "cached":
        yield from agent_details(node, result)
    if node.gate:
        yield from gate_details(news, result)

    if result.status is Status.FAIL and result.name:
        yield f"{result.name}: {result.note}" if result.note else result.name
    elif result.note:
        yield result.note


def success_details(node: Node, result: Result) -> Iterator[str]:
    """What a node that has just passed has to show for it."""
    if result.seconds is not None and result.seconds >= 0.05:
        yield format_seconds(result.seconds)
    if node.program and not result.size:
        yield "no output"
    if node.role is Role.WRITER:
        if result.changed:
            yield f"commit {result.commit[:10]}"
        elif node.program or node.isolate:
            yield "no change"


def agent_details(node: Node, result: Result) -> Iterator[str]:
    if result.agent and (result.agent != node.agent or len(node.agents) > 1):
        yield f"by {result.agent}"
    usage = add_up([Charge(result, node.is_paid)])["usage"]
    if usage:
        yield f"cost {format_cost(usage)}"


def gate_details(news: News, result: Result) -> Iterator[str]:
    """What a gate has judged."""
    node = news.node
    if result.status is Status.IDLE:
        yield "gate not run"
    if result.status not in (Status.OK, Status.FAIL):
        return
    judged = result.given
    if node.is_group and result.commit:  # its steps may have merged a newer base in
        judged = result.commit
    if judged:
        yield f"judged {judged[:10]}"
    elif not node.carries_code:
        yield "judged the checkout"


def failure_details(news: News, result: Result) -> Iterator[str]:
    """What becomes of a failure."""
    if news.word == "retry":
        yield f"attempt {result.attempt} of {news.node.retries + 1}"
    if news.note:
        yield f"limit: {news.note}"
    if news.route:
        yield f"-> {news.route}"


# ======================================================================================================================
# src/views/caveats.py
#
# What a reviewer must know of a run besides its colour: what did not run, and what happened out of the gates' sight.
#
# `find_caveats` gives these as fields of `status --json`, and `caveat_lines` puts those fields into words.
# ======================================================================================================================

def find_caveats(state: State) -> Json:
    rows = list(rows_that_count(state.top))
    return {
        "gates_not_run": [gate for row in rows for gate in gates_not_run(row)],
        "empty_lists": [row.address for row in rows if is_empty_list(row)],
        "failed_items": by_address((row, failed_items_of(row, state)) for row in rows),
        "ignored_files": by_address((row, ignored_files_of(row)) for row in rows),
        "checkout_changes": by_address((row, checkout_changes_of(row)) for row in state.rows.values()),
        "saved": by_address((row, row.result.saved) for row in sorted(rows, key=is_green_row) if row.result),
    }


def by_address(findings: Iterable[tuple[Row, Iterable[str]]]) -> dict[str, list[str]]:
    lists = {row.address: list(dict.fromkeys(found)) for row, found in findings}
    return {address: found for address, found in lists.items() if found}


def rows_that_count(rows: Iterable[Row]) -> Iterator[Row]:
    """All rows but the losers of a race, and those that an idle group still has from an earlier round."""
    for row in rows:
        if row.status is Status.DISCARDED:
            continue
        yield row
        if row.status is not Status.IDLE:
            yield from rows_that_count(row.children)


def is_green_row(row: Row) -> bool:
    return row.status in GREEN


def is_empty_list(row: Row) -> bool:
    return "join" in row.shape and row.status in PASSED and row.opened is not None and not row.children


def gates_not_run(row: Row) -> list[str]:
    """The gates that a row has passed over, by being idle or having no items."""
    if row.status is Status.IDLE or is_empty_list(row):
        return list(gates_within(row.address, row.shape))
    return []


def gates_within(address: str, shape: Shape) -> Iterator[str]:
    if "gate" in shape:
        yield address
        return
    for name, inner in shape.get("graph", {}).items():
        yield from gates_within(f"{address}/{name}", inner)


def failed_items_of(row: Row, state: State) -> Iterator[str]:
    if row.result and row.status is Status.OK:
        for item in row.result.failed:
            yield state.rows[item].shape.get("item", item) if item in state.rows else item


def ignored_files_of(row: Row) -> Iterator[str]:
    if "paid" in row.shape:
        for job in row.jobs:
            yield from job.ignored


def checkout_changes_of(row: Row) -> Iterator[str]:
    for job in row.jobs:
        yield from job.outside


def caveat_lines(run: Json) -> Iterator[str]:
    if run["gates_not_run"]:
        yield f"gate(s) not run: {listing(run['gates_not_run'], 50)}"
    if run["empty_lists"]:
        yield f"no items, so none ran: {listing(run['empty_lists'])}"

    wordings = {
        "failed_items": "items of {address} that failed: {found}",
        "ignored_files": "{address} wrote files that git ignores, which are on no branch: {found}",
        "checkout_changes": "the checkout changed while {address} ran in a worktree: {found}",
    }
    for field, wording in wordings.items():
        lines = [
            wording.format(address=address, found=listing(shorten(each, 100) for each in found))
            for address, found in run[field].items()
        ]
        yield from first_lines(lines, 5)

    for branch in run["branches"]:
        if branch["shrunk_tests"]:
            yield f"test files deleted or shortened on {branch_label(branch)}: {listing(branch['shrunk_tests'])}"
    yield from first_lines([f"{address}: {line}" for address, saved in run["saved"].items() for line in saved], 5)


def branch_label(branch: Json) -> str:
    """The name of one of a run's `branches`. A later run may have taken that name over, which leaves the commit."""
    return str(branch["branch"] or f"the commit of {branch['node']}")


# ======================================================================================================================
# src/views/standing.py
#
# How a run stands: the count of its nodes, why it is not green, and the commands that go on from there.
#
# `ending` is the run's status throughout: the reason of its `stop` event, or else `running` or `crashed`.
# ======================================================================================================================

FAILED = (Status.FAIL, Status.LIMIT)
WAITING = (Status.WAITING, Status.PARKED)


def shown_status(row: Row, ending: str) -> Status:
    """A node cannot be at work once its runner is gone."""
    if row.status in (Status.RUNNING, Status.RESTING) and ending != "running":
        return Status.STOPPED
    return row.status


def tally(rows: Sequence[Row], ending: str) -> str:
    counts = Counter(shown_status(row, ending) for row in rows)

    def count(*statuses: Status) -> int:
        return sum(counts[status] for status in statuses)

    line = f"{count(*GREEN)}/{len(rows)} ok, {count(*FAILED)} failed, {count(Status.SKIP)} skipped"
    others = {
        "waiting": count(*WAITING),
        "running": count(Status.RUNNING),
        "resting": count(Status.RESTING),
        "not finished": count(Status.PENDING, Status.STOPPED),
    }
    return line + "".join(f", {number} {label}" for label, number in others.items() if number)


def unfinished_rows(state: State) -> list[Row]:
    """The rows that keep a run from being green. A failure inside a green group is not among them."""

    def not_green(rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row.status not in GREEN]

    return list(reach(not_green(state.top), lambda row: not_green(row.children)))


def why_not_green(state: State, ending: str) -> list[str]:
    lines = list(state.stop["why"]) if state.stop else []
    if ending == "crashed":
        lines.append("crashed: geng was killed, or its machine stopped")
    if ending not in ("ok", "partial"):
        lines += filter(None, map(trouble_line, unfinished_rows(state)))
    return sorted(lines, key=lambda line: line.startswith("failed"))


def trouble_line(row: Row) -> str:
    """What is wrong with a row, unless one of its steps or of its needs has that to tell."""
    result = row.result
    if row.status is Status.WAITING and not row.children:
        if is_answered(row):
            return f"waiting: {row.address} has its answer"
        return f"waiting: {row.address} asks you: {row.note}"
    if row.status is Status.PARKED and (not result or result.status is not Status.FAIL):
        return f"parked: {row.address}: {row.note}" if row.note else ""
    if not result:
        return ""

    brief = f": {result.brief}" if result.brief else ""
    if row.status is Status.LIMIT:
        return f"gave up: {row.note}; {row.address} still fails with {exit_label(result)}{brief}"
    if row.status is Status.PARKED:
        return f"parked: {row.address} ended with {exit_label(result)}, and runs again on --resume{brief}"
    if row.status is Status.FAIL and not any(child.status in FAILED for child in row.children):
        return f"failed: {row.address} {exit_label(result)}{brief}"
    return ""


def waiting_rows(state: State) -> list[Row]:
    """The questions that have been put to a person, answered or not."""
    return [row for row in flatten(state.top) if row.status is Status.WAITING and not row.children]


def open_questions(state: State) -> list[Row]:
    return [row for row in waiting_rows(state) if not is_answered(row)]


def next_commands(state: State, ending: str, command: Callable[..., str]) -> list[Json]:
    """`command` makes a command line for this run from a verb and its arguments."""
    return [{"command": command(*words), "purpose": purpose} for words, purpose in next_steps(state, ending)]


def next_steps(state: State, ending: str) -> Iterator[tuple[list[str], str]]:
    if ending == "ok":
        return
    questions = open_questions(state)
    for row in questions[:3]:
        words = [row.address] if len(questions) > 1 else []
        if ending != "running":
            words.append("--resume")
        yield ["approve", *words], "to approve, with any edits that you made to that file"
        yield ["reject", *words], "to refuse; -m TEXT says why"

    if ending == "running":
        started = [row for row in flatten(state.top) if row.started and not row.children]
        if started:
            yield ["logs", started[0].address, "--follow"], "to watch it"
    elif steps := steps_after_verdicts(state, ending):
        yield from steps
    elif ending == "budget" or not questions:
        purposes = {"budget": "after raising the budget", "failed": "once the cause is mended"}
        yield ["run", "--resume"], purposes.get(ending, "to go on")


def steps_after_verdicts(state: State, ending: str) -> list[tuple[list[str], str]]:
    """The ways on from failures that a plain --resume would leave as they are."""
    rows = [row for row in unfinished_rows(state) if not row.children]
    out_of_rounds = [row.address for row in rows if row.status is Status.LIMIT]
    verdicts = [row.address for row in rows if ending == "failed" and has_failed_by_verdict(row)]
    if not out_of_rounds and not verdicts:
        return []
    remedies = "changing a prompt, or fixing the code by hand"
    if out_of_rounds:
        remedies = f"raising max_rounds, {remedies}"
    addresses = ",".join([*out_of_rounds, *verdicts][:5])
    return [(["run", "--resume"], f"after {remedies}"), (["run", "--redo", addresses], "to try again with new rounds")]


def has_failed_by_verdict(row: Row) -> bool:
    return row.status is Status.FAIL and row.result is not None and row.result.name not in ACCIDENTS


# ======================================================================================================================
# src/views/describing.py
#
# A run as JSON: what `status --json` prints, and what every other view of a whole run is made from.
#
# docs/reference.md lists the fields.
# ======================================================================================================================

JOB_FIELDS = (
    *("job", "status", "exit", "name", "note", "attempt", "seconds", "size", "usage", "agent", "cut"),
    *("base", "given", "commit", "tree", "signature", "brief", "command", "winner"),
)
PRIVATE_SHAPE_KEYS = ("graph", "exits", "visits", "builds_on")


class Viewpoint(NamedTuple):
    """What a description needs that is not in the journal."""

    ending: str  # the run's status
    now: float
    command: Callable[..., str]  # makes a command line for this run from a verb and its arguments
    utc_offset: int = 0  # of the reader's clock, in seconds
    live: Mapping[int, Json] = {}  # by job: the `activity`, `usage` and `session` of an agent that has not ended
    kept: Mapping[str, str] | None = None  # once a later run has the usual branches: this run's own, by address


def summarize_run(state: State, view: Viewpoint) -> Json:
    """A run without its lists of nodes, jobs and rounds."""
    caveats = find_caveats(state)
    return {
        "format": 1,
        "run": state.header["run"],
        "spec": state.header["spec"],
        "name": state.header["name"],
        "goal": state.goal,
        "status": view.ending,
        "summary": tally(state.top, view.ending),
        "why": why_not_green(state, view.ending),
        "next": next_commands(state, view.ending, view.command),
        "objections": objections(state.top),
        "branches": list(describe_branches(state, view, set(caveats["gates_not_run"]))),
        "has_gates": any("gate" in row.shape for row in state.rows.values()),
        **caveats,
        "resting": describe_rests(state, view.now, view.utc_offset) if view.ending != "ok" else [],
        "base": state.bases[0] if state.bases else None,
        "started": state.header["time"],
        "ended": last_moment(state, view),
        **add_up(charge for _, charge in all_charges(state, view)),
    }


def describe_run(state: State, view: Viewpoint) -> Json:
    nodes = describe_nodes(state, view)
    for row in flatten(state.top):
        nodes[row.address] |= {name: value for name, value in row.shape.items() if name not in PRIVATE_SHAPE_KEYS}
        nodes[row.address] |= {name: value for name, value in node_extras(row, state, view).items() if value}
    return summarize_run(state, view) | {
        "nodes": nodes,
        "jobs": [describe_job(address, charge.job) for address, charge in all_charges(state, view)],
        "rounds": [{name: sent[name] for name in ("job", "node", "time", "senders")} for sent in state.rounds],
    }


def last_moment(state: State, view: Viewpoint) -> float:
    return view.now if view.ending == "running" else state.time


def branch_of(address: str, state: State, view: Viewpoint) -> str | None:
    if view.kept is not None:
        return view.kept.get(address)
    return branch_name(state.header["name"], address)


def describe_branches(state: State, view: Viewpoint, not_run: set[str]) -> Iterator[Json]:
    shrunk_tests = (state.stop or {}).get("shrunk_tests", {})
    for row in result_rows(state, view.ending == "ok"):
        if result := row.result:
            yield {
                "node": row.address,
                "branch": branch_of(row.address, state, view),
                "commit": result.commit,
                "base": result.base,
                "gates": [gate for gate in gates_passed_on(state, result.tree) if gate not in not_run],
                "shrunk_tests": shrunk_tests.get(result.commit, []),
            }


def describe_rests(state: State, now: float, utc_offset: int) -> list[Json]:
    return [
        {"agent": agent, "until": rest.until, "wait": format_wait(rest.until, now, utc_offset), "note": rest.note}
        for agent, rest in state.rests.items()
        if rest.until > now
    ]


# Jobs


def jobs_of_row(row: Row, state: State, view: Viewpoint) -> list[Result]:
    """A row's jobs, with the one that has not ended as far as it has come."""
    if not row.started:
        return row.jobs
    now = last_moment(state, view)
    live = view.live.get(row.started["job"], {})
    so_far = {
        "status": Status.RUNNING if view.ending == "running" else Status.STOPPED,
        "started": row.started["time"],
        "time": now,
        "seconds": now - row.started["time"],
        **{name: live[name] for name in ("usage", "session") if live.get(name)},
    }
    return [*row.jobs, read_result({"key": "", **row.started, **so_far})]


def all_charges(state: State, view: Viewpoint) -> list[tuple[str, Charge]]:
    """Every job with its node's present address: those that have ended in that order, and then the others."""
    charges = {number: (job.node, Charge(job, False)) for number, job in state.results.items()}
    for row in state.rows.values():
        for job in jobs_of_row(row, state, view):
            charges[job.job] = row.address, Charge(job, "paid" in row.shape)
    return list(charges.values())


def describe_job(address: str, job: Result) -> Json:
    started = job.started or job.time - (job.seconds or 0)
    return {"node": address, **{name: getattr(job, name) for name in JOB_FIELDS}, "started": started, "ended": job.time}


# Nodes


def describe_nodes(state: State, view: Viewpoint) -> dict[str, Json]:
    """`state.json`. A group's sums include those of its steps."""
    nodes = {}
    for row in flatten(state.top):
        charges = (
            Charge(job, "paid" in inner.shape) for inner in flatten([row]) for job in jobs_of_row(inner, state, view)
        )
        nodes[row.address] = describe_outcome(row, state, view) | add_up(charges)
    return nodes


def describe_outcome(row: Row, state: State, view: Viewpoint) -> Json:
    """A result that is out of date is not shown."""
    status = shown_status(row, view.ending)
    outcome: Json = {
        "status": status,
        "exit": None,
        "name": None,
        "attempts": 0,
        "rounds": row.rounds,
        "commit": None,
        "note": row.note,
        "job": row.started["job"] if row.started else None,
    }
    result = row.result
    if result and status not in (Status.PENDING, Status.SKIP, Status.RUNNING):
        outcome["exit"] = None if status is Status.WAITING or result.status is Status.STOPPED else result.exit
        outcome["name"] = result.name or None
        outcome["attempts"] = result.attempt
        outcome["commit"] = result.commit or None
        outcome["note"] = row.note or result.brief
        outcome["job"] = result.job
    if status is Status.STOPPED:
        outcome["exit"] = None
    if not outcome["note"] and commits_by_hand_on(row, state):
        outcome["note"] = "you have built on it"
    return outcome


def node_extras(row: Row, state: State, view: Viewpoint) -> Json:
    """The fields that a node has only where they apply."""
    result = row.result if row.status not in (Status.PENDING, Status.SKIP, Status.RUNNING) else None
    jobs = jobs_of_row(row, state, view)
    extras: Json = {
        "answered": row.status is Status.WAITING and is_answered(row),
        "by_hand": commits_by_hand_on(row, state),
        "conversation": conversation_command(jobs, state),
    }
    if row.started:
        extras["answered_by"] = jobs[-1].agent
        extras["activity"] = view.live.get(row.started["job"], {}).get("activity")
    if result:
        extras["answered_by"] = result.agent
        extras["fields"] = result.fields
        extras["branch"] = result.commit and branch_of(row.address, state, view)
    return extras


def commits_by_hand_on(row: Row, state: State) -> list[str]:
    """A person's commits that this row has taken on, or that build on a merge of its code."""
    taken = {commit for sent in row.sent if not sent["senders"] for commit, _ in sent["start"]}
    own = row.result.code.work.commit if row.result else ""
    return [commit for commit, manual in state.manual.items() if commit in taken or own in manual.merge_of]


def conversation_command(jobs: list[Result], state: State) -> str:
    """The command that opens the latest conversation of some jobs in its agent's own CLI."""
    latest = next((job for job in reversed(jobs) if job.session), None)
    template = state.session.get("conversations", {}).get(latest.agent) if latest else None
    if not latest or not template:
        return ""
    command = quote_words(word.replace("{session}", latest.session) for word in template)
    if latest.folder:
        return f"cd {quote_words([latest.folder])} && {command}"
    return command


# ======================================================================================================================
# src/views/frame.py
#
# The live view: a line for each job that is running, over a progress bar.
# ======================================================================================================================

MOST_JOB_LINES = 12


class Running(NamedTuple):
    address: str
    seconds: float
    round: int
    line: str  # what its agent is doing, or else the last line that it printed
    usd: float = 0.0  # spent so far


def render_frame(
    running: Sequence[Running], waits: Sequence[str], progress: Progress, size: tuple[int, int]
) -> list[str]:
    """`waits` has a line for each resting agent, and `size` is the terminal's columns and lines."""
    width = max(size[0] - 1, 1)
    room = max(min(size[1] - 3, MOST_JOB_LINES), 0)
    lines = [f"  z {wait}" for wait in waits[: room // 2]]
    room -= len(lines)

    shown = running if len(running) <= room else running[: max(room - 1, 0)]
    lines += align([running_cells(job, width) for job in shown])
    if room and len(shown) < len(running):
        lines.append(f"  > and {len(running) - len(shown)} more")
    lines.append(progress_line(progress, width))
    return [line[:width] for line in lines]


def running_cells(job: Running, width: int) -> tuple[str, ...]:
    longest_address = max(width // 2, 8)
    marks = []
    if job.round:
        marks.append(f"round {job.round}")
    if job.usd:
        marks.append(f"${job.usd:.2f}")
    return f"  > {job.address[-longest_address:]}", format_seconds(job.seconds), " ".join(marks), job.line.expandtabs(2)


def progress_line(progress: Progress, width: int) -> str:
    text = f"{progress.done}/{progress.total}"
    if progress.seconds_left:
        text += f"  about {format_seconds(progress.seconds_left)} left"
    cells = min(30, width - len(text) - 5)
    if cells < 5:
        return f"  {text}"
    filled = "#" * (cells * progress.done // max(progress.total, 1))
    return f"  [{filled.ljust(cells)}] {text}"


# ======================================================================================================================
# src/views/status.py
#
# A described run as lines of text: the closing lines of `run`, and all that `status` prints.
# ======================================================================================================================

def closing_lines(run: Json) -> Iterator[str]:
    for line in run["objections"]:
        yield f"objection: {line}"
    yield from caveat_lines(run)
    yield from first_lines(run["why"], 10)
    for rest in run["resting"]:
        yield f"resting: {rest_line(rest)}"
    for step in run["next"]:
        yield f"next: {step['command']}  # {step['purpose']}"
    if run["usage"]:
        yield cost_line(run["usage"])
    yield from result_lines(run)
    yield run["summary"]


def rest_line(rest: Json) -> str:
    line = f"{rest['agent']} {rest['wait']}"
    return f"{line}: {shorten(rest['note'], 200)}" if rest["note"] else line


def cost_line(usage: Json) -> str:
    line = f"cost: {format_cost(usage)}"
    if tokens := usage.get("input_tokens", 0) + usage.get("output_tokens", 0):
        line += f", {tokens:,.0f} tokens"
    if unpriced := usage.get("unpriced"):
        line += f" ({unpriced} call(s) reported no price)"
    return line


def result_lines(run: Json) -> Iterator[str]:
    branches = run["branches"]
    if not branches:
        return
    if run["has_gates"]:
        lines = [f"gates passed on {branch_label(each)}: {listing(each['gates']) or 'none'}" for each in branches]
        yield from first_lines(lines, 8)
    label = "result" if run["status"] == "ok" else "work so far (the run is not green)"
    yield f"{label}: " + listing(f"{branch_label(each)} at {each['commit'][:10]}" for each in branches)


def render_status(run: Json, body: Iterable[str]) -> Iterator[str]:
    yield f"run {run['run']} of {run['spec']}: {run['status']}, {format_seconds(run['ended'] - run['started'])}"
    if run["goal"]:
        yield "goal: " + shorten(run["goal"], 200)
    yield ""
    yield from body
    yield ""
    yield from conversation_lines(run["nodes"])
    yield from closing_lines(run)


def conversation_lines(nodes: Mapping[str, Json]) -> list[str]:
    addresses = [address for address, node in nodes.items() if "conversation" in node]
    addresses.sort(key=lambda address: nodes[address]["status"] in GREEN)
    return first_lines([f"conversation of {address}: {nodes[address]['conversation']}" for address in addresses], 8)


def node_table(nodes: Mapping[str, Json]) -> list[Sequence[str]]:
    table: list[Sequence[str]] = [("node", "outcome", "time", "rounds", "cost", "commit", "")]
    for address, node in nodes.items():
        seconds = format_seconds(node["seconds"]) if node["runs"] else ""
        rounds = str(node["rounds"] or "")
        commit = (node["commit"] or "")[:10]
        table.append((address, outcome_cell(node), seconds, rounds, format_cost(node["usage"]), commit, remark(node)))
    return table


def outcome_cell(node: Json) -> str:
    if node["name"]:
        return f"{node['status']} ({node['name']})"
    if node["status"] in FAILED:
        return f"{node['status']} (exit {node['exit']})"
    if node["status"] == Status.IDLE and node.get("gate"):
        return "idle (not run)"
    return str(node["status"])


def remark(node: Json) -> str:
    """The last column: who answered if not the first agent, and what the node is doing or has to say."""
    parts = []
    if node.get("answered_by") not in (None, node.get("agent")):
        parts.append(f"by {node['answered_by']}")
    if text := node.get("activity") or node["note"]:
        parts.append(shorten(text, 100))
    return ", ".join(parts)


def render_run_list(runs: Iterable[Json]) -> Iterator[str]:
    table = [("run", "status", "process time", "cost", "nodes", "goal")]
    for run in runs:
        seconds = format_seconds(run["seconds"])
        goal = shorten(run["goal"], 50)
        table.append((run["run"], run["status"], seconds, format_cost(run["usage"]), run["summary"], goal))
    return align(table)


# ======================================================================================================================
# src/views/markdown.py
#
# A described run for a code host: as Markdown, and as the error annotations of GitHub Actions.
#
# Text from nodes stays text in both: it links nothing, mentions nobody, and issues no workflow command.
# ======================================================================================================================

MOST_ANNOTATIONS = 10  # Actions drops a step's further errors
LONGEST_ANNOTATION = 4000  # in UTF-16 units; Actions cuts a message at 4096, and keeps its start


def markdown_text(text: str) -> str:
    """One line of Markdown that shows `text` as it is."""
    line = " ".join(printable(text).split())
    escaped = re.sub(r"[\\`*_{}\[\]()<>#+!|&~$@:.=-]", r"\\\g<0>", line)
    return escaped.replace("\\@", "@\u200b")


def markdown_summary(run: Json, most: int = 200) -> str:
    """If there are too many nodes to list, those that are not green come first."""
    nodes = run["nodes"]
    if len(nodes) > most:
        nodes = dict(sorted(nodes.items(), key=lambda pair: pair[1]["status"] in GREEN)[:most])
    heading, *rows = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in node_table(nodes))

    lines = [f"### {markdown_text(run['spec'])}: {run['status']}", ""]
    if goal := markdown_text(shorten(run["goal"], 1000)):
        lines += [goal, ""]
    lines += [heading, "|---" * 7 + "|", *rows, ""]
    lines += [f"- {markdown_text(line)}" for line in closing_lines(run)]
    return "\n".join(lines) + "\n"


def gate_annotations(run: Json, output_of: Callable[[int], str]) -> Iterator[str]:
    """An error for each failed gate. `output_of` gives the end of a job's output, with secrets masked."""
    nodes = run["nodes"]
    failed = [address for address, node in nodes.items() if node.get("gate") and node["status"] in FAILED]
    own_count = len(failed) if len(failed) <= MOST_ANNOTATIONS else MOST_ANNOTATIONS - 1
    for address in failed[:own_count]:
        node = nodes[address]
        output = "\n".join(last_lines(output_of(node["job"]), 20)) if node["job"] else ""
        note = "" if node["note"] in output else shorten(node["note"], 300)
        start = f"exit {node['exit']} {note}\n"
        message = start + end_that_fits(output, LONGEST_ANNOTATION - 2 * len(start))
        yield error_annotation(f"gate {address} failed", message.strip())
    if others := failed[own_count:]:
        names = shorten(", ".join(others), LONGEST_ANNOTATION - 50)
        yield error_annotation("more gates failed", f"{len(others)} more gates failed: {names}")


def end_that_fits(text: str, units: int) -> str:
    data = text.encode("utf-16-le")
    if len(data) <= 2 * units:
        return text
    return "\u2026" + data[-2 * (units - 1) :].decode("utf-16-le", "ignore")


def error_annotation(title: str, message: str) -> str:
    """A title needs no escapes, since it is made of a node's address."""
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return f"::error title={title}::{escaped}"


# ======================================================================================================================
# src/views/plan.py
#
# What `geng plan` prints: a graph as a mermaid flowchart, and then its waves.
# ======================================================================================================================

def render_plan(graph: Graph) -> Iterator[str]:
    yield "```mermaid"
    yield "flowchart TD"
    yield from mermaid_lines(graph, "")
    yield "  classDef gate stroke:#d33,stroke-width:3px"
    yield "  classDef standby stroke-dasharray:4"
    yield "```"
    yield ""

    waves: dict[int, list[str]] = {}
    for node in graph.nodes.values():
        waves.setdefault(node.wave, []).append(node.id)
    for wave, names in waves.items():
        yield f"wave {wave + 1}: {', '.join(names)}"


def mermaid_lines(graph: Graph, prefix: str) -> Iterator[str]:
    """Ids are made up, since a node may be named as one of mermaid's keywords."""
    ids = {name: f"n{prefix}{index}" for index, name in enumerate([*graph.nodes, WAIT, GOAL])}
    for node in graph.nodes.values():
        if node.inner:
            yield f'  subgraph {ids[node.id]}["{mermaid_label(node)}"]'
            for line in mermaid_lines(node.inner, ids[node.id].removeprefix("n") + "_"):
                yield "  " + line
            yield "  end"
        else:
            yield f"  {ids[node.id]}{mermaid_box(node)}"

    for target in (WAIT, GOAL):
        if any(target in node.on.values() for node in graph.nodes.values()):
            yield f'  {ids[target]}(["{target}"])'

    for node in graph.nodes.values():
        for need in node.needs:
            arrow = "==>" if need in node.sources else "-->"
            yield f"  {ids[need]} {arrow} {ids[node.id]}"
        for name, target in node.on.items():
            yield f'  {ids[node.id]} -.->|"{name}"| {ids[target]}'


def mermaid_label(node: Node) -> str:
    """It holds only names that the loader has checked, so nothing needs escaping."""
    conditions = ", ".join(f"{condition.need}.{condition.field}" for condition in node.conditions)
    marks = {
        "gate": node.gate,
        "worktree": node.carries_code,
        "standby": node.standby,
        "human": node.agent == HUMAN,
        f"each: {node.join}": node.has_items,
        f"{node.max_parallel} at a time": node.max_parallel,
        f"when: {conditions}": conditions,
        "fields": node.fields,
        f"continues: {node.continues}": node.continues,
        "lock": node.lock,
        "teardown": node.teardown,
        "ungated": node.ungated,
    }
    return node.id + "".join(f" ({mark})" for mark, applies in marks.items() if applies)


def mermaid_box(node: Node) -> str:
    label = f'"{mermaid_label(node)}"'
    if node.gate:
        return "{{" + label + "}}:::gate"
    if node.agent == HUMAN:
        box = f"[/{label}/]"
    elif node.carries_code:
        box = f"[[{label}]]"
    else:
        box = f"[{label}]"
    return f"{box}:::standby" if node.standby else box


# ======================================================================================================================
# src/views/timeline.py
#
# What `status --timeline` prints: every job and round in the order that it started, with a bar for its time.
# ======================================================================================================================

TIMELINE_WIDTH = 30


def busy_spans(entries: Iterable[Json]) -> dict[int, tuple[float, float]]:
    """Each job's start and end on a clock that stops while nothing runs, as during a night's wait for an answer."""
    spans = {}
    busy = 0.0  # that clock, at the moment `busy_until`
    busy_until = 0.0
    for entry in sorted(entries, key=lambda entry: entry["started"]):
        start = busy - max(0.0, busy_until - entry["started"])
        end = start + entry["ended"] - entry["started"]
        spans[entry["job"]] = (start, end)
        busy = max(busy, end)
        busy_until = max(busy_until, entry["ended"])
    return spans


def render_timeline(run: Json) -> Iterator[str]:
    jobs = [job for job in run["jobs"] if job["status"] != Status.IDLE]
    rounds = [{"started": each["time"], "ended": each["time"], **each} for each in run["rounds"]]
    entries = sorted([*jobs, *rounds], key=lambda entry: entry["job"])
    spans = busy_spans(entries)
    whole = max((end for _, end in spans.values()), default=0.0) or 1
    addresses = {job["job"]: job["node"] for job in run["jobs"]}

    def column(moment: float) -> int:
        return min(TIMELINE_WIDTH - 1, int(moment / whole * TIMELINE_WIDTH))

    table = []
    for entry in entries:
        start, end = spans[entry["job"]]
        if "senders" in entry:
            mark = "<"
            outcome = "sent back by " + listing(addresses[number] for number in entry["senders"])
        else:
            mark = "#" * (column(end) - column(start) + 1)
            outcome = f"{entry['status']} {entry['name'] or entry['cut']}".rstrip()
        bar = (" " * column(start) + mark).ljust(TIMELINE_WIDTH)
        seconds = format_seconds(entry["seconds"]) if entry.get("seconds") else ""
        table.append((format_seconds(start), f"|{bar}|", entry["node"], outcome, seconds))
    return align(table)


# ======================================================================================================================
# src/process/windows.py
#
# Processes and file locks on Windows.
#
# A node runs in a job object, which holds its whole tree and ends it when the node or geng ends. Windows has no signal
# that asks a program to end, so stopping one is killing it. A program gets one command line, which geng must quote.
# ======================================================================================================================

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import queue
    import subprocess

    SHELL = "cmd"
    NODE_DEFAULTS = {"PYTHONIOENCODING": "utf-8"}  # edges are UTF-8, and Python would use the code page for a pipe
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    LOCKED_BYTE = 1 << 20  # past the file's content, which a lock would make unreadable

    Handle = ctypes.c_void_p
    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel32.CreateJobObjectW.restype = Handle
    kernel32.OpenProcess.restype = Handle
    JOBS_LEFT_RUNNING: dict[str, list[Handle]] = {}  # by $GENG_JOB

    def try_lock(fd: int) -> bool:
        os.lseek(fd, LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(fd: int) -> None:
        os.lseek(fd, LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def slot_limit() -> int:
        return 1000

    def birth(pid: int) -> str:
        """When a living process started, which tells it from a later one with its id; "" if there is none."""
        query_and_wait = 0x00101000
        process = kernel32.OpenProcess(query_and_wait, False, pid)
        if not process:
            return ""
        times = [ctypes.c_uint64() for _ in range(4)]
        kernel32.GetProcessTimes(Handle(process), *map(ctypes.byref, times))
        is_alive = kernel32.WaitForSingleObject(Handle(process), 0) != 0
        kernel32.CloseHandle(Handle(process))
        return str(times[0].value) if is_alive else ""

    def signal_trees(wanted: Callable[[str], bool], leaders: Collection[int], signal_name: str) -> bool:
        """No tree outlives the geng that started it, so only those that this one left running can be found."""
        for token in filter(wanted, list(JOBS_LEFT_RUNNING)):
            for job in JOBS_LEFT_RUNNING.pop(token, []):
                kernel32.TerminateJobObject(job, 1)
                kernel32.CloseHandle(job)
        return False

    def cmd_words(program: str, words: Sequence[str]) -> list[str]:
        """Arguments as they must be written to pass through cmd.exe unchanged."""
        written = []
        for word in words:
            if re.search(r'["%!\0-\x1f]', word):
                problem = "cmd.exe would cut or run an argument that holds a newline, a quote, % or !"
                raise OSError(errno.E2BIG, problem, program)
            if re.fullmatch(r"[\w./:-]+", word):
                written.append(word)
            else:
                written.append('"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"')
        return written

    def find_program(name: str, env: dict[str, str], cwd: str) -> str:
        endings = env.get("PATHEXT", ".EXE;.CMD").split(";")
        if os.path.splitext(name)[1]:
            endings.insert(0, "")
        folders = [""] if re.search(r"[/\\]", name) else env.get("PATH", "").split(os.pathsep)
        for folder in folders:
            for ending in endings:
                candidate = os.path.normpath(os.path.join(cwd, folder, name + ending))
                if os.path.isfile(candidate):
                    return candidate
        raise FileNotFoundError(errno.ENOENT, "not found on PATH", name)

    def command_line(command: Command) -> str:
        argv = command.argv
        shell = os.environ.get("COMSPEC", "cmd.exe")
        at = code_after(argv, 0, "cmd") if interpreter_of(argv[0]) == "cmd" else None
        if at and at != STDIN:  # cmd.exe reads its line itself, and knows nothing of the escapes of list2cmdline
            code = argv[at].strip()
            if "\n" in code:
                problem = "it would run only the first line; write `run` on one line or as a list"
                raise OSError(errno.E2BIG, problem, "cmd.exe")
            line = " ".join([code, *cmd_words("cmd.exe", argv[at + 1 :])])
            return f'"{shell}" /d /s {" ".join(argv[1:at])} "{line}"'

        program = find_program(argv[0], command.env, command.cwd)
        if program.lower().endswith((".cmd", ".bat")):
            return f'"{shell}" /d /s /c ""{program}" {" ".join(cmd_words(program, argv[1:]))}"'
        return subprocess.list2cmdline([program, *argv[1:]])

    def put_in_job(process: Handle) -> Handle:
        """Give a process a job object that kills all in it when its last handle is closed."""
        kill_on_close, extended_limits = 0x2000, 9
        job = Handle(kernel32.CreateJobObjectW(None, None))
        words = 36 if sys.maxsize > 1 << 32 else 28  # the size of JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        limits = (ctypes.c_uint32 * words)(0, 0, 0, 0, kill_on_close)
        is_set = kernel32.SetInformationJobObject(job, extended_limits, limits, ctypes.sizeof(limits))
        if not (is_set and kernel32.AssignProcessToJobObject(job, process)):
            raise ctypes.WinError(ctypes.get_last_error())
        return job

    class Child:
        """A node's running process. Pipes cannot be polled here, so each has a thread that reads it."""

        def __init__(self, command: Command, stdin_path: str) -> None:
            suspended = 0x4  # so that it is in its job object before it can start another
            with open(stdin_path, "rb") as stdin:
                self.process = subprocess.Popen(
                    command_line(command),
                    cwd=command.cwd,
                    env=command.env,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    creationflags=DETACHED["creationflags"] | suspended,
                )
            self.pid = self.process.pid
            self.token = command.env["GENG_JOB"]
            handle = Handle(int(cast(Any, self.process)._handle))
            try:
                self.job = put_in_job(handle)
            except OSError:
                self.process.kill()
                raise
            ctypes.WinDLL("ntdll").NtResumeProcess(handle)

            self.pieces: queue.Queue[tuple[int, bytes]] = queue.Queue(16)  # an empty piece ends its stream
            self.open_streams = {1, 2}
            for stream, pipe in ((1, self.process.stdout), (2, self.process.stderr)):
                threading.Thread(target=self.relay, args=(stream, pipe), daemon=True).start()

        def relay(self, stream: int, pipe: Any) -> None:
            with suppress(OSError), pipe:
                while data := pipe.read(1 << 16):
                    self.pieces.put((stream, data))
            self.pieces.put((stream, b""))

        def read(self, seconds: float) -> list[tuple[int, bytes]]:
            """Wait at most that long for output or for its end. Gives pieces of stdout (1) and stderr (2)."""
            with suppress(subprocess.TimeoutExpired, queue.Empty):
                if not self.open_streams:
                    self.process.wait(seconds)
                    return []
                stream, data = self.pieces.get(timeout=seconds)
                if data:
                    return [(stream, data)]
                self.open_streams.remove(stream)
            return []

        def exit_code(self) -> int | None:
            return self.process.poll()

        def send(self, signal_name: str) -> None:
            kernel32.TerminateJobObject(self.job, 1)

        def finish(self) -> list[tuple[int, bytes]]:
            """Kill its tree, which closes the pipes, and give the output that was still in them."""
            self.send("KILL")
            kernel32.CloseHandle(self.job)
            pieces = []
            while self.open_streams:
                pieces += self.read(1)
            return pieces

        def leave(self) -> list[tuple[int, bytes]]:
            """Like `finish`, but what it started lives on. Their output is read and dropped, or writing would block."""

            def drop_output() -> None:
                while self.open_streams:
                    self.read(60)

            JOBS_LEFT_RUNNING.setdefault(self.token, []).append(self.job)
            pieces = []
            for _ in range(self.pieces.maxsize + 4):  # all that the queue and the pipes can hold
                waiting = len(self.open_streams)
                pieces += (more := self.read(0.1))
                if not more and len(self.open_streams) == waiting:
                    break
            threading.Thread(target=drop_output, daemon=True).start()
            return pieces

        def may_have_left_processes(self) -> bool:
            return False


# ======================================================================================================================
# src/process/unix.py
#
# Processes and file locks on Linux and macOS.
#
# A node runs in a session of its own, and all that it starts inherits its $GENG_JOB. So its tree is its process group,
# every process with that token, and everything below those. Linux lists them in /proc, and macOS through `ps`.
# ======================================================================================================================

if sys.platform != "win32":
    import fcntl
    import select

    SHELL = "shell"
    NODE_DEFAULTS: dict[str, str] = {}
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    DETACHED: dict[str, Any] = {"start_new_session": True}  # so that Ctrl-C reaches only geng
    PIPE_BYTES = 1 << 20

    def try_lock(fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(fd: int) -> None:
        """Closing is not enough: a process that another thread is starting holds a copy of `fd` for a moment."""
        fcntl.flock(fd, fcntl.LOCK_UN)

    def slot_limit() -> int:
        """How many nodes the limits on open files and on processes, which counts threads too, have room for."""
        slots = MAX_NODES
        for limit_name, for_each_node in (("SC_OPEN_MAX", 10), ("SC_CHILD_MAX", 4)):
            limit = os.sysconf(limit_name)
            if limit > 0:
                slots = min(slots, (limit - 16) // for_each_node)
        return max(slots, 1)

    def read_proc(path: str) -> bytes:
        try:
            with open(f"/proc/{path}", "rb", buffering=0) as file:
                return file.readall()
        except OSError:
            return b""

    def living_stat(pid: int) -> list[bytes]:
        """The fields of /proc/PID/stat from the state on; none if the process has ended."""
        fields = read_proc(f"{pid}/stat").rpartition(b")")[2].split()
        return [] if fields[:1] == [b"Z"] else fields

    def run_ps(*args: str) -> str:
        env = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}  # start times are compared as text
        done = subprocess.run(["ps", *args], stdin=subprocess.DEVNULL, capture_output=True, env=env, **DETACHED)
        output: bytes = done.stdout
        return output.decode(errors="replace")

    def birth(pid: int) -> str:
        """When a living process started, which tells it from a later one with its id; "" if there is none."""
        if sys.platform == "linux":
            fields = living_stat(pid)
            return fields[19].decode() if fields else ""
        state, _, started = run_ps("-o", "stat=,lstart=", "-p", str(pid)).strip().partition(" ")
        return "" if state.startswith("Z") else started.strip()

    def token_of(pid: int) -> str:
        """The $GENG_JOB of a process on Linux."""
        for _ in range(100):
            environment = read_proc(f"{pid}/environ")
            if environment or not is_between_programs(pid):
                break
            time.sleep(0.002)
        return (b"\0" + environment).partition(b"\0GENG_JOB=")[2].partition(b"\0")[0].decode(errors="replace")

    def is_between_programs(pid: int) -> bool:
        """Whether a process only seemed to have no environment, since it was in the middle of an `exec`."""
        fields = living_stat(pid)
        if len(fields) < 49:
            return False
        memory, code_start, environment_start, environment_end = (int(fields[at]) for at in (20, 23, 47, 48))
        return memory > 0 and (code_start == 0 or environment_start != environment_end)

    def process_tokens() -> dict[int, str]:
        """Every process, with its $GENG_JOB."""
        if sys.platform == "linux":
            return {int(name): token_of(int(name)) for name in os.listdir("/proc") if name.isdigit()}
        table = run_ps("-axEww", "-o", "pid=,command=")
        return {int(pid): token for pid, token in re.findall(r"(?m)^ *(\d+) (?:.* GENG_JOB=(\S+))?", table)}

    def process_parents(pids: Iterable[int]) -> list[tuple[int, int, int]]:
        """Living processes, each with its parent and its group."""
        if sys.platform == "linux":
            stats = {pid: living_stat(pid) for pid in pids}
            return [(pid, int(fields[1]), int(fields[2])) for pid, fields in stats.items() if fields]
        rows = [line.split() for line in run_ps("-ax", "-o", "pid=,ppid=,pgid=,stat=").splitlines()]
        return [(int(pid), int(parent), int(group)) for pid, parent, group, state in rows if state[0] != "Z"]

    def find_trees(wanted: Callable[[str], bool], leaders: Collection[int]) -> list[int]:
        """The processes with a wanted token, the groups of `leaders`, and all below those. Parents come first."""
        tokens = process_tokens()
        roots = [pid for pid, token in tokens.items() if token and wanted(token)]
        if not roots and not leaders:
            return []

        children: dict[int, list[int]] = {}
        for pid, parent, group in process_parents(tokens):
            children.setdefault(parent, []).append(pid)
            if group in leaders:
                roots.append(pid)

        members = set(reach(roots, lambda pid: children.get(pid, ()))) - {os.getpid()}
        tops = members.difference(*(children.get(pid, ()) for pid in members))
        return list(reach(tops, lambda pid: members.intersection(children.get(pid, ()))))

    def signal_trees(wanted: Callable[[str], bool], leaders: Collection[int], signal_name: str) -> bool:
        """False if there is no such process. Parents go first, or a shell would go on to its next command."""
        pids = find_trees(wanted, leaders)
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.Signals[f"SIG{signal_name}"])
        return bool(pids)

    def find_program(name: str, path: str, cwd: str) -> str:
        if "/" in name:
            return name
        folders = path.split(":")
        if name == "sh":
            folders.append("/bin")
        for folder in folders:
            candidate = os.path.join(cwd, folder, name)
            if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
                return candidate
        raise FileNotFoundError(errno.ENOENT, "not found on PATH", name)

    class Child:
        """A node's running process. Its output comes through pipes, since `> /dev/stdout` would truncate a file."""

        def __init__(self, command: Command, stdin_path: str) -> None:
            self.token = command.env["GENG_JOB"]
            self.began = time.monotonic()
            self.pipes: dict[int, int] = {}  # each that is still open, to its stream
            program = find_program(command.argv[0], command.env.get("PATH", os.defpath), command.cwd)
            its_ends = [os.open(stdin_path, os.O_RDONLY)]
            try:
                for stream in (1, 2):
                    its_ends.append(self.open_pipe(stream))
                stdin, stdout, stderr = its_ends
                self.process = subprocess.Popen(
                    command.argv,
                    executable=program,
                    env=command.env,
                    cwd=command.cwd,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    **DETACHED,
                )
            except BaseException:
                for fd in self.pipes:
                    os.close(fd)
                raise
            finally:
                for fd in its_ends:
                    os.close(fd)
            self.pid = self.process.pid

            self.poller = select.poll()
            for fd in self.pipes:
                self.poller.register(fd, select.POLLIN)
            self.pidfd: int | None = None  # it becomes readable when the process ends
            if sys.platform == "linux":
                with suppress(OSError, AttributeError):  # an old kernel, or a Python that was built for one
                    self.pidfd = os.pidfd_open(self.pid)
                    self.poller.register(self.pidfd, select.POLLIN)

        def open_pipe(self, stream: int) -> int:
            """Returns the end to write to."""
            read_end, write_end = os.pipe()
            self.pipes[read_end] = stream
            os.set_blocking(read_end, False)
            if sys.platform == "linux" and stream == 1:
                with suppress(OSError):  # Node.js exits without waiting for a full pipe to drain
                    fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            return write_end

        def read(self, seconds: float) -> list[tuple[int, bytes]]:
            """Wait at most that long for output or for its end. Gives pieces of stdout (1) and stderr (2)."""
            if not self.pipes and self.pidfd is None:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(seconds)
                return []
            ready = [fd for fd, _ in self.poller.poll(seconds * 1000) if fd in self.pipes]
            return self.read_pipes(ready, 1 << 16)

        def read_pipes(self, fds: Iterable[int], most: int) -> list[tuple[int, bytes]]:
            pieces = []
            for fd in fds:
                with suppress(BlockingIOError):
                    if data := os.read(fd, most):
                        pieces.append((self.pipes[fd], data))
                    else:
                        self.poller.unregister(fd)
                        os.close(fd)
                        del self.pipes[fd]
            return pieces

        def exit_code(self) -> int | None:
            """None while it runs. A signal gives 128 and its number, as in a shell."""
            code = self.process.poll()
            return code if code is None or code >= 0 else 128 - code

        def send(self, signal_name: str) -> None:
            signal_trees(self.token.__eq__, [self.pid], signal_name)

        def finish(self) -> list[tuple[int, bytes]]:
            """Kill its group, and give the output that was still in the pipes."""
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            pieces = self.read_pipes(list(self.pipes), PIPE_BYTES)
            self.close_pidfd()
            for fd in self.pipes:
                os.close(fd)
            return pieces

        def leave(self) -> list[tuple[int, bytes]]:
            """Like `finish`, but what it started lives on. Their output is read and dropped, or writing would fail."""

            def drop_output() -> None:
                while self.pipes:
                    self.read(60)

            pieces = self.read_pipes(list(self.pipes), PIPE_BYTES)
            self.close_pidfd()
            threading.Thread(target=drop_output, daemon=True).start()
            return pieces

        def close_pidfd(self) -> None:
            if self.pidfd is not None:
                self.poller.unregister(self.pidfd)
                os.close(self.pidfd)

        def may_have_left_processes(self) -> bool:
            """Reading every process takes longer than a quick node does, and only newer ones can be its own."""
            newest = int(read_proc("loadavg").rpartition(b" ")[2] or 0)  # the id that Linux gave out last
            is_quick = time.monotonic() - self.began < 0.25  # too quick for the ids to have come round again
            if not (is_quick and 0 <= newest - self.pid < 100):
                return True
            return any(token_of(pid) == self.token for pid in range(self.pid + 1, newest + 1))


# ======================================================================================================================
# src/process/system.py
#
# What the rest of geng asks of the operating system, with one meaning on each.
#
# unix.py and windows.py define the same names. This module picks one of the two, and no other imports them.
# ======================================================================================================================

# mypy: implicit-reexport



GRACE = 3.0  # seconds between asking a process tree to stop and killing it
CHUNK = 1 << 20
BINARY = getattr(os, "O_BINARY", 0)


def call(
    argv: Sequence[str], stdin: bytes = b"", timeout: float | None = None, **options: Any
) -> tuple[int, bytes, bytes]:
    """Run a short command of geng's own. Returns its exit code, stdout and stderr."""
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, **DETACHED | options) as process:
        try:
            out, err = process.communicate(stdin, timeout)
        finally:
            process.kill()
    return process.returncode, out, err


def kill_trees(wanted: Callable[[str], bool], leaders: Collection[int] = (), grace: float = 0.0) -> None:
    """End the processes with a wanted $GENG_JOB, the groups of `leaders` and all below, and wait until they are gone.

    For `grace` seconds they are only asked.
    """
    kill_from = time.monotonic() + grace
    while (now := time.monotonic()) < kill_from + GRACE:
        if not signal_trees(wanted, leaders, "TERM" if now < kill_from else "KILL"):
            return
        time.sleep(0.1 if grace else 0.005)


def discard(path: str | Path) -> None:
    """Delete a file if it is there. Windows refuses that while another program reads it, so then it is emptied."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except PermissionError:
        os.truncate(path, 0)


def move_over(source: str, path: str) -> None:
    """`os.replace`, which Windows refuses while another program, a virus scanner say, reads either file."""
    try:
        os.replace(source, path)
    except PermissionError:
        if SHELL != "cmd":
            raise
        shutil.copyfile(source, path)
        discard(source)


def remove_tree(path: str | Path) -> None:
    if not os.path.isdir(path):
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # git's objects on Windows, Go's module cache anywhere
        for folder, folders, files in os.walk(path):
            for entry in (os.path.join(folder, name) for name in ("", *folders, *files)):
                if not os.path.islink(entry):
                    os.chmod(entry, 0o700)
        shutil.rmtree(path)


# ======================================================================================================================
# src/process/files.py
#
# Reading and writing files.
# ======================================================================================================================

def read_bytes(path: str | Path, most: int = -1, *, from_end: bool = False) -> bytes:
    """Up to `most` bytes of a file; none if it does not exist."""
    try:
        with open(path, "rb", buffering=0 if most < 0 else -1) as file:
            if from_end:
                file.seek(max(0, file.seek(0, os.SEEK_END) - most))
            return file.read(most)
    except FileNotFoundError, NotADirectoryError:
        return b""


def create(path: str) -> int:
    """Open an empty file for writing, and make its folder if a node has removed that."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | BINARY
    for _ in range(20):  # it may be removing it still
        try:
            return os.open(path, flags, 0o666)
        except FileNotFoundError:
            with suppress(FileExistsError, FileNotFoundError):
                os.makedirs(os.path.dirname(path))
    return os.open(path, flags, 0o666)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def write_file(path: str, data: bytes) -> None:
    fd = create(path)
    try:
        write_all(fd, data)
    finally:
        os.close(fd)


def chunks(path: str) -> Iterator[bytes]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        while data := file.read(CHUNK):
            yield data


def replace_file(path: str, content: Iterable[bytes]) -> None:
    """Write a file so that a reader, or a crash, sees the old content or the new."""
    partial_path = f"{path}.geng-partial"
    try:
        with open(create(partial_path), "wb") as file:
            file.writelines(content)
        move_over(partial_path, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(partial_path)
        raise OSError(error.errno, error.strerror, path) from None


def hash_file(path: str) -> str:
    sha = hashlib.sha256()
    for data in chunks(path):
        sha.update(data)
    return sha.hexdigest()[:32]


def files_under(root: str, folder: str = "") -> Iterator[str]:
    """Paths from `root`, with slashes, of the files in one of its folders, without geng's and git's own."""
    for parent, folders, files in os.walk(os.path.join(root, folder)):
        folders[:] = sorted(name for name in folders if name not in (".git", ".geng"))
        prefix = os.path.relpath(parent, root).replace(os.sep, "/")
        yield from (f"{prefix}/{name}".removeprefix("./") for name in sorted(files))


# Opening and joining groups takes no slot, so without this a thousand items would start a thousand gits at once.
GIT_TURNS = threading.Semaphore(min(max(slot_limit() // 2, 1), 32))


# ======================================================================================================================
# src/process/capture.py
#
# One job's output, written to disk as it arrives.
#
# Stdout and stderr are kept exactly as they were printed, since they are edges. One that holds a secret gets a masked
# twin, which is what people are shown. The log has both streams in the order that they came, masked, and of a long
# output only the start and the end. A file is made when there is something to put in it.
# ======================================================================================================================

LOG_HEAD_BYTES = 4 << 20
LOG_TAIL_BYTES = 1 << 17
RECENT_BYTES = 500


def masked_twin(path: str) -> str:
    return path + ".masked"


def shown_file(path: str) -> str:
    """The file to read when a job's output is to be shown, journaled or published."""
    return masked_twin(path) if os.path.exists(masked_twin(path)) else path


def transcript_file(out_path: str) -> str:
    """All that an agent printed, where its output is only the reply's text."""
    return out_path.removesuffix(".out") + ".raw"


def activity_file(out_path: str) -> str:
    """A line for each thing that an agent did."""
    return out_path.removesuffix(".out") + ".activity"


class LateFile:
    """A file that is made at its first byte."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd: int | None = None
        self.size = 0

    def write(self, data: bytes) -> None:
        if not data:
            return
        if self.fd is None:
            self.fd = create(self.path)
        write_all(self.fd, data)
        self.size += len(data)

    def close(self) -> None:
        if self.fd is not None:
            fd, self.fd = self.fd, None
            os.close(fd)


class StreamFile:
    """A stream as it was printed and, from its first secret on, its masked twin."""

    def __init__(self, path: str, secrets: Secrets) -> None:
        self.file = LateFile(path)
        self.twin = LateFile(masked_twin(path))
        self.masker = StreamMasker(secrets)
        self.last_byte = b""

    def write(self, data: bytes, *, is_last: bool = False) -> bytes:
        """Returns the masked bytes that can be shown by now."""
        clean_size = self.file.size - len(self.masker.held)
        self.file.write(data)
        self.last_byte = data[-1:] or self.last_byte
        shown = self.masker.push(data, is_last=is_last)
        if self.masker.has_masked:
            if not self.twin.size:
                self.start_twin(clean_size)
            self.twin.write(shown)
        return shown

    def start_twin(self, clean_size: int) -> None:
        for data in chunks(self.file.path):
            self.twin.write(data[: clean_size - self.twin.size])

    def close(self) -> None:
        self.file.close()
        self.twin.close()


class JobLog:
    """The log. Past LOG_HEAD_BYTES it keeps only its latest bytes, and writes those when it is closed."""

    def __init__(self, path: str, whole_paths: str) -> None:
        self.file = LateFile(path)
        self.whole_paths = whole_paths
        self.tail = bytearray()
        self.is_cut = False
        self.at_line_start = True
        self.stream = 0  # the one that it shows at present; 0 for geng's own notes

    def add(self, stream: int, data: bytes) -> None:
        if not data:
            return
        if stream != self.stream:
            self.stream = stream
            if not self.at_line_start:
                self.write(b"\n")
            self.write({0: b"", 1: b"--- stdout ---\n", 2: b"--- stderr ---\n"}[stream])
        self.write(data)
        self.at_line_start = data.endswith(b"\n")

    def write(self, data: bytes) -> None:
        if self.file.size < LOG_HEAD_BYTES:
            self.file.write(data)
            return
        if not self.is_cut:
            self.is_cut = True
            notice = f"\n[only the end follows, once the node has ended; the whole is in {self.whole_paths}]\n"
            self.file.write(notice.encode(errors="replace"))
        self.tail += data[-LOG_TAIL_BYTES:]
        del self.tail[:-LOG_TAIL_BYTES]

    def close(self) -> None:
        tail, self.tail = bytes(self.tail), bytearray()
        try:
            self.file.write(tail)
        finally:
            self.file.close()


class Capture:
    """The files of one job. `size` and `sha` describe its stdout, and `recent` is the end of what the log shows."""

    def __init__(self, out_path: str, err_path: str, log_path: str, secrets: Secrets) -> None:
        self.out_path = out_path
        self.secrets = secrets
        self.streams = {1: StreamFile(out_path, secrets), 2: StreamFile(err_path, secrets)}
        self.activities = LateFile(activity_file(out_path))
        self.log = JobLog(log_path, f"{out_path} and {err_path}")
        self.hash = hashlib.sha256()
        self.recent = b""
        self.logs_stdout = True  # False while the log shows an agent's activity in place of its records
        self.is_closed = False

    @property
    def size(self) -> int:
        return self.streams[1].file.size

    @property
    def sha(self) -> str:
        return self.hash.hexdigest()[:32] if self.size else ""

    def note(self, text: str) -> None:
        """Put a line of geng's own in the log."""
        self.log.add(0, self.secrets.mask(text).encode(errors="replace") + b"\n")

    def note_activity(self, line: str) -> None:
        self.note(f"> {line}")
        self.activities.write(self.secrets.mask(line).encode(errors="replace") + b"\n")

    def feed(self, stream: int, data: bytes) -> None:
        """Keep some stdout (1) or stderr (2)."""
        if stream == 1:
            self.hash.update(data)
        self.show(stream, self.streams[stream].write(data))

    def show(self, stream: int, masked: bytes) -> None:
        if stream == 1 and not self.logs_stdout:
            return
        self.log.add(stream, masked)
        self.recent = (self.recent + masked[-RECENT_BYTES:])[-RECENT_BYTES:]

    def end_streams(self) -> None:
        """A process has ended, so bytes that were held back as the possible start of a secret are not one."""
        for stream, file in self.streams.items():
            self.show(stream, file.write(b"", is_last=True))

    def copy(self, path: str, stream: int = 1) -> None:
        """Take on another job's output, from a new line."""
        for number, data in enumerate(chunks(path)):
            if number == 0 and self.streams[stream].last_byte not in (b"", b"\n"):
                self.feed(stream, b"\n")
            self.feed(stream, data)

    def replace_stdout(self, text: str) -> None:
        """Make a reply's text the output. What was printed so far becomes the transcript."""
        self.end_streams()
        printed = self.streams[1]
        printed.close()
        if printed.file.size:
            move_over(self.out_path, transcript_file(self.out_path))
        if printed.twin.size:
            move_over(printed.twin.path, masked_twin(transcript_file(self.out_path)))

        self.streams[1] = StreamFile(self.out_path, self.secrets)
        self.hash = hashlib.sha256()
        self.logs_stdout = True
        if text:
            self.note("the reply's text:")
            self.feed(1, text.removesuffix("\n").encode(errors="replace") + b"\n")

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        try:
            self.end_streams()
        finally:
            for file in self.streams.values():
                file.close()
            self.activities.close()
            self.log.close()


# ======================================================================================================================
# src/process/inherited.py
#
# The environment that geng was started with: what its nodes inherit, and which values are secrets.
# ======================================================================================================================

# What a git hook sets, and what an outer run of geng sets. Neither is about this run's repository or nodes.
FOREIGN = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|NAMESPACE|OBJECT_DIRECTORY|QUARANTINE_PATH"
    r"|ALTERNATE_OBJECT_DIRECTORIES|\w+_PATHSPECS)|GENG_(BRANCH|BASE|CAUSE|ENV_KEYS|SESSION|ITEM_KEY|SCRATCH|SLOTS)"
)


def own_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not FOREIGN.fullmatch(name)}


def hook_environment(git_dir: str) -> dict[str, str]:
    """What a node in the checkout gets back when geng is a hook of the repository at `git_dir`.

    Under `git commit -a` or `git commit PATH`, what is being committed is staged in an index file of its own. The usual
    index is not named, since a test that makes a repository of its own would then write to it.
    """
    if "GIT_INDEX_FILE" not in os.environ:
        return {}
    index = Path(os.environ["GIT_INDEX_FILE"]).resolve()
    if index.name == "index" or not index.is_relative_to(Path(git_dir).resolve()):
        return {}
    return {"GIT_INDEX_FILE": str(index)}


def find_secrets(env: Mapping[str, str], env_files: Iterable[str | Path] = ()) -> dict[str, str]:
    """The secrets of an environment and of `.env` files, by name. A name's second value gets a number."""
    sources = [env]
    for path in env_files:
        with suppress(OSError):
            sources.append(parse_env_file(Path(path).read_text(encoding="utf-8-sig", errors="replace")))

    found: dict[str, str] = {}
    for number, source in enumerate(sources, 1):
        for name, value in secrets_among(source).items():
            if found.setdefault(name, value) != value:
                found[f"{name} {number}"] = value
    return found


# ======================================================================================================================
# src/process/running.py
#
# Running one command to its end, on the thread that asks for it.
#
# That thread reads the output, minds the timeout and sends every signal. Another thread can only ask, through a
# `Stopper`, and so never waits for a process. However the command ends, nothing that it started is left alive.
# ======================================================================================================================

LOOK_SECONDS = 0.05  # between looks at the stopper and the clock, while a process is silent
WATCH_SECONDS = 1.0

Feed = Callable[[int, bytes], None]  # takes some stdout (1) or stderr (2)


class Exit(NamedTuple):
    code: int
    seconds: float
    timed_out: bool = False
    stopped: bool = False  # geng asked it to end, so `code` is no result


class OutputLost(Exception):
    """What a process printed could not be stored, as when the disk is full. That is no failure of its node."""

    def __init__(self, error: OSError) -> None:
        super().__init__(str(error))
        self.error = error


class Stopper:
    """How any thread ends a job's processes, present and future. Neither `stop` nor `kill` blocks."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.at_once = False

    @property
    def requested(self) -> bool:
        return self.event.is_set()

    def stop(self) -> None:
        """Ask the tree to end, and kill it if it has not after GRACE."""
        self.event.set()

    def kill(self) -> None:
        self.at_once = True
        self.event.set()

    def wait(self, seconds: float) -> bool:
        """Sleep, but no longer than until a stop is requested. Returns whether one is."""
        return self.event.wait(seconds)


def run_process(
    command: Command,
    stdin_path: str,
    feed: Feed,
    *,
    stopper: Stopper,
    timeout: float = 0,
    on_start: Callable[[int], None] | None = None,
    watch: Callable[[], object] | None = None,
    leave_running: bool = False,
) -> Exit:
    """Run a command. `watch` is called about once a second, and stops it by returning a true value.

    With `leave_running`, what a command that ends by itself started in the background lives on, until `kill_trees`.
    Raises OSError or ValueError if it cannot start, and OutputLost if one of the callbacks raises an OSError.
    """
    if stopper.requested:
        return Exit(0, 0.0, stopped=True)

    began = time.monotonic()
    child = Child(command, stdin_path)
    ended_by_itself = False
    try:
        try:
            if on_start:
                on_start(child.pid)
            reason = follow_child(child, feed, stopper, began + timeout if timeout else math.inf, watch)
            ended_by_itself = not reason
            if reason:
                stop_child(child, feed, stopper, command.stop_signal)
        finally:
            seconds = time.monotonic() - began
            if leave_running and ended_by_itself:
                last_pieces = child.leave()
            else:
                last_pieces = end_tree(child, command, ended_by_itself)
        for stream, data in last_pieces:
            feed(stream, data)
    except OSError as error:
        raise OutputLost(error) from None
    return Exit(child.exit_code() or 0, seconds, reason == "timeout", reason == "stop")


def follow_child(
    child: Child, feed: Feed, stopper: Stopper, deadline: float, watch: Callable[[], object] | None
) -> str:
    """Pass its output on until it ends (""), is due to be stopped ("stop"), or is out of time ("timeout")."""
    next_watch = time.monotonic() + WATCH_SECONDS
    while True:
        for stream, data in child.read(LOOK_SECONDS):
            feed(stream, data)

        now = time.monotonic()
        if child.exit_code() is not None:  # asked first: it may have ended in time while geng was suspended
            return ""
        if stopper.requested:
            return "stop"
        if now >= deadline:
            return "timeout"
        if watch and now >= next_watch:
            next_watch = now + WATCH_SECONDS
            if watch():
                return "stop"


def stop_child(child: Child, feed: Feed, stopper: Stopper, signal_name: str) -> None:
    """Ask its tree to end, and take its last words for at most GRACE."""
    if stopper.at_once:
        return
    child.send(signal_name)
    deadline = time.monotonic() + GRACE
    while child.exit_code() is None and not stopper.at_once and time.monotonic() < deadline:
        for stream, data in child.read(LOOK_SECONDS):
            feed(stream, data)


def end_tree(child: Child, command: Command, ended_by_itself: bool) -> list[tuple[int, bytes]]:
    """Leave nothing of a command alive, here or where its launcher ran it. Returns its last output."""
    if child.exit_code() is None:
        with suppress(OSError):  # out of open files; `finish` still ends its group
            child.send("KILL")
    last_pieces = child.finish()
    child.process.wait()
    if child.may_have_left_processes():
        kill_trees(child.token.__eq__)
    if command.stop and not ended_by_itself:
        run_stop_command(command.stop, command.env.get("GENG_ROOT", command.cwd))
    return last_pieces


def run_stop_command(stop: Mapping[str, Any], cwd: str) -> None:
    """A launcher's `stop`. It may fail: the work that it ends may be over already."""
    env = own_environment()

    def lookup(name: str) -> str:
        return variable({}, env, name) if name.startswith("env.") else f"{{{name}}}"

    with suppress(OSError, Refusal, subprocess.TimeoutExpired):
        env |= {name: fill(parse_word(value), lookup) for name, value in stop["env"].items()}
        call(fill_words(stop["argv"], lookup), timeout=30, env=env, cwd=cwd)


def cannot_start(error: OSError | ValueError, command: Command, node: Node) -> Refusal:
    """Why a command did not start, with the remedy."""
    program = command.shown[0]
    if isinstance(error, ValueError):
        return Refusal(f"`{program}` cannot be started: {error}", code=CANNOT_RUN)

    too_long_for_windows = getattr(error, "winerror", 0) == 206
    if error.errno == errno.E2BIG or too_long_for_windows:
        paths = [f"{{{need}_path}}" for need, part in node.refs.values() if not part] or ["a path"]
        remedy = f'send the text on stdin (prompt_via = "stdin"), or pass {listing(paths)} in its place'
        return Refusal(f"`{program}`: {error.strerror}; {remedy}", code=CANNOT_RUN)
    if not os.path.isdir(command.cwd):
        return Refusal(f"the folder {command.cwd} does not exist; correct `cwd`", code=CANNOT_RUN)
    if isinstance(error, FileNotFoundError):
        return Refusal(f"`{program}` was not found; install it, or correct the command or PATH", code=NOT_FOUND)
    return Refusal(f"`{program}` cannot be run: {error.strerror}", code=CANNOT_RUN)


# ======================================================================================================================
# src/process/usage_file.py
#
# The file $GENG_USAGE, in which any process can say what it has used, its conversation, and when to call it again.
# ======================================================================================================================

class UsageFile:
    """What a process has written to $GENG_USAGE."""

    def __init__(self, path: str, agent: Agent) -> None:
        self.path = path
        self.agent = agent
        self.stamp: tuple[int, int] | None = None
        self.usage: dict[str, Any] = {}
        self.session = ""
        self.retry_at = 0.0

    def refresh(self) -> bool:
        """Returns whether it has changed. A file that is half written leaves what was read before."""
        try:
            stat = os.stat(self.path)
        except OSError:
            return False
        if (stat.st_mtime_ns, stat.st_size) == self.stamp or not os.path.isfile(self.path):
            return False
        self.stamp = (stat.st_mtime_ns, stat.st_size)
        with suppress(OSError):
            self.take(records_in(read_bytes(self.path, MAX_RECORD_BYTES)))
        return True

    def take(self, records: Sequence[Any]) -> None:
        names = (*AMOUNT_NAMES, "model")
        meter = Meter(Reply({name: sorted({name, *getattr(self.agent.paths, name)}) for name in names}))
        for record in records:
            meter.take(record)
            if isinstance(record, dict):
                self.take_session(record.get("session"))
                self.take_retry_at(record.get("retry_at"))
        model = {"model": meter.model[:200]} if meter.model else {}
        self.usage = (meter.reported | model) or self.usage

    def take_session(self, session: Any) -> None:
        """An id that goes into a command must be harmless. One that only goes into $GENG_SESSION can be any text."""
        text = str(session) if type(session) in (str, int) else ""
        pattern = HARMLESS_SESSION if self.agent.session else ".{1,1000}"
        if text.isprintable() and re.fullmatch(pattern, text):
            self.session = text

    def take_retry_at(self, moment: Any) -> None:
        if type(moment) in (int, float) and 0 < moment < 1e11:
            self.retry_at = moment


# ======================================================================================================================
# src/process/agent_watch.py
#
# Following one call of an agent: what it does and spends, whether it should be stopped, and how it ended.
#
# Every node's process is followed in this way. One whose table says nothing of its output can still write its usage, a
# `session` or a `retry_at` to the file $GENG_USAGE.
# ======================================================================================================================

LINGER_SECONDS = 5.0  # that a program has to exit in, after its closing record
LAST_WORDS_BYTES = 1 << 13  # of its output, searched for trouble when no error record shows any
BREAKDOWNS = (129, 130, 134, 137, 139, 143)  # the exit codes of SIGHUP, SIGINT, SIGABRT, SIGKILL, SIGSEGV and SIGTERM
PLAIN_PROGRAM = Agent({})


class AgentReport(NamedTuple):
    exit: int = 0  # the code to judge it by
    usage: Mapping[str, Any] = {}  # of this call alone
    total: Mapping[str, Any] = {}  # of its conversation
    session: str = ""
    error: str = ""  # one line; with an exit that is ok, geng fails the call
    trouble: str = ""  # "limit", "login", "stall", "budget" or "session"
    retry_at: float = 0.0
    no_reply: bool = False  # `reply.text` is declared, and there was none
    keeps_files: bool = False  # it failed, but its retry should go on from its files
    was_ended: bool = False  # by the watch, so this report counts, and not `Exit.stopped` or `Exit.timed_out`


class AgentWatch:
    """`feed` and `look` are for `run_process`. Other threads may read `activity` and `usd`."""

    def __init__(self, agent: Agent | None, capture: Capture, usage_path: str, live_path: str, call: AgentCall) -> None:
        self.agent = agent or PLAIN_PROGRAM
        self.capture = capture
        self.live_path = live_path
        self.call = call
        self.transcript = Transcript(self.agent.paths)
        self.usage_file = UsageFile(usage_path, self.agent)
        self.cutters = {1: LineCutter(), 2: LineCutter(LAST_WORDS_BYTES)}
        self.reads_lines = bool(self.agent.reply or self.agent.signs.retrying)
        self.last_words = b""

        self.activity = ""
        self.usd = 0.0  # a look behind, so that a budget does not stop a program that reports its cost as it ends
        self.published: dict[str, Any] = {"activity": "", "usage": {}, "session": ""}

        self.looked_at = time.monotonic()
        self.has_progressed = False  # since the last look
        self.quiet_seconds = 0.0
        self.retries: Retries | None = None  # since it last made progress

        # As of the last look, since what it says once it is told to end is no guide to why it was.
        self.had_answered = False
        self.retried: Retries | None = None
        self.ended_for = ""  # "answer", or a trouble
        capture.logs_stdout = not self.agent.paths.activity

    # ---- While it runs

    def feed(self, stream: int, data: bytes) -> None:
        self.capture.feed(stream, data)
        if self.agent.trouble and (stream == 2 or not self.transcript.has_records):
            self.last_words = (self.last_words + data)[-LAST_WORDS_BYTES:]
        if self.reads_lines and self.ended_for != "answer":
            for line in self.cutters[stream].push(data):
                self.take_line(stream, line)
        if not self.retries:
            self.has_progressed = True

    def take_line(self, stream: int, line: bytes | None) -> None:
        if line is None:
            if stream == 1:
                self.transcript.open_tools.clear()  # a record that long holds a tool's output
            return
        start = line[:LAST_WORDS_BYTES].decode(errors="replace")
        if first_match(self.agent.signs.retrying, start):
            self.take_retry(start)
            self.transcript.drop_pieces()
        elif stream == 1 and start.strip():
            self.retries = None
            self.has_progressed = True
        record = line_record(line) if stream == 1 else None
        if record is not None:
            self.take_record(record)

    def take_retry(self, line: str) -> None:
        if self.retries:
            self.retries.take(line)
            return
        self.retries = Retries(self.agent.signs, line)
        self.show_activity("waits to try a request again")

    def take_record(self, record: Any) -> None:
        if activity := self.transcript.take(record):
            self.last_words = b""  # it has got past whatever they complained of
            self.show_activity(activity)
        if self.transcript.session and self.transcript.session != self.published["session"]:
            self.publish()

    def show_activity(self, activity: str) -> None:
        masked = self.capture.secrets.mask(activity)  # first, since half of a secret would not be found
        if self.call.folder:
            masked = masked.replace(os.path.join(self.call.folder, ""), "")
        self.activity = shorten(printable(masked[:2000]), 200)
        self.capture.note_activity(self.activity)

    def look(self) -> bool:
        """Whether to stop it."""
        now = time.monotonic()
        passed = min(now - self.looked_at, 5.0)  # a longer gap means that geng or the machine was suspended
        self.looked_at = now
        has_written = self.usage_file.refresh()
        if self.has_progressed or has_written:
            self.quiet_seconds = 0
        else:
            self.quiet_seconds += passed
        self.has_progressed = False
        if self.retries:
            self.retries.seconds += passed
        self.had_answered = self.transcript.is_done
        self.retried = self.retries

        self.usd = self.published["usage"].get("usd", 0.0)
        self.publish()
        self.ended_for = self.reason_to_end()
        return bool(self.ended_for)

    def reason_to_end(self) -> str:
        is_working = bool(self.transcript.open_tools)
        is_silent = 0 < self.call.stall <= self.quiet_seconds
        if self.had_answered:
            is_over = is_silent if is_working else self.quiet_seconds >= LINGER_SECONDS
            return "answer" if is_over else ""
        if 0 < self.call.usd_left < self.usd:
            return "budget"
        if self.retries:
            wait = self.limit_end(self.retries.line) - time.time()
            return self.retries.trouble if is_silent or self.retries.are_in_vain(wait) else ""
        return "stall" if is_silent and not is_working else ""

    def usage(self) -> dict[str, Any]:
        return self.transcript.meter.usage(self.call.earlier) | self.usage_file.usage

    def session(self) -> str:
        preset = self.call.new_session if self.agent.session_words.new else ""
        return self.usage_file.session or self.transcript.session or self.call.session or preset

    def publish(self) -> None:
        """Tell `geng status` how it stands, and the next geng if this one is killed."""
        live = {"activity": self.activity, "usage": self.usage(), "session": self.session()}
        if live != self.published:
            self.published = live
            with suppress(OSError):  # on Windows a reader may hold it open
                replace_file(self.live_path, [self.capture.secrets.mask(json.dumps(live)).encode()])

    # ---- Once it has ended

    def finish(self, exit: Exit, ok_codes: Sequence[int]) -> AgentReport:
        """Make the reply's text the output, and say how the call went."""
        self.usage_file.stamp = None
        self.usage_file.refresh()
        if self.reads_lines and self.ended_for != "answer":
            self.read_the_rest()
        self.ended_for = self.ended_for or self.reason_behind(exit)
        no_reply = self.keep_reply()

        usage = self.usage()
        self.usd = usage.get("usd", 0.0)
        total = self.transcript.meter.total(self.call.earlier, usage)
        report = AgentReport(exit.code, usage, total, self.session(), no_reply=no_reply, was_ended=bool(self.ended_for))
        if self.ended_for == "answer":
            report = report._replace(exit=1 if self.transcript.error else min(ok_codes))
        elif self.ended_for:
            return self.with_reason_for_ending(report)
        elif exit.timed_out or exit.stopped:
            return report  # what it says of being interrupted is no error
        if report.exit in ok_codes and not self.transcript.error:
            return report
        return self.with_failure(report)

    def read_the_rest(self) -> None:
        """A last line may lack its newline, and a document of several lines can only be read whole."""
        for stream, cutter in self.cutters.items():
            for line in cutter.push(b"\n"):
                self.take_line(stream, line)
        if self.agent.reply and self.capture.size <= MAX_RECORD_BYTES:
            document = whole_document(read_bytes(self.capture.out_path))
            if isinstance(document, dict | list):
                self.transcript = Transcript(self.agent.paths)
                self.transcript.take(document)

    def reason_behind(self, exit: Exit) -> str:
        """What the watch would soon have ended it for, if something else came first."""
        said = self.transcript
        has_answered = self.had_answered and said.is_done and not said.error
        if has_answered and (exit.timed_out or (exit.stopped and not said.open_tools)):
            return "answer"
        return self.retried.trouble if self.retried and exit.timed_out else ""

    def keep_reply(self) -> bool:
        """Returns whether the reply that the table promises is missing. Output that is not JSON is the reply."""
        said = self.transcript
        was_logged = self.capture.logs_stdout
        if said.text is not None or said.error or (said.has_records and not was_logged):
            self.capture.replace_stdout(said.text or said.error)
        elif not was_logged:
            self.capture.end_streams()
            self.capture.logs_stdout = True
            for data in chunks(shown_file(self.capture.out_path)):
                self.capture.show(1, data)
        has_reply = (said.text or "").strip() if said.has_records else self.capture.size
        return bool(self.agent.paths.text) and not has_reply

    def with_reason_for_ending(self, report: AgentReport) -> AgentReport:
        if self.ended_for == "budget":
            return self.with_budget_spent(report)
        if self.retried:
            line = self.retried.line
            return self.with_trouble(report, self.ended_for, f"it retried a request in vain: {message_in(line)}", line)
        if self.usage_file.retry_at > time.time():
            return self.with_trouble(report, "limit", "it waits for a limit to end", "")
        return report._replace(trouble="stall", error=f"it made no progress for {self.call.stall:g}s")

    def with_budget_spent(self, report: AgentReport) -> AgentReport:
        return report._replace(trouble="budget", error=f"it went past the ${self.call.usd_left:.2f} that were left")

    def with_failure(self, report: AgentReport) -> AgentReport:
        said = self.transcript
        if self.agent.budget_args and 0 < self.call.usd_left <= self.usd + 1e-6:
            return self.with_budget_spent(report)
        if self.usage_file.retry_at:
            return self.with_trouble(report, "limit", said.error or "it has met a limit", "")
        if said.overcome and not said.error:
            error = f"it answered, but still failed for an error on the way: {said.overcome}"
            return report._replace(error=self.one_line(error), keeps_files=True)

        last_words = printable(self.last_words.decode(errors="replace"))
        for evidence in (said.evidence, last_words):
            trouble, line = find_trouble(self.agent.signs, evidence)
            if trouble and (trouble != "session" or self.call.session):
                return self.with_trouble(report, trouble, said.error or line, f"{said.evidence}\n{last_words}")
        broke_down = report.exit in BREAKDOWNS and not said.error
        return report._replace(error=self.one_line(said.error), keeps_files=broke_down)

    def with_trouble(self, report: AgentReport, trouble: str, error: str, evidence: str) -> AgentReport:
        report = report._replace(trouble=trouble, error=self.one_line(error))
        if trouble == "login":
            return report._replace(error=f"{shorten(report.error, 200).rstrip('.')}; {self.agent.signs.remedy}")
        if trouble == "limit":
            return report._replace(retry_at=self.usage_file.retry_at or self.limit_end(evidence))
        return report

    def one_line(self, text: str) -> str:
        return shorten(printable(self.capture.secrets.mask(text)[:5000]), 500)

    def limit_end(self, evidence: str) -> float:
        now = time.time()
        if now < self.transcript.retry_at < 1e11:
            return self.transcript.retry_at
        end = find_limit_end(self.agent.signs, evidence, now)
        moment = local_moment(end, now) if isinstance(end, ClockTime) else end
        return moment if moment < 1e11 else 0.0


def local_moment(clock: ClockTime, now: float) -> float:
    """The end of that minute. Without a day or a year it is the next such time, or one that has only just passed."""
    today = time.localtime(now)
    if clock.year:
        dates = [(clock.year, clock.month, clock.day)]
    elif clock.month:
        dates = [(today.tm_year + step, clock.month, clock.day) for step in (-1, 0, 1)]
    else:
        dates = [(today.tm_year, today.tm_mon, today.tm_mday + step) for step in (-1, 0, 1)]
    try:
        moments = [time.mktime((*date, clock.hour, clock.minute + 1, 0, 0, 0, -1)) for date in dates]
    except OverflowError, ValueError:
        return 0.0
    return min((moment for moment in moments if moment > now - 3600), default=0.0)


def recover_call(
    agent: Agent | None, out_path: str, usage_path: str, live_path: str, earlier: Mapping[str, Any]
) -> AgentReport:
    """The usage and the conversation of a call whose geng was killed, from the files that it left."""
    agent = agent or PLAIN_PROGRAM
    printed = transcript_file(out_path) if os.path.exists(transcript_file(out_path)) else out_path
    transcript = read_transcript(printed, agent.paths) if agent.reply else Transcript(agent.paths)
    usage_file = UsageFile(usage_path, agent)
    for live in records_in(read_bytes(live_path, MAX_RECORD_BYTES)):
        if isinstance(live, dict):
            usage_file.take([live.get("usage") if not agent.reply else {}, {"session": live.get("session")}])
    usage_file.refresh()

    usage = transcript.meter.usage(earlier) | usage_file.usage
    total = transcript.meter.total(earlier, usage)
    return AgentReport(usage=usage, total=total, session=transcript.session or usage_file.session)


def read_transcript(path: str, paths: Reply) -> Transcript:
    transcript = Transcript(paths)
    start = read_bytes(path, MAX_RECORD_BYTES + 1)
    if len(start) <= MAX_RECORD_BYTES:
        for record in records_in(start):
            transcript.take(record)
        return transcript

    cutter = LineCutter()
    for data in chunks(path):
        for line in cutter.push(data):
            if record := line_record(line or b""):
                transcript.take(record)
    return transcript


# ======================================================================================================================
# src/process/environment_hook.py
#
# The code that every Python runs as it starts in a node, so that it imports the worktree and not the checkout.
#
# An editable install records the checkout's path, in one of three ways: as an entry of `sys.path`, inside an import hook,
# or as a link in site-packages. Nothing in the user's environment may be edited, so each is turned in memory instead.
# The code is text because the project's own interpreter runs it, and that may be as old as Python 3.6.
# ======================================================================================================================

# geng puts CHECKOUT, WORKTREE and OVERLAYS before this. OVERLAYS maps the prefix of each of the user's Pythons to its
# overlay's interpreter and site-packages.
PYTHON_HOOK = '''
import os
import sys
from importlib.machinery import PathFinder

former_entries = []  # of sys.path
links = {}  # the name of a linked package -> the folder of the worktree that should hold it


def is_inside(path, folder):
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(os.path.join(folder, "")))


def turned(value):
    """A path of the checkout, or a list or dict of paths, as it is in the worktree. Environments stay put."""
    if type(value) is list:
        return [turned(item) for item in value]
    if type(value) is dict:
        return {key: turned(item) for key, item in value.items()}
    if type(value) is not str or not os.path.isabs(value):
        return value
    path = folder = os.path.realpath(value)
    if not is_inside(path, CHECKOUT) or is_inside(path, WORKTREE) or is_inside(path, os.path.realpath(sys.base_prefix)):
        return value
    while len(folder) > len(CHECKOUT):
        if any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta")):
            return value
        folder = os.path.dirname(folder)
    return WORKTREE + path[len(CHECKOUT) :]


class WorktreeFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in links:
            return None
        spec = PathFinder.find_spec(name, [links[name]])
        if spec is None:
            raise ModuleNotFoundError("No module named " + repr(name), name=name)
        return spec

    @staticmethod
    def find_distributions(context=None):
        """`setup.py develop` leaves a package's version and entry points in the checkout."""
        if context is None or context.path is not sys.path or not hasattr(PathFinder, "find_distributions"):
            return []
        return PathFinder.find_distributions(type(context)(name=context.name, path=former_entries))


def turn_search_path():
    entries = []
    for entry in sys.path:
        new = turned(entry)
        if new != entry:
            former_entries.append(entry)
        if new not in entries:
            entries.append(new)
    sys.path[:] = entries


def turn_import_hooks():
    """A build backend's hook keeps its paths in itself or in its module."""
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module is None or module.__name__.startswith(("_frozen_importlib", "_geng_")):
            continue
        for owner in (finder, module):
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                if not name.startswith("__") and type(value) in (str, list, dict) and turned(value) != value:
                    setattr(owner, name, turned(value))


def turn_links():
    for folder in sys.path:
        if not folder.endswith("-packages") or not os.path.isdir(folder):
            continue
        for entry in os.scandir(folder):
            if entry.is_symlink() and turned(entry.path) != entry.path:
                links[entry.name.partition(".")[0]] = os.path.dirname(turned(entry.path))


def use_overlay():
    """One of the user's Pythons that is started by its own path sees its overlay too, and its pip installs there."""
    prefix = os.path.realpath(sys.prefix)
    python, packages = OVERLAYS.get(prefix, (None, None))
    if packages and packages not in sys.path:
        first = next((at for at, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
        sys.path.insert(first, packages)
    if not python and OVERLAYS and sys.prefix == sys.base_prefix and not is_inside(prefix, WORKTREE):
        python = next(iter(OVERLAYS.values()))[0]  # an environment with no pip leaves the system's on PATH
    if python:
        sys.meta_path.insert(0, PipRedirect(python))


class PipRedirect:
    """Sets PIP_PYTHON once pip is imported. Set for everyone, it would also take over the pip of a new environment."""

    def __init__(self, python):
        self.python = python

    def find_spec(self, name, path=None, target=None):
        if name == "pip._internal.cli.main":
            os.environ.setdefault("PIP_PYTHON", self.python)


def start():
    turn_search_path()
    turn_import_hooks()
    if WorktreeFinder not in sys.meta_path:
        sys.meta_path.insert(0, WorktreeFinder)
        turn_links()
        use_overlay()
'''

# Python imports only the first `sitecustomize` on its path. This one runs the one that it hides, and then the hook.
SITE_CUSTOMIZE = """\
import os
import sys
from importlib.machinery import PathFinder

import {hook}

later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
hidden = PathFinder.find_spec("sitecustomize", later)
try:
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])
finally:
    {hook}.start()
"""


# ======================================================================================================================
# src/process/environment_overlay.py
#
# An overlay: an empty virtual environment that is laid over one of the user's Pythons.
#
# It imports all that the user has installed, but whatever a node installs goes into the overlay, and is thrown away with
# it. It is written by hand, since the `venv` module would cost a process for each node.
# ======================================================================================================================

SCRIPTS_FOLDER = "Scripts" if sys.platform == "win32" else "bin"
PYTHON_FILE = "python.exe" if sys.platform == "win32" else "python"
LONGEST_SHEBANG = 120
DESCRIBE_PYTHON = """
import os, site, sys, sysconfig
sites = site.getsitepackages() + [site.getusersitepackages()]
name = "pypy" if sys.implementation.name == "pypy" else "python"
name += "%d.%d" % sys.version_info[:2] + ("t" if "t" in getattr(sys, "abiflags", "") else "")
facts = {
    "executable": sys.executable,
    "prefix": os.path.realpath(sys.prefix),
    "home": getattr(sys, "_home", None) or os.path.dirname(os.path.realpath(sys.executable)),
    "version": "%d.%d.%d" % sys.version_info[:3],
    "is_virtual": sys.prefix != sys.base_prefix,
    "scripts": sysconfig.get_path("scripts"),
    "sites": [entry for entry in sys.path if entry in sites],
    "layout": "Lib/site-packages" if os.name == "nt" else "lib/" + name + "/site-packages",
}
"""
PRINT_FACTS = f'import sys; sys.path.remove(""){DESCRIBE_PYTHON}import json; print(); print(json.dumps(facts))'


class UserPython(NamedTuple):
    """What an interpreter says of itself."""

    executable: str
    prefix: str
    home: str  # the folder of the interpreter that its environment was made from
    version: str
    is_virtual: bool
    scripts: str
    sites: list[str]  # its site-packages folders
    layout: str  # where site-packages lies in a virtual environment of this version


@cache
def describe_python(program: str, folder: str, env: tuple[tuple[str, str], ...]) -> UserPython | None:
    """Ask an interpreter, in the `folder` where a version manager would choose it. None if it does not work."""
    if is_this_python(program):
        names: dict[str, Any] = {}
        exec(DESCRIBE_PYTHON, names)
        return UserPython(**names["facts"])
    try:
        _, out, _ = call([program, "-E", "-c", PRINT_FACTS], timeout=60, cwd=folder, env=dict(env))
        return UserPython(**json.loads(out.splitlines()[-1]))
    except OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError:
        return None


def is_this_python(program: str) -> bool:
    """Whether starting a program would give the very interpreter and packages that geng runs with."""
    is_beside = os.path.dirname(program) == os.path.dirname(sys.executable)  # the folder decides the environment
    has_usual_packages = not (sys.flags.no_site or sys.flags.no_user_site)
    return is_beside and has_usual_packages and os.path.realpath(program) == os.path.realpath(sys.executable)


def make_overlay(python: UserPython, overlay: Path, hook_name: str, hook_text: str) -> None:
    """Write an overlay whose interpreter starts the hook by itself, even with `-I` or another PYTHONPATH."""
    packages = overlay / python.layout
    packages.mkdir(parents=True, exist_ok=True)
    (overlay / SCRIPTS_FOLDER).mkdir(exist_ok=True)
    settings = f"home = {python.home}\ninclude-system-site-packages = false\nversion = {python.version}\n"
    (overlay / "pyvenv.cfg").write_bytes(os.fsencode(settings))

    # pip hides the plain lines from a package that it builds. The others run the user's own .pth files.
    lines = [site for site in python.sites if site.isascii() or sys.platform != "win32"]
    lines += [f"import site; site.addsitedir({site!a})" for site in python.sites]
    lines.append(f"import {hook_name}; {hook_name}.start()")
    (packages / "zz_geng.pth").write_bytes(os.fsencode("\n".join(lines) + "\n"))
    (packages / f"{hook_name}.py").write_text(hook_text, encoding="utf-8")
    add_overlay_programs(python, overlay)


if sys.platform == "win32":

    def add_overlay_programs(python: UserPython, overlay: Path) -> None:
        """Only the interpreter. The user's other programs name their own, which the hook leads to the overlay."""
        launchers = Path(python.home, "Lib", "venv", "scripts", "nt")
        for launcher in (launchers / "venvlauncher.exe", launchers / "python.exe", Path(python.executable)):
            if launcher.exists():
                shutil.copyfile(launcher, overlay / SCRIPTS_FOLDER / PYTHON_FILE)
                return

else:

    def add_overlay_programs(python: UserPython, overlay: Path) -> None:
        """The interpreter under each of its names, and the user's programs, such as pytest, made to use it."""
        programs = overlay / SCRIPTS_FOLDER
        (overlay / "lib64").symlink_to("lib")
        for name in ("python", "python3", "python" + python.version.rpartition(".")[0]):
            (programs / name).symlink_to(os.path.realpath(python.executable))

        shebang = shebang_for(str(programs / PYTHON_FILE))
        for source in Path(python.scripts).glob("*"):
            if source.name.lower().startswith(("python", "activate")) or not source.is_file():
                continue
            if (body := script_body(source, python)) is not None:
                (programs / source.name).write_bytes(shebang + body)
                (programs / source.name).chmod(0o755)
            elif python.is_virtual:  # `python -m ruff` looks for its binary beside the interpreter
                (programs / source.name).symlink_to(source)


def script_body(script: Path, python: UserPython) -> bytes | None:
    """All but the first line of a script that this Python runs; None for any other file."""
    if not os.access(script, os.R_OK):
        return None
    with script.open("rb") as file:
        first, second = file.readline(1000), file.readline(1000)
        interpreter = os.fsencode(os.path.join(os.path.dirname(python.executable), "python"))
        is_indirect = second.startswith(b"'''exec'") and interpreter in second
        if first.startswith(b"#!" + interpreter) or is_indirect:
            return second + file.read()
    return None


def shebang_for(interpreter: str) -> bytes:
    if len(os.fsencode(interpreter)) <= LONGEST_SHEBANG and not re.search(r"\s", interpreter):
        return os.fsencode(f"#!{interpreter}\n")
    # The shell runs the second line, and Python reads it as a string.
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(interpreter)} \"$0\" \"$@\"\n' '''\n")


# ======================================================================================================================
# src/process/environment.py
#
# The environment of a node in a worktree: it runs the worktree's code, and installs nothing for the user.
#
# A developer's shell is full of ways back to the checkout. Search paths are rewritten here, and Python's editable
# installs are turned by a hook (environment_hook.py). Installs go to an overlay (environment_overlay.py). Both lie in the
# worktree's scratch folder, so they are gone whenever the pool makes the worktree clean again.
# ======================================================================================================================

# Variables that say where code is found. Each holds one path or several.
SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH"),
    *("PYTHONPATH", "MYPYPATH", "UV_PROJECT", "UV_WORKING_DIR", "PIPENV_PIPFILE", "PDM_PROJECT"),
    *("NODE_PATH", "npm_config_local_prefix", "CLASSPATH", "GOWORK", "PERL5LIB", "RUBYLIB", "BUNDLE_GEMFILE"),
)
# Variables that would send an install past the overlay, or have Python skip it.
INSTALL_TARGETS = ("PIP_PYTHON", "PIP_USER", "PIP_TARGET", "PIP_PREFIX", "UV_SYSTEM_PYTHON", "__PYVENV_LAUNCHER__")
PYTHON_NAMES = ("python.exe",) if sys.platform == "win32" else ("python3", "python")
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def worktree_environment(
    env: Mapping[str, str], checkout_top: str | Path, tree_path: str | Path, spec_prefix: str, scratch: str | Path
) -> dict[str, str]:
    """The user's `env` as a command in the worktree gets it. `spec_prefix` is the spec's folder in the repository."""
    checkout, tree = Path(os.path.realpath(checkout_top)), Path(os.path.realpath(tree_path))
    result = {name: value for name, value in env.items() if name not in INSTALL_TARGETS}
    for name in SEARCH_PATHS:
        if name in env:
            entries = env[name].split(os.pathsep)
            result[name] = os.pathsep.join(turned_to_worktree(entry, checkout, tree) for entry in entries)

    keep_builds_apart(result, Path(scratch))
    pythons = find_user_pythons(env, checkout / spec_prefix)
    hook_folder = prepare_pythons(list(pythons.values()), checkout, tree, Path(scratch))
    put_first(result, "PYTHONPATH", hook_folder)
    if active := pythons.get("active"):
        activate_overlay(result, active, overlay_folder(active, Path(scratch)))

    for folder in dict.fromkeys([tree, tree / spec_prefix]):
        activate_installed(result, folder)
    return result


def setup_environment(
    env: Mapping[str, str], checkout_top: str | Path, tree_path: str | Path, spec_prefix: str, scratch: str | Path
) -> dict[str, str]:
    """The same for `setup`, but with no environment active, so that uv and Poetry fill a `.venv` that it makes."""
    result = worktree_environment(env, checkout_top, tree_path, spec_prefix, scratch)
    if "CONDA_PREFIX" not in result:  # or else they would fall back to that one
        result.pop("VIRTUAL_ENV", None)
    return result


def environment_version(env: Mapping[str, str], checkout_top: str, spec_prefix: str) -> str:
    """Changes when a scratch folder would be filled otherwise, as after the user has activated another Python."""
    pythons = list(find_user_pythons(env, Path(os.path.realpath(checkout_top), spec_prefix)).values())
    programs_changed = [os.path.getmtime(python.scripts) for python in pythons if os.path.isdir(python.scripts)]
    return digest(checkout_top, pythons, programs_changed)


def turned_to_worktree(entry: str, checkout: Path, tree: Path) -> str:
    """A path of the checkout as it is in the worktree. An environment that lies in the checkout stays where it is."""
    if not os.path.isabs(entry):
        return entry
    path = Path(os.path.realpath(entry))
    if not path.is_relative_to(checkout) or path.is_relative_to(tree):
        return entry
    inside = path.relative_to(checkout)
    folders = [inside, *inside.parents][:-1]
    if any(os.path.exists(checkout / folder / mark) for folder in folders for mark in ENVIRONMENT_MARKS):
        return entry
    return str(tree / inside)


def put_first(env: dict[str, str], name: str, folder: Path) -> None:
    env[name] = f"{folder}{os.pathsep}{env[name]}" if env.get(name) else str(folder)


def keep_builds_apart(env: dict[str, str], scratch: Path) -> None:
    """Stop tools from using one folder for the checkout and every worktree, or one that outlives a cleaning."""
    if os.path.isabs(env.get("UV_PROJECT_ENVIRONMENT", "")):
        del env["UV_PROJECT_ENVIRONMENT"]
    if os.path.isabs(env.get("CARGO_TARGET_DIR", "")):  # Cargo would take another worktree's build for this one's
        env["CARGO_TARGET_DIR"] = str(scratch / "cargo")
    env["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
    env["PIPENV_VENV_IN_PROJECT"] = "1"


def find_user_pythons(env: Mapping[str, str], folder: Path) -> dict[str, UserPython]:
    """The "active" Python, which is the first on PATH, and geng's "own", which `{python}` names."""
    on_path = (shutil.which(name, path=env.get("PATH", os.defpath)) for name in PYTHON_NAMES)
    programs = {"active": next(filter(None, on_path), None), "own": sys.executable}
    steady = tuple(sorted((name, value) for name, value in env.items() if not name.startswith("GENG_")))
    pythons: dict[str, UserPython] = {}
    for role, program in programs.items():
        if any(python.prefix == os.path.realpath(sys.prefix) for python in pythons.values()):
            break
        if program and (python := describe_python(program, str(folder), steady)):
            pythons[role] = python
    return pythons


def overlay_folder(python: UserPython, scratch: Path) -> Path:
    return scratch / "python" / digest(python.prefix)[:8]


def prepare_pythons(pythons: list[UserPython], checkout: Path, tree: Path, scratch: Path) -> Path:
    """Write the hook and the overlays, unless an earlier command left them. Returns the hook's folder."""
    overlays = {}
    for python in pythons:
        overlay = overlay_folder(python, scratch)
        overlays[python.prefix] = (str(overlay / SCRIPTS_FOLDER / PYTHON_FILE), str(overlay / python.layout))
    hook_text = f"CHECKOUT = {str(checkout)!a}\nWORKTREE = {str(tree)!a}\nOVERLAYS = {overlays!a}\n{PYTHON_HOOK}"
    hook_name = f"_geng_{digest(hook_text)}"  # a name of its own, since a node may run geng in turn
    hook_folder = scratch / "python" / "hook"
    hook_file = hook_folder / f"{hook_name}.py"
    if hook_file.exists():
        return hook_folder

    remove_tree(scratch / "python")
    hook_folder.mkdir(parents=True)
    for python in pythons:
        make_overlay(python, overlay_folder(python, scratch), hook_name, hook_text)
    (hook_folder / "sitecustomize.py").write_text(SITE_CUSTOMIZE.format(hook=hook_name), encoding="utf-8")
    hook_file.write_text(hook_text, encoding="utf-8")  # last, since it marks the rest as complete
    return hook_folder


def activate_overlay(env: dict[str, str], python: UserPython, overlay: Path) -> None:
    """The overlay goes just ahead of the Python that it covers, so that other programs keep their order."""
    entries = env.get("PATH", os.defpath).split(os.pathsep)
    has_python = [any(os.path.isfile(os.path.join(entry, name)) for name in PYTHON_NAMES) for entry in entries]
    entries.insert(has_python.index(True) if any(has_python) else 0, str(overlay / SCRIPTS_FOLDER))
    env["PATH"] = os.pathsep.join(entries)
    if "VIRTUAL_ENV" in env or "CONDA_PREFIX" in env:
        env["VIRTUAL_ENV"] = str(overlay)
    if os.path.isabs(env.get("UV_PYTHON", "")):  # `uv pip` installs into an interpreter that is named by its path
        env["UV_PYTHON"] = python.version


def activate_installed(env: dict[str, str], folder: Path) -> None:
    """Put what was installed in a folder of the worktree ahead of all that the user has."""
    if (folder / "node_modules" / ".bin").is_dir():
        put_first(env, "PATH", folder / "node_modules" / ".bin")
    for name in (env.get("UV_PROJECT_ENVIRONMENT") or ".venv", "venv"):
        if (folder / name / "pyvenv.cfg").is_file():
            put_first(env, "PATH", folder / name / SCRIPTS_FOLDER)
            env["VIRTUAL_ENV"] = str(folder / name)
            return


# ======================================================================================================================
# src/process/locks.py
#
# Named locks and ports, which one node holds at a time among all runs of geng.
#
# Each is held through an open file or socket. So the system frees it when geng dies, and none is ever stale.
# ======================================================================================================================

# Ports 20000 to 29999 lie below those that systems give to outgoing connections. Whoever has bound the UDP port
# 19000 + N holds block N of them, which works between users too, as a shared file would not.
FIRST_PORT, PORTS_IN_BLOCK, PORT_BLOCKS, FIRST_GUARD_PORT = 20000, 10, 1000, 19000


class Held:
    """Some locks, or the ten ports from `first` on. Releasing twice does no harm."""

    def __init__(self, resources: ExitStack, first: int = 0) -> None:
        self.resources = resources
        self.first = first

    def release(self) -> None:
        self.resources.close()


class Locks:
    """The locks of one repository, as files in `folder`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def try_take(self, names: Iterable[str]) -> Held | None:
        """Take all of them, or else none, without waiting."""
        with ExitStack() as resources:
            for name in sorted(set(names)):
                os.makedirs(self.folder, exist_ok=True)
                file_name = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]
                fd = os.open(os.path.join(self.folder, file_name), os.O_RDWR | os.O_CREAT, 0o666)
                resources.callback(os.close, fd)
                if not try_lock(fd):
                    return None
                resources.callback(unlock, fd)
            return Held(resources.pop_all())


class Ports:
    """Gives out blocks of ten ports, in turn, so that a port is not reused while its last connections wind down."""

    def __init__(self) -> None:
        self.turns = itertools.count(os.getpid() * 97)

    def take(self) -> Held:
        """If no block can be had, as where sockets are forbidden, `first` is 0, which lets the system choose."""
        for _ in range(PORT_BLOCKS):
            block = next(self.turns) % PORT_BLOCKS
            first = FIRST_PORT + block * PORTS_IN_BLOCK
            try:
                with ExitStack() as resources:
                    guard = resources.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
                    guard.bind(("127.0.0.1", FIRST_GUARD_PORT + block))
                    for port in range(first, first + PORTS_IN_BLOCK):
                        probe_port(port)
                    return Held(resources.pop_all(), first)
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):  # Windows denies the ranges that it reserves
                    break
        return Held(ExitStack())


@cache
def has_dual_stack() -> bool:
    return socket.has_dualstack_ipv6()


def probe_port(port: int) -> None:
    """Raise OSError if a TCP port is taken at any address of this machine."""
    with socket.socket(socket.AF_INET6 if has_dual_stack() else socket.AF_INET) as probe:
        if has_dual_stack():
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if exclusive := getattr(socket, "SO_EXCLUSIVEADDRUSE", 0):  # or Windows would share the port
            probe.setsockopt(socket.SOL_SOCKET, exclusive, 1)
        probe.bind(("", port))


# ======================================================================================================================
# src/git/repository.py
#
# Run git, and ask the user's repository about its commits.
#
# geng's own git commands run none of the user's hooks and start nothing that would outlive them. A `Repo` may be used
# from any thread.
# ======================================================================================================================

SAVED_REFS = "refs/geng/saved"
GITLINK = "160000"  # the mode of a submodule in a tree
OWN_GIT_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.filesRefLockTimeout": "2000",  # two threads may save the same commit at once
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}


def git_bytes(
    cwd: str | Path, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, allow: Collection[int] = ()
) -> bytes:
    """What git prints. An exit code other than 0 and those in `allow` is a GengError."""
    try:
        with GIT_TURNS:
            for _ in range(3):
                code, out, err = call(["git", "-C", str(cwd), *args], stdin, env=env or own_environment())
                if code != -signal.SIGINT:  # Ctrl-C can reach git only before it has begun, so nothing is done twice
                    break
    except FileNotFoundError:
        raise GengError("git is not installed, or not on PATH", "install git") from None
    if code and code not in allow:
        verb = next((arg for arg in args if re.fullmatch("[a-z][a-z-]+", arg)), "")
        complaint = " ".join(err.decode(errors="replace").split())
        raise GengError(f"git {verb}: {complaint[-600:]}")
    return out


def git(
    cwd: str | Path, *args: str, stdin: str = "", env: Mapping[str, str] | None = None, allow: Collection[int] = ()
) -> str:
    """What git prints, without the last newline. An exit code other than 0 and those in `allow` is a GengError."""
    out = git_bytes(cwd, *args, stdin=os.fsencode(stdin), env=env, allow=allow)
    return os.fsdecode(out).removesuffix("\n")


def setting_flags(settings: Mapping[str, str]) -> list[str]:
    return [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]


def split_nul(text: str) -> list[str]:
    """The entries that git prints with `-z`."""
    return text.split("\0")[:-1]


def join_nul(entries: Iterable[str]) -> str:
    return "".join(f"{entry}\0" for entry in entries)


def join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def blob_id(path: str, algorithm: str = "sha1") -> str:
    """The id that git would give a file's bytes, worked out without writing to the repository."""
    content: Iterable[bytes]
    if os.path.islink(path):
        target = os.fsencode(os.readlink(path))
        size, content = len(target), [target]
    else:
        size, content = os.path.getsize(path), chunks(path)
    sha = hashlib.new(algorithm, b"blob %d\0" % size, usedforsecurity=False)
    for data in content:
        sha.update(data)
    return sha.hexdigest()


def saved_ref(label: str, commit: str) -> str:
    safe_label = re.sub(r"[^\w.+-]|\.\.+|^\.", "_", label, flags=re.ASCII)
    return f"{SAVED_REFS}/{safe_label[:150]}-{commit[:12]}"


class Repo:
    """The repository around a folder. Its methods block."""

    def __init__(self, folder: str | Path) -> None:
        self.env = own_environment() | {"GIT_OPTIONAL_LOCKS": "0"}
        questions = ["--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format", "--show-prefix"]
        top, git_dir, common, algorithm, prefix = git(folder, "rev-parse", *questions, env=self.env).split("\n")
        self.top = os.path.realpath(top)
        self.git_dir = os.path.realpath(os.path.join(folder, git_dir))
        self.common = os.path.realpath(os.path.join(folder, common))  # shared by all checkouts of the repository
        self.algorithm = algorithm
        self.prefix = prefix  # the way from the top to `folder`: empty, or ending in a slash
        self.tree_ids: dict[str, str] = {}
        self.geng_branch_folder = ""  # such as refs/heads/geng, once this process has published a branch
        self.geng_branches: dict[str, str] = {}  # the refs there that it has moved since all were last read

    @classmethod
    def around(cls, folder: str | Path) -> Repo | None:
        start = Path(os.path.abspath(folder))
        if any(os.path.exists(each / ".git") for each in (start, *start.parents)):
            with suppress(GengError):
                return cls(folder)
        return None

    def git(
        self,
        *args: str,
        cwd: str = "",
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        allow: Collection[int] = (),
    ) -> str:
        flags = setting_flags(OWN_GIT_SETTINGS)
        return git(cwd or self.top, *flags, *args, stdin=stdin, env={**self.env, **(env or {})}, allow=allow)

    @cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.git("version"))[:2])

    @cached_property
    def fallback_identity(self) -> dict[str, str]:
        """The variables that let git commit where the user has given it no name."""
        if self.git("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", allow=[128]):
            return {}
        return {
            "GIT_AUTHOR_NAME": "geng",
            "GIT_AUTHOR_EMAIL": "geng@localhost",
            "GIT_COMMITTER_NAME": "geng",
            "GIT_COMMITTER_EMAIL": "geng@localhost",
        }

    def resolve(self, name: str) -> str:
        """The commit that a name stands for; empty if there is none."""
        return self.git("rev-parse", "--quiet", "--verify", "--end-of-options", name + "^{commit}", allow=[1, 128])

    def resolve_many(self, names: Iterable[str]) -> dict[str, str]:
        """The object behind each name that has one. This reads no other ref, as listing refs would."""
        wanted = [name for name in names if name]
        if not wanted:
            return {}
        answers = self.git("cat-file", "--batch-check=%(objectname)", stdin=join_lines(wanted)).split("\n")
        return {name: answer for name, answer in zip(wanted, answers, strict=True) if " " not in answer}

    def existing(self, commits: Iterable[str]) -> set[str]:
        return set(self.resolve_many(commits))

    def refs(self, *patterns: str) -> dict[str, str]:
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in listed.split("\n") if line)

    def tree_of(self, commit: str) -> str:
        if commit not in self.tree_ids:
            self.tree_ids[commit] = self.git("rev-parse", commit + "^{tree}")
        return self.tree_ids[commit]

    def is_ancestor(self, older: str, newer: str) -> bool:
        """A commit counts as its own ancestor."""
        return older == newer or self.git("merge-base", older, newer, allow=[1, 128]) == older

    def changes(self, before: str, after: str) -> dict[str, str]:
        """The paths that differ between two commits or trees, each with git's letter for the change."""
        if before == after:
            return {}
        options = ["-r", "-z", "--no-renames", "--name-status", "--ignore-submodules=none"]
        fields = split_nul(self.git("diff-tree", *options, before, after))
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def lines_changed(self, before: str, after: str) -> int:
        counts = re.findall(r"(?m)^(\d+|-)\t(\d+|-)\t", self.git("diff-tree", "-r", "--numstat", before, after))
        return sum(1 if count == "-" else int(count) for pair in counts for count in pair)

    def commit(self, tree: str, parents: Iterable[str], message: str, date: str = "") -> str:
        """Make a commit object. It needs no hook, signature or configured identity."""
        env = dict(self.fallback_identity)
        if date:
            env.update(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        parent_flags = [f"-p{parent}" for parent in parents if parent]
        text = message.replace("\0", "") + "\n"
        commit = self.git("commit-tree", "--no-gpg-sign", tree, *parent_flags, stdin=text, env=env)
        self.tree_ids[commit] = tree
        return commit

    def keep(self, label: str, commit: str) -> str:
        """Give a commit a ref, so that git never deletes it. Returns the ref."""
        ref = saved_ref(label, commit)
        try:
            self.git("update-ref", ref, commit)
        except GengError:
            with suppress(OSError):
                os.unlink(os.path.join(self.common, ref + ".lock"))  # git waited in vain, so a killed git left it
            self.git("update-ref", ref, commit)
        return ref

    def exclude_state(self) -> None:
        """Have git ignore `.geng/` even after `git clean -x` has deleted the .gitignore in it."""
        path = Path(self.common, "info", "exclude")
        if b"\n.geng/" in read_bytes(path):
            return
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with open(path, "ab") as file:
                file.write(b"\n.geng/\n")


# ======================================================================================================================
# src/git/branches.py
#
# The branches that geng publishes, one for each node that carries code.
#
# Beside each branch, `refs/geng/published/BRANCH` says where geng last put it, which tells a commit by hand from geng's
# own. Whatever a branch held before it moves is saved under `refs/geng/saved/`.
# ======================================================================================================================

HEADS = "refs/heads/"
PUBLISHED = "refs/geng/published/"


class Branches:
    """The branches of the runs that share a `--name`."""

    def __init__(self, repo: Repo, run_name: str) -> None:
        self.repo = repo
        self.run_name = run_name
        self.prefix = branch_name(run_name, "")
        self.lock: int | None = None

    def claim(self) -> None:
        """Keep runs in the repository's other folders off these branches."""
        path = os.path.join(self.repo.common, self.prefix.removesuffix("/") + ".branches")
        self.lock = os.open(path, os.O_RDWR | os.O_CREAT | BINARY, 0o666)
        if not try_lock(self.lock):
            self.release()
            raise GengError(
                "a run is already in progress in another folder of this repository",
                "wait for it to end, or give this one its own state with --name",
            )

    def release(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None

    def read(self) -> dict[str, tuple[str, str]]:
        """For each branch, where it points and where geng last put it. Either may be empty."""
        refs = self.repo.refs(HEADS + self.prefix, PUBLISHED + self.prefix)
        names = {ref.removeprefix(HEADS).removeprefix(PUBLISHED) for ref in refs if "@" not in ref}
        return {name: (refs.get(HEADS + name, ""), refs.get(PUBLISHED + name, "")) for name in names}

    def publish(self, address: str, commit: str) -> list[str]:
        """Move a node's branch. Returns notes for the user."""
        return self.publish_many({address: commit})

    def publish_many(self, commits: Mapping[str, str]) -> list[str]:
        """Move branches in one transaction. One that is checked out stays, and is an error once the rest have moved."""
        branches = {address: branch_name(self.run_name, address) for address in commits}
        now = self.repo.resolve_many(kind + branch for branch in branches.values() for kind in (HEADS, PUBLISHED))
        heads = {address: now.get(HEADS + branch, "") for address, branch in branches.items()}
        moving = {branches[address] for address, head in heads.items() if head not in ("", commits[address])}
        in_use = checked_out_branches(self.repo) if moving else {}
        blocked = sorted(moving.intersection(in_use))

        updates, notes, moved = [], [], {}
        for address, commit in commits.items():
            branch, head = branches[address], heads[address]
            if branch in blocked:
                updates.append(f"update {saved_ref(flat(address), commit)} {commit}")
                continue
            published = now.get(PUBLISHED + branch, "")
            updates += self.updates(address, commit, head, published)
            notes += self.notes(address, commit, head, published)
            moved[HEADS + branch] = commit
        if updates:
            self.repo.git("update-ref", "--stdin", stdin=join_lines(updates))
        self.repo.geng_branch_folder = HEADS + self.prefix.removesuffix("/")
        self.repo.geng_branches.update(moved)
        if blocked:
            raise GengError(f"{blocked[0]} is checked out in {in_use[blocked[0]]}; switch to another branch there")
        return notes

    def updates(self, address: str, commit: str, head: str, published: str) -> list[str]:
        """The lines for `git update-ref`. They fail if someone has moved the branch since it was read."""
        if head == published == commit:
            return []
        branch = branch_name(self.run_name, address)
        lines = [f"update {saved_ref(flat(address), old)} {old}" for old in {head, published} - {"", commit}]
        lines.append(f"update {HEADS}{branch} {commit} {head or '0' * len(commit)}")
        lines.append(f"update {PUBLISHED}{branch} {commit}")
        return lines

    def notes(self, address: str, commit: str, head: str, published: str) -> list[str]:
        if head in ("", published) or self.repo.is_ancestor(head, commit):
            return []
        branch = branch_name(self.run_name, address)
        return [f"{branch} held a commit that geng did not make; it is saved as {saved_ref(flat(address), head)}"]

    def keep_result(self, run_id: str, address: str, commit: str) -> str:
        """Give an earlier run's result a branch that no later run moves. Returns its name."""
        branch = f"{branch_name(self.run_name, address)}@{run_id}"
        if not self.repo.resolve(HEADS + branch):
            self.repo.git("update-ref", HEADS + branch, commit)
            self.repo.geng_branches[HEADS + branch] = commit
        return branch

    def clear_stale_locks(self) -> None:
        """Delete the lock files that a killed git left on these branches."""
        for folder in (HEADS + self.prefix, PUBLISHED + self.prefix):
            for lock in Path(self.repo.common, folder).glob("*.lock"):
                discard(lock)


def checked_out_branches(repo: Repo) -> dict[str, str]:
    """The branches that a person has checked out, each with the folder."""
    listed = repo.git("worktree", "list", "--porcelain")
    found = re.findall(r"(?m)^worktree (.*)\nHEAD \w+\nbranch refs/heads/(.*)$", listed)
    return {branch: folder for folder, branch in found if ".geng" not in Path(folder).parts}


def drop_saved_refs(repo: Repo) -> list[str]:
    """Delete the saved refs whose commits a branch, a tag or a remote holds. Returns the others."""
    saved = repo.refs(SAVED_REFS)
    if not saved:
        return []
    alone = set(repo.git("rev-list", f"--glob={SAVED_REFS}", "--not", "--branches", "--tags", "--remotes").split())
    deletions = [f"delete {ref}" for ref, commit in saved.items() if commit not in alone]
    repo.git("update-ref", "--stdin", stdin=join_lines(deletions))
    return [ref for ref, commit in saved.items() if commit in alone]


# ======================================================================================================================
# src/git/stamps.py
#
# Tell whether files have changed without reading them, and delete files with care.
#
# A file's stamp is its size, mode and times. Paths here have slashes and start at a given folder. An empty folder is
# listed as its path and a slash. Links, and Windows's junctions, are never followed.
# ======================================================================================================================

Stamp = list[int]  # a list, to be equal to what comes back from JSON; empty for what is not there
Stamps = dict[str, Stamp]

EMPTY_FOLDER: Stamp = [0]
JUNCTION_TAG = 0xA0000003


def stamp_of(path: str) -> Stamp:
    try:
        info = os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return []
    # pnpm and uv link files from a shared store, and each new link elsewhere changes their ctime.
    changed = info.st_ctime_ns if info.st_nlink == 1 else 0
    return [info.st_size, info.st_mode, info.st_mtime_ns, changed]


def is_real_folder(path: str) -> bool:
    try:
        info = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(info.st_mode) and getattr(info, "st_reparse_tag", 0) != JUNCTION_TAG


def folders_above(path: str) -> Iterator[str]:
    """`a` and then `a/b`, for `a/b/c`."""
    end = path.find("/")
    while end != -1:
        yield path[:end]
        end = path.find("/", end + 1)


def outermost_in(path: str, known: Collection[str]) -> str:
    """The first folder above `path` that is among `known`, or else the path itself if it is; empty if neither."""
    return next((each for each in (*folders_above(path), path) if each in known), "")


def list_folder(path: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(path))
    except PermissionError:
        os.chmod(path, 0o700)
        return list(os.scandir(path))


def stamp_files(top: str, tracked: Collection[str] = (), skip: Callable[[str], bool] = lambda path: False) -> Stamps:
    """Stamp all that is under a folder, but for `tracked` files and the paths that `skip` names."""
    found = {}
    pending = [""]
    while pending:
        prefix = pending.pop()
        entries = list_folder(os.path.join(top, prefix))
        if prefix and not entries and prefix[:-1] not in tracked:
            found[prefix] = EMPTY_FOLDER
        for entry in entries:
            path = prefix + entry.name
            is_folder = entry.is_dir(follow_symlinks=False) and is_real_folder(entry.path)
            if (path in tracked and not is_folder) or skip(path):
                continue
            if is_folder:
                pending.append(path + "/")
            else:
                found[path] = stamp_of(entry.path)
    return found


def delete_path(path: str) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if is_real_folder(path):
        remove_tree(path)
        return
    try:
        os.unlink(path)
    except FileNotFoundError, NotADirectoryError:
        pass
    except PermissionError:  # a read-only folder, or on Windows a read-only file
        os.chmod(os.path.dirname(path), 0o700)
        if not os.path.islink(path):
            os.chmod(path, 0o600)
        os.unlink(path)


def delete_files(top: str, paths: Iterable[str]) -> None:
    """Delete files and empty folders, and then each folder that this leaves empty."""
    folders: set[str] = set()
    for path in paths:
        if not path.endswith("/"):
            delete_path(os.path.join(top, path))
        folders.update(folders_above(path))
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            os.rmdir(os.path.join(top, folder))


def make_real_folder(path: str) -> None:
    if not is_real_folder(path):
        delete_path(path)
        os.makedirs(path)


def write_anew(path: str, content: bytes, mode: int = 0o666) -> None:
    """Write a file in a place where a node may have left a link, without writing through that link."""
    delete_path(path)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode), "wb") as file:
        file.write(content)


def copy_path(source: str, target: str) -> None:
    """Copy a file, a link or a folder in place of whatever is at `target`. A missing source only deletes that."""
    delete_path(target)
    if not os.path.lexists(source):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if is_real_folder(source):
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


# ======================================================================================================================
# src/git/copying.py
#
# Bring the ignored files that `copy` and `.worktreeinclude` name from the checkout into a worktree.
# ======================================================================================================================

ENV_FILE = re.compile(r"(^|/)(\.env(\.[^/]*)?|[^/]*\.env)$")


def settings_matcher(repo: Repo, globs: Sequence[str]) -> Callable[[str], bool]:
    """Match the globs of a setting, which may start at the top of the repository or at the spec's folder."""
    matches = glob_matcher(globs)
    if not repo.prefix:
        return matches
    return lambda path: matches(path) or matches(path.removeprefix(repo.prefix))


def files_to_copy(repo: Repo, globs: Sequence[str]) -> list[str]:
    """Paths from the top of the checkout. Only files that git ignores are brought."""
    include_file = os.path.join(repo.top, ".worktreeinclude")
    has_includes = os.path.isfile(include_file)
    if not globs and not has_includes:
        return []
    listing = ["ls-files", "-z", "--others", "--ignored"]
    included = set(split_nul(repo.git(*listing, f"--exclude-from={include_file}"))) if has_includes else set()
    matches = settings_matcher(repo, globs)
    ignored = split_nul(repo.git(*listing, "--exclude-standard"))
    wanted = [path for path in ignored if path in included or matches(path)]
    return [path for path in wanted if ".geng" not in path.split("/") and not path.endswith("/")]


def copied_env_files(repo: Repo, globs: Sequence[str]) -> list[str]:
    """The full paths, in the checkout, of the .env files that `copy` brings."""
    return [os.path.join(repo.top, path) for path in files_to_copy(repo, globs) if ENV_FILE.search(path)]


def copy_files(top: str, tree: str, paths: Sequence[str]) -> list[str]:
    """Copy files to where the commit has none. Returns those that were copied."""
    copied = []
    for path in sorted(paths, key=lambda path: os.path.islink(os.path.join(top, path))):  # links last
        source, target = os.path.join(top, path), os.path.join(tree, path)
        if not os.path.exists(source) or not is_free_place(tree, path):
            continue
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if link_works_in(tree, source, target):
            os.symlink(os.readlink(source), target, os.path.isdir(source))
        elif os.path.isdir(source):
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target)
        copied.append(path)
    return copied


def is_free_place(tree: str, path: str) -> bool:
    """Whether nothing is at a path, and nothing but folders on the way there. A link could lead anywhere."""
    above = [os.path.join(tree, folder) for folder in folders_above(path)]
    if any(os.path.islink(each) or os.path.isfile(each) for each in above):
        return False
    return not os.path.lexists(os.path.join(tree, path))


def link_works_in(tree: str, source: str, target: str) -> bool:
    """Whether `source` is a link that, put at `target`, leads to something in the worktree."""
    if not os.path.islink(source):
        return False
    leads_to = os.path.normpath(os.path.join(os.path.dirname(target), os.readlink(source)))
    return leads_to.startswith(tree + os.sep) and os.path.exists(leads_to)


# ======================================================================================================================
# src/git/mirror.py
#
# What a private repository is shown of the user's: its settings and refs, as they are now.
#
# Reading thousands of refs for each lease would make a large fan-out quadratic. So where that takes long they are read
# again only when the folders that hold them have changed, and the branches that geng moves are filled in from memory.
# ======================================================================================================================

SHOWN_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
FEW_REFS = 200  # so many are simply read for each lease
# These say how and where the user's own repository is stored.
STORAGE_SETTING = re.compile(r"core\.(repositoryformatversion|bare|worktree)|extensions\..*|include(if)?\..*")
# These decide which bytes a checkout writes.
CHECKOUT_SETTING = re.compile(r"filter\..*|core\.(autocrlf|eol|symlinks|attributesfile)")


class GitSettings(NamedTuple):
    values: dict[str, str]  # all that apply in the user's repository
    own: list[tuple[str, str]]  # in order, those that would not apply in another
    stamps: dict[str, Stamp]  # of the files that they came from

    @property
    def is_sparse(self) -> bool:
        """Only a partial clone's worktrees are sparse, since there the other files are not on this machine."""
        is_partial = any(name.endswith((".promisor", ".partialclone")) for name in self.values)
        return is_partial and self.values.get("core.sparsecheckout") == "true"


class Mirror:
    """One for each of the user's repositories: the project's, and each submodule's."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.lock = threading.Lock()
        self.last_settings: GitSettings | None = None
        self.last_refs: dict[str, str] = {}
        self.refs_stamp: list[Stamp] = []
        self.refs_expire = 0.0
        self.submodules: dict[str, Mirror] = {}

    def settings(self) -> GitSettings:
        known = self.last_settings
        if known and all(stamp_of(path) == stamp for path, stamp in known.stamps.items()):
            return known
        entries = self.read_settings({})
        own = [
            (name, value)
            for path, name, value in entries
            if path and path not in self.shared_files and not STORAGE_SETTING.fullmatch(name)
        ]
        values = {name: value for _, name, value in entries}
        self.last_settings = GitSettings(values, own, {path: stamp_of(path) for path, _, _ in entries if path})
        return self.last_settings

    @cached_property
    def shared_files(self) -> set[str]:
        """The files of settings that git reads in any repository. One named by `includeIf` is not among them."""
        return {path for path, _, _ in self.read_settings({"GIT_DIR": os.devnull})}

    def read_settings(self, env: dict[str, str]) -> list[tuple[str, str, str]]:
        """Each setting's file, name and value."""
        fields = split_nul(self.repo.git("config", "--list", "-z", "--show-origin", env=env))
        entries = []
        for origin, setting in zip(fields[::2], fields[1::2], strict=True):
            kind, _, path = origin.partition(":")
            name, has_value, value = setting.partition("\n")
            path = os.path.join(self.repo.top, path) if kind == "file" else ""
            entries.append((path, name, value if has_value else "true"))
        return entries

    def checkout_recipe(self) -> str:
        """Changes when the same commit would be checked out as other bytes."""
        settings = self.settings()
        values = [pair for pair in settings.values.items() if CHECKOUT_SETTING.fullmatch(pair[0])]
        files = [os.path.join(self.repo.common, "info", "attributes")]
        if settings.is_sparse:
            files.append(os.path.join(self.repo.git_dir, "info", "sparse-checkout"))
        return digest(values, [stamp_of(path) for path in files])

    def refs(self) -> dict[str, str]:
        """What each ref holds: an id, or `ref: ` and another ref."""
        with self.lock:
            stamp = self.stamp_ref_folders()
            if len(self.last_refs) <= FEW_REFS or stamp != self.refs_stamp or time.monotonic() > self.refs_expire:
                began = time.monotonic()
                self.repo.geng_branches.clear()
                self.last_refs, self.refs_stamp = self.read_refs(), stamp
                # What no stamp shows, such as a commit by hand on one of geng's branches, is seen after a while.
                self.refs_expire = began + 50 * (time.monotonic() - began)
            return self.last_refs | self.repo.geng_branches

    def read_refs(self) -> dict[str, str]:
        held = "%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        listed = self.repo.git("for-each-ref", f"--format=%(refname) {held}", *SHOWN_REFS)
        return dict(line.split(" ", 1) for line in listed.split("\n") if line)

    def stamp_ref_folders(self) -> list[Stamp]:
        """git moves a ref by renaming a file, which changes its folder. The folder of geng's branches is left out."""
        common = self.repo.common
        stamps = [stamp_of(os.path.join(common, name)) for name in ("packed-refs", "reftable")]
        for kind in SHOWN_REFS:
            for folder, inner, _ in os.walk(os.path.join(common, kind)):
                inner[:] = sorted(name for name in inner if f"{kind}/{name}" != self.repo.geng_branch_folder)
                stamps.append(stamp_of(folder))
        return stamps

    def submodule(self, path: str) -> Mirror | None:
        """The user's own copy of a submodule, in this checkout or else in the repository's first."""
        with self.lock:
            for top in (self.repo.top, os.path.dirname(self.repo.common)):
                folder = os.path.join(top, path)
                if path not in self.submodules and os.path.exists(os.path.join(folder, ".git")):
                    repo = Repo.around(folder)
                    if repo and not repo.prefix:
                        self.submodules[path] = Mirror(repo)
            return self.submodules.get(path)


# ======================================================================================================================
# src/git/private.py
#
# The private repository that a node sees in its worktree.
#
# It borrows the user's objects, hooks and LFS store, and holds a copy of the user's refs and settings. So a node has a
# stash of its own, and cannot move the user's branches. It is written anew for each lease, so nothing that one node did
# to it reaches the next. geng runs git in it only to get a node's commits out, and first puts its settings back, since a
# setting can name a program to run.
# ======================================================================================================================

OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# What an unfinished command leaves, and what would point git at another repository's settings.
STRAY_GIT_FILES = ("index.lock", "HEAD.lock", "config.lock", "commondir", "config.worktree")


def config_text(settings: list[tuple[str, str]]) -> bytes:
    def quote(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for name, value in settings:
        section, *subsection, key = name.split(".")
        lines.append(f"[{section} {quote('.'.join(subsection))}]" if subsection else f"[{section}]")
        lines.append(f"\t{key} = {quote(value)}")
    return os.fsencode(join_lines(lines))


class PrivateRepo:
    def __init__(self, mirror: Mirror, git_dir: str, work_tree: str) -> None:
        self.mirror = mirror
        self.repo = mirror.repo
        self.git_dir = git_dir
        self.work_tree = work_tree

    def path(self, *names: str) -> str:
        return os.path.join(self.git_dir, *names)

    def git_bytes(self, *args: str, stdin: str = "", allow: Collection[int] = (), index: str = "index") -> bytes:
        places = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.work_tree, "GIT_INDEX_FILE": self.path(index)}
        env = self.repo.env | places
        flags = setting_flags(OWN_GIT_SETTINGS)
        return git_bytes(self.work_tree, *flags, *args, stdin=os.fsencode(stdin), env=env, allow=allow)

    def git(self, *args: str, stdin: str = "", allow: Collection[int] = (), index: str = "index") -> str:
        return os.fsdecode(self.git_bytes(*args, stdin=stdin, allow=allow, index=index)).removesuffix("\n")

    def rebuild(self, commit: str, index: str) -> None:
        """Make it new, with HEAD detached at a commit. `modules` stays: only `setup` puts submodules there."""
        make_real_folder(self.git_dir)
        for entry in list_folder(self.git_dir):
            if entry.name != "modules":
                delete_path(entry.path)
        self.set_head(commit)
        self.mend(commit)
        self.show_refs()
        self.show_hooks()
        copy_path(index, self.path("index"))
        for name in ("shallow", "git-crypt", "info/exclude", "info/attributes"):
            copy_path(os.path.realpath(os.path.join(self.repo.common, name)), self.path(name))
        if self.mirror.settings().is_sparse:
            copy_path(os.path.join(self.repo.git_dir, "info", "sparse-checkout"), self.path("info", "sparse-checkout"))

    def mend(self, commit: str) -> None:
        """Put back what git needs to work here, and leave the node's commits, refs and index as they are."""
        for folder in ("", "refs", "info", "objects", "objects/info"):
            make_real_folder(os.path.normpath(self.path(folder)))
        for name in STRAY_GIT_FILES:
            delete_path(self.path(name))
        if not re.match(rb"ref: refs/|[0-9a-f]{40}", read_bytes(self.path("HEAD"))):
            self.set_head(commit)
        write_anew(self.path("config"), config_text(self.settings()))
        self.borrow_objects()

    def set_head(self, commit: str) -> None:
        write_anew(self.path("HEAD"), f"{commit}\n".encode())

    def borrow_objects(self) -> None:
        objects = Path(self.repo.common, "objects").as_posix()
        write_anew(self.path("objects", "info", "alternates"), os.fsencode(objects + "\n"))

    def settings(self) -> list[tuple[str, str]]:
        users = self.mirror.settings()
        settings = [("core.repositoryformatversion", "1"), ("extensions.objectformat", self.repo.algorithm)]
        for name, value in users.own:
            is_relative_remote = re.fullmatch(r"remote\..*\.(push)?url", name) and value.startswith(".")
            settings.append((name, os.path.join(self.repo.top, value) if is_relative_remote else value))
        if "extensions.partialclone" in users.values:
            settings.append(("extensions.partialclone", users.values["extensions.partialclone"]))
        return [
            *settings,
            ("core.bare", "false"),
            ("core.logAllRefUpdates", "always"),  # the reflogs are how commits that HEAD has left are found
            ("core.sparseCheckout", str(users.is_sparse).lower()),
            ("core.fsmonitor", "false"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("lfs.storage", os.path.join(self.repo.common, users.values.get("lfs.storage", "lfs"))),
            ("geng.repository", self.repo.common),
        ]

    def show_refs(self) -> None:
        packed = []
        for ref, held in self.mirror.refs().items():
            if not held.startswith("ref: "):
                packed.append(f"{held} {ref}")
            elif not os.path.lexists(self.path(ref)):
                os.makedirs(os.path.dirname(self.path(ref)), exist_ok=True)
                write_anew(self.path(ref), os.fsencode(held + "\n"))
        write_anew(self.path("packed-refs"), os.fsencode(join_lines(packed)))

    def show_hooks(self) -> None:
        """Each hook here calls the user's. With a link, `pre-commit install` in a worktree would overwrite that."""
        os.mkdir(self.path("hooks"))
        for hook in Path(self.repo.common, "hooks").glob("*"):
            if "." not in hook.name and hook.is_file() and os.access(hook, os.X_OK):
                script = f'#!/bin/sh\nexec {shlex.quote(hook.as_posix())} "$@"\n'
                write_anew(self.path("hooks", hook.name), os.fsencode(script), 0o777)

    def head(self) -> str:
        """Empty on a branch that has no commit yet."""
        text = read_bytes(self.path("HEAD")).decode(errors="replace").strip()
        return text if OBJECT_ID.fullmatch(text) else self.git("rev-parse", "--quiet", "--verify", "HEAD", allow=[1])

    def merge_heads(self) -> list[str]:
        """The other parents of a merge that was begun and not committed."""
        return OBJECT_ID.findall(read_bytes(self.path("MERGE_HEAD")).decode(errors="replace"))

    def has_own_objects(self) -> bool:
        folders = [entry.path for entry in list_folder(self.path("objects")) if entry.name != "info"]
        return any(is_real_folder(folder) and os.listdir(folder) for folder in folders)

    def own_commits(self, given: str) -> dict[str, list[str]]:
        """The commits that were made here, each with its parents, and after those. What was fetched is left out."""
        options = ["--topo-order", "--reverse", "--parents", "--ignore-missing", "--reflog"]
        listed = self.git("rev-list", *options, "HEAD", *self.merge_heads(), "--not", given, "--remotes", "--")
        if not listed:
            return {}
        delete_path(self.path("objects", "info", "alternates"))  # so that git lists only the objects that are here
        own = set(self.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())
        self.borrow_objects()
        rows = [line.split() for line in listed.split("\n")]
        return {commit: parents for commit, *parents in rows if commit in own}

    def send(self, commits: Collection[str], given: str) -> None:
        """Copy commits into the user's repository. git works out each object's id again, so none can be forged."""
        wanted = join_lines([*commits, f"^{given}"])
        options = ["--revs", "--local", "--stdout", "--quiet", "--missing=allow-promisor"]
        pack = self.git_bytes("pack-objects", *options, stdin=wanted)
        git_bytes(self.repo.top, "unpack-objects", "-q", stdin=pack, env=self.repo.env)


# ======================================================================================================================
# src/git/tracked.py
#
# The tracked files of a worktree, or of one submodule in it: put a commit there, and read back what is there now.
#
# git is run in the user's repository with an index that only geng knows of. So the user's filters, LFS store and ignore
# rules apply, new objects go straight to where they are needed, and nothing that a node did to its own index or settings
# can hide a change. That index always describes the files as they were checked out.
# ======================================================================================================================

# With other values git would trust an index too far, or spread it over files in the user's repository.
INDEX_SETTINGS = {
    "core.checkStat": "default",
    "core.trustCtime": "true",
    "core.ignoreStat": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.safecrlf": "false",
    "index.sparse": "false",
}


@lru_cache(maxsize=8)
def commit_entries(repo: Repo, commit: str) -> dict[str, str]:
    """The mode and id, with a space between, of each file and submodule of a commit."""
    entries = {}
    for line in split_nul(repo.git("ls-tree", "-r", "-z", "--full-tree", commit)):
        info, _, path = line.partition("\t")
        entries[path] = info.replace(" blob", "").replace(" commit", "")
    return entries


def differing_entries(repo: Repo, one: str, other: str) -> set[str]:
    """The paths that differ between two commits. For those that a folder is changed between, it starts no process."""
    if one == other:
        return set()
    return {path for path, _ in commit_entries(repo, one).items() ^ commit_entries(repo, other).items()}


@lru_cache(maxsize=8)
def commit_submodules(repo: Repo, commit: str) -> dict[str, str]:
    """The commit that each submodule is pinned at."""
    entries = commit_entries(repo, commit)
    return {path: entry.partition(" ")[2] for path, entry in entries.items() if entry.startswith(GITLINK)}


class Tracked:
    """`prefix` is the way from the top of the worktree: empty, or ending in a slash. Paths here start below it."""

    def __init__(self, mirror: Mirror, commit: str, prefix: str, top: str, git_dir: str, index: str) -> None:
        self.mirror = mirror
        self.repo = mirror.repo
        self.commit = commit
        self.prefix = prefix
        self.top = top
        self.index = index
        self.draft = index + "-draft"  # the index in which the next tree is put together
        self.private = PrivateRepo(mirror, git_dir, top)
        self.entries = commit_entries(self.repo, commit)
        self.submodules = commit_submodules(self.repo, commit)

    def git(self, index: str, *args: str, stdin: str = "", allow: Collection[int] = ()) -> str:
        sparse = str(self.mirror.settings().is_sparse).lower()
        flags = setting_flags(INDEX_SETTINGS | {"core.sparseCheckout": sparse})
        env = {"GIT_DIR": self.repo.git_dir, "GIT_WORK_TREE": self.top, "GIT_INDEX_FILE": index}
        return self.repo.git(*flags, *args, cwd=self.top, stdin=stdin, env=env, allow=allow)

    def check_out(self) -> None:
        """Write each file that is not as the commit has it, and delete those that only the last commit had."""
        os.makedirs(self.top, exist_ok=True)
        self.git(self.index, "read-tree", "--reset", "-u", self.commit)

    def show_work_since(self, base: str) -> None:
        """A sparse checkout leaves files out, but a gate must see each one that the work has added or changed."""
        if not base or not self.mirror.settings().is_sparse:
            return
        changed = [path for path in self.repo.changes(base, self.commit) if path in self.entries]
        if hidden := join_nul(path for path in changed if not os.path.lexists(os.path.join(self.top, path))):
            self.git(self.index, "update-index", "--no-skip-worktree", "-z", "--stdin", stdin=hidden)
            self.git(self.index, "checkout-index", "--index", "-z", "--stdin", stdin=hidden)

    def touched(self) -> list[str]:
        """The tracked files that may have changed since they were checked out.

        git reads each file that is no older than the index, since its date proves nothing. Once it has found them all
        unchanged, the index is dated as of that look, and they need not be read again.
        """
        write_anew(self.draft, b"")
        now = os.stat(self.draft).st_mtime_ns  # by the file system's clock
        paths = split_nul(self.git(self.index, "diff-files", "-z", "--name-only", "--ignore-submodules=all"))
        if not paths:
            os.utime(self.index, ns=(now, now))
        return paths

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Those of some untracked paths, and of the folders above them, that git ignores."""
        asked = {each for path in paths for each in (*folders_above(path), path.removesuffix("/"))}
        if not asked:
            return set()
        question = join_nul(f"./{path}" for path in asked)  # or a leading colon would have a meaning
        answer = self.git(self.index, "check-ignore", "--no-index", "-z", "--stdin", stdin=question, allow=[1])
        return {path.removeprefix("./") for path in split_nul(answer)}

    def staged_by_node(self) -> dict[str, str]:
        """Where the node's index differs from the commit: the new entry, or an empty one for a file that it removed.

        Only this tells that it added an ignored file on purpose, moved a submodule, or set a mode on Windows.
        """
        own_index = self.private.path("index")
        if not os.path.isfile(own_index) or read_bytes(own_index) == read_bytes(self.index):
            return {}
        try:
            listed = self.private.git("ls-files", "-z", "--stage")
        except GengError:  # a damaged index says nothing
            return {}
        entries = {path: entry for entry, path in re.findall(r"(\d+ \w+) \d\t([^\0]+)\0", listed)}
        changed = {path: entry for path, entry in entries.items() if self.entries.get(path) != entry}
        return changed | dict.fromkeys(self.entries.keys() - entries.keys(), "")

    def declared_submodules(self) -> set[str]:
        options = ["-z", "--no-includes", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"]
        listed = self.git(self.index, "config", *options, allow=[1, 128])
        return {entry.partition("\n")[2] for entry in split_nul(listed)}

    def own_paths(self, paths: Iterable[str]) -> list[str]:
        """Turn paths from the top of the worktree into paths from here, leaving out those that lie elsewhere."""
        return [path.removeprefix(self.prefix) for path in paths if path.startswith(self.prefix)]

    def edited(self, touched: Iterable[str]) -> list[str]:
        return [path for path in touched if path in self.entries and not self.is_as_given(path)]

    def is_as_given(self, path: str) -> bool:
        """Whether a file has the commit's very bytes and mode. `git add` might still change its line endings."""
        full = os.path.join(self.top, path)
        if os.path.islink(full) or not os.path.isfile(full):
            return False
        mode = "100755" if os.stat(full).st_mode & 0o100 else "100644"
        return self.entries.get(path) == f"{mode} {blob_id(full, self.repo.algorithm)}"

    def is_file(self, path: str) -> bool:
        """Whether git could add what is at a path: a file or a link, with only real folders above it."""
        full = os.path.join(self.top, path)
        if not (os.path.islink(full) or os.path.isfile(full)):
            return False
        return all(is_real_folder(os.path.join(self.top, folder)) for folder in folders_above(path))

    def write_tree(self, paths: Collection[str], staged: dict[str, str]) -> str:
        """The commit's tree, with the `staged` entries, and then with each of `paths` as it is on disk."""
        if not paths and not staged:
            return self.repo.tree_of(self.commit)
        copy_path(self.index, self.draft)
        files = {path for path in paths if self.is_file(path)}
        entries = staged | dict.fromkeys(set(paths) - files, "")
        if entries:
            removal = "0 " + "0" * len(self.commit)
            lines = [f"{entry or removal}\t{path}" for path, entry in sorted(entries.items(), key=lambda e: e[1])]
            self.git(self.draft, "update-index", "-z", "--index-info", stdin=join_nul(lines))
        return self.add_to_tree(files)

    def add_to_tree(self, files: Collection[str]) -> str:
        """Add files to the draft, and return its tree."""
        if files:
            self.git(self.draft, "update-index", "--add", "--replace", "-z", "--stdin", stdin=join_nul(sorted(files)))
        return self.git(self.draft, "write-tree")

    def tree_with(self, tree: str, files: Collection[str]) -> str:
        """Another tree, with some files added as they are on disk."""
        self.git(self.draft, "read-tree", tree)
        return self.add_to_tree(files)

    def write_files(self, commit: str, paths: Collection[str]) -> None:
        """Write some files as another commit has them. They then count as changes."""
        if paths:
            self.git(self.draft, "read-tree", commit)
            self.git(self.draft, "checkout-index", "--force", "-z", "--stdin", stdin=join_nul(paths))


# ======================================================================================================================
# src/git/folder.py
#
# One numbered folder of the pool, and the records that say what is in it.
#
#     NAME-N/         the files, which a node knows as its worktree
#     git/            its private repository
#     scratch/        for what belongs to the worktree and not among its files, such as a Python environment
#     index…          geng's own indexes
#     edits/          tracked files as `setup` left them
#     state.json      who had it last, at which commit, and whether their work is saved
#     layers.json     the stamps of what `copy`, `setup` and each command after them left
#
# The records lie outside all that a sandbox mounts. Only the holder of the folder's lock writes them.
# ======================================================================================================================

SCRATCH = "../scratch/"  # as seen from the files


class FolderPhase(StrEnum):
    CHANGING = "changing"  # holds no work, and nothing in it can be trusted
    IN_USE = "in use"  # may hold work that is not saved
    IDLE = "idle"


class FolderState(NamedTuple):
    phase: str = FolderPhase.CHANGING
    commit: str = ""
    recipe: str = ""  # a hash of what, besides the commit, decided the tracked files
    label: str = ""  # of the last job that ran here
    message: str = ""  # for the commit of that job's work
    for_agent: bool = False
    saves_ignored: bool = False
    keep: Sequence[str] = ()
    setup: str = ""  # a hash of `setup` and `copy`; empty until they are done
    setup_commit: str = ""
    agent_ran: bool = False  # since setup
    ran: Sequence[str] = ()  # the commands that have a layer
    saved_as: str = ""  # a hash of the folder's stamps when it was last saved
    dates: dict[str, int] | None = None  # the files that were dated ahead of the clock
    young: Stamps | None = None  # tracked files that were written in the second in which the last job got them


class Layers(NamedTuple):
    """The untracked files that belong in a folder."""

    stamps: list[Stamps]  # those of `copy` and `setup`, and then what each command changed
    edits: Stamps  # the tracked files that `setup` changed
    copied: list[str]
    private: list[str]  # what `copy` brought, and the ignored files and folders of `setup`

    def expected(self, count: int | None = None) -> Stamps:
        """The files that the first `count` layers add up to."""
        merged: Stamps = {}
        for layer in self.stamps[:count]:
            merged |= layer
        return {path: stamp for path, stamp in merged.items() if stamp}


class Survey(NamedTuple):
    """How a folder differs from its commit. Paths start at the top of the files."""

    touched: Stamps  # tracked files that may have changed
    untracked: Stamps  # ignored or not, and those of the scratch folder, but not `keep`
    head: str
    has_kept_files: bool

    @property
    def hash(self) -> str:
        return digest(sorted(self.touched.items()), sorted(self.untracked.items()), self.head)


def read_record(path: str | Path) -> dict[str, Any]:
    try:
        record = json.loads(read_bytes(path))
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def write_record(path: str, record: dict[str, Any]) -> None:
    replace_file(path, [json.dumps(record).encode()])


def read_folder_state(home: str) -> FolderState:
    record = read_record(os.path.join(home, "state.json"))
    return FolderState(**{name: record[name] for name in FolderState._fields if name in record})


def fold_name(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class PoolFolder:
    def __init__(self, mirror: Mirror, home: str) -> None:
        self.mirror = mirror
        self.repo = mirror.repo
        self.home = home
        pool, number = os.path.split(home)
        # Tools such as Docker Compose name things after the folder, so it differs from the checkout's and the others'.
        self.path = os.path.join(home, f"{os.path.basename(pool).rpartition('-')[0]}-{number}")
        self.git_dir = os.path.join(home, "git")
        self.scratch = os.path.join(home, "scratch")
        self.state = read_folder_state(home)

    def update(self, **changes: Any) -> None:
        self.state = self.state._replace(**changes)
        write_record(os.path.join(self.home, "state.json"), self.state._asdict())

    def clear_stale_locks(self) -> None:
        """Only the folder's holder runs git on geng's indexes, so a lock on one was left by a git that was killed."""
        for lock in Path(self.home).glob("index*.lock"):
            lock.unlink()

    def full(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.path, path))

    def read_layers(self) -> Layers:
        record = read_record(os.path.join(self.home, "layers.json")) if self.state.setup else {}
        if not record:
            return Layers([], {}, [], [])
        layers = Layers(**record)
        return layers._replace(stamps=layers.stamps[: 1 + len(self.state.ran)])

    def write_layers(self, layers: Layers) -> None:
        write_record(os.path.join(self.home, "layers.json"), layers._asdict())

    def parts_of(self, commit: str) -> list[Tracked]:
        """The project at a commit, and then each submodule whose commit the user has."""
        parts = [Tracked(self.mirror, commit, "", self.path, self.git_dir, os.path.join(self.home, "index"))]
        for part in parts:  # the list grows, so submodules of submodules are found too
            for path, pinned in part.submodules.items():
                mirror = part.mirror.submodule(path)
                if mirror and mirror.repo.existing([pinned]):
                    prefix = f"{part.prefix}{path}/"
                    top = self.full(prefix)
                    index = os.path.join(self.home, f"index-{digest(prefix)}")
                    parts.append(Tracked(mirror, pinned, prefix, top, os.path.join(top, ".git"), index))
        return parts

    def present_parts(self) -> list[Tracked]:
        """What is checked out here now."""
        return [part for part in self.parts_of(self.state.commit) if not part.prefix or os.path.exists(part.index)]

    def survey(self, parts: list[Tracked]) -> Survey:
        for folder in (self.path, self.scratch):
            make_real_folder(folder)
        touched = self.changed_young_files()
        for part in parts:
            if is_real_folder(part.top):
                touched |= {part.prefix + path: stamp_of(os.path.join(part.top, path)) for path in part.touched()}
        tracked = parts[0].entries
        for part in parts[1:]:
            tracked = tracked | {part.prefix + path: entry for path, entry in part.entries.items()}
        kept: list[str] = []
        untracked = stamp_files(self.path, tracked, self.skipper(parts, kept.append))
        if untracked and self.mirror.settings().values.get("core.ignorecase") == "true":
            folded = set(map(fold_name, tracked))  # there a tracked file may be listed under another spelling
            untracked = {path: stamp for path, stamp in untracked.items() if fold_name(path) not in folded}
        untracked |= self.scratch_stamps()
        head = os.fsdecode(read_bytes(os.path.join(self.git_dir, "HEAD")))
        head_moves = stamp_of(os.path.join(self.git_dir, "logs/HEAD"))
        return Survey(touched, untracked, digest(head, head_moves), bool(kept))

    def changed_young_files(self) -> Stamps:
        """git goes by whole seconds, so it misses a `chmod` in the second in which it wrote the file."""
        young = self.state.young or {}
        return {path: now for path, stamp in young.items() if (now := stamp_of(self.full(path))) != stamp}

    def scratch_stamps(self) -> Stamps:
        return {SCRATCH + path: stamp for path, stamp in stamp_files(self.scratch).items()}

    def skipper(self, parts: list[Tracked], note_kept: Callable[[str], None]) -> Callable[[str], bool]:
        """Names the paths that a survey leaves out: geng's own `.git`s, and what `keep` names."""
        own = {f"{part.prefix}.git" for part in parts}
        if not self.state.keep:
            return own.__contains__
        is_kept = settings_matcher(self.repo, self.state.keep)
        has_exceptions = any(glob.startswith("!") for glob in self.state.keep)

        def skip(path: str) -> bool:
            if path in own:
                return True
            if not is_kept(path) or (has_exceptions and is_real_folder(self.full(path))):
                return False
            note_kept(path)
            return True

        return skip


# ======================================================================================================================
# src/git/orders.py
#
# What is asked of the pool of worktrees, and what it hands back.
# ======================================================================================================================

class PoolSettings(NamedTuple):
    folder_setting: str = ""  # `worktrees` in [settings]
    beside_checkout: bool = False  # the spec uses a launcher, which may not reach the cache folder
    size: int = 2  # how many idle worktrees are kept
    copy: Sequence[str] = ()
    keep: Sequence[str] = ()


class Order(NamedTuple):
    """What a job needs to find in its worktree."""

    commit: str
    label: str  # unique to the job; it also names the refs that save its work
    for_agent: bool = False
    setup: str = ""  # a hash of the setup command; empty if there is none
    setup_inputs: Sequence[str] = ()
    base: str = ""  # what the work in `commit` builds on
    environment: str = ""  # a hash of what, in the user's environment, the scratch folder is made for
    after: Sequence[str] = ()  # the ids, in order, of the commands whose ignored files it needs
    folder: str = ""  # this very worktree, if it still exists
    resume_from: str = ""  # the label of an attempt that was cut short, whose files come back
    is_writer: bool = False  # a command whose ignored files are saved, like an agent's
    message: str = ""  # of the commit that saves its work, should geng be killed before it collects that


class Left(NamedTuple):
    """All that a job left in its worktree."""

    commit: str  # on top of its own commits; the commit that it was given if nothing changed
    tree: str
    changes: dict[str, str]  # git's letter for each path that differs from the commit that it was given
    ignored: list[str]  # new ignored paths that are no plain caches
    saved: list[str]  # lines that say where work went that is not in `commit`
    submodules: list[str]  # those that it changed
    ref: str = ""  # holds `commit`, unless that is the one that it was given
    leaves_files: bool = False  # it changed files outside the commit, which a command below it may need


# ======================================================================================================================
# src/git/places.py
#
# Where a repository's pool lies, and the locks on its folders.
#
# A pool lies outside the checkout, so that no tool that searches the checkout finds its files, and no tool in a worktree
# finds the checkout's by searching upwards. The repository's git folder lists its pools, and each pool names that folder.
# ======================================================================================================================

def cached_pools() -> Path:
    """The folder, in the user's cache, for the pools of all repositories."""
    named = os.environ.get("XDG_CACHE_HOME", "")
    if os.path.isabs(named):
        return Path(named, "geng", "worktrees")
    usual = {"win32": os.environ.get("LOCALAPPDATA", "~/AppData/Local"), "darwin": "~/Library/Caches"}
    return Path(os.path.expanduser(usual.get(sys.platform, "~/.cache")), "geng", "worktrees")


def pool_name(repo: Repo) -> str:
    common = Path(repo.common)
    project = common.parent.name if common.name.startswith(".") else common.stem
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", project)[:24].strip("-")
    return f"{plain or 'project'}-{digest(repo.common)[:8]}"


def pool_candidates(repo: Repo, settings: PoolSettings) -> list[Path]:
    """The folders that may hold the pool, the best first."""
    top = Path(repo.top)
    named = os.environ.get("GENG_WORKTREES") or settings.folder_setting
    if named:
        folder = Path(os.path.realpath(top / repo.prefix / os.path.expanduser(named)))
        if folder.is_relative_to(top):
            raise GengError(
                f"the folder for worktrees, `{named}`, lies inside the checkout, where its tools would find them",
                "name a folder outside it, in `worktrees` in [settings] or in $GENG_WORKTREES",
            )
        return [folder]
    beside = top.parent / f"{top.name}.geng-worktrees"
    folders = [beside, cached_pools()] if settings.beside_checkout else [cached_pools(), beside]
    resolved = [Path(os.path.realpath(folder)) for folder in folders]
    return [folder for folder in resolved if not folder.is_relative_to(top)]


def make_pool(repo: Repo, settings: PoolSettings) -> str:
    """Make the pool's folder if it is not there, and return it."""
    problem = "no folder outside the checkout can hold them"
    for parent in pool_candidates(repo, settings):
        pool = parent / pool_name(repo)
        try:
            pool.mkdir(mode=0o700, parents=True, exist_ok=True)
            pool.chmod(0o700)  # this fails on a folder that another user made
            if not pool_owner(pool):
                (pool / "repository").write_bytes(os.fsencode(repo.common))
        except OSError as error:
            problem = f"{pool}: {error.strerror}"
            continue
        entry = Path(repo.common, "geng", "pools", digest(str(pool)))
        if not read_bytes(entry):
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_bytes(os.fsencode(pool))
        return str(pool)
    raise GengError(f"cannot make worktrees: {problem}", "name a folder that you can write to in $GENG_WORKTREES")


def pool_owner(pool: str | Path) -> str:
    return os.fsdecode(read_bytes(os.path.join(pool, "repository")))


def pools_of(repo: Repo) -> list[str]:
    """Its pools, also those from before it was moved, but not those of a repository that it is a copy of."""
    pools = [os.fsdecode(read_bytes(entry)) for entry in sorted(Path(repo.common, "geng", "pools").glob("*"))]
    owners = {pool: pool_owner(pool) for pool in pools if pool}
    return [pool for pool, owner in owners.items() if owner == repo.common or (owner and not os.path.exists(owner))]


def folders_of(pool: str) -> list[str]:
    with suppress(FileNotFoundError):
        numbers = sorted(int(name) for name in os.listdir(pool) if name.isascii() and name.isdigit())
        return [os.path.join(pool, str(number)) for number in numbers]
    return []


def lock_folder(home: str) -> int | None:
    """Take a folder of a pool, unless a thread or a process has it. Closing the result, or dying, gives it back."""
    path = home + ".lock"
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | BINARY, 0o600)
    except FileNotFoundError:  # `geng clean` has removed the pool
        return None
    with suppress(FileNotFoundError):
        if try_lock(fd) and os.path.samestat(os.fstat(fd), os.stat(path)):
            return fd
    os.close(fd)
    return None


# ======================================================================================================================
# src/git/preparing.py
#
# Make a folder of the pool hold exactly what an order asks for.
#
# The tracked files become the commit's. Of all else, only `keep` stays, and those layers (see folder.py) that the order
# can use and that nobody has changed. If anything is in doubt the folder is emptied and filled again.
# ======================================================================================================================

MOST_YOUNG_FILES = 1000
CLOCK_SLACK = 0.05  # seconds by which the dates of files may lag behind the clock


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many ids two lists begin with alike."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def may_reuse_setup(state: FolderState, order: Order, setup: str) -> bool:
    """Stamps cannot show all that an agent may have done to what `setup` made, so a command does not rely on them."""
    return state.setup == setup and (order.for_agent or not order.setup or not state.agent_ran)


def folder_recipe(parts: list[Tracked]) -> str:
    """Changes when files that a commit shares with the last one would have to be written anew."""
    attributes = [
        (part.prefix, path, entry)
        for part in parts
        for path, entry in part.entries.items()
        if path.endswith(".gitattributes")
    ]
    return digest([(part.prefix, part.mirror.checkout_recipe()) for part in parts], attributes)


def fill_anew(folder: PoolFolder, parts: list[Tracked]) -> None:
    folder.update(**FolderState(commit=parts[0].commit, keep=folder.state.keep)._asdict())
    for entry in list_folder(folder.home):
        if entry.name != "state.json":
            delete_path(entry.path)
    for part in parts:
        part.check_out()
    young = young_files(folder, [part.prefix + path for part in parts for path in part.entries])
    folder.update(young=young)
    if not young:  # any later edit changes a file's second, so git need not read them all again to be sure
        for part in parts:
            os.utime(part.index)


def young_files(folder: PoolFolder, written: Collection[str]) -> Stamps:
    """The stamps of the files that git has written in this very second. With many, it is quicker to let that pass."""
    if len(written) > MOST_YOUNG_FILES:
        time.sleep(1 + CLOCK_SLACK - time.time() % 1)
        return {}
    second = int(time.time() - CLOCK_SLACK)
    stamps = {path: stamp_of(folder.full(path)) for path in written}
    return {path: stamp for path, stamp in stamps.items() if is_plain(stamp) and stamp[2] // 10**9 >= second}


def is_plain(stamp: Stamp) -> bool:
    return bool(stamp) and stat.S_ISREG(stamp[1])


def refill(folder: PoolFolder, parts: list[Tracked], survey: Survey, order: Order, setup: str) -> None:
    """Turn a folder whose work is saved into the one that is ordered."""
    layers = folder.read_layers()
    state = folder.state
    count = usable_layers(folder, layers, survey, order, setup)
    wanted = layers.expected(count)
    folder.update(phase=FolderPhase.CHANGING)

    rewritten = [*survey.touched, *differing_entries(folder.repo, state.commit, order.commit)]
    last_dates = {path: second_of(folder.full(path)) for path in rewritten}
    delete_files(folder.path, survey.untracked.keys() - wanted.keys())
    for path in folder.changed_young_files():
        if all(is_real_folder(folder.full(above)) for above in folders_above(path)):  # a link could lead anywhere
            delete_path(folder.full(path))
    if rewritten or len(parts) > 1:
        for part in parts:
            part.check_out()
    dates = date_ahead(folder, last_dates)
    young = young_files(folder, {*rewritten, *(state.young or ())})
    for path in [*wanted, *submodule_folders(parts)]:
        if path.endswith("/"):
            os.makedirs(folder.full(path), exist_ok=True)

    if count:
        restore_setup_edits(folder, layers)
        folder.update(commit=order.commit, ran=state.ran[: count - 1], dates=dates, young=young)
    else:
        delete_path(os.path.join(folder.git_dir, "modules"))
        folder.update(commit=order.commit, setup="", agent_ran=False, ran=[], dates=dates, young=young)


def submodule_folders(parts: list[Tracked]) -> list[str]:
    return [f"{part.prefix}{path}/" for part in parts for path in part.submodules]


def usable_layers(folder: PoolFolder, layers: Layers, survey: Survey, order: Order, setup: str) -> int:
    """How many layers may stay: none, or that of `setup` and those of the first commands in `order.after`."""
    state = folder.state
    if not layers.stamps or not may_reuse_setup(state, order, setup) or not setup_still_holds(folder, layers, order):
        return 0
    most = 1
    if state.commit == order.commit:
        most += shared_start(state.ran, order.after)
    for count in range(most, 0, -1):
        files = layers.expected(count).items()
        if all(path.endswith("/") or survey.untracked.get(path) == stamp for path, stamp in files):
            return count
    return 0


def setup_still_holds(folder: PoolFolder, layers: Layers, order: Order) -> bool:
    """Whether the ordered commit changes nothing that `setup` read, nor any place where it wrote."""
    written = {path for path in (*layers.stamps[0], *layers.edits) if not path.startswith(SCRATCH)}
    if not order.setup and not written:
        return True
    changed = folder.repo.changes(folder.state.setup_commit, order.commit)
    if not changed:
        return True
    if order.setup and (not order.setup_inputs or any(map(settings_matcher(folder.repo, order.setup_inputs), changed))):
        return False
    folders = {each for path in written for each in folders_above(path)}
    return not any(path in folders or outermost_in(path, written) for path in changed)


def second_of(path: str) -> int:
    stamp = stamp_of(path)
    return stamp[2] // 10**9 if stamp else 0


def date_ahead(folder: PoolFolder, last_dates: dict[str, int]) -> dict[str, int]:
    """Date each rewritten file at least a second after its last version, or a cache such as Python's confuses them."""
    now = int(time.time())
    dates = {path: second for path, second in (folder.state.dates or {}).items() if second >= now}
    for path, last in last_dates.items():
        full = folder.full(path)
        second = max(last, dates.get(path, 0)) + 1
        if os.path.isfile(full) and not os.path.islink(full) and second_of(full) < second <= now + 3600:
            os.utime(full, (second, second))
            dates[path] = second
    return dates


def store_setup_edits(folder: PoolFolder, paths: Collection[str]) -> None:
    delete_path(os.path.join(folder.home, "edits"))
    for path in paths:
        copy_path(folder.full(path), os.path.join(folder.home, "edits", path))


def restore_setup_edits(folder: PoolFolder, layers: Layers) -> None:
    if layers.edits:
        for path in layers.edits:
            copy_path(os.path.join(folder.home, "edits", path), folder.full(path))
        folder.write_layers(layers._replace(edits={path: stamp_of(folder.full(path)) for path in layers.edits}))


def link_private_repos(folder: PoolFolder, parts: list[Tracked]) -> None:
    """Give the files a new private repository, and each submodule one of its own."""
    for part in parts:
        part.private.rebuild(part.commit, part.index)
    write_git_link(folder)
    make_real_folder(folder.scratch)


def write_git_link(folder: PoolFolder) -> None:
    write_anew(folder.full(".git"), os.fsencode(f"gitdir: {folder.git_dir}\n"))


# ======================================================================================================================
# src/git/history.py
#
# Bring the commits that a node made into the user's repository, without the files that must never be committed.
# ======================================================================================================================

class History(NamedTuple):
    """Where a node left its repository. All of these commits are in the user's."""

    head: str
    merge_heads: list[str]
    left_behind: list[str]  # the newest of its commits that HEAD does not hold: stashes, branches and the like
    has_own_commits: bool = False


def bring_history(private: PrivateRepo, given: str, never_commit: Callable[[str], bool]) -> History:
    """Commits are stripped before they are sent, so the user's repository gets not even a stray copy of such a file."""
    current = [private.head() or given, *private.merge_heads()]
    commits: dict[str, list[str]] = {}
    left_behind = []
    if private.has_own_objects():
        commits = private.own_commits(given)
        rewritten = strip_commits(private, commits, never_commit)
        left_behind = [rewritten.get(commit, commit) for commit in tips_outside(commits, current)]
        current = [rewritten.get(commit, commit) for commit in current]
        present = private.git("rev-list", "--no-walk", "--ignore-missing", *current, "--").split()
        private.send([*left_behind, *present], given)
    if current != [given]:
        existing = private.repo.existing(current)
        current = [commit for commit in current if commit in existing] or [given]
    return History(current[0], current[1:], left_behind, bool(commits))


def tips_outside(commits: dict[str, list[str]], current: list[str]) -> list[str]:
    """Those of some commits that neither one of `current` nor another of them holds."""
    parents = {parent for each in commits.values() for parent in each}
    return [commit for commit in commits if commit not in current and commit not in parents]


def strip_commits(
    private: PrivateRepo, commits: dict[str, list[str]], never_commit: Callable[[str], bool]
) -> dict[str, str]:
    """Make commits again without some files, if any of them has one. Returns the new id of each."""
    if not commits:
        return {}
    options = ["--stdin", "-r", "-z", "-m", "--root", "--no-commit-id", "--name-only", "--no-renames"]
    touched = set(split_nul(private.git("diff-tree", *options, stdin=join_lines(commits))))
    unwanted = list(filter(never_commit, touched))
    if not unwanted:
        return {}
    rewritten: dict[str, str] = {}
    index = "rewrite-index"
    for commit, parents in commits.items():
        delete_path(private.path(index))
        private.git("read-tree", commit, index=index)
        private.git("update-index", "--force-remove", "-z", "--stdin", stdin=join_nul(unwanted), index=index)
        lines = [f"tree {private.git('write-tree', index=index)}"]
        lines += [f"parent {rewritten.get(parent, parent)}" for parent in parents]
        header, _, message = private.git("cat-file", "commit", commit).partition("\n\n")
        lines += re.findall(r"(?m)^(?:author|committer|encoding) .*", header)
        text = join_lines([*lines, "", message])
        rewritten[commit] = private.git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)
    return rewritten


# ======================================================================================================================
# src/git/saving.py
#
# Save all that a job left in its worktree.
#
# Its files and commits become one commit in the user's repository. What that cannot hold is saved beside it: ignored
# files and abandoned commits under `refs/geng/saved/`, other repositories in the folder for saved files. Nothing in the
# worktree is deleted here, and the receipt is written last, so after a crash saving is simply done again.
# ======================================================================================================================

MOST_IGNORED_BYTES = 10 << 20
SMALLEST_FILE = 1024  # a file counts as at least this, so that thousands of tiny ones do not flood the repository
PLAIN_CACHE = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|node_modules/\.(cache|vite[^/]*))/"
    r"|(^|/)(\.coverage(\.[^/]*)?|\.eslintcache|\.DS_Store|[^/]*\.pyc)$"
)
NESTED_GIT = re.compile(r"(.*?/\.git)(/|$)", re.DOTALL)


class Receipt(NamedTuple):
    """What was saved for a label. It is kept in the user's git folder, so it outlasts the pool."""

    given: str
    head: str
    merge_heads: list[str]
    files: str  # a commit with all the files, the ignored ones too
    left: Left


def receipts_folder(repo: Repo) -> str:
    return os.path.join(repo.common, "geng", "receipts")


def read_receipt(repo: Repo, label: str) -> Receipt | None:
    record = read_record(os.path.join(receipts_folder(repo), digest(label)))
    if not record:
        return None
    record["left"] = Left(**record["left"])
    receipt = Receipt(**record)
    return receipt if repo.existing([receipt.files]) else None


def copy_to_saved(source: str, saved_folder: str, name: str) -> str:
    """Copy work that no commit can hold to the folder that nothing cleans. Returns where it is."""
    target = os.path.join(saved_folder, f"{name.replace('/', '-')[-150:]}-{time.time_ns()}")
    os.makedirs(saved_folder, mode=0o700, exist_ok=True)
    copy_path(source, target)
    return target


class Saving:
    """One act of saving a folder. `run` does it all."""

    def __init__(self, folder: PoolFolder, saved_folder: str, parts: list[Tracked], survey: Survey) -> None:
        self.folder = folder
        self.repo = folder.repo
        self.saved_folder = saved_folder
        self.label = folder.state.label
        self.project = parts[0]
        self.parts = parts
        self.survey = survey
        self.layers = folder.read_layers()
        self.expected = self.layers.expected()
        self.private = set(self.layers.private)
        self.saved: list[str] = []

        # The tracked and the untracked files that are the job's own doing.
        edits = self.layers.edits
        self.touched = [path for path, stamp in survey.touched.items() if edits.get(path) != stamp]
        self.new = [path for path, stamp in survey.untracked.items() if self.expected.get(path) != stamp]
        self.ignored: dict[str, str] = {}  # each new ignored file, and the outermost ignored path that covers it

    def run(self, message: str, scratch_before: Stamps | None = None) -> Left:
        given = self.project.commit
        self.save_replaced_git_link()
        self.project.private.mend(given)
        history = bring_history(self.project.private, given, self.never_commit)
        staged = self.staged_changes()
        submodules = self.save_submodules(staged)
        tree = self.write_tree(staged)

        commit = history.head
        if history.merge_heads or self.repo.tree_of(commit) != tree:
            commit = self.repo.commit(tree, [history.head, *history.merge_heads], message)
        ref = self.repo.keep(self.label, commit) if commit != given else ""
        self.save_left_behind(history)
        self.save_nested_repositories()
        files = self.save_ignored(commit, tree)

        changes = self.repo.changes(self.repo.tree_of(given), tree)
        ignored = self.name_ignored(self.worth_saving())
        left = Left(commit, tree, changes, ignored, self.saved, submodules, ref, self.leaves_files(scratch_before))
        self.write_receipt(Receipt(given, history.head, history.merge_heads, files, left))
        self.folder.update(phase=FolderPhase.IDLE, saved_as=self.survey.hash)
        return left

    def write_receipt(self, receipt: Receipt) -> None:
        record = receipt._asdict() | {"left": receipt.left._asdict()}
        write_record(os.path.join(receipts_folder(self.repo), digest(self.label)), record)

    def never_commit(self, path: str) -> bool:
        """Whether `copy`, `setup` or an earlier command brought a path that the given commit lacks."""
        if path in self.project.entries:
            return False
        if outermost_in(path, self.private):
            return True
        return path in self.expected and self.survey.untracked.get(path) in (None, self.expected[path])

    def staged_changes(self) -> dict[str, str]:
        """The entries of the node's index that count. A repository that is no declared submodule is taken as files."""
        staged = self.project.staged_by_node()
        links = {path for path, entry in staged.items() if entry.startswith(GITLINK)}
        nested = links - self.project.declared_submodules() if links else set()
        by_setup = self.layers.edits.keys() - set(self.touched)
        return {
            path: entry
            for path, entry in staged.items()
            if path not in nested and path not in by_setup and not self.never_commit(path)
        }

    def submodule_paths(self, staged: dict[str, str]) -> set[str]:
        staged_links = {path for path, entry in staged.items() if entry.startswith(GITLINK)}
        return (self.project.submodules.keys() - staged.keys()) | staged_links

    def write_tree(self, staged: dict[str, str]) -> str:
        """The tree of the project's files as they are. Notes on the way which new files are ignored."""
        submodules = self.submodule_paths(staged)
        new = files_outside(self.new, submodules)
        unstaged = [path for path, entry in staged.items() if not entry and self.project.is_file(path)]
        ignored = self.private | self.project.ignored(files_outside([*new, *unstaged], self.private))

        paths = {path for path, entry in staged.items() if entry and path not in submodules}
        paths.update(files_outside([*new, *unstaged], ignored))
        paths.update(self.project.edited(set(self.touched) - staged.keys()))
        self.ignored = {path: outermost_in(path, ignored) for path in new if path not in paths}
        return self.project.write_tree(paths, staged)

    def save_left_behind(self, history: History) -> None:
        refs = [self.repo.keep(f"{self.label}-left-behind", commit) for commit in history.left_behind]
        if refs:
            self.saved.append(f"the stashes and commits that it left behind are saved as {listing(refs)}")

    def save_replaced_git_link(self) -> None:
        link = self.folder.full(".git")
        if is_real_folder(link):
            self.copy_aside(".git", "the repository that it put in place of the worktree's")

    def save_nested_repositories(self) -> None:
        """Their files are in the commit, or ignored. Only their history needs a place."""
        found = {match[1] for path in self.new if not path.startswith(SCRATCH) and (match := NESTED_GIT.match(path))}
        repositories = [path.removesuffix("/.git") for path in sorted(found) if is_real_folder(self.folder.full(path))]
        skipped = set(self.project.submodules)
        if not self.folder.state.saves_ignored:
            skipped |= self.project.ignored(repositories)
        for path in files_outside(repositories, skipped):
            self.copy_aside(f"{path}/.git", f"the history of the repository {path}")

    def copy_aside(self, path: str, what: str) -> None:
        target = copy_to_saved(self.folder.full(path), self.saved_folder, path.lstrip("."))
        self.saved.append(f"{what} is saved as {target}")

    def save_submodules(self, staged: dict[str, str]) -> list[str]:
        """Copy each submodule that holds work. The project's commit can hold none of that."""
        checked_out = {part.prefix[:-1]: part for part in self.parts[1:]}
        changed = set()
        for path, part in checked_out.items():
            if is_real_folder(part.top) and self.holds_work(part, staged):
                changed.add(outermost_in(path, checked_out))
        others = self.submodule_paths(staged) - checked_out.keys()  # checked out by `setup` or by the node, if at all
        for path in self.new:
            if path in self.expected or (self.folder.state.saves_ignored and is_plain_file(path)):
                changed.add(outermost_in(path, others.intersection(self.project.submodules)))
        changed.discard("")
        for path in sorted(changed):
            self.copy_aside(path, f"its work in the submodule {path}")
        modules = os.path.join(self.folder.git_dir, "modules")
        if (changed & others or others - self.project.submodules.keys()) and is_real_folder(modules):
            self.copy_aside("../git/modules", "the history of the submodules that were cloned in the worktree")
        return sorted(changed)

    def holds_work(self, part: Tracked, staged: dict[str, str]) -> bool:
        """Whether a submodule has commits of its own, or files that differ from its HEAD."""
        part.private.mend(part.commit)
        history = bring_history(part.private, part.commit, lambda path: False)
        if history.head != part.commit:
            part.repo.keep(self.label, history.head)
            if part.prefix[:-1] in self.project.submodules and not history.has_own_commits:
                staged[part.prefix[:-1]] = f"{GITLINK} {history.head}"

        paths = part.edited(part.own_paths(self.touched))
        if self.folder.state.saves_ignored:  # what a judge leaves there is simply deleted
            new = files_outside(part.own_paths(self.new), part.submodules)
            paths += [path for path in files_outside(new, part.ignored(new)) if not PLAIN_CACHE.search(path)]
        return history.has_own_commits or part.write_tree(paths, {}) != part.repo.tree_of(history.head)

    def worth_saving(self) -> list[str]:
        copied = set(self.layers.copied)
        return [path for path in self.ignored if path not in copied and not PLAIN_CACHE.search(path)]

    def by_ignored_folder(self, paths: Collection[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for path in sorted(paths):
            groups[self.ignored[path]].append(path)
        return groups

    def name_ignored(self, paths: Collection[str]) -> list[str]:
        """A few files are named one by one, and many by their folder."""
        names = []
        for folder, files in self.by_ignored_folder(paths).items():
            names += files if len(files) <= 3 else [folder + "/"]
        return names

    def save_ignored(self, commit: str, tree: str) -> str:
        """Returns a commit with the ignored files too. Small folders go first: they are the likeliest to be source."""
        if not self.folder.state.saves_ignored:
            return commit

        def size(path: str) -> int:
            return max(self.survey.untracked[path][0], SMALLEST_FILE)

        groups = self.by_ignored_folder(list(filter(self.project.is_file, self.worth_saving())))
        room = MOST_IGNORED_BYTES
        fitting, rest = [], []
        for files in sorted(groups.values(), key=lambda files: sum(map(size, files))):
            for path in sorted(files, key=size):
                if size(path) <= room:
                    room -= size(path)
                    fitting.append(path)
                else:
                    rest.append(path)
        if fitting:
            commit = self.repo.commit(self.project.tree_with(tree, fitting), [commit], f"Ignored files of {self.label}")
            ref = self.repo.keep(f"{self.label}-ignored", commit)
            self.saved.append(f"the ignored {listing(self.name_ignored(fitting))} that it wrote: saved as {ref}")
        if rest:
            self.saved.append(f"the ignored {listing(self.name_ignored(rest))} that it wrote: over 10 MB, not saved")
        return commit

    def leaves_files(self, scratch_before: Stamps | None) -> bool:
        """Kept files count even if it left them as they were: a build that had nothing to do has vouched for them."""
        if self.survey.has_kept_files or any(not PLAIN_CACHE.search(path) for path in self.ignored):
            return True
        before = self.expected if scratch_before is None else scratch_before
        in_scratch = [path for path in self.new if path.startswith(SCRATCH) and not PLAIN_CACHE.search(path)]
        return any(before.get(path) != self.survey.untracked[path] for path in in_scratch)


def is_plain_file(path: str) -> bool:
    """Whether an untracked path is one that a commit could hold."""
    return not (path.endswith("/") or path.startswith(SCRATCH) or NESTED_GIT.match(path))


def files_outside(paths: Iterable[str], places: Collection[str]) -> list[str]:
    """The paths that a commit could hold, and that are neither among `places` nor inside one."""
    return [path for path in paths if is_plain_file(path) and not outermost_in(path, places)]


def save_folder(folder: PoolFolder, saved_folder: str, message: str) -> Left:
    """Save the work of the last job in a folder, under that job's label."""
    folder.clear_stale_locks()
    parts = folder.present_parts()
    return Saving(folder, saved_folder, parts, folder.survey(parts)).run(message)


def save_edits_by_hand(folder: PoolFolder, saved_folder: str, note: Callable[[str], None]) -> Survey | None:
    """Survey an idle folder, and save what a person did there. None if the folder cannot be used as it is."""
    if folder.state.phase != FolderPhase.IDLE or not os.path.isdir(folder.path):
        return None
    try:
        parts = folder.present_parts()
        survey = folder.survey(parts)
    except OSError, GengError:
        return None
    if folder.state.saved_as not in ("", survey.hash):
        what = f"what was changed by hand in {folder.path}"
        folder.update(phase=FolderPhase.IN_USE, label="by-hand", saves_ignored=True)
        report_saved(note, what, Saving(folder, saved_folder, parts, survey).run(what))
    return survey


def report_saved(note: Callable[[str], None], what: str, left: Left) -> None:
    if left.ref:
        note(f"{what} is saved as {left.ref}")
    for line in left.saved:
        note(f"{what}: {line}")


# ======================================================================================================================
# src/git/worktree.py
#
# A worktree as the job that has leased it sees it.
#
# If `needs_setup`, the job runs `setup`, if there is one, and calls `setup_done`. It runs each command in `missing`, and
# calls `ran` for it. Then the worktree is ready: it runs its own command, and calls `collect`, and `ran` too if the
# command passed.
# ======================================================================================================================

def setup_hash(repo: Repo, order: Order, copies: Sequence[str]) -> str:
    """All that decides what `copy` and `setup` leave, but for the commit."""
    sources = [os.path.realpath(os.path.join(repo.top, path)) for path in copies]
    stamps = [(path, stamp_of(path)) for path in sources]
    return digest(order.setup, list(order.setup_inputs), order.environment, repo.prefix, stamps)


class Collected(NamedTuple):
    """How a folder was when its job's work was saved."""

    label: str
    survey: Survey
    time: float  # by the monotonic clock


class Worktree:
    def __init__(self, folder: PoolFolder, order: Order, saved_folder: str, note: Callable[[str], None]) -> None:
        self.folder = folder
        self.repo = folder.repo
        self.order = order
        self.saved_folder = saved_folder
        self.note = note
        self.path = folder.path
        self.git_dir = folder.git_dir
        self.scratch = folder.scratch
        self.needs_setup = False
        self.missing: list[str] = []
        self.resumed = False  # the files of `order.resume_from` are back

        self.parts: list[Tracked] = []
        self.setup = ""
        self.copied: list[str] = []
        self.dated: Stamps = {}  # tracked files that look changed only because geng has dated them ahead
        self.scratch_before: Stamps | None = None
        self.left: Left | None = None
        self.collected: Collected | None = None

    def prepare(self, copies: Sequence[str], setup: str, keep: Sequence[str], survey: Survey | None) -> None:
        """`survey` is how the folder is now, if that is known."""
        self.setup = setup
        self.parts = self.folder.parts_of(self.order.commit)
        if self.is_as_the_attempt_left_it():
            self.go_on_in_place()
            return
        self.place_commit(keep, survey or save_edits_by_hand(self.folder, self.saved_folder, self.note))
        self.parts[0].show_work_since(self.order.base)
        link_private_repos(self.folder, self.parts)
        self.note_missing_submodules()
        self.missing = list(self.order.after[len(self.folder.state.ran) :])
        if self.folder.state.setup:
            self.begin_if_ready()
            return
        self.copied = copy_files(self.repo.top, self.path, copies)
        self.dated = {path: stamp_of(self.folder.full(path)) for path in self.folder.state.dates or {}}
        self.needs_setup = True

    def place_commit(self, keep: Sequence[str], survey: Survey | None) -> None:
        folder = self.folder
        recipe = folder_recipe(self.parts)
        if survey and folder.state.recipe == recipe and list(folder.state.keep) == list(keep):
            with suppress(OSError, GengError):  # whatever is wrong with the folder, emptying it helps
                refill(folder, self.parts, survey, self.order, self.setup)
                folder.update(label="")
                return
        fill_anew(folder, self.parts)
        folder.update(recipe=recipe, keep=list(keep))

    def note_missing_submodules(self) -> None:
        present = {part.prefix for part in self.parts}
        absent = [path[:-1] for path in submodule_folders(self.parts) if path not in present]
        if absent and not self.order.setup:
            self.note(
                f"the submodule {listing(absent)} is empty in worktrees, since the checkout lacks its commit; "
                "run `git submodule update --init --recursive` there"
            )

    def setup_done(self, *, has_passed: bool = True) -> None:
        """Note what `setup` left, which is then nobody's work. One that failed serves no other job."""
        layers = self.layers_of_setup() if self.order.setup else self.layers_without_setup()
        self.folder.write_layers(layers)
        self.folder.update(setup=self.setup if has_passed else "failed", setup_commit=self.order.commit)
        self.needs_setup = False
        self.begin_if_ready()

    def layers_of_setup(self) -> Layers:
        survey = self.folder.survey(self.parts)
        project = self.parts[0]
        made = [path for path in survey.untracked if not path.startswith(SCRATCH)]
        ignored = project.ignored(path for path in made if not outermost_in(path, project.submodules))
        private = {outermost_in(path, ignored) for path in made} - {""}
        edits = {path: stamp for path, stamp in survey.touched.items() if self.dated.get(path) != stamp}
        store_setup_edits(self.folder, edits)
        return Layers([survey.untracked], edits, self.copied, sorted({*private, *self.copied}))

    def layers_without_setup(self) -> Layers:
        copied = {path: stamp_of(self.folder.full(path)) for path in self.copied}
        return Layers([copied | self.folder.scratch_stamps()], {}, self.copied, self.copied)

    def ran(self, command_id: str) -> None:
        """Note the ignored files that a command has left, so that they may stay for the commands below it."""
        is_repeat = command_id in self.missing
        if not is_repeat and not (self.left and self.left.leaves_files):
            return
        layers = self.folder.read_layers()
        survey = self.folder.survey(self.parts)
        before = layers.expected()
        changed = [path for path, stamp in survey.untracked.items() if before.get(path) != stamp]
        leftovers = self.leftovers([path for path in changed if path not in before], set(layers.private))
        layer = {path: survey.untracked[path] for path in changed if path not in leftovers}
        layer |= {path: [] for path in before if path not in survey.untracked}
        layers.stamps.append(layer)
        self.folder.write_layers(layers)
        self.folder.update(ran=[*self.folder.state.ran, command_id])
        if is_repeat:
            self.missing = [each for each in self.missing if each != command_id]
            self.undo_all_but(layers, survey, leftovers)
            self.begin_if_ready()

    def leftovers(self, new: list[str], private: set[str]) -> set[str]:
        """Those of some new paths that git does not ignore."""
        project = self.parts[0]
        outside = private | project.submodules.keys()
        asked = [path for path in new if not path.startswith(SCRATCH) and not outermost_in(path, outside)]
        ignored = project.ignored(asked)
        return {path for path in asked if not outermost_in(path, ignored)}

    def undo_all_but(self, layers: Layers, survey: Survey, leftovers: set[str]) -> None:
        """Leave nothing of a repeated command but its ignored files."""
        delete_files(self.path, leftovers)
        if survey.touched != layers.edits:
            for part in self.parts:
                part.check_out()
            self.parts[0].show_work_since(self.order.base)
            restore_setup_edits(self.folder, layers)
        link_private_repos(self.folder, self.parts)

    def begin_if_ready(self) -> None:
        if self.missing:
            return
        receipt = read_receipt(self.repo, self.order.resume_from) if self.order.resume_from else None
        if receipt and receipt.given == self.order.commit:
            self.bring_back(receipt)
        self.mark_in_use()

    def mark_in_use(self) -> None:
        order = self.order
        self.folder.update(
            phase=FolderPhase.IN_USE,
            label=order.label,
            message=order.message,
            for_agent=order.for_agent,
            saves_ignored=order.for_agent or order.is_writer,
            agent_ran=order.for_agent or self.folder.state.agent_ran,
        )

    def is_as_the_attempt_left_it(self) -> bool:
        state = self.folder.state
        if not self.order.resume_from or not os.path.isdir(self.path):
            return False
        wanted = (FolderPhase.IDLE, self.order.resume_from, self.order.commit, self.setup)
        return (state.phase, state.label, state.commit, state.setup) == wanted

    def go_on_in_place(self) -> None:
        """Nothing is undone, so even the ignored files that were too large to save are still there."""
        private = self.parts[0].private
        private.mend(self.order.commit)
        private.show_refs()
        write_git_link(self.folder)
        self.resumed = True
        self.mark_in_use()

    def bring_back(self, receipt: Receipt) -> None:
        """Put back an attempt's files and commits, which another folder held."""
        project = self.parts[0]
        changes = self.repo.changes(receipt.given, receipt.files)
        entries = commit_entries(self.repo, receipt.files)
        delete_files(self.path, [path for path, letter in changes.items() if letter == "D"])
        written = [path for path in changes if path in entries and not entries[path].startswith(GITLINK)]
        project.write_files(receipt.files, written)
        if receipt.head != receipt.given:
            project.private.set_head(receipt.head)
            project.private.git("read-tree", "--reset", receipt.head)
        if receipt.merge_heads:
            write_anew(project.private.path("MERGE_HEAD"), join_lines(receipt.merge_heads).encode())
        self.resumed = True

    def start(self) -> None:
        """Call it just before the job's command, so that what geng has put in `scratch` is not taken for the job's."""
        self.scratch_before = self.folder.scratch_stamps()

    def collect(self, message: str) -> Left:
        """Save all that the job left. The files stay as they are until the next lease."""
        if self.folder.state.label != self.order.label:  # the job's own command has not begun
            return Left(self.order.commit, self.repo.tree_of(self.order.commit), {}, [], [], [])
        parts = self.folder.present_parts()
        survey = self.folder.survey(parts)
        self.left = Saving(self.folder, self.saved_folder, parts, survey).run(message, self.scratch_before)
        self.collected = Collected(self.order.label, survey, time.monotonic())
        return self.left

    def close(self) -> None:
        if self.folder.state.phase == FolderPhase.IN_USE:
            self.collect(f"What {self.order.label} left")
        elif self.folder.state.phase == FolderPhase.CHANGING:  # `setup` or a repeated command failed
            self.folder.update(phase=FolderPhase.IDLE, saved_as="")


# ======================================================================================================================
# src/git/pool.py
#
# Lend worktrees to jobs.
#
# A repository's worktrees are a pool, shared by all its items, runs and processes. A job never waits for one, unless it
# demands a certain folder: if none is free the pool grows, and it shrinks again when too many lie idle.
#
# A folder is chosen so that `setup` runs least. It must run again for a command after any agent, so with `setup_inputs`
# the two keep to their own folders. Without them it serves only one commit, so a reviewer or a fixer follows the gate
# into its folder, and those that were set up on the base are kept for the writers.
# ======================================================================================================================

HANDOVER_SECONDS = 0.5


def folder_fit(state: FolderState, order: Order, setup: str) -> list[int]:
    """How well a folder suits an order. Greater is better, and the first number counts most."""
    is_same_commit = state.commit == order.commit
    holds_the_attempt = bool(order.resume_from) and state.label == order.resume_from
    is_same_kind = state.for_agent == order.for_agent
    has_setup = may_reuse_setup(state, order, setup)
    commands_done = shared_start(state.ran, order.after) if is_same_commit and has_setup else 0
    commands_lost = len(state.ran) - commands_done
    setup_saw_this_commit = state.setup_commit == order.commit
    if not is_set_up_for_each_commit(order):
        return [holds_the_attempt, commands_done, is_same_kind, has_setup, -commands_lost, setup_saw_this_commit]
    is_ready = has_setup and setup_saw_this_commit
    costs_others_least = is_same_kind if is_ready else state.setup_commit != order.base
    return [holds_the_attempt, commands_done, is_ready, costs_others_least, -commands_lost]


def is_set_up_for_each_commit(order: Order) -> bool:
    return bool(order.setup) and not order.setup_inputs


def is_worth_sparing(state: FolderState, order: Order, setup: str) -> bool:
    """Whether a new folder is better, while the pool has room, than taking this one from those who could use it."""
    if state.phase == FolderPhase.IN_USE:  # its holder was killed, and its job may be resumed here
        return state.label != order.resume_from
    if not order.setup:
        return bool(state.ran) and not (state.commit == order.commit and shared_start(state.ran, order.after))
    is_of_other_kind = state.phase == FolderPhase.IDLE and state.for_agent != order.for_agent
    if not is_set_up_for_each_commit(order):
        return is_of_other_kind
    if may_reuse_setup(state, order, setup) and state.setup_commit == order.commit:
        return is_of_other_kind and bool(state.ran)
    return state.setup == setup and state.setup_commit == order.base  # the next task starts from that


class Pool:
    def __init__(self, repo: Repo, settings: PoolSettings, saved_folder: str, note: Callable[[str], None]) -> None:
        self.repo = repo
        self.settings = settings
        self.saved_folder = saved_folder
        self.tell = note
        self.told: set[str] = set()
        self.mirror = Mirror(repo)
        self.just_saved: dict[str, Collected] = {}  # by folder
        self.choosing = threading.Lock()
        self.unsavable: set[str] = set()  # folders with work that could not be saved, which are left alone

    def note(self, text: str) -> None:
        if text not in self.told:
            self.told.add(text)
            self.tell(text)

    @cached_property
    def copies(self) -> list[str]:
        return files_to_copy(self.repo, self.settings.copy)

    @contextmanager
    def lease(self, order: Order, stopper: Stopper | None = None) -> Iterator[Worktree]:
        if order.resume_from:
            self.rescue(order.resume_from)
        setup = setup_hash(self.repo, order, self.copies)
        folder, lock = self.take(order, setup, stopper)
        try:
            tree = Worktree(folder, order, self.saved_folder, self.note)
            tree.prepare(self.copies, setup, self.settings.keep, self.fresh_survey(folder))
            try:
                yield tree
            finally:
                with suppress(OSError, GengError):  # it is then saved before it is used again
                    tree.close()
                if tree.collected:
                    self.just_saved[folder.home] = tree.collected
        finally:
            os.close(lock)
        self.shrink(os.path.dirname(folder.home))

    def fresh_survey(self, folder: PoolFolder) -> Survey | None:
        """A folder that passes straight from one job to the next need not be searched for a person's edits."""
        last = self.just_saved.pop(folder.home, None)
        if last is None or time.monotonic() - last.time > HANDOVER_SECONDS:
            return None
        is_as_left = (folder.state.phase, folder.state.label) == (FolderPhase.IDLE, last.label)
        return last.survey if is_as_left and os.path.isdir(folder.path) else None

    def take(self, order: Order, setup: str, stopper: Stopper | None) -> tuple[PoolFolder, int]:
        """Lock a folder that holds no unsaved work."""
        while True:
            home, lock = self.wait_for(order.folder, stopper) or self.choose(order, setup)
            folder = PoolFolder(self.mirror, home)
            try:
                os.makedirs(home, exist_ok=True)
                if self.save_abandoned(folder):
                    return folder, lock
            except BaseException:
                os.close(lock)
                raise
            os.close(lock)

    def home_of(self, path: str) -> str:
        """The folder of a pool that holds a worktree; empty if that is gone."""
        home = os.path.dirname(path)
        is_usable = path and os.path.isdir(path) and home not in self.unsavable
        return home if is_usable and os.path.dirname(home) in pools_of(self.repo) else ""

    def wait_for(self, path: str, stopper: Stopper | None) -> tuple[str, int] | None:
        while home := self.home_of(path):
            lock = lock_folder(home)
            if lock is not None:
                return home, lock
            if stopper and stopper.requested:
                raise GengError(f"it was stopped while it waited for its worktree, {path}")
            time.sleep(0.1)
        return None

    def is_busy(self, path: str) -> bool:
        """Whether a lease that demands this worktree would have to wait."""
        home = self.home_of(path)
        if not home:
            return False
        with self.choosing:
            lock = lock_folder(home)
            if lock is not None:
                os.close(lock)
        return lock is None

    def choose(self, order: Order, setup: str) -> tuple[str, int]:
        """Lock the free folder that suits an order best, or a new one."""
        with self.choosing:
            pool = make_pool(self.repo, self.settings)
            states = {home: read_folder_state(home) for home in folders_of(pool)}
            ranked = sorted(states, key=lambda home: folder_fit(states[home], order, setup), reverse=True)
            usable = [home for home in ranked if home not in self.unsavable]
            choices = [home for home in usable if not is_worth_sparing(states[home], order, setup)]
            if len(states) >= self.settings.size:
                choices += [home for home in usable if home not in choices]
            for home in choices:
                lock = lock_folder(home)
                if lock is not None:
                    return home, lock
            return self.add_folder()

    def add_folder(self) -> tuple[str, int]:
        number = 0
        while True:
            number += 1
            home = os.path.join(make_pool(self.repo, self.settings), str(number))
            lock = None if os.path.exists(home) else lock_folder(home)
            if lock is not None:
                os.makedirs(home, exist_ok=True)
                return home, lock

    def save_abandoned(self, folder: PoolFolder) -> bool:
        """Save the work of a holder that was killed. False if that fails, and the folder must be left alone."""
        if folder.state.phase != FolderPhase.IN_USE or not os.path.isdir(folder.path):
            return True
        what = f"what {folder.state.label} left in its worktree"
        try:
            left = save_folder(folder, self.saved_folder, folder.state.message or what)
        except (OSError, GengError) as error:
            reason = error.what if isinstance(error, GengError) else error
            self.note(f"{what} could not be saved ({reason}); it stays in {folder.path}")
            self.unsavable.add(folder.home)
            return False
        report_saved(self.note, what, left)
        # A process that outlived its runner may still write there, so the folder is deleted and not cleaned.
        folder.update(phase=FolderPhase.CHANGING)
        return True

    def rescue(self, label: str, message: str = "") -> Left | None:
        """What a job left, whether or not it was collected before geng died. None if its command never began."""
        for home in all_folders(self.repo):
            while is_unsaved(read_folder_state(home), label):
                lock = lock_folder(home)
                if lock is None:  # someone else is saving it
                    time.sleep(0.05)
                    continue
                try:
                    folder = PoolFolder(self.mirror, home)
                    if is_unsaved(folder.state, label) and os.path.isdir(folder.path):
                        save_folder(folder, self.saved_folder, message or folder.state.message or f"What {label} left")
                finally:
                    os.close(lock)
                break
        receipt = read_receipt(self.repo, label)
        return receipt.left if receipt else None

    def rescue_run(self, run_id: str) -> None:
        """Save what the jobs of a killed run left, once their processes are gone. Their folders stay as they are."""
        for home in all_folders(self.repo):
            state = read_folder_state(home)
            if state.phase == FolderPhase.IN_USE and f"-{run_id}-" in state.label:
                with suppress(OSError, GengError):  # it is tried again, and reported, when the folder is next needed
                    if left := self.rescue(state.label):
                        report_saved(self.note, f"what {state.label} left in its worktree", left)

    def shrink(self, pool: str) -> None:
        """Remove the newest folders while more lie idle than the pool should hold."""
        homes = folders_of(pool)
        if len(homes) <= self.settings.size:
            return
        idle = [home for home in homes if read_folder_state(home).phase == FolderPhase.IDLE]
        for home in idle[self.settings.size :]:
            with suppress(OSError, GengError):
                self.remove(home)

    def remove(self, home: str) -> bool:
        """Save what a folder holds, and delete it. False if it is in use, or cannot be saved."""
        lock = lock_folder(home)
        if lock is None:
            return False
        try:
            folder = PoolFolder(self.mirror, home)
            if not self.save_abandoned(folder):
                return False
            save_edits_by_hand(folder, self.saved_folder, self.note)
            folder.update(phase=FolderPhase.CHANGING)
            delete_path(home)
            return True
        finally:
            os.close(lock)


def all_folders(repo: Repo) -> list[str]:
    return [home for pool in pools_of(repo) for home in folders_of(pool)]


def is_unsaved(state: FolderState, label: str) -> bool:
    return state.phase == FolderPhase.IN_USE and state.label == label


# ======================================================================================================================
# src/git/cleaning.py
#
# Remove worktrees for `geng clean`, once whatever they hold is saved.
# ======================================================================================================================

RECEIPT_SECONDS = 30 * 86400  # for so long, an attempt that was cut short can still get its files back


def clean_pools(repo: Repo | None, state_folder: str, saved_folder: str, note: Callable[[str], None]) -> int:
    """Remove a repository's worktrees that are not in use, and those of repositories that are gone. Returns how many.

    `state_folder` is the run's folder in `.geng`, whose `wt` holds the worktrees of geng's first release.
    """
    removed = 0
    parents = {cached_pools()}
    if repo:
        pool = Pool(repo, PoolSettings(), saved_folder, note)
        for path in pools_of(repo):
            parents.add(Path(path).parent)
            removed += sum(pool.remove(home) for home in folders_of(path))
            remove_empty_pool(path)
        removed += remove_linked_worktrees(repo, os.path.join(state_folder, "wt"), saved_folder, note)
        for receipt in Path(receipts_folder(repo)).glob("*"):
            if time.time() - receipt.stat().st_mtime > RECEIPT_SECONDS:
                receipt.unlink()
    for parent in parents:
        for marker in parent.glob("*/repository"):
            with suppress(OSError):  # it is another user's
                removed += remove_orphaned_pool(str(marker.parent), note)
    return removed


def remove_empty_pool(pool: str) -> None:
    for lock_file in Path(pool).glob("*.lock"):
        lock = lock_folder(str(lock_file.with_suffix("")))
        if lock is not None:
            with suppress(PermissionError):  # Windows deletes no open file
                lock_file.unlink()
            os.close(lock)
            with suppress(OSError):
                if os.name == "nt":
                    lock_file.unlink()
    if os.listdir(pool) == ["repository"]:
        delete_path(os.path.join(pool, "repository"))
        with suppress(OSError):
            os.rmdir(pool)
            if pool_parent_is_gengs(pool):
                os.rmdir(os.path.dirname(pool))


def pool_parent_is_gengs(pool: str) -> bool:
    return os.path.dirname(pool).endswith(".geng-worktrees")


def remove_orphaned_pool(pool: str, note: Callable[[str], None]) -> int:
    """Remove a pool whose repository is gone. That may only have moved, so a folder with unsaved work stays."""
    owner = pool_owner(pool)
    if not os.path.isabs(owner) or os.path.exists(owner):
        return 0
    removed = 0
    for home in folders_of(pool):
        if read_folder_state(home).phase == FolderPhase.IN_USE:
            note(f"{home} holds unsaved work for {owner}, which is gone; delete it by hand if nobody needs it")
            continue
        lock = lock_folder(home)
        if lock is not None:
            try:
                delete_path(home)
                removed += 1
            finally:
                os.close(lock)
    remove_empty_pool(pool)
    return removed


def remove_linked_worktrees(repo: Repo, parent: str, saved_folder: str, note: Callable[[str], None]) -> int:
    """Remove the worktrees that geng's first release made inside the checkout."""
    if not is_real_folder(parent):
        return 0
    git_dirs = {}
    for file in Path(repo.common).glob("worktrees/*/gitdir"):
        link = os.path.realpath(file.parent / os.fsdecode(read_bytes(file)).strip())
        git_dirs[os.path.dirname(link)] = str(file.parent)
    removed = 0
    for entry in list_folder(parent):
        if is_real_folder(entry.path):
            git_dir = git_dirs.get(os.path.realpath(entry.path), "")
            if not git_dir or not commit_linked_worktree(repo, entry.path, git_dir, note):
                note(f"{entry.path} is saved as {copy_to_saved(entry.path, saved_folder, entry.name)}")
            if git_dir:
                delete_path(git_dir)
            removed += 1
        delete_path(entry.path)
    os.rmdir(parent)
    return removed


def commit_linked_worktree(repo: Repo, path: str, git_dir: str, note: Callable[[str], None]) -> bool:
    """Save a linked worktree's commits and edits. False if it holds what a commit cannot."""

    def run(*args: str) -> str:
        return repo.git(f"--git-dir={git_dir}", f"--work-tree={path}", *args, cwd=path)

    name = os.path.basename(path)
    try:
        delete_path(os.path.join(git_dir, "index.lock"))
        head = commit = run("rev-parse", "HEAD")
        run("add", "--sparse", "--all")
        tree = run("write-tree")
        if tree != repo.tree_of(head):
            commit = repo.commit(tree, [head], f"What was left in the worktree {name}")
        if not repo.git("for-each-ref", "--count=1", "--contains", commit):
            note(f"what was left in {path} is saved as {repo.keep(name, commit)}")
        visited = run("rev-list", "--walk-reflogs", "HEAD").split()
        for each in set(repo.git("rev-list", "--stdin", "--not", "--all", stdin="\n".join(visited)).split()):
            repo.keep(f"{name}-left-behind", each)
        links = [entry.partition("\t")[2] for entry in split_nul(run("ls-files", "-sz")) if entry.startswith("160000")]
    except GengError:
        return False
    return not any(os.path.exists(os.path.join(path, link, ".git")) for link in links)


# ======================================================================================================================
# src/git/dependencies.py
#
# Copy the checkout's `node_modules` folders into a worktree, for a spec that has no `setup`.
#
# They are copied and not linked. Node resolves a link before it looks for a module's neighbours, so a linked workspace
# package would be the checkout's, and a node's `npm install` would write to the user's folder.
# ======================================================================================================================

# What npm, pnpm and Yarn rewrite at each install.
INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
# Results of the checkout's own builds and test runs, which a fresh install does not have.
NODE_CACHES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp")


def dependency_folders(checkout: Path) -> list[Path]:
    """The `node_modules` at the top, and those beside a package.json that git tracks."""
    manifests = git(checkout, "ls-files", "-z", "--", ":(glob)**/package.json").split("\0")
    packages = {Path(manifest).parent for manifest in manifests}
    folders = [package / "node_modules" for package in sorted(packages) if "node_modules" not in package.parts]
    return [folder for folder in folders if (checkout / folder).is_dir()]


def dependencies_version(checkout_top: str | Path) -> str:
    """Changes when the user installs something. Empty if there is nothing to copy."""
    checkout = Path(checkout_top)
    marks = []
    for folder in dependency_folders(checkout):
        names = sorted(set(os.listdir(checkout / folder)).difference(NODE_CACHES))
        times = [(checkout / folder / name).lstat().st_mtime_ns for name in names if name in INSTALL_RECORDS]
        marks.append((folder.as_posix(), names, times))
    return digest(marks) if marks else ""


def copy_dependencies(checkout_top: str | Path, tree_path: str | Path) -> None:
    """A folder that the worktree already has is tracked or kept, and is left alone."""
    checkout, tree = Path(os.path.realpath(checkout_top)), Path(os.path.realpath(tree_path))
    links: list[tuple[Path, Path]] = []
    for folder in dependency_folders(checkout):
        if (tree / folder).parent.is_dir() and not os.path.lexists(tree / folder):
            links += copy_modules(folder, checkout, tree)
    for link, target in links:  # last, since Windows needs a link's target to exist
        link_dependency(link, target, tree)


def copy_modules(top: Path, checkout: Path, tree: Path) -> list[tuple[Path, Path]]:
    """Copy the files of one `node_modules`. Returns the links to make, each with its target."""
    # The folder may itself be a link, to a place that its inner links then lead to as well.
    moves = {Path(os.path.realpath(checkout / top)): tree / top, checkout: tree}
    links = []
    pending = [top]
    while pending:
        folder = pending.pop()
        (tree / folder).mkdir()
        for entry in list(os.scandir(checkout / folder)):
            copy = tree / folder / entry.name
            if folder == top and entry.name in NODE_CACHES:
                continue
            if is_link_or_junction(entry):
                links.append((copy, moved_target(entry.path, moves)))
            elif entry.is_dir():
                pending.append(folder / entry.name)
            elif entry.is_file():
                shutil.copy(entry.path, copy)
                if folder == top or folder.name == ".bin":  # pnpm's records and scripts hold absolute paths
                    replace_checkout_path(copy, checkout, tree)
    return links


def moved_target(link: str, moves: dict[Path, Path]) -> Path:
    """Where the copy of a link should lead. What lies outside the checkout stays where it is."""
    target = Path(os.path.realpath(link))
    for old, new in moves.items():
        if target.is_relative_to(old):
            return new / target.relative_to(old)
    return target


def replace_checkout_path(file: Path, checkout: Path, tree: Path) -> None:
    text = original = file.read_bytes()
    if b"\0" in text:
        return
    spellings = {str(checkout): str(tree), checkout.as_posix(): tree.as_posix()}
    for old, new in spellings.items():
        whole_path = re.escape(os.fsencode(old)) + rb"(?![\w.-])"
        text = os.fsencode(new).join(re.split(whole_path, text))
    if text != original:
        file.chmod(file.stat().st_mode | 0o200)
        file.write_bytes(text)


if sys.platform == "win32":

    def is_link_or_junction(entry: os.DirEntry[str]) -> bool:
        import stat

        return entry.is_symlink() or entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT

    def link_dependency(link: Path, target: Path, tree: Path) -> None:
        """A junction needs no privilege, and is what npm and pnpm make."""
        import _winapi

        if target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
        elif target.exists():
            link.write_bytes(target.read_bytes())

else:

    def is_link_or_junction(entry: os.DirEntry[str]) -> bool:
        return entry.is_symlink()

    def link_dependency(link: Path, target: Path, tree: Path) -> None:
        """Relative within the worktree, so that it holds wherever a sandbox mounts that."""
        link.symlink_to(os.path.relpath(target, link.parent) if target.is_relative_to(tree) else target)


# ======================================================================================================================
# src/git/merging.py
#
# Merge commits without a worktree.
#
# The same commits always give the same merge commit, so that results on it stand when a run is resumed. Many commits are
# merged in halves, which keeps both the number of merges and the history that each must search small.
# ======================================================================================================================

COMMITS_PER_CALL = 500  # so many ids fit on a command line on Windows


class Merged(NamedTuple):
    commit: str  # holds every input, even if they conflict: those files then have markers
    conflicts: list[str]


def merge_commits(repo: Repo, commits: Sequence[str]) -> Merged:
    """One commit with the work of all."""
    tips = without_ancestors(repo, list(dict.fromkeys(commits)))
    if len(tips) == 1:
        return Merged(tips[0], [])
    if repo.version < (2, 38):
        raise GengError("merging the work of several nodes needs git 2.38 or later", "upgrade git")
    listed = repo.git("rev-list", "--no-walk", "--timestamp", "--stdin", stdin=join_lines(tips)).split()
    dates = dict(zip(listed[1::2], map(int, listed[::2]), strict=True))
    merged = merge_halves(repo, tips, dates)
    repo.keep("merges", merged.commit)
    return merged


def without_ancestors(repo: Repo, commits: list[str]) -> list[str]:
    """Leave out the commits that another of them already holds."""
    if len(commits) == 1:
        return commits
    tips: set[str] = set()
    for start in range(0, len(commits), COMMITS_PER_CALL):
        tips.update(repo.git("merge-base", "--independent", *commits[start : start + COMMITS_PER_CALL]).split())
    return [commit for commit in commits if commit in tips]


def merge_halves(repo: Repo, commits: list[str], dates: dict[str, int]) -> Merged:
    if len(commits) == 1:
        return Merged(commits[0], [])
    middle = (len(commits) + 1) // 2
    ours = merge_halves(repo, commits[:middle], dates)
    theirs = merge_halves(repo, commits[middle:], dates)

    options = ["--write-tree", "--name-only", "--no-messages", "-z", "--allow-unrelated-histories"]
    answer = split_nul(repo.git("merge-tree", *options, ours.commit, theirs.commit, allow=[1]))
    if not answer:
        raise GengError(f"git cannot merge {theirs.commit[:10]} into {ours.commit[:10]}", "run `git fsck`")
    tree, *conflicts = answer

    message = f"Merge {theirs.commit[:10]} into {ours.commit[:10]}"
    date = max(dates[commit] for commit in commits)
    commit = repo.commit(tree, [ours.commit, theirs.commit], message, f"@{date} +0000")
    return Merged(commit, list(dict.fromkeys([*ours.conflicts, *theirs.conflicts, *filter(None, conflicts)])))


def files_with_markers(repo: Repo, commit: str, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that still hold a conflict's markers in a commit."""
    wanted = list(paths)
    if not wanted:
        return []
    options = ["-l", "-z", "-a", "-E", "--no-color", "-e", "^(<{7,}|>{7,}) "]
    found = set(split_nul(repo.git("grep", *options, commit, "--", allow=[1])))
    return [path for path in wanted if f"{commit}:{path}" in found]


# ======================================================================================================================
# src/git/opening.py
#
# Find a spec's repository, and refuse before any node starts whatever would keep its nodes from their worktrees.
# ======================================================================================================================

def open_repo(root: str, run_name: str, graph: Graph) -> Repo | None:
    """The repository around the spec's folder, `root`. There may be none only if no node needs one."""
    carriers = [node for node in graph.walk() if node.carries_code]
    if not carriers:
        return Repo.around(root)
    where = f"{graph.path}: nodes.{carriers[0].id}: runs in a git worktree, but "
    try:
        repo = Repo(root)
    except GengError as error:
        problem = explain_missing_repo(root, error)
        raise GengError(where + problem.what, problem.hint) from None
    if not repo.resolve(graph.settings.base_ref):
        raise GengError(
            where + f"base_ref `{graph.settings.base_ref}` names no commit",
            "make a first commit, or correct `base_ref` in [settings]",
        )
    check_branches_can_move(repo, run_name, graph, where)
    for node in carriers:
        check_cwd_is_inside(repo, graph, node)
    check_git_can_merge(repo, graph, carriers)
    return repo


def check_git_can_merge(repo: Repo, graph: Graph, carriers: list[Node]) -> None:
    meetings = [node for node in carriers if len(node.sources) > 1 or node.has_items]
    if not meetings or repo.version >= (2, 38):
        return
    for node in filter(merges_work, meetings):
        raise GengError(
            f"{graph.path}: nodes.{node.id}: merges the work of several nodes, which needs git 2.38 or later",
            "upgrade git, or have the nodes that write follow one another",
        )


def merges_work(node: Node) -> bool:
    """Whether its items write side by side, or none of the writers above it builds on all the others."""
    if node.has_items and node.role is Role.WRITER and not node.competes and node.join != "chain":
        return True
    writers = writers_above(node)
    nodes = node.declared_in.nodes
    return bool(writers) and not any(writers_above(nodes[name]) | {name} == writers for name in writers)


def writers_above(node: Node) -> set[str]:
    nodes = node.declared_in.nodes
    seen: set[str] = set()
    pending = list(node.sources)
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            pending += nodes[name].sources
    return {name for name in seen if nodes[name].role is Role.WRITER}


def explain_missing_repo(root: str, error: GengError) -> GengError:
    if error.hint:  # git itself is missing
        return error
    is_bare = git(root, "rev-parse", "--is-bare-repository", allow=[128])
    if is_bare == "true":
        return GengError(
            "its folder is the top of a bare clone, which has no files",
            "move the spec into one of the clone's checkouts (`git worktree list`), or make one: `git worktree add`",
        )
    if "not a git repository" in error.what:
        return GengError("its folder is not in a git repository", "run `git init` and commit, or do not isolate it")
    return GengError(error.what, "see that `git status` works in the spec's folder")


def check_branches_can_move(repo: Repo, run_name: str, graph: Graph, where: str) -> None:
    prefix = branch_name(run_name, "")
    in_use = checked_out_branches(repo)
    for ref in repo.refs(HEADS + prefix.removesuffix("/")):
        branch = ref.removeprefix(HEADS)
        is_ours = re.split("[./]", branch.removeprefix(prefix))[0] in graph.nodes and "@" not in branch
        if branch + "/" == prefix or (is_ours and branch.count("/") > 1):
            raise GengError(
                where + f"the branch `{branch}` is in the way of the branches {prefix}<node>",
                "rename it with `git branch -m`, or pass --name",
            )
        if is_ours and branch in in_use:
            raise GengError(
                f"the branch {branch} is checked out in {in_use[branch]}, and this run may have to move it",
                "switch to another branch there; commits that you made on it are kept",
            )


def check_cwd_is_inside(repo: Repo, graph: Graph, node: Node) -> None:
    from_top = os.path.normpath(os.path.join(repo.prefix, node.cwd))
    if from_top.split(os.sep)[0] == "..":
        raise GengError(
            f"{graph.path}: nodes.{node.id}.cwd: `{node.cwd}` leads out of the worktree",
            "name a folder inside the repository",
        )


# ======================================================================================================================
# src/git/review.py
#
# What a reviewer must know about a commit that its gates cannot tell: tests that shrank, and secrets that it adds.
# ======================================================================================================================

TEST_FILE = re.compile(
    r"""(^|/)(tests?|specs?|__tests__|testing|e2e)/   # anything in a folder of tests
      | (^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$
      | [._-](tests?|spec)\.\w+$                      # slug_test.go, slug.test.ts, slug_spec.rb
      | [a-z0-9](Tests?|Spec)\.\w+$                   # SlugTest.java
    """,
    re.VERBOSE,
)
# A line of `--numstat -z`. For a renamed file the path is empty, and its old and new paths follow.
NUMSTAT_ENTRY = re.compile(r"(?:\d+|-)\t(\d+|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0")
BYTES_PER_READ = 8 << 20


def shrunk_tests(repo: Repo, base: str, commit: str) -> list[str]:
    """The test files of `base` that `commit` deleted, took lines from, or renamed to what is no test."""
    listed = repo.git("diff-tree", "-r", "-z", "--numstat", "--find-renames", base, commit)
    shrunk = []
    for removed, renamed_from, path in NUMSTAT_ENTRY.findall(listed):
        old_path = renamed_from or path
        if TEST_FILE.search(old_path) and (removed not in ("0", "-") or not TEST_FILE.search(path)):
            shrunk.append(old_path)
    return shrunk


def secrets_held(repo: Repo, base: str, secrets: Mapping[str, str]) -> set[str]:
    """The names of the values that a file of `base` already holds, and that are therefore no secret."""

    def search(values: list[str]) -> list[str]:
        # The values go to stdin, since anyone can read a command line. git searches line by line.
        lines = [line for value in values for line in value.split("\n") if line]
        options = ["-F", "-a", "-l", "-z", "--no-color", "-f", "-"]
        return repo.git("grep", *options, base, "--", stdin=join_lines(lines), allow=[1]).split("\0")[:-1]

    if not secrets:
        return set()
    files = [name for name in search(list(secrets.values())) if "\n" not in name]
    return set(secrets_in_objects(repo, list(repo.resolve_many(files).values()), secrets))


def secrets_added(repo: Repo, base: str, commit: str, secrets: Mapping[str, str]) -> list[str]:
    """The names of the values in any file, file name or message of the commits that `base` lacks."""
    if not secrets or base == commit:
        return []
    objects = repo.git("rev-list", "--objects", "--no-object-names", commit, f"^{base}").split()
    found = secrets_in_objects(repo, objects, secrets)
    held = secrets_held(repo, base, {name: secrets[name] for name in found})
    return [name for name in found if name not in held]


def secrets_in_objects(repo: Repo, objects: list[str], secrets: Mapping[str, str]) -> list[str]:
    found: set[str] = set()
    for batch in object_batches(repo, objects):
        content = git_bytes(repo.top, "cat-file", "--batch", stdin=join_lines(batch).encode(), env=repo.env)
        found.update(name for name, value in secrets.items() if os.fsencode(value) in content)
    return sorted(found)


def object_batches(repo: Repo, objects: list[str]) -> list[list[str]]:
    """Split objects into groups that are small enough to read at once."""
    if not objects:
        return []
    sizes = repo.git("cat-file", "--batch-check=%(objectsize)", stdin=join_lines(objects)).split("\n")
    batches: list[list[str]] = [[]]
    total = 0
    for name, size in zip(objects, sizes, strict=True):
        if total > BYTES_PER_READ:
            batches.append([])
            total = 0
        batches[-1].append(name)
        total += int(size)
    return batches


# ======================================================================================================================
# src/git/watching.py
#
# List the content of the user's checkout, so that two lists show what changed in between.
#
# Paths have slashes, and start at the top of the checkout; outside git, at the spec's folder. Files that git ignores are
# left out, and so are those that geng's own output is sent to, as with `geng run > run.log`.
# ======================================================================================================================

RECENT_SECONDS = 1.5


def checkout_files(repo: Repo | None, root: str) -> dict[str, str]:
    """An id for the content of each file. Staging or committing a file does not change its id."""
    if repo is None:
        return content_ids(root, files_under(root), "sha1")
    files = {}
    unsure = set(unstaged_paths(repo))
    for flag, mode, blob, path in re.findall(r"(\S) (\d+) (\w+) \d\t([^\0]+)\0", repo.git("ls-files", "-vsz")):
        if mode == GITLINK or flag != "H":  # with any other flag, git does not look at the file
            unsure.add(path)
        elif path not in unsure:
            files[path] = file_id(blob, is_executable=mode == "100755")
    return files | content_ids(repo.top, unsure, repo.algorithm)


def checkout_stamps(repo: Repo) -> dict[str, object]:
    """A quicker look, which reads no file: the size and dates of each one that differs from HEAD."""
    entries = split_nul(repo.git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"))
    paths = {entry[3:]: os.path.join(repo.top, entry[3:]) for entry in entries}
    return {path: stamp_of(full) for path, full in paths.items() if not is_console_file(full)}


class Looks:
    """`checkout_stamps` before and after each node in a worktree. Any thread may ask.

    A look takes a while in a large checkout, so the one after a node also serves as the one before the next. An earlier
    start can only show more changes, and never hides one.
    """

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.latest: tuple[float, dict[str, object]] = (0.0, {})  # when it began, and what it saw
        self.stale_before = 0.0

    def new(self) -> dict[str, object]:
        began = time.monotonic()
        stamps = checkout_stamps(self.repo)
        if began > self.latest[0]:
            self.latest = began, stamps
        return stamps

    def recent(self) -> dict[str, object]:
        began, stamps = self.latest
        return stamps if began > max(self.stale_before, time.monotonic() - RECENT_SECONDS) else self.new()

    def forget(self) -> None:
        """A node has run in the checkout, and its changes are not to be laid to the next."""
        self.stale_before = time.monotonic()


def differing_paths(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))


def console_files(repo: Repo | None, root: str) -> set[str]:
    """The files that `checkout_files` leaves out because geng's own output goes there."""
    if repo is None:
        return {path for path in files_under(root) if is_console_file(os.path.join(root, path))}
    return {path for path in unstaged_paths(repo) if is_console_file(os.path.join(repo.top, path))}


def unstaged_paths(repo: Repo) -> list[str]:
    return split_nul(repo.git("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--exclude=.geng"))


def is_console_file(path: str) -> bool:
    for fd in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.lstat(path), os.fstat(fd)):
                return True
    return False


def file_id(blob: str, *, is_executable: bool) -> str:
    return blob + "x" if is_executable else blob


def content_ids(top: str, paths: Iterable[str], algorithm: str) -> dict[str, str]:
    ids = {}
    for path in paths:
        full = os.path.join(top, path)
        with suppress(OSError, GengError):  # it is gone, or cannot be read
            mode = os.lstat(full).st_mode
            if stat.S_ISLNK(mode):
                ids[path] = blob_id(full, algorithm)
            elif stat.S_ISREG(mode) and not is_console_file(full):
                ids[path] = file_id(blob_id(full, algorithm), is_executable=bool(mode & stat.S_IXUSR))
            elif os.path.exists(os.path.join(full, ".git")) and (inner := Repo(full)).top != top:
                ids[path] = digest(sorted(checkout_files(inner, full).items()))
    return ids


# ======================================================================================================================
# src/store/folder.py
#
# The .geng/ folder of a spec: its paths, its lock, and the files in it that belong to no one run.
#
# Nothing here reads the `State` of a run in progress, so any thread may call it.
# ======================================================================================================================

def program_words() -> list[str]:
    """How the user would start this geng again."""
    if not sys.argv[0].endswith(".py"):
        return ["geng"]
    name = os.path.basename(sys.executable)
    is_on_path = os.path.normcase(shutil.which(name) or "") == os.path.normcase(sys.executable)
    return [name.removesuffix(".exe") if is_on_path else sys.executable, sys.argv[0]]


class StateFolder:
    """The state of one spec, under one `--name` or none."""

    def __init__(self, spec: str | Path, name: str = "") -> None:
        if name and not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,59}", name):
            raise GengError(f"--name: `{name}` is not a valid name", "use up to 60 letters, digits, `_` and `-`")
        self.spec = os.path.normpath(spec)
        self.name = name
        self.root = os.path.realpath(os.path.dirname(self.spec))
        self.top = os.path.join(self.root, ".geng")
        self.home = os.path.join(self.top, "names", name) if name else self.top
        self.shown = os.path.join(os.path.dirname(self.spec), os.path.relpath(self.home, self.root))
        self.durations_file = os.path.join(self.top, "durations.json")
        self.lock_fd = -1
        self.notes: deque[str] = deque()  # for the console

    def path(self, *parts: str) -> str:
        return os.path.join(self.home, *parts)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def command(self, verb: str, *args: str) -> str:
        """A command line about this spec, as the user would type it."""
        words = [*program_words(), verb, self.spec, *args]
        if self.name:
            words += ["--name", self.name]
        if SHELL == "cmd":  # which has only double quotes
            return " ".join(word if quote_words([word]) == word else f'"{word}"' for word in words)
        return quote_words(words)

    def create(self) -> None:
        """Make the folder, private to its user and ignored by git."""
        os.makedirs(self.top, mode=0o700, exist_ok=True)
        with suppress(OSError):  # some file systems have no modes
            os.chmod(self.top, 0o700)
        os.makedirs(self.home, exist_ok=True)
        ignore_file = os.path.join(self.top, ".gitignore")
        if not read_bytes(ignore_file):
            write_file(ignore_file, b"*\n")

    def hide_from_git(self, repo: Repo) -> None:
        """Have git ignore the folder, and `git clean -xfd` pass over it.

        `git clean` spares what looks like another repository, so the folder gets a `.git` file that points to an empty
        one. That one is bare, so editors do not list it. `git add` would trip over it if the folder were not ignored,
        so it lies in the same git folder as the rule that ignores it: whatever removes the rule voids the pointer too.
        """
        repo.exclude_state()
        pointer = os.path.join(self.top, ".git")
        if not repo.git("check-ignore", "--no-index", "--", f"{repo.prefix}.geng/", allow=[1, 128]):
            discard(pointer)  # a `!` rule of the user's overrides geng's
            return
        empty = os.path.join(repo.common, "geng", "empty.git")
        with suppress(OSError):  # the git folder may be read-only
            for folder in ("objects", "refs"):
                os.makedirs(os.path.join(empty, folder), exist_ok=True)
            files = {
                os.path.join(empty, "HEAD"): b"ref: refs/heads/none\n",
                os.path.join(empty, "config"): b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n",
                pointer: b"gitdir: " + os.fsencode(empty) + b"\n",
            }
            for path, content in files.items():
                if read_bytes(path) != content:
                    replace_file(path, [content])

    # Which runs there are

    def run_folders(self) -> list[str]:
        return os.listdir(self.path("runs")) if os.path.isdir(self.path("runs")) else []

    def all_runs(self) -> Iterator[tuple[str, str]]:
        """The id and spec of every run in this folder, newest first. An older run that is damaged is passed over."""
        for place, run_id in enumerate(sorted(self.run_folders(), reverse=True)):
            journal = os.path.join("runs", run_id, "journal.jsonl")
            line, newline, _ = read_bytes(self.path(journal), 4096).partition(b"\n")
            try:
                header = replay(line + newline, os.path.join(self.shown, journal)).header
            except GengError:
                if place == 0:
                    raise
                continue
            if header.get("spec"):
                yield run_id, header["spec"]

    def run_ids(self) -> Iterator[str]:
        """The ids of this spec's runs, newest first."""
        return (run_id for run_id, spec in self.all_runs() if spec == os.path.basename(self.spec))

    # The lock

    def take_lock(self) -> bool:
        """Take the lock until `unlock`, or until this process ends. False if another process has it."""
        if self.lock_fd < 0:
            self.create()
            fd = os.open(self.path(".lock"), os.O_RDWR | os.O_CREAT | BINARY, 0o666)
            if not try_lock(fd):
                os.close(fd)
                return False
            self.lock_fd = fd
        return True

    def lock(self) -> str:
        """Take the lock, or refuse. Returns the run that its last holder was killed in, if any."""
        if not self.take_lock():
            raise GengError(
                f"a run is already in progress in {self.shown}",
                "wait for it to end, or give this one its own state with --name",
            )
        return self.run_named_in(".lock")

    def unlock(self) -> None:
        if self.lock_fd >= 0:
            os.close(self.lock_fd)
        self.lock_fd = -1

    def note_running(self, run_id: str) -> None:
        """Name, in the lock file, the run that may have processes; "" once it has none."""
        os.lseek(self.lock_fd, 0, os.SEEK_SET)
        write_all(self.lock_fd, run_id.ljust(64).encode())

    def run_named_in(self, name: str) -> str:
        """The run's id in one of this folder's files. A power cut may have left anything there."""
        found = re.match(rb"\d+-\d+-\d+", read_bytes(self.path(name), 100))
        return found[0].decode() if found else ""

    # Files that people may edit

    def know(self, sha: str) -> None:
        """Note that a run's output holds the content with this hash, so that replacing such a file loses nothing."""
        write_file(self.path("known", sha), b"")

    def retire(self, path: str) -> None:
        """Get ready to replace or delete a file: if it holds text that exists nowhere else, that is saved."""
        if os.path.isfile(path) and not os.path.exists(self.path("known", hash_file(path))):
            self.set_aside(path, "holds text that geng did not write")

    def set_aside(self, path: str, why: str) -> None:
        """Move a file or a folder to `saved/`, which nothing cleans."""
        name = f"{os.path.basename(path)}-{time.time_ns()}"
        os.makedirs(self.path("saved"), exist_ok=True)
        shutil.move(path, self.path("saved", name))
        saved_as = os.path.join(self.shown, "saved", name)
        self.note(f"{os.path.relpath(path, self.root)} {why}; it is saved as {saved_as}")

    def hand_over(self, name: str, source: str) -> None:
        """Copy output to a file that people may edit: an `out` file, or a question."""
        path = os.path.realpath(os.path.join(self.root, name))
        self.know(hash_file(source))
        self.retire(path)
        if os.path.isfile(path) or not os.path.exists(path):
            replace_file(path, chunks(source))
        else:
            with open(path, "wb") as device:
                device.writelines(chunks(source))

    # What the schedule asks of the disk

    def durations(self) -> dict[str, dict[str, float]]:
        """By spec, then by address: how long each node took when it last passed."""
        try:
            found = json.loads(read_bytes(self.durations_file))
        except ValueError:
            return {}
        return found if table_of(table_of(AMOUNT, ""), "").accepts(found) else {}

    def hash_inputs(self, given: Sequence[str]) -> str:
        """A hash of the files that a node's `inputs` match."""
        globs = [Path(os.path.relpath(glob, self.root)).as_posix() if os.path.isabs(glob) else glob for glob in given]
        wanted = {glob: shown for glob, shown in zip(globs, given, strict=True) if not glob.startswith("!")}
        paths = {path for glob in wanted for path in self.files_near(glob)}
        for glob, shown in wanted.items():
            if not any(map(glob_matcher([glob]), paths)):
                self.note(f"no file matches `{shown}` in `inputs`")

        matches = {path: os.path.join(self.root, path) for path in sorted(filter(glob_matcher(globs), paths))}
        return digest([(path, hash_file(full)) for path, full in matches.items() if os.path.isfile(full)])

    def files_near(self, glob: str) -> list[str]:
        """The files at or under the part of a glob that has no wildcard."""
        start = re.split(r"(?:^|/)[^/]*[*?[]", glob)[0].removeprefix("./")
        if os.path.isfile(os.path.join(self.root, start)):
            return [start]
        return list(files_under(self.root, start))


# ======================================================================================================================
# src/store/journal_file.py
#
# A journal on disk: reading it into a `State`, and appending events with their secrets masked.
#
# An event in which something was masked lists those fields under `masked`. A runner that knows the secrets gets the
# values back when it resumes, and any other reader sees `[secret NAME]`.
# ======================================================================================================================

encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

# Names and hashes by which events refer to each other. One may equal a secret by chance, as in CACHE_KEY=<a commit>.
LINKING_FIELDS = frozenset(
    ("event", "run", "spec", "node", "status", "reason", "commit", "given", "tree", "passed_tree", "base", "start")
)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with each string changed, apart from the keys of its tables."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: map_texts(inner, change) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(inner, change) for inner in value]
    return value


def masked_shapes(shapes: dict[str, Shape], secrets: Secrets) -> dict[str, Shape]:
    """Only a shape's free text is masked, since the rest names other nodes."""
    masked = {}
    for name, shape in shapes.items():
        masked[name] = shape | {key: secrets.mask(shape[key]) for key in ("command", "description") if key in shape}
        if "graph" in shape:
            masked[name]["graph"] = masked_shapes(shape["graph"], secrets)
    return masked


def masked_event(event: Event, secrets: Secrets) -> Event:
    changes = {}
    for name, value in event.items():
        if name in LINKING_FIELDS:
            continue
        masked = masked_shapes(value, secrets) if name == "nodes" else map_texts(value, secrets.mask)
        if encode_json(masked) != encode_json(value):
            changes[name] = masked
    return {**event, **changes, "masked": list(changes)} if changes else event


def unmasked_line(line: bytes, secrets: Secrets) -> bytes:
    if b'"masked":[' not in line:
        return line
    event = json.loads(line.decode("utf-8-sig"))
    for name in event.pop("masked", ()):
        event[name] = map_texts(event[name], secrets.unmask)
    return encode_json(event).encode()


class JournalFile:
    def __init__(self, path: str, shown: str) -> None:
        self.path = path
        self.shown = shown  # the path as the user would type it
        self.length = 0  # of its whole lines
        self.crc = 0
        self.fd = -1

    def load(self, secrets: Secrets | None) -> State:
        data = read_bytes(self.path)
        self.length = data.rfind(b"\n") + 1
        data = data[: self.length]
        self.crc = verify(data, self.shown)
        if secrets is not None:
            # `approve` and `tell` mask all that looks like a secret, with no look at what the base holds.
            known = Secrets({**secrets_among(os.environ), **secrets.values})
            data = b"\n".join(unmasked_line(line, known) for line in data.split(b"\n"))
        return replay(data, self.shown)

    def append(self, events: Iterable[Event], secrets: Secrets) -> None:
        if self.fd < 0:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | BINARY, 0o666)
            os.ftruncate(self.fd, self.length)  # a crash may have left half a line

        lines = []
        crc = self.crc
        for event in events:
            text = encode_json(event)
            if secrets.mask(text) != text:
                text = encode_json(masked_event(event, secrets))
            line, crc = seal(text.removesuffix("}").encode(), crc)
            lines.append(line)

        data = b"".join(lines)
        try:
            write_all(self.fd, data)
        except OSError:
            self.close()  # so that another try starts after the last whole write
            raise
        self.crc = crc
        self.length += len(data)

    def sync(self) -> None:
        if self.fd >= 0:
            os.fsync(self.fd)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1


# ======================================================================================================================
# src/store/outputs.py
#
# Where a run keeps the output of its jobs, and the views of it in `out/`, `log/` and `ask/`.
#
# A job's files are named by its number and by the address that its node had at the time. A view is named by a node's
# present address, and belongs to whichever run was started or resumed last. Nothing here reads a `State`, so any thread
# may call it.
# ======================================================================================================================

LARGEST_COPIED_VIEW = 4 * CHUNK


def is_output_of(path: str, result: Result) -> bool:
    """Whether a file is a result's stdout, byte for byte. A large one that is untouched since then is not read."""
    try:
        stat = os.stat(path)
    except OSError:
        return False
    if stat.st_size != result.size:
        return False
    is_untouched = max(stat.st_mtime, stat.st_ctime) < result.time + 0.02
    return not result.size or (result.size > CHUNK and is_untouched) or hash_file(path) == result.sha


class RunFiles:
    def __init__(self, store: StateFolder, run_id: str) -> None:
        self.store = store
        self.id = run_id
        self.folder = store.path("runs", run_id)

    def shown(self, path: str) -> str:
        """A path under .geng/ as the user would type it."""
        return self.store.shown + path.removeprefix(self.store.home)

    # Jobs

    def file(self, address: str, job: int, kind: str = "out") -> str:
        """Where a job's stdout ("out"), stderr ("err") or prompt ("in") is kept. An empty one has no file."""
        return os.path.join(self.folder, f"{flat(address)}.{job}.{kind}")

    def keep_text(self, address: str, job: int, kind: str, text: str) -> str:
        """Write one of a job's files, and return its path."""
        path = self.file(address, job, kind)
        write_file(path, text.encode(errors="replace"))
        return path

    def usage(self, job: int) -> str:
        """The file that a job knows as $GENG_USAGE."""
        return os.path.join(self.folder, "usage", f"{job}.json")

    def live(self, job: int) -> str:
        """A JSON file with the `activity`, `usage` and `session` of an agent at work."""
        return os.path.join(self.folder, "live", f"{job}.json")

    def tail(self, address: str, job: int, most: int = 4000) -> str:
        """The end of a job's stdout and then that of its stderr, with secrets masked."""
        ends = [read_bytes(shown_file(self.file(address, job, kind)), most, from_end=True) for kind in ("out", "err")]
        return "\n".join(filter(None, map(edge_text, ends)))

    def edge(self, result: Result) -> str:
        """The file with a result's stdout, mended from its view if need be; "" if both are gone."""
        path = self.file(result.node, result.job)
        if is_output_of(path, result):
            return path
        if not result.size:
            write_file(path, b"")
        elif is_output_of(self.view(result.node), result):
            replace_file(path, chunks(self.view(result.node)))
        else:
            return ""
        return path

    # Views

    def view(self, address: str) -> str:
        return self.store.path("out", f"{flat(address)}.txt")

    def log(self, address: str) -> str:
        return self.store.path("log", f"{flat(address)}.log")

    def ask(self, address: str) -> str:
        """A question's file. While another run has the views, it is put away in this run's folder."""
        folder = self.store.home if self.has_views() else self.folder
        return os.path.join(folder, "ask", f"{flat(address)}.md")

    def has_views(self) -> bool:
        """False once another run has been started or resumed. That run then has the usual branches too."""
        return self.store.run_named_in("latest") in ("", self.id)

    def take_views(self) -> None:
        """Make `out/`, `log/`, `ask/` and `state.json` this run's. Questions, which people edit, are put away."""
        store = self.store
        owner = store.run_named_in("latest")
        if owner == self.id:
            return
        discard(store.path("state.json"))
        for folder in (store.path("out"), store.path("log")):
            with suppress(OSError):  # on Windows, another program may be reading a file
                remove_tree(folder)
            for path in Path(folder).glob("*"):
                discard(path)

        if owner and os.path.isdir(store.path("ask")):
            os.renames(store.path("ask"), store.path("runs", owner, "ask"))
        if os.path.isdir(os.path.join(self.folder, "ask")):
            os.rename(os.path.join(self.folder, "ask"), store.path("ask"))
        discard(os.path.join(self.folder, "kept.json"))
        write_file(store.path("latest"), self.id.encode())

    def hide_output(self, address: str) -> None:
        discard(self.view(address))

    def show_output(self, address: str, job: int, size: int) -> None:
        """Put the stdout of a job that has just ended in `out/`."""
        self.place_view(address, self.file(address, job), size)

    def show_result(self, address: str, result: Result) -> None:
        """The same for an earlier result, whose node may have had another address."""
        self.place_view(address, self.file(result.node, result.job), result.size)

    def place_view(self, address: str, source: str, size: int) -> None:
        """A large output is linked, so that it takes its room once. Any other is copied, and so has a spare."""
        view = self.view(address)
        discard(view)  # it may be a link to an earlier job's output
        if size <= LARGEST_COPIED_VIEW:
            write_file(view, read_bytes(source))
            return
        if SHELL != "cmd":  # there `discard` may have to empty a view
            with suppress(OSError):
                os.makedirs(os.path.dirname(view), exist_ok=True)
                os.link(source, view)
                return
        replace_file(view, chunks(source))


# ======================================================================================================================
# src/store/run.py
#
# One run: its journal, replayed into `state`, and what is read or written from that state.
#
# Only the thread that owns the state may use what this class adds to `RunFiles`.
# ======================================================================================================================

OBJECTIONS_COMMENT = r"(?s)\n*<!-- geng: objections so far.*?-->"


def clock() -> float:
    """The time, as the journal gives it."""
    return int(time.time() * 10_000) / 10_000


def read_json_object(path: str) -> Json:
    """Nothing, if the file is missing or half written."""
    try:
        found = json.loads(read_bytes(path))
    except ValueError, OSError:
        return {}
    return found if isinstance(found, dict) else {}


def approved_text(path: str, shown: str) -> str:
    """A question's file as a person has left it, without geng's comment."""
    text = re.sub(OBJECTIONS_COMMENT, "", decode_text(read_bytes(path), shown))
    if not text.strip():
        raise GengError(
            f"{shown} is empty, so there is nothing to approve",
            "write the text there, or delete the file to approve it as it was asked, or reject it",
        )
    return text


class Run(RunFiles):
    """With `secrets`, it masks them in all that it writes or describes, and its state has their values."""

    def __init__(self, store: StateFolder, run_id: str, secrets: Secrets | None = None) -> None:
        super().__init__(store, run_id)
        self.secrets = secrets or Secrets()
        self.journal = os.path.join(self.folder, "journal.jsonl")
        self.journal_file = JournalFile(self.journal, self.shown(self.journal))
        self.state = self.journal_file.load(secrets)
        self.appended = 0  # how many events this process has saved

    # The journal

    def save(self) -> None:
        """Append the events that are not in the journal yet."""
        if self.state.unsaved:
            self.journal_file.append(self.state.unsaved, self.secrets)
            self.appended += len(self.state.unsaved)
            self.state.unsaved.clear()

    def sync(self) -> None:
        """Wait until what was saved is on the disk. Any thread may call this."""
        self.journal_file.sync()

    def close(self) -> None:
        self.journal_file.close()

    def has_grown(self) -> bool:
        """Whether another process has added to the journal since it was read."""
        return os.path.getsize(self.journal) != self.journal_file.length

    # Descriptions

    @property
    def status(self) -> str:
        """Why the run stopped; else `running` or `crashed`."""
        session = self.state.session
        if self.state.stop:
            return str(self.state.stop["reason"])
        if session and session["birth"] and birth(session["pid"]) == session["birth"]:
            return "running"
        return "crashed"

    def command(self, verb: str, *args: str) -> str:
        """A command line about this run, as the user would type it."""
        if self.id == next(self.store.run_ids(), self.id):
            return self.store.command(verb, *args)
        return self.store.command(verb, *args, "--run", self.id)

    def viewpoint(self) -> Viewpoint:
        started = [row.started["job"] for row in self.state.rows.values() if row.started]
        return Viewpoint(
            ending=self.status,
            now=time.time(),
            command=self.command,
            utc_offset=time.localtime().tm_gmtoff,
            live={job: read_json_object(self.live(job)) for job in started},
            kept=None if self.has_views() else read_json_object(os.path.join(self.folder, "kept.json")),
        )

    def summarize(self) -> Json:
        """`describe` without the lists of nodes, jobs and rounds."""
        return self.fit_to_show(summarize_run(self.state, self.viewpoint()))

    def describe(self) -> Json:
        """The run as `status --json` prints it."""
        return self.fit_to_show(describe_run(self.state, self.viewpoint()))

    def fit_to_show(self, described: Json) -> Json:
        """Mask secrets, and name a question's file where it is now."""
        if self.secrets.values:
            described = map_texts(described, self.secrets.mask)
        if not self.has_views():
            usual = self.shown(self.store.path("ask", ""))
            put_away = self.shown(os.path.join(self.folder, "ask", ""))
            described["why"] = [line.replace(usual, put_away) for line in described["why"]]
            for node in described.get("nodes", {}).values():
                node["note"] = node["note"].replace(usual, put_away)
        return described

    def write_state(self) -> None:
        nodes = describe_nodes(self.state, self.viewpoint())
        for node in nodes.values():
            node["note"] = self.secrets.mask(node["note"])
        replace_file(self.store.path("state.json"), [encode_json(nodes).encode()])

    def write_durations(self) -> None:
        took = {
            result.node: round(result.time - result.started, 3)
            for result in self.state.results.values()
            if result.status is Status.OK and result.started and result.time - result.started >= 0.05
        }
        if not took:
            return
        durations = self.store.durations()
        spec = self.state.header["spec"]
        known = durations.get(spec, {}) | took
        durations[spec] = {address: known[address] for address in known if address.split("/")[0] in self.state.rows}
        with suppress(OSError):  # a run with another --name may be writing it too, and it is only a hint
            replace_file(self.store.durations_file, [encode_json(durations).encode()])

    # Questions

    def answer_fields(self, row: Row, name: str, message: str) -> Event:
        """The fields of an `answer` event: an approval if `name` is "", or else the failure with that name."""
        question = row.result
        if question is None:
            raise GengError(f"`{row.address}` is not waiting for an answer", f"see `{self.command('status')}`")
        fields = {"node": row.address, "question": question.question, "name": name, "message": message}
        text = message
        if not name:
            path = self.ask(row.address)
            fields["sha"] = hash_file(path)
            source = path if os.path.exists(path) else self.edge(question)
            text = approved_text(source, self.shown(path))
            if message:
                text = text.rstrip("\n") + "\n\n" + message
        if text and not text.endswith("\n"):
            text += "\n"
        return fields | {"text": text}


# ======================================================================================================================
# src/store/requests.py
#
# How `approve`, `reject`, `stop` and `tell` reach a run that is in progress: through files in its `requests/` folder.
#
# The command writes NAME.request. The runner renames that to NAME.taken, acts, and writes NAME.reply. A command that
# gives up deletes its request, and only one of the rename and the deletion can succeed, so the command knows whether it
# was heard. In case the command is killed, a request also names the session that it is for, and expires.
# ======================================================================================================================

REQUEST_SECONDS = 10.0  # how long a command waits to be heard, and then again for the reply


class Request(NamedTuple):
    verb: str  # answer, stop or tell
    node: str = ""  # an address; "" stops the whole run
    name: str = ""  # of an answer: its exit name, or "" to approve
    message: str = ""
    question: str = ""  # of an answer: the hash of the question that the person saw
    path: str = ""  # of its files, without their suffix


def take_requests(run: Run) -> list[Request]:
    """The requests that wait for this session, oldest first. Each is to get a `reply_to`."""
    folder = os.path.join(run.folder, "requests")
    if not os.path.isdir(folder):
        return []
    requests = []
    for name in sorted(os.listdir(folder)):
        path, suffix = os.path.splitext(os.path.join(folder, name))
        if suffix != ".request":
            continue
        fields = read_json_object(path + ".request")
        with suppress(OSError):  # its sender has just given up
            if fields.get("session") == run.state.session["time"] and time.time() < fields["expires"]:
                os.rename(path + ".request", path + ".taken")
                requests.append(Request(*fields["request"])._replace(path=path))
    return requests


def reply_to(request: Request, error: GengError | None) -> None:
    """Call this once what the request has changed is in the journal."""
    reply = {"what": error.what, "hint": error.hint} if error else {"done": True}
    with suppress(OSError):  # its sender will say that no reply came
        replace_file(request.path + ".reply", [encode_json(reply).encode()])


def send_request(run: Run, request: Request) -> bool:
    """False if the session ended without taking the request. Raises the runner's refusal."""
    path = os.path.join(run.folder, "requests", f"{time.time_ns()}-{os.getpid()}")
    fields = {"request": request, "session": run.state.session["time"], "expires": time.time() + REQUEST_SECONDS}
    try:
        replace_file(path + ".request", [encode_json(fields).encode()])
        has_ended = wait_for_reply(run, path)
    finally:
        was_taken = not withdraw_request(path)

    if not was_taken:
        if has_ended:
            return False
        raise GengError("the run did not take the request, so nothing was done", "if geng is suspended, let it go on")

    wait_for_reply(run, path)
    reply = read_json_object(path + ".reply")
    for suffix in (".taken", ".reply"):
        discard(path + suffix)
    if not reply:
        raise GengError("the run took the request, and gave no reply", f"see `{run.command('status')}`")
    if "what" in reply:
        raise GengError(reply["what"], reply["hint"])
    return True


def wait_for_reply(run: Run, path: str) -> bool:
    """Wait for a limited time. Returns whether the session ended meanwhile."""
    session = run.state.session["time"]
    deadline = time.monotonic() + REQUEST_SECONDS
    while not os.path.exists(path + ".reply") and time.monotonic() < deadline:
        if run.status != "running" or run.state.session["time"] != session:
            return True
        time.sleep(0.05)
        if run.has_grown():
            run = Run(run.store, run.id)
    return False


def withdraw_request(path: str) -> bool:
    try:
        os.unlink(path + ".request")
    except FileNotFoundError:
        return False
    return True


# ======================================================================================================================
# src/store/restoring.py
#
# Putting back, at the start of a session, the files of a run that were deleted or altered since the last one.
# ======================================================================================================================

def standing_results(run: Run) -> dict[str, Result]:
    return {address: row.result for address, row in run.state.rows.items() if row.result}


def lost_outputs(run: Run) -> list[str]:
    """The addresses of the results whose output is beyond restoring. It writes nothing."""
    return [
        address
        for address, result in standing_results(run).items()
        if result.size
        and not is_output_of(run.file(result.node, result.job), result)
        and not is_output_of(run.view(result.node), result)
    ]


def restore_views(run: Run) -> None:
    for address, result in standing_results(run).items():
        is_shown = run.state.rows[address].status is not Status.SKIP
        if is_shown and not is_output_of(run.view(address), result) and run.edge(result):
            run.show_result(address, result)
        if result.seconds is not None and not os.path.exists(run.log(address)):
            write_file(run.log(address), f"exit: {result.exit}\n{run.tail(result.node, result.job)}\n".encode())


def restore_outs(run: Run) -> None:
    """Only a missing `out` file is written. One that differs may be a person's edit."""
    for address, result in standing_results(run).items():
        name = run.state.rows[address].shape.get("out")
        if not name or result.status is not Status.OK or os.path.lexists(os.path.join(run.store.root, name)):
            continue
        if edge := run.edge(result):
            run.store.hand_over(name, edge)


# ======================================================================================================================
# src/store/specs.py
#
# Loading a spec from disk, and finding the files that come with geng.
# ======================================================================================================================

HERE = Path(os.path.abspath(__file__))
KIT = HERE.with_name("geng_kit") if HERE.with_name("geng_kit").is_dir() else HERE.parent  # tools, adapters, examples
OWN_SPEC = "geng.toml"
PROPOSED_SPEC = ".geng-task.toml"  # written for the tasks of a project that has no spec of its own
IMPORT_AND_RUN = (
    "import os, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); import geng; sys.exit(geng.main())"
)


def own_program() -> list[str]:
    """The words that start this geng again.

    Python compiles a script at every start, but keeps what it has imported. So a geng that was imported, as an
    installed one is, has the next one imported too.
    """
    is_compiled = __name__ == "geng" and HERE.name == "geng.py"
    return [sys.executable, "-c", IMPORT_AND_RUN, str(HERE)] if is_compiled else [sys.executable, str(HERE)]


def with_own_program(argv: Sequence[str]) -> Sequence[str]:
    """A command that begins `{python} {geng}` gets the quickest way to do that."""
    return [*own_program(), *argv[2:]] if list(argv[:2]) == [sys.executable, str(HERE)] else argv


def default_spec() -> str:
    """The spec of a command that names none; empty if this folder has none."""
    return next(filter(os.path.isfile, (OWN_SPEC, PROPOSED_SPEC)), "")


def spec_or_default(given: str | None) -> str:
    if given is None and not default_spec():
        raise GengError(f"no spec is named, and there is no {OWN_SPEC} here", "name one, or make one: `geng init`")
    return default_spec() if given is None else given


class DiskFiles:
    """The `Files` of a spec on disk. `version` is a hash of the TOML that has been read."""

    def __init__(self) -> None:
        self.read: dict[str, dict[str, Any]] = {}
        self.version = __version__

    def toml(self, path: str) -> dict[str, Any] | None:
        if path not in self.read and os.path.isfile(path):
            data = read_bytes(path, MAX_SPEC_BYTES + 1)
            self.version = digest(self.version, hashlib.sha256(data).hexdigest())
            self.read[path] = parse_toml(data, path)
        return self.read.get(path)

    def skill(self, name: str, folders: Sequence[str]) -> str | None:
        places = [Path(folder, "skills", f"{name}.md") for folder in folders]
        root = Path(folders[-1]).resolve()
        for folder in (root, *root.parents):
            places.append(folder / ".claude" / "skills" / name / "SKILL.md")
            if (folder / ".git").exists():
                break
        for path in places:
            if os.path.isfile(path):
                return decode_text(read_bytes(path, MAX_PROMPT_BYTES), str(path))
        return None

    def real(self, path: str) -> str:
        return os.path.realpath(path).lower()

    def adapters(self) -> str:
        return str(KIT / "adapters.toml")


def load_spec(path: str | Path, variables: Mapping[str, str] | None = None) -> Graph:
    """The graph that a spec describes, with `variables` over its [vars]. Raises GengError for a bad spec."""
    return load_from(DiskFiles(), os.path.normpath(path), variables or {})


def load_from(files: DiskFiles, path: str, variables: Mapping[str, str]) -> Graph:
    graph = Loader(files, variables).load(path)
    if SHELL == "cmd":
        for name in graph.nodes:
            if re.fullmatch(r"(?i)con|prn|aux|nul|(com|lpt)\d", name):
                raise GengError(f"{path}: nodes.{name}: Windows allows no file or branch that name", "rename the node")
    return graph


# ======================================================================================================================
# src/store/store.py
#
# Finding, opening and starting the runs of a spec.
# ======================================================================================================================

class Store(StateFolder):
    """The runs of one spec, under one `--name` or none. Opening one takes no lock, and writes nothing."""

    @classmethod
    def discover(cls, folder: str | Path) -> list[Store]:
        """A store for each spec and name that has runs in a folder's .geng/."""
        names_folder = Path(folder, ".geng", "names")
        names = sorted(os.listdir(names_folder)) if names_folder.is_dir() else []
        stores = []
        for name in ["", *names]:
            specs = {spec for _, spec in cls(Path(folder, "_"), name).all_runs()}
            stores += [cls(Path(folder, spec), name) for spec in sorted(specs)]
        return stores

    def latest(self, secrets: Secrets | None = None) -> Run | None:
        return next((Run(self, run_id, secrets) for run_id in self.run_ids()), None)

    def open(self, wanted: str | None = None, secrets: Secrets | None = None) -> Run:
        return Run(self, self.find(wanted), secrets)

    def find(self, wanted: str | None) -> str:
        """The id that starts or ends with `wanted`, or the latest."""
        for run_id in self.run_ids():
            if not wanted or run_id.startswith(wanted) or run_id.endswith(wanted):
                return run_id
        if wanted:
            raise GengError(f"{self.spec} has no run `{wanted}`", f"`{self.command('status', '--all')}` lists its runs")
        under_name = f" under the name {self.name}" if self.name else ""
        hint = f"start it with `{self.command('run')}`" if os.path.isfile(self.spec) else "check the path"
        if not self.name and os.path.isdir(self.path("names")):
            hint = "for a task or a named run, add --name NAME; `geng inbox` lists the tasks"
        raise GengError(f"{self.spec} has not been run yet{under_name}", hint)

    def in_progress(self) -> Run | None:
        """The run of this spec that a runner is at work on, which need not be the latest."""
        run_id = self.run_named_in(".lock")
        if run_id and run_id in self.run_ids():
            run = Run(self, run_id)
            if run.status == "running":
                return run
        return None

    def new_run(self, secrets: Secrets | None = None) -> Run:
        now = time.time()
        run_id = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)) + f"-{int(now % 1 * 1e6):06}"
        newest = max(self.run_folders(), default="")
        if run_id <= newest and newest[-6:].isdigit():  # the clock went back, and ids must keep their order
            run_id = f"{newest[:-6]}{int(newest[-6:]) + 1:06}"
        return Run(self, run_id, secrets)

    def note_kept(self, run_id: str, branches: dict[str, str]) -> None:
        """Note which lasting branches hold an earlier run's result, by address."""
        replace_file(self.path("runs", run_id, "kept.json"), [encode_json(branches).encode()])


# ======================================================================================================================
# src/runner/judging.py
#
# From what a node left in its worktree to the code that it passes on, or to the failure `denied`.
# ======================================================================================================================

def left_fields(job: Job, left: Left, *, is_published: bool) -> dict[str, Any]:
    """The fields of a result that say where its work is. What a gate leaves lying about is not worth a word."""
    if not (job.node.is_paid or job.node.role is Role.WRITER):
        return {}
    fields: dict[str, Any] = {"left": "", "saved": left.saved, "ignored": left.ignored[:100]}
    if left.ref and not is_published:
        fields.update(left=left.commit, saved=[f"its work is saved as {left.ref}", *left.saved])
    return fields


def code_to_publish(job: Job, left: Left, repo: Repo, secrets: Secrets) -> Code:
    given = job.given
    if left.submodules:
        problem = f"it changed the submodule {listing(left.submodules)}, whose files no commit here can hold"
        raise Refusal(problem, "denied")
    if marked := files_with_markers(repo, left.commit, job.conflicts):
        raise Refusal(f"it left conflict markers in {listing(marked)}", "denied")
    if left.changes or not job.has_met_must_change:
        check_changes(job, left.changes)
    if job.node.role is Role.JUDGE:
        return given

    if names := secrets_added(repo, given.commit, left.commit, secrets.values):
        raise Refusal(f"its commit holds the secret {listing(names)}; read that from the environment instead", "denied")
    if not left.changes:
        return given
    if job.must_differ_from and left.tree in map(repo.tree_of, {*job.must_differ_from, job.base}):
        raise Refusal("it took the code back to the base, and a node above it has `must_change`", "denied")
    return written_code(job, left.commit, left.tree)


# ======================================================================================================================
# src/runner/workshop.py
#
# What all the jobs of a session share: the run's files, the repository and its pool, and the environment.
#
# Nothing here reads the run's state, so any thread may use it.
# ======================================================================================================================

MAX_CAUSE_BYTES = 8000  # of each stream, in `{cause}`


class Service(NamedTuple):
    """What a node with a `teardown` keeps until that has run."""

    held: ExitStack  # its ports and worktrees
    folder: str


class Workshop:
    """It is also the `Facts` of the run."""

    def __init__(self, run: RunFiles, graph: Graph, repo: Repo | None, secrets: Secrets, slots: int) -> None:
        self.run = run
        self.store = run.store
        self.graph = graph
        self.maybe_repo = repo
        self.secrets = secrets
        self.slots = slots
        self.constants = {"python": sys.executable, "geng": str(HERE), "graph_root": self.store.root}
        self.no_file = os.devnull
        self.env = NODE_DEFAULTS | own_environment()
        self.ports = Ports()
        self.looks = Looks(repo) if repo else None
        self.base = ""  # where the run began
        self.unwatched: set[str] = set()  # files of the checkout whose changes are geng's own, or the spec's
        self.services: dict[int, Service] = {}  # by job
        self.held = ExitStack()  # until the session ends
        self.shutdown = threading.Event()  # the machine, or whatever supervises geng, has told it to end
        self.shutdown_at = 0.0

    @property
    def repo(self) -> Repo:
        """Only nodes that carry code ask for it, and `open_repo` has seen to it that there is one then."""
        assert self.maybe_repo is not None
        return self.maybe_repo

    @property
    def shared_folder(self) -> str:
        """For what all the runs of a repository share."""
        return os.path.join(self.maybe_repo.common, "geng") if self.maybe_repo else self.store.top

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.repo, self.store.name)

    # Facts

    def text(self, result: Result) -> str:
        return edge_text(read_bytes(self.path(result))) if result.size else ""

    def path(self, result: Result) -> str:
        if path := self.run.edge(result):
            return path
        raise Refusal(f"the output of `{result.node}` is gone; --resume runs it again", code=CANNOT_RUN)

    def branch(self, address: str) -> str:
        return branch_name(self.store.name, address)

    def ending(self, result: Result) -> str:
        """The end of a job's stdout and stderr. One that is cut says where the rest is."""
        parts = []
        for kind in ("out", "err"):
            path = shown_file(self.run.file(result.node, result.job, kind))
            data = read_bytes(path, MAX_CAUSE_BYTES + 1, from_end=True)
            if len(data) > MAX_CAUSE_BYTES:
                parts.append(f"[only the end; the whole is in {path}]")
                data = data[data.find(b"\n", 0, 2000) + 1 :]
            parts += last_lines(edge_text(data), MAX_CAUSE_BYTES)
        return "\n".join(parts)

    # Processes

    def token(self, job: int) -> str:
        """The $GENG_JOB by which a job's processes are found."""
        return f"geng-{self.run.id}-{job}"

    def run_variables(self) -> dict[str, str]:
        repo, root = self.maybe_repo, self.store.root
        return {
            "GENG_ROOT": root,
            "GENG_RUN": self.run.id,
            "GENG_RUN_DIR": self.run.folder,
            "GENG_USAGE_DIR": os.path.dirname(self.run.usage(0)),
            "GENG_TREE": repo.top if repo else root,
            "GENG_GIT_DIR": repo.common if repo else root,
        }

    def job_variables(self, job: Job) -> dict[str, str]:
        variables = self.run_variables() | {
            "GENG_NODE": job.address,
            "GENG_OUT": self.run.view(job.address),
            "GENG_ATTEMPT": str(job.attempt),
            "GENG_ROUND": str(job.round),
            "GENG_JOB": self.token(job.number),
            "GENG_USAGE": self.run.usage(job.number),
        }
        if job.item_key:
            variables["GENG_ITEM_KEY"] = job.item_key
        if job.cause:
            variables["GENG_CAUSE"] = self.run.file(job.address, job.number, "cause")
        if job.node.carries_code:
            variables |= {"GENG_BRANCH": self.branch(job.address), "GENG_BASE": job.base}
        if job.node.is_check:
            variables["CI"] = "true"
        return variables

    def setting_argv(self, command: str | list[str]) -> list[str]:
        """A command in [settings]; none if it is empty once its vars are filled in."""
        values = {**self.constants, **self.graph.vars, "base": self.base, "cause": ""}
        argv = render_run(command, values.__getitem__, SHELL)
        return argv if argv and argv[-1].strip() else []

    # Worktrees

    @cached_property
    def pool(self) -> Pool:
        settings = self.graph.settings
        has_launcher = any(node.launcher for node in self.graph.walk())
        pool_settings = PoolSettings(settings.worktrees, has_launcher, 2 * self.slots, settings.copy, settings.keep)
        return Pool(self.repo, pool_settings, self.store.path("saved"), self.store.note)

    @cached_property
    def setup(self) -> list[str]:
        return self.setting_argv(self.graph.settings.setup)

    @cached_property
    def dependencies(self) -> str:
        return dependencies_version(self.repo.top)

    def setup_recipe(self) -> str:
        settings = self.graph.settings
        return digest(self.setup, settings.setup_inputs, settings.copy, settings.keep)

    def label(self, address: str, job: int) -> str:
        """What the pool knows a job's work by."""
        return f"{flat(address)[:80]}-{self.run.id}-{job}"

    def order(self, commit: str, label: str) -> Order:
        """With no `setup`, the checkout's node_modules are copied, whose links depend only on the packages."""
        if self.setup:
            return Order(commit, label, setup=digest(self.setup), setup_inputs=self.graph.settings.setup_inputs)
        return Order(commit, label, setup=self.dependencies, setup_inputs=["**/package.json"])

    def folder_to_go_on_in(self, job: Job) -> str:
        """The worktree that a job has to wait for. One that a service holds would not be free before the run ends."""
        conversation = job.call.conversation
        if conversation is None or job.call.reply or not can_resume(job.call.program):
            return ""
        is_held = any(service.folder == conversation.folder for service in list(self.services.values()))
        return "" if is_held else conversation.folder

    # The checkout

    def unwatch(self, paths: Iterable[str]) -> None:
        top = self.maybe_repo.top if self.maybe_repo else self.store.root
        for path in paths:
            if os.path.splitdrive(path)[0] in ("", os.path.splitdrive(top)[0]):
                self.unwatched.add(os.path.relpath(os.path.realpath(path), top).replace(os.sep, "/"))

    def checkout(self) -> dict[str, str]:
        return checkout_files(self.maybe_repo, self.store.root)

    def fingerprint(self) -> str:
        return digest({path: content for path, content in self.checkout().items() if path not in self.unwatched})

    def changed_between(self, before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
        return [path for path in differing_paths(before, after) if path not in self.unwatched]


# ======================================================================================================================
# src/runner/work.py
#
# One job on a worker's thread, from its start to the event that ends it.
#
# A `Work` reads its frozen job and the workshop, and never the run's state. What it learns on the way goes to the runner
# through `Journal`. Each kind of job is a subclass that defines `do`.
# ======================================================================================================================

class Journal(Protocol):
    """The runner, as a worker's thread may call it."""

    def record_soon(self, kind: str, **fields: Any) -> None: ...
    def record_now(self, kind: str, **fields: Any) -> None: ...


class Stopped(Exception):
    """geng has stopped a job's process, so whatever that exits with is no result."""


class Work:
    def __init__(self, job: Job, shop: Workshop, journal: Journal) -> None:
        self.job = job
        self.node = job.node
        self.shop = shop
        self.run = shop.run
        self.journal = journal
        self.stopper = Stopper()
        self.cut = Cut.SIGNAL  # why it is stopped, if it is
        self.held = ExitStack()  # its ports and worktrees
        self.out_path = self.run.file(job.address, job.number)
        err_path = self.run.file(job.address, job.number, "err")
        self.capture = Capture(self.out_path, err_path, self.run.log(job.address), shop.secrets)

        self.event = "end"  # the kind of event that `end` has the fields of; "" if there is to be none
        self.end = opening_fields(job)
        self.inputs: str | None = None  # what a HASH job has found
        self.halt: tuple[str, str] | None = None  # a reason to start nothing more, and a line that tells it

    def do(self) -> None:
        """The task itself. It fills in `end`, or raises a Refusal."""
        raise NotImplementedError

    def perform(self) -> None:
        try:
            with self.held:
                self.do()
        except Refusal as refusal:
            self.refuse(refusal)
        except GengError as error:  # from git, or from a worktree that the node has wrecked
            self.refuse(Refusal("; ".join(filter(None, (error.what, error.hint))), code=CANNOT_RUN))
        except OSError as error:
            self.refuse(Refusal(f"{error.strerror}: {error.filename}", code=CANNOT_RUN))
        except Stopped:
            self.set_stopped()
        except BaseException:
            self.capture.close()
            raise
        if self.event == "end":
            self.wind_up()

    def stop(self, cut: Cut) -> None:
        """Any thread may call this. A message does not bring back a job that is being stopped for good."""
        if not (self.stopper.requested and cut is Cut.MESSAGE):
            self.cut = cut
        self.stopper.stop()

    def refuse(self, refusal: Refusal) -> None:
        self.end.update(status=Status.FAIL, exit=refusal.code, name=refusal.name, note=refusal.note, refused=True)

    def cut_short(self, cut: Cut) -> None:
        self.end.update(cut=cut, cuts={**self.job.cuts, cut: self.job.cuts.get(cut, 0) + 1})

    def set_stopped(self) -> None:
        """Whatever it has come to is no result."""
        for name in ("answered", "own_exit", "exit", "name", "note", "commit", "changed", "passed_tree", "fields"):
            self.end.pop(name, None)
        self.end["status"] = Status.STOPPED
        self.cut_short(self.cut)

    def take_exit(self, code: int) -> None:
        if code:
            self.end.update(exit=code, name=self.node.declared_in.exit_name(code))
        if code not in self.node.ok_codes_for(self.job.call.program) or code in self.job.to_route:
            self.end["status"] = Status.FAIL

    def pass_on(self, code: Code) -> None:
        if code.commit:
            self.end.update(code_fields(code), bare=code.tree == self.shop.repo.tree_of(self.job.base))

    def merge(self, *commits: str) -> str:
        return merge_commits(self.shop.repo, commits).commit

    def take_output(self, result: Result) -> None:
        if result.size:
            self.capture.copy(self.shop.path(result))

    def output_text(self, most: int = MAX_PROMPT_BYTES) -> str:
        return edge_text(read_bytes(self.out_path, most, from_end=True))

    # Processes

    def execute(
        self, command: Command, stdin_path: str, feed: Feed, timeout: float, watch: Callable[[], object] | None = None
    ) -> Exit:
        """Run one process to its end. Only the node's own is watched, and only that may leave a service behind."""

        def note_process(pid: int) -> None:
            known = {"pid": pid, "birth": birth(pid), "stop_signal": command.stop_signal}
            self.journal.record_soon("alive", node=self.job.address, **known)

        if self.stopper.requested:
            raise Stopped
        if command.stop:
            self.journal.record_now("alive", node=self.job.address, stop=command.stop)
        try:
            ended = run_process(
                command._replace(argv=with_own_program(command.argv)),
                stdin_path,
                feed,
                stopper=self.stopper,
                timeout=timeout,
                on_start=note_process,
                watch=watch,
                leave_running=bool(watch and self.node.teardown),
            )
        except (OSError, ValueError) as error:
            raise cannot_start(error, command, self.node) from None
        self.end["seconds"] = round(self.end.get("seconds", 0) + ended.seconds, 4)
        return ended

    def log_command(self, command: Command) -> None:
        self.capture.note(f"argv: {quote_words(command.shown)}\ncwd: {command.cwd}")

    # The end

    def wind_up(self) -> None:
        end, capture = self.end, self.capture
        if end["status"] is Status.STOPPED:
            capture.note("stopped by geng")
        elif "seconds" in end or end["status"] is Status.FAIL:
            capture.note(f"exit: {end.get('exit', 0)} {end.get('note', '')}".rstrip())
        capture.close()
        end.update(size=capture.size, sha=capture.sha)
        if end["status"] is Status.FAIL or end.get("name"):
            self.describe_failure()
        self.run.show_output(self.job.address, self.job.number, capture.size)
        if self.node.out and end["status"] is Status.OK:
            self.write_out_file()

    def write_out_file(self) -> None:
        try:
            self.run.store.hand_over(self.node.out, self.out_path)
        except OSError as error:
            problem = f"the `out` file of {self.job.address} cannot be written: {error.strerror}: {self.node.out}"
            self.halt = "error", f"error: {problem}"

    def describe_failure(self) -> None:
        """Add a line that sums the failure up, and a signature that tells whether a round has changed anything."""
        end = self.end
        output = self.run.tail(self.job.address, self.job.number, 65536)
        lines = [line for line in last_lines(output, 3) if not re.fullmatch(VERDICT_LINE + r"|\s*hint: .*", line)]
        summary = end.get("note") or (lines[-1] if lines else "")
        end["brief"] = self.shop.secrets.mask(summary).strip()[:200]
        if GOAL in self.node.routes.values():
            end["goal"] = without_verdict(self.output_text())
        end["signature"] = digest(end.get("exit"), end.get("note"), without_noise(output), self.what_it_saw())

    def what_it_saw(self) -> list[object]:
        """Only a failure that has a route is ever compared, so no other is worth a look at the checkout."""
        if not self.node.routes:
            return []
        named = {need for need, _ in self.node.refs.values()}
        results = {name: need.result for name, need in self.job.needs.items() if need.result}
        from_needs = [result.tree or (name in named and result.sha) for name, result in results.items()]
        return [self.job.given.tree or self.shop.fingerprint(), from_needs]


def opening_fields(job: Job) -> dict[str, Any]:
    """All of a job's result that is known before it runs."""
    return {
        "node": job.address,
        "job": job.number,
        "key": job.key,
        "status": Status.OK,
        "attempt": job.attempt,
        "content": job.content,
        "basis": job.basis,
        "about": job.about,
        "given": job.given.commit,
        "tree": job.given.tree,
        "base": job.given.base,
        "task": job.call.task,
        "agent": job.call.name,
        "account": job.call.account,
    }


def has_passed(end: Mapping[str, Any]) -> bool:
    return end["status"] in PASSED


# ======================================================================================================================
# src/runner/placing.py
#
# Where a job's processes run: the checkout, or a worktree that has been made ready for them.
#
# A worktree is ready once it holds the commit, `copy`, what `setup` makes, and the ignored files of the commands above
# that ran on the same commit. All that those print is kept as the job's stderr, since it is no edge.
# ======================================================================================================================

class Place(NamedTuple):
    env: dict[str, str]
    cwd: str


class PlacedWork(Work):
    """A job that runs processes, or names the worktrees of its needs."""

    port = ""

    def place_of(self, job: Job, tree: Worktree | None, *, for_setup: bool = False) -> Place:
        """The environment and the folder in which this work runs the process of `job`."""
        shop = self.shop
        if not self.port:
            ports = shop.ports.take()
            self.held.callback(ports.release)
            self.port = str(ports.first)

        if tree:
            turn = setup_environment if for_setup else worktree_environment
            env = turn(shop.env, shop.repo.top, tree.path, shop.repo.prefix, tree.scratch)
            root = os.path.join(tree.path, shop.repo.prefix)
            os.makedirs(root, exist_ok=True)  # the spec's folder may hold nothing that is committed
        else:
            env = shop.env | (hook_environment(shop.repo.git_dir) if shop.maybe_repo else {})
            root = shop.store.root
        cwd = os.path.normpath(root if for_setup else os.path.join(root, job.node.cwd))
        env |= shop.job_variables(job) | {"GENG_JOB": shop.token(self.job.number), "GENG_PORT": self.port, "PWD": cwd}
        if tree:  # the ceiling keeps git from finding another repository if the worktree loses its .git
            ceiling = os.path.dirname(tree.path)
            env |= {"GENG_TREE": tree.path, "GENG_SCRATCH": tree.scratch, "GIT_CEILING_DIRECTORIES": ceiling}
        return Place(env, cwd)

    def lease(self, order: Order, above: Sequence[Replay] = ()) -> Worktree:
        """A worktree that is ready, and held until the job ends."""
        shop = self.shop
        order = order._replace(
            base=self.job.given.base or shop.base,
            environment=environment_version(shop.env, shop.repo.top, shop.repo.prefix),
            after=[replay.id for replay in above],
        )
        tree = self.held.enter_context(shop.pool.lease(order, self.stopper))
        if tree.needs_setup:
            tree.setup_done(has_passed=self.set_up(tree))
        for replay in above:
            if replay.id in tree.missing:
                self.repeat(replay.job, tree)
                tree.ran(replay.id)
        return tree

    def set_up(self, tree: Worktree) -> bool:
        """Returns whether `setup` passed. If the node cannot run without that, it raises instead."""
        shop = self.shop
        env, cwd = self.place_of(self.job, tree, for_setup=True)  # this writes its Python environment, too
        if not shop.setup:
            if tree.order.setup:
                copy_dependencies(shop.repo.top, tree.path)
            return True
        timeout = shop.graph.settings.setup_timeout
        ended, _ = self.run_extra(Command(shop.setup, env, cwd, shop.setup), timeout)
        if ended.timed_out:
            problem = f"`setup` timed out after {timeout:g}s; `setup_timeout` in [settings] sets that"
        elif ended.code:
            problem = f"`setup` failed with exit {ended.code}"
        else:
            return True

        if shop.repo.tree_of(tree.order.commit) == shop.repo.tree_of(tree.order.base):
            raise Refusal(problem, code=CANNOT_RUN)  # no repair of the work can help
        if self.node.is_check or not (self.node.is_paid or self.job.cause):
            raise Refusal(problem, code=TIMED_OUT if ended.timed_out else 1)
        self.capture.note(f"{problem}; the node runs all the same, since it may mend that")
        return False

    def repeat(self, job: Job, tree: Worktree) -> None:
        """Run a command above again, for the ignored files that it makes."""
        values = Placeholders(job, self.shop, self.worktrees_named_by(job, tree))
        command = build_command(values, *self.place_of(job, tree), SHELL, AgentCall())
        ended, _ = self.run_extra(command, job.node.timeout_for(job.call.program or job.node.program))
        if ended.timed_out or ended.code not in job.node.ok_codes:
            how = "timed out" if ended.timed_out else f"failed with exit {ended.code}"
            raise Refusal(f"`{job.address}` was run again for the files that it makes, and {how}")

    def run_extra(self, command: Command, timeout: float) -> tuple[Exit, str]:
        """Run a process that is not the node's own. Also returns the end of its stdout."""
        ending = bytearray()

        def feed(stream: int, data: bytes) -> None:
            self.capture.feed(2, data)
            if stream == 1:
                ending[:] = (ending + data)[-4096:]

        self.capture.note(f"first: {quote_words(command.shown)}")
        ended = self.execute(command, self.stdin_file(command), feed, timeout)
        if ended.stopped:
            raise Stopped
        return ended, edge_text(bytes(ending))

    def stdin_file(self, command: Command) -> str:
        if command.stdin is None:
            return os.devnull
        return self.run.keep_text(self.job.address, self.job.number, "in", command.stdin)

    def worktrees_named_by(self, job: Job, own: Worktree | None) -> dict[str, str]:
        """See to it that each worktree and branch that a node names holds that need's code. Returns the folders."""
        folders = {}
        for name, part in job.node.refs.values():
            need = job.needs[name]
            if part not in ("worktree", "branch") or not need.codes:
                continue
            commit = self.merge(*(code.commit for code in need.codes))
            if part == "branch" and need.is_excused:
                self.shop.branches.publish(need.address, commit)
            elif part == "worktree" and own and job.given.work.commit in (commit, need.codes[0].work.commit):
                folders[name] = own.path
            elif part == "worktree":
                label = self.shop.label(f"{job.address}-in-{name}", self.job.number)
                folders[name] = self.lease(self.shop.order(commit, label)).path
        return folders


# ======================================================================================================================
# src/runner/attempt.py
#
# A RUN job: a node's process in its place, what it says, and what it leaves.
#
# An agent's exit is journaled before its work is committed. If that is all that is left to do, as after a crash or when
# `writes` has been widened, `Rejudging` does the rest without calling it again.
# ======================================================================================================================

SHUTDOWN_SECONDS = 0.2  # a shutdown signals all processes, but not in the same instant
SIGNAL_EXITS = (129, 130, 143)


class Attempt(PlacedWork):
    watch: AgentWatch | None = None  # from the start of the node's own process
    since = 0.0  # when that was, by the monotonic clock
    ended_at = 0.0
    doubt = 0.0  # for how long after its end a shutdown voids its exit
    tree: Worktree | None = None

    def do(self) -> None:
        if self.node.carries_code:
            self.tree = self.lease(self.worktree_order(), self.job.above)
        values = Placeholders(self.job, self.shop, self.worktrees_named_by(self.job, self.tree))
        env, cwd = self.place_of(self.job, self.tree)
        call = self.agent_call(cwd)
        command = self.command(values, env, cwd, call)
        try:
            self.attempt(values, command, call)
        except Refusal, Stopped:
            self.save_unfinished()
            raise
        finally:
            if self.node.teardown and self.end.get("began"):
                self.shop.services[self.job.number] = Service(self.held.pop_all(), self.tree.path if self.tree else "")

    def attempt(self, values: Placeholders, command: Command, call: AgentCall) -> None:
        before = self.look_at_checkout(Looks.recent)
        self.begin(values, command, call)
        ended, report = self.run_own(command, call)
        changed_paths = self.note_checkout(before)
        try:
            self.take_report(ended, report)
            if has_passed(self.end) and self.tree:
                self.judge(self.tree.collect(self.commit_message()), report.no_reply)
            elif has_passed(self.end):
                self.check_reply(report.no_reply and not changed_paths)
            else:
                self.save_unfinished()
                self.note_taken_port()
        finally:
            self.await_shutdown()

    # Before the process

    def worktree_order(self) -> Order:
        job, shop = self.job, self.shop
        order = shop.order(job.given.commit, shop.label(job.address, job.number))
        order = order._replace(for_agent=self.node.is_paid, is_writer=self.node.role is Role.WRITER)
        if self.node.is_paid and job.call.cut_short:
            order = order._replace(resume_from=shop.label(job.call.cut_short[0].node, job.call.cut_short[0].job))
        return order._replace(folder=shop.folder_to_go_on_in(job), message=self.commit_message())

    def agent_call(self, cwd: str) -> AgentCall:
        """A conversation goes on only in the folder where it began, since its history holds paths."""
        call = self.job.call
        agent = call.program
        session = ""
        if call.conversation and can_resume(agent) and call.conversation.folder == self.folder():
            session = call.conversation.session
        return AgentCall(
            session=session,
            new_session=str(uuid.uuid4()) if self.node.is_paid and not session else "",
            earlier=call.usage_so_far if session else {},
            stall=self.node.stall or (agent.stall if agent else 0),
            usd_left=call.usd_left,
            folder=cwd,
        )

    def folder(self) -> str:
        return self.tree.path if self.tree else ""

    def command(self, values: Placeholders, env: dict[str, str], cwd: str, call: AgentCall) -> Command:
        job = self.job
        if call.session:
            env["GENG_SESSION"] = call.session
        briefing = ""
        if self.node.is_paid:
            has_its_files = self.tree is None or self.tree.resumed
            briefing = "\n\n".join(briefing_lines(job, call.session, has_its_files, self.repaired_tasks()))
        return build_command(values, env, cwd, SHELL, call, briefing)

    def repaired_tasks(self) -> list[str]:
        paths = [self.run.file(work.node, work.answered or work.job, "task") for work in self.job.call.repairs]
        return [task for path in paths if (task := read_bytes(path).decode(errors="replace"))]

    def begin(self, values: Placeholders, command: Command, call: AgentCall) -> None:
        """Write what the process reads, and journal what must be known of it if geng dies."""
        job, node = self.job, self.node
        if job.cause:
            replace_file(self.run.file(job.address, job.number, "cause"), self.whole_cause())
        if node.is_paid and not node.standby:
            self.run.keep_text(job.address, job.number, "task", render_task(values))
        if node.gate:
            self.end["command"] = self.shop.secrets.mask(quote_words(command.shown))[:2000]
        if self.stopper.requested:
            raise Stopped

        known = {"began": True, "folder": self.folder(), "session": call.session, "total": call.earlier}
        self.end.update(known)
        if node.teardown:
            self.journal.record_now("alive", node=job.address, teardown=teardown_fields(values, command, SHELL))
        if node.is_paid:
            has_records = bool(job.call.program and job.call.program.paths.text)  # for `geng logs`
            self.journal.record_now("alive", node=job.address, records=has_records, **known)
        self.log_command(command)
        self.run.hide_output(job.address)
        if self.tree:
            self.tree.start()

    def whole_cause(self) -> Iterator[bytes]:
        for result in self.job.cause:
            yield failure_heading(result).encode(errors="replace")
            for kind in ("out", "err"):
                yield b"\n"
                yield from chunks(shown_file(self.run.file(result.node, result.job, kind)))

    # The process

    def run_own(self, command: Command, call: AgentCall) -> tuple[Exit, AgentReport]:
        job, agent = self.job, self.job.call.program
        watch = AgentWatch(agent, self.capture, self.run.usage(job.number), self.run.live(job.number), call)
        self.since = time.monotonic()
        self.watch = watch
        try:
            ended = self.execute(
                command, self.stdin_file(command), watch.feed, self.node.timeout_for(agent), watch.look
            )
        except Refusal, Stopped:
            self.end["began"] = False
            raise
        finally:
            self.ended_at = time.monotonic()

        may_be_signalled = self.node.is_paid or ended.code in SIGNAL_EXITS
        self.doubt = SHUTDOWN_SECONDS if may_be_signalled else min(ended.seconds / 100, SHUTDOWN_SECONDS)
        report = watch.finish(ended, self.node.ok_codes_for(agent))
        self.end.update(usage=report.usage, total=report.total or call.earlier, session=report.session)
        if ended.code == 128 + signal.SIGINT and self.stopper.wait(0.05):  # Ctrl-C reached it as it started
            raise Stopped
        return ended, report

    def await_shutdown(self) -> None:
        """An agent that is told to end may exit 0 with its work half done, just before geng is told the same."""
        until = self.ended_at + self.doubt
        if self.shop.shutdown.wait(until - time.monotonic()) and self.shop.shutdown_at <= until:
            raise Stopped

    def take_report(self, ended: Exit, report: AgentReport) -> None:
        """Raise whatever kept the node from having its say, or else take what it says."""
        if report.trouble == "budget":
            self.halt = "budget", f"budget: usd is used up, so {self.job.address} was stopped"
            raise Stopped
        if ended.stopped and not report.was_ended:
            raise Stopped
        if report.trouble:
            self.cut_short(Cut(report.trouble))
            self.end["retry_at"] = report.retry_at
            raise Refusal(report.error or report.trouble, code=TIMED_OUT if report.trouble == Cut.STALL else 1)
        if ended.timed_out and not report.was_ended:
            self.cut_short(Cut.TIMEOUT)
            raise Refusal(f"timed out after {self.node.timeout_for(self.job.call.program):g}s", code=TIMED_OUT)

        if report.keeps_files and self.node.is_paid:
            self.cut_short(Cut.CRASH)
        is_ok = report.exit in self.node.ok_codes_for(self.job.call.program)
        if report.error:
            self.end["note"] = shorten(self.shop.secrets.mask(report.error), 500)
            if is_ok:
                raise Refusal(self.end["note"])
        self.take_answer(report.exit)
        if self.job.content and has_passed(self.end):
            self.note_answer(report.exit)

    def take_answer(self, code: int) -> None:
        """An exit code, and the verdict and the fields in the output."""
        node = self.node
        is_ok = code in node.ok_codes_for(self.job.call.program)
        if node.verdicts and is_ok and not node.declared_in.exit_name(code):
            code = parse_verdict(self.output_text(65536), node.verdicts) or code
        self.take_exit(code)
        if node.fields and has_passed(self.end):
            try:
                self.end["fields"] = parse_fields(self.output_text(), node.fields)
            except Refusal:
                if node.is_paid:
                    self.cut_short(Cut.FIELDS)
                raise

    def note_answer(self, code: int) -> None:
        self.end.update(answered=self.job.number, own_exit=code, size=self.capture.size, sha=self.capture.sha)
        names = ("answered", "own_exit", "size", "sha", "seconds", "usage", "total", "session")
        self.journal.record_now("alive", node=self.job.address, **{name: self.end[name] for name in names})

    def note_taken_port(self) -> None:
        """Another node may have had the port, so a gate that says so gets one more try with no other beside it."""
        if not self.node.is_check or self.node.is_paid or self.job.alone:
            return
        self.capture.end_streams()
        if says_port_is_taken(self.run.tail(self.job.address, self.job.number, 65536)):
            self.cut_short(Cut.PORT)

    # What it leaves

    def commit_message(self) -> str:
        goal = self.job.item or self.job.vars.get("goal") or "work of a geng node"
        return printable(shorten(self.shop.secrets.mask(f"{self.job.address}: {goal}"), 72))

    def judge(self, left: Left, has_no_reply: bool = False) -> None:
        job = self.job
        self.end.update(left_fields(job, left, is_published=False))
        self.check_reply(has_no_reply and not left.changes)
        code = code_to_publish(job, left, self.shop.repo, self.shop.secrets)
        self.end.update(left_fields(job, left, is_published=True), changed=code != job.given, passed_tree=code.tree)
        self.pass_on(code)
        if self.tree and left.leaves_files and not self.node.is_paid and code == job.given:
            self.end["leaves_files"] = True
            self.tree.ran(digest(job.address, job.key))

    def check_reply(self, is_missing: bool) -> None:
        if is_missing:
            self.end.pop("answered", None)
            raise Refusal("it gave no reply and changed nothing; its context may have overflowed")

    def save_unfinished(self) -> None:
        """If git fails here, the pool saves the folder before it lends it again."""
        if self.tree and not self.tree.left:
            with suppress(GengError, OSError):
                self.end.update(left_fields(self.job, self.tree.collect(self.commit_message()), is_published=False))

    # The checkout

    def look_at_checkout(self, look: Callable[[Looks], dict[str, object]]) -> dict[str, object]:
        """The checkout's files, if anyone will ask what became of them while this node ran."""
        looks = self.shop.looks
        if looks is None:
            return {}
        if self.tree:
            return look(looks) if self.node.is_paid or self.node.role is Role.WRITER else {}
        looks.forget()
        if self.job.is_watched:
            return dict(self.shop.checkout())
        return looks.new() if self.node.is_paid else {}

    def note_checkout(self, before: dict[str, object]) -> list[str]:
        """Returns the files that have changed, as far as anyone looked."""
        paths = self.shop.changed_between(before, self.look_at_checkout(Looks.new))
        if self.tree:
            self.end["outside"] = paths[:100]
        elif paths and self.job.is_watched:
            self.end["checkout_changes"] = f"`{self.job.address}` changed {listing(paths)} in the checkout"
        if self.job.about and not (self.tree or self.node.inputs):
            self.end["checkout"] = self.shop.fingerprint()
        return paths


class Rejudging(Attempt):
    """Does geng's part for a reply that an agent has already given."""

    def do(self) -> None:
        reply = self.job.call.reply
        assert reply is not None
        kept = ("answered", "own_exit", "left", "agent", "session", "total", "folder")  # even if git fails again
        self.end.update({name: getattr(reply, name) for name in kept}, began=True)
        output = self.run.file(reply.node, reply.answered)
        left = self.left_by(reply)
        if left is None or (reply.size and not os.path.exists(output)):
            del self.end["answered"]
            raise Refusal("what its agent left is gone; --resume runs it again", code=CANNOT_RUN)

        self.capture.note("its agent has answered already, and is not called again")
        self.capture.copy(output)
        answered = self.end.pop("answered")  # a reply that fails by itself is not kept
        self.take_answer(reply.own_exit)
        if self.end["status"] is Status.OK:
            self.end["answered"] = answered
            self.judge(left)

    def left_by(self, reply: Result) -> Left | None:
        """The pool forgets a job after some weeks, but its commit may still be there."""
        shop = self.shop
        if left := shop.pool.rescue(shop.label(reply.node, reply.answered), self.commit_message()):
            return left
        commit = reply.left or reply.commit
        if not shop.repo.existing([commit]):
            return None
        return Left(commit, shop.repo.tree_of(commit), shop.repo.changes(reply.given, commit), [], [], [])


# ======================================================================================================================
# src/runner/bookkeeping.py
#
# The jobs that run no process and ask nobody.
# ======================================================================================================================

class Idling(Work):
    def do(self) -> None:
        self.end.update(status=Status.IDLE, note=self.job.note)
        self.pass_on(self.job.given)


class Adopting(Work):
    """Passes a person's commit on, with the node's last output."""

    def do(self) -> None:
        if last := self.job.last_pass:
            self.take_output(last)
            self.end.update(fields=last.fields, agent=last.agent, session=last.session, folder=last.folder)
            self.end.update(total=last.total)
        self.end["changed"] = True
        self.pass_on(self.job.given)


class Refusing(Work):
    def do(self) -> None:
        self.end["conflicts"] = self.job.conflicts
        raise Refusal(self.job.refusal["note"], self.job.refusal["name"])


class Merging(Work):
    """If git cannot merge at all, that is no node's failure: it ends the session."""

    def do(self) -> None:
        repo = self.shop.repo
        merged = merge_commits(repo, self.job.merge)
        tree = repo.tree_of(merged.commit)
        self.event = "merge"
        self.end = {"inputs": self.job.merge, "commit": merged.commit, "tree": tree, "conflicts": merged.conflicts}

    def perform(self) -> None:
        self.do()


class Hashing(Work):
    def do(self) -> None:
        self.event = ""
        self.inputs = self.shop.store.hash_inputs(self.node.inputs)

    def perform(self) -> None:
        self.do()


# ======================================================================================================================
# src/runner/claims.py
#
# What a job has to take before its slot, all at once and without waiting: its locks, and its turn among other runs.
#
# All of these are locks of the repository, so they hold across its runs. Only the runner's thread calls this.
# ======================================================================================================================

GATE_SEATS = [f"gate {number}" for number in range(64)]  # each running gate holds one; one that runs alone holds all
TURNSTILE = ["turnstile"]  # held by a gate that waits to run alone, so that no other starts meanwhile


def shared_slots() -> list[str]:
    """The slots that all runs with $GENG_SLOTS share."""
    text = os.environ.get("GENG_SLOTS", "")
    if text and not (text.isascii() and text.isdigit() and 0 < int(text) <= 1000):
        raise GengError("$GENG_SLOTS is not a whole number from 1 to 1000", "correct it, or unset it")
    return [f"slot {number}" for number in range(int(text or 0))]


class Claims:
    def __init__(self, shop: Workshop, slots: list[str]) -> None:
        self.shop = shop
        self.users = Locks(os.path.join(shop.shared_folder, "locks"))
        self.own = Locks(os.path.join(shop.shared_folder, "turns"))
        self.slots = slots
        self.turnstile: Held | None = None
        self.wants_turnstile = False
        self.told: set[str] = set()  # the locks that a node has been said to wait for
        self.taken = ExitStack()  # by the latest claim that succeeded

    def claim(self, job: Job) -> bool:
        """If it succeeds, the job's locks are in `taken`."""
        if job.task is not Task.RUN or job.call.reply:
            return True
        folder = self.shop.folder_to_go_on_in(job)
        if folder and self.shop.pool.is_busy(folder):
            return False
        with ExitStack() as taken:
            for held in self.take_each(job):
                if held is None:
                    return False
                taken.callback(held.release)
            self.taken = taken.pop_all()
        return True

    def take_each(self, job: Job) -> Iterable[Held | None]:
        nodes = [job.node, *(above.job.node for above in job.above)]  # those above may have to run again first
        names = sorted({name for node in nodes for name in node.lock})
        locks = self.users.try_take(names)
        if locks is None:
            self.tell_of_wait(job, listing(names))
        yield locks
        if self.slots:
            yield self.take_any(self.slots)
        if job.alone:
            yield self.take_all_gate_seats()
        elif job.node.is_check and not job.node.is_paid:
            yield self.take_gate_seat()

    def tell_of_wait(self, job: Job, locks: str) -> None:
        if locks not in self.told:
            self.told.add(locks)
            self.shop.store.note(f"{job.address} waits for the lock {locks}, which a node of this run or another holds")

    def take_any(self, names: Iterable[str]) -> Held | None:
        return next(filter(None, (self.own.try_take([name]) for name in names)), None)

    def take_all_gate_seats(self) -> Held | None:
        self.turnstile = self.turnstile or self.own.try_take(TURNSTILE)
        seats = self.turnstile and self.own.try_take(GATE_SEATS)
        self.wants_turnstile = not seats
        return seats

    def take_gate_seat(self) -> Held | None:
        """With more gates at work than there are seats, one goes without."""
        turnstile = self.own.try_take(TURNSTILE)
        if turnstile is None:
            return None
        seat = self.take_any(GATE_SEATS)
        turnstile.release()
        return seat or Held(ExitStack())

    def hand_over(self) -> ExitStack:
        return self.taken.pop_all()

    def end_pass(self) -> None:
        """Call it after each pass over the waiting jobs. The turnstile is kept only while a job still asks for it."""
        if self.turnstile and not self.wants_turnstile:
            self.turnstile.release()
            self.turnstile = None
        self.wants_turnstile = False


# ======================================================================================================================
# src/runner/console_output.py
#
# Writing to stdout. Unlike a `Console`, these calls block for as long as stdout does.
# ======================================================================================================================

def emit(text: str) -> bool:
    """Write to stdout. False when nobody reads it any more, which is no reason for a run to stop.

    It goes past Python's buffer, whose lock a blocked thread would hold when the process exits.
    """
    buffer = getattr(sys.stdout, "buffer", None)
    raw = getattr(buffer, "raw", buffer)
    try:
        if not isinstance(raw, io.RawIOBase):  # a program that calls geng has redirected it
            sys.stdout.write(text)
            return True
        sys.stdout.flush()
        data = memoryview(text.replace("\n", os.linesep).encode(errors="replace"))
        while data:
            written = raw.write(data)
            if written is None:  # another program has made the pipe non-blocking
                time.sleep(0.05)
            data = data[written or 0 :]
    except OSError:
        return False
    return True


def plain_line(line: str) -> str:
    """One line that neither a terminal nor a CI runner takes for a command."""
    return printable(line.replace("\n", "\\n")).replace("##[", "# #[")


def print_lines(lines: Iterable[str]) -> None:
    emit("".join(plain_line(line) + "\n" for line in lines))


# ======================================================================================================================
# src/runner/console.py
#
# Stdout during a run: plain lines and, at a terminal, a live view below them.
#
# A terminal under Ctrl-S or an unread pipe blocks whoever writes to it. So one thread does the writing, and all others
# only hand it text. Lines wait for it up to a limit, past which the oldest are dropped; of the live view only the latest
# waits.
# ======================================================================================================================

WORD_COLOURS = {
    **dict.fromkeys(("cached", "idle"), 2),
    **dict.fromkeys(("FAIL", "GATE"), 31),
    **dict.fromkeys(("skip", "retry", "again", "rest"), 33),
    "ok": 32,
    "wait": 35,
    "round": 36,
}
MOST_WAITING_CHARACTERS = 4 << 20
OPEN_CONSOLES: list[Console] = []


class Console:
    def __init__(self, secrets: Secrets | None = None) -> None:
        self.secrets = secrets or Secrets()
        self.live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self.has_colour = self.live and not os.environ.get("NO_COLOR")
        if self.live and sys.platform == "win32":
            os.system("")  # turns on escape sequences

        self.changed = threading.Condition()  # guards all that follows
        self.lines: deque[str] = deque()
        self.characters = 0  # in `lines`
        self.dropped = 0
        self.frame: list[str] = []
        self.on_screen: list[str] = []  # the frame that was written last
        self.is_writing = False
        self.is_paused = False
        self.is_closed = False

        self.writer = threading.Thread(target=self.write_until_closed, daemon=True)
        self.writer.start()
        OPEN_CONSOLES.append(self)

    def say(self, lines: Iterable[str]) -> None:
        fit = [self.fit(line) for line in lines]
        if not fit:
            return
        with self.changed:
            self.lines += fit
            self.characters += sum(map(len, fit))
            while self.characters > MOST_WAITING_CHARACTERS and len(self.lines) > len(fit):
                self.characters -= len(self.lines.popleft())
                self.dropped += 1
            self.changed.notify_all()

    def draw(self, frame: Iterable[str]) -> None:
        """Replace the live view, if there is a terminal to show it."""
        if self.live:
            with self.changed:
                self.frame = [self.fit(line) for line in frame]
                self.changed.notify_all()

    def close(self) -> None:
        """Take the live view away. What has been said is still written: see `finish_consoles`."""
        with self.changed:
            self.is_closed = True
            self.is_paused = False
            self.changed.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Have the terminal to oneself, once all that was said so far is on it. This does block."""
        with self.changed:
            self.changed.wait_for(lambda: not self.lines)
            self.is_paused = not self.is_closed
            self.changed.notify_all()
            self.changed.wait_for(lambda: not self.on_screen and not self.is_writing)
        try:
            yield
        finally:
            with self.changed:
                self.is_paused = False
                self.changed.notify_all()

    def fit(self, line: str) -> str:
        """Masking comes both before and after, since a secret may hold a newline or be split by an escape sequence."""
        return self.secrets.mask(plain_line(self.secrets.mask(line)))

    # The writer's thread

    def write_until_closed(self) -> None:
        while True:
            with self.changed:
                self.is_writing = False
                self.changed.notify_all()
                self.changed.wait_for(lambda: self.has_news() or self.is_closed)
                if not self.has_news():
                    return
                self.is_writing = True
                text = self.take_text()
            emit(text)

    def wanted_frame(self) -> list[str]:
        return [] if self.is_paused or self.is_closed else self.frame

    def has_news(self) -> bool:
        return bool(self.lines and not self.is_paused) or self.wanted_frame() != self.on_screen

    def take_text(self) -> str:
        lines = []
        if not self.is_paused:
            if self.dropped:
                lines.append(f"note: {self.dropped} line(s) are left out here, since nothing was reading them")
            lines += map(self.paint, self.lines)
            self.lines.clear()
            self.characters = self.dropped = 0

        old_height = len(self.on_screen)
        self.on_screen = self.wanted_frame()
        if not old_height and not self.on_screen:
            return "".join(f"{line}\n" for line in lines)
        return overwriting_text(old_height, lines, self.on_screen)

    def paint(self, line: str) -> str:
        if not self.has_colour or not line.startswith("  "):
            return line
        word = line.lstrip().partition(" ")[0]
        if word not in WORD_COLOURS:
            return line
        return line.replace(word, f"\x1b[{WORD_COLOURS[word]}m{word}\x1b[0m", 1)


def overwriting_text(old_height: int, lines: list[str], frame: list[str]) -> str:
    """Write lines and a new frame over the old frame. Wrapping is off for the frame, so that its height is known."""
    move_up = f"\x1b[{old_height}F" if old_height else ""
    new_lines = "".join(f"{line}\x1b[K\n" for line in lines)
    new_frame = "".join(f"\x1b[K{line}\n" for line in frame)
    return f"{move_up}{new_lines}\x1b[?7l{new_frame}\x1b[?7h\x1b[J"


def finish_consoles(patience: float | None) -> None:
    """Before geng exits: wait until all that was said has been written, for at most `patience` seconds if given."""
    while OPEN_CONSOLES:
        console = OPEN_CONSOLES.pop()
        console.close()
        console.writer.join(patience)


# ======================================================================================================================
# src/runner/crew.py
#
# The threads that do a session's blocking work, and the inbox through which they reach the runner's thread.
#
# Only the runner's thread touches the state. Any other hands it a function to call.
# ======================================================================================================================

Errand = Callable[[], object]


class Crew:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.inbox: queue.SimpleQueue[Errand] = queue.SimpleQueue()
        self.busy = 0  # how many errands have been sent out, and have not come back
        self.in_use: list[concurrent.futures.Executor] = []
        self.to_acknowledge: list[threading.Event] = []

    @cached_property
    def for_slots(self) -> concurrent.futures.Executor:
        return concurrent.futures.ThreadPoolExecutor(self.slots)

    @cached_property
    def for_the_rest(self) -> concurrent.futures.Executor:
        return concurrent.futures.ThreadPoolExecutor(min(self.slots + 4, 16))

    @cached_property
    def in_order(self) -> concurrent.futures.Executor:
        return concurrent.futures.ThreadPoolExecutor(1)

    def hire(self) -> None:
        """Give each kind of work a thread before any takes a second, in case there is room for only a few."""
        if not self.in_use:
            self.in_use = [self.for_slots, self.for_the_rest, self.in_order]
            for executor in self.in_use:
                executor.submit(bool)

    def send(self, executor: concurrent.futures.Executor, errand: Errand, then: Errand = bool) -> None:
        """Call `errand` on another thread, and `then` on the runner's. An error in it is raised there instead."""

        def come_back(error: BaseException | None) -> None:
            self.busy -= 1
            if error:
                raise error
            then()

        def go() -> None:
            try:
                errand()
            except BaseException as error:
                failure = error
                self.inbox.put(lambda: come_back(failure))
            else:
                self.inbox.put(lambda: come_back(None))

        self.hire()
        with suppress(RuntimeError):  # there is no room for one more thread, so the errand waits for one that is there
            executor.submit(go)
        self.busy += 1

    def ask(self, errand: Errand) -> None:
        """From another thread: have the runner call `errand`, and wait until it has journaled what came of that."""
        done = threading.Event()

        def answer() -> None:
            self.to_acknowledge.append(done)
            errand()

        self.inbox.put(answer)
        done.wait()

    def acknowledge(self) -> None:
        while self.to_acknowledge:
            self.to_acknowledge.pop().set()

    def receive(self, seconds: float, before_each: Errand = bool) -> None:
        """Wait at most that long for something to arrive, and then call all that has."""
        with suppress(queue.Empty):
            errand = self.inbox.get(timeout=max(seconds, 0))
            while True:
                before_each()
                errand()
                errand = self.inbox.get_nowait()

    def dismiss(self) -> None:
        for executor in self.in_use:
            executor.shutdown(wait=False)


# ======================================================================================================================
# src/runner/groundwork.py
#
# All that is read and checked before a session starts: the run, the spec, the repository, the secrets and the base.
# ======================================================================================================================

class Wishes(NamedTuple):
    """The command line of `geng run`."""

    resume: bool = False
    run: str | None = None
    only: str | None = None
    redo: str | None = None
    vars: Mapping[str, str] = {}
    swaps: Mapping[str, str] = {}  # see `swapped`
    jobs: int = 0
    schedule: str = ""
    base: str = ""
    max_minutes: float = 0
    max_usd: float = 0
    max_tokens: int = 0
    until: float = 0

    @property
    def goes_on(self) -> bool:
        return self.resume or any(each is not None for each in (self.run, self.only, self.redo))


class Groundwork(NamedTuple):
    store: Store
    run: Run
    is_new: bool
    files: DiskFiles
    graph: Graph
    repo: Repo | None
    vars: dict[str, str]
    swaps: dict[str, str]
    minutes: float
    only: list[str]
    redo: list[str]
    base: dict[str, str]  # fields of the `begin` event


def lay_groundwork(store: Store, wishes: Wishes, run_id: str) -> Groundwork:
    """`run_id` names the run to go on with, or is "" for a new one. Nothing is written."""

    def read_with(secrets: dict[str, str]) -> tuple[Run, dict[str, str], Graph]:
        run = Run(store, run_id, Secrets(secrets)) if run_id else store.new_run(Secrets(secrets))
        variables = {**run.state.vars, **wishes.vars}
        return run, variables, load_from(files, store.spec, variables)

    files = DiskFiles()
    secrets = find_secrets(os.environ)
    run, variables, graph = read_with(secrets)
    check_vars(graph, wishes.vars, files)
    repo = open_repo(store.root, store.name, graph)
    if repo and (env_files := copied_env_files(repo, graph.settings.copy)):
        secrets = find_secrets(os.environ, env_files)
        run, variables, graph = read_with(secrets)  # the journal may have masked one of those

    state = run.state
    base = find_base(repo, state, graph, wishes.base) if repo else {}
    if repo and base["base"]:
        held = secrets_held(repo, base["base"], secrets)
        run.secrets = Secrets({name: value for name, value in secrets.items() if name not in held})

    swaps = {**state.session.get("swaps", {}), **wishes.swaps} if "" not in wishes.swaps else dict(wishes.swaps)
    check_swaps(graph, swaps, wishes.swaps)
    has_same_budget = state.session.get("seconds") == graph.budget.seconds  # the flag holds until the spec's changes
    minutes = wishes.max_minutes or (state.session.get("minutes") if has_same_budget else 0) or 0
    only = node_list("--only", wishes.only, graph.nodes)
    redo = node_list("--redo", wishes.redo, {**state.rows, **graph.nodes})
    return Groundwork(store, run, not run_id, files, graph, repo, variables, swaps, minutes, only, redo, base)


def find_base(repo: Repo, state: State, graph: Graph, pin: str) -> dict[str, str]:
    """HEAD means the branch that the run began on, so that switching to another does not merge that one in."""
    if pinned := pin or state.session.get("pinned"):
        commit = repo.resolve(pinned)
        if not commit:
            raise GengError(f"--base: `{pinned}` names no commit", "give a branch or a commit of this repository")
        return {"base": commit, "pinned": commit}
    ref = graph.settings.base_ref
    if ref != "HEAD":
        return {"base": repo.resolve(ref)}
    here = repo.git("symbolic-ref", "--quiet", "HEAD", allow=[1]) or "HEAD"
    began = state.session.get("branch", here)
    base = repo.resolve(began) if began != "HEAD" or here == "HEAD" else ""
    return {"base": base or (state.bases[-1] if state.bases else repo.resolve(ref)), "branch": began}


def check_vars(graph: Graph, given: Collection[str], files: DiskFiles) -> None:
    """A --var that nothing declares or uses is a typing mistake."""
    if not given:
        return
    known = {"goal", *(name for raw in files.read.values() for name in raw.get("vars", ()))}
    known.update(name for node in graph.walk() for name in node.names)
    settings = str([graph.settings.setup, graph.settings.notify])
    for name in given:
        if name not in known and f"{{{name}" not in settings:
            raise GengError(f"--var: {graph.path} has no var `{name}`", suggest(name, known, "add it to [vars]"))


def check_swaps(graph: Graph, swaps: Mapping[str, str], given: Collection[str]) -> None:
    paid = [node for node in graph.walk() if node.is_paid]
    used = {name for node in paid for name in node.agents}
    for old in given:
        if old and old not in used and f"{old}_ro" not in used:
            raise GengError(f"--agent: no node uses the agent `{old}`", suggest(old, used, f"they use {listing(used)}"))
    for node in paid:
        known = node.declared_in.agents
        for name in agents_of(node, swaps):
            if name not in known:
                hint = suggest(name, known, f"declare [agents.{name}], or include adapters.toml")
                raise GengError(f"--agent: {node.declared_in.path} has no agent `{name}`", hint)


def node_list(flag: str, text: str | None, known: Collection[str]) -> list[str]:
    names = [] if text is None else [name.strip() for name in text.split(",")]
    for name in names:
        if name not in known:
            problem = f"unknown node `{name}`" if name else "a node's name is missing"
            raise GengError(f"{flag}: {problem}", suggest(name, known, f"choose from {listing(known)}"))
    return names


# ======================================================================================================================
# src/runner/interview.py
#
# Putting questions to the person at the terminal, if there is one: one at a time, while the run goes on.
#
# The asking is done on a thread of its own, which reads no `State`. An answer goes to a callback on that thread.
# ======================================================================================================================

def has_typed(seconds: float) -> bool:
    """Wait a little for input at the terminal."""
    if sys.platform == "win32":
        import msvcrt

        time.sleep(seconds)
        return msvcrt.kbhit()
    else:
        import select

        return bool(select.select([0], [], [], seconds)[0])


def edit_file(path: str) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if SHELL == "cmd":
        subprocess.call(f'{editor or "notepad"} "{path}"', shell=True)
    else:
        subprocess.call(["sh", "-c", f'{editor or "vi"} "$1"', "sh", path])


class Interviewer:
    """`answered` gets the address, the job that asked, the exit name or "" for an approval, and the message."""

    def __init__(self, run: RunFiles, console: Console, answered: Callable[[str, int, str, str], None]) -> None:
        self.run = run
        self.console = console
        self.answered = answered
        self.has_person = sys.stdin.isatty() and sys.stdout.isatty()
        self.guard = threading.Lock()
        self.questions: dict[str, int] = {}  # the job of each, by address; the first is being asked
        self.is_asking = False  # true from `add` until every question has had its callback, or is left for later

    def add(self, address: str, job: int) -> None:
        if not self.has_person:
            return
        with self.guard:
            self.questions[address] = job
            if not self.is_asking:
                with suppress(RuntimeError):  # there is no room for a thread, and `geng approve` still works
                    threading.Thread(target=self.ask_all, daemon=True).start()
                    self.is_asking = True

    def withdraw(self, address: str) -> None:
        """The question has been answered elsewhere, or is void."""
        with self.guard:
            self.questions.pop(address, None)

    def close(self) -> None:
        with self.guard:
            self.questions.clear()

    # The interview's thread

    def ask_all(self) -> None:
        while question := self.next_question():
            address, job = question
            answer = None
            with self.console.paused(), suppress(OSError):  # the terminal is gone, or no editor could be started
                answer = self.ask(address, job)
            with self.guard:
                if self.questions.get(address) != job:
                    continue
                del self.questions[address]
            if answer:
                self.answered(address, job, *answer)

    def next_question(self) -> tuple[str, int] | None:
        with self.guard:
            self.is_asking = bool(self.questions)
            return next(iter(self.questions.items()), None)

    def ask(self, address: str, job: int) -> tuple[str, str] | None:
        """Returns the exit name and the message, or None for later."""
        path = self.run.ask(address)
        choice: str | None = "show"
        while choice not in (None, "l", "later") and self.questions.get(address) == job:
            if choice in ("e", "edit"):
                edit_file(path)
            if choice in ("e", "edit", "s", "show"):
                self.show(address, path)
            elif choice in ("a", "approve") and self.can_approve(path):
                return "", ""
            elif choice in ("r", "reject"):
                message = self.read_line("why? ", address, job)
                return None if message is None else ("reject", message)
            choice = self.read_line("[a]pprove, [e]dit, [r]eject, [s]how, [l]ater? ", address, job)
            choice = choice and choice.lower()
        return None

    def show(self, address: str, path: str) -> None:
        text = self.console.secrets.mask(read_bytes(path).decode("utf-8-sig", "replace"))
        print_lines(["", f"{address} asks:", *(f"  | {line}" for line in text.splitlines()), ""])

    def can_approve(self, path: str) -> bool:
        try:
            if os.path.exists(path):
                approved_text(path, self.run.shown(path))
        except GengError as problem:
            print_lines(str(problem).split("\n"))
            return False
        return True

    def read_line(self, prompt: str, address: str, job: int) -> str | None:
        """None at the end of the input, or once the question is withdrawn. No buffer is locked, so geng can exit."""
        emit(prompt)
        while not has_typed(0.1):
            if self.questions.get(address) != job:
                emit("(no longer asked)\n")
                return None
        data = os.read(0, 65536)
        return data.decode(sys.stdin.encoding, "replace").strip() if data else None


# ======================================================================================================================
# src/runner/joining.py
#
# OPEN and JOIN jobs: starting a group, and making its output, exit and code from those of its steps.
#
# Which steps count is decided in schedule/groups.py.
# ======================================================================================================================

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"


class Opening(PlacedWork):
    """Ends with an `open` event, and with an `end` only if it fails."""

    def do(self) -> None:
        worktrees = {} if self.node.has_items else self.worktrees_named_by(self.job, None)
        self.end = open_fields(Placeholders(self.job, self.shop, worktrees))
        self.event = "open"
        self.shop.held.enter_context(self.held.pop_all())  # its steps may use the worktrees that its goal names


class Join(PlacedWork):
    def do(self) -> None:
        joining, node = self.job.joining, self.node
        self.end.update(joining.ending)
        for culprit in joining.culprits:
            self.capture.copy(self.run.file(culprit.node, culprit.job))
            self.capture.copy(self.run.file(culprit.node, culprit.job, "err"), 2)
        if not has_passed(self.end):
            return

        parts, code = joining.parts, joining.code
        if parts and node.has_items and node.competes:
            winner = parts[0] if node.join == "first" else self.choose_best(parts)
            self.end.update(winner=winner.place, note=f"item {winner.place} won")
            parts, code = [winner], winner.result.code
        if not joining.culprits:
            for part in parts:
                self.take_part(part.result)
        if node.fields and not node.has_items:
            self.end["fields"] = parse_fields(self.output_text(), node.fields)
        if node.carries_code:
            self.take_code(code, parts_with_code(node, parts))

    def take_part(self, result: Result) -> None:
        """Take on a passing step's output, and its objection if it has one."""
        self.take_output(result)
        if result.name and not self.end.get("name"):
            self.end.update(name=result.name, exit=self.node.declared_in.exits.get(result.name, result.exit))

    def take_code(self, code: Code, parts: Sequence[Part]) -> None:
        if self.node.has_policy and not self.node.has_items:
            self.check_policy(code.work)
        self.end["changed"] = code.work.commit != self.job.given.work.commit
        passed_trees = {part.result.passed_tree for part in parts}
        if len(passed_trees) == 1:
            self.end["passed_tree"] = passed_trees.pop()
        self.pass_on(code)

    def start_for(self, code: Code) -> str:
        """What the group was given, on the base that some code has: a gate inside may have merged a newer one in."""
        given = self.job.given.work
        return given.commit if code.base == given.base else self.merge(given.commit, code.base)

    def manual_commits_in(self, commit: str) -> dict[str, str]:
        """Those of a person's commits that were added inside this group, and that `commit` builds on."""
        is_ancestor = self.shop.repo.is_ancestor
        return {
            manual: before
            for manual, before in self.job.joining.manual.items()
            if is_ancestor(manual, commit) and not is_ancestor(manual, self.job.given.commit)
        }

    def check_policy(self, made: Code) -> None:
        """Hold all that a sub-graph did to `writes` and `must_change`, but not a file as a person left it."""
        repo = self.shop.repo
        start = self.start_for(made)
        changes = repo.changes(start, made.commit)
        exempt: set[str] = set()
        for manual, before in self.manual_commits_in(made.commit).items():
            changed_since = repo.changes(self.merge(manual, start), made.commit)
            exempt |= repo.changes(before, manual).keys() - changed_since.keys()
        if not changes or changes.keys() - exempt:
            check_changes(self.job, {path: letter for path, letter in changes.items() if path not in exempt})

    def choose_best(self, candidates: Sequence[Part]) -> Part:
        """One that a person has built on goes before any score."""
        repo = self.shop.repo
        scores = {}
        for part in candidates:
            work = part.result.code.work
            start = self.start_for(work)
            if not repo.changes(start, work.commit):
                continue
            scores[part.place] = self.run_score(part) if self.node.score else repo.lines_changed(start, work.commit)
            self.capture.note(f"{part.result.node} scores {scores[part.place]:g}")
        scored = [part for part in candidates if part.place in scores]
        if not scored:
            raise Refusal("no candidate that passed has changed anything")
        built_on = [part for part in scored if self.manual_commits_in(part.result.commit)]
        return min(built_on or scored, key=lambda part: scores[part.place])

    def run_score(self, part: Part) -> float:
        job = part.job._replace(given=part.result.code, number=self.job.number)
        self.port = ""
        with self.held:  # one worktree at a time
            tree = self.lease(self.shop.order(job.given.commit, self.shop.label(job.address, job.number)))
            argv = render_run(self.node.score, Placeholders(job, self.shop, self.worktrees_named_by(job, tree)), SHELL)
            env, cwd = self.place_of(job, tree)
            ended, output = self.run_extra(Command(argv, env, cwd, argv), self.node.timeout)

        last = "".join(last_lines(output, 1)).strip()
        if ended.timed_out or ended.code:
            problem = "timed out" if ended.timed_out else f"failed with exit {ended.code}"
        elif not re.fullmatch(NUMBER, last):
            problem = f"printed `{last[:60]}`, which is not a number"
        else:
            return float(last)
        raise Refusal(f"`score` for {job.address} {problem}; its last line must be one number")


# ======================================================================================================================
# src/runner/narrator.py
#
# Tells the console about a run: the schedule's news as lines, the running jobs as the live view, and how it ended.
# ======================================================================================================================

UNDER_NEWS = " " * 7


class Narrator:
    def __init__(self, run: Run, console: Console, waves: Counter[int], slots: int) -> None:
        self.run = run
        self.console = console
        self.waves = Counter(waves)  # the number of nodes in each wave that has not been announced yet
        self.slots = slots

    def tell(self, news: Iterable[News]) -> None:
        lines = []
        notes = self.run.store.notes
        while notes:
            lines.append(f"note: {notes.popleft()}")
        for each in news:
            lines += self.lines_for(each)
        self.console.say(lines)

    def lines_for(self, news: News) -> Iterator[str]:
        if count := self.waves.pop(news.wave, 0):
            yield f"wave {news.wave + 1}  ({count} node(s), {self.slots} at a time)"
        if news.word != "start":
            yield announce(news, self.log_path)
        row = self.run.state.rows.get(news.address)
        if news.word == Status.FAIL and news.result and not (row and row.children):
            yield from self.explain_failure(news, news.result)

    def log_path(self, address: str) -> str:
        return self.run.shown(self.run.log(address))

    def explain_failure(self, news: News, failure: Result) -> Iterator[str]:
        for line in last_lines(self.run.tail(failure.node, failure.job), 10):
            yield f"{UNDER_NEWS}| {line[:300]}"
        for line in failure.saved:
            yield f"{UNDER_NEWS}{line}"

        graph = news.node.declared_in
        is_unprepared = graph.path == self.run.store.spec and not (graph.settings.setup or graph.settings.copy)
        is_plain_failure = not (failure.refused or failure.name or news.route)
        if news.node.gate and failure.given and is_plain_failure and is_unprepared:
            yield (
                f"{UNDER_NEWS}note: a new worktree has no ignored files (.venv, .env); if the gate needs them, "
                "add `setup` or `copy` to [settings]"
            )

    def draw(self, running: Sequence[Running], progress: Progress) -> None:
        if not self.console.live:
            return
        size = (80, 24)
        with suppress(OSError):
            columns, lines = os.get_terminal_size()
            size = (columns or 80, lines or 24)
        rests = describe_rests(self.run.state, time.time(), time.localtime().tm_gmtoff)
        waits = [self.run.secrets.mask(rest_line(rest)) for rest in rests]
        self.console.draw(render_frame(running, waits, progress, size))

    def conclude(self, counted: Sequence[Row]) -> None:
        """Say the closing lines of a session that has stopped. `counted` are the top rows that it was to run."""
        self.tell([])
        summary = self.run.summarize()
        summary["summary"] = tally(counted, summary["status"])
        self.console.draw([])
        self.console.say(closing_lines(summary))
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self.report_to_actions()

    def report_to_actions(self) -> None:
        run = self.run
        described = run.describe()
        self.console.say(gate_annotations(described, lambda job: run.tail(run.state.results[job].node, job)))
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with suppress(OSError), open(path, "a", encoding="utf-8") as file:
                file.write(markdown_summary(described))


# ======================================================================================================================
# src/runner/question.py
#
# An ASK job: take the answer that stands for a question, or else write the question's file and wait.
# ======================================================================================================================

class Question(PlacedWork):
    def do(self) -> None:
        values = Placeholders(self.job, self.shop, self.worktrees_named_by(self.job, None))
        text, question = pose_question(values)
        self.end["question"] = question
        answer = self.job.asking.answer
        if answer and answer["question"] == question:
            self.take_answer(answer)
        else:
            self.ask(text, question)

    def ask(self, text: str, question: str) -> None:
        address, asking = self.job.address, self.job.asking
        path = self.run.ask(address)
        self.capture.feed(1, text.encode(errors="replace"))
        last_question = asking.earlier.question if asking.earlier else ""
        if last_question != question or not os.path.exists(path):
            self.run.store.hand_over(path, self.out_path)
        if asking.answer and asking.answer["question"] == last_question:
            self.run.store.note(f"{address} asks again: its question or its code changed after you answered")
        self.end.update(status=Status.WAITING, note=self.run.shown(path))
        self.shop.held.enter_context(self.held.pop_all())  # the person may look at the worktrees that it names

    def take_answer(self, answer: Event) -> None:
        self.capture.feed(1, answer["text"].encode(errors="replace"))
        if "sha" in answer:
            self.run.store.know(answer["sha"])
        name, exits = answer["name"], self.node.declared_in.exits
        if not name:
            self.end["note"] = answer["message"]
        elif name in exits:
            self.take_exit(exits[name])
        else:
            raise Refusal("", "reject")
        if has_passed(self.end):
            if self.node.fields:
                self.end["fields"] = parse_fields(answer["text"], self.node.fields)
            self.pass_on(self.job.given)


# ======================================================================================================================
# src/runner/rests.py
#
# Agents' rests, shared by all the runs of a repository through a file for each agent.
#
# A run's own journal is the truth for that run. These files only carry the news of a limit to the others.
# ======================================================================================================================

class SharedRests:
    def __init__(self, shop: Workshop, accounts: Collection[str]) -> None:
        self.secrets = shop.secrets
        self.files = {account: os.path.join(shop.shared_folder, "rests", digest(account)) for account in accounts}

    def publish(self, event: Event) -> bool:
        """Pass a `rest` event on. Returns whether it is news: that no run knew the agent to be resting."""
        path = self.files.get(event["agent"])
        if path is None:
            return True
        known_until: float = read_json_object(path).get("until", 0)
        if event["until"] > known_until:
            fields = {name: event[name] for name in Rest._fields} | {"note": self.secrets.mask(event["note"])}
            with suppress(OSError):  # the other runs then meet the limit for themselves
                replace_file(path, [encode_json(fields).encode()])
        return bool(known_until < event["time"])

    def take_up(self, state: State) -> None:
        for account, path in self.files.items():
            fields = read_json_object(path)
            known = state.rests.get(account)
            if fields.keys() == set(Rest._fields) and fields["until"] > max(state.time, known.until if known else 0):
                state.record("rest", agent=account, **fields)

    def end(self, account: str, state: State) -> None:
        """A person has asked for this agent by name, perhaps after buying more of it."""
        if account in self.files:
            discard(self.files[account])
        if account in state.rests:
            state.record("rest", agent=account, **Rest(state.time, state.time, 0, "")._asdict())


# ======================================================================================================================
# src/runner/side_commands.py
#
# The commands that are no node's own process: a `teardown`, and `notify`. They block, and a failure is only noted.
# ======================================================================================================================

TEARDOWN_SECONDS = 600.0  # for a node with no timeout of its own
NOTIFY_SECONDS = 30.0


def run_side_command(argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float, stopper: Stopper) -> str:
    """Returns what went wrong, if anything did."""
    ending = bytearray()

    def feed(stream: int, data: bytes) -> None:
        ending[:] = (ending + data)[-2000:]

    try:
        ended = run_process(Command(argv, dict(env), cwd, argv), os.devnull, feed, stopper=stopper, timeout=timeout)
    except (OSError, ValueError) as error:
        return f"cannot be started: {error}"
    if ended.timed_out:
        return f"timed out after {timeout:g}s"
    if ended.code and not ended.stopped:
        return ": ".join([f"failed with exit {ended.code}", *last_lines(edge_text(bytes(ending)), 1)])
    return ""


def tear_down(teardown: Event, store: StateFolder, checkout: str, stopper: Stopper) -> None:
    """Run a `teardown` as the journal has it, and then end whatever its node has left running."""
    own = teardown["own"]
    env = NODE_DEFAULTS | own_environment()
    cwd = teardown["cwd"] if os.path.isdir(teardown["cwd"]) else store.root
    with suppress(OSError):
        if os.path.isdir(own.get("GENG_SCRATCH", "")):
            prefix = os.path.relpath(store.root, checkout)
            env = worktree_environment(env, checkout, own["GENG_TREE"], prefix, own["GENG_SCRATCH"])
    variables = Variables(env | own | {"PWD": cwd}, {}, SHELL)
    with suppress(Refusal):
        variables.apply(teardown["env"])

    problem = run_side_command(teardown["argv"], variables.env, cwd, teardown["timeout"] or TEARDOWN_SECONDS, stopper)
    kill_trees(own["GENG_JOB"].__eq__)
    if problem:
        store.note(f"the teardown of {teardown['node']} {problem}")


def notify(shop: Workshop, event: str, message: str) -> None:
    argv = shop.setting_argv(shop.graph.settings.notify)
    if not argv:
        return
    env = shop.env | shop.run_variables() | {"GENG_JOB": f"{shop.token(0)}-notify-{time.time_ns()}"}
    env |= {"GENG_EVENT": event, "GENG_MESSAGE": shorten(printable(shop.secrets.mask(message)), 1000)}
    if problem := run_side_command(argv, env, shop.store.root, NOTIFY_SECONDS, Stopper()):
        shop.store.note(f"`notify` {problem}")


# ======================================================================================================================
# src/runner/steering.py
#
# What a run in progress does when a person answers a question, stops it, or has a message for an agent.
# ======================================================================================================================

def row_named(run: Run, address: str) -> Row:
    if address not in run.state.rows:
        choices = f"choose from {listing(run.state.rows)}"
        raise GengError(f"this run has no node `{address}`", suggest(address, run.state.rows, choices))
    return run.state.rows[address]


def check_is_agent(row: Row) -> None:
    if row.children:
        steps = [child.address for child in row.children]
        raise GengError(f"`{row.address}` is a group, and takes no message", f"name one of its steps: {listing(steps)}")
    if "paid" not in row.shape:
        raise GengError(f"`{row.address}` is no agent, and takes no message", "name a node that calls an agent")


def obey(request: Request, run: Run, schedule: Schedule, works: Collection[Work]) -> None:
    """Raises GengError for a request that cannot be met."""
    if request.verb == "stop" and not request.node:
        schedule.stop("interrupted", "interrupted: by `geng stop`")
        for work in works:
            work.stop(Cut.SIGNAL)
        return

    row = row_named(run, request.node)
    at_work = [work for work in works if (work.job.address + "/").startswith(row.address + "/")]
    if request.verb == "answer":
        take_answer(request, row, run, schedule)
    elif request.verb == "stop":
        stop_node(row, [work for work in at_work if work.job.takes_slot], run)
    else:
        tell_agent(request.message, row, at_work, run)


def take_answer(request: Request, row: Row, run: Run, schedule: Schedule) -> None:
    step = schedule.find_step(row.address)
    if not (step and step.waits and row.status is Status.WAITING and row.result):
        raise GengError(f"`{row.address}` is not waiting for an answer", f"see `{run.command('status')}`")
    if row.result.question != request.question:
        raise GengError(f"the question of `{row.address}` has changed", "read it again, and then answer")
    run.state.record("answer", **run.answer_fields(row, request.name, request.message))
    schedule.reopen(step)


def stop_node(row: Row, at_work: Collection[Work], run: Run) -> None:
    if not at_work:
        raise GengError(f"`{row.address}` is not running: it is {row.status}", f"see `{run.command('status')}`")
    for work in at_work:
        work.stop(Cut.SIGNAL)


def tell_agent(message: str, row: Row, at_work: Collection[Work], run: Run) -> None:
    """An agent that has yet to start gets the message with its prompt."""
    check_is_agent(row)
    if row.status in (*GREEN, Status.FAIL, Status.LIMIT):
        raise GengError(
            f"`{row.address}` has finished, and the run is still in progress",
            f"wait for it to end, or stop it with `{run.store.command('stop')}`; then the same message reworks it",
        )
    run.state.record("tell", node=row.address, message=message)
    for work in at_work:
        if work.job.task is Task.RUN:
            work.stop(Cut.MESSAGE)


# ======================================================================================================================
# src/runner/upkeep.py
#
# Keeping the files that people read in step with the journal: `out/`, `state.json`, and the journal on the disk.
# ======================================================================================================================

class Chore:
    """Something to do now and then, with a `pause` before each time. It gets at most 0.5% of the run's time."""

    def __init__(self, do: Callable[[], None], pause: float) -> None:
        self.do = do
        self.pause = pause
        self.due = time.monotonic() + pause

    def do_if_due(self) -> None:
        began = time.monotonic()
        if began >= self.due:
            self.do()
            fair_pause = min(200 * (time.monotonic() - began), 30)  # Ctrl-Z can stretch one
            self.due = began + max(fair_pause, self.pause)


def refresh_views(run: Run, events: Iterable[Event]) -> None:
    """Follow the events by which a node's output changes though no job of its has run."""
    for event in events:
        row = run.state.rows.get(event.get("node", ""))
        if row is None:
            continue
        if event["event"] == "mark" and event["status"] == Status.SKIP:
            run.hide_output(row.address)
        elif event["event"] == "reuse":
            show_standing_output(run, row.address)
        elif event["event"] == "open":  # its items may have changed places
            for child in flatten(row.children):
                if child.result and child.result.node != child.address:
                    discard(run.log(child.address))
                show_standing_output(run, child.address)


def show_standing_output(run: Run, address: str) -> None:
    row = run.state.rows[address]
    if not row.result or is_output_of(run.view(address), row.result):
        return
    if edge := run.edge(row.result):
        run.show_result(address, row.result)
        if "out" in row.shape and row.status is Status.OK:
            run.store.hand_over(row.shape["out"], edge)


def check_store_is_there(run: Run, address: str) -> None:
    if not os.path.exists(run.journal):
        problem = (
            f"`{address}` has deleted it, so this run's results are gone; isolate that node, or have it spare .geng"
        )
        raise FileNotFoundError(0, problem, run.store.shown)


# ======================================================================================================================
# src/runner/loop.py
#
# The runner's own thread: ask the schedule, journal, start the jobs, wait, and record how they end.
#
# It blocks on nothing but its inbox. Processes, git and the console all have other threads, so whatever hangs, the
# runner still keeps time and hears signals.
# ======================================================================================================================

TICK = 0.1  # seconds between looks at the clock, at other runs' locks, and for requests
HEARTBEAT_SECONDS = 10.0  # so much of a job's time can go uncounted if geng is killed
WORKS: dict[Task, type[Work]] = {
    Task.RUN: Attempt,
    Task.ASK: Question,
    Task.IDLE: Idling,
    Task.ADOPT: Adopting,
    Task.REFUSE: Refusing,
    Task.OPEN: Opening,
    Task.JOIN: Join,
    Task.MERGE: Merging,
    Task.HASH: Hashing,
}


class Runner:
    def __init__(
        self, run: Run, shop: Workshop, schedule: Schedule, narrator: Narrator, claims: Claims, rests: SharedRests
    ) -> None:
        self.run = run
        self.state = run.state
        self.shop = shop
        self.schedule = schedule
        self.narrator = narrator
        self.claims = claims
        self.rests = rests
        self.crew = Crew(shop.slots)
        self.interviewer = Interviewer(run, narrator.console, self.answered_at_terminal)

        self.works: dict[int, Work] = {}  # by job
        self.published = threading.Event()  # set once the branches are where the journal last put them
        self.published.set()
        self.teardowns: dict[int, Stopper] = {}  # those that are running, by their node's job
        self.signals: list[int] = []
        self.synced = self.stated = run.appended  # how many events were on the disk, and in `state.json`
        self.chores = [
            Chore(self.take_requests, TICK),
            Chore(self.sync, 0.25),
            Chore(self.write_state, 0.25),
            Chore(self.show_life, HEARTBEAT_SECONDS),
        ]
        if narrator.console.live:
            self.chores.append(Chore(self.draw, TICK))

    def drive(self) -> None:
        """Run until nothing is left to do. Whatever goes wrong, no process outlives this call."""
        heeded = [each for each in STOP_SIGNALS if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN]
        handlers = {number: signal.signal(number, self.on_signal) for number in heeded}
        try:
            self.advance()
            while self.crew.busy or not self.schedule.is_over or self.is_asking():
                self.wait()
                self.advance()
        except OutputLost as lost:
            raise lost.error from None
        finally:
            self.wind_down()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def is_asking(self) -> bool:
        return not self.schedule.stopped and (self.interviewer.is_asking or not self.crew.inbox.empty())

    def wait(self) -> None:
        until_wake = self.schedule.wake_at - time.time() if self.schedule.wake_at else TICK
        self.crew.receive(min(TICK, until_wake, self.watch_budgets()), self.set_time)
        self.set_time()
        for chore in self.chores:
            chore.do_if_due()

    def set_time(self) -> None:
        self.state.time = clock()

    def advance(self) -> None:
        """Start all that can start. Nothing is done or told before the journal has it."""
        self.set_time()
        self.rests.take_up(self.state)
        starting = []
        while job := self.schedule.next_job(self.claim):
            starting.append((job, self.claims.hand_over()))
        self.claims.end_pass()

        self.save()
        self.publish_branches()
        for job, locks in starting:
            self.start(job, locks)
        while self.schedule.unwanted:
            self.works[self.schedule.unwanted.pop()].stop(Cut.SIGNAL)
        self.tell_news()

    def save(self) -> None:
        events = list(self.state.unsaved)
        self.run.save()
        self.crew.acknowledge()
        refresh_views(self.run, events)
        for event in events:
            is_rest = event["event"] == "rest" and event["times"]
            if is_rest and self.rests.publish(event) and event["times"] == 1:
                self.notify("limit", f"{event['agent']} has met a limit: {event['note']}")

    # Jobs

    def claim(self, job: Job) -> bool:
        """A node that runs again first has its earlier service torn down."""
        earlier = [number for number, teardown in self.state.teardowns.items() if teardown["node"] == job.address]
        for number in earlier:
            self.start_teardown(number)
        return not earlier and self.claims.claim(job)

    def start(self, job: Job, locks: ExitStack) -> None:
        kind = Rejudging if job.call.reply else WORKS[job.task]
        work = self.works[job.number] = kind(job, self.shop, self)
        published = self.published

        def perform() -> None:
            with locks:
                if job.task in (Task.RUN, Task.ASK, Task.JOIN):  # it may use the branches of the nodes above
                    published.wait()
                work.perform()

        executor = self.crew.for_slots if job.takes_slot else self.crew.for_the_rest
        self.crew.send(executor, perform, partial(self.finish, work))

    def finish(self, work: Work) -> None:
        job = work.job
        del self.works[job.number]
        if job.takes_slot:
            check_store_is_there(self.run, job.address)
        if work.event == "end":
            self.state.record("end", **result_fields(self.result_of(work)))
        elif work.event:
            self.state.record(work.event, **work.end)
        if work.halt:
            self.schedule.stop(*work.halt)
        self.schedule.finish(job, work.inputs)

    def result_of(self, work: Work) -> Result:
        if work.cut is Cut.MESSAGE and not work.end.get("cut"):  # it ended just as the message came
            work.set_stopped()
        row = self.state.rows[work.job.address]
        began = row.opened if work.job.task is Task.JOIN else row.started
        is_from_this_session = began and began["job"] > self.state.jobs_before
        return read_result({**work.end, "started": began["time"] if began and is_from_this_session else 0.0})

    def record_soon(self, kind: str, **fields: Any) -> None:
        self.crew.inbox.put(partial(self.state.record, kind, **fields))

    def record_now(self, kind: str, **fields: Any) -> None:
        self.crew.ask(partial(self.state.record, kind, **fields))

    def publish_branches(self) -> None:
        commits, self.schedule.branches = self.schedule.branches, {}
        if not commits:
            return
        published = self.published = threading.Event()

        def publish() -> None:
            try:
                self.shop.store.notes += self.shop.branches.publish_many(commits)
            except GengError as error:
                why = f"error: a branch cannot be moved: {error.what}"
                self.crew.inbox.put(partial(self.schedule.stop, "error", why))
            finally:
                published.set()

        self.crew.send(self.crew.in_order, publish)

    def attempts(self) -> list[Attempt]:
        """The jobs whose own process is running."""
        return [work for work in self.works.values() if isinstance(work, Attempt) and work.watch and not work.ended_at]

    def watch_budgets(self) -> float:
        """Stop what is running once that has used a budget up. Returns how soon to look again."""
        budget, attempts = self.schedule.options.budget, self.attempts()
        in_flight = {
            "seconds": sum(time.monotonic() - work.since for work in attempts),
            "usd": sum(work.watch.usd for work in attempts if work.watch),
        }
        left = {unit: budget[unit] - self.state.spent[unit] - in_flight[unit] for unit in in_flight if unit in budget}
        for unit in left:
            if left[unit] <= 0 < in_flight[unit]:
                self.schedule.stop("budget", f"budget: {unit} = {budget[unit]:g} is used up")
                self.stop_all(attempts if unit == "usd" else self.works.values(), only_paid=unit == "usd")
        return max(left["seconds"] / len(attempts), 0.01) if attempts and "seconds" in left else TICK

    def stop_all(self, works: Iterable[Work], *, only_paid: bool = False) -> None:
        for work in works:
            if work.node.is_paid or not only_paid:
                work.stop(Cut.SIGNAL)

    # People

    def on_signal(self, number: int, _: object) -> None:
        self.signals.append(number)
        if number != signal.SIGINT and not self.shop.shutdown_at:
            self.shop.shutdown_at = time.monotonic()
            self.shop.shutdown.set()
        self.crew.inbox.put(self.heed_signals)

    def heed_signals(self) -> None:
        self.schedule.stop("interrupted", f"interrupted: {signal.Signals(self.signals[0]).name}")
        self.stop_all(self.works.values())
        if len(self.signals) > 1:
            self.kill_all()

    def kill_all(self) -> None:
        for stopper in [*(work.stopper for work in self.works.values()), *self.teardowns.values()]:
            stopper.kill()

    def take_requests(self) -> None:
        for request in take_requests(self.run):
            error = self.try_request(request)
            self.save()
            reply_to(request, error)

    def try_request(self, request: Request) -> GengError | None:
        try:
            obey(request, self.run, self.schedule, self.works.values())
        except GengError as error:
            return error
        if request.verb == "answer":
            self.interviewer.withdraw(request.node)
        return None

    def answered_at_terminal(self, address: str, job: int, name: str, message: str) -> None:
        """The interviewer's thread calls this."""

        def take() -> None:
            request = Request("answer", address, name, message, self.state.results[job].question)
            if error := self.try_request(request):
                self.narrator.console.say(str(error).split("\n"))

        self.crew.inbox.put(take)

    def tell_news(self) -> None:
        news, self.schedule.news = self.schedule.news, []
        self.narrator.tell(news)
        for each in news:
            if each.word == Status.WAITING and each.result:
                self.interviewer.add(each.address, each.result.job)
                self.notify("waiting", f"{each.address} asks you: {each.result.note}")
        for address in list(self.interviewer.questions):
            row = self.state.rows.get(address)
            if row is None or row.status is not Status.WAITING:
                self.interviewer.withdraw(address)

    def notify(self, event: str, message: str) -> None:
        if self.shop.graph.settings.notify:
            self.crew.send(self.crew.for_the_rest, partial(notify, self.shop, event, message))

    def draw(self) -> None:
        running = [running_line(work) for work in self.attempts()]
        self.narrator.draw(running, progress_of(self.schedule, {each.address: each.seconds for each in running}))

    # The disk

    def sync(self) -> None:
        """Events reach the disk in groups, and nothing waits for that."""
        if self.run.appended != self.synced:
            self.synced = self.run.appended
            self.crew.send(self.crew.for_the_rest, self.run.sync)

    def write_state(self) -> None:
        if self.run.appended != self.stated and self.state.has_worked:
            self.stated = self.run.appended
            self.run.write_state()

    def show_life(self) -> None:
        for work in self.attempts()[:1]:
            self.state.record("alive", node=work.job.address)

    # The end

    def start_teardown(self, job: int) -> None:
        if job in self.teardowns:
            return
        stopper = self.teardowns[job] = Stopper()
        teardown: Event = self.state.teardowns[job]

        def then() -> None:
            del self.teardowns[job]
            if service := self.shop.services.pop(job, None):
                self.crew.send(self.crew.for_the_rest, service.held.close)
            if not stopper.requested:
                self.state.record("teardown", of=job)

        checkout = self.shop.run_variables()["GENG_TREE"]
        self.crew.send(self.crew.for_the_rest, partial(tear_down, teardown, self.shop.store, checkout, stopper), then)

    def wind_down(self) -> None:
        """After an error, the jobs that are still running are killed, and their ends are recorded if they can be."""
        self.interviewer.close()
        self.stop_all(self.works.values())
        self.kill_all()
        self.drain()
        for job in sorted(self.state.teardowns, reverse=True):
            if len(self.signals) < 2:
                self.start_teardown(job)
                self.drain()
        if self.state.has_worked:
            kill_trees(lambda token: token.startswith(f"geng-{self.run.id}-") and not token.endswith("-git"))
        for service in self.shop.services.values():
            service.held.close()
        self.crew.dismiss()

    def drain(self) -> None:
        while self.crew.busy:
            with suppress(Exception):  # the first error is the one to tell
                self.crew.receive(TICK, self.set_time)
            with suppress(OSError):
                self.run.save()
            self.crew.acknowledge()


def running_line(work: Attempt) -> Running:
    watch = work.watch
    recent: Sequence[str] = last_lines(work.capture.recent.decode(errors="replace"), 1)
    line = (watch and watch.activity) or "".join(recent)
    return Running(work.job.address, time.monotonic() - work.since, work.job.round, line, watch.usd if watch else 0.0)


# ======================================================================================================================
# src/runner/recovery.py
#
# What happened while geng was not running: a crash, lost files and commits, and commits by hand.
# ======================================================================================================================

def clean_up_after(store: Store, run_id: str, repo: Repo | None) -> None:
    """Stop whatever a killed runner left behind, so that no node runs beside its new copy."""
    run = None
    with suppress(GengError):  # its journal is damaged, but its processes can still be found
        run = Run(store, run_id)
    if run and run.status == "running" and run.state.session["pid"] != os.getpid():
        return  # this folder is a copy, and the run goes on in the original
    if run and repo and repo.git("ls-files", "--", run.journal):
        return  # it came with the repository, and must not get a command run

    stop_processes(run.state if run else State(), run_id, store.root)
    if run:
        run_teardowns(run, repo)
    if repo:
        Branches(repo, store.name).clear_stale_locks()
        Pool(repo, PoolSettings(), store.path("saved"), store.note).rescue_run(run_id)


def stop_processes(state: State, run_id: str, root: str) -> None:
    """A service is spared, since its `teardown` is to end it."""
    starts = [row.started for row in state.rows.values() if row.started]
    services = {teardown["own"]["GENG_JOB"] for teardown in state.teardowns.values()}
    living = [start for start in starts if is_still_alive(start)]
    if not_to_be_asked := [start["pid"] for start in living if start.get("stop_signal") == "KILL"]:
        kill_trees(lambda token: False, not_to_be_asked)
    leaders = [start["pid"] for start in living]
    kill_trees(lambda token: token.startswith(f"geng-{run_id}-") and token not in services, leaders, grace=1.0)
    for start in starts:
        if start.get("stop"):
            run_stop_command(start["stop"], root)


def is_still_alive(start: Event) -> bool:
    return bool(start.get("birth")) and birth(start["pid"]) == start["birth"]


def run_teardowns(run: Run, repo: Repo | None) -> None:
    """The events keep the journal's last time, at which the killed jobs are taken to have ended."""
    try:
        for job, teardown in sorted(run.state.teardowns.items(), reverse=True):
            tear_down(teardown, run.store, repo.top if repo else run.store.root, Stopper())
            run.state.record("teardown", of=job)
            run.save()
    finally:
        run.close()


def count_killed_calls(run: Run, graph: Graph) -> None:
    """What a killed job has spent stays spent, and its conversation can go on."""
    agents = {name: agent for node in graph.walk() for name, agent in node.declared_in.agents.items()}
    for row in run.state.rows.values():
        start = row.started
        if not start or start.get("answered"):
            continue
        job = start["job"]
        out_path = run.file(start["node"], job)
        report = recover_call(
            agents.get(start.get("agent", "")), out_path, run.usage(job), run.live(job), start.get("total", {})
        )
        found = {"usage": report.usage, "total": report.total, "session": report.session}
        if known := {name: value for name, value in found.items() if value}:
            run.state.record("alive", node=row.address, **known)


def lost_commits(state: State, repo: Repo | None) -> list[str]:
    """The commits that a run's results stand on, and that git no longer has."""
    commits = {merge.commit for merge in state.merges.values()}
    for row in state.rows.values():
        commits.update(commit for sent in row.sent for commit, _ in sent["start"])
        for result in filter(None, (row.result, row.last_pass, *row.replies.values())):
            commits.update((result.commit, result.left, *result.before_trial[:1]))
    commits.discard("")
    return sorted(commits - repo.existing(commits) if repo else commits)


def adopt_commits(run: Run, branches: Branches, *, is_rehearsal: bool) -> None:
    """Make each commit that a person has put on one of the run's branches part of the run, or refuse it."""
    state, repo = run.state, branches.repo
    tips = branches.read()
    for address in list(state.rows):
        head, published = tips.get(branch_name(run.store.name, address), ("", ""))
        if not head or not published or head == published or head in state.manual:
            continue
        placement = place_commit(state, address, head, published, repo.is_ancestor)
        if placement.refusal:
            if not is_rehearsal:
                run.store.notes += branches.publish(address, published)
            raise placement.refusal
        for kind, fields in placement.events:
            state.record(kind, **fields)
        run.store.note(placement.note)


def drop_unused_commits(run: Run, repo: Repo) -> None:
    """At a green end: say which of a person's commits the result is without, as after a node has started over."""
    results = [row.result.commit for row in result_rows(run.state, True) if row.result]
    for commit in repo.existing(run.state.manual):
        if not any(repo.is_ancestor(commit, result) for result in results):
            run.state.record("drop", commit=commit)
            saved_as = repo.keep("by-hand", commit)
            run.store.note(f"your commit {commit[:10]} is not in the result; it is saved as {saved_as}")


def take_over_from(store: Store, earlier: Run, repo: Repo | None) -> None:
    """Another run is about to get the usual branches, so a green result that nothing else holds gets one of its own."""
    if repo is None or earlier.status != "ok":
        return
    branches = Branches(repo, store.name)
    kept = {}
    for row in result_rows(earlier.state, True):
        commit = row.result.commit if row.result and not row.result.bare else ""
        if repo.existing([commit]) and not repo.is_ancestor(commit, "HEAD"):
            kept[row.address] = branches.keep_result(earlier.id, row.address, commit)
            store.note(f"the result of the run {earlier.id} stays on the branch {kept[row.address]}")
    store.note_kept(earlier.id, kept)


# ======================================================================================================================
# src/runner/rehearsal.py
#
# A dry run: take every job as passing, and tell what it would run, where and why. Nothing is started or written.
# ======================================================================================================================

VERBS = {Task.RUN: "run", Task.ASK: "ask", Task.IDLE: "idle"}
MADE_UP_VALUES = {"bool": True, "number": 1, "text": "text", "list": ["item"]}


class Rehearsal:
    """It is also the `Facts` of the dry run, in which results that do not exist yet have made-up words for values."""

    def __init__(self, run: Run, shop: Workshop) -> None:
        self.run = run
        self.shop = shop
        self.constants = shop.constants
        self.no_file = shop.no_file
        self.branch = shop.branch
        self.ending = shop.ending

    def is_real(self, result: Result) -> bool:
        return result.job <= self.run.state.jobs_before

    def text(self, result: Result) -> str:
        if not self.is_real(result):
            return "output_of_" + re.sub(r"\W", "_", result.node)
        paths = (self.path(result), self.run.view(result.node))
        return edge_text(read_bytes(next((path for path in paths if is_output_of(path, result)), os.devnull)))

    def path(self, result: Result) -> str:
        return self.run.file(result.node, result.job)

    def rehearse(self, schedule: Schedule) -> Iterator[str]:
        while True:
            job = schedule.next_job()
            for news in schedule.news:
                if news.word not in ("ok", "start") and (not news.result or self.is_real(news.result)):
                    yield announce(news, self.run.log)
            schedule.news.clear()
            if job is None and not schedule.wake_at:
                return
            if job is None:
                self.run.state.time = schedule.wake_at
                continue
            yield from self.preview(job)
            schedule.finish(job, self.shop.store.hash_inputs(job.node.inputs) if job.task is Task.HASH else None)

    def preview(self, job: Job) -> Iterator[str]:
        state = self.run.state
        if job.task in VERBS:
            why = f"  because {job.why}" if state.jobs_before and job.task is not Task.IDLE else ""
            yield f"  {VERBS[job.task]:<4} {job.address}{why}"
        values = Placeholders(job, self, {name: f"worktree_of_{name}" for name in job.needs})
        try:
            if job.task is Task.OPEN:
                state.record("open", **open_fields(values))
                return
            if job.task is Task.REFUSE:
                raise Refusal(job.refusal["note"])
            if job.task is Task.RUN:
                yield from self.command_lines(values)
        except Refusal as refusal:
            yield f"       it would fail: {refusal.note}"
        if job.task is Task.MERGE:
            state.record("merge", **self.made_up_merge(job))
        elif job.task is not Task.HASH:
            state.record("end", **made_up_end(job))

    def command_lines(self, values: Placeholders) -> Iterator[str]:
        job = values.job
        if job.call.reply:
            yield "       its agent has answered already, and would not be called again"
            return
        cwd = os.path.normpath(os.path.join(self.shop.store.root, job.node.cwd))
        env = self.shop.env | self.shop.job_variables(job) | {"GENG_PORT": "0", "GENG_SCRATCH": "scratch"}
        command = build_command(values, env, cwd, SHELL, AgentCall())
        if job.node.carries_code:
            inside = os.path.normpath(self.shop.repo.prefix + job.node.cwd)
            yield f"       in {inside} (worktree, {self.branch(job.address)})"
        else:
            yield f"       in {cwd}"
        yield f"       $ {quote_words(command.shown)}"
        if command.stdin is not None:
            yield f"       stdin: {command.stdin[:300]}{'...' if len(command.stdin) > 300 else ''}"

    def made_up_merge(self, job: Job) -> dict[str, Any]:
        commit = tree = f"merge_of_job_{job.number}"
        if len(job.merge) == 1 and self.shop.repo.existing(job.merge):
            commit = job.merge[0]
            tree = self.shop.repo.tree_of(commit)
        return {"inputs": job.merge, "commit": commit, "tree": tree}


def made_up_fields(node: Node) -> dict[str, Any]:
    return {name: MADE_UP_VALUES[kind] if isinstance(kind, str) else kind[0] for name, kind in node.fields.items()}


def made_up_end(job: Job) -> dict[str, Any]:
    code = job.joining.code if job.task is Task.JOIN else job.given
    if job.task is Task.RUN and job.node.role is Role.WRITER and not job.node.gate:
        code = Code(f"commit_of_job_{job.number}", f"tree_of_job_{job.number}", code.base)
    end = opening_fields(job) | code_fields(code)
    if job.task is Task.IDLE:
        return end | {"status": Status.IDLE}
    changed = job.task is Task.ADOPT or code.work != job.given.work
    return end | {"changed": changed, "sha": f"output_of_job_{job.number}", "fields": made_up_fields(job.node)}


# ======================================================================================================================
# src/runner/session.py
#
# One `geng run`: from the spec and the command line, through the runner, to the closing lines.
# ======================================================================================================================

EXIT_CODES = {"ok": 0, "partial": 0, "waiting": 75, "goal_changed": 75}


class Session:
    def __init__(self, wishes: Wishes, ground: Groundwork) -> None:
        self.wishes = wishes
        self.ground = ground
        self.run = ground.run
        self.state = ground.run.state
        self.store = ground.store
        self.graph = ground.graph
        self.repo = ground.repo
        self.has_worktrees = any(node.carries_code for node in self.graph.walk())

        slots = min(wishes.jobs or self.graph.settings.max_parallel, slot_limit())
        self.shop = Workshop(self.run, self.graph, self.repo, self.run.secrets, slots)
        outs = [os.path.join(self.store.root, node.out) for node in self.graph.walk() if node.out]
        self.shop.unwatch([*ground.files.read, *outs])
        self.consoles = set((self.state.stop or {}).get("consoles", ()))  # files that geng's own output has gone to
        self.shop.unwatched |= self.consoles

        paid = [node for node in self.graph.walk() if node.is_paid]
        self.agents = {name: node.declared_in.agents[name] for node in paid for name in agents_of(node, ground.swaps)}
        self.rests = SharedRests(
            self.shop, {account_of(node, name) for node in paid for name in agents_of(node, ground.swaps)}
        )

    def rehearse(self) -> int:
        self.begin(is_rehearsal=True)
        lines = [*self.first_lines(), "dry run: nothing is started or written"]
        lines += Rehearsal(self.run, self.shop).rehearse(self.schedule(budget={}))
        print_lines(map(self.run.secrets.mask, [*(f"note: {note}" for note in self.store.notes), *lines]))
        return 0

    def perform(self) -> int:
        run = self.run
        claims = Claims(self.shop, shared_slots())
        if self.repo and self.has_worktrees:
            self.shop.branches.claim()
            self.shop.held.callback(self.shop.branches.release)
        with self.shop.held:
            self.take_over()
            self.begin(is_rehearsal=False)
            restore_outs(run)  # those that the spec has gained
            run.save()
            os.makedirs(os.path.dirname(run.usage(0)), exist_ok=True)

            schedule = self.schedule(self.budget())
            console = Console(run.secrets)
            console.say(self.first_lines())
            narrator = Narrator(run, console, Counter(step.node.wave for step in schedule.top.steps), self.shop.slots)
            runner = Runner(run, self.shop, schedule, narrator, claims, self.rests)
            runner.drive()
            reason = self.stop(schedule)
            narrator.tell(schedule.news)
            self.notify_end(reason)
            narrator.conclude([step.row for step in schedule.top.steps])
        if reason == "interrupted":
            return 128 + (runner.signals[0] if runner.signals else signal.SIGINT)
        return EXIT_CODES.get(reason, 1)

    # The beginning

    def take_over(self) -> None:
        """Make the views and the branches this run's."""
        store, run = self.store, self.run
        if self.repo:
            self.repo.env["GENG_JOB"] = f"geng-{run.id}-git"
            store.hide_from_git(self.repo)
        earlier_id = store.run_named_in("latest")
        if earlier_id not in ("", run.id):
            with suppress(GengError):  # a damaged run must not keep a new one from starting
                self.leave_earlier(Run(store, earlier_id))
        store.note_running(run.id)
        run.take_views()
        restore_views(run)
        restore_outs(run)  # before the checkout is compared

    def leave_earlier(self, earlier: Run) -> None:
        header = earlier.state.header
        is_unfinished = header and earlier.status not in ("ok", "partial", "failed")
        if is_unfinished and not self.state.header and header["spec"] == os.path.basename(self.store.spec):
            resume = self.store.command("run", "--resume", "--run", earlier.id)
            self.store.note(
                f"this is a new run; the latest one is unfinished ({earlier.status}), and `{resume}` goes on with it"
            )
        if header:
            take_over_from(self.store, earlier, self.repo)

    def begin(self, *, is_rehearsal: bool) -> None:
        """Record the start of the session, and whatever has changed since the last one."""
        state = self.state
        count_killed_calls(self.run, self.graph)
        without_output = lost_outputs(self.run)
        lost = lost_commits(state, self.repo)
        without_commit = [row.address for row in state.rows.values() if row.result and row.result.commit in lost]

        state.time = clock()
        if not state.header:
            spec = os.path.basename(self.store.spec)
            state.record("run", format=FORMAT, run=self.run.id, spec=spec, name=self.store.name, geng=__version__)
        state.record("begin", **self.begin_fields(), lost=lost)
        self.shop.base = state.bases[0] if state.bases else ""

        self.void([*without_output, *without_commit], "lost")
        if self.repo and self.has_worktrees and state.results:
            adopt_commits(self.run, self.shop.branches, is_rehearsal=is_rehearsal)
        if state.results:
            self.void([] if self.wishes.resume else self.ground.only, "again")
            self.void(self.ground.redo, "redo")
        if not is_rehearsal:
            for name in self.wishes.swaps.values():
                self.rests.end(name, state)

    def void(self, addresses: list[str], why: str) -> None:
        for address in dict.fromkeys(addresses):
            if address in self.state.rows:
                self.state.record("void", node=address, why=why)

    def begin_fields(self) -> dict[str, Any]:
        state, ground = self.state, self.ground
        fields = {
            "format": FORMAT,
            "pid": os.getpid(),
            "birth": birth(os.getpid()),
            "version": ground.files.version,
            "vars": ground.vars,
            "goal": self.graph.vars.get("goal", ""),
            "minutes": ground.minutes,
            "seconds": self.graph.budget.seconds,
            "swaps": ground.swaps,
            "conversations": {name: open_words(agent) for name, agent in self.agents.items() if open_words(agent)},
            "checkout": state.checkout and self.shop.fingerprint(),
            **ground.base,
        }
        if ground.files.version != state.session.get("version"):
            fields["nodes"] = outline(self.graph)
        base = ground.base.get("base")
        if self.has_worktrees and state.bases and base and base != state.bases[-1]:
            self.store.note(f"the base has moved to {base[:10]}; gates judge the work merged with it")
        return fields

    def budget(self) -> dict[str, float]:
        minutes = self.ground.minutes
        flags = {"seconds": minutes and minutes * 60, "usd": self.wishes.max_usd, "tokens": self.wishes.max_tokens}
        return self.graph.budget.given | {unit: limit for unit, limit in flags.items() if limit}

    def schedule(self, budget: dict[str, float]) -> Schedule:
        graph = self.graph
        options = Options(
            slots=self.shop.slots,
            waves=(self.wishes.schedule or graph.settings.schedule) == "waves",
            budget=budget,
            only=reach(self.ground.only, lambda name: graph.nodes[name].needs),
            durations=self.store.durations().get(os.path.basename(self.store.spec), {}),
            swaps=self.ground.swaps,
            setup=self.shop.setup_recipe(),
            until=self.wishes.until,
        )
        return Schedule(graph, self.state, options)

    def first_lines(self) -> Iterator[str]:
        """What to know before anything starts."""
        while self.store.notes:
            yield f"note: {self.store.notes.popleft()}"
        for warning in self.graph.warnings:
            yield f"warning: {warning}"
        if self.wishes.resume and self.ground.is_new:
            yield "note: there is no run to resume, so this is a new one"
        for unit, path in (("usd", "usd"), ("tokens", "output_tokens")):
            blind = sorted(name for name, agent in self.agents.items() if path not in agent.paths.given)
            if blind and unit in self.budget():
                why = f"no `reply.{path}` is declared"
                yield f"note: the {unit} budget cannot count {listing(blind)}, unless they write $GENG_USAGE: {why}"
        if self.repo and self.has_worktrees:
            entries = self.repo.git("status", "--porcelain", "-z", "--no-renames").split("\0")[:-1]
            if edits := sorted({entry[3:] for entry in entries} - self.shop.unwatched):
                yield f"note: nodes in worktrees will not see your uncommitted changes to {listing(edits, 3)}"

    # The end

    def stop(self, schedule: Schedule) -> str:
        """Record how the session ends, and return the reason."""
        run, state = self.run, self.state
        state.time = clock()
        reason, why = schedule.ending()
        if reason == "goal_changed":
            why += self.take_new_goal(schedule)
        if self.repo and reason == "ok":
            drop_unused_commits(run, self.repo)
        fields: dict[str, Any] = {"reason": reason, "why": why, "shrunk_tests": self.find_shrunk_tests(reason == "ok")}
        if state.checkout:
            fields["checkout"] = self.shop.fingerprint()
            fields["consoles"] = sorted(self.consoles | console_files(self.repo, self.store.root))
        state.record("stop", **fields)

        refresh_views(run, state.unsaved)
        run.save()
        if state.time - state.session["time"] > 1:
            run.sync()
        run.write_state()
        if state.has_worked:
            run.write_durations()
        if not state.teardowns:
            self.store.note_running("")
        return reason

    def take_new_goal(self, schedule: Schedule) -> Iterator[str]:
        for step in schedule.top.steps:
            if step.sequel and step.sequel.then is Then.NEW_GOAL and step.result:
                self.state.record("goal", goal=step.result.goal, job=step.result.job)
                yield "the new goal: " + shorten(step.result.goal, 200)

    def find_shrunk_tests(self, is_green: bool) -> dict[str, list[str]]:
        results = [row.result for row in result_rows(self.state, is_green) if row.result and not row.result.bare]
        return {result.commit: shrunk_tests(self.shop.repo, result.base, result.commit)[:200] for result in results}

    def notify_end(self, reason: str) -> None:
        if self.graph.settings.notify:
            summary = self.run.summarize()
            lines = [f"{summary['spec']}: {reason}", *summary["why"][:1], *list(closing_lines(summary))[-1:]]
            notify(self.shop, "ended", "; ".join(lines))


# ======================================================================================================================
# src/cli/clean.py
#
# `geng clean`.
# ======================================================================================================================

def command_clean(args: argparse.Namespace, store: Store) -> int:
    repo = Repo.around(store.root)
    has_state = os.path.isdir(store.home)
    if has_state and (killed_run := store.lock()):
        clean_up_after(store, killed_run, repo)
        store.note_running("")

    trees = clean_pools(repo, store.home, store.path("saved"), store.note)
    if not has_state and not trees:
        print_lines(["nothing to clean" if os.path.exists(store.spec) else f"nothing to clean: no {store.spec}"])
        return 0
    old_runs = [run_id for run_id in list(store.run_ids())[1:] if run_id != store.run_named_in("latest")]
    for run_id in old_runs:
        for question in Path(store.path("runs", run_id, "ask")).glob("*"):
            store.retire(str(question))
        remove_tree(store.path("runs", run_id))

    lines = [f"removed {trees} worktree(s) and {len(old_runs)} old run(s)"]
    lines += [f"note: {note}" for note in store.notes]
    if kept := drop_saved_refs(repo) if repo else []:
        lines.append(f"kept {len(kept)} commit(s) that no branch holds: {listing(kept, 5)}")
        lines.append("list them with `git for-each-ref refs/geng/saved`")
    print_lines(lines)
    return 0


# ======================================================================================================================
# src/cli/run.py
#
# `geng run` and `geng plan`.
# ======================================================================================================================

def given_vars(args: argparse.Namespace) -> dict[str, str]:
    variables = {}
    for pair in args.var:
        if not re.match(NAME + "=", pair):
            raise GengError(f"--var: `{pair}` is not NAME=VALUE", "write it as in --var ticket=ABC-1")
        name, _, value = pair.partition("=")
        variables[name] = value
    if args.goal is not None:
        variables["goal"] = args.goal
    return variables


def given_swaps(args: argparse.Namespace) -> dict[str, str]:
    swaps = {}
    for text in args.agent:
        if not re.fullmatch(f"({NAME}=)?{NAME}", text):
            raise GengError(
                f"--agent: `{text}` is not NEW or OLD=NEW", "name agents of the spec, as in --agent first=second"
            )
        old, _, new = text.rpartition("=")
        swaps[old] = new
    return swaps


def command_run(args: argparse.Namespace, store: Store) -> int:
    flags = {name: value for name, value in vars(args).items() if name in Wishes._fields and value is not None}
    wishes = Wishes(**flags, vars=given_vars(args), swaps=given_swaps(args))
    if args.dry_run:
        return Session(wishes, lay_groundwork(store, wishes, run_to_go_on_with(store, wishes))).rehearse()
    return perform_run(store, wishes)


def run_to_go_on_with(store: Store, wishes: Wishes) -> str:
    if wishes.run is not None:
        return store.find(wishes.run)
    return next(store.run_ids(), "") if wishes.goes_on else ""


def perform_run(store: Store, wishes: Wishes) -> int:
    """A new run has its spec checked before the lock is taken, so that a bad one leaves nothing behind."""
    ground = None if run_to_go_on_with(store, wishes) else lay_groundwork(store, wishes, "")
    if killed_run := store.lock():
        clean_up_after(store, killed_run, Repo.around(store.root))
    ground = ground or lay_groundwork(store, wishes, run_to_go_on_with(store, wishes))
    try:
        return Session(wishes, ground).perform()
    finally:
        ground.run.close()


def command_plan(args: argparse.Namespace, store: Store) -> int:
    graph = load_spec(store.spec, given_vars(args))
    print_lines([*render_plan(graph), *(f"warning: {warning}" for warning in graph.warnings)])
    return 0


# ======================================================================================================================
# src/cli/status.py
#
# `geng status` and `geng logs`. They only read, so they work while a run is in progress.
# ======================================================================================================================

MAY_RUN_YET = (Status.RUNNING, Status.PENDING, Status.RESTING, Status.FAIL)


def command_status(args: argparse.Namespace, store: Store) -> int:
    if args.all:
        runs = [Run(store, run_id).summarize() for run_id in store.run_ids()]
        print_lines([encode_json(runs)] if args.json else render_run_list(runs))
        return 0
    run = store.open(args.run).describe()
    if args.json:
        emit(encode_json(run) + "\n")
    else:
        print_lines(render_status(run, render_timeline(run) if args.timeline else align(node_table(run["nodes"]))))
    return 0


def command_logs(args: argparse.Namespace, store: Store) -> int:
    run = store.open(args.run)
    address = node_list("logs", args.node, run.state.rows)[0]
    printer = LogPrinter(address)
    first = args.attempt or (1 if args.all else max(len(attempts_of(run.state.rows[address])), 1))
    while row := run.state.rows.get(address):
        is_live = args.follow and run.status == "running"
        attempts = attempts_of(row)
        if not (attempts or is_live) or (args.attempt or 0) > len(attempts):
            raise no_such_attempt(run, row)
        for number, (node, job) in list(enumerate(attempts, 1))[first - 1 : args.attempt]:
            printer.print_job(run, number, node, job)
        if not is_live or row.status not in MAY_RUN_YET or args.attempt:
            break
        time.sleep(0.1)
        if run.has_grown():
            run = Run(store, run.id)
    return 0


def attempts_of(row: Row) -> list[tuple[str, int]]:
    """Each job of a row, with the address that it had at the time."""
    attempts = [(result.node, result.job) for result in row.jobs]
    if row.started:
        attempts.append((row.started["node"], row.started["job"]))
    return attempts


def no_such_attempt(run: Run, row: Row) -> GengError:
    problem = f"`{row.address}` has had {len(attempts_of(row))} attempt(s) in this run, and is {row.status}"
    if row.children:
        return GengError(problem, f"name one of its steps: {listing(child.address for child in row.children)}")
    return GengError(problem, f"see `{run.command('status')}`")


class LogPrinter:
    """Prints a node's jobs, each time from where it had got to."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.begun: set[int] = set()
        self.ended: set[int] = set()
        self.printed = Counter[str]()  # bytes, by file

    def print_job(self, run: Run, number: int, node: str, job: int) -> None:
        if job in self.ended:
            return
        if job not in self.begun:
            self.begun.add(job)
            print_lines([f"--- {self.address}, attempt {number} ---"])

        result = run.state.results.get(job)
        out_path = run.file(node, job)
        self.print_file(activity_file(out_path), result)
        if result or not streams_records(run, self.address):  # records give way to the reply's text
            self.print_file(out_path, result)
        self.print_file(run.file(node, job, "err"), result)
        if result:
            self.ended.add(job)
            print_lines([f"--- {result.status}, {exit_label(result)} {result.note}".rstrip() + " ---"])
        sys.stdout.flush()

    def print_file(self, path: str, result: Result | None) -> None:
        """While a job runs, only whole lines are printed."""
        with suppress(FileNotFoundError), open(shown_file(path), "rb") as file:
            file.seek(self.printed[path])
            while data := file.readline(CHUNK):
                is_unended = len(data) < CHUNK and not data.endswith(b"\n")
                if is_unended and not result:
                    break
                self.printed[path] += len(data)
                last_rewrite = data[data.rfind(b"\r", 0, len(data.rstrip(b"\r\n"))) + 1 :]
                sys.stdout.write(printable(last_rewrite.decode(errors="replace")) + ("\n" if is_unended else ""))


def streams_records(run: Run, address: str) -> bool:
    started = run.state.rows[address].started
    return bool(started and started.get("records"))


# ======================================================================================================================
# src/cli/steer.py
#
# `geng approve`, `reject`, `stop` and `tell`.
#
# A run in progress gets a request. Otherwise the command takes the lock, and writes to the journal itself.
# ======================================================================================================================

STARTUP_SECONDS = 5.0  # in which a runner that has the lock must have begun or ended


def refuse_own_processes(what: str) -> None:
    if "GENG_RUN" in os.environ or "GENG_JOB" in os.environ:
        raise GengError(f"a process that geng started may not {what}", "do it from your own terminal")


def deliver(store: Store, run_id: str | None, request_for: Callable[[Run], Request]) -> tuple[Request, Run | None]:
    """Send a request to the run in progress. If there is none, take the lock, and return the run to write to."""
    wanted = store.find(run_id)
    deadline = time.monotonic() + STARTUP_SECONDS
    while not store.take_lock():
        run = store.in_progress()
        if run and (run_id is None or run.id == wanted):
            request = request_for(run)
            if send_request(run, request):
                return request, None
        elif run or time.monotonic() > deadline:
            store.lock()
        time.sleep(0.05)
    run = store.open(run_id, Secrets(find_secrets(os.environ)))
    run.state.time = clock() if run.state.stop else run.state.time  # a killed job ends when it was last heard from
    return request_for(run), run


def conclude_steering(args: argparse.Namespace, store: Store, run: Run | None, line: str) -> int:
    if run is None:
        print_lines([f"{line}; the run goes on"])
        return 0
    run.save()
    run.sync()
    run.close()
    if not args.resume:
        print_lines([line, f"next: {run.command('run', '--resume')}"])
        return 0
    print_lines([line])
    return perform_run(store, Wishes(resume=True, run=run.id))


def question_meant(run: Run, address: str | None) -> Row:
    waiting = {row.address: row for row in waiting_rows(run.state)}
    choices = [address] if address else [row.address for row in open_questions(run.state)] or list(waiting)
    if len(choices) == 1 and choices[0] in waiting:
        return waiting[choices[0]]
    hint = f"name one of {listing(waiting)}" if waiting else f"see `{run.command('status')}`"
    if address:
        raise GengError(f"`{address}` is not waiting for an answer", hint)
    raise GengError(f"{'several nodes are' if choices else 'no node is'} waiting for an answer", hint)


def command_answer(args: argparse.Namespace, store: Store) -> int:
    refuse_own_processes("answer a question")
    name = getattr(args, "exit_name", "")

    def request_for(run: Run) -> Request:
        row = question_meant(run, args.node)
        exits = row.shape.get("exits", {})
        if name not in ("", "reject", *exits):
            raise GengError(f"--as: unknown exit name `{name}`", suggest(name, exits, "give it a code in [exits]"))
        return Request("answer", row.address, name, args.message, row.result.question if row.result else "")

    request, run = deliver(store, args.run, request_for)
    if run:
        run.state.record("answer", **run.answer_fields(run.state.rows[request.node], name, args.message))
    return conclude_steering(args, store, run, f"{'rejected' if name else 'approved'} {request.node}")


def command_stop(args: argparse.Namespace, store: Store) -> int:
    refuse_own_processes("stop a run")
    _, run = deliver(store, None, lambda run: Request("stop", args.node or ""))
    if run:
        raise GengError(f"no run of {store.spec} is in progress", f"see `{store.command('status')}`")
    print_lines([f"stopping {args.node or 'the run'}", f"next: {store.command('run', '--resume')}  # to go on"])
    return 0


def command_tell(args: argparse.Namespace, store: Store) -> int:
    refuse_own_processes("steer an agent")
    if not args.message.strip():
        raise GengError("the message is empty", "give one with -m TEXT")
    _, run = deliver(store, args.run, lambda run: Request("tell", args.node, message=args.message))
    if run:
        row = row_named(run, args.node)
        check_is_agent(row)
        has_had_its_say = row.result is not None and not row.result.cut
        if has_had_its_say:
            for kind, fields in rework_events(run.state, row.address, args.message):
                run.state.record(kind, **fields)
        else:
            run.state.record("tell", node=row.address, message=args.message)
    return conclude_steering(args, store, run, f"told {args.node}")


# ======================================================================================================================
# src/cli/arguments.py
#
# The runner's commands, and their options.
# ======================================================================================================================

class Option(NamedTuple):
    flags: tuple[str, ...]
    settings: dict[str, Any]


class Verb(NamedTuple):
    function: Callable[[argparse.Namespace, Store], int]
    summary: str
    options: Sequence[Option] = ()
    node: str = ""  # the help for its NODE, if it takes one
    needs_node: bool = False


def option(*flags: str, **settings: Any) -> Option:
    return Option(flags, settings)


def switch(flag: str, text: str) -> Option:
    return option(flag, action="store_true", help=text)


def number_option(*flags: str, kind: type[float], text: str, metavar: str = "N") -> Option:
    def positive(word: str) -> float:
        with suppress(ValueError):
            if 0 < kind(word) < 1e12:
                return kind(word)
        raise argparse.ArgumentTypeError(f"`{word}` is not a {'whole number' if kind is int else 'number'} above 0")

    return option(*flags, metavar=metavar, type=positive, help=text)


VAR_OPTIONS = [
    option("--goal", metavar="TEXT", help="set {goal}"),
    option("--var", metavar="NAME=VALUE", action="append", default=[], help="set a var"),
]
RUN_OPTION = option("--run", metavar="ID", help="an earlier run, by the start or the end of its id")
THEN_RESUME = switch("--resume", "then go on with the run")
ANSWER_OPTIONS = [option("-m", dest="message", metavar="TEXT", default="", help="a note, or the reason"), THEN_RESUME]
QUESTION = "which question, if there are several"
RUN_OPTIONS = [
    switch("--resume", "go on with the latest run, keeping the results that stand"),
    RUN_OPTION,
    option("--only", metavar="A,B", help="run these nodes, and what they need, within the latest run"),
    option("--redo", metavar="A,B", help="resume, and run these nodes and their dependents again"),
    switch("--dry-run", "print what would run and where; write nothing"),
    option(
        "--agent", metavar="[OLD=]NEW", action="append", default=[], help="swap an agent for the nodes still to run"
    ),
    number_option("--jobs", "-j", kind=int, text="how many nodes run at once"),
    option("--schedule", choices=("eager", "waves"), help="whether a node waits for the whole wave before it"),
    option("--base", metavar="COMMIT", help="start worktrees here, and not at base_ref"),
    number_option("--max-minutes", kind=float, text="a budget, summed over processes"),
    number_option("--max-usd", kind=float, text="a budget in dollars"),
    number_option("--max-tokens", kind=int, text="a budget in tokens"),
    number_option("--until", kind=float, metavar="TIME", text="start no agent after this time, in seconds since 1970"),
    *VAR_OPTIONS,
]
STATUS_OPTIONS = [
    RUN_OPTION,
    switch("--all", "list the runs"),
    switch("--timeline", "show the path that the run took"),
    switch("--json", "print JSON"),
]
LOGS_OPTIONS = [
    RUN_OPTION,
    switch("--follow", "keep printing while the node runs"),
    switch("--all", "print every attempt"),
    number_option("--attempt", kind=int, text="print this attempt, counted from 1"),
]
AS_OPTION = option("--as", dest="exit_name", metavar="EXIT", default="reject", help="a name in [exits]")
MESSAGE_OPTION = option("-m", dest="message", metavar="TEXT", required=True, help="the message")

COMMANDS = {
    "run": Verb(command_run, "run a graph", RUN_OPTIONS),
    "plan": Verb(command_plan, "check a spec, and print its graph as mermaid and as waves", VAR_OPTIONS),
    "status": Verb(command_status, "show how a run stands, and what to do next", STATUS_OPTIONS),
    "logs": Verb(
        command_logs, "print a node's output", LOGS_OPTIONS, "its id, or an address such as steps/2/test", True
    ),
    "approve": Verb(
        command_answer, "accept a question's file, as you left it", [*ANSWER_OPTIONS, RUN_OPTION], QUESTION
    ),
    "reject": Verb(command_answer, "refuse a question", [*ANSWER_OPTIONS, AS_OPTION, RUN_OPTION], QUESTION),
    "stop": Verb(command_stop, "interrupt a run, or one node; --resume goes on", node="the node to stop"),
    "tell": Verb(
        command_tell, "have an agent go on with a message", [MESSAGE_OPTION, THEN_RESUME, RUN_OPTION], "the agent", True
    ),
    "clean": Verb(command_clean, "remove worktrees and old runs; keep work that exists nowhere else"),
}


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    verb = COMMANDS[argv[0]]
    # A fixed width and no colour spare argparse some imports at every start.
    parser = argparse.ArgumentParser(
        prog=f"geng {argv[0]}",
        description=verb.summary,
        allow_abbrev=False,
        formatter_class=partial(argparse.HelpFormatter, width=100),
        color=False,
    )
    parser.add_argument("spec", nargs="?", help=f"the graph's TOML file; by default {OWN_SPEC}")
    if verb.node:
        parser.add_argument("node", nargs="?", help=verb.node)
    for flags, settings in verb.options:
        parser.add_argument(*flags, **settings)
    parser.add_argument("--name", help="a run with its own state, lock and branches")
    args = parser.parse_args(argv[1:]) if "--" in argv else parser.parse_intermixed_args(argv[1:])

    if verb.node and args.spec and not args.node and not is_spec(args.spec):
        args.spec, args.node = None, args.spec
    if verb.needs_node and not args.node:
        parser.error("the following arguments are required: node")
    if args.name == "":
        raise GengError("--name: the name is empty", "give one, or leave the option out")
    args.spec = spec_or_default(args.spec)
    return args


def is_spec(word: str) -> bool:
    """Whether a lone argument is a spec. A node's address has no dot."""
    return "." in word or not default_spec()


# ======================================================================================================================
# src/cli/tools.py
#
# Finding and starting the tools that lie beside geng.py.
# ======================================================================================================================

def find_tools() -> dict[str, tuple[str, str]]:
    """The tools beside geng.py: each name, with its module and its summary. A project's own `tools` is not geng's."""
    path = KIT / "tools" / "__init__.py"
    if b"come with geng" not in read_bytes(path, 200):
        return {}
    sys.modules.setdefault("geng", sys.modules[__name__])
    found: Any = importlib.util.spec_from_file_location("geng_tools", path)
    package = sys.modules["geng_tools"] = importlib.util.module_from_spec(found)
    found.loader.exec_module(package)
    return dict(package.COMMANDS)


def run_tool(name: str, argv: Sequence[str]) -> int:
    tools = find_tools()
    if name not in tools:
        raise GengError(f"unknown command `{name}`", hint_for_command(name, list(tools)))
    return int(importlib.import_module(f"geng_tools.{tools[name][0]}").main(list(argv)))


def hint_for_command(name: str, tools: list[str]) -> str:
    if name.endswith(".toml"):
        return f"did you mean `geng run {name}`?"
    if tools:
        return suggest(name, [*COMMANDS, *tools], f"choose from {', '.join([*COMMANDS, *tools])}")
    return (
        f"geng.py alone has {', '.join(COMMANDS)}; for the tools, copy geng's tools/ folder beside it, "
        "or install geng with `pip install .` in a clone"
    )


# ======================================================================================================================
# src/cli/main.py
#
# From a command line to an exit code. No traceback gets past this module.
# ======================================================================================================================

EVERYDAY = ("do", "backlog", "inbox", "diff", "land", "board", "init")  # tools that `--help` lists first


def usage() -> Iterator[str]:
    tools = {name: summary for name, (_, summary) in find_tools().items()}
    groups = {
        "every day:": {name: tools.pop(name) for name in EVERYDAY if name in tools},
        "commands:": {name: verb.summary for name, verb in COMMANDS.items()},
        "tools:": tools,
    }
    yield "usage: geng COMMAND [SPEC] [OPTIONS]    (geng COMMAND --help lists the options)"
    for heading, summaries in groups.items():
        if summaries:
            yield from ("", heading)
            yield from align([(f"  {name}", summary) for name, summary in summaries.items()])
    yield from ("", "exit codes: 0 success, 1 failure, 2 bad spec or usage, 75 waiting, 130 interrupted")


def dispatch(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help", "--version"):
        print_lines([f"geng {__version__}"] if "--version" in argv else usage())
        return 0 if argv else 2
    if argv[0] not in COMMANDS:
        return run_tool(argv[0], argv[1:])
    args = parse_arguments(argv)
    store = Store(args.spec, args.name or "")
    try:
        return COMMANDS[argv[0]].function(args, store)
    except GengError:
        print_lines(f"note: {note}" for note in store.notes)
        raise
    finally:
        store.unlock()


def explain(error: Exception, argv: Sequence[str]) -> GengError:
    if isinstance(error, RuntimeError) and "start new thread" in str(error):
        error = OSError(errno.EAGAIN, "the limits on memory or processes leave no room for a thread")
    if not isinstance(error, OSError):
        return GengError(f"a bug in geng: {error!r}", "please report it; GENG_DEBUG=1 shows where it is")
    where = f"{error.filename}: " if error.filename else ""
    remedy = "free some space" if error.errno == errno.ENOSPC else "put that right"
    then = "go on with --resume" if "run" in argv[:1] or "--resume" in argv else "try again"
    return GengError(f"{where}{error.strerror or error}", f"{remedy}, and {then}")


def prepare_process() -> None:
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # so that no file of geng's takes a closed stream's place
        setattr(sys, ("stdin", "stdout", "stderr")[fd], os.fdopen(fd, "w" if fd else "r"))
    os.close(fd)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or the system would throw away every exit code
    gc.set_threshold(500_000)  # a large graph is many objects and little garbage


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit code."""
    prepare_process()
    words = sys.argv[1:] if argv is None else argv
    try:
        code = dispatch(words)
        if argv is None:
            gc.freeze()  # the process ends now, and need not take the graph apart first
        finish_consoles(None if code < 128 else 1.0)
        return code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except GengError as error:
        problem, code = error, 2
    except Exception as error:
        if os.environ.get("GENG_DEBUG"):
            raise
        problem, code = explain(error, words), 1
    finish_consoles(1.0)
    print(printable(str(problem)), file=sys.stderr)
    return code


# ======================================================================================================================
# src/cli/exports.py
#
# The names that tools may use.
# ======================================================================================================================

__all__ = [
    "FAILED",
    "GREEN",
    "KIT",
    "NAME",
    "OWN_SPEC",
    "PROPOSED_SPEC",
    "WAITING",
    "Agent",
    "Budget",
    "GengError",
    "Graph",
    "Held",
    "Launcher",
    "Locks",
    "Node",
    "Reply",
    "Repo",
    "Role",
    "Run",
    "Secrets",
    "Settings",
    "Spec",
    "Status",
    "Store",
    "Table",
    "align",
    "branch_name",
    "busy_spans",
    "copy_dependencies",
    "find_secrets",
    "format_cost",
    "format_seconds",
    "git",
    "glob_matcher",
    "last_lines",
    "listing",
    "load_spec",
    "main",
    "markdown_summary",
    "markdown_text",
    "merge_commits",
    "own_environment",
    "own_program",
    "print_lines",
    "printable",
    "quote_words",
    "read_bytes",
    "remove_tree",
    "replace_file",
    "secrets_added",
    "shorten",
    "shown_file",
    "spec_or_default",
    "without_noise",
    "worktree_environment",
]


if __name__ == "__main__":
    sys.exit(main())
