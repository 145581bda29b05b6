"""Which days are events: 1, 0, or NaN where there is no record."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcml.chunks import cut
from hpcml.data import days as calendar_days
from hpcml.data.quantities import units
from hpcml.data.series.daily import BYTES_A_READ, open_variables
from hpcml.data.tables.catalogue import Catalogue
from hpcml.errors import InputError
from hpcml.experiment import periods
from hpcml.experiment.conditions import Condition
from hpcml.experiment.sections import Split
from hpcml.experiment.targets import EventsTarget
from hpcml.tasks.common.day_sources import TargetSource


class CatalogueLabels(TargetSource):
    """A day is an event if one of its rows meets all conditions."""

    def __init__(
        self, target: EventsTarget, paths: list[Path], day_start: int, calendar: str, split: Split | None = None
    ) -> None:
        assert target.time
        catalogue = open_catalogue(paths[0], target, split)
        days = catalogue.days(target.time, target.time_format, day_start, target.utc_offset)
        meets = catalogue.meets(target.conditions)
        self._events, self._undecided = days[meets == 1], days[np.isnan(meets)]
        coverage = coverage_of(catalogue, target, calendar)
        self._covered = calendar_days.within(coverage, calendar)
        self.description = (
            f"{len(self._events)} of the {len(days)} rows of {paths[0].name} are events"
            f"{' (' + ', '.join(target.where) + ')' if target.where else ''}; it covers {periods.describe(coverage)}"
        )

    def read(self, days: np.ndarray) -> np.ndarray:
        labels = np.where(np.isin(days, self._undecided), np.nan, 0)
        labels[np.isin(days, self._events)] = 1
        return np.where(np.isin(days, self._covered), labels, np.nan)


class ThresholdLabels(TargetSource):
    """A day is an event if any cell or station meets all conditions, and has no record if most are missing."""

    def __init__(self, target: EventsTarget, paths: list[Path], day_start: int, calendar: str) -> None:
        self._thresholds = thresholds = Thresholds(target, paths, day_start, calendar)
        self.description = f"an event is {thresholds.rule} at any point; the record runs from {thresholds.span}"

    def read(self, days: np.ndarray) -> np.ndarray:
        pieces = [[meets.any(axis=(1, 2)), known.sum(axis=(1, 2))] for known, meets in self._thresholds.pieces(days)]
        is_event, points = np.hstack(pieces)
        # Compare with the best-observed day of the same split, since station networks grow over the decades.
        has_record = (is_event == 1) | (points >= max(1, points.max() / 2))
        return np.where(has_record & np.isin(days, self._thresholds.covered), is_event, np.nan)


class Thresholds:
    """The conditions of `target.where` on fields or stations."""

    def __init__(
        self, target: EventsTarget, paths: list[Path], day_start: int, calendar: str, periods: int = 1
    ) -> None:
        self._conditions, self._periods = target.conditions, periods
        names = list(dict.fromkeys(condition.name for condition in self._conditions))
        self._variables = open_variables(paths, names, target, day_start, periods, calendar)
        first = self._variables[names[0]]
        if first.calendar != calendar:
            raise InputError(f"{paths[0]} has the calendar {first.calendar}, and the predictors {calendar}.")
        self._days_a_read = max(1, BYTES_A_READ // (8 * periods * int(np.prod(first.shape))))
        self.covered = calendar_days.within(target.coverage, calendar) if target.coverage else first.days
        self._limits = [self._limit(condition) for condition in self._conditions]
        self.grid, self.span = first.grid, first.span()
        self.rule = " and ".join(
            f"{self._variables[c.name].label} {c.symbol} {limit:g} {self._variables[c.name].units}".strip()
            for c, limit in zip(self._conditions, self._limits, strict=True)
        )

    def pieces(self, days: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield two masks of days x periods x points: where all variables are known, and where all conditions hold."""
        for piece in cut(days, self._days_a_read):
            # In single precision, a stored 20.1 equals a limit of 20.1.
            values = {
                name: v.read(piece).astype("f4").reshape(len(piece), self._periods, -1)
                for name, v in self._variables.items()
            }
            known = ~np.any([np.isnan(field) for field in values.values()], axis=0)
            limits = zip(self._conditions, self._limits, strict=True)
            yield known, known & np.all([c.holds(values[c.name], np.float32(limit)) for c, limit in limits], axis=0)

    def _limit(self, condition: Condition) -> float:
        """Convert the condition's number to the variable's units."""
        name, stored = condition.name, self._variables[condition.name].units
        given = condition.units or stored
        if stored == units.RAIN_UNITS:
            conversion = units.rain_factor(given, f"target.where: '{name}'")[0], 0.0
        elif not (conversion := units.conversion(given, stored)):  # type: ignore[assignment]
            raise InputError(f"target.where: '{name}' is in '{stored}', which '{given}' cannot be converted to.")
        return float(condition.value) * conversion[0] + conversion[1]


def open_catalogue(path: Path, target: EventsTarget, split: Split | None) -> Catalogue:
    assert target.time
    return Catalogue(path, target.time[0], target.coverage or (split.train + split.test if split else None))


def coverage_of(catalogue: Catalogue, target: EventsTarget, calendar: str) -> periods.Period:
    """Return the period that the catalogue covers: `target.coverage`, or else the calendar years that it touches."""
    if calendar != "standard":
        raise InputError(f"the predictors have a {calendar} calendar, whose days are not a catalogue's.")
    if target.coverage:
        return target.coverage
    days = catalogue.days((target.time or [])[:1], target.time_format, 0)
    years = np.unique(days.astype("datetime64[D]").astype("datetime64[Y]").astype(int)) + 1970
    runs = np.split(years, np.flatnonzero(np.diff(years) > 1) + 1)
    return [(f"{run[0]:04d}", f"{run[-1]:04d}") for run in runs]
