import subprocess

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from hpcml.data.grids import regrid
from hpcml.data.grids.regrid import Grid
from hpcml.data.series.daily import find_variables

COARSE = Grid.from_axes(np.arange(37, 43.1, 1.4), np.arange(-8, 1, 1.4))


def rotated(rows, columns):
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    system = pyproj.CRS.from_cf({"grid_mapping_name": "rotated_latitude_longitude", **pole})
    lon, lat = pyproj.Transformer.from_crs(system, system.source_crs, always_xy=True).transform(columns, rows)
    return Grid(lat, lon)


@given(st.integers(2, 30), st.integers(3, 40), st.floats(-180, 180))
def test_conservative_weights_keep_the_global_total(rows, columns, west):
    def globe(rows, columns, west):
        edges = np.linspace(-90, 90, rows + 1)
        grid = Grid.from_axes((edges[1:] + edges[:-1]) / 2, west + np.arange(columns) * 360 / columns)
        return grid, np.repeat(np.diff(np.sin(np.radians(edges))), columns) / columns

    (source, areas), (destination, new_areas) = globe(rows, columns, west), globe(7, 11, -170)
    rain = np.random.default_rng(0).gamma(0.5, size=rows * columns)
    moved = regrid.apply(regrid.conservative(source, destination), rain, least=0.99)
    assert moved @ new_areas == pytest.approx(rain @ areas, rel=1e-4)


def test_gaps_are_left_out_of_a_mean_and_mostly_missing_cells_stay_missing():
    weights = regrid.conservative(Grid.from_axes([-0.5, 0.5], np.arange(4)), Grid.from_axes([0, 2], [0.5, 2.5]))
    values = np.array([1, 2, np.nan, np.nan, 6, np.nan, np.nan, 4])
    np.testing.assert_allclose(regrid.apply(weights, values, least=0.5), [3, np.nan, np.nan, np.nan])


def test_positions_on_a_rotated_grid_are_its_own_coordinates():
    grid = rotated(*np.meshgrid(np.arange(20) * 0.44 - 15, np.arange(25) * 0.44 - 20, indexing="ij"))
    at = np.random.default_rng(0).uniform(-2, 26, (200, 2))
    np.testing.assert_allclose(regrid.positions(grid, rotated(*(at * 0.44 - [15, 20]).T)), at, atol=0.01)
    antipode = Grid(-grid.lat[5, :1], grid.lon[5, :1] + 180)
    assert regrid.cells_beyond(regrid.positions(grid, antipode), grid.shape) > 10


def test_bilinear_weights_close_the_globe():
    weights = regrid.bilinear(Grid.from_axes([0, 10], [-180, -90, 0, 90]), Grid(np.zeros(2), np.array([157.5, 315])))
    np.testing.assert_allclose(weights @ np.arange(8.0), [0.25 * 3, 1.5])


@pytest.mark.needs("cdo")
@pytest.mark.parametrize(
    ("file", "name", "operator", "tolerance"),
    [
        ("eobs.nc", "pr", "remapcon", 1e-5),
        ("cnrm_historical.nc", "tas", "remapbil", 1e-5),
        ("racmo_historical.nc", "tas", "remapbil", 1e-3),
        ("racmo_historical.nc", "pr", "remapcon", 5e-3),
    ],
)
def test_real_fields_agree_with_cdo(real_data, tmp_path, file, name, operator, tolerance):
    path, (lat, lon) = real_data / "iberia" / file, COARSE.axes
    text = (
        f"gridtype=lonlat\nxsize={len(lon)}\nysize={len(lat)}\nxfirst={lon[0]}\nxinc=1.4\nyfirst={lat[0]}\nyinc=1.4\n"
    )
    (tmp_path / "grid").write_text(text)
    days = xr.load_dataset(path)[[name, *["rotated_pole"] * file.startswith("racmo")]].isel(time=slice(30))
    days[name].encoding = {}
    days.drop_vars(["lat", "lon"] * file.startswith("racmo")).to_netcdf(tmp_path / "in.nc")
    subprocess.run(["cdo", "-s", f"{operator},grid", "in.nc", "out.nc"], cwd=tmp_path, check=True)
    expected = xr.load_dataset(tmp_path / "out.nc")[name].values.reshape(30, -1)

    (layout,) = find_variables([tmp_path / "in.nc"], [name], None)[name]
    weights = (regrid.conservative if operator == "remapcon" else regrid.bilinear)(layout.places.grid, COARSE)
    found = regrid.apply(weights, layout.read(np.arange(30)).reshape(30, -1), least=0.5)
    known = ~np.isnan(found)
    assert known.mean() > 0.7
    assert np.linalg.norm((found - expected)[known]) < tolerance * np.linalg.norm(expected[known])
