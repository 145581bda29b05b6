"""The stations of several files as one network, since few files list the same ones."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hpcml.data.files import places
from hpcml.data.files.netcdf import Layout
from hpcml.data.files.places import Places
from hpcml.data.grids.regrid import Grid
from hpcml.errors import InputError


class StationNetwork(NamedTuple):
    places: Places
    columns: dict[str, list[np.ndarray]]  # for each variable and each of its layouts, where its stations go


def unite(layouts: dict[str, list[Layout]]) -> StationNetwork | None:
    """Merge the files' stations into one network. Return None for grids, or if all files have the same stations.

    Stations are told apart by their ids, and by their positions where a file has no ids or merely numbers its rows.
    """
    every = sorted((file for group in layouts.values() for file in group), key=lambda file: -file.seconds.max())
    if not all(file.places.is_stations for file in every) or all(every[0].places.equals(file.places) for file in every):
        return None
    spellings = _spellings([file.places for file in every])
    names = [name for name in every[0].places.labels if all(name in file.places.labels for file in every)]
    known: dict[object, tuple[Layout, int]] = {}  # the latest file has the say on a position
    for layout in every:
        for row, key in enumerate(_keys(layout.places, spellings)):
            latest, latest_row = known.setdefault(key, (layout, row))
            if places.has_moved(*_position(layout.places, row) - _position(latest.places, latest_row)):
                raise InputError(f"the station '{key}' is at different places in {latest.path} and {layout.path}.")
    lat, lon = np.transpose([_position(layout.places, row) for layout, row in known.values()])
    texts = {name: np.array([layout.places.labels[name][row] for layout, row in known.values()]) for name in names}
    if spellings and (not names or names[0] == next(iter(every[0].places.labels))):
        texts[names[0] if names else "station_id"] = np.array(list(known))
    order = places.station_order(lat, lon, texts)
    numbers = dict(zip(known, np.argsort(order), strict=True))
    columns = {
        name: [np.array([numbers[key] for key in _keys(layout.places, spellings)]) for layout in group]
        for name, group in layouts.items()
    }
    labels = {name: text[order] for name, text in texts.items()}
    return StationNetwork(
        Places({"station": np.arange(len(order))}, Grid(lat[order], lon[order]), None, labels), columns
    )


def _spellings(files: list[Places]) -> dict[str, str]:
    """Map each station id to its usual spelling. The map is empty unless all files have ids."""
    listed = [_ids(stations) or [] for stations in files]
    if not all(listed):
        return {}
    positions = {
        label: _position(stations, row)
        for stations, ids in zip(files, listed, strict=True)
        for row, label in enumerate(ids)
    }
    usual = dict(
        zip(positions, places.usual_ids(list(positions), *np.transpose(list(positions.values()))), strict=True)
    )
    # Ids that one file lists side by side are different stations, however alike.
    twins = {name for ids in listed for name, count in Counter(map(usual.get, ids)).items() if count > 1}
    return {label: label if name in twins else name for label, name in usual.items()}


def _ids(stations: Places) -> list[str] | None:
    ids = list(map(str, next(iter(stations.labels.values()), ())))
    counts = [{str(start + row) for row in range(len(ids))} for start in (0, 1)]
    return ids if len(set(ids)) == len(ids) and set(ids) not in counts else None


def _position(stations: Places, row: int) -> np.ndarray:
    assert stations.grid
    return np.array([stations.grid.lat[row], stations.grid.lon[row]])


def _keys(stations: Places, spellings: dict[str, str]) -> list:
    assert stations.grid
    if spellings:
        return [spellings[label] for label in _ids(stations) or []]
    seen, keys = Counter[tuple](), []
    for position in zip(stations.grid.lat.round(3).tolist(), stations.grid.lon.round(3).tolist(), strict=True):
        seen[position] += 1  # two instruments may share a site
        keys.append((*position, seen[position]))
    return keys
