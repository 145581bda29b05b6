"""What the pipeline needs from a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module, resources
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import safe_open

from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.experiment import Experiment
from hpcml.experiment.sections import Reading
from hpcml.experiment.variants import Model
from hpcml.tasks.common.sources import Sources

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from hpcml.tasks.common.results import Fitted, StoredRun

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class MemberOutput:
    """A member's predictions: `fit` for the rows `fit_rows`, on which the blend is fitted, and `test`.

    A model that samples also has `fit_draws` and `test_draws`, with the draws as the second axis.
    """

    path: Path
    allowance: float = 0  # the share by which a search has lowered its validation error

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
    fitted: Fitted
    notes: list[str]
    leads: Mapping[str, tuple[float, float, float]]
    tables: Mapping[str, pd.DataFrame]  # what the report draws
    test_blocks: int  # that the test period's intervals resample
    arrays: Mapping[str, Arrays] = field(default_factory=dict)  # that predictions need, by the name of their file
    maps: xr.Dataset | None = None  # of the test period


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame


class PredictOptions(NamedTuple):
    """The arguments of `Run.predict`."""

    renamed: Mapping[str, str]
    adjust: str
    climate: str | None
    km: float | None
    draws: int | None
    reading: Reading


@dataclass
class Remarks:
    """What a prediction adds for its file and for the user as it goes."""

    attributes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Task(ABC):
    """Each task is a package with `template.toml` and the modules `demo`, `figures` and `shallow`.

    Methods import what they need when called, so that a worker loads no more than it uses.
    """

    # The scores that a summary shows, with their headings, which may name {units}. The first sets the ranking.
    metrics: Mapping[str, str]
    page: str  # the template of its report, as a path in the package
    members_predict = True  # or else the evaluation predicts from their weights

    @abstractmethod
    def open_sources(self, experiment: Experiment, paths: dict[str, list[Path]]) -> Sources: ...

    @abstractmethod
    def check_learnable(self, y: Tally) -> str | None:
        """Why nothing can be learned from these targets, if that is so."""

    @abstractmethod
    def evaluate(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation: ...

    @abstractmethod
    def predict(
        self, stored: StoredRun, paths: list[Path], model: str, options: PredictOptions, remarks: Remarks
    ) -> Iterator[xr.Dataset]:
        """Apply a model to new files, a run of times after another."""

    def check_sizes(self, models: list[Model], manifest: Manifest, count_points: Callable[[], int]) -> None:  # noqa: B027
        """Refuse a model that is too large for the data. Counting the target's points may read files."""

    def warming_notes(self, manifest: Manifest) -> list[str]:
        """What the user should know of how these predictors can carry a change of climate."""
        return []

    def is_of_draws(self, metric: str) -> bool:
        """Whether a score judges single draws, and not the mean."""
        return False

    def shards_for(self, shards: Shards, part: str, fold: int | None) -> Shards:
        """The samples that one part of a member trains on."""
        return shards

    def fit_shallow(self, model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
        return self._module("shallow").fit(model, shards, rows, blocks, seed)

    def predict_shallow(
        self, model: Model, schema: Schema, arrays: Arrays, x: np.ndarray, days: np.ndarray, seed: int
    ) -> Arrays:
        """The `mean` of each day and, from a model that samples, its `draws`."""
        return self._module("shallow").predict(model, schema, arrays, x, days, seed)

    def calibrated(self, stored: StoredRun, model: str, values: np.ndarray) -> np.ndarray:
        """A member's predictions, after the correction that the evaluation has fitted for them."""
        return values

    def blend_weights(self, stored: StoredRun) -> dict[str, np.ndarray]:
        """The weight of each blended model, in a shape that goes with a day's predictions."""
        return {name: np.array(weight) for name, weight in stored.results.fitted.blend.items()}

    def importance(self, stored: StoredRun, shards: Shards) -> list[tuple[str, int, str, float]]:
        """A model, a member, a predictor, and the rise of the error in per cent when that predictor is shuffled."""
        return []

    def units(self, schema: Schema) -> dict[str, str]:
        """The units of each predicted variable, where the headings of the scores name them."""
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
