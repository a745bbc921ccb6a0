"""The baseline of the speed benchmarks: transformers' Trainer with PEFT, `generate`, and sacrebleu for each post.

This is the code that a researcher would usually write. It takes its settings and human posts from Driftchain, and none
of Driftchain's model code. It takes dtype=mixed to mean bfloat16 autocast. Run as a module, it runs a whole chain.
"""

import random
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from sacrebleu.metrics import BLEU
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments

from benchmarks.case import Case, Result, peak_bytes
from chain.config import Config
from driftchain.common.hub import fetch

# The sampling keys that `generate` knows by the same names.
GENERATE_KEYS = {"temperature", "min_p", "max_new_tokens", "top_k", "top_p", "repetition_penalty"}


def load(name: str, config: Config) -> tuple[Any, Any]:
    """Return a model on the config's device, and its tokenizer."""
    folder = fetch(name).folder
    dtype = torch.bfloat16 if config.dtype == "bfloat16" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(config.device)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


def prompt_of(tokenizer: Any, config: Config) -> list[int]:
    """Return the tokens that every post follows."""
    return list(tokenizer(config.dataset.prompt).input_ids)


def fit(
    model: Any, tokenizer: Any, texts: list[str], case: Case, seed: int, callbacks: Sequence[Any] = ()
) -> tuple[Any, int]:
    """Return the fine-tuned and merged model, and how many tokens had a label. `callbacks` go to Trainer."""
    config = case.config
    prompt = prompt_of(tokenizer, config)
    rows = []
    for tokens in tokenizer(texts, add_special_tokens=False).input_ids:
        post = [*tokens, tokenizer.eos_token_id][: config.train.max_tokens - len(prompt)]
        rows.append({"input_ids": prompt + post, "labels": [-100] * len(prompt) + post})
    torch.manual_seed(seed)
    lora = LoraConfig(
        r=config.lora.rank,
        lora_alpha=config.lora.alpha,
        lora_dropout=config.lora.dropout,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    model = get_peft_model(model, lora)
    arguments = TrainingArguments(
        str(case.scratch / "trainer"),
        per_device_train_batch_size=config.train.batch_size,
        num_train_epochs=config.train.epochs,
        learning_rate=config.train.lr,
        warmup_steps=config.train.warmup_steps,
        weight_decay=config.train.weight_decay,
        max_grad_norm=config.train.max_grad_norm,
        train_sampling_strategy="group_by_length",
        bf16=config.dtype in ("bfloat16", "mixed"),
        use_cpu=config.device == "cpu",
        seed=seed,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), train_dataset=rows, callbacks=list(callbacks)).train()
    # Autocast would convert a frozen weight again for every token that `generate` samples.
    merged = model.merge_and_unload().eval().requires_grad_(True)
    return merged, sum(len(row["labels"]) - len(prompt) for row in rows)


def generate(model: Any, tokenizer: Any, config: Config, count: int, batch: int) -> tuple[list[str], Result]:
    """Return `count` posts, and the number of their tokens without padding (`work`) and with it (`computed`)."""
    prompt = prompt_of(tokenizer, config)
    eos_id = tokenizer.eos_token_id
    texts = []
    kept = computed = 0
    for first in range(0, count, batch):
        rows = torch.tensor([prompt] * min(batch, count - first), device=model.device)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=config.dtype == "mixed"):
            output = model.generate(
                rows,
                attention_mask=torch.ones_like(rows),
                do_sample=True,
                pad_token_id=eos_id,
                eos_token_id=eos_id,
                **{"top_k": 0, "top_p": 1.0, **config.sampling.model_dump(include=GENERATE_KEYS, exclude_none=True)},
            )[:, len(prompt) :]
        texts += tokenizer.batch_decode(output, skip_special_tokens=True)
        kept += sum(row.index(eos_id) + 1 if eos_id in row else len(row) for row in output.tolist())
        computed += output.numel()
    return texts, {"work": kept, "computed": computed}


def lexical_diversity(texts: Sequence[str]) -> float:
    """Return 1 minus Self-BLEU, scoring each text against all the others."""
    bleu = BLEU(effective_order=True)
    scores = [bleu.sentence_score(text, [*texts[:i], *texts[i + 1 :]]).score for i, text in enumerate(texts)]
    return 1 - fmean(scores) / 100


def train(case: Case, repeat: int) -> Result:
    """Time the training of generation 0."""
    texts = case.first_training_set()
    model, tokenizer = load(case.config.model.names[0], case.config)
    started = time.perf_counter()
    _, tokens = fit(model, tokenizer, texts, case, repeat)
    return {"seconds": time.perf_counter() - started, "work": tokens, "peak_bytes": peak_bytes()}


@cache
def _load_fine_tuned(case: Case) -> tuple[Any, Any]:
    return load(str(case.fine_tuned_folder), case.config)


def decode(case: Case, repeat: int, batch: int) -> Result:
    """Time the generation of `train_size` posts with the fine-tuned model, `batch` at a time."""
    config = case.config
    model, tokenizer = _load_fine_tuned(case)
    torch.manual_seed(repeat)
    started = time.perf_counter()
    _, counts = generate(model, tokenizer, config, config.train_size, batch)
    return {"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes(), **counts}


def chain(case: Case, batch: int) -> None:
    """Run a whole chain, and print each generation's lexical diversity."""
    config = case.config
    human_pool = case.pool()
    rng = random.Random(config.seed)
    training = case.first_training_set()
    pool = []
    for generation in range(config.generations):
        model, tokenizer = load(config.model.names[0], config)
        model, _ = fit(model, tokenizer, training, case, rng.getrandbits(31))
        texts, counts = generate(model, tokenizer, config, human_pool.sizes.generated, batch)
        del model
        print(
            f"generation {generation}: lexical diversity {lexical_diversity(texts[: config.eval_size]):.3f}, {counts}"
        )
        pool += [post.text for post in human_pool.new_posts(generation, texts) if post.in_pool]
        training = rng.sample(pool, config.train_size)


if __name__ == "__main__":
    scratch, batch_size, *settings = sys.argv[1:]
    chain(Case(tuple(settings), Path(scratch)), int(batch_size))
