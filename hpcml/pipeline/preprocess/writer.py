"""Writing new shards into a work folder, on all ranks of a launch or on several cores."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from hpcml.data.shards import hdf5
from hpcml.data.shards.files import ShardFiles
from hpcml.errors import InputError
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.preprocess import forks
from hpcml.store import fresh
from hpcml.workers import placement
from hpcml.workers.worker import Seat

T = TypeVar("T")

MOST_PROCESSES = 4  # which keeps all of them together under 2 GB
BYTES_A_PROCESS = 32 * 2**20  # of work, below which a fork costs more than it saves


class Writer:
    """The `ShardWriter` that a task's sources get."""

    def __init__(self, plan: Plan, seat: Seat, folder: Path) -> None:
        self.plan, self.seat, self.folder = plan, seat, folder

    def note(self, text: str) -> None:
        self.seat.progress.note(text)

    def on_leader(self, action: Callable[[], T]) -> T:
        return self.seat.replicas.on_leader(action)

    def check_disk(self, needed: int) -> None:
        def check() -> None:
            missing = needed - sum(path.stat().st_size for path in self.folder.glob("*"))
            free = shutil.disk_usage(next(folder for folder in self.folder.parents if folder.exists())).free
            if missing > free:
                raise InputError(
                    f"the shards need {missing / 1e9:.3g} GB, and the disk of {self.plan.folder.path} has "
                    f"{free / 1e9:.3g} GB free. Free some, choose another folder with --out, or take fewer days "
                    "or cells."
                )

        self.on_leader(check)

    def spread(self, items: Sequence[Any], action: Callable[[Any], T], size: int = 0) -> list[T]:
        rank, ranks = self.seat.replicas.rank, self.seat.replicas.size
        processes = min(MOST_PROCESSES, size // BYTES_A_PROCESS) if ranks == 1 else 1  # MPI does not survive a fork
        if processes > 1:
            processes = min(processes, self.plan.experiment.train.workers or placement.count_cores())

        def share_of_this_rank() -> list[T]:
            results: list[T] = []
            with closing(forks.results(action, items[rank::ranks], processes)) as coming:
                for number in range(rank, len(items), ranks):
                    self.seat.progress.advance("preprocess", number, len(items))
                    results.append(next(coming))
            return results

        shares = self.seat.replicas.everywhere(share_of_this_rank)
        return [shares[number % ranks][number // ranks] for number in range(len(items))]

    def part(self, number: int, write: Callable[[Path], None]) -> dict[str, Any]:
        stored, name = ShardFiles(self.plan.folder, SOURCE_GRID), hdf5.part_name(number)
        is_of_this_plan = stored.manifest.fingerprint == self.plan.data_fingerprint
        if is_of_this_plan and any(part.file == name and stored.is_whole(part) for part in stored.manifest.parts):
            return hdf5.read_summary(stored.folder / name)
        if not self.has(name):
            write(self.folder / name)
        return hdf5.read_summary(self.folder / name)

    def has(self, name: str) -> bool:
        """Whether an earlier attempt has left this part whole."""
        return fresh.exists(self.folder / name) and hdf5.is_as_written(self.folder / name)
