"""The time steps of a variable in many files, numbered as one series."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcml.data import days
from hpcml.data.days import DAY, HOUR
from hpcml.data.files.netcdf import Layout
from hpcml.errors import InputError


class File(NamedTuple):
    layout: Layout
    slots: np.ndarray  # the number of each step
    conversion: tuple[float, float]
    columns: np.ndarray | None  # where its stations go in a network


class Steps:
    """A variable's time steps across files. Each has a number, its slot; a day's begin at `day * steps_a_day`."""

    def __init__(self, name: str, files: list[File], shape: tuple[int, ...], steps_a_day: int) -> None:
        self.name, self.files, self.shape, self.steps_a_day = name, files, shape, steps_a_day
        self.used: np.ndarray | bool = True  # the cells whose values reach a result
        self._reach = np.array([(file.slots.min(), file.slots.max()) for file in files]).T
        self.days = np.unique(np.concatenate([file.slots for file in files]) // steps_a_day)

    def read(self, slots: np.ndarray, as_stored: bool, checked: tuple[float, float] | None = None) -> np.ndarray:
        """Read sorted slots as slots x space.

        Impossible values are refused if, converted, they lie within `checked`.
        """
        merged, seen = None, np.zeros(len(slots), dtype=bool)
        near = np.flatnonzero((self._reach[0] <= slots[-1]) & (slots[0] <= self._reach[1]))
        for file in (self.files[number] for number in near):
            layout, present, (factor, offset), columns = file
            steps = np.flatnonzero((slots[0] <= present) & (present <= slots[-1]))
            steps = steps[days.among(present[steps], slots)]
            if not len(steps):
                continue
            values, low, high = layout.read_with_extremes(steps)
            if checked:
                self._check_possible(file, steps, values, (low, high), checked)
            values = values if as_stored else values.astype(np.float64) * factor + offset
            rows = np.searchsorted(slots, present[steps])
            if len(near) == 1 and columns is None and np.array_equal(rows, np.arange(len(slots))):
                return values
            merged = np.full((len(slots), *self.shape), np.nan, values.dtype) if merged is None else merged
            merged = merged.astype(np.result_type(merged, values), copy=False)
            while len(rows):  # more than once only where the file itself repeats a step
                once, first = np.unique(rows, return_index=True)
                new = values if np.array_equal(once, rows) else values[first]
                at = once if columns is None else np.ix_(once, columns)
                new = new if columns is None else new.reshape(len(once), -1)
                merged[at] = (
                    self._merge(merged[at], new, layout.path, slots[once], as_stored) if seen[once].any() else new
                )
                seen[once] = True
                rows, values = np.delete(rows, first), np.delete(values, first, axis=0)
        return np.full((len(slots), *self.shape), np.nan) if merged is None else merged

    def date(self, slot: int) -> str:
        return days.spell(slot // self.steps_a_day, self.files[0].layout.calendar)

    def _merge(
        self, earlier: np.ndarray, later: np.ndarray, path: Path, slots: np.ndarray, as_stored: bool
    ) -> np.ndarray:
        # Packed files agree only to their coarsest scale, and others to their rounding.
        scale = max(file.layout.scale * (1 if as_stored else abs(file.conversion[0])) for file in self.files)
        tolerance = scale + 1e-4 * np.fmax.reduce(np.abs(later).reshape(len(later), -1), axis=1, keepdims=True)
        differs = (np.abs(earlier - later).reshape(len(later), -1) > tolerance).any(axis=1)
        if differs.any():
            raise InputError(
                f"'{self.name}' is given twice on {self.date(slots[differs.argmax()])}, with different values; "
                f"the second is in {path}. Leave out one of the overlapping files."
            )
        return np.where(np.isnan(earlier), later, earlier)

    def _check_possible(
        self,
        file: File,
        steps: np.ndarray,
        values: np.ndarray,
        extremes: tuple[float, float],
        checked: tuple[float, float],
    ) -> None:
        if not (bounds := file.layout.bounds):
            return
        if self.steps_a_day == 1:
            bounds = bounds.for_whole_days()
        if not (extremes[0] < bounds.low or extremes[1] > bounds.high):
            return
        converted = values * file.conversion[0] + file.conversion[1]
        is_kept = self.used & (checked[0] <= converted) & (converted <= checked[1])
        if not (is_wrong := is_kept & ((values < bounds.low) | (values > bounds.high))).any():
            return
        cause = (
            "Check the file's units or, if the value marks a gap or is a slip, leave it out with "
            f'valid = {{ "{self.name}" = [lowest, highest] }}.'
        )
        if likely := bounds.likely_units(values[is_kept]):
            cause = (
                f"The values look like {likely}. If they are, mend the file's units or set "
                f'units = {{ "{self.name}" = "{likely}" }}.'
            )
        date = self.date(file.slots[steps[np.nonzero(is_wrong)[0][0]]])
        raise InputError(
            f"{file.layout.path}: '{self.name}' is {values[is_wrong][0]:g} {file.layout.units} on "
            f"{date}, which is no possible {bounds.quantity.title}. "
            f'{cause} If it is another quantity, such as an anomaly, set kind = {{ "{self.name}" = "other" }}.'
        )


def step_of(times: np.ndarray) -> int:
    """Return the time step of sorted times. Daily stamps may change their hour, as from noon to midnight."""
    gaps = np.diff(times)
    is_daily = len(gaps) > 2 and np.mean(gaps == DAY) > 0.5 and not (gaps[1:] + gaps[:-1] <= DAY).any()
    return DAY if is_daily else int(gaps.min())


def shared_step(name: str, layouts: list[Layout]) -> int:
    """The time step that all files share. A day is the longest."""
    times = [np.unique(layout.seconds) for layout in layouts]
    steps = {step_of(t): layout for t, layout in zip(times, layouts, strict=True) if len(t) > 1}
    joined, length = np.unique(np.concatenate(times)), layouts[0].bound_seconds
    step = min(steps) if steps else int(length) if length else min(DAY, step_of(joined)) if len(joined) > 1 else DAY
    if step > 1.5 * DAY or (step < DAY and DAY % step):
        spelt = "a month or more" if step >= 28 * DAY else f"{step / HOUR:g} hours"
        raise InputError(
            f"{layouts[0].path}: '{name}' has a step of {spelt}; daily values need one that divides 24 hours."
        )
    # A file with days between its stamps only supplements the others, as with each season's last midnight.
    steps = {seconds: layout for seconds, layout in steps.items() if seconds <= DAY}
    if step < DAY and max(steps, default=step) != step:
        raise InputError(
            f"'{name}' has a step of {step / HOUR:g} h in {steps[step].path} and of "
            f"{max(steps) / HOUR:g} h in {steps[max(steps)].path}. Give files with one time step."
        )
    return min(step, DAY)
