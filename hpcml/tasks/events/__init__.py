"""Did an event occur in the region today? After Bürger and Heistermann (2023)."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.targets import EventsTarget
from hpcml.experiment.variants import Model
from hpcml.tasks.common.daily_task import Baseline, DailyTask, Writer
from hpcml.tasks.common.ensembles import CLIMATE_MODEL
from hpcml.tasks.common.task import Evaluation, Outputs

if TYPE_CHECKING:
    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.day_sources import TargetSource
    from hpcml.tasks.common.own_values import OwnValues
    from hpcml.tasks.common.results import StoredRun


class EventsTask(DailyTask):
    metrics: Mapping[str, str] = {
        "bss": "Brier skill",
        "ets": "ETS",
        "auc": "AUC",
        "cross_entropy": "Cross-entropy",
        "f1": "F1",
        "recall": "Recall",
    }

    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource:
        from hpcml.tasks.events import labels

        assert isinstance(experiment.target, EventsTarget)
        given = experiment.target, paths, experiment.predictors.day_start, predictors.calendar
        if experiment.target.catalogue:
            return labels.CatalogueLabels(*given, experiment.split)
        return labels.ThresholdLabels(*given)

    def check_learnable(self, y: Tally) -> str | None:
        return None if y.low < y.high else "every day is an event" if y.low else "no day is an event"

    def score(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.tasks.events.evaluation import Evaluator

        return Evaluator(shards, experiment.train.validation == "folds").evaluate(outputs)

    def units(self, schema: Schema) -> dict[str, str]:
        return {"probability": "share of days"}

    def writer(self, stored: StoredRun, model: str, is_weather: bool = False, draws: int | None = None) -> Writer:
        if draws:
            raise InputError("this task gives probabilities, and no draws.")
        return self._writer(stored.schema, stored.results.fitted.thresholds[model])

    def baselines(
        self, files: OwnValues, experiment: Experiment, shards: Shards, days: np.ndarray
    ) -> dict[str, Baseline]:
        from hpcml.tasks.events.climate_model import own_events

        assert isinstance(experiment.target, EventsTarget)
        read = own_events(files, experiment.target, shards, days, files.section.reference or experiment.split.train)
        return {CLIMATE_MODEL: Baseline(read, self._writer(shards, 0.5))} if read else {}

    def _writer(self, schema: Schema, threshold: float) -> Writer:
        from hpcml.tasks.events.files import as_dataset

        return partial(as_dataset, threshold)
