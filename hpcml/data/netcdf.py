"""One variable in one CF NetCDF file: finding its axes, and reading it in a standard order."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hpcml.data import days, grids, units
from hpcml.errors import InputError
from hpcml.experiment.sections import Region

_AXIS_NAMES = {"latitude": ("lat", "latitude"), "longitude": ("lon", "longitude")}
_AXIS_UNITS = {"latitude": ("degrees_north", "degree_north"), "longitude": ("degrees_east", "degree_east")}
_TIME_NAMES = ("valid_time", "time")
_LEVEL_NAMES = ("level", "lev", "plev", "pressure_level", "isobaricinhpa")
_HECTOPASCALS = {"hpa": 1, "mb": 1, "mbar": 1, "millibar": 1, "millibars": 1, "pa": 0.01}
_LARGEST_VALUE = 1e19  # beyond it lie only marks of missing data, such as 1e20 and 9.97e36


@dataclass(frozen=True)
class Layout:
    """Where a variable's values lie in one file."""

    path: Path
    name: str
    attributes: dict[str, Any]
    level: float | None  # in hPa
    calendar: str
    seconds: np.ndarray  # of each step; the middle of its bounds, where it has any
    is_bounded: bool
    time_dimension: str
    fixed: dict[str, int]  # the level, and dimensions of length one
    space: dict[str, np.ndarray]  # the indices to read along each spatial dimension
    grid: tuple[np.ndarray, np.ndarray] | None  # latitudes and longitudes, where both are axes
    outside: np.ndarray | None  # the points beyond the region, where they are not
    bytes_a_step: int

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", ""))

    def read(self, steps: np.ndarray) -> np.ndarray:
        """Steps x space, unpacked, with NaN for missing values."""
        wanted = {self.time_dimension: steps, **self.space}
        # One read of the enclosing box is far quicker than the library's read by lists of indices.
        box = {name: slice(index.min(), index.max() + 1) for name, index in wanted.items()}
        with open_file(self.path) as dataset:
            array = dataset[self.name].variable.isel(self.fixed | box).load()
        array = array.isel({name: index - index.min() for name, index in wanted.items()})
        values = array.transpose(*wanted, ...).values.astype(np.float64)
        values[~(np.abs(values) < _LARGEST_VALUE) | np.isin(values, units.FILL_VALUES)] = np.nan
        if "expver" in array.dims:  # final ERA5 data comes first, and provisional data fills its gaps
            values = np.where(np.isnan(values[..., 0]), values[..., -1], values[..., 0])
        if self.outside is not None:
            values[:, self.outside] = np.nan
        return values


def find_files(patterns: list[str]) -> list[Path]:
    paths = set()
    for pattern in patterns:
        matches = [pattern] if Path(pattern).is_file() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        files = [Path(match).resolve() for match in matches if Path(match).is_file()]
        if not files:
            hint = " It is a folder; add /*.nc." if Path(pattern).is_dir() else ""
            raise InputError(f"no file matches {pattern}.{hint}")
        paths.update(files)
    return sorted(paths)


@contextmanager
def open_file(path: Path) -> Iterator[xr.Dataset]:
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False) as dataset:
            # A file of one step may hold its time as a scalar.
            times = [name for name in _TIME_NAMES if name in dataset.variables]
            is_single = times and not any(dataset[name].ndim for name in times)
            yield dataset.set_coords(times[0]).expand_dims(times[0]) if is_single else dataset
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as NetCDF ({getattr(error, 'strerror', error)}). "
            "It may be truncated, or be a ZIP archive or GRIB, which must be unpacked or converted first."
        ) from None


def check_whole(path: Path, dataset: xr.Dataset) -> None:
    """The library reads the missing end of a truncated NetCDF-3 file as zeros."""
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    stored = sum(v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in dataset.variables.values())
    if is_classic and path.stat().st_size < stored:
        raise InputError(f"{path} is truncated: it has {path.stat().st_size} bytes of at least {stored}.")


def variables_in(dataset: xr.Dataset) -> dict[str, tuple[str, dict[str, int]]]:
    """From each name that selects a variable (`u@850` too) to the variable and its level's index."""
    found: dict[str, tuple[str, dict[str, int]]] = {}
    for key, array in dataset.data_vars.items():
        name = str(key)
        level, hectopascals = _levels(array)
        if len(hectopascals) <= 1:
            found[name] = name, {}
        for index, value in enumerate(hectopascals):
            found[f"{name}@{value:g}"] = name, {level: index} if level in array.dims else {}
    return found


def locate(path: Path, dataset: xr.Dataset, name: str, level: dict[str, int], region: Region | None) -> Layout:
    array = dataset[name].isel(level)
    time_dimension, calendar, seconds, is_bounded = _times(path, dataset, array)
    lat, lon = _geographic(array, "latitude"), _geographic(array, "longitude")
    horizontal = {dimension for axis in (lat, lon) if axis is not None for dimension in axis.dims}
    others = [str(d) for d in array.dims if d not in (time_dimension, "expver", *horizontal)]
    fixed = level | {dimension: 0 for dimension in others if array.sizes[dimension] == 1}
    extra = [dimension for dimension in others if dimension not in fixed]
    if extra and horizontal:
        raise InputError(
            f"{path}: '{name}' has {array.sizes[extra[0]]} entries along '{extra[0]}', which is no "
            "pressure level. Select one of them in the file first."
        )

    grid = outside = None
    if lat is not None and lon is not None and lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        rows, latitudes = grids.cut_latitudes(lat.values, region)
        columns, longitudes = grids.cut_longitudes(lon.values, region)
        space, grid = {str(lat.dims[0]): rows, str(lon.dims[0]): columns}, (latitudes, longitudes)
    else:
        space = {str(d): np.arange(array.sizes[d]) for d in array.dims if d in (*horizontal, *extra)}
        if region and (lat is None or lon is None):
            raise InputError(f"{path}: '{name}' has no latitude and longitude, so no region can be cut from it.")
        if region and lat is not None and lon is not None:
            points = (axis.transpose(*space).values for axis in xr.broadcast(lat, lon))
            outside = ~grids.inside(next(points), next(points), region)
    if not all(map(len, space.values())) or (outside is not None and outside.all()):
        raise InputError(f"{path}: no point of '{name}' lies in the region ({region}). {extent(lat, lon)}")

    attributes = {key: value for key, value in array.attrs.items() if isinstance(value, str)}
    bytes_a_step = 8 * int(np.prod([np.ptp(index) + 1 for index in space.values()]))
    if units.is_rain(name, attributes):
        units.rain_factor(attributes.get("units", ""), f"{path}: '{name}'")
    return Layout(
        path,
        name,
        attributes,
        next(iter(_levels(array)[1]), None),
        calendar,
        seconds,
        is_bounded,
        time_dimension,
        fixed,
        space,
        grid,
        outside,
        bytes_a_step,
    )


def extent(lat: Any, lon: Any) -> str:
    return (
        f"The data spans latitudes {float(lat.min()):g} to {float(lat.max()):g} "
        f"and longitudes {float(lon.min()):g} to {float(lon.max()):g}."
    )


def _times(path: Path, dataset: xr.Dataset, array: xr.DataArray) -> tuple[str, str, np.ndarray, bool]:
    axes = [axis for axis in array.coords.values() if axis.ndim == 1 and " since " in str(axis.attrs.get("units"))]
    if not axes or not axes[0].size:
        raise InputError(f"{path}: '{array.name}' has no time axis with units like 'hours since 1970-01-01'.")
    # A forecast also has the time of its start.
    time = min(axes, key=lambda axis: (axis.attrs.get("standard_name") != "time", axis.name not in array.dims))
    bounds = dataset.variables.get(time.attrs.get("bounds", ""))
    values = time.values if bounds is None else bounds.transpose(*time.dims, ...).values.mean(axis=1, dtype="f8")
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    try:
        if not np.isfinite(values).all():
            raise ValueError("some times are missing")
        seconds = days.to_seconds(values, time.attrs["units"], calendar)
    except ValueError as error:
        raise InputError(f"{path}: the time axis '{time.name}' cannot be read: {error}") from None
    return str(time.dims[0]), days.calendar_name(calendar), seconds, bounds is not None


def _geographic(array: xr.DataArray, axis: str) -> xr.DataArray | None:
    for name, coordinate in array.coords.items():
        standard_name = coordinate.attrs.get("standard_name", "")
        by_name = str(name).lower() in _AXIS_NAMES[axis] and not standard_name.startswith("grid_")
        if by_name or standard_name == axis or coordinate.attrs.get("units") in _AXIS_UNITS[axis]:
            return coordinate
    return None


def _levels(array: xr.DataArray) -> tuple[str, list[float]]:
    """The dimension of the pressure coordinate, and its values in hPa."""
    for name, coordinate in array.coords.items():
        unit = str(coordinate.attrs.get("units", "hPa" if str(name).lower() in _LEVEL_NAMES else "")).lower()
        if unit in _HECTOPASCALS and coordinate.ndim <= 1:
            values = np.atleast_1d(coordinate.values) * _HECTOPASCALS[unit]
            return str(coordinate.dims[0] if coordinate.ndim else name), values.tolist()
    return "", []
