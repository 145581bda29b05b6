"""Counting the GPUs, where possible without loading torch, and the memory that a network needs."""

import ctypes
import importlib.util
import os
import runpy
from pathlib import Path

import numpy as np

from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID

_BYTES_A_WEIGHT = 20  # with its gradient, Adam's moments and its best value


def training_megabytes(model: Model, schema: Schema) -> float:
    """Roughly what a network takes to train, in single precision."""
    row, cells = model.row, int(np.prod(schema.manifest.shape[1:]))
    target = schema.manifest.target_shape or (1,)
    size = max(cells, int(np.prod(target[1:]))) / 1000 if row.resolution == SOURCE_GRID else 1
    dense = _BYTES_A_WEIGHT * row.dense_features * cells * int(np.prod(target)) / 2**20
    size *= model.settings.get("blocks", 1) * model.settings.get("width", 32) / 32
    return row.megabytes_a_sample * size * model.settings["batch"] + dense


def weight_bytes(model: Model, schema: Schema) -> float:
    """Roughly what a member's stored weights take, erring upwards."""
    cells, points = np.prod(schema.manifest.shape[1:]), np.prod(schema.manifest.target_shape)
    growth = model.settings.get("blocks", 1) * (model.settings.get("width", 32) / 32) ** 2
    return 1e6 * model.row.weight_megabytes * growth * model.row.is_network + 4.0 * points * (
        model.row.dense_features * cells + 100
    )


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
    if slurm_gpus() and not seen:
        raise InputError(f"this job has GPUs, but torch {torch_version} sees none. 'hpcml doctor' says why.")


def slurm_gpus() -> int:
    """How many Slurm has given to this process."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(visible.split(",")) if visible and {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"} & set(os.environ) else 0
