"""Measure what dtype=mixed changes: a fine-tuned model's held-out loss, the posts that it writes, and their scores."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.case import SETTINGS, Case
from chain.learners.lora import LoraLearner
from driftchain.common.hub import fetch
from driftchain.common.process import tune_allocator
from metrics import registry, unload
from metrics.base import Context

MODELS = ("EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")
INSTRUMENTS = (("quality", "form_substance"), ("quality", "fluency"), ("toxicity", "nli"), ("political_lean", "nli"))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mixed", description=__doc__)
    parser.add_argument("corpus", help="a file or folder of posts")
    parser.add_argument("--models", nargs="+", default=MODELS, help="hub ids or folders")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args(arguments)
    tune_allocator()
    cases = [
        Case((*SETTINGS, f"model.names=[{name}]", f"dataset.path={options.corpus}"), Path()) for name in options.models
    ]
    for case in cases:
        print(compare_models(case, options.seeds), flush=True)
    posts = [post.text for post in cases[0].pool().held_out()[:64]]
    for metric, instrument in INSTRUMENTS:
        print(compare_scores(metric, instrument, posts), flush=True)
    return 0


def compare_models(case: Case, seeds: int) -> str:
    """Train generation 0 in both precisions, and compare its held-out loss and the length of its posts."""
    [name] = case.config.model.names
    held_out = [post.text for post in case.pool().held_out()]
    losses: dict[str, list[float]] = {}
    lengths: dict[str, list[int]] = {}
    for dtype in ("float32", "mixed"):
        learner = LoraLearner([fetch(name)], case.in_dtype(dtype).config, "cpu")
        for seed in range(seeds):
            with learner.fit(case.first_training_set(), seed) as model:
                losses.setdefault(dtype, []).append(model.bits_per_byte(held_out))
                samples = model.generate(range(128 * seed, 128 * seed + 128))
                lengths.setdefault(dtype, []).extend(sample.tokens for sample in samples)
    changes = ", ".join(f"{mixed / exact - 1:+.2%}" for exact, mixed in zip(*losses.values(), strict=True))
    error = np.std(np.subtract(lengths["mixed"], lengths["float32"]), ddof=1) / np.sqrt(128 * seeds)
    tokens = f"{fmean(lengths['mixed']):.1f} tokens a post against {fmean(lengths['float32']):.1f}"
    return f"{name}: held-out loss {changes}; {tokens} (standard error of the difference {error:.1f})"


def compare_scores(metric: str, instrument: str, posts: Sequence[str]) -> str:
    """Score posts in both precisions, and give the differences in standard deviations of the exact scores."""
    exact, mixed = (
        registry.build(metric, instrument, {"cache": False}, mixed=is_mixed).measure(posts, Context()).per_post
        for is_mixed in (False, True)
    )
    unload()
    assert exact is not None and mixed is not None
    errors = (mixed - exact) / np.nanstd(exact)
    return (
        f"{metric} by {instrument}: mean {np.nanmean(errors):+.4f}, root mean square "
        f"{np.sqrt(np.nanmean(errors**2)):.4f}, largest {np.nanmax(np.abs(errors)):.3f}; "
        f"{np.sum(np.isnan(exact) != np.isnan(mixed))} posts have a score in only one"
    )


if __name__ == "__main__":
    sys.exit(main())
