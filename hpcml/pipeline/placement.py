"""How many workers run, and with which cores, GPU and memory.

All of it follows from the experiment and the machine, and never from the work that remains, since the
number of threads changes a member's roundings.
"""

import ctypes
import os
import socket
from dataclasses import dataclass
from typing import Literal

import joblib
import psutil

from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.training.replicas import Replicas

_CACHE_SHARE = 0.25  # of a worker's memory, for resident samples
_MEGABYTES_A_WORKER = 500  # the interpreter with torch


@dataclass(frozen=True)
class Resources:
    threads: int = 1
    gpu: int | None = None
    cache_bytes: int = 0  # in main memory; a GPU's follows from the card
    takes: Literal["all", "networks", "shallow"] = "all"


def pool(experiment: Experiment) -> list[Resources]:
    """A worker for each core; or one for each GPU, with the other cores on the shallow models."""
    models, members = experiment.trained_models, experiment.train.members
    networks = [model for model in models if model.row.is_network]
    cores, memory = joblib.cpu_count(only_physical_cores=True), _memory()
    gpus = count_gpus() if networks else 0
    if gpus:
        most = experiment.train.workers or cores
        on_gpus = [Resources(gpu=gpu, takes="networks") for gpu in range(min(gpus, most))]
        return on_gpus + [Resources(takes="shallow")] * max(1, most - len(on_gpus))
    largest = max((model.row.megabytes_a_sample * model.settings["batch"] for model in networks), default=0)
    fitting = int(memory * (1 - _CACHE_SHARE) / 2**20 / (_MEGABYTES_A_WORKER + largest))
    workers = min(experiment.train.workers or max(1, min(cores, fitting)), len(models) * members)
    return [Resources(max(1, cores // workers), None, int(memory * _CACHE_SHARE / workers))] * workers


def in_group(replicas: Replicas) -> Resources:
    """This rank's share of its node."""
    own = (socket.gethostname(), frozenset(getattr(psutil.Process(), "cpu_affinity", list)()))
    everyone = replicas.gather(own)
    neighbours = [rank for rank, (host, _) in enumerate(everyone) if host == own[0]]
    threads = max(1, joblib.cpu_count(only_physical_cores=True) // everyone.count(own))
    cards = replicas.everywhere(lambda: (own[0], count_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")))
    # Where Slurm hides the other cards from each task, all ranks see one card 0, and each is another.
    is_fenced = "SLURM_STEP_GPUS" in os.environ
    for host, gpus, visible in cards:
        if 0 < gpus < cards.count((host, gpus, visible)) and not (is_fenced and gpus == 1):
            raise InputError(f"{host} has more ranks than its {gpus} GPUs. Launch one rank for each GPU.")
    gpus = cards[replicas.rank][1]
    gpu = neighbours.index(replicas.rank) % gpus if gpus else None
    return Resources(threads, gpu, int(_memory() * _CACHE_SHARE / len(neighbours)))


def count_gpus() -> int:
    """Refuses cards that this torch has no kernels for, on which every member would fail in turn."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0  # without the driver, spare the second that torch takes to load
    import torch

    from hpcml.training.devices import check_kernels

    for gpu in range(torch.cuda.device_count()):
        check_kernels(torch.cuda.get_device_capability(gpu), torch.cuda.get_arch_list())
    return torch.cuda.device_count()


def _memory() -> int:
    """Bytes on this machine, or in this Slurm job's part of it."""
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    return (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu) * 2**20 or psutil.virtual_memory().total
