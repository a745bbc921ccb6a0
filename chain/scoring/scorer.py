"""`RunScorer`, which measures and stores the scores that a run lacks, during the chain or afterwards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import regex

from chain.scoring.metric import MetricScorer
from chain.store import Run
from chain.store.records import HELD_OUT, Domain, Post, StoredScore, by_domain, per_domain
from chain.store.shared import SharedResults, key_of
from driftchain.common import seeds
from driftchain.common.errors import ChainError, Unavailable
from driftchain.common.progress import Progress, no_progress
from metrics import registry
from metrics.base import Context, SamplingCounts, SetLevel

log = logging.getLogger(__name__)

_HASHTAG = regex.compile(r"[ \t]*(?<![\w&/#])#\d*[^\W\d]\w*")


class PostSet(NamedTuple):
    """The posts of one generation that are scored together, with the posts that they are compared with."""

    posts: dict[str, str]  # The text of each post, by id.
    context: Context


class RunScorer:
    """Scores a run's generations on several metrics.

    A judge that is down does not stop the chain. Its scores stay missing, and `outages` holds the cause by metric.
    """

    def __init__(
        self,
        scorers: Sequence[MetricScorer],
        generations: int,
        progress: Progress = no_progress,
        shared: SharedResults | None = None,
    ) -> None:
        """`generations` is the number of generations that the whole chain will have. `shared` is for a sweep."""
        self._shared = shared
        self.scorers = scorers
        self.outages: dict[str, str] = {}
        self._generations = generations
        self._progress = progress

    def instruments(self) -> dict[str, Any]:
        """Return each metric's description and fingerprint, as run.json stores them."""
        return {scorer.metric: {**scorer.description, "fingerprint": scorer.fingerprint} for scorer in self.scorers}

    def load(self, used_before: Mapping[str, Any]) -> None:
        """Load every instrument now, so that none fails to load after hours of training.

        `used_before` describes the instruments that have scored this run before. Their settings are known to be
        right, so an unreachable server is only a warning for them.
        """
        for done, scorer in enumerate(self.scorers):
            self._progress("loading instruments", done, len(self.scorers))
            try:
                scorer.instrument.load()
            except Unavailable as outage:
                if used_before.get(scorer.metric, {}).get("fingerprint") != scorer.fingerprint:
                    raise
                self._note_outage(scorer, outage)

    def record_instruments(self, run: Run) -> None:
        """Record these instruments in run.json as the run's current ones, whose scores the tables show."""
        instruments = {**run.info.instruments, **self.instruments()}
        _require_distinct_columns(instruments)
        for scorer in self.scorers:
            old = run.info.instruments.get(scorer.metric)
            if old and old["fingerprint"] != scorer.fingerprint:
                self._try_once(run, scorer)
                _warn_of_replacement(run, scorer, old)
            elif not old and "_target_" in scorer.spec.options:
                self._try_once(run, scorer)
        run.update(
            instruments=instruments,
            recipes={**run.info.recipes, **{scorer.metric: asdict(scorer.spec) for scorer in self.scorers}},
        )

    def missing(self, run: Run, generation: int) -> list[MetricScorer]:
        """Return the scorers whose metric the generation should have, but lacks."""
        if generation < first_scored(run):
            return []
        stored = run.scores(generation)
        due = [scorer for scorer in self.scorers if scorer.spec.covers(generation, self._generations)]
        return [scorer for scorer in due if scorer.metric not in stored]

    def fill(self, run: Run, generation: int) -> dict[str, float | None]:
        """Measure the metrics that the generation lacks, and return all its values."""
        if missing := self.missing(run, generation):
            self._measure(run, generation, missing)
        return run.values(generation)

    def fill_gaps(self, run: Run) -> None:
        """Measure the scores that outages left missing. Stop at the first generation that meets an outage again."""
        self.outages.clear()
        for generation in range(HELD_OUT, min(run.committed(), self._generations)):  # HELD_OUT is -1.
            self.fill(run, generation)
            if self.outages:
                return

    def fill_points(self, run: Run, generation: int) -> bool:
        """Measure again the scores whose 2-D points, for the report's map, are missing. Return whether any were."""
        stored = run.scores(generation)
        with_points = [scorer for scorer in self.scorers if scorer.instrument.has_points and scorer.metric in stored]
        lacking = [scorer for scorer in with_points if run.points(generation, stored[scorer.metric]) is None]
        if lacking:
            self._measure(run, generation, lacking)
        return bool(lacking)

    def _try_once(self, run: Run, scorer: MetricScorer) -> None:
        """Score the first set of posts, so that a broken instrument raises its error before run.json records it."""
        if all(score.fingerprint != scorer.fingerprint for score in run.every_score(first_scored(run))):
            self._measure(run, first_scored(run), [scorer])

    def _measure(self, run: Run, generation: int, scorers: Sequence[MetricScorer]) -> None:
        post_sets = _post_sets(run, generation, any(scorer.instrument.reads_training for scorer in scorers))
        scores: list[StoredScore] = []
        try:
            for scorer in scorers:
                try:
                    _require_same_served_model(run, scorer)
                    scores += [self._score(scorer, generation, posts, domain) for domain, posts in post_sets.items()]
                except Unavailable as outage:
                    self._note_outage(scorer, outage)
        finally:
            if scores:  # The finished metrics are stored even if a later one raises an error.
                run.add_scores(generation, scores)

    def _score(self, scorer: MetricScorer, generation: int, post_set: PostSet, domain: Domain) -> StoredScore:
        """Score one set. Up to generation 0, another chain of the sweep may have scored the same one."""
        posts, context = post_set
        # The costly scores of single posts are in the score cache already.
        if not self._shared or generation > 0 or not isinstance(scorer.instrument, SetLevel):
            return scorer.measure(posts, context, self._progress, domain)
        key = key_of(scorer.fingerprint, scorer.mixed, list(posts.items()), context.reference, context.training, domain)
        if stored := self._shared.read().get(key):
            return StoredScore(**stored)
        score = scorer.measure(posts, context, self._progress, domain)
        self._shared.add({key: asdict(score)})
        return score

    def _note_outage(self, scorer: MetricScorer, outage: Unavailable) -> None:
        if scorer.metric not in self.outages:
            log.warning(f"Note: {scorer.metric} is left for later. {outage}")
        self.outages[scorer.metric] = str(outage)


def first_scored(run: Run) -> int:
    """Return HELD_OUT, or 0 for an imported run with no human posts."""
    return HELD_OUT if run.has_human_posts else 0


def _require_distinct_columns(instruments: Mapping[str, Any]) -> None:
    """Refuse a custom metric with the name of another metric's part, since one would hide the other in the tables."""
    for name in instruments:
        metric = name.rpartition("_")[0]
        instrument = instruments.get(metric, {}).get("name")
        is_built_in = instrument in registry.INSTRUMENTS.get(metric, ())
        if is_built_in and name in registry.instrument_class(metric, instrument).parts:
            raise ChainError(
                f"The {instrument} instrument reports a value called {name}, like a metric of yours. "
                f"Rename yours, or set instruments.{metric}={registry.instrument_name(metric)}."
            )


def _warn_of_replacement(run: Run, scorer: MetricScorer, old: Mapping[str, Any]) -> None:
    """Say that a metric's instrument differs from the `old` description in run.json."""
    new = scorer.description
    changed_keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    change = f"{scorer.spec.instrument} takes over" if "name" in changed_keys else f"its {changed_keys[0]} has changed"
    log.warning(
        f"Note: {run.name} has {scorer.metric} from {old['name']}, and {change}. "
        "Tables show the new scores; analysis.scores has both."
    )


def _require_same_served_model(run: Run, scorer: MetricScorer) -> None:
    """Raise `Unavailable` if the judge's server now reports another model than it did for the run's earlier scores.

    A server may accept any model name, so the fingerprint alone cannot tell two judges apart.
    """
    served_model = scorer.instrument.served_model()
    if not served_model:
        return
    for score in run.every_score(first_scored(run)):
        earlier_model = score.instrument.get("served", served_model)
        if score.fingerprint == scorer.fingerprint and earlier_model != served_model:
            raise Unavailable(
                f"The judge's server now has {served_model}, and earlier scores are from {earlier_model}. "
                "Serve the earlier model, or change judge.model to score every generation again."
            )


def _post_sets(run: Run, generation: int, with_training: bool) -> dict[Domain, PostSet]:
    """Return the sets to score: all the generation's posts under the key None, and each domain's under its name."""
    held_out = run.posts(HELD_OUT)
    evaluated = run.evaluated(generation)
    if generation == HELD_OUT:
        # Compared with themselves, the held-out posts would score perfectly, so other human posts are used.
        reference = training = _other_human_posts(run, held_out)
    else:
        reference = held_out
        training = run.training_set(generation) if with_training else []

    if generation != HELD_OUT and not run.is_in_random_order:  # A costly instrument scores only the first posts.
        order = seeds.order(seeds.derive(run.info.seed, "score", generation), len(evaluated))
        evaluated = [evaluated[i] for i in order]
    drops_hashtags = run.is_scored_without_hashtags
    has_counts = generation != HELD_OUT and not run.is_imported

    def text_of(post: Post) -> str:
        return without_hashtags(post.text) if drops_hashtags else post.text

    def texts_in(domain: Domain, posts: list[Post]) -> list[str]:
        return [text_of(post) for post in posts if domain in (None, post.domain)]

    post_sets = {}
    for domain, posts in {None: evaluated, **by_domain(evaluated)}.items():
        context = Context(
            reference=texts_in(domain, reference)[: run.info.eval_size],
            training=texts_in(domain, training) or None,
            sampling_counts=_sampling_counts(run, generation, domain) if has_counts else None,
            intervals=True,
        )
        post_sets[domain] = PostSet({post.id: text_of(post) for post in posts}, context)
    return post_sets


def _other_human_posts(run: Run, held_out: list[Post]) -> list[Post]:
    """Return up to as many human posts as are held out, none of them held out, taken from each domain in turn."""
    held_out_texts = {post.text for post in held_out}
    candidates = []
    for domain, texts in run.peers().items():
        unused = [text for text in texts if text not in held_out_texts]
        candidates.append([Post("", text, "human", HELD_OUT, domain=domain) for text in unused])
    interleaved = [post for one_per_domain in zip(*candidates, strict=False) for post in one_per_domain]
    return interleaved[: len(held_out)]


def _sampling_counts(run: Run, generation: int, domain: Domain) -> SamplingCounts:
    meta = run.meta(generation)
    posts = [post for post in run.posts(generation) if domain in (None, post.domain)]
    sampled = sum(post.is_output and bool(post.text.strip()) for post in posts)  # `empty_draws` has the others.
    return SamplingCounts(sampled, meta[per_domain("empty_draws", domain)], meta[per_domain("cut_posts", domain)])


def without_hashtags(text: str) -> str:
    """Remove hashtags. Chat models append many of them, which the metrics would count as long, difficult words."""
    return _HASHTAG.sub("", text).strip()
