"""From stored chains to shifts, means and coefficients, against answers that are worked out here or were planted."""

from copy import deepcopy
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import analysis
from analysis.statistics.effects import RegressionStudy
from analysis.study import LEAN_BINS, Outcomes, Study
from benchmarks.simulated import PLANTED, Simulation

SMALL = ("generations=3", "eval_size=8", "metrics=[quality]")


def regressions(out, outcomes=None, predictors=None):
    study = Study.read(out)
    return RegressionStudy(study, Outcomes.of(study, 5), outcomes, predictors)


def on_clusters(out, count, *arguments, **more):
    simulation = Simulation(out)
    return [simulation.add(*SMALL, f"clusters={count}", f"cluster={n}", *arguments, **more) for n in range(count)]


def change_profile(run, change):
    corpus = run.info.corpus.as_dict()
    change(corpus["cluster"]["profile"])
    run.update(corpus=corpus)


@pytest.mark.parametrize(("version", "pooled"), [(2, [False, False, True]), (1, [False, False])])
def test_a_post_in_chinese_keeps_its_corpus_apart_only_from_the_first_releases_scores(out, version, pooled):
    arguments = ["metrics=[quality,lexical_diversity]", "instruments.lexical_diversity=self_bleu"]
    arguments.append(f"defaults_version={version}")
    on_clusters(out, 6, "dataset.name=a", *arguments)
    for run in on_clusters(out, 6, "dataset.name=b", *arguments):
        instruments = run.info.instruments
        marked = {**instruments["lexical_diversity"], "tokenizer": "13a and zh"}
        run.update(instruments={**instruments, "lexical_diversity": marked})
        change_profile(run, lambda profile: profile["lexical_diversity"]["instrument"].update(tokenizer="13a and zh"))
    fit_sets = regressions(out, ["quality"], ["lexical_diversity"]).fit_sets
    assert [fit.scope == "pooled" for fit_set in fit_sets for fit in fit_set.fits] == pooled


def test_a_shift_is_a_ratio_or_for_a_signed_metric_a_difference(out):
    simulation, metrics = Simulation(out), "metrics=[quality,positivity]"
    whole = simulation.add(metrics, "generations=8").name
    short = simulation.add(metrics, "generations=3", "seed=1").name
    simulation.add(metrics, "generations=8", "seed=2", stored=7)
    values, shifts = analysis.load(out).set_index(["run", "generation"]), analysis.shifts(out).set_index("run")
    quality, positivity = values.quality[whole], values.positivity[whole]
    assert shifts["shift.quality"][whole] == pytest.approx(quality[3:].mean() / quality[0])
    assert shifts["shift.positivity"][whole] == pytest.approx(positivity[3:].mean() - positivity[0])
    assert shifts["final.quality"][short] == pytest.approx(values.quality[short][1:].mean())
    assert analysis.shifts(out, last=1).set_index("run")["final.quality"][whole] == quality[7]
    assert shifts["held_out.quality"][whole] == analysis.reference(out).set_index("run").quality[whole]
    assert list(shifts["seed"][~shifts.finished]) == list(shifts["seed"][shifts["shift.quality"].isna()]) == [2]


def test_intervals_are_over_seeds_or_for_a_single_chain_over_posts(out):
    simulation = Simulation(out)
    for ratio, seed in [(1, 0), (1, 1), (1, 2), (0, 0)]:
        lone = simulation.add(*SMALL, f"ratio={ratio}", f"seed={seed}")
    means = Study.read(out).means_by_generation().set_index(["ratio", "generation"])
    values = analysis.load(out).query("ratio == 1 and generation == 2").quality
    expected = stats.t.interval(0.95, 2, values.mean(), values.sem())
    assert (means.low[1, 2], means.high[1, 2]) == pytest.approx(expected)
    assert means.low[0, 2] == lone.scores(2)["quality"].low
    assert (means.interval_over[1, 2], means.interval_over[0, 2]) == ("seeds", "posts")


def test_chains_of_one_cluster_count_as_one(out):
    for seed in range(2):
        on_clusters(out, 3, f"seed={seed}")
    study = Study.read(out)
    assert set(study.means_by_generation().n) == {3}
    assert set(Study.read(out, study.chains.query("cluster == 1").index).means_by_generation().n) == {2}


def test_a_setting_that_varies_with_the_corpus_is_still_named(out):
    Simulation(out).add(*SMALL, "dataset.name=a")
    Simulation(out).add(*SMALL, "dataset.name=b", "sampling.temperature=0.7", "train_size=32")
    table = analysis.shifts(out)
    assert list(table.condition) == ["a, train_size 128", "b, train_size 32"]
    assert list(table["sampling.temperature"]) == [1.5, 0.7]


def test_only_seeds_and_clusters_are_averaged(out):
    simulation = Simulation(out)
    arms = [[], ["lora.rank=2"], ["learner=ngram"], ["instruments.quality=judge", "ratio=1"]]
    for arm, seed in product(arms, range(2)):
        simulation.add(*SMALL, "dataset.name=a", f"seed={seed}", *arm)
    simulation.add(
        *SMALL, "dataset.name=a", "seed=2", "metrics=[length]"
    )  # It has no quality, so it joins a condition.
    sizes = Study.read(out).chains.groupby("condition").size()
    assert sorted(sizes) == [2, 2, 2, 3]
    assert sum("learner ngram" in name for name in sizes.index) == 1
    assert sum("instruments.quality judge" in name for name in sizes.index) == 1


def test_templates_are_not_averaged(out):
    for template in ("plain", "paper"):
        run = Simulation(out).add(*SMALL, "dataset.name=a", f"dataset.template={template}")
        run.update(corpus={**run.info.corpus.as_dict(), "digest": "the same posts"})
    assert sorted(analysis.shifts(out).condition) == ["a, template paper", "a, template plain"]


def test_a_run_from_before_a_switch_goes_with_those_that_have_it_off(out):
    for seed, switch in enumerate(["true", "false", "false"]):
        run = Simulation(out).add(*SMALL, f"seed={seed}", "dtype=bfloat16", f"lora.stochastic_rounding={switch}")
    config = deepcopy(run.info.config)
    del config["lora"]["stochastic_rounding"], config["model"]["draw_per_cluster"], config["defaults_version"]
    run.update(config=config)
    assert sorted(analysis.shifts(out).groupby("condition").seed.agg(sorted)) == [[0], [1, 2]]


def test_lean_falls_into_eight_bins(out):
    run = Simulation(out).add("metrics=[political_lean]", "generations=2", "dataset.party.left_share=0")
    leans = pd.Series(run.scores(0)["political_lean"].per_post)
    assert leans.max() == 100
    counts = pd.cut(leans, [*(12.5 * n for n in range(8)), 101], right=False).value_counts(sort=False)
    assert list(Study.read(out).lean_bins.loc[(run.name, 0), LEAN_BINS]) == list(counts / 64)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_report_compares_the_shares_of_neutral_moderate_and_extreme_posts_with_the_human_ones(out):
    chain = ("metrics=[political_lean]", "generations=4", "dataset.party.left_share=0")
    runs = [Simulation(out).add(*chain, f"seed={seed}") for seed in range(3)]
    Simulation(out).add(*chain, "seed=3", stored=3)  # An unfinished chain has no final shares.
    table = pd.read_csv(analysis.analyze(out, last=2).parent / "tables" / "lean_groups.csv")
    differences = table[table.value == "difference"].set_index("posts")

    def share(run, generation, low, high):
        leans = pd.Series(run.scores(generation)["political_lean"].per_post)
        return (leans - 50).abs().between(low, high).mean()

    for posts, distance in {"neutral": (0, 12.5), "moderate": (12.5, 37.5), "extreme": (37.5, 50)}.items():
        changes = [
            (share(run, 2, *distance) + share(run, 3, *distance)) / 2 - share(run, -1, *distance) for run in runs
        ]
        expected = [np.mean(changes), *stats.ttest_1samp(changes, 0).confidence_interval(), 3]
        assert list(differences.loc[posts, ["mean", "low", "high", "n"]]) == pytest.approx(expected)


@pytest.mark.slow
def test_planted_effects_are_found_in_each_corpus_and_pooled(out):
    for name, ratio in product("ab", (0.25, 0.5)):
        on_clusters(out, 40, f"dataset.name={name}", f"ratio={ratio}")
    found = regressions(out)
    ours, papers = found.fit_sets
    assert (ours.gaussianity, papers.gaussianity, found.notes) == ("gaussianity", "gaussian_aic", [])
    assert ours.summary[["scope", "chains", "clusters"]].to_numpy().tolist() == [
        ["a", 80, 40],
        ["b", 80, 40],
        ["pooled", 160, 80],
    ]
    terms = ours.coefficients.set_index("term")
    assert set(terms.predictor[terms.significant]) == set(PLANTED)
    pooled = terms[terms.scope == "pooled"].estimate
    assert list(pooled[[f"profile.{name}" for name in PLANTED]]) == pytest.approx(list(PLANTED.values()), abs=0.008)
    assert pooled["ratio=0.5"] == pytest.approx(-0.3 * 0.25, abs=0.005)
    assert "condition=b" in pooled

    # The AIC is fitted as it is.
    predictors = list(papers.fits[0].predictors)
    by_hand = analysis.regress(analysis.shifts(out).query("dataset == 'a'"), "shift.quality", predictors).coefficients
    fitted = papers.fits[0].result.coefficients.estimate["profile.gaussian_aic"]
    assert fitted == pytest.approx(by_hand.estimate["profile.gaussian_aic"])


@pytest.mark.slow
def test_a_gap_between_corpora_does_not_scale_the_pooled_effect(out):
    def lower_lexical_diversity(profile):
        profile["lexical_diversity"]["value"] -= 0.5

    on_clusters(out, 20, "dataset.name=a")
    others = on_clusters(out, 20, "dataset.name=b")
    before = regressions(out, predictors=list(PLANTED)).fit_sets[0].coefficients
    for run in others:
        change_profile(run, lower_lexical_diversity)
    pd.testing.assert_frame_equal(regressions(out, predictors=list(PLANTED)).fit_sets[0].coefficients, before)


def test_the_same_posts_and_a_corpus_that_has_just_begun_are_not_pooled(out):
    for instruction in "AB":
        on_clusters(out, 10, "dataset.name=a", f"dataset.instruction={instruction}")
    Simulation(out).add(*SMALL, "dataset.name=a", "dataset.instruction=A", "clusters=10", "cluster=0", "ratio=1")
    Simulation(out).add(*SMALL, "dataset.name=b", "clusters=10", "cluster=0")
    found = regressions(out, predictors=["length"])
    assert list(found.fit_sets[0].summary.chains) == [10, 10]
    for phrase in ("Not pooled", "Ratio 1 is left out", "Not fitted. Too few chains"):
        assert phrase in "\n".join(found.notes)


def test_in_a_mix_effects_stay_in_their_domain(out):
    on_clusters(out, 60, domains=["x", "y"])
    [effects] = regressions(out, predictors=[*PLANTED, "length"]).fit_sets
    terms = effects.coefficients
    planted = terms.predictor.map(PLANTED).fillna(0) * terms.in_domain
    assert (len(terms), list(terms.in_domain)) == (2 * 2 * 3, list(terms.scope == terms.domain))
    assert list(terms.estimate) == pytest.approx(list(planted), abs=0.012)  # Four standard errors.
    assert terms.significant[planted != 0].all()
    assert list(terms.verdict.dropna().index) == list(terms.index[planted != 0])  # The paper has no sign for the rest.


def test_what_is_not_fitted_is_named(out):
    on_clusters(out, 5, "dataset.name=few")
    runs = on_clusters(out, 30, "dataset.name=flat")
    for run in runs:
        change_profile(run, lambda profile: (profile.pop("quality"), profile["length"].update(value=7)))
    late = Simulation(out).add(*SMALL, "dataset.name=flat", "clusters=30", "cluster=0", "seed=1", stored=2)
    late.update(corpus=runs[0].info.corpus.as_dict())
    notes = "\n".join(regressions(out).notes)
    assert "few, clusters 5: Not fitted. Too few chains" in notes
    assert "flat, clusters 30: length is constant" in notes
    assert "quality is not in the clusters' profile" in notes
    assert f"unfinished: {late.name}" in notes
