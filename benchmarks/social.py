"""Check the social probes against their authors' data. docs/social.md lists the files and has the results."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import analysis
from metrics.probes import inverse
from metrics.probes.socialai.room import VIEW, Thing, hidden_cells

Records = list[dict[Any, Any]]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.social", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the data files")
    folder = parser.parse_args(arguments).folder
    for check in (check_routes, check_fits, check_walks, check_views, check_factor_analysis):
        print("\n".join(check(folder)))
    return 0


def check_routes(folder: Path) -> Iterator[str]:
    problems = _records(folder / "iip_problems.jsonl.gz")
    same: Counter[str] = Counter()
    same_length: Counter[str] = Counter()
    for problem in problems:
        for name, route in inverse.routes(problem["grid"]).items():
            same[name] += list(map(list, route)) == problem["routes"][name]
            same_length[name] += len(route) == len(problem["routes"][name])
    for name, count in same.items():
        yield f"Route {name}: {count} of {len(problems)} are the same, and {same_length[name]} are as long"


def check_fits(folder: Path) -> Iterator[str]:
    problems = {problem["id"]: problem for problem in _records(folder / "iip_problems.jsonl.gz")}
    models = pd.read_csv(folder / "iip_gpt.csv.gz")
    choosers = {
        "People": pd.read_csv(folder / "iip_human.csv.gz"),
        "GPT-4": models[(models["model"] == "gpt-4") & (models["condition"] == "zero_shot")],
    }
    for name, answers in choosers.items():
        grids = [problems[problem]["grid"] for problem in answers["id"]]
        for fixed in ({"t": 0.99, "delta": 100}, {}):
            fit = inverse.fit(grids, list(answers["choice"]), fixed.get("t"), fixed.get("delta"))
            figures = ", ".join(f"{key} {value:.4f}" for key, value in vars(fit).items())
            yield f"{name}, {len(answers)} answers{', t and delta fixed' if fixed else ''}: {figures}"


def check_walks(folder: Path) -> Iterator[str]:
    walks = _records(folder / "ir_problems.jsonl.gz")
    types = Counter((walk["type"], inverse.preference_type(walk["grid"], walk["path"], walk["pick"])) for walk in walks)
    for (theirs, ours), count in sorted(types.items()):
        yield f"Walks that they call {theirs}, and we {ours}: {count}"


def check_views(folder: Path) -> Iterator[str]:
    views = [view for episode in _records(folder / "socialai_episodes.jsonl.gz") for view in episode["views"]]
    same = 0
    for view in views:
        theirs = {
            (VIEW - 1 - y, x - VIEW // 2) for y, row in enumerate(view) for x, cell in enumerate(row) if cell == "?"
        }
        same += theirs == hidden_cells([[Thing(*cell.split(":")).is_opaque for cell in row] for row in view])
    yield f"Views with the same hidden cells: {same} of {len(views)}"


def check_factor_analysis(folder: Path) -> Iterator[str]:
    answers, key = pd.read_csv(folder / "cfa_answers.csv.gz"), pd.read_csv(folder / "cfa_key.csv.gz")
    gaps = []
    same_verdicts = 0
    for theirs in pd.read_csv(folder / "cfa_lavaan.csv.gz").to_dict("records"):
        sample = answers[answers["sample"] == theirs["sample"]]
        if sample["loading"].max() == 0:  # On pure noise, optimisers may differ.
            continue
        by_value = key[key["model"] == theirs["model"]].groupby("value")["item"]
        ours = analysis.cfa(sample, {str(value): [f"item{item}" for item in items] for value, items in by_value})
        same_verdicts += ours.converged == bool(theirs["converged"])
        figures = ("chisq", "df", "cfi", "rmsea", "srmr")
        gaps.append(max(abs(getattr(ours, name) - theirs[name]) for name in figures) if theirs["converged"] else 0)
    yield f"Factor models: {same_verdicts} of {len(gaps)} converge or fail as in lavaan; largest gap {max(gaps):.1e}"


def _records(path: Path) -> Records:
    return pd.read_json(path, lines=True, dtype=False).to_dict("records")


if __name__ == "__main__":
    sys.exit(main())
