"""The Markdown table of the speed benchmark, made from its measurements."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from benchmarks.sides import OURS, OURS_IN_FLOAT32

Row = dict[str, Any]
"""A Result, with its `model`, `corpus`, `cap`, `stage`, `side`, `variant` and `repeat`. `cap` is max_new_tokens."""

HEADER = (
    "Model",
    "Posts, cap",
    "Stage",
    "Against",
    "Ratio (range)",
    "Ours",
    "Theirs",
    "Peak GB",
    "Of limit",
    "In float32",
)


def speed(row: Row) -> float:
    """Return tokens or generations per second."""
    return float(row["work"] / row["seconds"])


def best_variants(rows: Iterable[Row]) -> dict[str, str]:
    """Return each side's fastest variant in the first repeat of one stage."""
    # The rows are sorted from slow to fast, so a side's fastest variant overwrites its others.
    return {row["side"]: row["variant"] for row in sorted(rows, key=speed) if row["repeat"] == 0}


def table(rows: Sequence[Row]) -> str:
    """Return a Markdown table with a line for each model, corpus, stage and rival."""
    stages: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        stages.setdefault((row["model"], row["corpus"], row["cap"], row["stage"]), []).append(row)
    lines = [HEADER, ("---",) * len(HEADER)]
    for (model, corpus, cap, stage), stage_rows in stages.items():
        runs = {}  # The rows of each side's best variant, by repeat.
        for side, variant in sorted(best_variants(stage_rows).items()):
            runs[side] = {row["repeat"]: row for row in stage_rows if (row["side"], row["variant"]) == (side, variant)}
        ours = runs.pop(OURS)
        exact = runs.pop(OURS_IN_FLOAT32, {})
        for theirs in runs.values():
            pairs = [(ours[repeat], theirs[repeat]) for repeat in ours.keys() & theirs.keys()]
            ratios = [speed(exact[repeat]) / speed(theirs[repeat]) for repeat in exact.keys() & theirs.keys()]
            exact_ratio = f"{median(ratios):.2f}" if ratios else ""
            lines.append((model, f"{corpus}, {cap}", stage, *_comparison(pairs), exact_ratio))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _comparison(pairs: list[tuple[Row, Row]]) -> tuple[str, str, str, str, str, str]:
    """Return the cells that compare Driftchain with one rival.

    Each ratio compares two runs from the same repeat, because the speed of a shared machine changes over time.
    """
    ratios = [speed(ours) / speed(theirs) for ours, theirs in pairs]
    ours, theirs = zip(*pairs, strict=True)
    shares_of_limit = [row["flops"] / row["seconds"] / row["rate"] for row in ours if "flops" in row]
    rival = theirs[0]["side"]
    if theirs[0]["variant"]:
        rival += f" ({theirs[0]['variant']})"
    return (
        rival,
        f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
        _speed_cell(ours),
        _speed_cell(theirs),
        " / ".join(f"{max(row['peak_bytes'] for row in side) / 1e9:.1f}" for side in (ours, theirs)),
        f"{median(shares_of_limit):.0%}" if shares_of_limit else "",
    )


def _speed_cell(rows: Sequence[Row]) -> str:
    if rows[0]["stage"] == "chain":
        return f"{median(row['seconds'] for row in rows):.0f} s"
    return f"{median(map(speed, rows)):.0f} tokens/s"
