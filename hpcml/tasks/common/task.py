"""What the pipeline needs from a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module, resources
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import safe_open

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from hpcml.data.predictors.source import PredictorSource
    from hpcml.tasks.common.forecast import Forecast
    from hpcml.tasks.common.results import StoredRun
    from hpcml.training.objective import Objective

Arrays = dict[str, np.ndarray]


class Extras(NamedTuple):
    """What the shards keep of a target beside its values."""

    constants: Arrays
    coordinates: xr.Dataset | None = None


class TargetSource:
    description: str
    shape: tuple[int, ...] = ()  # of one day
    manifest: Mapping[str, Any] = {}  # what it adds to that of the shards

    def read(self, days: np.ndarray) -> np.ndarray:
        """The target of each of rising `days`; NaN where there is no record."""
        raise NotImplementedError

    def extras(self, training: Tally) -> Extras:
        """Refuses a target that does not go with the predictors."""
        return Extras({})


@dataclass(frozen=True)
class MemberOutput:
    """A member's predictions: `fit` for the rows `fit_rows`, on which the blend is fitted, and `test`.

    A model that samples also has `fit_draws` and `test_draws`, with the draws as the second axis.
    """

    path: Path

    def __contains__(self, name: str) -> bool:
        with safe_open(self.path, "numpy") as file:
            return name in file.keys()  # noqa: SIM118  it is no dict

    def __getitem__(self, name: str) -> np.ndarray:
        return self.part(name, slice(None))

    def part(self, name: str, *index: Any) -> np.ndarray:
        with safe_open(self.path, "numpy") as file:
            return file.get_slice(name)[index]


Outputs = Mapping[str, Mapping[int, MemberOutput]]


@dataclass(frozen=True)
class Evaluation:
    scores: pd.DataFrame
    # Each model's file in runs of days, the models in the order in which validation ranks them.
    predictions: Mapping[str, Iterable[xr.Dataset]]
    fitted: dict[str, Any]  # all that was learned after training, as JSON
    notes: list[str]
    leads: Mapping[str, tuple[float, float, float]]
    tables: Mapping[str, pd.DataFrame]  # what the report draws; `monthly` is among those of a daily task
    test_blocks: int  # that the test period's intervals resample


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame


class Task(ABC):
    """A package with `template.toml`, and the modules `demo`, `figures` and `shallow`.

    Methods import what they need when called, so that a worker loads no more than its units use.
    """

    # The scores that a summary shows, with their headings, which may name {units}. The first sets the ranking.
    metrics: Mapping[str, str]
    members_predict = True  # or else the evaluation does, from their weights

    @abstractmethod
    def check_learnable(self, y: Tally) -> str | None:
        """Why nothing can be learned from these targets, if that is so."""

    @abstractmethod
    def objective(self, model: Model, schema: Schema, seed: int) -> Objective: ...

    @abstractmethod
    def evaluate(self, experiment: Experiment, shards: Shards, outputs: Outputs) -> Evaluation: ...

    def fit_shallow(self, model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
        return self._module("shallow").fit(model, shards, rows, blocks, seed)

    def units(self, schema: Schema) -> dict[str, str]:
        """Of each predicted variable, where the headings of the scores name them."""
        return {}

    def figures(self, stored: StoredRun, experiment: Experiment) -> list[Picture]:
        return self._module("figures").figures(stored, experiment.report.date)

    def template(self) -> str:
        """A commented experiment file."""
        return resources.files(self.__module__).joinpath("template.toml").read_text(encoding="utf-8")

    def write_demo(self, folder: Path) -> Path:
        """Write synthetic data and an experiment file for it, and return that file."""
        return self._module("demo").write(folder)

    def _module(self, name: str) -> ModuleType:
        return import_module(f".{name}", self.__module__)


class DailyTask(Task):
    """Its samples are days of predictors, so it also applies to scenarios."""

    @abstractmethod
    def open_target(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> TargetSource: ...

    @abstractmethod
    def summarise(self, y: Tally) -> str: ...

    @abstractmethod
    def blend_weights(self, stored: StoredRun) -> dict[str, np.ndarray]:
        """For each blended model, in a shape that goes with a day's predictions."""

    @abstractmethod
    def writer(self, stored: StoredRun, model: str) -> Callable[[np.ndarray, str, Forecast], xr.Dataset]:
        """From days, their calendar and a model's forecast to a piece of its file."""

    def check_sizes(
        self, models: list[Model], shape: Sequence[int], target_shape: Sequence[int], count_points: Callable[[], int]
    ) -> None:
        """Refuse a model that is too large for a day's predictors and target. Counting the points may read files."""

    def predict_shallow(self, model: Model, schema: Schema, arrays: Arrays, x: np.ndarray) -> np.ndarray:
        return self._module("shallow").predict(model, schema, arrays, x)

    def calibrated(self, stored: StoredRun, model: str, values: np.ndarray) -> np.ndarray:
        """A member's predictions, after what the evaluation has fitted for them."""
        return values
