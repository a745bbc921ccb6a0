"""The fixtures that all tests share."""

import functools
import json
import os
import sys

# Before the libraries are imported: nothing in the tests reports usage or errors to anyone.
os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "WANDB_ERROR_REPORTING": "false",
}
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["NUMBA_DISABLE_JIT"] = "1"  # Compiling UMAP takes minutes, and the tests give it a few points.

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from chain import cli  # noqa: E402
from chain.cli import common  # noqa: E402
from tests.support import made_up_posts, make_chat_model, make_model  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no process is left working alone at the end."""
    longest = ("test_slurm.py", "test_kill.py", "test_speed.py", "test_real_models.py", "test_judge.py")
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """Keep the fixtures that outlive a test away from the user's cache."""
    os.environ["DRIFTCHAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    """Give each test its own cache. A score's last digits depend on its batch, so a shared one makes order matter."""
    monkeypatch.setenv("DRIFTCHAIN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _no_plot(request, monkeypatch):
    """Skip a run's plot, which takes longer than a small chain, unless the test is marked `plots`."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr(common, "plot_run", lambda run: False)


@pytest.fixture(autouse=True)
def _stop_wandb():
    """Stop wandb's service. A later test's child process would join it, and that run would outlive a kill."""
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Return a function from a family's name to the folder of a small model."""
    return functools.cache(lambda family: make_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def posts_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "posts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in made_up_posts(300)))
    return path


@pytest.fixture(scope="session")
def small_chain(small_model, posts_file):
    """The arguments of a chain that takes a second."""
    return [
        "scale=laptop",
        "device=cpu",
        f"model.names=[{small_model('llama')}]",
        f"dataset.path={posts_file}",
        "generations=3",
        "train_size=16",
        "eval_size=10",
        "sampling.max_new_tokens=24",
        "metrics=[lexical_diversity,length,bits_per_byte]",
    ]


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="session")
def small_tasks(tmp_path_factory):
    """By task, the arguments that turn the small chain into one with that task."""
    folder, posts = tmp_path_factory.mktemp("tasks"), made_up_posts(1200)
    rows = {
        "continue": [{"text": " ".join(posts[first : first + 12])} for first in range(0, 600, 12)],
        # Each prompt has two responses.
        "respond": [{"prompt": f"What then? {posts[600 + i // 2]}", "response": posts[i]} for i in range(240)],
    }
    arguments = {}
    for task, records in rows.items():
        (folder / f"{task}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        arguments[task] = [f"task={task}", f"dataset.path={folder / task}.jsonl"]
    arguments["continue"] += ["task.block_tokens=24", "task.prefix_tokens=14"]
    return arguments


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def run(small_chain, out, capsys):
    """Return a function that runs the small chain in this process, and returns its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = cli.main(["run", *small_chain, f"out={out}", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run
