"""Declared ranges and default fills in synthetic files, against the netCDF4 library."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import day_numbers, fields

from hpcml import InputError
from hpcml.data.files import netcdf
from hpcml.data.files.formats import inflating
from hpcml.data.series.daily import open_variables
from hpcml.experiment.sections import GriddedInput

PACKED = {"scale_factor": np.float32(0.5), "add_offset": np.float32(100)}


def write(path, dtype, stored, attributes, **options):
    """The last value is never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", len(stored) + 1)
        variable = file.createVariable("v", dtype, "n", **options)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[: len(stored)] = np.array(stored).astype(dtype)
    return path


def read(path):
    with netcdf.open_file(path) as dataset:
        return dataset["v"].values


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "attributes", "fill", "gaps"),
    [
        ("f4", {}, None, 1),
        ("f8", {"valid_range": [0, 50]}, None, 5),
        ("f4", {"valid_range": np.int16([0, 100])}, None, 4),
        ("f4", {"valid_range": np.int8([0, 100])}, None, 4),
        ("f4", {"valid_min": np.float32(0)}, -5, 3),
        ("f4", {"valid_max": np.float32(50)}, np.nan, 3),
        ("i2", PACKED, None, 1),
        ("i4", {"scale_factor": 2}, None, 1),
        ("i2", PACKED | {"missing_value": np.int16(120)}, None, 2),
        ("i2", PACKED | {"valid_range": np.int16([0, 50])}, None, 5),
        ("i2", PACKED | {"valid_range": np.int16([0, 50]), "valid_max": np.int16(3)}, 7, 6),
        ("i2", {"scale_factor": -0.5, "valid_min": np.int16(0)}, -32768, 3),
        ("u2", {"valid_max": np.uint16(50)}, None, 5),
        ("u1", {}, None, 0),
        ("i1", {"_Unsigned": "true", "valid_range": np.int8([1, -6])}, -1, 4),
        ("i2", PACKED | {"_Unsigned": "true", "valid_max": np.int16(-2)}, None, 2),
        ("i2", {"_Unsigned": "true", "missing_value": np.int16(-5)}, None, 2),
    ],
)
def test_gaps_are_those_of_the_netcdf_library(tmp_path, monkeypatch, compression, dtype, attributes, fill, gaps):
    monkeypatch.setattr(inflating, "LEAST_CHUNK_BYTES", 1)
    stored = [-5, -1, 0, 7, 50, 51, 120]
    path = write(tmp_path / "a.nc", dtype, stored, attributes, fill_value=fill, compression=compression)
    with netCDF4.Dataset(path) as file:
        expected = np.ma.filled(file["v"][:].astype(float), np.nan)
    np.testing.assert_array_equal(read(path), expected)
    assert np.isnan(expected).sum() == gaps


def test_a_range_of_floats_on_packed_numbers_is_in_unpacked_units(tmp_path):
    about = {"scale_factor": np.float32(0.01), "add_offset": np.float32(477.66), "valid_range": np.float32([150, 350])}
    found = read(write(tmp_path / "a.nc", "i2", [-32766, -19766, -12766, -12765], about))
    np.testing.assert_allclose(found, [150, 280, 350, np.nan, np.nan], rtol=1e-6)


def test_a_packed_range_that_outlived_its_packing_is_ignored(tmp_path):
    found = read(write(tmp_path / "a.nc", "f4", [101325], {"valid_range": np.int16([-32765, 15235])}))
    np.testing.assert_array_equal(found, [101325, np.nan])


def test_a_range_in_other_units_is_refused_and_one_bad_day_is_a_gap(tmp_path):
    def daily(data, days):
        data.to_netcdf(tmp_path / "a.nc")
        return open_variables([tmp_path / "a.nc"], ["t"], GriddedInput(), 0)["t"].read(day_numbers(*days))

    data = fields(freq="D", units="1", valid_range=[150.0, 350.0])
    with pytest.raises(InputError, match=r"a\.nc: 't' has no value within its valid_range.*Remove that attribute"):
        daily(data, ("2001-06-01", "2001-06-04"))
    data["t"][1:] += 200
    assert np.isnan(daily(data, ("2001-06-01", "2001-06-01"))).all()
    del data["t"].attrs["valid_range"]
    np.testing.assert_array_equal(daily(data, ("2001-06-01", "2001-06-04")), data["t"])


def test_a_zarr_store_has_its_range_and_no_default_fill(tmp_path):
    data = xr.Dataset({"v": ("n", np.uint8([255, 3, 0]), {"valid_min": 1})})
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr"), [255, 3, np.nan])


def test_ids_and_positions_are_not_masked(tmp_path):
    places = {
        "id": ("station", np.int32([1766, 44]), {"cf_role": "timeseries_id"}),
        "lat": ("station", [50.0, 51.0]),
        "lon": ("station", [350.0, 7.0], {"valid_range": [-180.0, 180.0]}),
    }
    data = xr.Dataset(places | {"t": (("time", "station"), np.ones((4, 2)))}, {"time": fields(freq="D").time})
    data.to_netcdf(tmp_path / "a.nc")
    found = open_variables([tmp_path / "a.nc"], ["t"], GriddedInput(), 0)["t"]
    assert (found.places.labels["id"].tolist(), found.grid.lon.tolist()) == (["1766", "44"], [-10, 7])
