"""The work item that works out the scenarios' changes, trends, indices and maps, and adds them to scores.csv."""

from collections.abc import Iterator

import pandas as pd
from threadpoolctl import threadpool_limits

from hpcml import stopping
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.apply.scenarios import scenarios_of
from hpcml.pipeline.evaluate import Evaluate, marked
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic, products
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.daily_task import DailyTask
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.results import StoredRun, read_results, write_table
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
            [scenario.name, scenario.fingerprint, scenario.section.periods, scenario.section.group, scenario.failure()]
            for scenario in scenarios_of(self.plan)
        ]
        scored = [results.fingerprint, results.station_contents]
        return fingerprint({"results": scored, "scenarios": scenarios, **self.plan.experiment.report.model_dump()})

    def failures(self) -> dict[str, str]:
        return {scenario.key: cause for scenario in scenarios_of(self.plan) if (cause := scenario.failure())}

    def is_settled(self) -> bool:
        return self.product.is_current(self.fingerprint)

    def do(self, seat: Seat) -> None:
        stored = StoredRun(self.folder)
        with self.product.replacing({"fingerprint": self.fingerprint}) as staging:
            texts = [stored.product.checked(self.folder.table("scores")).read_text(encoding="utf-8")]
            for scores in self._of_scenarios(stored, RunFolder(staging)) if self.plan.experiment.scenarios else ():
                texts.append(marked(scores, self.plan.task).to_csv(index=False, header=False))
            atomic.write_text(staging / self.folder.scores.name, "".join(texts))

    def _of_scenarios(self, stored: StoredRun, out: RunFolder) -> Iterator[pd.DataFrame]:
        """Write the tables and maps into `out`, and give the rows of scores.csv."""
        from hpcml.data.files import output
        from hpcml.tasks.common.changes import changes_of
        from hpcml.tasks.common.groups import groups_of
        from hpcml.tasks.common.scenario_climates import COLUMNS, ScenarioClimates

        plan, tables, maps = self.plan, [], {}
        assert isinstance(plan.task, DailyTask)
        scenarios = changes_of(stored, plan.experiment, self.failures())
        for changes in scenarios:
            yield changes.scores()
            if stored.schema.has_points and len(changes.reference):
                with stopping.interruptible(), threadpool_limits(1, "blas"):
                    climates = ScenarioClimates(stored, plan.task, changes, plan.shards(SOURCE_GRID))
                tables.append(climates.table)
                maps[changes.name] = climates.dataset()
                output.write_whole(out.maps(changes.name), maps[changes.name])
                yield climates.scores()
            else:
                means = changes.changes[changes.changes.member == ENSEMBLE]
                tables.append(means.assign(index="mean", quantity="change")[COLUMNS])
        if tables:
            write_table(out.table("scenario_indices"), pd.concat(tables))
        for group in groups_of(stored, plan.experiment, scenarios):
            if maps and not group.problem:
                output.write_whole(out.maps(f"groups/{group.name}"), group.dataset(maps))
