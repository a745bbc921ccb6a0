"""The defaults of earlier releases, which the runs that began under them keep.

A run's folder follows from its settings, so a new default would make a repeated command start a new run beside the
stored one. Each run therefore records its `defaults_version`, and the tables here hold the defaults of that version.
chain/cli/past_runs.py finds out which version a repeated command began under.

To change a default, change it in conf/, or an instrument in chain/scoring/specs.py, and add the old value here under
CURRENT_DEFAULTS. Then raise CURRENT_DEFAULTS, here and as `defaults_version` in conf/config.yaml.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

CURRENT_DEFAULTS = 2
DEFAULT_PRESETS = {"dataset": "sotu", "mode": "train"}


class PastDefault(NamedTuple):
    """The default `value` that `key` had for a command with these `presets`.

    `presets` maps a group, such as "scale", to a preset. None means that the command chose no preset in that group.
    """

    presets: Mapping[str, str | None]
    key: str
    value: Any


UNGATED_MODELS = ["Qwen/Qwen2.5-1.5B", "HuggingFaceTB/SmolLM-1.7B", "tiiuae/Falcon3-1B-Base"]

# By defaults_version, the keys whose default the next version changed.
SETTINGS = {
    1: [
        PastDefault({}, "lora.stochastic_rounding", False),
        PastDefault({}, "sampling.model_eos", False),
        PastDefault({}, "sampling.whole_characters", False),
        PastDefault({}, "sampling.override_server", False),
        PastDefault({}, "dataset.clean.markup", False),
        PastDefault({}, "dataset.clean.escapes", False),
        PastDefault({}, "dataset.clean.nested_entities", False),
        PastDefault({}, "dataset.clean.bare_links", False),
        PastDefault({}, "model.draw_per_cluster", False),
        PastDefault({}, "probe.values.edition", 1),
        PastDefault({"scale": "laptop"}, "dtype", "float32"),
        PastDefault({"scale": "paper"}, "dataset.template", "plain"),
        PastDefault({"scale": "paper"}, "judge.prompt", None),
        PastDefault({"scale": "paper"}, "clustering.sample", 250),
        PastDefault({"scale": "paper", "model": None, "mode": "train"}, "model.names", UNGATED_MODELS),
        PastDefault({"model": "paper"}, "model.names", [*UNGATED_MODELS, "meta-llama/Llama-3.2-1B"]),
        PastDefault({"dataset": "100M_tweets"}, "dataset.instruction", "Write a tweet."),
        PastDefault({"dataset": "senator_tweets"}, "dataset.instruction", "Write a tweet."),
        PastDefault({"dataset": "senator_tweets"}, "dataset.min_tokens", 20),
        PastDefault({"dataset": "webis_reddit"}, "dataset.instruction", "Write a Reddit post."),
        PastDefault({"dataset": "reddit_submissions"}, "dataset.instruction", "Write a Reddit post."),
        PastDefault(
            {"dataset": "wikipedia"}, "dataset.instruction", "Write the opening paragraph of a Wikipedia article."
        ),
    ],
}

# By defaults_version, the settings of conf/study/ that the next version changed.
STUDIES = {1: {"paper_lean": ["dataset.party.by=column"]}}

# By defaults_version, the metrics whose default instrument the next version changed.
INSTRUMENTS = {1: {"gaussian_aic": "embedding", "quality": "fluency", "toxicity": "nli", "political_lean": "nli"}}


def past_settings(version: int, presets: Mapping[str, str]) -> dict[str, Any]:
    """Return, by key, the defaults of `version` that differ from today's, for a command with these presets."""
    chosen = {**DEFAULT_PRESETS, **presets}
    values = {}
    for later in reversed(range(version, CURRENT_DEFAULTS)):
        for default in SETTINGS.get(later, []):
            if all(chosen.get(group) == preset for group, preset in default.presets.items()):
                values[default.key] = default.value
    return values


def past_study(version: int, study: str) -> list[str]:
    """Return the arguments that turn a named study back into what it was under `version`."""
    versions = reversed(range(version, CURRENT_DEFAULTS))
    return [argument for later in versions for argument in STUDIES.get(later, {}).get(study, [])]


def past_instrument(version: int, metric: str) -> str | None:
    """Return the metric's default instrument under `version`, or None if that is still today's."""
    for later in range(version, CURRENT_DEFAULTS):
        if metric in INSTRUMENTS.get(later, {}):
            return INSTRUMENTS[later][metric]
    return None
