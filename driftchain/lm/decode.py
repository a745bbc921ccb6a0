"""The fast path's decoding loops with dynamic shapes. Both use continuous batching, and neither computes any padding.

They are for a CPU, where arithmetic is the main cost. (A GPU uses `decode_cuda`.) `generate` samples many posts from
one prompt, and `generate_replies` samples one reply to each of many prompts. generation.py chooses among the loops.

Every sequence has its own seed, which gives one uniform random number for each token. So a sequence does not depend
on which others are in its batch.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from driftchain.common.seeds import uniforms
from driftchain.lm import layers
from driftchain.lm.kv_cache import KVCache, shared_prefix
from driftchain.lm.model import Eos, Network, stop_ids
from driftchain.lm.sampling import apply_repetition_penalty, left_pad, sample
from driftchain.lm.settings import Sampling

CACHE_GROWTH = 32  # The cache grows by this many tokens at a time, so that its size follows the longest running post.


@dataclass
class _Branch:
    """Posts that have the same tokens so far. They share a row of the cache, and therefore a forward pass."""

    tokens: list[int]
    draws: dict[int, list[float]]  # The random numbers of each post, by the post's index.


@torch.inference_mode()
def generate(
    network: Network, prompt: Sequence[int], eos: Eos, seeds: Sequence[int], sampling: Sampling, rows: int
) -> Iterator[tuple[int, list[int]]]:
    """Sample one post for each seed, at most `rows` at once, and yield its index and tokens as it finishes.

    The tokens end with `eos`, unless the post was cut at `sampling.max_new_tokens` or at the end of the context.
    """
    max_new_tokens = network.room_after(prompt, sampling.max_new_tokens)
    eos_ids = stop_ids(eos)
    device = network.device
    with layers.for_decoding(network, bar_end_tokens=eos is None, may_centre=not sampling.repetition_penalty) as head:
        cache = KVCache(network, prompt)
        waiting = deque(range(len(seeds)))
        running: list[_Branch] = []  # Branch i is in row i.
        while running or waiting:
            # `rows` limits the posts and not the branches, so that a branch always has free rows to split into.
            room = rows - sum(len(branch.draws) for branch in running)
            admitted = [waiting.popleft() for _ in range(min(room, len(waiting)))]
            if admitted:
                draws = {index: uniforms(seeds[index], max_new_tokens).tolist() for index in admitted}
                running.append(_Branch([], draws))
            posts = [(row, index) for row, branch in enumerate(running) for index in branch.draws]

            # Run the model once for each branch.
            positions = [len(prompt) + len(branch.tokens) - 1 for branch in running]
            length = max(positions) + 1
            if length >= cache.capacity:
                cache.resize(min(rows, len(posts) + len(waiting)), length + CACHE_GROWTH)
            last_tokens = [(branch.tokens or prompt)[-1] for branch in running]
            inputs = torch.tensor([last_tokens, positions], device=device)
            logits = head(cache.step(inputs[0], inputs[1], length)).float()
            if sampling.repetition_penalty:
                seen = left_pad([[*prompt, *branch.tokens] for branch in running], device)
                logits = apply_repetition_penalty(logits, seen, sampling.repetition_penalty)

            # Sample a token for each post.
            post_rows = torch.tensor([row for row, _ in posts], device=device)
            next_draws = [running[row].draws[index][len(running[row].tokens)] for row, index in posts]
            uniform = torch.tensor(next_draws, dtype=torch.float64, device=device)
            sampled = sample(logits, post_rows, uniform, sampling).tolist()

            # The posts of a branch that sampled the same token stay together, in a child of that branch.
            groups: dict[tuple[int, int], dict[int, list[float]]] = defaultdict(dict)
            for (row, index), token in zip(posts, sampled, strict=True):
                branch = running[row]
                if token in eos_ids or len(branch.tokens) + 1 == max_new_tokens:
                    yield index, [*branch.tokens, token]
                else:
                    groups[row, token][index] = branch.draws[index]
            children = [(row, _Branch([*running[row].tokens, token], group)) for (row, token), group in groups.items()]
            running = _assign_rows(children, cache, length)


def _assign_rows(children: list[tuple[int, _Branch]], cache: KVCache, length: int) -> list[_Branch]:
    """Put branches, each given with its parent's row, into the first rows of the cache. Return them in row order.

    One child of each parent stays in the parent's row, if that is among the first `len(children)` rows. Every other
    child gets a copy of its parent's row.
    """
    by_row: dict[int, _Branch] = {}
    to_move = []
    for parent_row, branch in children:
        if parent_row in by_row or parent_row >= len(children):
            to_move.append((parent_row, branch))
        else:
            by_row[parent_row] = branch
    free_rows = [row for row in range(len(children)) if row not in by_row]
    cache.copy_rows([parent_row for parent_row, _ in to_move], free_rows, length)
    for row, (_, branch) in zip(free_rows, to_move, strict=True):
        by_row[row] = branch
    return [by_row[row] for row in range(len(children))]


@dataclass
class _Sequence:
    """A prompt and the part of its reply that has been sampled."""

    index: int
    tokens: list[int]
    draws: deque[float]  # One random number for each token that may still be sampled.


@torch.inference_mode()
def generate_replies(
    network: Network,
    prompts: Sequence[Sequence[int]],
    eos: Eos,
    seeds: Sequence[int],
    sampling: Sampling,
    rows: int,
) -> Iterator[tuple[int, list[int]]]:
    """Sample one reply to each prompt, at most `rows` at once, and yield its index and tokens as it finishes.

    The tokens end with `eos`, unless the reply was cut. The prefix that all prompts share is computed once.
    """
    max_new_tokens = sampling.max_new_tokens
    eos_ids = stop_ids(eos)
    device = network.device
    with layers.for_decoding(network, bar_end_tokens=eos is None, may_centre=not sampling.repetition_penalty) as head:
        cache = KVCache(network, shared_prefix(prompts))
        cache.resize(min(rows, len(prompts)), min(max(map(len, prompts)) + max_new_tokens, network.context_length))
        waiting = deque(range(len(prompts)))
        running: list[_Sequence] = []  # Sequence i is in row i.
        while running or waiting:
            admitted = [waiting.popleft() for _ in range(min(rows - len(running), len(waiting)))]
            if admitted:
                cache.prefill({row: prompts[index] for row, index in enumerate(admitted, len(running))})
            for index in admitted:
                draws = uniforms(seeds[index], network.room_after(prompts[index], max_new_tokens))
                running.append(_Sequence(index, list(prompts[index]), deque(draws.tolist())))

            histories = [sequence.tokens for sequence in running]
            length = max(map(len, histories))
            inputs = torch.tensor([(tokens[-1], len(tokens) - 1) for tokens in histories], device=device)
            logits = head(cache.step(inputs[:, 0], inputs[:, 1], length)).float()
            if sampling.repetition_penalty:
                logits = apply_repetition_penalty(logits, left_pad(histories, device), sampling.repetition_penalty)
            next_draws = [sequence.draws.popleft() for sequence in running]
            uniform = torch.tensor(next_draws, dtype=torch.float64, device=device)
            sampled = sample(logits, torch.arange(len(running), device=device), uniform, sampling).tolist()

            for row in reversed(range(len(running))):
                sequence = running[row]
                sequence.tokens.append(sampled[row])
                if sampled[row] in eos_ids or not sequence.draws:
                    yield sequence.index, sequence.tokens[len(prompts[sequence.index]) :]
                    if row < len(running) - 1:  # The last row fills the gap.
                        cache.copy_rows([len(running) - 1], [row], length)
                    running[row] = running[-1]
                    running.pop()
