"""Undoing what an export did to every post of a column."""

import ast
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_BYTES = re.compile(r"""b'(?:[^'\\]|\\.)*'|b"(?:[^"\\]|\\.)*\"""")
_META_TIMES = frozenset({"timestamp", "timestamp_ms", "creation_timestamp"})


@dataclass(frozen=True)
class Wrapper:
    remove: Callable[[str], str] = str
    facts: tuple[str, ...] = ()  # For the report.


def detect(name: str, values: Sequence[str], fields: Sequence[str] = ()) -> Wrapper:
    """Tell from a column's name and first values how its posts are written. `fields` are a JSON file's names."""
    values = [value for value in values if value]
    if name.lower().endswith("content") and sum(value.startswith("<p>") for value in values) > len(values) / 2:
        return Wrapper(_without_tags, ("HTML tags removed",))
    if values and all(map(_BYTES.fullmatch, values)):
        return Wrapper(_from_literal, ("b'...' decoded",))
    if any(field.rpartition(".")[2] in _META_TIMES for field in fields):
        others = [value for value in values if not value.isascii()]
        if all(_from_escaped_bytes(value) != value for value in others):  # The first accent may come later.
            return Wrapper(_from_escaped_bytes, ("escaped bytes decoded",) * bool(others))
    return Wrapper()


def _without_tags(html: str) -> str:
    """Return the text of Mastodon's HTML. Its entities are left for cleaning, like those of any post."""
    html = re.sub(r"<br\s*/?>", "\n", re.sub(r"</p>\s*<p>", "\n\n", html))
    return re.sub(r"</?[A-Za-z][^<>]*>", "", html)


def _from_literal(text: str) -> str:
    """Return the post in b'caf\\xc3\\xa9', which is what Python's csv module writes for `text.encode()`."""
    if not _BYTES.fullmatch(text):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(text), "utf-8")
    except (SyntaxError, ValueError):
        return text


def _from_escaped_bytes(text: str) -> str:
    """Facebook's and Instagram's exports write each byte of UTF-8 as a character of its own."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text
