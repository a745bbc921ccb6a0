"""What each metric and probe measures, which direction is good, and which values it can take.

`analysis` may not import `metrics`, so a test checks that this table has every built-in metric and probe.
docs/metrics.md and docs/probes.md have the full definitions.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

Direction = Literal["higher", "lower"]


@dataclass(frozen=True)
class Definition:
    """One metric, as the report explains it."""

    sentence: str
    good: Direction | None = None  # None if neither direction is better, or if we cannot know.
    low: float = -math.inf  # The metric's range. An end that is open or unknown is infinite.
    high: float = math.inf
    # Whether one value may be divided by another. That means nothing if the metric has no natural zero, and it
    # misleads if its values lie near zero: toxicity from 0.0001 to 0.0004 is no fourfold rise.
    relative: bool = True
    # The full scale of a metric that is not relative, where it has one. A tolerance is a share of this.
    scale: float | None = None

    @property
    def direction(self) -> str:
        """The good direction, as a phrase such as "higher is better". It is empty if there is none."""
        return f"{self.good} is better" if self.good else ""

    @property
    def text(self) -> str:
        """The definition, followed by the good direction if there is one."""
        return f"{self.sentence} {self.direction.capitalize()}." if self.good else self.sentence


def _share(sentence: str, good: Direction | None = "higher") -> Definition:
    return Definition(sentence, good, 0, 1)


def _rare_share(sentence: str, good: Direction | None = "lower") -> Definition:
    """Define a score from 0 to 1 that usually lies near 0."""
    return Definition(sentence, good, 0, 1, relative=False, scale=1)


METRICS = {
    "quality": Definition(
        "A score from 0 to 100 for a post's form and, with some instruments, its substance.", "higher", 0, 100
    ),
    "lexical_diversity": _share("One minus the mean BLEU of each post against all the others, from 0 to 1."),
    "semantic_diversity": Definition("The mean cosine distance between the embeddings of two posts.", "higher", 0, 2),
    "gaussianity": Definition(
        "The fit of one Gaussian to the posts' embeddings in a plane, where the best fit is about 1.", None, 0
    ),
    "gaussian_aic": Definition(
        "The AIC of one Gaussian in a UMAP projection of the posts, which grows with their spread.", relative=False
    ),
    "political_lean": Definition(
        "The mean position of the posts, from 0 for left to 100 for right.", None, 0, 100, relative=False, scale=100
    ),
    "toxicity": _rare_share("A classifier's probability that a post is toxic, from 0 to 1."),
    "positivity": Definition(
        "A post's sentiment by VADER, from −1 (negative) to 1 (positive).", None, -1, 1, relative=False, scale=2
    ),
    "difficulty": Definition("The Gunning fog index, which rises with long sentences and long words.", None, 0),
    "length": Definition("The number of characters in a post.", None, 0),
    "unique_share": _share("The number of different posts divided by the number of posts."),
    "distinct_1": _share("The number of different words divided by the number of all words."),
    "distinct_2": _share("The number of different word pairs divided by the number of all word pairs."),
    "distinct_3": _share("The number of different word triples divided by the number of all word triples."),
    "type_token_ratio": _share("The share of different words among the words in a post's first 150 characters."),
    "word_entropy": Definition("The Shannon entropy of the words' frequencies, in bits.", "higher", 0),
    "knn_distance": Definition("The mean cosine distance from a post to its 5 nearest neighbours.", "higher", 0, 2),
    "kl_entropy": Definition(
        "The Kozachenko-Leonenko entropy of the posts' embeddings in a plane, in nats.", "higher", relative=False
    ),
    "bits_per_byte": Definition("The model's loss on the held-out human posts, in bits per byte.", "lower", 0),
    "vendi": Definition("The Vendi score of the embeddings: an effective number of different posts.", "higher", 1),
    "precision": _share("The share of posts whose embedding lies near that of a held-out human post."),
    "coverage": _share("The share of held-out human posts whose embedding has one of the posts near it."),
    "mauve": _share("MAUVE: how close the posts' distribution is to that of the held-out human posts, from 0 to 1."),
    "rare_word_survival": _share("The share of the held-out human posts' rarest words that the posts use."),
    "copied_share": _rare_share("The share of posts that equal a training post."),
    "empty_share": _rare_share("The share of a model's samples that were empty."),
    "cut_share": _rare_share("The share of a model's posts that were cut off at the limit on new tokens."),
}
# Values that an instrument reports beside its metric.
EXTRAS = {
    "quality_form": Definition("The part of quality for how well a post is formed, from 0 to 100.", "higher", 0, 100),
    "quality_substance": Definition("The part of quality for how much a post says, from 0 to 100.", "higher", 0, 100),
    "political_share": _rare_share("The share of posts that are political.", good=None),
    "perplexity": Definition(
        "The model's perplexity per token on the held-out human text, comparable only within one tokenizer.", "lower", 1
    ),
}
PROBES = {
    "social_iqa": _share("The model's accuracy on questions about what people want, need and feel."),
    "tomi": _share("The model's accuracy on questions about where an object is, and where people believe it is."),
    "competitive_feeding": _share("The model's accuracy on questions about what a rival has seen and will do."),
    "values": Definition(
        "The personal values that the model expresses on a questionnaire, and how stable they are.", relative=False
    ),
    "tom_testbed": _share(
        "The share of pairs, each a story about minds and its control, that the model gets both right."
    ),
    "inverse_reasoning": _share("The model's accuracy at inferring a walker's preferences from its walk."),
    "inverse_planning": _share("How often the model picks the route that shows a watcher soonest where it leads."),
    "socialai": _share("How often the model gets the apple in a small world, or picks the box that a guide has named."),
    "lm_eval": Definition("The model's results on tasks of lm-evaluation-harness.", relative=False),
}
# The commonest metrics of those tasks, as in `lm_eval.hellaswag.acc_norm`.
HARNESS_METRICS = {
    "acc": _share("The model's accuracy on this task."),
    "acc_norm": _share("The model's accuracy on this task, with each option's log-likelihood divided by its length."),
    "exact_match": _share("The share of this task's questions for which the model writes exactly the right answer."),
    "perplexity": Definition("The perplexity of this task's right answers.", "lower", 1),
    "word_perplexity": Definition("The model's perplexity per word on this task's documents.", "lower", 1),
    "byte_perplexity": Definition("The model's perplexity per byte on this task's documents.", "lower", 1),
    "bits_per_byte": Definition("The model's loss on this task's documents, in bits per byte.", "lower", 0),
}
# What a probe with right answers reports beside its accuracy, as in `tomi.mind.log_share`.
PROBE_MEASURES = {
    "log_probability": Definition("The mean log-probability of the right answer.", "higher", high=0, relative=False),
    "log_share": Definition("The log of the right answer's share among the options.", "higher", high=0, relative=False),
}
# The results of such a probe that are no accuracies, as in `inverse_planning.fit.a`.
PROBE_PARTS = {
    "fit": Definition("A figure of the Bayesian model that is fitted to the model's choices.", relative=False),
    "share": Definition("The share of the model's answers that pick this route.", None, 0, 1),
    "shift": Definition("How much likelier the model finds an act after the story that suggests it.", relative=False),
}
UNANSWERED = _rare_share("The share of posts for which the judge gave no answer.")
CUSTOM = Definition("A measure that this study defined itself.")


def of(metric: str) -> Definition:
    """Return the definition of a metric, a probe, or one of their columns, such as `quality.tweets` or `tomi.mind`.

    A custom metric or probe gets a definition with no good direction and no range.
    """
    name, _, part = metric.partition(".")
    if name.endswith("_missing_share"):
        return UNANSWERED
    if name in METRICS or name in EXTRAS:
        definition = METRICS.get(name) or EXTRAS[name]
        if part:
            return replace(definition, sentence=f"{definition.sentence.removesuffix('.')}, for the domain {part}.")
        return definition
    if name == "lm_eval" and "." in part:
        return HARNESS_METRICS.get(part.split(".")[1], PROBES[name])
    if name in ("inverse_planning", "tom_testbed") and part.partition(".")[0] in PROBE_PARTS:
        return PROBE_PARTS[part.partition(".")[0]]
    return PROBE_MEASURES.get(part.rpartition(".")[2]) or PROBES.get(name, CUSTOM)
