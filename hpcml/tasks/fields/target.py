"""Reading the target's variables, on their own grid or stations or on the predictors' grid."""

from pathlib import Path

import numpy as np

from hpcml.chunks import spans
from hpcml.data.days import DAY
from hpcml.data.files import coordinates
from hpcml.data.grids import regrid
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.quantities import units
from hpcml.data.series.daily import BYTES_A_READ, DailyVariable, open_variables
from hpcml.data.shards.manifest import Manifest, Variable
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError, unknown
from hpcml.experiment import Experiment
from hpcml.experiment.targets import FieldsTarget
from hpcml.tasks.common.day_sources import Extras, TargetSource
from hpcml.tasks.fields import stations

LEAST_COVER = 0.5  # of a regridded cell's area


class FieldSource(TargetSource):
    def __init__(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> None:
        assert isinstance(experiment.target, FieldsTarget)
        self.section = section = experiment.target
        day_start = experiment.predictors.day_start
        self.sources = list(
            open_variables(paths, section.variables, section, day_start, 1, predictors.calendar).values()
        )
        first = self.sources[0]
        self.where = f"{first.layouts[0].path}: '{first.name}'"
        if first.calendar != predictors.calendar:
            raise InputError(
                f"{self.where} has the calendar {first.calendar}, and the predictors {predictors.calendar}. "
                "Only daily values pair by date, and none of a 360-day year."
            )
        if first.grid is None:
            raise InputError(f"{self.where} has no latitudes and longitudes.")
        self.predictors, self.grid, self.weights = predictors.grid, first.grid, None
        if section.regrid:
            if len(first.grid.shape) != 2:
                raise InputError(f"{self.where} is at stations, which target.regrid cannot average over an area.")
            self.grid, self.weights = predictors.grid, regrid.conservative(first.grid, predictors.grid)
        self.shape = (len(self.sources), *self.grid.shape)
        self.conversions = [self._conversion(source) for source in self.sources]
        self.variables = [_describe(source, first if section.ordered else source) for source in self.sources]
        self.held_out = self._held_out()
        self._check_cover(np.ones(self.grid.shape, bool), every=False)
        if experiment.stations:
            stations.open_file(experiment, self.variables, predictors.calendar)  # a mistake there shows before training

        self.coordinates = self._coordinates(first)
        self.manifest = Manifest(
            target_shape=self.shape,
            target_dimensions=list(self.coordinates.dimensions),
            variables=self.variables,
            ordered=bool(section.ordered),
            lead=section.lead_days,
            stamp=float(first.layouts[0].seconds[0] % DAY / DAY) if first.steps_a_day == 1 else 0.0,
        )
        names = ", ".join(f"{source.label} ({v.units})" for source, v in zip(self.sources, self.variables, strict=True))
        size = " x ".join(map(str, self.grid.shape))
        place = f"on {size} cells" if len(self.grid.shape) == 2 else f"at {size} stations"
        lead = f", {section.lead} days after the predictors" if section.lead else ""
        self.description = f"{names} {place}{lead}; the record runs from {first.span()}"

    def read(self, days: np.ndarray) -> np.ndarray:
        result = np.empty((len(days), *self.shape), np.float32)
        for span in spans(len(days), BYTES_A_READ // (8 * int(np.prod(self.sources[0].shape)))):
            for number, (source, (factor, offset)) in enumerate(zip(self.sources, self.conversions, strict=True)):
                values = source.read(days[span]) * factor + offset
                if self.weights is not None:
                    values = regrid.apply(self.weights, values.reshape(len(values), -1), LEAST_COVER)
                result[span, number] = values.reshape(-1, *self.grid.shape)
        return result

    def summarise(self, y: Tally) -> str:
        seen = y.count > 0
        points, missing = seen.any(axis=0).sum(), 1 - y.count.sum() / (y.days * seen.sum())
        return f"{points} points, {missing:.1%} of their values missing"

    def extras(self, training: Tally) -> Extras:
        seen = (training.count > 0) & ~self.held_out
        if not seen.reshape(len(seen), -1).any(axis=1).all():
            raise InputError("target.holdout leaves a variable without a station to train on.")
        self._check_cover(seen.any(axis=0), every=True)
        constants = {
            "seen": seen,
            "held_out": self.held_out,
            "positions": regrid.positions(self.predictors, self.grid),
            "lat": self.grid.lat,
            "lon": self.grid.lon,
            "file_order": self.coordinates.file_order,
        }
        return Extras(constants, self.coordinates.dataset)

    def _coordinates(self, first: DailyVariable) -> coordinates.Coordinates:
        if self.weights is not None:
            return coordinates.of_axes(self.grid)
        return coordinates.of_stations(first.places) if first.is_united else coordinates.of_file(first.layouts[0])

    def _conversion(self, source: DailyVariable) -> tuple[float, float]:
        first = self.sources[0]
        if not self.section.ordered:
            return 1.0, 0.0
        if source.is_rain == first.is_rain and (found := units.conversion(source.units, first.units)):
            return found
        raise InputError(
            f"target.ordered: '{source.name}' is in '{source.units}', which cannot be compared with "
            f"the '{first.units}' of '{first.name}'."
        )

    def _held_out(self) -> np.ndarray:
        chosen = np.zeros(self.grid.shape, bool)
        if not self.section.holdout:
            return chosen
        labels = list(self.sources[0].places.labels.values())
        if not labels:
            raise InputError(f"target.holdout: {self.where} has no stations with ids or names.")
        for name in self.section.holdout:
            matches = np.any([np.char.lower(texts) == name.strip().lower() for texts in labels], axis=0)
            if not matches.any():
                raise InputError(f"target.holdout: {unknown('station', name, np.concatenate(labels).tolist())}")
            chosen |= matches
        return chosen

    def _check_cover(self, wanted: np.ndarray, every: bool) -> None:
        beyond = regrid.cells_beyond(regrid.positions(self.predictors, self.grid)[wanted], self.predictors.shape) > 1
        if beyond.any() if every else beyond.all():
            lat, lon = self.predictors.lat, self.predictors.lon
            if self.grid.axes:  # a region must not reach beyond the target either
                middle = lon.mean()
                east = (self.grid.lon - middle + 180) % 360 - 180 + middle
                lat, lon = lat.clip(self.grid.lat.min(), self.grid.lat.max()), lon.clip(east.min(), east.max())
            raise InputError(
                f"{self.where} has {beyond.sum()} of {len(beyond)} points more than a cell outside the predictors. "
                f"Give predictors over a larger area, or set target.region = "
                f"{{ lat = [{lat.min():g}, {lat.max():g}], lon = [{lon.min():g}, {lon.max():g}] }}."
            )


def _describe(source: DailyVariable, measure: DailyVariable) -> Variable:
    """`measure` gives the units, which ordered variables share."""
    in_file, file_units = source.layouts[0].attributes, measure.layouts[0].units
    attributes = {"long_name": source.label} | {
        key: in_file[key] for key in ("long_name", "standard_name") if in_file.get(key, "unknown") != "unknown"
    }
    is_temperature = units.is_temperature(measure.units)
    per_file_unit = units.rain_factor(file_units, measure.name)[0] if measure.is_rain else 1.0
    attributes |= {"units": file_units} if file_units else {}
    return Variable(
        name=source.name,
        units=measure.units,
        is_rain=source.is_rain,
        is_temperature=is_temperature,
        per_file_unit=per_file_unit,
        attributes=attributes,
    )
