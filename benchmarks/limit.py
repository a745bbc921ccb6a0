"""An upper bound on speed, from the FLOPs that a job needs and the machine's peak rate of matrix multiplication.

The column "Of limit" in the speed benchmark is the share of this bound that Driftchain reaches.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from driftchain.lm import matmul
from driftchain.lm.model import Network

TIMING_SECONDS = 0.5  # How long each implementation of matrix multiplication is timed.


def peak_flop_rate(like: Tensor) -> float:
    """Return the fastest library's FLOP/s on large square matrices, with the dtype and device of `like`."""
    size = 8192 if like.is_cuda else 2048
    a, b = torch.randn(2, size, size).to(like)
    implementations = (matmul.pack(b), partial(matmul.linear, weight=b), b.mm)
    return 2 * size**3 * max(_products_per_second(multiply, a) for multiply in implementations)


def _products_per_second(multiply: Callable[[Tensor], Tensor], a: Tensor) -> float:
    multiply(a)[0, 0].item()  # Warm up.
    products = 0
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < TIMING_SECONDS:
        multiply(a)[0, 0].item()  # On a GPU, reading a value waits for the kernel to finish.
        products += 1
    return products / seconds


@contextmanager
def flop_rate_around(network: Network) -> Iterator[Callable[[], float]]:
    """Yield a function that gives the mean of the peak FLOP/s just before and just after the `with` block.

    The rate is measured twice because the speed of a shared machine drifts.
    """
    like = network.head.new_empty(0, dtype=torch.bfloat16 if network.rounding.parts else None)
    rates = [peak_flop_rate(like)]
    yield lambda: fmean(rates)
    rates.append(peak_flop_rate(like))


def decoding_flops(network: Network, prompt_length: int, lengths: Sequence[int]) -> int:
    """Return the FLOPs to generate posts of these lengths after a prompt. The prompt's prefill is not counted.

    Each token is multiplied by every weight once, and attends to the tokens before it.
    """
    weights = sum(layer.weight.numel() for layer in network.projections()) + network.head.numel()
    return 2 * weights * sum(lengths) + _attention_flops(network, prompt_length, lengths)


def training_flops(network: Network, prompt_length: int, lengths: Sequence[int], rank: int) -> int:
    """Return the FLOPs to train on posts of these lengths.

    A frozen weight needs two matrix products: one in the forward pass, and one for the gradient of its input.
    The adapter and attention need three, because both of their operands have gradients.
    """
    adapter_weights = sum(rank * sum(layer.weight.shape) for layer in network.projections())
    two_passes = 2 * decoding_flops(network, prompt_length, lengths)
    return two_passes + _attention_flops(network, prompt_length, lengths) + 6 * adapter_weights * sum(lengths)


def _attention_flops(network: Network, prompt_length: int, lengths: Sequence[int]) -> int:
    config = network.model.config
    pairs = sum(length * prompt_length + length * (length - 1) // 2 for length in lengths)
    return int(4 * config.num_hidden_layers * config.hidden_size * pairs)
