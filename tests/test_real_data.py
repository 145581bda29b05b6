"""Runs on public data, against counts made with pandas and xarray and against stock scikit-learn's skill."""

import numpy as np
import pandas as pd
import xarray as xr
from helpers import stored

import hpcml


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
        split={"train": ["1982-12", "1997-02"], "test": ["1997-12", "2002-02"]},
    )
    rain = xr.load_dataset(real_data / "iberia/eobs.nc")["pr"]
    np.testing.assert_array_equal(stored(tmp_path)[1]["y"], (rain >= 20).any(["lat", "lon"]))
    assert found.ranking().auc["tree"] > 0.87  # a stock forest has 0.89
