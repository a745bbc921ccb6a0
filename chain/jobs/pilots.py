"""Estimating a chain's time from *pilots*: stored chains with the same learner and base models.

A generation's time has three parts: training, generating and scoring. Each is taken to grow in proportion to the posts
that it handles, so a small pilot gives an estimate for a larger chain, or for one with another policy or regime.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import ValidationError

from chain.config import FINE_TUNING_LEARNERS, Config, roles
from chain.config.sizes import Sizes
from chain.scoring import specs
from chain.store import Run
from chain.store.attempt import Attempt
from driftchain.common.errors import ChainError, MetricsError
from driftchain.common.nested import value_at
from metrics import registry

PILOTS_PER_KIND = 20  # At most this many stored chains of one kind are read for their times.

# The estimate follows a difference from the pilot in these keys.
SCALED_KEYS = (
    "train_size",
    "eval_size",
    "train.epochs",
    "sampling.max_new_tokens",
    "score.sample",
    "regime",
    "models_per_generation",
    "policy.name",
)
# A difference in these changes the time by an amount that the pilot cannot tell. A key in neither list, such as the
# learning rate, changes the posts but not the time.
UNSCALED_KEYS = ("metrics", "probes", "train.batch_size", "lora.targets", "task.block_tokens", "dtype", "engine")
POLICIES_WITH_OWN_WORK = ("filter", "random_filter", "resample", "random_resample", "edit", "custom")

Kind = tuple[str, ...]  # A chain's values of SCALED_KEYS and UNSCALED_KEYS, as text.


class Timing(NamedTuple):
    """What one pilot's generations took."""

    per_trained_post: float  # Seconds, for each time that a post is trained on.
    per_generated_post: float
    per_scored_post: float  # Everything else that a generation does counts as scoring.
    tokens_per_post: float
    cut_share: float  # The share of generated posts that reached `max_new_tokens`.
    max_new_tokens: int
    has_costly_metric: bool
    device: str


class Estimate(NamedTuple):
    """The time of some generations of one chain."""

    seconds: float
    devices: set[str]  # On which the pilots ran.
    scaled: list[str]  # The keys in which the pilots differ, and which the estimate follows.
    unscaled: list[str]  # What the estimate takes to cost the same as in the pilots, although it differs.


class Pilots:
    """The stored chains in `out` that have run a generation."""

    def __init__(self, out: Path) -> None:
        self._runs: dict[str, dict[Kind, list[Run]]] = {}  # By `_family`, and then by kind.
        self._timings: dict[tuple[str, Kind], list[Timing]] = {}
        for folder in Run.folders(out):
            with suppress(ChainError, KeyError):  # `status` reports a damaged run.
                run = Run(folder)
                if not run.is_imported and run.committed() > (1 if run.learner == "telephone" else 0):
                    config = run.config
                    self._runs.setdefault(_family(config), {}).setdefault(_kind(config), []).append(run)

    def estimate(self, config: Config, generations: range) -> Estimate | None:
        """Estimate these generations from the pilots that are most like the chain. Return None if there are none."""
        values = roles.completed(config.as_dict())
        family, kind = _family(values), _kind(values)
        by_kind = self._runs.get(family, {})

        def distance(other: Kind) -> tuple[int, int, int]:
            scaled, unscaled = _differences(kind, other)
            return len(unscaled), len(scaled), -by_kind[other][0].info.config["train_size"]

        for nearest in sorted(by_kind, key=distance):
            if (family, nearest) not in self._timings:
                self._timings[family, nearest] = _read_timings(by_kind[nearest][:PILOTS_PER_KIND])
            if timings := self._timings[family, nearest]:
                seconds = fmean(_seconds(config, generations, timing) for timing in timings)
                return Estimate(seconds, {timing.device for timing in timings}, *_differences(kind, nearest))
        return None


def _family(values: Mapping[str, Any]) -> str:
    """Return what a pilot must share with a chain to say anything about its time."""
    models = values["model"]["names"] if values["learner"] in FINE_TUNING_LEARNERS else []
    return str(
        [values["learner"], values["mode"], values["task"]["name"], models, values["own_learner"].get("_target_")]
    )


def _kind(values: Mapping[str, Any]) -> Kind:
    return tuple(str(value_at(values, key)) for key in (*SCALED_KEYS, *UNSCALED_KEYS))


def _differences(kind: Kind, pilot: Kind) -> tuple[list[str], list[str]]:
    """Return `Estimate.scaled` and `Estimate.unscaled`."""
    pairs = dict(zip((*SCALED_KEYS, *UNSCALED_KEYS), zip(kind, pilot, strict=True), strict=True))
    differing = [key for key, (ours, theirs) in pairs.items() if ours != theirs]
    unscaled = [key for key in differing if key in UNSCALED_KEYS]
    if "policy.name" in differing and not set(pairs["policy.name"]).isdisjoint(POLICIES_WITH_OWN_WORK):
        unscaled.append("the policy's own work")
    return [key.removesuffix(".name") for key in differing if key in SCALED_KEYS], unscaled


def _seconds(config: Config, generations: range, timing: Timing) -> float:
    # A higher limit lengthens only the posts that were cut, at most up to the new limit.
    limit = config.sampling.max_new_tokens
    tokens = min(timing.tokens_per_post + timing.cut_share * max(limit - timing.max_new_tokens, 0), limit)
    length = tokens / timing.tokens_per_post if limit != timing.max_new_tokens and timing.tokens_per_post else 1

    sizes = Sizes.of(config)
    epochs = config.train.epochs if config.fine_tunes else 1
    scored = _scored_posts(config, timing.has_costly_metric)
    seconds = 0.0
    for generation in generations:
        if config.mode == "telephone":
            generated = sizes.eval if generation else 0  # Generation 0 is the human texts.
        elif config.policy.name == "edit":
            generated = sizes.eval
        else:
            generated = sizes.generated + (sizes.examples if generation == 0 else 0)
        pool_generations = max(generation, 1) if config.regime == "accumulate_all" else 1
        trained = sizes.members * sizes.train * pool_generations * epochs
        seconds += trained * timing.per_trained_post
        seconds += generated * timing.per_generated_post * length
        seconds += scored * timing.per_scored_post
    return seconds


def _scored_posts(config: Config, has_costly_metric: bool) -> int:
    """Return the number of posts that decides the time to score a generation."""
    posts = min(config.score.sample or config.eval_size, config.eval_size) if has_costly_metric else config.eval_size
    return posts * len(config.dataset.instructions)


def _read_timings(runs: list[Run]) -> list[Timing]:
    timings = []
    for run in runs:
        with suppress(ChainError, MetricsError, KeyError, ValidationError):  # It is damaged, or of a later release.
            if not run.meta(run.committed() - 1).get("shared"):  # Another chain did that generation's work.
                timings.append(_timing(run))
    return timings


def _timing(run: Run) -> Timing:
    config = Config.model_validate(run.config)
    committed = run.committed()
    metas = [run.meta(generation) for generation in range(committed)]
    # The first generation of a process is slowed by warming up, so the last one is timed.
    last = metas[-1]
    posts = run.posts(committed - 1)
    generated = sum(post.is_output for post in posts) or 1
    epochs = config.train.epochs if config.fine_tunes else 1
    trained = len(run.train_ids(committed - 1)) * epochs or 1

    other_seconds = 0.0
    attempt = Attempt.read(run.attempt_path)
    if attempt and attempt.pace:  # Only the attempt's pace includes the scoring.
        timed = fmean(meta["train_seconds"] + meta["generate_seconds"] for meta in metas)
        other_seconds = max(attempt.pace - timed, 0)
    instruments = specs.choose(config.post_metrics, run.info.config) | specs.stored_in(run.info)
    has_costly_metric = any(
        registry.instrument_class(metric, spec.instrument).costly
        for metric, spec in instruments.items()
        if spec.instrument
    )
    return Timing(
        per_trained_post=last["train_seconds"] / trained,
        per_generated_post=last["generate_seconds"] / generated,
        per_scored_post=other_seconds / _scored_posts(config, has_costly_metric),
        tokens_per_post=last.get("written_tokens", 0) / generated,
        cut_share=last.get("cut_posts", 0) / generated,
        max_new_tokens=config.sampling.max_new_tokens,
        has_costly_metric=has_costly_metric,
        device=last["device"].partition(":")[0],
    )
