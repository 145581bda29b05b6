"""Reading rain fields in mm/h at any times: those of one domain, or tiles that each have a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from hpcml.chunks import spans
from hpcml.data import days, limits
from hpcml.data.files.netcdf import check_whole, no_time_axis, open_file, times_of
from hpcml.data.quantities import kinds, units
from hpcml.errors import InputError, unknown
from hpcml.tasks.ladder.data.grid import RungGrid

UNITS = "mm h-1"
POSSIBLE = (-0.1, 2000.0)  # mm/h; values outside this range can only be codes for missing data

_RUNNING_TOTALS = ("rainc", "rainnc", "rainsh")  # of WRF and MPAS
_FILLS = np.array([999, 999.9, 9999, 9999.9, 99999], np.float32)  # marks of missing data that files fail to declare
_WET_STEPS_SEEN = 6
_ROUNDING = 0.01  # mm
_VALUES_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    factors: dict[str, float]  # for each variable, to mm or to mm an hour
    is_amount: bool
    along: str
    order: dict[str, np.ndarray]
    grid: RungGrid
    calendar: str
    seconds: np.ndarray  # the end of a step's bounds, where it has any
    starts: np.ndarray | None  # of those bounds
    covered: float | None  # the seconds that each total covers, if its name or attributes tell; NaN if in doubt
    skipped: int  # records to skip at its start

    @property
    def step(self) -> float:
        """The shortest time between two of its fields, or NaN."""
        gaps = np.diff(np.unique(self.seconds))
        return float(gaps.min()) if len(gaps) else np.nan

    @property
    def is_running(self) -> bool:
        """Whether it holds totals since the simulation began, going by its time bounds or its variables' names."""
        by_bounds = self.starts is not None and self.step > 0 and np.ptp(self.starts) == 0
        return bool(by_bounds or all(name.lower() in _RUNNING_TOTALS for name in self.factors))

    def read(self, indices: np.ndarray) -> np.ndarray:
        rising, back = np.unique(indices + self.skipped, return_inverse=True)
        wanted = slice(rising[0], rising[-1] + 1) if rising[-1] - rising[0] < len(rising) else rising
        total = np.zeros((len(rising), *self.grid.shape))
        with open_file(self.path) as dataset:
            for name, factor in self.factors.items():
                values = dataset[name].variable.isel({self.along: wanted}).load().isel(self.order)
                stored = values.transpose(self.along, *self.order, ...).values.reshape(total.shape)
                total += factor * np.where(np.isin(stored.astype(np.float32), _FILLS), np.nan, stored)
        return np.where((total >= POSSIBLE[0]) & (total < 1e9), total, np.nan)[back]


class Rain:
    """The sum of `variables`, as samples in the files' order. `twin` numbers the samples that share a time.

    `begun` is when a sample's simulation began or, where that is not known, the sample's own time. `hours` is the
    time that each sample is a mean over, and None for rates without bounds.
    """

    def __init__(self, paths: list[Path], variables: list[str], accumulated: bool | None) -> None:
        self.files = sorted((_describe(path, variables) for path in paths), key=lambda f: f.seconds.min())
        first = self.files[0]
        self.grid, self.calendar = first.grid, first.calendar
        for file in self.files:
            if not is_same_domain(file.grid.outline, self.grid.outline):
                raise InputError(f"{file.path} and {first.path} have different grids.")
            if (file.calendar, file.is_amount) != (first.calendar, first.is_amount):
                raise InputError(f"{file.path} and {first.path} differ in their calendar, or as amounts and rates.")
        self._file = np.repeat(np.arange(len(self.files)), [len(file.seconds) for file in self.files])
        self._index = np.concatenate([np.arange(len(file.seconds)) for file in self.files])
        stamps = np.concatenate([file.seconds for file in self.files])

        self._steps, self._before, self.begun = np.arange(len(stamps)), None, stamps
        if first.is_amount and (self._are_running() if accumulated is None else accumulated):
            self._steps, self._before, self.begun = self._differences(stamps)
            self.hours = self._same_hours(stamps[self._steps] - stamps[self._before])
        else:
            self.hours = self._same_hours(self._durations(stamps))
        self.seconds = stamps[self._steps]
        order = np.lexsort([self.begun, self.seconds])
        earliest = np.searchsorted(self.seconds[order], self.seconds)
        self.twin = np.argsort(order) - earliest
        self._refuse_copies(order[earliest])

    def read(self, samples: np.ndarray) -> np.ndarray:
        """Samples x rows x columns, with NaN for missing values."""
        values = self._stored(self._steps[samples])
        if self._before is not None:
            values -= self._stored(self._before[samples])
        values /= self.hours if self.hours and self.files[0].is_amount else 1
        return np.where(values <= POSSIBLE[1], values.clip(0), np.nan).astype(np.float32)

    def _stored(self, steps: np.ndarray) -> np.ndarray:
        values = np.empty((len(steps), *self.grid.shape))
        for number in np.unique(self._file[steps]):
            in_file = self._file[steps] == number
            values[in_file] = self.files[number].read(self._index[steps[in_file]])
        return values

    def _are_running(self) -> bool:
        """Tell whether the amounts are running totals. Refuse ones that look like them but are not marked as such."""
        first = self.files[0]
        if first.is_running or first.starts is not None:
            return first.is_running
        falls: list[bool] = []
        for _, totals in self._in_pairs(np.arange(len(self._file))):
            is_wet = (totals[:-1] > _ROUNDING).any(axis=(1, 2))
            falls += [bool((change < -_ROUNDING).any()) for change in np.diff(totals, axis=0)[is_wet]]
            if len(falls) >= _WET_STEPS_SEEN:
                break
        if falls and np.mean(falls) <= 0.5:
            raise InputError(
                f"{first.path}: the rain hardly ever falls from one time to the next. Say whether it is the total "
                "since a simulation began: by time bounds in the file, or in an experiment by target.accumulated."
            )
        return False

    def _in_pairs(self, steps: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the fields in chunks that overlap by one, each with the slice of consecutive pairs that it holds."""
        for span in spans(len(steps) - 1, min(64, _VALUES_AT_ONCE // int(np.prod(self.grid.shape)))):
            yield span, self._stored(steps[span.start : span.stop + 1])

    def _durations(self, stamps: np.ndarray) -> np.ndarray:
        """Return the seconds that the fields cover: by their bounds, or else by the shortest time between two."""
        gaps, found = np.diff(np.unique(stamps)), []
        for file in self.files:
            if file.starts is not None:
                found.append(file.seconds - file.starts)
            elif file.is_amount and file.covered is not None and file.covered > 0:
                found.append(np.array([file.covered]))
            elif file.is_amount:
                apart = np.diff(np.unique(file.seconds)) if file.step > 0 else gaps
                is_doubtful = file.covered is not None and len(apart) and days.HOUR < apart.min() < days.DAY
                if not len(apart) or is_doubtful or (apart.min() >= days.DAY and np.median(apart) > apart.min()):
                    raise InputError(f"{file.path} does not say over what time its rain fell. Give it time bounds.")
                found.append(apart.min(keepdims=True))
        return np.concatenate([np.empty(0), *found])

    def _same_hours(self, durations: np.ndarray) -> float | None:
        if len(durations) and np.ptp(durations) > 0:
            raise InputError(
                f"{self.files[0].path} and the files beside it hold rain over {durations.min() / days.HOUR:g} to "
                f"{durations.max() / days.HOUR:g} hours. Longer times are smoother, so bring all to the same."
            )
        return float(durations[0] / days.HOUR) if len(durations) else None

    def _refuse_copies(self, first_of_time: np.ndarray) -> None:
        file = self._file[self._steps]
        for number in np.unique(file[file != file[first_of_time]]):
            repeated = np.flatnonzero((file == number) & (file != file[first_of_time]))[:_WET_STEPS_SEEN]
            fields, earlier = self.read(repeated), self.read(first_of_time[repeated])
            if np.array_equal(fields, earlier, equal_nan=True) and np.nansum(fields):
                other = self.files[file[first_of_time[repeated[0]]]]
                raise InputError(f"{self.files[number].path} repeats times and values of {other.path}.")

    def _differences(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the steps that follow another of the same simulation, those others, and each simulation's start.

        A simulation ends where time jumps or the totals start again. Those that overlap in time need their own files
        or folders.
        """
        folders = np.unique([str(file.path.parent) for file in self.files], return_inverse=True)[1]
        order = np.argsort(folders[self._file], kind="stable")
        gaps = np.diff(stamps[order])
        is_single = np.array([len(file.seconds) == 1 for file in self.files])[self._file[order]]
        if (clash := (gaps == 0) & is_single[1:] & is_single[:-1] & (np.diff(folders[self._file[order]]) == 0)).any():
            path = self.files[self._file[order[clash.argmax()]]].path
            raise InputError(f"{path} shares its time with another file. Give each simulation its own folder.")
        usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 0
        longest = 1.5 * np.fmax(usual, np.array([file.step for file in self.files])[self._file[order[1:]]])
        follows = (gaps > 0) & (gaps <= longest)
        for span, totals in self._in_pairs(order):
            fallen = (np.diff(totals, axis=0) < -_ROUNDING).sum(axis=(1, 2))
            is_partial = follows[span] & (fallen > 0) & (2 * fallen < (totals[:-1] > _ROUNDING).sum(axis=(1, 2)))
            if is_partial.any():
                step = order[span.start + is_partial.argmax() + 1]
                raise InputError(
                    f"{self.files[self._file[step]].path}: the total of rain falls in some cells on "
                    f"{days.spell(stamps[step] // days.DAY, self.calendar)}. If the model empties a bucket, "
                    "add what it holds (i_rainc and i_rainnc times its size)."
                )
            follows[span] &= fallen == 0
        if not follows.any():
            raise InputError(f"{self.files[0].path} holds running totals of rain, and no two times of one simulation.")
        starts = np.maximum.accumulate(np.where(follows, 0, np.arange(1, len(order))))
        return order[1:][follows], order[:-1][follows], stamps[order[starts]][follows]


def is_same_domain(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and bool(np.allclose(one, other, rtol=0, atol=0.1))


def _describe(path: Path, variables: list[str]) -> _File:
    with open_file(path) as dataset:
        check_whole(path, dataset)
        arrays = [_variable(path, dataset, name) for name in variables]
        first = arrays[0]
        stamps = [name for name, a in dataset.items() if " since " in str(a.attrs.get("units")) and a.ndim == 1]
        along, calendar, seconds, bounds, _ = times_of(path, dataset, dataset.set_coords(stamps)[first.name])
        if along is None:
            raise InputError(no_time_axis(path, str(first.name)))
        field = first.isel({along: 0}, drop=True).squeeze(drop=True)
        if field.ndim != 2 or field.size > limits.FIELD_CELLS or any(set(a.dims) != set(first.dims) for a in arrays):
            raise InputError(
                f"{path}: '{first.name}' has the sizes {dict(first.sizes)}, and the ladder needs times x rows x "
                f"columns, with up to {limits.FIELD_CELLS:,} cells. For a mesh, see preprocess/mesh_to_grid.py."
            )
        grid, order = RungGrid.of(dataset, field)
        if problem := grid.problem():
            raise InputError(f"{path}: {problem}")
        measures = {str(a.name): units.rain_factor(a.attrs.get("units", ""), f"{path}: '{a.name}'") for a in arrays}
        if len({is_amount for _, is_amount in measures.values()}) > 1:
            raise InputError(f"{path}: {' and '.join(variables)} mix amounts and rates.")
    # CESM begins with the initial state, as a record of no length.
    skipped = int(bounds is not None and len(bounds) > 1 and np.ptp(bounds[0]) == 0 < np.ptp(bounds[1:, 0]))
    starts, seconds = (None, seconds) if bounds is None else bounds[skipped:].T
    factors = {name: factor if is_amount else factor / 24 for name, (factor, is_amount) in measures.items()}
    is_amount = measures[str(first.name)][1]
    return _File(path, factors, is_amount, along, order, grid, calendar, seconds, starts, _covered(first), skipped)


def _covered(array: xr.DataArray) -> float | None:
    about = str(array.name), array.attrs
    by_era5 = days.HOUR if kinds.is_era5_accumulation(*about) else np.nan if kinds.may_be_era5(*about) else None
    return kinds.seconds_covered(*about) or by_era5


def _variable(path: Path, dataset: xr.Dataset, name: str) -> xr.DataArray:
    """Find a variable in any letter case. For total rain, any other common name will do if only one is there."""
    names = list(map(str, dataset.data_vars))
    found = [key for key in names if key == name] or [key for key in names if key.lower() == name.lower()]
    if not found and _is_total(name):
        found = list(filter(_is_total, names))
    if len(found) != 1:
        raise InputError(f"{path}: {unknown('variable', name, names)}")
    return dataset[found[0]]


def _is_total(name: str) -> bool:
    return bool(
        re.fullmatch("pr|tp|rr|ppt|apcp|prcp|prate|prect(ot)?|(total_)?precip(itation)?|rain(fall)?", name.lower())
    )
