"""The measurements that need PyTorch. Each public function is a job for the worker process, and yields its results."""

import gc
import logging
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from benchmarks import usual
from benchmarks.case import Case
from benchmarks.gpu_check import models
from benchmarks.gpu_check.plan import Plan
from benchmarks.gpu_check.results import Row
from benchmarks.gpu_check.timing import OutOfTime, StageTimer, Stopwatch
from chain.learners.base_model import BaseModel
from chain.learners.lora import LoraLearner
from driftchain.common import devices, nvidia, seeds
from driftchain.common.hub import Checkpoint
from driftchain.lm import decode_cuda, loss, memory
from driftchain.lm.model import Network, is_bfloat16_gpu
from metrics import MetricsError

LIBRARIES = ("torch", "transformers", "peft", "accelerate")


def machine(plan: Plan) -> Iterator[dict[str, Any]]:
    """Yield one description of the machine. If the check cannot run here, its only key is `problem`."""
    description: dict[str, Any] = {"Python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}
    if plan.device == "cpu":
        yield {"device": "CPU", **description}
        return
    try:
        has_gpu = devices.has_gpu()
    except MetricsError as error:
        yield {"problem": str(error).replace(devices.USE_THE_CPU, "To try the check on the CPU, add --tiny.")}
        return
    if not has_gpu:
        hidden = ", since CUDA_VISIBLE_DEVICES hides them" if devices.gpus_are_hidden() else ""
        yield {"problem": f"PyTorch sees no GPU{hidden}. Run this on a GPU host, or add --tiny to try it on the CPU."}
        return
    card = torch.cuda.get_device_properties(0)
    description["CUDA"] = torch.version.cuda
    with suppress(nvidia.DriverError, IndexError):
        description["driver"] = nvidia.cards()[0].driver
    yield {"device": f"{card.name} ({card.total_memory / 1e9:.0f} GB)", **description}


def ours(plan: Plan, name: str, deadline: float) -> Iterator[Row]:
    """Run the self-check and one generation through LoraLearner, as a chain does."""
    logging.basicConfig(format="%(message)s")  # The learner says why it falls back.
    device = torch.device(plan.device)
    config = _case(plan, Path()).config
    model, tokenizer, texts = _build(plan, name)
    timer = StageTimer(plan.posts)
    with tempfile.TemporaryDirectory() as folder:
        # The weights go straight into the learner's model cache. Only its check of memory reads the folder.
        model.config.save_pretrained(folder)
        checkpoint = Checkpoint(name, Path(folder), commit=None, identity=name)
        loaded = {(checkpoint, config.dtype, device): (Network(model), tokenizer)}
        learner = LoraLearner([checkpoint], config, plan.device, timer, loaded)
        _reset_peak(device)
        [base] = learner.load()
    yield _self_check_row(name, base, device)

    with ExitStack() as stack:
        _reset_peak(device)
        now = time.monotonic()
        timer.start("training", now + 0.6 * (deadline - now), posts_per_unit=config.train.batch_size)
        try:
            fine_tuned = stack.enter_context(learner.fit(texts, 0))
        except OutOfTime:
            fine_tuned = None
        row = _timed_row(name, "training", timer.stopwatch, device)
        details = dict(fine_tuned.metadata) if fine_tuned else {}
        yield replace(row, path=_training_path(base), problem=_fallbacks(base), details=details)

        if fine_tuned is None:  # Generating takes the same time after one training step as after all of them.
            fine_tuned = stack.enter_context(learner.fit(texts[: config.train.batch_size], 0))
        _reset_peak(device)
        rows = memory.rows_to_decode(base.network, len(base.encoders[None].prompt) + plan.post_tokens)
        post_seeds = [seeds.derive(0, "gpu-check", index) for index in range(plan.posts)]
        timer.start("writing", deadline, mark_every=rows)
        lengths: set[int] = set()
        with suppress(OutOfTime):
            lengths = {sample.tokens for sample in fine_tuned.generate(post_seeds)}
        row = _timed_row(name, "writing", timer.stopwatch, device)
        problem = _fallbacks(base)
        if lengths - {plan.post_tokens}:
            problem = f"a post has {min(lengths)} tokens, and every post should have {plan.post_tokens}"
        yield replace(row, path=_decoding_path(base, min(rows, plan.posts)), problem=problem)


def rivals(plan: Plan, name: str, deadline: float) -> Iterator[Row]:
    """Time Trainer with PEFT, then `generate` on the merged model, each on a part of the work that `ours` does."""
    device = torch.device(plan.device)
    model, tokenizer, texts = _build(plan, name)
    dtype = str(model.dtype).removeprefix("torch.")
    with tempfile.TemporaryDirectory() as scratch:
        case = _case(plan, Path(scratch))
        config = case.config
        _reset_peak(device)
        stopwatch = Stopwatch(plan.posts)
        halfway = (time.monotonic() + deadline) / 2

        class StopEarly(TrainerCallback):  # type: ignore[misc]
            """Times each of Trainer's steps, and stops it after enough of them."""

            def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
                _wait_for(device)
                stopwatch.mark(state.global_step * config.train.batch_size)
                is_late = time.monotonic() > halfway and state.global_step >= 2  # The first step is slow.
                if is_late or state.global_step >= plan.rival_steps:
                    control.should_training_stop = True

        model, _ = usual.fit(model, tokenizer, texts, case, seed=0, callbacks=[StopEarly()])
    yield replace(_timed_row(name, "training", stopwatch, device), side="Trainer", path=f"{dtype}, PEFT")

    _reset_peak(device)
    # `generate` gets the same batch size as our loop. That is much faster for it than the usual few dozen rows.
    rows = memory.rows_to_decode(Network(model), len(usual.prompt_of(tokenizer, config)) + plan.post_tokens)
    stopwatch = Stopwatch(plan.posts)
    tokens = 0
    for _ in range(plan.rival_batches):
        count = min(rows, plan.posts - stopwatch.done)
        tokens += int(usual.generate(model, tokenizer, config, count, rows)[1]["work"])
        stopwatch.mark(stopwatch.done + count)
        if stopwatch.done == plan.posts or time.monotonic() > deadline:
            break
    problem = (
        None if tokens == stopwatch.done * plan.post_tokens else f"{stopwatch.done} posts have only {tokens} tokens"
    )
    path = f"{dtype}, {min(rows, plan.posts)} rows"
    yield replace(_timed_row(name, "writing", stopwatch, device), side="generate", path=path, problem=problem)


def _dtype_name(plan: Plan) -> str:
    """Return bfloat16, except on a card from before Ampere. Such a card only emulates it, so chains use float32."""
    return "bfloat16" if plan.device == "cpu" or is_bfloat16_gpu(torch.device(plan.device)) else "float32"


def _case(plan: Plan, scratch: Path) -> Case:
    """Return the settings of the paper's chain, with this plan's device and post length."""
    settings = (
        "scale=paper",
        "dataset=100M_tweets",  # This gives the prompt. No posts are read.
        f"device={plan.device}",
        f"dtype={_dtype_name(plan)}",
        f"sampling.max_new_tokens={plan.post_tokens}",
    )
    return Case(settings, scratch)


def _build(plan: Plan, name: str) -> tuple[Any, Any, list[str]]:
    """Return a model of this shape, its tokenizer, and the posts to train on."""
    shape = plan.shapes[name]
    device = torch.device(plan.device)
    _reset_peak(device)  # This also frees the previous job's model.
    model = models.make_model(shape, getattr(torch, _dtype_name(plan)), device)
    size = shape["vocab_size"]
    return model, models.make_tokenizer(size), models.make_posts(plan.posts, plan.post_tokens, size)


def _self_check_row(name: str, base: BaseModel, device: torch.device) -> Row:
    check = base.engine.self_check
    if check is None:
        return Row(name, "self-check", problem="the model has no fast path")
    differences = check.differences.items()
    return Row(
        name,
        "self-check",
        seconds=check.seconds,
        peak_bytes=_peak_bytes(device),
        path=", ".join(f"{quantity} {difference.value:.1g}" for quantity, difference in differences),
        problem=_fallbacks(base),
        details={quantity: {"error": value, "limit": limit} for quantity, (value, limit) in differences},
    )


def _timed_row(name: str, stage: str, stopwatch: Stopwatch, device: torch.device) -> Row:
    _wait_for(device)
    seconds = stopwatch.seconds()
    return Row(
        name, stage, seconds=seconds, posts=stopwatch.total, posts_timed=stopwatch.done, peak_bytes=_peak_bytes(device)
    )


def _fallbacks(base: BaseModel) -> str | None:
    return "; ".join(base.engine.fallbacks) or None


def _training_path(base: BaseModel) -> str:
    if not base.engine.fast:
        return f"{base.metadata['dtype']}, reference path"
    attention = "varlen_attn" if loss.uses_varlen_attn(base.network) else "padded attention"
    return f"{base.metadata['dtype']}, fast path, {attention}"


def _decoding_path(base: BaseModel, rows: int) -> str:
    if not base.engine.fast:
        return f"{base.metadata['dtype']}, reference path"
    has_graphs = decode_cuda.is_used_on(base.network.device) and base.engine.graphs
    return f"{base.metadata['dtype']}, fast path, {'CUDA graphs' if has_graphs else 'no graphs'}, {rows} rows"


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def _reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        gc.collect()
        torch.cuda.synchronize()  # This also starts CUDA, without which there are no statistics to reset.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _peak_bytes(device: torch.device) -> int | None:
    """Return the peak of reserved memory. Unlike allocated memory, that includes the pools of CUDA graphs."""
    return torch.cuda.max_memory_reserved() if device.type == "cuda" else None
