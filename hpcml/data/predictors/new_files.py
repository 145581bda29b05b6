"""Files that a run was not trained on, renamed, converted and regridded to its predictors."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hpcml.chunks import cut
from hpcml.data import days
from hpcml.data.files import formats
from hpcml.data.files.netcdf import Layout
from hpcml.data.grids.regrid import Grid
from hpcml.data.predictors import gaps, indices, regridding
from hpcml.data.predictors.source import as_in_file
from hpcml.data.quantities import names
from hpcml.data.series.daily import BYTES_A_READ, DailyVariable, find_variables
from hpcml.data.shards.manifest import INDEX, STATIC, Manifest
from hpcml.errors import InputError, unknown
from hpcml.experiment.sections import STATEMENTS, Predictors, Reading


class NewFiles:
    """`description` is that of the shards' predictors. `renamed` maps their names to those in the files.

    `reading` is what the user says of these files.
    """

    def __init__(
        self,
        paths: list[Path],
        description: Manifest,
        section: Predictors,
        renamed: Mapping[str, str],
        reading: Reading | None = None,
    ) -> None:
        reading = reading or Reading()
        self.grid = Grid.from_axes(description.lat, description.lon)
        self.notes: list[str] = []
        self.channels = {c.name: c for c in description.channels if c.statistic not in (STATIC, INDEX)}
        self.indices, self.steps = (
            indices.Indices(section.indices or (), list(self.channels.values())),
            section.steps_a_day,
        )
        self.names = [*self.channels, *self.indices.names]
        for key, table in {"variables": renamed, **{key: getattr(reading, key) for key in STATEMENTS}}.items():
            for name in set(table) - set(self.channels):
                raise InputError(f"{key}: {unknown('predictor', name, self.channels)}")
        self._renamed = renamed
        advice = ' To use another variable in its place, map it, as in variables = { tcw = "prw" } or --map tcw=prw.'
        layouts = find_variables(
            paths,
            list(self.channels),
            regridding.around(self.grid),
            reading.select,
            optional=section.select,
            matches=self._matches,
            advice=advice,
        )
        for key in section.select.keys() - reading.select.keys():
            if any(key in layout.fixed for found in layouts.values() for layout in found):
                self.notes.append(f"As in training, {key} = {section.select[key]} is selected.")
        self.variables = {
            name: DailyVariable(
                name,
                found,
                self._settings(name, found, section, reading),
                section.day_start,
                self.channels[name],
                self.steps,
            )
            for name, found in layouts.items()
        }
        first, *others = self.variables.values()
        self.calendar, self.days = first.calendar, first.days
        for variable in others:
            if variable.calendar != self.calendar:
                raise InputError(
                    f"'{first.name}' has the calendar {self.calendar}, and '{variable.name}' {variable.calendar}."
                )
            self.days = np.intersect1d(self.days, variable.days)
        if not len(self.days):
            raise InputError(f"no day has all variables: {self.spans()}.")
        self._moved = {
            name: regridding.Regridded(variable, self.grid, self.notes) for name, variable in self.variables.items()
        }
        for name, variable in self.variables.items():
            with formats.keeping_open():
                gaps.check_valid(self._moved[name].read, variable, self._always_missing(name))
            if description and "reader" not in description.recipe:
                self._check_not_averaged(variable)
            if variable.steps_a_day == self.steps and (statistic := section.statistic.get(name)) in ("min", "max"):
                self.notes.append(f"'{name}' has one value for each step, which is taken as its {statistic}.")

    def spans(self) -> str:
        return "; ".join(f"'{name}' runs from {variable.span()}" for name, variable in self.variables.items())

    def read(self, wanted: np.ndarray) -> np.ndarray:
        """Days x `names` x the rows of all steps x columns, before any transform; NaN for what is missing."""
        with formats.keeping_open():
            found = {name: moved.read(wanted) for name, moved in self._moved.items()}
        for name, values in found.items():
            note = f"Scattered cells without a value of '{name}' take that of the nearest cell."
            if gaps.fill(values, self._always_missing(name)).any() and note not in self.notes:
                self.notes.append(note)
        joined = np.stack([*found.values(), *self.indices(found)], axis=1)
        return joined.reshape(*joined.shape[:2], -1, self.grid.shape[1])

    def _check_not_averaged(self, variable: DailyVariable) -> None:
        """Shards whose recipe names no reader hold the means of hourly extremes."""
        if variable.statistic in ("min", "max") and self.channels[variable.name].statistic == "mean":
            raise InputError(
                f"'{variable.name}' gets the daily {variable.statistic}imum, and the hpcml that trained this "
                "run may have taken the mean. Use 'hpcml run' on it once, which checks that."
            )

    def _always_missing(self, name: str) -> np.ndarray | None:
        return gaps.from_text(self.channels[name].always_missing, self.grid.shape)

    def _settings(self, name: str, layouts: list[Layout], section: Predictors, reading: Reading) -> Predictors:
        """The training's `units` and `totals` only hold for files that have its name and units."""
        is_alike = all(as_in_file(layout) == self.channels[name].stated_for for layout in layouts)
        tables = {"kind": section.kind | reading.kind}
        for key in ("units", "totals"):
            trained, given = getattr(section, key) if is_alike else {}, getattr(reading, key)
            if name in trained and name not in given:
                self.notes.append(f"As in training, '{name}' is read with {key} = \"{trained[name]}\".")
            tables[key] = trained | given
        return section.model_copy(update=tables)

    def _matches(self, name: str, present: Mapping[str, float | None]) -> list[str]:
        """`present` has the names in one file, each with its level if it has one."""
        level = self.channels[name].level
        asked = self._renamed.get(name, name)
        spellings = [asked, f"{asked}@{level:g}"] if level and "@" not in asked else [asked]
        is_level_fixed = "@" in asked or level is None
        exact = [
            key
            for key, at in present.items()
            if key.lower() in map(str.lower, spellings) and (is_level_fixed or at in (None, level))
        ]
        if exact or name in self._renamed:
            return sorted(exact, key=lambda key: key != asked)[:1]
        return [key for key, at in present.items() if names.quantity(key, at) == names.quantity(name, level)][:1]


class NewDays:
    """The days that a model can predict from a source: those of the trained months, `lead` days after its own."""

    def __init__(self, source: NewFiles, months: list[int], lead: int) -> None:
        self.source, self.known_months, self.lead = source, months, lead
        self.days = days.in_months(source.days + lead, months, source.calendar)
        self.other_months = len(source.days) - len(self.days)
        if not len(self.days):
            raise InputError(f"the run was trained on months {months}, and the files have none: {source.spans()}.")
        self.months = days.stamps(self.days, source.calendar) // 100  # as YYYYMM
        self.years: list[int] = np.unique(self.months // 100).tolist()

    def of_year(
        self, year: int, most: int = 366, before: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int]]:
        """In runs of at most so many days: the days, their months from 0, and their predictors.

        Up to `before` earlier days are put in front of a run, and the last value is their number.
        """
        of_year, source = np.flatnonzero(self.months // 100 == year), self.source
        length = int(np.clip(BYTES_A_READ // (8 * len(source.names) * source.steps * source.grid.lat.size), 1, most))
        for piece in cut(of_year, length):
            rows = np.arange(max(0, piece[0] - before), piece[-1] + 1)
            yield (
                self.days[rows],
                self.months[rows] % 100 - 1,
                source.read(self.days[rows] - self.lead),
                len(rows) - len(piece),
            )
