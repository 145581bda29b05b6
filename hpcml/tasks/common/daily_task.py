"""A task whose samples are days of predictors, so that it also applies to a climate model's scenarios."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from hpcml.data.days import stamps
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import DRAWS
from hpcml.tasks.common.sources import Sources
from hpcml.tasks.common.task import Evaluation, Outputs, PredictOptions, Remarks, Task

if TYPE_CHECKING:
    import xarray as xr

    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.new_inputs import Inputs
    from hpcml.tasks.common.own_values import OwnValues
    from hpcml.tasks.common.results import StoredRun
    from hpcml.tasks.common.trained import TrainedModels
    from hpcml.verify.climates import Season

Writer = Callable[[np.ndarray, str, "Forecast"], "xr.Dataset"]  # from days, their calendar and a forecast


class Baseline(NamedTuple):
    """What a scenario's files themselves say of the target."""

    read: Callable[[np.ndarray], np.ndarray]  # from days to days x variables x points
    writer: Writer


class SeasonIndexer(Protocol):
    most_draws: int

    def __call__(self, number: int, days: np.ndarray, calendar: str, values: np.ndarray) -> Season: ...


class DailyTask(Task):
    page = "report/daily.html.j2"
    adds_warming = False  # whether it predicts from inputs without their slow warming, and then adds that

    @abstractmethod
    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource: ...

    @abstractmethod
    def score(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation: ...

    @abstractmethod
    def writer(self, stored: StoredRun, model: str, is_weather: bool = False, draws: int | None = None) -> Writer:
        """With `is_weather`, a task that draws gives a realisation the target's plain name."""

    def forecasts(self, trained: TrainedModels, models: list[str], inputs: Inputs) -> Iterator[tuple[str, Forecast]]:
        return trained.forecasts(models, inputs.x, inputs.days)

    def keeps_warming(self, manifest: Manifest) -> bool:
        from hpcml.data.predictors.warming import Warming

        return self.adds_warming and bool(Warming(manifest.channels).gauge)

    def indexer(self, schema: Schema) -> SeasonIndexer | None:
        return None

    @abstractmethod
    def baselines(
        self, files: OwnValues, experiment: Experiment, shards: Shards, days: np.ndarray
    ) -> dict[str, Baseline]: ...

    def open_sources(self, experiment: Experiment, paths: dict[str, list[Path]]) -> Sources:
        from hpcml.data.predictors.source import PredictorSource
        from hpcml.tasks.common.day_sources import DaySources

        predictors = PredictorSource(paths["predictor"], experiment.predictors)
        return DaySources(experiment, self, predictors, self.open_target(experiment, paths["target"], predictors))

    def evaluate(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.data.predictors import climate

        evaluation = self.score(experiment, models, shards, outputs)
        measured = {climate.FILE: climate.TrainingClimate(shards).measure(shards)}
        return replace(evaluation, arrays={**evaluation.arrays, **measured})

    def importance(self, stored: StoredRun, shards: Shards) -> list[tuple[str, int, str, float]]:
        from hpcml.tasks.common.importance import rises_of_best_model
        from hpcml.tasks.common.trained import TrainedModels

        return rises_of_best_model(TrainedModels(stored, self), shards)

    def predict(
        self, stored: StoredRun, paths: list[Path], model: str, options: PredictOptions, remarks: Remarks
    ) -> Iterator[xr.Dataset]:
        from hpcml.data.predictors.climate import TrainingClimate
        from hpcml.data.predictors.new_files import NewDays, NewFiles
        from hpcml.data.predictors.origin import sign_of_a_climate_model
        from hpcml.tasks.common import new_inputs
        from hpcml.tasks.common.trained import TrainedModels

        if (options.climate, options.km) != (None, None):
            raise InputError("only a ladder takes a climate or a spacing.")
        trained, climate, manifest = TrainedModels(stored, self), TrainingClimate(stored.schema), stored.results.data
        files, method, why = (
            NewFiles(paths, manifest, stored.predictors, options.renamed, options.reading),
            options.adjust,
            "",
        )
        if method == "auto":
            last_year = int(stamps(files.days[-1:], files.calendar)[0]) // 10000
            sign = sign_of_a_climate_model(paths, files.calendar, last_year, manifest.calendar)
            method, why = ("monthly", f"the files are a climate model's, since {sign}; ") if sign else ("none", "")
        source, adjustment, running = NewDays(files, climate.months_for(method), manifest.lead), None, None
        remarks.attributes["adjustment"] = method
        if method != "none":
            adjustment = new_inputs.adjustment_to_training(method, source, climate, why)
            running = adjustment.climate if self.keeps_warming(manifest) else None
            first, last = climate.stored["reference"][[0, -1]]
            remarks.attributes["reference_period"] = (
                f"{first // 100}-{first % 100:02d} to {last // 100}-{last % 100:02d}"
            )
            remarks.notes += [f"Their bias is removed: {why.removesuffix('; ')}."] * bool(why) + self.warming_notes(
                manifest
            )
        as_dataset, gaps, seen = self.writer(stored, model, method != "none", options.draws), Counter[str](), []
        most = max(1, trained.days_at_once * DRAWS // max(DRAWS, options.draws or 0))
        for inputs in new_inputs.inputs_of(source, source.years, climate, adjustment, running, most, gaps):
            seen.append((inputs.days, inputs.outside))
            for _, forecast in self.forecasts(trained, [model], inputs):
                yield as_dataset(inputs.days, files.calendar, forecast)
        if not seen:
            raise new_inputs.no_whole_day(climate, gaps)
        days, outside = map(np.concatenate, zip(*seen, strict=True))
        remarks.notes += new_inputs.account(source, climate, days, outside, gaps)
