"""How many workers run, and with which cores, GPU and memory.

This depends only on the experiment and the machine, and never on the work that remains, since the number of
threads changes how a member's sums are rounded.
"""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import joblib
import psutil

from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment.variants import Model
from hpcml.training.cards import count_cards, count_gpus, slurm_gpus, training_megabytes
from hpcml.training.replicas import Replicas

LANES = 5  # members at once on a GPU
MOST_THREADS = "HPCML_MOST_THREADS"  # brings the user's OMP_NUM_THREADS to workers, whose own is 1

_MOST_MEGABYTES_A_LANE = 1200  # so that all lanes fit a card of 16 GB
CACHE_SHARE = 0.25  # of a worker's memory, for resident samples
MEGABYTES_A_WORKER = 500  # the interpreter with torch
_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Resources:
    threads: int = 1
    gpu: int | None = None
    cache_bytes: int = 0  # in main memory; a GPU's follows from the card
    takes: Literal["all", "networks", "shallow"] = "all"


def can_share_a_card(model: Model, shards: Shards) -> bool:
    samples = len(shards.rows("train")) * shards.sample_bytes / 2**20
    return training_megabytes(model, shards) + samples <= _MOST_MEGABYTES_A_LANE


def pool(members: Sequence[Model], workers: int | None, largest: float) -> list[Resources]:
    """Plan a worker for each core; or one for each GPU, with the other cores fitting the shallow models.

    `members` has the model of each member, trained or not. `largest` is the most megabytes that any of them needs.
    """
    networks = [model for model in members if model.row.is_network]
    cores, memory = count_cores(), _memory()
    gpus = count_cards() if networks else 0
    if gpus:
        most = workers or max(cores, gpus)
        on_gpus = [Resources(gpu=gpu, takes="networks") for gpu in range(min(gpus, most))]
        return on_gpus + [Resources(takes="shallow")] * max(1, most - len(on_gpus))
    fitting = int(memory * (1 - CACHE_SHARE) / 2**20 / (MEGABYTES_A_WORKER + largest))
    workers = min(workers or max(1, min(cores, fitting)), len(members))
    return [
        Resources(max(1, min(cores // workers, most_threads())), None, int(memory * CACHE_SHARE / workers))
    ] * workers


def in_group(replicas: Replicas) -> tuple[Resources, str]:
    """Return this rank's share of its node, and a description of where all ranks run."""
    node = (socket.gethostname(), os.environ.get("SLURMD_NODENAME"))
    binding = (node, frozenset(getattr(psutil.Process(), "cpu_affinity", list)()))
    everyone = replicas.gather(binding)
    neighbours = [rank for rank, (other, _) in enumerate(everyone) if other == node]
    threads = min(count_cores() // everyone.count(binding), _slurm_cores() // len(neighbours), most_threads())

    # Where Slurm hides the other cards from each task, all ranks see a card 0, and Slurm's numbers tell them apart.
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("SLURM_STEP_GPUS"))
    # GPUs that Slurm lists but that have no driver, as on a test cluster, are shared out and then left unused.
    cards = replicas.everywhere(lambda: (node, count_gpus() or slurm_gpus(), visible))
    for (host, name), gpus, seen in cards:
        if 0 < gpus < cards.count(((host, name), gpus, seen)):
            raise InputError(f"{name or host} has more ranks than its {gpus} GPUs. Launch one rank for each GPU.")
    gpus = cards[replicas.rank][1]
    index = neighbours.index(replicas.rank) % gpus if gpus else None
    gpu = index if count_gpus() else None

    device = "CPU" if index is None else f"GPU {index}" if gpu is not None else f"GPU {index} (no driver, so CPU)"
    places = ", ".join(replicas.gather(f"{node[1] or node[0]} {device}"))
    return Resources(max(1, threads), gpu, int(_memory() * CACHE_SHARE / len(neighbours))), places


def count_cores() -> int:
    # Not every site binds a job to its cores.
    return min(joblib.cpu_count(only_physical_cores=True), _slurm_cores())


def most_threads() -> int:
    """For one process. OMP_NUM_THREADS may be a list, whose first number is for the outermost level."""
    first = (os.environ.get(MOST_THREADS) or os.environ.get("OMP_NUM_THREADS", "")).partition(",")[0].strip()
    return (int(first) if first.isdecimal() else 0) or os.cpu_count() or 1


def _slurm_cores() -> int:
    return int(os.environ.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)


def _memory() -> int:
    """Return the bytes of memory on this machine or container, or in this Slurm job's part of it."""
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    granted = (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu) * 2**20 or psutil.virtual_memory().total
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([granted, *(int(limit) for limit in limits if limit != "max")])
