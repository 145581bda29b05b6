"""What the report says, as tables. Each is worked out when a task's page first asks for it."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from hpcml.experiment import Experiment
from hpcml.report.tables import tables_by_variable
from hpcml.store.members import MemberFolder
from hpcml.tasks import TASKS
from hpcml.tasks.common import seasons
from hpcml.tasks.common.changes import ScenarioChanges, changes_of, season_of
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.monthly import INPUTS, OBSERVED
from hpcml.tasks.common.results import StoredRun
from hpcml.verify.indices import INDICES
from hpcml.verify.trends import FEWEST_YEARS


class Contents:
    def __init__(self, stored: StoredRun, experiment: Experiment, failed_scenarios: dict[str, str]) -> None:
        self.failed_scenarios = failed_scenarios
        self.stored, self.experiment, self.results = stored, experiment, stored.results
        self.task, self.tables = TASKS[stored.results.task], tables_by_variable(stored)
        self.trained = [name for name in stored.models if name not in REFERENCES]
        self.units = self.task.units(stored.schema)
        self.input_units = {channel.name: channel.units for channel in self.results.data.channels}

    def heading(self, metric: str, variable: str) -> str:
        units = self.units.get(variable) or self.units.get(variable.rpartition("_")[0])
        text = self.task.metrics[metric]
        return text.format(units=units) if units else text.partition(",")[0] if "{" in text else text

    @cached_property
    def members(self) -> dict[str, dict[tuple[int, str], MemberFolder]]:
        """By model, then by number and part."""
        return {
            name: {(k, part): self.stored.folder.member(name, k, part) for k in numbers for part in self.results.parts}
            for name, numbers in self.results.members.items()
        }

    @cached_property
    def provenance(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [files.read_provenance() for files in each.values()] for name, each in self.members.items()}

    @cached_property
    def searches(self) -> dict[str, dict[str, Any]]:
        """The outcome of each model's search."""
        found = {name: next(iter(each.values())).read_recipe().get("found") for name, each in self.members.items()}
        return {name: outcome for name, outcome in found.items() if outcome}

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Members that shared a GPU each count their whole time."""
        rows = []
        for name, records in self.provenance.items():
            for record in records:
                last = record["attempts"][-1]
                hours = record["seconds"] / 3600 * last["ranks"]
                rows.append((name, hours * ("gpu" in last), hours * last["threads"]))
            if name in self.searches:  # its trials are taken to have had the same devices
                hours = sum(trial["seconds"] for trial in self.searches[name]["trials"]) / 3600
                rows.append((f"the search for {name}", hours * ("gpu" in last), hours * last["threads"]))
        return pd.DataFrame(rows, columns=["model", "gpu", "cpu"]).groupby("model", sort=False).sum()

    @cached_property
    def environment(self) -> dict[str, list[str]]:
        found: dict[str, dict[str, None]] = {}
        for attempt in (a for records in self.provenance.values() for record in records for a in record["attempts"]):
            hardware = {key: attempt[key] for key in ("processor", "gpu", "precision", "backend") if key in attempt}
            for key, value in (attempt["versions"] | hardware).items():
                found.setdefault(key, {})[value] = None
        return {key: list(values) for key, values in found.items()}

    @cached_property
    def months(self) -> list[int]:
        return season_of(self.stored, self.experiment)

    @property
    def year_label(self) -> str:
        return seasons.axis_label(self.months)

    @cached_property
    def projections(self) -> list[ScenarioChanges]:
        return changes_of(self.stored, self.experiment, self.failed_scenarios)

    def observed_mean(self, variable: str, years: np.ndarray) -> float:
        return float(
            self.series(self.annual, OBSERVED, variable).reindex(index=years, columns=["ensemble"]).mean().iloc[0]
        )

    @cached_property
    def annual(self) -> pd.DataFrame:
        """Out of fold in the training years."""
        return seasons.seasonal(self.stored.table("monthly"), self.months)

    def series(self, annual: pd.DataFrame, model: str, variable: str, statistic: str = "mean") -> pd.DataFrame:
        """Years x members, the ensemble among them."""
        rows = annual[(annual.model == model) & (annual.variable == variable) & (annual.statistic == statistic)]
        return rows.pivot(index="year", columns="member", values="value")

    @cached_property
    def correlations(self) -> pd.DataFrame:
        rows = []
        for variable in self.units:
            for model in self.trained:
                sides = [
                    self.series(self.annual, name, variable).reindex(columns=["ensemble"]) for name in (OBSERVED, model)
                ]
                both = pd.concat(sides, axis=1).dropna()
                if len(both) >= FEWEST_YEARS and (both.nunique() > 1).all():
                    found = pearsonr(*both.to_numpy(float).T)
                    rows.append((model, variable, len(both), found.statistic, *found.confidence_interval()))
        return pd.DataFrame(rows, columns=["model", "variable", "years", "value", "low", "high"])

    def of_ensembles(self, kind: str, inputs: bool = False) -> pd.DataFrame:
        """The `changes` or `trends` of all scenarios, for the models or for their inputs."""
        if not self.projections:
            return pd.DataFrame(columns=["scenario", "model", "variable", "period", "value"])
        table = pd.concat(getattr(projection, kind) for projection in self.projections)
        return table[(table.member == "ensemble") & ((table.model == INPUTS) == inputs)].drop(columns="member")

    @cached_property
    def headline_changes(self) -> pd.DataFrame:
        """Of the first model, in each scenario's last period."""
        changes = self.of_ensembles("changes")
        return changes[changes.model.isin(self.trained[:1])].drop_duplicates(["scenario", "variable"], keep="last")

    @property
    def ranked_by(self) -> str:
        chosen = self.experiment.report.rank_by or next(iter(self.task.metrics))
        return self.heading(chosen, "") if chosen in self.task.metrics else f"the bias of {INDICES[chosen][0]}"

    @cached_property
    def blend(self) -> dict[str, str]:
        weights = self.task.blend_weights(self.stored)
        order = sorted(weights, key=lambda name: -weights[name].mean())
        sets = {name: each.ravel()[: 1 if np.ptp(each) == 0 else None] for name, each in weights.items()}
        return {name: " / ".join(f"{weight:.2f}" for weight in sets[name]) for name in order}
