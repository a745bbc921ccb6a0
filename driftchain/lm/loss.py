"""The fast path's training loss.

A batch is packed into one row, which holds each distinct prompt once and has no padding. Only attention unpacks the row
into its sequences. cross_entropy.py has the last step, from hidden states to the loss.
"""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from driftchain.lm import layers, model
from driftchain.lm.cross_entropy import cross_entropy
from driftchain.lm.model import Attend, Network
from driftchain.lm.tokens import TrainingExample

# In torch 2.11, varlen_attn has no `enable_gqa`, and is documented to need one KV head for each query head.
VARLEN_HAS_GQA = "enable_gqa" in inspect.signature(varlen_attn).parameters


def total_loss(network: Network, posts: Sequence[TrainingExample], ignore_above: float | None = None) -> Tensor:
    """Return the summed negative log-likelihood of every token of `posts`, each following its prompt.

    A token whose probability is above `ignore_above` adds nothing.
    """
    tokens: list[int] = []
    positions: list[int] = []

    def append(inputs: Sequence[int], first_position: int) -> range:
        """Add tokens to the packed row, and return their indices in it."""
        tokens.extend(inputs)
        positions.extend(range(first_position, first_position + len(inputs)))
        return range(len(tokens) - len(inputs), len(tokens))

    distinct_prompts = dict.fromkeys(post.prompt for post in posts)
    prompt_indices = {prompt: append(prompt, 0) for prompt in distinct_prompts}
    sequences = []  # For each post, the indices in the packed row of its prompt and of its own tokens.
    predictors: list[int] = []  # For each label, the index of the token before it.
    for post in posts:
        # A post's last token is only a label, and never an input.
        sequence = [*prompt_indices[post.prompt], *append(post[:-1], len(post.prompt))]
        sequences.append(sequence)
        predictors += sequence[-len(post) :]

    device = network.device
    attend = _packed_attention(network, sequences)
    token_row, position_row = torch.tensor([tokens], device=device), torch.tensor([positions], device=device)
    # The fused layers give no gradient to the base model's weights, so full fine-tuning does without them.
    with nullcontext() if network.head.requires_grad else layers.for_training(network):
        hidden = network.hidden_states(token_row, position_row, attend)[0]
    labels = torch.tensor([token for post in posts for token in post], device=device)
    hidden = hidden.index_select(0, torch.tensor(predictors, device=device))
    return cross_entropy(hidden, labels, network.head, ignore_above, network.logit_cap, network.rounded_head)


def uses_varlen_attn(network: Network) -> bool:
    """Tell whether this network trains with FlashAttention, which takes sequences of any lengths with no padding."""
    return (
        network.head.dtype == torch.bfloat16
        and network.head_dim % 8 == 0
        and network.head_dim <= 128
        and model.is_bfloat16_gpu(network.device)
        and torch.backends.cuda.is_flash_attention_available()
    )


def _packed_attention(network: Network, sequences: list[list[int]]) -> Attend:
    """Return attention for the packed row. `sequences` lists the indices in the row of each sequence's tokens.

    The function unpacks the row into its sequences, attends within each, and packs the result again. So no attention
    between two posts is ever computed.
    """
    device, varlen = network.device, uses_varlen_attn(network)
    longest = max(map(len, sequences))
    positions = torch.arange(longest, device=device)
    masks = network.attention_masks(positions, positions) if min(network.windows) < longest else {}
    if not varlen:  # The padding comes last, where causal attention hides it.
        sequences = [sequence + [0] * (longest - len(sequence)) for sequence in sequences]
    unpacked = [index for sequence in sequences for index in sequence]
    # A prompt's tokens occur in several sequences, with the same output in each. The first copy is kept.
    first_copies: dict[int, int] = {}
    for unpacked_index, packed_index in enumerate(unpacked):
        first_copies.setdefault(packed_index, unpacked_index)
    repack = torch.tensor([first_copies[index] for index in range(len(first_copies))], device=device)
    unpack = torch.tensor(unpacked, device=device)
    cu_seqlens = torch.tensor([0, *accumulate(map(len, sequences))], dtype=torch.int32, device=device)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # From here on, these three and the output are [unpacked tokens, heads, head size].
        query, key, value = (part[0].transpose(0, 1).index_select(0, unpack) for part in (query, key, value))
        window = network.windows[layer]
        if varlen:
            output = _varlen_attention(query, key, value, cu_seqlens, longest, scale, window)
        else:
            query, key, value = (part.unflatten(0, (-1, longest)).transpose(1, 2) for part in (query, key, value))
            mask = masks[window] if window < longest else None
            output = scaled_dot_product_attention(
                query, key, value, attn_mask=mask, is_causal=mask is None, scale=scale, enable_gqa=True
            )
            output = output.transpose(1, 2).flatten(0, 1)
        row: Tensor = output.index_select(0, repack).transpose(0, 1)[None]
        return row

    return attend


def _varlen_attention(
    query: Tensor, key: Tensor, value: Tensor, cu_seqlens: Tensor, longest: int, scale: float, window: int
) -> Tensor:
    """Run causal attention within each sequence of [tokens, heads, head size]. The sequences begin at `cu_seqlens`."""
    tokens_to_the_left = window - 1 if window < longest else -1  # -1 means all of them.
    options: dict[str, Any] = {"scale": scale, "window_size": (tokens_to_the_left, 0)}
    group_size = query.shape[1] // key.shape[1]
    if VARLEN_HAS_GQA:
        options["enable_gqa"] = True
    elif group_size > 1:
        key = key.repeat_interleave(group_size, dim=1)
        value = value.repeat_interleave(group_size, dim=1)
    output: Any = varlen_attn(query, key, value, cu_seqlens, cu_seqlens, longest, longest, **options)
    return output  # type: ignore[no-any-return]
