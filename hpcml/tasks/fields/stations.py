"""Test scores at stations that no model was trained on: those of `[stations]` and of `target.holdout`."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from hpcml.data.files.netcdf import find_files
from hpcml.data.grids import regrid
from hpcml.data.grids.regrid import Grid
from hpcml.data.quantities import units
from hpcml.data.series.daily import DailyVariable, open_variables
from hpcml.data.shards.manifest import Variable
from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.tasks.fields.forecasts import Forecasts
from hpcml.verify.fields import Scorer

SUFFIX = "_stations"

_SAME_PLACE = 0.01  # degrees


def open_file(experiment: Experiment, variables: list[Variable], calendar: str) -> Mapping[str, DailyVariable]:
    """By the target's names."""
    section = experiment.stations
    assert section
    names = section.variables or {variable.name: variable.name for variable in variables}
    day_start = experiment.predictors.day_start
    found = open_variables(find_files(section.files), list(names.values()), section, day_start, 1, calendar)
    for variable in (variable for variable in variables if variable.name in names):
        source = found[names[variable.name]]
        where = f"stations: '{source.name}' in {source.layouts[0].path}"
        if source.grid is None or len(source.grid.shape) != 1:
            raise InputError(f"{where} is not at stations with latitudes and longitudes.")
        if source.calendar != calendar or not units.conversion(source.units, variable.units):
            raise InputError(
                f"{where} is in '{source.units}' on a {source.calendar} calendar, and the target in "
                f"'{variable.units}' on a {calendar} one."
            )
    return {name: found[in_file] for name, in_file in names.items()}


def score(experiment: Experiment, shards: Shards, forecasts: Forecasts) -> tuple[list[tuple], list[str]]:
    """Rows of scores.csv, and notes."""
    variables, rows = shards.manifest.variables, forecasts.rows["test"]
    target = Grid(shards.constants["lat"], shards.constants["lon"])
    places, observed = [], []
    if len(held_out := np.flatnonzero(shards.constants["held_out"])):
        places.append((target.lat[held_out], target.lon[held_out]))
        observed.append(shards.targets(rows, held_out))
    if experiment.stations:
        sources = open_file(experiment, variables, shards.calendar)
        grid = next(iter(sources.values())).grid
        assert grid
        places.append((grid.lat, grid.lon))
        observed.append(np.stack([_read(sources.get(v.name), v, shards.days[rows], grid) for v in variables], axis=1))
    if not places:
        return [], []

    weights = _weights(target, shards.points, Grid(*np.concatenate(places, axis=1)))
    truth = np.concatenate(observed, axis=2)
    usable = (weights.sum(axis=1) > 0) & ~np.isnan(truth).all(axis=(0, 1))
    note = (
        f"Scores of variables that end in {SUFFIX} are at {usable.sum()} of {len(usable)} stations: those that "
        "were not trained on, lie within the target's area and have values in the test period."
    )
    reference, _ = _interpolated(forecasts, "climatology", weights)
    scores = []
    for name in forecasts.names:
        mean, draws = _interpolated(forecasts, name, weights)
        for number, variable in enumerate(variables):
            if not np.isnan(truth[:, number, usable]).all():
                scorer = Scorer(forecasts.blocks["test"], is_rain=variable.is_rain)
                of_variable = None if draws is None else draws[:, :, number]
                scorer.add(mean[:, number], truth[:, number], reference[:, number], of_variable)
                key = (name, "ensemble", "test", variable.name + SUFFIX)
                scores += [(*key, metric, *values) for metric, values in scorer.scores().items()]
    return scores, [note]


def _read(source: DailyVariable | None, variable: Variable, days: np.ndarray, grid: Grid) -> np.ndarray:
    if source is None:
        return np.full((len(days), *grid.shape), np.nan)
    factor, offset = units.conversion(source.units, variable.units) or (np.nan, np.nan)
    return source.read(days).reshape(len(days), -1) * factor + offset


def _weights(target: Grid, points: np.ndarray, gauges: Grid) -> sparse.csr_array:
    """Gauges x points: bilinear on a grid, and by inverse distance from stations."""
    if len(target.shape) == 2:
        is_axes = not np.ptp(target.lat, axis=1).any() and not np.ptp(target.lon, axis=0).any()
        target = Grid.from_axes(target.lat[:, 0], target.lon[0]) if is_axes else target
        weights = regrid.bilinear(target, gauges)[:, points]
        wanted = regrid.cells_beyond(regrid.positions(target, gauges), target.shape) <= 0.5
    else:
        trained = Grid(target.lat[points], target.lon[points])
        weights = regrid.inverse_distance(trained, gauges)
        nearest = trained.vectors[weights.argmax(axis=1)]
        wanted = np.linalg.norm(nearest - gauges.vectors, axis=1) > np.radians(_SAME_PLACE)
    return sparse.csr_array(sparse.diags_array(wanted.astype(float)) @ weights)


def _interpolated(forecasts: Forecasts, name: str, weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray | None]:
    means, draws = [], []
    for _, forecast in forecasts.test_pieces(name):
        means.append(regrid.apply(weights, forecast.mean, least=1e-9))
        if forecast.draws is not None:
            draws.append(regrid.apply(weights, forecast.draws, least=1e-9))
    return np.concatenate(means), np.concatenate(draws) if draws else None
