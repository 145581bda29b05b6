"""Writing CF NetCDF a run of days at a time, so that its length costs no memory."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

import hpcml
from hpcml.data.days import DAY_UNITS
from hpcml.store import atomic

_VALUES_A_CHUNK = 2**16


def time_axis(days: np.ndarray, calendar: str) -> xr.Variable:
    about = {"standard_name": "time", "axis": "T", "units": DAY_UNITS, "calendar": calendar}
    return xr.Variable("time", days.astype("i4" if days.dtype.kind == "i" else "f8"), about)


def write(path: Path, pieces: Iterable[xr.Dataset], attributes: Callable[[], dict[str, str]] = dict) -> None:
    """Write pieces that follow each other in time, and are alike in all else, to one file.

    `attributes` is called after the last piece, for further global attributes.
    """
    pieces = iter(pieces)
    first = next(pieces)
    (along,) = first["time"].dims
    first.attrs |= _origin()
    timed = [str(name) for name, variable in first.variables.items() if along in variable.dims]
    encoding: dict = {name: {"_FillValue": None} for name in first.coords}
    for name in timed:
        day = {dimension: size for dimension, size in first[name].sizes.items() if dimension != along}
        days = int(np.clip(_VALUES_A_CHUNK // np.prod([1, *day.values()]), 1, 1024))
        encoding.setdefault(name, {})["chunksizes"] = [day.get(dimension, days) for dimension in first[name].dims]
    with atomic.writing(path) as temporary:
        first.to_netcdf(temporary, engine="netcdf4", unlimited_dims=[along], encoding=encoding)
        with netCDF4.Dataset(temporary, "a") as file:
            for piece in pieces:
                end = slice(len(file.dimensions[str(along)]), None)
                for name in timed:
                    file[name][tuple(end if d == along else slice(None) for d in piece[name].dims)] = piece[name].values
            file.setncatts({name: text for name, text in attributes().items() if text})


def write_whole(path: Path, dataset: xr.Dataset) -> None:
    with atomic.writing(path) as temporary:
        encoding = {name: {"_FillValue": None} for name in dataset.coords}
        dataset.assign_attrs(_origin()).to_netcdf(temporary, engine="netcdf4", encoding=encoding)


def _origin() -> dict[str, str]:
    made = f"hpcml {hpcml.__version__}"
    return {"Conventions": "CF-1.8", "source": made, "history": f"{datetime.now(UTC):%Y-%m-%d} {made}"}
