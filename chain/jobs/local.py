"""Running chains on a pool of worker processes. A chain that fails, or whose process dies, stops no other."""

import logging
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait

from chain.jobs.manifest import Manifest, worker_attempt_path, worker_log_path
from chain.jobs.slots import WorkerSlot
from chain.jobs.worker import Outcome, Result, serve
from chain.store import Run
from chain.store.attempt import Attempt, AttemptState, Failure
from driftchain.common.errors import ChainError
from driftchain.common.progress import Progress

log = logging.getLogger(__name__)

GRACE_SECONDS = 45  # How long workers may take to stop before they are killed.


class Worker:
    """The pool's handle on one worker process. chain/jobs/worker.py is what runs inside that process."""

    def __init__(self, slot: WorkerSlot, manifest: Manifest) -> None:
        self.slot = slot
        self.run = ""  # The chain that it was last given.
        self._manifest = manifest
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.connection, worker_end = context.Pipe()
        self.process = context.Process(target=serve, args=(worker_end, manifest.out))
        with _inherited_by_children(slot.environment()):
            self.process.start()
        worker_end.close()

    def start_chain(self, run: str) -> None:
        self.run = run
        on_gpu = "" if self.slot.gpu is None else f" on GPU {self.slot.gpu}"
        log.info(f"{run}: started{on_gpu}")
        with suppress(OSError):  # If the process has died, `receive_result` reports that.
            self.connection.send((run, self._manifest.chains[run], self._manifest.goals[run]))

    def receive_result(self) -> Result:
        """Wait for the chain's result. If the process dies instead, record that in its attempt."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
        cause = _describe_death(self.process.exitcode or 0)
        path = worker_attempt_path(self._manifest.out, self.run)
        goal = self._manifest.goals[self.run]
        Attempt(path, goal.generations, goal.scoring, AttemptState.FAILED, cause, Failure.DIED).save()
        return Result(Outcome.FAILED, cause, worker_is_reusable=False)


class WorkerPool:
    """Hands chains to workers, with at most one worker in each slot."""

    def __init__(self, manifest: Manifest, runs: Sequence[str], slots: Sequence[WorkerSlot]) -> None:
        self._manifest = manifest
        self._runs = runs
        self._slots = slots
        # The highest ratio writes the most posts in generation 0, so the others of its seed then need not train that.
        in_order = sorted(runs, key=lambda run: -manifest.chains[run]["ratio"])
        # Slots that take the same chains share one queue.
        self._waiting = {slot.runs: deque(filter(slot.takes, in_order)) for slot in slots}
        self._started: list[Worker] = []
        self._working: list[Worker] = []

    def run(self, progress: Progress) -> dict[str, Result]:
        """Try every chain once, and return the results by run. No worker outlives the call."""
        results: dict[str, Result] = {}
        goals = self._manifest.goals
        total_generations = sum(goals[run].generations for run in self._runs)
        ended_generations = 0  # The total generations of the chains that have a result.
        try:
            for slot in self._slots:
                self._start_next_chain(slot)
            while self._working:
                under_way = sum(self._committed(worker.run) for worker in self._working)
                progress("generations", ended_generations + under_way, total_generations)
                ready = wait([worker.connection for worker in self._working], timeout=1)
                for worker in [worker for worker in self._working if worker.connection in ready]:
                    self._working.remove(worker)
                    result = worker.receive_result()
                    results[worker.run] = result
                    ended_generations += goals[worker.run].generations
                    count = f"{len(results):,} of {len(self._runs):,}"
                    log.info(f"{worker.run}: {result.outcome} ({count}). {result.cause}".strip())
                    self._start_next_chain(worker.slot, worker if result.worker_is_reusable else None)
        finally:
            self._stop_workers()
        return results

    def _start_next_chain(self, slot: WorkerSlot, worker: Worker | None = None) -> None:
        """Give the slot's next chain to `worker`, or to a new worker. If no chain is left, let `worker` exit."""
        waiting = self._waiting[slot.runs]
        if not waiting:
            if worker:
                worker.connection.close()
            return
        if worker is None:
            worker = Worker(slot, self._manifest)
            self._started.append(worker)
        self._working.append(worker)
        worker.start_chain(waiting.popleft())

    def _committed(self, run: str) -> int:
        """Return how many of the generations that the sweep asks of a chain are stored, for the progress bar."""
        try:
            return min(Run(self._manifest.out / run).committed(), self._manifest.goals[run].generations)
        except ChainError:
            return 0

    def _stop_workers(self) -> None:
        for worker in self._working:
            worker.process.terminate()
        for worker in self._started:
            worker.connection.close()
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            for worker in self._started:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            for worker in self._started:
                worker.process.kill()


def run_all(manifest: Manifest, runs: Sequence[str], slots: Sequence[WorkerSlot], progress: Progress) -> list[str]:
    """Run these chains of a sweep, and return those that another process holds.

    Once all have been tried, raise if any of the others did not finish.
    """
    results = WorkerPool(manifest, runs, slots).run(progress)
    unfinished = [run for run in runs if results[run].outcome in (Outcome.FAILED, Outcome.STOPPED)]
    if unfinished:
        raise ChainError(
            f"{len(unfinished):,} of {len(runs):,} chains did not finish. The log of the first is "
            f"{worker_log_path(manifest.out, unfinished[0])}\n"
            "`python -m chain status` shows each cause. Repeat the command to try them again."
        )
    return [run for run in runs if results[run].outcome is Outcome.BUSY]


def _describe_death(exit_code: int) -> str:
    """Explain a worker's exit code. A negative one is the number of the signal that ended the process."""
    how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    cause = f"Its process died ({how})."
    if exit_code == -9:  # SIGKILL, which Linux sends when memory runs out.
        cause += " It may have run out of memory: run fewer chains at once."
    return cause


@contextmanager
def _inherited_by_children(environment: dict[str, str]) -> Iterator[None]:
    """Make a process that starts in this context have these variables, and ignore Ctrl-C, from its first instruction.

    The pool takes Ctrl-C itself, and then stops its workers.
    """
    previous_values = {name: os.environ.get(name) for name in environment}
    os.environ.update(environment)
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
