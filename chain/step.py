"""How one generation is made from the generations before it.

`TrainingStep` chooses a training set, trains a model and generates posts. `TelephoneStep` trains nothing: a chat model
replies to each text of the last generation. chain/loop.py calls the step, and commits what it returns.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from chain import learners
from chain.config import Config
from chain.config.schema import PERPLEXITY
from chain.learners import Resources, weights
from chain.learners.protocol import Loss, Metadata, Model, Reply, Sample, Speaker
from chain.learners.shared import fit_shared
from chain.policies.protocol import Turn
from chain.pool import History, Pool, Request
from chain.scoring.probing import Prober
from chain.store import Run
from chain.store.records import Domain, Generation, Post, by_domain, fit_seed, per_domain, prompts_of
from chain.store.shared import SharedResults, key_of
from driftchain.common.errors import ChainError, UserError
from driftchain.common.seeds import derive
from metrics.probes.base import StoredResult, average_results

log = logging.getLogger(__name__)

POST_ATTEMPTS = 20  # If a post is empty this many times, the chain stops, unless the post has a prompt of its own.
REPLY_ATTEMPTS = 5  # If the reply to a text is empty this many times, the text is passed on unchanged.


LossFunction = Callable[[Sequence[str], Domain, Sequence[str]], list[Loss]]
"""Takes texts, their domain and their prompts, and returns the loss of each of one or more models."""


class ChainStep(ABC):
    """Makes a chain's generations. Call `load`, then `attach`, and then the step itself once for each generation."""

    def __init__(self) -> None:
        self.gaps: dict[str, str] = {}  # For each measurement that failed and was left for later, the cause.

    @abstractmethod
    def load(self) -> list[Metadata]:
        """Load all that making a generation needs, and return the metadata of each model that was loaded.

        A run that already has all its generations skips this.
        """

    def attach(self, run: Run) -> None:  # noqa: B027
        """Take the run that the generations are for, once it exists and is locked. This may write to the run."""

    @abstractmethod
    def __call__(self, generation: int, earlier: History) -> Generation:
        """Make a generation, given the posts of all earlier ones. This writes nothing."""


class Sharing(NamedTuple):
    """How a sweep's chain finds what others with its seed have computed."""

    results: SharedResults
    first_model: dict[str, Any]  # What decides the model of generation 0, apart from its training posts.


def build_step(config: Config, pool: Pool, resources: Resources, sharing: Sharing | None = None) -> ChainStep:
    """Return the step of the chain that `config` describes."""
    if learners.capabilities(config).trains:
        return TrainingStep(config, pool, resources, sharing)
    return TelephoneStep(config, pool, resources)


class MemberResult(NamedTuple):
    """What one of a generation's models (a member) did. Posts are keyed by their index in the generation."""

    training_set: list[Post]
    samples: dict[int, Sample]
    empty_draws: dict[int, int]  # How often each post came out empty.
    rewritten: list[tuple[Post, str]]  # Training posts, with the policy's new text for each.
    metadata: Metadata
    save: Callable[[Path], None]
    probes: dict[str, StoredResult] | None  # None if a probe failed.


class TrainingStep(ChainStep):
    """A generation of a chain that trains. If it has several models, each generates a share of the posts."""

    _run: Run  # Set by `attach`.

    def __init__(self, config: Config, pool: Pool, resources: Resources, sharing: Sharing | None = None) -> None:
        super().__init__()
        self._config = config
        self._pool = pool
        # Weights are not shared, so a chain that needs more of a model than its posts and its loss trains its own.
        needs_weights = weights.are_saved(config) or config.probes or pool.rules.policy.rewrites
        self._sharing = sharing if config.fine_tunes and not needs_weights else None
        self._policy = pool.rules.policy
        self._prober = Prober(config.probes, config.as_dict()["probe"])
        self._learner = learners.build(config, resources)

    def load(self) -> list[Metadata]:
        self._policy.load()
        return [model.metadata for model in self._learner.load()]

    def attach(self, run: Run) -> None:
        """Attach the run. Fill in any missing losses of the base models, and any missing results of probes."""
        self._run = run
        metrics = self._config.model_metrics
        if any(metric not in run.info.base_model for metric in metrics):
            run.update(base_model=self._held_out_losses(self._base_losses) | run.info.base_model)
        for metric in metrics:
            if any(metric not in run.meta(generation) for generation in range(run.committed())):
                log.warning(f"{metric} needs the trained model, so it cannot be added to stored generations.")
        if PERPLEXITY in metrics and len(set(self._config.base_models)) > 1:
            log.warning(
                "Note: perplexity is per token, and each generation draws one of several base models. If their "
                "tokenizers differ, compare generations by bits_per_byte, or name one model in model.names."
            )
        self._policy.attach(run)
        if without_adapter := self._prober.fill(run, self._learner):
            log.warning(f"Note: {without_adapter} stored generations have no adapter, so they lack some probes.")

    def __call__(self, generation: int, earlier: History) -> Generation:
        requests = self._pool.requests(generation)
        members = range(self._pool.sizes.members)
        results = [self._run_member(generation, member, earlier, requests) for member in members]
        indices = range(len(requests))
        samples = [results[self._pool.member_of(i)].samples[i] for i in indices]
        empty_draws = [results[self._pool.member_of(i)].empty_draws[i] for i in indices]
        domains = [request.domain for request in requests]
        trained_on = [post for result in results for post in result.training_set]
        rewritten = [pair for result in results for pair in result.rewritten]
        metadata = {
            **_combine_metadata([result.metadata for result in results]),
            "train_posts": len(trained_on),
            "train_posts_distinct": len({post.id for post in trained_on}),
            "train_synthetic_share": sum(post.origin == "synthetic" for post in trained_on) / len(trained_on),
            "written_tokens": sum(sample.tokens for sample in samples),
            **_totals("empty_draws", domains, empty_draws),
            **_totals("cut_posts", domains, [sample.cut for sample in samples]),
        }

        probes = _combine_probes([result.probes for result in results])
        # If a probe failed, the models are saved, so that it can be tried again without training.
        saves_models = self._config.save_adapters or self._config.init == "previous" or probes is None
        trainers = [member for member, result in enumerate(results) for _ in result.training_set]
        return Generation(
            self._pool.new_posts(generation, [sample.text for sample in samples], rewritten),
            [post.id for post in trained_on],
            metadata,
            [result.save for result in results] if saves_models else [],
            trainers if len(results) > 1 else None,
            probes or {},
        )

    def _run_member(self, generation: int, member: int, earlier: History, requests: Sequence[Request]) -> MemberResult:
        """Train one model, and do everything that needs it while it is in memory."""
        turn = self._pool.turn(generation, earlier, member)
        training_set = self._pool.training_set(turn, earlier, member)
        texts = [post.text for post in training_set]
        domains = [post.domain for post in training_set]
        start = None
        if self._config.init == "previous" and generation > 0:
            start = self._run.adapter_path(generation - 1, member)

        seed = fit_seed(self._config.seed, generation, member)
        prompts = prompts_of(training_set)
        fit = partial(self._learner.fit, texts, seed, domains, start, prompts)
        fitting: AbstractContextManager[Model]
        if self._sharing and generation == 0:
            fitting = fit_shared(self._sharing.results, self._shared_key(texts, seed, domains, prompts), fit)
        else:
            fitting = fit()
        with fitting as model:
            started = time.perf_counter()
            samples, empty_draws = self._generate(model, generation, member, requests)
            rewritten = self._rewrite(model, training_set, turn, member)
            measured = {"generate_seconds": time.perf_counter() - started - model.late_training_seconds}
            measured |= {f"policy_{name}": value for name, value in turn.facts.items()}
            if self._config.held_out_loss:
                measured |= self._held_out_losses(lambda *posts: [model.loss(*posts)])
            probes = self._probe(model, generation)  # After the posts are made, so that a probe cannot change them.
            metadata = {**model.metadata, **measured}  # Read last, so that it includes a fallback in any stage.
        return MemberResult(training_set, samples, empty_draws, rewritten, metadata, model.save, probes)

    def _shared_key(self, *inputs: object) -> str:
        """Return the key under which the chains of a sweep share what follows from these inputs to the learner."""
        assert self._sharing
        return key_of(self._sharing.first_model, [model.metadata for model in self._learner.load()], inputs)

    def _base_losses(self, texts: Sequence[str], domain: Domain, prompts: Sequence[str]) -> list[Loss]:
        """Return each base model's loss before any training, from another chain of the sweep if one has it."""
        if not self._sharing:
            return self._learner.base_losses(texts, domain, prompts)
        key = self._shared_key("base losses", texts, domain, prompts)
        losses = self._sharing.results.read().get(key)
        if losses is None:
            losses = self._learner.base_losses(texts, domain, prompts)
            self._sharing.results.add({key: losses})
        return [Loss(*loss) for loss in losses]

    def _held_out_losses(self, losses_of: LossFunction) -> dict[str, float]:
        """Return the chain's model metrics, on all the held-out posts together and on each domain of a mix."""
        losses: dict[Domain, list[Loss]] = {}
        for domain, posts in by_domain(self._pool.held_out()).items():
            losses[domain] = losses_of([post.text for post in posts], domain, prompts_of(posts))
        losses[None] = [Loss.total(of_one_model) for of_one_model in zip(*losses.values(), strict=True)]
        return {
            per_domain(metric, domain): fmean(getattr(loss, metric) for loss in of_each_model)
            for metric in self._config.model_metrics
            for domain, of_each_model in losses.items()
        }

    def _generate(
        self, model: Model, generation: int, member: int, requests: Sequence[Request]
    ) -> tuple[dict[int, Sample], dict[int, int]]:
        """Generate a member's share of the posts, drawing each empty one again with a new seed.

        Return the posts, and the number of empty draws of each. A model may have nothing to say to one prompt, and
        much to the others. That post stays empty.
        """
        indices = [i for i in range(len(requests)) if self._pool.member_of(i) == member]
        samples: dict[int, Sample] = {}
        empty_draws = dict.fromkeys(indices, 0)
        missing = indices
        attempts = self._attempts()
        for attempt in range(attempts):
            for domain in dict.fromkeys(requests[index].domain for index in missing):
                in_domain = [index for index in missing if requests[index].domain == domain]
                seeds = [derive(self._config.seed, "write", generation, index, attempt) for index in in_domain]
                prompts = [prompt for index in in_domain if (prompt := requests[index].prompt) is not None]
                samples.update(zip(in_domain, model.generate(seeds, domain, prompts), strict=True))
            missing = [index for index in missing if not samples[index].text.strip()]
            for index in missing:
                empty_draws[index] += 1
                samples[index] = samples[index]._replace(cut=False)
        if missing and (missing == indices or not self._config.task.has_prompts):
            cause = f"{len(missing)} of {len(indices)} were empty"
            if attempts == 1:
                fix = "Lower train.lr, or sample: set sampling.temperature=1, and no sampling.beams."
            else:
                cause += f" in all {attempts} draws"
                fix = "Lower train.lr or sampling.min_p, or raise dataset.min_tokens."
            raise ChainError(f"The model writes empty posts: {cause}. {fix}")
        if missing:
            log.warning(f"Note: in generation {generation}, {len(missing)} of {len(indices)} posts stay empty.")
        return samples, empty_draws

    def _attempts(self) -> int:
        """Return how often to draw an empty post. Greedy decoding and beam search would only repeat themselves."""
        sampling = self._config.sampling
        is_deterministic = sampling.temperature == 0 or (sampling.beams and self._config.fine_tunes)
        return 1 if is_deterministic and learners.capabilities(self._config).samples else POST_ATTEMPTS

    def _rewrite(self, model: Model, training_set: Sequence[Post], turn: Turn, member: int) -> list[tuple[Post, str]]:
        """If the policy rewrites, have it make this member's share of the pool's new synthetic posts."""
        sizes = self._pool.sizes
        share = len(range(member, sizes.synthetic, sizes.members))  # A number of posts.
        if not self._policy.rewrites or share == 0:
            return []
        sources = [training_set[i % len(training_set)] for i in range(share)]
        return list(zip(sources, self._policy.rewrite(model, sources, turn), strict=True))

    def _probe(self, model: Model, generation: int) -> dict[str, StoredResult] | None:
        """Return the results of the probes that are due. If one fails return None, so that the generation is kept."""
        prober = self._prober
        if not prober.probes or not prober.is_due(generation, self._config.generations):
            return {}
        try:
            return prober.measure(self._run, generation, model, prober.probes)
        except UserError as error:
            log.warning(f"Note: the probes of generation {generation} are left for later. {error}")
            self.gaps["probing"] = str(error)
            return None


class TelephoneStep(ChainStep):
    """A generation of a telephone chain (Perez et al., 2025), which passes on many texts side by side.

    Generation 0 is a copy of the held-out human texts. From generation 1 on, the speakers take turns to reply.
    """

    def __init__(self, config: Config, pool: Pool, resources: Resources) -> None:
        super().__init__()
        self._config = config
        self._pool = pool
        self._resources = resources
        self._speakers: Sequence[Speaker] = []

    def load(self) -> list[Metadata]:
        self._speakers = learners.load_speakers(self._config, self._resources)
        return [speaker.metadata for speaker in self._speakers]

    def __call__(self, generation: int, earlier: History) -> Generation:
        started = time.perf_counter()
        replies: dict[int, Reply] = {}
        if generation == 0:
            sources = self._pool.held_out()
            empty_draws = [0] * len(sources)
            speaker_metadata = {"model": "human", "device": "cpu"}
        else:
            sources = list(earlier.last)
            speaker = self._speakers[(generation - 1) % len(self._speakers)]
            replies, empty_draws = self._collect_replies(speaker, generation, sources)
            speaker_metadata = speaker.metadata

        posts = [
            Post(
                f"t{generation}-{i}",
                replies[i].sample.text if i in replies else source.text,
                "synthetic" if i in replies else source.origin,
                generation,
                scored=True,
                domain=source.domain,
                source=source.id,
            )
            for i, source in enumerate(sources)
        ]
        domains = [source.domain for source in sources]
        metadata = {
            **speaker_metadata,
            "train_seconds": 0.0,
            "generate_seconds": time.perf_counter() - started,
            "written_tokens": sum(reply.sample.tokens for reply in replies.values()),
            "clipped_texts": sum(reply.clipped for reply in replies.values()),
            "unanswered_texts": 0 if generation == 0 else len(sources) - len(replies),
            **_totals("empty_draws", domains, empty_draws),
            **_totals("cut_posts", domains, [i in replies and replies[i].sample.cut for i in range(len(sources))]),
        }
        # The texts that were replied to are stored as the training set. Generation 0 stores its own texts there.
        inputs = posts if generation == 0 else sources
        return Generation(posts, [post.id for post in inputs], metadata)

    def _collect_replies(
        self, speaker: Speaker, generation: int, sources: Sequence[Post]
    ) -> tuple[dict[int, Reply], list[int]]:
        """Return the replies that are not empty, by the index of their text, and each text's number of empty ones."""
        replies: dict[int, Reply] = {}
        empty_draws = [0] * len(sources)
        for attempt in range(REPLY_ATTEMPTS):
            missing = [i for i in range(len(sources)) if i not in replies]
            if not missing:
                break
            seeds = [derive(self._config.seed, "reply", generation, i, attempt) for i in missing]
            for i, reply in zip(missing, speaker.reply([sources[i].text for i in missing], seeds), strict=True):
                if reply.sample.text:
                    replies[i] = reply
                else:
                    empty_draws[i] += 1
        # Stop if no text got a reply. The exception is a chain of a single text, after generation 1.
        if not replies and (generation == 1 or len(sources) > 1):
            raise ChainError(
                "All replies were empty or refused. Check the model, the prompt and sampling.max_new_tokens."
            )
        return replies, empty_draws


def _totals(name: str, domains: Sequence[Domain], counts: Sequence[int]) -> dict[str, int]:
    """Sum a count over all posts, and over each domain of a mix. `domains` and `counts` have one item per post."""
    by_name: Counter[str] = Counter()
    for domain, count in zip(domains, counts, strict=True):
        by_name[per_domain(name, domain)] += count
    return {name: sum(counts), **by_name}


def _combine_metadata(members: Sequence[Metadata]) -> Metadata:
    """Merge the metadata of a generation's models: sum seconds and tokens, average other numbers, and join names."""
    if len(members) == 1:
        return members[0]
    combined: Metadata = {}
    for key in dict.fromkeys(key for metadata in members for key in metadata):
        values = [metadata[key] for metadata in members if metadata.get(key) is not None]
        if not values or not all(isinstance(value, int | float) for value in values):
            combined[key] = "+".join(sorted({str(value) for value in values}))
        elif key.endswith(("_seconds", "_tokens")):
            combined[key] = sum(values)
        else:
            combined[key] = fmean(values)
    return {**combined, "members": list(members)}


def _combine_probes(members: Sequence[dict[str, StoredResult] | None]) -> dict[str, StoredResult] | None:
    """Average each probe's results over a generation's models. Return None if the probes failed for any model."""
    succeeded = [results for results in members if results is not None]
    if len(succeeded) < len(members):
        return None
    return {name: average_results([results[name] for results in succeeded]) for name in succeeded[0]}
