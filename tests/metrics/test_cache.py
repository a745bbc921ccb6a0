"""The score cache, and keeping models in memory."""

import math
import subprocess
import sys

import pytest

import metrics
from driftchain.common.paths import cache_root
from driftchain.lm.loading import load_transformer
from metrics import quality
from metrics.cache import ScoreCache
from tests.support import ROOT, made_up_posts

WRITER = """
import sys
from metrics.cache import ScoreCache
cache, first = ScoreCache("shared"), int(sys.argv[1])
for n in range(first, first + 600):
    cache.put(f"post {n}", n)
    assert cache.get([f"post {n}"]) == {f"post {n}": n}
    assert cache.get([f"post {n + 200}"]) in ({}, {f"post {n + 200}": n + 200})
"""


@pytest.fixture
def read(monkeypatch):
    """The posts that reach a language model."""
    posts, usual = [], quality.CausalLMInstrument.token_log_probs
    monkeypatch.setattr(
        quality.CausalLMInstrument, "token_log_probs", lambda self, texts: posts.extend(texts) or usual(self, texts)
    )
    return posts


@pytest.mark.slow
def test_many_processes_lose_nothing():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(200 * i)], cwd=ROOT) for i in range(6)]
    assert [writer.wait() for writer in writers] == [0] * 6
    expected = {f"post {n}": n for n in range(1600)}
    assert ScoreCache("shared").get(expected) == expected
    assert ScoreCache("another").get(expected) == {}


def test_a_torn_or_damaged_record_is_a_miss_and_never_a_wrong_score():
    cache = ScoreCache("torn")
    cache.put("post", 0.25)
    [file] = (cache_root() / "scores" / "torn").iterdir()
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert cache.get(["post"]) == {}
            cache.put("post", math.nan)
            assert math.isnan(cache.get(["post"])["post"])


def test_a_post_is_rated_once_for_each_model(small_model, read):
    posts = made_up_posts(6)
    first = metrics.score_each(posts[:4] * 2, "quality", model=small_model("llama"))
    again = metrics.score_each(posts, "quality", model=small_model("llama"))
    assert sorted(read) == sorted(posts)
    assert list(again[:4]) == list(first[:4])
    assert list(metrics.score_each(posts, "quality", model=small_model("gpt2"))) != list(again)
    assert metrics.score_each(posts, "quality", model=small_model("llama"), cache=False) == pytest.approx(again)
    assert len(read) == 18


def test_a_model_loads_once_until_it_is_unloaded(small_model, monkeypatch):
    loads = []
    monkeypatch.setattr(quality, "load_transformer", lambda *given: loads.append(1) or load_transformer(*given))
    metrics.unload()
    for seed in range(2):
        metrics.score(made_up_posts(3, seed), "quality", model=small_model("llama"))
        metrics.score(made_up_posts(3, seed), "bits_per_byte", model=small_model("llama"))
    assert len(loads) == 1
    metrics.unload()
    metrics.score(made_up_posts(3), "quality", model=small_model("llama"))
    assert len(loads) == 1  # The cache had them all.
    metrics.score(["Another post."], "quality", model=small_model("llama"))
    assert len(loads) == 2


def test_a_cache_that_cannot_be_written_costs_only_a_warning(small_model):
    cache_root().rmdir()
    cache_root().write_text("a file is in the way")
    with pytest.warns(UserWarning, match="DRIFTCHAIN_CACHE") as caught:
        assert metrics.score(made_up_posts(3), "quality", model=small_model("llama"))["quality"] >= 0
    assert len(caught) == 1
