"""Finding a climate model's own values of the target in a scenario's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hpcml.data.grids.regrid import Grid
from hpcml.data.predictors.regridding import around
from hpcml.data.quantities import kinds, names
from hpcml.data.series.daily import DailyVariable, find_variables
from hpcml.data.shards.manifest import Channel, Manifest
from hpcml.errors import InputError
from hpcml.experiment.sections import STATEMENTS, GriddedInput, Scenario

_MEAN_TEMPERATURES = ("tmean", "tg", "tavg", "tm", "temp", "temperature", "t2m")


def extreme_of(name: str, attributes: Mapping[str, object]) -> str | None:
    """Whether a temperature is the day's "max" or its "min"."""
    said = {"tx": "max", "tn": "min"}.get(name.lower()) or kinds.extreme(name, attributes)
    return said or next((word for word in ("max", "min") if f"daily {word}" in str(attributes)), None)


def temperature_name(name: str, extreme: str | None) -> str:
    """What a climate model calls a temperature of the target."""
    usual = "tas" if name.lower() in _MEAN_TEMPERATURES else name
    return name if "@" in name else {"max": "tasmax", "min": "tasmin", None: usual}[extreme]


@dataclass(frozen=True)
class OwnValues:
    """`notes` gains the reason where the files have a variable that cannot be used."""

    paths: list[Path]
    section: Scenario
    manifest: Manifest
    day_start: int
    notes: list[str]

    def open(self, name: str, model_name: str, like: Channel | None = None) -> DailyVariable | None:
        """The variable under the name that the scenario states, or else under any spelling of these two."""
        asked, seen = self.section.variables.get(name), list[str]()
        wanted = set(map(names.quantity, [asked] if asked else [name, model_name]))

        def matches(_: str, present: Mapping[str, float | None]) -> list[str]:
            keys = [key for key, level in present.items() if names.quantity(key, level) in wanted][:1]
            seen.extend(keys)
            return keys

        region = around(Grid.from_axes(self.manifest.lat, self.manifest.lon))
        reading = GriddedInput(**{key: getattr(self.section, key) for key in STATEMENTS})
        try:
            layouts = find_variables(self.paths, [name], region, optional=self.section.select, matches=matches)
            daily = DailyVariable(name, layouts[name], reading, self.day_start, like)
        except InputError as refusal:
            if asked or seen:
                self.notes.append(f"The climate model's own {name} is left out: {refusal}")
            return None
        return daily if daily.grid is not None and len(daily.grid.shape) == 2 else None
