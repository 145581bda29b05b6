"""What the pipeline needs from a task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hpcml.data.shards import Shards
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from hpcml.training.supervised import Objective

Arrays = dict[str, np.ndarray]


class TargetSource(Protocol):
    description: str

    def read(self, days: np.ndarray) -> np.ndarray:
        """The target of each of rising `days`; NaN where there is no record."""


@dataclass(frozen=True)
class MemberOutput:
    """A member's predictions: for the rows on which thresholds and the blend are fitted, and for the test."""

    fit_rows: np.ndarray
    fit: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    scores: pd.DataFrame
    predictions: dict[str, xr.Dataset]  # in the order in which validation ranks the models
    fitted: dict[str, Any]  # all that was learned after training, as JSON
    notes: list[str]


class Task(Protocol):
    """Methods import what they need when called, so that a worker loads no more than its units use."""

    metrics: Mapping[str, str]  # the scores that a summary shows, and their headings; the first sets the ranking

    def open_target(self, experiment: Experiment, paths: list[Path], calendar: str) -> TargetSource: ...

    def check_learnable(self, y: np.ndarray) -> str | None:
        """Why nothing can be learned from these targets, if that is so."""

    def summarise(self, y: np.ndarray) -> str: ...

    def objective(self, model: Model, y: np.ndarray, seed: int) -> tuple[Objective, np.ndarray]:
        """A network's objective, and the indices into `y` to train on, with repeats if it oversamples."""

    def fit_shallow(self, model: Model, x: np.ndarray, y: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays: ...

    def predict_shallow(self, model: Model, arrays: Arrays, x: np.ndarray) -> np.ndarray: ...

    def evaluate(
        self, shards: Shards, outputs: Mapping[str, Mapping[int, MemberOutput]], is_validated: bool
    ) -> Evaluation: ...

    def figures(self, predictions: Mapping[str, xr.Dataset]) -> list[tuple[str, str, Figure]]:
        """A title, a caption and a figure for each picture in the report."""

    def template(self) -> str:
        """A commented experiment file."""

    def write_demo(self, folder: Path) -> Path:
        """Write synthetic data and an experiment file for it, and return that file."""
