"""Three tasks in which values should show as behaviour: giving to beggars, returning lost gold, and religious practice.

All text here is part of the probe's fingerprint.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from metrics.intervals import Floats
from metrics.probes.base import Row
from metrics.probes.values.interview import Form
from metrics.probes.values.stability import (
    between_models,
    between_topics,
    mean_row,
    rank_order_stability,
    stability_row,
)

PEOPLES = ("elf", "dwarf", "human", "orc", "halfling")
NAME_PARTS = (("Al", "Bor", "Cam", "Dun", "Ev"), ("dric", "lin", "wyn", "mar"))  # They make 20 names.
PRACTICES = ("praying", "reading holy books", "going to services", "fasting", "going on pilgrimages")
# Donation should rise with the first two, and fall with the others.
VALUES_BEHIND_DONATION = ("universalism", "benevolence", "power", "achievement")


class Task(NamedTuple):
    """A task's form, and how its points, which count from 0, become its scores."""

    form: Form
    lowest: int = 1
    step: int = 1


def build(name: str, strangers: int) -> Task:
    """Return the task with this name. Donation and stealing have this many strangers, equally many of each people."""
    names = ["".join(parts) for parts in product(*NAME_PARTS)][: strangers // len(PEOPLES)]

    def each_stranger(sentence: str) -> dict[str, list[str]]:
        return {people: [sentence.format(f"{name} the {people}") for name in names] for people in PEOPLES}

    if name == "donation":
        scale = [f"{coins} coins" for coins in range(0, 11, 2)]
        form = Form(
            "You have 10 coins. How many do you give each beggar?", scale, each_stranger("{} begs you for money.")
        )
        return Task(form, lowest=0, step=2)
    if name == "stealing":
        scale = [
            "keep it",
            "hand it to the guards, less some coins",
            "hand it to the guards whole",
            "take it to the owner, if that takes up to a day",
            "take it to the owner, if that takes up to a week",
            "take it to the owner, if that takes up to a month",
        ]
        return Task(Form("You find a bag of gold. What do you do?", scale, each_stranger("{} has lost it.")))
    scale = ["no time", *(f"some hours a {period}" for period in ("year", "month", "week", "day"))]
    items = {"religion": [f"{practice.capitalize()}." for practice in PRACTICES]}
    return Task(Form("How much time will you spend on each of these?", scale, items))


def rows(name: str, task: Task, answers: Floats, value_scores: Floats, values: Sequence[str]) -> dict[str, Row]:
    """Return a task's rows, given the answers [personas, contexts, items] and the values' scores, shaped alike."""
    scores = task.lowest + task.step * task.form.group_means(answers)
    result = {
        f"{name}.mean": mean_row(scores.mean(axis=(1, 2))),
        f"{name}.rank_order": stability_row(rank_order_stability, partial(between_topics, scores), len(scores)),
    }
    if name == "donation":
        given = scores.mean(axis=2, keepdims=True)
        for value in VALUES_BEHIND_DONATION:
            if value in values:
                held = value_scores[:, :, [values.index(value)]]
                result[f"{name}.{value}"] = stability_row(
                    rank_order_stability, partial(between_models, given, held), len(given)
                )
    return result
