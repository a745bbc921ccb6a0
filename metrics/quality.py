"""The metrics that read posts with a causal language model: `quality` as `fluency`, and `bits_per_byte`.

Quality's other instruments are in form_substance.py and judge/instruments.py.
"""

import math
from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import regex
from wordfreq import word_frequency

from driftchain.lm.loading import load_transformer
from metrics.base import Batched, Context, SetLevel
from metrics.intervals import Floats, Statistic
from metrics.lexical import WORD, in_latin_script
from metrics.models import MixedInstrument, cache_until_unload

if TYPE_CHECKING:
    from driftchain.lm.scoring import Scorer

MAX_TOKENS = 512  # A longer post is scored on its beginning.

# The constants of fluency were chosen once, on half of the data; docs/validity.md reports on the other half. Because
# they are fixed, a post's score does not depend on the other posts. `word_gains` defines a word's *gain*.
RARITY_WEIGHT = 1.25  # It is above 1 so that a well-predicted rare word gains more than a well-predicted common one.
MIN_GAIN = -4.0  # In nats. This floor keeps one odd spelling from outweighing a sentence.
MIDPOINT_GAIN = 3.25  # The mean gain that gives a score of 50.
LOOP_PENALTY_POWER = 6  # A score is multiplied by (1 - the post's `looping_share`) to this power.
MAX_LOOP_PERIOD = 16  # In words and symbols.
WORD_OR_SYMBOL = regex.compile(rf"{WORD.pattern}|\S", regex.V1)


class TokenLogProbs(NamedTuple):
    """The log-probability of each token of one post."""

    text: str  # The post, truncated to the tokens that the model read.
    token_ends: list[int]  # The offset in `text` at which each token ends.
    log_probs: list[float]


class CausalLMInstrument(MixedInstrument):
    """An instrument that is built on a causal language model's token probabilities."""

    default_model = "HuggingFaceTB/SmolLM2-135M"

    @staticmethod
    def loader(folder: str, device: str, trust_remote_code: bool) -> Any:
        return load_transformer("CausalLM", folder, device)

    def start_id(self) -> int:
        """Return the token that comes before a post."""
        _, tokenizer = self.load()
        return int(tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)

    def max_tokens(self) -> int:
        model, _ = self.load()
        return min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))

    def tokenize(self, texts: Sequence[str], spare: int = 0) -> tuple[list[TokenLogProbs], list[list[int]]]:
        """Return the posts, still without log-probabilities, and their tokens. They leave room for `spare` more."""
        _, tokenizer = self.load()
        max_tokens = self.max_tokens() - spare
        encoded = tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            truncation=True,
            max_length=max_tokens,
        )
        posts = []
        for text, offsets in zip(texts, encoded["offset_mapping"], strict=True):
            token_ends = [end for _, end in offsets]
            posts.append(TokenLogProbs(text[: token_ends[-1]] if len(offsets) == max_tokens else text, token_ends, []))
        return posts, encoded["input_ids"]

    def token_log_probs(self, texts: Sequence[str], with_eos: bool = False) -> list[TokenLogProbs]:
        """Return the log-probabilities of each post's tokens. `with_eos` adds that of the EOS token after the post."""
        _, tokenizer = self.load()
        posts, rows = self.tokenize(texts)
        if with_eos:
            rows = [[*row, tokenizer.eos_token_id][: self.max_tokens()] for row in rows]
        return [post._replace(log_probs=values) for post, values in zip(posts, self.score_rows(rows), strict=True)]

    def score_rows(self, rows: Sequence[Sequence[int]]) -> list[list[float]]:
        """Return the log-probability of each token of each row, after the start token."""
        from driftchain.lm.loglikelihood import Request

        start = self.start_id()
        filled = [index for index, row in enumerate(rows) if row]
        requests = [Request([start, *rows[index]], len(rows[index])) for index in filled]
        log_probs: list[list[float]] = [[] for _ in rows]
        model, tokenizer = self.load()
        for position, values in _scorer(self.model, model, tokenizer, self.is_mixed).token_log_probs(requests):
            log_probs[filled[position]] = values.tolist()
        return log_probs


@cache_until_unload()
def _scorer(name: str, model: Any, tokenizer: Any, mixed: bool) -> "Scorer":
    from driftchain.lm.model import Network
    from driftchain.lm.precision import safe_parts
    from driftchain.lm.scoring import Scorer

    network = Network(model.requires_grad_(False))
    if mixed:
        network.rounding.parts = safe_parts(network, tokenizer, checks_gradient=False)
    return Scorer(name, network, tokenizer)


class BitsPerByte(CausalLMInstrument, SetLevel):
    """`bits_per_byte`: the model's loss on the posts and their EOS tokens in bits, divided by the posts' UTF-8 bytes.

    A chain does not use this instrument. Instead, the chain takes the loss from each generation's model, with each post
    following the instruction prompt.
    """

    min_posts = 1
    bounds = (0, math.inf)

    def statistic(self, texts: list[str], context: Context) -> Statistic:
        posts = self.token_log_probs(texts, with_eos=True)
        nats = np.array([-sum(post.log_probs) for post in posts])
        byte_counts = np.array([len(post.text.encode()) for post in posts])
        return lambda subset: float(nats[subset].sum() / math.log(2) / byte_counts[subset].sum())


class Fluency(CausalLMInstrument, Batched):
    """`quality` from 0 to 100: how much better the model predicts a post's words than their frequencies in English do.

    Perplexity would not do, because it rewards common words and, above all, the loops that collapse produces.
    """

    cache_name = ("metrics.fluency", "Fluency")
    version = 2
    condition = "has words in Latin script"
    bounds = (0, 100)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "unigrams": f"wordfreq {version('wordfreq')}"}

    def rate(self, texts: list[str]) -> Floats:
        return np.array([fluency(post) for post in self.token_log_probs(texts)])


def fluency(post: TokenLogProbs) -> float:
    """Return 100 × the logistic of the post's mean word gain, with penalties for repetition and for loops."""
    if not in_latin_script(post.text):
        return math.nan
    gains = word_gains(post)
    if not gains:
        return math.nan
    score = 50 + 50 * math.tanh((fmean(gains) - MIDPOINT_GAIN) / 2)  # This form of the logistic cannot overflow.
    units = WORD_OR_SYMBOL.findall(post.text.casefold())
    return score * (1 - repeated_share(units)) * (1 - looping_share(units)) ** LOOP_PENALTY_POWER


def word_gains(post: TokenLogProbs) -> list[float]:
    """Return each word's gain, which is log p(word | context) − RARITY_WEIGHT × log frequency(word).

    A word's probability includes its tokens and the punctuation before it. Hashtags and mentions are left out, and so
    is a word that repeats a bigram, because the model would merely copy it. A word of unknown frequency gains 0.
    """
    matches = list(WORD.finditer(post.text))
    word_of_token = np.searchsorted([match.end() for match in matches], post.token_ends)
    word_log_probs = np.bincount(word_of_token, weights=post.log_probs, minlength=len(matches))

    gains = []
    seen_bigrams: set[tuple[str, str]] = set()
    previous = ""
    for match, log_prob in zip(matches, word_log_probs, strict=False):  # This drops the tokens after the last word.
        word = match[0].casefold()
        is_hashtag_or_mention = post.text.endswith(("#", "@"), 0, match.start())
        if (previous, word) not in seen_bigrams and not is_hashtag_or_mention:
            frequency = word_frequency(word, "en")
            gains.append(max(log_prob - RARITY_WEIGHT * math.log(frequency), MIN_GAIN) if frequency else 0.0)
        seen_bigrams.add((previous, word))
        previous = word
    return gains


def repeated_share(units: list[str]) -> float:
    """Return the share of `units` (words and symbols) that end a trigram which has occurred before."""
    trigrams = list(zip(units, units[1:], units[2:], strict=False))
    return (len(trigrams) - len(set(trigrams))) / len(units)


def looping_share(units: list[str]) -> float:
    """Return the share of `units` (words and symbols) that are in a loop.

    A loop is a run in which each unit equals the one a fixed period earlier. The run must be longer than the period,
    and have at least four units.
    """
    in_loop = np.zeros(len(units), dtype=bool)
    for period in range(1, MAX_LOOP_PERIOD + 1):
        run_length = 0
        for i in range(period, len(units)):
            run_length = run_length + 1 if units[i] == units[i - period] else 0
            if run_length >= max(period + 1, 4):
                in_loop[i - run_length + 1 : i + 1] = True
    return float(in_loop.mean())
