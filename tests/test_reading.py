"""Reading NetCDF fields as daily values."""

import subprocess

import cftime
import numpy as np
import pandas as pd
import pyproj
import pytest
import torch
import xarray as xr
from helpers import day_numbers, fields, source
from hypothesis import given
from hypothesis import strategies as st

from hpcml import InputError
from hpcml.data import days
from hpcml.data.grids import latlon
from hpcml.data.predictors.new_files import NewFiles
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.series import daily
from hpcml.experiment.sections import GriddedInput, Predictors

JUNE = day_numbers("2001-06-01", "2001-06-04")


def is_missing(values):
    return np.isnan(values).any(axis=(1, 2, 3)).tolist()


@pytest.mark.parametrize("day_start", [0, 6, -3])
@pytest.mark.parametrize("statistic", ["mean", "max", "min"])
def test_a_day_is_24_hours_from_its_start(tmp_path, day_start, statistic):
    data = fields()
    found = source(tmp_path, data, day_start=day_start, statistic={"t": statistic}).read(JUNE)
    hours = data["t"].values[24 + day_start : 48 + day_start]
    np.testing.assert_allclose(found[1, 0], getattr(hours, statistic)(axis=0), rtol=1e-6)
    assert is_missing(found) == [day_start < 0, False, False, day_start > 0]


@pytest.mark.parametrize("attributes", [{"GRIB_stepType": "accum"}, {}], ids=["new CDS", "old CDS"])
def test_rain_is_summed_from_01_utc_to_midnight_in_millimetres(tmp_path, attributes):
    data = fields(name="cp", units="m", **attributes)
    found = source(tmp_path, data, variables=["cp"]).read(JUNE)
    np.testing.assert_allclose(found[0, 0], 1000 * data["cp"].values[1:25].sum(axis=0), rtol=1e-6)
    assert is_missing(found) == [False, False, False, True]


@pytest.mark.parametrize(("units", "factor"), [("kg m-2 s-1", 86400), ("mm/h", 24), ("mm d-1", 1), ("Kg/m^2/s", 86400)])
def test_rain_rates_become_millimetres_a_day(tmp_path, units, factor):
    data = fields(name="pr", units=units, freq="6h")
    found = source(tmp_path, data, variables=["pr"]).read(JUNE)
    np.testing.assert_allclose(found[0, 0], factor * data["pr"].values[:4].mean(axis=0), rtol=1e-6)


def test_time_bounds_decide_the_day(tmp_path):
    data = fields(start="2001-06-02", freq="D")
    data["bounds"] = (("time", "end"), np.column_stack([data.time - pd.Timedelta("1D"), data.time]))
    data.time.attrs["bounds"] = "bounds"
    data.time.encoding["units"] = "hours since 2000-01-01"
    np.testing.assert_allclose(source(tmp_path, data).read(JUNE)[:, 0], data["t"], rtol=1e-6)


@given(
    flip=st.booleans(),
    wrap=st.booleans(),
    rename=st.booleans(),
    celsius=st.booleans(),
    order=st.permutations(["time", "lat", "lon"]),
    cut=st.integers(2, 90),
    overlap=st.integers(0, 5),
    bytes_a_read=st.sampled_from([1, 2**26]),
)
def test_harmless_changes_give_the_same_days(
    tmp_path_factory, flip, wrap, rename, celsius, order, cut, overlap, bytes_a_read
):
    data = fields()
    data["t"] += 280
    early, late = data.isel(time=slice(cut + overlap)), data.isel(time=slice(cut, None)).transpose(*order)
    if flip:
        late = late.isel(lat=slice(None, None, -1), time=slice(None, None, -1))
    if wrap:
        late = late.assign_coords(lon=late.lon % 360).sortby("lon")
    if celsius:
        late["t"] = (late["t"] - 273.15).assign_attrs(units="degC")
    if rename:
        late = late.rename(time="valid_time", lat="latitude", lon="longitude", t="T")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(daily, "BYTES_A_READ", bytes_a_read)
        found = source(tmp_path_factory.mktemp("files"), late, early).read(JUNE)
    np.testing.assert_allclose(found[:, 0], data["t"].resample(time="1D").mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("west", "east", "expected"),
    [(-20, 10, [340, 350, 0, 10]), (340, 10, [340, 350, 0, 10]), (170, -165, [170, 180, 190])],
)
def test_boxes_across_0_and_180_degrees(tmp_path, west, east, expected):
    data = fields(freq="D", lat=(60, 50, 40, 30), lon=np.arange(0, 360, 10))
    found = source(tmp_path, data, region={"lat": [50, 40], "lon": [west, east]})
    np.testing.assert_allclose(found.read(JUNE)[:, 0], data["t"].sel(lat=[40, 50], lon=expected), rtol=1e-6)
    assert np.diff(found.lon).tolist() == [10] * (len(expected) - 1)


@pytest.mark.parametrize(
    ("name", "values", "units"), [("pressure_level", [850, 500], "hPa"), ("plev", [85e3, 5e4], "Pa")]
)
def test_levels_are_chosen_by_value(tmp_path, name, values, units):
    low = fields(freq="D")
    low["t"] += 250
    data = xr.concat([low, low + 1], pd.Index(values, name=name))
    data[name].attrs["units"] = units
    found = source(tmp_path, data, variables=["t@500", "t@850"]).read(JUNE)
    np.testing.assert_allclose(found, np.stack([low["t"] + 1, low["t"]], axis=1), rtol=1e-6)
    for wrong in ("t", "t@800"):
        with pytest.raises(InputError, match="Did you mean 't@"):
            source(tmp_path, data, variables=[wrong])


def test_provisional_era5_fills_only_the_gaps(tmp_path):
    final, provisional = fields(freq="D"), fields(freq="D") + 5
    final["t"][3] = provisional["t"][:2] = np.nan
    found = source(tmp_path, xr.concat([final, provisional], pd.Index([1, 5], name="expver"))).read(JUNE)
    np.testing.assert_allclose(found[:, 0], final["t"].fillna(provisional["t"]), rtol=1e-6)


def test_gaps_fills_and_invalid_values_leave_their_day_missing(tmp_path):
    data = fields(days=5)
    data["t"][30, 0, 0], data["t"][50, 1, 1], data["t"][80, 2, 2] = 9.97e36, -9999, 1.5
    found = source(tmp_path, data.drop_isel(time=3), valid={"t": [-1e4, 1]})
    assert is_missing(found.read(day_numbers("2001-06-01", "2001-06-06"))) == [True] * 4 + [False, True]


@pytest.mark.parametrize("transform", ["log", "log1p", "sqrt"])
def test_transforms_apply_to_the_daily_value(tmp_path, transform):
    data = fields()
    found = source(tmp_path, data, transform={"t": transform}).read(JUNE)
    np.testing.assert_allclose(found[:, 0], getattr(np, transform)(data["t"].resample(time="1D").mean()), rtol=1e-5)


def test_360_day_calendar(tmp_path):
    time = xr.date_range("2001-02-28T12", periods=4, calendar="360_day", use_cftime=True)
    data = fields(freq="D").assign_coords(time=time)
    found = source(tmp_path, data)
    february_30 = days.within([("2001-02-30", "2001-02-30")], found.calendar)
    np.testing.assert_allclose(found.read(february_30)[0, 0], data["t"][2], rtol=1e-6)


def at_level(hectopascals, **options):
    return fields(**options).assign_coords(level=hectopascals)


@pytest.mark.parametrize("units", ["milliseconds since 2000-01-01", "hours since 1-1-1", "days since 1850-01-01 06:00"])
def test_time_units(tmp_path, units):
    data = fields()
    numbers = cftime.date2num(data.indexes["time"].to_pydatetime(), units, "standard")
    found = source(tmp_path, data.assign_coords(time=("time", numbers, {"units": units}))).read(JUNE)
    np.testing.assert_allclose(found[:, 0], data["t"].resample(time="1D").mean(), rtol=1e-6)


def test_a_file_for_each_step(tmp_path):
    data = fields(freq="12h")
    found = source(tmp_path, *(data.isel(time=step) for step in range(8))).read(JUNE)
    np.testing.assert_allclose(found[:, 0], data["t"].resample(time="1D").mean(), rtol=1e-6)


def test_the_last_midnight_of_each_season_may_come_in_its_own_file(tmp_path):
    data = fields(name="rain", units="mm", days=5)
    midnights = data.isel(time=[0, 96]).assign_coords(time=pd.to_datetime(["2000-06-05", "2001-06-05"]))
    found = source(tmp_path, data.isel(time=slice(96)), midnights, variables=["rain"]).read(JUNE)
    np.testing.assert_allclose(found[3, 0], data["rain"][73:97].sum("time"), rtol=1e-6)


@pytest.mark.parametrize(
    ("datasets", "settings", "message"),
    [
        ([fields(name="tas")], {"variables": ["tass"]}, "unknown variable 'tass'. Did you mean 'tas'"),
        ([fields(), fields(start="2001-06-03")], {}, "given twice on 2001-06-03"),
        ([fields(), fields(start="2001-07-01", freq="3h")], {}, "one time step"),
        ([fields(), fields(start="2001-07-01", units="m")], {}, "cannot be converted"),
        ([fields(), fields(start="2001-07-01", lat=(0, 1, 2))], {}, "different grids"),
        ([fields(), fields(name="q", lat=(0, 1, 2))], {"variables": ["t", "q"]}, "differ in grid"),
        ([fields(days=100, freq="MS")], {}, "daily values need"),
        ([fields(name="tp", units="m", freq="3h")], {"variables": ["tp"]}, "Download all 24 hours"),
        ([fields(name="tp", units="m", freq="D", start="2001-06-01T12")], {"variables": ["tp"]}, "one stamp a day"),
        ([fields(name="tp", units="m", freq="D")], {"variables": ["tp"]}, "one stamp a day"),
        ([fields().assign_coords(time=("time", np.arange(96) * 1e12, {"units": "days since 2000-1-1"}))], {}, "years"),
        ([fields(days=20, freq="5D")], {}, "daily values need"),
        ([fields(name="RW", units="mm")], {"variables": ["RW"]}, "may be a total"),
        ([at_level(850), at_level(500, start="2001-07-01")], {}, "as in 't@850'"),
        ([fields(name="pr")], {"variables": ["pr"]}, "no depth, mass or rate"),
        ([fields()], {"region": {"lat": [0, 5], "lon": [0, 1]}}, "no point of 't' lies in the region"),
        ([fields()], {"region": {"lat": [40, 45], "lon": [0, 1]}}, "does not cover"),
        ([fields()], {"region": {"lat": [40, 42], "lon": [1, -2]}}, "does not cover"),
        ([fields() * 0], {"transform": {"t": "log"}}, "has no log"),
        ([fields().expand_dims(number=3)], {}, "3 entries along 'number'"),
    ],
)
def test_refusals(tmp_path, datasets, settings, message):
    with pytest.raises(InputError, match=message):
        source(tmp_path, *datasets, **settings).read(JUNE)


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_64BIT"])
def test_a_truncated_file_is_refused(tmp_path, file_format):
    path = tmp_path / "cut.nc"
    fields().to_netcdf(path, format=file_format)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"cut\.nc.*truncated"):
        PredictorSource([path], Predictors(files=["unused"], variables=["t"])).read(JUNE)


@given(rows=st.integers(2, 70), columns=st.integers(2, 70), size=st.sampled_from([28, 32, 227]))
def test_resizing_agrees_with_torch(rows, columns, size):
    x = np.random.default_rng(rows).random((1, 2, rows, columns))
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), (size, size), mode="bilinear", antialias=True)
    np.testing.assert_allclose(latlon.resize(x, size), expected, atol=1e-6)


@pytest.mark.needs("cdo")
@pytest.mark.parametrize(
    ("file", "name", "day_start", "operators"),
    [
        ("formats/era5_hourly_tp.nc", "tp", 0, ["-mulc,1000", "-daysum", "-shifttime,-1hour"]),
        ("plains/era5/era5_single_2020_05.nc", "cape", 6, ["-daymean", "-shifttime,-6hour"]),
        ("plains/era5/era5_winds_2020_05.nc", "u@500", 0, ["-daymean", "-sellevel,500"]),
    ],
)
def test_real_era5_days_agree_with_cdo(real_data, tmp_path, file, name, day_start, operators):
    subprocess.run(["cdo", "-s", "-invertlat", *operators, real_data / file, tmp_path / "cdo.nc"], check=True)
    expected = xr.load_dataset(tmp_path / "cdo.nc")[name.split("@")[0]].squeeze()[1:-1]
    wanted = expected.valid_time.values.astype("datetime64[D]").astype(int)
    found = PredictorSource([real_data / file], Predictors(files=["unused"], variables=[name], day_start=day_start))
    np.testing.assert_allclose(found.read(wanted)[:, 0], expected, rtol=1e-5, atol=1e-5)


def foreign(found, paths, **settings):
    section = Predictors(files=["unused"], variables=["t"], **settings)
    return NewFiles(paths, found.describe(), section, {})


def test_cells_without_a_value_take_the_nearest_and_new_files_are_treated_alike(tmp_path):
    whole = fields(freq="D", lat=range(8), lon=range(8))
    data = whole.copy(deep=True)
    data["t"][:, :, :3] = np.nan  # the sea
    data["t"][1, 7, 7] = data["t"][1, 6, 7] = data["t"][2, 5:] = np.nan
    expected = whole["t"].values[:, :, [3, 3, 3, 3, 4, 5, 6, 7]]
    found, filled = source(tmp_path, data), {}
    x = found.read(JUNE, filled)
    assert (is_missing(x), filled["t"].tolist()) == ([False, False, True, False], [False, True, False, False])
    np.testing.assert_allclose(x[[0, 3], 0], expected[[0, 3]], rtol=1e-6)
    assert x[1, 0, 7, 7] == x[1, 0, 7, 6]
    np.testing.assert_allclose(foreign(found, [tmp_path / "0.nc"]).read(JUNE), x, rtol=1e-6)
    whole.to_netcdf(tmp_path / "with_sea.nc")
    np.testing.assert_allclose(foreign(found, [tmp_path / "with_sea.nc"]).read(JUNE)[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("region", [None, {"lat": [46, 50], "lon": [-3, 4]}])
def test_predictors_on_a_rotated_grid(tmp_path, region):
    pole = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 39.25}
    system = pyproj.CRS.from_cf(pole | {"grid_north_pole_longitude": -162.0})
    axes = np.meshgrid(np.arange(30) * 0.44 - 18, np.arange(25) * 0.44 - 7)
    lon, lat = pyproj.Transformer.from_crs(system, system.source_crs, always_xy=True).transform(*axes)
    values = (("time", "y", "x"), [2 * lat + lon] * 4, {"units": "K"})
    positions = {"time": fields(freq="D").time, "lat": (("y", "x"), lat), "lon": (("y", "x"), lon % 360)}
    found = source(tmp_path, xr.Dataset({"t": values}, positions), region=region)
    x = found.read(JUNE)
    assert np.diff(found.lat) == pytest.approx(0.44, abs=0.01)
    assert np.ptp(found.lat) > (3.1 if region else 6) < np.ptp(found.lon)
    inner = np.s_[:, :] if region else np.s_[1:-1, 1:-1]  # the rim may lie half a cell outside
    np.testing.assert_allclose(x[0, 0][inner], (2 * found.grid.lat + found.grid.lon)[inner], atol=0.005)
    np.testing.assert_allclose(foreign(found, [tmp_path / "0.nc"]).read(JUNE), x, rtol=1e-5)
    beyond = {"lat": [46, 60], "lon": [-3, 4]}
    with pytest.raises(InputError, match=r"does not cover predictors\.region"):
        PredictorSource([tmp_path / "0.nc"], Predictors(files=["unused"], variables=["t"], region=beyond))
    with pytest.raises(InputError, match=r"does not cover target\.region"):
        daily.open_variables([tmp_path / "0.nc"], ["t"], GriddedInput(region=beyond), 0)


def test_a_region_beyond_the_targets_grid_is_refused(tmp_path):
    fields().to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match=r"a\.nc: 't' does not cover target\.region"):
        daily.open_variables([tmp_path / "a.nc"], ["t"], GriddedInput(region={"lat": [40, 45], "lon": [0, 1]}), 0)


@pytest.mark.parametrize("in_one_file", [False, True])
def test_noon_stamps_join_midnight_ones(tmp_path, in_one_file):
    data = fields(freq="D", days=8)
    data["time"] = data.time + pd.to_timedelta([12] * 2 + [0] * 6, "h").values
    files = [data] if in_one_file else [data.isel(time=slice(2)), data.isel(time=slice(2, None))]
    np.testing.assert_allclose(source(tmp_path, *files).read(JUNE)[:, 0], data["t"][:4], rtol=1e-6)


def test_negative_rain_is_a_gap_and_no_dry_day(tmp_path):
    data = fields(freq="D", name="pr", units="mm")
    data["pr"][1], data["pr"][2] = -1, -1e-6
    found = source(tmp_path, data, variables=["pr"]).read(JUNE)
    assert (is_missing(found), found[2].max()) == ([False, True, False, False], 0)


@pytest.mark.parametrize(
    ("attributes", "settings"), [({"cell_methods": "time: sum"}, {}), ({}, {"statistic": {"tp": "sum"}})]
)
def test_era5_totals_of_whole_days_are_taken_once_they_are_declared(tmp_path, attributes, settings):
    data = fields(freq="D", name="tp", units="m", **attributes)
    found = source(tmp_path, data, variables=["tp"], **settings).read(JUNE)
    np.testing.assert_allclose(found[:, 0], 1000 * data["tp"], rtol=1e-6)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_the_days_of_a_period(calendar):
    every = np.arange(10_000, 13_000)
    stamps = days.stamps(every, calendar)
    wanted = ((stamps >= 19990230) & (stamps <= 20020228)) | (stamps == 20030101)
    period = [("1999-02-30", "2001"), ("2000", "2002-02-28"), ("2003-01-01", "2003-01-01")]
    np.testing.assert_array_equal(days.within(period, calendar), every[wanted])


def test_era5s_hourly_maxima_fall_in_the_same_day_whether_or_not_a_file_marks_them(tmp_path):
    dataset = fields(name="mx2t", days=3)
    dataset["mx2t"] += 280
    expected = dataset.mx2t[1:25].max("time")
    for marks in ({}, {"GRIB_stepType": "max"}):
        found = source(tmp_path, dataset.assign(mx2t=dataset.mx2t.assign_attrs(marks)), variables=["mx2t"])
        np.testing.assert_allclose(found.read(day_numbers("2001-06-01", "2001-06-01"))[0, 0], expected, rtol=1e-6)


def test_a_packed_and_a_plain_file_of_the_same_hours_merge_also_where_it_is_calm(tmp_path):
    plain = fields()
    plain["t"] = plain.t * np.where(np.arange(96) < 24, 1e-3, 1e3)[:, None, None]
    packed = plain.copy(deep=True)
    packed.t.encoding = {"dtype": "int16", "scale_factor": 0.04, "_FillValue": -32767}
    found = source(tmp_path, plain, packed).read(day_numbers("2001-06-01", "2001-06-04"))
    np.testing.assert_allclose(found[:, 0], plain.t.resample(time="D").mean(), atol=0.02)


def test_daily_readings_may_differ_in_their_hour(tmp_path):
    from hpcml.data.files.netcdf import open_file
    from hpcml.data.series.daily import find_variables

    rows = [f"2001-06-0{day} 0{hour}:00,s{hour},{hour},1,{day}" for day in (1, 2) for hour in (6, 7)]
    (tmp_path / "a.csv").write_text("\n".join(["date,station,lat,lon,pr [mm]", *rows]))
    with open_file(tmp_path / "a.csv") as table:
        assert table.pr.values.tolist() == [[1, 1], [2, 2]]
    (tmp_path / "b.csv").write_text("\n".join(["date,station,lat,lon,t (max),t (min)", *(f"{r},0" for r in rows)]))
    with pytest.raises(InputError, match="two columns are named 't'"):
        find_variables([tmp_path / "b.csv"], ["t"], None)
