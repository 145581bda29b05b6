"""Latitudes and longitudes for a grid that has only the axes of a map and a coordinate reference system."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from hpcml.data.quantities import units
from hpcml.data.quantities.names import EASTWARD, NORTHWARD
from hpcml.errors import InputError

ROWS = ("projection_y_coordinate", "grid_latitude")  # standard names

_COLUMNS = ("projection_x_coordinate", "grid_longitude")
_EASTWARD = {*EASTWARD, "easting", "eastings", "east", "e", "xc", "geox", "rechtswert"}
_NORTHWARD = {*NORTHWARD, "northing", "northings", "north", "n", "yc", "geoy", "hochwert"}
_WKT_KEYS = ("crs_wkt", "spatial_ref")
_OTHER_KEY = re.compile(r"(?i)crs.*|spatial_?ref.*|esri_pe_string|wkt|srs|(py)?proj.*|epsg.*")
# pyproj would also take any other text, and look for a system of a similar name.
_DEFINITION = re.compile(r"(?is)\s*(?:([A-Z_]+\[.*\])[^\]]*|(.*\b(?:proj|init)=.*|(?:epsg|esri):+\d+|urn:ogc:.*))\s*")
_METRES = {"m": 1, "meter": 1, "metre": 1, "km": 1000}
_LARGEST_ORIGIN_IN_KM = 50_000
_SAME_DATUM = 1e-4  # degrees, or about 10 m


def is_map_axis(name: str, variable: xr.Variable) -> bool:
    by_name = name.lower() in ("easting", "northing")
    return variable.ndim == 1 and (by_name or str(variable.attrs.get("standard_name")) in (*ROWS, *_COLUMNS))


def direction(axis: xr.DataArray) -> int:
    """1 for an axis that runs east, -1 for one that runs north, and 0 where nothing tells."""
    about = {key: str(value).lower() for key, value in axis.attrs.items()}
    name, title = str(axis.name).lower(), about.get("long_name", "")
    clues = [[about.get(key, "") for key in ("standard_name", "axis", "_CoordinateAxisType")], [name]]
    clues += [re.findall("[a-z]+", text) for text in (name, title)]
    votes = (bool(_EASTWARD.intersection(words)) - bool(_NORTHWARD.intersection(words)) for words in clues)
    return next(filter(None, votes), 0)


def mapping_name(dataset: xr.Dataset, array: xr.DataArray) -> str | None:
    """Name the variable that holds the projection: the one that `grid_mapping` names, or else the only one."""
    named = str(array.attrs.get("grid_mapping", ""))
    for name in (named, named.partition(":")[0].strip()):  # CF also allows "crs: x y"
        if name in dataset.variables:
            return name
    holders = [
        str(name)
        for name, variable in dataset.variables.items()
        if variable.size == 1 and ("grid_mapping_name" in variable.attrs or _definitions(variable.attrs))
    ]
    return holders[0] if len(holders) == 1 else None


def system_of(dataset: xr.Dataset, array: xr.DataArray) -> Any:
    """The array's `pyproj.CRS`, or None if the file states none that can be read."""
    name = mapping_name(dataset, array)
    mapping = dataset.variables[name].attrs if name else {}
    sources: list[Any] = _definitions({key: mapping[key] for key in _WKT_KEYS if key in mapping})
    sources += [mapping] if "grid_mapping_name" in mapping else []
    sources += [text for attributes in (mapping, array.attrs, dataset.attrs) for text in _definitions(attributes)]
    for source in sources:
        import pyproj

        with suppress(pyproj.exceptions.CRSError, KeyError, ValueError):
            return pyproj.CRS(source) if isinstance(source, str) else pyproj.CRS.from_cf(_in_metres(source, array))
    return None


def positions(dataset: xr.Dataset, array: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Latitudes and longitudes, or None for an array without map axes or without a system."""
    if not (axes := _map_axes(array)):
        return None
    if (system := system_of(dataset, array)) is None:
        if (name := array.attrs.get("grid_mapping")) in dataset.variables:
            raise InputError(
                f"the grid mapping '{name}' cannot be read. Give '{name}' the attribute crs_wkt, with the system "
                "as WKT or as a code such as EPSG:25832."
            )
        return None
    plane = system.sub_crs_list[0] if system.is_compound else system
    plane = plane.source_crs if plane.is_bound else plane
    if plane.is_geographic and not plane.is_derived:
        return axes
    y, x = xr.broadcast(*(axis * _to_units_of(plane, axis) for axis in axes))
    east, north = _to_degrees(system, plane, x.values, y.values)
    return xr.DataArray(north, dims=y.dims), xr.DataArray(east, dims=y.dims)


def _map_axes(array: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Return the northward and eastward axes. If nothing tells them apart, rows come first, as CF recommends."""
    numeric = [
        axis
        for axis in array.coords.values()
        if axis.ndim == 1 and axis.dtype.kind in "fiu" and " since " not in str(axis.attrs.get("units"))
    ]
    numeric.sort(key=lambda axis: (is_map_axis(str(axis.name), axis.variable), array.dims.index(axis.dims[0])))
    unknown = [axis for axis in numeric if not direction(axis) and axis.name in array.dims]
    x, y = (
        ([axis for axis in numeric if direction(axis) == way] or (unknown and [unknown.pop()]) or [None])[-1]
        for way in (1, -1)
    )
    return None if x is None or y is None else (y, x)


def _definitions(attributes: Mapping[Any, Any]) -> list[str]:
    """Return the WKT, PROJ strings and EPSG codes in attributes, without the tolerances that ArcGIS appends."""
    texts = (
        re.sub(r"^\d{4,5}$", r"EPSG:\g<0>", str(value))
        for key, value in attributes.items()
        if _OTHER_KEY.fullmatch(key)
    )
    return [match[1] or match[2] for text in texts if (match := _DEFINITION.fullmatch(text))]


def _in_metres(mapping: Mapping[str, Any], array: xr.DataArray) -> dict[str, Any]:
    """CF gives a false origin in the units of the axes, and pyproj takes it in metres, as some files also do."""
    parameters = {key: value for key, value in mapping.items() if key not in _WKT_KEYS}
    origin = {key: float(mapping[key]) for key in ("false_easting", "false_northing") if key in mapping}
    metres = _metres(axes[1]) or 1 if (axes := _map_axes(array)) else 1
    if metres > 1 and max(map(abs, origin.values()), default=0) > _LARGEST_ORIGIN_IN_KM:
        return parameters
    return parameters | {key: value * metres for key, value in origin.items()}


def _metres(axis: xr.DataArray) -> float | None:
    """The length of the axis's unit."""
    text = str(axis.attrs.get("units", "")).lower()
    if not text or text.startswith("degree"):
        return None
    survey_feet = re.sub(r"us[ _]survey[ _]f(oo|ee)t|foot_us|us-ft", "survey_foot", text)
    return _METRES.get(text.removesuffix("s")) or (units.conversion(survey_feet, "m") or (None,))[0]


def _to_units_of(plane: Any, axis: xr.DataArray) -> float:
    """Return the factor from an axis's units to the projection's. An axis without units needs none."""
    if not plane.is_projected or not axis.attrs.get("units"):
        return 1
    if not (metres := _metres(axis)):
        raise InputError(
            f"the axis '{axis.name}' is in '{axis.attrs['units']}', and the projection needs a length such as m or km. "
            "Correct the axis's units."
        )
    factor = metres / plane.axis_info[0].unit_conversion_factor
    return 1 if math.isclose(factor, 1, rel_tol=1e-5) else factor  # files call either kind of foot "ft"


def _to_degrees(system: Any, plane: Any, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return longitudes and latitudes on WGS 84. A nearly equal datum is kept, so PROJ's shift grids do not matter."""
    import pyproj

    if not (plane.is_projected or plane.is_geographic):
        raise InputError(f"the system '{plane.name}' is tied to no place on Earth. Add latitudes and longitudes.")
    native = pyproj.Transformer.from_crs(plane, plane.source_crs, always_xy=True)
    world = pyproj.Transformer.from_crs(system, "EPSG:4326", always_xy=True)
    middle = float(np.median(x)), float(np.median(y))
    shift = np.abs(np.subtract(native.transform(*middle), world.transform(*middle))).max()
    return (native if shift <= _SAME_DATUM else world).transform(x, y)
