"""`form_substance`, the commands' default instrument for `quality`. docs/metrics.md gives its definition in words.

A collapsed model writes posts that are well formed and empty, and a broken one writes rich words in no order. So
quality is the geometric mean of two parts, and needs both. Form comes from a language model, and substance from the
frequencies of words in English.

The constants were fitted together, on the development halves of docs/validity.md, and then rounded.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import regex
from wordfreq import word_frequency

from metrics.base import Batched, Context, Score, mean_score
from metrics.intervals import Floats
from metrics.lexical import WORD, in_latin_script
from metrics.links import without_links
from metrics.quality import WORD_OR_SYMBOL, CausalLMInstrument, TokenLogProbs, looping_share, repeated_share

SENTENCE_BREAK = regex.compile(r"[.!?…][^\w\s.!?…]*\s|\n")

# Form. A word's gain is its log-probability, plus a part of its rarity, in nats.
RARITY_WEIGHT = 0.5
GAIN_RANGE = (-12, 1)  # The cap is low, so that well-predicted words cannot make up for an error.
NEUTRAL_WORDS = 3  # A sentence's mean gain includes this many words that gain 0, since a few words prove little.
LENGTH_PENALTY = 0.4  # Times the logarithm of a sentence's words. People mark down each error, not their share.
ENDING_WEIGHT = 0.3
MIN_ENDING_LOG_PROB = -3.5
WORST_SENTENCE_WEIGHT = 2  # The higher this is, the more a post's worst sentences decide its form.
FORM_MIDPOINT = -2.5
FORM_SLOPE = 2
LOOP_PENALTY_POWER = 4

# Substance. A word's content rises from 0 to 1 over this range of rarities: from about "government" to "river".
CONTENT_RARITIES = (8, 9)
SENTENCE_CAPACITY = 8  # No sentence counts for more content than this.
POST_CAPACITY = 50
HEAD_START = 1.5  # The content that every post starts with.
DENSITY_SCALE = 0.3  # In content per word. Substance falls steeply below this.
MIN_CONTENT = 0.05  # With this much, posts that say nothing are still ranked by their form.
MAX_WORDS = 400  # Substance reads this many words, about as many as the model does.


class Word(NamedTuple):
    """One word of a post."""

    end: int  # Its end's offset in the post.
    sentence: int  # Counted from 0.
    rarity: float | None  # -log of its frequency in English, or None if that is unknown.
    content: float  # From 0 to 1. It is 0 for a word that is common, unknown or said before, and for a tag.
    is_tag: bool  # It is a hashtag or a mention.
    is_copied: bool  # It ends a pair of words that the post has had before, so a model would merely copy it.


class FormSubstance(CausalLMInstrument, Batched):
    """`quality` from 0 to 100: the geometric mean of a post's form and its substance. Only the form is cached."""

    cache_name = ("metrics.form_substance", "Form")
    condition = "has words in Latin script"
    bounds = (0, 100)
    parts = ("quality_form", "quality_substance")

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "unigrams": f"wordfreq {version('wordfreq')}"}

    def score_posts(self, texts: Sequence[str], context: Context) -> Floats:
        return _geometric_mean(*self._score_parts(texts, context))

    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        values = self._score_parts(texts, context)
        parts = dict(zip(self.parts, values, strict=True))
        means = {name: mean_score(part, self.condition, Context()).value for name, part in parts.items()}
        return replace(self.summarise(_geometric_mean(*values), context), extras=means, parts=parts)

    def rate(self, texts: list[str]) -> Floats:
        """Return the posts' form."""
        _, tokenizer = self.load()
        posts, rows = self.tokenize(texts, spare=1)
        stops = [tokenizer.eos_token_id, tokenizer("a\n", add_special_tokens=False)["input_ids"][-1]]
        # Each post is scored with the end token after it, and with a line break. The fast path reads it only once.
        scored = self.score_rows([[*row, stop] for row in rows for stop in stops])
        forms = []
        for index, post in enumerate(posts):
            with_eos, with_line_break = scored[2 * index], scored[2 * index + 1]
            stop_log_prob = np.logaddexp(with_eos[-1], with_line_break[-1])
            forms.append(form(post._replace(log_probs=[*with_eos[:-1], stop_log_prob])))
        return np.array(forms)

    def _score_parts(self, texts: Sequence[str], context: Context) -> tuple[Floats, Floats]:
        posts = [without_links(text) for text in texts]
        forms = super().score_posts(posts, context)
        return forms, np.where(np.isnan(forms), math.nan, [substance(post) for post in posts])


def _geometric_mean(forms: Floats, substances: Floats) -> Floats:
    return np.sqrt(forms * substances)


def form(post: TokenLogProbs) -> float:
    """Return how well formed a post is, from 0 to 100. Its last log-probability is that of stopping after it."""
    words = read_words(post.text)
    scores, lengths, contents = [], [], []
    word_of_token = np.searchsorted([word.end for word in words], post.token_ends)  # Punctuation joins the next word.
    word_log_probs = np.bincount(word_of_token, weights=post.log_probs[:-1], minlength=len(words))
    for sentence in _sentences(words):
        gains = [_gain(words[i], word_log_probs[i]) for i in sentence if not (words[i].is_tag or words[i].is_copied)]
        if gains:
            ending = post.log_probs[np.searchsorted(post.token_ends, words[sentence[-1]].end, side="right")]
            scores.append(_sentence_score(gains, ending))
            lengths.append(len(gains))
            contents.append(sum(words[i].content for i in sentence) + 0.02 * len(gains))
    if not scores or not in_latin_script(post.text):
        return math.nan

    # Weighed by content, fluent filler does not count. Weighed by length, empty nonsense does. We take the lower.
    score = min(_soft_minimum(scores, contents), _soft_minimum(scores, lengths))
    units = WORD_OR_SYMBOL.findall(post.text.casefold())
    unrepeated = (1 - repeated_share(units)) * (1 - looping_share(units)) ** LOOP_PENALTY_POWER
    return 100 * math.cbrt(1 / (1 + math.exp(FORM_SLOPE * (FORM_MIDPOINT - score)))) * unrepeated


def substance(text: str) -> float:
    """Return how much a post says, from 0 to 100. It grows slowly with the content, and falls if that is diluted."""
    words = read_words(text, MAX_WORDS)
    contents = [sum(words[i].content for i in sentence) for sentence in _sentences(words)]
    amount = HEAD_START + sum(SENTENCE_CAPACITY * _saturate(content / SENTENCE_CAPACITY) for content in contents)
    density = (sum(contents) + MIN_CONTENT) / (sum(not word.is_tag for word in words) + 2)
    return 100 * math.cbrt(_saturate(amount / POST_CAPACITY)) * _saturate(density / DENSITY_SCALE)


def read_words(text: str, limit: int | None = None) -> list[Word]:
    """Return the post's words, or the first `limit` of them."""
    words: list[Word] = []
    seen_words: set[str] = set()
    seen_pairs: set[tuple[str, str]] = set()
    previous = ""
    sentence = 0
    for match in WORD.finditer(text):
        if len(words) == limit:
            break
        if words and SENTENCE_BREAK.search(text, words[-1].end, match.start()):
            sentence += 1
        word = match[0].casefold()
        frequency = word_frequency(word, "en")
        rarity = -math.log(frequency) if frequency else None
        is_tag = text.endswith(("#", "@"), 0, match.start())
        content = 0.0
        if rarity is not None and not is_tag and word not in seen_words:
            low, high = CONTENT_RARITIES
            content = min(max((rarity - low) / (high - low), 0), 1)
        words.append(Word(match.end(), sentence, rarity, content, is_tag, (previous, word) in seen_pairs))
        seen_words.add(word)
        seen_pairs.add((previous, word))
        previous = word
    return words


def _sentences(words: list[Word]) -> list[list[int]]:
    """Return the indices of each sentence's words."""
    sentences: dict[int, list[int]] = {}
    for index, word in enumerate(words):
        sentences.setdefault(word.sentence, []).append(index)
    return list(sentences.values())


def _gain(word: Word, log_prob: float) -> float:
    if word.rarity is None:
        return 0
    low, high = GAIN_RANGE
    return min(max(log_prob + RARITY_WEIGHT * word.rarity, low), high)


def _sentence_score(gains: list[float], ending_log_prob: float) -> float:
    """A sentence that breaks off has an unlikely ending, which is the token after its last word."""
    mean_gain = sum(gains) / (len(gains) + NEUTRAL_WORDS)
    return mean_gain - LENGTH_PENALTY * math.log(len(gains)) + ENDING_WEIGHT * max(ending_log_prob, MIN_ENDING_LOG_PROB)


def _soft_minimum(scores: Sequence[float], weights: Sequence[float]) -> float:
    """Return a weighted mean that leans towards the lowest scores."""
    mean = np.average(np.exp(-WORST_SENTENCE_WEIGHT * np.array(scores)), weights=weights)
    return -math.log(mean) / WORST_SENTENCE_WEIGHT


def _saturate(value: float) -> float:
    """Return about `value` if that is small, and at most 1."""
    return 1 - math.exp(-value)
