"""An experiment's predictors, as daily images with a channel for each variable."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data import days
from hpcml.data.files import formats
from hpcml.data.files.netcdf import Layout
from hpcml.data.predictors import gaps, regridding, static
from hpcml.data.predictors.indices import Indices
from hpcml.data.quantities import names
from hpcml.data.series import running
from hpcml.data.series.daily import DailyVariable, check_cover, find_variables, join_files, uncut
from hpcml.data.shards.manifest import Channel, Manifest
from hpcml.errors import InputError
from hpcml.experiment.sections import Predictors


class PredictorSource:
    def __init__(self, paths: list[Path], section: Predictors) -> None:
        layouts = find_variables(paths, section.variables, section.region, section.select)
        changing = {name: found for name, found in layouts.items() if not static.is_static(found)} or layouts
        name, (layout, *_) = next(iter(changing.items()))
        where, grid = f"{layout.path}: '{name}'", layout.places.grid
        if grid is None or len(grid.shape) != 2:
            raise InputError(f"{where} is on no grid with latitudes and longitudes, which predictors need.")
        if is_curved := grid.axes is None:
            whole = uncut(name, layout, section.select).places.grid
            grid = regridding.axes_for(whole or grid, section.region, where)
            if section.region:  # the cells just outside it count for those at its edge
                margin = 2 * grid.spacing / max(0.1, np.cos(np.radians(np.abs(grid.lat).max())))
                changing = find_variables(
                    paths, list(changing), regridding.around(grid, margin), optional=section.select
                )
        self.variables = join_files(changing, section, section.day_start, section.steps_a_day)
        if not is_curved:
            check_cover(self.variables[name], section, "predictors.region")
        self._is_curved = is_curved
        self.bytes_read_a_day = sum(variable.bytes_a_day for variable in self.variables.values())
        self._readers = {n: regridding.Regridded(v, grid, []) if is_curved else v for n, v in self.variables.items()}
        self.names, self.transforms = section.channels, section.transform
        self.calendar, self.grid = self.variables[name].calendar, grid
        assert grid.axes
        self.lat, self.lon = grid.axes
        self.steps = section.steps_a_day
        self.shape = (len(self.names), *[self.steps] * (self.steps > 1), *self.grid.shape)
        self.static = {
            name: static.read(name, found, self.grid, section)
            for name, found in layouts.items()
            if name not in self.variables
        }
        self._described = [_describe(name, self.static.get(name) or self.variables[name]) for name in section.variables]
        self.indices = Indices(section.indices or (), [c for c in self._described if c.name in self.variables])

    @cached_property
    def always_missing(self) -> dict[str, np.ndarray]:
        """Of the variables that have such cells."""
        with formats.keeping_open():
            for name, reader in self._readers.items():
                gaps.check_valid(reader.read, self.variables[name])
            found = {n: gaps.always_missing(r.read, self.variables[n].days) for n, r in self._readers.items()}
        return {name: cells for name, cells in found.items() if cells is not None}

    def has(self, wanted: np.ndarray) -> np.ndarray:
        """Which days every variable has at least one step of."""
        return np.all([days.among(wanted, variable.days) for variable in self.variables.values()], axis=0)

    def spans(self) -> str:
        return "; ".join(f"'{name}' runs from {variable.span()}" for name, variable in self.variables.items())

    def read(self, wanted: np.ndarray, filled: dict[str, np.ndarray] | None = None) -> np.ndarray:
        """Days x `shape`, from south and west, with NaN for what is missing and cannot be filled.

        `filled` learns, for each variable, on which days scattered gaps were.
        """
        with formats.keeping_open():
            values = {name: reader.read(wanted) for name, reader in self._readers.items()}
        filled = {} if filled is None else filled
        filled |= {name: gaps.fill(fields, self.always_missing.get(name)) for name, fields in values.items()}
        values |= dict(zip(self.indices.names, self.indices(values), strict=True))
        values |= {name: field.values[None] for name, field in self.static.items()}
        result = np.empty((len(wanted), *self.shape), dtype=np.float32)
        for channel, name in enumerate(self.names):
            result[:, channel] = transformed(name, self.transforms.get(name), values[name], wanted, self.calendar)
        return result

    def notes(self, filled: Mapping[str, int]) -> list[str]:
        """What was done to the values. `filled` counts each variable's days with scattered gaps."""
        found = [f"the predictors' projected grid is interpolated to {len(self.lat)} x {len(self.lon)} cells"]
        always = [f"{cells.sum()} of {cells.size} cells of '{name}'" for name, cells in self.always_missing.items()]
        scattered = [f"gaps in '{name}' on {count} days" for name, count in filled.items()]
        nearest = f"filled from the nearest cell: {', '.join(always + scattered)}"
        differenced = [
            f"'{name}' is a running total ({variable.pattern}), and is differenced"
            for name, variable in self.variables.items()
            if variable.pattern == running.SINCE_MIDNIGHT
        ]
        return found * self._is_curved + differenced + [nearest] * bool(always + scattered)

    def describe(self) -> Manifest:
        channels = [
            channel.changed(transform=self.transforms.get(channel.name))
            for channel in self._described + self.indices.describe()
        ]
        masks = {name: gaps.as_text(cells) for name, cells in self.always_missing.items()}
        channels = [c.changed(always_missing=masks[c.name]) if c.name in masks else c for c in channels]
        lat, lon = self.lat.tolist(), self.lon.tolist()
        return Manifest(shape=self.shape, channels=channels, lat=lat, lon=lon, calendar=self.calendar)


def _describe(name: str, source: DailyVariable | static.StaticField) -> Channel:
    details: dict[str, Any] = {}
    if isinstance(source, DailyVariable):
        first = source.layouts[0]
        is_stated = first.attributes.keys() & {names.UNITS_IN_FILE, names.STATED_TOTALS}
        details = {"level": first.level, "seconds": source.seconds, "stated_for": is_stated and as_in_file(first)}
    details = {key: value for key, value in details.items() if value}
    return Channel(name=name, units=source.units, statistic=source.statistic, **details)


def as_in_file(layout: Layout) -> list[str]:
    """The name and units by which new files are known to be like those of the training."""
    return [layout.name, layout.attributes.get(names.UNITS_IN_FILE, layout.units)]


def transformed(name: str, transform: str | None, values: np.ndarray, wanted: np.ndarray, calendar: str) -> np.ndarray:
    if transform is None:
        return values
    # Packing turns zeros into tiny negative numbers.
    noise = 1e-3 * np.nanmax(np.abs(values), initial=0)
    undefined = values <= 0 if transform == "log" else values < -noise
    if undefined.any():
        day = days.spell(wanted[np.nonzero(undefined)[0][0]], calendar)
        raise InputError(
            f"predictors.transform: '{name}' is {values[undefined][0]:g} on {day}, which has no {transform}. "
            'Use "log1p" or "sqrt" for a variable that reaches zero, or predictors.valid for false values.'
        )
    return getattr(np, transform)(values.clip(0))
