"""From the fields of a day to rain or temperature on a grid or at stations.

After Gómez Gonzalez et al. (2020) and González-Abad et al. (2023).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.errors import naming
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import MOST_DENSE_WEIGHTS, check_dense_layer
from hpcml.tasks.common.task import DailyTask, Evaluation, Outputs, TargetSource
from hpcml.tasks.fields.variables import variables_of

if TYPE_CHECKING:
    import xarray as xr

    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.results import StoredRun
    from hpcml.training.objective import Objective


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

    def check_sizes(
        self, models: list[Model], shape: Sequence[int], target_shape: Sequence[int], count_points: Callable[[], int]
    ) -> None:
        for model in models:
            outputs = 1 if model.settings["head"] == "single" else target_shape[0]
            outputs *= 3 if model.settings.get("loss") == "bernoulli-gamma" else 1
            a_point = model.row.dense_features * math.prod(shape[-2:]) * outputs
            if a_point * math.prod(target_shape[1:]) > MOST_DENSE_WEIGHTS:
                with naming(model.name):
                    check_dense_layer(a_point * count_points())

    def summarise(self, y: Tally) -> str:
        seen = y.count > 0
        points, missing = seen.any(axis=0).sum(), 1 - y.count.sum() / (y.days * seen.sum())
        return f"{points} points, {missing:.1%} of their values missing"

    def objective(self, model: Model, schema: Schema, seed: int) -> Objective:
        from hpcml.tasks.fields.objectives import objective_for

        return objective_for(model, schema, seed)

    def evaluate(self, experiment: Experiment, shards: Shards, outputs: Outputs) -> Evaluation:
        from hpcml.tasks.fields.evaluation import Evaluator

        return Evaluator(experiment, shards, outputs).evaluate()

    def units(self, schema: Schema) -> dict[str, str]:
        return {variable.name: variable.units for variable in variables_of(schema)}

    def blend_weights(self, stored: StoredRun) -> dict[str, np.ndarray]:
        by_variable = list(stored.results["fitted"]["blend"].values())
        return {name: np.array([[own[name]] for own in by_variable]) for name in next(iter(by_variable), ())}

    def writer(self, stored: StoredRun, model: str) -> Callable[[np.ndarray, str, Forecast], xr.Dataset]:
        from hpcml.tasks.fields.files import Datasets

        return Datasets(stored.schema)
