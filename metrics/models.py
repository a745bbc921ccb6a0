"""Fetching and loading the models behind instruments, and keeping them in memory.

A model is loaded once per process, however many instruments use it, and stays until `unload`. Fetching a model does
not import PyTorch, so a cluster's login node can do it quickly.
"""

import gc
import sys
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from driftchain.common.devices import pick_device
from driftchain.common.errors import MetricsError, first_line
from driftchain.common.hub import CHAT_TEMPLATE, Checkpoint, fetch
from driftchain.lm.loading import no_loading_bar
from metrics.base import Instrument

Function = TypeVar("Function", bound=Callable[..., Any])
Loader = Callable[..., Any]
"""Called as `loader(folder, device, trust_remote_code=...)`. It returns the model in the form that its user needs."""

_cached_functions: list[Any] = []


def cache_until_unload(maxsize: int | None = None) -> Callable[[Function], Function]:
    """Return a decorator like `functools.lru_cache(maxsize)`, whose cache `unload` clears."""

    def decorate(function: Function) -> Function:
        cached: Any = lru_cache(maxsize)(function)
        _cached_functions.append(cached)
        return cached

    return decorate


def unload() -> None:
    """Free the memory of every instrument's model. A model that is needed again is loaded again."""
    for function in _cached_functions:
        function.cache_clear()
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


@dataclass
class HubModel:
    """A model that is fetched and loaded on first use."""

    name: str  # A hub id or a folder.
    loader: Loader
    device: str
    required_files: tuple[str, ...] = ()  # Patterns of files that it needs besides config, tokenizer and weights.
    chats: bool = False  # Whether its chat template is used, and so counts towards a folder's identity.
    trust_remote_code: bool = False

    @cached_property
    def checkpoint(self) -> Checkpoint:
        code = ["*.py"] if self.trust_remote_code else []
        template = [CHAT_TEMPLATE] if self.chats else []
        return fetch(self.name, needs=[*self.required_files, *code], also=[*template, *code])

    def describe(self) -> dict[str, Any]:
        return {"model": self.checkpoint.identity, "revision": self.checkpoint.commit}

    def load(self) -> Any:
        """Return what the loader returns."""
        folder = str(self.checkpoint.folder)
        device = pick_device(self.device)
        try:
            return _load_once(self.loader, folder, device, self.trust_remote_code)
        except Exception as error:  # transformers, safetensors and tokenizers share no exception class.
            raise MetricsError(
                f"Cannot load {self.name}: {first_line(error)}. Check the instrument's model."
            ) from error


@cache_until_unload()
@no_loading_bar()
def _load_once(loader: Loader, folder: str, device: str, trust_remote_code: bool) -> Any:
    return loader(folder, device, trust_remote_code=trust_remote_code)


class HubInstrument(Instrument):
    """An instrument whose model comes from the hub or from a folder. A subclass sets `default_model` and `loader`."""

    takes: ClassVar[tuple[str, ...]] = ("model",)
    required_files: tuple[str, ...] = ()

    @staticmethod
    @abstractmethod
    def loader(folder: str, device: str, trust_remote_code: bool) -> Any:
        """Load the model in `folder`. `load` returns the result."""

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), **self._hub_model.describe()}

    def fetch(self) -> None:
        self.describe()  # The description includes the revision, so this downloads the model without loading it.

    def load(self) -> Any:
        return self._hub_model.load()

    def needs_remote_code(self, folder: Path) -> bool:
        """Return whether the model works only with the Python code in its repository."""
        return b'"auto_map"' in (folder / "config.json").read_bytes()

    @cached_property
    def _hub_model(self) -> HubModel:
        trusted = self.options.trust_remote_code
        model = HubModel(self.model, self.loader, self.options.device, self.required_files, trust_remote_code=trusted)
        # Without this check, transformers would silently use its built-in architecture, and give other embeddings.
        if "trust_remote_code" in self.takes and not trusted and self.needs_remote_code(model.checkpoint.folder):
            raise MetricsError(
                f"{self.model} runs code of its own. If you trust it, set trust_remote_code=true for the instrument."
            )
        return model


class MixedInstrument(HubInstrument):
    """An instrument whose model follows a chain's dtype=mixed, as far as the model's self-check allows."""

    @property
    def is_mixed(self) -> bool:
        if not self.options.mixed or pick_device(self.options.device) != "cpu":
            return False
        from driftchain.lm.matmul import bfloat16_library

        return bfloat16_library() is not None
