"""Predictions as datasets in the target's names, units and coordinates."""

from collections.abc import Collection
from functools import partial

import numpy as np
import xarray as xr

from hpcml.data.files import output
from hpcml.data.shards.schema import Schema
from hpcml.tasks.common.datasets import add_forecast
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.target_grid import TargetGrid

MEAN = "the mean: the expected value, which is smoother than any day's weather"
REALISATION = "one realisation of daily weather"


class Datasets:
    """With `is_weather`, a variable's plain name holds its first draw, and <name>_mean the mean."""

    def __init__(self, schema: Schema, is_weather: bool = False, only: Collection[str] | None = None) -> None:
        self.manifest, self.grid, self.is_weather, self.only = schema.manifest, TargetGrid(schema), is_weather, only

    def __call__(self, days: np.ndarray, calendar: str, forecast: Forecast) -> xr.Dataset:
        dataset = self.grid.coordinates.assign_coords(
            time=output.time_axis(days + (self.manifest.stamp or 0), calendar)
        )
        for number, variable in enumerate(self.manifest.variables):
            if self.only is not None and variable.name not in self.only:
                continue
            name, about = variable.name.replace("@", "_"), variable.attributes | self.grid.mapping
            add_forecast(
                dataset, name, forecast, ("time", *self.grid.dimensions), partial(self._in_file, number), about
            )
            holds = {
                name: MEAN,
                f"{name}_members": "each member's mean",
                f"{name}_draws": "realisations of daily weather",
            }
            if self.is_weather:
                holds |= {name: REALISATION, f"{name}_mean": MEAN}
                if forecast.draws is not None:
                    first = dataset[f"{name}_draws"].isel(draw=0, drop=True)
                    dataset[f"{name}_mean"], dataset[name] = dataset[name], first
            for key in holds.keys() & dataset.keys():
                dataset[key].attrs = about | {"comment": f"It holds {holds[key]}."}
        return dataset

    def _in_file(self, number: int, values: np.ndarray) -> np.ndarray:
        return self.grid.to_file(values[:, number] / np.float32(self.manifest.variables[number].per_file_unit))
