"""Ladders and storm scenarios on the output of real climate and weather models, against sums made with xarray."""

import json
import re

import numpy as np
import pytest
import xarray as xr

import hpcml
from hpcml.tasks.ladder.data.shards import RungShards

RAIN = {"task": "ladder", "target": {"variables": ["pr"]}}


def run(folder, out, **settings):
    return hpcml.run(hpcml.Experiment.from_dict(settings, folder), out)


def test_invariance_between_two_periods_of_a_regional_climate_model(real_data, tmp_path):
    """A third climate is the first with half of its detail within the coarse cells, which must be found."""
    past, future = (xr.load_dataset(real_data / f"iberia/racmo_{name}.nc") for name in ("historical", "rcp85"))
    blocks = past.pr.coarsen(rlat=2, rlon=2).mean().values.repeat(2, axis=1).repeat(2, axis=2)
    past.assign(pr=past.pr.copy(data=(past.pr + blocks) / 2)).drop_encoding().to_netcdf(tmp_path / "smooth.nc")

    def climate(path, year):
        split = {"train": [f"{year}-12", f"{year + 5}-02"], "test": [f"{year + 5}-12", f"{year + 7}-02"]}
        return {"files": {"50": str(path)}, "split": split}

    climates = {
        "past": climate(real_data / "iberia/racmo_historical.nc", 1982),
        "smooth": climate(tmp_path / "smooth.nc", 1982),
        "future": climate(real_data / "iberia/racmo_rcp85.nc", 2080),
    }
    train = {"models": ["cgp"], "members": 3, "draws": 6, "workers": 1}
    found = run(tmp_path, tmp_path / "run", **RAIN, rungs=[{"km": 100}, {"km": 50}], climates=climates, train=train)
    splits = RungShards(found.path / "shards/source").manifest.climates["future"].splits
    assert [split.groups for split in splits.values()] == [5 * 13, 2 * 13]  # a winter has 13 weeks

    real, planted = json.loads((found.path / "results.json").read_text())["fitted"]["invariance"]
    assert (real["verdict"], planted["verdict"]) == ("no break found", "breaks")
    truth = future.sel(time=slice("2085-12", "2087-02"))
    coarse = truth.coarsen(rlat=2, rlon=2).mean()
    drawn = {name: found.predict(coarse, climate=name).pr_draws for name in climates}
    variance = {name: draws.astype(float).var(["time", "draw"]).sum().item() for name, draws in drawn.items()}
    for verdict in (real, planted):
        assert verdict["ratio"] == pytest.approx(variance[verdict["climate"]] / variance["future"], rel=1e-4)
    assert real["own_share"] == pytest.approx(variance["future"] / (truth.pr / 24).var("time").sum().item(), rel=1e-4)
    for axis in ("lat", "lon"):
        np.testing.assert_allclose(drawn["future"][axis], truth[axis], atol=0.01)
    assert truth.pr.quantile(0.9999) < 5 * 24  # so that a score at 5 mm/h would rest on next to nothing
    assert re.findall(r'alt="Fractions skill at (\d)', (found.path / "report.html").read_text()) == ["1"]


def test_two_weather_models_are_paired_and_placed(real_data, tmp_path):
    """There is one day, so the test period is a copy of three of its hours, and no score means anything."""
    files = {name: real_data / f"simulations/{name}_NW.nc" for name in ("arpege", "arome")}
    coarse, fine = (xr.load_dataset(path).drop_encoding() for path in files.values())
    for name, day in zip(files, (coarse.isel(time=[2, 8, 14, 20]), fine.isel(time=[8, 14, 20])), strict=True):
        day.assign_coords(time=day.time + np.timedelta64(10, "D")).to_netcdf(tmp_path / f"{name}.nc")
    found = run(
        tmp_path,
        tmp_path / "run",
        **RAIN,
        rungs=[{"km": km, "files": [str(files[n]), f"{n}.nc"]} for km, n in zip((11, 2.75), files, strict=True)],
        split={"train": ["2018-05-01", "2018-05-02"], "test": ["2018-05-11", "2018-05-12"]},
        train={"models": ["cgp"], "members": 1, "draws": 2, "validation": "none", "workers": 1},
    )
    truth, interpolated = fine.pr.sortby("lat"), coarse.pr.interp(lat=fine.lat, lon=fine.lon).sortby("lat")
    assert RungShards(found.path / "shards/source").manifest.climates[""].unpaired == 1
    np.testing.assert_allclose(found.predictions("bilinear").pr, interpolated[[8, 14, 20]], atol=1e-5)
    error = ((interpolated - truth)[[8, 14, 20]] ** 2).mean().item() ** 0.5
    assert found.ranking().rmse["pr_11to2.75", "bilinear"] == pytest.approx(error, rel=1e-4)
    predicted = found.predict(files["arpege"], "cgp")
    xr.testing.assert_allclose(predicted.pr.coords.to_dataset(), truth.coords.to_dataset())


def test_heavy_rain_in_a_climate_model(real_data, tmp_path):
    names = ["psl", "ta850", "hus850"]
    found = run(
        real_data,
        tmp_path,
        task="storms",
        predictors={"files": "iberia/ncep.nc", "variables": names},
        target={"files": "iberia/eobs.nc", "where": ["pr >= 20"]},
        split={"train": ["1982-12", "1997-02"], "test": ["1997-12", "2002-02"]},
        train={"models": ["twopart"], "members": 1, "steps": 30, "patch": 3, "workers": 1},
        scenarios={"cnrm": {"files": "iberia/cnrm_*.nc", "adjust": "none"}},
    )
    page, ncep = (tmp_path / "report.html").read_text(), xr.load_dataset(real_data / "iberia/ncep.nc")[names]
    rain = xr.load_dataset(real_data / "iberia/eobs.nc").pr.sel(time=slice("1997-02"))
    # Every fifth row and column lies on the edge of a cell, and belongs to the one to the north or east.
    wettest = rain.assign_coords({axis: np.floor(rain[axis] / 2.5 + 0.5) for axis in ("lat", "lon")})
    wettest = wettest.groupby("lat").max().groupby("lon").max()
    cells = wettest.notnull().any("time").sum().item()
    assert f"{(wettest >= 20).sum().item()} storms among {wettest.count().item()} labels, in {cells} of the 35" in page

    trained = ncep.sel(time=slice("1997-02"))
    for name, years in {"historical": "1982 to 2002", "rcp85": "2080 to 2100"}.items():
        model = xr.load_dataset(real_data / f"iberia/cnrm_{name}.nc")[names]
        inside = {axis: ncep[axis].values.clip(*model[axis].values[[0, -1]]) for axis in ("lat", "lon")}
        model = model.interp(inside).assign_coords(lat=ncep.lat, lon=ncep.lon)
        outside = 100 * ((model < trained.min("time")) | (model > trained.max("time"))).mean()
        stated = re.search(rf"Inputs of {years} outside.*?: psl (.*?)%, ta850 (.*?)%, hus850 (.*?)%", page)
        np.testing.assert_allclose(np.array(stated.groups(), float), outside.to_array(), atol=0.05)

    p, maps = found.scenario("cnrm", "twopart").probability, xr.load_dataset(tmp_path / "maps/cnrm.nc").squeeze()
    change = p.sel(time=slice("2080", None)).mean("time") - p.sel(time=slice("1997-02")).mean("time")
    np.testing.assert_allclose(maps.probability_mean_change.sel(model="twopart"), change, atol=2e-4)
    assert maps.probability_mean_change.units == "per cell and day"
    assert 'alt="Map of the change under cnrm"' in page

    own = [xr.load_dataset(path).pr.interp(lat=40, lon=-5) for path in sorted(real_data.glob("iberia/cnrm_*.nc"))]
    own = xr.concat(own, "time")
    frequency = (wettest.sel(lat=16, lon=-2) >= 20).mean().item()
    limit = own.sel(time=slice("1997-02")).quantile(1 - frequency)
    np.testing.assert_array_equal(found.scenario("cnrm", "climate-model").probability.sel(lat=40, lon=-5), own > limit)
    assert "The climate model's own change is" in page
