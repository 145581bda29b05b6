"""From the fields of a day to rain or temperature on a grid or at stations.

After Gómez Gonzalez et al. (2020) and González-Abad et al. (2023).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.errors import naming
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import MOST_DENSE_WEIGHTS, check_dense_layer
from hpcml.tasks.common.daily_task import DailyTask
from hpcml.tasks.common.task import Evaluation, Outputs

if TYPE_CHECKING:
    import xarray as xr

    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.results import StoredRun


class FieldsTask(DailyTask):
    metrics: Mapping[str, str] = {
        "skill": "MSE skill",
        "rmse": "RMSE, {units}",
        "pearson": "Pearson",
        "mse": "MSE, ({units})²",
        "bias": "Bias, {units}",
        "p98_bias": "Bias of P98, {units}",
        "wet_frequency_bias": "Bias of wet days",
        "crps": "CRPS, {units}",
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

    def score(self, experiment: Experiment, shards: Shards, outputs: Outputs) -> Evaluation:
        from hpcml.tasks.fields.evaluation import Evaluator

        return Evaluator(experiment, shards, outputs).evaluate()

    def units(self, schema: Schema) -> dict[str, str]:
        return {variable.name: variable.units for variable in schema.manifest.variables}

    def blend_weights(self, stored: StoredRun) -> dict[str, np.ndarray]:
        by_variable = list(stored.results.fitted.blend.values())
        return {name: np.array([[weights[name]] for weights in by_variable]) for name in next(iter(by_variable), ())}

    def writer(self, stored: StoredRun, model: str) -> Callable[[np.ndarray, str, Forecast], xr.Dataset]:
        from hpcml.tasks.fields.files import Datasets

        return Datasets(stored.schema)
