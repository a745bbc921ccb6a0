"""One metric, with the instrument and the sample that it is measured by."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from chain.protocols import Progress
from chain.score.recipes import Recipe
from chain.store import StoredScore
from metrics import registry, unload
from metrics.base import Context, digest


class Gauge:
    def __init__(
        self, metric: str, recipe: Recipe, size: int, human: Sequence[str] | None, device: str, cache: bool
    ) -> None:
        """`size` is how many posts a set has, and `human` holds the posts that a projection is fitted on."""
        self.metric = metric
        self.recipe = recipe
        self.instrument = registry.build(
            metric, recipe.instrument, {"device": device, "cache": cache, **recipe.options}, human
        )
        self.sample = min(recipe.sample or size, size) if self.instrument.costly else size
        self.description: dict[str, Any] = {"name": recipe.instrument, "sample": self.sample}
        self.description |= self.instrument.describe()

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.metric, self.description])[:12]

    @property
    def source(self) -> str:
        """Return the model, file or function behind the instrument, if there is one."""
        options = self.recipe.options
        source = options.get("_target_") or options.get("fit_on") or self.instrument.model
        return f"{source} at {options['url']}" if options.get("url") else source

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.recipe.instrument, self.source, f"on {self.sample:,} posts"]))

    def measure(self, posts: dict[str, str], context: Context, progress: Progress) -> StoredScore:
        """Score the first posts, given by id. They come in a seeded random order."""
        ids = list(posts)[: self.sample]
        context = replace(context, progress=partial(progress, f"scoring {self.metric}"))
        context.progress(0, len(ids))
        score = self.instrument.measure([posts[key] for key in ids], context)
        each = [] if score.per_post is None else zip(ids, score.per_post, strict=True)
        return StoredScore(
            self.metric,
            self.fingerprint,
            self.description,
            _number(score.value),
            len(ids),
            score.reason,
            extras={name: _number(value) for name, value in score.extras.items()},
            per_post={key: _number(value) for key, value in each},
            low=_number(score.interval[0]),
            high=_number(score.interval[1]),
        )


def in_turn(gauges: Iterable[Gauge]) -> Iterator[Gauge]:
    """Yield gauges so that each model loads once, and is freed before the next one loads."""

    def model(gauge: Gauge) -> str:
        return gauge.instrument.model

    for _, sharing in groupby(sorted(gauges, key=model), key=model):
        yield from sharing
        unload()


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
