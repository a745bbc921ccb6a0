"""dtype=mixed, against float32 and against sums in double precision. A CPU without bfloat16 emulates its rounding."""

import json

import numpy as np
import pytest
import torch

from chain.learners.full import FullLearner
from driftchain.common.hub import fetch
from driftchain.lm import any_model, matmul, model, precision, products
from driftchain.lm.cross_entropy import token_losses
from metrics import probes, registry, unload
from metrics.base import Context
from metrics.models import MixedInstrument
from tests.support import config_of, learner_of, made_up_posts

ALL_PARTS = "attention+mlp+head"


@pytest.fixture
def rounds(monkeypatch):
    """Let the small models round on any CPU. Their large random weights bear it less well than a real model's do."""
    for module in (precision, any_model):
        monkeypatch.setattr(module, "may_round", lambda weight: True)
    monkeypatch.setattr(precision, "MAX_LOSS_ERROR", 0.3)
    monkeypatch.setattr(precision, "MAX_GRADIENT_ERROR", 0.3)


def metas(out):
    return [json.loads(path.read_text()) for path in sorted(out.glob("*/gen_*/meta.json"))]


@pytest.mark.parametrize("has_instructions", [True, False])
@pytest.mark.parametrize("rows", [1, 8, 13])
def test_a_rounded_product_rounds_its_inputs_and_its_result_once(has_instructions, rows, monkeypatch):
    if not has_instructions:
        monkeypatch.setattr(matmul, "bfloat16_library", lambda: None)
    torch.manual_seed(0)
    layers = [(torch.randn(24, 40), torch.randn(24)), (torch.randn(40, 16).T, None)]
    product = products.Rounded.of(layers)
    inputs, gradients = torch.randn(1, rows, 40), [torch.randn(rows, 24), torch.randn(rows, 16)]

    def rounded(tensor):
        return tensor.bfloat16().double()

    for output, (weight, bias) in zip(product(inputs), layers, strict=True):
        without_bias = output if bias is None else output - bias
        assert output.is_contiguous()
        torch.testing.assert_close(without_bias, (rounded(inputs) @ rounded(weight).T).float(), rtol=2**-8, atol=1e-4)
    expected = sum(rounded(gradient) @ rounded(weight) for gradient, (weight, _) in zip(gradients, layers, strict=True))
    torch.testing.assert_close(product.input_gradient(gradients), expected.float(), rtol=2**-8, atol=1e-4)


def test_an_update_far_below_one_step_of_bfloat16_survives():
    weight = torch.full((600, 500), 1.0) + 2**-11
    [tuned], [pretrained] = (products.Rounded.of([(weight, None)], flag)(torch.eye(500)) for flag in (True, False))
    assert (pretrained.mean() - 1, tuned.double().mean() - 1) == (0, pytest.approx(2**-11, rel=0.05))


def test_a_head_whose_logits_share_a_large_offset_keeps_its_losses():
    """As in pythia-70m. Rounding such logits as they are would move them by several nats."""
    torch.manual_seed(0)
    head = torch.randn(5000, 64) * 0.3 + 16
    hidden = (torch.randn(50, 64) + 1).requires_grad_()
    labels = torch.randint(5000, (50,))
    exact = torch.nn.functional.cross_entropy(hidden.double() @ head.double().T, labels, reduction="none")
    rounded = products.RoundedHead(head, is_tuned=False)
    losses = token_losses(hidden, labels, head, rounded=rounded)
    torch.testing.assert_close(losses, exact.float(), rtol=0, atol=0.05)
    gradient, expected = (torch.autograd.grad(each.sum(), hidden)[0] for each in (losses, exact))
    assert (gradient - expected).norm() < 0.01 * expected.norm()
    with torch.no_grad():
        torch.testing.assert_close(rounded.logits(hidden), hidden @ head.T, rtol=0, atol=0.15)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", []),
        ("qwen2", ["lora.targets=[q_proj,v_proj,up_proj]"]),
        ("llama", ["lora.dropout=0.1"]),
        ("gpt2", []),
        ("gpt_neox", ["sampling.repetition_penalty=1.3"]),
    ],
)
def test_a_generation_agrees_with_float32_and_leaves_nothing_behind(family, settings, small_model, rounds):
    posts, held_out = made_up_posts(32)[:24], made_up_posts(32)[24:]
    learners = [learner_of(small_model(family), f"dtype={dtype}", *settings) for dtype in ("float32", "mixed")]
    results = []
    for learner, seed in [(learners[0], 0), (learners[1], 0), (learners[1], 1), (learners[1], 0)]:
        with learner.fit(posts, seed) as tuned:
            results.append((tuned.bits_per_byte(held_out), tuned.generate(range(6)), tuned.metadata))
    exact, mixed, other_seed, again = results
    assert (mixed[2]["dtype"], mixed[2]["bfloat16_parts"], mixed[2]["engine"]) == ("mixed", ALL_PARTS, "tuned")
    assert (exact[2]["dtype"], "bfloat16_parts" in exact[2]) == ("float32", False)
    assert exact[0] != mixed[0] == pytest.approx(exact[0], rel=0.005)
    assert other_seed[0] != mixed[0]  # No converted weight of the last generation is used again.
    assert again[:2] == mixed[:2]


def test_a_fully_tuned_model_is_converted_anew_in_each_generation(small_model, rounds):
    losses = {}
    for dtype in ("float32", "mixed"):
        config = config_of("learner=full", "sampling.max_new_tokens=8", "train.lr=0.003", f"dtype={dtype}")
        learner = FullLearner([fetch(str(small_model("gpt2")))], config, "cpu")
        losses[dtype] = [learner.base_losses(made_up_posts(8))[0].nats]
        for count in (16, 64):
            with learner.fit(made_up_posts(count), 0) as tuned:
                losses[dtype].append(tuned.loss(made_up_posts(8)).nats)
    assert losses["float32"] != losses["mixed"] == pytest.approx(losses["float32"], rel=0.005)


def test_a_part_that_cannot_bear_rounding_stays_in_float32(small_model, rounds):
    network, tokenizer = model.load("m", small_model("gpt_neox"), "mixed", torch.device("cpu"))
    for layer in network.model.base_model.layers:  # Two large terms that cancel, unless they are rounded.
        up, down = layer.mlp.dense_h_to_4h, layer.mlp.dense_4h_to_h
        up.weight[1], up.bias[1] = 3 * up.weight[0], 90
        up.bias[0] = 30
        down.weight[:, 0] = 300 * torch.randn(32, generator=torch.Generator().manual_seed(0))
        down.weight[:, 1] = -down.weight[:, 0] / 3
    assert precision.safe_parts(network, tokenizer) == ("attention", "head")


def test_a_failure_of_the_check_means_float32(small_model, rounds, monkeypatch, caplog):
    monkeypatch.setattr(matmul, "Bfloat16Linear", None)
    with learner_of(small_model("llama"), "dtype=mixed").fit(made_up_posts(8), 0) as tuned:
        assert (tuned.metadata["dtype"], tuned.metadata["engine"]) == ("float32", "tuned")
    assert "mixed precision failed its self-check" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("begins_mixed", [True, False])
def test_a_resumed_chain_keeps_its_precision_on_another_cpu(begins_mixed, run, out, tmp_path, rounds, monkeypatch):
    monkeypatch.setattr(precision, "may_round", lambda weight: begins_mixed)
    run("generations=2", f"out={tmp_path / 'whole'}")
    run("generations=1")
    monkeypatch.setattr(precision, "may_round", lambda weight: not begins_mixed)
    status, printed, errors = run("generations=2")
    assert (status, "this machine continues in" in printed + errors) == (0, False)
    expected = ("mixed", ALL_PARTS) if begins_mixed else ("float32", None)
    assert [(meta["dtype"], meta.get("bfloat16_parts")) for meta in metas(out)] == [expected] * 2
    assert [meta["posts_digest"] for meta in metas(out)] == [meta["posts_digest"] for meta in metas(tmp_path / "whole")]


def test_a_large_model_gets_no_copies(small_model, rounds, monkeypatch):
    monkeypatch.setattr(matmul, "LARGE_MODEL_BYTES", 0)
    assert learner_of(small_model("llama"), "dtype=mixed").load()[0].metadata["dtype"] == "float32"


def test_the_reference_path_is_never_mixed(small_model, rounds):
    [base] = learner_of(small_model("llama"), "dtype=mixed", "engine=plain").load()
    assert (base.metadata["dtype"], base.network.self_checks) == ("float32", {})


@pytest.mark.parametrize("instrument", ["fluency", "form_substance"])
def test_mixed_scores_are_close_and_never_reach_a_user_of_exact_ones(instrument, small_model, rounds, monkeypatch):
    monkeypatch.setattr(MixedInstrument, "is_mixed", property(lambda self: self.options.mixed))

    def scores(mixed, cache):
        options = {"model": str(small_model("llama")), "cache": cache}
        return (
            registry.build("quality", instrument, options, mixed=mixed).measure(made_up_posts(12), Context()).per_post
        )

    mixed, exact = scores(True, cache=True), scores(False, cache=False)
    assert not np.array_equal(mixed, exact)
    np.testing.assert_allclose(mixed, exact, rtol=0.1)
    np.testing.assert_array_equal(scores(False, cache=True), exact)
    unload()


@pytest.mark.parametrize(("scale", "is_rounded"), [(0.1, True), (1000, False)])
def test_a_classifier_is_rounded_only_if_its_logits_bear_it(scale, is_rounded, small_model, rounds):
    network, _ = model.load("m", small_model("llama"), "float32", torch.device("cpu"))

    def logits():
        return scale * network.model(torch.arange(9)[None]).logits

    exact = logits()
    with any_model.MixedClassifier(network.model, logits).products():
        error = (logits() - exact).abs().max() / exact.abs().max()
    assert 1e-4 < error < 0.05 if is_rounded else error < 1e-5


def test_values_are_rated_in_float32(small_model, rounds):
    probe = probes.build("values", {"personas": 3, "orders": 2, "topics": ["none"]})
    details = []
    for dtype in ("float32", "mixed"):
        [base] = learner_of(small_model("llama"), f"dtype={dtype}").load()
        details.append(probe.measure(base.likelihood_model)["detail"])
    assert (details[0], base.metadata["dtype"]) == (details[1], "mixed")
