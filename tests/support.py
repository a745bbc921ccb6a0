"""Made-up posts, small models with random weights, and ways to run the command."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from chain.config import compose
from chain.learners.lora import LoraLearner
from driftchain.common.hub import fetch

ROOT = Path(__file__).resolve().parents[1]
FAMILIES = ["llama", "qwen2", "gpt2", "gpt_neox"]
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
NEEDS_BROWSER = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
END = "<|endoftext|>"
END_OF_TURN = "<|done|>"

WHO = ["The baker", "My neighbour", "Our teacher", "A tired nurse", "The old mayor", "Her cousin", "Some student"]
DID = ["painted", "repaired", "forgot", "photographed", "borrowed", "described", "sold", "carried", "found"]
WHAT = ["a red bicycle", "the garden gate", "two wooden chairs", "an empty basket", "the town map", "a small boat"]
WHEN = ["", " today", " last winter", " before the rain came", " on the way home from the market", " again"]


def made_up_posts(count, seed=0):
    every = [f"{who} {did} {what}{when}." for who in WHO for did in DID for what in WHAT for when in WHEN]
    return random.Random(seed).sample(every, count)


def make_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(made_up_posts(500), trainer)
    # The pad token is the end token, as in many real checkpoints.
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END, pad_token=END)


def make_model(family, folder):
    """Save a two-layer model. Its weights are large enough for position and context to change its choices."""
    sizes = {"vocab_size": 400, "bos_token_id": 0, "eos_token_id": 0, "max_position_embeddings": 128}
    sizes |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
    if family != "gpt2":
        sizes["intermediate_size"] = 64
    if family in ("llama", "qwen2", "gemma2"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **sizes))
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


def make_chat_model(folder):
    """Save a Llama with a chat template, whose turns end with another token than the tokenizer's end token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(make_model("llama", folder))
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|turn|>", END_OF_TURN]})
    tokenizer.chat_template = (
        "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}<|done|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    )
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def config_of(*arguments):
    return compose.load([str(argument) for argument in arguments], has_gpu=lambda: False)


def learner_of(folder, *arguments, device="cpu"):
    config = config_of("sampling.max_new_tokens=16", "train.batch_size=4", "train.lr=0.01", *arguments)
    return LoraLearner([fetch(str(folder))], config, device)


def command(*arguments, module="chain.run"):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run_command(*arguments, module="chain.run", cwd=None, **environment):
    return subprocess.run(
        command(*arguments, module=module), capture_output=True, text=True, cwd=cwd, env=os.environ | environment
    )


def assert_refused(status, error, *phrases):
    """A mistake ends in a non-zero exit and at most two lines, which hold these phrases."""
    assert status != 0
    assert error.startswith("Error: "), error
    assert len(error.splitlines()) <= 2, error
    for phrase in phrases:
        assert phrase in error
