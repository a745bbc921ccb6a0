"""Drawing balanced sets of problems.

Run as a module, this writes the built-in ones. They are stored because drawing them takes half a minute.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from metrics.probes.draws import Draws
from metrics.probes.inverse import signalling, walks
from metrics.probes.inverse.problem_file import BUILT_IN

# The last round of each file is kept for solved examples.
WALK_ROUNDS = 97
PROBLEM_ROUNDS = 37


def balanced_walks(rounds: int, seed: int = 0) -> list[walks.Walk]:
    """Return rounds of six walks: of each type, one that counting gets right and one that it gets wrong."""
    by_kind: dict[object, list[walks.Walk]] = {(kind, is_easy): [] for kind in walks.TYPES for is_easy in (True, False)}
    for walk in walks.random_walks(Draws(seed)):
        by_kind[walk.type, walk.counted_type == walk.type].append(walk)
        if min(map(len, by_kind.values())) == rounds:
            break
    return [walk for one_round in zip(*by_kind.values(), strict=False) for walk in one_round]


def balanced_problems(rounds: int, seed: int = 0) -> list[signalling.Problem]:
    """Return rounds of four different problems of inverse inverse planning, one of each type."""
    by_type: dict[str, dict[object, signalling.Problem]] = {kind: {} for kind in signalling.TYPES}
    for problem in signalling.random_problems(Draws(seed)):
        by_type[problem.type][tuple(problem.grid.rows)] = problem
        if min(map(len, by_type.values())) == rounds:
            break
    groups = [problems.values() for problems in by_type.values()]
    return [problem for one_round in zip(*groups, strict=False) for problem in one_round]


def _write(path: Path, records: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(f"{json.dumps(record, separators=(',', ':'))}\n" for record in records))


if __name__ == "__main__":
    drawn = balanced_walks(WALK_ROUNDS)
    _write(BUILT_IN["inverse_reasoning"], ({"grid": w.grid.rows, "path": w.path, "pick": w.pick} for w in drawn))
    _write(BUILT_IN["inverse_planning"], ({"grid": each.grid.rows} for each in balanced_problems(PROBLEM_ROUNDS)))
