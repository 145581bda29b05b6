"""Dates as people write them in a table. A spelling is matched whole, since loose parsers guess."""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcml.data.days import DAY, HOUR
from hpcml.data.tables import numerals
from hpcml.errors import InputError
from hpcml.experiment.periods import Period

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(_MONTHS, start=1) for length in (3, 4, 9)}
_CLOCK = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?)?\s*(?P<half>am|pm)?"
    r"\s*(?P<zone>z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<offset_hour>\d\d?)(?::?(?P<offset_minute>\d\d))?)?"
)
_SPELLINGS = [
    re.compile(rf"{date}(?:{separator}{_CLOCK})?")
    for date, separator in [
        (r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)", r"[t_,\s]+"),
        (r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)", r"(?:[t_\s]+|(?=(?:\d\d)+z?$))"),
        (r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)", r"[,\s]+"),
        (r"(?P<day>\d\d?)[-.\s]*(?P<name>[a-z]+)[-.,\s]*(?P<year>\d{4})", r"[,\s]+"),
        (r"(?P<day>\d\d?)-(?P<name>[a-z]+)-(?P<year>\d\d)", r"[,:\s]+"),
        (r"(?P<name>[a-z]+)[.\s]+(?P<day>\d\d?)[,\s]+(?P<year>\d{4})", r"[,\s]+"),
    ]
]
_SPREADSHEET_NUMBER = r"\d{5}([.,]\d+)?|[12][.,]\d+[eE]\+\d+"  # days since 1900, or 201407281350 cut short
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m|z|utc)?(?:[-+]\d\d:?\d\d)?|\d\d?\s*[ap]m"
_CLOCK_DIGITS = r"(?i)^(\d{1,4})(?:\.0)?\s*(?:z|utc)?$"
_DATE_AND_DIGITS = r"^(\S*\d\s+)(\d{1,4})$"
_NO_CLOCK = (*numerals.MISSING, "-9", "-99", "-999", "-9999", "9999", "99:99")
_FEWEST_HOURS = 4  # with this many different numbers, all up to 24, a column holds hours and not minutes

Fields = dict[str, str]


class TableTimes(NamedTuple):
    date: pd.Series  # as written, in seconds since 1970
    clock: pd.Series  # in seconds since that date's midnight
    zone: pd.Series  # in hours ahead of UTC; NaN where a cell states none
    has_clock: pd.Series  # false for a bare date

    def in_utc(self, utc_offset: float = 0) -> pd.Series:
        """In seconds since 1970. `utc_offset` holds for times that state no zone. A bare date stays as it is."""
        shift = self.clock - (self.zone.fillna(utc_offset) * HOUR).round()
        return (self.date + shift * self.has_clock).astype(np.int64)


def parse(text: pd.Series, time_format: str | None, where: str, period: Period | None = None) -> TableTimes:
    """Read a column of text that is indexed by line. Years of two digits are placed around `period`."""
    cells = text.drop_duplicates()
    padded = _with_leading_zeros(cells)
    found = _by_format(padded, time_format) if time_format else _by_spelling(padded, where)
    if (is_short := found.is_short & found.year.notna()).any():
        found.loc[is_short, "year"] = _in_full(found.year[is_short] % 100, period, where)
    found["date"] = _midnights(found)
    if found.date.isna().any():
        line, cell = numerals.first(cells, found.date.isna())
        if re.fullmatch(_SPREADSHEET_NUMBER, cell):
            raise InputError(
                f"{where}, line {line}: '{cell}' is no date, but what a spreadsheet makes of one. Format the "
                "column as dates, or as text, before saving it."
            )
        raise InputError(
            f"{where}, line {line}: '{cell}' is no date that can be read safely. Correct or remove the "
            'line, or give the spelling, as in target.time_format = "%d.%m.%y %H:%M".'
        )
    # Programs add a midnight to bare dates, with or without its zone.
    is_daily = (found.seconds == 0).all() or (found.seconds == DAY).all()
    rows = found.iloc[pd.Index(cells).get_indexer(text)].set_axis(text.index)
    return TableTimes(rows.date.astype(np.int64), rows.seconds, rows.zone, rows.has_clock & (not is_daily))


def are_clocks(text: pd.Series) -> bool:
    cells = text.drop_duplicates()
    return bool((cells.str.fullmatch(_TIME_OF_DAY) | cells.str.match(_CLOCK_DIGITS)).any())


def with_clocks(days: TableTimes, text: pd.Series, name: str, where: str) -> TableTimes:
    """Add to bare dates the times of another column, such as 14:45, 1445, or 905 and 30 without their zeros."""
    text = text.mask(text.str.casefold().isin(_NO_CLOCK), "")
    cells = text.drop_duplicates()
    digits = cells.str.extract(_CLOCK_DIGITS)[0].dropna()
    is_hours = (digits.str.len() <= 2).all() and (digits.astype(int) <= 24).all()
    is_named_hour = re.search(r"(?i)(hour|hr|hh|stunde|hora)s?(?![a-z]*m)", name)
    if is_hours and digits.astype(int).any() and not is_named_hour and len(digits) < _FEWEST_HOURS:
        line, cell = numerals.first(digits, digits.astype(int) > 0)
        raise InputError(
            f"{where}, line {line}: '{cell}' may be an hour, or minutes after midnight. Write times as 14:45."
        )
    width = 2 if is_hours else 4
    clocks = cells.str.replace(r"^(\d+)(?:\.0)?(?![\d:]|\s*[aApP])", lambda match: match[1].zfill(width), regex=True)
    spelled = ("2000-01-01 " + clocks).str.strip()
    if (unreadable := spelled.map(lambda cell: _parts(_fields(cell), True) is None)).any():
        line, cell = numerals.first(cells, unreadable)
        raise InputError(f"{where}, line {line}: '{cell}' is no time of day. Write it as 14:45, or leave it empty.")
    times = parse(text.map(spelled.set_axis(cells)), None, where)
    # GIS software stamps any bare date with +00.
    return times._replace(date=days.date, zone=times.zone.fillna(days.zone.where(days.zone != 0)))


def _midnights(found: pd.DataFrame) -> pd.Series:
    """Return each date's midnight in seconds since 1970, or NaN for a day that its month lacks."""
    months = (12 * (found.year - 1970) + found.month - 1).fillna(0).to_numpy(int)
    first, following = ((months + n).astype("datetime64[M]").astype("datetime64[D]").astype(int) for n in (0, 1))
    return ((first + found.day - 1) * DAY).where((found.day <= following - first) & (found.year > 0))


def _with_leading_zeros(cells: pd.Series) -> pd.Series:
    """Restore lost zeros in times: in a column that has 1445, 130 means 01:30 and 15 means 00:15."""
    parts = cells.str.extract(_DATE_AND_DIGITS)
    return (parts[0] + parts[1].str.zfill(4)).fillna(cells) if (parts[1].str.len() > 2).any() else cells


def _by_format(cells: pd.Series, time_format: str) -> pd.DataFrame:
    try:
        utc = pd.to_datetime(cells, format=time_format, errors="coerce", utc=True).dt.tz_localize(None)
        local, has_zone = utc, re.search("%[zZ]", time_format)
        if has_zone:
            ahead = pd.to_datetime(cells, format=time_format[: has_zone.start()], exact=False, errors="coerce")
            local = ahead.where((ahead - utc).abs() < pd.Timedelta(days=1), utc)
    except (ValueError, re.error) as error:
        raise InputError(f"target.time_format: {error}") from None
    found = pd.DataFrame({"year": local.dt.year, "month": local.dt.month, "day": local.dt.day}, dtype=float)
    return found.assign(
        seconds=(local - local.dt.normalize()).dt.total_seconds(),
        zone=(local - utc).dt.total_seconds() / HOUR if has_zone else np.nan,
        has_clock=bool(re.search("%[HIX]", time_format)),
        is_short="%y" in time_format,
    )


def _by_spelling(cells: pd.Series, where: str) -> pd.DataFrame:
    fields = {cell: _fields(cell) for cell in cells}
    day_first = _is_day_first(fields, cells, where)
    rows = [_parts(fields[cell], day_first) or (np.nan,) * 5 for cell in cells]
    found = pd.DataFrame(rows, cells.index, ["year", "month", "day", "seconds", "zone"], dtype=float)
    found["has_clock"] = ["hour" in fields[cell] for cell in cells]
    found["is_short"] = [len(fields[cell].get("year", "")) == 2 for cell in cells]
    if found.is_short.any():
        _check_year_is_last(fields, cells, found, where)
    return found


def _fields(cell: str) -> Fields:
    cell = re.sub(r"^(\d+)\.0$", r"\1", cell.lower())  # a column of integers with a gap is saved as floats
    match = next(filter(None, (spelling.fullmatch(cell) for spelling in _SPELLINGS)), None)
    return {name: value for name, value in match.groupdict().items() if value} if match else {}


def _is_day_first(fields: dict[str, Fields], text: pd.Series, where: str) -> bool:
    """Tell whether the day precedes the month, from the dates that can be read only one way. Dots mean that it does."""
    pairs = {cell: (int(found["first"]), int(found["middle"])) for cell, found in fields.items() if "first" in found}
    day_first = any(first > 12 or fields[cell]["mark"] == "." for cell, (first, _) in pairs.items())
    month_first = any(middle > 12 for _, middle in pairs.values())
    for cell, (first, middle) in pairs.items():
        if day_first == month_first and first != middle:
            year = "%y" if len(fields[cell]["year"]) == 2 else "%Y"
            raise InputError(
                f"{where}, line {(text == cell).idxmax()}: '{cell}' may give the day or the month first. Say which, "
                f"with {_either_format(fields[cell], ('%d', '%m', year), ('%m', '%d', year))}."
            )
    return day_first


def _check_year_is_last(fields: dict[str, Fields], cells: pd.Series, found: pd.DataFrame, where: str) -> None:
    """Refuse dates such as 28.07.14, which may be 14 July 2028, unless other dates or their sequence settle it."""
    short = {cell: parts for cell, parts in fields.items() if "first" in parts and len(parts["year"]) == 2}
    is_shown = any(
        len(parts["first"]) == 1 or int(parts["middle"]) > 12 or not 1 <= int(parts["year"]) <= 31
        for parts in short.values()
    )
    steps = found[["year", "month", "day"]].drop_duplicates().diff().abs()
    next_days = (steps == [0, 0, 1]).all(axis=1).sum()
    if short and not is_shown and next_days < max(2, len(steps) / 2):
        cell, parts = next(iter(short.items()))
        raise InputError(
            f"{where}, line {(cells == cell).idxmax()}: '{cell}' may give the year first or last. Say which, "
            f"with {_either_format(parts, ('%d', '%m', '%y'), ('%y', '%m', '%d'))}."
        )


def _either_format(fields: Fields, *orders: tuple[str, ...]) -> str:
    parts = {"hour": " %I" if "half" in fields else " %H", "minute": ":%M", "second": ":%S", "half": " %p"}
    clock = "".join(code for part, code in parts.items() if part in fields)
    return "target.time_format = " + " or ".join(f'"{fields["mark"].join(order)}{clock}"' for order in orders)


def _in_full(years: pd.Series, period: Period | None, where: str) -> pd.Series:
    """Expand two-digit years into the hundred years up to now, shifted as far as needed to hold the period."""
    last = datetime.now().year
    if period:
        begin, end = min(int(pair[0][:4]) for pair in period), max(int(pair[1][:4]) for pair in period)
        last = min(max(last, end), begin + 99)
    full = last - (last - years) % 100
    # Without a period, a record that has both ends of the hundred years may well run on from one to the other.
    is_open = full + 100 <= end if period else (full == last) & (full == last - 99).any()
    if is_open.any():
        line, year = is_open.idxmax(), int(full[is_open].iloc[0])
        raise InputError(
            f"{where}, line {line}: the year {year % 100:02d} may be {year} or {year + (100 if period else -100)}. "
            "Write the years with four digits."
        )
    return full


def _parts(fields: Fields, day_first: bool) -> tuple[float, ...] | None:
    """The year, month and day, the seconds since midnight, and the zone."""

    def number(name: str) -> int:
        return int(float(fields[name])) if name in fields else 0

    day, month = number("day"), number("month") or _MONTH_NUMBERS.get(fields.get("name", ""), 0)
    if "first" in fields:
        day, month = (number("first"), number("middle")) if day_first else (number("middle"), number("first"))
    if number("hour") > (12 if "half" in fields else 24) or number("minute") > 59 or number("offset_hour") > 14:
        return None
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    hour = number("hour") % 12 + 12 * (fields["half"] == "pm") if "half" in fields else number("hour")
    ahead = (number("offset_hour") + number("offset_minute") / 60) * (-1 if fields.get("sign") == "-" else 1)
    zone = ahead if "zone" in fields or "sign" in fields else np.nan
    return number("year"), month, day, HOUR * hour + 60 * number("minute") + number("second"), zone
