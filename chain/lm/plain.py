"""The plain path: padded batches and `generate`. It serves any architecture, and is the tests' oracle."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, MinPLogitsWarper, TemperatureLogitsWarper

from chain import seeds
from chain.config import Sampling
from chain.lm.encode import Labels
from chain.lm.hf import Network
from chain.lm.sample import not_finite

IGNORE = -100
ROWS = 64  # `generate` with hundreds of long rows can exhaust a machine's memory.
TOKENS = 1024  # Of held-out posts at once, since this loss holds all their logits.


def total_loss(network: Network, posts: Sequence[Labels]) -> Tensor:
    """Return the summed negative log-likelihood of every token of `posts`, each following its prompt."""
    longest = max(len(post.prompt) + len(post) for post in posts)
    tokens, mask, labels = [], [], []
    for post in posts:
        prompt, padding = post.prompt, longest - len(post.prompt) - len(post)
        # Labels are masked by place, never by token id, so the end token keeps its label when it is also the pad.
        tokens.append([*prompt, *post] + [0] * padding)
        mask.append([1] * (len(prompt) + len(post)) + [0] * padding)
        labels.append([IGNORE] * len(prompt) + list(post) + [IGNORE] * padding)
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": labels}
    tensors = {name: torch.tensor(rows, device=network.device) for name, rows in batch.items()}
    mean: Tensor = network.model(**tensors, use_cache=False).loss
    return mean * sum(map(len, posts))


def decode(
    network: Network, prompt: Sequence[int], end: int, streams: Sequence[int], sampling: Sampling, rows: int
) -> Iterator[tuple[int, list[int]]]:
    """Yield each stream's index and tokens, with the end token where the post reached it."""
    config = GenerationConfig(max_new_tokens=sampling.max_new_tokens, eos_token_id=end, pad_token_id=end)
    for first in range(0, len(streams), rows):
        draws = np.stack([seeds.uniforms(stream, sampling.max_new_tokens) for stream in streams[first : first + rows]])
        choose = partial(_choose, torch.from_numpy(draws).to(network.device), len(prompt), sampling)
        batch = torch.tensor([prompt] * len(draws), device=network.device)
        output = network.model.generate(
            batch, attention_mask=torch.ones_like(batch), generation_config=config, logits_processor=[choose]
        )
        for index, tokens in enumerate(output[:, len(prompt) :].tolist(), first):
            yield index, tokens[: tokens.index(end) + 1] if end in tokens else tokens


def _choose(draws: Tensor, start: int, sampling: Sampling, tokens: Tensor, logits: Tensor) -> Tensor:
    """Leave greedy `generate` one token a row, drawn with that post's own number. Its sampler has one for a batch."""
    if not logits.amax(dim=1).isfinite().all():
        raise not_finite()
    if sampling.temperature == 0:
        return logits
    logits = MinPLogitsWarper(sampling.min_p)(tokens, TemperatureLogitsWarper(sampling.temperature)(tokens, logits))
    running = logits.softmax(dim=1).double().cumsum(dim=1)
    chosen = (running <= draws[:, tokens.shape[1] - start, None] * running[:, -1:]).sum(dim=1, keepdim=True)
    return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0)
