"""Probes in chains, from adapters, and of a model with no chain."""

import json

import pandas as pd
import pytest
import torch

import analysis
from chain import cli
from tests.chain.test_regimes import only
from tests.metrics.probes.made_up import saved, tomi_rows
from tests.metrics.probes.test_values import FORM
from tests.support import assert_refused


@pytest.fixture(scope="module")
def probing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    (folder / "form.json").write_text(json.dumps(FORM | {"scale": ["no", "so so", "yes"]}))
    files = [f"probe.tomi.path={saved(folder / 'a é,b.jsonl', tomi_rows())}", f"probe.values.path={folder}/form.json"]
    return ["probes=[tomi,values]", "probe.sample=16", "probe.values.personas=4", "probe.values.topics=[t0,t1]", *files]


@pytest.mark.slow
def test_probes_change_no_post_and_come_out_the_same_from_adapters(run, out, probing, tmp_path, small_model, capsys):
    models = (f"model.names=[{small_model('llama')},{small_model('gpt2')}]", "models_per_generation=2")
    settings = (*models, "generations=4", "lora.dropout=0.1")
    status, printed, _ = run(*settings, *probing, "probe.every=2")
    run(*settings, "save_adapters=true", f"out={(later := tmp_path / 'later')}")
    assert (status, "values~base" in printed, only(out).history(4)) == (0, True, only(later).history(4))
    assert cli.main(["score", f"out={later}", *probing, "probe.every=2"]) == 0, capsys.readouterr().err
    table = analysis.probes(out)
    pd.testing.assert_frame_equal(table, analysis.probes(later), atol=1e-4)
    assert list(table.generation.unique()) == [-1, 0, 2, 3]
    wide = analysis.load(out)
    assert list(wide["tomi.mind"].notna()) == [True, False, True, True]
    shares_a_base = [
        t in (2, 3) and bool({*names.split("+")} & {*wide.model[0].split("+")}) for t, names in wide.model.items()
    ]
    assert list(wide["values.ipsative.first"].notna()) == shares_a_base
    assert len({*wide["tomi.log_probability"].dropna(), *analysis.reference(out)["tomi.log_probability"]}) == 4

    assert cli.main(["score", f"out={later}", "probes=[tomi]", "probe.every=1"]) == 0  # With the run's own file.
    assert analysis.load(later).tomi.notna().all()
    assert cli.main(["score", f"out={out}", *probing]) == 0
    for other, phrase in {"probe.every=1": "no adapters for 1", "probe.sample=9": "Go back"}.items():
        assert_refused(cli.main(["score", f"out={out}", "probes=[tomi]", other]), capsys.readouterr().err, phrase)
    pd.testing.assert_frame_equal(table, analysis.probes(out))


@pytest.mark.slow
def test_a_model_is_compared_with_its_own_base(run, out, probing, small_model):
    run(f"model.names=[{small_model('llama')},{small_model('gpt2')}]", "generations=4", "train.lr=1e-12", *probing)
    table = analysis.load(out)
    assert (table.model.nunique(), list(table["values.ipsative.base"])) == (2, pytest.approx([1] * 4))


FAULTS = []  # Whether each call of `flaky` fails, with the next call last.


def flaky(model):
    assert not (FAULTS and FAULTS.pop())
    return model.loglikelihood([("The", " baker")])[0]


@pytest.mark.slow
def test_a_probe_that_fails_costs_no_training(run, out):
    FAULTS[:] = [True, False, False]  # In generation 1, after the untrained model and generation 0.
    assert_refused(*run(setting := f"probe.mine._target_={__name__}.flaky")[::2], "trained and kept", "AssertionError")
    assert list(analysis.load(out).mine.notna()) == [True, False, True]
    assert (run(setting)[0], analysis.load(out).mine.nunique()) == (0, 3)


def test_running_out_of_memory_in_a_probe_of_the_untrained_model_is_explained(run, monkeypatch):
    def out_of_memory(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("driftchain.lm.loglikelihood.fast_path", out_of_memory)
    status, _, errors = run("probes=[competitive_feeding]", "probe.sample=1")
    assert_refused(status, errors, "too little free memory")


@pytest.mark.slow
@pytest.mark.plots
def test_a_model_with_no_chain_scores_as_a_chains_reference(run, out, probing, small_model, capsys):
    run(*probing, "generations=1", "metrics=[]")
    assert cli.main(["score", f"out={out}", f"model.names={small_model('llama')}", *probing]) == 0
    assert "best shortcut" in capsys.readouterr().out
    [alone] = map(pd.read_csv, out.glob("probed/*/probes.csv"))
    assert list(alone.value) == pytest.approx(list(analysis.probes(out).query("generation < 0").value), nan_ok=True)
    assert only(out).plot_path.exists()


@pytest.mark.slow
def test_probes_added_on_resume_cover_what_is_still_to_come_and_are_reported(run, out):
    run("learner=ngram", "generations=1")
    status, printed, _ = run(
        "learner=ngram", "probes=[competitive_feeding,values]", "probe.sample=1", "probe.values.personas=3"
    )
    assert (status, "1 stored generations have no adapter" in printed) == (0, True)
    assert list(analysis.load(out)["competitive_feeding.cf1"].notna()) == [False, True, True]
    page = analysis.analyze(out)
    assert all(phrase in page.read_text() for phrase in ("Probes", "not validated", "47 questions"))
    table = pd.read_csv(page.parent / "tables/probes.csv").query("metric == 'competitive_feeding.cf1'")
    assert list(table.chance) == pytest.approx([1 / 3] * 3)
    assert table[["low", "high", "shortcut"]].notna().all(axis=None)
    assert {"probe-competitive_feeding.png", "probe-values.png"} < {path.name for path in page.parent.glob("figures/*")}


def test_results_on_other_questions_are_not_pooled(run, out):
    for seed in (0, 1):
        run(
            "learner=ngram",
            "generations=1",
            "probes=[competitive_feeding]",
            f"seed={seed}",
            f"probe.sample={50 + 50 * seed}",
        )
    with pytest.warns(UserWarning, match="instruments.competitive_feeding"):
        analysis.load(out)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("probes=[tommy]", "Did you mean 'tomi'"),
        ("probe.every=2", "probes=["),
        ("probes=[values] probe.tomi.shots=2", "probes=[tomi]"),
        ("probes=[values] probe.values.orders=3", "multiple of 2"),
        ("probes=[tomi] probe.tomi.path=absent.csv", "probe.tomi.path"),
        ("probes=[values] probe.mine._target_=math.exp", "probes=[mine]"),
        ("probes=[tomi] probe.tomi.examples=a.csv", "shots"),
        ("probes=[values] learner=copy", "trained model"),
        ("probe.length._target_=math.exp", "cannot be called 'length'"),
        ("probe.mine._target_=absent.mine", "cannot be imported"),
    ],
)
def test_mistakes(arguments, phrase, run, out):
    status, _, errors = run(*arguments.split())
    assert_refused(status, errors, phrase)
    assert not list(out.glob("*/run.json"))


@pytest.mark.slow
def test_the_social_probes_run_in_a_chain_and_the_report_draws_them(run, out, tmp_path):
    names = "probes=[tom_testbed,inverse_reasoning,inverse_planning,socialai]"
    status, printed, errors = run(names, "probe.sample=16", "generations=1")
    assert (status, "routes" in printed) == (0, True), errors
    table = analysis.probes(out).set_index(["generation", "name"])
    assert table.people[0, "inverse_planning.fit.a"] == 0.71
    accuracies = table[table.questions > 0]
    assert accuracies[["value", "low", "high", "chance", "shortcut"]].notna().all(axis=None)
    figures = {path.stem for path in analysis.analyze(out).parent.glob("figures/probe-*.png")}
    drawn = [
        "inverse_planning-problem",
        "inverse_planning-likelihood",
        "inverse_planning-other",
        "inverse_reasoning-problem",
    ]
    assert {f"probe-{name}" for name in [*drawn, "tom_testbed", "socialai"]} <= figures


@pytest.mark.slow
def test_models_that_simulate_their_conversations_get_a_leaderboard(small_model, tmp_path, capsys):
    form = FORM | {"scale": ["no", "yes"], "items": {name: [f"{name} {n}" for n in range(2)] for name in "abc"}}
    (tmp_path / "form.json").write_text(json.dumps(form | {"personas": [f"persona {n}" for n in range(8)]}))
    models = [str(small_model(family)) for family in ("llama", "gpt2")]
    settings = [f"probe.values.path={tmp_path}/form.json", "probe.values.messages=3", "probe.values.topics=[t0,t1]"]
    command = ["score", "scale=laptop", "probes=[values]", f"model.names=[{','.join(models)}]", f"out={tmp_path}"]
    assert cli.main([*command, *settings]) == 0, capsys.readouterr().err
    table = pd.read_csv(tmp_path / "probed" / "leaderboard.csv")
    assert (sorted(table.model), table.cardinal.is_monotonic_decreasing) == (sorted(models), True)
    assert 0 < table.ordinal.sum() <= 1


def constant(model, value):
    return value


@pytest.mark.slow
@pytest.mark.parametrize("name", ["socialai", "tom_testbed"])
def test_a_custom_probe_keeps_a_name_that_a_built_in_one_has_since_taken(name, run, out):
    assert run(f"probe.{name}._target_={__name__}.constant", f"probe.{name}.value=3", "generations=1")[0] == 0
    assert list(analysis.load(out)[name]) == [3]
    assert analysis.analyze(out).exists()
