"""Synthetic inputs of any length, made quickly: a year of noise that repeats, with a target that follows from it.

Predictors are daily and packed into bytes, which keeps the files at a quarter of the shards.
"""

from typing import NamedTuple

import netCDF4
import numpy as np
import pandas as pd

import hpcml
from hpcml.chunks import spans
from hpcml.data.synthetic import smooth_noise

FIRST_YEAR = 1801  # so that 420 years stay within pandas' dates
SUMMER, ALL_YEAR = [5, 6, 7, 8], list(range(1, 13))
SCENARIO_YEARS = 150

_PATTERNS = 367  # a prime, so that no day of the year always has the same


class Size(NamedTuple):
    years: int
    months: list[int]
    shape: tuple[int, int, int]
    test_share: float


SIZES = {
    "events": Size(42, SUMMER, (3, 33, 39), 0.25),
    "fields": Size(40, ALL_YEAR, (16, 26, 40), 0.1),
    "storms": Size(30, ALL_YEAR, (4, 23, 33), 1 / 6),
}


def days_of(years, months):
    days = np.arange(np.datetime64(f"{FIRST_YEAR}-01-01"), np.datetime64(f"{FIRST_YEAR + years}-01-01"))
    return days[np.isin(days.astype("datetime64[M]").astype(int) % 12 + 1, months)].astype(int)


def patterns(shape):
    random = np.random.default_rng(0)
    fields = np.stack([smooth_noise(random, _PATTERNS, shape[1:]) for _ in range(shape[0])], axis=1)
    return (30 * fields).clip(-120, 120).astype("i1")


def write_variable(path, name, days, shape, attributes, values_of):
    """`values_of` some days gives days x rows x columns, as they are stored."""
    with netCDF4.Dataset(path, "w") as file:
        file.title = "Synthetic data"
        axes = {
            "time": (days, {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}),
            "lat": (40 + 0.5 * np.arange(shape[-2]), {"units": "degrees_north"}),
            "lon": (0.5 * np.arange(shape[-1]), {"units": "degrees_east"}),
        }
        for axis, (values, about) in axes.items():
            file.createDimension(axis, len(values))
            file.createVariable(axis, "f8", axis).setncatts(about)
            file[axis][:] = values
        variable = file.createVariable(name, values_of(days[:1]).dtype, tuple(axes), fill_value=False)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        for span in spans(len(days), 1024):
            variable[span] = values_of(days[span])


def write_predictors(folder, task, years):
    """A file for each variable. Returns their names."""
    folder.mkdir()
    size, about = SIZES[task], {"units": "1", "scale_factor": np.float32(1 / 30)}
    days, names = days_of(years, size.months), [f"noise{number}" for number in range(size.shape[0])]
    for name, x in zip(names, patterns(size.shape).swapaxes(0, 1), strict=True):
        write_variable(folder / f"{name}.nc", name, days, size.shape, about, lambda dates, x=x: x[dates % _PATTERNS])
    return names


def write(folder, task, scale, settings):
    """Returns the experiment file, which has these further `settings`."""
    folder.mkdir(parents=True, exist_ok=True)
    size, random = SIZES[task], np.random.default_rng(1)
    years = max(7, round(scale * size.years))
    days, signal = days_of(years, size.months), patterns(size.shape)[:, :2].mean(axis=1, dtype="f4") / 20

    def noisy(days):
        clean = signal[days % _PATTERNS]
        return clean + 0.5 * random.standard_normal(clean.shape, "f4")

    if task == "events":
        is_event = signal.max(axis=(1, 2))[days % _PATTERNS] + 0.3 * random.standard_normal(len(days)) > 1.7
        pd.DataFrame({"time": days[is_event].astype("datetime64[D]")}).to_csv(folder / "events.csv", index=False)
        target = {"catalogue": "events.csv", "time": "time"}
    else:
        rain = {"units": "mm day-1", "standard_name": "lwe_precipitation_rate"}
        write_variable(folder / "rain.nc", "pr", days, size.shape, rain, lambda dates: 5 * noisy(dates).clip(0))
        target = {"files": "rain.nc"} | ({"variables": ["pr"]} if task == "fields" else {"where": ["pr > 13"]})
    first_test, last = FIRST_YEAR + years - max(1, round(size.test_share * years)), FIRST_YEAR + years - 1
    content = {
        "task": task,
        "predictors": {
            "files": "predictors/*.nc",
            "variables": write_predictors(folder / "predictors", task, years),
            "months": size.months,
        },
        "target": target,
        "split": {"train": [FIRST_YEAR, first_test - 1], "test": [first_test, last]},
    }
    path = folder / f"{task}.toml"
    path.write_text(hpcml.Experiment.from_dict(content | settings, folder).to_toml())
    return path
