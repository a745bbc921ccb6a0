"""Whether a chain's base models fit in this machine's memory, estimated from their configs before any is loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from driftchain.common.hub import Checkpoint
from driftchain.lm import lora, matmul, memory, model
from driftchain.lm.settings import Lora

# The estimate counts the activations of this many tokens, about one long post. Training and decoding take more tokens
# at once only if there is room.
MIN_TOKENS = 256
USUAL_MAX_RANK = 256  # If a chain does not fit, a LoRA rank above this may be the cause.
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Training:
    """How the base models are fine-tuned, as far as memory depends on it."""

    lora: Lora | None  # None trains every weight.
    kept_models: int = 0  # How many fully trained models wait in main memory to be saved.


@dataclass(frozen=True)
class Footprint:
    """The least memory that the base models need, and the memory that there is, in bytes. Instruments need more."""

    host_needed: int
    host_limit: int
    device_needed: int  # 0 on a CPU.
    device_free: int
    largest: str  # The name of the model that needs the most.
    model_count: int
    has_float32: bool  # Some model is in float32, so dtype=bfloat16 would save memory.
    training: Training | None

    @property
    def problem(self) -> str | None:
        """Why the models cannot fit, with the fix. None if they can."""
        fix = "set dtype=bfloat16, " if self.has_float32 else ""
        purpose = ""
        if self.training and self.training.lora is None:  # With master weights, bfloat16 saves little.
            fix, purpose = "set learner=lora, ", ", with every weight trained,"
        elif self.training and self.training.lora and self.training.lora.rank > USUAL_MAX_RANK:
            fix = f"lower lora.rank, {fix}"
        if self.device_needed > self.device_free:
            return (
                f"{self.largest}{purpose} needs at least {_gigabytes(self.device_needed)} on the GPU, which has "
                f"{_gigabytes(self.device_free)} free. Free some, {fix}or set a smaller model or scale=laptop."
            )
        if self.host_needed > self.host_limit:
            subject = f"The {self.model_count} base models{purpose} need"
            if self.model_count == 1:
                subject = f"{self.largest}{purpose} needs"
            return (
                f"{subject} at least {_gigabytes(self.host_needed)} of main memory, and this machine or job has "
                f"{_gigabytes(self.host_limit)}. Ask for more, {fix}or set fewer or smaller models in model.names."
            )
        return None

    @property
    def summary(self) -> str:
        """The estimate in one line."""
        needs = f"{_gigabytes(self.host_needed)} of {_gigabytes(self.host_limit)} main memory"
        if self.device_needed:
            needs += f", and {_gigabytes(self.device_needed)} of {_gigabytes(self.device_free)} free on the GPU"
        return f"the base models need at least {needs}"


def estimate(
    checkpoints: Sequence[Checkpoint], dtype: str, device: str | torch.device, training: Training | None = None
) -> Footprint:
    """Estimate the memory for these base models under the setting `dtype`, without loading any weights.

    All the models stay in main memory. The one in use also has a working copy: on the GPU, or on a CPU once its
    weights change. Without `training`, as in a telephone chain, there is no optimiser and no backward pass.
    """
    device = torch.device(device)
    networks = {
        checkpoint.name: model.load_shapes(checkpoint.name, checkpoint.folder, dtype, device)
        for checkpoint in checkpoints
    }
    for name, network in networks.items():
        network.model.name_or_path = name  # For messages.
    working_bytes = {name: _working_bytes(network, device, training) for name, network in networks.items()}
    if dtype == "mixed" and device.type == "cpu":
        working_bytes = {name: size + _rounded_bytes(networks[name], training) for name, size in working_bytes.items()}
    largest = max(working_bytes, key=working_bytes.__getitem__)
    on_gpu = device.type == "cuda"
    weight_bytes = sum(network.weight_bytes for network in networks.values())
    if training and training.kept_models:
        # On a CPU, the last model that is kept is the working copy itself.
        weight_bytes += (training.kept_models - (0 if on_gpu else 1)) * max(map(float32_bytes, networks.values()))
    return Footprint(
        host_needed=weight_bytes if on_gpu else weight_bytes + working_bytes[largest],
        host_limit=host_limit(),
        device_needed=working_bytes[largest] if on_gpu else 0,
        device_free=memory.free_gpu_bytes(device) if on_gpu else 0,
        largest=largest,
        model_count=len(networks),
        has_float32=any(network.model.dtype == torch.float32 for network in networks.values()),
        training=training,
    )


def float32_bytes(network: model.Network) -> int:
    """Return the size of a network's weights in float32, as learner=full trains and saves them."""
    return 4 * sum(parameter.numel() for parameter in network.model.parameters())


def _rounded_bytes(network: model.Network, training: Training | None) -> int:
    """Return the size of the bfloat16 copies that dtype=mixed keeps of a model's weights."""
    if matmul.bfloat16_library() is None or network.is_large:
        return 0
    copies = 3 if training else 1  # One for each direction of training, and one of the tuned weights.
    return copies * network.weight_bytes // 2


def _working_bytes(network: model.Network, device: torch.device, training: Training | None) -> int:
    """Return what a model needs while it is in use, beyond its original weights in main memory."""
    activations = 0
    with suppress(AttributeError):  # An unusual architecture may have other names for its sizes.
        activations = MIN_TOKENS * (network.activation_bytes_per_token if training else network.kv_bytes_per_token)
    on_gpu = device.type == "cuda"
    if training is None:
        return activations + (network.weight_bytes if on_gpu else 0)

    if training.lora is None:
        # The master weights have a gradient and AdamW's two moments. A bfloat16 model is a copy of its own.
        masters = float32_bytes(network)
        bfloat16_copy = network.weight_bytes if network.weight_bytes < masters else 0
        head_gradient = 4 * network.head.numel()  # That of one micro-batch, before it is added to the others.
        return 4 * masters + bfloat16_copy + head_gradient + activations

    layers = lora.target_layers(network, training.lora.targets)
    adapter = 4 * training.lora.rank * sum(sum(layer.weight.shape) for layer in layers)
    while_training = 4 * adapter + activations
    if on_gpu:
        return network.weight_bytes + while_training
    # Training has ended when the adapter is merged, so the activations and the merged weights never coexist.
    return max(sum(layer.weight.nbytes for layer in layers), while_training)


def host_limit() -> int:
    """Return the machine's memory in bytes, or the limit of this container or SLURM job if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    memberships = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for line in memberships:
        _, controller, path = line.split(":", 2)
        if controller == "memory":
            file_name = "memory.limit_in_bytes"
        elif controller == "":  # Version 2 of cgroups names no controller.
            file_name = "memory.max"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                limits.append(int((CGROUP_ROOT / controller / folder / file_name).read_text()))
    return min(limits)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
