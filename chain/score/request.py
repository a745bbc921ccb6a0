"""What the arguments of `score` ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from chain import compose
from chain.config import Config
from chain.config.tree import plant, value_at
from chain.paths import path_as_setting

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
    typed = compose.settings(list(map(path_as_setting, arguments)))
    config = compose.resolve(typed, has_gpu=lambda: False)
    values = config.as_dict()
    given: dict[str, Any] = {}
    filters = {}
    for key, text in typed.items():
        key = PRESET_KEYS.get(key, key)
        if key.partition(".")[0] in HOW:
            plant(given, key, value_at(values, key))
        elif (key, text) != ("scale", "auto") and (key, text) != ("dataset.name", "file"):
            filters[key] = value_at(values, key)
    request = Request(config, given, filters)
    if not request.is_file:
        compose.refuse_file_keys(config)
    return request
