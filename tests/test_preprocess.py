import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import fields, stored

import hpcml
from hpcml import Experiment, InputError
from hpcml.pipeline import preprocess


def shards_of(path, out, overrides=None, **options):
    return hpcml.run(Experiment.load(path, overrides), out, stages=["preprocess"], **options).path


def test_shards_hold_what_xarray_computes(small, finished):
    manifest, arrays = stored(finished.path)
    hourly = xr.concat([xr.load_dataset(p) for p in sorted(small.parent.glob("*.nc"))], "valid_time").sortby("latitude")
    daily = hourly.resample(valid_time="1D").mean()
    daily["cp"] = 1000 * hourly["cp"].resample(valid_time="1D", closed="right", label="left").sum()
    expected = daily.sel(valid_time=arrays["time"].astype("datetime64[D]")).to_dataarray().transpose("valid_time", ...)
    assert len(arrays["x"]) == 3 * 123
    np.testing.assert_allclose(arrays["x"], expected, rtol=1e-5)

    training = expected.sel(valid_time=slice("2001", "2002")).values.astype(float)
    np.testing.assert_allclose(manifest["statistics"]["mean"], training.mean(axis=(0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(manifest["statistics"]["std"], training.std(axis=(0, 2, 3)), rtol=1e-5)

    resized = torch.nn.functional.interpolate(torch.from_numpy(arrays["x"]), 28, mode="bilinear")
    np.testing.assert_allclose(stored(finished.path, "28")[1]["x"], resized, rtol=1e-4)


def test_days_left_out_are_counted_by_cause(small, tmp_path):
    first = xr.load_dataset(small.parent / "synthetic_era5_2001.nc").sel(valid_time=slice("2001-05-11", None))
    first["tcw"][100, 0, 0] = np.nan
    first.drop_isel(valid_time=500).to_netcdf(tmp_path / "gaps.nc")
    overrides = {
        "predictors.files": [str(tmp_path / "gaps.nc"), str(small.parent / "*200[23].nc")],
        "target.coverage": ["2001", "2003-07"],
    }
    manifest, arrays = stored(shards_of(small, tmp_path / "run", overrides))
    assert list(manifest["splits"]["train"]["left_out"].values()) == [10, 0, 2]
    assert list(manifest["splits"]["test"]["left_out"].values()) == [0, 31, 0]
    assert len(arrays["y"]) == 369 - 43
    assert np.isfinite(arrays["x"]).all()


def test_a_test_period_between_two_training_periods(small, tmp_path):
    overrides = {"split.train": [["2003", "2003"], ["2001", "2001"]], "split.test": ["2002", "2002"]}
    manifest, arrays = stored(shards_of(small, tmp_path, overrides))
    assert [part["split"] for part in manifest["parts"]] == ["train", "test", "train"]
    assert (np.diff(arrays["time"]) > 0).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"predictors.files": "nowhere/*.nc"}, "no file matches"),
        ({"target.catalogue": "nowhere.csv"}, "there is no file"),
        ({"split.test": ["2030", "2031"]}, "split.test .* has no day in the predictor files: 'cape' runs from 2001"),
        ({"target.coverage": ["2001", "2002"]}, "split.test .* has 0 usable days"),
        ({"target.where": ["Eta > 999"]}, "no day is an event"),
        ({"predictors.valid.tcw": [0, 1]}, "'tcw' on 369 days"),
    ],
)
def test_a_refused_change_loses_nothing_even_when_forced(small, own_run, overrides, message):
    kept = {path: path.read_bytes() for path in own_run.rglob("*") if path.is_file() and path.name != "inputs.json"}
    with pytest.raises(InputError, match=message):
        shards_of(small, own_run, overrides, force=True)
    assert all(path.read_bytes() == content for path, content in kept.items())


def test_an_interrupted_preprocess_keeps_its_finished_parts(small, finished, tmp_path, monkeypatch):
    written, write = [], preprocess._write_part

    def fail_once_on_the_second(path, *arguments):
        written.append(path.name)
        if len(written) == 2:
            raise KeyboardInterrupt
        write(path, *arguments)

    monkeypatch.setattr(preprocess, "_write_part", fail_once_on_the_second)
    with pytest.raises(KeyboardInterrupt):
        shards_of(small, tmp_path)
    assert stored(shards_of(small, tmp_path))[0] == stored(finished.path)[0]
    assert written == ["part-00000.h5", "part-00001.h5", "part-00001.h5", "part-00002.h5"]


def test_lost_or_cut_shards_are_made_again(small, finished, own_run):
    shutil.rmtree(own_run / "shards/28")
    (own_run / "shards/source/part-00001.h5").write_bytes(b"cut")
    shards_of(small, own_run)
    for resolution in ("source", "28"):
        np.testing.assert_array_equal(stored(own_run, resolution)[1]["x"], stored(finished.path, resolution)[1]["x"])


def test_memory_does_not_grow_with_the_period(tmp_path):
    grid = {"lat": range(30), "lon": range(30)}
    fields(start="2001-01-01", days=8 * 365 + 2, freq="6h", **grid).to_netcdf(tmp_path / "long.nc")
    pd.Series(pd.date_range("2001", "2009", freq="3D"), name="date").to_csv(tmp_path / "events.csv")

    def peak(last_year):
        settings = {
            "task": "events",
            "predictors": {"files": "long.nc", "variables": ["t"]},
            "target": {"catalogue": "events.csv", "time": "date"},
            "split": {"train": [2002, last_year], "test": [2001, 2001]},
            "train": {"models": ["lenet"]},
        }
        tracemalloc.start()
        hpcml.run(Experiment.from_dict(settings, tmp_path), tmp_path / str(last_year), stages=["preprocess"])
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    assert peak(2008) < 1.2 * peak(2002)
