"""Did an event occur in the region today? After Bürger and Heistermann (2023)."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards import Shards
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.tasks.base import Arrays, Evaluation, MemberOutput, TargetSource
from hpcml.tasks.events.oversampling import balanced_rows

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from hpcml.training.supervised import Objective


class Events:
    metrics: Mapping[str, str] = {
        "bss": "Brier skill",
        "ets": "ETS",
        "auc": "AUC",
        "cross_entropy": "Cross-entropy",
        "f1": "F1",
        "recall": "Recall",
    }

    def open_target(self, experiment: Experiment, paths: list[Path], calendar: str) -> TargetSource:
        from hpcml.tasks.events import labels

        source = labels.CatalogueLabels if experiment.target.catalogue else labels.ThresholdLabels
        return source(experiment.target, paths, experiment.predictors.day_start, calendar)

    def check_learnable(self, y: np.ndarray) -> str | None:
        return None if np.ptp(y) else "every day is an event" if y[0] else "no day is an event"

    def summarise(self, y: np.ndarray) -> str:
        return f"{int(y.sum())} events"

    def objective(self, model: Model, y: np.ndarray, seed: int) -> tuple[Objective, np.ndarray]:
        from hpcml.tasks.events.objective import CrossEntropy

        rows = balanced_rows(model, y, seed)
        return CrossEntropy(float(y.mean()), float(y[rows].mean())), rows

    def fit_shallow(self, model: Model, x: np.ndarray, y: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
        from hpcml.tasks.events import shallow

        return shallow.fit(model, x, y, blocks, seed)

    def predict_shallow(self, model: Model, arrays: Arrays, x: np.ndarray) -> np.ndarray:
        from hpcml.tasks.events import shallow

        return shallow.predict(model, arrays, x)

    def evaluate(
        self, shards: Shards, outputs: Mapping[str, Mapping[int, MemberOutput]], is_validated: bool
    ) -> Evaluation:
        from hpcml.tasks.events.evaluation import Evaluator

        return Evaluator(shards, is_validated).evaluate(outputs)

    def figures(self, predictions: Mapping[str, xr.Dataset]) -> list[tuple[str, str, Figure]]:
        from hpcml.plots.reliability import reliability_diagrams
        from hpcml.verify.events import reliability

        bins = {
            name: reliability(dataset["probability"].values, dataset["event"].values)
            for name, dataset in predictions.items()
            if name != "climatology"
        }
        caption = (
            "Test period, in ten bins of the ensemble's probability. A reliable model lies on the diagonal. "
            "The bars give each bin's share of the days; a point that rests on few days is drawn small."
        )
        return [("Reliability", caption, reliability_diagrams(bins))] if bins else []

    def template(self) -> str:
        return resources.files(__name__).joinpath("template.toml").read_text(encoding="utf-8")

    def write_demo(self, folder: Path) -> Path:
        from hpcml.tasks.events import demo

        return demo.write(folder)
