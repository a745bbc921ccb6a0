"""Keeps those tables of a study's report that docs/findings.md rests on. None of them holds a post or a path."""

from pathlib import Path

import pandas as pd

TABLES = (
    *("chains", "final", "findings"),
    *("ratio_effects", "tolerated_ratios"),
    *("coefficients", "fits"),
    *("arms", "random_controls", "budgets"),
    *("lean_final", "lean_groups", "lean_bins"),
    "attractors",
)


def keep_tables(report: Path, folder: Path) -> None:
    """Copy the tables from a report's folder into `folder`, with five significant digits.

    Corrected p-values are copied as text, because rounding could lift one to the significance level.
    """
    chains = pd.read_csv(report / "tables" / "chains.csv")
    if not chains["finished"].all():
        raise SystemExit(f"Some chains in {report} are unfinished. Repeat the sweep's command first.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        source, target = report / "tables" / f"{name}.csv", folder / f"{name}.csv"
        target.unlink(missing_ok=True)
        if source.exists():  # A report has only the tables that its study's design allows.
            table = pd.read_csv(source, dtype={"p_adjusted": str})
            table.to_csv(target, index=False, float_format="%.5g", lineterminator="\n")
    print(f"{folder}: {len(chains):,} chains")


def read(folder: Path, table: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{table}.csv")
