"""Which climate indices each of the target's variables gets, and what they need to know of its points."""

import numpy as np
from scipy.spatial import KDTree

from hpcml.data.days import stamps
from hpcml.data.grids.regrid import Grid
from hpcml.data.quantities import units
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.models.weather import with_neighbouring_months
from hpcml.tasks.common.own_values import extreme_of
from hpcml.tasks.common.task import Arrays
from hpcml.verify import indices
from hpcml.verify.bootstrap import ratio
from hpcml.verify.climates import Season
from hpcml.verify.fields import WET

OBSERVED_FILE = "observed.safetensors"

_LEAST_KNOWN = 0.8  # of a season's days at a point
_EDGES = np.geomspace(WET, 1000, 97)  # mm a day
_MOST_HEAVINESS = 0.8  # nearer to 1, light rain would vanish
_MOST_DRAWS, _MOST_VALUES = 4, 2**25  # of one season


def measure_observed(shards: Shards) -> Arrays:
    """For each variable and point in the training period: the 95th percentile of wet days, and the heaviness."""
    shape = (len(shards.manifest.variables), len(shards.points))
    counts, bins = np.zeros((np.prod(shape), len(_EDGES)), np.float32), len(_EDGES)
    for y in map(shards.targets, shards.pieces(shards.rows("train"))):
        day, place = np.nonzero((y := y.reshape(len(y), -1)) >= WET)
        np.add.at(counts, (place, (np.searchsorted(_EDGES, y[day, place], "right") - 1).clip(max=bins - 2) + 1), 1)
    shares = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True).clip(1)
    above, places = (shares < 0.95).sum(axis=1).clip(1, bins - 1), np.arange(len(shares))
    between = (0.95 - shares[places, above - 1]) / (shares[places, above] - shares[places, above - 1]).clip(1e-9)
    very_wet = _EDGES[above - 1] * (_EDGES[1] / _EDGES[0]) ** between.clip(0, 1)
    very_wet = very_wet.reshape(shape).astype(np.float32)
    return {"very_wet": very_wet, "heaviness": _heaviness(shards, very_wet)}


def _heaviness(shards: Shards, very_wet: np.ndarray) -> np.ndarray:
    """Months x variables x points. Each month borrows from its neighbours, since heavy days are few."""
    sums = np.zeros((2, 12, *very_wet.shape))
    for rows in shards.pieces(shards.rows("train")):
        rain, of_month = np.nan_to_num(shards.targets(rows)).clip(0), np.eye(12)[:, shards.months[rows] % 100 - 1]
        sums += [np.tensordot(of_month, values, 1) for values in (rain * np.minimum(rain / very_wet, 1), rain)]
    heavy, total = with_neighbouring_months(sums, 1)
    return (heavy / total.clip(1e-9)).clip(max=_MOST_HEAVINESS).astype(np.float32)


class Indexer:
    def __init__(self, schema: Schema, observed: Arrays) -> None:
        self.variables, self.very_wet = schema.manifest.variables, observed["very_wet"]
        self.most_draws = int(np.clip(_MOST_VALUES // (366 * self.very_wet.size), 1, _MOST_DRAWS))
        places = Grid(*(schema.constants[axis].ravel()[schema.points] for axis in ("lat", "lon"))).vectors
        self.neighbours = KDTree(places).query(places, 2)[1][:, 1] if len(places) > 1 else None

    def __call__(self, number: int, days: np.ndarray, calendar: str, values: np.ndarray) -> Season:
        """The indices of one variable in one season, from days x draws x points."""
        variable, months = self.variables[number], stamps(days, calendar) // 100
        departures = np.empty_like(values)
        # The seasonal cycle is no part of a temperature's spread or persistence.
        for rows in [slice(None)] if variable.is_rain else [months == month for month in np.unique(months)]:
            departures[rows] = values[rows] - indices.mean_of(values[rows])
        found = {"drawn_mean": indices.mean_of(values)} | indices.coherence(
            _unbroken(days, departures), self.neighbours
        )
        if variable.is_rain:
            found = (
                {"drawn_mean": found["drawn_mean"]}
                | indices.of_rain(_unbroken(days, values), self.very_wet[number])
                | found
            )
            del found["spread"]
        elif variable.is_temperature:
            factor, offset = units.conversion("degC", variable.units) or (1, 0)
            if extreme_of(variable.name, variable.attributes) != "min":
                found |= indices.of_maxima(values, indices.SUMMER * factor + offset)
            if extreme_of(variable.name, variable.attributes) != "max":
                found |= indices.of_minima(values, indices.FROST * factor + offset)
        known = ~np.isnan(values)
        has_season = known.mean(axis=0) >= _LEAST_KNOWN
        area_means = ratio(np.nansum(values, axis=2), known.sum(axis=2)) if variable.is_rain else None
        return Season({name: np.where(has_season, index, np.nan) for name, index in found.items()}, area_means)


def _unbroken(days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With a missing day wherever days are skipped, so that no spell runs across."""
    skips = np.flatnonzero(np.diff(days) > 1) + 1
    return np.insert(values, skips, np.nan, axis=0) if len(skips) else values
