"""Each format and layout, against values that another library reads; and what a bad file is told."""

import re
import subprocess
import sys
import zipfile
from unittest.mock import Mock

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import day_numbers, fields
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import hpcml
from hpcml import InputError, cli
from hpcml.data.files import formats, netcdf
from hpcml.data.files.formats import inflating
from hpcml.data.series.daily import find_variables, open_variables
from hpcml.experiment.sections import GriddedInput
from hpcml.store.inputs import InputFiles

JUNE = day_numbers("2001-06-01", "2001-06-04")


def daily(path, name, **settings):
    return open_variables(netcdf.find_files([str(path)]), [name], GriddedInput(**settings), 0)[name]


def by_position(values, lat, lon):
    """Steps x points, in an order that does not depend on the layout."""
    lat, lon = np.broadcast_arrays(lat[:, None], lon) if lat.ndim == 1 else (lat, lon)
    order = np.lexsort([(lon.ravel().astype(float).round(3) % 360).round(3), lat.ravel().astype(float).round(3)])
    return np.ma.filled(values.astype(float), np.nan).reshape(len(values), -1)[:, order]


@pytest.mark.parametrize(
    ("file", "name", "seen"),
    [
        ("cmip5_360_day.nc", "mrsos", "2005-12-01 12:00 to 2015-11-30 12:00; 3,600 steps of 1 d; calendar 360_day"),
        ("cmip5_360_day_monthly.nc", "tas", "300 steps of a month; calendar 360_day"),
        ("cmip6_global_0_360.nc", "tas", "256 x 512 cells .* longitudes -180 to 179.297"),
        ("cmip6_noleap.nc", "prsn", "1991-01-01 12:00 to 2010-12-31 12:00; 7,300 steps of 1 d; calendar noleap"),
        ("cordex_lambert.nc", "zg500@500", "3 x 3 cells of about 44 km on a rotated or projected grid"),
        ("cordex_rotated_pole.nc", "tas", "2021-01-16 12:00; 1 step of a month"),
        ("eobs_tg.nc", "tg", r"tg +Celsius .* 79\.6%"),
        ("era5_cds_zip.nc", "tp", r"\(ZIP\)(?s:.*)tp .* the sum, in mm day-1"),
        ("era5_cds_zip.nc", "sp", "2023-09-01 00:00 to 2023-09-07 23:00; 168 steps of 1 h"),
        ("era5_expver.nc", "u100", "2020-01-01 00:00 to 2021-10-01 00:00; 22 steps"),
        ("era5_hourly_tp.nc", "tp", "2,208 steps of 1 h"),
        ("era5_new_cds_levels.nc", "v@500", "u@850(?s:.*)v@500"),
        ("era5_old_cds_packed.nc", "t2m", "t2m +K .* 39%"),
        ("inca_lambert.nc", "T2M", "2012-05-01 00:00 to 2012-05-31 23:00"),
        ("wrf_output.nc", "T2", "2005-09-21 00:00 to 2005-09-21 09:00; 4 steps of 3 h(?s:.*)RAINNC .* the increase"),
    ],
)
def test_real_files_against_the_netcdf_library(real_data, tmp_path, file, name, seen):
    path = plain = real_data / "formats" / file
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            (member,) = [own for own in archive.namelist() if ("accum" in own) == (name == "tp")]
            plain = archive.extract(member, tmp_path)
    with netCDF4.Dataset(plain) as raw:
        lat, lon = (
            next(raw[own][:] for own in names if own in raw.variables)
            for names in (("lat", "latitude", "XLAT"), ("lon", "longitude", "XLONG"))
        )
        expected = raw[name.split("@")[0]][:]
        if "pressure_level" in raw.dimensions:
            expected = expected[:, list(raw["pressure_level"][:]).index(500)]
        if "expver" in raw.dimensions:
            expected = expected.sum(axis=1)  # each month is in one of the two
    (layout,) = find_variables([path], [name], None)[name]
    found = by_position(layout.read(np.arange(len(layout.seconds))), layout.places.grid.lat, layout.places.grid.lon)
    np.testing.assert_allclose(found, by_position(expected, lat, lon), rtol=1e-6, atol=1e-6)
    assert re.search(seen, str(hpcml.inspect(path)))


@pytest.mark.parametrize(("file", "cells"), [("icon_unstructured.nc", "20,480"), ("mpas_mesh.nc", "162")])
def test_real_meshes_are_described_and_refused(real_data, file, cells):
    path = real_data / "formats" / file
    result = CliRunner().invoke(cli.app, ["inspect", str(path)])
    assert (result.exit_code, f"an unstructured mesh of {cells}" in result.output) == (0, True)
    with pytest.raises(InputError, match=r"preprocess/mesh_to_grid\.py"):
        daily(path, "tas" if "icon" in file else "areaCell")


@pytest.mark.needs("cdo")
def test_real_grib_against_cdo(real_data, tmp_path):
    path = real_data / "formats/era5_t2m_uk.grib"
    subprocess.run(["cdo", "-s", "-f", "nc", "-b", "F64", "-invertlat", "-daymean", path, tmp_path / "cdo"], check=True)
    (expected,) = xr.load_dataset(tmp_path / "cdo").drop_vars("time_bnds").data_vars.values()
    np.testing.assert_allclose(daily(path, "t2m").read(day_numbers("2019-03-01", "2019-03-31")), expected, rtol=1e-6)


def test_real_grib_members_against_eccodes(real_data):
    import eccodes

    path, keys = real_data / "formats/era5_levels_members.grib", ("number", "level", "dataDate", "dataTime")
    with netcdf.open_file(path) as dataset, path.open("rb") as file:
        found, count = xr.decode_cf(dataset).load(), 0
        while (message := eccodes.codes_grib_new_from_file(file)) is not None:
            number, level, date, time = (eccodes.codes_get(message, key) for key in keys)
            field = found[eccodes.codes_get(message, "shortName")].sel(
                number=number, isobaricInhPa=level, valid_time=pd.Timestamp(f"{date} {time:04d}")
            )
            np.testing.assert_allclose(field.values.ravel(), eccodes.codes_get_values(message), rtol=1e-6)
            eccodes.codes_release(message)
            count += 1
    assert count == 160
    with pytest.raises(InputError, match="10 entries along 'number'"):
        daily(path, "t@500")


def test_real_station_tables_against_their_netcdf(real_data):
    folder, days = real_data / "iberia_daily", day_numbers("1979-01-01", "2012-12-31")
    text, expected = daily(folder / "stations_txt/tmax.txt", "tmax"), xr.load_dataset(folder / "stations.nc")
    np.testing.assert_allclose(text.read(days), expected.sortby("lat").tmax.transpose("time", ...), rtol=1e-6)
    with pytest.raises(InputError, match=r"precip\.txt.*# units: mm"):
        daily(folder / "stations_txt/precip.txt", "precip")


def write_grib(path, messages):
    import eccodes

    grid = {"Ni": 2, "Nj": 2, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    for end, lat, lon in (("First", 1, 0), ("Last", 0, 1)):
        grid |= {f"latitudeOf{end}GridPointInDegrees": lat, f"longitudeOf{end}GridPointInDegrees": lon}
    with path.open("wb") as file:
        for keys, value in messages:
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
            for key, own in (grid | keys).items():
                eccodes.codes_set(message, key, own)
            eccodes.codes_set_values(message, np.full(4, float(value)))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


def test_grib_totals_in_the_steps_of_two_forecasts_a_day(tmp_path):
    def total(start, step):
        keys = {"paramId": 228, "dataDate": int(f"{start:%Y%m%d}"), "dataTime": 100 * start.hour, "stepType": "accum"}
        hour = (start - pd.Timestamp("2001-06-01")) / pd.Timedelta("1h") + step
        return keys | {"stepRange": f"{step - 1}-{step}"}, (100 + (-1) ** step * hour) / 1024

    totals = [
        total(start, n) for start in pd.date_range("2001-05-31 18:00", periods=3, freq="12h") for n in range(1, 13)
    ]
    instants = [({"paramId": 167, "dataDate": 20010601, "dataTime": 100 * hour}, 280 + hour) for hour in (0, 12)]
    write_grib(tmp_path / "era5.grib", totals + instants)
    rain = daily(tmp_path / "era5.grib", "tp").read(JUNE[:2])[:, 0, 0]
    np.testing.assert_allclose(rain, [(2400 + 12) / 1.024, np.nan], rtol=1e-6)
    assert daily(tmp_path / "era5.grib", "t2m").read(JUNE[:1])[0, 0, 0] == 286
    assert [path.name for path in tmp_path.iterdir()] == ["era5.grib"]

    (tmp_path / "cut.grib").write_bytes((tmp_path / "era5.grib").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut\.grib.*truncated"):
        daily(tmp_path / "cut.grib", "tp")


def wrf(path, hours, rain, **attributes):
    """As WRF writes it, with positions at each time."""
    times = (pd.Timestamp("2001-06-01") + pd.to_timedelta(hours, "h")).strftime("%Y-%m-%d_%H:%M:%S")
    cells, ones = ("Time", "south_north", "west_east"), np.ones((len(hours), 2, 2))
    variables = {
        "Times": ("Time", np.array(times, "S19")),
        "XLAT": (cells, ones * [[40], [41]], {"units": "degree_north"}),
        "XLONG": (cells, ones * [0, 1], {"units": "degree_east"}),
        "RAINNC": (cells, ones * np.reshape(rain, (-1, 1, 1)), {"units": "mm"}),
        "I_RAINNC": (cells, 0 * ones),
    }
    xr.Dataset(variables, attrs={"SIMULATION_START_DATE": "2001-06-01_00:00:00"} | attributes).to_netcdf(path)


@pytest.mark.parametrize("step", [6, 24])
def test_wrf_rain_is_the_increase_of_its_running_total(tmp_path, step):
    hours = np.arange(0, 73, step)
    for number, own in enumerate(np.array_split(hours, 2)):
        wrf(tmp_path / f"wrfout_{number}", own, own**2.0)
    expected = [24**2, 48**2 - 24**2, 72**2 - 48**2, np.nan]
    np.testing.assert_allclose(daily(tmp_path / "wrfout_*", "RAINNC").read(JUNE)[:, 0, 0], expected)
    for attributes, message in (({"SIMULATION_START_DATE": "later"}, "different ones"), ({"BUCKET_MM": 99}, "bucket")):
        wrf(tmp_path / "wrfout_2", hours + 96, hours, **attributes)
        with pytest.raises(InputError, match=message):
            daily(tmp_path / "wrfout_*", "RAINNC")


ROWS = pd.DataFrame(
    {
        "station": ["007", "007", "007", "b", "b"],
        "date": pd.to_datetime(["2001-06-01", "2001-06-02", "2001-06-04", "2001-06-02", "2001-06-03"]),
        "lat": [41.5, 41.5, 41.5, 40.25, 40.25],
        "lon": [-1.5, -1.5, -1.5, 2.0, 2.0],
        "pr [mm]": [1.5, 2.5, np.nan, 4.0, 5.0],
    }
)
STATIONS = {
    "id": ("station", ["007", "b"], {"cf_role": "timeseries_id"}),
    "lat": ("station", [41.5, 40.25]),
    "lon": ("station", [-1.5, 2.0]),
}


def long_table(folder):
    ROWS.assign(quality="good", date=ROWS.date.dt.tz_localize("Etc/GMT-2")).to_csv(folder / "a.csv", index=False)


def spreadsheet(folder):
    rows = ROWS.assign(station=["007", "007", "007", "b", "B"]).rename(columns=str.title)
    text = rows.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    (folder / "a.csv").write_text(f"Daily rain\n\n{text}".replace("[Mm]", "(Mm)"), "utf-8-sig", newline="\r\n")


def column_for_each_station(folder):
    wide = ROWS.pivot(index="date", columns="station", values="pr [mm]")
    (folder / "pr.csv").write_text("# units: mm\n" + wide.to_csv())
    ROWS[["station", "lat", "lon"]].drop_duplicates().to_csv(folder / "stations.csv", index=False)


def table_for_each_station(folder):
    for name, rows in ROWS.groupby("station"):
        rows.to_csv(folder / f"{name}.csv", index=False)


def netcdf_for_each_station(folder):
    for name, rows in ROWS.groupby("station"):
        place = {"time": rows.date.values, "id": name, "lat": rows.lat.iloc[0], "lon": rows.lon.iloc[0]}
        xr.Dataset({"pr": ("time", rows["pr [mm]"], {"units": "mm"})}, place).to_netcdf(folder / f"{name}.nc")


def ragged(folder, link):
    values = {"pr": ("obs", ROWS["pr [mm]"], {"units": "mm"}), "time": ("obs", ROWS.date), "link": link}
    xr.Dataset(values | STATIONS).to_netcdf(folder / "a.nc")


def contiguous(folder):
    ragged(folder, ("station", [3, 2], {"sample_dimension": "obs"}))


def indexed(folder):
    ragged(folder, ("obs", [0, 0, 0, 1, 1], {"instance_dimension": "station"}))


def growing_network(folder):
    wide = ROWS.pivot(index="date", columns="station", values="pr [mm]").rename_axis("time")
    whole = xr.Dataset({"pr": (("time", "station"), wide, {"units": "mm"})}, STATIONS | {"time": wide.index})
    whole.isel(time=[0], station=[0]).to_netcdf(folder / "early.nc")
    whole.isel(time=[1, 2, 3], station=[1, 0]).to_netcdf(folder / "late.nc")


@pytest.mark.parametrize(
    "write",
    [
        *(long_table, spreadsheet, column_for_each_station, table_for_each_station),
        *(netcdf_for_each_station, contiguous, indexed, growing_network),
    ],
)
def test_station_series_in_any_layout(tmp_path, write):
    write(tmp_path)
    found = daily(tmp_path / "*", "pr")
    np.testing.assert_array_equal(found.read(JUNE).T, [[np.nan, 4, 5, np.nan], [1.5, 2.5, np.nan, np.nan]])
    assert (found.grid.lat.tolist(), found.units) == ([40.25, 41.5], "mm day-1")
    assert next(iter(found.places.labels.values())).tolist() == ["b", "007"]
    north = daily(tmp_path / "*", "pr", region={"lat": [41, 50], "lon": [-10, 10]})
    assert north.read(JUNE[:1]).ravel().tolist() == [1.5]
    assert "2 stations (b, 007)" in str(hpcml.inspect(tmp_path / "*"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pd.concat([ROWS, ROWS[:1].assign(**{"pr [mm]": 9})]), "twice for one station on 2001-06-01"),
        (ROWS.assign(lat=[41.5, 41.5, 45, 40, 40]), "'007' is at positions 3.5 degrees apart"),
        (ROWS.assign(date="01/02/2001"), "line 2: '01/02/2001' may give the day or the month first. Write dates as"),
        (ROWS.assign(**{"pr [mm]": [1, 2, "T", 3, 4]}), "line 4: .*'T' is no number"),
        (ROWS.drop(columns="lat"), "gives no positions"),
        (ROWS.drop(columns="date"), "has no column 'date'"),
    ],
)
def test_station_tables_that_are_refused(tmp_path, rows, message):
    rows.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        daily(tmp_path / "a.csv", "pr")


@given(
    chunk=st.tuples(st.integers(1, 9), st.integers(1, 5)),
    dtype=st.sampled_from(["<f4", ">f4", "<f8", "<i2"]),
    shuffle=st.booleans(),
    fletcher32=st.booleans(),
    key=st.tuples(st.slices(9) | st.integers(-9, 8), st.slices(5) | st.just([3, 1])),
)
@pytest.mark.filterwarnings("ignore:endian")
def test_chunks_unpack_as_in_the_netcdf_library(tmp_path_factory, chunk, dtype, shuffle, fletcher32, key):
    path = tmp_path_factory.mktemp("chunks") / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        dimensions = [file.createDimension("y", 9), file.createDimension("x", 5)]
        options = {"shuffle": shuffle, "fletcher32": fletcher32, "endian": "big" if ">" in dtype else "little"}
        variable = file.createVariable("v", dtype, dimensions, "zlib", chunksizes=chunk, fill_value=-7, **options)
        variable[:7] = 300 * np.random.default_rng(0).random((7, 5))  # the last chunks stay unwritten
    expected = xr.load_dataset(path)["v"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inflating, "LEAST_CHUNK_BYTES", 1)
        with netcdf.open_file(path) as dataset:
            for own in (key, np.s_[1:6, 1:], ...):
                np.testing.assert_array_equal(dataset["v"][own], expected[own])


@pytest.mark.parametrize(("most_bytes", "openings"), [(2**20, 1), (1, 2)])
def test_a_file_is_opened_again_only_to_drop_its_chunks(tmp_path, monkeypatch, most_bytes, openings):
    data = fields(freq="D").assign(u=lambda own: own.t + 1)
    data.to_netcdf(tmp_path / "a.nc", encoding={name: {"zlib": True} for name in data})
    found = open_variables([tmp_path / "a.nc"], ["t", "u"], GriddedInput(), 0)
    monkeypatch.setattr(formats, "_MOST_BYTES_KEPT", most_bytes)
    monkeypatch.setattr(formats, "_open", opener := Mock(wraps=formats._open))
    with formats.keeping_open():
        for name in "ttuu":
            np.testing.assert_array_equal(found[name].read(JUNE), data[name])
    assert opener.call_count == openings


def test_a_damaged_chunk_is_refused(tmp_path):
    fields(lat=range(30), lon=range(30)).to_netcdf(tmp_path / "a.nc", encoding={"t": {"zlib": True}})
    content = bytearray((tmp_path / "a.nc").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.nc cannot be read.*damaged"):
        daily(tmp_path / "a.nc", "t").read(JUNE)


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_netcdf3_file_that_lacks_one_value_is_refused(tmp_path, file_format):
    path, data = tmp_path / "a.nc", fields(lon=(0, 1, 2), long_name="t\u00e9mp")
    packed = {"t": {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -1}}
    data.to_netcdf(path, format=file_format, encoding=packed, unlimited_dims=["time"])
    assert not np.isnan(daily(path, "t").read(JUNE)).any()
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="truncated"):
        daily(path, "t")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Request failed</html>", "is no NetCDF, GRIB, ZIP, Zarr or CSV file"),
        (b"PK\x03\x04 and no more", "truncated or damaged ZIP"),
        (b"GRIB and no more", "truncated or damaged"),
        (b"\x89HDF and no more", "truncated or damaged"),
    ],
)
def test_foreign_files_are_refused(tmp_path, content, message):
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.nc .*{message}"):
        hpcml.inspect(tmp_path / "a.nc")


def test_a_zarr_store_is_hashed_by_its_contents(tmp_path):
    def digest(name, data):
        data.to_zarr(tmp_path / name, mode="w", consolidated=False)
        return InputFiles.read(netcdf.find_files([str(tmp_path / name)]), known).contents

    known = {}
    assert digest("a", fields()) == digest("b", fields()) != digest("a", fields() + 1)


CAPPED = """
import resource, sys
from pathlib import Path
import hpcml, psutil, zarr
from hpcml.data.series import daily
from hpcml.experiment.sections import GriddedInput
cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        found = daily.open_variables([Path(path)], ["t"], GriddedInput(), 0)["t"]
        found.read(found.days[:1])
    except hpcml.InputError as refusal:
        print(refusal)
"""


def test_small_files_that_declare_huge_arrays_are_refused_under_a_cap_on_memory(tmp_path):
    def hollow(name, axes, chunk=None, **sizes):
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            for dimension, size in sizes.items():
                file.createDimension(dimension, size)
                if dimension in axes:
                    axis = file.createVariable(dimension, "f8", dimension, "zlib", chunksizes=[min(size, 999)])
                    axis[: min(size, 9999)] = np.arange(min(size, 9999)) / (1 if dimension == "time" else 1000)
            file["time"].units = f"{axes['time']} since 2001-01-01"
            file.createVariable("t", "f4", list(sizes), chunksizes=chunk or [1] * len(sizes))
        return tmp_path / name

    grid = dict.fromkeys(("time", "lat", "lon", "level"), "minutes")
    dates = pd.date_range("1950", periods=20_000)
    pd.DataFrame({"date": dates, "id": range(20_000), "lat": 1, "lon": 1, "t": 1}).to_csv(tmp_path / "diagonal.csv")
    files = {
        hollow("long", grid, time=10**11): "entries",
        hollow("wide", {"time": "days"}, time=2, y=10**6, x=10**6): "cells in a field",
        hollow("deep", grid, time=2, level=10**6): "levels",
        hollow("often", grid, time=9, lat=5000, lon=5000): "values a day",
        hollow("chunk", grid, [900, 900, 900], time=900, lat=900, lon=900): "bytes in a chunk",
        tmp_path / "diagonal.csv": "times x stations x variables",
    }
    with zipfile.ZipFile(tmp_path / "swollen", "w") as archive:
        archive.writestr("a.nc", "CDF")
        archive.filelist[0].file_size = 10**12
    files[tmp_path / "swollen"] = "bytes when unpacked"
    result = subprocess.run([sys.executable, "-c", CAPPED, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line, (path, what) in zip(result.stdout.splitlines(), files.items(), strict=True):
        assert re.match(f"{path}.* {what}, and the limit is", line)
