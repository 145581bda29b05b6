"""Take one simulation on a mesh (MPAS, ICON) to a regular grid, by area means, as one CF NetCDF file."""

import argparse
import math
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cftime
import common
import mesh_files
import numpy as np
import xarray as xr
from mesh_files import TIME_UNITS, opened
from mesh_regridder import Regridder

from hpcml.data.files import output
from hpcml.errors import InputError, unknown
from hpcml.experiment.sections import Region

KM_A_DEGREE = 111.195
MOST_GRID_CELLS = 10**7
ACCUMULATED = ("rainc", "rainnc")
_ROUNDING_MM = 0.01
_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "cell_methods", "positive")


class Step(NamedTuple):
    seconds: float
    path: Path
    number: int


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="the output of one simulation, in any order")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.nc")
    parser.add_argument("--spacing", required=True, help="such as 3km or 0.25deg")
    parser.add_argument(
        "--region", type=float, nargs=4, metavar=("SOUTH", "NORTH", "WEST", "EAST"), help="otherwise the globe"
    )
    parser.add_argument("--mesh", type=Path, metavar="FILE", help="where the output does not hold its mesh")
    parser.add_argument("--variables", nargs="+", metavar="NAME", help="otherwise all on cells that change in time")
    parser.add_argument("--force", action="store_true", help="replace an existing file")
    options = parser.parse_args(arguments)
    if options.out.resolve() in [path.resolve() for path in (*options.files, options.mesh) if path]:
        raise InputError(f"--out {options.out} is one of the input files.")
    if options.out.exists() and not options.force:
        raise InputError(f"{options.out} exists. Use --force to replace it.")

    lat, lon = grid_edges(options.spacing, options.region)
    steps = _steps(options.files)
    regridder = Regridder(options.mesh or steps[0].path, lat, lon)
    try:
        output.write(options.out, _without_repeats(_pieces(steps, regridder, options.variables)))
    except OSError as error:
        raise InputError(f"cannot write {options.out}: {error.strerror}.") from None
    print(
        f"{options.out}: {len({step.seconds for step in steps})} times on {len(lat) - 1} x {len(lon) - 1} cells of "
        f"{lat[1] - lat[0]:.4g} x {lon[1] - lon[0]:.4g} degrees; the mesh covers {regridder.covered} of them"
    )


def grid_edges(spacing: str, region: list[float] | None) -> tuple[np.ndarray, np.ndarray]:
    """The whole number of cells nearest to that spacing fills the region, so grids of any spacing cover one area."""
    given = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(km|deg)(?:rees?)?", spacing.strip().lower())
    if not given or not float(given[1]):
        raise InputError(f"--spacing {spacing}: give a positive number with its unit, as in 3km or 0.25deg.")
    try:
        box = Region.model_validate({"lat": region[:2], "lon": region[2:]}) if region else None
        south, north, west, east = common.box(box)
        if south == north or west == east:
            raise ValueError
    except ValueError:
        raise InputError("--region is SOUTH NORTH WEST EAST, in degrees, and must have an area.") from None
    height = width = float(given[1])
    if given[2] == "km":
        height /= KM_A_DEGREE
        width = height / math.cos(math.radians((south + north) / 2))
    rows, columns = max(1, round((north - south) / height)), max(1, round((east - west) / width))
    if rows * columns > MOST_GRID_CELLS:
        raise InputError(
            f"the grid would have {rows} x {columns} cells, and the limit is {MOST_GRID_CELLS:,}. "
            "Give a smaller --region or a wider --spacing."
        )
    return np.linspace(south, north, rows + 1), np.linspace(west, east, columns + 1)


def _steps(paths: list[Path]) -> list[Step]:
    steps, origins = [], {}
    for path in paths:
        with opened(path) as dataset:
            times = mesh_files.times(path, dataset)
            start = mesh_files.texts(dataset["initial_time"])[:1] if "initial_time" in dataset else []
        origins[times.calendar, times.bounds is None, *start] = path
        steps += [Step(seconds, path, number) for number, seconds in enumerate(times.seconds)]
    if len(origins) > 1:
        one, other, *_ = origins.values()
        raise InputError(f"{one} and {other} differ in their start or calendar. Give the files of one simulation.")
    if not steps:
        raise InputError(f"{paths[0]} has no time step.")
    return sorted(steps)


def _pieces(steps: list[Step], regridder: Regridder, names: list[str] | None) -> Iterator[tuple[Path, xr.Dataset]]:
    """One time step at a time."""
    axes, totals = regridder.axes(), dict.fromkeys(ACCUMULATED, np.array(-np.inf))
    for path, file_steps in groupby(steps, lambda step: step.path):
        with opened(path) as dataset:
            times, cells = mesh_files.times(path, dataset), regridder.dimension(path, dataset)
            names = _chosen(path, dataset, names, {times.dimension, cells})
            for step in file_steps:
                now = dataset.isel({times.dimension: step.number}).drop_vars(["time", times.dimension], errors="ignore")
                piece = axes.merge(_time_axis(times, step.number))
                for name in names:
                    values = regridder.read(now[name].variable, cells)
                    if name in ACCUMULATED:
                        values = values + _in_buckets(path, now, name, regridder)
                        if (values < totals[name] - _ROUNDING_MM).any():
                            raise InputError(
                                f"{path}: '{name}' falls at {_spelled(piece)}. Give the files of one simulation, "
                                f"with 'i_{name}' in them if it empties its rain into buckets."
                            )
                        totals[name] = values
                    piece[name] = _described(regridder(values), now[name], cells)
                yield path, piece


def _described(values: np.ndarray, source: xr.DataArray, cells: str) -> xr.DataArray:
    """Levels x latitudes x longitudes as one time step, with the source's levels and attributes."""
    levels = {dimension: size for dimension, size in source.sizes.items() if dimension != cells}
    coordinates = {name: (c.dims, c.values, _kept(c)) for name, c in source.coords.items() if cells not in c.dims}
    shaped = values.reshape(1, *levels.values(), *values.shape[1:])
    return xr.DataArray(shaped, coordinates, ("time", *levels, "lat", "lon"), attrs=_kept(source))


def _chosen(path: Path, dataset: xr.Dataset, names: list[str] | None, dimensions: set[str]) -> list[str]:
    usable = [str(name) for name, array in dataset.data_vars.items() if dimensions <= set(array.dims)]
    for name in names or ():
        if name not in usable:
            raise InputError(f"{path}, on cells and in time: {unknown('variable', name, usable)}")
    # Whole numbers are classes or counts, which have no mean.
    if not (names := names or [name for name in usable if dataset[name].dtype.kind == "f"]):
        raise InputError(f"{path} has no variable on cells that changes in time.")
    return names


def _in_buckets(path: Path, step: xr.Dataset, name: str, regridder: Regridder) -> np.ndarray | float:
    """MPAS can move rain from a total into a count of buckets, to keep its precision."""
    if f"i_{name}" not in step or not (counts := regridder.read(step[f"i_{name}"].variable, "nCells")).any():
        return 0
    if f"config_bucket_{name}" not in step.attrs:
        raise InputError(f"{path} has 'i_{name}', and lacks the attribute config_bucket_{name}.")
    return counts * float(step.attrs[f"config_bucket_{name}"])


def _time_axis(times: mesh_files.Times, number: int) -> xr.Dataset:
    about = {"standard_name": "time", "axis": "T", "units": TIME_UNITS, "calendar": times.calendar}
    axis = xr.Dataset(coords={"time": ("time", [float(times.seconds[number])], about)})
    if times.bounds is not None:
        axis["time"].attrs["bounds"] = "time_bnds"
        axis.coords["time_bnds"] = ("time", "bnds"), times.bounds[[number]].astype(float)
    return axis


def _without_repeats(pieces: Iterator[tuple[Path, xr.Dataset]]) -> Iterator[xr.Dataset]:
    """A restart writes its first time again."""
    last = None
    for path, piece in pieces:
        if last is None or piece["time"].item() != last["time"].item():
            yield piece
        elif not piece.equals(last):
            raise InputError(f"{path} gives {_spelled(piece)} again, with other values. Give one simulation's files.")
        last = piece


def _kept(array: xr.DataArray) -> dict[str, str]:
    return {key: array.attrs[key] for key in _KEPT_ATTRIBUTES if key in array.attrs}


def _spelled(piece: xr.Dataset) -> str:
    return str(cftime.num2date(piece["time"].item(), TIME_UNITS, piece["time"].attrs["calendar"]))


if __name__ == "__main__":
    common.run(main)
