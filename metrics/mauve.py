"""MAUVE (Pillutla et al., 2021): how close the distribution of the posts is to that of human posts.

A language model turns each post into a vector, and k-means sorts the vectors of both sets into clusters. MAUVE compares
the two histograms. The tests hold each step to the authors' package, mauve-text, with its default settings. That
package is not imported here: it is under the GPL, and it fetches and keeps its own copy of the model.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftchain.common.errors import Undefined
from driftchain.lm.loading import batches_by_length, load_transformer
from metrics.base import Context, SetLevel, non_blank
from metrics.intervals import Floats, Indices, Statistic
from metrics.models import HubInstrument, cache_until_unload

MAX_TOKENS = 1024  # A longer post is read up to here.
POSTS_PER_CLUSTER = 10  # Counted in the smaller of the two sets.
EXPLAINED_VARIANCE = 0.9  # What the principal components that are clustered must keep.
KMEANS = {"niter": 500, "nredo": 5, "seed": 27}  # The package derives this seed from its own default, 25.
MIXTURE_WEIGHTS = np.linspace(1e-6, 1 - 1e-6, 25)
SCALING = 5  # The paper's constant c.


class Mauve(HubInstrument, SetLevel):
    """`mauve`, with the model's last hidden state at each post's last token as the features.

    The interval treats the clusters and the reference posts as fixed.
    """

    default_model = "openai-community/gpt2"
    needs_only_posts = False
    min_posts = 2 * POSTS_PER_CLUSTER
    bounds = (0, 1)

    @staticmethod
    def loader(folder: str, device: str, trust_remote_code: bool) -> Any:
        return load_transformer("CausalLM", folder, device)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        reference = non_blank(context.reference or [])
        if len(reference) < self.min_posts:
            raise Undefined(f"it needs {self.min_posts} reference posts with text")
        human_labels, labels = cluster(self.features(reference), self.features(texts))
        cluster_count = max(human_labels.max(), labels.max()) + 1

        def histogram(labels: Indices) -> Floats:
            return np.bincount(labels, minlength=cluster_count) / len(labels)

        return lambda subset: area_under_frontier(histogram(human_labels), histogram(labels[subset]))

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """Return the posts' features [posts, width]."""
        model, tokenizer = self.load()
        return _last_hidden_states(model, tokenizer, tuple(texts))


@cache_until_unload(maxsize=4)  # Every generation is compared with the same reference.
def _last_hidden_states(model: Any, tokenizer: Any, texts: tuple[str, ...]) -> np.ndarray:
    import torch

    from driftchain.lm.any_model import fast_products

    distinct = list(dict.fromkeys(texts))
    max_tokens = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
    rows = tokenizer(distinct, truncation=True, max_length=max_tokens)["input_ids"]
    features = {}
    for batch in batches_by_length([len(row) for row in rows]):
        longest = len(rows[batch[-1]])
        # Padding on the right needs no attention mask, because no token attends to later ones.
        padded = torch.tensor([rows[i] + [0] * (longest - len(rows[i])) for i in batch], device=model.device)
        with fast_products(model):
            hidden = model.base_model(input_ids=padded, use_cache=False).last_hidden_state
        for i, states in zip(batch, hidden, strict=True):
            features[distinct[i]] = states[len(rows[i]) - 1].cpu().numpy().copy()
    return np.stack([features[text] for text in texts])


def cluster(human: np.ndarray, synthetic: np.ndarray) -> tuple[Indices, Indices]:
    """Cluster two sets of features together, and return each set's cluster numbers."""
    import faiss
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    points = normalize(np.concatenate([synthetic, human]))
    if (points == points[0]).all():
        raise Undefined("the posts and the reference posts are all the same text")
    pca = PCA().fit(points)
    dimensions = int(np.argmax(np.cumsum(pca.explained_variance_ratio_) >= EXPLAINED_VARIANCE)) + 1
    points = pca.transform(points)[:, :dimensions].astype(np.float32)

    count = max(2, round(min(len(human), len(synthetic)) / POSTS_PER_CLUSTER))
    # `min_points_per_centroid` only decides whether faiss prints a warning.
    kmeans = faiss.Kmeans(dimensions, count, min_points_per_centroid=1, **KMEANS)
    kmeans.train(points)
    labels = kmeans.assign(points)[1]
    return labels[len(synthetic) :], labels[: len(synthetic)]


def area_under_frontier(p: Floats, q: Floats) -> float:
    """Return the area under the curve (exp(−c KL(q‖r)), exp(−c KL(p‖r))), where r runs over mixtures of p and q."""
    from scipy.special import rel_entr

    mixtures = np.outer(MIXTURE_WEIGHTS, p) + np.outer(1 - MIXTURE_WEIGHTS, q)
    x = np.concatenate([[1], np.exp(-SCALING * rel_entr(q, mixtures).sum(axis=1)), [0]])
    y = np.concatenate([[0], np.exp(-SCALING * rel_entr(p, mixtures).sum(axis=1)), [1]])
    return min(1.0, float(-np.trapezoid(y, x)))  # x runs from 1 down to 0.
