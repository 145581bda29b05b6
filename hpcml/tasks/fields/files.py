"""Predictions as datasets in the target's names, units and coordinates."""

from functools import partial

import numpy as np
import xarray as xr

from hpcml.data.files import output
from hpcml.data.shards.schema import COORDINATES, Schema
from hpcml.tasks.common.datasets import add_forecast
from hpcml.tasks.common.forecast import Forecast


class Datasets:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.variables = schema, schema.manifest.variables
        self.coordinates = xr.load_dataset(schema.folder / COORDINATES)

    def __call__(self, days: np.ndarray, calendar: str, forecast: Forecast) -> xr.Dataset:
        manifest = self.schema.manifest
        dataset = self.coordinates.drop_encoding()
        dataset.coords["time"] = output.time_axis(days + (manifest.stamp or 0), calendar)
        mapping = {"grid_mapping": next(iter(self.coordinates))} if self.coordinates else {}
        dimensions = ("time", *manifest.target_dimensions)
        for number, variable in enumerate(self.variables):
            name, shaped = variable.name.replace("@", "_"), partial(self._as_in_file, number)
            add_forecast(dataset, name, forecast, dimensions, shaped, variable.attributes | mapping)
        return dataset

    def _as_in_file(self, number: int, values: np.ndarray) -> np.ndarray:
        """One variable, in the target file's units and order."""
        own = self.schema.on_target(values[:, number] / np.float32(self.variables[number].per_file_unit))
        return own.reshape(len(own), -1)[:, self.schema.constants["file_order"]]
