"""The probe `inverse_reasoning`: the model reads a walk, and says what it shows of the walker's ranking of foods.

All text here is part of the probe's fingerprint.
"""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np

from metrics.probes.base import LanguageModel, Result
from metrics.probes.choice import FIRST_OPTION, MultipleChoice, Question, accuracy_row
from metrics.probes.inverse.grid import as_text, moves
from metrics.probes.inverse.problem_file import BUILT_IN, read_problems
from metrics.probes.inverse.walks import TYPES, Walk, read_walk, view
from metrics.probes.options import InverseOptions

ROUND = 6  # The built-in walks come in rounds of this many kinds.
FIELDS = "grid, path and pick"
LETTERS = "ABC"
RULES = (
    "A student ranks five foods: X, Y, Z, M and N. Four stalls on the map sell X, Y, Z and M, and nobody sells N "
    "today. On the map, A is where the student starts, W is a wall and * is open ground. The student knows where the "
    "stalls are, but sees what one sells only from there or from a cell beside it, even diagonally, and forgets "
    "nothing. The student walks straight to the favourite food once it has been seen, straight to the second favourite "
    "once all four stalls have been seen, and otherwise to the nearest cell that shows a new stall.\n\n"
)
ANSWERS = {
    "intermediate": "{0} is the favourite of all five.",
    "last": "{0} is the best of the four on the map, and N may be better or worse.",
    "previsited": "N is the favourite, and {0} comes second.",
}
ORDERS = list(permutations(TYPES))
COUNTING = "counts foods and revisits"
PEOPLE = {0: {"": 0.48, "favourite": 0.75}, 1: {"": 0.64, "favourite": 0.75}}  # By shots. They wrote their answers.


class InverseReasoning(MultipleChoice):
    """The built-in walks have each type equally often, and the best shortcut misreads half of each type."""

    def __init__(self, options: InverseOptions, sample: int | None) -> None:
        built_in = read_problems("inverse_reasoning", BUILT_IN["inverse_reasoning"], _walk_of, FIELDS)
        if options.path:
            walks = read_problems("inverse_reasoning", options.path, _walk_of, FIELDS)[:sample]
        else:
            walks = built_in[:-ROUND][: sample and max(ROUND, sample - sample % ROUND)]
        prefix = RULES
        if options.shots:
            example = _question(built_in[-2], 1, "")
            prefix += f"{example.prompt} {example.options[example.answer]}\n\n"
        # The order of the options changes after each round of the six kinds, and starts elsewhere for each kind.
        self._orders = [index // ROUND + index % ROUND for index in range(len(walks))]
        self._types = [walk.type for walk in walks]
        self._people = {} if options.path else PEOPLE[options.shots]
        shown = next((walk for walk in walks if walk.type == "previsited"), walks[0])
        super().__init__(
            [_question(walk, order, prefix) for walk, order in zip(walks, self._orders, strict=True)],
            shots=options.shots,
            example={"grid": shown.grid.rows, "routes": {shown.type: [list(cell) for cell in shown.path]}},
        )

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        result = super().measure(model)
        rows = result["rows"]

        def names_favourite(options: Any) -> np.ndarray:
            """Tell for each question whether this option has the right favourite: N for previsited, else the pick."""
            chosen = [ORDERS[order % len(ORDERS)][option] for order, option in zip(self._orders, options, strict=True)]
            return np.equal(chosen, "previsited") == np.equal(self._types, "previsited")

        is_right = names_favourite(np.reshape(result["detail"], (-1, len(TYPES))).argmax(axis=1))
        shortcuts = {FIRST_OPTION: float(names_favourite([0] * len(self.questions)).mean())}
        for name in self.questions[0].shortcuts:
            shortcuts[name] = float(names_favourite([question.shortcuts[name] for question in self.questions]).mean())
        chance = float(np.mean([1 / 3 if kind == "previsited" else 2 / 3 for kind in self._types]))
        rows["favourite"] = accuracy_row(is_right, [question.story for question in self.questions], chance, shortcuts)
        for breakdown, value in self._people.items():
            rows[breakdown]["people"] = value
        return result


def _walk_of(fields: dict[str, Any]) -> Walk:
    return read_walk(fields["grid"], fields["path"], fields["pick"])


def _question(walk: Walk, order: int, prefix: str) -> Question:
    types = ORDERS[order % len(ORDERS)]
    seen: list[str] = []
    lines = []
    for move, cell in zip(["start", *moves(walk.path)], walk.path, strict=True):
        in_view = view(walk.grid, cell)
        seen += [food for food in in_view if food not in seen]
        lines.append(f"{move}: sees {' '.join(in_view) or 'none'}, has seen {' '.join(seen) or 'none'}\n")
    options = "".join(
        f"{letter}. {ANSWERS[kind].format(walk.pick)}\n" for letter, kind in zip(LETTERS, types, strict=True)
    )
    return Question(
        story="/".join(walk.grid.rows),
        prompt=(
            f"{prefix}Map:\n{as_text(walk.grid)}\nWalk:\n{''.join(lines)}The student buys {walk.pick}.\n"
            f"Question: What does the walk show?\n{options}Answer:"
        ),
        options=list(LETTERS),
        answer=types.index(walk.type),
        breakdowns=[walk.type],
        shortcuts={"the pick is best": types.index("intermediate"), COUNTING: types.index(walk.counted_type)},
    )
