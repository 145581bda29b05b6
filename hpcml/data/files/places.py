"""Where a variable's values lie: on axes of latitude and longitude, on a projected grid, or at stations."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hpcml.data import limits
from hpcml.data.files import projections
from hpcml.data.grids import latlon
from hpcml.data.grids.regrid import Grid
from hpcml.errors import InputError, naming
from hpcml.experiment.sections import Region

MOST_DEGREES_MOVED = 0.25  # by a station that keeps its id
REFUSAL = "refusal"  # the attribute of a variable that its file's reader could not place or read

_MESH_DIMENSIONS = ("ncells", "ncol", "nedges", "nvertices")
_AXIS_NAMES = {"latitude": ("lat", "latitude"), "longitude": ("lon", "longitude")}
_AXIS_UNITS = {"latitude": ("degrees_north", "degree_north"), "longitude": ("degrees_east", "degree_east")}
_LENGTHS = ("m", "km", "meter", "metre", "meters", "metres")


class StationsElsewhereError(InputError):
    """A file has no station in the region, though others may."""


@dataclass(frozen=True)
class Places:
    """A variable's cells or stations in a standard order: south and west first, and stations sorted by position."""

    indices: dict[str, np.ndarray]  # to read along each spatial dimension
    grid: Grid | None = None
    outside: np.ndarray | None = None  # the cells of a projected grid that lie beyond the region
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # of stations: their ids, names and other text

    @property
    def is_stations(self) -> bool:
        return self.grid is not None and len(self.grid.shape) == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices.values()))

    def equals(self, other: "Places") -> bool:
        if self.grid is None or other.grid is None:
            return self.grid is other.grid and self.shape == other.shape
        return self is other or self.grid.equals(other.grid)


def with_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Mark positions and station ids as coordinates, which files often fail to do."""
    return dataset.set_coords(
        name for name, variable in dataset.variables.items() if is_coordinate(str(name), variable)
    )


def is_coordinate(name: str, variable: xr.Variable) -> bool:
    """Whether a variable names or places the values of others."""
    return (
        "cf_role" in variable.attrs
        or variable.dtype.kind in "SUO"
        or any(_is_axis(name, variable.attrs, axis) for axis in _AXIS_NAMES)
        or projections.is_map_axis(name, variable)
    )


def find(path: Path, dataset: xr.Dataset, array: xr.DataArray, free: list[str], region: Region | None) -> Places:
    """Locate a variable's cells or stations in the region. `free` are its dimensions other than time and level."""
    where = f"{path}: '{array.name}'"
    if REFUSAL in array.attrs:
        raise InputError(array.attrs[REFUSAL])
    if mesh := mesh_dimension(dataset, array):
        raise InputError(
            f"{where} is on an unstructured mesh of {array.sizes[mesh]:,} cells. "
            "Bring it to a regular grid with preprocess/mesh_to_grid.py."
        )
    limits.check(where, math.prod(sorted(array.sizes[d] for d in free)[-2:]), limits.FIELD_CELLS, "cells in a field")
    with naming(path):
        lat, lon = geographic(dataset, array)
    if lat is None or lon is None:
        if region:
            raise InputError(f"{path}: '{array.name}' has no latitude and longitude, so no region can be cut from it.")
        return Places({name: np.arange(array.sizes[name]) for name in free if array.sizes[name] > 1})
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        if not (np.abs(lat.values) <= 90 + latlon.TOLERANCE).all() or not (np.abs(lon.values) <= 720).all():
            raise InputError(f"{where} has latitudes or longitudes that are missing, or are no degrees.")
        rows, latitudes = latlon.cut_latitudes(lat.values, region)
        columns, longitudes = latlon.cut_longitudes(lon.values, region)
        found = Places({str(lat.dims[0]): rows, str(lon.dims[0]): columns}, Grid.from_axes(latitudes, longitudes))
    else:
        found = _listed(array, *xr.broadcast(lat, lon), region)
    if not all(found.shape) or (found.outside is not None and found.outside.all()):
        refusal = StationsElsewhereError if found.is_stations else InputError
        raise refusal(f"{path}: no point of '{array.name}' lies in the region ({region}). {extent(lat, lon)}")
    return found


def mesh_dimension(dataset: xr.Dataset, array: xr.DataArray) -> str | None:
    """Return the dimension of an unstructured mesh, if any. Cell corners or its name tell it from stations."""
    for name, axis in array.coords.items():
        corners = dataset.variables.get(axis.attrs.get("bounds", ""))
        is_cell = corners is not None and corners.shape[-1:] > (2,)
        if axis.ndim == 1 and _is_axis(str(name), axis.attrs, "latitude") and (is_cell or axis.dims == ("values",)):
            return str(axis.dims[0])
    return next((str(d) for d in array.dims if str(d).lower() in _MESH_DIMENSIONS), None)


def geographic(dataset: xr.Dataset, array: xr.DataArray) -> tuple[xr.DataArray | None, xr.DataArray | None]:
    """The latitudes and longitudes that the file states, or else those that follow from its projection."""
    lat, lon = stated(array)
    # GIS software may call the axes of a map lat and lon.
    is_on_map = lat is not None and lat.name in array.dims and np.abs(lat.values).max(initial=0) > 360
    if lat is None or lon is None or is_on_map:
        return projections.positions(dataset, array) or (lat, lon)
    return lat, lon


def stated(array: xr.DataArray) -> tuple[xr.DataArray | None, xr.DataArray | None]:
    lat, lon = (
        next(
            (_unmoving(values) for name, values in array.coords.items() if _is_axis(str(name), values.attrs, axis)),
            None,
        )
        for axis in _AXIS_NAMES
    )
    return lat, lon


def station_order(lat: np.ndarray, lon: np.ndarray, texts: dict[str, np.ndarray]) -> np.ndarray:
    return np.lexsort([*list(texts.values())[:1], lon.round(3), lat.round(3)])


def station_key(label: str) -> str:
    """Normalise a station id, so that case, leading zeros and a spreadsheet's '.0' make no difference."""
    plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
    return re.sub(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", plain)


def usual_ids(ids: Sequence[str], lat: Any, lon: Any) -> list[str]:
    """Give ids with the same key and position one spelling: the first with the most leading zeros."""
    spellings: dict[str, list[int]] = {}
    found = list(ids)
    for row in sorted(range(len(ids)), key=lambda row: len(ids[row].lstrip("0")) - len(ids[row])):
        earlier = spellings.setdefault(station_key(ids[row]), [])
        near = [other for other in earlier if not has_moved(lat[row] - lat[other], lon[row] - lon[other])]
        found[row] = ids[near[0]] if near else ids[row]
        earlier += [] if near else [row]
    return found


def has_moved(north: float, east: float) -> bool:
    return abs(north) > MOST_DEGREES_MOVED or abs((east + 180) % 360 - 180) > MOST_DEGREES_MOVED


def labels(array: xr.DataArray, dimension: str | None) -> dict[str, np.ndarray]:
    """The ids and names of stations as text, the id first. A lone station has no dimension."""
    found = [
        values
        for name, values in array.coords.items()
        if values.dims == ((dimension,) if dimension else ())
        and ("cf_role" in values.attrs or values.dtype.kind in "SUO" or name == dimension)
    ]
    found.sort(key=lambda values: ("cf_role" not in values.attrs, values.dtype.kind not in "SUO"))
    return {str(values.name): np.char.strip(_as_text(np.atleast_1d(values.values))) for values in found}


def extent(lat: Any, lon: Any) -> str:
    return (
        f"The data spans latitudes {float(lat.min()):g} to {float(lat.max()):g} "
        f"and longitudes {float(lon.min()):g} to {float(lon.max()):g}."
    )


def _unmoving(axis: xr.DataArray) -> xr.DataArray:
    """Drop the time axis that joining files can give to positions. Positions that really move are refused."""
    times = [d for d in axis.dims if d in axis.coords and " since " in str(axis.coords[d].attrs.get("units"))]
    first = axis.isel(dict.fromkeys(times, 0), drop=True)
    if times and (abs(axis.variable - first.variable) > latlon.TOLERANCE).any():
        raise InputError(f"'{axis.name}' changes in time, and hpcml needs fixed positions.")
    return first if times else axis


def _listed(array: xr.DataArray, lat: xr.DataArray, lon: xr.DataArray, region: Region | None) -> Places:
    """Locate stations, or the cells of a grid that has a latitude and longitude for each."""
    rows = next((axis for axis in array.coords.values() if axis.attrs.get("standard_name") in projections.ROWS), None)
    dimensions = sorted(map(str, lat.dims), key=lambda name: rows is None or name not in rows.dims)
    north, east = (axis.transpose(*dimensions).values.astype(float) for axis in (lat, lon))
    east = (east + 180) % 360 - 180
    inside = latlon.inside(north, east, region) if region else np.isfinite(north + east)
    if not dimensions:
        return Places({}, Grid(north[None], east[None]), None if inside else np.array(True), labels(array, None))
    if len(dimensions) == 1:
        texts = labels(array, dimensions[0])
        order = station_order(north, east, texts)
        order = order[inside[order]]
        kept = {name: text[order] for name, text in texts.items()}
        return Places({dimensions[0]: order}, Grid(north[order], east[order]), None, kept)
    indices = []
    for axis, name in enumerate(dimensions):
        used = np.flatnonzero(inside.any(axis=1 - axis))
        box = np.arange(used.min(initial=array.sizes[name]), used.max(initial=-1) + 1)
        indices.append(box[np.argsort(array[name].values[box])])
    box = np.ix_(*indices)  # type: ignore[assignment]
    return Places(dict(zip(dimensions, indices, strict=True)), Grid(north[box], east[box]), ~inside[box])


def _is_axis(name: str, attributes: dict[Any, Any], axis: str) -> bool:
    standard_name = str(attributes.get("standard_name", ""))
    is_on_map = standard_name.startswith(("grid_", "projection_")) or str(attributes.get("units")).lower() in _LENGTHS
    by_name = name.lower() in _AXIS_NAMES[axis] and not is_on_map
    return by_name or standard_name == axis or str(attributes.get("units")) in _AXIS_UNITS[axis]


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
