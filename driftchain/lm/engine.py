"""Choosing a model's path: the fast path, until a failed self-check or an exception sends it to the reference path."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import torch

from driftchain.common.errors import ChainError, first_line
from driftchain.lm import matmul, memory
from driftchain.lm.decode_cuda import CaptureError
from driftchain.lm.model import Network
from driftchain.lm.self_check import Difference, SelfCheck

log = logging.getLogger(__name__)

Result = TypeVar("Result")

Comparison = Callable[[], dict[str, Difference]]
"""One part of a self-check. It runs both paths and returns their differences, by quantity."""


class Engine:
    """Records which path one model is on, and falls back when the fast path fails.

    Callers read `fast` and `graphs` each time they start a loop, and call the loop that these select.
    """

    def __init__(self, name: str, network: Network, fast: bool) -> None:
        self._name = name
        self._network = network
        self.fast = fast
        self.graphs = True  # Whether decoding on a GPU replays CUDA graphs.
        self.self_check: SelfCheck | None = None  # None until the check has run, and for a model with no fast path.
        self.fallbacks: list[str] = []  # What has failed so far.

    @property
    def metadata(self) -> dict[str, Any]:
        """The fields of meta.json that say how a generation was computed."""
        # "tuned" and "plain" are the stored names of the fast path and the reference path.
        metadata = {"engine": "tuned" if self.fast else "plain"}
        if self.self_check:
            metadata["self_check"] = "passed" if self.self_check.passed else "failed"
        if self.fallbacks:
            metadata["fallback"] = "; ".join(self.fallbacks)
        return metadata

    @property
    def precision(self) -> dict[str, str]:
        """The fields of meta.json that say in which dtype the model computes. The reference path is never mixed."""
        parts = self._network.rounding.parts
        if self.fast and parts:
            return {"dtype": "mixed", "bfloat16_parts": "+".join(parts)}
        return {"dtype": str(self._network.model.dtype).removeprefix("torch.")}

    def check(self, purpose: str, comparisons: Sequence[Comparison]) -> None:
        """Run a self-check, and fall back if it fails. A loaded model is checked only once for each `purpose`."""
        if not self.fast or self.self_check:
            return
        if purpose not in self._network.self_checks:
            self._network.self_checks[purpose] = self._run_comparisons(comparisons)
        self.self_check = self._network.self_checks[purpose]
        if not self.self_check.passed:
            self._stop_using_fast_path(f"failed its self-check ({self.self_check.problem})")
        elif self.self_check.capture_failure:
            self._stop_using_graphs(self.self_check.capture_failure)

    def recover(self, error: Exception, stage: str) -> bool:
        """Fall back after an exception in `stage`, such as "training". Return False if no fallback could help."""
        if not self.fast or not _may_be_fast_path_fault(error):
            return False
        if isinstance(error, CaptureError) and self.graphs:
            self._stop_using_graphs(str(error))
        else:
            self._stop_using_fast_path(f"failed in {stage} ({_describe(error)})")
        return True

    def run(
        self, stage: str, count: int, loop: Callable[[list[int]], Iterable[tuple[int, Result]]]
    ) -> Iterator[tuple[int, Result]]:
        """Yield the index and result of each of `count` items. After a fallback, the unfinished items start again.

        `loop` is given the indices of the items to compute. It yields (position in that list, result) pairs.
        """
        waiting = set(range(count))
        while waiting:
            indices = sorted(waiting)
            try:
                with closing(self._in_matmul_context(loop(indices))) as results:
                    for position, result in results:
                        waiting.remove(indices[position])
                        yield indices[position], result
                if waiting:
                    raise RuntimeError(f"{len(waiting)} results are missing")
            except Exception as error:
                if not self.recover(error, stage):
                    raise

    def run_decoding(
        self, count: int, rows: int, loop: Callable[[list[int], int], Iterable[tuple[int, Result]]]
    ) -> Iterator[tuple[int, Result]]:
        """Like `run`, for a decoding loop that is also told how many rows to use.

        When the GPU runs out of memory, the unfinished items start again in half as many rows.
        """

        def loop_with_retries(indices: list[int]) -> Iterator[tuple[int, Result]]:
            nonlocal rows
            waiting = dict(enumerate(indices))
            while waiting:
                positions = list(waiting)
                try:
                    for position, result in loop(list(waiting.values()), rows):
                        del waiting[positions[position]]
                        yield positions[position], result
                    return
                except torch.OutOfMemoryError:
                    rows = min(rows, len(positions)) // 2
                    if rows == 0:
                        raise
                    log.warning(f"The GPU ran out of memory. Generating continues with {rows} posts at once.")

        return self.run("decoding", count, loop_with_retries)

    def _in_matmul_context(self, results: Iterable[Result]) -> Generator[Result, None, None]:
        """Compute each result inside `matmul.context_for`, but yield it outside, so that the caller is not affected."""
        iterator = iter(results)
        while True:
            with matmul.context_for(self._network.head):
                result = next(iterator, None)
            if result is None:
                return
            yield result

    def _run_comparisons(self, comparisons: Sequence[Comparison]) -> SelfCheck:
        """Run the comparisons until one fails. If a graph cannot be captured, repeat that comparison without graphs."""
        started = time.perf_counter()
        differences: dict[str, Difference] = {}
        exception = None
        capture_failure = None
        waiting = list(comparisons)
        while waiting and all(difference.is_allowed for difference in differences.values()):
            try:
                # The loops are checked in float32 even under dtype=mixed, so that small faults show.
                with matmul.context_for(self._network.head), self._network.rounding.only(()):
                    differences |= waiting[0]()
                waiting.pop(0)
            except Exception as error:
                if not _may_be_fast_path_fault(error):
                    raise
                if isinstance(error, CaptureError) and self.graphs:
                    self.graphs = False
                    capture_failure = str(error)
                else:
                    exception = _describe(error)
                    break
        return SelfCheck(differences, time.perf_counter() - started, exception, capture_failure)

    def _stop_using_fast_path(self, cause: str) -> None:
        self.fast = False
        self.fallbacks.append(f"the fast path {cause}")
        log.warning(f"Note: the fast path of {self._name} {cause}. The slower reference path is used instead.")

    def _stop_using_graphs(self, cause: str) -> None:
        self.graphs = False
        self.fallbacks.append(f"a CUDA graph could not be captured ({cause})")
        log.warning(f"Note: a CUDA graph of {self._name} could not be captured ({cause}). Decoding uses no graphs.")


def _may_be_fast_path_fault(error: Exception) -> bool:
    """Tell whether the reference path might avoid this error.

    It would not avoid a ChainError, such as a NaN loss, or running out of memory. Each of those has its own message.
    """
    return not isinstance(error, ChainError) and not memory.is_out_of_memory(error)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
