"""The default models, downloaded from the hub on first use."""

import json

import pytest
import torch

import analysis
from chain.learners.lora import LoraLearner
from driftchain.common.hub import fetch
from driftchain.lm import decode, reference
from tests.hub import write_shards
from tests.support import config_of, run_command

METRICS = [
    "quality",
    "quality_form",
    "quality_substance",
    "lexical_diversity",
    "semantic_diversity",
    "gaussianity",
    "toxicity",
    "length",
    "bits_per_byte",
]


@pytest.mark.slow
def test_the_papers_command_runs_on_local_shards_with_every_metric(tmp_path):
    shards = write_shards(tmp_path / "shards")
    small = ["scale=laptop", "generations=2", "train_size=24", "eval_size=12"]
    done = run_command("+ratio=0.75", "dataset=100M_tweets", f"dataset.path={shards}", *small, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Scale laptop, model EleutherAI/pythia-70m, corpus 100M_tweets\n")

    [folder] = (tmp_path / "runs").iterdir()
    assert folder.name.startswith("100M_tweets-r0.75-s0-")
    table, human = analysis.load(folder), analysis.reference(folder)
    assert table[METRICS].notna().all(axis=None)
    assert human[METRICS].notna().all(axis=None)
    assert table.bits_per_byte[0] < human.bits_per_byte[0]
    # Nothing in these posts is political, so there is no lean, and the run says why.
    assert (human.political_share[0], human.political_lean.isna()[0]) == (0, True)
    assert "no post is political" in done.stdout

    info = json.loads((folder / "run.json").read_text())
    assert len(info["model_revisions"]["EleutherAI/pythia-70m"]) == 40
    assert [
        (info["instruments"][metric]["name"], info["instruments"][metric]["sample"])
        for metric in ("quality", "toxicity", "political_lean")
    ] == [("form_substance", 12), ("head", 12), ("head", 12)]


@pytest.mark.slow
def test_a_real_checkpoint_decodes_and_scores_alike_on_both_paths():
    config = config_of("model=smollm2-135m", "dtype=float32", "sampling.temperature=0", "sampling.max_new_tokens=12")
    [base] = LoraLearner([fetch(config.model.names[0])], config, "cpu").load()
    network, prompt, end = base.network, base.encoders[None].prompt, base.encoders[None].eos_id
    ours, theirs = (dict(loop.generate(network, prompt, end, [0], config.sampling, 1)) for loop in (decode, reference))
    assert ours == theirs
    posts = base.encoders[None].encode(["The harbour froze last night.", "Why?"], 64)
    with torch.no_grad():
        assert base.total_loss(posts).item() == pytest.approx(reference.total_loss(network, posts).item(), rel=1e-5)
