"""Subsets by a column's value, by party share, and by a band of a metric."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from chain.corpus import subsets
from chain.corpus.prepare import prepare
from chain.errors import ChainError
from chain.score import band
from tests.chain.corpus.settings import dataset_of
from tests.hub import write_parquet
from tests.support import config_of

BY_DEFAULT = partial(band.rater, config_of())
PARTIES = ["Democrat"] * 120 + ["R"] * 60 + ["Independent"] * 19 + [None]


@pytest.fixture
def subset(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTCHAIN_CACHE", str(tmp_path / "cache"))
    rows = [
        {"text": f"{party} post {k}", "party": party, "year": 2010 + k % 4, "odd": k % 2 == 1}
        for k, party in enumerate(PARTIES)
    ]
    write_parquet(tmp_path / "posts.parquet", rows, 50)

    def subset(*arguments, rater=BY_DEFAULT):
        settings = dataset_of(f"dataset.path={tmp_path / 'posts.parquet'}", *(f"dataset.{a}" for a in arguments))
        corpus = prepare(settings, rater=rater)
        assert sum(corpus.ledger().values()) == corpus.read == len(rows)
        return corpus

    return subset


def numbers(texts):
    return [int(text.split()[-1]) for text in texts]


def parties(corpus):
    counts = Counter(text.split()[0] for text in corpus.texts)
    assert counts.keys() <= {"Democrat", "R"}
    return counts["Democrat"], counts["R"]


def by_number(metric):
    """Score a post by its number, but for every tenth."""
    return "numbers", lambda texts: np.array([k if k % 10 else np.nan for k in numbers(texts)])


@pytest.mark.parametrize(("column", "values"), [("year", "[2011,2013]"), ("odd", "True")])
def test_by_a_columns_value(subset, column, values):
    corpus = subset(f"where.column={column}", f"where.values={values}")
    assert sorted(numbers(corpus.texts)) == list(range(1, 200, 2))
    assert corpus.dropped == {f"with another {column}": 100}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["where.column=party", "where.values=[R,Democrats]"], "Did you mean 'Democrat'"),
        (["where.column=state", "where.values=Ohio"], "no column 'state'"),
        (["party.left_share=0.5", "party.column=year"], "It has '2010', .* Set dataset.party.left"),
        (["party.left_share=0.5", "party.right=Tory"], "Set dataset.party.right"),
    ],
)
def test_a_value_that_no_row_has_is_refused(subset, arguments, message):
    with pytest.raises(ChainError, match=message):
        subset(*arguments)


@pytest.mark.parametrize(
    ("share", "largest"), [(0, (0, 60)), (0.25, (20, 60)), (0.5, (60, 60)), (0.75, (120, 40)), (1, (120, 0))]
)
def test_party_shares_are_exact_and_the_mix_is_as_large_as_it_can_be(subset, share, largest):
    corpus = subset(f"party.left_share={share}")
    assert np.abs(np.subtract(parties(corpus), largest)).sum() <= 1  # One more post may still round to the share.
    assert corpus.dropped["of neither party"] == 20
    assert parties(subset(f"party.left_share={share}", "max_posts=40")) == (40 * share, 40 - 40 * share)


def test_a_band_by_value_includes_its_bounds(subset):
    corpus = subset("band.metric=quality", "band.low=18", "band.high=22", rater=by_number)
    assert sorted(numbers(corpus.texts)) == [18, 19, 21, 22]
    assert corpus.dropped == {"above the band": 160, "without a quality score": 20, "below the band": 16}
    assert corpus.digest != subset().digest


def test_length_tertiles_split_the_corpus_although_lengths_tie(subset):
    bounds = [["band.high=1/3"], ["band.low=1/3", "band.high=2/3"], ["band.low=2/3"]]
    short, middle, long = (subset("band.metric=length", "band.by=quantile", *band).texts for band in bounds)
    assert sorted(short + middle + long) == subset().texts
    assert [len(short), len(middle), len(long)] == [67, 66, 67]
    assert max(map(len, short)) <= min(map(len, middle)) and max(map(len, middle)) <= min(map(len, long))


def test_quantiles_leave_out_posts_without_a_score(subset):
    corpus = subset("band.metric=quality", "band.by=quantile", "band.low=0.5", rater=by_number)
    assert sorted(numbers(corpus.texts)) == [k for k in range(100, 200) if k % 10]


def test_the_party_share_holds_within_a_band(subset):
    assert parties(subset("party.left_share=0.25", "band.metric=quality", "band.high=130", rater=by_number)) == (3, 9)


def test_scores_are_shared_by_bands_and_outlast_an_interruption_but_not_their_instrument(subset, monkeypatch):
    monkeypatch.setattr(subsets, "CHUNK", 50)
    calls = []

    def rate(texts):
        calls.append(len(texts))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return np.array(numbers(texts))

    with pytest.raises(KeyboardInterrupt):
        subset("band.metric=quality", "band.low=1", rater=lambda metric: ("first", rate))
    first = subset("band.metric=quality", "band.low=150", rater=lambda metric: ("first", rate))
    assert (len(first.texts), len(calls)) == (50, 5)
    second = subset("band.metric=quality", "band.low=150", rater=lambda metric: ("second", rate))
    assert len(calls) == 9 and second.origin != first.origin


def test_an_instrument_that_scores_nothing_is_asked_again(subset):
    with pytest.raises(ChainError, match="No post has a quality score"):
        subset("band.metric=quality", "band.low=1", rater=lambda _: ("numbers", lambda t: np.full(len(t), np.nan)))
    assert len(subset("band.metric=quality", "band.low=1", rater=by_number).texts) == 180


def test_the_command_line_takes_these_keys():
    keys = ["hub=a/b", "where.column=odd", "where.values=[true,007]", "band.high=1/3", "clean.links=false", "split=a"]
    settings = config_of(*(f"dataset.{key}" for key in keys)).dataset
    assert settings == dataset_of(*(f"dataset.{key}" for key in keys))
    assert (settings.where.values, settings.band.high, settings.clean.links) == (["true", "007"], 1 / 3, False)


def test_a_metric_of_whole_sets_is_refused(subset):
    with pytest.raises(ChainError, match="by itself"):
        subset("band.metric=lexical_diversity", "band.low=0.5")
