"""Running totals: recognising them by their values, and taking their differences from step to step.

ERA5-Land has the metadata of ERA5, so only the values can tell the two apart.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from hpcml.data.files import formats
from hpcml.data.series.steps import Steps
from hpcml.errors import InputError

STEP, SINCE_MIDNIGHT, SINCE_START, SINCE_OTHER_HOURS = "step", "since-midnight", "since-start", "since other hours"

_MOST_DAYS_SEARCHED = 120
_TELLING_DAYS = 5
_STEPS_OF_A_DAILY_RECORD = 40


def increases(steps: Steps, slots: np.ndarray, midnight: int | None, as_stored: bool) -> np.ndarray:
    """Return the amount added in each time slot. If the total restarts at 00 UTC, `midnight` is such a slot."""
    is_fresh = np.zeros(len(slots), bool) if midnight is None else (slots - midnight) % steps.steps_a_day == 0
    earlier = np.where(is_fresh, slots, slots - 1)
    both = np.union1d(earlier, slots)
    totals = steps.read(both, as_stored)
    values = totals[np.searchsorted(both, slots)] - totals[np.searchsorted(both, earlier)]
    values[is_fresh] = totals[np.searchsorted(both, slots[is_fresh])]
    return values


@formats.keeping_open()
def patterns(steps: Steps, midnight: int, trace: float) -> set[str]:
    """Return how the totals accumulate at the two ends of a record. Days that stay below `trace` tell little."""
    if steps.steps_a_day == 1:
        return {_pattern_of_days(steps)}
    halves = np.array_split(steps.days, 2 if len(steps.days) >= 4 * _TELLING_DAYS else 1)
    # A dry season must not use up the search.
    searched = [half[:: max(1, len(half) // _MOST_DAYS_SEARCHED)][:_MOST_DAYS_SEARCHED] for half in halves]
    ends = [searched[0], *(half[::-1] for half in searched[1:])]
    found = [_pattern(steps, days * steps.steps_a_day + midnight % steps.steps_a_day, trace) for days in ends]
    return {pattern for pattern, is_sure in found if is_sure} or {found[0][0]}


def _values(steps: Steps, slots: np.ndarray) -> np.ndarray:
    """Read the values as slots x cells."""
    with suppress(InputError):  # files may disagree on days that nobody asks for
        return steps.read(slots, as_stored=False).reshape(len(slots), -1)
    return np.zeros((len(slots), 1))


def _changes(values: np.ndarray) -> np.ndarray:
    """Return the rises and the falls of the absolute values from each slot to the next, summed over all cells."""
    change = np.nan_to_num(np.diff(np.abs(values), axis=0))
    return np.array([change.clip(min=0).sum(axis=1), -change.clip(max=0).sum(axis=1)])


def _pattern_of_days(steps: Steps) -> str:
    rises, falls = _changes(_values(steps, steps.days[:_STEPS_OF_A_DAILY_RECORD]))
    return SINCE_START if np.count_nonzero(rises) >= _TELLING_DAYS and falls.sum() < 1e-3 * rises.sum() else STEP


def _pattern(steps: Steps, midnights: Iterable[int], trace: float) -> tuple[str, bool]:
    """Return how the totals accumulate on these days, and whether enough days have shown it."""
    evidence, telling = _Evidence(steps.steps_a_day, may_be_signed=not trace), 0
    for midnight in midnights:
        values = _values(steps, midnight + np.arange(-1, steps.steps_a_day))
        if evidence.add(values) and np.nanmax(np.abs(values)) > trace:
            telling += 1
            if evidence.falls_twice_in_a_row():
                return STEP, True
        if telling == _TELLING_DAYS:
            break
    return evidence.pattern(), telling == _TELLING_DAYS


class _Evidence:
    """Sums over some days, for each step from 00 UTC on."""

    def __init__(self, count: int, may_be_signed: bool) -> None:
        self.count, self.is_signed, self._may_be_signed = count, False, may_be_signed and count >= 24
        self.changes, self.bends = np.zeros((2, count)), np.zeros(count - 1)
        self.at_midnight = self.traced_back = 0.0

    def add(self, values: np.ndarray) -> bool:
        """Add one day, with both its midnights, and tell whether the values change within it."""
        changes = _changes(values)
        self.changes += changes
        self.at_midnight += np.nansum(np.abs(values[0]))
        if self._may_be_signed:
            self.is_signed |= np.fmin.reduce(values, axis=None) < -1e-3 * np.fmax.reduce(values, axis=None)
            self.bends += np.nansum(np.abs(np.diff(values, 2, axis=0)), axis=1)
            self.traced_back += np.nansum(np.abs(2 * values[1] - values[2]))
        return bool(changes[:, 1:].any())

    def falls_twice_in_a_row(self) -> bool:
        """Tell whether the values fall in two successive steps, which a running total of one sign never does."""
        return not self.is_signed and 1 in np.diff(self._steps()[1])

    def pattern(self) -> str:
        # Evaporation and heat fluxes turn at night, so their running totals shrink too. But they are smooth
        # except at midnight, where they break off and start from zero.
        if self.is_signed and self.bends[0] > 2 * max(self.bends[1:].max(), self.traced_back):
            return SINCE_MIDNIGHT
        rising, restarts = self._steps()
        growing = np.setdiff1d(rising, restarts)
        # Totals of a step also fall at one time only, if a single shower ends then.
        grows_often = len(growing) >= min(2, self.count - 1)
        is_daily = restarts.tolist() == [0] or not (len(restarts) or self.at_midnight)
        if is_daily and (grows_often or (len(restarts) and (growing < self.count - 1).any())):
            return SINCE_MIDNIGHT
        if not grows_often or len(set(np.diff([*restarts, *restarts[:1] + self.count]))) > 1:
            return STEP
        return SINCE_OTHER_HOURS if len(restarts) else SINCE_START

    def _steps(self) -> list[np.ndarray]:
        """Return the steps at which the values rise, and those at which they fall, by more than packing noise."""
        return [np.flatnonzero(change > 0.1 * self.changes[0].mean()) for change in self.changes]
