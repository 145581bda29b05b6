"""The climate model's own values of the target, as they are and after quantile delta mapping.

They stand beside the results for comparison, and no trained model sees them.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hpcml.data.days import stamps, within
from hpcml.data.grids import regrid
from hpcml.data.series.daily import DailyVariable
from hpcml.data.shards.manifest import Channel
from hpcml.data.shards.reader import Shards
from hpcml.experiment.periods import Period
from hpcml.models import quantile_mapping
from hpcml.tasks.common.ensembles import CLIMATE_MODEL, MAPPED_CLIMATE_MODEL
from hpcml.tasks.common.own_values import OwnValues, extreme_of, temperature_name
from hpcml.tasks.fields.variables import in_order
from hpcml.verify.trends import climate_periods

_FEWEST_DAYS = 60  # of a month, for its quantiles


def open_variables(files: OwnValues) -> dict[int, DailyVariable]:
    """Those of the target's variables that the files hold, by their numbers."""
    found = {}
    for number, variable in enumerate(files.manifest.variables):
        name, extreme = variable.name, extreme_of(variable.name, variable.attributes)
        model_name = "pr" if variable.is_rain else temperature_name(name, extreme) if variable.is_temperature else name
        if daily := files.open(name, model_name, Channel(name=name, units=variable.units, statistic=extreme or "mean")):
            found[number] = daily
    return found


class ClimateModel:
    """Its values are interpolated bilinearly to the target's points. `days` are all that will be asked for."""

    def __init__(
        self, variables: dict[int, DailyVariable], shards: Shards, days: np.ndarray, reference: Period
    ) -> None:
        self.variables, self.shards, self.days = variables, shards, days
        self.calendar = next(iter(variables.values())).calendar
        self.months = stamps(days, self.calendar) // 100
        places = regrid.Grid(*(shards.constants[axis].ravel()[shards.points] for axis in ("lat", "lon")))
        self._weights = {number: regrid.bilinear(v.grid, places) for number, v in variables.items() if v.grid}
        self._is_reference = np.isin(days, within(reference, self.calendar))
        self._observed = np.flatnonzero(np.isin(shards.days, within(reference, shards.calendar)))
        years = np.unique(self.months // 100)
        self._period = np.searchsorted([period[-1] for period in climate_periods(years)], self.months // 100)
        self._period[self._is_reference] = -1
        self._quantiles = lru_cache(3 * 12)(self._quantiles_of)

    def versions(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        """Functions from days to days x variables x points. The mapping needs enough days in the reference period."""
        modelled, observed = self.months[self._is_reference] % 100, self.shards.months[self._observed] % 100
        fewest = min((side == month).sum() for month in np.unique(self.months % 100) for side in (modelled, observed))
        return {CLIMATE_MODEL: self.raw} | ({MAPPED_CLIMATE_MODEL: self.mapped} if fewest >= _FEWEST_DAYS else {})

    def raw(self, days: np.ndarray) -> np.ndarray:
        result = np.full((len(days), len(self.shards.manifest.variables), len(self.shards.points)), np.nan, np.float32)
        for number, variable in self.variables.items():
            result[:, number] = regrid.apply(self._weights[number], variable.read(days).reshape(len(days), -1), 0.5)
        return result

    def mapped(self, days: np.ndarray) -> np.ndarray:
        values, rows = self.raw(days), np.searchsorted(self.days, days)
        keys = np.column_stack([self._period[rows], self.months[rows] % 100])
        for period, month in np.unique(keys, axis=0).tolist():
            tables, chosen = (
                [self._quantiles(source, month) for source in (period, -1, None)],
                (keys == (period, month)).all(1),
            )
            for number in self.variables:
                present, past, observed = (table[:, number] for table in tables)
                is_rain = self.shards.manifest.variables[number].is_rain
                values[chosen, number] = quantile_mapping.adjust(
                    values[chosen, number], present, past, observed, is_rain
                )
        return in_order(values) if self.shards.manifest.ordered else values

    def _quantiles_of(self, period: int | None, month: int) -> np.ndarray:
        """Of the model in a period, of which -1 is the reference; or, without one, of the observations."""
        if period is None:
            values = self.shards.targets(self._observed[self.shards.months[self._observed] % 100 == month])
        else:
            years = np.unique(self.months[self._period == period] // 100)
            # The few years beside the reference period are ranked together with it.
            near = (self._period == period) if period < 0 else np.abs(self.months // 100 - years.mean()) <= 15
            values = self.raw(self.days[near & (self.months % 100 == month)])
        return quantile_mapping.quantiles(values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
