"""Estimating a chain's time: each stage of a generation is timed on a small sample, and scaled up."""

import time
from collections.abc import Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, NamedTuple

from chain import learners
from chain.config import Config
from chain.config.sizes import Sizes
from chain.corpus.prepare import Corpus
from chain.scoring.metric import MetricScorer
from chain.store.records import Domain
from driftchain.common.hub import Checkpoint
from driftchain.common.progress import no_progress
from metrics.base import Context

if TYPE_CHECKING:
    from driftchain.lm.self_check import SelfCheck

StageSeconds = dict[str, float]
"""The seconds of one generation, by stage: "training", "writing" and "scoring"."""

TIMED_POSTS = 16
STAND_IN_POST = "The harbour froze last night, so the ferry stayed in port."  # For when the corpus failed to load.


class ModelTrial(NamedTuple):
    """What a short trial of one base model showed."""

    self_check: "SelfCheck | None"  # None if the model has no fast path to check.
    fallbacks: list[str]  # Each reason why it left the fast path or CUDA graphs, in the self-check or later.
    seconds: StageSeconds


def try_base_model(checkpoint: Checkpoint, config: Config, device: str, corpus: Corpus | None) -> ModelTrial:
    """Load a base model, run its self-check, and time its training and generating, or its telephone replies."""
    posts = corpus.sample(256) if corpus else [STAND_IN_POST]
    if learners.capabilities(config).trains:
        return _try_fine_tuning(checkpoint, config, device, posts, _prompts_of(posts, config, corpus))
    return _try_replying(checkpoint, config, device, posts)


def _try_fine_tuning(
    checkpoint: Checkpoint, config: Config, device: str, posts: Sequence[str], prompts: Sequence[str]
) -> ModelTrial:
    from chain.cli.doctor import model_timing

    sizes = Sizes.of(config)
    timing = model_timing.measure(
        checkpoint, config, device, posts, _first_domain(config), sizes.generated, sizes.eval, prompts
    )
    # Each of a generation's models trains in full and has a held-out loss, but they share the posts to generate.
    models = config.models_per_generation
    seconds = {
        "training": models * timing.training,
        "writing": timing.generating,
        "scoring": models * timing.held_out_loss,
    }
    return ModelTrial(timing.engine.self_check, timing.engine.fallbacks, seconds)


def _try_replying(checkpoint: Checkpoint, config: Config, device: str, posts: Sequence[str]) -> ModelTrial:
    from chain.learners.telephone.local import Chat
    from driftchain.lm.model_cache import ModelCache

    chat = Chat(checkpoint, config, ModelCache([checkpoint], config.model_dtype, device, None), no_progress)
    count = Sizes.of(config).eval
    texts = posts[: min(count, 2 * TIMED_POSTS)]
    started = time.perf_counter()
    chat.reply(texts, range(len(texts)))
    seconds = {"writing": (time.perf_counter() - started) * count / len(texts)}
    return ModelTrial(chat.engine.self_check, chat.engine.fallbacks, seconds)


def small_learner_seconds(config: Config, corpus: Corpus) -> StageSeconds:
    """Time a learner that has no base model. It is quick enough to train on a whole training set."""
    learner = learners.build(config, learners.Resources())
    posts = corpus.sample(config.train_size)
    domain = _first_domain(config)
    prompts = _prompts_of(posts, config, corpus)
    started = time.perf_counter()
    with learner.fit(posts, 0, [domain] * len(posts), prompts=prompts) as model:
        trained = time.perf_counter()
        model.generate(range(TIMED_POSTS), domain, list(islice(cycle(prompts), TIMED_POSTS)))
        writing = (time.perf_counter() - trained) * Sizes.of(config).generated / TIMED_POSTS
    return {"training": config.models_per_generation * (trained - started), "writing": writing}


def scoring_seconds(scorers: Sequence[MetricScorer], config: Config, corpus: Corpus) -> float:
    """Return the mean seconds to score one generation. Timing each instrument also shows that it works."""
    posts = [(str(number), text) for number, text in enumerate(corpus.sample(2 * TIMED_POSTS))]
    warm_up = dict(posts[::2])
    timed = dict(posts[1::2])
    context = Context(list(warm_up.values()), list(warm_up.values()), intervals=True)
    sets = 1 + len(config.dataset.domains)  # A mix is scored as a whole, and then by domain.
    total = 0.0
    for scorer in scorers:
        if _is_served_judge(scorer):
            continue
        scorer.measure(warm_up, context, no_progress)
        started = time.perf_counter()
        score = scorer.measure(timed, context, no_progress)
        seconds = (time.perf_counter() - started) * scorer.sample / max(score.posts, 1)
        scored_generations = sum(scorer.spec.covers(number, config.generations) for number in range(config.generations))
        total += sets * seconds * scored_generations / config.generations
    return total


def chain_seconds(stages: StageSeconds, config: Config) -> float:
    """Return the seconds of a whole chain, given those of one generation."""
    generations = config.generations
    if not learners.capabilities(config).trains:
        generations -= 1  # Generation 0 is the human texts.
    training_sets = float(generations)
    if config.regime == "accumulate_all":  # From generation 1 on, generation g trains on g generations' posts.
        training_sets = 1 + generations * (generations - 1) / 2
    scored_sets = generations + 1  # The held-out human posts are scored too.
    return training_sets * stages.get("training", 0) + generations * stages["writing"] + scored_sets * stages["scoring"]


def untimed_parts(scorers: Sequence[MetricScorer], config: Config) -> list[str]:
    """Return what takes time in this chain and is not in the estimate."""
    parts = []
    if any(map(_is_served_judge, scorers)):
        parts.append("the judge")
    if config.probes:
        parts.append("the probes")
    if config.policy.name != "uniform":
        parts.append("the policy")
    return parts


def _is_served_judge(scorer: MetricScorer) -> bool:
    """Tell whether the scorer is a judge behind a server. It is not timed, since the server may charge per post."""
    return scorer.spec.instrument == "judge" and bool(scorer.spec.options.get("url"))


def _prompts_of(posts: Sequence[str], config: Config, corpus: Corpus | None) -> list[str]:
    """Return the prompt of each of these posts of the corpus, or none if the task has no prompts."""
    if not config.task.has_prompts:
        return []
    if corpus is None:
        return [STAND_IN_POST] * len(posts)
    parts = corpus.parts.values()
    by_text = {text: prompt for part in parts for text, prompt in zip(part.texts, part.prompts, strict=True)}
    return [by_text[post] for post in posts]


def _first_domain(config: Config) -> Domain:
    return next(iter(config.dataset.parts))
