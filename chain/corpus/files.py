"""Posts from a file or a folder of files."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from chain.corpus import lines
from chain.corpus.columns import Report
from chain.corpus.parquet import read_columns, read_parquet
from chain.errors import ChainError, no_such_corpus

LINE_READERS = {
    ".jsonl": lines.read_jsonl,
    ".ndjson": lines.read_jsonl,
    ".csv": lines.read_csv,
    ".tsv": lines.read_csv,
    ".txt": lines.read_text,
}
SUFFIXES = (*LINE_READERS, ".parquet")
ABOUT = re.compile(r"(?:read_?me|licen[cs]e|copying)(?:[._-].*)?", re.IGNORECASE)
NO_POST = pa.array(["", "[deleted]", "[removed]"], pa.large_string())


def read_texts(path: str | Path, column: str | int | None = None) -> Iterator[str]:
    """Yield the posts of a file or folder as they are, before cleaning. Blank and deleted posts are left out."""
    for batch in read_batches(find(path), None if column is None else str(column)):
        yield from batch.to_pylist()


def find(path: str | Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the file itself, or a folder's readable files in order of name."""
    path = expanded(path)
    kinds = f"{', '.join(suffixes)} files, gzipped or not"
    if path.is_dir():
        found = [file for file in _visible(path) if _suffix(file) in suffixes and not _is_about(file)]
        if not found:
            raise ChainError(f"There are no posts in {path}. This dataset reads {kinds}.")
        return found
    if not path.is_file():
        raise no_such_corpus(path)
    if _suffix(path) not in suffixes:
        raise ChainError(f"Cannot read {path}. This dataset reads {kinds}.")
    return [path]


def skipped(path: str | Path, found: Iterable[Path]) -> list[Path]:
    """Return the files of a folder that `find` left out, but for hidden ones."""
    path = expanded(path)
    return sorted(file.relative_to(path) for file in {*_visible(path)} - {*found}) if path.is_dir() else []


def expanded(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        raise ChainError(f"There is no home folder for {path}. Check dataset.path, or write it in full.") from error


def stem(path: str | Path) -> str:
    """Return `posts` for posts.csv.gz."""
    path = expanded(path).absolute()
    return path.resolve().name if path.is_dir() else _unzipped(path).stem


def read_rows(
    files: Iterable[Path],
    column: str | None,
    extra: Sequence[str] = (),
    report: Report = lambda chosen: None,
    encoding: str | None = None,
) -> Iterator[pa.RecordBatch]:
    """Yield a row for every record: its raw text, then a column for each name in `extra`, all as strings."""
    for path in files:
        try:
            for arrays in _columns(path, column, extra, report):
                count = len(arrays) - len(extra)
                yield pa.record_batch([_joined(arrays[:count]), *arrays[count:]], names=["text", *extra])
        except UnicodeError as error:
            raise ChainError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise ChainError(f"Cannot read {path}: {error}. Check that the file is whole and readable.") from error


def _columns(path: Path, column: str | None, extra: Sequence[str], report: Report) -> Iterator[Sequence[pa.Array]]:
    with ExitStack() as stack:

        def opened() -> BinaryIO:
            file = stack.enter_context(path.open("rb"))
            return cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file

        if _suffix(path) == ".parquet":
            yield from read_columns(path, opened(), column, extra, report)
            return
        first, *others = [None] if column is None else column.split("+")
        readers = [_read(path, opened(), first, None, report)]
        readers += [_read(path, opened(), name, None, lambda chosen: None) for name in [*others, *extra]]
        yield from zip(*readers, strict=True)


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Join each row's filled parts by a blank line. A deleted part deletes the post."""
    text, *others = parts
    for other in others:
        left, right = (pc.utf8_trim_whitespace(part).fill_null("") for part in (text, other))
        both = pc.binary_join_element_wise(text, other, pa.scalar("\n\n", pa.large_string()))
        both = pc.if_else(pc.is_in(left, NO_POST[1:]), text, pc.if_else(pc.is_in(right, NO_POST[1:]), other, both))
        text = pc.if_else(pc.equal(right, ""), text, pc.if_else(pc.equal(left, ""), other, both))
    return text


def read_batches(
    files: Iterable[Path], column: str | None, before: date | None = None, report: Report = lambda chosen: None
) -> Iterator[pa.Array]:
    for path in files:
        try:
            with path.open("rb") as raw:
                zipped = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                file = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if zipped else raw
                for texts in _read(path, file, column, before, report):
                    texts = texts.drop_null()
                    yield texts.filter(pc.invert(pc.is_in(pc.utf8_trim_whitespace(texts), NO_POST)))
        except UnicodeError as error:
            raise ChainError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise ChainError(f"Cannot read {path}: {error}. Check that the file is whole and readable.") from error


def batched(texts: Iterable[str]) -> Iterator[pa.Array]:
    remaining = iter(texts)
    while batch := list(islice(remaining, 8192)):
        yield pa.array(batch, pa.large_string())


def _read(path: Path, file: BinaryIO, column: str | None, before: date | None, report: Report) -> Iterator[pa.Array]:
    if _suffix(path) == ".parquet":
        return read_parquet(path, file, column, before, report)
    if before is not None:
        raise ChainError(f"dataset.before works on parquet only, and {path} is not. Set dataset.before=null.")
    return batched(LINE_READERS[_suffix(path)](path, file, column, report))


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    return sorted(path for path in paths if not path.is_dir())


def _is_about(path: Path) -> bool:
    """Tell whether a file describes the data. A table such as license_plates.csv does not."""
    stem = _unzipped(path).stem
    return ABOUT.fullmatch(stem) is not None and (_suffix(path) == ".txt" or stem.isalpha())


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _suffix(path: Path) -> str:
    return _unzipped(path).suffix.lower()
