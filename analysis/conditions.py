"""Sorts chains into conditions, and names the conditions.

A *condition* is the set of chains that differ in nothing but ratio, seed and cluster. Only chains of one condition and
one ratio are ever averaged. A condition's name is its dataset's name followed by its *arm*: the fewest settings that
tell it from the other conditions, as in "tweets, policy oracle". Conditions that differ only in their corpus form a
*family*.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from analysis import paper
from analysis.plotting.style import short_label
from analysis.settings import IMPORTED_CONDITION, chain_settings, clusters_of, instruments_and_probes
from chain.store import Run

# The sections of the config that each learner reads.
LEARNER_KEYS = {
    "lora": ("train_size", "sampling", "model", "lora", "train", "dtype", "engine"),
    "full": ("train_size", "sampling", "model", "train", "dtype", "engine"),
    "ngram": ("train_size", "sampling", "ngram"),
    "copy": ("train_size",),
    "custom": ("train_size", "own_learner"),
    "telephone": ("sampling", "model", "dtype", "engine"),
}
# The columns that `assign_conditions` returns for every study.
FIXED_COLUMNS = ("run", "dataset", "ratio", "seed", "cluster", "learner", "arm", "condition", "family")
BASELINE = "baseline"  # The name of an arm whose distinguishing settings all follow the paper's protocol.
UNNAMED = "no condition"  # The same for imported chains, which follow no protocol that we know.
# These instruments project embeddings onto a plane that is fitted on each corpus. Their descriptions name that corpus
# under `fitted_on`.
PLANE_INSTRUMENTS = ("embedding", "shared_umap")
_PREFIX_LEFT_OUT_OF_NAMES = re.compile(r"^(dataset|telephone|sampling|policy)\.")


def assign_conditions(runs: Sequence[Run], shown: Callable[[str, Any], Any] = lambda key, value: value) -> pd.DataFrame:
    """Return a row for each chain, with FIXED_COLUMNS and the settings in which the conditions differ.

    `shown` returns, for a setting's key and value, what a condition's name may show of it.
    """
    has_first_release = any(run.info.config.get("defaults_version", 1) == 1 for run in runs)
    settings = pd.DataFrame([_condition_settings(run, has_first_release) for run in runs], dtype=object)
    settings = settings.loc[:, settings.nunique(dropna=False) > 1]
    method_keys = [key for key in settings.columns if key != "corpus" and not key.startswith("dataset")]
    corpus_keys = [key for key in ("dataset", "corpus") if key in settings.columns]
    condition_keys = [*method_keys, *corpus_keys]
    settings = _fill_missing_instruments(settings, condition_keys)

    as_text = _as_text(settings)
    condition_numbers = _group_numbers(as_text, condition_keys)
    one_per_condition = as_text[~condition_numbers.duplicated()]
    name_keys = [key for key in _distinguishing_keys(one_per_condition) if key != "dataset"]
    # These settings get a column in the table, although the conditions' names do not need them.
    unnamed_keys = [key for key in method_keys if settings[key].nunique() > 1 and key not in name_keys]
    chains = _chain_rows(runs, settings[[*name_keys, *unnamed_keys]])

    arms = {
        condition_numbers[row]: _arm_name(settings.loc[row, name_keys], shown, runs[row].is_imported)
        if name_keys
        else ""
        for row in one_per_condition.index
    }
    chains["arm"] = condition_numbers.map(arms)
    chains["condition"] = chains["dataset"].map(short_label) + chains["arm"].map(lambda arm: f", {arm}" if arm else "")
    if chains["condition"].nunique() < len(arms):  # Two long values were shortened to the same label.
        for column in ("arm", "condition"):
            chains[column] += condition_numbers.map(" ({})".format)
    chains["family"] = _group_numbers(as_text, method_keys)
    return chains.sort_values(["dataset", *name_keys, "ratio", "cluster", "seed"], key=_sortable, ignore_index=True)


def instrument_key(description: Mapping[str, Any], has_first_release: bool = True) -> str:
    """Return a label that two instruments share exactly when their scores may be compared.

    Unlike a fingerprint, the label ignores how a model was served, and which corpus a plane was fitted on.
    `has_first_release` says whether release 0.1.0 may have measured some of the scores that are compared.
    """
    ignored = ["fingerprint", "served"]
    # Self-BLEU names its tokenizer only on corpora that release 0.1.0 split differently. It is the same on all others.
    if description["name"] == "self_bleu" and not has_first_release:
        ignored.append("tokenizer")
    if description["name"] in PLANE_INSTRUMENTS:
        ignored.append("fitted_on")
    tag = _short_hash({key: value for key, value in description.items() if key not in ignored})
    if "tag" in description:  # It describes a probe.
        return f"#{tag}"
    return f"{description['name']} on {description['sample']} posts #{tag}"


def _condition_settings(run: Run, has_first_release: bool) -> dict[str, Any]:
    """Return everything in which two chains must agree to belong to one condition."""
    learner = run.learner
    # Ignore the sections of the config that only other learners read.
    ignored = {key for keys in LEARNER_KEYS.values() for key in keys} - set(LEARNER_KEYS.get(learner, ()))
    ignored |= {"scale", "cluster", "clustering", "mode"}
    settings = {key: value for key, value in chain_settings(run).items() if key.partition(".")[0] not in ignored}
    settings["dataset"] = run.info.corpus.name
    settings["corpus"] = _corpus_hash(run)
    settings["learner"] = learner
    if run.is_imported:
        settings["has_ratio"] = run.has_ratio
    settings["generations"] = run.info.generations
    for cluster in clusters_of(run).values():
        for metric, score in cluster.get("profile", {}).items():
            settings[f"instruments.profile.{metric}"] = instrument_key(score["instrument"], has_first_release)
    for metric, description in instruments_and_probes(run).items():
        settings[f"instruments.{metric}"] = instrument_key(description, has_first_release)
    return settings


def _corpus_hash(run: Run) -> str:
    """Return a hash of the human posts and the prompt. Clusters that were made together get the same hash."""
    cluster_sets = [cluster["set"] for cluster in clusters_of(run).values()]
    digests = [cluster_set["corpus"]["digest"] for cluster_set in cluster_sets] or run.info.corpus.digest
    identity = run.info.identity
    prompt = [identity[key] for key in ("instruction", "template") if key in identity]
    return _short_hash([digests, cluster_sets, *prompt])


def _fill_missing_instruments(settings: pd.DataFrame, condition_keys: list[str]) -> pd.DataFrame:
    """Give a chain that lacks a metric the instrument of similar chains, so that it joins their condition."""

    def fill(values: pd.Series) -> pd.Series:
        return values.ffill().bfill()

    instrument_keys = [key for key in settings.columns if key.startswith("instruments.")]
    similar = _group_numbers(_as_text(settings), [key for key in condition_keys if key not in instrument_keys])
    for key in instrument_keys:
        settings[key] = fill(settings[key].groupby(similar).transform(fill))
    return settings


def _chain_rows(runs: Sequence[Run], settings: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for run, (_, run_settings) in zip(runs, settings.iterrows(), strict=True):
        info = run.info
        labels = {"run": run.name, "dataset": info.corpus.name, "ratio": info.ratio, "seed": info.seed}
        rows.append({**labels, "cluster": info.config.get("cluster"), **run_settings, "learner": run.learner})
    return pd.DataFrame(rows).astype({"cluster": "Int64", "ratio": float})


def _distinguishing_keys(conditions: pd.DataFrame) -> list[str]:
    """Return a few keys that together tell the conditions apart. The learner is included whenever it differs."""
    chosen = ["learner"] if "learner" in conditions.columns else []
    for key in sorted(conditions.columns, key=_naming_order):
        if _group_numbers(conditions, [*chosen, key]).nunique() > _group_numbers(conditions, chosen).nunique():
            chosen.append(key)
    return chosen


def _naming_order(key: str) -> tuple[int, bool, bool, bool]:
    """Return a sort key that puts first the settings that a condition's name should use.

    The method comes before the corpus. Otherwise the corpus alone would tell two conditions apart, and their names
    would hide that their methods differ too. Instruments and paths make long labels, so they come late.
    """
    if key in ("learner", IMPORTED_CONDITION):
        rank = 0
    elif key == "dataset":
        rank = 2
    elif key.startswith("dataset."):
        rank = 3
    elif key == "corpus":
        rank = 4
    else:
        rank = 1
    if key == "has_ratio":
        rank = 5
    return rank, key not in paper.PROTOCOL, key.startswith("instruments."), key.endswith("path")


def _arm_name(settings: pd.Series, shown: Callable[[str, Any], Any], is_imported: bool) -> str:
    """Name an arm after these settings, without those in which it follows the paper's protocol."""
    labels = [
        _setting_label(str(key), shown(str(key), value))
        for key, value in settings.dropna().items()
        if paper.PROTOCOL.get(str(key)) != value
    ]
    return ", ".join(labels) or (UNNAMED if is_imported else BASELINE)


def _setting_label(key: str, value: Any) -> str:
    if key == IMPORTED_CONDITION or (key, value) == ("learner", "imported"):
        return short_label(value)
    if key == "has_ratio":
        return "with a ratio" if value else "no ratio"
    if key == "dataset.party.left_share":
        return f"{value:.0%} left"
    if key == "models_per_generation":
        return f"{value} models"
    if key == "lora.targets":
        return f"{key} {'+'.join(json.loads(value))}"
    if key == "pool.deduplicate":
        return "deduplicated"
    return f"{_PREFIX_LEFT_OUT_OF_NAMES.sub('', key)} {short_label(value)}"


def _as_text(settings: pd.DataFrame) -> pd.DataFrame:
    return settings.fillna("unset").astype(str)


def _group_numbers(table: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Return a number for each row. Rows that agree in all the `keys` get the same number."""
    return table.groupby(keys).ngroup() if keys else pd.Series(0, table.index)


def _sortable(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.astype(str)


def _short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
