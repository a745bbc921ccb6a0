"""Numbers and tables as docs/findings.md shows them. In each function, `spec` is a format such as "+.2f"."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import pandas as pd

from analysis.statistics.significance import SIGNIFICANCE_LEVEL

Rows = Iterator[Sequence[str]]
"""A table's header, and then its rows."""


def markdown(table: Rows) -> str:
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def number(value: float, spec: str) -> str:
    return f"{value:{spec}}".replace("-", "−").replace("inf", "∞")


def interval(value: float, low: float, high: float, spec: str) -> str:
    return f"{number(value, spec)} ({number(low, spec)} to {number(high, spec)})"


def fraction(ratio: float) -> str:
    """Return a ratio as the paper writes it, such as 1/16."""
    return str(Fraction(ratio).limit_denominator(100))


def mean(row: pd.Series, spec: str) -> str:
    """Return a row of one of the report's tables of means."""
    return interval(row["mean"], row["low"], row["high"], spec)


def effect(row: pd.Series, spec: str, column: str = "difference") -> str:
    """Return a row of one of the report's tables of differences or coefficients. It is bold if it is significant."""
    if pd.isna(row["low"]):
        return number(row[column], f"+{spec}")
    text = interval(row[column], row["low"], row["high"], f"+{spec}")
    return f"**{text}**" if row["p_adjusted"] < SIGNIFICANCE_LEVEL else text


def size_needed(size: float, most: int) -> str:
    """Return the report's advice on a study's size, to two digits. It gives none for a settled question."""
    if math.isnan(size):
        return ""
    if math.isinf(size):
        return f"over {most:,}"
    return f"{float(f'{size:.2g}'):,.0f}"
