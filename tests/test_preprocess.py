import itertools
import os
import shutil
import tracemalloc
import zipfile
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import fields, stored
from hypothesis import given
from hypothesis import strategies as st

import hpcml
from hpcml import Experiment, InputError
from hpcml.data.files.netcdf import find_files
from hpcml.pipeline.members import checkpoints
from hpcml.pipeline.preprocess import forks
from hpcml.tasks.common import day_sources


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
    first["tcw"][100, 0] = first["tcw"][200, 0, 0] = np.nan
    first.drop_isel(valid_time=500).to_netcdf(tmp_path / "gaps.nc")
    overrides = {
        "predictors.files": [str(tmp_path / "gaps.nc"), str(small.parent / "*200[23].nc")],
        "target.coverage": ["2001", "2003-07"],
    }
    manifest, arrays = stored(shards_of(small, tmp_path / "run", overrides))
    assert list(manifest["splits"]["train"]["left_out"].values()) == [10, 0, 2]
    assert list(manifest["splits"]["test"]["left_out"].values()) == [0, 31, 0]
    assert len(arrays["y"]) == 369 - 43
    assert manifest["notes"] == ["filled from the nearest cell: gaps in 'tcw' on 1 days"]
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
    written, write = [], day_sources._write_part

    def fail_once_on_the_second(path, *arguments):
        written.append(path.name)
        if len(written) == 2:
            raise KeyboardInterrupt
        write(path, *arguments)

    monkeypatch.setattr("hpcml.tasks.common.day_sources._write_part", fail_once_on_the_second)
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


def test_a_shard_with_one_wrong_bit_is_made_again(small, finished, own_run):
    path = own_run / "shards/source/part-00001.h5"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    shards_of(small, own_run)
    assert path.read_bytes() == (finished.path / "shards/source/part-00001.h5").read_bytes()


def test_a_checkpoint_with_one_wrong_bit_is_refused(tmp_path):
    torch.save({"trainer": {"weights": torch.ones(10_000)}}, path := tmp_path / "checkpoint.pt")
    training = Mock()
    checkpoints._resume(training, path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        checkpoints._resume(training, path)


def test_too_little_disk_is_refused_before_any_shard(small, finished, tmp_path, monkeypatch):
    size = sum(path.stat().st_size for path in finished.path.glob("shards/*/*.h5"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=0.95 * size))
    with pytest.raises(InputError, match=r"the shards need 0\.003\d+ GB") as refusal:
        shards_of(small, tmp_path)
    assert refusal.value.exit_status == 2
    assert not list(tmp_path.rglob("*.h5"))


def test_forks_write_the_same_shards_and_pass_refusals_on(small, finished, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcml.pipeline.preprocess.writer.BYTES_A_PROCESS", 1)
    run = shards_of(small, tmp_path / "run", {"train.workers": 2})
    for resolution in ("source", "28"):
        assert stored(run, resolution)[0] == stored(finished.path, resolution)[0]
    with pytest.raises(InputError, match="no file matches"):
        list(forks.results(find_files, [["nowhere"]] * 2, 2))
    assert len({os.getpid(), *forks.results(lambda _: os.getpid(), range(4), 2)}) > 1
    with pytest.raises(InputError, match="a process died"):
        list(forks.results(os._exit, [1, 1], 2))


def era5():
    """Values that survive packing, in a box across 0 degrees."""
    grid = {"start": "2001-06-01", "days": 31, "lat": (40, 41, 42), "lon": (-2, -1, 0, 1)}
    whole = (fields(**grid)["t"] * 1024).round()
    data = xr.Dataset({"t": xr.concat([250 + whole / 64, 230 - whole / 64], pd.Index([850, 500], name="level"))})
    data["tp"] = (whole / 2**20).assign_attrs(units="m")
    data["t"].attrs["units"] = "K"
    return data


def plain_shards(folder):
    pd.Series(pd.date_range("2001-06", "2001-07", freq="3D"), name="date").to_csv(folder / "events.csv")
    settings = {
        "task": "events",
        "predictors": {"files": "era5*", "variables": ["t@500", "tp"], "region": {"lat": [40, 42], "lon": [-2, 1]}},
        "target": {"catalogue": "events.csv", "time": "date"},
        "split": {"train": ["2001-06-01", "2001-06-25"], "test": ["2001-06-26", "2001-07-31"]},
        "train": {"models": ["tree"]},
    }
    return stored(hpcml.run(Experiment.from_dict(settings, folder), folder / "run", stages=["preprocess"]).path)


@pytest.fixture(scope="module")
def from_one_clean_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    era5().to_netcdf(folder / "era5.nc")
    return plain_shards(folder)


def with_expver(data):
    is_final = data.time < data.time[len(data.time) // 2]
    return xr.concat([data.where(is_final), data.where(~is_final)], pd.Index([1, 5], name="expver"))


HARMLESS = [
    with_expver,
    lambda data: data.reindex(lon=[-3.0, *data.lon.values, 2], fill_value=0),
    lambda data: data.isel(lat=slice(None, None, -1)),
    lambda data: data.isel(time=np.random.default_rng(0).permutation(len(data.time))),
    lambda data: data.isel(time=[*range(len(data.time)), 0, 0]),
    lambda data: data.assign_coords(lon=data.lon % 360).sortby("lon"),
    lambda data: data.transpose("lon", "time", ...),
    lambda data: data.assign(tp=(data.tp * 1000).assign_attrs(units="mm")),
    lambda data: data.assign_coords(level=("level", data.level.values * 100, {"units": "Pa"})).sortby("level"),
    lambda data: data.astype("f4").expand_dims(number=[0]),
    lambda data: data.rename(time="valid_time", lat="latitude", lon="longitude", level="pressure_level", tp="TP"),
]


def save(data, path, form):
    if form == "zarr":
        data.to_zarr(path, consolidated=False)
    elif form == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in data:
                archive.writestr(f"{name}.nc", data[[name]].to_netcdf())
    elif form == "packed":
        packing = {"dtype": "i2", "scale_factor": 1 / 64, "add_offset": float(data.t.max()), "_FillValue": -32767}
        data.to_netcdf(path, format="NETCDF3_64BIT", encoding={"t": packing})
    else:
        data.to_netcdf(path, encoding={name: {"zlib": True} for name in data})


A_FILE = st.tuples(
    st.lists(st.booleans(), min_size=len(HARMLESS), max_size=len(HARMLESS)),
    st.sampled_from(["netcdf", "packed", "zip", "zarr"]),
)


@given(files=st.lists(A_FILE, min_size=2, max_size=2), cut=st.integers(2, 740), overlap=st.integers(0, 30))
def test_any_mix_of_harmless_changes_gives_the_same_shards(tmp_path_factory, from_one_clean_file, files, cut, overlap):
    folder, whole = tmp_path_factory.mktemp("changed"), era5()
    for number, (steps, (chosen, form)) in enumerate(zip((np.s_[cut:], np.s_[: cut + overlap]), files, strict=True)):
        data = whole.isel(time=steps)
        for change in itertools.compress(HARMLESS, chosen):
            with xr.set_options(keep_attrs=True):
                data = change(data)
        save(data, folder / f"era5_{number}.nc", form)
    (manifest, arrays), (expected_manifest, expected) = plain_shards(folder), from_one_clean_file
    assert len(expected["x"]) == 30
    for name in expected:
        np.testing.assert_allclose(arrays[name], expected[name], rtol=2e-7)
    assert all(manifest[key] == expected_manifest[key] for key in ("channels", "lat", "lon", "splits"))


def test_a_target_whose_files_list_different_stations(small, tmp_path):
    days, random = pd.date_range("2001", "2003-12-31"), np.random.default_rng(0)
    rows = [
        pd.DataFrame({"date": own, "station": name, "lat": lat, "lon": 9, "tas [C]": random.normal(15, 3, len(own))})
        for name, lat, own in (("north", 53, days), ("south", 49, days[400:]), ("spare", 51, days))
    ]
    for table in rows:
        table.to_csv(tmp_path / f"{table.station[0]}.csv", index=False)
    settings = Experiment.load(small).model_dump(include={"predictors", "split"}, exclude_none=True) | {
        "task": "fields",
        "target": {"files": "*.csv", "variables": ["tas"], "holdout": ["spare"]},
        "train": {"models": ["ridge"]},
    }
    run = hpcml.run(Experiment.from_dict(settings, tmp_path), tmp_path / "run", stages=["preprocess"]).path
    arrays, listed = stored(run)[1], xr.load_dataset(run / "shards/source/coordinates.nc")
    assert listed.station_id.values.tolist() == ["south", "spare", "north"]
    south = rows[1].set_index("date")["tas [C]"].reindex(arrays["time"].astype("datetime64[D]"))
    np.testing.assert_allclose(arrays["y"][:, 0, 0], south, rtol=1e-6)
