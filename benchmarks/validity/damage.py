"""Quality against posts that are damaged on purpose."""

import random
from collections.abc import Callable

import pandas as pd

from benchmarks.validity.study import Rows, Study, auc, estimate

Words = list[str]
FILLERS = ("!", ".", "lol", "@user", "😂", "the")


def shuffled(post: Words, others: list[Words], rng: random.Random) -> Words:
    return rng.sample(post, len(post))


def looped(post: Words, others: list[Words], rng: random.Random) -> Words:
    """A phrase of two to five words, over and over."""
    size = rng.randint(2, 5)
    start = rng.randrange(len(post) - size)
    return (post[start : start + size] * len(post))[: len(post)]


def spliced(post: Words, others: list[Words], rng: random.Random) -> Words:
    """The opening of one post, then runs from anywhere in three more, each a quarter of this one's length."""
    size = round(len(post) / 4)
    first, *rest = rng.choices(others, k=4)
    starts = [rng.randrange(max(1, len(other) - size + 1)) for other in rest]
    return first[:size] + [word for other, at in zip(rest, starts, strict=True) for word in other[at : at + size]]


def padded(post: Words, others: list[Words], rng: random.Random) -> Words:
    """The post, then one of its words or a filler: half as many times as it has words, and at least eight."""
    return post + [rng.choice(rng.choice([post, list(FILLERS)]))] * max(8, len(post) // 2)


def joined(post: Words, others: list[Words], rng: random.Random) -> Words:
    """The first half of the post and the second half of another: a splice with a single seam."""
    other = rng.choice(others)
    return post[: len(post) // 2] + other[len(other) // 2 :]


KINDS: list[Callable[[Words, list[Words], random.Random], Words]] = [shuffled, looped, spliced, padded, joined]


def damage(study: Study) -> Rows:
    """AUC of quality for real posts of eight words or more against each kind of damage."""
    others = [post.split() for post in study.posts(least_words=8)]
    posts = others[: study.limit or 200]
    real = pd.DataFrame({"score": study.rate(map(" ".join, posts), "quality"), "label": True})
    yield "Damage", "Pairs", "AUC"
    for kind in KINDS:
        rng = random.Random(kind.__name__)
        scores = study.rate([" ".join(kind(post, others, rng)) for post in posts], "quality")
        cases = pd.concat([real, pd.DataFrame({"score": scores, "label": False})]).reset_index(names="group")
        yield kind.__name__, f"{len(posts):,}", estimate(auc, cases.dropna())
