"""The scripts in preprocess/. cdsapi talks only to the stand-in below, whose weather is synthetic."""

import json
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, day_numbers
from scipy.spatial import KDTree, SphericalVoronoi

from hpcml import Experiment, InputError, api
from hpcml.data.files import netcdf
from hpcml.data.grids.regrid import Grid
from hpcml.data.predictors.source import PredictorSource
from hpcml.experiment.sections import Predictors

sys.path.append(str(ROOT / "preprocess"))
import era5
import mesh_to_grid

SHORT_NAMES = {
    "convective_available_potential_energy": ("cape", "J kg**-1"),
    "convective_precipitation": ("cp", "m"),
    "temperature": ("t", "K"),
    "geopotential": ("z", "m**2 s**-2"),
    "land_sea_mask": ("lsm", "(0 - 1)"),
}
EXPERIMENT = """
task = "fields"
[predictors]
files = "data/**/*.nc"
variables = ["cape", "cp", "t@850", "t@500", "lsm", "orog"]
region = { lat = [50.1, 50.6], lon = [-0.3, 0.3] }
months = [5]
[target]
files = "rain.nc"
variables = ["rr"]
[split]
train = ["2001-04-20", "2001-05-03"]
test = ["2001-05-30", "2001-06-10"]
[train]
models = ["ridge"]
"""


def answer(request):
    """A file in the layout of the Climate Data Store. A value is 33, less the hour, plus a third of the level.

    For rain, that is in mm.
    """
    name, units = SHORT_NAMES[request["variable"][0]]
    stamps = [f"{request['year'][0]}-{request['month'][0]}-{d} {t}" for d in request["day"] for t in request["time"]]
    (north, west, south, east), step = request["area"], request.get("grid", [0.25])[0]
    times = pd.to_datetime(stamps)
    field = xr.DataArray(33.0 - times.hour, {"valid_time": times}) / (1000 if name == "cp" else 1)
    if levels := [float(level) for level in request.get("pressure_level", [])]:
        field = field + xr.DataArray(levels, {"pressure_level": ("pressure_level", levels, {"units": "hPa"})}) / 3
    axes = {"latitude": np.arange(north, south - 0.01, -step), "longitude": np.arange(west, east + 0.01, step)}
    field = field.expand_dims(axes, axis=(-2, -1)).assign_coords(number=0, expver=("valid_time", ["0001"] * len(times)))
    return field.assign_attrs(units=units, GRIB_stepType="accum" if name == "cp" else "instant").to_dataset(name=name)


class StandIn(BaseHTTPRequestHandler):
    """The part of the Climate Data Store's interface that cdsapi uses. `server.faults` spoils jobs by number."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        if self.headers["PRIVATE-TOKEN"] != "stand-in":
            return self.reply({"title": "Authentication failed"}, 401)
        assert ("pressure-levels" in self.path) == ("pressure_level" in request)
        number, dataset = len(self.server.jobs), answer(request)
        dataset = dataset.isel(valid_time=slice(-1)) if self.server.faults.get(number) == "short" else dataset
        dataset.to_netcdf(self.server.scratch, engine="netcdf4")
        self.server.jobs.append(self.server.scratch.read_bytes())
        self.reply({"links": [{"rel": "monitor", "href": f"{self.server.url}/retrieve/v1/jobs/{number}"}]}, 201)

    def do_GET(self):
        path = self.path.partition("?")[0]
        match path.removeprefix("/api/").split("/"):
            case ["retrieve", "v1", "jobs", number] if int(number) >= len(self.server.jobs):
                self.reply({"title": "job not found"}, 404)
            case ["retrieve", "v1", "jobs", number]:
                status = "failed" if self.server.faults.get(int(number)) == "failed" else "successful"
                self.reply({"status": status, "links": [{"rel": "self", "href": self.server.url + path[4:]}]})
            case ["retrieve", "v1", "jobs", number, "results"]:
                asset = {"href": f"{self.server.url}/files/{number}", "file:size": len(self.server.jobs[int(number)])}
                failed = self.server.faults.get(int(number)) == "failed"
                self.reply(*([{"title": "The job has failed"}, 400] if failed else [{"asset": {"value": asset}}]))
            case ["files", number]:
                self.reply(
                    self.server.jobs[int(number)][: 999 if self.server.faults.get(int(number)) == "cut" else None]
                )
            case _:
                self.reply({})

    def reply(self, content, status=200):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def store(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/api"
        server.jobs, server.faults, server.scratch = [], {}, tmp_path / "served"
        for name, value in {"CDSAPI_URL": server.url, "CDSAPI_KEY": "stand-in", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def experiment(tmp_path):
    path = tmp_path / "odd [1] folder" / "rain.toml"
    path.parent.mkdir()
    path.write_text(EXPERIMENT)
    return path


def download(path, *options, **settings):
    era5.main([str(path), *options, *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())])


def found_by(path, **settings):
    section = Experiment.load(path, settings).predictors
    return netcdf.find_files(section.files), section


@pytest.mark.parametrize(("day_start", "lead"), [(0, 0), (-1, 2)])
def test_hpcml_finds_every_hour_in_what_is_downloaded(experiment, day_start, lead):
    settings = {"predictors.day_start": day_start, "target.lead": lead}
    download(experiment, **settings)
    days = np.r_[day_numbers("2001-05-01", "2001-05-03"), day_numbers("2001-05-30", "2001-05-31")[lead:]] - lead
    x = PredictorSource(*found_by(experiment, **settings)).read(days)
    assert x.shape == (len(days), 6, 2, 3)
    expected = [21.5, 24 * 21.5, 21.5 + 850 / 3, 21.5 + 500 / 3, 33, 33 / 9.80665]
    np.testing.assert_allclose(x, np.broadcast_to(np.reshape(expected, (6, 1, 1)), x.shape), rtol=1e-6)


def test_only_what_is_missing_is_asked_for(experiment, store, capsys):
    options, few = ("--every=6", "--grid=0.5"), {"predictors.variables": ["t@850"]}
    download(experiment, *options, **few)
    download(experiment, *options, **few)
    assert len(store.jobs) == 2
    capsys.readouterr()
    more = {"predictors.variables": ["t@850", "t@500"], "split.train": ["2001-05-01", "2001-05-04"]}
    download(experiment, *options, "--dry-run", **more)
    asked = [json.loads(line) for line in capsys.readouterr().out.splitlines()[:-1]]
    assert [(request["day"], request["pressure_level"]) for request in asked] == [
        (["01", "02", "03"], ["500"]),
        (["04"], ["500", "850"]),
        (["30", "31"], ["500"]),
    ]
    assert len(store.jobs) == 2
    with pytest.raises(InputError, match="another area, grid or step"):
        download(experiment, **few)


@pytest.mark.parametrize("fault", ["cut", "short", "failed"])
def test_a_bad_download_never_passes_for_a_file(experiment, store, fault):
    store.faults[0], few = fault, {"predictors.variables": ["cape"]}
    with pytest.raises(InputError, match="1 requests failed") as failure:
        download(experiment, **few)
    assert failure.value.exit_status == 1
    assert ["0530-" in path.name for path in (experiment.parent / "data").iterdir()] == [True]
    download(experiment, **few)
    assert (len(store.jobs), len(found_by(experiment)[0])) == (3, 2)


def test_a_second_run_takes_up_the_jobs_of_an_interrupted_one(experiment, store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    few, folder = {"predictors.variables": ["cape"]}, experiment.parent / "data"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(era5, "_checked", interrupt)
        download(experiment, **few)
    assert not list(folder.glob("[!.]*"))
    store.jobs.pop()  # the service has forgotten the second
    download(experiment, **few)
    assert (len(store.jobs), len(list(folder.iterdir()))) == (2, 2)


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("catrare", 20 * (3 * 4 + 1)),
        ("convective_hazards", 30 * 12 * 6 + 1),
        ("era5_to_eobs", 40 * 12 * 6 + 2),
        ("events", 20 * (3 * 4 + 1)),
        ("fields", 40 * 12 * 3),
        ("storms", 20 * 6 * 4),
    ],
)
def test_the_papers_and_the_templates(tmp_path, capsys, store, name, requests):
    path = ROOT / f"jobs/experiments/{name}.toml"
    download(path if path.exists() else api.init(name, tmp_path), "--dry-run")
    asked = [json.loads(line) for line in capsys.readouterr().out.splitlines()[:-1]]
    assert len({request["file"] for request in asked}) == requests and not store.jobs
    if name == "catrare":
        days = Counter(request["variable"][0] for request in asked for _ in request["day"])
        assert (days["total_column_water"], days["convective_precipitation"]) == (20 * 123, 20 * 124)
        assert asked[0]["area"] == [55.25, 5.75, 47.25, 15.25]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictors.variables": ["psl"]}, "ERA5's name for 'psl' is 'msl'"),
        ({"predictors.variables": ["t"]}, "needs a pressure level"),
        ({"predictors.variables": ["t@860"]}, "no level 860"),
        ({"predictors.variables": ["capee"]}, "Did you mean 'cape'"),
        ({"predictors.files": "era5.nc"}, "needs a pattern"),
        ({"split.train": [1901, 1902], "split.test": [1903, 1903]}, "lies in ERA5"),
    ],
)
def test_refusals_come_before_any_request(experiment, store, settings, message):
    with pytest.raises(InputError, match=message):
        download(experiment, **settings)
    assert not store.jobs


@pytest.mark.parametrize("pattern", ["*", "*.*", "era5/**", "*/hourly_*_v*.nc4"])
def test_files_land_where_the_pattern_finds_them(experiment, pattern):
    settings = {"predictors.files": f"data/{pattern}", "predictors.variables": ["lsm"]}
    download(experiment, **settings)
    assert len(found_by(experiment, **settings)[0]) == 1


def test_a_real_file_of_the_service_passes_the_check(real_data):
    april = tuple(pd.date_range("2020-04-01", "2020-04-30").date)
    with xr.open_dataset(real_data / "formats/era5_new_cds_levels.nc") as dataset:
        assert era5._checked(dataset, era5.Request("u", (500, 850), april, range(24), (42, -103, 33, -94), 1)).size
        with pytest.raises(RuntimeError, match="pressure_level"):
            era5._checked(dataset, era5.Request("u", (500, 700), april, range(24), (42, -103, 33, -94), 1))


def test_a_wrong_key(experiment, monkeypatch):
    monkeypatch.setenv("CDSAPI_KEY", "another")
    with pytest.raises(InputError, match="Authentication failed"):
        download(experiment)


def smooth(vectors):
    return 2 + vectors[..., 0] + vectors[..., 2] ** 2


def simulation(cells, hours, **attributes):
    """As MPAS writes it, without the mesh: `cells` mm of synthetic rain an hour."""
    stamps = [f"2001-09-01_{hour:02d}:00:00".ljust(64) for hour in hours]
    rain = ("Time", "nCells"), np.outer(hours, cells), {"units": "mm"}
    return xr.Dataset({"xtime": ("Time", np.array(stamps, "S64")), "rainnc": rain}, attrs=attributes)


@pytest.fixture(scope="module")
def voronoi():
    """A synthetic MPAS mesh, with its cells' centres and areas."""
    centres = np.random.default_rng(0).normal(size=(80, 3))
    diagram = SphericalVoronoi(centres / np.linalg.norm(centres, axis=1, keepdims=True))
    diagram.sort_vertices_of_regions()
    x, y, z = diagram.vertices.T
    mesh = {
        "latVertex": ("nVertices", np.arcsin(z)),
        "lonVertex": ("nVertices", np.arctan2(y, x) % (2 * np.pi)),
        "nEdgesOnCell": ("nCells", [len(own) for own in diagram.regions]),
        "verticesOnCell": (("nCells", "maxEdges"), [np.pad(np.add(r, 1), (0, 12 - len(r))) for r in diagram.regions]),
    }
    return xr.Dataset(mesh), diagram.points, diagram.calculate_areas()


@pytest.fixture
def to_grid(tmp_path):
    def convert(*inputs, mesh=None, options="--spacing 10deg"):
        def saved(data, name):
            if isinstance(data, xr.Dataset):
                data.to_netcdf(tmp_path / name)
                return str(tmp_path / name)
            return str(data)

        files = [saved(data, f"{number}.nc") for number, data in enumerate(inputs)]
        files += [] if mesh is None else ["--mesh", saved(mesh, "mesh.nc")]
        mesh_to_grid.main([*files, "--out", str(tmp_path / "grid.nc"), "--force", *options.split()])
        return xr.load_dataset(tmp_path / "grid.nc")

    return convert


def areas_of(grid):
    return np.outer(np.diff(np.sin(np.radians(grid.lat_bnds))), np.diff(np.radians(grid.lon_bnds)))


def test_each_cell_keeps_its_rain(voronoi, to_grid):
    mesh, _, areas = voronoi
    data = simulation(areas, [0]).assign(one=(("Time", "nCells", "nVertLevels"), np.eye(80)[None]))
    grid = to_grid(data.merge(mesh))
    np.testing.assert_allclose((grid.one[0] * areas_of(grid)).sum(["lat", "lon"]), areas, rtol=1e-4)


def test_a_region_across_the_date_line(voronoi, to_grid):
    mesh, centres, _ = voronoi
    grid = to_grid(simulation(np.arange(80.0), [1]), mesh=mesh, options="--spacing 50km --region 40 80 150 -150")
    np.testing.assert_allclose([np.diff(grid.lat)[0], np.diff(grid.lon)[0] / 2], 50 / 111.2, rtol=0.01)
    nearest = KDTree(centres).query(Grid.from_axes(grid.lat, grid.lon).vectors)[1]
    assert np.isclose(grid.rainnc[0], nearest, atol=1e-4).mean() > 0.9  # the others lie on an edge


def test_totals_stay_totals_across_files_restarts_and_buckets(voronoi, to_grid):
    mesh, rate = voronoi[0], np.full(80, 40.0)
    late = simulation(rate, [2, 3, 6], config_bucket_rainnc=100.0)
    late = late.assign(i_rainnc=(late.rainnc // 100).astype("i4"), rainnc=late.rainnc % 100)
    grid = to_grid(late, simulation(rate, [0, 1, 2]), mesh=mesh)
    assert grid.time.dt.strftime("%Y-%m-%d %H").values.tolist() == [f"2001-09-01 0{hour}" for hour in (0, 1, 2, 3, 6)]
    np.testing.assert_allclose(grid.rainnc.min(["lat", "lon"]), [0, 40, 80, 120, 240], rtol=1e-6)
    assert grid.rainnc.units == "mm"
    with pytest.raises(InputError, match="'rainnc' falls at 2001-09-01 03:00"):
        to_grid(late.drop_vars("i_rainnc"), mesh=mesh)


def test_files_that_do_not_belong_together(voronoi, to_grid, tmp_path):
    mesh, one = voronoi[0], simulation(np.ones(80), [1])
    starts = [one.assign(initial_time=np.array(f"2001-08-0{day}_00:00:00", "S64")) for day in (1, 2)]
    for inputs, given, message in (
        ([one], None, "--mesh"),
        ([simulation(np.ones(81), [1])], mesh, "not on the mesh"),
        ([one, simulation(np.full(80, 2.0), [1])], mesh, "again, with other values"),
        (starts, mesh, "differ in their start"),
    ):
        with pytest.raises(InputError, match=message):
            to_grid(*inputs, mesh=given)
    for options, message in (("--spacing 3km", "limit"), ("--spacing 3", "its unit")):
        with pytest.raises(InputError, match=message):
            to_grid(one, mesh=mesh, options=options)
    assert not (tmp_path / "grid.nc").exists()


def test_icon_with_a_grid_file_and_levels_is_read_by_hpcml(to_grid, tmp_path):
    mesh = xr.Dataset()  # the eight faces of an octahedron
    lat = [[0, 0, pole] for pole in (-90, 90) for _ in range(4)]
    for name, corners in (("clat", lat), ("clon", [[west, west + 90, 0] for west in (-180, -90, 0, 90)] * 2)):
        mesh[name] = "cell", np.zeros(8), {"units": "radian", "bounds": f"{name}_vertices"}
        mesh[f"{name}_vertices"] = ("cell", "nv"), np.radians(corners)
    values = np.arange(8.0) + np.array([280, 250])[:, None] + np.array([0, 10])[:, None, None]
    times = "time", [20010228.25, 20010228.75], {"units": "day as %Y%m%d.%f", "calendar": "proleptic_gregorian"}
    axes = {"time": times, "plev": ("plev", [85000.0, 50000.0], {"units": "Pa"})}
    to_grid(xr.Dataset({"ta": (("time", "plev", "ncells"), values, {"units": "K"})}, axes), mesh=mesh)
    source = PredictorSource([tmp_path / "grid.nc"], Predictors(files="x", variables="ta@500"))
    expected = np.kron(255 + np.arange(8).reshape(2, 4), np.ones((9, 9)))
    np.testing.assert_allclose(source.read(day_numbers("2001-02-28", "2001-02-28"))[0, 0], expected, atol=0.01)


def test_a_real_mpas_mesh_with_an_analytic_field(real_data, to_grid):
    path = real_data / "formats/mpas_mesh.nc"
    mesh = xr.load_dataset(path)
    rain = smooth(Grid(np.degrees(mesh.latCell.values), np.degrees(mesh.lonCell.values)).vectors)
    grid = to_grid(simulation(rain, [1]), mesh=path, options="--spacing 20deg")
    assert (grid.rainnc[0] * areas_of(grid)).sum() == pytest.approx(float(rain @ mesh.areaCell.values), rel=1e-6)
    np.testing.assert_allclose(grid.rainnc[0], smooth(Grid.from_axes(grid.lat, grid.lon).vectors), atol=0.15)


@pytest.mark.needs("cdo")
def test_real_icon_output_agrees_with_cdo(real_data, to_grid, tmp_path):
    path = real_data / "formats/icon_unstructured.nc"
    grid = to_grid(path, options="--spacing 3deg")
    subprocess.run(["cdo", "-s", f"remapcon,{tmp_path / 'grid.nc'}", path, tmp_path / "cdo.nc"], check=True)
    theirs = xr.load_dataset(tmp_path / "cdo.nc")
    np.testing.assert_allclose(grid.tas, theirs.tas, atol=0.005)
    np.testing.assert_array_equal(grid.time_bnds, theirs.time_bnds)
