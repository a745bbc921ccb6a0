"""The score cache as it grows: its tables, their merges, and the caches of release 0.1.0."""

import hashlib
import math
import struct
import subprocess
import sys
import zlib

import psutil
import pytest

from driftchain.common.paths import cache_root
from metrics import cache as cache_module
from metrics.cache import ScoreCache, records
from tests.support import ROOT

# Each writer is a host of its own or shares one, has no locks, and converts the logs every few records.
WRITER = """
import contextlib, socket, sys
from metrics import cache
number = int(sys.argv[1])
socket.gethostname = lambda: f"node{number % 2}"
cache.file_lock, cache.MAX_LOG_BYTES = lambda *arguments: contextlib.nullcontext(), 1000
scores = cache.ScoreCache("grown")
for n in range(150 * number, 150 * number + 150):
    scores.put(f"post {n}", n)
    assert scores.get([f"post {n}"]) in ({}, {f"post {n}": n})
"""


@pytest.fixture
def folder():
    return cache_root() / "scores" / "grown"


def scores_of(numbers):
    return {f"post {number}": number for number in numbers}


def write_as_released(folder, scores):
    shards = {}
    for text, value in scores.items():
        body = struct.pack("<16sd", hashlib.sha256(text.encode()).digest()[:16], value)
        shards.setdefault(body[:1].hex(), [b"torn"]).append(body + struct.pack("<I", zlib.crc32(body)))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in shards.items():
        (folder / name).write_bytes(b"".join(content))


def test_a_released_cache_is_found_and_converted_and_then_read_in_small_parts(folder, monkeypatch):
    monkeypatch.setattr(cache_module, "BYTES_SORTED_AT_ONCE", 300_000)
    scores = scores_of(range(40_000))
    write_as_released(folder, {**scores, "unclear": math.nan})
    cache = ScoreCache("grown")
    assert cache.get([*scores, "absent"]) == scores
    assert math.isnan(cache.get(["unclear"])["unclear"])
    assert len(list(folder.glob("[!.]*"))) == 1
    if sys.platform == "linux":
        before = psutil.Process().io_counters().read_chars
        assert cache.get(scores_of(range(10))) == scores_of(range(10))
        assert psutil.Process().io_counters().read_chars - before < 30_000  # The cache has over a million bytes.


@pytest.mark.parametrize("step", ["pathlib.Path.rename", "os.fsync", "pathlib.Path.unlink"])
def test_a_conversion_that_fails_loses_nothing(folder, monkeypatch, step):
    def fail(*arguments, **options):
        raise OSError("The disk is full or read-only.")

    scores = scores_of(range(500))
    write_as_released(folder, scores)
    with monkeypatch.context() as failing:
        failing.setattr(step, fail)
        assert ScoreCache("grown").get(scores) == scores
    assert ScoreCache("grown").get(scores) == scores


def test_a_growing_cache_keeps_few_files(folder, monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_LOG_BYTES", 1000)
    cache = ScoreCache("grown")
    for first in range(0, 2000, 50):
        new = scores_of(range(first, first + 50))
        assert cache.get(new) == {}
        for text, value in new.items():
            cache.put(text, value)
        assert len(list(folder.iterdir())) <= 6
    assert cache.get(scores_of(range(2100))) == scores_of(range(2000))


def test_a_damaged_table_gives_misses_and_never_a_wrong_score(folder):
    scores = scores_of(range(300))
    write_as_released(folder, scores)
    cache = ScoreCache("grown")
    cache.get([])
    [table] = folder.glob("*.table")
    whole = table.read_bytes()
    for at in range(0, len(whole), 997):
        for damaged in (whole[:at], whole[:at] + b"\xff" * 9 + whole[at + 9 :]):
            table.write_bytes(damaged)
            assert cache.get(scores).items() <= scores.items()
            records.merge_tables([table], folder)
            assert cache.get(scores).items() <= scores.items()
            for merged in set(folder.glob("*.table")) - {table}:
                merged.unlink()


@pytest.mark.slow
def test_writers_that_convert_at_once_without_locks_lose_nothing(folder):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(number)], cwd=ROOT) for number in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert ScoreCache("grown").get(scores_of(range(600))) == scores_of(range(600))
