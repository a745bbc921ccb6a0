"""Comparing a column of dates, as exports write them, with a day."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chain.errors import ChainError

MONTHS = pa.array("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split())  # noqa: SIM905
_ISO = r"^\d{4}[-/]\d\d[-/]\d\d$"
_EPOCH = r"^(\d{9,10}|\d{12,13})(\.\d*)?$"  # Seconds or milliseconds. Fewer digits could be 20200601.
_TWITTER = r"^\w{3} (?P<month>\w{3}) +(?P<day>\d\d?) [\d:]{8} \S+ (?P<year>\d{4})$"


def earlier(dates: pa.Array, day: date, source: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which rows have a date, and which have one before `day`. A written day counts in its own time zone."""
    dates = dates.fill_null("") if dates.null_count else dates
    heads = pc.binary_slice(dates.view(pa.large_binary()), 0, 10).dictionary_encode()
    limit = day.isoformat().encode()
    # A batch holds few distinct days, unless they are seconds, which are left for below.
    iso = pc.match_substring_regex(heads.dictionary, _ISO)
    early = pc.less(pc.replace_substring(heads.dictionary, "/", "-"), pa.scalar(limit, pa.large_binary()))
    rows = heads.indices.to_numpy()
    dated = iso.to_numpy(zero_copy_only=False)[rows]
    before = early.to_numpy(zero_copy_only=False)[rows] & dated
    if len(others := np.flatnonzero(~dated)):
        dated[others], before[others] = _other_forms(pc.utf8_trim_whitespace(dates.take(others)), day, source)
    return dated, before


def _other_forms(dates: pa.Array, day: date, source: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    def where(pattern: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(dates, pattern), dates, None)

    numbers = where(_EPOCH).cast(pa.float64())
    seconds = pc.if_else(pc.greater(numbers, 1e11), pc.divide(numbers, 1000), numbers)
    before = pc.less(seconds, datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
    if before.null_count:
        month, of_month, year = pc.extract_regex(dates, _TWITTER).flatten()
        months = pc.add(pc.multiply(year.cast(pa.int64()), 12), pc.index_in(month.cast(pa.string()), MONTHS))
        days = pc.add(pc.multiply(months, 32), of_month.cast(pa.int64()))
        spaced = pc.utf8_slice_codeunits(where(r"^\d{4}-\d\d-\d\d"), 0, 10)  # As after the ", " of a CSV file.
        limit = (day.year * 12 + day.month - 1) * 32 + day.day
        before = pc.coalesce(before, pc.less(days, limit), pc.less(spaced, day.isoformat()))
    if len(odd := dates.filter(pc.and_(before.is_null(), pc.not_equal(dates, "")))):
        raise ChainError(
            f"{source} has the date {odd[0].as_py()[:40]!r}. "
            "Write dates as YYYY-MM-DD or as seconds since 1970, or set dataset.before=null."
        )
    return before.is_valid().to_numpy(zero_copy_only=False), before.fill_null(False).to_numpy(zero_copy_only=False)
