"""Days as whole numbers since 1970-01-01 in a CF calendar, so that all calendars are handled alike."""

import re

import cftime
import numpy as np

from hpcml.chunks import cut
from hpcml.data import limits
from hpcml.experiment import periods

DAY_UNITS = "days since 1970-01-01"
HOUR = 3600
DAY = 24 * HOUR

_DATES_AT_ONCE = 10_000
_ROUND_STEPS = (DAY, 12 * HOUR, 6 * HOUR, 3 * HOUR, HOUR, 1800, 900, 600, 300)
_ZONE = re.compile(r"(.* since .*\d(?:[ T]+\d+:[\d:.]+ *| +))(?:UTC|GMT)? *([-+])(\d\d?):?(\d\d)? *")
_WITH_REAL_DATES = {"standard", "julian", "noleap", "all_leap"}
_SAME_CALENDAR = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


def calendar_name(name: str) -> str:
    return _SAME_CALENDAR.get(name.lower(), name.lower())


def zone_of(units: str) -> tuple[str, int]:
    """Time units without their zone, and the seconds by which that is ahead of UTC."""
    if not (found := _ZONE.fullmatch(units)):
        return units, 0
    return found[1].strip(), int(f"{found[2]}1") * (int(found[3]) * HOUR + int(found[4] or 0) * 60)


def to_seconds(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """A CF time coordinate as seconds since 1970 in UTC, rounded to the minute, since floats miss whole hours."""
    units, zone = zone_of(units)  # cftime overlooks a zone such as -6:00
    zero, one = cftime.num2date([0, 1], units, calendar)
    origin, length = cftime.date2num(zero, "seconds since 1970-01-01", calendar), (one - zero).total_seconds()
    seconds = origin + values.astype(np.float64) * length
    if np.abs(seconds).max(initial=0) > limits.YEARS_FROM_1970 * 366 * DAY:
        raise ValueError(f"some times lie more than {limits.YEARS_FROM_1970:,} years from 1970")
    if values.dtype.kind == "f" and values.dtype.itemsize == 4:
        seconds = _as_meant(seconds, float(np.spacing(np.abs(values).max(initial=0))) * length)
    return np.rint(seconds / 60).astype(np.int64) * 60 - zone


def _as_meant(seconds: np.ndarray, precision: float) -> np.ndarray:
    """Round times that were stored in single precision to the roundest step within their `precision`."""
    if precision < 30:
        return seconds
    if precision >= HOUR / 2 and (np.diff(seconds, axis=0) == 0).all(axis=tuple(range(1, seconds.ndim))).any():
        raise ValueError(
            f"single precision tells its times apart only to {precision / HOUR:.2g} hours. Write the axis anew in "
            "double precision, as with 'cdo settaxis'"
        )
    for step in (step for step in _ROUND_STEPS if step > 2 * precision):
        rounded = np.rint(seconds / step) * step
        if np.abs(rounded - seconds).max() <= precision:
            return rounded
    return seconds


def share_dates(calendar: str, other: str) -> bool:
    """Tell whether a date means the same real day in both calendars, which it does not in `360_day`."""
    return {calendar, other} <= _WITH_REAL_DATES


def on_same_dates(days: np.ndarray, calendar: str, other: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the days with the same dates in the `other` calendar, and a mask of the dates that exist in it."""
    dates = stamps(days, calendar)
    every = within([(f"{dates.min() // 10000:04d}", f"{dates.max() // 10000:04d}")], other)
    known = stamps(every, other)
    return every[np.searchsorted(known, dates).clip(max=len(every) - 1)], among(dates, known)


def stamps(days: np.ndarray, calendar: str) -> np.ndarray:
    """Each day as the number YYYYMMDD."""
    dates = (date for piece in cut(days, _DATES_AT_ONCE) for date in cftime.num2date(piece, DAY_UNITS, calendar))
    return np.fromiter((date.year * 10000 + date.month * 100 + date.day for date in dates), np.int64)


def spell(day: int, calendar: str) -> str:
    return cftime.num2date(day, DAY_UNITS, calendar).strftime("%Y-%m-%d")


def within(period: periods.Period, calendar: str) -> np.ndarray:
    """All days of a period, rising."""
    found, end = [], -np.inf
    for first, last in sorted(periods.bounds(period)):
        new_years = [cftime.datetime(year, 1, 1, calendar=calendar) for year in (first // 10000, last // 10000 + 1)]
        start, stop = cftime.date2num(new_years, DAY_UNITS, calendar)
        early = (stamps(np.arange(start, min(start + 366, stop)), calendar) < first).sum()
        late = (stamps(np.arange(max(start, stop - 366), stop), calendar) > last).sum()
        found.append(np.arange(max(start + early, end), stop - late, dtype=np.int64))
        end = max(end, stop - late)
    return np.concatenate(found)


def in_months(days: np.ndarray, months: list[int], calendar: str) -> np.ndarray:
    return days if len(set(months)) == 12 else days[np.isin(stamps(days, calendar) // 100 % 100, months)]


def among(wanted: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """Do as `np.isin` does for a sorted array, by bisection, which is quick for long records."""
    return np.searchsorted(rising, wanted, "right") > np.searchsorted(rising, wanted)


def nearest(days: np.ndarray, date: str, calendar: str) -> int:
    """Return the index of the first of the sorted `days` on or after `date`, or else of the last day."""
    return min(len(days) - 1, int(np.searchsorted(stamps(days, calendar), periods.bounds([(date, date)])[0][0])))
