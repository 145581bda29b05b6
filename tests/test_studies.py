"""The Puerto Rico study at small size, on synthetic files in its data's layout, and the list of studies."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, sets

import hpcml
from hpcml import cli

STUDIES = ROOT / "jobs/experiments"
HOURS = 5
SMALL = {"train.members": 1, "train.steps": 2, "train.batch": 2, "train.width": 4, "train.blocks": 1}


def test_no_study_is_added_unnoticed():
    """Compares names only. test_run, test_field_runs and test_storms run the other four, without their scenarios."""
    tested = {"catrare", "constraints", "convective_hazards", "era5_to_eobs", "puerto_rico"}
    assert {path.stem for path in STUDIES.glob("*.toml")} == tested


def mpas_output(cells=10):
    """Running totals of synthetic rain, with their mesh of square cells around Puerto Rico."""
    lat, lon = np.meshgrid(np.linspace(17.4, 19.1, cells + 1), np.linspace(292.6, 294.4, cells + 1), indexing="ij")
    southwest = np.arange(1, lat.size + 1).reshape(lat.shape)[:-1, :-1].reshape(-1, 1)
    totals = np.random.default_rng(0).gamma(1, 2, (2, HOURS, cells**2)).cumsum(axis=1)
    totals -= totals[:, :1]
    return xr.Dataset(
        {
            "latVertex": ("nVertices", np.radians(lat.ravel())),
            "lonVertex": ("nVertices", np.radians(lon.ravel())),
            "nEdgesOnCell": ("nCells", np.full(cells**2, 4)),
            "verticesOnCell": (("nCells", "maxEdges"), southwest + np.array([0, 1, cells + 2, cells + 1])),
            "xtime": ("Time", np.array([f"2001-09-01_{hour:02d}:00:00".ljust(64) for hour in range(HOURS)], "S64")),
            "rainc": (("Time", "nCells"), totals[0], {"units": "mm"}),
            "rainnc": (("Time", "nCells"), totals[1], {"units": "mm"}),
        }
    )


def test_puerto_rico_from_the_mesh_to_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "preprocess")
    import mesh_to_grid

    mpas_output().to_netcdf("diag.nc")
    for km in (48, 25, 12, 3):
        mesh_to_grid.main(f"diag.nc --region 17.8 18.66 -67 -66.09 --spacing {km}km --out {km}.nc".split())
        grid = xr.load_dataset(f"{km}.nc")
        for climate, first in (("current", 2001), ("future", 2041)):
            folder = tmp_path / f"data/mpas/{climate}/{km}km"
            folder.mkdir(parents=True)
            for later in (0, 4, 8, 12, 16, 17, 20):
                times = pd.date_range(f"{first + later}-09-01", periods=HOURS, freq="h")
                stronger = {name: grid[name].copy(data=grid[name] * (1 + later / 20)) for name in ("rainc", "rainnc")}
                grid.assign(stronger).assign_coords(time=times).to_netcdf(folder / f"{first + later}.nc")

    study = shutil.copy(STUDIES / "puerto_rico.toml", tmp_path)
    with pytest.raises(SystemExit, match="0"):
        cli.app(["run", str(study), *sets(SMALL | {"train.workers": 1})])
    run = hpcml.open_run("runs/puerto_rico")
    assert (run.path / "report.html").exists()
    assert {"cgp", "gan"} < set(run.scores().model)
    assert {"48to25", "25to12", "12to3"} < {name.rpartition("_")[2] for name in run.scores().variable}
    assert set(run.predictions("gan").time.dt.year.values) == {2058, 2061}
    assert run.predictions("gan").sizes["time"] == 2 * (HOURS - 1)
