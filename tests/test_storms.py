"""The storms task, on small synthetic data with a known rule."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import ROOT, assert_same_arrays, command, provenance, sets, stored, weights
from scipy.special import expit
from sklearn import metrics

import hpcml
from hpcml import Experiment, InputError, api
from hpcml.data.shards.reader import Shards
from hpcml.models import boosting, storm_nets
from hpcml.physics import convection
from hpcml.plots.maps import MapRow, map_rows
from hpcml.tasks.storms import demo
from hpcml.tasks.storms.histories import histories
from hpcml.verify import storms
from hpcml.verify.condensing import Condensed
from hpcml.verify.events import best_threshold

QUICK = {"split.train": ["2001", "2002"], "split.test": ["2003", "2003"], "train.steps": 100, "train.trees": 60}
ALL_MODELS = {
    "train.models": ["catboost", "twopart", "autoencoder"],
    "train.balance": 1.0,
    "train.patch": 3,
    "predictors.history": 3,
    "scenarios.warm": {"files": "warm.nc", "reference": [2001, 2002]},
}
FEW_STEPS = {"train.models": ["twopart"], "train.members": 1, "train.steps": 4, "train.dropout": 0.0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With a climate model under CMIP's names that is 2 K too cold, and 20% moister late in the century."""
    folder = demo.write(tmp_path_factory.mktemp("storms"), range(2001, 2004), (5, 6)).parent
    past = xr.load_dataset(folder / "synthetic_levels.nc").rename(t="ta", q="hus", u="ua", v="va").drop_encoding()
    past["ta"] = past.ta.copy(data=past.ta - 2)
    future = past.assign(valid_time=past.indexes["valid_time"] + pd.DateOffset(years=90))
    future["hus"] = future.hus.copy(data=1.2 * future.hus)
    xr.concat([past, future], "valid_time").to_netcdf(folder / "warm.nc")
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return hpcml.run(Experiment.load(data / "demo.toml", QUICK | ALL_MODELS), tmp_path_factory.mktemp("run"))


@pytest.fixture
def shards_of(data, tmp_path):
    def preprocess(settings, reports=None):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        if reports is not None:
            (tmp_path / "reports.csv").write_text(reports)
            settings = {"target.catalogue": str(tmp_path / "reports.csv"), "target.coverage": [2001, 2003], **settings}
        hpcml.run(Experiment.load(data / "demo.toml", QUICK | settings), out, stages=["preprocess"])
        return Shards(out / "shards/source")

    return preprocess


def storms_in(shards):
    """Each as its date, label of the day, latitude and longitude."""
    arrays = stored(shards.folder.parents[1])[1]
    return {(str(arrays["time"][d].astype("M8[D]")), s, 54 + r, 35 + c) for d, s, r, c in np.argwhere(arrays["y"] == 1)}


def test_the_models_recover_the_rule_with_calibrated_probabilities(data, run):
    for name in ALL_MODELS["train.models"]:
        file = run.predictions(name)
        truth = xr.load_dataset(data / "synthetic_truth.nc").probability.sel(time=file.time, latitude=file.lat.values)
        event, p, found = file.event.values.ravel(), file.probability.values.ravel(), run.ranking().loc[name]
        # On two seasons the trees end 0.03 below the rule's AUC and the networks 0.04, with a standard error of 0.01.
        margin = 0.04 if name == "catboost" else 0.05
        assert found.auc > metrics.roc_auc_score(event, truth.values.ravel()) - margin
        assert p.mean() == pytest.approx(truth.mean().item(), rel=0.2)  # although training weighed storms twentyfold
        assert found.auc == pytest.approx(metrics.roc_auc_score(event, p), abs=1e-5)
        assert found.f1 == pytest.approx(metrics.f1_score(event, p > file.probability.threshold))
        assert found.average_precision == pytest.approx(metrics.average_precision_score(event, p), abs=1e-5)
        cycles = file[["probability", "event"]].groupby("time.month").mean(...).to_dataframe()
        assert found.rmse == pytest.approx(np.sqrt(((cycles.probability - cycles.event) ** 2).mean()), rel=1e-4)
        assert found.rmseac == pytest.approx(
            np.sqrt(((cycles / cycles.sum()).diff(axis=1).event ** 2).mean()), rel=1e-4
        )
    importance = pd.read_csv(run.path / "tables/importance.csv").groupby("variable").rise.mean()
    assert importance.idxmax() in ("cape", "wmaxshear")


@pytest.mark.parametrize("model", ["catboost", "blend"])
def test_a_run_without_its_shards_predicts_its_test_days(data, run, tmp_path, model):
    moved = hpcml.open_run(shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("shards")))
    found = moved.predict(xr.load_dataset(data / "synthetic_levels.nc").sel(valid_time="2003"), model)
    xr.testing.assert_allclose(found.probability, run.predictions(model).probability, atol=1e-5)
    assert "1 days are left out" in found.comment


def test_a_moister_scenario_has_more_storms_and_its_bias_is_removed(run):
    p = run.scenario("warm").probability
    assert p.sel(time="2003").mean().item() == pytest.approx(
        run.predictions(run.ranking().index[0]).probability.mean().item(), rel=0.2
    )
    assert p.sel(time=slice("2091", None)).mean() > 1.5 * p.sel(time=slice("2003")).mean()
    names = " ".join(path.stem for path in (run.path / "figures").glob("*.png"))
    assert all(
        part in names for part in ("frequency-of-storms", "map-of-the-change", "annual-cycle-of-probability-under")
    )


def test_shards_hold_each_step_once_and_no_history_crosses_a_gap(data, shards_of, tmp_path):
    source = xr.load_dataset(data / "synthetic_levels.nc").sortby("latitude")
    source.drop_sel(valid_time="2001-06-10 12:00").to_netcdf(tmp_path / "gap.nc")
    shards = shards_of({"predictors.files": str(tmp_path / "gap.nc"), "predictors.history": 4, "target.step": "12h"})
    assert stored(shards.folder.parents[1])[1]["x"].shape == (3 * 123 - 1, 18, 2, 5, 6)
    rows = shards.rows("train")
    dates = shards.days[rows].astype("M8[D]").astype(str).tolist()
    assert set(pd.date_range("2001-05-01", "2001-08-31").astype(str)) - set(dates) == {
        *("2001-05-01", "2001-05-02", "2001-06-10", "2001-06-11", "2001-06-12")
    }
    assert shards.manifest.splits["train"].left_out["the days before are missing"] == 6
    morning, evening = histories(shards.samples(rows[[dates.index("2001-07-04")]]), shards)
    np.testing.assert_array_equal(
        morning[0, :, 1], source.t.sel(pressure_level=850, valid_time=slice("2001-07-02 12:00", "2001-07-04 00:00"))
    )
    last = source.sel(valid_time="2001-07-04 12:00")
    np.testing.assert_allclose(
        evening[0, -1, 16], convection.cape(demo.LEVELS, last.t.values, last.q.values), rtol=1e-3, atol=0.1
    )


def test_reports_go_to_their_cell_and_hour_and_those_outside_are_counted(shards_of):
    reports = """time;lat;lon
        2001-06-01 20:30;55,4;36,6
        2001-06-03T20:30Z;54.0N;40.49 E
        2001-06-05 10:00;53.4;36
        2001-06-05 10:00;55;-36
        2001-06-06 10:00;;
    """
    shards = shards_of({"target.utc_offset": -6, "target.step": "12h"}, reports)
    assert storms_in(shards) == {("2001-06-02", 0, 55, 37), ("2001-06-03", 1, 54, 40)}
    assert "2 lie outside the grid and 1 have no position" in shards.manifest.target


def test_cells_without_a_station_or_outside_the_region_have_no_label(shards_of, tmp_path):
    time = pd.date_range("2001", "2004", freq="h")
    gusts = xr.DataArray(np.full((len(time), 3), 5.0), {"time": time}, ["time", "station"], attrs={"units": "m/s"})
    gusts.loc["2001-06-02 15:00"] = [30, 5, np.nan]
    places = {"lat": ("station", [55.1, 54.9, 57]), "lon": ("station", [36.2, 35.8, 39])}
    gusts.assign_coords(places).to_dataset(name="gust").to_netcdf(tmp_path / "gusts.nc")
    shards = shards_of(
        {"target": {"files": str(tmp_path / "gusts.nc"), "where": "gust > 90 km/h", "statistic": {"gust": "max"}}}
    )
    assert storms_in(shards) == {("2001-06-02", 0, 55, 36)}
    assert np.unique((~np.isnan(shards.targets(shards.rows("train")))).sum(axis=(1, 2))).tolist() == [1, 2]
    shards = shards_of({"target.region": {"lat": [54, 55], "lon": [35, 37]}})
    assert (~np.isnan(shards.targets(shards.rows("test")))).sum() == 6 * 123


def test_unlabelled_cells_are_predicted_and_not_scored_at_any_step(data, tmp_path):
    settings = FEW_STEPS | {"target.region": {"lat": [54, 55], "lon": [35, 40]}, "target.step": "12h"}
    settings |= {"scenarios.same": {"files": "synthetic_levels.nc", "adjust": "none"}}
    found = hpcml.run(Experiment.load(data / "demo.toml", QUICK | settings), tmp_path)
    tables = (pd.read_csv(tmp_path / path) for path in ("tables/monthly.csv", "scenarios/same/monthly.csv"))
    means = [table.query("model == 'twopart' and member == 'ensemble' and month > 200300").value for table in tables]
    np.testing.assert_allclose(*means, rtol=1e-5)
    assert xr.load_dataset(tmp_path / "maps/same.nc").probability_mean_reference.units == "per cell and 12 hours"
    file = found.predictions("twopart")
    assert file.time.dt.hour.values[:3].tolist() == [0, 12, 0]
    assert file.probability.notnull().all()
    assert found.ranking().brier["twopart"] == pytest.approx(
        ((file.probability - file.event) ** 2).mean().item(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "reports", "message"),
    [
        ({"predictors.indices": ["lapse_850_500"]}, None, "'lapse_850_500' needs 'z@850'"),
        ({"predictors.step": "6h"}, None, "step of 12 h, which does not divide"),
        ({"target.step": "6h"}, None, "no multiple of predictors.step"),
        ({"train.patch": 4}, None, "odd number"),
        ({"target.step": "12h"}, "time,lat,lon\n2001-06-01,55,36", "needs the time of day"),
        ({"target.utc_offset": -6}, "time,lat,lon\n2001-06-01,55,36", "day_start = 6"),
        ({}, "time,lat,lon\n2001-06-01,36,55", "no row is a storm within"),
        ({}, "time,lat,lon\n2001-06-01,-98,35", "beyond 90 degrees"),
    ],
)
def test_refusals(shards_of, settings, reports, message):
    with pytest.raises(InputError, match=message):
        shards_of(settings, reports)


@pytest.mark.parametrize("kind", [storm_nets.TwoPart, storm_nets.Autoencoders])
@pytest.mark.parametrize("patch", [1, 3, 9])
def test_a_cells_value_is_that_of_its_patch_alone(kind, patch):
    network, x, half = kind([False, True, False], patch, 0), torch.randn(2, 3, 3, 11, 12), patch // 2
    alone = network(x[..., 5 - half : 6 + half, 6 - half : 7 + half]).view(2, patch, patch)[:, half, half]
    torch.testing.assert_close(network(x).view(2, 11, 12)[:, 5, 6], alone)
    features = boosting.features(x.numpy(), patch).reshape(2, 11, 12, -1)[0, 5, 6]
    assert features[-1] == x[0, -1, -1, 5 - half : 6 + half, 6 - half : 7 + half].max()


def test_calibration_undoes_a_planted_distortion_and_the_threshold_maximises_f1():
    random = np.random.default_rng(0)
    log_odds = random.normal(-4, 2, 200_000)
    event = (random.random(len(log_odds)) < expit(log_odds)).astype(float)
    assert storms.fit_calibration(Condensed.of(expit(2 * log_odds + 3), event)) == pytest.approx((0.5, -1.5), abs=0.03)
    precision, recall, _ = metrics.precision_recall_curve(event, expit(log_odds))
    found = metrics.f1_score(event, expit(log_odds) > best_threshold(expit(log_odds), event, "f1"))
    assert found == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max(), abs=0.003)


def test_the_titles_of_two_maps_are_not_cut_off():
    lon, lat = np.meshgrid(np.linspace(-10, 5, 7), np.linspace(35, 45, 5))
    figure = map_rows(lat, lon, [MapRow({"observed": lat, "twopart": lat}, "frequency, %", "YlOrBr")])
    figure.set_dpi(150)
    figure.draw_without_rendering()
    assert figure.get_tightbbox().y1 <= figure.get_figheight()


def test_indices_serve_the_other_tasks_too(data, tmp_path):
    settings = {
        "task": "events",
        "predictors": {
            "files": "synthetic_levels.nc",
            "variables": ["u@850", "v@850", "u@500", "v@500"],
            "indices": "shear",
        },
        "target": {"catalogue": "synthetic_reports.csv", "time": "time"},
        "train": {"models": ["tree"], "members": 1, "trees": 10},
        "split": {"train": [2001, 2002], "test": [2003, 2003]},
    }
    found = hpcml.run(Experiment.from_dict(settings, data), tmp_path, stages=["train", "evaluate"])
    x = stored(tmp_path)[1]["x"]
    np.testing.assert_allclose(x[:, 4], np.hypot(x[:, 2] - x[:, 0], x[:, 3] - x[:, 1]), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(
        found.predict(data / "synthetic_levels.nc", "tree").probability[246:],
        found.predictions("tree").probability,
        atol=1e-6,
    )


@pytest.mark.needs("horovod")
def test_two_ranks_agree_with_one(data, tmp_path):
    settings = QUICK | FEW_STEPS | {"train.models": ["autoencoder"], "train.batch": 5, "predictors.history": 3}
    hpcml.run(Experiment.load(data / "demo.toml", settings), tmp_path / "one", stages=["train"])
    command("train", data / "demo.toml", "--out", tmp_path / "two", *sets(settings), launcher=["mpirun", "-n", "2"])
    assert provenance(tmp_path / "two", "autoencoder/0")["attempts"][0]["backend"] == "horovod"
    assert_same_arrays(stored(tmp_path / "one")[1], stored(tmp_path / "two")[1])
    one, two = (
        np.concatenate([a.ravel() for a in weights(tmp_path / n, "autoencoder/0").values()]) for n in ("one", "two")
    )
    assert np.linalg.norm(one - two) < 1e-4 * np.linalg.norm(one)


def test_the_study_and_the_template_fit_synthetic_files_in_their_layout(data, tmp_path):
    assert Experiment.load(api.init("storms", tmp_path)).predictors.steps_a_day == 4
    levels = xr.load_dataset(data / "synthetic_levels.nc").sel(valid_time="2001")
    levels = levels.interp(pressure_level=[1000, 925, 850, 700, 500, 300])
    levels["z"] = (levels.t * 287 * np.log(1013 / levels.pressure_level)).assign_attrs(units="m**2 s**-2")
    levels["orog"] = (levels.latitude * 0 + 90 * (levels.longitude - 35)).assign_attrs(units="m")
    levels["sp"] = (101000 - 12 * levels.orog + 0 * levels.valid_time.dt.day).assign_attrs(units="Pa")
    levels.to_netcdf(tmp_path / "era5.nc")
    overrides = {
        **{"predictors.files": str(tmp_path / "era5.nc"), "predictors.region": {"lat": [54, 58], "lon": [35, 40]}},
        **{"target.catalogue": str(data / "synthetic_reports.csv"), "scenarios": {}},
        **{"split.train": ["2001-05", "2001-07"], "split.test": ["2001-08", "2001-08"]},
        **{"train.members": 1, "train.steps": 2, "train.batch": 4, "train.trees": 3},
    }
    experiment = Experiment.load(ROOT / "jobs/experiments/convective_hazards.toml", overrides)
    assert not hpcml.run(experiment, tmp_path / "run", stages=["train", "evaluate"]).failures
