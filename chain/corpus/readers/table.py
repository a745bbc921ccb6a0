"""Rows of cells, from any format: where the header is, and which cells are read."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from chain.corpus.readers import columns, wrappers
from chain.corpus.readers.columns import PREVIEW, Choice, Row, Wanted, is_value
from chain.corpus.readers.source import MAX_RECORD

ABOVE = 20  # Most rows of titles and notes above a header.
MOST = 0.9
WIDEST = 20_000  # Cells of a row that are searched for a name. A huge post split at its spaces has millions.

Rows = Sequence[Sequence[str]]
Numbered = tuple[int, list[str]]

_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_CODE = re.compile(r"\s*(?:[!-/:-~]*\d[!-~]*|@\w+|https?://\S+|true|false)\s*", re.IGNORECASE)
_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?"})
_FIELD = re.compile(r"(?:.*[_ ])?(?:id|user|author|name|date|time|label|score|url)|username|timestamp", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    names: list[str]  # Empty strings if there is no header.
    choice: Choice
    above: int  # Rows of titles and notes.
    header: bool
    below: int  # Further rows of the header.
    wrapper: wrappers.Wrapper

    @property
    def first(self) -> int:
        """The number of rows that come before the data."""
        return self.above + self.header + self.below

    def facts(self) -> list[str]:
        skipped = [f"{self.above} title row{'s' * (self.above > 1)} skipped"] if self.above else []
        header = f"header of {1 + self.below} rows" if self.below else "header" if self.header else "no header"
        return [header, *skipped, *self.wrapper.facts]

    def pick(self, cells: Sequence[str]) -> Row:
        texts = [self.wrapper.remove(_fullest(cells, part)) for part in self.choice.parts]
        return [*texts, *[cells[i] or None for i in self.choice.extra]]


def filled(rows: Iterable[Numbered]) -> Iterator[Numbered]:
    return (row for row in rows if any(map(str.strip, row[1])))


def preview(rows: Iterator[Numbered]) -> list[Numbered]:
    found, size = [], 0
    for row in rows:
        found.append(row)
        size += sum(map(len, row[1])) + len(row[1])
        if len(found) > PREVIEW + ABOVE or (size > MAX_RECORD and len(found) > 2):
            break
    return found


def survey(where: object, rows: Rows, wanted: Wanted, header: bool | None = None) -> Table:
    """Find the header and the columns in a table's first filled rows. `header` is for formats that state it."""
    above = 0 if header is not None else first_row(rows, wanted.column)
    first = list(rows[above])
    rest = [[*row, *[""] * len(first)][: len(first)] for row in rows[above + 1 :]]
    if header is None:
        asked = [name for name in [*(wanted.column or "").split("+"), wanted.column or "", *wanted.extra] if name]
        named = any(not name.isdecimal() and columns.index_of(first, name) is not None for name in asked)
        header = named or is_header(first, rest)
    names = first if header else [""] * len(first)
    if header is None:  # Only the text column's first cell can tell.
        try:
            index = columns.choose(where, names, _samples(rest or [first], names), Wanted(wanted.column)).parts[0][0]
            header = _is_heading(first[index])
        except columns.NoColumnError:
            header = all(map(_is_heading, first))
        names = first if header else names
    # Qualtrics puts the questions and then their ids below the names.
    below = 2 if header and len(rest) > 1 and rest[1][0].startswith('{"ImportId"') else 0
    samples = _samples(rest[below:] if header else [first, *rest], names)
    choice = columns.choose(where, names, samples, wanted)
    index = choice.parts[0][0]
    return Table(names, choice, above, header, below, wrappers.detect(names[index], samples.get(index, ())))


def first_row(rows: Rows, column: str | None = None) -> int:
    """Return the index of the header, or of the first row of data, below any titles and notes."""
    counts = [sum(map(bool, map(str.strip, row))) for row in rows]
    top = range(min(len(rows), ABOVE + 1))
    name = None if column is None or column.isdecimal() else column.split("+")[0]
    asked = [i for i in top if name and columns.index_of(rows[i], name) is not None]
    if max(counts) == 1:  # One column, in which any post might be a single word.
        cells = ["".join(row).strip() for row in rows[:-1][:5]]
        exact = [i for i, cell in enumerate(cells) if columns.is_text_name(cell)]
        hinted = [i for i, cell in enumerate(cells[:3]) if columns.hints_at_text(cell) and _is_heading(cell)]
        return (asked or exact or hinted[-1:] or [0])[0]
    for i in sorted(asked or [i for i in top if names_text(rows[i])], key=lambda i: -counts[i]):
        if i == 0 and 2 * counts[0] > max(counts):
            return 0
        if i and counts[i] >= max(2, *counts[:i]) and not _is_data(rows[i], rows[i + 1 :]):
            notes = counts[i] > max(counts[:i]) or counts[i] == 2
            if asked or notes or _heads_values(rows[i], rows[i + 1 :]):
                return i
    for i in top[1:]:
        row, rest = rows[i], rows[i + 1 :]
        if rest and counts[i] > max(counts[:i]) and len(row) >= len(rest[0]):
            lone = all(len(title) == 1 for title in rows[:i]) and evenness(rows[i:]) >= MOST
            headed = is_header(row, rest)
            headed = all(map(_is_heading, row)) if headed is None else headed
            if lone or (headed and 2 * max(counts[:i]) <= counts[i] + 1):
                return i
    return 0


def names_text(row: Sequence[str]) -> bool:
    """Tell whether a row has a cell that could head a column of posts."""
    short = (cell.strip() for cell in row[:WIDEST] if len(cell) < 40)
    return any(columns.is_text_name(cell) or (_WORD.fullmatch(cell) and columns.hints_at_text(cell)) for cell in short)


def holds_values(rows: Rows, index: int) -> bool:
    """Tell whether a column holds numbers or dates."""
    cells = [cell for cell in _column(rows, index) if cell.strip().lower() not in _MISSING]
    return 2 * len(cells) >= len(rows) > 0 and sum(map(is_value, cells)) >= MOST * len(cells) - (len(cells) > 4)


def evenness(rows: Rows) -> float:
    return sum(len(row) == len(rows[0]) for row in rows) / len(rows)


def is_header(first: Sequence[str], rest: Rows) -> bool | None:
    """Tell whether a row is the header, or return None if its likeness to the others does not show it."""
    if [cell for cell in first if cell] == [str(i) for i in range(sum(map(bool, first)))] and (
        len(first) > 1 or first[0] == "0"
    ):
        return True  # How pandas heads columns that have no names.
    if len(first) == 1:
        return columns.is_text_name(first[0]) or None
    if any(names_text([cell]) and columns.mean_words(_column(rest, i)) >= 2 for i, cell in enumerate(first)):
        return True
    if _is_data(first, rest):
        return False
    if _heads_values(first, rest) or any(_FIELD.fullmatch(cell.strip()) for cell in first if len(cell.split()) < 3):
        return True
    wordy = any(len(cell.split()) >= columns.PROSE for cell in first)  # Then `comment` may be a label beside a post.
    return (names_text(first) and not wordy) or None


def _fullest(cells: Sequence[str], part: Sequence[int]) -> str:
    """Return the first of these cells that is filled. R writes NA for a tweet that has no longer text."""
    for i in part:
        if cells[i] and cells[i] != "NA":
            return cells[i]
    return max(cells[i] for i in part)


def _is_data(first: Sequence[str], rest: Rows) -> bool:
    """Tell whether a row is like the others, whatever names its cells resemble."""
    if any(is_value(cell) and holds_values(rest, i) for i, cell in enumerate(first)):
        return True
    others = [row for row in rest if row != first]
    return not _heads_values(first, rest) and any(c.strip() and c in _column(others, i) for i, c in enumerate(first))


def _heads_values(first: Sequence[str], rest: Rows) -> bool:
    """Tell whether a row has a word above a column of numbers, dates, or codes such as user12."""
    for i, cell in enumerate(first):
        if cell.strip().lower() in _MISSING or is_value(cell):
            continue
        codes = len(rest) > 4 and not _CODE.fullmatch(cell) and all(map(_CODE.fullmatch, _column(rest, i)))
        if holds_values(rest, i) or codes:
            return True
    return False


def _is_heading(cell: str) -> bool:
    words = cell.split()
    if len(words) == 1:  # A script without spaces has one such word in a whole post.
        plain = re.fullmatch(r"[^\W\d][\w.-]*(?<!\.)", words[0]) and columns.mean_words(words) <= 4
        return bool(plain) and words[0].lower() not in _MISSING
    titled = all(word[0].isupper() or columns.is_text_name(word) for word in words)
    hinted = any(map(columns.hints_at_text, words))
    return not words or (len(words) <= 3 and titled and hinted)


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _samples(rows: Rows, names: Sequence[str]) -> columns.Samples:
    """Return each column's cells, but for columns with neither cells nor a name."""
    samples = {i: _column(rows, i) for i in range(len(names))}
    return {i: cells for i, cells in samples.items() if names[i].strip() or any(map(str.strip, cells))}
