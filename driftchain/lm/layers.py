"""Faster versions of a network's layers, which the fast path swaps in while a loop runs.

Each one computes the same function as the layer that it replaces. fused.py and products.py have the arithmetic.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driftchain.lm import fused, matmul
from driftchain.lm.model import Attend, Block, Network, weight_and_bias
from driftchain.lm.products import Part, Plain, Product, Rounded

Forward = Callable[..., Any]
Project = Callable[[Tensor], Sequence[Tensor]]
"""Applies several projections to one input."""

# To "pack" a weight is to convert it once to the layout of the CPU's matrix library. (This is unrelated to the packing
# of sequences in loss.py.) Packing makes a copy, so a large model is packed only if its weights have this dtype.
ALWAYS_PACKED = torch.bfloat16


@contextmanager
def for_scoring(network: Network) -> Iterator[None]:
    """Swap in the fast layers, for passes over hundreds of tokens with no gradient and no adapter."""
    with replace_forwards(_fast_forwards(network, partial(_product, network))):
        yield


@contextmanager
def for_training(network: Network) -> Iterator[None]:
    """Swap in the fast layers, with any LoRA adapters. The backward pass may run after the context has ended."""
    forwards: dict[Any, Forward] = {}

    def project(part: Part, modules: Sequence[Any]) -> Project:
        if not any(map(_has_dropout, modules)):
            return _with_adapters(_product(network, part, list(map(_base_layer, modules))), modules)
        # With dropout, the adapter and the base weight get different inputs, so PEFT's own layer stays in use.
        for base in map(_base_layer, modules):
            forwards[base] = single_output(_with_adapters(_product(network, part, [base]), [base]))
        return lambda x: [type(module).forward(module, x) for module in modules]

    fast_forwards = _fast_forwards(network, project)
    with replace_forwards(fast_forwards | forwards):
        yield


@contextmanager
def for_decoding(
    network: Network, bar_end_tokens: bool = False, may_centre: bool = False
) -> Iterator[Callable[[Tensor], Tensor]]:
    """Like `for_scoring`, but on a CPU it packs the weights. Yield the function from hidden states to logits.

    With `bar_end_tokens`, their logits are -inf. `may_centre` allows a row's logits to be shifted by one number.
    The network's weights must not change inside the context.
    """
    is_large = network.is_large
    packs = matmul.library_for(network.head) and (not is_large or network.head.dtype == ALWAYS_PACKED)
    with ExitStack() as stack:

        def pack(module: Any) -> Forward:
            packed = matmul.pack(*weight_and_bias(module))
            # Only a merged copy may be freed. The pretrained weights are needed for the next generation.
            if is_large and not network.is_original(module.weight) and isinstance(packed, matmul.PackedLinear):
                stack.enter_context(_keep_only_packed(module, packed))
            return packed

        def project(part: Part, modules: Sequence[Any]) -> Project:
            if part in network.rounding.parts or not packs:
                return _product(network, part, modules)
            linears = list(map(pack, modules))
            return lambda x: [linear(x) for linear in linears]

        head: Forward = partial(matmul.linear, weight=network.head)
        if rounded_head := network.rounded_head:
            head = rounded_head.centred_logits if may_centre else rounded_head.logits
        elif packs:
            head = matmul.pack(network.head)
        barred = torch.tensor(network.end_ids, dtype=torch.long, device=network.device)

        def logits(hidden: Tensor) -> Tensor:
            result = network.capped(head(hidden))
            return result.index_fill_(1, barred, -torch.inf) if bar_end_tokens else result

        with replace_forwards(_fast_forwards(network, project)):
            yield logits


@contextmanager
def replace_forwards(forwards: dict[Any, Forward]) -> Iterator[None]:
    """Give each module another forward function for a while."""
    for module, forward in forwards.items():
        vars(module)["forward"] = forward  # torch's own __setattr__ is slow.
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]


def _fast_forwards(network: Network, project: Callable[[Part, Sequence[Any]], Project]) -> dict[Any, Forward]:
    """Return the replacements for a network's layers. `project` gives the function for projections with one input."""
    forwards: dict[Any, Forward] = {}
    # In bfloat16, transformers' RMSNorm widens its input to float32, which the fused one does not do.
    if network.head.dtype == torch.float32:
        forwards |= {module: _rms_norm(gain, epsilon) for module, gain, epsilon in network.rms_norms()}
    for block in network.blocks:
        if block.part == "attention" and hasattr(block.module, "q_proj"):
            forwards[block.module] = _attention(block, project)
        elif hasattr(block.module, "gate_proj"):
            forwards[block.module] = _gated_mlp(block, project)
        else:  # GPT-2 and GPT-NeoX have no two projections with the same input.
            for name in block.projection_names:
                module = getattr(block.module, name)
                forwards[module] = single_output(project(block.part, [module]))
    return forwards


def _attention(block: Block, project: Callable[[Part, Sequence[Any]], Project]) -> Forward:
    """Return the attention layer of Llama and its relatives, for `Network.hidden_states`."""
    layer = block.module
    to_heads = project(block.part, [layer.q_proj, layer.k_proj, layer.v_proj])
    from_heads = project(block.part, [layer.o_proj])
    has_norms = hasattr(layer, "q_norm")

    def forward(
        hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], attend: Attend, **_: Any
    ) -> tuple[Tensor, None]:
        query, key, value = (each.unflatten(2, (-1, layer.head_dim)) for each in to_heads(hidden_states))
        if has_norms:
            query, key = layer.q_norm(query), layer.k_norm(key)
        cos, sin = position_embeddings
        cos, half_sin = cos[:, :, None], sin[:, :, None, : layer.head_dim // 2]  # The two halves are equal.
        query, key = (fused.Rotation.apply(each, cos, half_sin) for each in (query, key))
        heads = attend(layer.layer_idx, *(each.transpose(1, 2) for each in (query, key, value)), layer.scaling)  # type: ignore[call-arg]
        return from_heads(heads.transpose(1, 2).flatten(2))[0], None

    return forward


def _gated_mlp(block: Block, project: Callable[[Part, Sequence[Any]], Project]) -> Forward:
    layer = block.module
    widen = project(block.part, [layer.gate_proj, layer.up_proj])
    narrow = project(block.part, [layer.down_proj])

    def forward(x: Tensor) -> Tensor:
        gate, up = widen(x)
        return narrow(layer.act_fn(gate) * up)[0]

    return forward


def _rms_norm(gain: Tensor, epsilon: float) -> Forward:
    return lambda x: fused.RmsNorm.apply(x, gain, epsilon)


def single_output(project: Project) -> Forward:
    """Return the forward pass of one linear layer, given a projection by its weight alone."""
    return lambda x: project(x)[0]


def _product(network: Network, part: Part, modules: Sequence[Any]) -> Product:
    """Return the product with the frozen weights of these linear layers."""
    if part not in network.rounding.parts:
        return Plain(list(map(weight_and_bias, modules)))
    is_tuned = not all(network.is_original(module.weight) for module in modules)
    return network.rounding.keep(
        tuple(modules), is_tuned, lambda: Rounded.of(list(map(weight_and_bias, modules)), is_tuned)
    )


def _with_adapters(product: Product, modules: Sequence[Any]) -> Project:
    """Return a function for autograd, which adds to `product` the adapters of those modules that have one."""
    adapted = [index for index, module in enumerate(modules) if _is_adapted(module)]
    matrices = [modules[index].lora_A["default"].weight for index in adapted]
    matrices += [modules[index].lora_B["default"].weight for index in adapted]
    scale = modules[adapted[0]].scaling["default"] if adapted else 1.0
    return lambda x: fused.Projections.apply(x, product, adapted, scale, *matrices)


def _is_adapted(module: Any) -> bool:
    """Tell whether a projection is one of PEFT's layers. We do not import PEFT here, since instruments need none."""
    return hasattr(module, "lora_A")


def _has_dropout(module: Any) -> bool:
    return _is_adapted(module) and not isinstance(module.lora_dropout["default"], torch.nn.Identity)


def _base_layer(module: Any) -> Any:
    return module.get_base_layer() if _is_adapted(module) else module


@contextmanager
def _keep_only_packed(module: Any, packed: matmul.PackedLinear) -> Iterator[None]:
    """Free a merged weight while its packed copy is in use, and rebuild the weight afterwards.

    Otherwise a large model would be in memory three times: original, merged and packed.
    """
    if not packed.release_weight():
        yield
        return
    with torch.inference_mode(False):  # The parameter outlives the decoding loop, so it must be a normal tensor.
        module.weight.data = module.weight.new_empty(0, 0)
    try:
        yield
    finally:
        with torch.inference_mode(False):
            weight = packed.weight()
            module.weight.data = weight if isinstance(module, torch.nn.Linear) else weight.T.contiguous()
