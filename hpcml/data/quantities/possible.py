"""Physically possible ranges. Values outside them are missing-value codes, or show that the units are wrong."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.quantities import names, units

_MARKS = (99.9, 99.99, 999, 999.9, 999.99, 8888, 9999, 9999.9, 9999.99, 32767, 65535, 99999, 99999.9, 999999)
_NEGATIVE_MARKS = (-99, -99.99, -888, -888.8, -999.99, -8888, -9999.99, -99999.9, -999999)
_MANY = 0.1  # of the values; fewer impossible ones are typing errors or missing-value codes
_HIGHEST_LEVEL = 1  # hPa; the air above is hotter and faster


class Quantity(NamedTuple):
    title: str
    units: str
    possible: tuple[float, float]  # wider than any record, since models overshoot
    usual: tuple[float, float]  # a code such as 999 outside this range means a missing value
    mistaken: tuple[str, ...]  # other units in which it is often given
    names: str = ""
    described: str = "(?!)"


_TEMPERATURE = Quantity("temperature", "K", (-math.inf, math.inf), (205, 360), ("K", "degC", "degF", "0.1 degC"))
_PRESSURES = ("Pa", "hPa", "kPa", "0.1 hPa")
_QUANTITIES = [
    _TEMPERATURE._replace(
        title="temperature near the ground",
        possible=(170, 345),
        names="t2m mx2t mn2t tmax tmin tmean tavg tg tx tn t2 t_2m temp2 trefht tair tmmx tmmn t2mmax t2mmin",
        described=r"\b(2 ?m(etre|eter)?|near surface) (air )?temperature",
    ),
    _TEMPERATURE._replace(
        title="temperature of air or ground",
        possible=(120, 375),
        names="t@ ta air d2m skt",
        described=r"\b(air|dew ?point|skin) temperature",
    ),
    _TEMPERATURE._replace(
        title="temperature of any kind",
        names="t tt sst tmp tmk txk tnk tt_tu td dewp",
        described=r"(?<!potential )(\b(air|m(ax|in|ean))?temp(eratur[ea]?|m(ax|in))?|\bdew ?point)\b(?! sum)",
    ),
    Quantity(
        "sea-level pressure",
        "Pa",
        (8e4, 1.15e5),
        (8e4, 1.15e5),
        _PRESSURES,
        "msl",
        r"sea level pressure|pressure at (mean )?sea",
    ),
    Quantity(
        "surface pressure", "Pa", (2.5e4, 1.2e5), (2.5e4, 1.2e5), _PRESSURES, "sp psfc", "surface (air )?pressure"
    ),
    Quantity("pressure", "Pa", (-math.inf, math.inf), (-math.inf, 1.2e5), (), "p pres", r"\bpressure\b"),
    Quantity("specific humidity", "1", (-0.01, 0.1), (-0.01, 0.1), ("g/kg",), "q@ huss qv2m", "specific humidity"),
    Quantity("relative humidity", "1", (-0.5, 10), (-0.5, 2), ("%",), "r@ hurs rh rh2m relh", "humidity"),
    Quantity("cloud cover", "1", (-0.5, 1.5), (-0.5, 1.5), ("%", "okta"), "tcc lcc mcc hcc", "cloud area fraction"),
    Quantity(
        "wind",
        "m s-1",
        (-250, 250),
        (-250, 250),
        ("cm/s",),
        "u@ v@ u10 v10 si10 fg10 ff",
        r"\b(wind(speed)?|gusts?|ws|wspd|wdsp)\b",
    ),
]
_RAIN = Quantity("rain", "mm", (-math.inf, 2500), (-math.inf, 990), ("mm", "0.1 mm"))
_RAIN_RATE = Quantity("rain", "mm h-1", (-math.inf, 4000), (-math.inf, 990 / 24), ("mm/day", "mm/h"))


class Bounds(NamedTuple):
    """A quantity's possible range and its missing-value codes (`marks`), in the file's units."""

    quantity: Quantity
    low: float
    high: float
    marks: tuple[float, ...]

    def for_whole_days(self) -> "Bounds":
        """Lower the highest possible rain rate to what a daily mean can reach."""
        if self.quantity is not _RAIN_RATE:
            return self
        most = _RAIN.possible[1] / 24
        high = self.high * most / _RAIN_RATE.possible[1]
        return self._replace(quantity=_RAIN_RATE._replace(possible=(-math.inf, most)), high=high)

    def likely_units(self, values: np.ndarray) -> str | None:
        """Suggest units in which all values would be possible. Return None if only a few values are impossible."""
        is_wrong = (values < self.low) | (values > self.high)
        if is_wrong.sum() < _MANY * np.count_nonzero(values):
            return None
        (least, most), extremes = self.quantity.possible, np.array([values.min(), values.max()])
        for other in self.quantity.mistaken:
            factor, offset = _to(self.quantity, other) or (math.nan, math.nan)
            low, high = extremes * factor + offset
            if least <= low and high <= most:
                return other
        return None


def bounds(name: str, attributes: Mapping[str, Any], level: float | None) -> Bounds | None:
    """Return the possible range of a variable, or None if its quantity is not recognised."""
    given = str(attributes.get("units", ""))
    if attributes.get(names.STATED_KIND) == "other" or names.RUNNING_SINCE in attributes:
        return None
    if units.is_rain(name, attributes):
        return _bounds(_RAIN, given) or _bounds(_RAIN_RATE, given)
    is_unknown = names.is_derived(name, attributes) or (level or math.inf) < _HIGHEST_LEVEL
    text, (key, level) = names.words(name, attributes), names.quantity(name, level)
    for quantity in [] if is_unknown else _QUANTITIES:
        if key + "@" * bool(level) in quantity.names.split() or re.search(quantity.described, text):
            if not given and quantity.units == "K":  # in whatever scale, these are no temperatures
                return Bounds(quantity, -math.inf, math.inf, (*_NEGATIVE_MARKS, *(m for m in _MARKS if m >= 999)))
            if given and (found := _bounds(quantity, given)):
                return found
    return _bounds(_TEMPERATURE, given) if units.is_temperature(given) else None


def _bounds(quantity: Quantity, given: str) -> Bounds | None:
    if not (found := _to(quantity, given)):
        return None
    low, high, least, most = ((value - found[1]) / found[0] for value in (*quantity.possible, *quantity.usual))
    if quantity is _RAIN_RATE and found[0] >= 1:  # 99.9 mm an hour is a cloudburst, and no mark
        most *= 24
    marks = [mark for mark in (*_MARKS, *_NEGATIVE_MARKS) if not least <= mark <= most]
    if quantity.title == _TEMPERATURE.title:  # it may be a difference, or a potential temperature
        marks = [mark for mark in marks if not 0 < mark < 999.5]
    return Bounds(quantity, low, high, tuple(marks))


def _to(quantity: Quantity, given: str) -> tuple[float, float] | None:
    if quantity.title != "rain":
        return units.conversion(given, quantity.units)
    factor, is_amount = units.as_rain(given) or (0, None)
    return (factor / (1 if is_amount else 24), 0.0) if is_amount == (quantity.units == _RAIN.units) else None
