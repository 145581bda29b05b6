"""Synthetic summers in which events follow a known rule: they need instability and moisture in one place."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from hpcml.data.synthetic import smooth_noise, write_era5

EXPERIMENT = """\
# Synthetic data: events occur where cape and water vapour are high together.
task = "events"

[predictors]
files = "synthetic_era5_*.nc"
variables = ["cape", "cp", "tcw"]
months = [5, 6, 7, 8]

[target]
catalogue = "synthetic_events.csv"
time = ["Start_Time", "End_Time"]
where = ["Eta > 0", "Duration <= 9"]

[split]
train = ["2001", "2005"]
test = ["2006", "2010"]

[train]
models = ["lasso-eof", "tree-eof", "logreg", "lenet", "cifar"]
members = 5
"""


def write(folder: Path, years: range = range(2001, 2011), shape: tuple[int, int] = (9, 11)) -> Path:
    """Write hourly fields, a catalogue like CatRaRE and an experiment file. Equal arguments give equal values."""
    folder.mkdir(parents=True, exist_ok=True)
    events = [_write_summer(folder, year, shape) for year in years]
    pd.concat(events).to_csv(folder / "synthetic_events.csv", index=False, date_format="%Y%m%d%H%M")
    experiment = folder / "demo.toml"
    experiment.write_text(EXPERIMENT, encoding="utf-8")
    return experiment


def _write_summer(folder: Path, year: int, shape: tuple[int, int]) -> pd.DataFrame:
    random = np.random.default_rng(year)
    # It runs into September, since the last hour's rain of August is stamped there.
    days = pd.date_range(f"{year}-05-01", f"{year}-09-01")
    instability, moisture, showers = (smooth_noise(random, len(days), shape) for _ in range(3))
    afternoon = 1 + 0.6 * np.cos((np.arange(24) - 15) * np.pi / 12)[:, None, None]

    def hourly(daily: np.ndarray, cycle: np.ndarray) -> np.ndarray:
        return (daily[:, None] * cycle).reshape(-1, *shape)

    rain = 1e-4 * np.logaddexp(0, 2 * showers + moisture)
    fields = {
        "cape": (hourly(300 * np.logaddexp(0, 1 + instability), afternoon), {"units": "J kg**-1"}),
        "cp": (hourly(rain, afternoon), {"units": "m", "GRIB_stepType": "accum"}),
        "tcw": (hourly(25 + 5 * moisture, afternoon**0.1), {"units": "kg m**-2"}),
    }
    write_era5(folder / f"synthetic_era5_{year}.nc", pd.date_range(days[0], periods=24 * len(days), freq="h"), fields)

    chance = expit(5 * (np.minimum(instability, moisture).max(axis=(1, 2)) - 0.9))
    is_event = random.random(len(days)) < chance
    # Long-lasting rain falls on any day, and the experiment's conditions must leave it out.
    is_listed = is_event | (random.random(len(days)) < 0.1)
    duration = np.where(is_event, random.integers(1, 10, len(days)), 24)
    start = days + pd.to_timedelta(np.where(is_event, random.integers(8, 16, len(days)), 2), unit="h")
    columns = {
        "Start_Time": start,
        "End_Time": start + pd.to_timedelta(duration, unit="h"),
        "Duration": duration,
    }
    return pd.DataFrame(columns | {"Eta": (0.1 + 10 * chance).round(2)})[is_listed]
