"""Did a storm occur in this cell? After Mozikov et al. (2023)."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.tasks.common.daily_task import Writer
from hpcml.tasks.common.task import Evaluation, Outputs
from hpcml.tasks.events import EventsTask

if TYPE_CHECKING:
    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.results import StoredRun


class StormsTask(EventsTask):
    """A day's target is labels x cells, with one label unless `target.step` is shorter than a day."""

    metrics: Mapping[str, str] = {
        "bss": "Brier skill",
        "f1": "F1",
        "auc": "AUC",
        "recall": "Recall",
        "average_precision": "Average precision",
        "brier": "Brier",
        "rmse": "RMSE",
        "rmseac": "RMSEAC",
    }

    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource:
        from hpcml.tasks.storms import labels

        return (labels.Reports if experiment.target.catalogue else labels.Record)(experiment, paths, predictors)

    def check_learnable(self, y: Tally) -> str | None:
        if 0 < y.total.sum() < y.count.sum():
            return None
        return "every cell has storms" if y.total.any() else "there is no storm"

    def score(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.tasks.storms.evaluation import StormEvaluator

        return StormEvaluator(shards, experiment.train.validation == "folds").evaluate(outputs)

    def calibrated(self, stored: StoredRun, model: str, values: np.ndarray) -> np.ndarray:
        from hpcml.verify.storms import calibrate

        return calibrate(values, *stored.results.fitted.calibration[model]).astype(np.float32)

    def units(self, schema: Schema) -> dict[str, str]:
        labels = schema.manifest.target_shape[0]
        return {"probability": "per cell and day" if labels == 1 else f"per cell and {24 // labels} hours"}

    def _writer(self, schema: Schema, threshold: float) -> Writer:
        from hpcml.tasks.storms.files import as_dataset

        return partial(as_dataset, schema, threshold)
