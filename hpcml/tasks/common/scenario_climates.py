"""A scenario's indices and maps, from its files: their biases in the reference period, and their changes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data.days import stamps
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common import seasons
from hpcml.tasks.common.changes import ScenarioChanges
from hpcml.tasks.common.daily_task import DailyTask
from hpcml.tasks.common.ensembles import CLIMATE_MODEL, ENSEMBLE, SCORE_COLUMNS
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.target_grid import TargetGrid
from hpcml.verify import bootstrap
from hpcml.verify.climates import PeriodClimate, Season, difference
from hpcml.verify.indices import CORRELATIONS, INDICES, mean_of

# `quantity` is observed, reference, bias, change or percent; and for the mean also map_rmse, against the climate model.
COLUMNS = ["scenario", "model", "variable", "index", "quantity", "period", "value", "low", "high"]


class ScenarioClimates:
    def __init__(self, stored: StoredRun, task: DailyTask, changes: ScenarioChanges, shards: Shards) -> None:
        self.schema, self.changes, self.grid = stored.schema, changes, TargetGrid(stored.schema)
        self.units, self.indexer = task.units(self.schema), task.indexer(self.schema)
        self.models, self.periods = changes.models, {seasons.spell(years): years for years in changes.change_periods}
        self._rows: list[tuple] = []
        self._maps: dict[tuple[str, str, str], np.ndarray] = {}  # each as models x periods x points
        observed = self._observed(shards)
        for model in self.models:
            for variable, by_period in self._modelled(model).items():
                self._compare(model, variable, by_period, observed[variable])
        self._compare_maps()
        self.table = pd.DataFrame([(changes.name, *row) for row in self._rows], columns=COLUMNS)

    def scores(self) -> pd.DataFrame:
        """Rows of scores.csv: each index's bias, and its change in the last period."""
        rows = self.table[self.table.quantity.isin(["bias", "change"]) & (self.table["index"] != "mean")]
        rows = rows.assign(member=ENSEMBLE, split=self.changes.name, metric=rows["index"] + "_" + rows.quantity)
        return rows.drop_duplicates(["model", "variable", "metric"], keep="last")[SCORE_COLUMNS]

    def dataset(self) -> xr.Dataset:
        fields: dict[str, tuple[np.ndarray, dict[str, Any]]] = {}
        for (variable, index, quantity), values in self._maps.items():
            heading, units = INDICES[index]
            units = "%" if quantity == "change" and self._is_relative(variable, index) else units
            says = {
                "reference": "in the reference period",
                "change": "its change",
                "significant": "1 where its change is significant, at a false discovery rate of 10%",
            }
            source = "the mean" if index == "mean" else "single draws"
            about = {"long_name": f"{heading} of {variable}, from {source}: {says[quantity]}"}
            about["units"] = (
                "1" if quantity == "significant" else self.units[variable] if units is None else units or "1"
            )
            fields[f"{variable}_{index}_{quantity}"] = values[:, 0] if quantity == "reference" else values, about
        dataset = self.grid.maps(
            f"Changes under {self.changes.name}", fields, model=self.models, period=[*self.periods]
        )
        return dataset.assign_attrs(reference_seasons=seasons.spell(self.changes.reference))

    def _observed(self, shards: Shards) -> dict[str, PeriodClimate]:
        climates: dict[str, PeriodClimate] = defaultdict(PeriodClimate)
        for _, rows in self._seasons(shards.months, self.changes.reference) if self.indexer else ():
            y = shards.targets(rows)
            for number, name in enumerate(self.units):
                climates[name].add(self._season(number, shards.days[rows], shards.calendar, y[:, number], None))
        return climates

    def _modelled(self, model: str) -> dict[str, dict[str, PeriodClimate]]:
        """By variable and period. The reference period is named ""."""
        climates: dict[str, dict[str, PeriodClimate]] = defaultdict(lambda: defaultdict(PeriodClimate))
        periods = {"": self.changes.reference} | self.periods
        with xr.open_dataset(self.changes.folder / f"{model}.nc", decode_times=False, cache=False) as file:
            days, calendar = np.floor(file["time"].values).astype(int), file["time"].calendar
            for year, rows in self._seasons(stamps(days, calendar) // 100, np.concatenate([*periods.values()])):
                for number, variable in enumerate(self.units):
                    if (name := variable.replace("@", "_")) not in file:
                        continue
                    mean, draws = (
                        self._read(file, number, f"{name}_mean" if f"{name}_mean" in file else name, rows),
                        None,
                    )
                    if self.indexer and f"{name}_draws" in file:
                        draws = self._read(file, number, f"{name}_draws", rows, slice(self.indexer.most_draws))
                    season = self._season(number, days[rows], calendar, mean, draws)
                    for period in (period for period, years in periods.items() if year in years):
                        climates[variable][period].add(season)
        return climates

    def _read(self, file: xr.Dataset, number: int, name: str, rows: np.ndarray, *draws: slice) -> np.ndarray:
        variables = self.schema.manifest.variables
        values = file.variables[name][(slice(rows[0], rows[-1] + 1), *draws)].values[rows - rows[0]]
        return self.grid.from_file(values) * np.float32(variables[number].per_file_unit if variables else 1)

    def _seasons(self, months: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        years, is_used = blocks.seasons_of(months, self.changes.months), np.isin(months % 100, self.changes.months)
        for year in np.unique(wanted):
            if len(np.unique(months[rows := np.flatnonzero(is_used & (years == year))])) == len(self.changes.months):
                yield int(year), rows

    def _season(
        self, number: int, days: np.ndarray, calendar: str, mean: np.ndarray, draws: np.ndarray | None
    ) -> Season:
        if not self.indexer:
            return Season({"mean": mean_of(mean)[None]})
        season = self.indexer(number, days, calendar, mean[:, None] if draws is None else draws)
        return season._replace(indices={"mean": mean_of(mean)[None], **season.indices})

    def _compare(self, model: str, variable: str, climates: dict[str, PeriodClimate], observed: PeriodClimate) -> None:
        if not len(reference := climates[""]):
            return
        before, maps = reference.resampled(), reference.maps()
        truths = observed.resampled(seed=2) if len(observed) else {}
        for index, values in before.items():
            key, span = (model, variable, index), seasons.spell(self.changes.reference)
            self._rows.append((*key, "reference", span, *bootstrap.summary(values, len(reference))))
            if index in truths:
                self._rows.append((*key, "observed", span, *bootstrap.summary(truths[index], len(observed))))
                self._rows.append((*key, "bias", span, *difference(values, truths[index], len(observed))))
        for index, values in maps.items():
            self._map(variable, index, "reference")[self.models.index(model)] = values
        for place, period in enumerate(self.periods):
            if not len(later := climates[period]):
                continue
            fewest, at = min(len(later), len(reference)), (self.models.index(model), place)
            for index, after in later.resampled(seed=1).items():
                for quantity in (
                    ["change", *["percent"] * self._is_relative(variable, index)] if index in before else ()
                ):
                    found = difference(after, before[index], fewest, in_percent=quantity == "percent")
                    self._rows.append((model, variable, index, quantity, period, *found))
            for index, after in later.maps().items():
                if index in maps:
                    change, is_relative = after - maps[index], self._is_relative(variable, index)
                    self._map(variable, index, "change")[at] = (
                        100 * bootstrap.ratio(change, maps[index]) if is_relative else change
                    )
            for index, is_significant in later.differs_from(reference).items():
                self._map(variable, index, "significant")[at] = is_significant

    def _compare_maps(self) -> None:
        for variable in self.units if CLIMATE_MODEL in self.models else ():
            maps = self._map(variable, "mean", "change")
            errors = np.sqrt(mean_of(((maps - maps[self.models.index(CLIMATE_MODEL)]) ** 2).T))
            for (place, number), error in np.ndenumerate(errors):
                if self.models[number] != CLIMATE_MODEL and not np.isnan(error):
                    key = (self.models[number], variable, "mean", "map_rmse", [*self.periods][place])
                    self._rows.append((*key, error, np.nan, np.nan))

    def _map(self, variable: str, index: str, quantity: str) -> np.ndarray:
        periods = 1 if quantity == "reference" else len(self.periods)
        if (variable, index, quantity) not in self._maps:
            shape = (len(self.models), periods, len(self.schema.points))
            self._maps[variable, index, quantity] = np.full(shape, np.nan, np.float32)
        return self._maps[variable, index, quantity]

    def _is_relative(self, variable: str, index: str) -> bool:
        return self.schema.is_wetness([*self.units].index(variable)) and index not in CORRELATIONS
