"""`hpcml preprocess` beside the usual xarray script, on synthetic files: python -m benchmarks.preprocessing

Both make daily fields on the files' grid and at 32 x 32, and write them. Start-up and hpcml's hashing are included.
`--scale 10` takes ten times the years, and needs about 50 GB of disk.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import h5py
import netCDF4
import numpy as np
import pandas as pd
import psutil
import tomli_w
import xarray as xr

from hpcml.data.synthetic import smooth_noise

FIRST_YEAR, SIZE, DISTINCT_YEARS = 1700, 32, 3


class Case(NamedTuple):
    title: str
    years: int
    days: int  # of a year, from `start`
    start: str
    steps_a_day: int
    shape: tuple[int, int]
    variables: dict[str, tuple[str, float, float]]  # units, mean and spread
    levels: tuple[int, ...] = ()

    @property
    def channels(self):
        return [f"{name}@{level}" for name in self.variables for level in self.levels] or list(self.variables)


CASES = {
    "hourly": Case(
        "summers of hourly 3x33x39",
        42,
        123,
        "05-01",
        24,
        (33, 39),
        {"cape": ("J kg**-1", 300, 400), "cp": ("m", 0, 2e-4), "tcw": ("kg m**-2", 25, 5)},
    ),
    "daily": Case(
        "years of daily 16x26x40",
        40,
        365,
        "01-01",
        1,
        (26, 40),
        {"t": ("K", 270, 5), "q": ("kg kg**-1", 0.005, 0.001), "u": ("m s**-1", 5, 8), "v": ("m s**-1", 0, 8)},
        (1000, 850, 700, 500),
    ),
}


def write_year(path, case, seed):
    """As the Climate Data Store writes: single precision with 16 significant bits, compressed, north first."""
    random, steps = np.random.default_rng(seed), case.days * case.steps_a_day + (case.steps_a_day > 1)
    axes = {
        "valid_time": (np.arange(steps), "seconds since 1970-01-01"),
        **({"pressure_level": (np.array(case.levels, float), "hPa")} if case.levels else {}),
        "latitude": (55.25 - 0.25 * np.arange(case.shape[0]), "degrees_north"),
        "longitude": (5.75 + 0.25 * np.arange(case.shape[1]), "degrees_east"),
    }
    dataset = xr.Dataset(coords={name: (name, axis, {"units": units}) for name, (axis, units) in axes.items()})
    for name, (units, mean, spread) in case.variables.items():
        noise = np.stack([smooth_noise(random, steps, case.shape) for _ in case.levels or [0]], axis=1).squeeze()
        values = mean + spread * (noise * 2**12).round() / 2**12
        dataset[name] = (
            list(axes),
            (values.clip(0) if name in ("cape", "cp") else values).astype("f4"),
            {"units": units},
        )
    encoding = {name: {"zlib": True, "complevel": 1, "shuffle": True} for name in case.variables}
    dataset.assign_attrs(title="Synthetic data in the layout of ERA5").to_netcdf(path, encoding=encoding)


def write_case(folder, case, years):
    """A few years are made, and the others are copies with other dates."""
    for number in range(years):
        path = folder / f"synthetic_{FIRST_YEAR + number}.nc"
        if number < DISTINCT_YEARS:
            write_year(path, case, number)
        else:
            shutil.copy(folder / f"synthetic_{FIRST_YEAR + number % DISTINCT_YEARS}.nc", path)
        with netCDF4.Dataset(path, "a") as file:
            start = np.datetime64(f"{FIRST_YEAR + number}-{case.start}", "s").astype(int)
            file["valid_time"][:] = start + np.arange(len(file["valid_time"])) * 86400 // case.steps_a_day
    last = FIRST_YEAR + years - 1
    dates = np.arange(f"{FIRST_YEAR}-01-01", f"{last + 1}-01-01", 5, dtype="datetime64[D]")
    pd.Series(dates.astype(str), name="date").to_csv(folder / "synthetic_events.csv", index=False)
    experiment = {
        "task": "events",
        "predictors": {"files": "synthetic_*.nc", "variables": case.channels},
        "target": {"catalogue": "synthetic_events.csv", "time": "date"},
        "split": {"train": [FIRST_YEAR, last - 1], "test": [last, last]},
        "train": {"models": ["resnet"]},
    }
    (folder / "experiment.toml").write_text(tomli_w.dumps(experiment))


# A chunk for each file, flox for the groups, no needless alignment, and one pass over the files for both outputs.
XARRAY_SCRIPT = f"""
import dask, flox, numpy as np, xarray as xr

data = xr.open_mfdataset(
    "synthetic_*.nc", combine="nested", concat_dim="valid_time", chunks={{"valid_time": -1, "latitude": -1,
    "longitude": -1}}, data_vars="minimal", coords="minimal", compat="override", join="override",
).sortby("latitude")
if "cp" in data:
    days = data.valid_time.dt.floor("D")
    days = np.unique(days[data.valid_time.dt.hour == 12])
    daily = data[["cape", "tcw"]].resample(valid_time="1D").mean()
    daily["cp"] = 1000 * data.cp.resample(valid_time="1D", closed="right", label="left").sum(min_count=24)
    data = daily.sel(valid_time=days)
centres = (np.arange({SIZE}) + 0.5) / {SIZE}
axes = {{
    name: np.interp(centres * len(data[name]) - 0.5, np.arange(len(data[name])), data[name])
    for name in ("latitude", "longitude")
}}
outputs = {{"daily.nc": data, "resized.nc": data.interp(axes)}}
dask.compute(*(out.astype("f4").drop_encoding().to_netcdf(name, compute=False) for name, out in outputs.items()))
"""

COMMANDS = {
    "xarray": [sys.executable, "-c", XARRAY_SCRIPT],
    "hpcml": [sys.executable, "-m", "hpcml", "preprocess", "experiment.toml", "--out", "run"],
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def measure(command, folder):
    """Memory is the peak of all its processes together, with shared pages counted once."""
    started, before, peak = time.perf_counter(), psutil.Process().cpu_times(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
        while True:
            with suppress(psutil.Error):  # a fork has just ended
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.2)
                break
        if status:
            log.seek(0)
            sys.exit(log.read())
    after = psutil.Process().cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(time.perf_counter() - started, cpu, peak / 1e9)


def largest_difference(folder, case, resolution, name):
    """Between the shards and the script's file, against each channel's spread. Both must have the same days."""
    worst, count = 0.0, 0
    with xr.open_dataset(folder / name) as theirs:
        for path in sorted((folder / "run/shards" / resolution).glob("part-*.h5")):
            with h5py.File(path) as file:
                ours, days = file["x"][:], file["time"][:].astype("datetime64[D]")
            same_days = theirs.isel(valid_time=slice(count, count + len(days)))
            assert (same_days.valid_time.values == days).all(), f"{name} has other days than {path}"
            expected = np.stack([same_days[variable].values for variable in case.variables], axis=1).reshape(ours.shape)
            worst = max(worst, (np.abs(ours - expected).max(axis=(0, 2, 3)) / expected.std(axis=(0, 2, 3))).max())
            count += len(days)
        assert count == theirs.sizes["valid_time"]
    return worst


def compare(folder, case, years, rounds):
    write_case(folder, case, years)
    costs = {name: [] for name in COMMANDS}
    for _ in range(rounds):
        shutil.rmtree(folder / "run", ignore_errors=True)
        for name, command in COMMANDS.items():
            costs[name].append(measure(command, folder))
    # In shrinking, hpcml averages over the cells that it merges, where `interp` takes the nearest four.
    for resolution, name, tolerance in (("source", "daily.nc", 1e-4), (str(SIZE), "resized.nc", 0.1)):
        difference = largest_difference(folder, case, resolution, name)
        assert difference < tolerance, f"{name} differs from the shards by {difference:.2g} standard deviations"
    theirs, ours = (Cost(*map(median, zip(*runs, strict=True))) for runs in costs.values())
    cells = [
        f"{middle.wall:.1f} ({min(runs).wall:.1f}-{max(runs).wall:.1f}) | {middle.cpu:.1f} | {middle.gigabytes:.2f}"
        for middle, runs in zip((theirs, ours), costs.values(), strict=True)
    ]
    print(f"| {years} {case.title} | {' | '.join(cells)} | {theirs.wall / ours.wall:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="times the papers' number of years")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="where the files are kept meanwhile")
    options = parser.parse_args()
    print("| synthetic data | xarray, s | CPU s | GB | hpcml, s | CPU s | GB | ratio |\n" + "|---" * 8 + "|")
    for case in (CASES[name] for name in options.cases or CASES):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            compare(Path(folder), case, max(2, round(case.years * options.scale)), options.rounds)


if __name__ == "__main__":
    main()
