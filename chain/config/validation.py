"""The checks that span several keys. The schema checks each value by itself."""

from collections.abc import Collection, Sequence

from chain.config.policy import POLICIES, Filter, Resample
from chain.config.schema import HELD_OUT_LOSS, MODEL_METRICS, Config
from driftchain.common.errors import ChainError
from metrics import probes, registry

# A custom metric or probe becomes a column of the tables, so it cannot have the name of these existing columns.
COLUMNS = ("run", "dataset", "generation", "post", "text", "political_share", "empty_draws", "cut_posts", HELD_OUT_LOSS)

# Names that came after the first release, in which a custom metric or probe could have their name.
LATER_KEYS = {"task", "tom_testbed", "inverse_reasoning", "inverse_planning", "socialai", "lm_eval"}


def check_any_config(config: Config) -> None:
    """Refuse what no verb can use: an unknown or clashing name, or limits on length that leave no post."""
    custom_metrics = config.custom_metrics
    known_metrics = [*registry.INSTRUMENTS, *custom_metrics]
    taken_names = {*COLUMNS, *Config.model_fields, *probes.PROBES} - LATER_KEYS
    _require_free_names("metric", custom_metrics, taken_names)
    _require_free_names("probe", config.probe.custom, {*taken_names, *known_metrics})
    for probe in config.probes:
        registry.require_known("probe", probe, [*probes.PROBES, *config.probe.custom])
    for metric in [*config.metrics, *config.clustering.metrics]:
        how_to_define = (
            f" One of your own needs instruments.{metric}._target_=FILE.FUNCTION in each command, "
            f"or instruments.{metric}.prompt for the judge."
        )
        is_model_metric = metric in MODEL_METRICS and metric not in config.clustering.metrics
        if not is_model_metric:
            registry.require_known("metric", metric, known_metrics, how_to_define)
    for metric, instrument in config.instruments.items():
        if metric not in custom_metrics:
            registry.instrument_name(metric, instrument.name)  # It raises if the metric has no such instrument.
    for dataset in config.dataset.parts.values():
        if dataset.min_tokens > dataset.max_tokens:
            raise ChainError(
                f"dataset.min_tokens ({dataset.min_tokens}) is above dataset.max_tokens ({dataset.max_tokens}). "
                "Change one."
            )
        if dataset.band.metric:
            registry.require_known("metric", dataset.band.metric, known_metrics)


def check_chain(config: Config) -> None:
    """Refuse settings with which a chain cannot run."""
    refuse_file_keys(config)
    _check_cluster(config)
    _check_telephone(config)
    _check_task(config)
    _check_learner(config)
    _check_sizes(config)
    if isinstance(config.policy, Filter):
        registry.require_known("metric", config.policy.metric, [*registry.INSTRUMENTS, *config.custom_metrics])
    for generation in config.score.generations or []:
        if not -config.generations <= generation < config.generations:
            raise ChainError(
                f"score.generations has {generation}, but generations run from 0 to {config.generations - 1}."
            )


def refuse_file_keys(config: Config) -> None:
    """Refuse the keys that only make sense when `score` is given a file of posts."""
    is_set = {
        "score.reference": bool(config.score.reference),
        "score.training": bool(config.score.training),
        f"instruments.{HELD_OUT_LOSS}": HELD_OUT_LOSS in config.instruments,
    }
    for key in is_set:
        if is_set[key]:
            raise ChainError(f"{key} is for scoring a file of posts; a chain has its own. Drop it.")


def require_one_cluster(config: Config) -> None:
    """Refuse `clusters` without `cluster`. Only `corpus` and `sweep` take all clusters at once."""
    if config.clusters and config.cluster is None:
        raise ChainError(
            f"A chain runs on one cluster. Set cluster= to a number from 0 to {config.clusters - 1}, "
            "or use `python -m chain sweep` for all of them."
        )


def refuse_unused(typed_keys: Collection[str], configs: Sequence[Config]) -> None:
    """Refuse a typed key that has no effect in any of the chains. The setting that it needs was likely forgotten."""
    for prefix, needed in _unused_prefixes(typed_keys, configs).items():
        for key in typed_keys:
            if key.startswith(prefix):
                raise ChainError(f"{key} has no effect without a setting such as {needed}. Add that, or drop the key.")


def policies_with(key: str) -> list[str]:
    """Return the built-in policies that take a key such as policy.low."""
    section, _, field = key.partition(".")
    return [name for name, policy in POLICIES.items() if section == "policy" and field in policy.model_fields]


def _unused_prefixes(typed_keys: Collection[str], configs: Sequence[Config]) -> dict[str, str]:
    """Return the prefixes of the keys that no chain reads, each with a setting that would make a chain read them."""
    unused = {}
    if not any(config.learner == "ngram" for config in configs):
        unused["ngram."] = "learner=ngram"
    if not any(config.learner_kind == "lora" for config in configs):
        unused["lora.targets"] = "learner=lora"
    if all(config.learner == "full" for config in configs):
        unused["lora."] = "learner=lora"
    if not any(config.fine_tunes for config in configs):
        unused["train.ignore_above"] = unused["sampling.beams"] = "learner=lora"
    if not any(config.task.continues for config in configs):
        unused["task.block_tokens"] = unused["task.prefix_tokens"] = unused["dataset.document"] = "task=continue"
    if not any(config.task.name == "respond" for config in configs):
        unused["dataset.prompt_column"] = "task=respond"
    if all(config.task.has_prompts for config in configs):
        unused["dataset.instruction"] = "task=post"
    if not any(config.clusters for config in configs):
        unused["clustering."] = "clusters=40"
    if not any(config.mode == "telephone" for config in configs):
        unused["telephone."] = "mode=telephone"

    used_probes = {name for config in configs for name in config.probes}
    custom_probes = [name for config in configs for name in config.probe.custom]
    for name in [*probes.PROBES, *custom_probes]:
        if name not in used_probes:
            unused[f"probe.{name}."] = f"probes=[{name}]"
    if not used_probes:
        unused["probe."] = "probes=[competitive_feeding]"

    used_policies = {config.policy.name for config in configs}
    for key in typed_keys:
        accepting_policies = policies_with(key)
        if accepting_policies and used_policies.isdisjoint([*accepting_policies, "custom"]):
            unused[key] = f"policy={accepting_policies[0]}"

    for name in ("social_iqa", "tomi"):
        if not any(getattr(config.probe, name).shots for config in configs):
            unused[f"probe.{name}.examples"] = f"probe.{name}.shots=4"
    if not any(config.judge.model for config in configs):
        unused["judge.prompt"] = "judge.model=NAME"
    if all(config.telephone.prompt for config in configs):
        unused["telephone.task"] = "telephone.prompt=null"
    return unused


def _require_free_names(kind: str, names: Collection[str], taken_names: Collection[str]) -> None:
    for name in names:
        if not name.isidentifier() or name in taken_names or name.startswith("train_"):
            raise ChainError(f"A {kind} cannot be called '{name}'. Give it a word that no column has.")


def _check_cluster(config: Config) -> None:
    if config.cluster is None:
        return
    if not config.clusters:
        raise ChainError(f"cluster={config.cluster} needs the number of clusters. Set clusters=, such as clusters=40.")
    if config.cluster >= config.clusters:
        raise ChainError(f"There is no cluster {config.cluster}: they run from 0 to {config.clusters - 1}.")


def _check_telephone(config: Config) -> None:
    if config.mode != "telephone":
        return
    unusable = list(config.departures)
    if config.learner != "lora":
        unusable.append("learner")
    if config.ratio != 1:
        unusable.append("ratio")
    if unusable:
        raise ChainError(
            f"mode=telephone trains nothing and has no pool, so it takes no {unusable[0]}. Drop one of the two."
        )


def _check_task(config: Config) -> None:
    if not config.task.continues:
        return
    block, prefix = config.task.block_and_prefix
    if prefix >= block:
        raise ChainError(
            f"task.prefix_tokens ({prefix}) leaves nothing of a block of {block} tokens to continue. "
            "Lower it, or raise task.block_tokens."
        )
    if config.fine_tunes and config.train.max_tokens < block:
        raise ChainError(
            f"train.max_tokens ({config.train.max_tokens}) would cut every block of {block} tokens. "
            "Drop it, or lower task.block_tokens."
        )


def _check_learner(config: Config) -> None:
    """Refuse what the learner cannot do."""
    if config.probes and config.learner_kind in ("copy", "telephone"):
        setting = "learner=copy" if config.learner_kind == "copy" else "mode=telephone"
        raise ChainError(
            f"Probes need a trained model, and {setting} has none. `python -m chain score` probes any model."
        )
    if config.init == "previous" and not config.fine_tunes:
        raise ChainError(f"init=previous needs weights, and learner={config.learner} has none. Drop one of the two.")
    if config.init == "previous" and len(set(config.model.names)) > 1:
        raise ChainError(f"init=previous stays on one base model. Name one, as in model.names={config.model.names[0]}.")
    if config.sampling.beams and not config.task.has_prompts:
        raise ChainError("sampling.beams would make every post the same. Set task=continue or task=respond.")
    if config.policy.name == "edit" and config.learner not in ("lora", "full", "ngram"):
        raise ChainError("policy=edit needs each token's probabilities. Use learner=lora or ngram, or another policy.")
    if config.learner == "custom" and config.dataset.domains:
        raise ChainError("Your own learner is not told a post's domain, so it cannot run on a mix. Give it one corpus.")


def _check_sizes(config: Config) -> None:
    """Refuse sizes that leave a model, or the detector, without posts."""
    if config.models_per_generation > config.eval_size:
        raise ChainError("Each model must write a scored post. Lower models_per_generation, or raise eval_size.")
    if isinstance(config.policy, Resample) and (config.policy.examples or config.train_size) < 4:
        raise ChainError(
            "The detector of policy=resample has too few posts to learn from. Set policy.examples=4 or more."
        )
    if 0 < config.synthetic_size < config.models_per_generation:
        raise ChainError("Each model must add a post to the pool. Lower models_per_generation, or raise train_size.")
