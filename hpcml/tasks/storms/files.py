"""Probabilities on the predictors' grid as datasets."""

from functools import partial

import numpy as np
import xarray as xr

from hpcml.data.files import coordinates, output
from hpcml.data.grids.regrid import Grid
from hpcml.data.shards.schema import Schema
from hpcml.tasks.common.datasets import add_forecast
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.events.files import VARIABLE

DIMENSIONS = ("time", "lat", "lon")


def on_grid(schema: Schema, values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *schema.manifest.target_shape[1:]).astype(np.float32)


def as_dataset(schema: Schema, threshold: float, days: np.ndarray, calendar: str, forecast: Forecast) -> xr.Dataset:
    """Build the dataset. A daily label has its day's date, and a shorter one the UTC time at which it begins."""
    manifest, labels = schema.manifest, schema.manifest.target_shape[0]
    times = days if labels == 1 else np.add.outer(days, np.arange(labels) / labels + manifest.day_start / 24).ravel()
    dataset = coordinates.of_axes(Grid.from_axes(manifest.lat, manifest.lon)).dataset
    dataset.coords["time"] = output.time_axis(times, calendar)
    about = {"long_name": f"probability of a storm in the cell within {24 // labels} hours", "units": "1"}
    add_forecast(dataset, VARIABLE, forecast, DIMENSIONS, partial(on_grid, schema), about)
    dataset[VARIABLE].attrs["threshold"] = threshold
    return dataset
