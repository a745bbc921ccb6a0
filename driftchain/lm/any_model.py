"""Fast products for any transformers model, such as an encoder. Only its linear layers are swapped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driftchain.lm import matmul
from driftchain.lm.layers import Forward, replace_forwards, single_output
from driftchain.lm.model import PROJECTIONS, weight_and_bias
from driftchain.lm.precision import MAX_LOSS_ERROR, may_round
from driftchain.lm.products import Rounded


@contextmanager
def fast_products(model: Any) -> Iterator[None]:
    """Multiply through the library that suits this CPU, in inference mode. Results change by float32's rounding."""
    forwards: dict[Any, Forward] = {}
    for module in _linear_layers(model):
        weight, bias = weight_and_bias(module)
        forwards[module] = partial(matmul.linear, weight=weight, bias=bias)
    with replace_forwards(forwards), torch.inference_mode():
        yield


class MixedClassifier:
    """A classifier for dtype=mixed. Its body multiplies in bfloat16, if that hardly changes an example's log-odds.

    `example` runs the model on a few inputs, and returns their logits.
    """

    def __init__(self, model: Any, example: Callable[[], Tensor]) -> None:
        self._model = model
        self._forwards: dict[Any, Forward] = {}
        if not may_round(model.get_input_embeddings().weight):
            return
        with self.products():
            expected = example()
        for module in _linear_layers(model.base_model):
            self._forwards[module] = single_output(Rounded.of([weight_and_bias(module)]))
        with self.products():
            errors = example() - expected
        if not errors.square().mean().sqrt() <= MAX_LOSS_ERROR:  # This holds for NaN too.
            self._forwards = {}

    @contextmanager
    def products(self) -> Iterator[None]:
        """Like `fast_products`, in bfloat16 if the check has passed."""
        if not self._forwards:
            with fast_products(self._model):
                yield
            return
        with replace_forwards(self._forwards), torch.inference_mode():
            yield


def _linear_layers(model: Any) -> list[Any]:
    """Return the plain linear layers. A subclass may compute something else, so it is left alone."""
    return [module for module in model.modules() if type(module) in PROJECTIONS and "forward" not in vars(module)]
