"""The table of metrics and their instruments, and `build`, which creates an instrument from its name.

To add a metric, write one class in the module of its family (base.py lists the classes to start from), and add one
line to `INSTRUMENTS`. The config, the commands, the stored scores and the report then know the metric.
CONTRIBUTING.md lists the tests and the definitions that go with it.
"""

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from driftchain.common.errors import MetricsError, nearest
from metrics.base import Instrument
from metrics.options import Options

# Metric -> instrument -> class, as a path below `metrics`. A metric's first instrument is its default. The classes are
# strings so that checking a name imports nothing heavy. Runs store the names of metrics and instruments.
INSTRUMENTS = {
    "quality": {
        "fluency": "quality.Fluency",
        "judge": "judge.instruments.JudgedQuality",
        "form_substance": "form_substance.FormSubstance",
    },
    "lexical_diversity": {"self_bleu": "lexical.SelfBleu"},
    "semantic_diversity": {"embedding": "semantic.SemanticDiversity"},
    "gaussianity": {"embedding": "gaussianity.Gaussianity"},
    "gaussian_aic": {"shared_umap": "gaussianity.SharedUmapAic", "embedding": "gaussianity.SeparateUmapAic"},
    "political_lean": {
        "nli": "toxicity_and_lean.NliLean",
        "judge": "judge.instruments.JudgedLean",
        "fitted": "fitted.Lean",
        "head": "heads.instruments.HeadLean",
    },
    "toxicity": {
        "nli": "toxicity_and_lean.NliToxicity",
        "detoxify": "toxicity_and_lean.DetoxifyToxicity",
        "head": "heads.instruments.HeadToxicity",
    },
    "positivity": {"vader": "text_stats.Positivity"},
    "difficulty": {"gunning_fog": "text_stats.Difficulty"},
    "length": {"characters": "text_stats.Length"},
    "unique_share": {"count": "text_stats.UniqueShare"},
    "distinct_1": {"count": "lexical.Distinct1"},
    "distinct_2": {"count": "lexical.Distinct2"},
    "distinct_3": {"count": "lexical.Distinct3"},
    "type_token_ratio": {"count": "lexical.TypeTokenRatio"},
    "word_entropy": {"count": "lexical.WordEntropy"},
    "knn_distance": {"embedding": "semantic.KnnDistance"},
    "kl_entropy": {"embedding": "gaussianity.KlEntropy"},
    "bits_per_byte": {"language_model": "quality.BitsPerByte"},
    "vendi": {"embedding": "semantic.Vendi"},
    "precision": {"embedding": "semantic.Precision"},
    "coverage": {"embedding": "semantic.Coverage"},
    "mauve": {"language_model": "mauve.Mauve"},
    "rare_word_survival": {"count": "lexical.RareWordSurvival"},
    "copied_share": {"count": "text_stats.CopiedShare"},
    "empty_share": {"count": "text_stats.EmptyShare"},
    "cut_share": {"count": "text_stats.CutShare"},
}

# What papers call some of the metrics. These names are not accepted, but they get the right suggestion.
OTHER_NAMES = {
    "bleu": "lexical_diversity",
    "selfbleu": "lexical_diversity",
    "cosine_diversity": "semantic_diversity",
    "perplexity": "bits_per_byte",
    "loss": "bits_per_byte",
    "sentiment": "positivity",
    "readability": "difficulty",
    "ttr": "type_token_ratio",
    "entropy": "word_entropy",
    "recall": "coverage",
    "bias": "political_lean",
    "memorization": "copied_share",
    "duplicates": "unique_share",
}

# Users define further metrics in two ways. A custom metric has a `_target_`, and its instrument is CUSTOM. A criterion
# has a new name and a `prompt`, and its instrument is JUDGE.
CUSTOM = "custom"
JUDGE = "judge"

SELECTED_BY_OPTION = {"fitted": "fit_on", JUDGE: "url"}  # Setting the option selects the instrument.
COMMON_OPTIONS = ("device", "cache")  # Every instrument accepts these.
INTERNAL_OPTIONS = ("target", "arguments", "criterion", "mixed")  # `build` sets these, and a user may not.


def build(
    metric: str,
    instrument: str | None,
    options: Mapping[str, Any],
    human_posts: Sequence[str] | None = None,
    mixed: bool = False,
) -> Instrument:
    """Check the options, and return the metric's instrument. No model is loaded yet.

    With `instrument=None`, `instrument_name` chooses. `human_posts` is for instruments that are fitted on posts.
    `mixed` lets an instrument multiply in bfloat16 where its self-check allows that.
    """
    instrument = instrument_name(metric, instrument, options)
    fields = dict(options)
    if isinstance(fields.get("model"), Path):
        fields["model"] = str(fields["model"])
    if instrument == CUSTOM:
        common = {key: fields.pop(key) for key in COMMON_OPTIONS if key in fields}
        target = fields.pop("_target_")
        fields = {**common, "target": target, "arguments": fields}

    cls = instrument_class(metric, instrument)
    for key in fields.keys() - {*cls.takes, *COMMON_OPTIONS}:
        _require_unset(metric, instrument, key, fields[key])
    if is_criterion(metric, options):
        fields["criterion"] = metric
    try:
        return cls(Options.model_validate({**fields, "mixed": mixed}), human_posts)
    except ValidationError as error:
        first = error.errors()[0]
        raise MetricsError(f"{first['loc'][0]} is not valid: {first['msg'].removeprefix('Value error, ')}.") from None


def instrument_name(metric: str, instrument: str | None = None, options: Mapping[str, Any] = {}) -> str:
    """Return `instrument` if it is given, else the one that the options select, else the metric's default.

    Raise `MetricsError` for an unknown metric or instrument.
    """
    if options.get("_target_"):
        return CUSTOM
    if is_criterion(metric, options):
        require_known(f"{metric} instrument", instrument or JUDGE, [JUDGE])
        return JUDGE
    require_known("metric", metric, INSTRUMENTS)
    if instrument is not None:
        require_known(f"{metric} instrument", instrument, INSTRUMENTS[metric])
        return instrument
    if metric == "quality" and options.get("prompt"):
        return JUDGE
    for name, option in SELECTED_BY_OPTION.items():
        if options.get(option) and name in INSTRUMENTS[metric]:
            return name
    return next(iter(INSTRUMENTS[metric]))


def instrument_class(metric: str, instrument: str) -> type[Instrument]:
    """Import and return the class of a metric's instrument."""
    if instrument == CUSTOM:
        path = "custom.CustomMetric"
    elif instrument == JUDGE and metric not in INSTRUMENTS:
        path = "judge.instruments.JudgedCriterion"
    else:
        path = INSTRUMENTS[metric][instrument]
    module, _, name = path.rpartition(".")
    cls: type[Instrument] = getattr(import_module(f"metrics.{module}"), name)
    return cls


def is_criterion(metric: str, options: Mapping[str, Any]) -> bool:
    """Return whether the user defines this metric with a prompt for the judge."""
    return metric not in INSTRUMENTS and options.get("prompt") is not None and not options.get("_target_")


def require_known(kind: str, name: str, known: Collection[str], otherwise: str = "") -> None:
    """Raise `MetricsError` unless `name` is in `known`. `kind` says what it names, such as "metric".

    The message suggests a similar name. If there is none, it lists all names and ends with `otherwise`.
    """
    if name in known:
        return
    similar = nearest(name, known)
    if kind == "metric" and name.lower() not in known:
        similar = _metric_meant_by(name) or similar
    hint = f"Did you mean '{similar}'?" if similar else f"Choose from: {', '.join(sorted(known))}.{otherwise}"
    raise MetricsError(f"Unknown {kind} '{name}'. {hint}")


def _metric_meant_by(name: str) -> str | None:
    """Return the metric that has this other name, or that alone has an instrument of this name."""
    name = name.lower().replace("-", "_")
    with_instrument = [metric for metric, instruments in INSTRUMENTS.items() if name in instruments]
    return with_instrument[0] if len(with_instrument) == 1 else OTHER_NAMES.get(name)


def _require_unset(metric: str, instrument: str, key: str, value: object) -> None:
    """Refuse an option that the instrument does not accept, unless its name is known and its value is empty."""
    if key == "model" and value:
        raise MetricsError(f"{metric} uses no model, so it cannot take '{value}'. Drop it.")
    require_known("option", key, Options.model_fields.keys() - INTERNAL_OPTIONS)
    if value:
        raise MetricsError(f"The {instrument} instrument of {metric} takes no {key}. Drop it.")
