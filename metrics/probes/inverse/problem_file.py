"""Reading the problems of an inverse probe from the built-in file, or from the user's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from driftchain.common.errors import MetricsError, first_line

Problem = TypeVar("Problem")

BUILT_IN = {  # generate.py writes these.
    "inverse_reasoning": Path(__file__).with_name("walks.jsonl"),
    "inverse_planning": Path(__file__).with_name("grids.jsonl"),
}


def read_problems(
    probe: str, path: str | Path, build: Callable[[dict[str, Any]], Problem], fields: str
) -> list[Problem]:
    """Return a problem for each line of a JSON Lines file, which may be compressed. `fields` is for messages."""
    try:
        with fsspec.filesystem("file").open(
            Path(path).expanduser(), "rt", compression="infer", encoding="utf-8-sig"
        ) as file:
            lines = [(number, line) for number, line in enumerate(file, 1) if line.strip()]
    except (OSError, ValueError, EOFError) as error:
        raise MetricsError(f"Cannot read {path} ({first_line(error)}). Check probe.{probe}.path.") from error
    if not lines:
        raise MetricsError(f"{path} has no problems. Check probe.{probe}.path.")
    problems = []
    for number, line in lines:
        try:
            problems.append(build(json.loads(line)))
        except MetricsError as error:
            raise MetricsError(f"Line {number} of {path}: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise MetricsError(f"Line {number} of {path} is no problem. It must be JSON with {fields}.") from error
    return problems
