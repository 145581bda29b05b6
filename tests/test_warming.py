"""Keeping a climate model's warming, on a synthetic world whose sea follows the air only over decades."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import command

import hpcml
from hpcml import Experiment, InputError
from hpcml.data.predictors.warming import Warming
from hpcml.data.shards.manifest import Channel
from hpcml.data.synthetic import smooth_noise
from hpcml.physics.convection import specific_humidity

SHAPE = (4, 5)
PAST, FUTURE = range(1991, 2003), range(2081, 2093)


def world(years, warming, seed, bias=0):
    """Januaries and Februaries. From day to day the surface has 0.3 of the air's departures, and all of the warming."""
    random = np.random.default_rng(seed)
    time = pd.DatetimeIndex(np.concatenate([pd.date_range(f"{year}-01-01", periods=59) for year in years]))
    pressure, weather, humidity, noise = (smooth_noise(random, len(time), SHAPE) for _ in range(4))
    air, mean = 275 + 3 * weather + warming + bias, 283 + weather + 0.3 * noise + warming
    rain = 4 * (humidity - pressure + 0.5 * smooth_noise(random, len(time), SHAPE)).clip(0) ** 1.5
    fields = {
        "psl": (101300 + 900 * pressure, "Pa"),
        "ta850": (air, "K"),
        "hus850": (specific_humidity(850, air, 0.6 + 0.08 * humidity), "1"),
        "tasmin": (mean - 3, "K"),
        "tasmax": (mean + 3 + 0.3 * pressure, "K"),
        "pr": (rain / 86400, "kg m-2 s-1"),
        "snd": ((0.2 * (280 - air)).clip(0) + 0.01 * noise**2, "m"),
    }
    axes = {"time": time, "lat": 40 + 2 * np.arange(SHAPE[0]), "lon": 2.0 * np.arange(SHAPE[1])}
    return xr.Dataset({name: (tuple(axes), v.astype("f4"), {"units": u}) for name, (v, u) in fields.items()}, axes)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    observed = world(PAST, 0, 0)
    observed.rename(tasmin="tn", tasmax="tx", pr="rr").to_netcdf(folder / "observed.nc")
    for number, warming in enumerate((4, 3, 6), 1):
        for name, model in (("past", world(PAST, 0, number, 2)), ("future", world(FUTURE, warming, 9 + number, 2))):
            model.assign_attrs(mip_era="CMIP6").to_netcdf(folder / f"model{number}_{name}.nc")
    return folder


def experiment(data, variables=("tx", "rr", "snd"), predictors=("psl", "ta850", "hus850"), **changes):
    settings = {
        "task": "fields",
        "predictors": {"files": "observed.nc", "variables": list(predictors)},
        "target": {"files": "observed.nc", "variables": list(variables), "ordered": variables == ("tn", "tx")},
        "split": {"train": ["1991", "2000"], "test": ["2001", "2002"]},
        "train": {"models": ["glm"]},
        "scenarios": {"one": {"files": "model1_*.nc"}},
    }
    return Experiment.from_dict(settings | changes, data)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    scenarios = {
        name: {"files": f"model{n}_*.nc", "group": "high"} for n, name in enumerate(("one", "two", "three"), 1)
    }
    scenarios["learned"] = {"files": "model1_*.nc", "warming": "learned"}
    settings = experiment(data, train={"models": ["glm", "linear"]}, scenarios=scenarios)
    return hpcml.run(settings, tmp_path_factory.mktemp("warmed") / "run")


def change(run, scenario, model, variable, index="mean", quantity="change"):
    return (
        run.changes()
        .set_index(["scenario", "model", "variable", "index", "quantity"])
        .value[scenario, model, variable, index, quantity]
    )


def test_the_warming_is_kept_and_the_report_says_where_it_is_not(run):
    for model in ("glm", "linear", "blend", "climate-model", "climate-model-qdm"):
        assert change(run, "one", model, "tx") == pytest.approx(4, abs=0.25)
        assert change(run, "one", model, "tx", "txx") == pytest.approx(4, abs=0.6)
    assert change(run, "learned", "linear", "tx") < 2
    page = (run.path / "report.html").read_text()
    assert "<strong>damps</strong> the climate model's change of tx (Mean) under learned" in page
    assert "change of tx (Mean) under one" not in page
    assert "Inputs of 2081 to 2092" in run.scenario("learned").comment


def test_heavy_rain_gains_while_its_mean_stays_and_other_variables_see_the_warmth(run):
    truth = change(run, "three", "climate-model", "rr", quantity="percent")
    for index in ("mean", "drawn_mean"):
        assert change(run, "three", "linear", "rr", index, "percent") == pytest.approx(truth, abs=12)
    gain = change(run, "three", "linear", "rr", "rx1day", "percent") - change(
        run, "three", "climate-model", "rr", "rx1day", "percent"
    )
    assert gain == pytest.approx(100 * np.expm1(0.05 * 6), abs=12)
    assert change(run, "one", "linear", "snd") < -0.5
    snow = run.scenario("one", "blend").snd
    assert snow.sel(time=slice("2081", None)).mean() < 0.5 * snow.sel(time=slice("2002")).mean()


def test_the_plain_name_is_weather_and_the_files_say_so(run):
    file, test = run.scenario("one"), run.predictions("blend")
    xr.testing.assert_equal(file.rr, file.rr_draws.isel(draw=0, drop=True))
    assert (file.rr == 0).mean() > 0.3 and file.snd_draws.min() >= 0
    assert "one realisation" in file.rr.comment and "the mean" in file.rr_mean.comment and "the mean" in test.rr.comment
    assert file.reference_period == "1991 to 2000"
    assert "rr_mean" not in test and test.rr_draws.sizes["draw"] == 8
    of = run.scores().groupby("metric").of.agg(set)
    assert of["mse"] == of["change"] == {"mean"} and of["crps"] == of["rx1day_bias"] == of["txx_change"] == {"draws"}


def test_indices_in_tables_and_maps_follow_from_the_files(run, data):
    draws = 86400 * run.scenario("one", "glm").rr_draws.isel(draw=slice(4))
    maxima = draws.groupby("time.year").max()
    before, after = (
        maxima.sel(year=slice(1991, 2000)).mean(["year", "draw"]),
        maxima.sel(year=slice(2081, None)).mean(["year", "draw"]),
    )
    assert change(run, "one", "glm", "rr", "rx1day") == pytest.approx((after - before).mean().item(), rel=1e-4)
    maps = xr.load_dataset(run.path / "maps/one.nc").sel(model="glm").isel(period=0)
    np.testing.assert_allclose(maps.rr_rx1day_change, 100 * (after / before - 1), atol=0.01)
    assert maps.tx_mean_significant.all() and maps.rr_mean_significant.mean() < 0.2

    observed = 86400 * xr.load_dataset(data / "observed.nc").rr.sel(time=slice("2001", None))
    drawn = 86400 * run.predictions("glm").rr_draws.isel(draw=slice(4))
    bias = 100 * ((drawn >= 1).mean(["time", "draw"]) - (observed >= 1).mean("time"))
    scores = run.scores().set_index(["model", "member", "split", "variable", "metric"]).value
    assert scores["glm", "ensemble", "test", "rr", "wet_days_bias"] == pytest.approx(bias.mean().item(), abs=0.01)
    np.testing.assert_allclose(
        xr.load_dataset(run.path / "maps/test.nc").rr_wet_days_bias.sel(model="glm"), bias, atol=0.01
    )


def test_only_a_group_is_summed_up(run):
    page, first = (run.path / "report.html").read_text(), run.ranking().index[0][1]
    changes = [change(run, name, first, "tx") for name in ("one", "two", "three")]
    assert f"median change in tx is\n  <strong>+{np.median(changes):.2f}</strong>" in page
    assert "on average" not in page
    group = xr.load_dataset(run.path / "maps/groups/high.nc")
    assert (group.tx_mean_change_agreement == 100).all()
    assert group.tx_mean_change_most.mean().item() == pytest.approx(max(changes), abs=0.01)
    shares = pd.read_html(run.path / "report.html", match="Share of the variance", index_col=0, header=0)[0]
    assert shares["climate model"]["tx"] > 95


def test_a_climate_model_is_never_taken_for_observations(run, data):
    past, future = data / "model1_past.nc", data / "model1_future.nc"
    found = run.predict([past, future], "glm")
    assert found.adjustment == "monthly" and "they reach the year 2092" in found.comment
    xr.testing.assert_allclose(
        found[["tx", "tx_mean", "rr_draws"]], run.scenario("one", "glm")[["tx", "tx_mean", "rr_draws"]], atol=1e-3
    )
    assert "mip_era" in run.predict(xr.load_dataset(past), "glm").comment
    assert "calendar" in run.predict(world(PAST, 0, 5).convert_calendar("noleap"), "glm").comment
    with pytest.raises(InputError, match=r"a climate model's.*Add the historical run.*--adjust none"):
        run.predict(future)
    assert "tx_mean" not in run.predict(future, adjust="none")
    plain = run.predict(world(PAST[-2:], 0, 5).assign_attrs(title="A reanalysis for CMIP6"), draws=3)
    assert plain.adjustment == "none" and plain.sizes["draw"] == 3


def test_the_perfect_model_test_hides_the_truth_from_the_method(data, tmp_path):
    settings = experiment(
        data,
        ("tn", "tx"),
        ("psl", "ta850", "tn"),
        scenarios={"one": {"files": "model1_*.nc", "variables": {"tn": "tasmin"}}},
    )
    run = hpcml.run(settings, tmp_path / "run")
    assert change(run, "one", "glm", "tx") == pytest.approx(4, abs=0.25)  # and not twice that, though tn carries it
    file = run.scenario("one")
    assert (file.tn_draws <= file.tx_draws).all()
    assert "tasmax" in command("perfect-model", run.path).stdout
    assert hpcml.open_run(tmp_path / "run-perfect-one").experiment.predictors.variables == ["psl", "ta850"]
    table = run.perfect_model().xs("mean", level="index")
    assert len(table) == 2 and table.share.between(92, 108).all() and (table.map_rmse < 0.3).all()


def test_the_perfect_model_test_needs_a_future(data, tmp_path):
    settings = experiment(data, ("tx",), scenarios={"one": {"files": "model1_past.nc"}})
    with pytest.raises(InputError, match="no future to judge by"):
        hpcml.run(settings, tmp_path / "run", stages=["train", "evaluate"]).perfect_model()
    assert not (tmp_path / "run-perfect-one").exists()


def test_predictors_that_carry_no_warming_are_named_before_training(data, tmp_path, capfd):
    hpcml.run(experiment(data, ("tx",), ("psl",)), tmp_path / "run", stages=["preprocess"])
    assert "No predictor can carry a warming" in capfd.readouterr().err


def test_another_ranking_and_number_of_draws_train_nothing(run, data, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    before = (out / "members/glm/0/weights.safetensors").stat().st_mtime_ns
    changed = experiment(data, train={"models": ["glm", "linear"], "draws": 3}, report={"rank_by": "rx1day"})
    again = hpcml.run(changed, out, stages=["evaluate"])
    assert again.predictions("blend").sizes["draw"] == 3
    assert (out / "members/glm/0/weights.safetensors").stat().st_mtime_ns == before
    biases = again.scores().query("split == 'validation' and metric == 'rx1day_bias'").set_index("model").value.abs()
    assert biases[again.ranking().xs("rr").index[:3]].is_monotonic_increasing


@pytest.mark.parametrize(
    "names",
    [
        ("t@850", "q@850", "z@500"),
        ("z@500", "z@1000", "q@850"),
        ("z@500",),
        ("q@850",),
        ("t@200", "t2m", "tcw"),
        ("sst", "T850", "QV850", "H500", "pr_wtr"),
    ],
)
def test_any_predictors_measure_a_uniform_warming_and_lose_it(names):
    def air(warming):
        t850, lifted = 278 + warming + np.array([-4.0, 4]), 287.047 * warming * np.log(2)
        fields = {
            "t@850": (t850, "K"),
            "t@200": (t850 - 60 + warming, "K"),
            "t2m": ((t850 - 265) * 1.8 + 32, "degF"),
            "q@850": (specific_humidity(850, t850, 0.7), "kg kg-1"),
            "tcw": (20 * np.exp(0.07 * (t850 - 278)), "kg m-2"),
            "z@500": (np.array([54000.0, 56000]) + lifted, "m2 s-2"),
            "z@1000": (np.array([100.0, 120]), "m"),
        }
        fields |= {"T850": fields["t@850"], "QV850": fields["q@850"], "H500": fields["z@500"], "pr_wtr": fields["tcw"]}
        fields["sst"] = (np.array([285.0, 287]) + 0.6 * warming, "K")
        return np.array([fields[name][0] for name in names])[None, :, None], [fields[name][1] for name in names]

    (usual, units), (changed, _) = air(0), air(4)
    warming = Warming([Channel(name=name, units=unit) for name, unit in zip(names, units, strict=True)])
    np.testing.assert_allclose(warming.kelvin(changed, usual), 4, rtol=0.03)
    np.testing.assert_allclose(warming.removed(changed, changed, usual), usual, rtol=0.025)


@pytest.mark.parametrize(("condition", "sign"), [("tx >= 289", 1), ("tn < 277.5", -1)])
def test_the_climate_models_own_events_stand_beside_a_projection(data, tmp_path, condition, sign):
    target = {"files": "observed.nc", "where": [condition]}
    run = hpcml.run(experiment(data, task="events", target=target, train={"models": ["logreg"]}), tmp_path / "run")
    observed = xr.load_dataset(data / "observed.nc").sel(time=slice("2000"))
    frequency = ((observed.tx >= 289) if sign > 0 else (observed.tn < 277.5)).any(["lat", "lon"]).mean().item()
    own = run.scenario("one", "climate-model").probability
    assert 0.02 < frequency < 0.5
    assert own.sel(time=slice("2000")).mean().item() == pytest.approx(frequency, abs=0.002)
    assert own.sel(time=slice("2081", None)).mean().item() == pytest.approx((1 + sign) / 2, abs=0.05)
    page = (run.path / "report.html").read_text()
    assert "The climate model's own change is" in page
    assert change(run, "one", "climate-model", "probability") == pytest.approx((1 + sign) / 2 - frequency, abs=0.05)
    assert sign < 0 or "logreg <strong>damps</strong>" in page


def test_pressure_winds_and_relative_humidity_keep_their_change():
    units = {"SLP": "hPa", "wind": "m/s", "RH": "%", "tcc": "(0 - 1)", "pr": "mm day-1", "t2m": "K"}
    usual, warming = np.ones((1, 6, 1, 2)), Warming([Channel(name=name, units=unit) for name, unit in units.items()])
    np.testing.assert_array_equal(warming.removed(2 * usual, 2 * usual, usual)[0, :, 0, 0], [2, 2, 2, 2, 2, 1])


def test_snowfall_shares_degree_days_and_the_seasons_of_rain(tmp_path):
    def with_others(fields):
        air, is_january = fields.tasmin + 3, fields.time.dt.month == 1
        fields["prsn"] = (fields.pr * (air < 282.5)).assign_attrs(units="m s-1", long_name="snow")
        fields["clt"] = (
            (95 + (101300 - fields.psl) / 20 + 20 * (air - fields.ta850 / 3) % 7).clip(0, 100).assign_attrs(units="%")
        )
        fields["hdd"] = (291 - air).assign_attrs(units="K", long_name="Heating degree days")
        fields["pr"] = fields.pr.copy(data=fields.pr * xr.where(is_january, 0.2, 1))
        # Two months that lie apart, so that they have climates of their own.
        return fields.assign_coords(time=fields.time + xr.where(is_january, 0, 150).astype("m8[D]"))

    past = with_others(world(PAST, 0, 0))
    past.assign(usual=past.pr.mean("time", keep_attrs=True)).to_netcdf(tmp_path / "observed.nc")
    past.sel(time=slice("2000")).to_netcdf(tmp_path / "model1_past.nc")
    with_others(world(range(2083, 2095), 4, 0)).to_netcdf(tmp_path / "model1_future.nc")
    variables = "pr", "prsn", "clt", "hdd"
    run = hpcml.run(
        experiment(tmp_path, variables, ("psl", "ta850", "hus850", "usual"), train={"models": ["ridge"]}),
        tmp_path / "run",
    )
    file = run.scenario("one")
    before, after = file.sel(time=slice("2000")), file.sel(time=slice("2083", "2092"))
    assert (before.prsn_draws > 0).mean().item() == pytest.approx((past.prsn > 0).mean().item(), abs=0.03)
    assert after.prsn_draws.mean() < 0.6 * before.prsn_draws.mean()
    assert file.clt_draws.max() == 100
    assert change(run, "one", "ridge", "hdd") < 0
    monthly = after.pr_draws.groupby("time.month").mean(...) / before.pr_draws.groupby("time.month").mean(...)
    np.testing.assert_allclose(monthly.sel(month=[1, 7]), 1, atol=0.08)
    assert after.pr_draws.quantile(0.998) > 1.1 * before.pr_draws.quantile(0.998)  # though `usual` is in mm a day
    assert "ta850 0.0" not in file.comment.partition("Inputs of 2083")[2]
    assert run.perfect_model().true_value["hdd", "mean"].item() == pytest.approx(-4, abs=0.1)
