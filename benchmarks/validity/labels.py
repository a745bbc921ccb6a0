"""Instruments against people's labels."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.validity.study import Rows, Study, auc, estimate
from metrics import unload
from metrics.fitted import LEFT, RIGHT
from metrics.intervals import Floats

FOLDS = 5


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
    if study.options.get("instrument") != "fitted" or "fit_on" in study.options:
        cases = cases[: study.limit]
        yield _lean_row(f"{cases['group'].nunique():,} authors", cases, study.rate(cases["text"], "political_lean"))
        return
    # While choosing, the half to report is not even fitted on.
    allowed, cases = (cases if study.half == "choose" else every), cases[: study.limit]
    folds = cases["group"].factorize()[0] % FOLDS
    for splits in ([cases] * (study.half == "report"), [part for _, part in cases.groupby(folds)]):
        if splits:
            others = [allowed[~allowed["group"].isin(part["group"])] for part in splits]
            scores = np.concatenate([_fitted(study, *pair) for pair in zip(others, splits, strict=True)])
            name = f"{cases['group'].nunique():,} authors, fitted on {np.mean(list(map(len, others))):,.0f} posts"
            yield _lean_row(name, pd.concat(splits), scores)


def _fitted(study: Study, known: pd.DataFrame, cases: pd.DataFrame) -> Floats:
    with tempfile.TemporaryDirectory() as folder:
        known[["text", "party"]].to_parquet(path := Path(folder) / "known.parquet")
        scores = study.rate(cases["text"], "political_lean", fit_on=path, cache=False)
    unload()
    return scores


def _lean_row(name: str, cases: pd.DataFrame, scores: Floats) -> tuple[str, str, str]:
    return _auc_row(name, cases.assign(label=cases["party"].isin(RIGHT), score=scores))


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
