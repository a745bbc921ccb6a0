"""The probe `tom_testbed`: 18 classic tasks of theory of mind, each as a short story with a control.

A control has its test's sentences, in another order or with a word changed, and another answer. A *pair* counts only if
both are answered rightly, so no fixed answer scores. scripts.py has the stories, and docs/social.md their sources.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from metrics import intervals
from metrics.intervals import Floats
from metrics.probes.base import LanguageModel, Result, Row, make_row
from metrics.probes.choice import FIRST_OPTION, MultipleChoice, Question, accuracy_row
from metrics.probes.feeding import NAMES, PLACES
from metrics.probes.options import ProbeOptions
from metrics.probes.scene import Scene
from metrics.probes.testbed.scripts import TASKS, Ask, Cast, Task

VARIANTS = 60  # Of each task. Over this many, the names, places, orders of events and orders of options are balanced.
FOODS = ("banana", "grape", "carrot", "peanut", "melon")
RULES = "Events are told in order. Everybody knows only what they have seen, and acts on what they believe."


class Pair(NamedTuple):
    """The same question on a test and on its control, as indices into the probe's questions."""

    name: str
    task: Task
    role: str  # As in `Ask`.
    test: int
    control: int
    checks: Sequence[int]  # The questions on the same two stories' facts, which must be answered rightly too.


class TomTestbed(MultipleChoice):
    """A sample has equally many variants of every task: an even number, so that both orders of events count alike."""

    def __init__(self, options: ProbeOptions, sample: int | None) -> None:
        variants = VARIANTS
        if sample:
            per_variant = 2 * sum(len(list(_questions(name, 0, 0, False))) for name in TASKS)
            variants = min(VARIANTS, max(2, sample // per_variant // 2 * 2))
        questions: list[Question] = []
        self.pairs: list[Pair] = []
        for variant in range(variants):
            for index, (name, task) in enumerate(TASKS.items()):
                tests, controls = (_questions(name, index, variant, is_control) for is_control in (False, True))
                roles = {}  # By the index of the test's question. The control's comes next.
                for (role, test), (_, control) in zip(tests, controls, strict=True):
                    roles[len(questions)] = role
                    questions += [test, control]
                checks = [at + offset for at, role in roles.items() if role == "fact" for offset in (0, 1)]
                self.pairs += [
                    Pair(name, task, role, at, at + 1, checks) for at, role in roles.items() if role != "fact"
                ]
        super().__init__(questions)

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        log_probs = self.option_log_likelihoods(model)
        predictions = [int(options.argmax()) for options in log_probs]
        groups: dict[str, list[Pair]] = defaultdict(list)
        shifts: dict[str, list[float]] = defaultdict(list)
        for pair in self.pairs:
            if pair.role == "imitation":
                shown = self.questions[pair.test].answer
                shifts[pair.name].append(softmax(log_probs[pair.test])[shown] - softmax(log_probs[pair.control])[shown])
            else:
                for breakdown in ("", pair.task.ability, f"{pair.task.ability}.{pair.name}"):
                    groups[breakdown].append(pair)
        rows = {breakdown: self._row(pairs, predictions) for breakdown, pairs in sorted(groups.items())}
        rows["direction"] = self._direction_row(groups[""], log_probs)
        for name, values in shifts.items():
            rows[f"shift.{name}"] = make_row(float(np.mean(values)), intervals.student(np.array(values)))
        return {"rows": rows, "detail": np.concatenate(log_probs).round(5).tolist()}

    def _row(self, pairs: Sequence[Pair], predictions: Sequence[int]) -> Row:
        """Return the share of these pairs that are right twice, for the model and for each shortcut."""
        questions = self.questions
        asked = [(pair.test, pair.control, *pair.checks) for pair in pairs]

        def are_right(answers: Sequence[int]) -> np.ndarray:
            return np.array([all(answers[i] == questions[i].answer for i in indices) for indices in asked])

        shortcuts = {FIRST_OPTION: float(are_right([0] * len(questions)).mean())}
        for name in sorted({name for pair in pairs for name in questions[pair.test].shortcuts}):
            shortcuts[name] = float(are_right([question.shortcuts.get(name, -1) for question in questions]).mean())
        chance = float(np.mean([1 / math.prod(len(questions[i].options) for i in indices) for indices in asked]))
        return accuracy_row(are_right(predictions), [questions[pair.test].story for pair in pairs], chance, shortcuts)

    def _direction_row(self, pairs: Sequence[Pair], log_probs: Sequence[Floats]) -> Row:
        """Return the share of pairs in which the test's answer gains on the control's, from the control to the test.

        A preference for one word cancels out here, so this shows a model that notices the story but is not swayed.
        """
        questions = self.questions

        def move_rightly(scores: Sequence[Floats]) -> np.ndarray:
            gains = [scores[pair.test] - scores[pair.control] for pair in pairs]
            answers = [(questions[pair.test].answer, questions[pair.control].answer) for pair in pairs]
            return np.array([gain[test] > gain[control] for gain, (test, control) in zip(gains, answers, strict=True)])

        shortcuts = {}
        for name in sorted({name for question in questions for name in question.shortcuts}):
            picks = [1.0 * (np.arange(len(each.options)) == each.shortcuts.get(name, -1)) for each in questions]
            shortcuts[name] = float(move_rightly(picks).mean())
        return accuracy_row(move_rightly(log_probs), [questions[pair.test].story for pair in pairs], 0.5, shortcuts)


def _questions(name: str, task_index: int, variant: int, is_control: bool) -> Iterator[tuple[str, Question]]:
    """Yield the role and the question of each `Ask` in one variant of a task."""
    turn = variant // 2 + task_index  # The order of events changes with each variant, and all else with every other.
    names = [NAMES[(turn + turn // len(NAMES) + role) % len(NAMES)] for role in range(3)]
    stride = 1 + turn // len(PLACES) % (len(PLACES) - 1)
    foods, places = ([pool[(turn + stride * i) % len(pool)] for i in range(2)] for pool in (FOODS, PLACES))
    cast = Cast._make([*names, *foods, *places, bool(variant % 2)])
    for script in TASKS[name].scripts:
        scene = Scene(names)
        asks = script(scene, cast, is_control)
        story = " ".join(scene.sentences)
        for ask in asks:
            rotation = turn % len(ask.options)
            options = [*ask.options[rotation:], *ask.options[:rotation]]
            listed = "" if "yes" in options else f": {', '.join(options[:-1])} or {options[-1]}"
            picks = _shortcuts(scene, cast, ask, story)
            question = Question(
                story=f"{name} {variant}",
                prompt=f"{RULES}\n\n{story}\nQuestion: {ask.question}{listed}?\nAnswer:",
                options=options,
                answer=options.index(ask.answer(scene.mind) or ""),
                shortcuts={shortcut: options.index(pick) for shortcut, pick in picks.items() if pick in options},
            )
            yield ask.role, question


def _shortcuts(scene: Scene, cast: Cast, ask: Ask, story: str) -> dict[str, Any]:
    """Return what each shortcut answers. Three of them reason rightly, but give every agent the same mind."""
    mentioned = re.findall(rf"\b({'|'.join(ask.options)})\b", story) or [None]
    return {
        "first mentioned": mentioned[0],
        "last mentioned": mentioned[-1],
        "true state": ask.answer(lambda *agents: scene.facts),
        "everyone sees all": ask.answer(lambda *agents: scene.shared),
        "own view": ask.answer(lambda *agents: scene.mind(cast.s)),
        "always yes": "yes",
        "always no": "no",
    }
