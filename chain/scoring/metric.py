"""`MetricScorer`, which measures one metric on a set of posts and returns a record that a run can store."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from chain.scoring.specs import MetricSpec
from chain.store.records import Domain, StoredScore, TextsByDomain, per_domain
from driftchain.common.digests import digest
from driftchain.common.errors import Unavailable
from driftchain.common.progress import Progress
from metrics import registry, unload
from metrics.base import Context


class MetricScorer:
    """One metric, together with its instrument and the number of posts that it is measured on."""

    def __init__(
        self,
        metric: str,
        spec: MetricSpec,
        size: int,
        anchors: TextsByDomain,
        device: str,
        cache: bool,
        mixed: bool = False,
    ) -> None:
        """`size` is the number of posts in each set that will be scored.

        `anchors` holds human posts by domain, for the instruments that fit a projection. Those get one fit on all the
        anchors, and one more for each domain of a mixed corpus. `mixed` is for a chain with dtype=mixed.
        """
        self.mixed = mixed
        self.metric = metric
        self.spec = spec
        options = {"device": device, "cache": cache, **spec.options}
        all_anchors = [text for texts in anchors.values() for text in texts]
        self.instrument = registry.build(metric, spec.instrument, options, all_anchors or None, mixed)
        self._by_domain = {domain: self.instrument.fitted_on(texts) for domain, texts in anchors.items() if domain}
        self.sample = min(spec.sample or size, size) if self.instrument.costly else size
        self.description: dict[str, Any] = {"name": spec.instrument, "sample": self.sample}
        self.description |= self.instrument.describe()

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of all that decides the scores. Scores with different fingerprints are never mixed."""
        return digest([self.metric, self.description])[:12]

    @property
    def source(self) -> str:
        """Return the model, file or function behind the instrument, or "" if there is none."""
        options = self.spec.options
        source = options.get("_target_") or options.get("fit_on") or self.instrument.model
        return f"{source} at {options['url']}" if options.get("url") else source

    @property
    def label(self) -> str:
        """Return the instrument, its source and the sample size, for the terminal."""
        return ", ".join(filter(None, [self.spec.instrument, self.source, f"on {self.sample:,} posts"]))

    def measure(
        self, posts: dict[str, str], context: Context, progress: Progress, domain: Domain = None
    ) -> StoredScore:
        """Score the first `self.sample` of the posts, which map ids to texts and come in a seeded random order.

        Raise `Unavailable` if the instrument's server is down.
        """
        ids = list(posts)[: self.sample]
        context = replace(context, progress=partial(progress, f"scoring {self.metric}"))
        context.progress(0, len(ids))
        instrument = self._by_domain.get(domain or "", self.instrument)
        score = instrument.measure([posts[post_id] for post_id in ids], context)
        if score.is_outage:
            raise Unavailable(f"No post got a score: {score.reason}.")

        description = dict(self.description)
        if served_model := instrument.served_model():
            description["served"] = served_model
        if instrument.is_mixed:
            description["dtype"] = "mixed"
        per_post = {}
        if score.per_post is not None:
            per_post = {post_id: _none_if_nan(value) for post_id, value in zip(ids, score.per_post, strict=True)}
        return StoredScore(
            per_domain(self.metric, domain),
            self.fingerprint,
            description,
            _none_if_nan(score.value),
            len(ids),
            score.reason,
            extras={per_domain(name, domain): _none_if_nan(value) for name, value in score.extras.items()},
            per_post=per_post,
            low=_none_if_nan(score.interval[0]),
            high=_none_if_nan(score.interval[1]),
            points=None if score.points is None else score.points.round(4).tolist(),
        )


def one_model_at_a_time(scorers: Iterable[MetricScorer]) -> Iterator[MetricScorer]:
    """Yield the scorers grouped by their model, and free each model before the next group starts."""

    def model_of(scorer: MetricScorer) -> str:
        return scorer.instrument.model

    for _, group in groupby(sorted(scorers, key=model_of), key=model_of):
        yield from group
        unload()


def format_value(value: float | None) -> str:
    return "nan" if value is None else f"{value:.4g}"


def format_notes(score: StoredScore) -> str:
    """Return a score's extra values and its reason for being NaN, in brackets. Return "" if it has neither."""
    notes = [f"{name} {format_value(value)}" for name, value in score.extras.items()]
    if score.reason:
        notes.append(score.reason)
    return f" ({'; '.join(notes)})" if notes else ""


def _none_if_nan(value: float) -> float | None:
    """JSON has no NaN, so a stored score uses None."""
    return None if math.isnan(value) else float(value)
