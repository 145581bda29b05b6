"""Probabilities as datasets."""

import numpy as np
import xarray as xr

from hpcml.data.files import output
from hpcml.tasks.common.datasets import add_forecast
from hpcml.tasks.common.forecast import Forecast

VARIABLE = "probability"


def as_dataset(threshold: float, days: np.ndarray, calendar: str, forecast: Forecast) -> xr.Dataset:
    about = {"long_name": "probability of an event on this day", "units": "1"}
    dataset = xr.Dataset(coords={"time": output.time_axis(days, calendar)})
    add_forecast(dataset, VARIABLE, forecast, ["time"], lambda values: values.astype(float), about)
    dataset[VARIABLE].attrs["threshold"] = threshold
    return dataset
