"""Which values are secrets, and how they are hidden in text and in output that arrives piece by piece."""

import json
import re
from collections.abc import Mapping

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
