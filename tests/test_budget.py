import tracemalloc

import numpy as np
import pytest
import xarray as xr

from hpcml.energy_budget.comparison import budget, summary
from hpcml.errors import InputError
from hpcml.physics import budget as physics
from hpcml.physics.bands import Bands
from hpcml.physics.budget import Levels, State

G, R, CP = 9.80665, 287.047, 1004.666
HEIGHTS = Levels(np.array([500.0, 1000, 1700, 2500]), False)
PRESSURES = Levels(np.array([9e4, 8.5e4, 7.8e4, 7e4]), True)
BOTH = pytest.mark.parametrize("levels", [HEIGHTS, PRESSURES], ids=["height", "pressure"])
DIMS = ("time", "level", "y", "x")
NY, NX, STEP = 12, 16, 3e3


def column(values):
    return np.asarray(values)[:, None, None]


def angles(ny, nx):
    return np.meshgrid(2 * np.pi * np.arange(ny) / ny, 2 * np.pi * np.arange(nx) / nx, indexing="ij")


def state(count, u=0, v=0, w=0, theta=0, heating=0):
    fields = np.broadcast_arrays(u, v, w, theta + column(300.0 + 4 * np.arange(count)), heating)
    return State(*(field.astype(float) for field in fields))


def noise(ny, nx, seed=0):
    return state(4, *np.random.default_rng(seed).normal(size=(5, 4, ny, nx)))


def synthetic(levels=HEIGHTS, times=2, strength=1.0):
    """A periodic simulation under plain names."""
    fields = np.stack([noise(NY, NX, seed) for seed in range(times)], axis=1)
    fields[[0, 1, 2, 4]] *= strength
    units = {"u": "m s-1", "v": "m s-1", "w": "Pa s-1" if levels.is_pressure else "m s-1"}
    units |= {"theta": "K", "theta_heating": "K s-1"}
    return xr.Dataset(
        {name: (DIMS, field, {"units": own}) for (name, own), field in zip(units.items(), fields, strict=True)},
        {
            "time": ("time", 600.0 * np.arange(times), {"units": "seconds since 2001-01-01"}),
            "level": ("level", levels.values, {"units": "Pa" if levels.is_pressure else "m"}),
            "y": ("y", STEP * np.arange(NY), {"units": "m"}),
            "x": ("x", STEP * np.arange(NX), {"units": "m"}),
        },
    )


def changed(dataset, name, values, units, **about):
    return dataset.assign({name: (dataset[name].dims, np.asarray(values), {"units": units, **about})})


@pytest.fixture
def saved(tmp_path):
    def save(dataset, name="run.nc"):
        dataset.to_netcdf(tmp_path / name)
        return tmp_path / name

    return save


def assert_same(found, expected, tolerance=1e-9):
    for term in ("K", "A", "G", "C", "T_K"):
        np.testing.assert_allclose(found[term], expected[term], atol=tolerance * float(abs(expected[term]).max()))


@BOTH
def test_the_analytic_triad(levels):
    y, x = angles(16, 16)
    u, v = 2 * np.sin(2 * y) + 2 * np.sin(x + 2 * y), -np.sin(x) - np.sin(x + 2 * y)
    bands = Bands((16, 16), (np.pi / 8, np.pi / 8), edges=[2 * np.pi / 1.5, 2 * np.pi / 2.1])
    found = physics.budget(state(4, u, v), levels, bands)
    np.testing.assert_allclose(found.bands[0], [0, 0.25, 1, 1.25], atol=1e-12)
    np.testing.assert_allclose(found.transfer[1:, 1:], [[0, 0, 0.5], [0, 0, -2], [-0.5, 2, 0]], atol=1e-12)


@BOTH
def test_generation_and_conversion_in_an_isothermal_atmosphere(levels, saved):
    """There N² = g²/(cp T), so A = ½ cp <T'²>/T, G = cp <T'Q'>/T and C = g <w T'>/T on either kind of level."""
    height, (y, x), mean = np.linspace(0, 300, 4), angles(NY, NX), 280.0
    pressure = 1e5 * np.exp(-G * height / (R * mean))
    data = synthetic(Levels(pressure if levels.is_pressure else height, levels.is_pressure), times=1)
    even = np.ones(data.u.shape)
    w = 3 * np.cos(x + np.pi / 3) + np.cos(5 * y) + 7
    data = changed(
        data, "w", even * w * (column(-G * pressure / (R * mean)) if levels.is_pressure else 1), data.w.units
    )
    data = changed(data, "theta", even * (mean + 2 * np.cos(x) - np.cos(5 * y)), "K")
    data = changed(data, "theta_heating", even * (0.01 * np.cos(x) + 0.04 * np.sin(5 * y) + 0.5), "K s-1")
    data = data.rename(theta="temperature", theta_heating="temperature_heating")
    found = budget(saved(data), edges=[20]).isel(run=0)
    np.testing.assert_allclose(found.A, CP / mean * np.array([0, 1, 0.25]), rtol=1e-3)
    np.testing.assert_allclose(found.G, CP / mean * np.array([0, 0.01, 0]), rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(found.C, G / mean * np.array([0, 1.5, -0.5]), rtol=1e-3)


@BOTH
def test_all_heating_becomes_motion_where_ascent_balances_it(levels):
    fields = noise(NY, NX)
    lapse = np.gradient(fields.theta.mean(axis=(1, 2)), levels.values)
    found = physics.budget(fields._replace(heating=fields.w * column(lapse)), levels, Bands((NY, NX), (STEP, STEP)))
    np.testing.assert_allclose(found.bands[2], found.bands[3], rtol=1e-9)


def test_levels_count_by_their_mass():
    height = np.linspace(0, 10e3, 101)
    scale = R * 280 / G
    theta = 280 * np.exp(G * height / (CP * 280))
    fields = state(101, column(np.sqrt(2 * height)) * np.ones((4, 4)))
    fields = fields._replace(theta=column(theta) * np.ones((4, 4)))
    found = physics.budget(fields, Levels(height, False), Bands((4, 4), (STEP, STEP)))
    assert found.bands[0, 0] == pytest.approx(scale - 10e3 / np.expm1(10e3 / scale), rel=1e-3)


@pytest.mark.parametrize("shape", [(16, 24), (15, 9), (6, 40)])
def test_transfer_in_divergent_white_noise_follows_its_definition_and_is_antisymmetric(shape):
    """The definition is evaluated for every pair, term by term, on a grid twice as fine."""
    fields, bands, (ny, nx) = noise(*shape), Bands(shape, (2e3, 3e3)), shape
    rows, columns = np.r_[-((ny - 1) // 2) : (ny + 1) // 2][:, None], np.arange((nx + 1) // 2)
    ky, kx = 2 * np.pi * rows / (ny * 2e3), 2 * np.pi * columns / (nx * 3e3)

    def fine(field, factor=1):
        padded = np.zeros((*field.shape[:-2], 2 * ny, nx + 1), complex)
        padded[..., rows, columns] = np.fft.rfft2(field, norm="forward")[..., rows, columns] * factor
        return np.fft.irfft2(padded, norm="forward")

    def mean(values):
        by_level = values.sum(axis=0).mean(axis=(1, 2))
        return np.trapezoid(by_level, PRESSURES.values) / (PRESSURES.values[-1] - PRESSURES.values[0])

    wind, masks = np.stack(fields[:2]), [bands.labels[rows, columns] == band for band in range(bands.count)]
    u, v, w = map(fine, fields[:3])
    divergence = fine(fields.u, 1j * kx) + fine(fields.v, 1j * ky)
    parts = [fine(wind, mask) for mask in masks]
    shears = [np.gradient(part, PRESSURES.values, axis=1) for part in parts]
    expected = np.zeros((bands.count, bands.count))
    for m, mask in enumerate(masks):
        advection = u * fine(wind, 1j * kx * mask) + v * fine(wind, 1j * ky * mask) + divergence * parts[m] / 2
        for n in range(bands.count):
            expected[n, m] = mean(-parts[n] * advection + w * (parts[m] * shears[n] - parts[n] * shears[m]) / 2)
    found, rounding = physics.budget(fields, PRESSURES, bands).transfer, 1e-12 * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, atol=rounding)
    np.testing.assert_allclose(found, -found.T, atol=rounding)
    np.testing.assert_allclose(expected, -expected.T, atol=rounding)


@BOTH
def test_the_bands_add_up_to_the_whole(levels, saved):
    data = synthetic(levels)
    found = budget(saved(data))
    assert found.periodic == "xy"
    for term in "KAGC":
        assert abs(found[f"{term}_residual"].item()) < 1e-12 * abs(found[term]).sum()
    if levels.is_pressure:
        energy = ((data.u**2 + data.v**2) / 2).mean(["time", "y", "x"])
        assert found.K.sum() == pytest.approx(energy.integrate("level").item() / -2e4)


@pytest.mark.parametrize("cells", [12, 50, 200, 333])
def test_default_bands_have_an_edge_at_25_km_and_none_is_empty(cells):
    bands = Bands((cells, cells), (STEP, STEP))
    assert 25e3 in bands.edges and np.bincount(bands.labels.ravel()).all()
    assert cells < 200 or bands.count == 12
    if cells == 50:  # six waves of 25 km
        assert bands.edges[bands.labels[0, 6]] == 25e3


def test_an_open_axis_is_found_and_its_jump_stays_out_of_the_small_scales(saved):
    data = synthetic(times=1).isel(x=np.zeros(128, int)).assign_coords(x=("x", STEP * np.arange(128), {"units": "m"}))
    x = np.linspace(0, 1, 128) * np.ones(data.u.shape)
    data = changed(data, "u", 20 * x + 2 * np.sin(2 * np.pi * 7.3 * x), "m s-1")
    path = saved(changed(data, "v", 0 * x, "m s-1"))
    found = budget(path, edges=[25, 100]).isel(run=0)
    assert found.periodic == "y"
    assert found.K[2] == pytest.approx(1, rel=0.03) and found.K[3] < 1e-3
    assert found.K.sum() + found.K_residual == pytest.approx((data.u**2).mean() / 2)
    assert budget(path, edges=[25, 100], periodic="xy").K[0, 3] > 0.3


def test_the_taper_keeps_the_strength_of_a_triad():
    y, x = (8 * angle for angle in angles(128, 128))
    fields = state(2, 2 * np.sin(2 * y) + 2 * np.sin(x + 2 * y), -np.sin(x) - np.sin(x + 2 * y))
    bands = Bands((128, 128), (np.pi / 8, np.pi / 8), (False, False), edges=[2 * np.pi / 1.5])
    assert physics.budget(fields, Levels(HEIGHTS.values[:2], False), bands).transfer[1, 2] == pytest.approx(0.5, 0.04)


def test_the_taper_leaves_a_storm_in_the_middle_as_it_is():
    y, x = angles(64, 64)
    storm = np.exp(-2 * ((x - np.pi) ** 2 + (y - np.pi) ** 2))
    waves = [storm * np.cos(8 * (x - np.pi)) * f for f in (1, np.cos(6 * (y - np.pi)), 2, 3, 4)]
    fields = state(4, waves[0] + storm * np.sin(16 * (x - np.pi)), *waves[1:])
    tapered, whole = (physics.budget(fields, HEIGHTS, Bands((64, 64), (STEP, STEP), [p, p])) for p in (False, True))
    np.testing.assert_allclose(tapered.bands.sum(axis=1), whole.totals, rtol=1e-3)
    np.testing.assert_allclose(tapered.transfer, whole.transfer, atol=0.01 * np.abs(whole.transfer).max())


def cf(data):
    names = ["eastward_wind", "northward_wind", "upward_air_velocity", "air_potential_temperature"]
    for name, standard in zip(data, names, strict=False):
        data[name].attrs["standard_name"] = standard
    for name, axis in zip(DIMS, "TZYX", strict=True):
        data[name].attrs["axis"] = axis
    data["uas"] = data.u.isel(level=0, drop=True)
    return data.rename(u="a", v="b", w="c", theta="d", time="e", level="f", y="g", x="h")


def cm1(data):
    data = data.rename(u="uinterp", v="vinterp", w="winterp", theta="th", theta_heating="ptb_mp")
    places = {"zh": ("nk", data.level), "yh": ("nj", data.y), "xh": ("ni", data.x)}
    data = data.drop_vars(DIMS[1:]).rename(level="nk", y="nj", x="ni")
    data = data.assign({name: (own, along.values / 1e3, {"units": "km"}) for name, (own, along) in places.items()})
    return changed(data, "time", data.time, "seconds")


def wrf(data):
    data = changed(data, "theta", data.theta - 300, "K", description="perturbation potential temperature theta-t0")
    data = data.drop_vars(["time", "y", "x"]).rename(time="Time", y="south_north", x="west_east")
    return data.rename(u="U", v="V", w="W", theta="T", theta_heating="H_DIABATIC").assign_attrs(DX=STEP, DY=STEP)


def mpas(data):
    data = changed(changed(data, "u", data.u, "m s^{-1}"), "theta_heating", data.theta_heating, "K s^{-1}")
    return data.rename(u="uReconstructZonal", v="uReconstructMeridional", theta_heating="dtheta_dt_mp", time="Time")


def other_units(data):
    data = changed(data, "u", data.u * 3.6, "km/h")
    data = changed(data, "theta", data.theta - 273.15, "degC")
    return changed(data, "theta_heating", data.theta_heating * 86400, "K/day")


def with_pressure(data):
    pressure = 1e5 * np.exp(-data.level / 8e3) + 50 * data.w
    exner = (pressure / 1e5) ** (R / CP)
    data = changed(data, "theta", data.theta * exner, "K").assign(prs=(data.u * 0 + pressure).assign_attrs(units="Pa"))
    data = changed(data, "theta_heating", data.theta_heating * exner, "K s-1")
    return data.rename(theta="ta", theta_heating="tntmp")


def reordered(data):
    return data.isel(time=[1, 0], level=[2, 0, 3, 1], y=slice(None, None, -1), x=slice(None, None, -1)).transpose()


def one_member(data):
    return data.expand_dims(member=[3])


@pytest.mark.parametrize("form", [cf, cm1, wrf, mpas, other_units, with_pressure, reordered, one_member])
def test_the_form_of_a_file_does_not_matter(form, saved):
    assert_same(budget(saved(form(synthetic()), "other.nc")), budget(saved(synthetic())))


def test_files_like_era5(saved):
    plain = synthetic(PRESSURES)
    exner = (plain.level / 1e5) ** (R / CP)
    data = changed(changed(plain, "theta", plain.theta * exner, "K"), "w", plain.w, "Pa s**-1")
    data = changed(data, "theta_heating", plain.theta_heating * exner, "K s**-1")
    degrees = np.degrees(STEP / 6.371e6)
    data = changed(data, "y", 60 + degrees * (np.arange(NY) - 5.5), "degrees_north")
    data = changed(data, "x", 2 * degrees * (np.arange(NX) - 5) % 360, "degrees_east")
    data = changed(data, "level", plain.level / 100, "millibars").isel(y=slice(None, None, -1))
    names = {"time": "valid_time", "level": "pressure_level", "y": "latitude", "x": "longitude"}
    data = data.rename(names).rename(theta="t", theta_heating="avg_ttpm")
    assert_same(budget(saved(data, "era5.nc")), budget(saved(plain)))


@BOTH
def test_vertical_motion_in_the_other_units(levels, saved):
    plain = synthetic(levels, times=1)
    factor = column(-G * levels.density(plain.theta.mean(["time", "y", "x"]).values))
    other = (plain.w / factor, "m/s") if levels.is_pressure else (plain.w * factor, "Pa/s")
    assert_same(budget(saved(changed(plain, "w", *other), "other.nc")), budget(saved(plain)))


def test_mapped_names_and_sums(saved):
    plain = synthetic()
    data = plain.rename(u="east", x="i").drop_vars("theta_heating")
    for name, share in (("latent", 0.75), ("radiative", 0.25)):
        data[name] = data.v.dims, share * plain.theta_heating.values, {"units": "K/s"}
    found = budget(saved(data, "other.nc"), variables={"u": "east", "x": "i", "theta_heating": "latent+radiative"})
    assert_same(found, budget(saved(plain)))


def test_staggered_winds_are_moved_to_the_centres(saved):
    plain, rng = synthetic(), np.random.default_rng(1)
    data = plain.copy()
    faces = {"xf": STEP * (np.arange(NX + 1) - 0.5), "yf": STEP * (np.arange(NY + 1) - 0.5)}
    faces["zf"] = np.array([0.0, 700, 1300, 2000, 3000])
    data = data.assign_coords({name: (name, values, {"units": "m"}) for name, values in faces.items()})
    for name, centre, face in (("u", "x", "xf"), ("v", "y", "yf"), ("w", "level", "zf")):
        dims = [face if d == centre else d for d in DIMS]
        data[name] = dims, rng.normal(size=[data.sizes[d] for d in dims]), {"units": "m/s"}
        plain = changed(plain, name, data[name].interp({face: plain[centre].values}), "m/s")
    options = {"bottom": "1km", "periodic": "xy"}
    assert_same(budget(saved(data, "faces.nc"), **options), budget(saved(plain), **options))


def test_files_by_time_and_by_variable(saved, tmp_path):
    plain = synthetic(times=3)
    saved(plain[["theta_heating"]], "part_heating.nc")
    rest = plain.drop_vars("theta_heating")
    saved(rest.isel(time=0), "part_b.nc")
    saved(changed(rest.isel(time=[1, 2]), "time", [0, 10], "minutes since 2001-01-01 00:10"), "part_a.nc")
    assert_same(budget(tmp_path / "part_*.nc"), budget(saved(plain)))
    chosen = budget(saved(plain.isel(time=[1, 2], level=[1, 2]), "chosen.nc"))
    assert_same(budget(tmp_path / "part_*.nc", skip=1, bottom="1 km", top="1700m"), chosen)


def test_memory_does_not_grow_with_the_times(saved):
    wide = synthetic(times=1).isel(level=[0, 1], y=np.arange(64) % NY, x=np.arange(64) % NX)
    wide = changed(changed(wide, "x", STEP * np.arange(64), "m"), "y", STEP * np.arange(64), "m")
    peaks = []
    for times in (2, 12):
        path = saved(changed(wide.isel(time=[0] * times), "time", np.arange(times), "hours"), f"{times}.nc")
        tracemalloc.start()
        budget(path, edges=[25])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2 * wide.nbytes


def test_a_series_of_runs_is_written_with_its_figure(saved, tmp_path):
    runs = [saved(synthetic(strength=s), f"{s}.nc") for s in (1, 2, 3)]
    found = budget(runs[2], runs[:2], out=tmp_path / "out" / "budget.nc")
    xr.testing.assert_identical(found, xr.load_dataset(tmp_path / "out" / "budget.nc"))
    assert list(found.run) == ["1.nc", "2.nc", "3.nc"] and "G < 25 km" in summary(found)
    np.testing.assert_allclose(found.G_difference[2], 2 * found.G[0])
    np.testing.assert_allclose(found.T_K_difference[2], 26 * found.T_K[0])
    np.testing.assert_array_equal(found.T_K_steady, np.sign(found.T_K[0]))
    assert not found.A_steady.any() and not budget(runs[1], [runs[0], runs[2]]).T_K_steady.any()
    figure = (tmp_path / "out" / "budget.png").read_bytes()
    assert "T_K_steady" not in budget(runs[1], runs[0], out=tmp_path / "out" / "budget.nc")
    assert (tmp_path / "out" / "budget.png").read_bytes() != figure


def shifted(data):
    data["u"] = data.u.rename(x="xf").assign_coords(xf=("xf", data.x.values - STEP / 2, {"units": "m"}))
    return data


def global_grid(data):
    return changed(changed(data, "y", np.linspace(-80, 80, NY), "degrees_north"), "x", range(NX), "degrees_east")


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: d.drop_vars("theta_heating"), {}, "run.nc: found no heating among .* --map theta_heating=NAME"),
        (lambda d: changed(d, "theta", d.theta[:, ::-1], "K"), {}, r"run.nc, time 1 .* unstable .*500 m to 2500 m"),
        (lambda d: changed(d, "theta", d.theta - 300, "K"), {}, "perturbation"),
        (lambda d: changed(d, "x", d.x**1.1, "m"), {}, "uneven: the steps along 'x'"),
        (global_grid, {}, "uneven: from latitude"),
        (lambda d: changed(d, "v", d.v.where(d.level > 600), "m/s"), {}, "'v' lacks 192 values, at 500 m"),
        (lambda d: changed(d, "v", d.v.where(d.x > 0, 9.97e36), "m/s"), {}, "'v' lacks 48 values"),
        (lambda d: changed(d, "u", d.u, ""), {}, "'u' stands for u, but its units ''"),
        (lambda d: d.drop_vars("level"), {}, "Interpolate model levels"),
        (lambda d: d.drop_vars("x"), {}, "'x' has no coordinate"),
        (lambda d: d.expand_dims(member=2), {}, "2 entries along 'member'"),
        (lambda d: d.isel(time=[0, 0]), {}, "the same time"),
        (lambda d: changed(d, "time", [0, np.nan], "hours since 2001-01-01"), {}, "'time' has missing values"),
        (shifted, {}, "'u' has 16 points along 'xf'"),
        (xr.Dataset.copy, {"top": "400hPa"}, "as in 7km"),
        (xr.Dataset.copy, {"top": "600m"}, "needs two levels"),
        (xr.Dataset.copy, {"skip": 2}, "leaves none"),
        (xr.Dataset.copy, {"variables": {"u": "uu"}}, "unknown variable 'uu'"),
        (xr.Dataset.copy, {"variables": {"heating": "u"}}, "theta_heating"),
        (xr.Dataset.copy, {"edges": [0]}, "above zero"),
        (xr.Dataset.copy, {"periodic": "yes"}, "unknown choice"),
    ],
)
def test_refusals(spoil, options, message, saved, tmp_path):
    with pytest.raises(InputError, match=message):
        budget(saved(spoil(synthetic())), out=tmp_path / "out.nc", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


def test_files_that_do_not_belong_together_are_refused(saved):
    plain = synthetic()
    run, coarse = saved(plain), saved(changed(plain, "x", 2 * plain.x, "m"), "coarse.nc")
    with pytest.raises(InputError, match=r"share a grid: .*coarse.nc has 16 x 12 cells of 6 x 3 km"):
        budget(run, coarse)
    with pytest.raises(InputError, match="--against"):
        budget([run, saved(plain, "warm.nc")])
    with pytest.raises(InputError, match="'w' lacks 1 of the 2 times"):
        budget([saved(plain.drop_vars("w"), "rest.nc"), saved(plain[["w"]].isel(time=[0]), "w.nc")])


@pytest.mark.parametrize(("out", "foreign"), [("run.nc", "run.nc"), ("a.nc", "a.nc"), ("a.nc", "a.png")])
def test_a_foreign_file_is_not_overwritten(out, foreign, saved, tmp_path):
    (tmp_path / foreign).write_text("mine")
    run, before = saved(synthetic()), (tmp_path / foreign).read_bytes()
    with pytest.raises(InputError, match=f"{foreign} exists"):
        budget(run, out=tmp_path / out)
    assert (tmp_path / foreign).read_bytes() == before
