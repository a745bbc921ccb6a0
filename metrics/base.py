"""The base classes of instruments, with their input (`Context`) and output (`Score`).

A new instrument subclasses one of these, and implements the method beside it:

    SetLevel    statistic     one value for a set of posts, such as a diversity
    RuleBased   rate          one value per post, from a cheap rule
    Batched     rate          one value per post, from a model; the values are cached on disk
    Binary      score_posts   0 or 1 per post
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from driftchain.common.digests import digest
from driftchain.common.errors import Undefined
from metrics import intervals
from metrics.cache import ScoreCache
from metrics.intervals import Floats, Interval, Statistic
from metrics.options import Options

POSTS_PER_CACHE_WRITE = 256


class SamplingCounts(NamedTuple):
    """What a chain counted while a model generated its posts."""

    posts: int
    empty: int  # Generated texts that were empty. They are not among `posts`.
    cut: int  # Posts that reached `sampling.max_new_tokens`.


@dataclass(frozen=True)
class Context:
    """What an instrument gets besides the posts to score."""

    reference: Sequence[str] | None = None  # Human posts to compare with.
    training: Sequence[str] | None = None  # The posts that the model was trained on.
    sampling_counts: SamplingCounts | None = None  # Known only for the posts of a chain.
    intervals: bool = False  # Whether to compute the 95% interval.
    progress: Callable[[int, int], None] = lambda done, total: None


@dataclass(frozen=True)
class Score:
    """The result of measuring one metric on one set of posts."""

    value: float
    reason: str | None = None  # Why the value is NaN.
    extras: dict[str, float] = field(default_factory=dict)  # Further values by name, such as `political_share`.
    per_post: Floats | None = None  # One value per post, where the metric scores single posts.
    interval: Interval = intervals.NO_INTERVAL
    is_outage: bool = False  # The NaN is a server's fault, so the score should be measured again later.
    points: Floats | None = None  # The posts' positions in a 2-D projection [posts, 2].
    parts: dict[str, Floats] = field(default_factory=dict)  # Each post's values of the extras that are means.


class Instrument(ABC):
    """One way to measure a metric. Creating one is cheap, because its model is fetched and loaded on first use."""

    version: ClassVar[int] = 1  # Increase it when the same posts would get a different score.
    default_model: ClassVar[str | None] = None
    takes: ClassVar[tuple[str, ...]] = ()  # The fields of `Options` that it accepts, besides `device` and `cache`.
    costly: ClassVar[bool] = False  # If set, a chain scores only `score.sample` posts with it.
    reads_training: ClassVar[bool] = False  # A chain loads `Context.training` only if an instrument sets this.
    needs_only_posts: ClassVar[bool] = True  # False if it reads other posts or a chain's counts from the `Context`.
    has_points: ClassVar[bool] = False  # Whether its scores include `Score.points`.
    parts: ClassVar[tuple[str, ...]] = ()  # The names in `Score.parts`.
    bounds: ClassVar[Interval] = (-math.inf, math.inf)  # The metric's range, to which intervals are clipped.

    def __init__(self, options: Options, human_posts: Sequence[str] | None = None) -> None:
        """`human_posts` is for instruments that fit something, such as a projection, before they measure."""
        self.options = options
        self.human_posts = human_posts
        self.model = options.model or self.default_model or ""

    def describe(self) -> dict[str, Any]:
        """Return everything that decides the scores, apart from the posts. Fingerprints and cache keys hash this."""
        return {"version": self.version}

    def fetch(self) -> None:
        """Download whatever the instrument needs, so that it can run offline."""
        self.load()

    @property
    def is_mixed(self) -> bool:
        """Whether the instrument may multiply in bfloat16. Its scores are then cached apart from the exact ones."""
        return False

    def load(self) -> object:
        """Return the instrument's model, which is loaded on the first call."""
        return None

    def served_model(self) -> str | None:
        """Return the name that the server reports for its model, or None if the instrument uses no server."""
        return None

    def fitted_on(self, human_posts: Sequence[str]) -> Self:
        """Return this instrument fitted on other human posts. One that fits nothing returns itself."""
        return self

    def measure(self, texts: Sequence[str], context: Context) -> Score:
        """Return the score of the posts. Where the metric is undefined, the score is NaN and has a reason."""
        try:
            return self.evaluate(texts, context)
        except Undefined as reason:
            return Score(math.nan, str(reason))

    @abstractmethod
    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        """Return the score of the posts, or raise `Undefined`."""

    def clip_to_bounds(self, interval: Interval) -> Interval:
        low, high = np.clip(interval, *self.bounds)
        return float(low), float(high)


class SetLevel(Instrument):
    """An instrument that gives one value for a set of posts. Its interval comes from the jackknife."""

    min_posts: ClassVar[int] = 2
    usable_text: ClassVar[str] = "text"  # Completes the reason for a NaN: "it needs 2 posts with ...".
    jackknife_groups: ClassVar[int] = intervals.JACKKNIFE_GROUPS
    jackknife_rounds: ClassVar[int] = intervals.JACKKNIFE_ROUNDS

    @abstractmethod
    def statistic(self, texts: list[str], context: Context) -> Statistic:
        """Return a function that computes the metric on a subset of the posts, given as indices into `texts`.

        The jackknife calls that function many times, so do the costly work per post, such as embedding, outside it.
        """

    def usable_posts(self, texts: Sequence[str]) -> list[str]:
        """Return the posts that count towards the metric: by default, those that are not blank."""
        return non_blank(texts)

    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        posts = self.usable_posts(texts)
        if len(non_blank(posts)) < self.min_posts:
            noun = "post" if self.min_posts == 1 else "posts"
            raise Undefined(f"it needs {self.min_posts} {noun} with {self.usable_text}")
        statistic = self.statistic(posts, context)
        value = statistic(np.arange(len(posts)))
        if not context.intervals or len(posts) < 2 * self.min_posts:
            return Score(value)
        interval = intervals.jackknife(statistic, len(posts), value, self.jackknife_groups, self.jackknife_rounds)
        return Score(value, interval=self.clip_to_bounds(interval))


class PerPost(Instrument):
    """An instrument that scores single posts. A set's value is the mean of the scores that are not missing."""

    condition: ClassVar[str] = "has any text"  # What a post needs for a score. It completes the reason "no post ...".

    @abstractmethod
    def score_posts(self, texts: Sequence[str], context: Context) -> Floats:
        """Return one value per post, with NaN where a post has none."""

    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        return self.summarise(self.score_posts(texts, context), context)

    def summarise(self, values: Floats, context: Context) -> Score:
        """Return the set's score, given the posts' values."""
        score = mean_score(values, self.condition, context, self.interval)
        return replace(score, interval=self.clip_to_bounds(score.interval))

    def interval(self, values: Floats) -> Interval:
        """Return the 95% interval of the mean of `values`, none of which is NaN."""
        return intervals.student(values)


class Binary(PerPost):
    """An instrument that scores each post 0 or 1, so that a set's value is a share."""

    bounds = (0, 1)

    def interval(self, values: Floats) -> Interval:
        return intervals.wilson(int(values.sum()), len(values))


class RuleBased(PerPost):
    """A per-post instrument that is cheaper to compute than to look up in the cache."""

    @abstractmethod
    def rate(self, text: str) -> float:
        """Return one post's value, or NaN if it has none."""

    def score_posts(self, texts: Sequence[str], context: Context) -> Floats:
        return np.array([self.rate(text) for text in texts], dtype=np.float64)


class Cached(PerPost):
    """A per-post instrument whose values are cached on disk. Blank posts get NaN, and equal posts are rated once."""

    # The instrument's name in the score cache. Each concrete class needs one of its own. The existing names look
    # like module paths, but must stay the same if the code moves: a new name loses cached answers that were paid for.
    cache_name: ClassVar[tuple[str, str]]

    @abstractmethod
    def ratings(self, texts: list[str]) -> Iterator[tuple[str, float | None]]:
        """Yield each post with its value as soon as that is known, in any order.

        Both NaN and None mean that the value is missing. NaN is cached. A post with None is rated again next time.
        """

    def cache_key(self) -> list[Any]:
        """Return what identifies this instrument's values in the cache."""
        return [*self.cache_name, self.describe(), *(["mixed"] if self.is_mixed else [])]

    def score_posts(self, texts: Sequence[str], context: Context) -> Floats:
        distinct = list(dict.fromkeys(non_blank(texts)))
        cache = self._cache if distinct else None
        values = cache.get(distinct) if cache else {}
        if uncached := [text for text in distinct if text not in values]:
            for text, value in self.ratings(uncached):
                values[text] = math.nan if value is None else value
                if cache and value is not None:
                    cache.put(text, value)
                context.progress(len(values), len(distinct))
        return np.array([values.get(text, math.nan) for text in texts], dtype=np.float64)

    @cached_property
    def _cache(self) -> ScoreCache | None:
        return ScoreCache(digest(self.cache_key())[:32]) if self.options.cache else None


class Batched(Cached):
    """A cached instrument whose model rates many posts at once."""

    @abstractmethod
    def rate(self, texts: list[str]) -> Floats:
        """Return one value per post. There is at least one post, and none is blank."""

    def ratings(self, texts: list[str]) -> Iterator[tuple[str, float]]:
        texts = sorted(texts, key=len)  # Posts of similar length need less padding.
        for start in range(0, len(texts), POSTS_PER_CACHE_WRITE):
            chunk = texts[start : start + POSTS_PER_CACHE_WRITE]
            yield from zip(chunk, self.rate(chunk).tolist(), strict=True)


def mean_score(
    values: Floats, condition: str, context: Context, interval_of: Callable[[Floats], Interval] = intervals.student
) -> Score:
    """Return the mean of the per-post values that are not NaN. `condition` is as in `PerPost`."""
    known = values[~np.isnan(values)]
    if not len(known):
        reason = f"no post {condition}" if len(values) else "there are no posts"
        return Score(math.nan, reason, per_post=values)
    interval = interval_of(known) if context.intervals else intervals.NO_INTERVAL
    return Score(float(known.mean()), per_post=values, interval=interval)


def non_blank(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if text.strip()]
