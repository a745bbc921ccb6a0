import json

import pandas as pd
import pytest
from scipy import stats

import analysis
from benchmarks.simulated import Simulation

ARMS = {"policy oracle": "policy=oracle", "regime replace": "regime=replace", "top_k 5": "sampling.top_k=5"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two of the baseline's runs are stored as by an old release, which had none of the keys that the arms set."""
    out = tmp_path_factory.mktemp("arms")
    simulation = Simulation(out)
    runs = {
        (arm, seed): simulation.add("metrics=[quality,length]", "generations=3", f"seed={seed}", setting)
        for arm, setting in {"baseline": "ratio=0.5", "ratio 0 (control)": "ratio=0", **ARMS}.items()
        for seed in range(4 if arm == "baseline" else 3)
    }
    for run in (runs["baseline", 0], runs["baseline", 1]):
        optional = ("learner", "mode", "regime", "init", "models_per_generation", "policy", "pool", "telephone")
        config = {key: value for key, value in run.info.config.items() if key not in optional}
        config["sampling"] = {key: value for key, value in config["sampling"].items() if value}
        (run.folder / "run.json").write_text(json.dumps({**run.info.as_dict(), "config": config}))
    return out, runs


def test_differences_are_those_of_a_paired_t_test(study):
    out, runs = study
    table = analysis.compare(out, last=1).query("metric == 'quality'").set_index("arm")
    assert (set(table.index), set(table.baseline), set(table.pairs)) == (
        {*ARMS, "ratio 0 (control)"},
        {"baseline"},
        {3},
    )
    for arm, row in table.iterrows():
        finals = [[runs[name, seed].values(2)["quality"] for seed in range(3)] for name in (arm, "baseline")]
        test = stats.ttest_rel(*finals)
        assert (row.low, row.high, row.p_value) == pytest.approx((*test.confidence_interval(), test.pvalue))
    assert table.p_adjusted.min() == pytest.approx(4 * table.p_value.min())


def test_another_baseline_and_the_swept_columns(study):
    out, runs = study
    assert set(analysis.compare(out, runs["regime replace", 0].name).baseline) == {"regime replace"}
    table = analysis.load(out)
    assert (set(table.policy), set(table.regime)) == ({"uniform", "oracle"}, {"accumulate", "replace"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_report_compares_a_policy_with_the_random_control_that_has_its_settings(out):
    arms = ["policy=uniform", "policy=filter", "policy=random_filter", "policy=random_resample"]
    arms += ["policy=filter regime=replace", "policy=resample policy.power=2"]  # These two have no control.
    simulation = Simulation(out)
    runs = {
        arm: [simulation.add("metrics=[length]", "generations=2", f"seed={seed}", *arm.split()) for seed in range(3)]
        for arm in arms
    }
    [row] = pd.read_csv(analysis.analyze(out).parent / "tables/random_controls.csv").itertuples()
    finals = [[run.values(1)["length"] for run in runs[arm]] for arm in ("policy=filter", "policy=random_filter")]
    test = stats.ttest_rel(*finals)
    assert (row.arm, row.baseline) == ("policy filter", "policy random_filter")
    assert (row.low, row.high, row.p_adjusted) == pytest.approx((*test.confidence_interval(), test.pvalue))


def test_scores_from_different_instruments_are_not_compared(out):
    for arm in (["regime=replace", "instruments.quality=judge"], []):
        Simulation(out).add("metrics=[quality,length]", "generations=2", *arm)
    assert list(analysis.compare(out).metric) == ["length"]


@pytest.mark.slow
def test_the_report_shows_arms_and_distributions(study):
    page = analysis.analyze(study[0])
    assert all(phrase in page.read_text() for phrase in ("Arms", "Distributions", "truly human", "top-k 5 or none"))
    medians = pd.read_csv(page.parent / "tables/distributions.csv").query("ratio == 0 and metric == 'quality'")
    per_seed = [study[1]["ratio 0 (control)", seed].scores(2)["quality"].per_post.values() for seed in range(3)]
    assert medians["median"].iloc[-1] == pytest.approx(pd.Series([v for values in per_seed for v in values]).median())
