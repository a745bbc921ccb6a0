"""Setting up one chain from its config, and running it.

The order matters. Everything that can be refused or can fail to load is tried before the run's folder is created or
changed, so that a mistake costs no training and leaves a stored run as it was.
"""

import logging
import platform
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from chain import identity, learners, policies
from chain.config import Config
from chain.config.sizes import Sizes
from chain.corpus.enough import check_size
from chain.corpus.holdout import rows_of
from chain.corpus.load import CorpusLoader
from chain.corpus.prepare import Corpus
from chain.display import Display
from chain.learners import weights
from chain.learners.protocol import Metadata
from chain.loop import run_chain
from chain.pool import Pool, Rules
from chain.resuming import Resumption
from chain.scoring.metric import MetricScorer
from chain.scoring.outdated import chain_specs
from chain.scoring.scorer import RunScorer
from chain.scoring.specs import MetricSpec
from chain.step import ChainStep, Sharing, build_step
from chain.store import Run
from chain.store.attempt import Goal, Pace, attempting
from chain.store.locator import Locator, require_same, run_hash
from chain.store.shared import SharedResults
from chain.tracking.tracker import trackers
from driftchain.common.devices import pick_device
from driftchain.common.errors import ChainError
from driftchain.common.hub import Checkpoint
from driftchain.common.paths import writable

log = logging.getLogger(__name__)

# The packages whose versions run.json records.
PACKAGES = ("driftchain", "torch", "transformers", "peft", "sentence-transformers", "detoxify", "numpy")


def launch(
    config: Config,
    display: Display,
    model_cache: dict[Any, Any] | None = None,
    planned: Path | None = None,
    resumed: Resumption | None = None,
) -> tuple[Run, dict[str, str]]:
    """Start, resume or extend the chain that `config` describes.

    A sweep passes `model_cache`, which keeps base models loaded between chains, and `planned`, the folder that it
    planned for this chain. Such a chain shares results with the others of its seed. `resumed` is the run that `resume=`
    names, with its stored settings.

    Return the run, and for each metric that could not be scored in full, the cause.
    """
    out = writable(config.out)
    corpus = CorpusLoader(config, display.progress).corpus(config.cluster)
    pool = _build_pool(config, corpus)
    display.corpus(corpus, pool.sizes)
    checkpoints = [learners.fetch_checkpoint(name, config.uses_chat_template) for name in config.base_models]
    chain_identity = identity.identity(config, [checkpoint.identity for checkpoint in checkpoints], corpus.digest)
    folder = _find_folder(out, chain_identity, corpus, planned, resumed)

    with ExitStack() as stack:
        stored = None
        if folder.exists():
            # Lock the run before loading any model, which would take memory from a process that is running it.
            stack.enter_context(Run(folder).lock())
            stored = _open_verified(folder)
            checkpoints = [
                learners.pinned_checkpoint(checkpoint, stored, config.uses_chat_template) for checkpoint in checkpoints
            ]

        device = _pick_device(config)
        earlier_models = _earlier_models(stored)
        stored_parts = {model.get("model", ""): model.get("bfloat16_parts", "") for model in reversed(earlier_models)}
        resources = learners.Resources(checkpoints, device, display.progress, model_cache, corpus.digest, stored_parts)
        shared = SharedResults(out, [corpus.digest, config.seed, device, _versions()]) if planned else None
        sharing = Sharing(shared, identity.of_first_model(chain_identity, checkpoints)) if shared else None
        step = build_step(config, pool, resources, sharing)
        metric_specs = resumed.specs if resumed else chain_specs(config.as_dict(), config.post_metrics, stored)
        scorer = _build_scorer(config, metric_specs, corpus, stored, device, display, shared)
        generations_left = config.generations - (stored.committed() if stored else 0)
        weights.check_disk(config, [checkpoint.folder for checkpoint in checkpoints], generations_left, out)
        _load_models(config, step, scorer, stored, earlier_models)

        # Nothing has been written to the run until here.
        if not stored:
            stack.enter_context(_create_run(folder, config, chain_identity, corpus, pool, checkpoints).lock())
        run = Run(folder)
        done = run.committed()
        _record_settings(run, config, corpus, resumed)
        scorer.record_instruments(run)
        attempt = stack.enter_context(attempting(run.attempt_path, Goal.of(config.as_dict()), bool(planned)))

        display.start(run, done, device if checkpoints else "cpu")
        step.attach(run)
        display.heading(run)
        with trackers(config.wandb, run) as remote_trackers:
            run_chain(run, step, scorer, [display, Pace(attempt, done), *remote_trackers], config.generations)
            if scorer.outages:
                scorer.fill_gaps(run)
        attempt.gaps = scorer.outages | step.gaps
    return run, attempt.gaps


def _build_pool(config: Config, corpus: Corpus) -> Pool:
    check_size(corpus, config)
    rules = Rules(config.regime, config.pool.deduplicate, policies.build(config))
    return Pool(rows_of(corpus), Sizes.of(config), config.seed, rules)


def _find_folder(
    out: Path, chain_identity: dict[str, Any], corpus: Corpus, planned: Path | None, resumed: Resumption | None
) -> Path:
    """Return the chain's folder, which need not exist yet."""
    if resumed:
        require_same(resumed.run, chain_identity)
        return resumed.run.folder
    if planned:
        if not planned.name.endswith(run_hash(chain_identity)):
            raise ChainError(
                "The corpus or a model has changed since the sweep was planned. Repeat the sweep's command."
            )
        return planned
    return Locator(out).find(chain_identity, corpus)


def _open_verified(folder: Path) -> Run:
    """Read a locked run afresh, since the lock's last holder may have changed it, and check its files."""
    run = Run(folder)
    run.verify()
    if lost := run.lost():
        log.warning(
            f"Note: generation {lost[0]} was stored once and is gone, so it is made again. Its posts may "
            "differ if the machine or the versions do. To keep the earlier ones, stop and restore its folder."
        )
    return run


def _pick_device(config: Config) -> str:
    # Looking for a GPU imports PyTorch, which takes longer than a whole n-gram chain. So a chain with no base model
    # leaves device=auto as it is, and any instrument that needs a device looks for one itself.
    device = pick_device(config.device) if config.base_models else config.device
    if config.scale == "paper" and device == "cpu" and config.device == "auto":
        log.warning("Note: PyTorch sees no GPU, so this chain runs at paper scale on the CPU.")
    return device


def _build_scorer(
    config: Config,
    metric_specs: dict[str, MetricSpec],
    corpus: Corpus,
    stored: Run | None,
    device: str,
    display: Display,
    shared: SharedResults | None,
) -> RunScorer:
    anchors = stored.anchors() if stored else corpus.anchors()
    metric_scorers = [
        MetricScorer(metric, spec, config.eval_size, anchors, device, config.score.cache, config.model_dtype == "mixed")
        for metric, spec in metric_specs.items()
    ]
    scorer = RunScorer(metric_scorers, config.generations, display.progress, shared if config.score.cache else None)
    display.instruments(metric_scorers)
    return scorer


def _earlier_models(stored: Run | None) -> list[Metadata]:
    """Return the metadata of every model of a run's stored generations."""
    stored_metadata = [stored.meta(generation) for generation in range(stored.committed())] if stored else []
    return [model for metadata in stored_metadata for model in metadata.get("members", [metadata])]


def _load_models(
    config: Config, step: ChainStep, scorer: RunScorer, stored: Run | None, earlier_models: Sequence[Metadata]
) -> None:
    """Load the models that the rest of the chain needs. A finished run with no new instrument needs none."""
    is_finished = stored is not None and stored.committed() >= config.generations
    if not is_finished:
        for model in step.load():
            _check_unchanged(model, earlier_models)
    used_before = stored.info.instruments if stored else {}
    # The instruments are needed for new generations, or if any of them differs from those that the run has used.
    if not is_finished or not scorer.instruments().items() <= used_before.items():
        scorer.load(used_before)


def _check_unchanged(model: Metadata, earlier_models: Sequence[Metadata]) -> None:
    """Compare a loaded model with its stored generations. Warn of another dtype, and refuse another served model."""
    earlier = [metadata for metadata in earlier_models if metadata.get("model") == model["model"]]
    dtype = model.get("dtype")
    if other_dtypes := {metadata.get("dtype") for metadata in earlier} - {dtype}:
        log.warning(f"Note: stored generations ran in {other_dtypes.pop()}, and this machine continues in {dtype}.")
    if other_served := {metadata.get("served") for metadata in earlier} - {model.get("served")}:
        raise ChainError(
            f"The server now has {model['served']}, and the stored generations are from {other_served.pop()}. "
            "Serve that again, or change model.names to start another run."
        )


def _create_run(
    folder: Path,
    config: Config,
    chain_identity: dict[str, Any],
    corpus: Corpus,
    pool: Pool,
    checkpoints: Sequence[Checkpoint],
) -> Run:
    info = {
        "identity": chain_identity,
        "config": config.as_dict(),
        "model_revisions": {checkpoint.identity: checkpoint.commit for checkpoint in checkpoints},
        "corpus": corpus.metadata(),
        "instruments": {},
        "base_model": {},
        "versions": _versions(),
    }
    return Run.create(folder, info, pool.held_out(), corpus.anchors(), corpus.peers(config.eval_size))


def _record_settings(run: Run, config: Config, corpus: Corpus, resumed: Resumption | None) -> None:
    """Store what may have changed since the run was last started, such as its metrics or its corpus's path."""
    settings = resumed.recorded if resumed else config.as_dict()
    corpus_info = run.info.corpus.as_dict() if resumed else corpus.metadata()
    run.update(config={**settings, "generations": max(config.generations, run.committed())}, corpus=corpus_info)


def _versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{name: _installed_version(name) for name in PACKAGES}}


def _installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
