"""Training throughput of this machine or allocation, in each placement."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from hpcml.bench.measurements import Measurement, workload_of
from hpcml.bench.speed_test import SpeedTest
from hpcml.errors import InputError, unknown
from hpcml.experiment.experiment import Experiment, check_task
from hpcml.experiment.variants import Model
from hpcml.models.table import MODELS
from hpcml.pipeline.demo import demo_experiment
from hpcml.pipeline.launch import pool
from hpcml.pipeline.members.member import Member
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.planning import make_plan
from hpcml.store import atomic, fresh, removing
from hpcml.store.folder import RunFolder
from hpcml.training import cards
from hpcml.training.replicas import connect
from hpcml.workers import placement
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Log, Progress
from hpcml.workers.worker import Seat, complete


@dataclass(frozen=True)
class Placement:
    description: str
    model: Model
    settings: dict[str, int] = field(default_factory=dict)  # what a user sets to get it
    seats: list[Resources] = field(default_factory=list)  # the workers of a pool; empty for a group of ranks
    lanes: int = 1
    ranks: int = 1
    scaling: list[Literal["strong", "weak"]] = field(default_factory=list)

    @property
    def members(self) -> int:
        return len(self.seats) * self.lanes or 1


def measure_demo(names: Sequence[str], task: str | None, seconds: float, is_sweep: bool) -> list[Measurement]:
    """Measure the named networks, or else the demo's, on the demo's data and with each model's defaults."""
    task = check_task(task or next((task for task, rows in MODELS.items() if set(names[:1]) <= set(rows)), "events"))
    _check(names, [name for name, row in MODELS[task].items() if row.is_network], seconds)
    with _scratch(Path.cwd()) as scratch:
        folder = RunFolder.at(scratch)
        demo = connect().on_leader(lambda: demo_experiment(task, folder))
        names = names or [model.name for model in Experiment.load(demo).trained_models if model.row.is_network]
        experiment = Experiment.load(demo, {"train": {"models": list(names)}, "models": {}})
        return measure(experiment, folder, names, seconds, is_sweep)


def measure(
    experiment: Experiment, folder: RunFolder, names: Sequence[str], seconds: float, is_sweep: bool
) -> list[Measurement]:
    """Measure the named networks, or else all of the experiment's. Missing shards are made in `folder`.

    With `is_sweep`, it times one member on the ranks of this launch, for strong and for weak scaling.
    """
    networks = {model.name: model for model in experiment.trained_models if model.row.is_network}
    _check(names, list(networks), seconds)
    plan = _preprocess(experiment, folder)
    models = [networks[name] for name in dict.fromkeys(names or networks)]
    layouts = [layout for model in models for layout in (_sweep(model) if is_sweep else _layouts(plan, model))]
    return [measurement for layout in layouts for measurement in _try(plan, layout, seconds)]


def _check(names: Sequence[str], networks: list[str], seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise InputError("--seconds must be a number above zero.")
    if not networks:
        raise InputError("train.models names no network, and only networks are measured.")
    for name in names:
        if name not in networks:
            raise InputError(unknown("network", name, networks))
    connect().refuse_lone_tasks()


def _preprocess(experiment: Experiment, folder: RunFolder) -> Plan:
    """Make the shards. An existing run keeps its settings, and so its scores."""
    replicas = connect()
    plan, preprocess = replicas.on_leader(lambda: make_plan(experiment, folder, False, 1, Log()))
    preprocess.reads_all = True
    complete([preprocess], Seat(Log() if replicas.is_leader else Progress(), replicas))
    if replicas.is_leader and not fresh.exists(folder.settings):
        atomic.write_text(folder.settings, plan.experiment.to_toml())
    return plan


def _layouts(plan: Plan, model: Model) -> list[Placement]:
    """List the placements to try, the default first."""
    batch = model.settings["batch"]
    if (ranks := connect().size) > 1:
        if batch < ranks:
            raise InputError(f"{model.name}: a batch of {batch} cannot be split over {ranks} ranks.")
        return [Placement(f"one member on {ranks} ranks", model, {"train.ranks": ranks}, ranks=ranks)]
    gpus, cores = cards.count_cards(), placement.count_cores()
    parts = [Member(plan, model, 0, part).shards() for part in plan.experiment.parts]
    largest = max(cards.training_megabytes(model, shards) for shards in parts)
    seats = [seat for seat in placement.pool([model] * cores, None, largest) if seat.takes != "shallow"]
    lanes = placement.LANES if gpus and all(placement.can_share_a_card(model, shards) for shards in parts) else 1
    where = f"{gpus} GPUs" if gpus else f"{cores} cores"
    layouts = [Placement(f"{len(seats) * lanes} at once, on {where}", model, {}, seats, lanes)]
    if not gpus and len(seats) > 1:
        alone = placement.pool([model], 1, largest)
        layouts.append(Placement(f"one member on {cores} threads", model, {"train.workers": 1}, alone))
    if (ranks := min(gpus or cores, batch)) > 1:
        layouts.append(Placement(f"one member on {ranks} ranks", model, {"train.ranks": ranks}, ranks=ranks))
    return layouts


def _sweep(model: Model) -> list[Placement]:
    ranks, batch = connect().size, model.settings["batch"]
    if ranks == 1:
        return [Placement("one member on 1 rank", model, scaling=["strong", "weak"])]
    strong = Placement(f"one member on {ranks} ranks", model, {"train.ranks": ranks}, ranks=ranks, scaling=["strong"])
    weak = replace(strong, model=replace(model, settings=model.settings | {"batch": batch * ranks}), scaling=["weak"])
    return [strong, weak] if batch >= ranks else [weak]


def _try(plan: Plan, layout: Placement, seconds: float) -> list[Measurement]:
    """Time one placement, and return a measurement for each part of a member."""
    replicas, model, experiment = connect(), layout.model, plan.experiment
    if replicas.is_leader:
        Log().note(f"timing {model.name} at a batch of {model.settings['batch']}: {layout.description}")
    with _scratch(plan.folder.path) as scratch:
        test = SpeedTest(plan, model, layout.members, layout.lanes, seconds, scratch)
        if not layout.seats and layout.ranks == replicas.size:
            test.as_rank(replicas)
        else:
            pool.launch(test, layout.seats, layout.ranks, experiment.train.backend, Log())
        figures = replicas.on_leader(lambda: {part: test.figures(part) for part in experiment.parts})
    return [
        Measurement(
            model=model.name,
            part=part,
            workload=workload_of(experiment, model),
            placement=layout.description,
            settings=layout.settings,
            scaling=layout.scaling,
            members=layout.members,
            ranks=layout.ranks,
            batch=model.settings["batch"],
            **of_part,
        )
        for part, of_part in figures.items()
    ]


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """Make a temporary folder in `parent`, which all nodes must share."""
    replicas = connect()
    path = Path(replicas.on_leader(lambda: tempfile.mkdtemp(prefix="hpcml-bench-", dir=parent)))
    try:
        yield path
    finally:
        if replicas.is_leader:
            removing.remove_work(parent, path)
