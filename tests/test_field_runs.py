"""Whole runs of the fields task, on small synthetic data."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import ROOT, assert_same_arrays, stored, weights

import hpcml
from hpcml import Experiment, InputError, api
from hpcml.tasks.fields import demo, forecasts

TEMPERATURES = ["tmin", "tmean", "tmax"]
QUICK = {"split.train": ["2001", "2001"], "split.test": ["2002-01", "2002-04"], "train.steps": 40}
LINEAR = {"train.models": ["linear"], "train.members": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return demo.write(tmp_path_factory.mktemp("fields"), range(2001, 2003), (5, 7), (9, 13)).parent


@pytest.fixture
def observed(data):
    return xr.load_dataset(data / "synthetic_observations.nc")


@pytest.fixture
def run(data, tmp_path):
    """Runs the demo with other settings, and with `target` in place of its observations."""

    def with_settings(settings, target=None, stages=("preprocess", "train", "evaluate")):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        if target is not None:
            target.drop_encoding().to_netcdf(path := tmp_path / f"target-{out.name}.nc")
            settings = {"target.files": str(path), **settings}
        return hpcml.run(Experiment.load(data / "demo.toml", QUICK | settings), out, stages=stages)

    return with_settings


RAIN = {
    "train.models": ["linear", "ridge", "deepesd", "gamma"],
    "train.solver": "adam",  # the bounds on the draws are for these briefly trained means
    "models.gamma": {"base": "deepesd", "loss": "bernoulli-gamma", "steps": 150},
}


@pytest.fixture(scope="module")
def rain(data, tmp_path_factory):
    return hpcml.run(Experiment.load(data / "demo.toml", QUICK | RAIN), tmp_path_factory.mktemp("rain"))


def at_stations(observed, count=8):
    land = np.argwhere(observed.pr[0].notnull().values)
    rows, columns = (xr.DataArray(index, dims="station") for index in land[:: len(land) // count][:count].T)
    ids = xr.Variable("station", [f"S{count - number}" for number in range(count)], {"cf_role": "timeseries_id"})
    return observed.isel(lat=rows, lon=columns).assign_coords(station=ids)


def test_scores_follow_from_the_files_which_lie_on_the_targets_coordinates(rain, observed):
    table = rain.ranking()
    assert table.skill["ridge"] > 0.2
    assert rain.ranking("validation").skill.is_monotonic_decreasing
    for name in table.index:
        predicted = rain.predictions(name).pr
        truth = observed.pr.sel(time=predicted.time)
        xr.testing.assert_equal(predicted.isnull(), truth.isnull())
        assert predicted.min() >= 0
        assert table.mse[name] == pytest.approx(((predicted - truth) ** 2).mean().item(), rel=1e-5)
        assert table.pearson[name] == pytest.approx(xr.corr(predicted, truth, "time").mean().item(), abs=1e-5)
    file = rain.predictions("deepesd")
    xr.testing.assert_allclose(file.pr, file.pr_members.mean("member"), atol=1e-5)
    parts = json.loads((rain.path / "results.json").read_text())["fitted"]["blend"]["pr"].items()
    np.testing.assert_allclose(
        rain.predictions("blend").pr, sum(w * rain.predictions(n).pr for n, w in parts), atol=1e-5
    )
    monthly = observed.pr.sel(time="2001").groupby("time.month").mean()
    np.testing.assert_allclose(rain.predictions("climatology").pr[40], monthly.sel(month=2), rtol=1e-5)


def test_draws_restore_the_extremes_and_dry_days_that_a_mean_erases(rain, observed):
    table = rain.ranking()
    assert table.crps.notna().tolist() == [name != "climatology" for name in table.index]
    for name in ("ridge", "gamma", "blend"):
        file = rain.predictions(name)
        truth = observed.pr.sel(time=file.time)
        assert file.pr_draws.sizes["draw"] == 8
        # Draws are fitted to the observations, and so do not share the bias of a briefly trained mean.
        assert file.pr_draws.mean().item() == pytest.approx(truth.mean().item(), rel=0.08)
        for statistic in (lambda pr: pr.quantile(0.98), lambda pr: (pr >= 1).sum() / pr.count()):
            drawn, smooth = (
                abs(statistic(pr) - statistic(truth)) for pr in (file.pr_draws, rain.predictions("ridge").pr)
            )
            assert drawn < 0.5 * smooth


def test_the_size_of_the_pieces_changes_no_result(data, rain, tmp_path, monkeypatch):
    monkeypatch.setattr(forecasts, "VALUES_A_PIECE", 45 * 117 * 100)
    monkeypatch.setattr("hpcml.data.shards.reader.BYTES_A_PIECE", 50_000)
    (shutil.copytree(rain.path, tmp_path / "run") / "results.json").unlink()
    again = hpcml.run(Experiment.load(data / "demo.toml", QUICK | RAIN), tmp_path / "run", stages=["evaluate"])
    pd.testing.assert_frame_equal(again.scores(), rain.scores(), atol=1e-6)
    xr.testing.assert_equal(again.predictions("gamma"), rain.predictions("gamma"))


def test_the_test_period_decides_nothing(run, observed):
    settings = {"train.models": ["ridge", "deepesd"], "train.members": 1}
    changed = observed.where(observed.time.dt.year == 2001, observed.fillna(1) * 3)
    one, other = run(settings), run(settings, changed)
    assert_same_arrays(weights(one.path, "deepesd/0"), weights(other.path, "deepesd/0"))
    xr.testing.assert_equal(one.predictions("blend"), other.predictions("blend"))
    pd.testing.assert_frame_equal(one.ranking("validation"), other.ranking("validation"))


def test_constrained_files_are_in_order_whatever_the_units_gaps_and_inputs(data, run, observed, tmp_path):
    target = observed[TEMPERATURES].copy(deep=True)
    target["tmean"] = target.tmin + 0.01  # so close that any free model crosses
    target["tmax"] = (target.tmax + 273.15).assign_attrs(units="K")
    target["tmean"][:, 4, 4] = np.nan
    target["tmax"][7:, 4, 6] = np.nan  # only the first fold has values
    wild = xr.load_dataset(data / "synthetic_era5.nc")
    wild["tcw"][365:] *= np.random.default_rng(0).normal(0, 1000, wild.tcw[365:].shape)
    wild.to_netcdf(tmp_path / "wild.nc")
    found = run(
        {
            "predictors.files": [str(tmp_path / "wild.nc"), "synthetic_orography.nc"],
            "target.variables": TEMPERATURES,
            "target.ordered": True,
            "train.models": ["ridge", "deepesd", "times", "single", "shared"],
            "train.members": 2,
            "train.steps": 10,
            "train.precision": "bf16",
            "models.times": {"base": "unet", "head": "multiplicative"},
            "models.single": {"base": "deepesd", "head": "single"},
            "models.shared": {"base": "deepesd", "head": "shared"},
        },
        target,
    )
    for name in ("ridge", "deepesd", "times", "blend", "single", "shared"):
        file, is_free = found.predictions(name), name in ("single", "shared")
        assert file.tmax.units == "degC"
        assert file.tmean[:, 4, 4].isnull().all()
        assert file.tmax[:, 4, 6].notnull().all()
        broken = (file.tmin > file.tmean) | (file.tmean > file.tmax) | (file.tmin > file.tmax)
        assert found.ranking().violations["all", name] == pytest.approx(
            100 * int(broken.sum()) / int(file.tmin.count())
        )
        assert broken.any() == is_free
    assert (found.scores().query("metric == 'violations' and model in ['deepesd', 'times', 'ridge']").value == 0).all()
    assert set(json.loads((found.path / "results.json").read_text())["fitted"]["blend"]["tmin"]) == {
        "ridge",
        "deepesd",
        "times",
    }


def test_another_layout_gives_the_same_scores_and_comes_back_in_that_layout(run, observed):
    other = observed.isel(lat=slice(None, None, -1)).rename(lat="latitude", lon="longitude").transpose("longitude", ...)
    other["pr"] = (other.pr / 86400).assign_attrs(units="kg m-2 s-1")
    other["time"] = other.time + np.timedelta64(12, "h")
    clean, found = run(LINEAR), run(LINEAR, other)
    pd.testing.assert_frame_equal(found.ranking(), clean.ranking(), atol=1e-4)
    predicted = found.predictions("linear").pr
    assert predicted.units == "kg m-2 s-1"
    xr.align(predicted, other.pr.isel(time=slice(365, 485)), join="exact")
    np.testing.assert_allclose(predicted[:, ::-1] * 86400, clean.predictions("linear").pr, atol=1e-4)


def test_a_projected_target_without_latitudes(data, run):
    """The target is a predictor, interpolated by xarray, so a line through each point's own value is exact."""
    mapping = pyproj.CRS("+proj=lcc +lat_1=48 +lat_2=54 +lat_0=51 +lon_0=10 +R=6371000").to_cf()
    y, x = np.arange(200, -201, -100), np.arange(-200, 201, 80)
    lon, lat = pyproj.Proj(pyproj.CRS.from_cf(mapping))(*np.meshgrid(1e3 * x, 1e3 * y), inverse=True)
    places = {"latitude": (("y", "x"), lat), "longitude": (("y", "x"), lon)}
    water = xr.load_dataset(data / "synthetic_era5.nc").tcw.interp(places).drop_vars(list(places))
    target = water.assign_attrs(grid_mapping="crs").to_dataset().assign(crs=((), 0, mapping))
    for name, values in {"y": y, "x": x}.items():
        target[name] = name, values, {"standard_name": f"projection_{name}_coordinate", "units": "km"}
    file = run(LINEAR | {"target.variables": ["tcw"]}, target).predictions("linear")
    np.testing.assert_allclose(file.tcw, water[365:485], atol=0.02)
    np.testing.assert_allclose(file.lat, lat, atol=1e-6)
    assert file[file.tcw.grid_mapping].grid_mapping_name == "lambert_conformal_conic"


def test_a_lead_time_pairs_days_within_a_split_and_is_compared_with_persistence(data, run, observed):
    found = run(LINEAR | {"target.lead": 2})
    manifest, arrays = stored(found.path)
    assert [split["samples"] for split in manifest["splits"].values()] == [363, 118]
    np.testing.assert_array_equal(arrays["x"][0, 0], xr.load_dataset(data / "synthetic_era5.nc").msl[0, ::-1])
    np.testing.assert_array_equal(arrays["y"][0, 0], observed.pr[2, ::-1])
    np.testing.assert_array_equal(found.predictions("persistence").pr, observed.pr[365:483])


def test_regridding_and_static_predictors_take_area_means(data, run):
    _, arrays = stored(run(LINEAR | {"target.regrid": True}, stages=["preprocess"]).path)
    for found, name, file in ((arrays["y"][3, 0], "pr", "observations"), (arrays["x"][3, 3], "orog", "orography")):
        fine = xr.load_dataset(data / f"synthetic_{file}.nc")[name].isel(time=3, missing_dims="ignore")[3:6, 5:8]
        weights = xr.DataArray(np.outer([1, 2, 1], [1, 2, 1]), dims=fine.dims) * np.cos(np.radians(fine.lat))
        assert found[2, 3] == pytest.approx(fine.weighted(weights).mean().item(), rel=2e-3)
    assert np.isnan(arrays["y"][:, 0, 0, 0]).all()


def test_independent_stations_are_scored_from_the_interpolated_grid(run, observed, tmp_path):
    places = {"lat": ("station", [51.4, 50.3, 20]), "lon": ("station", [10.1, 11.6, 10])}
    gauges = observed.pr.interp(places).fillna(1).assign_attrs(units="mm")
    gauges.to_dataset(name="gauge").to_netcdf(tmp_path / "gauges.nc")
    found = run(LINEAR | {"stations": {"files": str(tmp_path / "gauges.nc"), "variables": {"pr": "gauge"}}})
    expected = ((found.predictions("linear").pr.interp(places) - gauges) ** 2).mean().item()
    assert found.ranking().mse["pr_stations", "linear"] == pytest.approx(expected, rel=1e-4)


def test_held_out_stations_are_not_trained_on_and_station_order_is_free(run, observed):
    settings = {"train.models": ["unet"], "train.members": 1, "train.steps": 5, "target.holdout": ["s3"]}
    stations = at_stations(observed)
    changed = stations.where(stations.station != "S3", 50).isel(station=[3, 1, 2, 0, 7, 6, 5, 4])
    changed = changed.assign_coords(
        lat=changed.lat.broadcast_like(changed.time).reset_coords(drop=True)
    )  # as joined files have it
    one, other = run(settings, stations), run(settings, changed)
    assert_same_arrays(weights(one.path, "unet/0"), weights(other.path, "unet/0"))
    predicted = other.predictions("unet").pr
    assert predicted.station.values.tolist() == changed.station.values.tolist()
    assert predicted.isnull().any("time").values.tolist() == (changed.station == "S3").values.tolist()
    assert other.ranking().bias["pr_stations", "unet"] < -45 < one.ranking().bias["pr_stations", "unet"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.head": "additive"}, "needs target.ordered"),
        ({"target.ordered": True}, "two or more"),
        ({"target.variables": ["pr", "tmax"], "target.ordered": True}, "cannot be compared"),
        ({"target.variables": ["rr"]}, "Did you mean 'pr'"),
        ({"target.where": ["pr > 1"]}, "unknown key 'where'"),
        ({"target.holdout": ["S1"]}, "has no stations"),
        ({"target.files": "synthetic_orography.nc", "target.variables": ["orog"]}, "no time axis"),
        ({"predictors.variables": ["orog"]}, "no time axis"),
        ({"predictors.region": {"lat": [47, 50], "lon": [5.7, 9]}}, "more than a cell outside the predictors"),
        ({"stations.files": "synthetic_observations.nc"}, "is not at stations"),
    ],
)
def test_refusals(run, settings, message):
    with pytest.raises(InputError, match=message):
        run(settings)


def test_the_template_is_a_valid_experiment(tmp_path):
    assert Experiment.load(api.init("fields", tmp_path)).trained_models[-1].name == "unet"


@pytest.mark.needs("cdo")
def test_cdo_reads_the_predictions(rain):
    line = ["cdo", "-s", "output", "-timmean", "-fldsum", "-selname,pr", rain.path / "predictions/gamma.nc"]
    found = float(subprocess.run(line, capture_output=True, check=True).stdout)
    assert found == pytest.approx(rain.predictions("gamma").pr.sum(["lat", "lon"]).mean().item(), rel=1e-4)


@pytest.mark.parametrize("study", ["era5_to_eobs", "constraints"])
def test_the_studies_run_on_synthetic_files_in_their_layout(tmp_path, study):
    path = ROOT / f"jobs/experiments/{study}.toml"
    experiment, random = Experiment.load(path), np.random.default_rng(0)
    region, time = experiment.predictors.region, pd.date_range("2000-01-01", periods=40)

    def synthetic(variables, cells, units):
        axes = {"time": time, "level": [100, 400, 500, 700, 850, 1000]}
        axes |= {name: np.linspace(*getattr(region, name), cells) for name in ("lat", "lon")}
        dataset = xr.Dataset(coords=axes)
        for name, _, level in (variable.partition("@") for variable in variables):
            dimensions = [*["time"] * (name != "lsm"), *["level"] * bool(level), "lat", "lon"]
            values = random.random([len(axes[d]) for d in dimensions])
            dataset[name] = dimensions, {"1": values / 100, "K": values + 280, "mm": values}[units], {"units": units}
        return dataset

    synthetic(experiment.predictors.variables, 4, "1").to_netcdf(tmp_path / "predictors.nc")
    synthetic(experiment.target.variables, 7, "K" if experiment.target.ordered else "mm").to_netcdf(tmp_path / "y.nc")
    overrides = {
        **{"predictors.files": str(tmp_path / "predictors.nc"), "target.files": str(tmp_path / "y.nc")},
        **{"split.train": ["2000-01", "2000-01"], "split.test": ["2000-02", "2000-02"], "scenarios": {}},
        **{"train.members": 1, "train.steps": 2, "train.batch": 4, "train.trees": 3, "train.lr": 1e-3},
        "models.cgan.steps": 2,
    }
    found = hpcml.run(Experiment.load(path, overrides), tmp_path / "run", stages=["train", "evaluate"])
    assert not found.failures
    assert len(experiment.predictors.variables) == {"era5_to_eobs": 16, "constraints": 20}[study]
