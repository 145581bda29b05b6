"""Several climate models that the user has named as a group: their median, their agreement, and what spreads them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.experiment import Experiment
from hpcml.tasks.common.changes import ScenarioChanges
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.target_grid import TargetGrid

_MOST_YEARS_APART = 5  # between the middles of periods that count as one


class Group:
    """Each scenario counts with the change in its last period."""

    SOURCES = ("climate model", "method", "member", "weather")

    def __init__(self, name: str, scenarios: list[ScenarioChanges], stored: StoredRun) -> None:
        self.name, self.stored, self.model = name, stored, scenarios[0].models[0]
        self.scenarios = [scenario for scenario in scenarios if len(scenario.changes)]

    @property
    def problem(self) -> str | None:
        if len(self.scenarios) < 2:
            return f"The group {self.name} has fewer than two scenarios with a change."
        if np.ptp([scenario.change_periods[-1].mean() for scenario in self.scenarios]) > _MOST_YEARS_APART:
            return f"The scenarios of the group {self.name} end in different periods. Give them the same 'periods'."
        return None

    @cached_property
    def changes(self) -> pd.DataFrame:
        table = pd.concat(scenario.changes for scenario in self.scenarios)
        table = table[table.model.isin(self.stored.models)]
        return table.drop_duplicates(["scenario", "model", "member", "variable"], keep="last")

    def summary(self) -> pd.DataFrame:
        """By variable: the first model's median and range, and each source's share of the variance in per cent."""
        rows = []
        for variable, table in self.changes.groupby("variable", sort=False):
            ensembles = table[table.member == ENSEMBLE]
            first = ensembles[ensembles.model == self.model]
            methods = ensembles[ensembles.model != "blend"].pivot(index="scenario", columns="model", values="value")
            weather = (first.error**2).mean()
            variances = np.nan_to_num(
                [
                    max(0, methods.mean(axis=1).var() - weather),  # each climate model's change also holds its weather
                    methods.var(axis=1).mean(),
                    table[table.member != ENSEMBLE].groupby(["scenario", "model"]).value.var().mean(),
                    weather,
                ]
            )
            shares = 100 * variances / max(variances.sum(), 1e-300)
            rows.append((self.name, variable, len(first), *first.value.agg(["median", "min", "max"]), *shares))
        return pd.DataFrame(rows, columns=["group", "variable", "scenarios", "median", "least", "most", *self.SOURCES])

    def dataset(self, of_scenarios: Mapping[str, xr.Dataset]) -> xr.Dataset:
        grid, fields = TargetGrid(self.stored.schema), {}
        maps = [of_scenarios[scenario.name].sel(model=self.model).isel(period=-1) for scenario in self.scenarios]
        for name in (str(name) for name in maps[0] if str(name).endswith("_change")):
            if all(name in dataset for dataset in maps):
                changes = np.array([grid.from_file(dataset[name].values) for dataset in maps])
                median, about = np.median(changes, axis=0), dict(maps[0][name].attrs)
                agreement = 100 * (np.sign(changes) == np.sign(median)).mean(axis=0) + 0 * median
                for statistic, values in {"median": median, "least": changes.min(0), "most": changes.max(0)}.items():
                    fields[f"{name}_{statistic}"] = values, about | {"long_name": f"{about['long_name']}, {statistic}"}
                about = {"long_name": "Share of the scenarios whose change has the sign of the median", "units": "%"}
                fields[f"{name}_agreement"] = agreement, about
        return grid.maps(f"Changes in the group {self.name}, by {self.model}", fields)


def groups_of(stored: StoredRun, experiment: Experiment, scenarios: list[ScenarioChanges]) -> Iterator[Group]:
    names = [experiment.scenarios[scenario.name].group for scenario in scenarios]
    for name in filter(None, dict.fromkeys(names)):
        yield Group(name, [scenario for scenario, group in zip(scenarios, names, strict=True) if group == name], stored)
