"""Full fine-tuning: training every weight of a base model, and getting the base model back bit for bit."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils import CONFIG_NAME

from driftchain.common.errors import ChainError, first_line
from driftchain.lm.lora import reset_weight, round_stochastically
from driftchain.lm.model import Network

WEIGHTS_FILE = "model.safetensors"


class FullWeights:
    """Every weight of a network, as the optimiser sees it. It has the methods of `lora.Adapter`.

    Most updates are smaller than a bfloat16 step, and would be rounded away. So each bfloat16 weight has a float32
    *master weight*, which gets its gradient and takes the steps. A float32 weight is its own master. Tied embeddings
    are one weight. Create this with `fresh_weights`. `keeps` says whether `save` may be called.
    """

    def __init__(self, network: Network, keeps: bool) -> None:
        self._network = network
        self._keeps = keeps
        self._weights = dict(network.model.named_parameters())
        network.originals  # noqa: B018  It is computed on first use, which must come before any weight changes.
        self._masters: dict[str, torch.nn.Parameter] = {}
        self._saved_state: dict[str, Tensor] = {}
        self._training = ExitStack()

    @property
    def parameters(self) -> list[torch.nn.Parameter]:
        """The master weights, for the optimiser."""
        return list(self._masters.values())

    def attach(self) -> None:
        """Make every weight trainable. A weight that shares its memory with the original is copied first."""
        network = self._network
        network.model.eval()  # As with LoRA, the model's own dropout stays off.
        self._training.enter_context(unfrozen(network))
        for name, weight in self._weights.items():
            if network.is_original(weight):
                weight.data = weight.data.clone()
            if weight.dtype == torch.float32:
                self._masters[name] = weight
            else:
                master = self._masters[name] = torch.nn.Parameter(weight.detach().float())
                self._training.enter_context(weight.register_post_accumulate_grad_hook(partial(_pass_gradient, master)))

    def after_step(self) -> None:
        """Round the master weights into the model's, for the next forward pass."""
        for weight, master in self._with_separate_master():
            weight.data.copy_(master.data)

    def restore(self, folder: Path) -> None:
        """Load the weights that `save` wrote."""
        file = folder / WEIGHTS_FILE
        try:
            with safe_open(file, "pt") as stored:
                shapes = {name: stored.get_slice(name).get_shape() for name in stored.keys()}  # noqa: SIM118
                if shapes != {name: list(master.shape) for name, master in self._masters.items()}:
                    raise RuntimeError("it is for another model")
                for name, master in self._masters.items():
                    master.data.copy_(stored.get_tensor(name))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise ChainError(f"{file} is missing or damaged ({first_line(error)}). Restore it from a copy.") from error
        self.after_step()

    def merge(self, seed: int = 0) -> None:
        """End the training, and freeze the model at its trained weights. `seed` is for stochastic rounding."""
        self._training.close()
        self._network.rounding.forget()
        if self._keeps:
            self._saved_state = {name: master.data.cpu().contiguous() for name, master in self._masters.items()}
        generator = torch.Generator(self._network.device).manual_seed(seed)
        for weight, master in self._with_separate_master():
            weight.data.copy_(round_stochastically(master.data.clone(), generator))
        self._masters.clear()

    def remove(self) -> None:
        """Give the network back as it was, however far the training got."""
        self._training.close()
        self._masters.clear()
        for weight in self._weights.values():
            reset_weight(self._network, weight)

    def save(self, folder: Path) -> None:
        """Write the float32 weights that training ended with, in the format of `from_pretrained`."""
        assert self._saved_state, "The weights were not kept."
        config = copy.deepcopy(self._network.model.config)
        config.dtype = torch.float32
        config.save_pretrained(folder)
        try:
            save_file(self._saved_state, folder / WEIGHTS_FILE, metadata={"format": "pt"})
        except SafetensorError as error:  # Such as a full disk, which callers know as an OSError.
            raise OSError(f"Cannot write {folder / WEIGHTS_FILE}: {first_line(error)}") from error
        shutil.copymode(folder / CONFIG_NAME, folder / WEIGHTS_FILE)  # safetensors lets only the owner read its file.

    def _with_separate_master(self) -> list[tuple[Tensor, Tensor]]:
        pairs = [(self._weights[name], master) for name, master in self._masters.items()]
        return [(weight, master) for weight, master in pairs if weight is not master]


@contextmanager
def fresh_weights(network: Network, keeps: bool = True) -> Iterator[FullWeights]:
    """Yield the network's weights, ready to train. Afterwards the network gets its original weights back."""
    weights = FullWeights(network, keeps)
    try:
        weights.attach()  # Memory may run out halfway through it.
        yield weights
    finally:
        weights.remove()


@contextmanager
def unfrozen(network: Network) -> Iterator[None]:
    """Compute gradients for every weight of a frozen network. Afterwards none is kept."""
    network.model.requires_grad_(True)
    try:
        yield
    finally:
        network.model.requires_grad_(False).zero_grad()


def _pass_gradient(master: Tensor, weight: Tensor) -> None:
    """Move a weight's gradient to its master, so that micro-batches are summed in float32."""
    assert weight.grad is not None
    master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
    weight.grad = None
