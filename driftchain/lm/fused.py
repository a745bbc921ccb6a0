"""Fused operations with hand-written gradients. Each takes fewer passes over the activations than autograd would."""

from typing import Any

import torch
from torch import Tensor

from driftchain.lm.products import Product


class Projections(torch.autograd.Function):
    """Linear layers with one input and frozen weights. Some have a LoRA adapter: x Wᵀ + bias + scale · (x Aᵀ) Bᵀ.

    `adapted` lists the layers that have one, and `matrices` has all their As and then all their Bs. The As are stacked,
    so they take one product together. In both passes, `addmm_` adds the adapters' terms in place.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, product: Product, adapted: list[int], scale: float, *matrices: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.product, ctx.adapted, ctx.scale, ctx.shape = product, adapted, scale, x.shape
        outputs = product(x)
        if adapted:
            # The optimiser keeps A and B in float32. Autocast would cast them too.
            a = torch.cat(matrices[: len(adapted)]).to(x.dtype)
            bs = [b.to(x.dtype) for b in matrices[len(adapted) :]]
            inputs = x.flatten(0, -2)
            low_rank = inputs @ a.T  # [tokens, adapters * rank]
            for index, its_low_rank, b in zip(adapted, low_rank.chunk(len(adapted), dim=1), bs, strict=True):
                outputs[index].view(len(inputs), -1).addmm_(its_low_rank, b.T, alpha=scale)
            ctx.save_for_backward(inputs, low_rank, a, *bs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        grads = [grad.flatten(0, -2) for grad in grad_outputs]
        grad_x = ctx.product.input_gradient(grads) if ctx.needs_input_grad[0] else None
        grad_matrices = []
        if ctx.adapted:
            inputs, low_rank, a, *bs = ctx.saved_tensors
            grads = [grads[index] for index in ctx.adapted]
            grad_low_rank = torch.cat([grad @ b for grad, b in zip(grads, bs, strict=True)], dim=1).mul_(ctx.scale)
            if grad_x is not None:
                grad_x.addmm_(grad_low_rank, a)
            grad_matrices += (grad_low_rank.T @ inputs).chunk(len(bs))
            low_ranks = (low_rank * ctx.scale).chunk(len(bs), dim=1)
            grad_matrices += [(its_low_rank.T @ grad).T for its_low_rank, grad in zip(low_ranks, grads, strict=True)]
        return None if grad_x is None else grad_x.reshape(ctx.shape), None, None, None, *grad_matrices


class RmsNorm(torch.autograd.Function):
    """RMSNorm with a frozen weight. Autograd's version passes over the activations three times as often."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        x, weight, scale = ctx.saved_tensors
        grad = grad_output * weight
        # Scaling x does not change the output, so the part of the gradient that is parallel to x is removed.
        parallel = torch.linalg.vecdot(grad, x)[..., None].mul_(scale.square() / x.shape[-1])
        return grad.addcmul_(x, parallel, value=-1).mul_(scale), None, None


class Rotation(torch.autograd.Function):
    """Rotary position embeddings, which turn the two halves of each head. The gradient is the opposite turn."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotate(x, cos, sin, direction=1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return _rotate(grad_output, *ctx.saved_tensors, direction=-1), None, None  # type: ignore[misc]


def _rotate(x: Tensor, cos: Tensor, half_sin: Tensor, direction: int) -> Tensor:
    rotated = x * cos
    first, second = x.chunk(2, dim=-1)
    rotated_first, rotated_second = rotated.chunk(2, dim=-1)
    rotated_first.addcmul_(second, half_sin, value=-direction)
    rotated_second.addcmul_(first, half_sin, value=direction)
    return rotated
