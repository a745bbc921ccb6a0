"""Keeping base models in memory, and telling the user when they do not fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from driftchain.common.errors import ChainError, first_line
from driftchain.common.hub import Checkpoint
from driftchain.lm import footprint, memory, model, precision
from driftchain.lm.products import PARTS


class ModelCache:
    """A chain's base models. All stay in main memory for the whole chain, and only the one in use is on the GPU.

    `loaded` lets a process keep models from one chain to the next: pass the same dictionary to each chain's cache. The
    models in it that this chain does not use are freed. `stored_parts` has, by a model's name, the parts that a resumed
    chain has rounded under dtype=mixed, joined by "+". For any other model, the self-check decides.
    """

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        dtype: str,
        device: str,
        loaded: dict[Any, Any] | None,
        stored_parts: Mapping[str, str] = {},
    ) -> None:
        self.device = torch.device(device)
        self._dtype = dtype
        self._stored_parts = stored_parts
        self._memory_is_checked = False
        self._keys = {checkpoint: (checkpoint, dtype, self.device) for checkpoint in checkpoints}
        self._loaded = {} if loaded is None else loaded
        for key in self._loaded.keys() - self._keys.values():
            del self._loaded[key]

    def get(self, checkpoint: Checkpoint) -> tuple[model.Network, Any]:
        """Return a model and its tokenizer. Before the first load, raise if the chain's models cannot fit in memory."""
        key = self._keys[checkpoint]
        if key not in self._loaded:
            if not self._memory_is_checked:
                self.check_memory()
            self._loaded[key] = model.load(checkpoint.name, checkpoint.folder, self._dtype, self.device)
        network, tokenizer = self._loaded[key]
        if self._dtype == "mixed" and self.device.type == "cpu":
            if checkpoint.name in self._stored_parts:
                stored = self._stored_parts[checkpoint.name].split("+")
                network.rounding.parts = tuple(part for part in PARTS if part in stored)
            else:
                network.rounding.parts = precision.safe_parts(network, tokenizer)
        return network, tokenizer

    def activate(self, network: model.Network) -> None:
        """Put one model on the chain's device, and take all the others off it."""
        for other, _ in self._loaded.values():
            if other is not network:
                other.move_to(torch.device("cpu"))
        network.move_to(self.device)

    def check_memory(self, training: footprint.Training | None = None) -> None:
        """Raise if the chain's models cannot fit in memory, or cannot be fine-tuned as `training` says."""
        # The previous chain's model must not count against the GPU's free memory.
        for network, _ in self._loaded.values():
            network.move_to(torch.device("cpu"))
        problem = footprint.estimate(list(self._keys), self._dtype, self.device, training).problem
        if problem:
            raise ChainError(problem)
        self._memory_is_checked = True


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Turn running out of memory, or a GPU that has stopped working, into a ChainError that names the fix."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ChainError(
            "The GPU has too little free memory for this model. Free some, or set a smaller model or scale=laptop."
        ) from error
    except torch.AcceleratorError as error:  # After some faults, CUDA refuses all further work from the process.
        raise ChainError(
            f"The GPU stopped working ({first_line(error)}). Repeat the command to resume, or set engine=plain."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if not memory.is_out_of_memory(error):
            raise
        raise ChainError(
            "There is too little main memory for this model. Free some, or set a smaller model or scale=laptop."
        ) from error
