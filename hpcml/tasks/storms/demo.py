"""Synthetic seasons with a known rule: storms need instability and shear, and moist air in the cell to the west."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from hpcml.data.synthetic import smooth_noise
from hpcml.physics import convection

LEVELS = np.array([1000, 850, 700, 500, 300])
EXPERIMENT = """\
# Synthetic data: storms follow WMAXSHEAR in the afternoon, and the morning's humidity one cell to the west.
task = "storms"

[predictors]
files = "synthetic_levels.nc"
variables = [
    "t@1000", "t@850", "t@700", "t@500", "t@300", "q@1000", "q@850", "q@700", "q@500", "q@300",
    "u@850", "v@850", "u@500", "v@500",
]
indices = ["shear", "k_index", "cape", "wmaxshear"]
step = "12h"
history = 2

[target]
catalogue = "synthetic_reports.csv"
time = "time"
position = ["lat", "lon"]

[split]
train = ["2001", "2005"]
test = ["2006", "2007"]

[train]
models = ["twopart", "autoencoder"]   # and "catboost", where that is installed
members = 5
steps = 200
"""


def write(folder: Path, years: range = range(2001, 2008), shape: tuple[int, int] = (6, 8)) -> Path:
    """Write the data, an experiment file and the true probabilities. Equal arguments give equal values."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    times = pd.date_range(f"{years[0]}-01-01", f"{years[-1]}-12-31 12:00", freq="12h")
    times = times[(times.month >= 5) & (times.month <= 8)]
    warmth, moisture, aloft, u, v = (smooth_noise(random, len(times), shape) for _ in range(5))
    summer = np.cos((times.day_of_year.to_numpy() - 190) / 58)[:, None, None]

    def profile(values: list[float]) -> np.ndarray:
        return np.array(values)[:, None, None, None]

    t = profile([290, 282, 274, 258, 231]) + profile([1, 0.8, 0.6, 0.4, 0.3]) * (2.5 * warmth + 6 * summer)
    dampness = profile([0.6, 0.6, 0.5, 0.4, 0.4]) + 0.1 * np.array([moisture, moisture, aloft, aloft, aloft])
    fields = {
        "t": (t, "K"),
        "q": (convection.specific_humidity(profile(list(LEVELS)), t, dampness.clip(0.05, 1)), "kg kg**-1"),
        "u": (profile([0.2, 0.4, 0.7, 1, 1.4]) * (14 + 7 * u), "m s**-1"),
        "v": (profile([0.2, 0.4, 0.7, 1, 1.4]) * 7 * v, "m s**-1"),
    }
    axes = {"latitude": 58.0 - np.arange(shape[0]), "longitude": 35.0 + np.arange(shape[1])}
    xr.Dataset(
        {
            name: (("valid_time", "pressure_level", *axes), values.swapaxes(0, 1).astype("f4"), {"units": units})
            for name, (values, units) in fields.items()
        },
        {"valid_time": times, "pressure_level": LEVELS, **axes},
        {"title": "Synthetic data in the layout of ERA5"},
    ).to_netcdf(folder / "synthetic_levels.nc")

    shear = convection.bulk_shear(*(fields[name][0][level] for level in (1, 3) for name in "uv"))
    severity = convection.wmaxshear(convection.cape(LEVELS, t, fields["q"][0]), shear)
    upstream = aloft[::2, :, np.arange(-1, shape[1] - 1).clip(0)]
    chance = expit(severity[1::2] / 110 + 1.5 * upstream - 6.5)
    truth = xr.Dataset({"probability": (("time", *axes), chance)}, {"time": times[::2], **axes})
    truth.assign_attrs(title="The synthetic rule").to_netcdf(folder / "synthetic_truth.nc")
    day, row, column = np.nonzero(random.random(chance.shape) < chance)
    reports = {
        "time": times[::2][day] + pd.to_timedelta(random.integers(12 * 60, 24 * 60, len(day)), unit="min"),
        "lat": (axes["latitude"][row] + random.uniform(-0.45, 0.45, len(day))).round(2),
        "lon": (axes["longitude"][column] + random.uniform(-0.45, 0.45, len(day))).round(2),
    }
    pd.DataFrame(reports).to_csv(folder / "synthetic_reports.csv", index=False)
    experiment = folder / "demo.toml"
    experiment.write_text(EXPERIMENT, encoding="utf-8")
    return experiment
