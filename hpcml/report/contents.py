"""What the report says of any task, as tables."""

from functools import cached_property
from typing import Any

import pandas as pd

from hpcml.experiment import Experiment
from hpcml.report.tables import tables_by_variable
from hpcml.store.members import MemberFolder
from hpcml.tasks import TASKS
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.results import StoredRun


class Contents:
    template = "ladder.html.j2"

    def __init__(self, stored: StoredRun, experiment: Experiment, failed_scenarios: dict[str, str]) -> None:
        self.failed_scenarios = failed_scenarios
        self.stored, self.experiment, self.results = stored, experiment, stored.results
        self.task, self.tables = TASKS[stored.results["task"]], tables_by_variable(stored)
        self.trained = [name for name in stored.models if name not in REFERENCES]
        self.units = self.task.units(stored.schema)

    def heading(self, metric: str, variable: str) -> str:
        units = self.units.get(variable) or self.units.get(variable.rpartition("_")[0])
        text = self.task.metrics[metric]
        return text.format(units=units) if units else text.partition(",")[0] if "{" in text else text

    @cached_property
    def members(self) -> dict[str, dict[tuple[int, str], MemberFolder]]:
        """By model, then by number and part."""
        return {
            name: {(k, part): self.stored.folder.member(name, k, part) for k in numbers for part in self.stored.parts}
            for name, numbers in self.results["members"].items()
        }

    @cached_property
    def provenance(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [one.read_provenance() for one in own.values()] for name, own in self.members.items()}

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Members that shared a GPU each count their whole time."""
        rows = []
        for name, records in self.provenance.items():
            for record in records:
                last = record["attempts"][-1]
                hours = record["seconds"] / 3600 * last["ranks"]
                rows.append((name, hours * ("gpu" in last), hours * last["threads"]))
        return pd.DataFrame(rows, columns=["model", "gpu", "cpu"]).groupby("model", sort=False).sum()

    @cached_property
    def environment(self) -> dict[str, list[str]]:
        found: dict[str, dict[str, None]] = {}
        for attempt in (a for records in self.provenance.values() for record in records for a in record["attempts"]):
            hardware = {key: attempt[key] for key in ("processor", "gpu", "precision", "backend") if key in attempt}
            for key, value in (attempt["versions"] | hardware).items():
                found.setdefault(key, {})[value] = None
        return {key: list(values) for key, values in found.items()}
