"""What the report says of a task with daily samples: seasons, the blend and scenarios."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from hpcml.data.predictors.climate import TrainingClimate
from hpcml.experiment import Experiment
from hpcml.report.contents import Contents
from hpcml.tasks import DAILY_TASKS
from hpcml.tasks.common import seasons
from hpcml.tasks.common.changes import ScenarioChanges
from hpcml.tasks.common.monthly import INPUTS, OBSERVED
from hpcml.tasks.common.results import StoredRun
from hpcml.verify.trends import FEWEST_YEARS


class DailyContents(Contents):
    template = "daily.html.j2"

    def __init__(self, stored: StoredRun, experiment: Experiment, failed_scenarios: dict[str, str]) -> None:
        super().__init__(stored, experiment, failed_scenarios)
        self.input_units = {channel["name"]: channel["units"] for channel in stored.schema.manifest["channels"]}
        self.months = experiment.report.months or TrainingClimate(stored.schema).whole_months
        self.year_label = seasons.axis_label(self.months)
        self.projections = [
            ScenarioChanges(stored, name, section, self.months)
            for name, section in experiment.scenarios.items()
            if self.trained and name not in failed_scenarios
        ]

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
        own = annual[(annual.model == model) & (annual.variable == variable) & (annual.statistic == statistic)]
        return own.pivot(index="year", columns="member", values="value")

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

    @cached_property
    def across_scenarios(self) -> pd.DataFrame:
        summary = self.headline_changes.groupby("variable", sort=False).value.agg(["size", "mean", "min", "max"])
        return summary[summary["size"] > 1]

    @cached_property
    def blend(self) -> dict[str, str]:
        weights = DAILY_TASKS[self.results["task"]].blend_weights(self.stored)
        order = sorted(weights, key=lambda name: -weights[name].mean())
        sets = {name: own.ravel()[: 1 if np.ptp(own) == 0 else None] for name, own in weights.items()}
        return {name: " / ".join(f"{weight:.2f}" for weight in sets[name]) for name in order}
