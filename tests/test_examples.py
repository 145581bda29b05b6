"""The manual's commands and snippets, run as they are written on synthetic files.

A page's blocks run in order, in a folder that has the files which the manual names (`write_files`). A block that
begins with a file's name, as in `# heavy.toml`, is saved under it. Not run are blocks that match `ELSEWHERE`, and shell
lines that begin with one of `SETTING_UP`. Downloads only list their requests, and all training is cut to `SHORT`.
"""

import glob
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT
from test_budget import synthetic as simulation

import hpcml
from hpcml import Experiment, api, cli, scheduler
from hpcml.data.synthetic import smooth_noise
from hpcml.tasks.events import demo

ELSEWHERE = re.compile(r"^[^#\n]*(\b(srun|sbatch|mpirun|horovodrun|module load|submitit\.)|slurm/\w+\.sh)", re.M)
SETTING_UP = ("make ", "pip ", "git ", "cd ", "cp ", "source ", "export ", "python -m venv", ".venv/")
SHORT = {"train.members": 1, "train.steps": 2, "train.batch": 4, "train.workers": 1}
UNITS = {"cape": "J kg**-1", "cp": "m", "tcw": "kg m**-2", "msl": "Pa", "t": "K", "q": "kg kg**-1", "tp": "m"}
USUAL = {"msl": 101_000, "t": 275}


def blocks(page):
    found = re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [(language, text) for language, text in found if not ELSEWHERE.search(text)]


def save(dataset, *paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.to_netcdf(path)


def synthetic_era5():
    """Hourly, for some weeks of 2010 and of 2011, between which the manual's experiments split."""
    days = pd.date_range("2010-05-01", periods=61).append(pd.date_range("2011-05-01", periods=20))
    times = np.add.outer(days.to_numpy(), np.arange(24).astype("m8[h]")).ravel()
    axes = {"valid_time": times, "latitude": np.linspace(55.25, 47.25, 4), "longitude": np.linspace(5.75, 15.25, 4)}
    random, era5 = np.random.default_rng(0), xr.Dataset(coords=axes)
    for name, units in UNITS.items():
        values = np.exp(smooth_noise(random, len(days), (4, 4))).repeat(24, axis=0)
        about = {"units": units, "GRIB_stepType": "accum" if units == "m" else "instant"}
        era5[name] = tuple(axes), USUAL.get(name, 0) + values * (2e-4 if units in ("m", "kg kg**-1") else 1), about
    return era5.assign({name: era5[name].expand_dims(pressure_level=[850], axis=1) for name in "tq"})


def write_files():
    era5 = synthetic_era5()
    for name in era5.keys() - {"tp"}:
        save(era5[[name]], f"data/era5/{name}.nc", f"data/new/{name}.nc")
    save(era5[["tp"]], "data/rain/tp.nc")
    save(era5, "new.nc", "era5_2024_05.nc")
    save(era5.assign_coords(valid_time=era5.indexes["valid_time"] + pd.DateOffset(years=80)), "later.nc")
    save(era5.rename(tcw="prw"), "model_rcp85.nc")
    rain = (24e3 * era5.tp[::24]).assign_attrs(units="mm", GRIB_stepType="instant")
    save(rain.to_dataset(name="rr"), "data/eobs/rr.nc")
    catalogue = demo.write(Path("demo"), range(2010, 2012), (2, 2)).with_name("synthetic_events.csv")
    catalogue.rename("data/events.csv")
    for name in ("cm1out_1.nc", "plus4/1.nc", "control/1.nc", "plus4.nc", "plus2.nc", "control.nc"):
        save(simulation(times=8, strength=len(name)), name)

    events = api.init("events", Path())
    events.write_text(events.read_text() + '[scenarios.cnrm]\nfiles = "new.nc"\nadjust = "none"\n')
    shutil.unpack_archive(ROOT / "tests/stored/ladder-format1.zip", "ladder")
    shutil.copytree("ladder/run", "runs/ladder")
    save(xr.load_dataset("ladder/data/synthetic_current.nc").coarsen(x=4, y=4).mean(), "coarse.nc")
    rain = {
        "predictors.variables": ["msl", "tcw"],
        "train.models": ["unet"],
        "scenarios.cnrm.files": ["new.nc", "later.nc"],
    }
    rain |= {"split.train": ["2010", "2010"], "split.test": ["2011", "2011"]}
    hpcml.run(Experiment.load(api.init("fields", Path()), rain), "runs/rain", stages=["train", "evaluate"])
    short_demo = demo.write(Path("runs/demo/synthetic"), range(2005, 2007), (3, 3))
    hpcml.run(short_demo, stages=["preprocess"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    load = Experiment.load
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        patch.syspath_prepend(ROOT / "preprocess")
        patch.setattr(scheduler, "is_present", lambda: False)
        patch.setattr(Experiment, "load", lambda path, overrides=None: load(path, {**(overrides or {}), **SHORT}))
        write_files()
        yield


def run_line(line, monkeypatch):
    """As a shell would: comments go, and patterns outside quotes become files."""
    words = []
    for word in shlex.split(line, comments=True):
        is_pattern = "*" in word and word in line.split()
        words += sorted(glob.glob(word)) if is_pattern else [word]  # noqa: PTH207
    match words:
        case ["hpcml", "init", task]:
            Path(f"{task}.toml").unlink(missing_ok=True)
            cli.app(words[1:], standalone_mode=False)
        case ["hpcml", *arguments]:
            cli.app(arguments, standalone_mode=False)
        case ["python", "preprocess/era5.py", *arguments]:
            monkeypatch.setattr(sys, "argv", ["era5.py", *arguments, "--dry-run"])
            runpy.run_path(str(ROOT / "preprocess/era5.py"), run_name="__main__")
        case _:
            pytest.fail(f"no rule runs or skips: {line}")


@pytest.mark.parametrize(
    "page",
    [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if blocks(page)],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, folder, monkeypatch):
    names = {"hpcml": hpcml, "dataset": xr.load_dataset("new.nc")}
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.(toml|py))\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":
            tomllib.loads(text)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                try:
                    if line and not line.startswith(SETTING_UP):
                        run_line(line, monkeypatch)
                except SystemExit as ended:
                    assert not ended.code, line
