"""Presets, overrides and the run's hash."""

import re

import pytest
import yaml

from chain import cli
from chain.cli.help import RUN
from chain.config import Config, compose, keys, overrides
from chain.identity import identity
from chain.store.locator import run_hash
from driftchain.common.errors import ChainError
from tests.support import ROOT, config_of


def test_the_papers_command_with_a_gpu_is_the_papers_chain():
    config = compose.load(["+ratio=0.75", "dataset=100M_tweets"], has_gpu=lambda: True)
    assert (config.scale, config.generations, config.train_size, config.eval_size) == ("paper", 20, 4000, 250)
    assert config.synthetic_size == 3000
    assert config.model.names == [
        "Qwen/Qwen2.5-1.5B",
        "HuggingFaceTB/SmolLM-1.7B",
        "tiiuae/Falcon3-1B-Base",
        "unsloth/Llama-3.2-1B",
    ]
    assert dict(config.lora) == {"rank": 16, "alpha": 16, "dropout": 0, "stochastic_rounding": True, "targets": None}
    assert dict(config.train) == {
        "epochs": 1,
        "batch_size": 16,
        "lr": 2e-4,
        "warmup_steps": 5,
        "weight_decay": 0.01,
        "max_grad_norm": 1,
        "max_tokens": 256,
        "ignore_above": None,
    }
    switches = {"model_eos", "override_server", "whole_characters"}
    sampling = config.sampling.model_dump(exclude=switches, exclude_none=True)
    assert sampling == {"temperature": 1.5, "min_p": 0.2, "max_new_tokens": 300}
    assert (config.dataset.min_tokens, config.dataset.max_tokens, str(config.dataset.before)) == (20, 200, "2020-06-01")
    assert (config.instruments["toxicity"].name, config.score.sample) == ("detoxify", None)


def test_auto_is_laptop_unless_a_gpu_will_be_used():
    assert config_of().scale == "laptop"
    assert compose.load(["device=cpu"], has_gpu=lambda: True).scale == "laptop"
    assert compose.load(["scale=laptop"], has_gpu=lambda: True).scale == "laptop"


def test_settings_that_fit_only_the_papers_sizes_pass_with_a_gpu():
    arguments = ["ratio=1/16", "models_per_generation=10"]
    assert compose.load(arguments, has_gpu=lambda: True).synthetic_size == 250
    with pytest.raises(ChainError, match="Each model must add a post"):
        compose.load(arguments, has_gpu=lambda: False)


def test_overrides_beat_presets_in_any_order():
    config = config_of("train_size=7", "model=paper", "scale=paper")
    assert (config.train_size, config.model.names[3]) == (7, "unsloth/Llama-3.2-1B")


@pytest.mark.parametrize("argument", ["ratio=0.25", "+ratio=0.25", "++ratio=.25", "ratio=1/4", "ratio=25e-2"])
def test_ways_to_write_a_ratio(argument):
    assert config_of(argument).ratio == 0.25


@pytest.mark.parametrize("text", ["Écris un post, s'il te plaît.", "${oc.env:HOME}", "a=b [c] (d) {e}", "007", "???"])
def test_the_users_text_stays_text(text):
    config = config_of(f"dataset.instruction={text}", f"out={text}", f"dataset.path={text}")
    assert config.dataset.instruction == config.out == config.dataset.path == text


def test_an_argument_is_split_at_its_first_equals_sign_and_the_last_value_counts():
    assert overrides.parse("++a.b=c=d") == ("a.b", "c=d")
    assert (overrides.parse("a="), overrides.parse("--cfg")) == (("a", ""), ("--cfg", None))
    assert overrides.take(["out=a", "outer=b", "+out=c", "out"], "out") == ("c", ["outer=b", "out"])
    assert overrides.take(["seed=1"], "out") == (None, ["seed=1"])


def test_a_value_can_refer_to_another_key():
    assert config_of("train_size=9", "eval_size=${train_size}").eval_size == 9
    assert config_of("seed=2", "score.generations=[0,${seed}]").score.generations == [0, 2]


def test_hydra_style_quotes_are_understood():
    assert config_of("dataset.instruction='One, two.'").dataset.instruction == "One, two."
    assert config_of("model.names=['a/b', c/d]").model.names == ["a/b", "c/d"]


def test_a_path_alone_means_the_users_posts_and_with_a_preset_a_local_copy():
    dataset = config_of("dataset.path=x.csv").dataset
    assert (dataset.hub, dataset.min_tokens) == (None, 3)
    assert config_of("dataset.path=x", "dataset=100M_tweets").dataset.text_column == "tweet"


def hash_of(*arguments):
    config = config_of(*arguments)
    return run_hash(identity(config, config.base_models, "digest"))


def test_hashes_are_the_same_in_every_release():
    assert hash_of("ratio=1", "defaults_version=1") == "fe023232f2"
    assert hash_of("ratio=1", "defaults_version=2") == "b86f1cc7fe"
    assert hash_of("ratio=1", "defaults_version=2", "dtype=float32") == "d15edf1cdd"
    assert hash_of("scale=paper", "ratio=0.75", "defaults_version=1") == "5038897b9a"
    assert hash_of("scale=paper", "ratio=0.75", "defaults_version=2") == "8061c68284"


def test_the_hash_covers_all_that_changes_the_text():
    changes = """ratio=0.4 seed=1 train_size=9 eval_size=9 model=smollm2-135m dataset.instruction=Go lora.rank=2
        lora.alpha=2 lora.dropout=0.1 train.epochs=2 train.batch_size=2 train.lr=0.1 train.warmup_steps=0
        train.weight_decay=0 train.max_grad_norm=2 train.max_tokens=99 sampling.temperature=1 sampling.min_p=0
        sampling.max_new_tokens=9 dtype=bfloat16 engine=plain"""
    hashes = [hash_of(), *map(hash_of, changes.split())]
    assert len(set(hashes)) == len(hashes)


def test_the_hash_covers_nothing_else():
    others = """generations=3 metrics=[length] instruments.toxicity=detoxify score.sample=3 score.generations=[0]
        out=elsewhere wandb.mode=offline device=cpu save_adapters=true dataset.name=mine lora.alpha=16.0"""
    assert hash_of(*others.split()) == hash_of()
    assert hash_of("ratio=1") == hash_of("ratio=1.0")
    assert hash_of("ratio=0") == hash_of("ratio=-0.0")


def test_cfg_prints_the_resolved_values(capsys):
    assert cli.main(["run", "scale=paper", "seed=4", "--cfg"]) == 0
    assert Config.model_validate(yaml.safe_load(capsys.readouterr().out)) == config_of("scale=paper", "seed=4")


def test_the_docs_list_every_key():
    documented = set(re.findall(r"`([\w.]+)`", "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))))
    assert set(keys.typeable()) <= documented


def test_every_example_in_the_help_is_valid():
    for argument in re.findall(r"^  (?!resume=)(\w[\w.]*=[^\s\[]+) ", RUN, re.MULTILINE):
        assert isinstance(config_of(argument), Config)
