"""From coarse rain to fine rain, one generative model a step. After Yan et al. (2026)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.tasks.common.task import Evaluation, Outputs, Task

if TYPE_CHECKING:
    from hpcml.training.objective import Objective


class LadderTask(Task):
    members_predict = False  # a chain needs several of them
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

    def objective(self, model: Model, schema: Schema, seed: int) -> Objective:
        from hpcml.tasks.ladder.data.shards import StepShards
        from hpcml.tasks.ladder.objectives import Adversarial, Pixelwise

        assert isinstance(schema, StepShards)
        return (Adversarial if "draws" in model.settings else Pixelwise)(
            model, schema.step, schema.manifest["mean"], seed
        )

    def evaluate(self, experiment: Experiment, shards: Shards, outputs: Outputs) -> Evaluation:
        from hpcml.tasks.ladder.data.shards import RungShards
        from hpcml.tasks.ladder.evaluation import Evaluator

        return Evaluator(experiment, RungShards(shards.folder), outputs).evaluate()
