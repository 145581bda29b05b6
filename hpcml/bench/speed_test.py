"""One network timed in one placement, by the workers or ranks that would train it. Nothing of it is kept."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from hpcml import stopping
from hpcml.errors import UnfinishedError
from hpcml.experiment.variants import Model
from hpcml.memory import return_freed_memory
from hpcml.pipeline.members import fitting
from hpcml.pipeline.members.member import Member
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic
from hpcml.training import gpu_sharing
from hpcml.training.replicas import Replicas
from hpcml.workers import placement
from hpcml.workers.progress import Progress
from hpcml.workers.worker import Seat

_SECONDS_TO_MEET = 300


@dataclass(frozen=True)
class SpeedTest:
    """Times members side by side. They synchronise through files in `scratch`, and leave their figures there."""

    plan: Plan
    model: Model
    members: int  # side by side
    lanes: int  # of them in each worker
    seconds: float
    scratch: Path

    def as_worker(self, seat: Seat) -> None:
        if seat.resources.gpu is None:
            self._time(seat)
        else:
            gpu_sharing.side_by_side([partial(self._time, seat)] * self.lanes)

    def as_rank(self, replicas: Replicas) -> None:
        resources, _ = placement.in_group(replicas)
        replicas.start_backend(self.plan.experiment.train.backend)
        self._time(Seat(Progress(), replicas, resources))

    def figures(self, part: str) -> dict[str, Any]:
        """Return the figures of all members together."""
        records = [atomic.read_json(path)[part] for path in self.scratch.glob("*/figures.json")]
        if len(records) < self.members:
            raise self._death()
        rate = sum(self.model.settings["batch"] / record["total"] for record in records)
        data, communication = (
            fmean(record.get(name, 0) / record["total"] for record in records) for name in ("data", "communication")
        )
        return {name: records[0][name] for name in ("device", "backend", "precision")} | {
            "gpus": round(sum(record["gpus"] for record in records) / self.lanes),
            "cores": round(sum(record["cores"] for record in records) / self.lanes),
            "samples_a_second": rate,
            "flops_a_second": rate * records[0]["flops"],
            "peak_megabytes": max(record["peak_bytes"] for record in records) / 2**20,
            "data": data,
            "compute": 1 - data - communication,
            "communication": communication,
        }

    def _time(self, seat: Seat) -> None:
        folder = seat.replicas.on_leader(lambda: Path(tempfile.mkdtemp(dir=self.scratch)))
        meet = partial(self._meet, folder, count())
        members = [
            Member(self.plan, self.model.with_code(self.plan.code).settled({}), 0, part)
            for part in self.plan.experiment.parts
        ]
        figures = {member.part: _time_steps(member, seat, self.seconds / len(members), meet) for member in members}
        seat.replicas.on_leader(
            lambda: atomic.write_json(
                folder / "figures.json", {m.part: figures[m.part] | {"flops": _flops(m)} for m in members}
            )
        )

    def _meet(self, folder: Path, numbers: Iterator[int]) -> None:
        if self.members == 1:
            return
        name = f"meeting-{next(numbers)}"
        (folder / name).touch()
        deadline = time.monotonic() + self.seconds + _SECONDS_TO_MEET
        with gpu_sharing.letting_others_run():
            while len(list(self.scratch.glob(f"*/{name}"))) < self.members:
                with stopping.interruptible():
                    time.sleep(0.005)
                if time.monotonic() > deadline:
                    raise self._death()

    def _death(self) -> UnfinishedError:
        return UnfinishedError(f"a process that timed {self.model.name} died, perhaps for lack of memory.")


def _time_steps(member: Member, seat: Seat, seconds: float, meet: Callable[[], None]) -> dict[str, Any]:
    import torch

    from hpcml.bench import timing

    gpu = seat.resources.gpu
    stopwatch = timing.Stopwatch(gpu is not None)
    return_freed_memory()  # what an earlier test has left
    timed = replace(seat, replicas=timing.TimedReplicas(seat.replicas, stopwatch))
    training = fitting.set_up(member.assignment(), timed)
    if gpu is not None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(gpu)
    spent = timing.time_steps(training.trainer, training.batches_from, stopwatch, seconds, meet)
    # A training process returns no memory to the system, so what it holds now is its peak.
    peak = psutil.Process().memory_info().rss if gpu is None else torch.cuda.max_memory_reserved(gpu)
    everyone = seat.replicas.gather((spent, peak, seat.resources.threads))
    return {name: fmean(times[name] for times, *_ in everyone) for name in spent} | {
        "device": fitting.processor() if gpu is None else torch.cuda.get_device_name(gpu),
        "backend": seat.replicas.backend,
        "precision": training.trainer.precision,
        "gpus": 0 if gpu is None else len(everyone),
        "cores": sum(threads for *_, threads in everyone),
        "peak_bytes": max(peak for _, peak, _ in everyone),
    }


def _flops(member: Member) -> float:
    """Count the operations per sample of the stock torch modules, even if faster layers replace them in training."""
    import torch

    from hpcml.bench.timing import count_flops
    from hpcml.training.objective import objective_for

    shards, model = member.shards(), member.model
    objective = objective_for(model.for_samples(0), shards, 0)
    rows = objective.adapt(shards, shards.rows("train"))[:2]
    return count_flops(objective, *map(torch.from_numpy, (shards.read(rows, model.variables), shards.targets(rows))))
