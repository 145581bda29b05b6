"""Running experiments and opening runs, from Python."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from hpcml.errors import InputError, MemberWarning, unknown
from hpcml.experiment import Experiment
from hpcml.experiment.experiment import check_task
from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import connect

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

STAGES = ("preprocess", "train", "evaluate", "report")


class Run:
    """A run folder. `failures` gives the cause for each member that failed, by names like "lenet/3"."""

    def __init__(self, folder: RunFolder, failures: dict[str, str]) -> None:
        self._folder = folder
        self.path = folder.path
        self.failures = failures

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def experiment(self) -> Experiment:
        return Experiment.load(self._folder.settings)

    def scores(self) -> pd.DataFrame:
        """The table of scores.csv."""
        from hpcml.report.tables import read_scores

        self._results()
        return read_scores(self._folder)

    def ranking(self, split: str = "test") -> pd.DataFrame:
        """The ensembles' scores on a split, one model a row, in the order in which validation ranks them."""
        from hpcml.report.tables import rankings

        self._results()
        if split not in (tables := rankings(self._folder)):
            raise InputError(unknown("split", split, tables))
        return tables[split]["value"]

    def predictions(self, model: str) -> xr.Dataset:
        """A model's predictions for the test period."""
        import xarray as xr

        if model not in (models := self._results()["models"]):
            raise InputError(unknown("model", model, models))
        return xr.load_dataset(self._folder.predictions(model))

    def _results(self) -> dict:
        if not (results := atomic.read_json(self._folder.results)):
            raise InputError(f"{self.path} has no scores yet. Finish it with 'hpcml run'.")
        return results


def run(
    experiment: Experiment | str | Path,
    out: str | Path | None = None,
    *,
    stages: Collection[str] = STAGES,
    force: bool = False,
) -> Run:
    """Do what is missing in `out`, by default runs/<name>. Under an MPI launch, call it on every rank.

    `force` redoes the shards and members that a change has made stale. A failed member does not stop the
    others; it is named in a warning and in `Run.failures`.
    """
    stages = [stages] if isinstance(stages, str) else stages
    for stage in stages:
        if stage not in STAGES:
            raise InputError(unknown("stage", stage, STAGES))
    if not isinstance(experiment, Experiment):
        experiment = Experiment.load(experiment)
    from hpcml.pipeline.stages import execute

    folder = RunFolder(Path(out or Path("runs", experiment.name)).expanduser().resolve())
    failures = execute(experiment, folder, stages, force)
    if failures:
        warnings.warn(f"{len(failures)} members failed: {', '.join(failures)}", MemberWarning, stacklevel=2)
    return Run(folder, failures)


def open_run(path: str | Path) -> Run:
    folder = RunFolder(Path(path).expanduser().resolve())
    if not folder.stamp.exists():
        raise InputError(f"{folder.path} is not a run folder.")
    folder.check()
    return Run(folder, atomic.read_json(folder.results).get("failures", {}))


def demo_experiment(task: str, out: Path) -> Path:
    """Write a task's synthetic data into `out`/synthetic, unless it is there, and return its experiment file."""
    from hpcml.tasks import TASKS

    def write() -> Path:
        RunFolder(out).check()
        RunFolder(out).create()
        path = out / "synthetic" / "demo.toml"
        return path if path.exists() else TASKS[task].write_demo(path.parent)

    check_task(task)
    return connect().on_leader(write)


def init(task: str, folder: Path) -> Path:
    """Write a commented experiment file, and never over one that exists."""
    from hpcml.tasks import TASKS

    path = folder / f"{check_task(task)}.toml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(TASKS[task].template())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    return path
