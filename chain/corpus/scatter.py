"""Fetching scattered row groups of remote parquet shards, so that every row has the same chance."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import pyarrow.parquet as pq

from chain import seeds
from chain.config import Dataset
from chain.corpus import titled
from chain.corpus.parquet import needed_columns
from chain.corpus.readers.columns import NoColumnError
from chain.corpus.screen import extra_columns
from chain.protocols import Progress

T = TypeVar("T")

# A row group of an author-sorted corpus holds few authors, so the sample needs many groups as well as many rows.
MIN_GROUPS = 2000
ROWS_PER_POST = 10  # The paper's filters keep about a sixth of 100M_tweets.
MAX_SHARDS = 512
BYTES_PER_POST = 10_000
BLOCK_BYTES = 1 << 16
BATCH_ROWS = 8192


@dataclass(frozen=True)
class _Shard:
    url: str
    target: Path
    columns: list[str]
    rows: int
    groups: int
    size: int  # The stored bytes of those columns.


def budget(settings: Dataset) -> int:
    """Return about how many bytes to fetch at most."""
    return BYTES_PER_POST * max(settings.max_posts, 200_000)


def scattered(items: Sequence[T], count: int, *name: str) -> list[T]:
    """Return `count` evenly spaced items. The start is random, so all have the same chance."""
    count = min(count, len(items))
    offset = seeds.uniforms(seeds.derive(0, *name), 1)[0]
    return [items[int((step + offset) * len(items) / count)] for step in range(count)]


def fetch(urls: list[str], settings: Dataset, folder: Path, progress: Progress) -> tuple[dict[Path, str], str, bool]:
    """Copy the needed columns of a part of each shard into `folder`.

    Return the copies with their addresses, a phrase for what was read, and whether that was everything.
    """
    chosen = scattered(urls, MAX_SHARDS, "shards")
    jobs = [(url, folder / f"{number:05d}.parquet", settings) for number, url in enumerate(chosen)]
    listed = _each(_look, jobs, "listing", progress)
    shards = [shard for shard in listed if shard.rows]
    rows, groups, size = (sum(getattr(shard, key) for shard in shards) or 1 for key in ("rows", "groups", "size"))
    rate = min(1, max(ROWS_PER_POST * settings.max_posts / rows, MIN_GROUPS / groups), budget(settings) / size)
    plan = [(shard, max(1, math.ceil(rate * shard.groups - 1e-9))) for shard in shards]
    # Even one group of each shard is too much where groups are huge.
    if (cost := sum(shard.size * count / shard.groups for shard, count in plan)) > 2 * budget(settings):
        plan = scattered(plan, math.ceil(len(plan) * 2 * budget(settings) / cost), "large shards")
    # Whole groups give a small shard more than its share, so its rows are thinned to the lowest rate of any shard.
    least = min((count / shard.groups for shard, count in plan), default=1)
    copying = [(shard, count, least / (count / shard.groups)) for shard, count in plan]
    read = sum(_each(_copy, copying, "downloading", progress))
    total = sum(shard.rows for shard in shards)
    used = len(plan) + len(listed) - len(shards)
    of = f"the {total:,}" if len(chosen) == len(urls) else f"about {total * len(urls) // len(chosen):,}"
    spread = f"all {len(urls):,}" if used == len(urls) else f"{used:,} of {len(urls):,}"
    whole = read == total and used == len(urls)
    return {shard.target: shard.url for shard, _ in plan}, f"{read:,} of {of} rows, from {spread} shards", whole


def _each(work: Callable[..., T], jobs: Sequence[tuple[Any, ...]], stage: str, progress: Progress) -> list[T]:
    workers = ThreadPoolExecutor(4)
    try:
        results: list[T] = []
        for future in [workers.submit(work, *job) for job in jobs]:
            progress(stage, len(results), len(jobs))
            results.append(future.result())
        return results
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


def _look(url: str, target: Path, settings: Dataset) -> _Shard:
    with fsspec.open(url, block_size=BLOCK_BYTES) as file:
        source = pq.ParquetFile(file)
        columns = _needed(Path(url.removeprefix("hf://datasets/")), source, settings)
    facts = source.metadata
    paths = [facts.schema.column(i).path for i in range(facts.num_columns)]
    leaves = [i for i, path in enumerate(paths) if path in columns or path.partition(".")[0] in columns]
    size = sum(facts.row_group(g).column(i).total_compressed_size for g in range(facts.num_row_groups) for i in leaves)
    return _Shard(url, target, columns, facts.num_rows, facts.num_row_groups, size)


def _needed(path: Path, source: pq.ParquetFile, settings: Dataset) -> list[str]:
    extra = extra_columns(settings)
    *fuller, last = titled.choices(settings.text_column)
    for column in fuller:
        with suppress(NoColumnError):
            return needed_columns(path, source, column, extra)
    needed = needed_columns(path, source, last, extra)
    # A number would mean another column in a copy that has fewer.
    return source.schema_arrow.names if any(map(str.isdecimal, [*(last or "").split("+"), *extra])) else needed


def _copy(shard: _Shard, count: int, keep: float) -> int:
    """Fetch `count` of the shard's row groups, and keep each of their rows with the chance `keep`."""
    read = 0
    with fsspec.open(shard.url, block_size=BLOCK_BYTES) as file:
        source = pq.ParquetFile(file)
        with pq.ParquetWriter(shard.target, source.schema_arrow.empty_table().select(shard.columns).schema) as writer:
            for group in scattered(range(shard.groups), count, "row groups", shard.target.name):
                for part, batch in enumerate(source.iter_batches(BATCH_ROWS, [group], shard.columns, False)):
                    chances = seeds.uniforms(seeds.derive(0, "thinning", shard.target.name, group, part), len(batch))
                    writer.write_batch(kept := batch.select(shard.columns).filter(chances < keep))
                    read += len(kept)
    return read
