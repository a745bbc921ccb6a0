"""Reading posts from parquet, needed columns only."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chain.corpus import columns, nested
from chain.errors import ChainError

DATE = "date"


def text_routes(path: Path, source: pq.ParquetFile, column: str | None) -> list[nested.Route]:
    """Return the route to the text column, followed by those of its stand-ins."""
    fields = sorted(_fields(source.schema_arrow, ()), key=lambda field: len(field[0]))
    names = [nested.name_of(route) for route, _ in fields]
    samples: dict[int, list[str]] = {i: [] for i, (_, kind) in enumerate(fields) if _is_text(kind)}
    if column is None and len(samples) > 1:
        outer = list(dict.fromkeys(fields[i][0][0] for i in samples))
        for batch in islice(source.iter_batches(columns.PREVIEW, columns=outer), 1):
            records = batch.to_pylist()
            samples = {i: [nested.text_at(record, fields[i][0]) or "" for record in records] for i in samples}
    chosen = columns.choose(path, names, column, samples)
    if chosen[0] not in samples:
        raise ChainError(f"Column '{names[chosen[0]]}' of {path} does not hold text. Set dataset.text_column.")
    return [fields[i][0] for i in chosen]


def needed_columns(path: Path, source: pq.ParquetFile, column: str | None, extra: Sequence[str] = ()) -> list[str]:
    """Return the top-level columns that hold the text and the extra fields."""
    if isinstance(source, pa.Schema):  # The older form: a schema, the text's routes and a date.
        return _dated_columns(path, source, column, extra)  # type: ignore[arg-type]
    parts, others = _select(path, source, column, extra)
    return list(dict.fromkeys(route[0] for route in [*sum(parts, []), *others]))


def read_columns(
    path: Path, file: BinaryIO, column: str | None, extra: Sequence[str], report: columns.Report
) -> Iterator[list[pa.Array]]:
    source = pq.ParquetFile(file)
    parts, others = _select(path, source, column, extra)
    report(" + ".join(columns.describe([nested.name_of(route) for route in part]) for part in parts))
    for batch in source.iter_batches(columns=needed_columns(path, source, column, extra)):
        texts = [_first_filled([_texts_at(batch, route) for route in part]) for part in parts]
        yield [*texts, *(_texts_at(batch, route) for route in others)]


def _first_filled(arrays: list[pa.Array]) -> pa.Array:
    texts, *stand_ins = arrays
    for stand_in in stand_ins:
        texts = pc.if_else(pc.not_equal(texts, "").fill_null(False), texts, stand_in)
    return texts


def _select(
    path: Path, source: pq.ParquetFile, column: str | None, extra: Sequence[str]
) -> tuple[list[list[nested.Route]], list[nested.Route]]:
    routes = [route for route, _ in _fields(source.schema_arrow, ())]
    names = list(map(nested.name_of, routes))
    others = []
    for name in extra:
        if (index := columns.index_of(names, name)) is None:
            raise ChainError(f"{path} has no column '{name}'. Its columns are {', '.join(map(repr, names))}.")
        others.append(routes[index])
    wanted = [column] if column is None or column in names else column.split("+")
    return [text_routes(path, source, part) for part in wanted], others


def _dated_columns(path: Path, schema: pa.Schema, routes: list[nested.Route], before: date | None) -> list[str]:
    if before is not None and DATE not in schema.names:
        raise ChainError(f"{path} has no '{DATE}' column to filter on. Check the path, or set dataset.before=null.")
    return list(dict.fromkeys([route[0] for route in routes] + [DATE] * (before is not None)))


def read_parquet(
    path: Path, file: BinaryIO, column: str | None, before: date | None, report: columns.Report
) -> Iterator[pa.Array]:
    source = pq.ParquetFile(file)
    routes = text_routes(path, source, column)
    report(columns.describe([nested.name_of(route) for route in routes]))
    for batch in source.iter_batches(columns=_dated_columns(path, source.schema_arrow, routes, before)):
        texts, *stand_ins = (_texts_at(batch, route) for route in routes)
        for stand_in in stand_ins:
            texts = pc.if_else(pc.not_equal(texts, "").fill_null(False), texts, stand_in)
        yield texts if before is None else texts.filter(_earlier(path, batch[DATE], before))


def _fields(fields: Iterable[pa.Field], route: nested.Route) -> Iterator[tuple[nested.Route, pa.DataType]]:
    for field in fields:
        inner, kind = (*route, field.name), field.type
        while pa.types.is_list(kind) or pa.types.is_large_list(kind):
            inner, kind = (*inner, columns.LIST), kind.value_type
        yield from _fields(kind, inner) if pa.types.is_struct(kind) else [(inner, kind)]


def _texts_at(batch: pa.RecordBatch, route: nested.Route) -> pa.Array:
    values = batch[route[0]]
    for name in route[1:]:
        values = pc.struct_field(values, values.type.get_field_index(name))
    if pa.types.is_timestamp(values.type):
        seconds = values.cast(pa.timestamp("s"), safe=False).cast(pa.large_string())
        return pc.binary_replace_slice(pc.binary_replace_slice(seconds, 10, 11, "T"), 19, 19, "Z")
    return values.cast(pa.large_string())


def _earlier(path: Path, dates: pa.Array, before: date) -> pa.Array:
    if pa.types.is_timestamp(dates.type):
        dates = dates.cast(pa.timestamp(dates.type.unit))  # UTC, with no need for a time zone database
    days = pc.utf8_slice_codeunits(dates.cast(pa.string()), 0, 10)
    odd = days.filter(pc.invert(pc.match_substring_regex(days, r"^\d{4}-\d\d-\d\d$")))
    if len(odd):
        raise ChainError(f"{path} has the date '{odd[0]}'. Write dates as YYYY-MM-DD, or set dataset.before=null.")
    return pc.less(days, before.isoformat())


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))
