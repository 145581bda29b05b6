"""The unit that writes the report, and adds the scenarios' rows to scores.csv."""

from typing import Any

from hpcml.pipeline.apply.scenarios import scenarios_of
from hpcml.pipeline.evaluate import Evaluate
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic, products
from hpcml.store.fingerprints import fingerprint
from hpcml.workers.worker import Seat


class Report:
    name = "report"

    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder, self.product = plan, plan.folder, products.report(plan.folder)
        self.claim = plan.folder.claim(Evaluate.name)  # so that the results stand still while it reads them

    def is_settled(self) -> bool:
        return self.product.is_current(self._fingerprint())

    def do(self, seat: Seat) -> None:
        from hpcml.report import page

        folder, scenarios = self.folder, scenarios_of(self.plan)
        failed = {scenario.key: cause for scenario in scenarios if (cause := scenario.failure())}
        record: dict[str, Any] = {"fingerprint": self._fingerprint()}
        with self.product.replacing(record) as staging:
            added = page.write(folder, self.plan.experiment, failed, staging)
            own_rows = products.results(folder).checked(folder.table("scores")).read_text(encoding="utf-8")
            texts = (table.to_csv(index=False, header=False) for table in added)
            atomic.write_text(staging / folder.scores.name, "".join([own_rows, *texts]))
        products.discard_superseded(folder, [scenario.key for scenario in scenarios if scenario.key not in failed])

    def _fingerprint(self) -> str:
        scenarios = [
            [scenario.name, scenario.fingerprint, scenario.section.periods, scenario.failure()]
            for scenario in scenarios_of(self.plan)
        ]
        results = products.results(self.folder).read()
        about = {key: results.get(key) for key in ("fingerprint", "station_contents")}
        return fingerprint({"results": about, "scenarios": scenarios, **self.plan.experiment.report.model_dump()})
