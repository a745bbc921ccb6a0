"""What a chain prints: its settings, a table with a row of scores for each generation, and a closing summary."""

import logging
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from chain import learners
from chain.config import HELD_OUT_LOSS, Config
from chain.config.sizes import Sizes
from chain.corpus.clean import count_tokens
from chain.corpus.prepare import Corpus, name_of
from chain.store import HELD_OUT, Run
from driftchain.common.terminal import Terminal, excerpt

if TYPE_CHECKING:
    from chain.scoring.metric import MetricScorer

log = logging.getLogger(__name__)


class Column(NamedTuple):
    """A column of the table of scores."""

    heading: str
    number_format: str


METRIC_COLUMNS = {
    "quality": Column("quality", ".1f"),
    "lexical_diversity": Column("lexical", ".3f"),
    "semantic_diversity": Column("semantic", ".3f"),
    "gaussianity": Column("gaussian", ".3f"),
    "political_lean": Column("lean", ".1f"),
    "toxicity": Column("toxic", ".4f"),
    "length": Column("length", ".0f"),
    "bits_per_byte": Column("bits/B", ".3f"),
    "perplexity": Column("perplexity", ".4g"),
}
PROBE_HEADINGS = {
    "social_iqa": "social",
    "competitive_feeding": "feeding",
    "values": "values~base",
    "tom_testbed": "testbed",
    "inverse_reasoning": "walks",
    "inverse_planning": "routes",
}
MISSING_SUFFIX = "_missing_share"  # Ends the name of the share of posts for which a judge gave no answer.
EXAMPLE_POSTS = 3
PROMPT_END_CHARACTERS = 80
# The counts in a telephone chain's metadata that the summary reports, each completing "Texts that ...".
REPLY_PROBLEMS = {
    "clipped_texts": "were too long for the model, which got a part",
    "cut_posts": "were cut at sampling.max_new_tokens",
    "unanswered_texts": "got only empty replies, and were passed on unchanged",
}


class Display:
    """Prints one chain's progress. The methods are in the order in which they are called."""

    def __init__(self, config: Config, terminal: Terminal) -> None:
        self._config = config
        self._terminal = terminal
        self._capabilities = learners.capabilities(config)
        self._columns = {metric: METRIC_COLUMNS.get(metric, Column(metric, ".4g")) for metric in config.metrics}
        self._resumed_at = 0  # How many generations were stored when this process began.
        self._work_started = time.monotonic()
        self._run_to_watch: Run | None = None  # The run, until there has been a warning that its posts are cut.

    def header(self) -> None:
        """Print the scale, the model, the corpus and the task."""
        config = self._config
        models = config.base_models or config.served_models
        learner = f"model {', '.join(models)}" if models else f"learner {config.learner}"
        cluster = "" if config.cluster is None else f", cluster {config.cluster} of {config.clusters}"
        log.info(f"Scale {config.scale}, {learner}, corpus {name_of(config.dataset)}{cluster}{_describe_task(config)}")

    def progress(self, stage: str, done: int, total: int) -> None:
        """Show a bar for the current stage, such as training."""
        self._terminal.bar("stage", stage, done, total)

    def corpus(self, corpus: Corpus, sizes: Sizes) -> None:
        """Print the loaded corpus, what the chain will do with it, and notes on settings that may surprise."""
        config = self._config
        self._terminal.clear_bars()  # Model downloads come next, and draw bars of their own.
        dropped = f"; dropped {corpus.dropped_summary()}" if corpus.dropped else ""
        size = corpus.size_summary() if corpus.prompts else f"{len(corpus.texts):,}"
        edits = f"; {corpus.edited_summary()}" if corpus.prompts and corpus.edited_summary() else ""
        log.info(f"Posts: {size} from {corpus.origin['source']}{dropped}{edits}")
        if corpus.domains:
            log.info(
                f"Scores below are over all domains. Tables also have each one's, as in length.{min(corpus.domains)}."
            )
        if self._capabilities.trains:
            log.info(_describe_training(config, sizes))
            if config.ratio and not sizes.synthetic:
                log.warning("Note: this ratio rounds down to no synthetic posts. Raise ratio or train_size.")
        else:
            log.info(_describe_telephone(config, sizes))
        for metric in config.metrics:
            if metric not in (*config.post_metrics, *config.model_metrics):
                log.warning(f"Note: {metric} needs a trained model, so this chain goes without it.")
        if self._capabilities.samples and not config.task.continues:
            _warn_of_long_posts(corpus, config.sampling.max_new_tokens)

    def instruments(self, scorers: Sequence["MetricScorer"]) -> None:
        """Print the model, file or function behind each metric that has one."""
        for scorer in scorers:
            if scorer.source:
                log.info(f"  {scorer.metric}: {scorer.label}")
        if self._config.scale == "paper" and self._capabilities.trains:
            log.info("Note: the paper's 70B judge and stella embedder are opt-in. Without them, compare trends only.")

    def start(self, run: Run, done: int, device: str) -> None:
        """Print the run's folder, and start copying the output to its log. `done` generations are already stored."""
        self._terminal.clear_bars()
        self._terminal.log_to(run.log_path)
        self._resumed_at = done
        if self._capabilities.samples and not self._config.task.continues:  # A continuation always runs to its cap.
            self._run_to_watch = run
        state = f"resuming after {done} stored generations" if done else "starting"
        log.info(f"Run: {run.folder}, {state}, on {device}\n")

    def heading(self, run: Run) -> None:
        """Print the table's heading, with a column for each metric and each probe's main result."""
        if self._config.base_models:
            for metric in self._config.model_metrics:
                heading = self._columns[metric].heading
                measure = "loss" if metric == HELD_OUT_LOSS else metric
                log.info(f"In the row `human`, {heading} is the untuned model's {measure} on the held-out human posts.")
        if self._config.probes:
            log.info("The row `human` has the probes of the untrained model. The report adds chance and shortcuts.")
        for probe in self._config.probes:
            headline = run.info.probes[probe]["headline"]
            name = f"{probe}.{headline}" if headline else probe
            self._columns[name] = Column(PROBE_HEADINGS.get(probe, probe), ".3f")
        log.info(self._format_row("gen", [column.heading for column in self._columns.values()]))

    def log(self, generation: int, values: dict[str, float | None]) -> None:
        """Print a generation's row. Where there is no terminal to draw bars on, add the time left."""
        cells = [_format_cell(values, name, column) for name, column in self._columns.items()]
        line = self._format_row("human" if generation == HELD_OUT else str(generation), cells)
        for name, value in values.items():
            if name.endswith(MISSING_SUFFIX) and value:
                line += f"  ({name} {value:.2f})"

        made = generation + 1 - self._resumed_at  # How many generations this process has made.
        left = self._config.generations - generation - 1
        if made <= 0:
            self._work_started = time.monotonic()
        elif left and not self._terminal.interactive:
            seconds_each = (time.monotonic() - self._work_started) / made
            line += f"  {math.ceil(seconds_each * left / 60)} min left"
        log.info(line)
        if self._run_to_watch and generation != HELD_OUT:
            self._warn_if_most_are_cut(self._run_to_watch, generation)
        if made >= 0:
            self._terminal.bar("chain", "generations", generation + 1, self._config.generations)

    def finish(self, run: Run, plotted: bool, findings: str = "") -> None:
        """Print why any score is NaN, some first and last posts, the `findings`, and where the results are."""
        self._terminal.clear_bars()
        generations = self._config.generations
        scores = [score for generation in range(HELD_OUT, generations) for score in run.scores(generation).values()]
        for metric, reason in sorted({(score.metric, score.reason) for score in scores if score.reason}):
            log.info(f"{metric} is nan where {reason}.")
        if not self._capabilities.trains:
            for key, problem in REPLY_PROBLEMS.items():
                if count := sum(run.meta(generation)[key] for generation in range(generations)):
                    log.info(f"Texts that {problem}: {count:,}")
        for generation in sorted({0, generations - 1}):
            self._print_examples(run, generation)
        if findings:
            log.info(f"\n{findings}")
        plot = f"Plot: {run.plot_path}\n" if plotted else ""
        log.info(f"\n{plot}Posts, scores and log: {run.folder}")

    def _warn_if_most_are_cut(self, run: Run, generation: int) -> None:
        cut = run.meta(generation).get("cut_posts", 0)
        if 2 * cut <= self._config.eval_size:  # A generation has at least that many posts, so they need not be read.
            return
        generated = sum(post.is_output for post in run.posts(generation))
        if 2 * cut > generated:
            self._run_to_watch = None
            log.warning(
                f"Note: most posts of generation {generation} ({cut:,} of {generated:,}) were cut at "
                f"{self._config.sampling.max_new_tokens:,} tokens. Raise sampling.max_new_tokens. If they are cut at "
                "any length, the model does not write its end token, or has begun to loop."
            )

    def _print_examples(self, run: Run, generation: int) -> None:
        is_human = generation == 0 and not self._capabilities.trains
        log.info("\nThe texts began as:" if is_human else f"\nGeneration {generation} wrote:")
        for post in run.evaluated(generation)[:EXAMPLE_POSTS]:
            domain = f"{post.domain}: " if post.domain else ""
            log.info(f"  - {domain}{example(post.text, post.prompt, self._config.task.continues)}")

    def _format_row(self, label: str, cells: Sequence[str]) -> str:
        row = f"{label:>5}"
        for cell, column in zip(cells, self._columns.values(), strict=True):
            row += "  " + cell.rjust(max(len(column.heading), 6))
        return row


def example(text: str, prompt: str | None, continues: bool) -> str:
    """Return a post for a list in the terminal, under its prompt. Of a prompt that it continues, show the end."""
    if prompt is None:
        return excerpt(text)
    prompt = " ".join(prompt.split())
    if continues and len(prompt) > PROMPT_END_CHARACTERS:
        prompt = "..." + prompt[-PROMPT_END_CHARACTERS:]
    return f"{excerpt(prompt)}\n    => {excerpt(text)}"


def _describe_task(config: Config) -> str:
    if config.task.continues:
        block, prefix = config.task.block_and_prefix
        return f", task continue ({prefix:,} tokens of prompt and {block - prefix:,} to generate)"
    return f", task {config.task.name}" if config.task.has_prompts else ""


def _format_cell(values: dict[str, float | None], name: str, column: Column) -> str:
    if name not in values:
        return "-"
    value = values[name]
    return "nan" if value is None else format(value, column.number_format)


def _describe_training(config: Config, sizes: Sizes) -> str:
    size = "the whole pool" if config.regime == "accumulate_all" else f"{sizes.train:,} posts"
    line = (
        f"Chain: ratio {config.ratio:g}, seed {config.seed}, {config.generations} generations; each trains on "
        f"{size} and adds {sizes.synthetic:,} synthetic and {sizes.human:,} human ones to the pool"
    )
    departures = {key: value for key, value in config.departures.items() if key != "task"}  # The header has the task.
    section_labels = {"policy": config.policy.name, "pool": _describe_pool(config)}
    for key, value in departures.items():
        line += f"; {key} {section_labels.get(key, value)}"
    return line


def _describe_pool(config: Config) -> str:
    options = {"deduplicated": config.pool.deduplicate, "reuses human posts": config.pool.reuse_human}
    return " and ".join(label for label, is_on in options.items() if is_on)


def _describe_telephone(config: Config, sizes: Sizes) -> str:
    task = "your prompt" if config.telephone.prompt else f"the task {config.telephone.task}"
    return (
        f"Telephone: seed {config.seed}; {sizes.eval:,} texts are passed on {config.generations - 1} times, with {task}"
    )


def _warn_of_long_posts(corpus: Corpus, max_new_tokens: int) -> None:
    sample = corpus.sample(512)
    share = sum(count_tokens(text) >= max_new_tokens for text in sample) / len(sample)
    if share > 0.1:
        log.warning(
            f"Note: {share:.0%} of these posts are longer than the {max_new_tokens} tokens that a model may write, so "
            "synthetic posts will be shorter. Raise sampling.max_new_tokens or lower dataset.max_tokens."
        )
