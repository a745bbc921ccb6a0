"""What the metrics cost."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

from sacrebleu.metrics import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

import metrics
from benchmarks.validity.study import Rows, Study
from metrics.registry import INSTRUMENTS


def cost(study: Study) -> Rows:
    """Seconds that each metric takes for a set of posts, with its interval, once its model is loaded."""
    size, posts = study.limit or 64, study.posts()
    yield "Metric", f"Seconds for {size} posts"
    for number, name in enumerate(study.metrics or INSTRUMENTS):
        reference, warm_up, timed = (posts[(3 * number + i) * size :][:size] for i in range(3))  # None is in memory.
        options = {"reference": reference, "training": reference, "intervals": True, "cache": False, **study.options}
        metrics.score(warm_up, name, **options)
        yield name, f"{_timed(partial(metrics.score, timed, name, **options))[0]:.2g}"


def self_bleu(study: Study) -> Rows:
    """lexical_diversity beside sacrebleu's own loop, and its growth with the number of posts."""
    size, posts = study.limit or 500, study.posts()
    yield "Posts", "Seconds", "Microseconds a post", "sacrebleu's seconds", "Ratio", "Difference"
    for count in (count for count in (size, 4 * size, 16 * size, 64 * size) if count <= len(posts)):
        runs = [_timed(partial(_ours, posts[:count])) for _ in range(5)]
        seconds, value = median(seconds for seconds, _ in runs), runs[0][1]
        against = ["", "", ""]
        if count == size:
            theirs, expected = _timed(partial(_theirs, posts[:count]))
            against = [f"{theirs:.3g}", f"{theirs / seconds:.0f}", f"{abs(value - expected):.0e}"]
        yield f"{count:,}", f"{seconds:.3g}", f"{seconds / count * 1e6:.0f}", *against


def _ours(posts: list[str]) -> float:
    return metrics.score(posts, "lexical_diversity")["lexical_diversity"]


def _theirs(posts: list[str]) -> float:
    bleu = BLEU(effective_order=True)
    return 1 - fmean(bleu.sentence_score(post, posts[:i] + posts[i + 1 :]).score for i, post in enumerate(posts)) / 100


def _timed(job: Callable[[], Any]) -> tuple[float, Any]:
    for tokenizer in (Tokenizer13a, TokenizerRegexp):  # They remember the posts of earlier calls.
        tokenizer.__call__.cache_clear()
    started = time.perf_counter()
    result = job()
    return time.perf_counter() - started, result
