"""Station series in a table of text, with a row for each station and time or with a column for each station."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data import limits
from hpcml.data.days import DAY, HOUR
from hpcml.data.files.formats import columns, publishers, series, station_lists
from hpcml.data.tables import dates, numerals
from hpcml.data.tables.table import Table, find_header, read_text, with_role
from hpcml.errors import InputError

_ROLES = station_lists.ROLES | {
    "date": (
        *("date", "time", "datetime", "timestamp", "yyyymmdd", "yyyymmddhh", "validtime", "datum", "fecha"),
        "messdatum",
    ),
    "year": ("year", "yyyy", "yr", "yy", "jahr"),
    "month": ("month", "mm", "mo", "monat"),
    "day": ("day", "dd", "dy", "tag"),
    "clock": ("time", "hour", "hhmm", "hh", "uhrzeit", "stunde", "hr"),
    "minute": ("minute", "minutes", "min", "mi", "mn"),
    "element": ("element", "datatype", "variable", "parameter"),
    "value": ("datavalue", "value"),
    "units": ("units", "unit"),
}
_CALENDAR = ("year", "month", "day")
_TOP = 2**16  # characters that may tell the publisher and the units
_TIME = {"standard_name": "time", "units": "seconds since 1970-01-01"}
_LAYOUTS = (
    "A table of stations has the columns date, station and one for each variable, as in 'pr [mm]'; or date and one "
    "for each station. Give lat and lon in it, or with each station in a stations.csv beside it."
)

Readers = dict[str, Callable[[], xr.Variable]]


def has_series(path: Path) -> bool:
    """Tell a table of dated values from the descriptions and station lists that an archive also holds."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        top = file.read(_TOP)
    return path.suffix == ".dly" or ("\0" not in top and find_header(top, _date_column).key is not None)


def read(path: Path) -> xr.Dataset:
    text = read_text(path, limits.TABLE_BYTES)
    if not (table := publishers.ghcn_series(path, text)):
        if (header := find_header(text, _date_column)).key is None:
            if station_lists.is_list(path):
                return xr.Dataset()
            raise InputError(f"{path} has no column 'date'. {_LAYOUTS}")
        table = Table.parse(path, text, header)
    table.check_widths(table.cells.index)
    values = columns.Columns(table, text[:_TOP])
    if station_lists.has_positions(table):
        stations = station_lists.of_rows(table)
        return _from_rows(table, values, stations.station_id, stations)
    if not (lists := station_lists.beside(path)):
        raise InputError(f"{path} gives no positions. {_LAYOUTS}")
    return _with_list(table, values, station_lists.load(lists[0]))


def _with_list(table: Table, values: columns.Columns, listed: station_lists.StationList) -> xr.Dataset:
    """Read a table whose positions are in a separate list. It names its stations in a column or in its header."""
    labels = {header: table.column(header) for header in station_lists.row_labels(table)}
    found = {header: listed.find(text.unique().tolist(), header) for header, text in labels.items()}
    best = max(labels, key=lambda header: len(found[header]) / labels[header].nunique(), default="")
    is_long = best and len(found[best]) == labels[best].nunique() < len(table.cells)
    stems = {header: columns.name_and_units(header)[0] for header in _other_columns(table)}
    named = {} if is_long else listed.find([*stems, *stems.values()])
    by_header = {header: lines for header, stem in stems.items() if (lines := named.get(header) or named.get(stem))}
    if by_header or not best:
        return _from_columns(table, values, listed, by_header)
    if (is_unlisted := ~labels[best].isin(list(found[best]))).any():
        line, cell = numerals.first(labels[best], is_unlisted)
        raise InputError(f"{table.path}, line {line}: '{cell}' is no station in {listed.path}. Add it there.")
    stations, ids = listed.stations(found[best])
    return _from_rows(table, values, labels[best].map(ids), stations)


def _from_rows(table: Table, values: columns.Columns, ids: pd.Series, stations: pd.DataFrame) -> xr.Dataset:
    """Read a table with a row per station and time: a column for each variable, or a name and a value column."""
    number = pd.Index(stations.station_id.unique()).get_indexer(ids)
    element, value = (_named(table, role) for role in ("element", "value"))
    elements = table.column(element) if element and value else pd.Series("", table.cells.index)
    readers: Readers = {}
    for header in _other_columns(table):
        if elements.nunique() > 1 and _describes_element(header):
            continue
        name, stated = columns.name_and_units(header)
        readers[name] = partial(_twice, table, name) if name in readers else partial(values.read, name, header, stated)
    for name in filter(None, elements.unique()):
        readers[name] = partial(_element, table, values, name, elements)
    time = xr.Variable("row", _seconds(table, number * elements.nunique() + pd.factorize(elements)[0]), _TIME)
    return series.pivoted(table.path, readers, time, number, station_lists.coordinates(table.path, stations))


def _describes_element(header: str) -> bool:
    return _has_role(header, *_ROLES) or bool(re.search("(?i)flag|obs_?time|attributes", header))


def _element(table: Table, values: columns.Columns, name: str, elements: pd.Series) -> xr.Variable:
    rows, header = elements == name, _named(table, "units")
    stated = [unit for unit in table.column(header)[rows].unique() if unit] if header else []
    if len(stated) > 1:
        raise InputError(f"{table.path}: '{name}' is in both '{stated[0]}' and '{stated[1]}'. Convert one of them.")
    value = _named(table, "value")
    return values.read(name, value, stated[0] if stated else columns.name_and_units(value)[1], rows)


def _twice(table: Table, name: str) -> xr.Variable:
    raise InputError(f"{table.path}: two columns are named '{name}', since brackets hold units. Rename one.")


def _from_columns(
    table: Table, values: columns.Columns, listed: station_lists.StationList, lines: dict[str, list[int]]
) -> xr.Dataset:
    """Read a table with a column for each station. The variable takes the file's name."""
    name = table.path.name.removesuffix(".gz").rpartition(".")[0]
    # A column of numbers may be a station that the list lacks, and must not be dropped in silence.
    others = [
        header
        for header in _other_columns(table)
        if header not in lines and not _has_role(header, *_CALENDAR, "clock", "minute")
    ]
    unlisted = [header for header in others if _has_numbers(table.column(header))]
    unlisted += ["" for at, header in enumerate(table.header) if at and not header and _has_numbers(table.cells[at])]
    refusal = f"{table.path}: '{[*unlisted, *others, ''][0]}' is no station in {listed.path}. {_LAYOUTS}"
    if not lines:
        raise InputError(refusal)

    def read_all() -> xr.Variable:
        if unlisted:
            raise InputError(refusal)
        stated = {header: columns.name_and_units(header)[1] for header in lines}
        stated |= dict.fromkeys(listed.find(list(lines)), "")  # these brackets are part of a station's name
        return columns.joined(table.path, {header: values.read(name, header, stated[header]) for header in lines})

    (stations, ids), seconds = listed.stations(lines), _seconds(table, np.zeros(len(table.cells)))
    number = pd.Index(stations.station_id.unique()).get_indexer(list(ids.values()))
    time = xr.Variable("row", np.tile(seconds, len(lines)), _TIME)
    coordinates = station_lists.coordinates(table.path, stations)
    return series.pivoted(table.path, {name: read_all}, time, np.repeat(number, len(seconds)), coordinates)


def _has_numbers(text: pd.Series) -> bool:
    return text[~text.str.casefold().isin(numerals.MISSING)].str.match(r"\W?\d").mean() >= 0.5


def _seconds(table: Table, series_of_row: np.ndarray) -> np.ndarray:
    """Return each row's seconds since 1970 in UTC. A series with one reading a day keeps its written dates."""
    try:
        times = _with_minutes(table, _times(table, series_of_row), series_of_row)
    except InputError as refusal:  # in place of a setting that only catalogues have
        advice = "Write dates as 2014-07-28."
        raise InputError(re.sub(r"(?<=\. )[^.']*target\.time.*", advice, str(refusal))) from None
    seconds, written = times.in_utc().to_numpy(), times.date.to_numpy()
    if len(np.unique(seconds - written)) == 1 and 0 <= seconds[0] - written[0] < DAY:
        return seconds
    readings = pd.DataFrame({"series": series_of_row, "date": written, "time": seconds}).drop_duplicates()
    return seconds if readings.duplicated(["series", "date"]).any() else written


def _with_minutes(table: Table, times: dates.TableTimes, series_of_row: np.ndarray) -> dates.TableTimes:
    """Add a column of minutes if whole hours repeat without it. Otherwise it may hold sunshine, or a minimum."""
    if not (header := _named(table, "minute")) or (times.clock % HOUR).any():
        return times
    minutes = pd.to_numeric(table.column(header), errors="coerce")
    repeats = pd.DataFrame({"series": series_of_row, "time": times.in_utc().to_numpy()}).duplicated().any()
    is_clock = repeats and times.has_clock.all() and minutes.isin(range(60)).all()
    return times._replace(clock=times.clock + 60 * minutes) if is_clock else times


def _times(table: Table, series_of_row: np.ndarray) -> dates.TableTimes:
    header = _date_column(table.header) or ""
    text, time_format = table.column(header), None
    if _has_role(header, "year"):
        year, month, day = (table.column(_named(table, role)).str.removesuffix(".0") for role in _CALENDAR)
        if year.str.fullmatch(r"\d\d?").all():
            year, time_format = year.str.zfill(2), "%y-%m-%d"
        text = year + "-" + month + "-" + day
    times = dates.parse(text, time_format, f"{table.path}, '{header}'")
    clock = next((name for name in with_role(table.header, _ROLES, "clock") if name != header), None)
    if not clock or times.has_clock.any():
        return times
    is_daily = not pd.DataFrame({"series": series_of_row, "date": times.date.to_numpy()}).duplicated().any()
    where, text = f"{table.path}, '{clock}'", table.column(clock)
    try:
        return (
            dates.with_clocks(times, text, clock, where) if dates.are_clocks(text) else dates.parse(text, None, where)
        )
    except InputError:
        if is_daily:  # the dates are enough
            return times
        raise


def _date_column(headers: list[str]) -> str | None:
    """Return the header of the date's column, or of the year's if the date takes three columns."""
    if len(headers) < 2:
        return None
    years, *rest = (with_role(headers, _ROLES, role) for role in _CALENDAR)
    found = with_role(headers, _ROLES, "date")
    is_split = years and all(rest) and all(_has_role(header, "clock") for header in found)
    return years[0] if is_split else next(iter(found), None)


def _named(table: Table, role: str) -> str:
    return next(iter(with_role(table.header, _ROLES, role)), "")


def _has_role(header: str, *roles: str) -> bool:
    return any(with_role([header], _ROLES, role) for role in roles)


def _other_columns(table: Table) -> list[str]:
    return [header for header in table.header if header and not _has_role(header, "date", *station_lists.ROLES)]
