"""The sides that the speed benchmark compares in each stage: Driftchain and its rivals.

Each side runs in a separate process, so that no side affects another's peak memory or allocator.
"""

import importlib
import multiprocessing
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.case import Case, Result, timed_python

OURS = "Driftchain"
OURS_IN_FLOAT32 = "Driftchain in float32"
BATCHES = (16, 32, 64)  # Batch sizes for `generate`. Larger ones can exhaust a machine's memory.
# The variants of llama.cpp: its number of parallel sequences, and its kind of KV cache. A split cache is slow above 64.
SERVERS = ((64, "split"), (128, "unified"))


@dataclass
class Side:
    """One tool with one choice of options. Sides with the same name are variants of one tool.

    `function` is "module.name" under benchmarks/. It takes (case, repeat, **options) and returns a Result.
    """

    name: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str | None = None  # It replaces the case's.
    _worker: ProcessPoolExecutor | None = None

    @property
    def variant(self) -> str:
        """The options as a label, such as "batch 64"."""
        return ", ".join(f"{key} {value}" for key, value in self.options.items() if key != "program")

    def measure(self, case: Case, repeat: int) -> Result:
        """Take one measurement in this side's process, which stays alive until `close`."""
        if self._worker is None:
            self._worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        if self.dtype:
            case = case.in_dtype(self.dtype)
        return self._worker.submit(_call, self.function, case, repeat, self.options).result()

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown()
            self._worker = None


def training() -> list[Side]:
    return [Side(OURS, "ours.train"), Side("Trainer", "usual.train")]


def decoding(posts: int, batches: Sequence[int], llama_server: str | None) -> list[Side]:
    batches = sorted({min(posts, batch) for batch in batches})
    sides = [Side(OURS, "ours.decode"), *(Side("generate", "usual.decode", {"batch": batch}) for batch in batches)]
    if not llama_server:
        return sides
    for slots, cache in SERVERS:
        options = {"program": llama_server, "slots": min(posts, slots), "cache": cache}
        sides.append(Side("llama.cpp", "llamacpp.decode", options))
    return sides


def whole_chain(batch: int) -> list[Side]:
    return [Side(OURS, "sides.our_chain"), Side("usual recipe", "sides.usual_chain", {"batch": batch})]


def in_both_precisions(sides: Sequence[Side]) -> list[Side]:
    """Return the sides for dtype=mixed: each tool in float32, and with its own way of using bfloat16."""
    both = []
    for side in sides:
        if side.name == OURS:
            both += [side, replace(side, name=OURS_IN_FLOAT32, dtype="float32")]
        else:
            both += [replace(side, dtype="float32"), replace(side, name=f"{side.name} in bfloat16")]
    return both


def our_chain(case: Case, repeat: int) -> Result:
    """Time a whole chain with Driftchain's command, including its start-up."""
    with tempfile.TemporaryDirectory(dir=case.scratch) as folder:
        arguments = ["-m", "chain.run", *case.arguments, f"seed={repeat}", f"out={folder}"]
        return {**timed_python(arguments, Path(folder) / "log"), "work": case.config.generations}


def usual_chain(case: Case, repeat: int, batch: int) -> Result:
    """Time the same chain with the baseline in usual.py, including its start-up."""
    arguments = ["-m", "benchmarks.usual", str(case.scratch), str(batch), *case.arguments, f"seed={repeat}"]
    return {**timed_python(arguments, case.scratch / "usual.log"), "work": case.config.generations}


def _call(function: str, case: Case, repeat: int, options: dict[str, Any]) -> Result:
    sys.stdout = sys.stderr  # Trainer prints its progress, and stdout must hold only the table.
    module, _, name = function.partition(".")
    return dict(getattr(importlib.import_module(f"benchmarks.{module}"), name)(case, repeat, **options))
