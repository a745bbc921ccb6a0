"""Running out of memory changes how much is computed at once, and nothing else."""

import pytest
import torch

from chain.errors import ChainError
from chain.lm import packed
from chain.lm.cache import Cache
from tests.support import DEVICES, learner_of, made_up_posts


def outcome(learner):
    with learner.fit(made_up_posts(24), stream=0) as model:
        return [parameter.detach().clone() for parameter in model.adapter.parameters], model.generate(range(20))


def failing(function, too_much):
    def wrapped(*arguments):
        if too_much(*arguments):
            raise torch.OutOfMemoryError
        return function(*arguments)

    return wrapped


@pytest.mark.parametrize("device", DEVICES)
def test_the_steps_and_the_posts_stay_the_same(device, small_model, monkeypatch, caplog):
    learner = learner_of(small_model("llama"), "train.batch_size=8", device=device)
    weights, drafts = outcome(learner)

    calls = iter(range(1000))  # The third pass fails too, when half of its step's gradient has been summed.
    too_long = lambda network, posts: next(calls) in (0, 2)  # noqa: E731
    monkeypatch.setattr(packed, "total_loss", failing(packed.total_loss, too_long))
    monkeypatch.setattr(Cache, "resize", failing(Cache.resize, lambda cache, rows, length: rows > 5))
    weights_in_pieces, drafts_in_few_rows = outcome(learner)

    assert caplog.text.count("Training goes on") == caplog.text.count("Writing goes on") == 2
    torch.testing.assert_close(weights_in_pieces, weights, rtol=0, atol=1e-4)
    assert drafts_in_few_rows == drafts


@pytest.mark.parametrize(("owner", "name"), [(packed, "total_loss"), (Cache, "resize")])
def test_no_room_for_one_post_ends_in_a_message(owner, name, small_model, monkeypatch):
    monkeypatch.setattr(owner, name, failing(None, lambda *arguments: True))
    with pytest.raises(ChainError, match="too little free memory"):
        outcome(learner_of(small_model("llama")))
