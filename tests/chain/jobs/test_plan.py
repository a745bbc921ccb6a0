"""From a command to a manifest and scripts. Nothing runs."""

import json
import subprocess
import sys

import pytest

from chain.config import grid
from chain.config.presets import preset_names
from chain.jobs import site, slots
from chain.jobs.manifest import Manifest, Script
from chain.jobs.plan import resolve
from tests.support import ROOT, assert_refused, config_of

pytestmark = pytest.mark.usefixtures("no_slurm")


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("+ratio=1/16,0.5", ["1/16", "0.5"]),
        ("seed=range(1,6,2)", ["1", "3", "5"]),
        ("seed=choice(4,2)", ["4", "2"]),
        ("dataset=glob(*tweets)", ["100M_tweets", "senator_tweets"]),
        ("metrics=[length,vendi]", ["[length,vendi]"]),
        ("model.names=[a/b,c/d],[e/f]", ["[a/b,c/d]", "[e/f]"]),
        ("dataset.path=é (1).csv,it's.csv", ["é (1).csv", "it's.csv"]),
        ("dataset.instruction=Write, please.", ["Write, please."]),
        ("dataset.instruction='a,b',${c}", ["'a,b'", "${c}"]),
        ("out=a,b", ["a,b"]),
    ],
)
def test_sweep_syntax(argument, values):
    assert [value for given in grid.expand([argument], None) for value in given.values()] == values


@pytest.mark.slow
def test_the_manifest_holds_what_run_would_resolve(sweep, run, small_chain, out):
    assert sweep("ratio=0.25,1", "seed=0,1", "--dry-run")[0] == 0
    [manifest] = Manifest.under(out)
    grid = [(ratio, seed) for ratio in (0.25, 1) for seed in (0, 1)]
    for config, (ratio, seed) in zip(manifest.chains.values(), grid, strict=True):
        group = f"wandb.group={config['wandb']['group']}"
        assert config == config_of(*small_chain, f"out={out}", f"ratio={ratio}", f"seed={seed}", group).as_dict()
    assert not list(out.glob("*/run.json"))

    run("ratio=1", "seed=1")
    assert (out / list(manifest.chains)[-1]).is_dir()
    printed = sweep("ratio=0.25,1", "seed=0,1", "--dry-run")[1]
    assert len(Manifest.under(out)) == 1
    assert "Chains: 4; 3 to run, 1 done" in printed
    assert "Posts needed: 62 of 300" in printed
    assert "from generations measured on cpu" in printed
    assert "Chains: 4; 4 to run" in sweep("ratio=0.25,1", "seed=0,1", "--dry-run", "generations=4")[1]
    assert "Chains: 4; 4 to run" in sweep("ratio=0.25,1", "seed=0,1", "--dry-run", "metrics=[distinct_1]")[1]


@pytest.mark.slow
def test_a_dry_run_does_not_change_what_is_done(sweep, run, status):
    run("generations=1")
    sweep("seed=0,1", "generations=9", "--dry-run")
    assert [chain["state"] for chain in status()] == ["done"]
    assert sweep("generations=1")[0] == 0
    assert [chain["state"] for chain in status()] == ["done"]


def test_hydras_multirun_flag_is_a_sweep(verb, small_chain, out):
    assert "2 chains on this machine" in verb("run", "-m", *small_chain, f"out={out}", "+ratio=0,1", "--dry-run")[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", preset_names("study"))
def test_every_named_study_is_valid(name):
    domains = ["dataset.domains.a=sotu", "dataset.domains.b=wikipedia"] if name == "ngram_domains" else []
    chains = grid.expand(domains, name)
    assert len(resolve(chains, lambda: True)) == len(chains) > (0 if name == "findings_large" else 1)


def test_a_users_study_has_arms_and_yields_to_the_command(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "seed: [0, 1]\nmetrics: [length, vendi]\ntrain: {lr: 0.5}\narms:\n- {ratio: 0}\n- {ratio: 1, lora.rank: '2,4'}"
    )
    configs = resolve(grid.expand(["train.lr=0.25"], str(path)), lambda: False).values()
    found = {(c.seed, c.ratio, c.lora.rank, c.train.lr, len(c.metrics)) for c in configs}
    assert found == {(seed, *arm, 0.25, 2) for seed in (0, 1) for arm in [(0, 16), (1, 2), (1, 4)]}


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("ratio=0.5,2", ["With ratio=2", "from 0 to 1"]),
        ("ratio=1,0 generations=30", ["With ratio=0", "needs 506"]),
        ("ratoi=0,1", ["Did you mean 'ratio'"]),
        ("generations=1,2", ["the same chain"]),
        ("ratio=interval(0,1)", ["range("]),
        ("seed=range(1000000000)", ["100,000 chains"]),
        ("seed=range(0)", ["no values"]),
        ("model.names=/no/such,/other", ["/no/such"]),
        ("metrics=[toxicity] instruments.toxicity.model=/no/such", ["/no/such"]),
        ("study=paper_corpus", ["Did you mean 'paper_corpora'"]),
        ("site=slrum", ["Did you mean 'slurm'"]),
        ("site=slurm", ["no sbatch"]),
        ("site=slurm site.partiton=a", ["Did you mean 'partition'"]),
        ("site=slurm site.time=8h", ["08:00:00"]),
        ("site=slurm site.account=a;b", ["one word"]),
        ("site=slurm site.sbatch=--job-name=mine", ["cannot have"]),
        ("site=slurm site.memory=32", ["32G"]),
        ("site=~nobody-here/x.yaml", ["There is no site"]),
        ("ratio=range(0,1,0)", ["ratio=range"]),
        ("sampling.max_new_tokens=16,128", ["holds 128 tokens"]),
        ("site.partition=gpu", ["site=slurm"]),
    ],
)
def test_a_mistake_in_any_chain_stops_all_before_they_start(sweep, out, arguments, phrases):
    status, _, errors = sweep(*arguments.split())
    assert_refused(status, errors, *phrases)
    assert not out.exists()


def directives(script):
    lines = [line.removeprefix("#SBATCH --") for line in script.path.read_text().splitlines() if "#SBATCH" in line]
    return dict(line.partition("=")[::2] for line in lines)


@pytest.mark.parametrize(
    ("arguments", "scale", "gres"),
    [
        ("scale=auto device=auto", "paper", "gpu:1"),
        ("scale=auto device=auto site.gpus=0", "laptop", None),
        ("scale=laptop device=auto", "laptop", None),
        ("scale=laptop site.gpus=1 site.gpu_type=a100", "laptop", "gpu:a100:1"),
    ],
)
def test_the_scale_is_the_compute_nodes(sweep, out, arguments, scale, gres):
    printed = sweep("site=slurm", "--dry-run", *arguments.split())[1]
    assert printed.startswith(f"Scale {scale}")
    assert ("since the jobs ask for" in printed) == ("scale=auto" in arguments)
    [script], [manifest] = Script.under(out), Manifest.under(out)
    assert [config["scale"] for config in manifest.chains.values()] == [scale]
    asked = directives(script)
    assert (asked.get("gres"), asked["cpus-per-task"], asked.get("partition")) == (gres, "2", None)


def test_a_site_file_fills_the_script_and_a_large_sweep_is_split(sweep, out, tmp_path):
    (path := tmp_path / "site.yaml").write_text(
        "partition: gpu\naccount: 0123\nqos: long\ntime: 8:00:00\nmemory: 40G\nthrottle: 3\nshare: 2\nmax_array: 4\n"
        "sbatch: [--constraint=fast]\nsetup:\n- module load cuda\n- export A='b c'\n"
    )
    assert sweep(f"site={path}", "site.qos=short", "seed=range(11)", "dry_run=true")[0] == 0
    first, second = sorted(Script.under(out), key=lambda script: -len(script.tasks))
    assert sorted(run for task in first.tasks + second.tasks for run in task) == sorted(Manifest.under(out)[0].chains)
    wanted = {"partition": "gpu", "account": "0123", "qos": "short", "time": "8:00:00", "mem": "40G"}
    assert directives(first).items() >= {**wanted, "array": "0-3%3", "cpus-per-task": "4", "constraint": "fast"}.items()
    assert directives(second)["array"] == "0-1%3"
    assert "\nmodule load cuda\nexport A='b c'\n" in first.path.read_text()
    assert subprocess.run(["bash", "-n", first.path]).returncode == 0


@pytest.mark.slow
def test_planning_for_slurm_and_status_import_no_torch(small_chain, out):
    arguments = ["sweep", *small_chain, f"out={out}", "metrics=[quality,gaussianity]", "site=slurm", "--dry-run"]
    code = f"""
import sys
from chain import cli
from chain.jobs.slurm import commands
commands.is_here = lambda: False
assert cli.main({[*arguments, "site.max_array=9"]}) == cli.main(["status", {str(out)!r}]) == 0
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_slots_go_round_the_gpus_and_memory_bounds_them(sweep, out, monkeypatch):
    sweep("seed=range(9)", "device=auto", "--dry-run")
    [manifest] = Manifest.under(out)
    monkeypatch.setattr(slots, "_cores", lambda: 16)
    monkeypatch.setattr(slots, "_memory", lambda: 5.5 * manifest.memory)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert slots.on_this_machine(site.split([])[0], manifest) == [slots.WorkerSlot(4)] * 4
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    shared = slots.on_this_machine(site.split(["site.share=2"])[0], manifest)
    assert [slot.environment()["CUDA_VISIBLE_DEVICES"] for slot in shared] == ["3", "5", "3", "5"]


def test_the_docs_list_every_key_of_a_site():
    page = (ROOT / "docs" / "cluster.md").read_text()
    assert [key for key in site.Site.model_fields if f"`{key}`" not in page] == []


def test_the_docs_list_every_study():
    page = (ROOT / "docs" / "cluster.md").read_text()
    assert [name for name in preset_names("study") if f"`{name}`" not in page] == []


def test_a_newer_manifest_is_refused(sweep, verb, out):
    sweep("--dry-run")
    [path] = out.glob("sweeps/*/manifest.json")
    path.write_text(json.dumps({"format": 2}))
    status, _, errors = verb("status", out)
    assert_refused(status, errors, "Upgrade")
