"""A corpus together with its clusters. A chain can run on any one cluster as if that were the whole corpus."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chain.config import Config
from chain.config.sizes import most_needed
from chain.corpus import cache
from chain.corpus.clustering.profiles import profile_clusters
from chain.corpus.clustering.stored import ClusterSet, NewClusters
from chain.corpus.prepare import Corpus
from chain.scoring import specs
from chain.store.records import Domain
from driftchain.common import seeds
from driftchain.common.errors import ChainError
from driftchain.common.paths import writable
from driftchain.common.progress import Progress
from metrics import registry
from metrics.semantic import Embedding

log = logging.getLogger(__name__)

CHUNK = 2048  # Embeddings are cached this many posts at a time, so that an interrupted job loses little.
MAX_CLUSTERS = 2000  # Ten times the paper's number. Choosing the clusters takes a time that grows with its square.


class ClusteredCorpus:
    """The clusters of a corpus, or of one domain of a mix. They are made and profiled once for each `out` folder."""

    def __init__(self, corpus: Corpus, domain: Domain, config: Config, progress: Progress) -> None:
        count = config.clusters
        assert count
        self.corpus = corpus
        settings = config.clustering
        asked = {"clusters": count, "methods": sorted(set(settings.methods)), "min_posts": settings.min_posts}
        make = partial(_make_clusters, corpus, config, asked, progress)
        self.stored = ClusterSet.find_or_make(writable(config.out), corpus, asked, make)
        self.profiles = profile_clusters(corpus, self.stored, config, progress)
        # `order[n]` is the index of the stored cluster that `cluster=n` selects. In a mix each domain has its own
        # random order, so the domains' clusters are combined at random.
        self.order = seeds.order(seeds.derive(0, "clusters", domain), count) if domain else range(count)

    def pick(self, number: int) -> Corpus:
        """Return the corpus for `cluster=number`."""
        whole, info = self.corpus, self.stored.info
        index = self.order[number]
        members = whole.select(self.stored.members(index).tolist())
        about = {
            "number": index,
            **info["clusters"][index],
            "profile": self.profiles[index],
            "set": {key: info[key] for key in ("corpus", "asked", "min_posts", "embedder", "overlap")},
        }
        return replace(
            members,
            origin={**whole.origin, "cluster": {**info["asked"], "number": index}},
            digest=self.stored.digest(index),
            dropped={"outside the cluster": len(whole.texts) - len(members.texts), **whole.dropped},
            cluster=number,
            about_cluster=about,
            shared_anchors=self._anchors,
        )

    @cached_property
    def _anchors(self) -> list[str]:
        return self.corpus.anchors()[None]


def _make_clusters(corpus: Corpus, config: Config, asked: dict[str, Any], progress: Progress) -> NewClusters:
    # Importing scikit-learn takes a second, so it is imported only when clusters have to be made.
    from chain.corpus.clustering import choose

    count = asked["clusters"]
    min_posts = asked["min_posts"] or max(most_needed(config), 8)
    if len(corpus.texts) < 2 * min_posts:
        get_more = "Raise dataset.max_posts" if corpus.unneeded else "Bring more posts"
        to_lower = "clustering.min_posts" if asked["min_posts"] else "train_size or generations"
        raise ChainError(
            f"{corpus.name} has {len(corpus.texts):,} posts, and clusters of {min_posts:,} need twice that many. "
            f"{get_more}, or lower {to_lower}."
        )
    if count > (most := min(len(corpus.texts) // 2, MAX_CLUSTERS)):
        raise ChainError(
            f"clusters={count} is too many for the {len(corpus.texts):,} posts of {corpus.name}: the limit is one "
            f"for every two posts, and {MAX_CLUSTERS:,} in all. Set clusters to {most} or fewer."
        )
    embedder = _embedder(config)
    log.info(f"Making {count:,} clusters of {corpus.name}, of {min_posts:,} posts or more, with {embedder.model}")
    vectors = _embed(embedder, corpus.texts, progress)
    members, metadata = choose.find(corpus.texts, vectors, count, min_posts, asked["methods"], progress)
    info = {
        "min_posts": min_posts,
        "embedder": embedder.model,
        "overlap": choose.overlap(members),
        "clusters": metadata,
    }
    return members, info


def _embedder(config: Config) -> Embedding:
    """Return the embedding model that the chain uses for semantic diversity, or else the default one."""
    metric = "semantic_diversity"
    spec = specs.choose([metric], config.as_dict())[metric]
    options = spec.options if spec.instrument == "embedding" else {}
    embedder = registry.build(metric, "embedding", {"device": config.device, **options})
    assert isinstance(embedder, Embedding)
    embedder.magnifies_rounding = True
    return embedder


def _embed(embedder: Embedding, texts: list[str], progress: Progress) -> NDArray[np.float16]:
    blocks = []
    for first in range(0, len(texts), CHUNK):
        progress("embedding", first, len(texts))
        chunk = texts[first : first + CHUNK]
        blocks.append(cache.vectors([embedder.describe(), chunk], partial(embedder.embed, chunk)))
    return np.concatenate(blocks)
