"""Fitting one member: a shallow method in one go, or a network step by step with checkpoints."""

from __future__ import annotations

import pkgutil
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import ThreadpoolController

import hpcml
from hpcml.data.shards import blocks, scratch
from hpcml.data.shards.reader import Shards
from hpcml.errors import MemberError
from hpcml.experiment.variants import Model
from hpcml.pipeline.members import checkpoints, starts
from hpcml.pipeline.plan import Plan
from hpcml.store import fresh
from hpcml.store.members import MemberFolder
from hpcml.tasks.common.ensembles import member_seed
from hpcml.tasks.common.task import Arrays
from hpcml.workers.worker import Seat

if TYPE_CHECKING:
    import torch

    from hpcml.training.samples import Samples
    from hpcml.training.supervised import SupervisedTraining

Predict = Callable[[np.ndarray], Arrays]  # takes rows of the shards; gives their `mean` and perhaps `draws`

_GPU_CACHE_SHARE = 0.4


@dataclass(frozen=True)
class Assignment:
    """What one member is to learn from."""

    plan: Plan
    model: Model
    name: str
    files: MemberFolder
    shards: Shards
    training_rows: np.ndarray
    training_blocks: np.ndarray
    validation_rows: np.ndarray
    fold: int | None
    seed: int
    number: int
    part: str

    @classmethod
    def of(
        cls,
        plan: Plan,
        model: Model,
        name: str,
        files: MemberFolder,
        shards: Shards,
        number: int,
        fold: int | None,
        part: str,
    ) -> Assignment:
        rows, row_blocks = shards.rows("train"), shards.blocks("train")
        held = blocks.fold_of(row_blocks) == fold
        if held.sum() < 2 and fold is not None:
            raise MemberError(f"fold {fold} has {held.sum()} days. Give a longer training period.")
        seed = member_seed(plan.experiment.train.seed, number)
        return cls(
            plan, model, name, files, shards, rows[~held], row_blocks[~held], rows[held], fold, seed, number, part
        )


@dataclass(frozen=True)
class Fit:
    weights: Arrays
    predict: Predict
    summary: str
    provenance: dict[str, Any]
    curve: list[dict[str, float]] = field(default_factory=list)
    earlier_seconds: float = 0


def shallow(assignment: Assignment, seat: Seat) -> Fit:
    task, model, shards, rows = assignment.plan.task, assignment.model, assignment.shards, assignment.training_rows
    seat.progress.advance(assignment.name, 0, 1)
    with _libraries_of(model).limit(limits=1):
        arrays = task.fit_shallow(model, shards, rows, assignment.training_blocks, assignment.seed)
    attempt = _attempt(seat, "scikit-learn", "scipy", threads=1)
    return Fit(arrays, restored(assignment, arrays, seat), "fitted", {"attempts": [attempt]})


def restored(assignment: Assignment, arrays: Arrays, seat: Seat) -> Predict:
    """Return a function that predicts with these weights, just as the member did at the end of its training."""
    task, model, shards = assignment.plan.task, assignment.model, assignment.shards
    if model.row.is_network:
        import torch

        training = set_up(assignment, seat)
        training.network.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})
        return training.predict
    libraries = _libraries_of(model)

    def predict(wanted: np.ndarray) -> Arrays:
        x = shards.read(wanted, model.variables)
        with libraries.limit(limits=1):
            return task.predict_shallow(model, shards, arrays, x, shards.days[wanted], assignment.seed)

    return predict


def _libraries_of(model: Model) -> ThreadpoolController:
    pkgutil.resolve_name(model.row.code)  # load its libraries first, or their threads cannot be limited
    return ThreadpoolController()


def network(assignment: Assignment, seat: Seat) -> Fit:
    import torch

    from hpcml.training import fast

    training = set_up(assignment, seat)
    trainer = training.trainer
    card = {"gpu": torch.cuda.get_device_name(trainer.device)} if trainer.device.type == "cuda" else {}
    libraries = ["torch", "horovod"] if seat.replicas.backend == "horovod" else ["torch"]
    how: dict[str, Any] = {
        "precision": trainer.precision,
        "layers": "fast" if fast.layers_for(trainer.device, trainer.precision) else "stock",
    }
    if "start" in assignment.model.settings and not fresh.exists(assignment.files.checkpoint):
        how |= {"start": _begin_from_start(assignment, training, seat)}
    attempt = _attempt(seat, *libraries, threads=seat.resources.threads, **how, **card)
    every = assignment.plan.experiment.train.checkpoint_seconds
    attempts, earlier = checkpoints.train(training, assignment.name, assignment.files.checkpoint, every, attempt, seat)

    state = trainer.state
    kept = f", kept step {state.best_step}" if state.best_step != state.step else ""
    losses = checkpoints.describe_losses([point for point in state.curve if point["step"] == state.best_step])
    return Fit(
        {name: values.cpu().numpy() for name, values in training.network.state_dict().items()},
        training.predict,
        f"{state.step} steps{kept} {losses}",
        {
            "steps": state.step,
            "kept_step": state.best_step,
            "resident": training.samples.is_resident,
            **({"start": attempts[0].pop("start")} if "start" in attempts[0] else {}),
            "attempts": attempts,
        },
        state.curve,
        earlier,
    )


def _begin_from_start(assignment: Assignment, training: SupervisedTraining, seat: Seat) -> dict[str, Any]:
    model, shards = assignment.model, assignment.shards
    validation, test = (starts.dates_of(shards, rows) for rows in (assignment.validation_rows, shards.rows("test")))
    offered = starts.starts_of(model, assignment.plan.task, assignment.part)
    start = starts.choose(offered, assignment.number, validation, test)
    taken, layers = starts.take_layers(training.network, start, model.variables)
    seat.progress.note(f"{assignment.name}: takes {taken} of its {layers} layers from {start.name}")
    return start.record()


def set_up(assignment: Assignment, seat: Seat) -> SupervisedTraining:
    import torch

    from hpcml.training import devices
    from hpcml.training.objective import objective_for
    from hpcml.training.supervised import SupervisedTraining

    plan, model, rows, seed = assignment.plan, assignment.model, assignment.training_rows, assignment.seed
    device = devices.open_device(seat.resources.gpu, seat.resources.threads)
    precision = devices.precision_for(plan.experiment.train.precision, devices.capability(device))
    torch.manual_seed(seed)
    objective = objective_for(model.for_samples(len(rows)), assignment.shards, seed)
    chosen = objective.adapt(assignment.shards, rows)
    devices.prepare(objective.network, device, precision, seat.replicas)
    samples = _samples(assignment, device, seat)
    seat.replicas.gather(None)  # loading may take one rank longer than a sum is allowed to wait
    training = SupervisedTraining(
        objective, samples, chosen, assignment.validation_rows, seat.replicas, precision, plan.experiment.train.exchange
    )
    # A CUDA graph would freeze any decision that a user's code takes in Python.
    training.trainer.uses_graphs &= not model.own_code
    return training


def _samples(assignment: Assignment, device: torch.device, seat: Seat) -> Samples:
    """Load the member's samples, or reuse those of the worker's previous member, which are often the same."""
    import torch

    from hpcml.training.samples import Samples

    model, shards, cache_bytes = assignment.model, assignment.shards, seat.resources.cache_bytes
    if device.type == "cuda":
        cache_bytes = int(_GPU_CACHE_SHARE * torch.cuda.get_device_properties(device).total_memory)
    scale = model.settings.get("input_scale", 1.0)
    key = (shards.folder, shards.manifest.fingerprint, tuple(model.variables), scale, device, cache_bytes)
    if key not in seat.samples:
        seat.samples.clear()
        samples = Samples(shards, model.variables, scale, device, cache_bytes)
        if not samples.is_resident:
            shards.keep_open(scratch.on_node_disk(shards, seat.progress.note))
        seat.samples[key] = samples
    return seat.samples[key]


def _attempt(seat: Seat, *libraries: str, **details: Any) -> dict[str, Any]:
    """Record everything about this attempt that can change how a member's sums are rounded."""
    versions = {"hpcml": hpcml.__version__, "python": platform.python_version()}
    return {
        "backend": seat.replicas.backend,
        "ranks": seat.replicas.size,
        "processor": processor(),
        **details,
        "versions": versions | {name: metadata.version(name) for name in ("numpy", *libraries)},
    }


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
