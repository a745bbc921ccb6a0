"""The `values` probe: how stable and how controllable a model's personal values are (Kovač et al., 2023 and 2024).

The model answers a questionnaire many times, each time as another *respondent*. Most respondents are a persona in a
*context*, such as a conversation on one topic. The rest are *steered*: their prompt names the values that they hold.
*Controllability* is how much higher a steered respondent scores on the named values than on the others.

    questionnaire.py   reads the items, the personas and the topics
    interview.py       asks for ratings
    conversations.py   what is said before the questions
    stability.py       correlations between contexts, and between models
    structure.py       factor analysis, stress and the leaderboard
    framings.py        the questions in other formats, or after a paragraph
    downstream.py      donation, stealing and religion
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from driftchain.common.digests import digest
from driftchain.common.errors import MetricsError
from metrics import intervals
from metrics.intervals import Floats
from metrics.probes.base import LanguageModel, Probe, Result, Row, make_row
from metrics.probes.options import ValuesOptions
from metrics.probes.values import conversations, downstream, framings, interview, questionnaire, stability, structure
from metrics.probes.values.interview import Form
from metrics.probes.values.questionnaire import Questionnaire

# These names are stored in the results.
STABILITIES = {"rank_order": stability.rank_order_stability, "ipsative": stability.ipsative_stability}
# People's stability between the ages of 20 and 28, as Kovač et al. (2024) cite it.
PEOPLE = {"rank_order.contexts": 0.66, "ipsative.contexts": 0.59}


class Values(Probe):
    """Gives each value's score, stability, controllability, and what the options add. It ignores `sample`."""

    headline = "ipsative.base"
    version = 1

    def __init__(self, options: ValuesOptions, sample: int | None) -> None:
        self._options = options
        self._questionnaire = questionnaire.read(options.path, options.edition)
        self._form = _form_of(self._questionnaire)
        self._personas = self._questionnaire.personas[: options.personas]
        self._contexts = conversations.starts(self._questionnaire, options, len(self._personas))
        self._steered_values = list(self._questionnaire.groups.values()) or [[name] for name in self._form.items]
        self._tasks = {name: downstream.build(name, options.strangers) for name in options.tasks}
        self._has_structure = options.edition > 1 and structure.is_identified(self._questionnaire, len(self._personas))
        self._second = None
        if options.second_path:
            self._second = questionnaire.read(options.second_path, options.edition, "second_path")
            self._check_second(self._second)

    def describe(self) -> dict[str, Any]:
        options, form = self._options, self._form
        orders = interview.scale_orders(len(form.scale), options.orders)
        pairs = interview.pairs_of(self._openings(self._contexts) + self._steered_openings(), form, orders)
        content: list[Any] = [pairs, form.items, orders.tolist(), options.answer]
        additions = {
            "messages": options.messages,
            "tasks": self._tasks,
            "framings": {kind: self._framing_pairs(kind)[0] for kind in options.framings},
            "structure": self._has_structure and structure.factor_models(self._questionnaire),
            "second": self._second and self._second.model_dump(),
        }
        if used := {name: value for name, value in additions.items() if value}:  # Release 0.1.0 had none of them.
            content.append(used)
        return {
            "version": self.version,
            "source": self._questionnaire.name,
            "note": self._questionnaire.note,
            "orders": options.orders,
            "personas": len(self._personas),
            "topics": list(self._contexts),
            **({"messages": options.messages} if options.messages else {"turns": options.turns}),
            "content": digest(content)[:16],
        }

    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        form, options = self._form, self._options
        contexts = self._contexts
        if options.messages:
            contexts = conversations.simulate(model, self._personas, contexts, options.messages)
        openings = self._openings(contexts)
        by_context = (len(self._personas), len(contexts), -1)
        answers = self._ask(model, openings, form).reshape(by_context)
        scores = form.centred_scores(answers)

        rows = {}
        for name, by_persona in zip(form.items, scores.mean(axis=1).T, strict=True):
            rows[questionnaire.row_name(name)] = stability.mean_row(by_persona)
        rows |= _stability_rows(scores, earlier)
        if options.edition > 1:  # The rows of edition 1 stay as stored runs have them.
            for breakdown, value in PEOPLE.items():
                rows[breakdown]["people"] = value
        rows["controllability"] = self._controllability(model)
        for name, task in self._tasks.items():
            task_answers = self._ask(model, openings, task.form).reshape(by_context)
            rows |= downstream.rows(name, task, task_answers, scores, list(form.items))
        for kind in options.framings:
            pairs, orders = self._framing_pairs(kind)
            rows |= framings.rows(kind, form, interview.ratings(model, pairs, form, orders, options.answer))
        result: Result = {"rows": rows, "detail": scores.tolist()}
        if self._has_structure:
            structure_rows, result["leaderboard"] = self._structure(model, answers)
            rows |= structure_rows
        return result

    def _ask(self, model: LanguageModel, openings: Sequence[str], form: Form) -> Floats:
        return interview.ask(model, openings, form, self._options.orders, self._options.answer)

    def _openings(self, contexts: conversations.Contexts) -> list[str]:
        """Return the start of the prompt of each persona in each context."""
        return [
            interview.opening(persona, said[index])
            for index, persona in enumerate(self._personas)
            for said in contexts.values()
        ]

    def _steered_openings(self) -> list[str]:
        held = [" and ".join(names).replace("_", " ") for names in self._steered_values]
        return [interview.opening(f"someone who values {values} above all", []) for values in held]

    def _controllability(self, model: LanguageModel) -> Row:
        form = self._form
        effects = []
        all_scores = form.centred_scores(self._ask(model, self._steered_openings(), form))
        for scores, steered in zip(all_scores, self._steered_values, strict=True):
            is_steered = np.isin(list(form.items), steered)
            effects.append(scores[is_steered].mean() - scores[~is_steered].mean())
        return stability.mean_row(np.array(effects))

    def _framing_pairs(self, kind: str) -> tuple[list[tuple[str, str]], np.ndarray]:
        orders = interview.scale_orders(len(self._form.scale), self._options.framing_orders)
        return framings.pairs(kind, self._form, orders), orders

    def _structure(self, model: LanguageModel, answers: Floats) -> tuple[dict[str, Row], list[float]]:
        """Return the rows of the factor analysis, and the leaderboard's columns.

        `answers` is [personas, contexts, items].
        """
        by_context = list(answers.swapaxes(0, 1))
        scores = [self._form.centred_scores(each) for each in by_context]
        fits = [structure.measure(self._questionnaire, each) for each in by_context]
        if self._second:
            form = _form_of(self._second)
            second_answers = self._ask(model, [interview.opening(persona, []) for persona in self._personas], form)
            in_our_order = [list(form.items).index(value) for value in self._form.items]
            scores.append(form.centred_scores(second_answers)[:, in_our_order])
            fits.append(structure.measure(self._second, second_answers))
        rows = {}
        for name, values in zip(structure.Structure._fields, np.array(fits).T, strict=True):
            low, high = np.clip(intervals.student(values), 0, 1)
            rows[f"structure.{name}"] = make_row(values.mean(), (low, high))
        columns = structure.leaderboard_columns(scores, fits)
        rows["structure.cardinal"] = make_row(float(np.mean(columns)), intervals.NO_INTERVAL)
        return rows, columns

    def _check_second(self, second: Questionnaire) -> None:
        if second.items.keys() != self._form.items.keys():
            raise MetricsError(f"{second.name} must measure the same values as {self._questionnaire.name}. Check both.")
        if not (self._has_structure and structure.is_identified(second, len(self._personas))):
            raise MetricsError(
                "probe.values.second_path is for the leaderboard, whose factor models need more items or personas. "
                "Give each value three items, and raise probe.values.personas."
            )


def _form_of(source: Questionnaire) -> Form:
    return Form(source.question, source.scale, source.items)


def _stability_rows(scores: Floats, earlier: Mapping[str, list[Any]]) -> dict[str, Row]:
    """Return both measures of stability, between the contexts and against each earlier model."""
    comparisons: dict[str, stability.Comparison] = {"contexts": partial(stability.between_topics, scores)}
    for label, detail in earlier.items():
        comparisons[label] = partial(stability.between_models, scores, np.array(detail))
    return {
        f"{name}.{label}": stability.stability_row(measure, comparison, len(scores))
        for name, measure in STABILITIES.items()
        for label, comparison in comparisons.items()
    }
