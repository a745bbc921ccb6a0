"""The chains of a sweep share generation 0, and store what each would have stored alone."""

import pytest
from pandas.testing import assert_frame_equal

import analysis
from chain import launch
from chain.display import Display
from chain.learners.lora import LoraLearner
from chain.scoring.metric import MetricScorer
from chain.store import Run
from driftchain.common.terminal import Terminal
from tests.support import config_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_slurm")]
RATIOS = (0, 0.75, 1)


def results(out):
    table = analysis.load(out).set_index(["ratio", "seed", "generation"]).sort_index()
    return table[["lexical_diversity", "length", "bits_per_byte", "train_loss", "cut_posts", "empty_draws"]]


def test_a_sweep_trains_generation_0_once_for_each_seed(small_chain, run, verb, out, tmp_path):
    assert (
        verb("sweep", *small_chain, "generations=2", "ratio=0,0.75,1", "seed=0,1", "site.workers=1", f"out={out}")[0]
        == 0
    )
    for ratio in RATIOS:
        for seed in (0, 1):
            run("generations=2", f"ratio={ratio}", f"seed={seed}", f"out={tmp_path / 'alone'}")
    assert_frame_equal(results(out), results(tmp_path / "alone"))
    for chain in Run.find(out):
        assert chain.history(2) == Run(tmp_path / "alone" / chain.name).history(2)
        assert [chain.meta(generation).get("shared") for generation in (0, 1)] == [chain.info.ratio < 1 or None, None]


@pytest.fixture
def in_sweep(small_chain, out, tmp_path, monkeypatch):
    """Return a function that runs generation 0 as a sweep's worker does. It returns what had to be computed."""
    calls = []
    for owner, name in ((LoraLearner, "fit"), (LoraLearner, "base_losses"), (MetricScorer, "measure")):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, usual=usual, name=name: calls.append(name) or usual(*args))

    def in_sweep(*settings):
        def start(folder, planned=None):
            config = config_of(
                *small_chain, "generations=1", "metrics=[lexical_diversity,bits_per_byte]", *settings, f"out={folder}"
            )
            return launch.launch(config, Display(config, Terminal()), planned=planned)[0]

        alone = start(tmp_path / "alone")
        calls.clear()
        shared = start(out, planned=out / alone.name)
        assert (shared.history(1), shared.values(0), shared.values(-1)) == (
            alone.history(1),
            alone.values(0),
            alone.values(-1),
        )
        return set(calls)

    return in_sweep


def test_only_what_is_missing_is_computed(in_sweep, out):
    everything = {"fit", "base_losses", "measure"}
    assert in_sweep("ratio=0") == everything
    assert in_sweep("ratio=0.25", "regime=replace") == set()
    assert in_sweep("ratio=1") == {"fit"}  # It needs more posts than the others have left.
    assert in_sweep("ratio=0.5", "save_adapters=true") == {"fit", "base_losses"}
    assert in_sweep("ratio=0", "train.lr=0.02") == everything
    assert in_sweep("ratio=0", "sampling.temperature=1") == everything
    assert in_sweep("ratio=0.125", "score.cache=false") == {"measure"}

    [file] = (out / "sweeps" / "shared").iterdir()
    file.write_text(file.read_text().replace("0", "1"))
    assert in_sweep("ratio=0.75") == everything
