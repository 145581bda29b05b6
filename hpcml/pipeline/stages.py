"""The stages of a run and their order. Every launcher takes them from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hpcml.pipeline.apply.importance import Importance
from hpcml.pipeline.apply.scenarios import ClimateChunk, Join, PredictionChunk, scenarios_of
from hpcml.pipeline.apply.scores import ScenarioScores
from hpcml.pipeline.evaluate import Evaluate
from hpcml.pipeline.members.member import Member
from hpcml.pipeline.members.trial import trials_of
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.preprocess.sharding import Preprocess
from hpcml.pipeline.report import Report
from hpcml.workers.worker import WorkItem


@dataclass(frozen=True)
class Stage:
    """Work items that are ready once those of all earlier stages are settled.

    `spread` says who does them. "together": all ranks of a launch, and other jobs wait. "training": a pool or a
    group, and arrays on Slurm. "search": those who train, in rounds. "apart": each rank or CPU job takes its own; a
    lone item falls to the leader.
    """

    name: str
    items: Sequence[WorkItem]
    spread: Literal["together", "search", "training", "apart"]

    def is_settled(self) -> bool:
        return all(item.is_settled() for item in self.items)


def stages_of(plan: Plan, members: Sequence[Member], preprocess: Preprocess | None = None) -> list[Stage]:
    scenarios = scenarios_of(plan)
    stages = [
        Stage("preprocess", [preprocess or Preprocess(plan)], "together"),
        Stage("search", trials_of(plan), "search"),
        Stage("train", members, "training"),
        Stage("evaluate", [Evaluate(plan, members)], "apart"),
        Stage("importance", [Importance(plan)], "apart"),
        Stage("survey", [piece for scenario in scenarios for piece in scenario.pieces(ClimateChunk)], "apart"),
        Stage("project", [piece for scenario in scenarios for piece in scenario.pieces(PredictionChunk)], "apart"),
        Stage("join", [Join(scenario) for scenario in scenarios], "apart"),
        Stage("changes", [ScenarioScores(plan)], "apart"),
        Stage("report", [Report(plan)], "apart"),
    ]
    return [stage for stage in stages if stage.items]
