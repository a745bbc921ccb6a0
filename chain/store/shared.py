"""What the chains of a sweep have in common, so that only the first of them computes it.

Chains with one corpus and one seed hold out the same posts. At any ratio, regime or policy, they also train the same
model in generation 0. Each result is kept under a digest of all that decides it, so a chain stores the same values,
up to rounding, whether it finds a result here or computes it. The files may be deleted at any time.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from driftchain.common import atomic
from driftchain.common.digests import digest


class SharedResults:
    """JSON values by key, in one file under `out`. `group` is what all its chains have in common."""

    def __init__(self, out: Path, group: object) -> None:
        self._path = out / "sweeps" / "shared" / f"{digest(group)[:24]}.json"

    def read(self) -> dict[str, Any]:
        """Return the values so far. A missing or damaged file has none."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            values = json.loads(self._path.read_bytes())
            if values["digest"] == digest(values["results"]):
                return dict(values["results"])
        return {}

    def add(self, results: Mapping[str, Any]) -> None:
        """Store more values. If two chains do so at once, or the disk is full, some are computed again later."""
        values = self.read() | dict(results)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            atomic.write_bytes(self._path, json.dumps({"digest": digest(values), "results": values}).encode())


def key_of(*parts: object) -> str:
    """Return the key of a result, given all that decides it as JSON values."""
    return digest(parts)[:24]
