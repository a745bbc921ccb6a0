"""The speed benchmark's calculations, and that every tool gets the same work. No test depends on timing."""

import json
import shutil

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import limit, llamacpp, report, sides, speed, usual
from benchmarks.case import Case
from driftchain.lm.settings import Sampling
from metrics import score
from tests.support import learner_of, made_up_posts

SMALL = ["train_size=8", "eval_size=8", "generations=2", "train.batch_size=4"]


def row(side, repeat, seconds, variant="", **more):
    labels = {"model": "m", "corpus": "c", "cap": 9, "stage": "decoding"}
    return {**labels, "side": side, "variant": variant, "repeat": repeat, "seconds": seconds, "work": 600, **more}


def test_the_table_pairs_repeats_and_takes_the_rivals_best_variant():
    rows = [
        *(row("Driftchain", i, s, peak_bytes=1e9, flops=30, rate=30) for i, s in enumerate([1, 2, 4])),
        *(row("Driftchain in float32", i, s) for i, s in enumerate([2, 4, 8])),
        row("generate", 0, 50, "batch 16", peak_bytes=9e9),
        *(row("generate", i, s, "batch 64", peak_bytes=2e9) for i, s in enumerate([5, 6, 8])),
    ]
    [line] = report.table(rows).splitlines()[2:]
    assert line.startswith("| m | c, 9 | decoding | generate (batch 64) | 3.00 (2.00–5.00) |")
    assert line.endswith("| 300 tokens/s | 100 tokens/s | 1.0 / 2.0 | 50% | 1.50 |")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_flop_count_matches_torchs(small_model, family):
    [base] = learner_of(small_model(family)).load()
    model, length = base.network.model, 7
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.arange(length)[None])
    # Eager attention also computes the masked pairs of tokens. The model has 2 layers of width 32.
    masked = 4 * 2 * 32 * (length**2 - length * (length - 1) // 2)
    assert limit.decoding_flops(base.network, 0, [length]) == pytest.approx(counter.get_total_flops() - masked, abs=99)


def test_the_usual_recipe_measures_the_same_diversity():
    texts = made_up_posts(12)
    assert usual.lexical_diversity(texts) == pytest.approx(score(texts, ["lexical_diversity"])["lexical_diversity"])


@pytest.mark.slow
def test_every_stage_runs_on_equal_work_and_resumes(small_model, posts_file, tmp_path, capsys):
    out = tmp_path / "speed.jsonl"
    arguments = [str(posts_file), "--models", str(small_model("llama")), "--repeats", "1", "--out", str(out)]
    arguments += ["--llama-server", "absent", "--set", *SMALL, "dtype=float32"]
    assert speed.main(arguments) == 0
    table, rows = capsys.readouterr().out, [json.loads(line) for line in out.read_text().splitlines()]
    rivals = [line.split(" | ")[3] for line in table.splitlines()[2:]]
    assert rivals == ["Trainer", "generate (batch 8)", "usual recipe (batch 8)"]
    ours, trainer = (row["work"] for row in rows if row["stage"] == "training")
    assert ours == trainer

    assert speed.main(arguments) == 0
    assert capsys.readouterr().out == table
    assert len(out.read_text().splitlines()) == len(rows)


def test_under_mixed_precision_every_tool_runs_in_both_precisions(tmp_path):
    case = Case(("scale=laptop", "+dtype=mixed"), tmp_path)
    both = sides.in_both_precisions(sides.training())
    dtypes = {side.name: (case.in_dtype(side.dtype) if side.dtype else case).config.dtype for side in both}
    assert dtypes == {
        "Driftchain": "mixed",
        "Driftchain in float32": "float32",
        "Trainer": "float32",
        "Trainer in bfloat16": "mixed",
    }


@pytest.mark.parametrize(("setting", "phrase"), [("dataset.path=absent.csv", "absent.csv"), ("dtype=auto", "dtype=")])
def test_a_bad_setting_gives_an_error_message(setting, phrase, small_model, posts_file, capsys):
    assert speed.main([str(posts_file), "--models", str(small_model("llama")), "--set", *SMALL, setting]) == 1
    assert phrase in capsys.readouterr().err.partition("Error: ")[2]


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed")
@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_llama_cpp_runs_the_same_model(small_model, small_chain, tmp_path, family):
    case, prompt = Case((*small_chain, "dtype=float32"), tmp_path), [300, 310, 320, 330]
    shutil.copytree(small_model(family), case.fine_tuned_folder)
    model, _ = usual.load(str(case.fine_tuned_folder), case.config)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0, len(prompt) :].tolist()
    with llamacpp.serve(case, "llama-server", 1, "split", len(prompt)) as port:
        assert llamacpp.complete(port, prompt, Sampling(temperature=1, min_p=1, max_new_tokens=8), 0) == expected
