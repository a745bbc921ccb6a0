"""A chain's identity: all that decides its posts, and nothing else.

A run's folder is named after the hash of its identity, so repeating a command finds the run again. The identity's keys
are stored with every run, and never change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from chain import policies
from chain.config import Config, roles
from chain.learners.custom import target_of
from driftchain.common.hub import Checkpoint

# The keys that decide only what later generations train on.
POOL_KEYS = ("ratio", "regime", "pool", "policy")


def identity(config: Config, models: Sequence[str], corpus_digest: str) -> dict[str, Any]:
    """Return the identity of a chain.

    `models` identifies each base model, and `corpus_digest` stands for every key that selects human posts. Most keys
    are included as their roles say (see chain/config/roles.py). This function adds the parts that are not plain
    config values, such as a custom policy's description, and those that count only under some settings.
    """
    values = config.as_dict()
    hashed_settings = roles.hashed(values, config.learner_kind)
    if "policy" in hashed_settings:
        custom_arguments = {name: values["policy"][name] for name in config.policy.model_extra or {}}
        hashed_settings["policy"] |= custom_arguments | policies.build(config).describe()
    if config.fine_tunes:
        hashed_settings |= _optional_fine_tuning_settings(config)
    elif config.learner_kind == "custom":
        hashed_settings["own_learner"] = target_of(config).describe()
    elif config.learner_kind == "telephone":
        hashed_settings |= {"keeps_end": config.telephone.keeps_end, "served": config.served_models}
        if config.served_models:  # The server decides how it runs its models.
            hashed_settings.pop("dtype", None)
            hashed_settings.pop("engine", None)
            if config.sampling.override_server:
                hashed_settings["sampling"]["override_server"] = True
    return {**hashed_settings, "models": list(models), "instruction": _instruction(config), "corpus": corpus_digest}


def of_first_model(chain_identity: Mapping[str, Any], checkpoints: Sequence[Checkpoint]) -> dict[str, Any]:
    """Return what decides the model of generation 0, apart from its training posts."""
    settings = {key: value for key, value in chain_identity.items() if key not in POOL_KEYS}
    return {**settings, "revisions": [checkpoint.commit for checkpoint in checkpoints]}


def _instruction(config: Config) -> object:
    """Return what the learner is told before it generates a post: one text, or in a mix one for each domain."""
    if config.learner_kind == "telephone":
        return config.telephone.template
    if config.fine_tunes and not config.task.has_prompts:
        return config.dataset.instructions if config.dataset.domains else config.dataset.instruction
    # The other learners and tasks read no instruction, but they do tell a mix's domains apart.
    return dict.fromkeys(config.dataset.domains, "") if config.dataset.domains else ""


def _optional_fine_tuning_settings(config: Config) -> dict[str, Any]:
    """Return a fine-tuning learner's optional settings, each only if it is in use and can change the posts."""
    settings: dict[str, Any] = {}
    templates = {name: domain.template for name, domain in config.dataset.domains.items()}
    if set(templates.values() or [config.dataset.template]) != {"plain"}:
        settings["template"] = templates or config.dataset.template
    if config.learner == "lora" and config.lora.stochastic_rounding and config.dtype in ("auto", "bfloat16"):
        settings["stochastic_rounding"] = True
    if config.draws_per_cluster:
        settings["draw_per_cluster"] = True
    return settings
