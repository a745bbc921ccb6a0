"""Products of activations with frozen weights, which are most of the fast path's arithmetic.

A `Product` multiplies one input by one or more weights, such as those of the queries, keys and values. `Plain` uses the
weights as they are. `Rounded` is for dtype=mixed: it multiplies in bfloat16, and takes and returns float32.
precision.py decides which parts of a model are rounded, and `Rounding` keeps their converted weights.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Literal, Protocol, TypeVar

import torch
from torch import Tensor

from driftchain.lm import matmul

Part = Literal["attention", "mlp", "head"]
PARTS: tuple[Part, ...] = ("attention", "mlp", "head")

HEAD_BLOCK = 2048  # A rounded head gives the loss its logits for this many tokens of the vocabulary at a time.

Kept = TypeVar("Kept")
WeightAndBias = tuple[Tensor, Tensor | None]


class Product(Protocol):
    """One input times each of several frozen weights [outputs, inputs]. Autograd must not see these calls."""

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        """Return inputs @ weight.T + bias for each weight, each as a new contiguous tensor."""

    def input_gradient(self, gradients: Sequence[Tensor]) -> Tensor:
        """Return the gradient of the inputs [rows, inputs], given that of each output [rows, outputs]."""


class Plain:
    """A `Product` in the weights' own dtype. It makes no copy of them."""

    def __init__(self, layers: Sequence[WeightAndBias]) -> None:
        self._layers = layers

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        return [matmul.linear(inputs, weight, bias) for weight, bias in self._layers]

    def input_gradient(self, gradients: Sequence[Tensor]) -> Tensor:
        total = matmul.linear(gradients[0], self._layers[0][0].T)
        for gradient, (weight, _) in zip(gradients[1:], self._layers[1:], strict=True):
            total += matmul.linear(gradient, weight.T)
        return total


class Rounded:
    """A `Product` in bfloat16. The weights are stacked, so each direction takes one product. Biases stay in float32.

    `stacked` returns the stacked weights in bfloat16. It is called when a direction is first used.
    """

    def __init__(self, stacked: Callable[[], Tensor], sizes: Sequence[int], biases: Sequence[Tensor | None]) -> None:
        self._stacked = stacked
        self._sizes = list(sizes)
        self._biases = biases
        self._forward: matmul.Bfloat16Linear | None = None
        self._backward: matmul.Bfloat16Linear | None = None

    @classmethod
    def of(cls, layers: Sequence[WeightAndBias], is_tuned: bool = False) -> "Rounded":
        """Return the product with these layers. `is_tuned` says that training has changed their weights."""
        weights, biases = zip(*layers, strict=True)
        stacked = partial(_stack, weights, is_tuned)
        return cls(stacked, [len(weight) for weight in weights], biases)

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        if self._forward is None:
            self._forward = matmul.Bfloat16Linear(self._stacked())
        stacked = self._forward([inputs])
        outputs = [part.float() for part in stacked.split_with_sizes(self._sizes, dim=-1)]
        for output, bias in zip(outputs, self._biases, strict=True):
            if bias is not None:
                output += bias
        return outputs

    def input_gradient(self, gradients: Sequence[Tensor]) -> Tensor:
        if self._backward is None:
            self._backward = matmul.Bfloat16Linear(self._stacked().T)
        return self._backward(gradients).float()


class RoundedHead:
    """An output head [vocabulary, width] in bfloat16, from which the mean of its rows is subtracted first.

    The mean row adds one number to all logits of a token, which changes no probability. But in pythia-70m that number
    is about 1,000, where neighbouring values of bfloat16 are 4 apart.
    """

    def __init__(self, weight: Tensor, is_tuned: bool) -> None:
        self._weight = weight
        self._mean_row = weight.mean(dim=0)

        def centred(rows: Tensor) -> Rounded:
            return Rounded(lambda: _stack([rows - self._mean_row], is_tuned), [len(rows)], [None])

        self._whole = centred(weight)
        self.blocks: Sequence[Product] = [centred(rows) for rows in weight.split(HEAD_BLOCK)]

    def centred_rows(self, tokens: Tensor) -> Tensor:
        """Return these tokens' rows of the head that `blocks` multiply by, but in float32."""
        return self._weight[tokens] - self._mean_row

    def centred_logits(self, hidden: Tensor) -> Tensor:
        """Return the logits [rows, vocabulary], less each row's mean."""
        return self._whole(hidden)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the logits themselves. A repetition penalty needs these, since it depends on their signs."""
        return self.centred_logits(hidden).add_((hidden @ self._mean_row)[:, None])


class Rounding:
    """Which parts of one model are multiplied in bfloat16, and the products that hold their converted weights."""

    def __init__(self) -> None:
        self.parts: tuple[Part, ...] = ()
        self._kept: dict[bool, dict[Hashable, object]] = {False: {}, True: {}}  # By whether the weights are tuned.

    @contextmanager
    def only(self, parts: tuple[Part, ...]) -> Iterator[None]:
        """Round exactly these parts for a while."""
        previous, self.parts = self.parts, parts
        try:
            yield
        finally:
            self.parts = previous

    def keep(self, key: Hashable, is_tuned: bool, make: Callable[[], Kept]) -> Kept:
        """Return the product that is kept under `key`, and make it if there is none."""
        kept = self._kept[is_tuned]
        if key not in kept:
            kept[key] = make()
        return kept[key]  # type: ignore[return-value]

    def forget(self) -> None:
        """Free the copies of the tuned weights. Call this whenever weights change."""
        self._kept[True].clear()


def _stack(weights: Sequence[Tensor], is_tuned: bool) -> Tensor:
    """Return the weights one below the other, in bfloat16."""
    return torch.cat([_dithered(weight) if is_tuned else weight.bfloat16() for weight in weights])


def _dithered(weight: Tensor) -> Tensor:
    """Round a tuned weight as `lora.round_stochastically` does, so that its small updates are not rounded away.

    Drawing a random number for each value would take longer than all else, so all blocks use the same numbers.
    """
    noise = _noise()
    rounded = torch.empty(weight.shape, dtype=torch.bfloat16)
    blocks = zip(weight.reshape(-1).split(len(noise)), rounded.view(-1).split(len(noise)), strict=True)
    for exact, target in blocks:
        bits = (exact.view(torch.int32) + noise[: len(exact)]).bitwise_and_(-1 << 16)
        target.copy_(bits.view(torch.float32))
    return rounded


@cache
def _noise() -> Tensor:
    """Return 16 random bits for each of a prime number of values, so that the rows of a weight get different ones."""
    return torch.randint(1 << 16, (131_071,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
