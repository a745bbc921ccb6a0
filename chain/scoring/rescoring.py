"""The `score` command for stored runs: it adds metrics, changes instruments, and fills in missing scores.

One instrument at a time goes through all the runs, so only one model is in memory. A run may come from someone else,
so its stored settings alone can neither run code nor send the user's API key to another host.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from chain.config import MODEL_METRICS
from chain.scoring import specs
from chain.scoring.metric import MetricScorer, format_notes, format_value, one_model_at_a_time
from chain.scoring.request import Request, require_used
from chain.scoring.scorer import RunScorer, first_scored
from chain.scoring.specs import MetricSpec
from chain.store import HELD_OUT, Run
from chain.store.attempt import Attempt
from driftchain.common.digests import digest
from driftchain.common.errors import ChainError, MetricsError, Unavailable
from driftchain.common.progress import Progress
from metrics import registry

log = logging.getLogger(__name__)

LOCAL_HOSTS = (None, "localhost", "127.0.0.1", "::1")  # None is the host of a judge that has no URL.


@dataclass(frozen=True)
class Outcome:
    """What the `score` command did."""

    changed: list[Run]
    problems: list[str]  # The reasons why some scores are still missing.


def score_runs(request: Request, progress: Progress) -> Outcome:
    """Score the runs that the request selects. A problem with one run or one metric does not stop the others."""
    problems: list[str] = []
    runs = request.runs(problems)
    log.info(f"Scoring {len(runs):,} {'runs' if len(runs) > 1 else 'run'} in {request.config.out}")
    runs_by_scorer = _plan(runs, request, problems)
    changed: dict[Path, Run] = {}
    for scorer in one_model_at_a_time(runs_by_scorer):
        log.info(f"\n{scorer.metric}: {scorer.label}")
        try:
            for run in runs_by_scorer[scorer]:
                try:
                    if _score_run(run.folder, scorer, progress):
                        changed[run.folder] = run
                except (ChainError, PermissionError) as error:  # This run is busy, damaged or read-only.
                    problems.append(str(error))
        except MetricsError as error:  # The instrument has failed, and would fail on the other runs too.
            problems.append(f"{scorer.metric} is unfinished. {error}")
    return Outcome(list(changed.values()), list(dict.fromkeys(problems)))


def _plan(runs: list[Run], request: Request, problems: list[str]) -> dict[MetricScorer, list[Run]]:
    """Return each scorer with the runs that it should score, and add to `problems`.

    All scorers are created here, so that a mistake in the command is reported before anything is scored.
    """
    config = request.config
    for metric in request.metrics or []:
        if all(_is_of_model(metric, run, request) for run in runs):
            log.warning(f"Note: {metric} needs each generation's trained model, so it cannot be added.")
    used: list[MetricSpec] = []
    scorers: dict[str, MetricScorer] = {}
    runs_by_scorer: dict[MetricScorer, list[Run]] = {}
    skipped: list[str] = []
    for run in runs:
        try:
            size = run.info.eval_size
            anchors = run.anchors()
            list(run.measured())
        except ChainError as error:
            problems.append(str(error))
            continue
        anchors_digest = digest(list(anchors.items()))
        mixed = run.info.config.get("dtype") == "mixed" and run.info.config.get("engine") != "plain"
        for metric, spec in _choose_specs(run, request).items():
            used.append(spec)
            if setting := specs.missing_permission(metric, spec, request.settings):
                message = f"{metric} runs code that the run names, so it is skipped. To allow it, add {setting}"
                skipped.append(message)
                if _has_gaps(run, metric, spec):
                    problems.append(message)
                continue
            # There is one scorer for each key.
            key = json.dumps([metric, asdict(spec), size, anchors_digest, mixed], sort_keys=True)
            try:
                if key not in scorers:
                    scorers[key] = MetricScorer(metric, spec, size, anchors, config.device, config.score.cache, mixed)
                runs_by_scorer.setdefault(scorers[key], []).append(run)
            except MetricsError as error:
                if asdict(spec) != run.info.recipes.get(metric):
                    raise  # The mistake is in the command.
                # The stored spec no longer works, for example because its file has moved.
                problems.append(f"{metric} was not checked for missing scores. {error}")

    if used:
        require_used(request, used)
    for message in dict.fromkeys(skipped):
        if message not in problems:
            log.warning(f"Note: {message}")
    if not (runs_by_scorer or problems or request.metrics or any(run.info.instruments for run in runs)):
        raise ChainError("These runs have no metrics to finish. Name some, as in metrics=[quality,length].")
    return runs_by_scorer


def _is_of_model(metric: str, run: Run, request: Request) -> bool:
    """Tell whether a metric is measured on the model. The user may have a metric of posts that is called perplexity."""
    return metric in MODEL_METRICS and metric not in (*run.info.instruments, *request.config.custom_metrics)


def _choose_specs(run: Run, request: Request) -> dict[str, MetricSpec]:
    """Return the spec of each metric to measure: the requested metrics, or else those that the run already has.

    Whatever the request does not set stays as the run last had it.
    """
    metrics = [metric for metric in request.metrics or run.info.instruments if not _is_of_model(metric, run, request)]
    earlier = _earlier_specs(run, metrics)

    has_criterion = any(_is_criterion(metric, request, earlier) for metric in metrics)
    for instrument in specs.selected_by_section(request.settings):
        suited_metrics = [metric for metric, instruments in registry.INSTRUMENTS.items() if instrument in instruments]
        if set(suited_metrics) & set(metrics) or (instrument == registry.JUDGE and has_criterion):
            continue  # One of the metrics can use this instrument.
        # None of the metrics can use this instrument. Unless the user listed the metrics, add those that can.
        if request.metrics:
            raise ChainError(f"The {instrument} instrument is for {' and '.join(suited_metrics)}. Add that to metrics.")
        metrics += suited_metrics
        earlier = specs.from_stored_config(suited_metrics, run.info.config) | earlier

    trusted = {metric: _without_secrets(spec, request) for metric, spec in earlier.items()}
    chosen = specs.choose(metrics, request.settings, trusted)

    is_quality_judged = "quality" in chosen and chosen["quality"].instrument == registry.JUDGE
    if request.settings.get("judge", {}).get("prompt") and not is_quality_judged:
        raise ChainError(
            f"judge.prompt is the judge's rubric for quality, but no judge scores quality in {run.name}. "
            "Add instruments.quality=judge and judge.model, or drop judge.prompt."
        )
    stored_judge = run.info.config.get("judge", {})
    if is_quality_judged and earlier["quality"].instrument != registry.JUDGE and "prompt" in stored_judge:
        # A run that is judged for the first time gets the prompt in its config, such as `paper` at scale=paper.
        chosen["quality"].options.setdefault("prompt", stored_judge["prompt"])
    _require_generations_exist(run, request)
    return chosen


def _earlier_specs(run: Run, requested: list[str]) -> dict[str, MetricSpec]:
    """Return the run's stored specs. Its other metrics, and the requested built-in ones, get specs from its config."""
    stored = specs.stored_in(run.info)
    built_in = [metric for metric in requested if metric in registry.INSTRUMENTS]
    others = [metric for metric in dict.fromkeys([*run.info.instruments, *built_in]) if metric not in stored]
    return specs.from_stored_config(others, run.info.config) | stored


def _is_criterion(metric: str, request: Request, earlier: Mapping[str, MetricSpec]) -> bool:
    """Return whether the command or the run defines this metric with a prompt for the judge."""
    options = request.settings.get("instruments", {}).get(metric) or earlier.get(metric, MetricSpec()).options
    return registry.is_criterion(metric, options)


def _require_generations_exist(run: Run, request: Request) -> None:
    count = run.info.generations
    for generation in request.settings.get("score", {}).get("generations") or []:
        if not -count <= generation < count:
            raise ChainError(
                f"score.generations has {generation}, but the generations of {run.name} go from 0 to {count - 1}."
            )


def _without_secrets(spec: MetricSpec, request: Request) -> MetricSpec:
    """Return a stored spec that cannot choose which API key is sent, or send the usual key to a remote host.

    A remote judge whose URL the command does not repeat gets only the key in DRIFTCHAIN_JUDGE_KEY.
    """
    options = {key: value for key, value in spec.options.items() if key != "key_env"}
    if not request.config.judge.url and urlsplit(options.get("url") or "").hostname not in LOCAL_HOSTS:
        options["key_env"] = "DRIFTCHAIN_JUDGE_KEY"
    return replace(spec, options=options)


def _generations(run: Run) -> range:
    """Return HELD_OUT, if the run has human posts, and the run's committed generations."""
    return range(first_scored(run), run.committed())


def _has_gaps(run: Run, metric: str, spec: MetricSpec) -> bool:
    """Return whether a generation that should have the metric lacks it."""
    due = [generation for generation in _generations(run) if spec.covers(generation, run.info.generations)]
    return any(metric not in run.scores(generation) for generation in due)


def _score_run(folder: Path, scorer: MetricScorer, progress: Progress) -> bool:
    """Give one run all its scores for one metric. Return whether the run changed."""
    with Run(folder).lock():
        run = Run(folder)  # It is read again, because the previous holder of the lock may have changed it.
        run_scorer = RunScorer([scorer], run.info.generations, progress)
        is_new_instrument = run.info.instruments.get(scorer.metric) != run_scorer.instruments()[scorer.metric]
        if is_new_instrument or _has_gaps(run, scorer.metric, scorer.spec):
            run.verify()
        if is_new_instrument:
            scorer.instrument.load()
            if run.info.imported and any(run.info.imported.left_out):
                log.warning(f"Note: {run.name} lacks the posts that its export left out, which may bias this score.")
        run_scorer.record_instruments(run)

        unscored = [generation for generation in _generations(run) if run_scorer.missing(run, generation)]
        for generation in unscored:
            run_scorer.fill(run, generation)
            if scorer.metric in run_scorer.outages:
                raise Unavailable(run_scorer.outages[scorer.metric])
        got_points = [generation for generation in _generations(run) if run_scorer.fill_points(run, generation)]

        attempt = Attempt.read(run.attempt_path)
        if attempt and attempt.gaps.pop(scorer.metric, None):
            attempt.save()
        log.info(f"  {run.name}  {_summary(run, scorer.metric)}")
        return is_new_instrument or bool(unscored) or bool(got_points)


def _summary(run: Run, metric: str) -> str:
    """Return a line with the metric's value for the human posts, and for the first and last scored generation."""
    scores = {generation: score for generation in _generations(run) if (score := run.scores(generation).get(metric))}
    if not scores:  # An import was stopped before it stored a generation.
        return "no posts"
    shown = sorted({*list(scores)[: 2 if run.has_human_posts else 1], max(scores)})
    cells = []
    for generation in shown:
        name = "human" if generation == HELD_OUT else f"generation {generation}"
        cells.append(f"{name} {format_value(scores[generation].value)}")
    return ", ".join(cells) + format_notes(scores[shown[-1]])
