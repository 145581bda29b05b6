"""Runs on public data, against counts made with pandas and xarray and against stock scikit-learn's skill."""

import numpy as np
import pandas as pd
import xarray as xr
from helpers import stored

import hpcml

WINTERS = {"train": ["1982-12", "1997-02"], "test": ["1997-12", "2002-02"]}


def run(real_data, out, **settings):
    experiment = {"task": "events", "train": {"models": ["tree", "nls-eof"]}, **settings}
    return hpcml.run(hpcml.Experiment.from_dict(experiment, real_data), out)


def test_hail_days_from_hourly_era5(real_data, tmp_path):
    found = run(
        real_data,
        tmp_path,
        predictors={"files": "plains/era5/*.nc", "variables": ["cape", "tcwv", "deg0l"], "day_start": 6},
        target={"catalogue": "plains/hail_reports.csv", "time": "date", "where": ["mag > 0"]},
        split={"train": [2020, 2020], "test": [2021, 2021]},
    )
    manifest, arrays = stored(tmp_path)
    assert [split["samples"] for split in manifest["splits"].values()] == [182, 182]
    reported = pd.read_csv(real_data / "plains/hail_reports.csv").date.to_numpy("datetime64[D]").astype(int)
    np.testing.assert_array_equal(arrays["y"], np.isin(arrays["time"], reported))
    assert found.ranking().auc["tree"] > 0.79  # a stock forest has 0.83


def test_heavy_rain_days_from_a_gridded_record(real_data, tmp_path):
    found = run(
        real_data,
        tmp_path,
        predictors={"files": "iberia/ncep.nc", "variables": ["psl", "ta850", "hus850"]},
        target={"files": "iberia/eobs.nc", "where": ["pr >= 20"]},
        split=WINTERS,
    )
    rain = xr.load_dataset(real_data / "iberia/eobs.nc")["pr"]
    np.testing.assert_array_equal(stored(tmp_path)[1]["y"], (rain >= 20).any(["lat", "lon"]))
    assert found.ranking().auc["tree"] > 0.87  # a stock forest has 0.89


def test_rain_over_iberia_and_a_climate_model(real_data, tmp_path):
    found = run(
        real_data,
        tmp_path,
        task="fields",
        predictors={"files": "iberia/ncep.nc", "variables": ["psl", "ta850", "hus850"]},
        target={"files": "iberia/eobs.nc", "variables": ["pr"]},
        stations={"files": "iberia/stations.nc"},
        split=WINTERS,
        train={"models": ["ridge"]},
        scenarios={"cnrm": {"files": "iberia/cnrm_*.nc"}},
    )
    assert found.ranking().mse["pr", "ridge"] < 10.4  # a stock ridge has 10.34 on the cells without gaps
    assert found.ranking().pearson["pr_stations", "ridge"] > 0.5
    observed, projected = xr.load_dataset(real_data / "iberia/eobs.nc").pr, found.scenario("cnrm", "ridge").pr
    assert projected.sizes["time"] == 1805 + 1804
    assert projected.min() >= 0
    ratio = projected.sel(time=slice("1997-02")).mean() / observed.sel(time=slice("1997-02")).mean()
    assert 0.9 < ratio < 1.2


def test_a_rotated_grid_as_a_scenario(real_data, tmp_path):
    found = run(
        real_data,
        tmp_path,
        task="fields",
        predictors={"files": "iberia/ncep_tas_pr.nc", "variables": ["tas", "pr"]},
        target={"files": "iberia/stations.nc", "variables": ["tas"]},
        split=WINTERS,
        train={"models": ["ridge"], "members": 1},
        scenarios={"racmo": {"files": "iberia/racmo_*.nc"}},
    )
    past, future = (xr.load_dataset(real_data / f"iberia/racmo_{name}.nc").tas for name in ("historical", "rcp85"))
    warming = (future.mean() - past.sel(time=slice("1997-02")).mean()).item()
    changes = found.scores().query("split == 'racmo' and metric == 'change' and member == 'ensemble'")
    assert set(changes.model) == {"ridge", "climate-model", "climate-model-qdm"}
    assert changes.value.between(0.85 * warming, 1.15 * warming).all()
