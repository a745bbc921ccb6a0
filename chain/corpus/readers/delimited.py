"""Posts from CSV and its relatives, and from plain text."""

import csv
from collections.abc import Iterator
from itertools import chain

from chain.corpus.readers import dialect, table
from chain.corpus.readers.columns import NoColumnError, Report, Row, Wanted
from chain.corpus.readers.dialect import Dialect
from chain.corpus.readers.source import too_long
from chain.corpus.readers.text import Text
from chain.errors import ChainError


def read(text: Text, wanted: Wanted, report: Report) -> Iterator[Row]:
    head = text.head()
    if not head:
        return
    if found := dialect.detect(text, head, wanted.column):
        yield from _read_table(text, found, head, wanted, report)
        return
    if asked := [name for name in (wanted.column, *wanted.extra) if name not in (None, "0")]:
        raise NoColumnError(
            f"{text.source} is read as one post a line, so it has no column '{asked[0]}'. "
            "Drop that setting, or name the file .csv."
        )
    report(f"each line ({text.encoding})")
    for line in text.lines():
        if line.strip():
            yield [line.rstrip("\r\n")] * (1 + len(wanted.extra))


def _read_table(text: Text, written: Dialect, head: list[str], wanted: Wanted, report: Report) -> Iterator[Row]:
    rows = table.filled(_rows(text, written))
    preview = table.preview(rows)
    if not preview:
        return
    cells = [row for _, row in preview]
    if dialect.has_row_names(cells, head, written.separator):
        cells[0] = ["", *cells[0]]
    found = table.survey(text.source, cells, wanted)
    report(f"{found.choice.describe(found.names)} ({', '.join([text.encoding, written.describe(), *found.facts()])})")
    width, separator = len(found.names), written.separator
    # Nothing marks a bar inside an unquoted post, but in the last column it can be nothing else.
    open_ended = separator == "|" and found.choice.parts[-1] == [width - 1]
    for number, row in chain(preview[found.first :], rows):
        if len(row) > width and open_ended:
            row = [*row[: width - 1], separator.join(row[width - 1 :])]
        if len(row) < width or (len(row) > width and any(map(str.strip, row[width:]))):
            fix = f"Quote posts that contain {separator!r}" if len(row) > width else "Check that the file is whole"
            raise ChainError(
                f"{text.source}, line {number}: {len(row)} field{'s' * (len(row) > 1)}, where the table has {width}. "
                f"{fix}, or mend that line."
            )
        yield found.pick(row)


def _rows(text: Text, written: Dialect) -> Iterator[table.Numbered]:
    """Yield each row with the line on which it starts."""
    reader = written.reader(text.lines())
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(text.source, start) from error
        cause = "a quoted field never ends" if "end of data" in str(error) else "text follows a field's closing quote"
        raise ChainError(
            f"{text.source}, line {start}: {cause}. Check its quotation marks, and that the file is whole."
        ) from error
