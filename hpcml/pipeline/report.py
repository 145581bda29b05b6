"""The work item that writes the report."""

from hpcml.pipeline.apply.scores import ScenarioScores
from hpcml.pipeline.plan import Plan
from hpcml.store import products
from hpcml.workers.worker import Seat


class Report:
    name = "report"

    def __init__(self, plan: Plan) -> None:
        self.plan, self.product, self.scores = plan, products.report(plan.folder), ScenarioScores(plan)
        self.claim = self.scores.claim

    def is_settled(self) -> bool:
        return self.product.is_current(self.scores.fingerprint)

    def do(self, seat: Seat) -> None:
        from hpcml.report import page

        folder, experiment, failed = self.plan.folder, self.plan.experiment, self.scores.failures()
        with self.product.replacing({"fingerprint": self.scores.fingerprint}) as staging:
            page.write(folder, experiment, failed, staging)
        products.discard_superseded(folder, [name for name in experiment.scenarios if name not in failed])
