"""Refusing new files whose values no change of climate could have made of the training's."""

from typing import NamedTuple

import numpy as np

from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.new_files import NewFiles
from hpcml.data.quantities import names, units
from hpcml.errors import InputError
from hpcml.physics.convection import FREEZING, GRAVITY

_MOST_WARMING = 20  # K
_MOST_RATIO = 3
_FEWEST_DAYS = 20  # fewer may be one cold spell
_DAYS_OF_ANY_DROUGHT = 300
_FACTORS = {
    GRAVITY: "geopotential and its height are mixed up",
    10: "one is in tenths",
    24: "one is for an hour and the other for a day",
    100: "Pa and hPa, or fractions and per cent, are mixed up",
    1000: "m and mm, or kg and g, are mixed up",
    3600: "one is for a second and the other for an hour",
    86400: "one is for a second and the other for a day",
}


class Likeness:
    """Gathers the extremes and means of some days, before any adjustment."""

    def __init__(self, climate: TrainingClimate, source: NewFiles) -> None:
        self.climate, self.source = climate, source
        count = len(climate.channels)
        self.low, self.high, self.total = np.full(count, np.inf), np.full(count, -np.inf), np.zeros(count)
        self.days = np.zeros(12)

    def add(self, months: np.ndarray, x: np.ndarray) -> None:
        self.low, self.high = np.minimum(self.low, x.min(axis=(0, 2, 3))), np.maximum(self.high, x.max(axis=(0, 2, 3)))
        self.total += x.mean(axis=(2, 3)).sum(axis=0)
        self.days += np.bincount(months, minlength=12)

    def check(self, year: int) -> None:
        stored, days = self.climate.stored, self.days.sum()
        if not days:
            return
        weights = self.days * (stored["count"] > 0)
        weights = weights if weights.any() else stored["count"]
        usual = weights @ (stored["total"].mean(axis=(2, 3)) / stored["count"].clip(1)[:, None]) / weights.sum()
        for number, channel in enumerate(self.climate.channels):
            name, variable = channel.name, self.source.variables.get(channel.name)
            if variable is None or variable.layouts[0].attributes.get(names.STATED_KIND) == "other":
                continue
            trained = _Values(stored["low"][number].min(), stored["high"][number].max(), usual[number])
            new = _Values(self.low[number], self.high[number], self.total[number] / days)
            is_temperature = units.is_temperature(channel.units)
            if (_is_other_temperature if is_temperature else _is_other_size)(new, trained, days):
                raise InputError(
                    f"in {year}, '{name}' lies wholly outside the training climate: from {new.low:.4g} to "
                    f"{new.high:.4g} {channel.units}, against {trained.low:.4g} to {trained.high:.4g}. "
                    f"Most likely {_cause(new, trained, is_temperature)}. "
                    f'Mend the units in the files, or set units = {{ "{name}" = "..." }}. If the values are meant, set '
                    f'kind = {{ "{name}" = "other" }}.'
                )


class _Values(NamedTuple):
    low: float
    high: float
    mean: float

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high))

    def gap(self, other: "_Values") -> float:
        return max(self.low - other.high, other.low - self.high)


def _is_other_temperature(new: _Values, trained: _Values, days: float) -> bool:
    is_lasting = days >= _FEWEST_DAYS and abs(new.mean - trained.mean) > _MOST_WARMING
    return new.gap(trained) > (0 if is_lasting else _MOST_WARMING)


def _is_other_size(new: _Values, trained: _Values, days: float) -> bool:
    """Narrow ranges, as in the tropics, are soon left; so the distance must also be large beside the values."""
    span = trained.high - trained.low
    is_far = new.gap(trained) > max(_MOST_RATIO * span, 0.2 * trained.size)
    # Rain and the like reach zero in any units, so their ranges always overlap.
    is_larger = abs(new.mean) > _MOST_RATIO * trained.size and (days >= _FEWEST_DAYS or new.gap(trained) > 0)
    is_smaller = trained.low > 0.02 * span and _MOST_RATIO * new.high < trained.low
    has_vanished = days >= _DAYS_OF_ANY_DROUGHT and 0 < 10 * new.size < abs(trained.mean)
    return bool(span) and (is_far or is_larger or is_smaller or has_vanished)


def _cause(new: _Values, trained: _Values, is_temperature: bool) -> str:
    if is_temperature and abs(abs(new.mean - trained.mean) - FREEZING) < 2 * _MOST_WARMING:
        return "kelvin and degrees Celsius are mixed up"
    if not is_temperature and new.mean * trained.mean > 0:
        misses = {cause: abs(abs(np.log(new.mean / trained.mean)) - np.log(f)) for f, cause in _FACTORS.items()}
        if min(misses.values()) < np.log(1.6):
            return " or ".join(cause for cause, miss in misses.items() if miss < min(misses.values()) + 0.05)
    return "the units are wrong, or it is another level or quantity"
