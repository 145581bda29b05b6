"""Which station each row of a table is at, from the row itself or from a list of stations beside the table."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data import limits
from hpcml.data.files import places
from hpcml.data.files.formats import archives, publishers
from hpcml.data.tables import numerals
from hpcml.data.tables.table import Table, find_header, folded, key, read_text, with_role
from hpcml.errors import InputError

ROLES = {
    "id": (
        *("stationid", "station", "staid", "stationsid", "id", "site", "siteid", "code"),
        *("stn", "stnid", "stationcode", "stationnumber", "stationno"),
    ),
    "name": ("name", "stationname", "location", "staname", "stationsname"),
    "lat": ("lat", "latitude", "latitud", "geobreite", "geogrbreite", "breite"),
    "lon": ("lon", "long", "longitude", "longitud", "lng", "geolaenge", "geogrlaenge", "laenge"),
}

_NAMES = ("stations.csv", "stations.txt", "ghcnd-stations.txt", "ghcnd-stations.csv", "sources.txt")


def beside(path: Path) -> list[Path]:
    """Return the list of stations that lies beside a table, if there is one."""
    dwd = re.fullmatch(r"(?:produkt_.*|Metadaten_Geographie)_(\d+)\.txt", path.name)
    names = [f"Metadaten_Geographie_{dwd[1]}.txt", *_NAMES] if dwd else _NAMES
    return [found for name in names if (found := path.with_name(name)).is_file()][:1]


def is_list(path: Path) -> bool:
    return path.name in _NAMES or path in beside(path)


def has_positions(table: Table) -> bool:
    return all(with_role(table.header, ROLES, role) for role in ("lat", "lon"))


def label_columns(table: Table) -> list[str]:
    return [*with_role(table.header, ROLES, "id"), *with_role(table.header, ROLES, "name")]


def row_labels(table: Table) -> list[str]:
    """Return the label columns of a table of values, in which `id` may count the rows and `code` be the weather."""
    labels = label_columns(table)
    sure = [header for header in labels if key(header) not in ("id", "code")]
    placing = [*sure, *(header for role in ("lat", "lon") for header in with_role(table.header, ROLES, role)[:1])]
    if not placing or sure == labels or labels[0] in sure:
        return labels
    place = table.cells.groupby([table.column(header) for header in placing]).ngroup()

    def is_label(header: str) -> bool:
        text, count = table.column(header), place.nunique()
        pairs = text.groupby(place).nunique().sum()
        if key(header) == "id":
            return not (pairs == len(text) > 2 * count)
        is_shared = bool(sure) and text.nunique() < table.column(sure[0]).nunique()
        return pairs < 1.5 * count and not is_shared

    return [header for header in labels if header in sure or is_label(header)]


def of_rows(table: Table, lines: pd.Index | None = None) -> pd.DataFrame:
    """The id, position and name that each row gives, or each of some `lines`."""

    def column(header: str) -> pd.Series:
        return table.column(header) if lines is None else table.column(header)[lines]

    found = pd.DataFrame(index=table.cells.index if lines is None else lines)
    for role, axis in (("lat", "latitude"), ("lon", "longitude")):
        header = with_role(table.header, ROLES, role)[0]
        found[role] = numerals.degrees(column(header), table.path, header, axis, "Give positions in degrees.")
    for header in with_role(table.header, ROLES, "name")[:1]:
        found["station_name"] = column(header)
    labels = row_labels(table) if lines is None else label_columns(table)
    found["station_id"] = ids = column(labels[0]) if labels else found.lat.astype(str) + " " + found.lon.astype(str)
    # A position may be given in only some of a station's rows.
    usual = found[["lat", "lon"]].groupby(ids).first()
    if (unplaced := ~ids.isin(usual.dropna().index) | ((ids == "") & found.lat.isna())).any():
        raise InputError(f"{table.path}, line {unplaced.idxmax()}: the station has no position.")
    usual = usual.loc[ids.unique()]
    spellings = places.usual_ids(usual.index.tolist(), usual.lat.to_numpy(), usual.lon.to_numpy())
    return found.assign(station_id=ids.map(dict(zip(usual.index, spellings, strict=True))))


def coordinates(path: Path, rows: pd.DataFrame) -> dict[str, xr.Variable]:
    """Return the stations' ids, positions and names, in the order in which they first appear."""
    by_id = rows.groupby("station_id", sort=False)
    moved = (by_id[["lat", "lon"]].max() - by_id[["lat", "lon"]].min()).max(axis=1)
    if (moved > places.MOST_DEGREES_MOVED).any():
        raise InputError(f"{path}: the station '{moved.idxmax()}' is at positions {moved.max():.2g} degrees apart.")
    about = {"station_id": {"cf_role": "timeseries_id"}}
    stations = by_id.first().reset_index()
    return {name: xr.Variable("station", np.array(stations[name].tolist()), about.get(name)) for name in stations}


class StationList:
    """A file of station ids and positions. Archives list thousands, so only the rows in use are checked."""

    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path, limits.TABLE_BYTES)
        header = find_header(text, lambda cells: next(iter(with_role(cells, ROLES, "lat")), None))
        self._table = table = publishers.ghcn_stations(path, text) or Table.parse(path, text, header)
        if not (has_positions(table) and label_columns(table)):
            raise InputError(f"{path} needs the columns station, lat and lon.")
        self._lines: dict[str, dict[str, dict[str, list[int]]]] = {name: {} for name in label_columns(table)}
        for name, by_key in self._lines.items():
            for line, label in table.column(name).items():
                by_key.setdefault(places.station_key(label), {}).setdefault(folded(label), []).append(line)

    def find(self, labels: list[str], header: str = "") -> dict[str, list[int]]:
        """Return the line numbers of each listed label, from the column that has most of them; `header` wins a tie."""
        columns = sorted(self._lines, key=lambda name: key(name) != key(header))
        found = [{label: lines for label in labels if (lines := self._of(label, name))} for name in columns]
        return max(found, key=len)

    def stations(self, lines: dict[str, list[int]]) -> tuple[pd.DataFrame, dict[str, str]]:
        """The rows at these lines, and the id that each label has in them."""
        wanted = pd.Index([line for group in lines.values() for line in group]).unique()
        self._table.check_widths(wanted)
        rows = of_rows(self._table, wanted)
        return rows, {label: rows.station_id[group[0]] for label, group in lines.items()}

    def _of(self, label: str, column: str) -> list[int]:
        spellings = self._lines[column].get(places.station_key(label), {}) if label else {}
        return spellings.get(folded(label)) or [line for lines in spellings.values() for line in lines]


def load(path: Path) -> StationList:
    return _loaded(path, archives.stamp(path))


@functools.lru_cache(maxsize=2)
def _loaded(path: Path, stamp: tuple[int, ...]) -> StationList:
    return StationList(path)
