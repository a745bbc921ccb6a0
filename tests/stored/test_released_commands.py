"""Runs that the first release stored must open, score and resume under the commands that made them.

format_1/commands.json has each folder's command, and the digests of the posts that the release wrote when it went on
to four generations. Never write these runs anew; add others.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

import analysis
from chain import cli
from chain.cli.past_runs import with_original_defaults
from chain.corpus.load import CorpusLoader
from chain.identity import identity
from chain.store import HELD_OUT, Run
from tests.judges import Scripted
from tests.support import assert_refused, config_of

STORED = Path(__file__).with_name("format_1")
COMMANDS = json.loads((STORED / "commands.json").read_text())
SINGLE = [name for name in COMMANDS if name != "sweep"]
JUDGE_PORT = 18621  # A judge's answers are cached by its address.
JUDGE = f"judge.url=http://127.0.0.1:{JUDGE_PORT}/v1"
# How many generations must come out post for post. After that, bfloat16 or pythia-70m rounds differently by CPU.
EXACT = {"senators": 2, "cluster": 3}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "study"))
    monkeypatch.setenv("DRIFTCHAIN_CACHE", str(Path("judge_cache").absolute()))


@pytest.fixture(scope="module", autouse=True)
def judge():
    with FileLock(Path(tempfile.gettempdir(), f"driftchain-port-{JUDGE_PORT}")), Scripted(port=JUDGE_PORT) as server:
        yield server


def repeat(name, *more):
    """Give the command that made the stored folder `name` again, and return its exit status."""
    return cli.main([*COMMANDS[name]["command"].split(), f"out={name}", *more])


def stored_files(name):
    results = [*Path(name).glob("*/gen_*/*.*"), *Path(name).glob("*/scores/*"), *Path(name).glob("*/*.parquet")]
    return {path: path.read_bytes() for path in results}


def assert_goes_on_as_the_release_would(name, before, instruments):
    expected, exact = COMMANDS[name]["runs"], EXACT.get(name, 4)
    runs = Run.find(name)
    assert [run.name for run in runs] == sorted(expected)
    for run in runs:
        assert run.committed() == 4
        assert [run.meta(t)["posts_digest"] for t in range(exact)] == expected[run.name][:exact]
        assert run.info.instruments == instruments
        assert run.scores(3).keys() >= instruments.keys()
    assert stored_files(name).items() >= before.items()


@pytest.mark.parametrize("name", COMMANDS)
def test_they_open_and_take_a_new_metric(name):
    generations = sum(run.committed() for run in Run.find(name))
    before = analysis.load(name)
    assert cli.main(["score", f"out={name}", "metrics=[distinct_1]"]) == 0
    after = analysis.load(name)
    assert len(before) == generations == after.distinct_1.notna().sum()
    assert after[before.columns].equals(before)
    for run in Run.find(name):
        run.verify()


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_their_commands_resume_them(name, capsys):
    before, instruments = stored_files(name), Run.find(name)[0].info.instruments
    assert repeat(name, "generations=4") == 0
    assert_goes_on_as_the_release_would(name, before, instruments)
    assert capsys.readouterr().out.count("earlier release's defaults") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE)
def test_their_folders_resume_them_from_anywhere(name, monkeypatch, tmp_path):
    [run] = Run.find(name)
    before, folder, study = stored_files(name), run.folder.absolute(), Path.cwd()
    monkeypatch.chdir(tmp_path)
    assert cli.main(["run", f"resume={folder}", "generations=4", JUDGE]) == 0
    monkeypatch.chdir(study)
    assert_goes_on_as_the_release_would(name, before, run.info.instruments)
    assert Run(folder).config["model"] == run.config["model"]


@pytest.mark.slow
def test_a_cluster_keeps_its_profile_and_its_sequence_of_models():
    [run] = Run.find("cluster")
    assert repeat("cluster", "generations=4") == 0
    assert Run(run.folder).info.corpus.cluster == run.info.corpus.cluster
    assert [run.meta(t)["model"] == "./model" for t in range(4)] == [False, True, True, False]


@pytest.mark.slow
def test_paid_answers_are_not_asked_for_again(judge):
    [run] = Run.find("judged")
    values = [run.values(t) for t in (HELD_OUT, 0, 1)]
    shutil.rmtree(run.folder / "scores")
    judge.posts.clear()
    assert cli.main(["score", "out=judged", JUDGE]) == 0
    assert [run.values(t) for t in (HELD_OUT, 0, 1)] == values
    assert judge.posts == []


@pytest.mark.slow
def test_the_probes_go_on_with_the_same_questions():
    [run] = Run.find("probes")
    assert repeat("probes", "generations=3") == 0
    assert Run(run.folder).info.probes == run.info.probes
    assert analysis.load("probes").competitive_feeding.notna().sum() == 3


@pytest.mark.slow
def test_a_sweep_that_was_only_queued_and_is_widened_keeps_its_defaults():
    for run in Run.find("sweep"):
        shutil.rmtree(run.folder)
    assert repeat("sweep", "seed=1,2", "ratio=1", "generations=1") == 0
    assert [run.config["dataset"]["template"] for run in Run.find("sweep")] == ["plain", "plain"]


def test_a_past_default_model_that_cannot_be_fetched_still_keeps_its_run(monkeypatch):
    """The first release's model=paper has a gated Llama. Today's has none, so today's chain would start."""

    def under(version):
        sizes = ["train_size=8", "eval_size=6", "dataset.path=posts.txt", "out=gated"]
        return {"only": config_of("scale=laptop", "model=paper", *sizes, f"defaults_version={version}")}

    def no_progress(*arguments):
        pass

    past = under(1)["only"]
    [run] = Run.find("senators")
    folder = shutil.copytree(run.folder, "gated/posts-r0.5-s0-0123456789")
    info = json.loads((run.folder / "run.json").read_text())
    digest = CorpusLoader(past, no_progress).corpus(None).digest
    info |= {"config": past.as_dict(), "identity": identity(past, past.base_models, digest)}
    Path(folder, "run.json").write_text(json.dumps(info))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("A model was fetched."))
    assert with_original_defaults(under(2), under, no_progress) == under(1)


@pytest.mark.slow
def test_a_moved_corpus_and_model_still_find_their_run():
    Path("senators.jsonl").rename("moved.jsonl")
    Path("model").rename("moved")
    assert repeat("senators", "dataset.path=moved.jsonl", "model.names=[./moved]", "generations=3") == 0
    assert [run.committed() for run in Run.find("senators")] == [3]


def test_a_changed_corpus_is_refused_and_not_begun_again(capsys):
    assert repeat("senators") == 0  # The run learns where its corpus is on this machine.
    Path("senators.jsonl").write_text("".join(Path("senators.jsonl").read_text().splitlines(True)[:-2]))
    capsys.readouterr()
    assert_refused(repeat("senators"), capsys.readouterr().err, "has changed since")


@pytest.mark.slow
@pytest.mark.parametrize("other", ["seed=1", "dataset.path=other.jsonl", "defaults_version=2", "out=elsewhere"])
def test_any_other_chain_gets_todays_defaults(other, capsys):
    Path("other.jsonl").write_text("".join(Path("senators.jsonl").read_text().splitlines(True)[:-2]))
    assert repeat("senators", other, "generations=1") == 0
    assert "earlier release" not in capsys.readouterr().out
    [new] = [run for run in map(Run, Path().glob("[se]*/senator*")) if run.name not in COMMANDS["senators"]["runs"]]
    dataset = new.config["dataset"]
    assert [dataset[key] for key in ("template", "instruction", "min_tokens")] == [
        "paper",
        "Generate a twitter post.",
        11,
    ]


@pytest.mark.slow
def test_tables_tell_old_chains_from_new_only_where_they_differ():
    assert repeat("senators", "seed=1", "generations=2") == 0
    assert list(analysis.load("senators").groupby("seed")["dataset.template"].first()) == ["plain", "paper"]
    columns = analysis.load("probes").columns
    assert repeat("probes", "seed=1") == 0
    cleaning = [f"dataset.clean.{rule}" for rule in ("markup", "escapes", "nested_entities", "bare_links")]
    added = {*cleaning, "sampling.model_eos", "sampling.whole_characters", "dtype"}
    assert set(analysis.load("probes").columns) - set(columns) == added | {"train_posts_distinct"}  # Of meta.json.


@pytest.mark.slow
def test_a_later_instrument_stays_when_the_command_is_repeated():
    assert cli.main(["score", "out=cluster", "instruments.gaussian_aic=shared_umap"]) == 0
    assert repeat("cluster") == 0
    assert Run.find("cluster")[0].info.instruments["gaussian_aic"]["name"] == "shared_umap"
