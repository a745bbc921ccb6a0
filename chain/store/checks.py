"""Reading a run's meta.json files, scores and probe results, and checking their fields.

Fields that a later release adds are allowed. info.py checks run.json.
"""

from pathlib import Path
from typing import Any, NotRequired

from pydantic import TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from chain.store.info import RESTORE, damage, first_problem
from chain.store.info_parts import CHECKS, Measurement
from driftchain.common.formats import read_file, read_numbers

SCORE_AGAIN = "Delete it, and run `python -m chain score`."
COUNTS = ("empty_draws", "cut_posts")  # In a mix, meta.json has each of these for every domain too.
# The entries of meta.json that begin like this are numbers, or null where a number is undefined.
NUMBER_PREFIXES = ("bits_per_byte", "perplexity", "policy_", "train_loss", "train_posts", "train_synthetic", *COUNTS)


@with_config(CHECKS)
class _ImportedMeta(TypedDict):
    posts_digest: str
    digests: NotRequired[dict[str, str]]  # Of the generation's parquet files. The first release stored none.


@with_config(CHECKS)
class _Meta(_ImportedMeta):
    model: str
    train_seconds: float
    generate_seconds: float
    empty_draws: int
    cut_posts: int
    device: NotRequired[str]
    dtype: NotRequired[str]
    bfloat16_parts: NotRequired[str]
    train_posts: NotRequired[int]
    train_tokens: NotRequired[float]
    written_tokens: NotRequired[int]
    clipped_texts: NotRequired[int]
    unanswered_texts: NotRequired[int]
    members: NotRequired[list[dict[str, Any]]]


@with_config(CHECKS)
class _Score(TypedDict):
    metric: str
    fingerprint: str
    instrument: Measurement
    value: float | None
    posts: int
    reason: str | None
    extras: dict[str, float | None]
    per_post: dict[str, float | None]
    low: NotRequired[float | None]
    high: NotRequired[float | None]


@with_config(CHECKS)
class _ProbeRow(TypedDict):
    value: float | None
    low: float | None
    high: float | None


@with_config(CHECKS)
class _ProbeResult(TypedDict):
    rows: dict[str, _ProbeRow]
    detail: dict[str, Any]


_IMPORTED_META = TypeAdapter(_ImportedMeta)
_META = TypeAdapter(_Meta)
_NUMBERS = TypeAdapter(dict[str, float | None], config=CHECKS)
_SCORES = TypeAdapter(list[_Score], config=CHECKS)
_POINTS = TypeAdapter(list[list[float]], config=CHECKS)
_PROBE_RESULT = TypeAdapter(_ProbeResult)


def read_meta(path: Path, is_imported: bool) -> dict[str, Any]:
    meta = _read(path, _IMPORTED_META if is_imported else _META, RESTORE)
    _check({key: value for key, value in meta.items() if key.startswith(NUMBER_PREFIXES)}, _NUMBERS, path, RESTORE)
    return meta


def read_scores(path: Path) -> list[dict[str, Any]]:
    return _read(path, _SCORES, SCORE_AGAIN)


def read_points(path: Path) -> list[list[float]]:
    return _read(path, _POINTS, SCORE_AGAIN)


def read_probe(path: Path) -> dict[str, Any]:
    return _read(path, _PROBE_RESULT, "Restore it, or delete it.")


def _read(path: Path, expected: TypeAdapter[Any], fix: str) -> Any:
    content = read_file(path, read_numbers, fix)
    _check(content, expected, path, fix)
    return content


def _check(content: Any, expected: TypeAdapter[Any], path: Path, fix: str) -> None:
    try:
        expected.validate_python(content)
    except ValidationError as error:
        raise damage(path, first_problem(error), fix) from None
