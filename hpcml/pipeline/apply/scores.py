"""The work item that adds the scenarios' changes and trends to scores.csv."""

from hpcml.pipeline.apply.scenarios import scenarios_of
from hpcml.pipeline.evaluate import Evaluate
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic, products
from hpcml.store.fingerprints import fingerprint
from hpcml.tasks.common.results import StoredRun, read_results
from hpcml.workers.worker import Seat


class ScenarioScores:
    name = "changes"

    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder, self.product = plan, plan.folder, products.scenario_scores(plan.folder)
        self.claim = plan.folder.claim(Evaluate.name)  # so that the results stand still while it reads them

    @property
    def fingerprint(self) -> str:
        results = read_results(self.folder)
        scenarios = [
            [scenario.name, scenario.fingerprint, scenario.section.periods, scenario.failure()]
            for scenario in scenarios_of(self.plan)
        ]
        scored = [results.fingerprint, results.station_contents]
        return fingerprint({"results": scored, "scenarios": scenarios, **self.plan.experiment.report.model_dump()})

    def failures(self) -> dict[str, str]:
        return {scenario.key: cause for scenario in scenarios_of(self.plan) if (cause := scenario.failure())}

    def is_settled(self) -> bool:
        return self.product.is_current(self.fingerprint)

    def do(self, seat: Seat) -> None:
        from hpcml.tasks.common.changes import changes_of

        stored = StoredRun(self.folder)
        with self.product.replacing({"fingerprint": self.fingerprint}) as staging:
            texts = [stored.product.checked(self.folder.table("scores")).read_text(encoding="utf-8")]
            for changes in changes_of(stored, self.plan.experiment, self.failures()):
                texts.append(changes.scores().to_csv(index=False, header=False))
            atomic.write_text(staging / self.folder.scores.name, "".join(texts))
