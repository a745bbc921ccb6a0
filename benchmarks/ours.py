"""Driftchain's side of the speed benchmarks. It runs in its own process, with the command's allocator settings."""

import time
from functools import cache

from driftchain.common.process import tune_allocator

tune_allocator()

from transformers import AutoTokenizer  # noqa: E402

from benchmarks import limit  # noqa: E402
from benchmarks.case import Case, Result, peak_bytes  # noqa: E402
from chain.learners.lora import LoraLearner  # noqa: E402
from driftchain.common import seeds  # noqa: E402
from driftchain.common.hub import fetch  # noqa: E402


@cache
def _learner(case: Case) -> LoraLearner:
    learner = LoraLearner([fetch(case.config.model.names[0])], case.config, case.config.device)
    learner.load()[0].network.model.to(case.config.device)
    return learner


def save_fine_tuned(case: Case, repeat: int) -> Result:
    """Train generation 0 and save the merged model, which the rivals then decode with."""
    config = case.config
    with _learner(case).fit(case.first_training_set(), config.seed) as model:
        model.base.network.model.save_pretrained(case.fine_tuned_folder)
        AutoTokenizer.from_pretrained(model.base.checkpoint.folder).save_pretrained(case.fine_tuned_folder)
    return {}


def train(case: Case, repeat: int) -> Result:
    """Time the training of generation 0."""
    config = case.config
    texts = case.first_training_set()
    learner = _learner(case)
    [base] = learner.load()
    with limit.flop_rate_around(base.network) as rate, learner.fit(texts, repeat) as model:
        seconds = model.metadata["train_seconds"]
        tokens = model.metadata["train_tokens"]
    lengths = [len(post) for post in base.encoders[None].encode(texts, base.max_tokens)]
    flops = limit.training_flops(base.network, len(base.encoders[None].prompt), lengths, config.lora.rank)
    return {"seconds": seconds, "work": tokens, "peak_bytes": peak_bytes(), "flops": flops, "rate": rate()}


def decode(case: Case, repeat: int) -> Result:
    """Time the generation of `train_size` posts with the fine-tuned model, including the conversion of its weights.

    The model is trained again, to the same weights. Loading the saved one would make it a base model, with a
    self-check of its own, so it would not be decoded as a chain decodes it.
    """
    config = case.config
    post_seeds = [seeds.derive(repeat, "benchmark", index) for index in range(config.train_size)]
    with _learner(case).fit(case.first_training_set(), config.seed) as model:
        base = model.base
        with limit.flop_rate_around(base.network) as rate:
            started = time.perf_counter()
            lengths = [sample.tokens for _, sample in base.generate(post_seeds, config.sampling)]
            seconds = time.perf_counter() - started
    flops = limit.decoding_flops(base.network, len(base.encoders[None].prompt), lengths)
    return {"seconds": seconds, "work": sum(lengths), "peak_bytes": peak_bytes(), "flops": flops, "rate": rate()}
