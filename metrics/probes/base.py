"""The base class of probes, and the form of their results.

A result has one row per *breakdown*: a named part of the probe, such as ToMi's questions about false beliefs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from driftchain.common.errors import MetricsError
from metrics.intervals import Floats, Interval

Pair = tuple[str, str]
"""A context and a continuation."""
Row = dict[str, Any]
"""The columns of one breakdown: `value`, its 95% interval `low` and `high`, and any others. None means undefined."""


class LanguageModel(Protocol):
    """What a probe needs from a model.

    A transformers model also has `complete(prompts, seeds, max_tokens)`, which samples text, and `in_float32()`.
    """

    def loglikelihood(self, pairs: Sequence[Pair]) -> list[float]:
        """Return, for each (context, continuation), the continuation's log-probability in nats."""

    def as_transformers(self) -> tuple[Any, Any] | None:
        """Return the transformers model, with its current weights, and its tokenizer. None if it is no such model."""


class Result(TypedDict):
    """The result of one probe on one model."""

    rows: dict[str, Row]  # By breakdown. The row for the whole probe has the name "".
    detail: list[Any]  # The numbers for each question or respondent.
    leaderboard: NotRequired[list[float]]  # The columns on which `values` ranks several models. Runs do not store them.


class StoredResult(TypedDict):
    """The result of one probe on one generation, which may have several models."""

    rows: dict[str, Row]
    detail: dict[str, list[Any]]  # By base model.


class Probe(ABC):
    """A test of a language model."""

    headline = ""  # The breakdown that a chain prints.

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return everything that decides the results, apart from the model.

        A built-in probe's fingerprint is a hash of the keys `version` and `content`.
        """

    @abstractmethod
    def measure(self, model: LanguageModel, earlier: Mapping[str, list[Any]] = {}) -> Result:
        """Run the probe. `earlier` maps a label, such as "base", to the `detail` of a result to compare with."""


def log_likelihoods(model: LanguageModel, pairs: Sequence[Pair]) -> Floats:
    """Return the model's log-likelihood for each pair, after checking that all are finite."""
    values = np.array(model.loglikelihood(pairs), dtype=np.float64)
    if values.shape != (len(pairs),) or not np.isfinite(values).all():
        raise MetricsError("The model's log-likelihoods are NaN or infinite. Lower train.lr, or set dtype=float32.")
    return values


def make_row(value: float, interval: Interval, name: str | None = None) -> Row:
    """Return the columns `value`, `low` and `high`, or with a name, `<name>`, `<name>_low` and `<name>_high`."""
    columns = (name, f"{name}_low", f"{name}_high") if name else ("value", "low", "high")
    numbers = (value, *interval)
    return {
        column: float(number) if math.isfinite(number) else None
        for column, number in zip(columns, numbers, strict=True)
    }


def average_results(results: Sequence[StoredResult]) -> StoredResult:
    """Return the mean of several models' results.

    The bounds of the intervals are averaged too, which gives an interval at least as wide as that of the mean.
    """
    if len(results) == 1:
        return results[0]
    rows = {}
    for breakdown in dict.fromkeys(name for result in results for name in result["rows"]):
        group = [result["rows"][breakdown] for result in results if breakdown in result["rows"]]
        rows[breakdown] = {column: _average([row[column] for row in group]) for column in group[0]}
    detail = {model: numbers for result in results for model, numbers in result["detail"].items()}
    return {"rows": rows, "detail": detail}


def _average(values: list[Any]) -> Any:
    if None in values:
        return None
    if isinstance(values[0], float):
        return fmean(values)
    return values[0]  # A count or a name, which is the same for every model.
