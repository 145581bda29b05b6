"""From the fields of a day to rain or temperature on a grid or at stations.

After Gómez Gonzalez et al. (2020) and González-Abad et al. (2023).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError, naming
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import MOST_DENSE_WEIGHTS, check_dense_layer
from hpcml.store.arrays import read_arrays
from hpcml.tasks.common.daily_task import Baseline, DailyTask, SeasonIndexer, Writer
from hpcml.tasks.common.task import Evaluation, Outputs

if TYPE_CHECKING:
    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.new_inputs import Inputs
    from hpcml.tasks.common.own_values import OwnValues
    from hpcml.tasks.common.results import StoredRun
    from hpcml.tasks.common.trained import TrainedModels


class FieldsTask(DailyTask):
    adds_warming = True
    metrics: Mapping[str, str] = {
        "skill": "MSE skill",
        "rmse": "RMSE, {units}",
        "pearson": "Pearson",
        "mse": "MSE, ({units})²",
        "bias": "Bias, {units}",
        "p98_bias": "Bias of the mean's P98, {units}",
        "wet_frequency_bias": "Bias of the mean's wet days",
        "crps": "CRPS of the draws, {units}",
        "violations": "Violations, %",
    }

    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource:
        from hpcml.tasks.fields.target import FieldSource

        return FieldSource(experiment, paths, predictors)

    def check_learnable(self, y: Tally) -> str | None:
        varies = (y.low < y.high).reshape(len(y.low), -1).any(axis=1)
        return None if varies.all() else f"variable {varies.argmin() + 1} of the target is missing or never changes"

    def check_sizes(self, models: list[Model], manifest: Manifest, count_points: Callable[[], int]) -> None:
        shape, target_shape = manifest.shape, manifest.target_shape
        for model in models:
            outputs = 1 if model.settings["head"] == "single" else target_shape[0]
            outputs *= 3 if model.settings.get("loss") == "bernoulli-gamma" else 1
            a_point = model.row.dense_features * math.prod(shape[-2:]) * outputs
            if a_point * math.prod(target_shape[1:]) > MOST_DENSE_WEIGHTS:
                with naming(model.name):
                    check_dense_layer(a_point * count_points())

    def score(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.tasks.fields.evaluation import Evaluator

        return Evaluator(experiment, models, shards, outputs).evaluate()

    def units(self, schema: Schema) -> dict[str, str]:
        return {variable.name: variable.units for variable in schema.manifest.variables}

    def blend_weights(self, stored: StoredRun) -> dict[str, np.ndarray]:
        by_variable = list(stored.results.fitted.blend.values())
        return {name: np.array([[weights[name]] for weights in by_variable]) for name in next(iter(by_variable), ())}

    def writer(self, stored: StoredRun, model: str, is_weather: bool = False, draws: int | None = None) -> Writer:
        from hpcml.tasks.fields.drawing import Weather, file_of
        from hpcml.tasks.fields.files import Datasets

        datasets, counts = Datasets(stored.schema, is_weather), stored.results.fitted.draws
        if model not in counts:
            if is_weather or draws:
                raise InputError(
                    f"{stored.folder.path} has no draws yet. Use 'hpcml run' on it once, which trains nothing."
                )
            return datasets
        settings = stored.model(next(iter(stored.results.members)) if model == "blend" else model)
        samples = model != "blend" and settings.row.samples
        if samples and draws:
            raise InputError(f"{model} draws by itself, as often as its setting 'draws' says.")
        arrays = {} if samples else read_arrays(stored.schema.folder / file_of(model))
        weather = Weather(stored.schema, arrays, settings.settings["seed"], draws or counts[model])
        return lambda days, calendar, forecast: datasets(days, calendar, weather.add_draws(forecast, days, calendar))

    def is_of_draws(self, metric: str) -> bool:
        from hpcml.verify.indices import INDICES

        return metric == "crps" or metric.rpartition("_")[0] in INDICES

    def forecasts(self, trained: TrainedModels, models: list[str], inputs: Inputs) -> Iterator[tuple[str, Forecast]]:
        from hpcml.tasks.fields import warming

        return (super().forecasts if inputs.cooled is None else warming.forecasts)(trained, models, inputs)

    def warming_notes(self, manifest: Manifest) -> list[str]:
        if self.keeps_warming(manifest):
            return []
        return [
            "No predictor can carry a warming, so a projection will show only what a change of the circulation brings. "
            "Add a temperature such as t@850, or else a humidity or the height of 500 hPa."
        ]

    def indexer(self, schema: Schema) -> SeasonIndexer:
        from hpcml.tasks.fields.indices import OBSERVED_FILE, Indexer

        return Indexer(schema, schema.arrays(OBSERVED_FILE))

    def baselines(
        self, files: OwnValues, experiment: Experiment, shards: Shards, days: np.ndarray
    ) -> dict[str, Baseline]:
        from hpcml.tasks.fields.climate_model import ClimateModel, open_variables
        from hpcml.tasks.fields.files import Datasets

        if not (found := open_variables(files)):
            return {}
        model = ClimateModel(found, shards, days, files.section.reference or experiment.split.train)
        writer = Datasets(shards, is_weather=True, only=[variable.name for variable in found.values()])
        return {name: Baseline(read, writer) for name, read in model.versions().items()}
