"""Downscaling rain in steps from coarse to fine, with one generative model for each step. After Yan et al. (2026)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.tally import Tally
from hpcml.experiment import Experiment, LadderExperiment
from hpcml.experiment.variants import Model
from hpcml.tasks.common.sources import Sources
from hpcml.tasks.common.task import Evaluation, Outputs, PredictOptions, Remarks, Task
from hpcml.tasks.ladder.data.shards import RungShards, StepShards

if TYPE_CHECKING:
    import xarray as xr

    from hpcml.tasks.common.results import StoredRun


class LadderTask(Task):
    page = "tasks/ladder/report.html.j2"
    members_predict = False  # a prediction from the coarsest rung passes through the networks of all steps
    metrics: Mapping[str, str] = {
        "crps_skill": "CRPS skill",
        "crps": "CRPS (mm/h)",
        "subgrid_variance_ratio": "Sub-grid variance",
        "roughness": "Roughness",
        "variance_ratio": "Total variance",
        "rmse": "RMSE (mm/h)",
        "fss": "FSS",
        "p999_ratio": "P99.9",
    }

    def check_learnable(self, y: Tally) -> str | None:
        return None if (y.low < y.high).any() else "the rain is missing or never changes"

    def open_sources(self, experiment: Experiment, paths: dict[str, list[Path]]) -> Sources:
        from hpcml.tasks.ladder.data.sources import RungSources

        assert isinstance(experiment, LadderExperiment)
        return RungSources(experiment, paths)

    def is_of_draws(self, metric: str) -> bool:
        return metric != "rmse"

    def shards_for(self, shards: Shards, part: str, fold: int | None) -> Shards:
        return StepShards(shards.folder, part, fold)

    def evaluate(
        self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs
    ) -> Evaluation:
        from hpcml.tasks.ladder.evaluation import Evaluator

        return Evaluator(experiment, models, RungShards(shards.folder), outputs).evaluate()

    def predict(
        self, stored: StoredRun, paths: list[Path], model: str, options: PredictOptions, remarks: Remarks
    ) -> Iterator[xr.Dataset]:
        from hpcml.tasks.ladder.predicting import predict

        return predict(stored, paths, model, options, remarks.notes)
