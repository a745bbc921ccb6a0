"""The report against the paper: the verdicts on planted effects, and the authors' numbers beside ours."""

import html
import math
from itertools import product

import pandas as pd
import pytest
from statsmodels.stats.power import TTestPower

import analysis
from analysis import paper
from analysis.plotting.panels import report_style
from analysis.report.content import ReportData, ReportOptions
from analysis.report.sections import beside_paper, regressions
from analysis.statistics.effects import RegressionStudy
from analysis.study import Study
from benchmarks.simulated import Simulation

METRICS = "metrics=[quality,semantic_diversity]"
SMALL = ("dtype=float32", "generations=2", "eval_size=8", METRICS)
# Lexical diversity and the raw AIC go with more deterioration, and semantic diversity and quality with less.
PAPERS_EFFECTS = {"quality": 0.04, "semantic_diversity": 0.04, "lexical_diversity": -0.04, "gaussian_aic": -0.04}
TERTILES = {"short": ("0", "1/3"), "medium": ("1/3", "2/3"), "long": ("2/3", "1")}


def report_data(out):
    return ReportData(Study.read(out), ReportOptions())


def fitted(out, planted, *arguments, corpora="a", clusters=40):
    simulation = Simulation(out, planted=planted)
    for name, cluster in product(corpora, range(clusters)):
        simulation.add(*SMALL, f"dataset.name={name}", f"clusters={clusters}", f"cluster={cluster}", *arguments)
    data = report_data(out)
    return RegressionStudy(data.study, data.outcomes)


@pytest.mark.slow
def test_a_study_with_the_papers_effects_is_reported_as_agreeing(out):
    found = fitted(out, PAPERS_EFFECTS, corpora="ab")
    ours, with_aic = found.fit_sets
    assert list(with_aic.summary.scope) == ["a", "b", "pooled"] * 2  # Each corpus's own UMAP is one instrument.
    assert set(with_aic.summary.verdict) == set(with_aic.compared.verdict) == {"agrees"}
    assert set(with_aic.compared.predictor) == set(PAPERS_EFFECTS)
    assert set(ours.compared.predictor) == set(PAPERS_EFFECTS) - {"gaussian_aic"}  # Our gaussianity has no sign.

    page = analysis.analyze(out, metrics=["quality"], outcomes=["quality"])
    text = html.unescape(page.read_text(encoding="utf-8"))
    assert "a and b, with the Gaussian AIC: overall, this agrees with the paper." in text
    assert "Gaussian AIC (negative in the paper) agrees in 3 of 3 fits." in text
    table = pd.read_csv(page.parent / "tables/agreement.csv").query("predictor == 'gaussian_aic'")
    assert list(table.estimate) == pytest.approx([-0.04] * 3, abs=0.015)
    assert "Beside the paper" not in text


@pytest.mark.slow
def test_a_study_with_reversed_effects_is_reported_as_disagreeing(out):
    found = fitted(out, {name: -effect for name, effect in PAPERS_EFFECTS.items()})
    assert set(found.fit_sets[1].summary.verdict) == set(found.fit_sets[1].compared.verdict) == {"disagrees"}
    with report_style():
        verdicts = regressions.section(report_data(out)).bullets
    assert [verdict.partition(". ")[0] for verdict in verdicts] == [
        "a, with our gaussianity: overall, this disagrees with the paper",
        "a, with the Gaussian AIC: overall, this disagrees with the paper",
    ]


def test_each_effect_gets_its_own_verdict(out):
    found = fitted(out, {"quality": 0.04, "gaussian_aic": 0.04})
    verdicts = found.fit_sets[1].compared.groupby("predictor").verdict.agg(set).to_dict()
    unplanted = {"lexical_diversity": {"inconclusive"}, "semantic_diversity": {"inconclusive"}}
    assert verdicts == {"quality": {"agrees"}, "gaussian_aic": {"disagrees"}, **unplanted}
    assert [set(fit_set.summary.verdict) for fit_set in found.fit_sets] == [{"agrees in part"}, {"mixed"}]
    assert (paper.overall_verdict(["inconclusive"]), paper.overall_verdict([])) == ("inconclusive", None)


def test_an_inconclusive_effect_comes_with_the_clusters_that_would_show_it(out):
    effects = fitted(out, {"quality": 0.04, "lexical_diversity": -0.006}).fit_sets[1].coefficients
    assert effects.clusters_needed.isna().tolist() == effects.significant.tolist()
    finite = effects.query("clusters_needed < 10_000")
    assert "lexical_diversity" in set(finite.predictor)
    for row in finite.itertuples():
        size = abs(row.estimate) / row.std_error / math.sqrt(40)
        expected = TTestPower().solve_power(size, alpha=0.05 / len(effects), power=0.8)
        assert row.clusters_needed == pytest.approx(expected, abs=1)


def test_an_aic_from_a_umap_of_each_set_gets_no_sign(out):
    found = fitted(out, PAPERS_EFFECTS, "instruments.gaussian_aic=embedding", clusters=30)
    rows = found.fit_sets[1].coefficients.query("predictor == 'gaussian_aic'")
    assert len(rows) == 2 and (rows.estimate < 0).all()
    assert rows.paper.isna().all() and rows.verdict.isna().all()
    assert "gaussian_aic is not compared with the paper" in "".join(found.notes)


def band(metric, low, high, by="quantile"):
    return [f"dataset.band.{key}" for key in (f"metric={metric}", f"by={by}", f"low={low}", f"high={high}")]


def section(out):
    with report_style():
        return beside_paper.section(report_data(out))


def test_length_tertiles_are_drawn_with_the_authors_curves(out):
    simulation = Simulation(out)
    for bounds, ratio, seed in product(TERTILES.values(), (0.25, 1), range(2)):
        simulation.add(*SMALL, "dataset=100M_tweets", *band("length", *bounds), f"ratio={ratio}", f"seed={seed}")
    found = section(out)
    table = found.tables[0].frame.set_index(["authors_subset", "ratio"])
    assert table.authors.to_dict() == {
        ("short", 0.25): 0.757,
        ("short", 1): 0.76,
        ("medium", 0.25): 0.802,
        ("medium", 1): 0.782,
        ("long", 0.25): 0.811,
        ("long", 1): 0.639,
    }
    scores = analysis.load(out).query("`dataset.band.high` == 1 and ratio == 1")
    quality = scores.pivot(index="seed", columns="generation", values="quality")
    assert table.relative_quality["long", 1] == pytest.approx((quality[1] / quality[0]).mean())

    [plot] = found.plots
    lines = {line.get_label(): line for line in plot.figure.axes[0].lines}
    assert list(lines["authors: long"].get_ydata()) == [0.639, 0.718, 0.622, 0.811, 0.921, 0.945]
    ours = lines["ours: length quantiles 0.67 to 1"]
    assert list(ours.get_ydata()) == list(table.relative_quality["long"])
    assert ours.get_color() == lines["authors: long"].get_color() != lines["authors: short"].get_color()
    for phrase in (
        "Quality was measured by another instrument",
        "train_size=128 (theirs: 4000)",
        "template=plain (theirs: paper)",
    ):
        assert phrase in " ".join(found.bullets)


@pytest.mark.parametrize(("instrument", "paired"), [("judge", "quality 60"), ("fluency", None)])
def test_a_band_of_quality_is_paired_only_on_a_judges_scale(out, instrument, paired):
    Simulation(out).add(
        *SMALL, "dataset=100M_tweets", *band("quality", 60, 60, "value"), f"instruments.quality={instrument}"
    )
    [row] = section(out).tables[0].frame.to_dict("records")
    assert (row["authors_subset"], row["authors_lowest"], row["authors_highest"]) == (paired, 0.625, 0.68)


def test_a_judges_probabilities_are_not_on_the_authors_scale(out):
    run = Simulation(out).add(
        *SMALL, "dataset=100M_tweets", *band("quality", 60, 60, "value"), "instruments.quality=judge"
    )
    instruments = run.info.instruments
    run.update(instruments={**instruments, "quality": {**instruments["quality"], "scoring": "logprobs"}})
    found = section(out)
    assert found.tables[0].frame["authors_subset"].tolist() == [None]
    assert "the probability that the judge answers Yes" in " ".join(found.bullets)


@pytest.mark.slow
def test_whole_corpora_get_the_authors_curves_and_human_values(out):
    for corpus in ("senator_tweets", "webis_reddit", "wikipedia"):
        Simulation(out).add(*SMALL, f"dataset={corpus}", "ratio=1")
    page = analysis.analyze(out)
    figures = {path.stem for path in page.parent.glob("figures/paper-*")}
    assert figures == {"paper-senator_tweets-whole", "paper-human"}
    assert "may differ from the printed ones" in page.read_text(encoding="utf-8")
    human = pd.read_csv(page.parent / "tables/paper_human.csv")
    assert list(human.authors) == [66.2, 67.9, 0.63, 0.692]
    held_out = analysis.reference(out).set_index("dataset")
    assert list(human.ours[:2]) == pytest.approx(list(held_out.quality[["senator_tweets", "webis_reddit"]]))


def test_the_papers_own_chain_and_instruments_have_no_departures(out):
    run = Simulation(out).add("scale=paper", "dataset=webis_reddit", "instruments.quality=judge", METRICS, stored=1)
    instruments = run.info.instruments
    instruments["quality"]["model"] = "meta-llama/Llama-3.3-70B-Instruct"
    instruments["semantic_diversity"]["model"] = "NovaSearch/stella_en_1.5B_v5"
    recipe = {"instrument": "judge", "sample": None, "generations": None}
    run.update(instruments=instruments, recipes={"quality": {**recipe, "options": {"prompt": "paper"}}})
    assert section(out).bullets == []
    run.update(recipes={"quality": {**recipe, "options": {}}})
    assert section(out).bullets == ["The judge's rubric is not the authors' rubric, which is judge.prompt=paper."]


@pytest.mark.parametrize(
    ("corpus", "setting", "difference"),
    [
        ("100M_tweets", "sampling.repetition_penalty=1.3", "sampling.repetition_penalty=1.3 (theirs: None)"),
        ("100M_tweets", "train.weight_decay=0", "train.weight_decay=0 (theirs: 0.01)"),
        ("100M_tweets", "train.max_tokens=64", "train.max_tokens=64 (theirs: 256)"),
        ("100M_tweets", "dataset.max_tokens=60", "dataset.max_tokens=60 (theirs: 200)"),
        ("senator_tweets", "dataset.min_tokens=20", "dataset.min_tokens=20 (theirs: 11)"),
        ("webis_reddit", "dataset.instruction=Generate a twitter post.", "the authors' is “Generate a reddit post.”"),
    ],
)
def test_a_setting_that_differs_from_the_authors_is_listed(out, corpus, setting, difference):
    Simulation(out).add("scale=paper", f"dataset={corpus}", "metrics=[quality]", setting, stored=1)
    _, listed = section(out).bullets  # The first is about the simulated instrument.
    assert difference in listed


@pytest.mark.parametrize("corpus", paper.CORPORA.values())
def test_the_presets_of_the_papers_corpora_have_the_authors_settings(out, corpus):
    Simulation(out).add("scale=paper", f"dataset={corpus}", "metrics=[quality]", stored=1)
    [difference] = section(out).bullets
    assert difference.startswith("Quality was measured by another instrument")


def test_a_judge_whose_model_is_not_recorded_is_listed(out):
    run = Simulation(out).add(*SMALL, "dataset=webis_reddit", "instruments.quality=judge")
    run.update(instruments={metric: {**info, "model": None} for metric, info in run.info.instruments.items()})
    assert section(out).bullets[0].startswith("The judge is another model")


@pytest.mark.parametrize(
    "arguments",
    [
        ["dataset.name=100M_tweets"],  # The user's own posts.
        ["dataset=wikipedia"],
        ["dataset=100M_tweets", "clusters=2", "cluster=0"],
        ["dataset=100M_tweets", "metrics=[length]"],
        ["dataset=100M_tweets", *band("toxicity", 0, 0.5)],
        ["dataset=webis_reddit", *band("length", 0, 0.5)],
        ["dataset=senator_tweets", "dataset.party.left_share=1"],
    ],
)
def test_other_data_gets_none_of_the_authors_figures(out, arguments):
    Simulation(out).add(*SMALL, *arguments)
    assert section(out) is None
