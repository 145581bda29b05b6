"""Taking the slow warming out of a climate model's predictors, so that a model sees weather of the kind it knows.

Daily data cannot teach how the ground and the sea follow the air over decades, so that warming is added back to the
predicted temperatures afterwards.
"""

import re

import numpy as np

from hpcml.data.quantities import names, units
from hpcml.data.shards.manifest import INDEX, STATIC, Channel, Variable
from hpcml.physics.convection import DRY_GAS_CONSTANT, GRAVITY, saturation_pressure

_HUMIDITIES = ("q", "huss", "tcw", "tcwv")
_NEAR_SURFACE = ("t2m", "mx2t", "mn2t", "skt")
# Of pressure, winds, vertical motion, vorticity, rain and radiation, whose change is no mere effect of the warmth.
_UNITS_THAT_STAY = ("Pa", "m s-1", "Pa s-1", "s-1", "W m-2", "J m-2")
_WARMTH_IN_THOSE_UNITS = re.compile(r"strd|vpd?|.*vap.*")
_NO_TEMPERATURE = re.compile(r"\b(range|dtr|difference|depression|spread|deviation|degree ?days?|[hcg]dd)\b")
_VAPOUR_A_KELVIN = 0.07  # by Clausius and Clapeyron, where no temperature of that level is at hand
_HIGHEST_LEVEL = 400  # in hPa; the air above it warms otherwise than the surface
_MEASURABLE_DEPTH = 0.3  # of a layer, in ln p


def follows_the_air(variable: Variable) -> bool:
    """Whether a variable of the target is a temperature, and not a difference of two."""
    return variable.is_temperature and not _NO_TEMPERATURE.search(names.words(variable.name, variable.attributes))


def needs_the_warmth(variable: Variable) -> bool:
    """Whether it is predicted from the warm predictors, as snow is, since nothing says how to add the warming."""
    return not (variable.is_rain or follows_the_air(variable))


class Warming:
    """Works on days x the predictors that change x rows x columns, in their physical units."""

    def __init__(self, channels: list[Channel]) -> None:
        self.channels = [channel for channel in channels if channel.statistic != STATIC]
        self._kinds = [names.quantity(channel.name, channel.level) for channel in self.channels]
        self._temperatures = [
            number
            for number, channel in enumerate(self.channels)
            if units.is_temperature(channel.units)
            and not names.is_derived(channel.name, {})
            and (channel.statistic != INDEX or channel.name == "theta_e")
        ]
        self._heights = self._of_kind("z")
        self._humidities = self._of_kind(*_HUMIDITIES)
        known = {*self._temperatures, *self._heights, *self._humidities}
        self._others = [n for n in range(len(self.channels)) if n not in known and not self._stays(n)]

    @property
    def gauge(self) -> list[int]:
        """The predictors that measure the warming: the lowest temperature, or else heights, or else a humidity."""

        def nearness(number: int) -> tuple[bool, float, float]:
            quantity, level = self._kinds[number]
            rank = _NEAR_SURFACE.index(quantity) if quantity in _NEAR_SURFACE else 9 * (quantity == "d2m")
            return quantity in ("t", *_NEAR_SURFACE), level or 2000, -rank

        low = [
            n for n in self._temperatures if self._level(n) >= _HIGHEST_LEVEL and self.channels[n].statistic != INDEX
        ]
        sea = [number for number in low if self._kinds[number][0] == "sst"]  # which warms less than the air over land
        if air := [number for number in low if number not in sea]:
            return [max(air, key=nearness)]
        layer = sorted((n for n in self._heights if (self._kinds[n][1] or 0) >= _HIGHEST_LEVEL), key=self._level)
        layer = [*layer[:1], *layer[1:][-1:]]
        if layer and self._depth(layer) >= _MEASURABLE_DEPTH:
            return layer
        return sorted(self._humidities, key=self._level)[-1:] or sea[:1]

    def kelvin(self, changed: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """The warming as days x rows x columns, from each day's changed climate and its usual one.

        Heights and humidities also follow the circulation, so from them it is one value for the whole area.
        """
        first = (gauge := self.gauge)[0]
        if first in self._temperatures:
            return (changed - usual)[:, first] * self._in("K", first)[0]
        after, before = changed.mean(axis=(2, 3)), usual.mean(axis=(2, 3))
        if first in self._humidities:
            kelvin = np.log(after[:, first] / before[:, first]) / _VAPOUR_A_KELVIN
        else:  # by the hypsometric equation
            signs = [sign * self._in("m", number)[0] for sign, number in zip((1, -1), gauge, strict=False)]
            kelvin = (after - before)[:, gauge] @ signs * GRAVITY / (DRY_GAS_CONSTANT * self._depth(gauge))
        return np.broadcast_to(kelvin[:, None, None], usual[:, 0].shape)

    def removed(self, x: np.ndarray, changed: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Temperatures lose their change, and heights that of their area mean. The relative humidity stays."""
        result, change, kelvin = x.copy(), changed - usual, self.kelvin(changed, usual)
        for number in self._temperatures:
            result[:, number] -= change[:, number]
        for number in self._heights:
            # Near the ground only the thermal part goes, so that a change of the pressure stays.
            lifted = kelvin * DRY_GAS_CONSTANT / GRAVITY * self._depth([number]) / self._in("m", number)[0]
            result[:, number] -= (lifted if self._level(number) >= 700 else change[:, number]).mean(
                (1, 2), keepdims=True
            )
        for number in self._humidities:
            quantity, level = self._kinds[number]
            beside = [n for n in self._temperatures if self._kinds[n] == (("t", level) if level else ("t2m", None))]
            if beside and quantity in ("q", "huss"):
                factor, offset = self._in("K", beside[0])
                cooled, warm = (values[:, beside[0]] * factor + offset for values in (result, x))
                result[:, number] *= saturation_pressure(cooled) / saturation_pressure(warm)
            else:
                result[:, number] *= np.exp(-_VAPOUR_A_KELVIN * kelvin)
        for number in self._others:
            # Such as CAPE, or a humidity under an unknown name. Beside cooled temperatures, its rise would be a storm.
            after, before = (values[:, number].mean((1, 2), keepdims=True) for values in (changed, usual))
            if usual[:, number].min() >= 0 and x[:, number].min() >= 0:
                result[:, number] *= np.divide(before, after, out=np.ones_like(after), where=(after > 0) & (before > 0))
            else:
                result[:, number] -= after - before
        return result

    def _stays(self, number: int) -> bool:
        channel = self.channels[number]
        if channel.units in (units.RAIN_UNITS, "%") or names.is_share(channel.name, channel.level):
            return True
        has_such_units = any(units.conversion(channel.units, other) for other in _UNITS_THAT_STAY)
        return has_such_units and not _WARMTH_IN_THOSE_UNITS.fullmatch(self._kinds[number][0])

    def _of_kind(self, *quantities: str) -> list[int]:
        found = [number for number, (quantity, _) in enumerate(self._kinds) if quantity in quantities]
        return [n for n in found if self._kinds[n][0] != "z" or units.conversion_of_kind(self.channels[n].units, "m")]

    def _level(self, number: int) -> float:
        return self._kinds[number][1] or 1000

    def _depth(self, layer: list[int]) -> float:
        """In ln p, from the first height down to the second or to 1000 hPa."""
        return float(np.log((self._level(layer[1]) if len(layer) > 1 else 1000) / self._level(layer[0])))

    def _in(self, wanted: str, number: int) -> tuple[float, float]:
        return units.conversion_of_kind(self.channels[number].units, wanted) or (1, 0)
