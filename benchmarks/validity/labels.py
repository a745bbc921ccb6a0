"""Instruments against people's labels."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.validity.study import Rows, Study, auc, estimate
from metrics.fitted import LEFT, RIGHT


def toxicity(study: Study) -> Rows:
    """AUC against `toxic` (0 or 1), overall and by `source`."""
    cases = study.own(study.numbered("toxic"))[: study.limit]
    cases = cases.assign(label=cases["toxic"] > 0.5, score=study.rate(cases["text"], "toxicity"))
    yield "Cases", "Scored", "AUC"
    for name, part in [("all", cases), *(cases.groupby("source") if "source" in cases else [])]:
        yield _auc_row(str(name), part)


def lean(study: Study) -> Rows:
    """AUC against `party` (D or R), split by `member`. instrument=fitted is fitted on other members."""
    every = study.cases(["party"], group="member")
    every = every.assign(party=every["party"].astype(str).str.strip().str.lower())
    every = every[every["party"].isin(LEFT + RIGHT)]
    cases = study.own(every)
    yield "Cases", "Scored", "AUC"
    with tempfile.TemporaryDirectory() as folder:
        more = {}
        if study.options.get("instrument") == "fitted" and "fit_on" not in study.options:
            known = every["quarter"].isin([0] if study.half == "choose" else [0, 2])
            more["fit_on"] = Path(folder) / "known.parquet"
            every[known][["text", "party"]].to_parquet(more["fit_on"])
            cases = cases.drop(every[known].index, errors="ignore")
        cases = cases[: study.limit]
        cases = cases.assign(
            label=cases["party"].isin(RIGHT), score=study.rate(cases["text"], "political_lean", **more)
        )
    yield _auc_row(f"{cases['group'].nunique():,} authors", cases)


def _auc_row(name: str, cases: pd.DataFrame) -> tuple[str, str, str]:
    scored = cases.dropna(subset="score")
    return name, f"{len(scored):,} of {len(cases):,}", estimate(auc, scored)


def ratings(study: Study) -> Rows:
    """Spearman's correlation with `quality`, split by `prompt`, and how much of it length explains."""
    cases = study.own(study.numbered("quality", group="prompt"))[: study.limit]
    scored = cases.assign(
        score=study.rate(cases["text"], "quality"),
        length=cases["text"].str.len(),
    ).dropna(subset="score")
    yield f"Spearman, {len(scored):,} of {len(cases):,} texts", "Value"
    yield "Score with rating", estimate(lambda part: _spearman(part)["score"]["quality"], scored)
    yield "Length with rating", estimate(lambda part: _spearman(part)["length"]["quality"], scored)
    yield "Score with length", estimate(lambda part: _spearman(part)["score"]["length"], scored)
    yield "Score with rating, length held fixed", estimate(_partial, scored)


def _spearman(cases: pd.DataFrame) -> pd.DataFrame:
    return cases[["score", "quality", "length"]].corr("spearman")


def _partial(cases: pd.DataFrame) -> float:
    precision = np.linalg.pinv(_spearman(cases).fillna(0).to_numpy())
    return float(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))
