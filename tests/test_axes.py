"""Time axes, levels, ensemble members and forecast steps as archives write them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import day_numbers, fields, source
from test_formats import write_grib

from hpcml import InputError
from hpcml.data import days
from hpcml.data.predictors.new_files import NewFiles
from hpcml.data.series.daily import open_variables
from hpcml.experiment.sections import GriddedInput, Predictors, Scenario, Stations

JUNE = day_numbers("2001-06-01", "2001-06-04")


def with_times(data, values, units, **attributes):
    return data.assign_coords(time=("time", values, {"units": units, **attributes}))


@pytest.mark.parametrize("zone", [" 00:00:00 +01:00", "T00:00:00+10:00", " 00:00 +0530", " 0:0:0 -6:00", " +2"])
def test_daily_values_at_local_midnight_stay_on_their_date(tmp_path, zone):
    data = with_times(fields(freq="D"), np.arange(4), f"days since 2001-06-01{zone}")
    np.testing.assert_allclose(source(tmp_path, data).read(JUNE)[:, 0], data.t, rtol=1e-6)


@pytest.mark.parametrize(("zone", "first"), [("+01:00", 25), ("-6:00", 18), ("UTC", 24)])
def test_hours_with_a_zone_are_moved_to_utc(tmp_path, zone, first):
    data = with_times(fields(), np.arange(96), f"hours since 2001-06-01 00:00:00 {zone}")
    np.testing.assert_allclose(source(tmp_path, data).read(JUNE)[1, 0], data.t[first:][:24].mean("time"), rtol=1e-6)


@pytest.mark.parametrize("freq", ["h", "30min"])
@pytest.mark.parametrize(("unit", "origin"), [("day", "1950"), ("day", "1850"), ("second", "1970"), ("minute", "1900")])
def test_times_in_single_precision(tmp_path, freq, unit, origin):
    data = fields(freq=freq)
    numbers = ((data.indexes["time"] - pd.Timestamp(origin)) / pd.Timedelta(1, unit)).to_numpy("f4")
    found = source(tmp_path, with_times(data, numbers, f"{unit}s since {origin}-01-01")).read(JUNE)
    np.testing.assert_allclose(found[:, 0], data.t.resample(time="D").mean(), rtol=1e-6)


def test_hours_that_single_precision_has_merged_are_refused(tmp_path):
    with pytest.raises(InputError, match="single precision"):
        source(tmp_path, with_times(fields(), (730638 + np.arange(96) / 24).astype("f4"), "days since 0001-01-01"))


@pytest.mark.parametrize("cut", [1, 3])
@pytest.mark.parametrize("a_day", [1, 4])
def test_a_first_record_of_no_length_is_left_out(tmp_path, a_day, cut):
    ends = np.arange(4 * a_day + 1) / a_day
    data = fields(days=5, freq=f"{24 // a_day}h").isel(time=slice(len(ends)))
    data = with_times(data, ends, "days since 2001-06-01", bounds="time_bnds")
    data["time_bnds"] = ("time", "nbnd"), np.c_[np.r_[0, ends[:-1]], ends]
    found = source(tmp_path, data.isel(time=slice(cut)), data.isel(time=slice(cut, None))).read(JUNE)
    np.testing.assert_allclose(found[:, 0], data.t[1:].coarsen(time=a_day).mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ("noleap", "standard", [228, np.nan, 301]),
        ("julian", "standard", [228, 229, 301]),
        ("standard", "noleap", [228, 301]),
    ],
)
def test_a_daily_target_pairs_by_date(tmp_path, given, wanted, expected):
    time = xr.date_range("2004-02-27 12:00", periods=4, calendar=given, use_cftime=True)
    data = fields(freq="D").assign_coords(time=time)
    data.t.values[:] = (100 * time.month + time.day)[:, None, None]
    data.to_netcdf(tmp_path / "a.nc")
    found = open_variables([tmp_path / "a.nc"], ["t"], GriddedInput(), 0, calendar=wanted)["t"]
    np.testing.assert_array_equal(found.read(days.within([("2004-02-28", "2004-03-01")], wanted))[:, 0, 0], expected)
    assert open_variables([tmp_path / "a.nc"], ["t"], GriddedInput(), 0, calendar="360_day")["t"].calendar == given


@pytest.mark.parametrize(("level", "units"), [(85000.00000001, "Pa"), (84999.9, "Pascals"), (85.0002, "kPa")])
def test_levels_that_differ_by_rounding_are_one(tmp_path, level, units):
    data = fields(freq="D")
    data["t"] += 270
    early = data.isel(time=slice(2)).assign_coords(plev=((), level, {"units": units}))
    found = source(tmp_path, early, data.isel(time=slice(2, None)).assign_coords(level=850), variables=["t@850"])
    np.testing.assert_allclose(found.read(JUNE)[:, 0], data.t, rtol=1e-6)
    assert found.describe().channels[0].level == 850


def ensemble(name, entries, **attributes):
    """Each entry is larger by its position."""
    data = xr.concat([fields(freq="D") + number for number in range(3)], name)
    return data if entries is None else data.assign_coords({name: (name, entries, attributes)})


@pytest.mark.parametrize(
    ("name", "entries", "chosen"), [("number", [1, 2, 3], 3), ("member_id", ["r1", "r2", "r3"], "r3"), ("ens", None, 2)]
)
def test_a_member_is_chosen(tmp_path, name, entries, chosen):
    data, expected = ensemble(name, entries), fields(freq="D").t + 2
    with pytest.raises(InputError, match=f"select = {{ {name} = "):
        source(tmp_path, data)
    with pytest.raises(InputError, match=f"has no {name} = 7"):
        source(tmp_path, data, select={name: 7})
    with pytest.raises(InputError, match="unknown dimension 'members'"):
        source(tmp_path, data, select={name: chosen, "members": 0})
    settings = {"select": {name: chosen}, "region": {"lat": [40, 42], "lon": [-2, 1]}}
    found = source(tmp_path, data, **settings)
    np.testing.assert_allclose(found.read(JUNE)[:, 0], expected, rtol=1e-6)

    section = Predictors(files="unused", variables="t", **settings)
    other = Scenario(files="unused", select={name: entries[0] if entries else 0})
    for reading, values in ((None, expected), (other, expected - 2)):
        new = NewFiles([tmp_path / "0.nc"], found.describe(), section, {}, reading)
        np.testing.assert_allclose(new.read(JUNE)[:, 0], values, rtol=1e-6)


def test_a_member_is_chosen_among_files(tmp_path):
    data = ensemble("number", [1, 2, 3])
    found = source(tmp_path, *(data.isel(number=number) for number in range(3)), select={"number": 2})
    np.testing.assert_allclose(found.read(JUNE)[:, 0], data.t[1], rtol=1e-6)


@pytest.mark.parametrize("has_valid_time", [False, True])
def test_a_forecast_step_counts_for_the_day_on_which_it_is_valid(tmp_path, has_valid_time):
    data = ensemble("step", pd.to_timedelta([0, 1, 2], "D"))
    data = data.assign_coords(valid_time=data.time + data.step) if has_valid_time else data
    found = source(tmp_path, data, select={"step": 48}).read(JUNE + 2)
    np.testing.assert_allclose(found[:, 0], data.t[2], rtol=1e-6)


@pytest.mark.parametrize("steps", [(24, 48), (12, 24)], ids=["overlapping", "in one series"])
def test_a_forecast_step_is_chosen_in_grib(tmp_path, steps):
    messages = [
        ({"paramId": 167, "dataDate": 20010600 + day, "dataTime": 0, "step": step}, 250 + day + step)
        for day in (1, 2, 3)
        for step in steps
    ]
    write_grib(path := tmp_path / "forecasts.grib", messages)
    found = open_variables([path], ["t2m"], GriddedInput(select={"step": 24}), 0)["t2m"].read(JUNE)
    np.testing.assert_array_equal(found[:, 0, 0], [np.nan, 275, 276, 277])
    if 48 in steps:
        with pytest.raises(InputError, match="one of 24, 48 hours"):
            open_variables([path], ["t2m"], GriddedInput(), 0)


def test_keys_that_nobody_set_stay_out_of_fingerprints():
    assert set(Stations(files="a").model_dump()) == {"files", "variables", "region", "statistic", "valid"}
    assert Scenario(files="a", select={"number": 0}).model_dump()["select"] == {"number": 0}
