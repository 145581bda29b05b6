"""The work item that writes a task's synthetic data."""

from pathlib import Path

from hpcml.errors import InputError
from hpcml.experiment.experiment import Experiment, check_task
from hpcml.store import fresh
from hpcml.store.folder import RunFolder
from hpcml.tasks import TASKS
from hpcml.workers.progress import Log
from hpcml.workers.worker import Seat, complete


class _Demo:
    name = "demo"

    def __init__(self, task: str, folder: RunFolder) -> None:
        self.task = task
        self.experiment = folder.path / "synthetic" / "demo.toml"
        self.claim = folder.claim(self.name)

    def is_settled(self) -> bool:
        return bool((status := fresh.status(self.experiment)) and status.st_size)

    def do(self, seat: Seat) -> None:
        TASKS[self.task].write_demo(self.experiment.parent)


def demo_experiment(task: str, folder: RunFolder) -> Path:
    """Write the demo's data if it is missing, and return its experiment file. Many Slurm jobs may call this at once."""
    demo = _Demo(check_task(task), folder)
    folder.check()
    folder.create()
    complete([demo], Seat(Log()))
    if (found := Experiment.load(demo.experiment).task) != task:
        raise InputError(f"{folder.path} holds the demo of '{found}'. Choose another folder with --out.")
    return demo.experiment
