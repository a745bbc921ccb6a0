"""Lexical diversity: self-BLEU without comparing pairs of posts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from metrics.base import Context, SetLevel
from metrics.intervals import Indices, Statistic

ORDER = 4


class SelfBleu(SetLevel):
    """1 − the mean of sacrebleu's `BLEU(effective_order=True).sentence_score` of each post against the rest, over 100.

    BLEU clips an n-gram's count at its highest count in any other post. That is the highest count overall, or the
    second highest when this post holds the highest, so two numbers an n-gram are enough.
    """

    bounds = (0, 1)

    def counted(self, texts: Sequence[str]) -> list[str]:
        return list(texts)  # sacrebleu scores a blank post too.

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        tokenize = Tokenizer13a()
        posts = [tokenize(text.rstrip()).split() for text in texts]
        lengths = np.array([len(words) for words in posts])
        tables = [_table(posts, n) for n in range(1, ORDER + 1)]

        def diversity(chosen: Indices) -> float:
            own = lengths[chosen]
            correct = np.stack([_matches(table, chosen, len(posts)) for table in tables], axis=1)  # [posts, ORDER]
            total = np.maximum(own[:, None] - np.arange(ORDER), 0)
            rows = zip(correct.tolist(), total.tolist(), own.tolist(), _nearest_other(own).tolist(), strict=True)
            scores = [BLEU.compute_bleu(*row, "exp", effective_order=True).score for row in rows]
            return max(0.0, 1 - float(np.mean(scores)) / 100)  # BLEU of identical posts can round to just over 100.

        return diversity


def _table(posts: list[list[str]], n: int) -> Indices:
    """Return rows of n-gram, post and count [3, entries], by n-gram and then from the highest count down."""
    ids: dict[tuple[str, ...], int] = {}
    entries: list[int] = []
    for post, words in enumerate(posts):
        for gram, count in Counter(zip(*(words[i:] for i in range(n)), strict=False)).items():
            entries += ids.setdefault(gram, len(ids)), post, count
    table = np.array(entries, dtype=np.intp).reshape(-1, 3).T
    return table[:, np.lexsort((-table[2], table[0]))]


def _matches(table: Indices, chosen: Indices, posts: int) -> Indices:
    """Return how many n-grams of each chosen post the other chosen posts match."""
    counts = np.zeros(posts, dtype=bool)
    counts[chosen] = True
    gram, post, count = table[:, counts[table[1]]]
    highest = np.diff(gram, prepend=-1) != 0
    runner_up = np.where(np.diff(gram, append=-1) == 0, np.roll(count, -1), 0)
    return np.bincount(post, np.where(highest, runner_up, count), posts).astype(np.intp)[chosen]


def _nearest_other(lengths: Indices) -> Indices:
    """Return, for each post, the closest length of another. The shorter wins a tie."""
    order = np.argsort(lengths)
    far = 2 * int(lengths.max()) + 1
    below, own, above = (np.concatenate([[-far], lengths[order], [far]])[i : i + len(lengths)] for i in range(3))
    nearest = np.empty_like(lengths)
    nearest[order] = np.where(own - below <= above - own, below, above)
    return nearest
