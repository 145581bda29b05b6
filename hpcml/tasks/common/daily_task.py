"""A task whose samples are days of predictors, so that it also applies to a climate model's scenarios."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.tasks.common.sources import Sources
from hpcml.tasks.common.task import Evaluation, Outputs, PredictOptions, Task

if TYPE_CHECKING:
    import xarray as xr

    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.results import StoredRun


class DailyTask(Task):
    page = "report/daily.html.j2"

    @abstractmethod
    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource: ...

    @abstractmethod
    def score(self, experiment: Experiment, shards: Shards, outputs: Outputs) -> Evaluation: ...

    @abstractmethod
    def writer(self, stored: StoredRun, model: str) -> Callable[[np.ndarray, str, Forecast], xr.Dataset]:
        """A function from days, their calendar and a model's forecast to a piece of its file."""

    def open_sources(self, experiment: Experiment, paths: dict[str, list[Path]]) -> Sources:
        from hpcml.data.predictors.source import PredictorSource
        from hpcml.tasks.common.day_sources import DaySources

        predictors = PredictorSource(paths["predictor"], experiment.predictors)
        return DaySources(experiment, self, predictors, self.open_target(experiment, paths["target"], predictors))

    def evaluate(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.data.predictors import climate

        evaluation = self.score(experiment, shards, outputs)
        measured = {climate.FILE: climate.TrainingClimate(shards).measure(shards)}
        return replace(evaluation, arrays={**evaluation.arrays, **measured})

    def importance(self, stored: StoredRun, shards: Shards) -> list[tuple[str, int, str, float]]:
        from hpcml.tasks.common.importance import rises_of_best_model
        from hpcml.tasks.common.trained import TrainedModels

        return rises_of_best_model(TrainedModels(stored, self), shards)

    def predict(
        self, stored: StoredRun, paths: list[Path], model: str, options: PredictOptions, notes: list[str]
    ) -> Iterator[xr.Dataset]:
        from hpcml.data.predictors.climate import TrainingClimate
        from hpcml.data.predictors.new_files import NewDays, NewFiles
        from hpcml.tasks.common import new_inputs
        from hpcml.tasks.common.trained import TrainedModels

        if (options.climate, options.km, options.draws) != (None, None, None):
            raise InputError("only a ladder takes a climate, a spacing or a number of draws.")
        trained, climate, manifest = TrainedModels(stored, self), TrainingClimate(stored.schema), stored.results.data
        files = NewFiles(paths, manifest, stored.predictors, options.renamed, options.reading)
        source = NewDays(files, climate.months_for(options.adjust), manifest.lead)
        adjustment = new_inputs.adjustment_to_training(options.adjust, source, climate)
        as_dataset, gaps, outside = self.writer(stored, model), Counter[str](), []
        for inputs in new_inputs.inputs_of(source, source.years, climate, adjustment, trained.days_at_once, gaps):
            outside.append(inputs.outside)
            for _, forecast in trained.forecasts([model], inputs.x, inputs.days):
                yield as_dataset(inputs.days, files.calendar, forecast)
        notes.extend(new_inputs.account(source, climate, outside, gaps))
