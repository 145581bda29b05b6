"""Dates as people write them in a table."""

import re
from typing import NamedTuple

import pandas as pd

from hpcml.errors import InputError

_COMPACT = r"\d{8}(\d\d){0,3}"
_YEAR_FIRST = r"\d{4}([-/.]\d{1,2}[-/.]\d{1,2}(\D.*)?|\d{4}T.*)"
_YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4})(\D.*|)"
_NAMED_MONTH = r"(?=.*[A-Za-z]{3})(?=.*\b\d{4}\b)(?=.*(?<![\d:])\d{1,2}(?![\d:])).*"


class Times(NamedTuple):
    time: pd.Series  # in UTC
    has_clock: pd.Series  # false for a bare date


def parse(text: pd.Series, time_format: str | None, where: str) -> Times:
    """Read a column of text that is indexed by line. Times are in UTC unless they state an offset."""
    if time_format:
        try:
            time = pd.to_datetime(text, format=time_format, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise InputError(f"target.time_format: {error}") from None
        has_clock = pd.Series(bool(re.search("%[HIX]", time_format)), text.index)
    else:
        spelled = _unambiguous(text, where)
        time = pd.to_datetime(spelled, format="ISO8601", errors="coerce", utc=True)
        others = time.isna() & spelled.notna()
        if others.any():
            time[others] = pd.to_datetime(spelled[others], format="mixed", errors="coerce", utc=True)
        has_clock = spelled.str.contains(r":|T\d", na=False)
    if time.isna().any():
        line = time.isna().idxmax()
        raise InputError(
            f"{where}, line {line}: '{text[line]}' is no date that can be read safely. Correct it, or give "
            'its spelling, as in target.time_format = "%d.%m.%y %H:%M".'
        )
    time = time.dt.tz_localize(None)
    # Spreadsheets add 00:00 to bare dates.
    return Times(time, has_clock & (time != time.dt.normalize()).any())


def _unambiguous(text: pd.Series, where: str) -> pd.Series:
    """The dates with the year first or a named month; missing where the spelling allows no safe reading."""
    text = text.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    compact = text.str.fullmatch(_COMPACT)
    clock = text.str[8:].str.ljust(6, "0").where(text.str.len() > 8, "")
    text = text.mask(compact, text.str[:8] + clock.where(clock == "", "T" + clock))

    parts = text.str.extract(f"^{_YEAR_LAST}$").dropna()
    if len(parts):
        first, second = parts[0].astype(int), parts[2].astype(int)
        day_first = (first > 12).any() or (parts[1] == ".").all()
        month_first = (second > 12).any()
        if day_first == month_first and (first != second).any():
            line = (first != second).idxmax()
            raise InputError(
                f"{where}, line {line}: '{text[line]}' may give the day or the month first. Say which, as in "
                'target.time_format = "%d/%m/%Y".'
            )
        month, day = (parts[2], parts[0]) if day_first else (parts[0], parts[2])
        text[parts.index] = parts[3] + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[4]
    return text.where(compact | text.str.fullmatch(_YEAR_FIRST) | text.str.fullmatch(_NAMED_MONTH))
