"""Log-likelihoods of continuations, on the fast path and on the reference path.

Requests often share a prefix, such as few-shot examples, or a question with several options. The fast path computes
each distinct prefix once.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from driftchain.lm import layers
from driftchain.lm.cross_entropy import token_losses
from driftchain.lm.loading import batches_by_length
from driftchain.lm.model import Attend, Network
from driftchain.lm.tokens import common_prefix_length

TOKENS_PER_PASS = {"cpu": 512, "cuda": 2048}  # About how many new tokens one forward pass takes.
# A pass's tokens attend in groups of this many, each to the keys that some token of the group may see.
QUERIES_PER_GROUP = {"cpu": 32, "cuda": 256}


class Request(NamedTuple):
    """A context and a continuation whose log-likelihood is wanted."""

    tokens: Sequence[int]  # The context's tokens, and then the continuation's.
    labels: int  # How many of the tokens are the continuation's.


class PrefixTree:
    """Scores requests in sorted order, several in each forward pass, and runs only the tokens that are new.

    In sorted order, no earlier request shares a longer prefix with a request than the one just before it. So between
    passes, only the keys, values and hidden states of the last request are kept.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._kept_kv: dict[int, Tensor] = {}  # By layer: [key or value, tokens, KV heads, head size].
        self._kept_hidden = network.head.new_zeros(0, network.head.shape[1])

    def score(self, requests: Sequence[Request], shared_lengths: Sequence[int]) -> list[np.ndarray]:
        """Return the log-probabilities of the next requests' labels, from one forward pass.

        `shared_lengths` says how many input tokens each request has in common with the request before it.
        """
        device = self._network.device
        # The tree's nodes are numbered: first the kept tokens, and then the new tokens of this pass.
        kept_count = len(self._kept_hidden)
        new_count = sum(
            len(request.tokens) - 1 - shared for request, shared in zip(requests, shared_lengths, strict=True)
        )
        may_attend = np.zeros((new_count, kept_count + new_count), bool)
        path = np.arange(kept_count)  # The nodes of the latest request.
        tokens: list[int] = []
        positions: list[int] = []
        labels: list[int] = []
        predictors = []  # For each request, the nodes that come just before its labels.
        for request, shared in zip(requests, shared_lengths, strict=True):
            new_tokens = request.tokens[shared:-1]
            start, stop = len(tokens), len(tokens) + len(new_tokens)
            may_attend[start:stop, path[:shared]] = True
            may_attend[start:stop, kept_count + start : kept_count + stop] = np.tri(len(new_tokens), dtype=bool)
            path = np.concatenate([path[:shared], kept_count + np.arange(start, stop)])
            tokens += new_tokens
            positions += range(shared, shared + len(new_tokens))
            predictors.append(path[len(path) - request.labels :])
            labels += request.tokens[len(request.tokens) - request.labels :]
        inputs = torch.tensor([[tokens], [positions]], device=device)
        attend = self._attention(may_attend, inputs[1, 0], path)
        hidden = torch.cat([self._kept_hidden, self._network.hidden_states(inputs[0], inputs[1], attend)[0]])
        self._kept_hidden = hidden[path]
        per_label = self._log_probabilities(hidden, np.concatenate(predictors), np.array(labels, np.int64))
        return np.split(per_label, np.cumsum([request.labels for request in requests[:-1]], dtype=int))

    def _attention(self, may_attend: np.ndarray, positions: Tensor, path: np.ndarray) -> Attend:
        """Return the attention of one pass, given `may_attend` [new nodes, all nodes]. It keeps the nodes of `path`."""
        network, device = self._network, self._network.device
        kept_count = len(self._kept_hidden)
        queries, keys, is_ancestor = (torch.from_numpy(each).to(device) for each in _groups(may_attend, device.type))
        node_positions = torch.cat([torch.arange(kept_count, device=device), positions])
        in_window = network.attention_masks(positions[queries], node_positions[keys][:, None])
        masks = {  # Each is [groups, 1, queries, keys], and is added to the attention scores.
            window: network.head.new_zeros(mask.shape).masked_fill_(~(is_ancestor & mask), -torch.inf)[:, None]
            for window, mask in in_window.items()
        }
        last_path = torch.from_numpy(path).to(device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            kv = torch.cat([key, value]).transpose(1, 2)
            if kept_count:
                kv = torch.cat([self._kept_kv[layer], kv], dim=1)
            self._kept_kv[layer] = kv.index_select(1, last_path)
            # From here on, these three and the output are [groups, heads, tokens, head size].
            query = query[0].transpose(0, 1).index_select(0, queries.flatten()).unflatten(0, queries.shape)
            key, value = kv.index_select(1, keys.flatten()).unflatten(1, keys.shape).transpose(2, 3)
            mask = masks[network.windows[layer]]
            output = scaled_dot_product_attention(
                query.transpose(1, 2), key, value, attn_mask=mask, scale=scale, enable_gqa=True
            )
            return output.transpose(1, 2).flatten(0, 1)[: len(positions)].transpose(0, 1)[None]

        return attend

    def _log_probabilities(self, hidden: Tensor, predictors: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return log P(labels[i]) after node `predictors[i]`. Requests may share a label, which is computed once."""
        if not len(labels):
            return np.empty(0)
        network = self._network
        pairs, rows = np.unique(np.stack([predictors, labels]), axis=1, return_inverse=True)
        nodes, tokens = torch.from_numpy(pairs).to(network.device)
        losses = token_losses(hidden[nodes], tokens, network.head, network.logit_cap, network.rounded_head)
        return -losses.cpu().double().numpy()[rows.reshape(-1)]


def _groups(may_attend: np.ndarray, device_type: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the new nodes into equal groups, so that unrelated requests' tokens are seldom compared.

    Return each group's queries and keys as node numbers, and whether each query may see each key [groups, queries,
    keys]. The last group is filled with its last query, and the lists of keys with keys that no query may see.
    """
    count = len(may_attend)
    # Each group gets a copy of its keys. That pays only if it needs few of them, and not after a long prompt.
    has_long_prompt = 2 * may_attend.sum(axis=1).max() > may_attend.shape[1]
    size = count if has_long_prompt else min(count, QUERIES_PER_GROUP[device_type])
    queries = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
    by_group = may_attend[queries]
    is_seen = by_group.any(axis=1)
    keys = np.argsort(~is_seen, axis=1, kind="stable")[:, : is_seen.sum(axis=1).max()]
    return queries, keys, np.take_along_axis(by_group, keys[:, None], axis=2)


def fast_path(network: Network, requests: Sequence[Request]) -> Iterator[tuple[int, float]]:
    """Yield each request's index and log-likelihood, computing each distinct prefix once."""
    for index, log_probabilities in fast_path_by_token(network, requests):
        yield index, float(log_probabilities.sum())


def reference_path(network: Network, requests: Sequence[Request]) -> Iterator[tuple[int, float]]:
    """Yield each request's index and log-likelihood, from padded batches. This works for any architecture."""
    for index, log_probabilities in reference_path_by_token(network, requests):
        yield index, float(log_probabilities.sum())


@torch.inference_mode()
def fast_path_by_token(network: Network, requests: Sequence[Request]) -> Iterator[tuple[int, np.ndarray]]:
    """Like `fast_path`, with the log-probability of each of a request's labels."""
    inputs: list[Any] = [request.tokens[:-1] for request in requests]
    order = sorted(range(len(requests)), key=inputs.__getitem__)
    sorted_inputs = [inputs[index] for index in order]
    shared_lengths = [0, *(common_prefix_length(*pair) for pair in pairwise(sorted_inputs))]
    new_lengths = [len(tokens) - shared for tokens, shared in zip(sorted_inputs, shared_lengths, strict=False)]
    with layers.for_scoring(network):
        tree = PrefixTree(network)
        for one_pass in _split_into_passes(new_lengths, TOKENS_PER_PASS[network.device.type]):
            indices = order[one_pass]
            values = tree.score([requests[index] for index in indices], shared_lengths[one_pass])
            yield from zip(indices, values, strict=True)


def _split_into_passes(new_lengths: Sequence[int], max_tokens: int) -> Iterator[slice]:
    """Group consecutive requests, given each one's number of new tokens, into passes of about `max_tokens`.

    A request with no new tokens stays with the request before it, so that no pass is empty.
    """
    first = 0
    tokens = 0
    for index, new in enumerate(new_lengths):
        if tokens and new and tokens + new > max_tokens:
            yield slice(first, index)
            first = index
            tokens = 0
        tokens += new
    if tokens:
        yield slice(first, len(new_lengths))


@torch.inference_mode()
def reference_path_by_token(network: Network, requests: Sequence[Request]) -> Iterator[tuple[int, np.ndarray]]:
    """Like `reference_path`, with the log-probability of each of a request's labels."""
    for batch in batches_by_length([len(request.tokens) for request in requests]):
        rows = [requests[index].tokens for index in batch]
        longest = len(rows[-1])
        padded = torch.tensor([[*row] + [0] * (longest - len(row)) for row in rows], device=network.device)
        batch_logits = network.forward(input_ids=padded[:, :-1]).logits
        for index, logits, tokens in zip(batch, batch_logits, padded, strict=True):
            stop = len(requests[index].tokens) - 1
            start = stop - requests[index].labels
            log_probabilities = logits[start:stop].float().log_softmax(dim=1)
            yield index, log_probabilities.gather(1, tokens[start + 1 : stop + 1, None])[:, 0].cpu().double().numpy()
