"""Two synthetic climates whose rain follows one law down to 12 km, and is more clumped below that in the warmer."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from hpcml.models.steps import LadderStep

HOURS = 8  # of each rain day
CLUMPING = {"current": 0.5, "warmer": 1.0}

EXPERIMENT = """\
# Synthetic data: two climates that differ only below 12 km, so invariance should break at the last step alone.
task = "ladder"
rungs = [{ km = 48 }, { km = 24 }, { km = 12 }, { km = 3 }]

[target]
variables = ["pr"]

[climates.current]
files = { 3 = "synthetic_current.nc" }
split = { train = ["2001-06-01", "2001-08-31"], test = ["2001-09-01", "2001-09-30"] }

[climates.warmer]
files = { 3 = "synthetic_warmer.nc" }
split = { train = ["2051-06-01", "2051-08-31"], test = ["2051-09-01", "2051-09-30"] }

[train]
models = ["cgp", "gan"]
members = 3
steps = 160
batch = 8
width = 16
lr = 0.004
"""


def synthetic_rain(random: np.random.Generator, days: int, cells: int, clumping: float) -> np.ndarray:
    """Return `HOURS` rain fields for each day, each of `cells` x `cells` at 3 km."""

    def noise(size: int, width: float) -> np.ndarray:
        values = gaussian_filter(random.standard_normal((days * HOURS, size, size)), (0, width, width), mode="wrap")
        return values / values.std()

    step = LadderStep.regular((cells // 4, cells // 4), 4, True)
    strength = random.lognormal(0, 0.25, days).repeat(HOURS)[:, None, None]
    coarse = (2 * strength * (noise(cells // 4, 1.5) + 0.3).clip(0) ** 1.5).astype("f4")
    return step.finish(step.bilinear(coarse) * np.exp(clumping * noise(cells, 1)), coarse).astype("f4")


def write(folder: Path, cells: int = 48) -> Path:
    """Write the two climates' rain and an experiment file. The same arguments give the same values."""
    folder.mkdir(parents=True, exist_ok=True)
    random, axis = np.random.default_rng(0), 3 * np.arange(cells) + 1.5
    for (name, clumping), year in zip(CLUMPING.items(), (2001, 2051), strict=True):
        days = pd.date_range(f"{year}-06-01 10:00", f"{year}-09-30", freq="2D").to_numpy()
        times = np.add.outer(days, np.arange(HOURS).astype("m8[h]")).ravel()
        about = {"units": "mm h-1", "standard_name": "lwe_precipitation_rate"}
        xr.Dataset(
            {"pr": (("time", "y", "x"), synthetic_rain(random, len(days), cells, clumping), about)},
            {"time": times} | {letter: (letter, axis, {"units": "km", "axis": letter.upper()}) for letter in "yx"},
            {"title": f"Synthetic rain, {name} climate"},
        ).to_netcdf(folder / f"synthetic_{name}.nc")
    experiment = folder / "demo.toml"
    experiment.write_text(EXPERIMENT, encoding="utf-8")
    return experiment
