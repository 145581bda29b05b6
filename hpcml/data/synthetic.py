"""Synthetic weather in the layout of ERA5, for demos, tests and benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter


def smooth_noise(random: np.random.Generator, days: int, shape: tuple[int, int]) -> np.ndarray:
    """Days x rows x columns with unit variance, smooth in space and persistent from day to day."""
    noise = gaussian_filter(random.standard_normal((days, *shape)), (0, shape[0] / 5, shape[1] / 5), mode="wrap")
    noise = lfilter([1], [1, -0.4], noise, axis=0)
    return noise / noise.std()


def write_era5(path: Path, times: pd.DatetimeIndex, fields: dict[str, tuple[np.ndarray, dict[str, str]]]) -> None:
    """`fields` maps names to values (times x rows x columns, north first) and attributes."""
    rows, columns = next(iter(fields.values()))[0].shape[1:]
    dimensions = ("valid_time", "latitude", "longitude")
    xr.Dataset(
        {name: (dimensions, values.astype("f4"), attributes) for name, (values, attributes) in fields.items()},
        coords={
            "valid_time": ("valid_time", times, {"standard_name": "time"}),
            "latitude": ("latitude", np.linspace(55.25, 47.25, rows), {"units": "degrees_north"}),
            "longitude": ("longitude", np.linspace(5.75, 15.25, columns), {"units": "degrees_east"}),
        },
        attrs={"title": "Synthetic data in the layout of ERA5", "Conventions": "CF-1.8"},
    ).to_netcdf(path)
