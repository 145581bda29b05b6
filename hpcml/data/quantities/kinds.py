"""Telling from a variable's names and attributes whether it is a total, a mean, an extreme or instantaneous."""

import re
from collections.abc import Mapping
from typing import Any

from hpcml.data.days import HOUR
from hpcml.data.quantities import names, units
from hpcml.experiment.sections import Reading

Attributes = Mapping[str, Any]

# Files from the old Climate Data Store do not mark their accumulations, and ARCO spells their names out.
_ERA5_ACCUMULATIONS = {
    *("tp", "cp", "lsp", "sf", "csf", "lsf", "e", "pev", "ro", "sro", "ssro", "smlt", "es"),
    *("ssrd", "ssr", "strd", "str", "tisr", "tsr", "ttr", "fdir", "slhf", "sshf"),
    *("total_precipitation", "convective_precipitation", "large_scale_precipitation"),
    *("surface_solar_radiation_downwards", "surface_thermal_radiation_downwards", "toa_incident_solar_radiation"),
    *("surface_net_solar_radiation", "surface_net_thermal_radiation"),
    *("surface_latent_heat_flux", "surface_sensible_heat_flux"),
}
_ERA5_EXTREMES = {"mx2t": "max", "mn2t": "min", "mxtpr": "max", "mntpr": "min", "fg10": "max", "10fg": "max"}
# Nor do they mark these hourly means.
_ERA5_MEANS = {
    *("mtpr", "mcpr", "mlspr", "msr", "mer", "mror", "mslhf", "msshf", "msdwswrf", "msdwlwrf", "msnswrf", "msnlwrf"),
    *("mtnswrf", "mtnlwrf", "mtdwswrf"),
}
_OF_THE_PAST_STEP = "since previous post processing"
_EXTREME_NAME = re.compile(
    r"(?:t|ta|tas|t2m?|temp|sfcwind|wsgs|ws|wind|v)_?(max|min)(?:_2m|_10m)?|(max|min)_?t(?:emp)?|(mx|mn)2t\d*|t([xn])"
)
_EXTREME_WORDS = re.compile(
    r"\b(?:hourly (max|min)|(?!(?<=\d )min )(max|min)(?:imum)? (?:(?:2|10) ?m\w* |air |near surface )*"
    r"(?:temp(?:erature|\b)|(?:wind )?gust|wind speed)"
    r"|(?:temp(?:erature)?|gust|wind speed),? (?:(?:2|10) ?m )?(max|min)(?:imum)?\b(?! wind))"
)
_FLOWS = re.compile(
    r"evapo|transpiration|run ?off|snow ?fall|melt|sublimation|drainage"
    r"|accumul|cumulative|\bh(ourly|our|r)? (total|sum)"
)
_EXTENTS = re.compile(r"height|level|altitude|layer|limit|line\b|depth|pond")
_STORES = re.compile(
    r"column|content|precipitable|path|vapou?r|integra|moisture|soil|canopy|storage|thickness|equivalent|snow|\bice"
    rf"|cloud|mass|diameter|size|{_EXTENTS.pattern}"
)
_STORE_NAMES = re.compile(r"tc\w+|prw|pwat|pwv?|pr_wtr|[il]w[vp]|tq[vli]|tmq|cl[wi]vi|swe|sd|snw|snd|weasd|mrso\w*")
_NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10, "twelve": 12, "fifteen": 15}
_NUMBERS |= {"twenty four": 24, "thirty": 30, "sixty": 60}
_NUMBER = rf"0*[1-9]\d*|{'|'.join(_NUMBERS)}"
_PAST = "(?:last|past|previous|preceding|prior|per)"
_DURATION = re.compile(
    rf"\b(?P<hours>{_NUMBER}) ?(?:h|hrs?|hours?|hourly)\b|\b(?P<half>half (?:an )?hour)"
    rf"|(?<!sub )\bhourly|\b(?:{_PAST}|an|the) (?:hour|hr)\b"
    # Other minutes may be those of a grid or of a radar's scans.
    rf"|(?:\b{_PAST} |(?=(?:{_NUMBER}) ?min\w*(?:$| ;| precip| rain| total| sum| accum)))"
    rf"(?<!\.)\b(?P<minutes>{_NUMBER}) ?min(?:ute)?s?\b"
)


def as_stated(name: str, attributes: Attributes, reading: Reading) -> dict[str, Any]:
    """Return the attributes, overridden by the units, kind and totals that the user has set for this variable."""
    stated: dict[str, Mapping[str, str]] = {
        "units": reading.units,
        names.STATED_KIND: reading.kind,
        names.STATED_TOTALS: reading.totals,
    }
    replaced = {names.UNITS_IN_FILE: attributes.get("units", "")} if name in reading.units else {}
    return {**attributes, **replaced, **{key: table[name] for key, table in stated.items() if name in table}}


def is_accumulation(name: str, attributes: Attributes, is_sub_daily: bool) -> bool:
    """Whether each value is a total over some time."""
    given = attributes.get("units", "")
    if units.is_rain(name, attributes):
        return units.rain_factor(given, f"'{name}'")[1]
    if names.STATED_TOTALS in attributes:
        return True
    if names.UNITS_IN_FILE in attributes and {"h", "day"} & set(units.powers(given)):
        return False
    if is_era5_accumulation(name, attributes) or "sum" in time_methods(attributes):
        return True
    if not is_sub_daily or not _is_amount(given):
        return False
    text = names.words(name, attributes)
    is_other = _is_state(name, attributes) or _EXTENTS.search(text) or names.is_derived(name, attributes)
    return may_be_era5(name, attributes) or bool(_FLOWS.search(text) and not is_other)


def is_unclear_depth(name: str, attributes: Attributes) -> bool:
    """Tell whether a depth of water could be either a total over each step or a store, such as soil water."""
    given, text = attributes.get("units", ""), names.words(name, attributes)
    is_height = units.powers(given) == {"m": 1} and "water" not in given
    is_described = attributes.get("standard_name", "unknown") != "unknown" or time_methods(attributes)
    is_store = _is_state(name, attributes) or (_STORES.search(text) and not _FLOWS.search(text))
    return units.is_depth(given) and not (is_height or is_described or is_store)


def is_era5_accumulation(name: str, attributes: Attributes) -> bool:
    """Recognise an ERA5 accumulation by GRIB's step type, or by one of ERA5's names in ERA5's units."""
    is_as_published = units.powers(attributes.get("units", "")) in ({"m": 1}, {"J": 1, "m": -2})
    return (is_as_published and _has_era5_name(name, attributes)) or attributes.get("GRIB_stepType") == "accum"


def may_be_era5(name: str, attributes: Attributes) -> bool:
    """Recognise an ERA5 accumulation in any units of an amount, since most users convert them."""
    is_converted = _has_era5_name(name, attributes) and _is_amount(attributes.get("units", ""))
    return is_converted or is_era5_accumulation(name, attributes)


def may_run_on(name: str, attributes: Attributes) -> bool:
    """Tell whether the names allow for a running total, whatever the units say."""
    is_described = re.search("accum|cumulative|running|since", names.words(name, attributes))
    return bool(is_described) or _has_era5_name(name, attributes) or is_era5_accumulation(name, attributes)


def seconds_covered(name: str, attributes: Attributes) -> int | None:
    """The time that a total covers by its name or description, however far apart its stamps are."""
    if not (found := _DURATION.search(names.words(name, attributes))):
        return None
    count = found["hours"] or found["minutes"] or "1"
    return (_NUMBERS.get(count) or int(count)) * (60 if found["minutes"] else HOUR // 2 if found["half"] else HOUR)


def extreme(name: str, attributes: Attributes) -> str | None:
    """Return "max" or "min" if each value is the extreme over its time step, and otherwise None."""
    aliases = sorted(names.aliases(name, attributes))
    found = [*filter(None, map(_EXTREME_NAME.fullmatch, aliases)), _EXTREME_WORDS.search(names.words(name, attributes))]
    said = [
        *time_methods(attributes)[::-1],
        attributes.get("GRIB_stepType"),
        *map(_ERA5_EXTREMES.get, aliases),
        *(match[match.lastindex or 0] for match in found if match),
    ]
    spelt = dict.fromkeys(("maximum", "max", "mx", "x"), "max") | dict.fromkeys(("minimum", "min", "mn", "n"), "min")
    return next((spelt[word] for word in said if word in spelt), None)


def is_era5_extreme(name: str, attributes: Attributes) -> bool:
    is_named = names.aliases(name, attributes) & set(_ERA5_EXTREMES)
    return bool(is_named) or _OF_THE_PAST_STEP in names.words(name, attributes)


def is_of_the_step_before(name: str, attributes: Attributes) -> bool:
    """Tell whether a value that is not a total, such as an hourly mean, describes the time before its stamp."""
    return (
        bool(names.aliases(name, attributes) & _ERA5_MEANS)
        or is_era5_extreme(name, attributes)
        or attributes.get("GRIB_stepType", "instant") != "instant"
        or (_is_amount(attributes.get(names.UNITS_IN_FILE, "")) and not _is_amount(attributes["units"]))
    )


def time_methods(attributes: Attributes) -> list[str]:
    """What `cell_methods` says was done along time, in that order."""
    return re.findall(r"time: *(?:\w+: *)*(\w+)", attributes.get("cell_methods", ""))


def _has_era5_name(name: str, attributes: Attributes) -> bool:
    title = "_".join(str(attributes.get("long_name", "")).lower().split())
    is_titled = title in _ERA5_ACCUMULATIONS and units.powers(attributes.get("units", "")) == {"m": 1}
    return is_titled or bool(names.aliases(name, attributes) & _ERA5_ACCUMULATIONS)


def _is_state(name: str, attributes: Attributes) -> bool:
    is_named = any(map(_STORE_NAMES.fullmatch, names.aliases(name, attributes)))
    return (
        is_named
        or attributes.get("GRIB_stepType") == "instant"
        or bool({"point", "mean"} & {*time_methods(attributes)})
    )


def _is_amount(given: str) -> bool:
    return units.is_depth(given) or units.powers(given) in [{energy: 1, "m": -2} for energy in ("J", "kJ", "MJ")]
