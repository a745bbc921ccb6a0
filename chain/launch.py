"""Setting one chain up from its config. Everything that can be refused is refused before the first step."""

import logging
import platform
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from chain import identity, tracking
from chain.config import HELD_OUT_LOSS, Config
from chain.corpus.prepare import Corpus, prepare
from chain.display import Display
from chain.errors import ChainError
from chain.loop import run_chain
from chain.paths import writable
from chain.pool import Pool, Sizes
from chain.score import band, recipes
from chain.score.gauge import Gauge
from chain.score.scorer import Scorer
from chain.step import Step, held_out_losses
from chain.store import Run
from metrics.hub import Checkpoint, fetch

if TYPE_CHECKING:
    from chain.lm.learner import LoraLearner

log = logging.getLogger(__name__)

PACKAGES = ("driftchain", "torch", "transformers", "peft", "sentence-transformers", "detoxify", "numpy")


def launch(config: Config, display: Display) -> tuple[Run, dict[str, str]]:
    """Start, resume or extend the chain that `config` describes. Also return why a metric has gaps, if any has."""
    out = writable(config.out)
    corpus = prepare(config.dataset, display.progress, partial(band.rater, config))
    sizes = Sizes.of(config)
    _check_size(corpus, sizes, config)
    pool = Pool({domain: part.texts for domain, part in corpus.parts.items()}, sizes, config.seed)
    display.corpus(corpus, sizes)

    checkpoints = [fetch(name) for name in config.model.names]
    key = identity.identity(config, [checkpoint.identity for checkpoint in checkpoints], corpus.digest)
    folder = identity.locate(out, key, corpus)
    with ExitStack() as locked:
        stored = None
        if folder.exists():
            locked.enter_context(Run(folder).lock())  # Before any model takes memory from a process that holds it.
            stored = Run(folder)  # As the lock's last holder left it.
            # Stay on the weights that the chain began with, even if the hub has newer ones.
            checkpoints = [_pinned(checkpoint, stored) for checkpoint in checkpoints]
        learner, scorer, device = _load(config, display, checkpoints, corpus, stored)
        if not stored:
            locked.enter_context(_create(folder, config, key, corpus, pool, checkpoints).lock())
        run = Run(folder)
        done = run.committed()
        _record(run, config, corpus, scorer, done)
        display.start(run, done, device)
        held_out_loss = HELD_OUT_LOSS in config.metrics
        if held_out_loss and HELD_OUT_LOSS not in run.info["base_model"]:
            run.update(base_model=held_out_losses(learner.base_bits_per_byte, pool.held_out()))
        if held_out_loss and any(HELD_OUT_LOSS not in run.meta(t) for t in range(done)):
            log.warning(f"{HELD_OUT_LOSS} needs the trained model, so generations stored without it stay without it.")
        step = Step(pool, learner, config.seed, held_out_loss, config.save_adapters)
        with tracking.trackers(config, run) as trackers:
            run_chain(run, step, scorer, [display, *trackers], config.generations)
        if scorer.outages:
            scorer.fill_gaps(run)
    return run, scorer.outages


def _load(
    config: Config, display: Display, checkpoints: Sequence[Checkpoint], corpus: Corpus, stored: Run | None
) -> tuple["LoraLearner", Scorer, str]:
    """Load all that the chain will need, so that nothing can fail to load after the run has been changed."""
    # These take seconds to import, which a mistake in the data or the model's name need not wait for.
    from chain.lm.learner import LoraLearner
    from metrics.models import pick_device

    device = pick_device(config.device)
    anchors = stored.anchors() if stored else corpus.anchors()
    chosen = recipes.choose([metric for metric in config.metrics if metric != HELD_OUT_LOSS], config.as_dict())
    gauges = [Gauge(*pair, config.eval_size, anchors, device, config.score.cache) for pair in chosen.items()]
    scorer = Scorer(gauges, config.generations, display.progress)
    display.instruments(gauges)
    learner = LoraLearner(checkpoints, config, device, display.progress)
    earlier = [stored.meta(t) for t in range(stored.committed())] if stored else []
    trains = len(earlier) < config.generations
    for base in learner.load() if trains else []:
        if other := {meta["dtype"] for meta in earlier if meta["model"] == base.checkpoint.name} - {base.dtype}:
            log.warning(f"Note: stored generations ran in {min(other)}, and this machine goes on in {base.dtype}.")
    proven = stored.info["instruments"] if stored else {}
    if trains or not scorer.instruments().items() <= proven.items():
        scorer.load(proven)
    return learner, scorer, device


def _check_size(corpus: Corpus, sizes: Sizes, config: Config) -> None:
    has, needs = corpus.usable, sizes.humans_needed(config.generations)
    if has >= needs:
        return
    fix = "Lower train_size, eval_size or generations, raise ratio, or bring more posts."
    if corpus.domains:
        smallest = min(corpus.domains, key=lambda name: len(corpus.domains[name].texts))
        fix = f"Its domains have equal shares, and {smallest} has {len(corpus.domains[smallest].texts):,} posts. {fix}"
    elif has == config.dataset.max_posts:
        fix = "Raise dataset.max_posts, which caps the corpus."
    elif corpus.dropped:
        fix = f"Cleaning dropped {corpus.account()}. {fix}"
    raise ChainError(
        f"The corpus {corpus.name} has {has:,} usable posts, and this chain needs {needs:,} ({sizes.eval:,} held out, "
        f"{sizes.train:,} for generation 0, and {sizes.human:,} in each of {config.generations} generations).\n{fix}"
    )


def _pinned(checkpoint: Checkpoint, run: Run) -> Checkpoint:
    commit = run.info["model_revisions"][checkpoint.identity]
    return checkpoint if commit == checkpoint.commit else fetch(checkpoint.name, commit)


def _create(
    folder: Path, config: Config, key: dict[str, object], corpus: Corpus, pool: Pool, checkpoints: Sequence[Checkpoint]
) -> Run:
    info = {
        "identity": key,
        "config": config.as_dict(),
        "model_revisions": {checkpoint.identity: checkpoint.commit for checkpoint in checkpoints},
        "corpus": corpus.facts(),
        "instruments": {},
        "base_model": {},
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in PACKAGES}},
    }
    return Run.create(folder, info, pool.held_out(), corpus.anchors())


def _record(run: Run, config: Config, corpus: Corpus, scorer: Scorer, done: int) -> None:
    """Store what may have changed since the run was last started."""
    run.update(config={**config.as_dict(), "generations": max(config.generations, done)}, corpus=corpus.facts())
    scorer.adopt(run)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
