"""Faults planted in the fast path are caught, and the chain continues without it."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

import analysis
from chain.learners.lora import LoraLearner
from driftchain.common.errors import ChainError
from driftchain.common.hub import fetch
from driftchain.common.progress import no_progress
from driftchain.lm import decode, decode_cuda, fused, loglikelihood, self_check
from driftchain.lm import loss as packed
from driftchain.lm.decode_cuda import SHAPE_STEP, STEPS_PER_SYNC
from driftchain.lm.kv_cache import KVCache
from tests.lm.test_sample import sampling
from tests.support import DEVICES, FAMILIES, NEEDS_GPU, config_of, learner_of, made_up_posts

GPU = [pytest.param("cuda", marks=NEEDS_GPU)]


def wrap(patch, owner, name, wrapper):
    """Replace a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


def fail_after(calls):
    """Return a wrapper that raises as a kernel does, once it has let `calls` calls through."""
    count = itertools.count()

    def wrapper(original, *arguments):
        if next(count) >= calls:
            raise RuntimeError("no kernel image is available\nfor execution on the device")
        return original(*arguments)

    return wrapper


def wrong_loss(patch):
    def cross_entropy(original, hidden, labels, *rest):
        return original(hidden, labels, *rest) + 0.5 * len(labels)

    wrap(patch, packed, "cross_entropy", cross_entropy)


def wrong_gradient(patch):
    def backward(original, *arguments):
        at_x, _, _, _, at_a, *at_others = original(*arguments)
        return at_x, None, None, None, 2 * at_a, *at_others

    wrap(patch, fused.Projections, "backward", backward)


def doubled_words(patch):
    def doubling(loop, *job):
        for index, tokens in loop(*job):
            yield index, [tokens[0], tokens[0], *tokens[2:]] if len(tokens) > 2 else tokens

    for owner, name in ((decode, "generate"), (decode_cuda, "generate_replies"), (decode, "generate_replies")):
        wrap(patch, owner, name, doubling)


def ignored_draws(patch):
    wrap(patch, decode, "sample", lambda sample, logits, rows, draws, how: sample(logits, rows, 1 - draws, how))
    wrap(patch, decode_cuda, "sample_dense", lambda sample, logits, draws, how: sample(logits, 1 - draws, how))


def wrong_position(patch):
    def hidden(original, network, tokens, positions, attend):
        return original(network, tokens, positions + 1 if tokens.shape[1] == 1 else positions, attend)

    wrap(patch, self_check.Network, "hidden_states", hidden)


def stale_cache(patch):
    """Only a refilled row is wrong: it still sees what its last post left."""

    def attention(query, keys, values, attn_mask=None, **options):
        if attn_mask is not None and attn_mask.is_floating_point():
            attn_mask = attn_mask.masked_fill(keys[:, :1, None].abs().sum(dim=-1) > 0, 0)
        return torch.nn.functional.scaled_dot_product_attention(query, keys, values, attn_mask, **options)

    patch.setattr("driftchain.lm.kv_cache.scaled_dot_product_attention", attention)


def nan_states(patch):
    wrap(patch, KVCache, "step", lambda step, *arguments: step(*arguments) * torch.nan)


def raising_backward(patch):
    wrap(patch, fused.Projections, "backward", fail_after(0))


def raising_step(patch):
    """On a GPU, the self-check's second call is the capture of its only graph, and there is no third call."""
    wrap(patch, KVCache, "step", fail_after(1))


FAULTS = {
    wrong_loss: "loss off by",
    wrong_gradient: "gradient off by",
    doubled_words: "off by",
    ignored_draws: "tokens off by",
    wrong_position: "logits off by",
    stale_cache: "logits off by",
    nan_states: "NaN",
    raising_backward: "RuntimeError: no kernel image",
    raising_step: "RuntimeError: no kernel image",
}


def metas(out):
    return [json.loads(path.read_text()) for path in sorted(out.glob("*/gen_*/meta.json"))]


def posts(out):
    [folder] = out.iterdir()
    return analysis.posts(folder)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_healthy_model_passes_and_nothing_is_disturbed(family, dtype, device, small_model):
    learner = learner_of(small_model(family), f"dtype={dtype}", "lora.dropout=0.1", device=device)

    def random_states():
        on_gpu = torch.cuda.get_rng_state().tolist() if device == "cuda" else None
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), on_gpu

    before = random_states()
    [base] = learner.load()
    assert random_states() == before
    assert base.engine.self_check.passed, base.engine.self_check.summary
    assert base.engine.self_check.differences.keys() == {"loss", "gradient", "logits", "tokens"}
    assert base.engine.self_check.summary.startswith("passed in ")
    assert base.engine.metadata == {"engine": "tuned", "self_check": "passed"}
    [unchecked] = learner_of(small_model(family), f"dtype={dtype}", "engine=plain").load()
    assert unchecked.engine.self_check is None
    weights = [each.network.model.state_dict() for each in (base, unchecked)]
    torch.testing.assert_close(*weights, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_caught(fault, dtype, device, small_model, monkeypatch):
    fault(monkeypatch)
    [base] = learner_of(small_model("llama"), f"dtype={dtype}", device=device).load()
    assert not base.engine.fast, base.engine.self_check.summary
    assert FAULTS[fault] in base.engine.self_check.summary


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stale_row_is_caught_whichever_tokens_the_model_prefers(family, small_model, monkeypatch):
    stale_cache(monkeypatch)
    [base] = learner_of(small_model(family)).load()
    assert "logits off by" in base.engine.self_check.summary


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_each_fault_is_caught_with_the_sizes_and_graphs_of_a_gpu(fault, small_model, graphs, monkeypatch):
    monkeypatch.setitem(self_check.SIZES, "cpu", self_check.SIZES["cuda"])
    monkeypatch.setattr(decode_cuda, "SHAPE_STEP", SHAPE_STEP)
    monkeypatch.setattr(decode_cuda, "STEPS_PER_SYNC", STEPS_PER_SYNC)
    if fault:
        fault(monkeypatch)
    [base] = learner_of(small_model("llama"), "dtype=bfloat16").load()
    assert FAULTS.get(fault, "passed in") in base.engine.self_check.summary


def test_the_fused_lora_layer_is_checked_even_for_a_chain_with_dropout(small_model, monkeypatch):
    """A worker reuses the result for its next chain, which may have no dropout and so run that layer."""
    wrong_gradient(monkeypatch)
    [base] = learner_of(small_model("llama"), "lora.dropout=0.1").load()
    assert "gradient off by" in base.engine.self_check.summary


@pytest.mark.slow
@pytest.mark.parametrize("fault", [wrong_loss, wrong_gradient, doubled_words, raising_step])
def test_a_chain_with_a_fault_finishes_on_the_reference_path(fault, run, out, tmp_path, monkeypatch):
    fault(monkeypatch)
    status, printed, errors = run("generations=2")
    assert status == 0
    [note] = [line for line in (printed + errors).splitlines() if "self-check" in line]
    assert "reference path" in note
    assert [(meta["engine"], meta["self_check"]) for meta in metas(out)] == [("plain", "failed")] * 2
    assert all(FAULTS[fault] in meta["fallback"] for meta in metas(out))
    run("generations=2", "engine=plain", f"out={tmp_path / 'reference'}")
    assert_frame_equal(posts(out), posts(tmp_path / "reference"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "owner", "name", "calls"),
    [("training", fused.Projections, "backward", 12), ("decoding", KVCache, "step", 15)],
)
def test_a_kernel_that_fails_in_mid_run_costs_no_generation(stage, owner, name, calls, run, out, tmp_path, monkeypatch):
    run("generations=2", f"out={tmp_path / 'healthy'}")
    fit, generations = LoraLearner.fit, itertools.count()

    def fit_then_fail(*arguments):
        if next(generations) == 1:
            wrap(monkeypatch, owner, name, fail_after(calls))
        return fit(*arguments)

    monkeypatch.setattr(LoraLearner, "fit", fit_then_fail)
    status, printed, errors = run("generations=2")
    assert (status, (printed + errors).count(f"failed in {stage}")) == (0, 1)
    first, second = metas(out)
    assert (first["engine"], first["self_check"], "fallback" in first) == ("tuned", "passed", False)
    assert (second["engine"], second["self_check"]) == ("plain", "passed")
    assert second["fallback"] == f"the fast path failed in {stage} (RuntimeError: no kernel image is available)"
    # Half a step's gradient is not counted twice, and no post is lost or written twice.
    assert second["bits_per_byte"] == pytest.approx(metas(tmp_path / "healthy")[1]["bits_per_byte"], rel=1e-5)
    assert_frame_equal(posts(out), posts(tmp_path / "healthy"))


def test_the_held_out_loss_falls_back_too(small_model, monkeypatch):
    with learner_of(small_model("llama")).fit(made_up_posts(8), 0) as model:
        expected = model.bits_per_byte(made_up_posts(5))
        wrap(monkeypatch, packed, "total_loss", fail_after(0))
        assert model.bits_per_byte(made_up_posts(5)) == pytest.approx(expected, rel=1e-5)
        assert "failed in the held-out loss" in model.metadata["fallback"]


@pytest.mark.slow
def test_with_several_models_each_is_recorded(run, out, small_model, monkeypatch):
    wrap(monkeypatch, fused.RmsNorm, "backward", fail_after(0))  # GPT-2 has no such layer.
    names = f"model.names=[{small_model('llama')},{small_model('gpt2')}]"
    assert run(names, "models_per_generation=4", "generations=1")[0] == 0
    [meta] = metas(out)
    assert (meta["engine"], meta["self_check"]) == ("plain+tuned", "failed+passed")
    assert all(("fallback" in member) == ("llama" in member["model"]) for member in meta["members"])


def test_a_kept_model_is_checked_once_and_every_chain_reports_the_result(small_model, monkeypatch, caplog):
    loaded = {}
    checkpoints = [fetch(str(small_model("llama")))]
    with monkeypatch.context() as patch:
        wrong_loss(patch)
        [first] = LoraLearner(checkpoints, config_of(), "cpu", no_progress, loaded).load()
    [second] = LoraLearner(checkpoints, config_of("seed=1"), "cpu", no_progress, loaded).load()
    assert second.engine.self_check is first.engine.self_check
    assert not second.engine.fast
    assert caplog.text.count("failed its self-check") == 2


def test_a_broken_model_is_not_blamed_on_the_fast_path(small_model):
    [base] = learner_of(small_model("llama"), "engine=plain").load()
    base.network.head.fill_(torch.nan)
    base.engine.fast = True
    with pytest.raises(ChainError, match="NaN or infinite on plain text"):
        base.check()


def test_the_check_goes_through_the_replay_of_graphs(small_model, graphs, monkeypatch):
    assert learner_of(small_model("llama")).load()[0].engine.fast
    assert graphs.replays > 3

    def replay_without_attention(graph):
        graph.calls = [call for call in graph.calls if "attention" not in str(call[0])]
        replay(graph)

    replay = graphs.replay
    monkeypatch.setattr(graphs, "replay", replay_without_attention)
    assert "logits off by" in learner_of(small_model("llama")).load()[0].engine.self_check.summary


@pytest.mark.slow
@pytest.mark.parametrize(("captures", "recorded"), [(0, "in the self-check"), (3, "later")])
def test_a_chain_whose_capture_fails_writes_without_graphs(captures, recorded, run, out, tmp_path, graphs, monkeypatch):
    wrap(monkeypatch, torch.cuda, "CUDAGraph", fail_after(captures))
    status, printed, errors = run("generations=1")
    assert (status, (printed + errors).count("could not be captured")) == (0, 1)
    [meta] = metas(out)
    assert (meta["engine"], meta["self_check"]) == ("tuned", "passed")
    assert meta["fallback"] == "a CUDA graph could not be captured (no kernel image is available)"
    assert (graphs.replays > 0) == (recorded == "later")
    run("generations=1", "engine=plain", f"out={tmp_path / 'reference'}")
    assert_frame_equal(posts(out), posts(tmp_path / "reference"))


@pytest.mark.parametrize("device", GPU)
def test_a_gpu_goes_on_working_after_a_capture_really_fails(device, small_model, monkeypatch):
    # Reading a value is an error during a capture, and at no other time.
    wrap(
        monkeypatch,
        decode_cuda.Batch,
        "step",
        lambda step, batch, *shape: (step(batch, *shape), batch.all_finite.item()),
    )
    learner = learner_of(small_model("llama"), "lora.dropout=0.1", device=device)  # Dropout needs CUDA's generator.
    with learner.fit(made_up_posts(16), 0) as model:
        assert len(model.generate(range(9))) == 9
        assert (model.metadata["engine"], model.metadata["self_check"]) == ("tuned", "passed")
        assert "could not be captured" in model.metadata["fallback"]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_token_in_bfloat16_is_one_that_transformers_could_choose(family, device, small_model, monkeypatch):
    """With the paper's sampler and rows that are refilled and moved. It shares no code with the self-check."""
    monkeypatch.setattr(decode_cuda, "SHAPE_STEP", 8)
    learner = learner_of(small_model(family), "dtype=bfloat16", "train.epochs=4", device=device)
    with learner.fit(made_up_posts(24), 0) as model:
        network, prompt = model.base.network, model.base.encoders[None].prompt
        for settings, allowed_gap in ((sampling(0, cap=24), 0), (sampling(1.5, 0.2, cap=24), -1.5 * np.log(0.2))):
            written = dict(decode_cuda.generate(network, prompt, 0, range(40), settings, rows=16))
            assert sorted(written) == list(range(40))
            for tokens in set(map(tuple, written.values())):
                row = torch.tensor([[*prompt, *tokens]], device=device)
                logits = network.forward(input_ids=row).logits[0, len(prompt) - 1 : -1].float()
                gaps = logits.amax(dim=1) - logits.gather(1, row[0, len(prompt) :, None])[:, 0]
                assert gaps.max() <= allowed_gap + 0.25
        assert len(set(map(tuple, written.values()))) > 20


@pytest.mark.parametrize(("fault", "verdict"), [(doubled_words, "failed"), (stale_cache, "failed"), (None, "passed")])
def test_a_telephone_chain_falls_back(fault, verdict, run, out, tmp_path, monkeypatch):
    telephone = ["mode=telephone", "generations=2", "metrics=[length]", "sampling.max_new_tokens=6"]
    run(*telephone, "engine=plain", f"out={tmp_path / 'reference'}")
    if fault:
        fault(monkeypatch)
    else:
        wrap(monkeypatch, decode, "generate_replies", fail_after(1))  # The first call is the self-check's.
    assert run(*telephone)[0] == 0
    assert (metas(out)[1]["engine"], metas(out)[1]["self_check"]) == ("plain", verdict)
    assert_frame_equal(posts(out), posts(tmp_path / "reference"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["wrong values", "raises later"])
def test_probes_fall_back_and_leave_the_chain_on_its_path(fault, small_model, monkeypatch):
    pairs = [("The baker", " sold a boat"), ("The baker", " found it"), ("Her", " cousin")]
    with learner_of(small_model("llama")).fit(made_up_posts(8), 0) as model:
        expected = model.loglikelihood(pairs)
        assert model.base.likelihood_model.engine.self_check.passed
    if fault == "wrong values":
        wrap(
            monkeypatch,
            loglikelihood.PrefixTree,
            "score",
            lambda score, *given: [1.01 * value for value in score(*given)],
        )
    else:
        wrap(monkeypatch, loglikelihood.PrefixTree, "score", fail_after(1))
    with learner_of(small_model("llama")).fit(made_up_posts(8), 0) as model:
        assert model.loglikelihood(pairs) == pytest.approx(expected, abs=1e-4)
        assert model.metadata["engine"] == "tuned"
        assert ("self-check" if fault == "wrong values" else "failed in probing") in model.metadata["probe_fallback"]


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_cudnn_attention_is_off_in_every_loop_and_only_there(engine, small_model, monkeypatch):
    seen, attention = [], torch.nn.functional.scaled_dot_product_attention

    def watching(*arguments, **options):
        seen.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*arguments, **options)

    for module in (
        "torch.nn.functional",
        "driftchain.lm.kv_cache",
        "driftchain.lm.loss",
        "driftchain.lm.loglikelihood",
    ):
        monkeypatch.setattr(f"{module}.scaled_dot_product_attention", watching)
    with learner_of(small_model("llama"), f"engine={engine}").fit(made_up_posts(4), 0) as model:
        model.generate(range(2))
        model.bits_per_byte(made_up_posts(2))
        model.loglikelihood([("The", " baker")])
        model.confident_tokens(made_up_posts(2), [None, None], 0.5, 2)
    assert len(seen) > 10
    assert not any(seen)
    assert torch.backends.cuda.cudnn_sdp_enabled()
