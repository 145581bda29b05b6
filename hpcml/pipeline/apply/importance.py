"""The work item that measures how much the best single model relies on each predictor."""

import pandas as pd

from hpcml import stopping
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.plan import Plan
from hpcml.store import products
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.results import read_results, write_table
from hpcml.workers.worker import Seat


class Importance:
    name = "importance"

    def __init__(self, plan: Plan) -> None:
        self.plan, self.product, self.claim = plan, products.importance(plan.folder), plan.folder.claim(self.name)

    def is_settled(self) -> bool:
        return self.product.is_current(read_results(self.plan.folder).predicts_by)

    def do(self, seat: Seat) -> None:
        stored = self.plan.stored_run()
        with stopping.interruptible():
            rows = self.plan.task.importance(stored, self.plan.shards(SOURCE_GRID))
        with self.product.replacing({"fingerprint": stored.results.predicts_by}) as staging:
            table = pd.DataFrame(rows, columns=["model", "member", "variable", "rise"])
            write_table(RunFolder(staging).table(self.name), table)
