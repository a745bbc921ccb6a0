"""Metrics of the shape that the posts' embeddings have in a 2-D projection, called the plane.

`gaussianity` and `kl_entropy` project with PCA. `gaussian_aic`, the paper's measure, projects with UMAP.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any, Self

import numpy as np

from driftchain.common.digests import digest
from driftchain.common.errors import Undefined
from metrics import geometry
from metrics.base import Context, Score, SetLevel
from metrics.intervals import Floats, Indices, Statistic
from metrics.models import cache_until_unload
from metrics.semantic import Embedding

UMAP_SETTINGS = {
    "metric": "cosine",
    "n_neighbors": 5,
    "min_dist": 0.01,
    "random_state": 0,
    "compatibility_layout": True,
}
KL_RESOLUTION = 1e-3  # Equal posts count as this far apart. Different posts are much farther apart in the plane.
GAUSSIAN_PARAMETERS = 5  # Two means, two variances and a covariance.
MIN_POSTS = 8


class SharedPlaneInstrument(Embedding, SetLevel):
    """An instrument whose plane is fitted on human posts, so that all sets from one corpus are measured alike.

    Without human posts, the plane is fitted on the posts that are being scored.
    """

    min_posts = MIN_POSTS

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "fitted_on": digest(list(self.human_posts or []))[:16]}

    def fitted_on(self, human_posts: Sequence[str]) -> Self:
        return type(self)(self.options, human_posts)


class PcaInstrument(SharedPlaneInstrument):
    """An instrument whose plane is spanned by the first two principal components."""

    def project(self, texts: Sequence[str]) -> Floats:
        """Return the posts' positions in the plane [posts, 2]."""
        vectors = self.embed(texts)
        plane = geometry.principal_plane(vectors) if self.human_posts is None else self._human_plane
        # Each different vector is projected once, so that equal posts get exactly equal positions.
        distinct, rows = np.unique(vectors, axis=0, return_inverse=True)
        return (distinct @ plane)[rows]

    @cached_property
    def _human_plane(self) -> Floats:
        human_posts = self.usable_posts(self.human_posts or [])
        if len(set(human_posts)) < 3:
            raise Undefined("the reference needs three different posts")
        # A sweep's next chain has the same human posts, and takes the plane from the last one.
        key = self.load(), tuple(human_posts)
        planes = _last_plane()
        if key not in planes:
            planes.clear()
            planes[key] = geometry.principal_plane(self.embed(human_posts))
        return planes[key]


@cache_until_unload()
def _last_plane() -> dict[object, Floats]:
    return {}


class Gaussianity(PcaInstrument):
    """`gaussianity`: how well one Gaussian fits the posts in the plane, with about 1 as the best fit."""

    bounds = (0, math.inf)
    has_points = True

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "bandwidth": geometry.BANDWIDTH}

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        points = self.project(texts)
        return lambda subset: geometry.gaussianity(points[subset])

    def measure(self, texts: Sequence[str], context: Context) -> Score:
        """Return the score with the posts' positions in the plane, for the report's map.

        The positions exist even where the value is NaN, as when all the posts are the same.
        """
        points = np.empty((0, 2))
        if self.human_posts and (posts := self.usable_posts(texts)):
            with suppress(Undefined):
                points = self.project(posts)
        return replace(super().measure(texts, context), points=points)


class KlEntropy(PcaInstrument):
    """`kl_entropy`: the Kozachenko-Leonenko entropy of the posts in the plane."""

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        points = self.project(texts)
        return lambda subset: geometry.kl_entropy(points[subset], resolution=KL_RESOLUTION)


class SharedUmapAic(SharedPlaneInstrument):
    """`gaussian_aic` as in the paper: the AIC of one Gaussian, in a UMAP plane that all sets from a corpus share.

    The value grows with the logarithm of the area that the posts cover in the plane.
    """

    magnifies_rounding = True

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "umap": _describe_umap()}

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        points = self.project(texts)
        return lambda subset: _gaussian_aic(points[subset], len(points))

    def project(self, texts: Sequence[str]) -> Floats:
        """Return the posts' positions [posts, 2]. Equal posts get one position, although UMAP would scatter them."""
        vectors, rows = _distinct(self.embed(texts))
        if len(vectors) < 3:
            raise Undefined("it needs three different posts")
        if self.human_posts is not None:
            return self._human_plane.project(vectors)[rows]
        if len(vectors) < self.min_posts:
            raise Undefined(f"it needs {self.min_posts} different posts, or a reference")
        return UmapPlane(vectors).project(vectors)[rows]

    @cached_property
    def _human_plane(self) -> "UmapPlane":
        human_posts = self.usable_posts(self.human_posts or [])
        if len(set(human_posts)) >= self.min_posts:
            # The human posts are embedded again. Precomputed embeddings come from other batches and are rounded
            # differently, and UMAP would magnify that difference into another plane.
            vectors, _ = _distinct(self.embed_in_isolation(human_posts))
            if len(vectors) >= self.min_posts:  # Different texts can have the same embedding.
                return _shared_plane(vectors.tobytes(), len(vectors))
        raise Undefined(f"the reference needs {self.min_posts} different posts")


class SeparateUmapAic(Embedding, SetLevel):
    """`gaussian_aic` with a new UMAP for each set. Each layout has its own scale, so the value hides the spread."""

    min_posts = MIN_POSTS
    magnifies_rounding = True
    # The jackknife uses only two groups. Any two UMAP layouts differ, and more groups would magnify that noise more.
    jackknife_groups = 2
    jackknife_rounds = 8

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "umap": _describe_umap()}

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        vectors = self.embed(texts)

        def aic(subset: Indices) -> float:
            if len(np.unique(vectors[subset], axis=0)) < 3:  # UMAP would scatter equal posts at random.
                raise Undefined("it needs three different posts")
            with _quiet_umap() as umap:
                points = umap.UMAP(**UMAP_SETTINGS).fit_transform(vectors[subset])
            return _gaussian_aic(_require_finite(points), len(vectors))

        return aic


def _gaussian_aic(points: Floats, count: int) -> float:
    """Return the AIC of one Gaussian, scaled to `count` points so that a subset is comparable to the whole set."""
    return 2 * GAUSSIAN_PARAMETERS + 2 * count * geometry.gaussian_entropy(points)


class UmapPlane:
    """A seeded UMAP that is fitted on some embeddings, and can then project others."""

    def __init__(self, vectors: Floats) -> None:
        self._fitted_on = vectors.astype(np.float32)
        with _quiet_umap() as umap:
            self._umap = umap.UMAP(**UMAP_SETTINGS).fit(self._fitted_on)

    def project(self, vectors: Floats) -> Floats:
        """Return the vectors' positions in the plane [count, 2]."""
        inputs = vectors.astype(np.float32)
        if np.array_equal(inputs, self._fitted_on):
            # For exactly its training data, `transform` returns the layout from the fit. An extra row prevents that,
            # so these vectors are projected like any others.
            inputs = np.concatenate([inputs, inputs[:1]])
        with _quiet_umap():
            return _require_finite(self._umap.transform(inputs)[: len(vectors)])


# A plane is small and slow to fit, so `unload` does not free it. A mixed corpus has one plane per domain.
@lru_cache(maxsize=16)
def _shared_plane(vectors: bytes, count: int) -> UmapPlane:
    """Return the plane for `count` embeddings, which come as bytes because an array cannot be a cache key."""
    return UmapPlane(np.frombuffer(vectors).reshape(count, -1))


def _distinct(vectors: Floats) -> tuple[Floats, Indices]:
    """Return the different vectors in order of first appearance, and the row among them of each input vector."""
    row_of: dict[bytes, int] = {}
    rows = np.array([row_of.setdefault(vector.tobytes(), len(row_of)) for vector in vectors])
    _, first_appearances = np.unique(rows, return_index=True)
    return vectors[first_appearances], rows


def _describe_umap() -> dict[str, Any]:
    return {**UMAP_SETTINGS, "version": version("umap-learn")}


@contextmanager
def _quiet_umap() -> Iterator[Any]:
    """Yield the `umap` module, which is slow to import, and hide its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns that TensorFlow is missing, and that a seed limits it to one thread.
        import umap

        yield umap


def _require_finite(points: np.ndarray) -> Floats:
    if not np.isfinite(points).all():
        raise Undefined("UMAP could not place every post")
    return np.asarray(points, dtype=np.float64)
