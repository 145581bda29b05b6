"""Running experiments and opening runs, from Python."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcml import faults, scheduler, stopping
from hpcml.cluster import batch, control, scripts
from hpcml.cluster.profile import Profile
from hpcml.cluster.requeue import surviving
from hpcml.errors import InputError, MemberWarning, UnfinishedError, unknown
from hpcml.experiment import Experiment, own_code
from hpcml.experiment.experiment import check_task, parse_reading
from hpcml.store import products
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import connect

if TYPE_CHECKING:
    import pandas as pd
    import submitit
    import xarray as xr

    from hpcml.cluster.doctor import Finding
    from hpcml.cluster.status import Status
    from hpcml.data.series.inspection import Inspection
    from hpcml.tasks.common.results import StoredRun

STAGES = ("preprocess", "train", "evaluate", "report")

Code = str | Path | Sequence[str | Path]


class Run:
    """A run folder. `failures` gives the cause of each failure, by names like "lenet/3" or "scenarios/cnrm".

    `jobs` has submitit's object for each job that `submit` has queued.
    """

    def __init__(self, folder: RunFolder, failures: dict[str, str], jobs: Sequence[submitit.Job[None]] = ()) -> None:
        self._folder = folder
        self.path = folder.path
        self.failures = failures
        self.jobs = list(jobs)
        self._code: dict[str, str] = {}  # the digests of the files that the user's own experiment names

    def _trusting(self, experiment: Experiment) -> Run:
        self._code = {source: own_code.digest_of(source) for source in experiment.code_sources}
        return self

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def experiment(self) -> Experiment:
        return Experiment.load(self._folder.settings)

    @faults.explained()
    def status(self) -> Status:
        """The state of the members, stages and jobs. Printed, it is what `hpcml status` shows."""
        from hpcml.cluster.status import status_of

        return status_of(self._folder)

    def wait(self, timeout: float | None = None) -> Run:
        """Wait until the run's jobs have ended. If they leave no report, `UnfinishedError` says why."""
        control.wait(self._folder, timeout)
        status = self.status()
        self.failures = status.failures
        if not status.is_finished:
            raise UnfinishedError(f"the jobs of {self.path} ended before its report.\n\n{status}")
        _warn_of(self.failures)
        return self

    def cancel(self) -> list[str]:
        """Stop the jobs and processes that work on this run, and name them. Networks save first."""
        return control.cancel(self._folder)

    def scores(self) -> pd.DataFrame:
        """The table of scores.csv."""
        from hpcml.report.tables import read_scores

        self._stored()
        return read_scores(self._folder)

    def ranking(self, split: str = "test") -> pd.DataFrame:
        """The ensembles' scores on a split, one model a row, in the order in which validation ranks them."""
        from hpcml.report.tables import rankings

        if split not in (tables := rankings(self._folder)):
            raise InputError(unknown("split", split, tables))
        return tables[split]["value"]

    def predictions(self, model: str) -> xr.Dataset:
        """A model's predictions for the test period."""
        import xarray as xr

        if model not in (models := (stored := self._stored()).models):
            raise InputError(unknown("model", model, models))
        return xr.load_dataset(stored.product.checked(self._folder.predictions(model)))

    def scenario(self, name: str, model: str | None = None) -> xr.Dataset:
        """A model's predictions under a scenario, read as they are used. By default, the model that ranks first."""
        import xarray as xr

        finished = products.scenarios(self._folder)
        if name not in finished:
            raise InputError(unknown("finished scenario", name, finished))
        models = finished[name].read()["models"]
        model = model or next((ranked for ranked in self._stored().models if ranked in models), None)
        if model is not None and model not in models:
            raise InputError(unknown("model", model, models))
        return xr.open_dataset(finished[name].checked(self._folder.scenario(name) / f"{model}.nc"))

    def changes(self) -> pd.DataFrame:
        """The scenarios' indices for each model: observed, in the reference period, their bias and their change."""
        from hpcml.tasks.common.results import read_table

        product, path = products.scenario_scores(self._folder), self._folder.table("scenario_indices")
        if product.checksum(path) is None:
            raise InputError(f"{self.path} has no finished scenario.")
        return read_table(product.checked(path))

    @faults.explained()
    def perfect_model(
        self, scenario: str | None = None, out: str | Path | None = None, *, force: bool = False, code: Code = ()
    ) -> pd.DataFrame:
        """Train this run's methods on a scenario's own past, and tell how much of its own change each recovers.

        The test is a run of its own in `out`, by default beside this one. The default scenario is the first.
        """
        from hpcml.tasks.fields import perfect_model

        stored, experiment = self._stored(), self.experiment.with_code([*self._code, *_texts(code)])
        if not (experiment.scenarios and stored.results.data.variables):
            raise InputError("the perfect-model test needs a run of the fields task with a scenario.")
        if unnamed := experiment.unnamed_code:
            raise InputError(f"a run folder executes no code. If you trust {unnamed[0]}, name it with --code.")
        scenario = scenario or next(iter(experiment.scenarios))
        settings = perfect_model.settings_for(stored, experiment, scenario)
        out = out or self.path.with_name(f"{self.path.name}-perfect-{scenario}")
        return perfect_model.recovered(run(Experiment.from_dict(settings), out, force=force).changes())

    @faults.explained()
    def predict(
        self,
        data: xr.Dataset | xr.DataArray | str | Path | Sequence[str | Path],
        model: str | None = None,
        *,
        variables: Mapping[str, str] | None = None,
        adjust: str = "auto",
        out: str | Path | None = None,
        code: Code = (),
        climate: str | None = None,
        km: float | None = None,
        draws: int | None = None,
        units: Mapping[str, str] | None = None,
        kind: Mapping[str, str] | None = None,
        totals: Mapping[str, str] | None = None,
        select: Mapping[str, int | float | str] | None = None,
    ) -> xr.Dataset:
        """Apply a model, by default the one that ranks first, to a dataset or to files.

        `variables` maps a predictor to the name that stands for it in the data. `adjust` is "none", "monthly" or
        "anomaly"; "auto" is "monthly" for a climate model's files and "none" for all others. With `out`, the result is
        written there, and read as it is used. `draws` is the number of realisations. A ladder ends at the rung of `km`,
        by default the finest, with the models of a `climate`, by default the last. `code` names the files or modules of
        your own networks. `units`, `kind`, `totals` and `select` describe the data, as the settings of those names do.
        """
        import xarray as xr

        from hpcml.data.files.netcdf import find_files, save_for_reading
        from hpcml.pipeline.apply.predict import predict
        from hpcml.tasks.common.task import PredictOptions
        from hpcml.workers.progress import Log

        named = {source: own_code.digest_of(source) for source in _texts(code)}
        stored = self._stored(self._code | named)
        reading = parse_reading({"units": units, "kind": kind, "totals": totals, "select": select})
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(data, xr.Dataset | xr.DataArray):
                save_for_reading(data, Path(scratch, "dataset"))
                data = Path(scratch, "dataset")
            paths = find_files(_texts(data))
            path = Path(out or Path(scratch, "predictions.nc")).expanduser()
            options = PredictOptions(variables or {}, adjust, climate, km, draws, reading)
            predict(stored, paths, model, path, options, Log().note)
            return xr.open_dataset(path) if out else xr.load_dataset(path)

    def _stored(self, code: Mapping[str, str] | None = None) -> StoredRun:
        from hpcml.tasks.common.results import StoredRun

        return StoredRun(self._folder, code)


@faults.explained()
def run(
    experiment: Experiment | str | Path,
    out: str | Path | None = None,
    *,
    stages: Collection[str] = STAGES,
    force: bool = False,
    code: Code = (),
) -> Run:
    """Do what is missing in `out`, by default runs/<name>. Under an MPI launch, call it on every rank.

    `force` redoes the shards and members that a change has made stale. A failed member does not stop the
    others; it is named in a warning and in `Run.failures`. SIGTERM, SIGUSR1 and SIGUSR2 make it save and exit.
    `code` names the files or modules of your own networks, where the settings come from a run folder.
    """
    stages = [stages] if isinstance(stages, str) else stages
    _check_stages(stages)
    experiment = _loaded(experiment, code)
    from hpcml.pipeline.execution import execute

    folder = RunFolder.at(out, experiment.name)
    failures = execute(experiment, folder, stages, force)
    _warn_of(failures)
    return Run(folder, failures)._trusting(experiment)


@faults.explained()
def submit(
    experiment: Experiment | str | Path,
    out: str | Path | None = None,
    *,
    profile: str | Path | None = None,
    force: bool = False,
    dry_run: bool = False,
    bench: str | Path | None = None,
    code: Code = (),
) -> Run:
    """Queue jobs for what is missing in `out`, and return at once. Without Slurm, do it here like `run`.

    `profile` is a site profile's file; without one, the jobs go to Slurm's default partition. `dry_run` only prints
    the plan, the job scripts, and the device hours that follow from `bench`, a JSON file of `hpcml bench`.
    """
    experiment = _loaded(experiment, code)
    if bench and not dry_run:
        raise InputError("--bench serves the estimate of --dry-run. Add that, or leave it out to submit.")
    site, has_slurm = Profile.load(profile) if profile else None, scheduler.is_present()
    if not has_slurm and not dry_run:
        return run(experiment, out, force=force)
    from hpcml.cluster import submit as queueing

    folder = RunFolder.at(out, experiment.name)
    site = site or (Profile.of_default_partition() if has_slurm else Profile.load(scripts.V100_PROFILE))
    site = site.with_sbatch_variables()
    if not dry_run:
        return Run(folder, {}, queueing.submit(experiment, folder, site, force))._trusting(experiment)
    plan = queueing.describe(experiment, folder, site, force, Path(bench).expanduser() if bench else None)
    print(plan if has_slurm else f"There is no Slurm here, so this machine would do it all. On a cluster:\n\n{plan}")
    return Run(folder, {})


def run_as_command(
    path: Path, overrides: Mapping[str, Any], out: Path | None, stages: Collection[str], force: bool, code: list[str]
) -> Run:
    """Like `run`; in a Slurm job, it is also requeued at the warning that the job has asked for."""
    with surviving(RunFolder.at(out, path.stem), only_at=stopping.WARNINGS):
        experiment = connect().on_leader(lambda: Experiment.load(path, overrides))
        return run(experiment, out, stages=stages, force=force, code=code)


def run_in_job(
    path: Path | None, overrides: Mapping[str, Any], out: Path | None, until: str, force: bool, code: list[str]
) -> Run:
    """As one task of an sbatch job or array, up to a stage. Without a path, the demo."""
    _check_stages([until])
    folder = RunFolder.at(out, path.stem if path else "demo")
    with surviving(folder):
        submission = connect().on_leader(lambda: batch.join(path, overrides, code, folder, force))
        return Run(folder, batch.work(submission, STAGES[: STAGES.index(until) + 1], force))


@faults.explained()
def open_run(path: str | Path) -> Run:
    folder = RunFolder.at(path)
    if not folder.is_run():
        raise InputError(f"{folder.path} is not a run folder.")
    return Run(folder, products.results(folder).read().get("failures", {}))


@faults.explained()
def inspect(files: str | Path | Sequence[str | Path]) -> Inspection:
    """What hpcml sees in data files, taken together. Print it."""
    from hpcml.data.files.netcdf import find_files
    from hpcml.data.series.inspection import survey

    return survey(find_files(_texts(files)))


def demo_experiment(task: str, out: Path) -> Path:
    """Write a task's synthetic data into `out`/synthetic, unless it is there, and return its experiment file."""
    from hpcml.pipeline import demo

    return connect().on_leader(lambda: demo.demo_experiment(task, RunFolder.at(out)))


def bench(
    models: Sequence[str],
    task: str | None,
    seconds: float,
    experiment: Experiment | None = None,
    out: Path | None = None,
    json: Path | None = None,
    figure: Path | None = None,
) -> str:
    """A table of training throughput in each placement, and the best. With a `figure`, a point of its sweep."""
    from hpcml.bench import measurements
    from hpcml.bench.placements import measure, measure_demo

    folder = RunFolder.at(out, experiment.name) if experiment else None
    of_run = measurements.file_of(folder) if folder else None
    files = measurements.Files([path for path in (json, of_run) if path], figure)
    with stopping.listening():
        connect().on_leader(files.check)
        if experiment and folder:
            found = measure(experiment, folder, models, seconds, is_sweep=bool(figure))
        else:
            found = measure_demo(models, task, seconds, is_sweep=bool(figure))
        written = connect().on_leader(lambda: files.add(found))
    return "\n".join([measurements.describe(found), *(f"Wrote {path}" for path in written)])


def doctor(profile: Path | None) -> list[Finding]:
    from hpcml.cluster.doctor import examine

    return examine(Profile.load(profile) if profile else None)


def init(task: str, folder: Path) -> Path:
    """Write a commented experiment file, the job scripts and the site profiles, and never over a file that exists."""
    from hpcml.tasks import TASKS

    path = folder / f"{check_task(task)}.toml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(TASKS[task].template())
        scripts.write_into(folder)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or path}: {error.strerror}.") from None
    return path


def _loaded(experiment: Experiment | str | Path, code: Code) -> Experiment:
    return (experiment if isinstance(experiment, Experiment) else Experiment.load(experiment)).with_code(_texts(code))


def _texts(paths: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(paths)] if isinstance(paths, str | Path) else list(map(str, paths))


def _check_stages(stages: Collection[str]) -> None:
    for stage in stages:
        if stage not in STAGES:
            raise InputError(unknown("stage", stage, STAGES))


def _warn_of(failures: dict[str, str]) -> None:
    if failures:
        warnings.warn(
            f"{len(failures)} members or scenarios failed: {', '.join(failures)}", MemberWarning, stacklevel=3
        )
