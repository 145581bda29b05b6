"""Applying a run to a scenario: sums for its adjustment, predictions in chunks of years, and their join."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hpcml import faults, stopping
from hpcml.data import days
from hpcml.data.files import formats
from hpcml.data.predictors.adjustment import LEAST_SHARED, Adjustment, RunningClimate
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.new_files import NewDays, NewFiles
from hpcml.data.shards.manifest import Manifest
from hpcml.errors import DiskFullError, InputError, naming
from hpcml.experiment import Experiment, periods
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.apply import joining
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.preprocess.data_recipes import READER
from hpcml.store import atomic, fresh, products, removing
from hpcml.store.arrays import read_arrays, write_arrays
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.store.inputs import InputFiles
from hpcml.tasks.common import new_inputs
from hpcml.tasks.common.daily_task import DailyTask
from hpcml.tasks.common.own_values import OwnValues
from hpcml.tasks.common.results import read_results
from hpcml.tasks.common.trained import TrainedModels
from hpcml.workers.worker import Seat

MOST_PIECES = 16

_FILES = "inputs.json"
_BYTES_A_PIECE = 4 * 2**20


def count_pieces(inputs: InputFiles) -> int:
    return min(MOST_PIECES, 1 + inputs.bytes // _BYTES_A_PIECE)


def stored_inputs(experiment: Experiment, folder: RunFolder, name: str) -> tuple[InputFiles, int] | None:
    """A scenario's files as a job last found them under the same patterns, but for their paths; and its pieces."""
    found = atomic.read_json(folder.scenario(name) / _FILES)
    if found.get("patterns") != experiment.scenarios[name].files:
        return None
    return InputFiles((), found.get("digests", ()), found.get("stamps", "")), found.get("pieces", 1)


def scenarios_of(plan: Plan) -> list["ScenarioWork"]:
    return [ScenarioWork(plan, name) for name in plan.experiment.scenarios]


class ScenarioWork:
    """Its unfinished work lies in a folder named after all that it is made from, so none of it can be stale.

    The files' times are part of that name, so nothing is kept of a file that was replaced and later restored.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.key, self.name, self.section = plan, name, f"scenarios/{name}", plan.experiment.scenarios[name]
        self.inputs, self.piece_count = plan.scenario_inputs.get(name, (InputFiles(), 1))
        self.folder, self.product = plan.folder.scenario(name), products.scenario(plan.folder, name)
        self.reference = self.section.reference or plan.experiment.split.train

    @property
    def fingerprint(self) -> str:
        settings = self.section.model_dump(mode="json", exclude={"files", "periods", "reference", "group"})
        return fingerprint(
            {key: value for key, value in settings.items() if value not in (None, {})}
            | {"reference": self.section.reference and periods.bounds(self.reference), "reader": READER}
            | {"contents": self.inputs.contents, "run": read_results(self.plan.folder).predicts_by}
        )

    @property
    def work(self) -> Path:
        return self.folder / f".work-{fingerprint({self.fingerprint: [self.inputs.stamps, self.piece_count]})}"

    def is_done(self) -> bool:
        if (results := read_results(self.plan.folder)) and not results.members:
            return True  # all have failed, and the report says so
        return self.product.is_current(self.fingerprint)

    def failure(self) -> str | None:
        return None if self.is_done() else atomic.read_json(self.work / "failure.json").get("cause")

    def is_settled(self) -> bool:
        return self.is_done() or self.failure() is not None

    def adopt(self, retry_before: float) -> None:
        """Remember its files, and forget an earlier failure and any unfinished work that is damaged."""
        run, work, inputs = self.plan.folder, self.work, self.inputs
        found = {"digests": inputs.digests, "stamps": inputs.stamps, "pieces": self.piece_count}
        atomic.write_record(self.folder / _FILES, {"patterns": self.section.files, **found})
        if (status := fresh.status(work / "failure.json")) and status.st_mtime <= retry_before:
            removing.remove_files(run.path, work / "failure.json")
        paths = fresh.children(work)
        years = {path: atomic.read_json(path) for path in paths if path.suffix == ".json" and path.stem != "failure"}
        if damaged := [path for path, year in years.items() if not year or run.checksums.damaged(work, year["files"])]:
            removing.remove_files(run.path, *damaged, *(path for path in paths if path.suffix == ".done"))

    @contextmanager
    def working(self, seat: Seat) -> Iterator[None]:
        """A refusal that only its values show ends this scenario, and leaves the others and the report."""
        try:
            with stopping.interruptible(), faults.explained():
                yield
        except DiskFullError:
            raise
        except InputError as refusal:
            atomic.write_json(
                self.work / "failure.json", {"cause": str(refusal).removeprefix(f"scenarios.{self.key}: ")}
            )
            seat.progress.finish(self.name, f"FAILED: {refusal}")

    def pieces(self, kind: type["Chunk"]) -> list["Chunk"]:
        is_needed = kind is not ClimateChunk or self.section.adjust != "none" or self._may_keep_warming
        return [kind(self, number) for number in range(self.piece_count * is_needed)]

    def open(self, description: Manifest, months: list[int]) -> NewDays:
        """Makes every check that needs no values, so that it can also come before the training."""
        experiment = self.plan.experiment
        with naming(f"scenarios.{self.key}"):
            if not self.inputs.paths:
                raise InputError(f"its files are gone: {', '.join(self.section.files)}. Restore them, and run again.")
            paths, section = list(self.inputs.paths), self.section.of_predictors(experiment.predictors.variables)
            files = NewFiles(paths, description, experiment.predictors, section.variables, section)
            source = NewDays(files, months, experiment.target.lead_days)
            known = days.within(experiment.split.train + experiment.split.test, files.calendar)
            wanted = np.intersect1d(known, days.within(self.reference, files.calendar))
            years = np.unique(days.stamps(days.in_months(wanted, months, files.calendar), files.calendar) // 10000)
            if self.section.adjust != "none" and np.isin(years, source.years).sum() < max(1, LEAST_SHARED * len(years)):
                raise InputError(
                    f"the reference period ({periods.describe(self.reference)}) must lie in the split, and these "
                    f"files must have most of its years: {files.spans()}. Add the historical run, give a 'reference' "
                    'that both have, or set adjust = "none".'
                )
        return source

    @cached_property
    def trained(self) -> TrainedModels:
        return TrainedModels(self.plan.stored_run(), self.plan.task)

    @cached_property
    def climate(self) -> TrainingClimate:
        return TrainingClimate(self.trained.schema)

    @cached_property
    def source(self) -> NewDays:
        return self.open(self.trained.schema.manifest, self.climate.months_for(self.section.adjust))

    @property
    def task(self) -> DailyTask:
        assert isinstance(self.plan.task, DailyTask)
        return self.plan.task

    @cached_property
    def running_climate(self) -> RunningClimate:
        work = self.work
        return RunningClimate(lambda year: read_arrays(work / f"sums-{year}.safetensors"), self.source.years)

    @property
    def _may_keep_warming(self) -> bool:
        return self.section.warming == "kept" and self.task.adds_warming

    @cached_property
    def keeps_warming(self) -> bool:
        return self._may_keep_warming and self.task.keeps_warming(self.trained.schema.manifest)

    @cached_property
    def adjustment(self) -> Adjustment | None:
        if self.section.adjust == "none":
            return None
        shards = self.plan.shards(SOURCE_GRID)
        months = shards.months
        is_shared = np.isin(shards.days, days.within(self.reference, shards.calendar)) & np.isin(
            months, self.source.months
        )
        if not is_shared.any():
            raise InputError(
                f"no training or test day of {periods.describe(self.reference)} is in a month of the files."
            )
        return Adjustment(
            self.section.adjust,
            self.climate.sums(shards, np.flatnonzero(is_shared)),
            np.unique(months[is_shared]),
            self.running_climate,
            self.climate.is_never_negative,
        )


class Chunk:
    """A share of a scenario's years. Each year is kept as it ends, so a stop loses no more than one."""

    kind: str

    def __init__(self, scenario: ScenarioWork, number: int) -> None:
        self.scenario, self.number = scenario, number
        self.name = f"{scenario.name}/{self.kind}-{number}"
        self.claim = scenario.plan.folder.claim(self.name)

    def is_settled(self) -> bool:
        return fresh.exists(self.scenario.work / f"{self.kind}-{self.number}.done") or self.scenario.is_settled()

    def do(self, seat: Seat) -> None:
        scenario, work = self.scenario, self.scenario.work
        with scenario.working(seat), formats.keeping_open():
            years = np.array_split(scenario.source.years, scenario.piece_count)[self.number].tolist()
            for done, year in enumerate(years):
                seat.progress.advance(self.name, done, len(years))
                if not atomic.read_json(record := work / f"{self.kind}-{year}.json"):
                    names, about = self.do_year(year, work)
                    atomic.write_record(record, about | {"files": scenario.plan.folder.checksums.listing(work, names)})
            atomic.write_text(work / f"{self.kind}-{self.number}.done", "")
            seat.progress.finish(self.name, f"{len(years)} years")

    def do_year(self, year: int, work: Path) -> tuple[list[str], dict[str, Any]]:
        """Returns the names of the files that it wrote, and what the join needs to know."""
        raise NotImplementedError


class ClimateChunk(Chunk):
    kind = "survey"

    def do_year(self, year: int, work: Path) -> tuple[list[str], dict[str, Any]]:
        write_arrays(work / f"sums-{year}.safetensors", new_inputs.sums_of_year(self.scenario.source, year))
        return [f"sums-{year}.safetensors"], {}


class PredictionChunk(Chunk):
    kind = "projection"

    def do_year(self, year: int, work: Path) -> tuple[list[str], dict[str, Any]]:
        scenario, trained, gaps = self.scenario, self.scenario.trained, Counter[str]()
        runs, running = list[Path](), scenario.running_climate if scenario.keeps_warming else None
        for inputs in new_inputs.inputs_of(
            scenario.source, [year], scenario.climate, scenario.adjustment, running, trained.days_at_once, gaps
        ):
            runs.append(work / f"{year}-{len(runs)}")
            joining.keep_run(runs[-1], inputs, scenario.task.forecasts(trained, trained.names, inputs))
        names = [f"{run.name}/{path.name}" for run in runs for path in run.iterdir() if removing.is_plain(path.name)]
        return names, {"runs": [run.name for run in runs], "gaps": gaps}


class Join:
    def __init__(self, scenario: ScenarioWork) -> None:
        self.scenario, self.name = scenario, f"{scenario.name}/join"
        self.claim = scenario.plan.folder.claim(self.name)

    def is_settled(self) -> bool:
        return self.scenario.is_settled()

    def do(self, seat: Seat) -> None:
        with self.scenario.working(seat):
            self._join(seat)

    def _join(self, seat: Seat) -> None:
        scenario, work, run = self.scenario, self.scenario.work, self.scenario.plan.folder
        scenario.inputs.check_unchanged()
        records = [atomic.read_json(work / f"{PredictionChunk.kind}-{year}.json") for year in scenario.source.years]
        if not all(records) or any(run.checksums.damaged(work, record["files"]) for record in records):
            raise InputError(f"its years in {work} are damaged, or another submission changed them. Run it again.")
        runs = [work / name for record in records for name in record["runs"]]
        gaps = sum((Counter(record["gaps"]) for record in records), Counter[str]())
        if not runs:
            raise new_inputs.no_whole_day(scenario.climate, gaps)
        section, trained, calendar = scenario.section, scenario.trained, scenario.source.source.calendar
        summary: dict[str, Any] = {
            "fingerprint": scenario.fingerprint,
            "adjust": section.adjust,
            "reference": scenario.reference,
        }
        with scenario.product.replacing(summary) as staging, formats.keeping_open(), threadpool_limits(1, "blas"):
            joiner = joining.Joiner(scenario.key, runs, calendar, trained, staging)
            notes = new_inputs.account(scenario.source, scenario.climate, joiner.days, joiner.outside, gaps)
            notes += scenario.task.warming_notes(trained.schema.manifest)
            about = {"adjustment": section.adjust, "reference_period": periods.describe(scenario.reference)}
            for model in trained.names:
                joiner.write_trained(model, scenario.task, about | {"comment": " ".join(notes)})
            names = self._write_baselines(joiner, about, notes)
            joiner.write_monthly()
            scenario.inputs.check_unchanged()
            summary |= {
                "models": [*trained.names, *names],
                "calendar": calendar,
                "notes": notes,
                "keeps_warming": scenario.keeps_warming,
            }
        removing.remove_work(run.path, *removing.work_folders(scenario.folder, "work"))
        seat.progress.finish(scenario.name, " ".join(["done.", *summary["notes"]]))

    def _write_baselines(self, joiner: joining.Joiner, about: dict[str, str], notes: list[str]) -> list[str]:
        """They serve only for comparison, so a fault in them costs no projection."""
        scenario, plan, written = self.scenario, self.scenario.plan, []
        shards, day_start = plan.shards(SOURCE_GRID), plan.experiment.predictors.day_start
        files = OwnValues(list(scenario.inputs.paths), scenario.section, shards.manifest, day_start, notes)
        try:
            for name, baseline in scenario.task.baselines(files, plan.experiment, shards, joiner.days).items():
                joiner.write_baseline(name, *baseline, {"reference_period": about["reference_period"]})
                written.append(name)
        except DiskFullError:
            raise
        except InputError as refusal:
            notes.append(f"The climate model's own values are left out: {refusal}")
        return written
