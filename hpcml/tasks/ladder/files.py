"""Drawn rain as datasets."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from hpcml.models.steps import LadderStep
from hpcml.tasks.common.datasets import add_forecast
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.ladder.data.grid import RungGrid
from hpcml.tasks.ladder.data.rain import UNITS
from hpcml.tasks.ladder.verification import Team

MOST_VALUES = 2**29  # for one time, summed over all draws


def forecast(
    team: Team, draws: Mapping[str, int], start: int, steps: Sequence[LadderStep], coarse: np.ndarray, keys: np.ndarray
) -> Forecast:
    """Draw rain with every member of the `team`. Several models give the mean of their ensemble means."""
    if len(team) > 1:
        each = [forecast({name: members}, draws, start, steps, coarse, keys).mean for name, members in team.items()]
        return Forecast(np.mean(each, axis=0))
    ((name, members),) = team.items()
    drawn = [list(member.climb(start, steps, coarse, keys, draws[name]))[-1] for member in members.values()]
    means = {number: Forecast(fields.mean(axis=1)) for number, fields in zip(members, drawn, strict=True)}
    mean, pooled = np.mean([member.mean for member in means.values()], axis=0), None
    if next(iter(members.values())).samples:
        # Interleave the members, so that the first few draws already come from several of them.
        pooled = np.stack(drawn, axis=2).reshape(len(coarse), -1, *mean.shape[1:])
    return Forecast(mean, pooled, means)


def as_dataset(name: str, grid: RungGrid, time: xr.Variable, rain: Forecast) -> xr.Dataset:
    dataset = grid.coordinates.drop_encoding().assign_coords(time=time)
    about = {"units": UNITS, "standard_name": "lwe_precipitation_rate"}
    about |= {"grid_mapping": str(next(iter(grid.coordinates)))} if grid.coordinates else {}
    add_forecast(dataset, name, rain, (*time.dims, *grid.dimensions), lambda values: np.asarray(values, "f4"), about)
    return dataset


def time_axis(seconds: np.ndarray, calendar: str) -> xr.Variable:
    """Return the time coordinate. If samples share a time they are tiles, and their dimension is named `tile`."""
    about = {"standard_name": "time", "units": "seconds since 1970-01-01", "calendar": calendar}
    return xr.Variable("time" if (np.diff(seconds) > 0).all() else "tile", seconds.astype("f8"), about)
