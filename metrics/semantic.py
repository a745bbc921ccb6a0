"""Metrics of meaning, computed from the distances between sentence embeddings."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tokenizers import Tokenizer

from driftchain.common.errors import Undefined
from driftchain.lm.loading import batches_by_length
from metrics import geometry, stella
from metrics.base import Binary, Context, SetLevel, non_blank
from metrics.intervals import Floats, Statistic
from metrics.models import HubInstrument, cache_until_unload

NEIGHBOURS = 5  # The k of the nearest-neighbour metrics.


class Embedding(HubInstrument):
    """The base of all instruments that embed posts with a sentence-transformers model."""

    default_model = "sentence-transformers/all-MiniLM-L6-v2"
    takes: ClassVar[tuple[str, ...]] = ("model", "trust_remote_code")
    version = 2
    usable_text = "text that the embedding model can read"
    required_files = ("modules.json",)  # Without this file, sentence-transformers silently guesses the pooling.
    # UMAP and k-means turn a difference in the last digit into another layout. So for them, embeddings are computed
    # with the batches and the matrix library that stored results were.
    magnifies_rounding = False
    _precomputed: Mapping[str, Floats] = {}

    @staticmethod
    def loader(folder: str, device: str, trust_remote_code: bool) -> Any:
        from sentence_transformers import SentenceTransformer

        is_stella = stella.is_stella(Path(folder))
        model = SentenceTransformer(
            folder,
            device=device,
            model_kwargs={"use_safetensors": True},
            trust_remote_code=trust_remote_code and not is_stella,  # stella's code fails under transformers 5.
        ).float()
        if is_stella:
            stella.restore_behaviour(model.eval(), Path(folder))
        # A model that loads but cannot read text must fail here, before a chain trains.
        _tokenize(model.tokenizer, ["A post."])
        model.encode(["A post."], show_progress_bar=False)
        return model

    def needs_remote_code(self, folder: Path) -> bool:
        return super().needs_remote_code(folder) and not stella.is_stella(folder)

    def usable_posts(self, texts: Sequence[str]) -> list[str]:
        """Leave out blank posts, and posts of which half the tokens or more are unknown, such as emoji for MiniLM.

        Such posts would all get nearly the same embedding.
        """
        posts = non_blank(texts)
        if not posts:
            return []
        rows, unknown_id = _tokenize(self.load().tokenizer, posts)
        return [post for post, row in zip(posts, rows, strict=True) if 2 * row.count(unknown_id) < len(row)]

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return the posts' embeddings as unit vectors [posts, dimensions]."""
        if texts and all(text in self._precomputed for text in texts):
            return np.array([self._precomputed[text] for text in texts])
        return self.embed_in_isolation(texts)

    def embed_in_isolation(self, texts: Sequence[str]) -> Floats:
        """Embed the posts in batches that hold no other post, so that even the rounding depends only on `texts`."""
        # Each different text is embedded once, so that equal posts get exactly equal vectors.
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        return _embed(self.load(), tuple(row_of), self.magnifies_rounding)[[row_of[text] for text in texts]]

    def embed_ahead(self, texts: Sequence[str]) -> None:
        """Precompute embeddings for `embed`. This saves time before many overlapping sets are measured."""
        self._precomputed = dict(zip(texts, self.embed(texts), strict=True))

    def near_reference(self, texts: Sequence[str], context: Context) -> np.ndarray:
        """Return whether each post lies in each reference post's neighbourhood [posts, reference posts]."""
        reference = self.usable_posts(context.reference or [])
        if len(reference) <= NEIGHBOURS:
            raise Undefined(f"it needs {NEIGHBOURS + 1} reference posts with text")
        return geometry.in_neighbourhoods(self.embed(texts), self.embed(reference), NEIGHBOURS)


def _tokenize(tokenizer: Any, posts: list[str]) -> tuple[list[list[Any]], int | None]:
    """Return each post's tokens, and the id of the unknown token if there is one."""
    if isinstance(tokenizer, Tokenizer):  # A static embedding model, such as model2vec's, has this bare kind.
        rows = [encoding.ids for encoding in tokenizer.encode_batch(posts, add_special_tokens=False)]
        return rows, _unknown_id(tokenizer)
    rows = tokenizer(posts, add_special_tokens=False, truncation=True, verbose=False)["input_ids"]
    return rows, tokenizer.unk_token_id


@cache_until_unload()
def _unknown_id(tokenizer: Any) -> int | None:
    model = json.loads(tokenizer.to_str())["model"]  # A unigram model has the id, and the other kinds have the token.
    return tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")


@cache_until_unload(maxsize=4)  # Several metrics in a row embed the same posts and the same reference.
def _embed(model: Any, texts: tuple[str, ...], plainly: bool) -> Floats:
    if plainly or not texts or model.device.type != "cpu":
        vectors = np.asarray(model.encode(list(texts), batch_size=32, show_progress_bar=False), dtype=np.float64)
    else:
        vectors = _embed_with_little_padding(model, texts)
    unit_vectors: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit_vectors


def _embed_with_little_padding(model: Any, texts: Sequence[str]) -> Floats:
    from driftchain.lm.any_model import fast_products

    rows, _ = _tokenize(model.tokenizer, list(texts))
    vectors: dict[int, Floats] = {}
    with fast_products(model):
        for batch in batches_by_length([len(row) + 2 for row in rows]):
            encoded = model.encode([texts[i] for i in batch], batch_size=len(batch), show_progress_bar=False)
            vectors.update(zip(batch, encoded, strict=True))
    return np.array([vectors[i] for i in range(len(texts))], dtype=np.float64)


class SemanticDiversity(Embedding, SetLevel):
    """`semantic_diversity`: the mean cosine distance over all pairs of posts."""

    bounds = (0, 2)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        vectors = self.embed(texts)
        return lambda subset: geometry.mean_cosine_distance(vectors[subset])


class KnnDistance(Embedding, SetLevel):
    """`knn_distance`: the mean cosine distance from a post to its nearest neighbours."""

    min_posts = NEIGHBOURS + 1
    bounds = (0, 2)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        vectors = self.embed(texts)
        # Between unit vectors, the cosine distance is half of the squared Euclidean distance.
        return lambda subset: float((geometry.neighbour_distances(vectors[subset], NEIGHBOURS) ** 2).mean() / 2)


class Vendi(Embedding, SetLevel):
    """`vendi`: the effective number of different posts (Friedman and Dieng, 2023)."""

    min_posts = 1
    bounds = (1, math.inf)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        vectors = self.embed(texts)
        return lambda subset: geometry.vendi(vectors[subset])


class Precision(Embedding, Binary):
    """`precision`: whether a post lies in the neighbourhood of at least one reference post."""

    needs_only_posts = False
    condition = f"has {Embedding.usable_text}"

    def score_posts(self, texts: Sequence[str], context: Context) -> Floats:
        is_near = np.full(len(texts), math.nan)
        if posts := self.usable_posts(texts):
            usable = set(posts)
            is_near[[text in usable for text in texts]] = self.near_reference(posts, context).any(axis=1)
        return is_near


class Coverage(Embedding, SetLevel):
    """`coverage`: the share of reference posts whose neighbourhood holds at least one of the posts."""

    needs_only_posts = False
    min_posts = 1
    bounds = (0, 1)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        is_near = self.near_reference(texts, context)
        return lambda subset: float(is_near[subset].any(axis=0).mean())
