"""A CSV catalogue of events: dating and placing its rows, and testing them against conditions."""

from pathlib import Path

import numpy as np

from hpcml.data.days import DAY, HOUR
from hpcml.data.tables import dates, numerals
from hpcml.data.tables.table import Table, find_header, folded, key, read_text
from hpcml.errors import InputError, unknown
from hpcml.experiment.conditions import Condition
from hpcml.experiment.periods import Period

_UNRATED = -9  # among ratings from 0 to 9, as those of the Storm Prediction Center. It is no low rating.


class Catalogue:
    """A table with a row for each event. Years of two digits are placed in the century that fits `period`."""

    def __init__(self, path: Path, time_column: str, period: Period | None = None) -> None:
        self.path, self._period = path, period
        text = read_text(path)
        header = find_header(text, lambda cells: next((cell for cell in cells if key(cell) == key(time_column)), None))
        if header.key is None:
            raise InputError(f"{path}: {unknown('column', time_column, header.cells)}")
        self._table = Table.parse(path, text, header)
        self._table.check_widths(self._table.cells.index)

    def days(
        self, columns: list[str], time_format: str | None, day_start: int, utc_offset: float | None = None
    ) -> np.ndarray:
        return self.seconds(columns, time_format, day_start, utc_offset) // DAY

    def seconds(
        self,
        columns: list[str],
        time_format: str | None,
        day_start: int,
        utc_offset: float | None,
        needs_clock: bool = False,
    ) -> np.ndarray:
        """The time of each row, or the middle of its start and end. `day_start` moves times, not bare dates."""
        start, end = self._start_and_end(columns, time_format)
        first, last = start.in_utc(utc_offset or 0), end.in_utc(utc_offset or 0)
        backwards = last < first.where(end.has_clock, start.date)
        if backwards.any():
            raise InputError(f"{self.path}, line {backwards.idxmax()}: the event ends before it starts.")
        middle = first + (last - first).clip(lower=0) // 2
        is_bare = ~(start.has_clock | end.has_clock)
        if needs_clock and is_bare.any():
            raise InputError(f"{self.path}, line {is_bare.idxmax()}: a label shorter than a day needs the time of day.")
        if utc_offset and is_bare.any() and abs(day_start + utc_offset) >= 1:
            raise InputError(
                f"{self.path}, line {is_bare.idxmax()}: a date without a time is a local day. To give the predictors "
                f"the same hours, set predictors.day_start = {-round(utc_offset)}."
            )
        return (middle - day_start * HOUR * ~is_bare).to_numpy(np.int64)

    def positions(self, latitude: str, longitude: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's latitude and longitude in degrees north and east, with NaN for an empty cell."""
        advice = "target.position names the latitude, then the longitude."
        lat, lon = (
            numerals.degrees(self._table.column(name), self.path, name, axis, advice)
            for name, axis in ((latitude, "latitude"), (longitude, "longitude"))
        )
        return lat, lon

    def meets(self, conditions: list[Condition]) -> np.ndarray:
        """For each row: 1 if it meets all conditions, 0 if it fails one, and NaN if an empty cell leaves it open."""
        fails, is_open = np.zeros((2, len(self._table.cells)), dtype=bool)
        for condition in conditions:
            text = self._table.column(condition.name)
            if isinstance(condition.value, str):
                if not condition.value.isascii() and text.str.contains("\ufffd").any():
                    raise InputError(f"{self.path}: '{condition.name}' is not UTF-8 text. Save the file as UTF-8.")
                holds = condition.holds(text.map(folded), folded(condition.value))
                missing = (text == "") & bool(condition.value)
            else:
                written = self._table.numbers(text, condition.name)
                # A condition that names a mark, as "size != -99" does, is about the mark.
                numbers = numerals.without_marks(written).mask(written == condition.value, written)
                holds, missing = condition.holds(numbers, condition.value), numbers.isna()
                if condition.value != _UNRATED and numbers.dropna().isin([_UNRATED, *range(10)]).all():
                    missing |= holds & (numbers == _UNRATED)
            fails |= (~holds & ~missing).to_numpy()
            is_open |= missing.to_numpy()
        return np.where(fails, 0, np.where(is_open, np.nan, 1))

    def _start_and_end(self, columns: list[str], time_format: str | None) -> tuple[dates.TableTimes, dates.TableTimes]:
        first, last = self._table.column(columns[0]), self._table.column(columns[-1])
        start = dates.parse(first, time_format, f"{self.path}, '{columns[0]}'", self._period)
        if len(columns) == 1:
            return start, start
        where = f"{self.path}, '{columns[1]}'"
        if not dates.are_clocks(last):
            return start, dates.parse(last.mask(last == "", first), time_format, where, self._period)
        if start.has_clock.any():
            raise InputError(
                f"{self.path}: both '{columns[0]}' and '{columns[1]}' hold times of day. Name '{columns[0]}' alone."
            )
        joined = dates.with_clocks(start, last, columns[1], where)
        return joined, joined
