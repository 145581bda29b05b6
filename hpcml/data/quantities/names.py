"""The names that ERA5, NCEP, CMIP, CORDEX and others give to one and the same quantity or axis."""

import re
from collections.abc import Mapping
from typing import Any

# Attributes in which the readers keep what they or the user know of a variable.
STATED_KIND, STATED_TOTALS, UNITS_IN_FILE = "hpcml_kind", "hpcml_totals", "hpcml_units_in_file"
RUNNING_SINCE = "accumulated_since"  # of a total that runs on from step to step

_SYNONYMS = [
    ("msl", "psl", "slp", "mslp", "prmsl"),
    ("sp", "ps"),
    ("t2m", "tas", "2t"),
    ("d2m", "tdps", "2d"),
    ("mx2t", "tasmax"),
    ("mn2t", "tasmin"),
    ("skt", "ts"),
    ("sst", "tos"),
    ("u10", "uas", "10u"),
    ("v10", "vas", "10v"),
    ("tp", "pr", "mtpr", "avg_tprate", "prate", "total_precipitation", "apcp", "prect", "prectot"),
    ("cp", "prc", "mcpr"),
    ("tcwv", "prw"),  # vapour alone; tcw also counts cloud water and rain
    ("si10", "sfcwind"),
    ("tcc", "clt"),
    ("ssrd", "rsds"),
    ("strd", "rlds"),
    ("tisr", "rsdt"),
]
_ON_LEVELS = [
    ("t", "ta", "air"),
    ("q", "hus", "shum"),
    ("r", "hur", "rhum"),
    ("u", "ua", "uwnd"),
    ("v", "va", "vwnd"),
    ("w", "wap", "omega"),
    ("z", "zg", "gh", "hgt"),
]
# Names of dimensions and coordinates, their `axis` and `standard_name`, and units that tell the axes of a plane.
LONGITUDES = {"lon", "longitude", "rlon", "grid_longitude", "degrees_east"}
EASTWARD = {"x", "xh", "xf", "ni", "nip1", "west_east", "projection_x_coordinate", *LONGITUDES}
NORTHWARD = {
    *("y", "yh", "yf", "nj", "njp1", "south_north", "projection_y_coordinate"),
    *("lat", "latitude", "rlat", "grid_latitude", "degrees_north"),
}
_AT_SURFACE = {name: group[0] for group in _SYNONYMS for name in group}
_ALOFT = {name: group[0] for group in _ON_LEVELS for name in group}
_SHARES = {"r", "hurs", "tcc", "lcc", "mcc", "hcc"}
_NEVER_NEGATIVE = {
    *("cape", "tp", "cp", "lsp", "sf", "prsn", "tcw", "tcwv", "q", "huss", "ssrd", "tisr", "blh", "deg0l"),
    *("si10", "fg10", "i10fg", "shear", "wmaxshear", *_SHARES),
}
_HIGHEST_MAST = 200  # ERA5's u100 is at 100 m, and not at 100 hPa
_RAIN = {
    *("tp", "cp", "lsp", "mtpr", "mcpr", "crr", "avg_tprate", "total_precipitation", "convective_precipitation"),
    *("pr", "prc", "rr", "prcp", "prate", "precip", "precipitation", "rain", "rainfall"),
}
_RAIN_STANDARD_NAME = re.compile(r".*(precipitation|rainfall)_(amount|flux|rate)")
_RAIN_WORDS = re.compile(r"\b(precip(?!itable)\w*|\w+precip(itation)?|rain(falls?|rate|f|n?c)?|niederschlag\w*)\b")
_RAIN_ABBREVIATIONS = re.compile(
    r"(ppt|pre|prec[tcl]?|prectot(corr)?|prec(con|lsc)|(a|ac|nc)?pcp|prcp|tot_prec|[tc]prate?|mlspr|lsrr|rr|rsk|tp|pr)"
    r"(sfc|_\w+|\d+\w*)?"
)
# Words for what is derived from a quantity, such as an anomaly, and so has another range of values.
_DEPARTURES = re.compile(
    r"\b(anomal\w*|anom|departures?|differences?|minus|tendency|perturbation|increment|standardi[sz]ed|normali[sz]ed"
    r"|bias(?! (correct|adjust)))\b"
)
_STATISTICS = re.compile(
    r"\b(\w*errors?|deviation|std\w*|spread|variance|uncertainty|range|(?<!climate )change|trend|index)\b"
)
# These are never measured in mm, so beside such units the words are only remarks.
_COUNTS = re.compile(r"\b(flags?|quality(?! control)|count|number|probability|frequency|duration|type|days)\b")
_HELD_ALOFT = re.compile(r"\b(column|content|path|mixing|fraction|canopy|velocity|speed|top|diameter|evapo\w*)\b")
_SHORT_NAMES = ("short_name", "GRIB_shortName", "GRIB_cfVarName")
_TITLES = ("standard_name", "long_name", "description", "GRIB_name", "GRIB_cfName")


def aliases(name: str, attributes: Mapping[str, Any]) -> set[str]:
    """A variable's name and the short names in its attributes, in lower case."""
    return {name.lower(), *(str(attributes[key]).lower() for key in _SHORT_NAMES if key in attributes)}


def words(name: str, attributes: Mapping[str, Any]) -> str:
    """All that names or describes a variable, as words in lower case."""
    text = " ; ".join([name, *(str(attributes[key]) for key in _TITLES if key in attributes)])
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z][a-z]|\d)", " ", text).lower()


def is_derived(name: str, attributes: Mapping[str, Any], may_be_count: bool = True) -> bool:
    """Whether it is an anomaly, an error, a count or the like."""
    text = words(name, attributes)
    methods = re.search("deviation|variance|range", str(attributes.get("cell_methods", "")))
    return bool(
        _DEPARTURES.search(text) or _STATISTICS.search(text) or methods or (may_be_count and _COUNTS.search(text))
    )


def is_surely_rain(name: str, attributes: Mapping[str, Any]) -> bool:
    is_named = name.lower() in _RAIN or _RAIN_STANDARD_NAME.fullmatch(str(attributes.get("standard_name", "")))
    return bool(is_named) and not _DEPARTURES.search(words(name, attributes))


def suggests_rain(name: str, attributes: Mapping[str, Any], may_be_count: bool) -> bool:
    """Tell whether the names suggest precipitation. The units must still confirm it."""
    text = words(name, attributes)
    is_named = _RAIN_WORDS.search(text) or any(map(_RAIN_ABBREVIATIONS.fullmatch, aliases(name, attributes)))
    is_other = _HELD_ALOFT.search(text) or re.search(r"precipitable|\bwtr\b|pressure", text)
    return bool(is_named) and not (is_other or is_derived(name, attributes, may_be_count))


def quantity(name: str, level: float | None = None) -> tuple[str, float | None]:
    """Return a key that is the same for all spellings, such as `t@850`, `ta850`, and `ta` at a level of 850 hPa."""
    stem, _, at = name.lower().partition("@")
    level = float(at) if at else level
    joined = re.fullmatch(r"([a-z]+?)_?(\d{2,4})", stem)
    if joined and joined[1] in _ALOFT and (len(joined[1]) > 1 or int(joined[2]) > _HIGHEST_MAST):
        return _ALOFT[joined[1]], float(joined[2])
    return (_AT_SURFACE if level is None else _ALOFT).get(stem, stem), level


def is_never_negative(name: str, level: float | None) -> bool:
    return quantity(name, level)[0] in _NEVER_NEGATIVE


def is_share(name: str, level: float | None) -> bool:
    return quantity(name, level)[0] in _SHARES
