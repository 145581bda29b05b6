"""Station series that come as rows, as in CF's ragged arrays, rearranged as time x station."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from hpcml.data import limits
from hpcml.data.files import places
from hpcml.errors import InputError


def unravelled(path: Path, dataset: xr.Dataset) -> xr.Dataset:
    """Rearrange CF's contiguous or indexed ragged arrays as time x station. Other datasets are returned unchanged."""
    marks = ("sample_dimension", "instance_dimension")
    link = next((v for v in dataset.variables.values() if any(mark in v.attrs for mark in marks)), None)
    if link is None:
        return dataset
    is_counted = marks[0] in link.attrs
    row, station = (link.attrs[marks[0]], link.dims[0]) if is_counted else (link.dims[0], link.attrs[marks[1]])
    rows = {str(name): v for name, v in dataset.variables.items() if v.dims == (row,) and v is not link}
    time = next((name for name, v in rows.items() if " since " in str(v.attrs.get("units"))), None)
    if time is None or station not in dataset.dims:
        raise InputError(f"{path} has ragged arrays that are no time series at stations.")
    limits.check(path, dataset.sizes[row] * len(rows) + dataset.sizes[station], limits.TABLE_VALUES, "values")
    number = np.nan_to_num(link.values, nan=-1).astype(int)
    if number.min() < 0 or (number.sum() != rows[time].size if is_counted else number.max() >= dataset.sizes[station]):
        raise InputError(f"{path}: its ragged arrays do not say which station each value belongs to.")
    number = np.repeat(np.arange(len(number)), number) if is_counted else number
    described = places.with_coordinates(dataset).coords
    stations = {str(n): xr.Variable("station", c.values, c.attrs) for n, c in described.items() if c.dims == (station,)}
    times = rows.pop(time)
    variables = {name: variable.load for name, variable in rows.items() if variable.dtype.kind in "fiu"}
    return pivoted(path, variables, times, number, stations)


def pivoted(
    path: Path,
    variables: Mapping[str, Callable[[], xr.Variable]],
    time: xr.Variable,
    station: np.ndarray,
    stations: dict[str, xr.Variable],
) -> xr.Dataset:
    """Rearrange rows, each with a time and the number of its station, as time x station.

    If a variable cannot be read, its error is kept and raised only when that variable is asked for.
    """
    times, step = np.unique(time.values, return_inverse=True)
    shape = len(times), max([station.max(initial=-1) + 1, *map(len, stations.values())])
    limits.check(path, shape[0] * shape[1] * len(variables), limits.TABLE_VALUES, "times x stations x variables")
    axes = xr.Dataset(coords={"time": ("time", times, time.attrs), **stations}, attrs={"featureType": "timeSeries"})
    found = {}
    for name, read in variables.items():
        try:
            variable = read()
            values, field = variable.values, np.full(shape, np.nan)
            known = ~np.isnan(values)
            field[step[known], station[known]] = values[known]
            if (differs := known & (field[step, station] != values)).any():
                when = xr.decode_cf(axes[["time"]]).indexes["time"][step[differs.argmax()]]
                raise InputError(f"{path}: '{name}' is given twice for one station on {when}, with different values.")
            found[name] = xr.Variable(("time", "station"), field, variable.attrs)
        except InputError as refusal:
            found[name] = xr.Variable("unread", [np.nan], {places.REFUSAL: str(refusal)})
    return axes.assign(found)
