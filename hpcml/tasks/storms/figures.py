"""The report's pictures of storms."""

import pandas as pd
import xarray as xr

from hpcml.plots.maps import MapRow, map_rows
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import Picture
from hpcml.tasks.events import figures as events

MOST_MODELS = 4


def figures(stored: StoredRun, date: str | None) -> list[Picture]:
    names = [name for name in stored.models if name != "climatology"][:MOST_MODELS]
    tests = {
        name: xr.load_dataset(
            stored.folder.predictions(name), decode_times=False, drop_variables=["probability_members"]
        )
        for name in names
    }
    return [_frequency(stored, tests), events.reliability_of(tests)] if tests else []


def _frequency(stored: StoredRun, tests: dict[str, xr.Dataset]) -> Picture:
    event = next(iter(tests.values()))["event"]
    maps = {"observed": event.mean("time")} | {name: test["probability"].mean("time") for name, test in tests.items()}
    row = MapRow({name: 100 * values.values for name, values in maps.items()}, "frequency, %", "YlOrBr")
    figure = map_rows(stored.schema.constants["lat"], stored.schema.constants["lon"], [row])
    numbers = pd.concat(
        {name: values.to_series().rename("frequency") for name, values in maps.items()}, names=["model"]
    )
    caption = "Test period. A model's frequency is its mean probability. Grey cells have no record."
    return Picture("Frequency of storms", caption, figure, numbers.reset_index())
