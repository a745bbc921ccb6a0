"""Fast matrix products on a CPU.

`linear` and `pack` multiply by frozen weights through the library that suits the CPU. Autograd does not see them.
PyTorch sends float32 products to Intel's MKL, which on AMD's processors is about a third slower than oneDNN. We choose
the library by the CPU's maker and not by a timing, so that a resumed chain rounds like an uninterrupted one. We call
the operators that torch.compile emits. They are private, so PyTorch's usual product takes over if one is missing or
fails.

`context_for` makes bfloat16 usable on a CPU that has no bfloat16 product. The reference path needs that too.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from driftchain.common.errors import first_line

log = logging.getLogger(__name__)
aten = torch.ops.aten

# Packing makes a second copy of the weights. Both copies are kept only for models up to this size.
LARGE_MODEL_BYTES = 2 << 30
# How many weights are converted to float32 at once. This many stay in the CPU's cache until they are multiplied.
BLOCK = 1 << 20
ROW_STEP = 8  # `Bfloat16Linear` multiplies a multiple of this many rows.

Library = Literal["mkl", "onednn"] | None

_failed: set[Library] = set()  # The libraries whose operators have failed in this process.


@cache
def float32_library() -> Library:
    """Return the library for float32 products on this CPU, or None if PyTorch lacks MKL or oneDNN."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return None
    cpuinfo = Path("/proc/cpuinfo")
    is_amd = cpuinfo.exists() and "AuthenticAMD" in cpuinfo.read_text()
    return "onednn" if is_amd else "mkl"


@cache
def bfloat16_library() -> Library:
    """Return the library for bfloat16 products: oneDNN on a CPU that has instructions for them, and otherwise None."""
    features = torch.cpu.get_capabilities()
    has_instructions = features.get("avx512_bf16") or features.get("amx_bf16")
    return "onednn" if has_instructions and cpu_multiplies_bfloat16() else None


@cache
def cpu_multiplies_bfloat16() -> bool:
    """Tell whether PyTorch has an optimised bfloat16 matrix product for this CPU."""
    try:
        return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    except (AttributeError, RuntimeError):  # The operator is private.
        return False


def library_for(weight: Tensor) -> Library:
    """Return the library for products with this weight, or None to use PyTorch's usual product."""
    if not weight.is_cpu or weight.dtype not in (torch.float32, torch.bfloat16):
        return None
    library = float32_library() if weight.dtype == torch.float32 else bfloat16_library()
    return None if library in _failed else library


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return inputs @ weight.T + bias."""
    # PyTorch already sends bfloat16 products to oneDNN, so only float32 is redirected.
    if weight.dtype == torch.float32 and library_for(weight) == "onednn":
        try:
            return _onednn_linear(inputs, weight, bias)
        except Exception as error:
            _stop_using("onednn", error)
    return torch.nn.functional.linear(inputs, weight, bias)


def pack(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """Return `linear` with this weight and bias, having converted the weight once to the library's own layout.

    Otherwise the library converts the weight in every call, which with few rows costs more than the product.
    """
    if library := library_for(weight):
        try:
            return PackedLinear(library, weight, bias)
        except Exception as error:
            _stop_using(library, error)
    return partial(linear, weight=weight, bias=bias)


class PackedLinear:
    """A linear layer whose weight is stored in a library's own layout. It takes any number of rows."""

    def __init__(self, library: Library, weight: Tensor, bias: Tensor | None) -> None:
        self._library = library
        self._bias = bias
        self._weight: Tensor | None = weight
        # 128 is a hint to the library: the number of input rows to expect.
        if library == "onednn":
            self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 128)
        else:
            self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), 128)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._library not in _failed:
            try:
                if self._library == "onednn":
                    return _onednn_linear(inputs, self._packed, self._bias)
                return _mkl_linear(inputs, self._packed, self.weight(), self._bias)
            except Exception as error:
                _stop_using(self._library, error)
        return torch.nn.functional.linear(inputs, self.weight(), self._bias)

    def weight(self) -> Tensor:
        """Return the weight in PyTorch's layout. After `release_weight`, this rebuilds it and frees the packed copy."""
        if self._weight is None:
            self._weight = self._packed.to_dense()
            self._packed = None
        return self._weight

    def release_weight(self, verify: bool = True) -> bool:
        """Keep only the packed copy, if the weight can be rebuilt from it bit for bit. Return whether it can."""
        try:
            if self._library == "onednn" and (not verify or torch.equal(self._packed.to_dense(), self.weight())):
                self._weight = None
        except RuntimeError:
            return False
        return self._weight is None


class Bfloat16Linear:
    """A linear layer with a bfloat16 weight, for float32 inputs. It rounds them, and returns bfloat16.

    A CPU without instructions for bfloat16 rounds in the same places and multiplies in float32. That gains no speed,
    but it lets any machine resume a chain that began with dtype=mixed.
    """

    def __init__(self, weight: Tensor) -> None:
        self._width = weight.shape[1]
        self._is_emulated = library_for(weight) is None
        linear = pack(weight.float() if self._is_emulated else weight)
        if isinstance(linear, PackedLinear):
            linear.release_weight(verify=False)
        self._linear = linear

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        """Return the product with `inputs`, which are joined along their last dimension."""
        shape = inputs[0].shape[:-1]
        rows = shape.numel()
        # oneDNN takes over a millisecond to make the kernel for a new number of rows, so only some numbers are used.
        padded = torch.empty(-(-rows // ROW_STEP) * ROW_STEP, self._width, dtype=torch.bfloat16)
        columns = padded[:rows].split_with_sizes([each.shape[-1] for each in inputs], dim=1)
        for target, source in zip(columns, inputs, strict=True):
            target.copy_(source.reshape(rows, -1))
        outputs = self._linear(padded.float()).bfloat16() if self._is_emulated else self._linear(padded)
        return outputs[:rows].unflatten(0, shape)


def _stop_using(library: Library, error: Exception) -> None:
    _failed.add(library)
    log.warning(f"Note: PyTorch's {library} operators failed ({first_line(error)}), so its slower usual ones are used.")


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return outputs


def _mkl_linear(inputs: Tensor, packed: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = inputs.numel() // inputs.shape[-1]
    outputs: Tensor = torch.ops.mkl._mkl_linear.default(inputs, packed, weight, bias, rows)
    return outputs


def context_for(weight: Tensor) -> AbstractContextManager[Any]:
    """Return the context in which to run the forward and backward passes of a model with weights like this one."""
    if weight.is_cpu and weight.dtype == torch.bfloat16 and not cpu_multiplies_bfloat16():
        return EmulatedBfloat16()
    return nullcontext()


class EmulatedBfloat16(TorchDispatchMode):
    """Computes bfloat16 matrix products in float32 and rounds the results to bfloat16, as bfloat16 hardware does.

    Without such hardware PyTorch uses simple loops, which in a backward pass are hundreds of times slower.
    """

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_product = operator in (aten.mm.default, aten.addmm.default, aten.addmm_.default, aten.linear.default)
        if not is_product or args[0].dtype != torch.bfloat16:
            return operator(*args, **kwargs)
        if operator is aten.mm.default:
            return float32_product(*args).bfloat16()
        if operator is aten.linear.default:  # Outside inference mode, PyTorch has already turned this into mm or addmm.
            inputs, weight, *bias = args
            result = float32_product(inputs.reshape(-1, inputs.shape[-1]), weight.T)
            if bias and bias[0] is not None:
                result += bias[0]
            return result.bfloat16().view(*inputs.shape[:-1], len(weight))
        addend, left, right = args
        result = float32_product(left, right).mul_(kwargs.get("alpha", 1))
        if beta := kwargs.get("beta", 1):
            result.add_(addend, alpha=beta)
        return addend.copy_(result) if operator is aten.addmm_.default else result.bfloat16()


def float32_product(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right in float32, converting `right` a block at a time so that it is never copied whole."""
    left = left.float()
    if right.numel() <= BLOCK:
        return left @ right.float()
    if right.stride(0) == 1:  # Each column is contiguous in memory, so a block is a group of columns.
        columns = max(1, BLOCK // len(right))
        return torch.cat([left @ block.float() for block in right.split(columns, dim=1)], dim=1)
    rows = max(1, BLOCK // right.shape[1])
    result = left.new_zeros(len(left), right.shape[1])
    for left_block, right_block in zip(left.split(rows, dim=1), right.split(rows), strict=True):
        result.addmm_(left_block, right_block.float())
    return result
