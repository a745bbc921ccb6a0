"""What runs inside a SLURM job, and when it asks to be run again."""

import json
import logging
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chain.attempt import slurm_task
from chain.cluster import slurm
from chain.errors import ChainError
from chain.protocols import no_progress
from chain.signals import Stopped, stopping_on
from chain.sweep import local, seats
from chain.sweep.manifest import Manifest, Script

log = logging.getLogger(__name__)

OUT_OF_TIME, PRE_EMPTED = "at its time limit", "pre-empted"
STALLS = 3  # Times in a row that a job may reach its limit with nothing to show.


def run_chains(script: Script) -> None:
    index = os.environ.get("SLURM_ARRAY_TASK_ID", "")
    if not index.isdecimal() or int(index) >= len(script.tasks):
        raise ChainError(f"This script is for sbatch, with array indices from 0 to {len(script.tasks) - 1}.")
    manifest = Manifest.read(script.folder.parent)
    runs = script.tasks[int(index)]
    with resuming(script, [script.out / run for run in runs]):
        local.run_all(manifest, runs, seats.in_this_job(script.share), no_progress)


@contextmanager
def resuming(script: Script, runs: list[Path]) -> Iterator[None]:
    """Stop at a signal, and then requeue if it meant the time limit or pre-emption."""
    job = slurm_task() or ""
    earlier = len(_log_of(script, job))
    with stopping_on(signal.SIGUSR1, signal.SIGTERM):
        try:
            yield
        except Stopped as stop:
            if job and (why := _why(job, stop.number, _log_of(script, job)[earlier:])):
                if why == OUT_OF_TIME:
                    _require_progress(script.stalls_path(job), runs)
                log.info(f"Job {job} is {why}, and requeues.")
                slurm.requeue(job)
            raise


def _why(job: str, number: int, printed: bytes) -> str | None:
    """SLURM sends TERM for scancel too. What it is ending the job for shows only in the line that it logs."""
    facts = slurm.facts(job)
    if facts.get("JobState") == "RUNNING":  # So far it has only warned.
        chosen = facts.get("PreemptTime", "None") != "None"
        return PRE_EMPTED if chosen else OUT_OF_TIME if number == signal.SIGUSR1 else None
    if found := re.search(rb"\*\*\* JOB .* CANCELLED .* DUE TO (PREEMPTION|TIME LIMIT)", printed):
        return PRE_EMPTED if found[1] == b"PREEMPTION" else OUT_OF_TIME
    return None


def _log_of(script: Script, job: str) -> bytes:
    try:
        return script.log_path(job).read_bytes()
    except OSError:
        return b""


def _require_progress(path: Path, runs: list[Path]) -> None:
    stored = sum(1 for run in runs for pattern in ("gen_*", "scores/*.json") for _ in run.glob(pattern))
    before, stalls = 0, 0
    with suppress(OSError, ValueError):
        before, stalls = json.loads(path.read_bytes())
    stalls = stalls + 1 if stored == before else 0
    if stalls >= STALLS:
        raise ChainError(f"The job reached its time limit {STALLS} times with no generation gained. Raise site.time.")
    path.write_text(json.dumps([stored, stalls]))
