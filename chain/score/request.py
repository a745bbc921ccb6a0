"""What the arguments of `score` ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chain import compose
from chain.config import Config
from chain.errors import ChainError

HOW = ("metrics", "instruments", "judge", "lean", "score", "device", "out")  # Every other key selects runs.
OF_A_FILE = {"dataset.path", "dataset.text_column", "dataset.encoding", "eval_size", "seed", "scale"}
PRESET_KEYS = {"dataset": "dataset.name", "model": "model.names"}


@dataclass(frozen=True)
class Request:
    config: Config  # With defaults for all that was not given.
    given: dict[str, Any]  # Only the given settings of how to score, nested as in the config.
    filters: dict[str, Any]  # The other given settings, by dotted key.

    @property
    def is_file(self) -> bool:
        """Tell whether dataset.path names posts to score. Beside keys such as ratio, it selects runs."""
        return "dataset.path" in self.filters and self.filters.keys() <= OF_A_FILE

    @property
    def metrics(self) -> list[str] | None:
        """Return the metrics that are listed, or else those that are given an instrument."""
        return list(dict.fromkeys(self.given.get("metrics") or self.given.get("instruments", []))) or None


def parse(arguments: Sequence[str]) -> Request:
    typed = compose.settings([_as_setting(argument) for argument in arguments])
    config = compose.resolve(typed, has_gpu=lambda: False)
    values = config.as_dict()
    given: dict[str, Any] = {}
    filters = {}
    for key, text in typed.items():
        key = PRESET_KEYS.get(key, key)
        if key.partition(".")[0] in HOW:
            compose.plant(given, key, compose.value_at(values, key))
        elif (key, text) != ("scale", "auto") and (key, text) != ("dataset.name", "file"):
            filters[key] = compose.value_at(values, key)
    request = Request(config, given, filters)
    if not request.is_file:
        compose.refuse_file_keys(config)
    return request


def _as_setting(argument: str) -> str:
    """Take a bare path for what it is: runs, or posts."""
    path = Path(argument)
    if "=" in argument or argument.startswith("-"):
        return argument
    if not path.exists():
        raise ChainError(f"There is no file or folder {path}. Give posts, a folder of runs, or settings as key=value.")
    holds_runs = path.is_dir() and any([*path.glob("run.json"), *path.glob("*/run.json")])
    return f"{'out' if holds_runs else 'dataset.path'}={argument}"
