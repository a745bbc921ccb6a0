"""The checks of one chain, from the cheapest to the slowest. They write no run."""

import gc
import logging
import shlex
from collections.abc import Callable, Sequence
from statistics import fmean

from chain import learners, policies
from chain.cli import common
from chain.cli.doctor import machine, timing
from chain.cli.doctor.findings import Findings
from chain.config import Config
from chain.config.sizes import Sizes
from chain.corpus.enough import check_size
from chain.corpus.load import CorpusLoader
from chain.corpus.prepare import Corpus
from chain.jobs.site import Site
from chain.jobs.site import split as split_site
from chain.scoring import specs
from chain.scoring.metric import MetricScorer
from chain.scoring.probing import Prober
from driftchain.common import devices
from driftchain.common.errors import ChainError
from driftchain.common.hub import Checkpoint
from driftchain.common.progress import Progress
from driftchain.common.terminal import Terminal, only_warnings
from driftchain.common.wording import counted, duration

log = logging.getLogger(__name__)


def main(arguments: list[str], terminal: Terminal) -> None:
    """Check that this machine can run the chain that the arguments describe."""
    site, _, settings = split_site(arguments)
    resumed = common.resumption(settings)
    if resumed:
        config = resumed.config
    else:  # A missing corpus is one of the doctor's findings, so it is not refused here.
        config = common.config_of_command(settings, terminal, _gpu_test(site), check=lambda config: None)
    _run_checks(config, site, settings, common.stage_bar(terminal), resumed.run.committed() if resumed else 0)


def _gpu_test(site: Site) -> Callable[[], bool]:
    """Return the function that tells whether the chain would have a GPU, which decides scale=auto."""
    if site.launcher == "slurm":
        return lambda: site.gpus_asked != 0
    return _machine_has_gpu


def _machine_has_gpu() -> bool:
    """Tell whether this machine has a GPU. An unusable one counts too, so that scale=auto is still `paper`."""
    return devices.gpu_problem() is not None or devices.has_gpu()


def _run_checks(config: Config, site: Site, settings: Sequence[str], progress: Progress, stored: int) -> None:
    """Print a line for each check, and raise if any failed.

    `settings` are the command's, without `site.*`. `stored` is how many generations a resumed run has.
    """
    log.info(f"Checking a chain at scale {config.scale}, of {counted(config.generations, 'generation')}\n")
    findings = Findings()
    gpus = _gpus_per_job(config, site)
    with only_warnings():
        machine.check_driver(findings, config)
        # `device` is None if this machine cannot use the chain's device. The checks that need it are then skipped.
        is_login_node = site.launcher == "slurm" and gpus > 0 and not _machine_has_gpu()
        if is_login_node:
            device = None
            config = config.model_copy(update={"device": "cpu"})
            srun = shlex.join(["srun", "--gres=gpu:1", "--mem=32G", "python", "-m", "chain", "doctor", *settings])
            findings.add("skip", "PyTorch", f"the jobs have a GPU and this machine has none. For the rest: {srun}")
        else:
            device = machine.check_pytorch(findings, config)
        machine.check_slurm(findings, site, gpus)
        machine.check_disk(findings, config)
        corpus = _check_data(findings, config, progress)
        checkpoints = _check_models(findings, config)
        machine.check_saved_weights(findings, config, checkpoints, config.generations - stored)
        models_fit = _check_memory(findings, config, checkpoints, device)
        scorers = _check_instruments(findings, config, corpus, device)
        if device and models_fit:
            trials = _run_self_checks(findings, config, corpus, checkpoints, device)
            _estimate_time(findings, config, corpus, trials, scorers)
        else:
            for check in ("Self-check", "Time"):
                findings.add("skip", check, "it needs the chain's device, and its models in memory")
    if findings.failed:
        failed = ", ".join(dict.fromkeys(findings.failed))
        raise ChainError(f"This chain cannot run here yet. Fix what failed: {failed}.")
    log.info("\nNo check failed.")


def _gpus_per_job(config: Config, site: Site) -> int:
    if site.gpus_asked is not None:
        return site.gpus_asked
    has_large_models = config.scale == "paper" and bool(config.base_models) and config.device != "cpu"
    return 1 if has_large_models or config.device.startswith("cuda") else 0


def _check_data(findings: Findings, config: Config, progress: Progress) -> Corpus | None:
    """Return the corpus, or None if it cannot be loaded or is too small."""
    with findings.catching("Data"):
        corpus = CorpusLoader(config, progress).corpus(config.cluster)
        check_size(corpus, config)
        needed = Sizes.of(config).humans_needed(config.generations)
        findings.add("ok", "Data", f"{corpus.usable:,} posts from {corpus.origin['source']}; it needs {needed:,}")
        return corpus
    return None


def _check_models(findings: Findings, config: Config) -> list[Checkpoint]:
    """Check whatever would make the chain's posts. Return the base models that could be fetched."""
    if config.served_models:
        with findings.catching("Models"):
            learners.load_speakers(config, learners.Resources())  # Each sends the server a greeting.
            findings.add("ok", "Models", f"{config.telephone.url} answers for {', '.join(config.served_models)}")
        return []
    if not config.base_models:
        with findings.catching("Models"):
            learners.build(config, learners.Resources())  # This imports a custom learner, and checks its arguments.
            findings.add("skip", "Models", f"learner={config.learner} has no base model")
        return []

    checkpoints = []
    for name in config.base_models:
        with findings.catching("Models"):
            checkpoints.append(learners.fetch_checkpoint(name, config.uses_chat_template))
    if len(checkpoints) == len(config.base_models):
        findings.add("ok", "Models", f"on disk: {', '.join(config.base_models)}")
    return checkpoints


def _check_memory(findings: Findings, config: Config, checkpoints: Sequence[Checkpoint], device: str | None) -> bool:
    """Return whether the base models are known to fit into memory."""
    if device is None:
        findings.add("skip", "Memory", "it depends on the chain's device")
        return False
    if not checkpoints:
        findings.add("skip", "Memory", "there is no base model to fit into it")
        return True

    from driftchain.lm import footprint

    with findings.catching("Memory"):
        training = None
        if config.fine_tunes:
            training = learners.build_fine_tuning(config, learners.Resources(checkpoints, device)).training
        estimate = footprint.estimate(checkpoints, config.model_dtype, device, training)
        if estimate.problem is None:
            findings.add("ok", "Memory", estimate.summary)
            return True
        findings.add("FAIL", "Memory", estimate.problem)
    return False


def _check_instruments(
    findings: Findings, config: Config, corpus: Corpus | None, device: str | None
) -> list[MetricScorer]:
    """Load each instrument, the probes and the policy, and return the metrics' scorers that loaded.

    Without the chain's device, the instruments are only downloaded, and the policy is skipped.
    """
    failures_before = len(findings.failed)
    anchors = corpus.anchors() if corpus else {}
    scorers = []
    for metric, spec in specs.choose(config.post_metrics, config.as_dict()).items():
        with findings.catching("Instruments"):
            scorer = MetricScorer(metric, spec, config.eval_size, anchors, device or "cpu", cache=False)
            if device:
                scorer.instrument.load()
            else:
                scorer.instrument.fetch()
            scorers.append(scorer)
    with findings.catching("Instruments"):
        Prober(config.probes, config.as_dict()["probe"])
    if device:
        with findings.catching("Instruments"):
            policies.build(config).load()
    if len(findings.failed) == failures_before:
        names = [f"{scorer.metric} ({scorer.spec.instrument})" for scorer in scorers] + config.probes
        findings.add("ok", "Instruments", ", ".join(names) or "the chain uses none")
    return scorers


def _run_self_checks(
    findings: Findings, config: Config, corpus: Corpus | None, checkpoints: Sequence[Checkpoint], device: str
) -> list[timing.ModelTrial]:
    """Try each base model in turn, and report whether it stayed on the fast path."""
    if not checkpoints:
        findings.add("skip", "Self-check", "there is no base model to check")
    trials = []
    for checkpoint in checkpoints:
        with findings.catching("Self-check"):
            trials.append(timing.try_base_model(checkpoint, config, device, corpus))
            _report_trial(findings, checkpoint.name, trials[-1])
        gc.collect()  # Free this model's GPU memory, which a reference cycle may hold, before the next model is tried.
    return trials


def _report_trial(findings: Findings, model: str, trial: timing.ModelTrial) -> None:
    check = trial.self_check
    if check is None:
        findings.add("skip", "Self-check", f"{model} runs on the reference path")
        return
    result = f"{model} {check.summary}"
    if not trial.fallbacks:
        findings.add("ok", "Self-check", result)
        return
    if check.passed and not check.capture_failure:  # The fault showed only in the timed steps, which are larger.
        result += f". But then {'; '.join(trial.fallbacks)}"
    fix = "Try the versions in constraints.txt, or dtype=float32."
    findings.add("warn", "Self-check", f"{result}. The chain would fall back, and be slower. {fix}")


def _estimate_time(
    findings: Findings,
    config: Config,
    corpus: Corpus | None,
    trials: Sequence[timing.ModelTrial],
    scorers: Sequence[MetricScorer],
) -> None:
    if findings.failed or corpus is None:
        findings.add("skip", "Time", "it is estimated once no check fails")
        return
    if config.served_models or learners.capabilities(config).runs_custom_code:
        findings.add("skip", "Time", "a server or a custom learner is not timed")
        return

    with findings.catching("Time"):
        by_model = [trial.seconds for trial in trials] or [timing.small_learner_seconds(config, corpus)]
        stages = {stage: fmean(seconds[stage] for seconds in by_model) for stage in by_model[0]}
        stages["scoring"] = stages.get("scoring", 0) + timing.scoring_seconds(scorers, config, corpus)
        total = duration(timing.chain_seconds(stages, config))
        untimed = timing.untimed_parts(scorers, config)
        without = f", without {' and '.join(untimed)}" if untimed else ""
        each = ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in stages.items())
        findings.add("ok", "Time", f"roughly {total} for the chain{without}; in each generation, {each}")
