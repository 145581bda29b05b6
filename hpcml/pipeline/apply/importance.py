"""The unit that measures how much the best single model relies on each predictor."""

import numpy as np
import pandas as pd

from hpcml import stopping
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.plan import Plan
from hpcml.store import products
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.results import StoredRun, write_table
from hpcml.tasks.common.task import MemberOutput
from hpcml.tasks.common.trained import TrainedModels
from hpcml.workers.worker import Seat

MOST_DAYS = 256


class Importance:
    """A predictor's whole field is shuffled among a member's held-out days, and the rise of its error measured."""

    name = "importance"

    def __init__(self, plan: Plan) -> None:
        self.plan, self.product = plan, products.importance(plan.folder)
        self.claim = plan.folder.claim(self.name)

    def is_settled(self) -> bool:
        return self.product.is_current(self._fingerprint())

    def do(self, seat: Seat) -> None:
        trained, shards, rows = TrainedModels(StoredRun(self.plan.folder)), self.plan.shards(SOURCE_GRID), []
        with stopping.interruptible():
            for name in [name for name in trained.names if name in trained.members][:1]:
                for number in trained.members[name][: blocks.FOLDS]:
                    rows += [(name, number, *row) for row in _rises(trained, shards, name, number)]
        with self.product.replacing({"fingerprint": self._fingerprint()}) as staging:
            table = pd.DataFrame(rows, columns=["model", "member", "variable", "rise"])
            write_table(RunFolder(staging).table(self.name), table)

    def _fingerprint(self) -> str:
        return products.results(self.plan.folder).read().get("predicts_by", "")


def _rises(trained: TrainedModels, shards: Shards, name: str, number: int) -> list[tuple[str, float]]:
    """In percent of the squared error, as a mean over the target's variables."""
    random = np.random.default_rng(number)
    held = MemberOutput(trained.stored.folder.member(name, number).predictions)["fit_rows"]
    rows = np.sort(random.permutation(held)[: min(MOST_DAYS, max(16, trained.days_at_once))])
    x, y, shuffled = shards.samples(rows), shards.targets(rows), random.permutation(len(rows))

    def error(inputs: np.ndarray) -> np.ndarray:
        ((_, forecast),) = trained.each_member(name, [number], inputs, shards.days[rows])
        return np.nansum((forecast.mean - y) ** 2, axis=(0, 2) if y.ndim == 3 else 0, dtype=float)

    usual, rises = error(x), []
    for channel in TrainingClimate(shards).numbers:
        if (variable := shards.channels[channel]) in trained.models[name].variables:
            changed = x.copy()
            changed[:, channel] = x[shuffled, channel]
            rises.append((variable, float(100 * np.mean((error(changed) - usual) / np.maximum(usual, 1e-30)))))
    return rises
