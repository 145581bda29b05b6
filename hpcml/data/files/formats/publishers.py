"""The units and quality flags of GHCN-Daily, ECA&D, GSOD and German Weather Service tables, from their manuals."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd

from hpcml.data.tables.table import Header, Table

_GHCN_COLUMNS = ["ID", "DATE", "ELEMENT", "DATA_VALUE", "M_FLAG", "Q_FLAG", "S_FLAG", "OBS_TIME"]
_GHCN_ID = "[A-Z]{2}[A-Z0-9-]{9}"
_GHCN_UNITS = {
    "0.1 mm": "PRCP EVAP WESD WESF",
    "mm": "SNOW SNWD",
    "0.1 degC": "TMAX TMIN TAVG TOBS",
    "0.1 m s-1": "AWND WSF1 WSF2 WSF5 WSFG",
}
_GSOD_UNITS = {
    "degF": "TEMP DEWP MAX MIN",
    "hPa": "SLP STP",
    "knot": "WDSP MXSPD GUST",
    "mile": "VISIB",
    "inch": "PRCP SNDP",
}
_DWD_UNITS = {
    "mm": "RSK RS R1",
    "degC": "TMK TXK TNK TGK TT_TU",
    "hPa": "PM VPM",
    "m s-1": "FX FM",
    "%": "UPM RF_TU",
    "cm": "SHK_TAG",
}


class Publisher:
    """The rules for a table of unknown origin, which may still have the quality flags of GHCN-Daily."""

    def __init__(self, table: Table, units: dict[str, str] | None = None) -> None:
        self.table = table
        self._units = {name: unit for unit, names in (units or {}).items() for name in names.split()}

    def attributes(self, name: str) -> dict[str, str]:
        return {"units": self._units[name]} if name in self._units else {}

    def screened(self, name: str, values: np.ndarray) -> np.ndarray:
        """Set to NaN the values that the publisher marks as missing or as having failed its checks."""
        failed = self._flags(f"{name}_ATTRIBUTES", "[A-Z]?,[A-Z],.*")
        # Elsewhere a letter in a column of this name may well mean "valid".
        if {"DATA_VALUE", "M_FLAG", "S_FLAG"} & set(self.table.header):
            failed = failed | self._flags("Q_FLAG", "[A-Z]")
        return np.where(failed, np.nan, values)

    def _flags(self, header: str, pattern: str) -> np.ndarray:
        if header not in self.table.header:
            return np.zeros(len(self.table.cells), bool)
        text = self.table.column(header)
        return text.isin([cell for cell in text.unique() if re.fullmatch(pattern, cell)]).to_numpy()


class _Ecad(Publisher):
    """The lines above the header describe each column, and name the station of a blended series."""

    def __init__(self, table: Table, top: str) -> None:
        super().__init__(table)
        self._units = dict(re.findall(r"(?m)^\W*\d+- ?\d+ +(\w+) *:.* in (.*?)[\s,;]*$", html.unescape(top)))
        if "STAID" not in table.header and (station := re.search(r"\(STAID: *(\d+)\)", top)):
            table.cells[len(table.header)] = station[1]
            table.header.append("STAID")

    def screened(self, name: str, values: np.ndarray) -> np.ndarray:
        return np.where(self._flags(f"Q_{name}", "[19]"), np.nan, values)  # suspect or missing


class _Gsod(Publisher):
    def screened(self, name: str, values: np.ndarray) -> np.ndarray:
        if name == "PRCP":  # under these flags, 0.00 stands for no complete report
            return np.where((values == 99.99) | self._flags("PRCP_ATTRIBUTES", "[HI]"), np.nan, values)
        values = np.where(np.isin(values, [9999.9] if name == "SLP" else [999.9, 9999.9]), np.nan, values)
        return np.where(values < 100, values + 1000, values) if name == "STP" else values  # it is cut to 5 characters


class _Dwd(Publisher):
    def attributes(self, name: str) -> dict[str, str]:
        found = super().attributes(name)
        return found | {"standard_name": "precipitation_amount"} if found.get("units") == "mm" else found


def of(table: Table, top: str) -> Publisher:
    """Recognise a table's publisher from its header and from `top`, the beginning of the file's text."""
    headers = set(table.header)
    if "FRSHTT" in headers:
        return _Gsod(table, _GSOD_UNITS)
    if "MESS_DATUM" in headers:
        return _Dwd(table, _DWD_UNITS)
    if headers & {"STAID", "SOUID"}:
        return _Ecad(table, top)
    # The archive's files pad their whole numbers. An order from Climate Data Online has other units, and no padding.
    is_archived = {"ELEMENT", "DATA_VALUE"} <= headers or re.search(rf'(?m)^"{_GHCN_ID}",.*" +-?\d+"', top)
    return Publisher(table, _GHCN_UNITS if is_archived else None)


def ghcn_series(path: Path, text: str) -> Table | None:
    """Parse GHCN-Daily's headerless files, with a row per day and element or (.dly) per month and element."""
    if re.match(rf"{_GHCN_ID},\d{{8}},\w{{4}},", text):
        return Table.parse(path, text, Header(_GHCN_COLUMNS, ",", 0, 1))
    if not re.match(rf"{_GHCN_ID}\d{{6}}\w{{4}}[ \d-]{{5}}", text):
        return None
    rows = [
        (number, line[:11], f"{line[11:17]}{day:02d}", line[17:21], value, line[at + 6 : at + 7].strip())
        for number, line in enumerate(text.split("\n"), start=1)
        for day, at in enumerate(range(21, 269, 8), start=1)
        if (value := line[at : at + 5].strip()) not in ("", "-9999")
    ]
    return _as_table(path, [*_GHCN_COLUMNS[:4], "Q_FLAG"], rows)


def ghcn_stations(path: Path, text: str) -> Table | None:
    """The list of stations, in fixed columns or with commas. It has no header either."""
    pattern = re.compile(rf"({_GHCN_ID})[ ,]+([-\d.]+)[ ,]+([-\d.]+)[ ,]+[-\d.]+[ ,].{{2}}[ ,]([^,]{{0,30}})")
    if not pattern.match(text):
        return None
    matches = ((number, pattern.match(line)) for number, line in enumerate(text.split("\n"), start=1))
    rows = [(number, *map(str.strip, match.groups())) for number, match in matches if match]
    return _as_table(path, ["id", "lat", "lon", "name"], rows)


def _as_table(path: Path, header: list[str], rows: list[tuple]) -> Table:
    """Build a table from rows whose first entry is their line number."""
    return Table(path, header, pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows]))
