"""The verb `score` with probes: on the saved adapters of stored runs, or on any model with no chain."""

import json
import logging
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from chain import learners
from chain.config import Config
from chain.learners.loglikelihood import LikelihoodModel
from chain.learners.protocol import Learner
from chain.scoring.metric import format_value
from chain.scoring.probing import Prober, settings_for
from chain.scoring.request import Request
from chain.scoring.rescoring import Outcome
from chain.store import Run
from driftchain.common import atomic
from driftchain.common.devices import pick_device
from driftchain.common.digests import digest
from driftchain.common.errors import ChainError, UserError
from driftchain.common.formats import csv_bytes
from driftchain.common.hub import Checkpoint
from driftchain.common.paths import safe_name, writable
from driftchain.common.progress import Progress
from driftchain.lm.model_cache import ModelCache, explain_memory_errors
from metrics.probes.base import Row

log = logging.getLogger(__name__)

NO_ADAPTER_FIX = "Run it with probes= or save_adapters=true, in another out=."
TABLE_HEADING = f"{'':48}{'value':>9}  {'95% interval':22}{'chance':>7}{'log p':>9}  best shortcut"


def probe_models(config: Config, progress: Progress) -> None:
    """Probe each of `model.names` as it is. Print the results, and save them under `out`/probed."""
    out = writable(config.out)
    device = pick_device(config.device)
    prober = Prober(config.probes, config.as_dict()["probe"])
    question_counts = [
        f"{name} with {description['questions']:,} questions"
        for name, description in prober.descriptions.items()
        if "questions" in description
    ]
    log.info(", ".join([f"Scale {config.scale}", "no chain", *question_counts]))

    checkpoints = [learners.fetch_checkpoint(name, uses_chat_template=False) for name in config.model.names]
    leaderboard_columns = {}
    for checkpoint in checkpoints:
        rows, dtype, columns = _probe_model(checkpoint, prober, config, device, progress)
        if columns:
            leaderboard_columns[checkpoint.name] = columns
        metadata = {
            "model": checkpoint.name,
            "revision": checkpoint.commit,
            "dtype": dtype,
            "probes": prober.descriptions,
        }
        name = f"{safe_name(Path(checkpoint.name).name)}-{digest([checkpoint.identity, metadata])[:10]}"
        folder = out / "probed" / name
        folder.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame([{"probe": column, **row} for column, row in rows.items()])
        atomic.write_bytes(folder / "probes.csv", csv_bytes(table))
        atomic.write_bytes(folder / "probes.json", json.dumps({**metadata, "rows": rows}, indent=2).encode())
        log.info(f"\nThese values: {folder}")
    if len(leaderboard_columns) > 1:
        _save_leaderboard(leaderboard_columns, out / "probed" / "leaderboard.csv")
    elif len(checkpoints) > 1 and "values" in config.probes:
        log.warning(
            "Note: there is no leaderboard, since its factor models need more personas or items. "
            "With the built-in questionnaire, set probe.values.personas=50."
        )


def _save_leaderboard(columns: dict[str, list[float]], path: Path) -> None:
    from metrics.probes.values.structure import leaderboard

    table = leaderboard(columns)
    atomic.write_bytes(path, csv_bytes(table))
    log.info(f"\n{table.to_string(index=False, float_format='{:.3f}'.format)}\n\nThe leaderboard of values: {path}")


@explain_memory_errors()
def _probe_model(
    checkpoint: Checkpoint, prober: Prober, config: Config, device: str, progress: Progress
) -> tuple[dict[str, Row], str, list[float]]:
    """Load one model and print each result as it comes.

    Return the results by name, the model's dtype, and its columns for the leaderboard of values, if it has any.
    """
    model_cache = ModelCache([checkpoint], config.model_dtype, device, None)
    network, tokenizer = model_cache.get(checkpoint)
    model_cache.activate(network)
    model = LikelihoodModel(network, tokenizer, config.engine == "auto" and network.has_fast_path, progress)
    log.info(f"\n{checkpoint.name}\n{TABLE_HEADING}")
    rows = {}
    columns = []
    for name, probe in prober.probes.items():
        result = probe.measure(model)
        columns += result.get("leaderboard", [])
        for breakdown, row in result["rows"].items():
            column = f"{name}.{breakdown}" if breakdown else name
            rows[column] = row
            log.info(_table_line(column, row))
    is_mixed = model.engine.precision["dtype"] == "mixed"
    return rows, "mixed" if is_mixed else str(network.model.dtype), columns


def _table_line(name: str, row: Row) -> str:
    interval = "" if row["low"] is None else f"{row['low']:.3g} to {row['high']:.3g}"
    line = f"{name:48}{format_value(row['value']):>9}  {interval:22}"
    if "chance" in row:
        log_probability = f"{row['log_probability']:.2f}" if "log_probability" in row else ""
        line += f"{row['chance']:7.2f}{log_probability:>9}  {row['shortcut']:.2f} {row['shortcut_name']}"
    if "people" in row:
        line += f"  (people: {row['people']:g})"
    return line.rstrip()


def probe_runs(request: Request, progress: Progress) -> Outcome:
    """Probe every stored generation that has a saved adapter. A problem with one run does not stop the others."""
    names = request.config.probes
    device = pick_device(request.config.device)
    model_cache: dict[Any, Any] = {}
    changed: list[Run] = []
    problems: list[str] = []

    @cache  # Runs with the same settings share a prober, so that its data files are read once.
    def prober_for(name: str, settings_json: str) -> Prober:
        return Prober([name], json.loads(settings_json))

    for found in request.runs(problems):
        try:
            probers = [prober_for(name, json.dumps(settings_for(found, name, request))) for name in names]
            with found.lock():
                run = Run(found.folder)  # Read it again, since the lock's last holder may have changed it.
                _require_adapters(run, names)
                learner = _learner_of(run, device, progress, model_cache)
                without_adapter = max(prober.fill(run, learner) for prober in probers)
        except UserError as error:
            problems.append(str(error))
            continue
        changed.append(run)
        log.info(f"{run.name}: probed")
        if without_adapter:
            problems.append(f"{run.name} has no adapters for {without_adapter} of its generations. {NO_ADAPTER_FIX}")
    return Outcome(changed, problems)


def _require_adapters(run: Run, names: list[str]) -> None:
    """Refuse a run that has no saved adapter, unless its models were given these probes while it ran."""
    if run.is_imported:
        raise ChainError(f"{run.name} was imported, so it has no model to probe. Select other runs.")
    has_adapters = any(run.adapter_path(generation).exists() for generation in range(run.committed()))
    was_probed = run.info.probes.keys() >= set(names)
    # The test of `saves_weights` also keeps a stored run's custom learner from being imported.
    if not learners.capabilities(run).saves_weights or not (has_adapters or was_probed):
        raise ChainError(f"{run.name} has no adapters to probe. {NO_ADAPTER_FIX}")


def _learner_of(run: Run, device: str, progress: Progress, model_cache: dict[Any, Any]) -> Learner:
    """Return the learner that trained a run, on the base models that the run began with."""
    config = Config.model_validate(run.config)
    checkpoints = [
        learners.pinned_checkpoint(
            learners.fetch_checkpoint(name, config.uses_chat_template), run, config.uses_chat_template
        )
        for name in config.base_models
    ]
    resources = learners.Resources(checkpoints, device, progress, model_cache, run.info.identity["corpus"])
    return learners.build(config, resources)
