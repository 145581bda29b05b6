"""The cells and times in the files of MPAS, ICON and other models on a mesh."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cftime
import numpy as np
import xarray as xr

from hpcml.data import days
from hpcml.data.files import netcdf
from hpcml.errors import InputError

TIME_UNITS = "seconds since 1970-01-01"
_CELLS_AT_ONCE = 2**15
_MPAS_MESH = ("latVertex", "lonVertex", "verticesOnCell", "nEdgesOnCell")
_MPAS_CALENDARS = {"gregorian_noleap": "noleap", "360day": "360_day"}
_CENTRES = (("clat", "clon"), ("latitude", "longitude"), ("lat", "lon"))


class Times(NamedTuple):
    dimension: str
    calendar: str
    seconds: np.ndarray
    bounds: np.ndarray | None = None


@contextmanager
def opened(path: Path) -> Iterator[xr.Dataset]:
    try:
        dataset = xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False, cache=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read as NetCDF: {error.strerror}.") from None
    with dataset:
        netcdf.check_whole(path, dataset)
        yield dataset


def corners(path: Path, mesh: xr.Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Latitudes and longitudes in degrees as cells x corners, for some cells at a time."""
    if all(name in mesh for name in _MPAS_MESH):
        yield from _mpas_corners(path, mesh)
        return
    for names in _CENTRES:
        bounds = [mesh.variables.get(mesh[name].attrs.get("bounds")) for name in names if name in mesh.variables]
        if len(polygons := [axis for axis in bounds if axis is not None and axis.ndim == 2 and axis.shape[1] > 2]) == 2:
            factor = 180 / np.pi if str(mesh[names[0]].attrs.get("units")).startswith("rad") else 1
            for start in range(0, polygons[0].shape[0], _CELLS_AT_ONCE):
                lat, lon = (factor * axis[start : start + _CELLS_AT_ONCE].values.astype(float) for axis in polygons)
                # CF pads a cell that has fewer corners with missing values.
                yield np.where(np.isnan(lat), lat[:, :1], lat), np.where(np.isnan(lon), lon[:, :1], lon)
            return
    raise InputError(
        f"{path} lacks the corners of its cells. Name their file with --mesh: MPAS's grid, static or init file, "
        "or ICON's grid file."
    )


def _mpas_corners(path: Path, mesh: xr.Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if str(mesh.attrs.get("on_a_sphere", "YES")).strip() != "YES":
        raise InputError(f"{path} has a planar mesh, whose cells have no latitudes and longitudes.")
    lat, lon = mesh["latVertex"].values, mesh["lonVertex"].values
    for start in range(0, mesh.sizes["nCells"], _CELLS_AT_ONCE):
        cells = slice(start, start + _CELLS_AT_ONCE)
        counts = mesh["nEdgesOnCell"][cells].values.astype(int)
        repeating_last = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        vertices = np.take_along_axis(mesh["verticesOnCell"][cells].values, repeating_last, axis=1).astype(int) - 1
        if vertices.min() < 0 or vertices.max() >= len(lat):
            raise InputError(f"{path}: verticesOnCell names vertices that the file does not have.")
        yield np.degrees(lat[vertices].astype(float)), np.degrees(lon[vertices].astype(float))


def times(path: Path, dataset: xr.Dataset) -> Times:
    try:
        if "xtime" in dataset.variables:
            calendar = str(dataset.attrs.get("config_calendar_type", "standard")).strip()
            calendar = days.calendar_name(_MPAS_CALENDARS.get(calendar, calendar))
            seconds = [_seconds(re.findall(r"\d+", text)[:6], calendar) for text in texts(dataset["xtime"])]
            return Times(str(dataset["xtime"].dims[0]), calendar, np.array(seconds))
        if "time" not in dataset.variables or dataset["time"].ndim != 1:
            raise ValueError("it has neither 'xtime' nor an axis 'time'")
        time = dataset["time"]
        calendar, units = days.calendar_name(time.attrs.get("calendar", "standard")), time.attrs.get("units", "")
        bounds = dataset.variables.get(time.attrs.get("bounds"))
        limits = None if bounds is None else _decoded(bounds.values.ravel(), units, calendar).reshape(-1, 2)
        return Times(str(time.dims[0]), calendar, _decoded(time.values, units, calendar), limits)
    except ValueError as error:
        raise InputError(f"{path}: its times cannot be read: {error}.") from None


def texts(array: xr.DataArray) -> list[str]:
    return [text.strip() for text in np.atleast_1d(array.values).astype(str)]


def _decoded(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    if units != "day as %Y%m%d.%f":  # as ICON writes by default
        return days.to_seconds(values, units, calendar)
    midnights = [_seconds([day // 10000, day // 100 % 100, day % 100, 0, 0, 0], calendar) for day in values.astype(int)]
    return np.array(midnights) + 60 * np.rint(values % 1 * 24 * 60)


def _seconds(parts: list, calendar: str) -> float:
    year, month, day, hour, minute, second = map(int, parts)
    return float(
        cftime.date2num(cftime.datetime(year, month, day, hour, minute, second, calendar=calendar), TIME_UNITS)
    )
