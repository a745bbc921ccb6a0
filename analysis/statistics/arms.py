"""Compares each arm with a baseline, by pairing the chains that have the same seed and the same human posts.

An arm is a condition on a given corpus, such as one cure for collapse. conditions.py says how arms get their names.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis import paper
from analysis.conditions import instrument_key
from analysis.plotting.style import ordered_metrics
from analysis.settings import chain_settings, instruments_and_probes
from analysis.statistics.paired import Pairs, pair_up
from analysis.statistics.ratios import effects_table, pairing_notes, ratio_curves
from analysis.statistics.significance import holm
from analysis.study import Outcomes, Study
from chain.store import Run
from driftchain.common.errors import ChainError

COLUMNS = ["dataset", "ratio", "baseline", "arm", "metric", "difference", "low", "high", "pairs", "p_value"]
CONTROL = "ratio 0 (control)"  # The name of the extra arm that the baseline's chains at ratio 0 form.
MAIN_METRICS = ("lexical_diversity", "semantic_diversity", "quality", "bits_per_byte")
RANDOM_CONTROLS = {"filter": "random_filter", "resample": "random_resample"}  # Each policy's control.
BASELINE_NAMES = ("baseline", "control")
PLAIN_TRAINING = {"train.ignore_above": None, "lora.targets": None}  # The whole loss, and LoRA on every projection.
LEARNER_RANKS = {"lora": 0, "full": 1}
OTHER_LEARNER_RANK = 2
NOTHING_TO_COMPARE = (
    "There is nothing to compare. That needs finished chains of two conditions or of two ratios, with the same seed, "
    "human posts and number of generations."
)


class Arm(NamedTuple):
    """One arm at one ratio, paired with its baseline."""

    name: str
    condition: str
    dataset: str
    ratio: float
    baseline: str  # The name of the baseline's arm.
    baseline_condition: str
    pairs: dict[str, Pairs]  # By metric.


def compare(out: str | Path, baseline: str | None = None, last: int = 5) -> pd.DataFrame:
    """Return a row for each arm and metric: its final value minus the baseline's, with Student's 95% interval.

    `baseline` is the folder name of any run of the baseline. By default, the baseline is the condition that is nearest
    to the paper's protocol. A final value is the mean of the `last` generations.

    If the chains differ only in their ratio, each ratio is an arm and the lowest is the baseline.
    """
    study = Study.read_and_warn(out)
    if baseline and baseline not in study.runs:
        raise ChainError(f"There is no run {baseline} in {out}. Name the folder of any chain of the baseline.")
    outcomes = Outcomes.of(study, last)
    table = arm_differences(study, outcomes, baseline)
    if table.empty:
        table = _ratios_as_arms(study, outcomes)
    if table.empty:
        warnings.warn(NOTHING_TO_COMPARE, stacklevel=2)
    return table


def arm_differences(study: Study, outcomes: Outcomes, baseline_run: str | None = None) -> pd.DataFrame:
    """Return the table of `compare` for the arms of a study that has been read already."""
    return _tests(arm_pairs(study, outcomes, baseline_run))


def random_control_differences(study: Study, outcomes: Outcomes) -> pd.DataFrame:
    """Return the same table for each arm that has a random control, with that control as its baseline."""
    first_runs = study.trained_chains.query("finished")["condition"].drop_duplicates()
    settings = {condition: chain_settings(study.runs[str(name)]) for name, condition in first_runs.items()}
    arms = []
    for name, control in first_runs.items():
        if settings[control].get("policy") not in RANDOM_CONTROLS.values():
            continue
        for arm in arm_pairs(study, outcomes, str(name)):
            if arm.baseline_condition == control and _is_random_control(settings[control], settings[arm.condition]):
                arms.append(arm)
    return _tests(arms)


def arm_pairs(study: Study, outcomes: Outcomes, baseline_run: str | None = None) -> Iterator[Arm]:
    """Yield each arm at each ratio where it has a chain to pair with one of its baseline's."""
    chains = study.trained_chains.query("finished")
    chains = chains.assign(corpus_digest=[study.runs[name].info.corpus.digest for name in chains.index])
    for group in _comparable_groups(chains):
        is_baseline = group["condition"] == _baseline_condition(study, group, baseline_run)
        for _, baseline in group[is_baseline].groupby("ratio"):
            dataset, ratio, baseline_arm, condition = baseline.iloc[0][["dataset", "ratio", "arm", "condition"]]
            others = group[(group["ratio"] == ratio) & ~is_baseline]
            arms = dict(list(others.groupby("arm", sort=False)))
            if arms and ratio != 0:
                arms[CONTROL] = group[(group["ratio"] == 0) & is_baseline]
            for name, arm in arms.items():
                if pairs := _pair_metrics(study, outcomes, baseline, arm):
                    yield Arm(str(name), arm["condition"].iloc[0], dataset, ratio, baseline_arm, condition, pairs)


def main_metrics(metrics: Sequence[str]) -> list[str]:
    """Return up to four of these metrics, by which arms are drawn and summed up."""
    return [metric for metric in MAIN_METRICS if metric in metrics] or list(metrics[:4])


def _tests(arms: Iterable[Arm]) -> pd.DataFrame:
    """Return a paired t-test for each arm and metric. Holm's correction is over the arms that share a baseline."""
    rows = []
    for arm in arms:
        labels = {"dataset": arm.dataset, "ratio": arm.ratio, "baseline": arm.baseline, "arm": arm.name}
        rows += [{**labels, "metric": metric, **pairs.t_test()} for metric, pairs in arm.pairs.items()]
    table = pd.DataFrame(rows, columns=COLUMNS)
    p_values = table.dropna(subset="p_value").groupby(["dataset", "ratio", "baseline", "metric"])["p_value"]
    return table.assign(p_adjusted=p_values.transform(holm))


def _is_random_control(control: dict[str, Any], arm: dict[str, Any]) -> bool:
    """Return whether two chains' settings differ only in that the first has the control of the second's policy."""
    return control == arm | {"policy": RANDOM_CONTROLS.get(arm.get("policy", ""))}


def _ratios_as_arms(study: Study, outcomes: Outcomes) -> pd.DataFrame:
    """Return the table of `ratio_effects` with the columns of `compare`."""
    curves = ratio_curves(study, outcomes, ordered_metrics(list(outcomes.final.columns)))
    for note in pairing_notes(curves):
        warnings.warn(note, stacklevel=3)
    table = effects_table(curves).query("pairs > 0").reset_index(drop=True)
    # A condition's name is its dataset's name, unless the dataset has several conditions.
    table = table.rename(columns={"condition": "dataset"})
    table["baseline"] = table["control"].map("ratio {:g}".format)
    table["arm"] = table["ratio"].map("ratio {:g}".format)
    return table[[*COLUMNS, "p_adjusted"]]


def _comparable_groups(chains: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield groups of several conditions that ran for as many generations on one corpus, or on its clusters."""
    # Each cluster has a digest of its own, so the digest of a condition's first cluster stands for its corpus.
    by_condition = chains.sort_values("cluster").groupby("condition")
    corpus = by_condition["corpus_digest"].transform("first").reindex(chains.index)
    for _, group in chains.groupby([corpus, "generations"], sort=False):
        if group["condition"].nunique() > 1:
            yield group


def _baseline_condition(study: Study, group: pd.DataFrame, baseline_run: str | None) -> str:
    """Return the condition of `baseline_run` if the group has it, and otherwise the one nearest to the paper's."""
    conditions = group["condition"].drop_duplicates()
    if baseline_run and study.chains["condition"][baseline_run] in set(conditions):
        return study.chains["condition"][baseline_run]
    nearest_run = min(conditions.index, key=lambda name: _distance_from_paper(study.runs[name]))
    return conditions[nearest_run]


def _distance_from_paper(run: Run) -> tuple[int, int, float]:
    """Return a sort key that is lowest for the run that is nearest to the paper's protocol.

    LoRA runs come first, and full fine-tuning next. Then we count the settings that differ from the paper's, and break
    ties by the size of the differences in the sampling settings. An imported run has no settings, so its condition's
    name decides.
    """
    if run.info.imported:
        return OTHER_LEARNER_RANK, 0 if (run.info.imported.condition or "").lower() in BASELINE_NAMES else 1, 0
    settings = chain_settings(run)
    papers = paper.PROTOCOL | paper.SAMPLING | PLAIN_TRAINING
    differing = sum(settings.get(key) != value for key, value in papers.items())
    sampling_gap = sum(abs((settings[key] or 0) - (value or 0)) for key, value in paper.SAMPLING.items())
    return LEARNER_RANKS.get(run.learner, OTHER_LEARNER_RANK), differing, sampling_gap


def _pair_metrics(study: Study, outcomes: Outcomes, baseline: pd.DataFrame, arm: pd.DataFrame) -> dict[str, Pairs]:
    """Return the pairs of each metric that one instrument measured in both sets of chains."""
    runs = baseline.reset_index().merge(arm.reset_index(), on=["corpus_digest", "seed"], suffixes=("", "_arm"))
    if runs.empty:
        return {}
    instruments_by_run = [instruments_and_probes(study.runs[name]) for name in [*runs["run"], *runs["run_arm"]]]
    metrics = []
    for metric in ordered_metrics(list(outcomes.final.columns)):
        # Bits per byte has no instrument, since the chain's model measures it.
        used = {instrument_key(instruments[metric]) for instruments in instruments_by_run if metric in instruments}
        if len(used) <= 1:
            metrics.append(metric)
    # The chains on one cluster are not independent, so they count as one pair.
    units = runs["corpus_digest"] if runs["corpus_digest"].nunique() > 1 else runs["seed"]
    by_metric = pair_up(outcomes.final.loc[runs["run"], metrics], outcomes.final.loc[runs["run_arm"], metrics], units)
    return {metric: pairs for metric, pairs in by_metric.items() if len(pairs)}
