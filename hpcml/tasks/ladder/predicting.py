"""Applying a finished ladder to new files."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import xarray as xr

from hpcml.chunks import cut
from hpcml.data.shards.manifest import Manifest
from hpcml.errors import InputError, unknown
from hpcml.models.steps import LadderStep
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import PredictOptions
from hpcml.tasks.ladder import files
from hpcml.tasks.ladder.data.grid import RungGrid
from hpcml.tasks.ladder.data.rain import Rain, is_same_domain
from hpcml.tasks.ladder.data.rungs import SPACING_TOLERANCE
from hpcml.tasks.ladder.data.shards import steps_of
from hpcml.tasks.ladder.drawing import LadderMember, draws_each

_VALUES_AT_ONCE = 2**23


def predict(
    stored: StoredRun, paths: list[Path], model: str, options: PredictOptions, notes: list[str]
) -> Iterator[xr.Dataset]:
    """Downscale the files from the rung that matches their spacing to `options.km`, by default the finest rung."""
    if stated := [*options.reading.model_dump(), *["adjustment"] * (options.adjust not in ("auto", "none"))]:
        raise InputError(f"a ladder takes its rain as it is, and has no {stated[0]}.")
    renamed, climate, km, draws = options.renamed, options.climate, options.km, options.draws
    manifest, rungs = stored.schema.manifest, stored.schema.manifest.rungs
    climate = list(manifest.climates)[-1] if climate is None else climate
    if climate not in manifest.climates:
        raise InputError(unknown("climate", climate, filter(None, manifest.climates)))
    variables = manifest.recipe["target.variables"]
    for name in set(renamed) - {*variables, manifest.name}:
        raise InputError(unknown("variable", name, variables))
    names = renamed[manifest.name].split("+") if manifest.name in renamed else variables
    accumulated = manifest.recipe.get("target.accumulated") if names == variables else None
    rain = Rain(paths, [renamed.get(name, name) for name in names] if names == variables else names, accumulated)

    start = _rung_of(rain.grid, manifest, paths[0])
    if (km := rungs[-1] if km is None else km) not in rungs[start + 1 :]:
        raise InputError(f"{paths[0]} is at {rungs[start]:g} km, so it can go to {_listed(rungs[start + 1 :])} km.")
    steps = _steps(rain.grid, manifest, climate, start, rungs.index(km))
    members = stored.results.members
    models = {name: stored.model(name) for name in (members if model == "blend" else [model])}
    team = {
        name: {
            k: LadderMember(settings, k, stored.folder.member(name, k).path, manifest, climate) for k in members[name]
        }
        for name, settings in models.items()
    }
    if draws and (len(team) > 1 or not models[next(iter(team))].row.samples):
        raise InputError(f"{model} gives one smooth field and no draws. Choose gan or cgp with --model.")
    if rain.hours and manifest.hours not in (None, rain.hours):
        raise InputError(
            f"{paths[0]} holds rain over {rain.hours:g} h, and the models learned that of {manifest.hours:g} h."
        )
    wanted = {name: models[name].settings.get("draws", 1) for name in team}
    each = {
        name: math.ceil(draws / len(team[name])) if draws else draws_each(wanted[name], len(team[name]))
        for name in team
    }
    values = math.prod(steps[-1].fine_shape) * max(each[name] * len(team[name]) for name in team)
    if values > files.MOST_VALUES:
        raise InputError(f"one time would have {values:,} values, over {files.MOST_VALUES:,}. Ask for fewer draws.")
    notes.append(f"From {rungs[start]:g} to {km:g} km" + (f", as trained in {climate}." if climate else "."))

    grid, time = rain.grid.at(reduce(LadderStep.then, steps).positions), files.time_axis(rain.seconds, rain.calendar)
    keys = np.column_stack([rain.seconds, rain.twin])
    for samples in cut(np.arange(len(keys)), _VALUES_AT_ONCE // values):
        found = files.forecast(team, each, start, steps, rain.read(samples), keys[samples])
        found = found if found.draws is None else replace(found, draws=found.draws[:, :draws])
        yield files.as_dataset(manifest.name, grid, time[samples], found)


def _rung_of(grid: RungGrid, manifest: Manifest, path: Path) -> int:
    rungs = manifest.rungs
    if grid.km:
        factors = np.exp(np.abs(np.log(np.divide(rungs, grid.km))))
        if factors.min() < SPACING_TOLERANCE and factors.argmin() < len(rungs) - 1:
            return int(factors.argmin())
        raise InputError(f"{path} has rows {grid.km:.3g} km apart, and the run starts from {_listed(rungs[:-1])} km.")
    for climate in manifest.climates.values():
        if grid.outline in climate.outlines[:-1]:
            return climate.outlines.index(grid.outline)
    raise InputError(f"{path} has no spacing: give it latitudes and longitudes, or axes with the units km or m.")


def _steps(grid: RungGrid, manifest: Manifest, climate: str, start: int, end: int) -> list[LadderStep]:
    """Return the steps between two rungs. On a domain that was trained on, they lead to that domain's finer grids."""
    for name in [climate, *manifest.climates]:
        if is_same_domain(grid.outline, manifest.climates[name].outlines[start]):
            return steps_of(manifest, name)[start:end]
    steps: list[LadderStep] = []
    for trained in steps_of(manifest, climate)[start:end]:
        steps.append(
            LadderStep.regular(steps[-1].fine_shape if steps else grid.shape, trained.ratio, trained.conserves)
        )
    return steps


def _listed(spacings: list[float]) -> str:
    return " or ".join(f"{km:g}" for km in spacings)
