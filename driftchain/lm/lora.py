"""LoRA adapters: adding one to a base model, merging it, and getting the base model back bit for bit."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer, ParamWrapper
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from driftchain.common.errors import ChainError, first_line
from driftchain.lm import memory
from driftchain.lm.model import Network
from driftchain.lm.settings import Lora

WEIGHTS_FILE = "adapter_model.safetensors"
# PEFT refuses an adapter on `out_proj` in these families, because Mamba's kernels read that weight directly.
MAMBA_FAMILIES = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")


class Adapter:
    """A PEFT LoRA adapter on the projections that `lora.targets` names. Create one with `fresh_adapter`."""

    def __init__(self, network: Network, settings: Lora, revision: str | None) -> None:
        self._network = network
        self._settings = settings
        # `originals` is computed on first use. Read it now, before PEFT adds its own parameters to the model.
        self._originals = network.originals
        is_mamba = network.model.config.model_type in MAMBA_FAMILIES
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            lora_dropout=settings.dropout,
            target_modules=list(settings.targets) if settings.targets else "all-linear",
            exclude_modules=["out_proj"] if is_mamba and not settings.targets else None,
            task_type="CAUSAL_LM",
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT itself corrects for GPT-2's transposed weights.
            self._peft = get_peft_model(network.model, config, revision=revision)
        self._is_attached = True
        self._saved_config = copy.deepcopy(self._peft.peft_config["default"])
        self._saved_config.inference_mode = True
        self._saved_state: dict[str, torch.Tensor] = {}
        self._layers = [module for module in network.model.modules() if isinstance(module, LoraLayer)]
        self._merged_weights: list[torch.nn.Parameter] = []
        self.parameters = [parameter for parameter in network.model.parameters() if parameter.requires_grad]
        # The base model's own dropout (0.1 in GPT-2) stays off, so that all families follow one protocol.
        network.model.eval()
        for layer in self._layers:
            layer.lora_dropout.train()

    def after_step(self) -> None:
        """Do nothing: the optimiser updates the very weights that the adapter's layers use."""

    def restore(self, folder: Path) -> None:
        """Load the weights that `save` wrote."""
        file = folder / WEIGHTS_FILE
        try:
            state = load_file(file)
            if state.keys() != get_peft_model_state_dict(self._peft, save_embedding_layers=False).keys():
                raise RuntimeError("it is for another model")
            set_peft_model_state_dict(self._peft, state)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise ChainError(f"{file} is missing or damaged ({first_line(error)}). Restore it from a copy.") from error

    def merge(self, seed: int = 0) -> None:
        """Add the adapter to the model's weights, and remove its layers. `seed` is for stochastic rounding.

        On a GPU the weights change in place. On a CPU they share memory with the originals, so each is copied first.
        """
        state = get_peft_model_state_dict(self._peft, save_embedding_layers=False)
        self._saved_state = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        network = self._network
        generator = torch.Generator(network.device).manual_seed(seed)
        is_large = network.is_large
        network.rounding.forget()
        for layer in self._layers:
            # In a mixture of experts, an adapter wraps one parameter that holds a projection of all the experts.
            weight = layer.get_param() if isinstance(layer, ParamWrapper) else layer.get_base_layer().weight
            self._merged_weights.append(weight)
            if network.is_original(weight):
                weight.data = weight.data.clone()
                if is_large:
                    memory.page_out(self._originals[weight])
            if self._settings.stochastic_rounding and weight.dtype == torch.bfloat16:
                with torch.no_grad():
                    exact = layer.get_delta_weight("default").float().add_(weight)
                    weight.copy_(round_stochastically(exact, generator))
            else:
                layer.merge()
        self._detach()

    def remove(self) -> None:
        """Give the network back as it was before the adapter, whether or not the adapter was merged."""
        self._detach()
        while self._merged_weights:
            reset_weight(self._network, self._merged_weights.pop())

    def save(self, folder: Path) -> None:
        """Write the adapter as it was when it was merged, in the format of `PeftModel.from_pretrained`."""
        self._saved_config.save_pretrained(str(folder))
        (folder / WEIGHTS_FILE).write_bytes(save(self._saved_state, metadata={"format": "pt"}))

    def _detach(self) -> None:
        if self._is_attached:
            self._peft.unload()
            self._is_attached = False


@contextmanager
def fresh_adapter(network: Network, settings: Lora, revision: str | None = None) -> Iterator[Adapter]:
    """Yield a new adapter on `network`. `revision` is the base model's commit, which a saved adapter records.

    Afterwards the network gets its original weights back, which nothing has written to. Subtracting a merged adapter
    would not be enough, because in bfloat16 the rounding errors would carry over into the next generation.
    """
    adapter = Adapter(network, settings, revision)
    try:
        yield adapter
    finally:
        adapter.remove()


def target_layers(network: Network, targets: Sequence[str] | None) -> list[Any]:
    """Return the projections that `lora.targets` names, or all of them for None. Refuse a name that matches none.

    As in PEFT, a target is a module's full name or its last parts: `c_proj` or `mlp.c_proj`.
    """
    projections = set(network.projections())
    by_name = {f".{name}": module for name, module in network.model.named_modules() if module in projections}
    if targets is None:
        return list(by_name.values())
    for target in targets:
        if not any(name.endswith(f".{target}") for name in by_name):
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in by_name))
            raise ChainError(
                f"{network.model.name_or_path} has no attention or MLP projection '{target}'. "
                f"Set lora.targets to all, or to some of: {known}."
            )
    endings = tuple(f".{target}" for target in targets)
    return [module for name, module in by_name.items() if name.endswith(endings)]


def reset_weight(network: Network, weight: torch.Tensor) -> None:
    """Give a weight its pretrained values back. On a CPU this frees its copy, and does not write to it."""
    network.rounding.forget()
    if weight.is_cpu:
        weight.data = network.originals[weight]
    else:
        weight.data.copy_(network.originals[weight])


def round_stochastically(exact: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Round float32 values up or down to bfloat16, with the probabilities that keep their mean. Overwrites `exact`.

    Much of an adapter's update is less than half a bfloat16 step of its weight, and rounding to the nearest loses it.
    A bfloat16 is the upper half of a float32. So this adds 16 random bits to the lower half, and then drops that half.
    """
    count = exact.numel()
    random_words = torch.empty((count + 3) // 4, dtype=torch.int64, device=exact.device)  # Each serves four values.
    noise = random_words.random_(-(2**63), None, generator=generator).view(torch.int16)[:count].view(exact.shape)
    # Adding to the bits of a NaN could overflow into a zero, which would hide the NaN.
    exact.nan_to_num_(nan=torch.inf, posinf=torch.inf, neginf=-torch.inf)
    bits = exact.view(torch.int32).add_(noise).add_(1 << 15)  # The offset shifts the signed noise to 0..65535.
    return bits.bitwise_right_shift_(16).to(torch.int16).view(torch.bfloat16)
