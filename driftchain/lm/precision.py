"""The part of the self-check that decides where dtype=mixed may multiply in bfloat16.

Models differ in how much rounding they bear, and so do their parts. So the attention, the MLPs and the head are each
rounded in turn, on a short text, and compared with float32.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driftchain.common.errors import first_line
from driftchain.lm import layers, matmul, memory
from driftchain.lm.cross_entropy import token_losses
from driftchain.lm.model import Network
from driftchain.lm.products import PARTS, Part
from driftchain.lm.self_check import example_tokens

log = logging.getLogger(__name__)

MAX_LOSS_ERROR = 0.05  # The root mean square of the errors of single tokens' losses, in nats.
MAX_GRADIENT_ERROR = 0.1  # The relative error of the gradient of the tokens' embeddings.
CHECKED_TOKENS = 72
MIN_WIDTH = 128  # In a narrower model, converting the activations costs more than the faster products save.


class Errors(NamedTuple):
    """What rounding one part of a model changes."""

    loss: float
    gradient: float

    @property
    def are_allowed(self) -> bool:
        return self.loss <= MAX_LOSS_ERROR and self.gradient <= MAX_GRADIENT_ERROR  # False for NaN.


def may_round(weight: Tensor) -> bool:
    """Tell whether bfloat16 products could speed up a model whose hidden states are as wide as this weight's rows."""
    is_wide = weight.shape[-1] >= MIN_WIDTH
    return is_wide and weight.is_cpu and weight.dtype == torch.float32 and matmul.bfloat16_library() is not None


def safe_parts(network: Network, tokenizer: Any, checks_gradient: bool = True) -> tuple[Part, ...]:
    """Return the parts of a model on the CPU that are worth rounding, and bear it. A loaded model is checked once."""
    # A large model's copies would take as much memory again as the model. dtype=bfloat16 suits it better.
    if network.is_large or not (network.has_fast_path and may_round(network.head)):
        return ()
    if "rounding" not in network.self_checks:
        try:
            errors = rounding_errors(network, example_tokens(network, tokenizer), checks_gradient)
        except Exception as error:
            if memory.is_out_of_memory(error):
                raise
            log.warning(f"Note: mixed precision failed its self-check ({first_line(error)}), so float32 is used.")
            errors = {}
        network.self_checks["rounding"] = errors
    return tuple(part for part, errors in network.self_checks["rounding"].items() if errors.are_allowed)


def rounding_errors(network: Network, tokens: Sequence[int], checks_gradient: bool) -> dict[Part, Errors]:
    """Return, for each part that could be rounded, the errors when it alone is. A head with a cap never is."""
    tokens = tokens[: min(CHECKED_TOKENS, network.context_length)]
    with network.rounding.only(()):
        expected_losses, expected_gradient = _losses_and_gradient(network, tokens, checks_gradient)
    errors = {}
    for part in PARTS:
        if part == "head" and network.logit_cap is not None:
            continue
        with network.rounding.only((part,)):
            losses, gradient = _losses_and_gradient(network, tokens, checks_gradient)
        gradient_error = (gradient - expected_gradient).norm() / expected_gradient.norm().clamp(min=1e-12)
        errors[part] = Errors((losses - expected_losses).square().mean().sqrt().item(), gradient_error.item())
    return errors


def _losses_and_gradient(network: Network, tokens: Sequence[int], checks_gradient: bool) -> tuple[Tensor, Tensor]:
    """Return each token's loss on the fast path, and the embeddings' gradient, or zeros if that is not checked."""
    inputs, labels = torch.tensor([tokens[:-1]]), torch.tensor(tokens[1:])
    positions = torch.arange(len(labels))
    masks = network.attention_masks(positions, positions)
    shift = torch.zeros(len(labels), network.head.shape[1], requires_grad=checks_gradient)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        mask = masks[network.windows[layer]]
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)

    def add_shift(module: Any, arguments: Any, embeddings: Tensor) -> Tensor:
        return embeddings + shift

    embedding = network.model.get_input_embeddings()
    with torch.enable_grad(), layers.for_training(network), embedding.register_forward_hook(add_shift):
        hidden = network.hidden_states(inputs, positions[None], attend)[0]
        losses = token_losses(hidden, labels, network.head, network.logit_cap, network.rounded_head)
        gradient = torch.autograd.grad(losses.sum(), shift)[0] if checks_gradient else shift
    return losses.detach(), gradient
