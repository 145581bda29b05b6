"""Unit conversion, also of rain between its depth, mass and rate."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from hpcml.data.quantities import names, spellings
from hpcml.errors import InputError
from hpcml.physics.convection import GRAVITY

Powers = tuple[tuple[str, int], ...]

RAIN_UNITS = "mm day-1"
KM_A_DEGREE = 6371 * math.pi / 180  # of a great circle
FILL_VALUES = (-9999.0, -999.0)  # marks of missing data that files often fail to declare

_TEMPERATURES = {"K", "degC", "degF", "degR"}
_HECTOPASCALS = {"hPa": 1, "Pa": 0.01, "kPa": 10}
_DEPTHS = [{"m": 1}, {"cm": 1}, {"mm": 1}, {"inch": 1}, {"kg": 1, "m": -2}, {"l": 1, "m": -2}]
_AS_RAIN = (("mm", True), ("kg m-2", True), (RAIN_UNITS, False), ("kg m-2 day-1", False))
# These spare the half second that pint takes to load.
_COMMON: dict[tuple[Powers, Powers], tuple[float, float]] = {
    ((("degC", 1),), (("K", 1),)): (1.0, 273.15),
    ((("hPa", 1),), (("Pa", 1),)): (100.0, 0.0),
}
_COMMON_RAIN = {"m": (1000.0, True), "mm": (1.0, True), RAIN_UNITS: (1.0, False), "kg m-2 s-1": (86400.0, False)}


def conversion(source: str, target: str) -> tuple[float, float] | None:
    """The factor and offset that take values from `source` to `target` units, if there are any."""
    if source == target:
        return 1.0, 0.0
    # CF lets a pure number go without units.
    old, new = spellings.parse(source or "1"), spellings.parse(target or "1")
    if not (old and new and (found := _between(old.powers, new.powers))):
        return None
    return found[0] * old.scale / new.scale, (found[0] * old.origin + found[1] - new.origin) / new.scale


def conversion_of_kind(
    source: str, target: str, source_seconds: float | None = None, target_seconds: float | None = None
) -> tuple[float, float] | None:
    """Convert as `conversion` does, and also between height and geopotential, and between a flux and a total.

    The seconds are the time that a total covers.
    """
    if (found := conversion(source, target)) or not source:
        return found and (
            found[0] * (target_seconds / source_seconds if target_seconds and source_seconds else 1),
            found[1],
        )
    multiplied = {
        "m s-2": GRAVITY,
        "m-1 s2": 1 / GRAVITY,
        "s": target_seconds,
        "s-1": source_seconds and 1 / source_seconds,
    }
    for extra, factor in multiplied.items():
        if factor and (found := conversion(f"{source} * {extra}", target)):
            return found[0] * factor, 0.0
    return None


def powers(units: str) -> dict[str, int]:
    """The named units in a text, in one spelling for each."""
    found = spellings.parse(units)
    return dict(found.powers) if found else {}


def is_temperature(units: str) -> bool:
    return any(powers(units) == {scale: 1} for scale in _TEMPERATURES)


def is_depth(units: str) -> bool:
    """Tell whether the units can measure an amount of water, as mm and kg m-2 do."""
    return powers(units) in _DEPTHS


def hectopascals(units: str) -> float | None:
    """Return the hPa in one of these units, or None if they are not a pressure."""
    found = spellings.parse(units)
    return next(
        (found.scale * size for name, size in _HECTOPASCALS.items() if found and found[1] == ((name, 1),)), None
    )


def is_rain(name: str, attributes: Mapping[str, Any]) -> bool:
    """Tell whether a variable is precipitation, from the user's setting or from its names and units."""
    if names.STATED_KIND in attributes:
        return attributes[names.STATED_KIND] == "rain"
    if names.is_surely_rain(name, attributes):
        return True
    if not names.suggests_rain(name, attributes, may_be_count=False):
        return False
    # Units that cannot be read are no sign against rain, and are refused later.
    units = str(attributes.get("units", ""))
    return as_rain(units) is not None or (
        names.suggests_rain(name, attributes, may_be_count=True) and not _is_known(units)
    )


def rain_factor(units: str, where: str) -> tuple[float, bool]:
    """The factor to millimetres of an amount (True), or to millimetres a day of a rate (False)."""
    if found := as_rain(units):
        return found
    raise InputError(f"{where} is precipitation, but its units '{units}' are no depth, mass or rate of water.")


def as_rain(units: str) -> tuple[float, bool] | None:
    if units in _COMMON_RAIN:
        return _COMMON_RAIN[units]
    return next(((found[0], is_amount) for to, is_amount in _AS_RAIN if (found := conversion(units, to))), None)


def _is_known(units: str) -> bool:
    return spellings.parse(units) is not None and all(name in _registry() for name in powers(units))


@functools.cache
def _between(source: Powers, target: Powers) -> tuple[float, float] | None:
    if set(source) == set(target):
        return 1.0, 0.0
    if (source, target) in _COMMON:
        return _COMMON[source, target]
    try:
        old, new = _in_pint(source), _in_pint(target)
        # To pint an angle is a pure number, so it would cancel, as in "K degrees".
        if _radians(old) != _radians(new) and "radian" not in f"{old} {new}".split():
            return None
        zero, one = (_registry().Quantity(value, old).m_as(new) for value in (0.0, 1.0))
    except Exception:  # pint raises a dozen unrelated types
        return None
    return float(one - zero), float(zero)


def _in_pint(product: Powers) -> Any:
    """A temperature in a product is a difference."""
    return _registry().parse_units(" * ".join(f"{name} ** {power}" for name, power in product), as_delta=True)


def _radians(unit: Any) -> float:
    return dict(_registry().Quantity(1.0, unit).to_root_units().unit_items()).get("radian", 0)


@functools.cache
def _registry() -> Any:
    import pint

    # The import makes its own registry that of the whole program, which would break a user's MetPy.
    users_own = pint.get_application_registry().get()
    from cf_xarray.units import units

    pint.set_application_registry(users_own)
    return units
