"""A target's own coordinates, kept so that predictions can be written in them."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from hpcml.data.files import formats, netcdf, places, projections
from hpcml.data.grids.regrid import Grid

_LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
_LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
_LEFT_BEHIND = ("bounds", "actual_range", "valid_range", "_FillValue", "missing_value")


class Coordinates(NamedTuple):
    dataset: xr.Dataset
    dimensions: list[str]
    file_order: np.ndarray  # for each place in `dataset`, its number in the standard order of `Places`


def of_axes(grid: Grid) -> Coordinates:
    assert grid.axes
    axes = {"lat": ("lat", grid.axes[0], _LATITUDE), "lon": ("lon", grid.axes[1], _LONGITUDE)}
    return Coordinates(xr.Dataset(coords=axes), list(axes), np.arange(grid.lat.size).reshape(grid.shape))


def of_stations(network: places.Places) -> Coordinates:
    """Build coordinates for a network of stations that is gathered from several files."""
    assert network.grid
    found = {"lat": ("station", network.grid.lat, _LATITUDE), "lon": ("station", network.grid.lon, _LONGITUDE)}
    for number, (name, texts) in enumerate(network.labels.items()):
        found[name] = ("station", texts, {} if number else {"cf_role": "timeseries_id"})
    dataset = xr.Dataset(coords=found, attrs={"featureType": "timeSeries"})
    return Coordinates(dataset, ["station"], np.arange(network.grid.lat.size))


def of_file(layout: netcdf.Layout) -> Coordinates:
    grid, indices = layout.places.grid, dict(layout.places.indices)
    assert grid
    # A box across the seam of a global file stays in one piece; all else goes back to the file's order.
    seam = [name for name, index in indices.items() if grid.axes and np.ptp(index) >= len(index)]
    orders = {name: np.arange(len(index)) if name in seam else index.argsort() for name, index in indices.items()}
    with formats.open_parts(layout.path) as parts:
        dataset = parts[layout.part]
        array = dataset[layout.name].isel({name: index[orders[name]] for name, index in indices.items()})
        lat, lon = places.geographic(dataset, array)
        assert lat is not None and lon is not None
        spatial = {name: c for name, c in array.coords.items() if c.dims and set(c.dims) <= set(indices)}
        found = xr.Dataset(coords={name: _bare(c) for name, c in spatial.items()})
        for short, values, about in (("lat", lat, _LATITUDE), ("lon", lon, _LONGITUDE)):
            name = values.name or (about["standard_name"] if short in found.coords else short)
            found.coords[name] = _bare(values if values.ndim else values.expand_dims("station"), about)
        if mapping := projections.mapping_name(dataset, array):
            found[mapping] = xr.Variable((), np.int32(0), dataset[mapping].attrs)
    if grid.axes and lon.dims[0] in seam:
        found.coords[lon.name] = xr.Variable(lon.dims, grid.axes[1], _LONGITUDE)
    if len(grid.shape) == 1:
        found.attrs["featureType"] = "timeSeries"
    numbers = np.arange(grid.lat.size).reshape(grid.shape)
    return Coordinates(found, list(indices) or ["station"], numbers[np.ix_(*orders.values())])


def _bare(coordinate: xr.DataArray, about: dict[str, str] | None = None) -> xr.Variable:
    attributes = {key: value for key, value in coordinate.attrs.items() if key not in _LEFT_BEHIND}
    return xr.Variable(coordinate.dims, coordinate.values, attributes | (about or {}))
