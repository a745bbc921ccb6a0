"""Log-likelihoods against one forward pass a request, and against lm-evaluation-harness."""

import random

import numpy as np
import pytest
import torch

from benchmarks.probes import harness, ours
from driftchain.lm import loglikelihood
from driftchain.lm.loglikelihood import Request
from driftchain.lm.model import Network
from metrics import probes
from tests.metrics.probes.made_up import saved, social_rows, tomi_rows
from tests.support import DEVICES, FAMILIES, learner_of


def requests():
    """Return requests that branch at every depth. Some are prefixes or copies of others."""
    draw = random.Random(0)
    rows = [(9, 8, 7) * draw.randrange(3) + tuple(draw.choices([1, 2, 3], k=draw.randrange(2, 8))) for _ in range(80)]
    return [Request(row, draw.randrange(len(row))) for row in rows]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_both_paths_equal_a_forward_pass_for_each_request(family, device, small_model, monkeypatch):
    monkeypatch.setattr(loglikelihood, "TOKENS_PER_PASS", {device: 11})
    monkeypatch.setattr(loglikelihood, "QUERIES_PER_GROUP", {device: 3})
    [base] = learner_of(small_model(family)).load()
    base.network.model.to(device)
    expected = {}
    for index, (tokens, labels) in enumerate(requests()):
        each = base.network.model(torch.tensor([tokens], device=device)).logits[0].log_softmax(-1)
        expected[index] = sum(each[at - 1, tokens[at]].item() for at in range(len(tokens) - labels, len(tokens)))
    for loop in (loglikelihood.fast_path, loglikelihood.reference_path):
        assert dict(loop(base.network, requests())) == pytest.approx(expected, abs=1e-4)


def test_each_prefix_is_computed_once(small_model, monkeypatch):
    counts = []
    hidden_states = Network.hidden_states

    def counting(network, tokens, *arguments):
        counts.append(tokens.numel())
        return hidden_states(network, tokens, *arguments)

    monkeypatch.setattr(loglikelihood, "TOKENS_PER_PASS", {"cpu": 11})
    [base] = learner_of(small_model("llama")).load()  # Its self-check runs the model too, so count only from here.
    monkeypatch.setattr(Network, "hidden_states", counting)
    list(loglikelihood.fast_path(base.network, requests()))
    assert sum(counts) == len({tokens[:size] for tokens, _ in requests() for size in range(1, len(tokens))})


def test_odd_pairs(small_model):
    reader = next(learner_of(small_model("llama")).untrained())
    found = reader.loglikelihood([("The", " baker"), ("The ", "baker"), ("The", ""), ("", "The"), ("", "")])
    assert (found[0], found[2], found[3] < 0, found[4]) == (found[1], 0, True, 0)
    assert reader.loglikelihood([]) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["social_iqa", "tomi", "competitive_feeding"])
def test_a_probe_agrees_with_lm_evaluation_harness(name, small_model, tmp_path):
    """This model's context is short, so the two must also cut the longer prompts alike."""
    rows = {"social_iqa": [{**row, "label": n % 3} for n, row in enumerate(social_rows())], "tomi": tomi_rows()}.get(
        name
    )
    probe = probes.build(name, {"path": saved(tmp_path / "rows.jsonl", rows), "shots": 1} if rows else {}, 24)
    model = str(small_model("llama"))
    our_side, theirs = ours(model, probe), harness(model, probe.questions, 8)
    assert our_side.likelihoods == pytest.approx(theirs.likelihoods, abs=1e-3)
    assert 0 < our_side.accuracy == pytest.approx(theirs.accuracy)


def test_keys_are_copied_for_groups_of_short_requests_and_never_for_a_long_one():
    short_requests = np.kron(np.eye(32), np.tri(16)).astype(bool)
    shapes = [loglikelihood._groups(mask, "cpu")[1].shape for mask in (short_requests, np.tri(3000, dtype=bool))]
    assert shapes == [(16, 32), (1, 3000)]
