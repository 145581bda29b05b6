"""Predictions on new files, scenarios and the report, on small synthetic data."""

import json
import shutil
import subprocess
import tracemalloc

import netCDF4
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import command, day_numbers, fields, source
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpcml
from hpcml import Experiment, InputError
from hpcml.data.predictors.new_files import NewFiles
from hpcml.errors import MemberWarning
from hpcml.experiment.sections import Predictors
from hpcml.pipeline.apply import scenarios
from hpcml.report.contents import Contents
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.fields import demo

FIELDS = {
    "split.train": ["2001", "2005"],
    "split.test": ["2006", "2007"],
    "predictors.months": [12, 1, 2],
    "predictors.transform.tcw": "sqrt",
    "target.variables": ["tmin", "tmean", "tmax"],
    "target.ordered": True,
    "train.models": ["ridge", "deepesd", "free"],
    "train.members": 5,
    "train.steps": 30,
    "models.free": {"base": "ridge", "head": "shared", "variables": ["msl", "tcw"]},
}
CMIP = {"msl": "psl", "tcw": "prw", "u10": "uas", "valid_time": "time", "latitude": "lat", "longitude": "lon"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With a climate model on 360 days whose water vapour is 30% too high, and rises by 20% a century."""
    folder = demo.write(tmp_path_factory.mktemp("fields"), range(2001, 2008), (5, 7), (5, 7)).parent
    weather = xr.load_dataset(folder / "synthetic_era5.nc").isel(valid_time=slice(5 * 365)).rename(CMIP)
    days = (365 * np.arange(5)[:, None] + np.r_[:330, 335:365]).ravel()
    for name, first, years in (("historical", 1981, 30), ("future", 2071, 30)):
        model = weather.isel(time=np.resize(days, 360 * years)).drop_encoding()
        model["time"] = xr.date_range(f"{first}-01-01 12:00", periods=360 * years, calendar="360_day")
        model["prw"] = model.prw.copy(data=model.prw * 1.3 * (1 + 0.002 * (model.time.dt.year - 2003)))
        model["psl"] = (model.psl / 100 + 7).assign_attrs(units="hPa")
        model.to_netcdf(folder / f"model_{name}.nc")
    return folder


SCENARIOS = {
    "scenarios.model": {"files": "model_*.nc", "variables": {"tcw": "prw"}},
    "scenarios.across": {
        "files": "model_*.nc",
        "variables": {"tcw": "prw"},
        "adjust": "anomaly",
        "periods": [[1981, 2100], [2081, 2100]],
    },
    "scenarios.past": {"files": "synthetic_era5.nc", "adjust": "none"},
}


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    experiment = Experiment.load(data / "demo.toml", FIELDS | SCENARIOS)
    return hpcml.run(experiment, tmp_path_factory.mktemp("projected") / "a <b> $x$")


@pytest.fixture(scope="module")
def moved(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("moved") / "run"
    shutil.copytree(run.path, out, ignore=shutil.ignore_patterns("shards", "scenarios", "experiment.toml"))
    return hpcml.open_run(out)


@pytest.fixture(scope="module")
def winter(data):
    return xr.load_dataset(data / "synthetic_era5.nc").sel(valid_time="2007-01").drop_encoding()


@pytest.mark.parametrize("model", ["ridge", "deepesd", "blend"])
def test_a_moved_run_predicts_its_own_test_days(run, moved, winter, model):
    xr.testing.assert_allclose(moved.predict(winter, model), run.predictions(model).sel(time="2007-01"), atol=1e-4)


def test_events_are_predicted_from_hourly_files_by_the_command(small, finished, tmp_path):
    file, out = small.parent / "synthetic_era5_2003.nc", tmp_path / "p.nc"
    assert "1 days are left out" in command("predict", finished.path, file, "--out", out, "--model", "blend").stderr
    np.testing.assert_allclose(xr.load_dataset(out).probability, finished.predictions("blend").probability, atol=1e-6)
    own = shutil.copy(file, tmp_path / "mine.nc")
    assert "no earlier prediction" in command("predict", finished.path, file, "--out", own, status=2).stderr


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.sets(st.sampled_from(["names", "order", "flip", "shift", "larger", "units", "noleap", "noon"])))
def test_the_same_weather_gives_the_same_answer(moved, winter, changes):
    other = winter
    if "larger" in changes:
        other = other.pad(latitude=2, longitude=3, constant_values=1, keep_attrs=True)
        other["latitude"], other["longitude"] = 59.25 - 2 * np.arange(9), 1 + 9.5 / 6 * np.arange(13)
    if "units" in changes:
        other = other.assign(
            msl=(other.msl / 100).assign_attrs(units="hPa"), u10=(other.u10 * 3.6).assign_attrs(units="km/h")
        )
    if "flip" in changes:
        other = other.isel(latitude=slice(None, None, -1))
    if "shift" in changes:
        other = other.assign_coords(longitude=other.longitude - 360)
    if "order" in changes:
        other = other.transpose("longitude", "valid_time", "latitude")
    if "noon" in changes:
        other = other.assign_coords(valid_time=other.valid_time + np.timedelta64(12, "h"))
    if "noleap" in changes:
        other = other.convert_calendar("noleap", "valid_time")
    found = (
        moved.predict(other.rename(CMIP), "ridge", variables={"tcw": "prw"}, adjust="none")
        if "names" in changes
        else moved.predict(other, "ridge", adjust="none")
    )
    np.testing.assert_allclose(found.tmax, moved.predict(winter, "ridge").tmax, atol=1e-3)
    assert found.time.dt.calendar == ("noleap" if "noleap" in changes else "proleptic_gregorian")


@pytest.mark.parametrize(
    "projection",
    ["+proj=lcc +lat_1=45 +lat_2=55 +lat_0=51 +lon_0=10", "+proj=ob_tran +o_proj=longlat +o_lat_p=39 +lon_0=10"],
)
def test_projected_grids_are_regridded(moved, winter, projection):
    """On fields that are linear in latitude and longitude, interpolation is all but exact."""
    system, axis = pyproj.CRS(f"{projection} +R=6371000"), np.linspace(-7, 7, 41) * (1e5 if "lcc" in projection else 1)
    lon, lat = pyproj.Transformer.from_crs(system, "+proj=longlat +R=6371000", always_xy=True).transform(
        *np.meshgrid(axis, axis)
    )

    def tilted(lat, lon):
        with xr.set_options(keep_attrs=True):
            return winter.mean(["latitude", "longitude"]) * (1 + 1e-4 * (lat - lon))

    curved = {name: xr.DataArray(values, dims=["y", "x"]) for name, values in {"lat": lat, "lon": lon}.items()}
    found = moved.predict(tilted(**curved).assign_coords(curved), "ridge")
    np.testing.assert_allclose(
        found.tmin, moved.predict(tilted(winter.latitude, winter.longitude), "ridge").tmin, atol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.drop_vars("u10"), "unknown variable 'u10'"),
        (lambda w: w.rename(tcw="prw"), "unknown variable 'tcw'.*map it"),
        (lambda w: w.isel(latitude=slice(3)), "'msl' does not cover the predictors"),
        (lambda w: w.isel(longitude=[0, 1, 5, 6]), "has a hole of 6.3"),
        (lambda w: w.assign(msl=w.msl.assign_attrs(units="K")), "cannot be converted to the 'Pa' of the training"),
        (lambda w: w.assign(msl=w.msl.drop_attrs(deep=False)), "cannot be converted"),
        (lambda w: w.assign(valid_time=w.valid_time + np.timedelta64(180, "D")), "trained on months"),
        (lambda w: w.assign(tcw=w.tcw.where(w.latitude > 48)), "no day is whole.*'tcw' on 31 days"),
    ],
)
def test_files_that_do_not_fit_are_refused_by_name(moved, winter, change, message):
    with pytest.raises(InputError, match=message):
        moved.predict(change(winter))


def test_units_and_a_member_can_be_stated_for_predictions_and_scenarios(data, run, moved, winter, tmp_path):
    odd = winter.assign(msl=(winter.msl / 100).assign_attrs(units="Pa"))
    xr.concat([odd * 1.01, odd], "number", combine_attrs="drop_conflicts").assign_coords(number=[1, 2]).to_netcdf(
        file := tmp_path / "odd.nc"
    )
    line, expected = (
        ["predict", moved.path, file, "--model=ridge", "--out", tmp_path / "p.nc"],
        moved.predict(winter, "ridge"),
    )
    assert "number = 1" in command(*line, status=2).stderr
    assert "hPa" in command(*line, "--select=number=2", status=2).stderr
    command(*line, "--select=number=2", "--units=msl=hPa")
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "p.nc").tmax, expected.tmax, atol=1e-3)

    stated = {"files": str(file), "adjust": "none", "units": {"msl": "hPa"}, "select": {"number": 2}}
    experiment = Experiment.load(data / "demo.toml", FIELDS | {"scenarios.odd": stated})
    found = hpcml.run(experiment, shutil.copytree(run.path, tmp_path / "run")).scenario("odd", "ridge")
    np.testing.assert_allclose(found.tmax_mean, expected.tmax, atol=1e-3)


def test_hourly_maxima_are_not_given_to_a_run_that_may_have_averaged_them(tmp_path):
    described = source(tmp_path, (fields(name="mx2t") + 280), variables=["mx2t"]).describe()
    described = described.changed(channels=[described.channels[0].changed(statistic="mean")], fingerprint="earlier")
    given = [tmp_path / "0.nc"], described, Predictors(files="unused", variables="mx2t"), {}
    with pytest.raises(InputError, match="may have taken the mean"):
        NewFiles(*given)


def test_time_bounds_and_odd_attributes_of_a_dataset_change_nothing(moved, winter):
    start = winter.valid_time.values
    noon = winter.assign_coords(valid_time=("valid_time", start + np.timedelta64(12, "h"), {"bounds": "bounds"}))
    noon["bounds"] = ("valid_time", "two"), np.column_stack([start, start + np.timedelta64(1, "D")])
    noon.msl.attrs["regridded"] = True
    xr.testing.assert_equal(moved.predict(noon.assign_attrs(history=None), "ridge"), moved.predict(winter, "ridge"))


@pytest.mark.parametrize(("statistic", "step"), [({}, "1D"), ({}, "6h"), ({"tp": "mean", "ssrd": "max"}, "1D")])
def test_totals_and_fluxes_of_the_same_weather_are_the_same_inputs(tmp_path, statistic, step):
    random, hours = np.random.default_rng(0), fields(days=3).t
    rain, sun = (hours.copy(data=np.repeat(random.random((24, 3, 4)), 3, axis=0)).drop_attrs() for _ in range(2))
    era5 = xr.Dataset({"tp": (rain / 1000).assign_attrs(units="m"), "ssrd": (sun * 3600).assign_attrs(units="J m**-2")})
    era5["time"] = era5.time + np.timedelta64(1, "h")
    cmip = xr.Dataset({"pr": (rain / 3600).assign_attrs(units="kg m-2 s-1"), "rsds": sun.assign_attrs(units="W m-2")})
    cmip.isel(time=slice(None, None, 3)).to_netcdf(tmp_path / "cmip.nc")
    settings = {"variables": ["tp", "ssrd"], "statistic": statistic, "step": step}
    trained, days = source(tmp_path, era5, **settings), day_numbers("2001-06-01", "2001-06-03")
    found = NewFiles([tmp_path / "cmip.nc"], trained.describe(), Predictors(files="unused", **settings), {}).read(days)
    np.testing.assert_allclose(found, trained.read(days).reshape(found.shape), rtol=1e-5)


def test_nothing_is_extrapolated_in_silence(moved, winter):
    found = moved.predict(
        winter.isel(latitude=slice(4)).assign(u10=winter.u10[:, :4].copy(data=winter.u10[:, :4] + 35))
    )
    assert "7 of the 35 predictor points lie up to a cell beyond" in found.comment
    assert "u10 100.00%" in found.comment
    with pytest.raises(InputError, match="must cover it"):
        moved.predict(winter, adjust="monthly")


def test_a_planted_bias_is_removed_and_a_planted_trend_comes_back(data, run, moved):
    file = run.scenario("model", "ridge")
    assert file.time.dt.calendar == "360_day"
    assert file.sizes["time"] == 60 * 90
    observed = xr.load_dataset(data / "synthetic_observations.nc").sel(time=slice("2001", "2005"))
    usual = observed.tmean.sel(time=observed.time.dt.season == "DJF").mean().item()
    assert file.tmean_mean.sel(time=slice("2001", "2005")).mean().item() == pytest.approx(usual, abs=0.1)
    both = sorted(data.glob("model_*.nc"))
    unadjusted, adjusted = (
        moved.predict(both, "ridge", variables={"tcw": "prw"}, adjust=how) for how in ("none", "monthly")
    )
    assert unadjusted.tmean.sel(time=slice("2001", "2005")).mean() > usual + 2
    np.testing.assert_allclose(adjusted.tmean, file.tmean, atol=1e-4)

    trends = pd.read_csv(next((run.path / "figures").glob("*predictors-under-model.csv"))).query("variable == 'tcw'")
    water = xr.load_dataset(data / "synthetic_era5.nc").tcw.sel(valid_time=slice("2001", "2005"))
    planted = 0.002 * water.sel(valid_time=water.valid_time.dt.season == "DJF").mean().item()
    assert np.polyfit(trends.year, trends.value, 1)[0] == pytest.approx(planted, rel=0.03)

    scores = run.scores().query(
        "split == 'model' and model == 'ridge' and member == 'ensemble' and variable == 'tmean'"
    )
    winters = file.tmean_mean.mean(["lat", "lon"]).resample(time="YS-DEC").mean().dropna("time")
    winters = pd.Series(winters.values, winters.time.dt.year.values)
    expected = {
        "change": winters.loc[2071:2099].mean() - winters.loc[2001:2004].mean(),
        "trend": 100 * np.polyfit(np.arange(2071, 2100), winters.loc[2071:2099], 1)[0],
    }
    assert scores.query("of == 'mean'").set_index("metric").value.to_dict() == pytest.approx(expected, rel=1e-3)
    assert expected["change"] > 1


def test_the_reanalysis_as_a_scenario_gives_the_test_predictions_and_order_is_counted(run):
    past, test = run.scenario("past", "blend").sel(time=slice("2006", None)), run.predictions("blend")
    names = ["tmin", "tmean", "tmax"]
    xr.testing.assert_allclose(past.drop_vars(names).rename({f"{name}_mean": name for name in names}), test, atol=1e-4)
    violations = run.scores().query("split == 'model' and metric == 'violations' and member == 'ensemble'")
    free = run.scenario("model", "free")
    broken = ((free.tmin_mean > free.tmean_mean) | (free.tmean_mean > free.tmax_mean)).sum() / free.tmin.count()
    assert violations.set_index("model").value.to_dict() == pytest.approx(
        {"free": 100 * broken.item(), "ridge": 0, "deepesd": 0, "blend": 0}
    )


def test_a_change_of_scenarios_trains_nothing_and_a_mistake_in_one_is_refused_first(data, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    kept = [out / "members/ridge/0/provenance.json", out / "scenarios/past/ridge.nc", out / "results.json"]
    before = [path.stat().st_mtime_ns for path in kept]
    again = hpcml.run(
        Experiment.load(data / "demo.toml", FIELDS | {"scenarios.past": SCENARIOS["scenarios.past"]}), out
    )
    assert [path.stat().st_mtime_ns for path in kept] == before
    assert set(again.scores().split) == {"validation", "test", "past"}
    assert not list((out / "figures").glob("*under-model*"))
    for scenario, message in (
        ({"files": "model_future.nc", "variables": {"tcw": "prw"}}, "Add the historical"),
        ({"files": "model_*.nc"}, "'tcw'"),
    ):
        with pytest.raises(InputError, match=f"scenarios.wrong: .*{message}"):
            hpcml.run(Experiment.load(data / "demo.toml", FIELDS | {"scenarios.wrong": scenario}), tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_other_periods_and_months_need_only_a_new_report_and_other_members_discard_a_scenario(data, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    before = (out / "scenarios/model/ridge.nc").stat().st_mtime_ns
    chosen = {"scenarios.model": SCENARIOS["scenarios.model"] | {"periods": [2081, 2090]}, "report.months": [1]}
    again = hpcml.run(Experiment.load(data / "demo.toml", FIELDS | chosen), out)
    assert (out / "scenarios/model/ridge.nc").stat().st_mtime_ns == before
    january = again.scenario("model").tmax_mean.sel(time=again.scenario("model").time.dt.month == 1)
    expected = january.sel(time=slice("2081", "2090")).mean("time") - january.sel(time=slice("2001", "2005")).mean(
        "time"
    )
    mapped = pd.read_csv(next((out / "figures").glob("*map-of-the-change*.csv"))).query("variable == 'tmax'")
    np.testing.assert_allclose(
        mapped.set_index(["lat", "lon"]).change.sort_index(), expected.to_series().dropna().sort_index(), atol=1e-3
    )

    fewer = hpcml.run(Experiment.load(data / "demo.toml", FIELDS | {"train.members": 4}), out, stages=["evaluate"])
    assert not list(out.glob("scenarios/*/*.nc"))
    with pytest.raises(InputError, match="unknown finished scenario"):
        fewer.scenario("model")


def test_a_lead_time_stations_that_open_late_and_no_validation(data, tmp_path):
    """The reanalysis as a scenario has the observed level, although the coldest points have few values."""
    observed = xr.load_dataset(data / "synthetic_observations.nc")
    observed.where((observed.time.dt.year > 2004) | (observed.tmean.mean("time") > 8)).to_netcdf(tmp_path / "late.nc")
    weather = xr.load_dataset(data / "synthetic_era5.nc")
    weather.sel(valid_time=weather.valid_time.dt.season == "DJF").to_netcdf(tmp_path / "winters.nc")
    settings = {
        "predictors.files": [str(tmp_path / "winters.nc"), "synthetic_orography.nc"],
        "target": {"files": str(tmp_path / "late.nc"), "variables": "tmean", "lead": 1},
        "train": {"models": "ridge", "members": 1, "validation": "none"},
        "scenarios.same.files": str(tmp_path / "winters.nc"),
    }
    experiment = Experiment.load(data / "demo.toml", settings)
    contents = Contents(StoredRun(RunFolder(hpcml.run(experiment, tmp_path / "run").path)), experiment, {})
    (projection,) = contents.projections
    modelled = contents.series(projection.annual, "ridge", "tmean")["ensemble"][projection.reference].mean()
    assert modelled == pytest.approx(contents.observed_mean("tmean", projection.reference), abs=0.15)

    with pytest.warns(MemberWarning):
        failed = hpcml.run(
            Experiment.load(data / "demo.toml", settings | {"train.penalty": 1e30}), tmp_path / "run", force=True
        )
    assert "predicts a constant" in (failed.path / "report.html").read_text()


def test_a_scenario_that_fails_late_costs_only_itself_and_is_tried_again(data, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    weather = xr.load_dataset(data / "synthetic_era5.nc")
    weather.where(weather.latitude > 48).to_netcdf(tmp_path / "own.nc")
    experiment = Experiment.load(
        data / "demo.toml", FIELDS | {"scenarios.own": {"files": str(tmp_path / "own.nc"), "adjust": "none"}}
    )
    with pytest.warns(MemberWarning):
        failed = hpcml.run(experiment, out)
    assert "no day is whole" in failed.failures["scenarios/own"]
    assert failed.status().failures == failed.failures
    assert "The scenario own failed" in (out / "report.html").read_text()
    weather.to_netcdf(tmp_path / "own.nc")
    mended = hpcml.run(experiment, out)
    assert not mended.failures
    assert mended.status().is_finished
    (out / "experiment.toml").write_text(
        Experiment.load(data / "demo.toml", FIELDS | {"scenarios.own.files": "other.nc"}).to_toml()
    )
    assert not mended.status().is_finished


def test_a_sliver_of_the_reference_period_is_refused(data, tmp_path):
    xr.load_dataset(data / "model_historical.nc").sel(time=slice("2005", None)).to_netcdf(tmp_path / "late.nc")
    own = {"scenarios.late": {"files": str(tmp_path / "late.nc"), "variables": {"tcw": "prw"}}}
    with pytest.raises(InputError, match="most of its years"):
        hpcml.run(Experiment.load(data / "demo.toml", FIELDS | own), tmp_path / "run")


@pytest.mark.needs("mpi")
def test_ranks_share_a_scenario_and_get_the_same_file(data, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("scenarios"))
    own = FIELDS | {"scenarios.model": SCENARIOS["scenarios.model"]}
    (tmp_path / "e.toml").write_text(Experiment.load(data / "demo.toml", own).to_toml())
    log = command("run", tmp_path / "e.toml", "--out", out, launcher=["mpirun", "-n", "2"]).stderr
    assert "projection-2" in log
    holders = {path.parent.name for path in (out / "claims/scenarios/model").glob("projection-*/*")}
    assert len(holders) == 3
    xr.testing.assert_allclose(
        hpcml.open_run(out).scenario("model", "deepesd"), run.scenario("model", "deepesd"), atol=1e-5
    )


def test_memory_does_not_grow_with_a_scenarios_length(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(scenarios, "MOST_PIECES", 1)
    base = xr.load_dataset(data / "model_historical.nc").isel(time=slice(360)).drop_encoding()
    fine = base.interp(lat=np.linspace(47.25, 55.25, 20), lon=np.linspace(5.75, 15.25, 20)).astype("f4")

    def peak(years):
        long = fine.isel(time=np.tile(np.arange(360), years))
        long.assign(time=xr.date_range("2001", periods=360 * years, calendar="360_day")).to_netcdf(
            tmp_path / f"{years}.nc"
        )
        out = shutil.copytree(run.path, tmp_path / str(years), ignore=shutil.ignore_patterns("scenarios"))
        own = {"scenarios.long": {"files": str(tmp_path / f"{years}.nc"), "variables": {"tcw": "prw"}}}
        monkeypatch.setattr("hpcml.report.page.write", lambda *_: [])
        tracemalloc.start()
        hpcml.run(Experiment.load(data / "demo.toml", FIELDS | own), out)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(24)[0] - peak(6)[0] < 0.2 * 18 * fine.nbytes


def test_the_report_opens_with_the_answer_and_saves_each_figure(run):
    page, results = (run.path / "report.html").read_text(), json.loads((run.path / "results.json").read_text())
    answer = page[page.index('class="answer"') : page.index("<h2>")]
    assert f"ranks <strong>{results['models'][0]}</strong> first" in answer
    assert all(text in answer for text in ("lead over climatology", "holds", "Under <strong>model"))
    assert "median" not in answer  # the scenarios are of no group
    skill = run.ranking().skill["all"]
    assert results["leads"][skill.index[1]][0] == pytest.approx(skill.iloc[0] - skill.iloc[1])
    assert "1981\u20132099 has a gap of over ten years, so it has no trend" in page
    pictures = sorted((run.path / "figures").glob("*.png"))
    assert len(pictures) == page.count("<img")
    assert all(len(pd.read_csv(path.with_suffix(".csv"))) for path in pictures)
    importance = pd.read_csv(run.path / "tables/importance.csv").groupby("variable").rise.mean()
    assert importance["tcw"] > 20 > importance.get("u10", 0)  # the wind plays no part in the temperatures


@pytest.mark.needs("browser")
@pytest.mark.parametrize("width", [1200, 400])
def test_the_report_in_a_browser(run, finished, width):
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        for own in (finished, run):
            page.goto((own.path / "report.html").as_uri())
            assert page.inner_text("h1") == own.path.name
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.click("text=Every setting as resolved")
            assert "[split]" in page.inner_text("pre")
    assert not errors
    assert len([url for url in requests if not url.startswith("data:")]) == 2


@pytest.mark.needs("cdo")
def test_files_pass_a_cf_checker_and_open_in_cdo(run, finished):
    from compliance_checker.runner import CheckSuite, ComplianceChecker

    CheckSuite.load_all_available_checkers()
    for path in (
        run.path / "scenarios/model/deepesd.nc",
        run.path / "predictions/blend.nc",
        finished.path / "predictions/tree.nc",
    ):
        passed, crashed = ComplianceChecker.run_checker(
            str(path), ["cf:1.8"], 0, "normal", skip_checks=["check_dimension_order"]
        )
        assert passed and not crashed, path
        with netCDF4.Dataset(path) as file:
            days = len(file["time"])
        assert (
            int(
                subprocess.run(
                    ["cdo", "-s", "ntime", path.name], cwd=path.parent, capture_output=True, check=True
                ).stdout
            )
            == days
        )
