"""How many chains a machine runs at once, and what each gets."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from chain.sweep.manifest import Manifest
from chain.sweep.site import Site


@dataclass(frozen=True)
class Seat:
    threads: int
    gpu: str | None = None

    def environment(self) -> dict[str, str]:
        threads = os.environ.get("OMP_NUM_THREADS", str(self.threads))
        return {"OMP_NUM_THREADS": threads, **({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})}


def on_this_machine(site: Site, manifest: Manifest) -> list[Seat]:
    """Return the same seats however many chains are left, since the number of threads can change the rounding."""
    devices = {config["device"] for config in manifest.chains.values()}
    gpus = _gpus() if devices <= {"auto", "cuda"} else []
    if gpus or any(device.startswith("cuda") for device in devices):
        usual = max(len(gpus), 1) * site.share
    else:
        usual = max(1, min(_cores(), int(0.8 * _memory() / manifest.memory)))
    return _seats(min(site.workers or usual, len(manifest.chains)), gpus, _cores())


def in_this_job(share: int) -> list[Seat]:
    gpus = _visible()
    return _seats(max(len(gpus), 1) * share, gpus, int(os.environ.get("SLURM_CPUS_PER_TASK", _cores())))


def _seats(count: int, gpus: list[str], cores: int) -> list[Seat]:
    threads = max(1, min(cores, _cores()) // count)
    return [Seat(threads, gpus[number % len(gpus)] if gpus else None) for number in range(count)]


def _visible() -> list[str]:
    return [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name not in ("", "NoDevFiles")]


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    return _visible()[:count] or list(map(str, range(count)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory() -> int:
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):  # A container's limit.
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
