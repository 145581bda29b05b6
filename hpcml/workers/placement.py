"""How many workers run, and with which cores, GPU and memory.

All of it follows from the experiment and the machine, and never from the work that remains, since the
number of threads changes a member's roundings.
"""

import ctypes
import importlib.util
import os
import runpy
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import joblib
import numpy as np
import psutil

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.training.replicas import Replicas

LANES = 5  # members at once on a GPU

_MOST_MEGABYTES_A_LANE = 1200  # so that all lanes fit a card of 16 GB
_CACHE_SHARE = 0.25  # of a worker's memory, for resident samples
_BYTES_A_WEIGHT = 20  # with its gradient, Adam's moments and its best value
_MEGABYTES_A_WORKER = 500  # the interpreter with torch


@dataclass(frozen=True)
class Resources:
    threads: int = 1
    gpu: int | None = None
    cache_bytes: int = 0  # in main memory; a GPU's follows from the card
    takes: Literal["all", "networks", "shallow"] = "all"


def megabytes(model: Model, schema: Schema) -> float:
    """Roughly what a network takes to train, in single precision."""
    row, cells = model.row, int(np.prod(schema.manifest["shape"][1:]))
    target = schema.manifest.get("target_shape", (1,))
    size = max(cells, int(np.prod(target[1:]))) / 1000 if row.resolution == SOURCE_GRID else 1
    dense = _BYTES_A_WEIGHT * row.dense_features * cells * int(np.prod(target)) / 2**20
    size *= model.settings.get("blocks", 1) * model.settings.get("width", 32) / 32
    return row.megabytes_a_sample * size * model.settings["batch"] + dense


def can_share_a_card(model: Model, shards: Shards) -> bool:
    samples = len(shards.rows("train")) * shards.sample_bytes / 2**20
    return megabytes(model, shards) + samples <= _MOST_MEGABYTES_A_LANE


def pool(members: Sequence[Model], workers: int | None, largest: float) -> list[Resources]:
    """A worker for each core; or one for each GPU, with the other cores on the shallow models.

    `members` has the model of each member that this launch is for, trained or not. The `largest` takes so many
    megabytes.
    """
    networks = [model for model in members if model.row.is_network]
    cores, memory = count_cores(), _memory()
    gpus = count_cards() if networks else 0
    if gpus:
        most = workers or max(cores, gpus)
        on_gpus = [Resources(gpu=gpu, takes="networks") for gpu in range(min(gpus, most))]
        return on_gpus + [Resources(takes="shallow")] * max(1, most - len(on_gpus))
    fitting = int(memory * (1 - _CACHE_SHARE) / 2**20 / (_MEGABYTES_A_WORKER + largest))
    workers = min(workers or max(1, min(cores, fitting)), len(members))
    return [Resources(max(1, cores // workers), None, int(memory * _CACHE_SHARE / workers))] * workers


def in_group(replicas: Replicas) -> tuple[Resources, str]:
    """This rank's share of its node, and in words where all ranks are."""
    node = (socket.gethostname(), os.environ.get("SLURMD_NODENAME"))
    own = (node, frozenset(getattr(psutil.Process(), "cpu_affinity", list)()))
    everyone = replicas.gather(own)
    neighbours = [rank for rank, (other, _) in enumerate(everyone) if other == node]
    threads = min(count_cores() // everyone.count(own), _slurm_cores() // len(neighbours))

    # Where Slurm hides the other cards from each task, all ranks see a card 0, and Slurm's numbers tell them apart.
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("SLURM_STEP_GPUS"))
    # Stand-in GPUs, which have no driver, are shared out like real ones and then left unused.
    cards = replicas.everywhere(lambda: (node, count_gpus() or _slurm_gpus(), visible))
    for (host, name), gpus, seen in cards:
        if 0 < gpus < cards.count(((host, name), gpus, seen)):
            raise InputError(f"{name or host} has more ranks than its {gpus} GPUs. Launch one rank for each GPU.")
    gpus = cards[replicas.rank][1]
    index = neighbours.index(replicas.rank) % gpus if gpus else None
    gpu = index if count_gpus() else None

    device = "CPU" if index is None else f"GPU {index}" if gpu is not None else f"GPU {index} (no driver, so CPU)"
    places = ", ".join(replicas.gather(f"{node[1] or node[0]} {device}"))
    return Resources(max(1, threads), gpu, int(_memory() * _CACHE_SHARE / len(neighbours))), places


def count_cores() -> int:
    # Not every site binds a job to its cores.
    return min(joblib.cpu_count(only_physical_cores=True), _slurm_cores())


def has_driver() -> bool:
    return _driver() is not None


def count_cards() -> int:
    """The GPUs that torch will see, without the seconds that it takes to load. Their workers call `count_gpus`."""
    if not (driver := _driver()):
        return 0
    (package,) = importlib.util.find_spec("torch").submodule_search_locations  # type: ignore[union-attr, misc]
    build, cards = runpy.run_path(str(Path(package, "version.py"))), ctypes.c_int()
    if build["cuda"] and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(cards))
    _refuse_idle_gpus(cards.value, build["__version__"])
    return cards.value


def count_gpus() -> int:
    """Refuses cards that this torch cannot use, on which every member would fail, or be billed and left idle."""
    if not has_driver():
        return 0  # and spare the second that torch takes to load
    import torch

    from hpcml.training.devices import check_kernels

    _refuse_idle_gpus(torch.cuda.device_count(), torch.__version__)
    for gpu in range(torch.cuda.device_count()):
        check_kernels(torch.cuda.get_device_capability(gpu), torch.cuda.get_arch_list())
    return torch.cuda.device_count()


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _refuse_idle_gpus(seen: int, torch_version: str) -> None:
    if _slurm_gpus() and not seen:
        raise InputError(f"this job has GPUs, but torch {torch_version} sees none. 'hpcml doctor' says why.")


def _slurm_gpus() -> int:
    """How many Slurm has given to this process."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(visible.split(",")) if visible and {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"} & set(os.environ) else 0


def _slurm_cores() -> int:
    return int(os.environ.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)


def _memory() -> int:
    """Bytes on this machine, or in this Slurm job's part of it."""
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    return (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu) * 2**20 or psutil.virtual_memory().total
