"""One variable in one file, of any format that opens as CF: finding its axes, and reading it in a standard order."""

import glob
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hpcml.data import days, limits
from hpcml.data.files import choosing, formats, places
from hpcml.data.files.places import Places
from hpcml.data.quantities import kinds, possible, units
from hpcml.errors import InputError
from hpcml.experiment.sections import Region

_LEVEL_NAMES = ("level", "lev", "plev", "pressure_level", "isobaricinhpa")
_LARGEST_VALUE = 1e19  # beyond it lie only marks of missing data, such as 1e20 and 9.97e36
_FILLS = np.array([*units.FILL_VALUES, -99.9, -999.9, -9999.9, -99999, -32767, -32768, -9.99e8], np.float32)

SAME_LEVEL = 1e-4  # the relative difference that rounding can make


class Times(NamedTuple):
    dimension: str | None
    calendar: str
    seconds: np.ndarray
    bounds: np.ndarray | None  # steps x 2, in seconds
    zone: int  # seconds by which the zone in its units is ahead of UTC

    @property
    def is_cumulative(self) -> bool:
        """Whether successive time bounds share their start, as those of a running total do."""
        if self.bounds is None:
            return False
        start, end = self.bounds[np.ptp(self.bounds, axis=1) > 0].T
        return bool(((np.diff(start) == 0) & (np.diff(end) != 0)).any())

    @property
    def bound_seconds(self) -> float | None:
        return None if self.bounds is None else float(np.median(np.ptp(self.bounds, axis=1)))


@dataclass(frozen=True)
class Layout:
    """Where a variable's values lie in one file."""

    path: Path
    name: str
    attributes: dict[str, Any]
    level: float | None  # in hPa
    calendar: str
    seconds: np.ndarray  # of each step; the middle of its bounds, where it has any
    bound_seconds: float | None  # the usual length of its bounds
    time_dimension: str | None  # none for a field that does not change
    fixed: dict[str, int]  # the level, and dimensions of length one
    places: Places
    bytes_a_step: int
    part: int  # of an archive or a GRIB file
    scale: float  # of its packing, or zero
    zone: int = 0  # as in `Times`
    records: np.ndarray | None = None  # where its steps lie in the file, if some of those are left out

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", ""))

    @property
    def is_bounded(self) -> bool:
        return self.bound_seconds is not None

    @cached_property
    def bounds(self) -> possible.Bounds | None:
        """The physically possible range of the values, if the quantity is recognised."""
        return possible.bounds(self.name, self.attributes, self.level)

    def only(self, wanted: np.ndarray) -> "Layout":
        """Return the layout without the steps for which `wanted` is false."""
        if wanted.all():
            return self
        records = np.arange(len(wanted)) if self.records is None else self.records
        return replace(self, seconds=self.seconds[wanted], records=records[wanted])

    def read(self, steps: np.ndarray) -> np.ndarray:
        """Steps x space, unpacked, with NaN for missing values."""
        return self.read_as_stored(steps).astype(np.float64)

    def read_as_stored(self, steps: np.ndarray) -> np.ndarray:
        """Read as `read` does, but in the file's precision and without needless copies. Do not change the result."""
        return self.read_with_extremes(steps)[0]

    def read_with_extremes(self, steps: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Return what `read_as_stored` does, and a lower and an upper bound of the values."""
        return self._read_records(steps if self.records is None else self.records[steps])

    def _read_records(self, steps: np.ndarray) -> tuple[np.ndarray, float, float]:
        # Steps may lie in any order, and those between distant ones are not wanted.
        if len(steps) > 1 and np.ptp(steps) >= 2 * len(steps):
            order = np.argsort(steps)
            runs = np.split(steps[order], np.flatnonzero(np.diff(steps[order]) > 2) + 1)
            pieces, lows, highs = zip(*map(self._read_records, runs), strict=True)
            return np.concatenate(pieces)[np.argsort(order)], np.fmin.reduce(lows), np.fmax.reduce(highs)
        wanted = ({self.time_dimension: steps} if self.time_dimension else {}) | self.places.indices
        # One read of the enclosing box is far quicker than the library's read by lists of indices.
        box = {name: slice(index.min(), index.max() + 1) for name, index in wanted.items()}
        with formats.open_parts(self.path, self.name) as parts:
            array = parts[self.part].variables[self.name].isel(self.fixed | box).compute()
        values = array.transpose(*wanted, ...).values
        for axis, index in enumerate(wanted.values()):
            values = values[(slice(None),) * axis + (_as_slice(index - index.min()),)]
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        values, low, high = _screened(values, self.bounds.marks if self.bounds else ())
        if "expver" in array.dims:  # final ERA5 data comes first, and provisional data fills its gaps
            values = np.where(np.isnan(values[..., 0]), values[..., -1], values[..., 0])
        values = values.reshape(len(steps), *self.places.shape)
        outside = self.places.outside
        return np.where(outside, np.nan, values) if outside is not None and outside.any() else values, low, high


def _as_slice(index: np.ndarray) -> np.ndarray | slice:
    """Turn an index into a slice if it only keeps or reverses the order."""
    steps = np.diff(index)
    return slice(None) if (steps == 1).all() else slice(None, None, -1) if (steps == -1).all() else index


def without_fills(values: np.ndarray) -> np.ndarray:
    return _screened(values, ())[0]


def _screened(values: np.ndarray, marks: Sequence[float]) -> tuple[np.ndarray, float, float]:
    """Set fill values and missing-value `marks` to NaN. Also return the minimum and maximum before masking."""
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    fills = _FILLS[np.float32(max(low, -_LARGEST_VALUE)) <= _FILLS]
    marks = [mark for mark in marks if low - _rounding(mark) <= mark <= high + _rounding(mark)]
    if not (len(fills) or marks or high >= _LARGEST_VALUE):
        return values, low, high
    with np.errstate(over="ignore"):
        is_fill = np.isin(values.astype(np.float32, copy=False), fills) | (np.abs(values) >= _LARGEST_VALUE)
    for mark in marks:
        is_fill |= np.abs(values - mark) <= _rounding(mark)
    return np.where(is_fill, np.nan, values) if is_fill.any() else values, low, high


def _rounding(mark: float) -> float:
    """Return the error that unpacking in single precision can add to a missing-value code."""
    return 3e-7 * abs(mark)


def find_files(patterns: list[str]) -> list[Path]:
    """Expand patterns to files. A Zarr store counts as one, and the indexes that cfgrib leaves behind do not."""

    def is_file(path: Path) -> bool:
        return path.is_file() or (path.is_dir() and formats.format_of(path) is not None)

    paths: set[Path] = set()
    for pattern in patterns:
        matches = [pattern] if is_file(Path(pattern)) else glob.glob(pattern, recursive=True)  # noqa: PTH207
        files = [Path(match).resolve() for match in matches if is_file(Path(match)) and not match.endswith(".idx")]
        if not files:
            hint = " It is a folder; add /*.nc." if Path(pattern).is_dir() else ""
            raise InputError(f"no file matches {pattern}.{hint}")
        paths.update(files, *map(formats.companions, files))
    return sorted(paths)


@contextmanager
def open_file(path: Path) -> Iterator[xr.Dataset]:
    """Open a file as one dataset, with times left as numbers. The parts of an archive or a GRIB file are merged."""
    with formats.open_parts(path) as parts:
        if len(parts) == 1:
            yield parts[0].copy()
            return
        for part in parts:
            check_whole(path, part)
        try:
            shared = len({name for part in parts for name in part.data_vars}) < sum(map(len, parts))
            joined = xr.merge(parts, compat="no_conflicts" if shared else "override", join="outer")
        except ValueError as error:
            raise InputError(f"{path}: its parts do not fit together ({error}). Save each as a file.") from None
        yield joined


def save_for_reading(data: xr.Dataset | xr.DataArray, path: Path) -> None:
    """Save data from memory, to be read like any file. Its packing is dropped, since it may not fit the values."""
    if isinstance(data, xr.DataArray) and data.name is None:
        raise InputError("give the array the name of its predictor, or give a dataset.")
    dataset = (data.to_dataset() if isinstance(data, xr.DataArray) else data).drop_encoding()
    dataset.attrs = {key: value for key, value in data.attrs.items() if isinstance(value, str)}
    for variable in dataset.variables.values():
        variable.attrs = {key: value for key, value in variable.attrs.items() if np.asarray(value).dtype.kind in "Ufiu"}
    dataset.to_netcdf(path, engine="netcdf4")


def check_whole(path: Path, dataset: xr.Dataset) -> None:
    """Refuse a truncated NetCDF-3 file, whose missing end the library would read as zeros."""
    if (missing := dataset.encoding.get("missing_bytes", 0)) > 0:
        raise InputError(f"{path} is truncated: at least {missing} bytes are missing from its end.")


def variables_in(dataset: xr.Dataset) -> dict[str, tuple[str, dict[str, int], float | None]]:
    """Map each name that selects a variable, such as `u@850`, to the variable, its level's index and its hPa."""
    found: dict[str, tuple[str, dict[str, int], float | None]] = {}
    for name in map(str, dataset.data_vars):
        level, hectopascals = _levels(dataset, name)
        if len(hectopascals) <= 1:
            found[name] = name, {}, next(iter(hectopascals), None)
        for index, value in enumerate(hectopascals):
            found[f"{name}@{value:g}"] = name, {level: index} if level in dataset.variables[name].dims else {}, value
    return found


class Locator:
    """Finds the variables of one dataset. Most of them share their axes, which are worked out once."""

    def __init__(
        self,
        path: Path,
        dataset: xr.Dataset,
        region: Region | None,
        part: int = 0,
        select: choosing.Select | None = None,
    ) -> None:
        self.path, self.dataset, self.region, self.part, self.select = path, dataset, region, part, select or {}
        self._axes: dict[Any, tuple[Times, Places]] = {}

    def locate(self, name: str, level: dict[str, int], hectopascals: float | None) -> Layout:
        path, variable = self.path, self.dataset.variables[name]
        chosen, wanted = choosing.choose(path, self.dataset[name], self.select) if self.select else ({}, {})
        level = level | chosen
        times, found = self.axes(name, level)
        free = [str(d) for d in variable.dims if d not in (times.dimension, "expver", *level, *found.indices)]
        extra = [d for d in free if variable.sizes[d] > 1]
        if times.dimension is None and (extra or len(found.shape) != 2 or found.grid is None):
            raise InputError(no_time_axis(path, name))
        if extra:
            raise choosing.undecided(path, self.dataset[name], extra[0])
        attributes = {key: value for key, value in variable.attrs.items() if isinstance(value, str)}
        seconds, length = times.seconds, times.bound_seconds
        is_wanted = wanted.get(times.dimension or "", np.ones(len(seconds), bool))
        if times.bounds is not None and times.is_cumulative:
            if "mean" in kinds.time_methods(attributes):
                raise InputError(f"{path}: '{name}' holds means that all begin at one time. Give those of each step.")
            seconds, length = times.bounds[:, 1], None
        elif times.bounds is not None and (lengths := np.ptp(times.bounds, axis=1)).any():
            # CESM begins with the initial state, as a record of no length.
            is_wanted, length = is_wanted & (lengths > 0), float(np.median(lengths[lengths > 0]))
        is_whole = self.dataset.encoding.get("reads_whole_fields")
        sizes = [variable.sizes[d] if is_whole else int(np.ptp(index)) + 1 for d, index in found.indices.items()]
        return Layout(
            path,
            name,
            attributes,
            hectopascals,
            times.calendar,
            seconds,
            length,
            times.dimension,
            level | dict.fromkeys(free, 0),
            found,
            8 * math.prod(sizes) * variable.sizes.get("expver", 1),
            self.part,
            abs(float(variable.encoding.get("scale_factor", 0))),
            times.zone,
        ).only(is_wanted)

    def axes(self, name: str, level: dict[str, int]) -> tuple[Times, Places]:
        variable = self.dataset.variables[name]
        key = variable.dims, tuple(level), variable.attrs.get("grid_mapping")
        if key not in self._axes:
            array = self.dataset[name].isel(level)
            times = times_of(self.path, self.dataset, array)
            free = [str(d) for d in array.dims if d not in (times.dimension, "expver")]
            self._axes[key] = times, places.find(self.path, self.dataset, array, free, self.region)
        return self._axes[key]


def no_time_axis(path: Path, name: str) -> str:
    return f"{path}: '{name}' has no time axis with units like 'hours since 1970-01-01'."


def times_of(path: Path, dataset: xr.Dataset, array: xr.DataArray) -> Times:
    axes = [axis for axis in array.coords.values() if axis.ndim == 1 and " since " in str(axis.attrs.get("units"))]
    if not axes:
        return Times(None, "standard", np.zeros(1, np.int64), None, 0)
    if not axes[0].size:
        raise InputError(no_time_axis(path, str(array.name)))
    # A forecast also has the time of its start.
    time = min(
        axes,
        key=lambda axis: (
            axis.attrs.get("standard_name") != "time",
            axis.name != "valid_time",
            axis.name not in array.dims,
        ),
    )
    bounds = dataset.variables.get(time.attrs.get("bounds", ""))
    limits.check(f"{path}: '{time.name}'", time.size, limits.AXIS_ENTRIES, "entries")
    if bounds is not None and (time.dims[0] not in bounds.dims or bounds.size != 2 * time.size):
        bounds = None
    ends = time.values[:, None] if bounds is None else bounds.transpose(*time.dims, ...).values
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    unit = {**time.attrs, **getattr(bounds, "attrs", {})}["units"]
    try:
        if ends.dtype.kind not in "fiu" or not (np.abs(ends) < 1e30).all():
            raise ValueError("some times are missing")
        seconds = days.to_seconds(ends, unit, calendar) + choosing.lead_seconds(dataset, array, time)
    except ValueError as error:
        raise InputError(f"{path}: the time axis '{time.name}' cannot be read: {error}") from None
    return Times(
        str(time.dims[0]),
        days.calendar_name(calendar),
        np.rint(seconds.mean(axis=1) / 60).astype(np.int64) * 60,
        None if bounds is None else np.sort(seconds),
        days.zone_of(unit)[1],
    )


def _levels(dataset: xr.Dataset, name: str) -> tuple[str, list[float]]:
    """The dimension of a variable's pressure coordinate, and its values in hPa."""
    variable = dataset.variables[name]
    for key, coordinate in dataset.coords.variables.items():
        unit = str(coordinate.attrs.get("units", "hPa" if str(key).lower() in _LEVEL_NAMES else ""))
        if coordinate.ndim <= 1 and set(coordinate.dims) <= set(variable.dims) and (size := units.hectopascals(unit)):
            limits.check(f"{dataset.encoding.get('source')}: '{key}'", coordinate.size, limits.LEVELS, "levels")
            values = np.atleast_1d(coordinate.values) * size
            return str(coordinate.dims[0] if coordinate.ndim else key), list(map(_as_meant, values.tolist()))
    return "", []


def _as_meant(hectopascals: float) -> float:
    rounded = float(f"{hectopascals:.3g}")
    return rounded if math.isclose(rounded, hectopascals, rel_tol=SAME_LEVEL / 2) else hectopascals
