"""The verb `log`: stored chains to wandb, with no training and no scoring."""

import logging
from collections.abc import Sequence
from pathlib import Path

from chain import atomic
from chain.config import Wandb
from chain.errors import Busy, ChainError
from chain.score.request import Request
from chain.store import Run
from chain.tracking import dashboard
from chain.tracking.tracker import Tracker
from metrics.errors import first_line

log = logging.getLogger(__name__)


def log_runs(request: Request, with_dashboard: bool) -> None:
    if request.config.wandb.mode == "disabled":
        raise ChainError("Nothing is logged unless you ask. Add wandb.mode=online to upload, or wandb.mode=offline.")
    runs, busy = request.runs(), []
    for run in runs:
        try:
            with run.lock():
                tracker = Tracker(_settings(request, run), run)
                tracker.finish(failed=run.committed() < run.info["config"]["generations"])
        except Busy:
            busy.append(run.name)
            continue
        if tracker.problem:
            raise ChainError(f"Cannot log {run.name}: {tracker.problem}. Repeat the command to go on.")
        log.info(f"{run.name}: {run.committed()} generations logged")
    if with_dashboard:
        _save_dashboard(runs, _settings(request, runs[0]), Path(request.config.out).expanduser())
    if busy:
        raise ChainError(f"{len(busy):,} chains are running and were left out, such as {busy[0]}. Repeat this later.")


def _settings(request: Request, run: Run) -> Wandb:
    """Return the run's own project and group, unless the command names others. Whose account it is, it must name."""
    own = {key: value for key, value in run.info["config"]["wandb"].items() if key != "entity"}
    return Wandb.model_validate({"entity": None, **own, **request.given["wandb"]})


def _save_dashboard(runs: Sequence[Run], settings: Wandb, out: Path) -> None:
    if settings.mode == "offline":
        view = dashboard.build(runs, settings.entity or "", settings.project)._to_model()
        atomic.write_bytes(out / "dashboard.json", view.spec.model_dump_json(by_alias=True, exclude_none=True).encode())
        return log.info(f"The dashboard's specification: {out / 'dashboard.json'}. wandb.mode=online publishes it.")
    import wandb

    try:
        workspace = dashboard.build(runs, settings.entity or str(wandb.Api().default_entity), settings.project).save()
    except Exception as error:  # wandb and its HTTP client each raise their own kinds.
        raise ChainError(
            f"The runs are logged, but not the dashboard: {first_line(error)}. Check wandb.entity."
        ) from error
    log.info(f"Dashboard: {workspace.url}")
