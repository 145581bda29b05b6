"""Synthetic grids that have a coordinate reference system and no latitudes."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import day_numbers

from hpcml import InputError
from hpcml.data.files import coordinates
from hpcml.data.series.daily import open_variables
from hpcml.experiment.sections import GriddedInput
from hpcml.tasks.ladder.data.grid import RungGrid

UTM = pyproj.CRS(25832)
CF = {key: value for key, value in UTM.to_cf().items() if key != "crs_wkt"}
EAST, NORTH = 400e3 + 5e3 * np.arange(4), 5600e3 - 5e3 * np.arange(3)
VALUES = np.arange(24.0).reshape(2, 3, 4)


def grid(mapping=None, names=("y", "x"), units="m", east=EAST, north=NORTH, **attributes):
    about = {"units": units} if units else {}
    axes = {"time": pd.date_range("2001-06-01", periods=2)}
    axes |= {name: (name, values, about) for name, values in zip(names, (north, east), strict=True)}
    link = {"grid_mapping": "crs"} if mapping else {}
    data = xr.Dataset({"v": (("time", *names), VALUES, link | attributes)}, axes)
    return data.assign(crs=((), 0, mapping)) if mapping else data


def opened(folder, data, **settings):
    data.to_netcdf(folder / "a.nc")
    return open_variables([folder / "a.nc"], ["v"], GriddedInput(**settings), 0)["v"]


def assert_placed(found, system=UTM, east=EAST, north=NORTH):
    lon, lat = pyproj.Transformer.from_crs(system, 4326, always_xy=True).transform(*np.meshgrid(east, north[::-1]))
    np.testing.assert_allclose([found.grid.lat, found.grid.lon], [lat, lon], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(found.read(day_numbers("2001-06-01", "2001-06-02")), VALUES[:, ::-1])
    written = coordinates.of_file(found.layouts[0]).dataset
    (latitudes,) = [axis for axis in written.coords.values() if axis.attrs.get("standard_name") == "latitude"]
    np.testing.assert_allclose(np.sort(latitudes.transpose(*found.places.indices), axis=0), lat, rtol=0, atol=1e-4)


WKT, PROJ = {"crs_wkt": UTM.to_wkt()}, "+proj=utm +zone=32 +ellps=GRS80 +towgs84=0,0,0 +units=m"
IN_KM = {"units": "km", "east": EAST / 1000, "north": NORTH / 1000}
LAYOUTS = {
    "capitals": grid(WKT, ("Y", "X")),
    "transposed": grid(WKT, ("Northing", "Easting"), "Meter").transpose("time", "Easting", "Northing"),
    "nameless axes": grid(WKT, ("row", "col"), None),
    "metres called lat": grid(WKT, ("lat", "lon")),
    "numbers called lat": grid(WKT, ("lat", "lon"), None),
    "axes beside their dimensions": grid(WKT, ("northing", "easting"))
    .sortby("northing")
    .rename_dims(northing="j", easting="i")
    .reset_index(["northing", "easting"])
    .reset_coords(),
    "GDAL": grid({"spatial_ref": UTM.to_wkt("WKT1_GDAL")}, units="metre"),
    "unlinked": grid().assign_coords(spatial_ref=((), 0, WKT)),
    "ArcGIS": grid(esri_pe_string=UTM.to_wkt("WKT1_ESRI") + ";-5120900 -9998100 10000;0.001;IsHighPrecision"),
    "global PROJ string": grid().assign_attrs(proj4=PROJ, project="synthetic"),
    "code": grid({"epsg_code": 25832}),
    "init": grid(crs="EPSG:25832"),
    "incomplete CF": grid({"grid_mapping_name": "lambert_conformal_conic", "proj4_params": PROJ}),
    "CF": grid(CF, grid_mapping="crs: x y"),
    "CF with a datum shift": grid(CF | {"towgs84": [0.0, 0.0, 0.0]}),
    "compound": grid({"crs_wkt": pyproj.CRS("EPSG:25832+5783").to_wkt()}),
    "km": grid(WKT, **IN_KM | {"units": "kilometers"}),
    "km in the system": grid({"proj4": PROJ.replace("units=m", "units=km")}, **IN_KM),
    "false origin in km": grid(CF | {"false_easting": 500.0}, **IN_KM),
    "false origin in m": grid(CF, **IN_KM),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_projected_grid_is_placed(tmp_path, layout):
    assert_placed(opened(tmp_path, LAYOUTS[layout]))


@pytest.mark.parametrize(
    ("code", "units", "north"),
    [(2263, "US survey foot", 2e5), (2263, "ft", 2e5), (27572, "m", 22e5), (27700, "m", 3e5), (3035, "m", 3e6)],
)
def test_systems_with_feet_other_meridians_datums_and_orders_of_axes(tmp_path, code, units, north):
    rows = north - 5e3 * np.arange(3)
    found = opened(tmp_path, grid({"crs_wkt": pyproj.CRS(code).to_wkt()}, units=units, north=rows))
    assert_placed(found, code, north=rows)


def test_degrees_on_axes_called_x_and_y_are_a_regular_grid(tmp_path):
    data = grid({"crs_wkt": pyproj.CRS(4326).to_wkt()}, units=None, east=[6.0, 7, 8, 9], north=[52.0, 51, 50])
    found = opened(tmp_path, data, region={"lat": [50, 51], "lon": [7, 8]})
    assert [axis.tolist() for axis in found.grid.axes] == [[50, 51], [7, 8]]


def test_a_rotated_pole(tmp_path):
    pole = {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}
    mapping = pole | {"grid_mapping_name": "rotated_latitude_longitude"}
    found = opened(tmp_path, grid(mapping, ("rlat", "rlon"), "degrees", [0.0, 1, 2, 3], [2.0, 1, 0]))
    np.testing.assert_allclose([found.grid.lat[:, 0], found.grid.lon[:, 0]], [[50, 51, 52], [10, 10, 10]])


def test_refusals_and_their_remedies(tmp_path):
    with pytest.raises(InputError, match=r"a\.nc: the grid mapping 'crs' cannot be read.*EPSG:25832"):
        opened(tmp_path, grid({"grid_mapping_name": "utm"}))
    assert_placed(opened(tmp_path, grid({"grid_mapping_name": "utm", "crs_wkt": "EPSG:25832"})))
    with pytest.raises(InputError, match="axis 'y' is in 'degrees'"):
        opened(tmp_path, grid(WKT, units="degrees"))
    assert opened(tmp_path, grid(projection="Mercator")).grid is None


def test_rungs_in_two_systems_are_placed_on_each_other():
    shifted = {"proj4": "+proj=tmerc +lon_0=9 +k=0.9996 +x_0=495000 +ellps=GRS80"}
    coarse, fine = (RungGrid.of(data, data["v"][0])[0] for data in (grid(WKT), grid(shifted)))
    rows, columns = coarse.positions_of(fine.at((np.arange(3), np.arange(3))), 1)
    np.testing.assert_allclose([rows, columns], [[0, 1, 2], [1, 2, 3]], atol=1e-3)
