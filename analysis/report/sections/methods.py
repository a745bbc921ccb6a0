"""The section "Methods": a paragraph that could go into a paper, written from what the runs record.

There is one paragraph for each learner and task, so all the `runs` that a function here receives agree in those two.
Where they differ in another setting, the sentence lists every value, as in "temperature 1 or 1.5".
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from analysis import definitions
from analysis.plotting.style import column_name
from analysis.report.content import ReportData, Section, Table
from analysis.report.sections.methods_statistics import statistics_paragraph
from analysis.report.wording import counted, in_words, instrument_model, model_name
from analysis.sentences import listed
from analysis.settings import clusters_of, corpus_parts, is_telephone
from chain.store import HELD_OUT, CorpusInfo, Run

# Each completes "We ran 6 chains of 20 generations …".
TASK_WORDING = {
    "post": "by the protocol of Kovač et al. (2025)",
    "continue": "in which models continued human text, as in Shumailov et al. (2024) and Drayson et al. (2025)",
    "respond": "in which models answered human prompts",
}
# Each completes "Every later generation trained …".
REGIME_WORDING = {
    "accumulate": "on that many posts from the whole pool",
    "replace": "only on the posts that had just been added",
    "accumulate_all": "on the whole pool",
}
# Each completes "Training posts were drawn …". The fields are the policy's settings.
POLICY_WORDING = {
    "uniform": "uniformly without replacement",
    "filter": "among the posts that passed a filter on {metric} ({by} from {low} to {high})",
    "random_filter": "among a random subset as large as the set that passed a filter on {metric} ({by} from {low} to "
    "{high})",
    "resample": "with weight (1 − q)^{power:g} and at most {most_draws} times each, where q is a detector's "
    "probability that the post is synthetic, and the detector was fitted on further human posts and on further posts "
    "of generation 0's model (Drayson et al., 2025)",
    "random_resample": "at most {most_draws} times each, with the weights (1 − q)^{power:g} of a detector of synthetic "
    "posts dealt out to the posts at random",
    "oracle": "from the truly human posts, {repeats} up to {most_draws} times each, and only then from the "
    "synthetic posts",
    "edit": "uniformly from a pool whose synthetic posts were edited training posts, in which each token with a "
    "probability over {threshold:g} was drawn again from the top {top_k}{excluding} (Zhu et al., 2025)",
}
SAMPLING_WORDING = {
    "top_k": "top-k",
    "top_p": "top-p",
    "min_p": "min-p",
    "repetition_penalty": "a repetition penalty of",
}
# The works that the paragraphs may cite, by how their citations begin.
REFERENCES = {
    "Drayson et al.": "Drayson, Yilmaz and Lampos (2025). Machine-generated text detection prevents language model "
    "collapse. arXiv:2502.15654.",
    "Kovač et al.": "Kovač, Perez, Portelas, Dominey and Oudeyer (2025). Recursive Training Loops in LLMs: How "
    "training data properties modulate distribution shift in generated data? EMNLP 2025.",
    "Perez et al.": "Perez et al. (2025). When LLMs Play the Telephone Game. arXiv:2407.04503.",
    "Shumailov et al.": "Shumailov, Shumaylov, Zhao, Papernot, Anderson and Gal (2024). AI models collapse when "
    "trained on recursively generated data. Nature 631, 755–759.",
    "Zibakhsh Shabgahi et al.": "Zibakhsh Shabgahi et al. (2025). arXiv:2509.08972.",
    "Zhu et al.": "Zhu et al. (2025). How to Synthesize Text Data without Model Collapse? arXiv:2412.14689.",
}
FINE_TUNING = ("lora", "full")
MODEL_WORDING = {"bits_per_byte": "bits per byte", "perplexity": "perplexity"}
PROBE_COUNTS = ("questions", "episodes", "shots", "personas", "turns", "messages", "orders")


def section(data: ReportData) -> Section:
    study = data.study
    paragraphs = []
    tasks = study.chains.index.map(lambda name: _task(study.runs[name]))
    for _, chains in study.chains.groupby(["learner", tasks]):
        runs = [study.runs[name] for name in chains.index]
        paragraphs.append(_paragraph(runs, chains))
    if statistics := statistics_paragraph(data):
        paragraphs.append(statistics)
    references = [entry for citation, entry in REFERENCES.items() if any(citation in text for text in paragraphs)]
    instruments = _instrument_table(list(study.runs.values()))
    tables = []
    if len(instruments):
        tables.append(Table("instruments", "The instrument that measured each metric.", instruments))
    return Section("Methods", paragraphs=paragraphs, bullets=references, tables=tables)


def _instrument_table(runs: Sequence[Run]) -> pd.DataFrame:
    chain_counts: Counter[tuple[Any, ...]] = Counter()
    for run in runs:
        for metric, instrument in run.info.instruments.items():
            details = (instrument["sample"], instrument.get("version"), instrument["fingerprint"])
            chain_counts[metric, instrument["name"], instrument_model(instrument), *details] += 1
    columns = ["metric", "instrument", "model", "posts", "version", "fingerprint", "chains"]
    return pd.DataFrame([(*row, count) for row, count in chain_counts.items()], columns=columns)


def _paragraph(runs: Sequence[Run], chains: pd.DataFrame) -> str:
    if runs[0].is_imported:
        return " ".join([*_describe_import(runs), *_describe_scoring(runs), _describe_software(runs)])
    sentences = [
        *_describe_design(runs, chains),
        *_describe_corpora(runs),
        *_describe_clusters(runs),
        *_describe_protocol(runs),
        *_describe_sampling(runs),
        *_describe_scoring(runs),
        *_describe_probes(runs),
        _describe_software(runs),
    ]
    return " ".join(sentences)


def _setting(runs: Sequence[Run], key: str) -> str:
    """Return the values that a dotted key has in these runs, as in "5 or none". It is empty if no run sets the key."""
    values: list[Any] = [run.config for run in runs]
    for part in key.split("."):
        values = [config_section.get(part) for config_section in values]
    text = in_words((value for value in values if value is not None), "or")
    return f"{text} or none" if text and None in values else text


def _task(run: Run) -> str:
    return str(run.config["task"]["name"])


# The chains and their human posts


def _values_of(noun: str, values: Iterable[float]) -> str:
    """Return a noun with its values, as in "seed 0" or "seeds 0 and 1"."""
    distinct = set(values)
    return f"{noun}{'s' if len(distinct) > 1 else ''} {in_words(distinct)}"


def _describe_design(runs: Sequence[Run], chains: pd.DataFrame) -> Iterator[str]:
    generations = _setting(runs, "generations")
    seeds = _values_of("seed", chains["seed"])
    if is_telephone(runs[0].learner):
        yield (
            f"We ran {counted(len(runs), 'telephone run')} of {generations} generations by the protocol of Perez et "
            f"al. (2025), with {seeds}."
        )
    else:
        yield (
            f"We ran {counted(len(runs), 'chain')} of {generations} generations {TASK_WORDING[_task(runs[0])]}, "
            f"at synthetic {_values_of('ratio', chains['ratio'])} and with {seeds}."
        )
    if unfinished := int((~chains["finished"]).sum()):
        yield f"Of these, {unfinished:,} had not finished."
    arms = list(chains["arm"].unique())
    if len(arms) > 1:
        yield (
            f"They formed {len(arms)} arms ({listed(arms, limit=12, separator='; ')}). Where the arms differ in a "
            "setting, we give each value."
        )


def _describe_import(runs: Sequence[Run]) -> Iterator[str]:
    """Say only what the imported table said. The run's other settings are defaults, which describe nothing."""
    sources = in_words(run.info.imported.source for run in runs if run.info.imported)
    generations = in_words((run.info.generations for run in runs), "or")
    yield f"We analysed {counted(len(runs), 'chain')} of {generations} generations, imported from {sources}."
    if ratios := [run.info.ratio for run in runs if run.has_ratio]:
        yield f"The data gave the {_values_of('ratio', ratios)}."
    yield "[Describe how these posts were generated.]"


def _describe_corpora(runs: Sequence[Run]) -> Iterator[str]:
    corpora = [corpus for run in runs for corpus in corpus_parts(run).values()]
    yield f"The human posts were from {in_words(map(_corpus_label, corpora))}."
    for domains in sorted({in_words(run.info.corpus.domains) for run in runs if run.info.corpus.domains}):
        yield f"A mix held equal shares of {domains}, and each domain was scored separately."


def _corpus_label(corpus: CorpusInfo) -> str:
    """Return a corpus's name, with its size and how its posts were selected. A cluster gets its whole corpus's size."""
    size = corpus.cluster["set"]["corpus"]["posts"] if corpus.cluster else corpus.posts
    origin = corpus.origin
    lengths = f"{origin['min_tokens']} to {origin['max_tokens']} tokens"
    details = {
        "post": [f"{size:,} posts", lengths],
        "continue": [f"{size:,} blocks"],
        "respond": [f"{size:,} responses of {lengths}"],
    }[origin.get("task", {"name": "post"})["name"]]
    if where := origin.get("where"):
        details.append(f"where {where['column']} is {in_words(where['values'], 'or')}")
    party = origin.get("party", {})
    if party.get("left_share") is not None:
        # `origin` leaves out settings at their defaults. So `by` is there only if the sides come from lean scores.
        details.append(f"{party['left_share']:.0%} from the left, by {'lean score' if 'by' in party else 'party'}")
    if band := origin.get("band"):
        scale = f"{band['metric']} quantiles" if "by" in band else band["metric"]
        ends = [f"{word} {band[end]:.3g}" for word, end in (("from", "low"), ("to", "high")) if end in band]
        details.append(" ".join([scale, *ends]))
    return f"{corpus.name} ({', '.join(details)})"


def _describe_clusters(runs: Sequence[Run]) -> Iterator[str]:
    clusters = [cluster for run in runs for cluster in clusters_of(run).values()]
    if not clusters:
        return
    embedders = in_words((model_name(cluster["set"]["embedder"]) for cluster in clusters), "or")
    counts = in_words((cluster["set"]["asked"]["clusters"] for cluster in clusters), "or")
    methods = in_words(cluster["method"] for cluster in clusters)
    sizes = [cluster["posts"] for cluster in clusters]
    yield (
        f"A corpus was embedded with {embedders} and split into {counts} overlapping clusters of {min(sizes):,} to "
        f"{max(sizes):,} posts ({methods})."
    )
    if samples := [score["instrument"]["sample"] for cluster in clusters for score in cluster["profile"].values()]:
        yield f"Each cluster was profiled on {in_words(samples, 'or')} posts."
    yield "A chain on clusters used one cluster from each of its corpora."


# How the posts were generated


def _describe_protocol(runs: Sequence[Run]) -> Iterator[str]:
    if is_telephone(runs[0].learner):
        yield (
            f"Generation 0 consisted of {_setting(runs, 'eval_size')} human texts. In each later generation, "
            f"{_base_models(runs)} received each text of the generation before in the prompt {_instructions(runs)}. "
            "No model was trained. Hashtags were removed before scoring."
        )
    else:
        yield from _describe_task(runs)
        yield from _describe_pool(runs)
        yield _describe_learner(runs)


def _describe_task(runs: Sequence[Run]) -> Iterator[str]:
    task = _task(runs[0])
    if task == "post":
        return
    if task == "continue":
        tokens = "the (first) base model's tokens" if runs[0].learner in FINE_TUNING else "words and symbols"
        yield (
            f"Documents were cut into blocks of {_setting(runs, 'task.block_tokens')} tokens, counted in {tokens}. "
            f"A block's first {_setting(runs, 'task.prefix_tokens')} tokens were its prompt, and the rest was its "
            "post. Whole documents were held out."
        )
    else:
        yield "A post was a response to a prompt. No post with a held-out prompt was trained on."
    yield (
        "The scored posts followed the held-out prompts in every generation, and did not join the pool. The pool's "
        "synthetic posts followed the prompts of generation 0's training set. Metrics saw no prompt."
    )


def _describe_pool(runs: Sequence[Run]) -> Iterator[str]:
    configs = [run.config for run in runs]
    regimes = dict.fromkeys(_regime_wording(config["regime"]) for config in configs)
    policies = dict.fromkeys(_policy_wording(config["policy"]) for config in configs)
    human = dict.fromkeys(
        "posts drawn again from generation 0's training set" if config["pool"]["reuse_human"] else "unused human posts"
        for config in configs
    )
    weights = "weights" if runs[0].learner == "full" else "adapter"
    yield (
        f"Generation 0 trained on {_setting(runs, 'train_size')} human posts. Every generation added that many posts "
        f"to a pool: its own posts made up the share given by the ratio, and {' or '.join(human)} the rest. "
        f"Every later generation trained {'; or '.join(regimes)}. Training posts were drawn {'; or '.join(policies)}."
    )

    most_models = max(config["models_per_generation"] for config in configs)
    chain_counts = {
        "the pool was deduplicated": sum(config["pool"]["deduplicate"] for config in configs),
        f"training continued from the previous generation's {weights}": sum(
            config["init"] == "previous" for config in configs
        ),
        f"a generation had up to {most_models} models, each with its own training set": sum(
            config["models_per_generation"] > 1 for config in configs
        ),
    }
    for variation, count in chain_counts.items():
        if count:
            share = "all" if count == len(runs) else f"{count:,}"
            yield f"In {share} of these chains, {variation}."


def _regime_wording(regime: str) -> str:
    return REGIME_WORDING.get(regime, f"under the regime {regime}")


def _policy_wording(policy: Mapping[str, Any]) -> str:
    if policy["name"] == "custom":
        return f"by {policy['_target_']}"
    fields = {
        **policy,
        "low": "the lowest" if policy.get("low") is None else f"{policy['low']:g}",
        "high": "the highest" if policy.get("high") is None else f"{policy['high']:g}",
        "repeats": "without replacement and, where those were too few, again,"
        if policy.get("in_rounds")
        else "with replacement,",
        "excluding": ", excluding itself" if policy.get("exclude") is True else "",
    }
    return POLICY_WORDING[policy["name"]].format_map(fields)


def _describe_learner(runs: Sequence[Run]) -> str:
    setting = partial(_setting, runs)
    learner = runs[0].learner
    if learner in FINE_TUNING:
        return _describe_fine_tuning(runs)
    if learner == "ngram":
        return (
            f"No neural model was trained: each generation was a fresh n-gram model of order {setting('ngram.order')} "
            f"with interpolated Kneser-Ney smoothing (discount {setting('ngram.discount')})."
        )
    if learner == "custom":
        return f"Each generation's model was made by {setting('own_learner._target_')}."
    return "No model was trained: each generation's posts were drawn from its training set, with replacement."


def _describe_fine_tuning(runs: Sequence[Run]) -> str:
    setting = partial(_setting, runs)
    models = _base_models(runs)
    if any(run.config["init"] == "base" for run in runs):
        models = f"a fresh {models}"
    method = f"all the weights of {models}, with its dropout off"
    if runs[0].learner == "lora":
        targets = [run.config["lora"]["targets"] for run in runs]
        modules = dict.fromkeys(in_words(names) if names else "every attention and MLP projection" for names in targets)
        method = (
            f"{models} with LoRA (rank {setting('lora.rank')}, alpha {setting('lora.alpha')}, dropout "
            f"{setting('lora.dropout')}) on {'; or on '.join(modules)}"
        )
    text = (
        f"Each generation fine-tuned {method}. The optimiser was AdamW (epochs {setting('train.epochs')}, batch size "
        f"{setting('train.batch_size')}, peak learning rate {setting('train.lr')}, {setting('train.warmup_steps')} "
        f"warm-up steps, linear decay, weight decay {setting('train.weight_decay')}). The loss covered only the post, "
        f"which followed {_what_posts_follow(runs)}."
    )
    if truncated := [run for run in runs if run.config["train"]["ignore_above"] is not None]:
        share = "all" if len(truncated) == len(runs) else f"{len(truncated):,}"
        text += (
            f" In {share} of these chains, a token with a probability above {_setting(truncated, 'train.ignore_above')}"
            " added no loss in training (truncated cross-entropy; Zibakhsh Shabgahi et al., 2025)."
        )
    return text


def _what_posts_follow(runs: Sequence[Run]) -> str:
    task = _task(runs[0])
    prompt = f"the instruction {_instructions(runs)}" if task == "post" else "its prompt"
    datasets = [run.config["dataset"] for run in runs]
    templates = {part["template"] for dataset in datasets for part in dataset["domains"].values() or [dataset]}
    if templates == {"{instruction}" if task == "continue" else "plain"}:
        return prompt
    quoted = [f"“{template}”" for template in templates if template != "chat"]
    wordings = [f"the template {in_words(quoted, 'or')}"] if quoted else []
    if "chat" in templates:
        wordings.append("the model's own chat template")
    return f"{prompt}, in {' or '.join(wordings)}"


def _describe_sampling(runs: Sequence[Run]) -> Iterator[str]:
    if runs[0].learner in ("copy", "custom"):  # These learners do not read the sampling settings.
        return
    searched = [run for run in runs if run.config["sampling"].get("beams") and run.learner in FINE_TUNING]
    sampled = [run for run in runs if run not in searched]
    methods = []
    if sampled:
        settings = [f"temperature {_setting(sampled, 'sampling.temperature')}", *_limits(sampled, SAMPLING_WORDING)]
        methods.append(f"sampled with {', '.join(settings)}")
    if searched:
        penalty = _limits(searched, ["repetition_penalty"])
        methods.append(
            " with ".join([f"found by a beam search of width {_setting(searched, 'sampling.beams')}", *penalty])
        )
    length = f"up to {_setting(runs, 'sampling.max_new_tokens')} tokens"
    if _task(runs[0]) == "continue":
        rests = (run.config["task"]["block_tokens"] - run.config["task"]["prefix_tokens"] for run in runs)
        caps = (run.config["sampling"]["max_new_tokens"] for run in runs)
        length = f"to exactly {in_words(map(min, rests, caps), 'or')} tokens, with the end token barred"
    yield f"Posts were {'; or '.join(methods)}, {length}."


def _limits(runs: Sequence[Run], keys: Iterable[str]) -> list[str]:
    """Return a phrase such as "top-k 50" for each of these sampling keys that is in use."""
    values = {key: _setting(runs, f"sampling.{key}") for key in keys}
    return [f"{SAMPLING_WORDING[key]} {value}" for key, value in values.items() if value not in ("", "0")]


def _base_models(runs: Sequence[Run]) -> str:
    names = []
    for run in runs:
        names += [model_name(name, run.info.model_revisions.get(name)) for name in run.config["model"]["names"]]
    return in_words(names, "or")


def _instructions(runs: Sequence[Run]) -> str:
    """Return the runs' instructions in quotation marks. A mix has one instruction for each domain."""
    texts: list[str] = []
    for run in runs:
        instruction = run.info.identity["instruction"]
        texts += instruction.values() if isinstance(instruction, dict) else [instruction]
    return in_words((f"“{' '.join(text.split())}”" for text in texts), "or")


# How the posts and the models were measured


def _describe_scoring(runs: Sequence[Run]) -> Iterator[str]:
    labels_by_metric: dict[str, set[str]] = {}
    for run in runs:
        for metric, instrument in run.info.instruments.items():
            label = f"{instrument['name']} instrument"
            if model := instrument_model(instrument):
                label += f" with {model}"
            if instrument["sample"] != run.info.eval_size:
                label += f", on {instrument['sample']:,} posts"
            labels_by_metric.setdefault(metric, set()).add(label)
    if labels_by_metric:
        yield _describe_sample(runs)
    for metric, labels in labels_by_metric.items():
        name = column_name(metric)
        instruments = in_words(labels, "or")
        definition = definitions.of(metric)
        if definition is definitions.CUSTOM:
            yield f"{name} is our own measure ({instruments})."
        else:
            yield f"{name} is {definition.sentence[0].lower()}{definition.sentence[1:-1]} ({instruments})."

    scored_generations = set()
    for run in runs:
        for spec in run.info.recipes.values():
            if spec["generations"]:  # A negative generation counts from the end.
                scored_generations.add(in_words(number % run.info.generations for number in spec["generations"]))
    if scored_generations:
        yield f"Some or all of these metrics were measured only in generations {in_words(scored_generations, 'or')}."
    if losses := [words for key, words in MODEL_WORDING.items() if any(key in run.values(HELD_OUT) for run in runs)]:
        given = "" if _task(runs[0]) == "post" else ", given their prompts"
        yield f"We measured the {' and '.join(losses)} of each generation's model on the held-out posts{given}."


def _describe_sample(runs: Sequence[Run]) -> str:
    unit = "generation and domain" if any(run.info.corpus.domains for run in runs) else "generation"
    size = _setting(runs, "eval_size")
    if not runs[0].is_imported:
        return f"We scored {size} posts per {unit}, and as many held-out human posts."
    has_human_posts = any(run.scores(HELD_OUT) for run in runs)
    scores_all = all(run.info.imported and run.info.imported.scores_all for run in runs)
    scored = "every post" if scores_all else f"up to {size} posts per {unit}"
    return f"We scored {scored}{', and a sample of human posts' if has_human_posts else ''}."


def _describe_probes(runs: Sequence[Run]) -> Iterator[str]:
    labels = {_probe_label(name, probe) for run in runs for name, probe in run.info.probes.items()}
    if labels:
        yield f"Each generation's model and the untrained model answered {in_words(labels)}, by log-likelihood."


def _probe_label(name: str, probe: Mapping[str, Any]) -> str:
    details = [probe.get("target") or probe.get("source") or "built in"]
    details += [f"{probe[key]:,} {key}" for key in PROBE_COUNTS if key in probe]
    every = probe["settings"]["every"]
    if every > 1:
        details.append(f"every {every} generations and the last")
    return f"{name} ({', '.join(details)})"


def _describe_software(runs: Sequence[Run]) -> str:
    packages = []
    for package in runs[0].info.versions:
        if versions := in_words((run.info.versions.get(package) or "" for run in runs), "or"):
            packages.append(f"{package} {versions}")
    return f"Software: {', '.join(packages)}."
