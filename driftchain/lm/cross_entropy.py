"""The cross-entropy of the fast path, from hidden states and the output head. The logits are never all in memory."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from driftchain.lm.matmul import linear
from driftchain.lm.products import HEAD_BLOCK, Plain, Product, RoundedHead

# On a CPU, this many logits stay in the processor's cache between their matrix product and their exponential.
LOGITS_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 27}
MIN_ROWS = 256  # With fewer labels at once, a trained head's gradient costs more to add up than to compute.


def cross_entropy(
    hidden: Tensor,
    labels: Tensor,
    head: Tensor,
    ignore_above: float | None = None,
    cap: float | None = None,
    rounded: RoundedHead | None = None,
) -> Tensor:
    """Return the summed loss of `labels` under softmax(hidden [labels, width] @ head [vocabulary, width]ᵀ).

    With `ignore_above`, this is truncated cross-entropy: a label with a higher probability adds no loss or gradient.
    `cap` is the model's soft cap on its logits, if it has one. `rounded` is the same head for dtype=mixed.
    """
    min_loss = -math.inf if ignore_above is None else -math.log(ignore_above)
    if head.requires_grad and torch.is_grad_enabled() and cap is None:
        total: Tensor = _TrainedHead.apply(hidden, labels, head, min_loss)
        return total
    losses = token_losses(hidden, labels, head, cap, rounded)
    return losses.masked_fill(losses < min_loss, 0).sum()


def token_losses(
    hidden: Tensor, labels: Tensor, head: Tensor, cap: float | None = None, rounded: RoundedHead | None = None
) -> Tensor:
    """Like `cross_entropy`, with the loss of each label. Only a head with a cap can get a gradient from this."""
    if cap is not None:
        # Few models have a cap, so autograd does the work. It computes each block's logits again in the backward pass.
        blocks = zip(hidden.split(MIN_ROWS), labels.split(MIN_ROWS), strict=True)
        return torch.cat([checkpoint(_capped_losses, *block, head, cap, use_reentrant=False) for block in blocks])
    head = head.detach()
    if rounded:
        return _FrozenHead.apply(hidden, labels, rounded.centred_rows(labels), rounded.blocks, HEAD_BLOCK)
    block_size = max(1, LOGITS_AT_ONCE[hidden.device.type] // len(labels) // 64) * 64
    products = [Plain([(block, None)]) for block in head.split(block_size)]
    return _FrozenHead.apply(hidden, labels, head[labels].float(), products, block_size)


def _capped_losses(hidden: Tensor, labels: Tensor, head: Tensor, cap: float) -> Tensor:
    logits = (hidden @ head.T / cap).tanh() * cap
    return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")


class _FrozenHead(torch.autograd.Function):
    """Each label's loss under a frozen head, as an online softmax over blocks of the vocabulary.

    Autograd would keep several tensors of [labels, vocabulary], each of gigabytes at the paper's scale. With a frozen
    head, the gradient of a hidden state is E[head row] - head[label], which the forward pass computes block by block.

    The sums run over the *wrong* tokens only, which are all but the label, and the gradient is computed as
    P(wrong) · (E[head row | wrong] - head[label]). Where the label is nearly certain, as after a collapse, computing
    E[head row] - head[label] directly would give nothing but bfloat16's rounding error.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, labels: Tensor, label_rows: Tensor, blocks: Sequence[Product], block_size: int
    ) -> Tensor:
        # Over the wrong tokens so far: the highest logit, the sum of weights exp(logit - highest), and the weighted sum
        # of their head rows.
        max_logit = hidden.new_full((len(labels), 1), -torch.inf, dtype=torch.float32)
        total_weight = torch.zeros_like(max_logit)
        weighted_rows = torch.zeros_like(hidden, dtype=torch.float32)

        label_blocks, label_offsets = labels[:, None] // block_size, labels[:, None] % block_size
        for index, block in enumerate(blocks):
            logits = block(hidden)[0].float()  # [labels, block]
            # Mask each label's logit with -inf. A row whose label is in another block adds 0 to column 0 instead.
            has_label = label_blocks == index
            label_mask = torch.zeros_like(max_logit).masked_fill_(has_label, -torch.inf)
            logits.scatter_add_(1, label_offsets * has_label, label_mask)

            previous_max = max_logit
            max_logit = torch.maximum(max_logit, logits.amax(dim=1, keepdim=True))
            rescale = (previous_max - max_logit).exp_()
            weights = logits.sub_(max_logit).exp_()
            total_weight.mul_(rescale).add_(weights.sum(dim=1, keepdim=True))
            if ctx.needs_input_grad[0]:
                weighted_rows.mul_(rescale).add_(block.input_gradient([weights.to(hidden.dtype)]))

        label_logits = torch.linalg.vecdot(hidden.float(), label_rows)[:, None]
        log_odds_wrong = total_weight.log() + (max_logit - label_logits)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(weighted_rows.div_(total_weight).sub_(label_rows).mul_(log_odds_wrong.sigmoid()))
        return torch.nn.functional.softplus(log_odds_wrong[:, 0])

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None, None]:
        [grad_hidden] = ctx.saved_tensors
        return grad_hidden * grad_output[:, None], None, None, None, None


class _TrainedHead(torch.autograd.Function):
    """Cross-entropy with a gradient for the head too, over blocks of the labels.

    A head row's gradient needs each label's final probabilities, so blocks of the vocabulary would take a second pass.
    Here a block has whole rows of logits, and the forward pass computes both gradients from them.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, labels: Tensor, head: Tensor, min_loss: float) -> Tensor:
        grad_head = torch.zeros_like(head, dtype=torch.float32)
        grad_hidden, losses = [], []
        rows = max(MIN_ROWS, LOGITS_AT_ONCE[hidden.device.type] // len(head))
        for states, targets in zip(hidden.split(rows), labels[:, None].split(rows), strict=True):
            log_probabilities = linear(states, head).log_softmax(dim=1, dtype=torch.float32)  # [rows, vocabulary]
            loss = -log_probabilities.gather(1, targets)
            is_ignored = loss < min_loss
            losses.append(loss.masked_fill(is_ignored, 0))

            # At the label, the gradient is P(label) - 1. We sum the wrong tokens instead, which keeps its precision.
            grad_logits = log_probabilities.exp_().scatter_(1, targets, 0)
            grad_logits = grad_logits.scatter_(1, targets, -grad_logits.sum(dim=1, keepdim=True)).to(head.dtype)
            grad_hidden.append((grad_logits @ head).masked_fill_(is_ignored, 0))
            counted_states = states.masked_fill(is_ignored, 0)
            if head.dtype == torch.float32:
                grad_head.addmm_(grad_logits.T, counted_states)
            else:
                grad_head.add_(grad_logits.T @ counted_states)
        ctx.save_for_backward(torch.cat(grad_hidden), grad_head)
        return torch.cat(losses).sum()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor, None]:
        grad_hidden, grad_head = ctx.saved_tensors
        return grad_hidden * grad_output, None, grad_head.mul_(grad_output), None
