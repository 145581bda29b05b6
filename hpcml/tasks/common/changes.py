"""What a scenario projects for the mean over the target: changes against its reference period, and trends."""

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from hpcml.data.predictors.climate import TrainingClimate
from hpcml.experiment import Experiment, periods
from hpcml.experiment.sections import Scenario
from hpcml.store import products
from hpcml.tasks.common import seasons
from hpcml.tasks.common.ensembles import REFERENCES, SCORE_COLUMNS
from hpcml.tasks.common.monthly import INPUTS
from hpcml.tasks.common.results import SCENARIO_MONTHLY, StoredRun, read_table
from hpcml.verify import trends
from hpcml.verify.trends import CLIMATE_YEARS

_KEYS = ["scenario", "model", "member", "variable", "period"]


class ScenarioChanges:
    def __init__(self, stored: StoredRun, name: str, section: Scenario, months: list[int]) -> None:
        self.name, self.months, self.folder = name, months, stored.folder.scenario(name)
        self.summary = products.scenario(stored.folder, name).read()
        # In validation's order, with the climate model last.
        self.models = list(dict.fromkeys([m for m in stored.models if m not in REFERENCES] + self.summary["models"]))
        self.periods = section.periods or []
        self.monthly = read_table(self.folder / SCENARIO_MONTHLY)
        self.annual = seasons.seasonal(self.monthly, months)
        self.years = np.unique(self.annual.year.to_numpy(int))
        self.reference = self._among(self.summary["reference"])
        chosen = [self._among([pair]) for pair in self.periods]
        self.trend_periods = [years for years in chosen or trends.stretches(self.years) if len(years)]
        self.change_periods = (self.trend_periods if chosen else self._later_periods()) if len(self.reference) else []

    @property
    def notes(self) -> list[str]:
        notes = list(self.summary["notes"])
        if not len(self.years):
            notes.append(f"The files have no season with all of the months {self.months}; report.months chooses fewer.")
        elif not len(self.reference):
            notes.append(
                f"No whole season lies in {periods.describe(self.summary['reference'])}, so there is no change."
            )
        for pair in self.periods:
            if not len(self._among([pair])):
                notes.append(f"No whole season lies in {periods.describe([pair])}.")
        for years in self.trend_periods:
            if trends.trend(years, years) is None:
                cause = "has a gap of over ten years" if len(trends.stretches(years)) > 1 else "is too short"
                notes.append(f"{seasons.spell(years)} {cause}, so it has no trend.")
        return notes

    @cached_property
    def changes(self) -> pd.DataFrame:
        """`error` is the standard error, and `least` and `most` are the range of the model's members."""
        rows = []
        for key, series in self._series():
            before = series.reindex(self.reference).dropna().to_numpy()
            for years in self.change_periods:
                if len(before) and len(after := series.reindex(years).dropna().to_numpy()):
                    error = np.sqrt(pd.Series(before).sem() ** 2 + pd.Series(after).sem() ** 2)
                    rows.append((*key, seasons.spell(years), before.mean(), error, *trends.change(before, after)))
        table = pd.DataFrame(rows, columns=[*_KEYS, "reference", "error", "value", "low", "high"])
        by = ["model", "variable", "period"]
        spread = table[table.member != "ensemble"].groupby(by).value.agg(least="min", most="max").reset_index()
        return table.merge(spread, how="left", on=by)

    @cached_property
    def trends(self) -> pd.DataFrame:
        rows = []
        for key, series in self._series():
            for years in self.trend_periods:
                values = series.reindex(years).dropna()
                if found := trends.trend(values.index.to_numpy(), values.to_numpy()):
                    rows.append((*key, seasons.spell(years), *found))
        return pd.DataFrame(rows, columns=[*_KEYS, "value", "low", "high", "p", "plain_p"])

    def scores(self) -> pd.DataFrame:
        """Rows of scores.csv: the change and trend of the last period that has one, and the violations."""
        tables = [
            table.drop_duplicates(["model", "member", "variable"], keep="last").assign(metric=metric)
            for metric, table in (("change", self.changes), ("trend", self.trends))
        ]
        violations = self.monthly[self.monthly.statistic == "violations"]
        sums = (
            violations.assign(total=violations.value * violations.days)
            .groupby(["model", "member", "variable"], sort=False)[["total", "days"]]
            .sum()
        )
        tables.append((sums.total / sums.days).rename("value").reset_index().assign(metric="violations"))
        rows = pd.concat(tables).assign(split=self.name).reindex(columns=SCORE_COLUMNS)
        return rows[rows.model != INPUTS]

    def _later_periods(self) -> list[np.ndarray]:
        """The end of each stretch, but not the few years by which a historical run outlasts the reference."""
        later = [(years[years > self.reference[-1]], years) for years in self.trend_periods]
        return [after[-CLIMATE_YEARS:] for after, years in later if len(after) >= min(len(years), CLIMATE_YEARS / 3)]

    def _among(self, period: periods.Period) -> np.ndarray:
        return np.intersect1d(seasons.within(period, self.months), self.years)

    def _series(self) -> Iterator[tuple[tuple, pd.Series]]:
        means = self.annual[self.annual.statistic == "mean"]
        for key, rows in means.groupby(["model", "member", "variable"], sort=False):
            yield (self.name, *key), rows.set_index("year").value


def season_of(stored: StoredRun, experiment: Experiment) -> list[int]:
    """The months that annual values are means of."""
    return experiment.report.months or TrainingClimate(stored.schema).whole_months


def changes_of(stored: StoredRun, experiment: Experiment, failed: Collection[str]) -> list[ScenarioChanges]:
    names = [name for name in experiment.scenarios if name not in failed and set(stored.models) - set(REFERENCES)]
    return [ScenarioChanges(stored, name, experiment.scenarios[name], season_of(stored, experiment)) for name in names]
