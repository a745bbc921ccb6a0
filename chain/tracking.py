"""Logging a chain to Weights & Biases. The run folder is the record, so no failure here ever stops a chain."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chain.config import Config
from chain.identity import run_hash
from chain.store import HELD_OUT, Run
from metrics.errors import first_line

log = logging.getLogger(__name__)


class Wandb:
    """One wandb run a chain, with a step a generation.

    A resumed chain offers every generation again. Online, those that the server has are skipped. Offline, wandb
    cannot resume, so the newest offline folder holds the whole chain.
    """

    def __init__(self, config: Config, run: Run) -> None:
        self._run: Any = None
        with self._guard():
            import wandb

            online = config.wandb.mode == "online"
            if online and not wandb.login(prompt=False, verify=False):
                raise RuntimeError("there is no API key; run `wandb login`")
            self._run = wandb.init(
                id=run_hash(run.info["identity"]),
                name=run.name,
                project=config.wandb.project,
                entity=config.wandb.entity,
                mode=config.wandb.mode,
                resume="allow" if online else None,
                dir=run.folder,
                settings=wandb.Settings(silent=True, console="off", init_timeout=30),
            )
            self._run.config.update(run.info["config"], allow_val_change=True)
            self._run.define_metric("*", step_metric="generation")

    def log(self, generation: int, values: dict[str, float | None]) -> None:
        if self._run is None:
            return
        known = {name: value for name, value in values.items() if value is not None}
        with self._guard():
            if generation == HELD_OUT:
                self._run.summary.update({f"human/{name}": value for name, value in known.items()})
            elif generation >= self._run.step:
                self._run.log({"generation": generation, **known}, step=generation, commit=True)

    def finish(self, failed: bool) -> None:
        if self._run is not None:
            with self._guard():
                self._run.finish(exit_code=int(failed))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            log.warning(f"wandb is off for the rest of this chain: {first_line(error)}.")


@contextmanager
def trackers(config: Config, run: Run) -> Iterator[list[Wandb]]:
    if config.wandb.mode == "disabled":
        yield []
        return
    tracker, failed = Wandb(config, run), True
    try:
        yield [tracker]
        failed = False
    finally:
        tracker.finish(failed)
