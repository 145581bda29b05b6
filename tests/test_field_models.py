import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.ndimage import map_coordinates
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge

from hpcml.models import cgan, forest, heads, linear, ridge
from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import Interpolate
from hpcml.models.table import MODELS

ROWS = MODELS["fields"]


def geometry(shape, rows, columns, wanted=None):
    positions = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).astype(float)
    return Geometry(shape, positions, np.ones(positions.shape[:2], bool) if wanted is None else wanted)


GEOMETRIES = {
    "same": Geometry.same_grid(5, 7),
    "window": geometry((9, 11), range(2, 5), range(3, 8), np.arange(15).reshape(3, 5) % 4 > 0),
    "finer": geometry((3, 5), np.linspace(0, 2, 7), np.linspace(-0.3, 4.2, 12)),
    "one row": geometry((1, 2), [0], [0.2, 0.7]),
    "stations": Geometry((4, 3), np.array([[0.5, 1.2], [3, 2], [1, 1]]), np.array([True, False, True])),
}


@pytest.mark.parametrize(("name", "count"), [("allconv", 320_641), ("unet", 484_033), ("vnet", 1_400_977)])
def test_published_parameter_counts(name, count):
    network = pkgutil.resolve_name(ROWS[name].code)(16, 1, Geometry.same_grid(26, 40))
    assert sum(parameter.numel() for parameter in network.parameters()) == count
    assert any(isinstance(layer, torch.nn.Conv3d) for layer in network.modules()) == (name == "vnet")


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.is_network])
@pytest.mark.parametrize("kind", GEOMETRIES)
def test_every_network_fits_every_geometry(name, kind):
    where = GEOMETRIES[kind]
    network = pkgutil.resolve_name(ROWS[name].code)(3, 2, where)
    noise = [torch.randn(2, cgan.noise_size(where))] if name == "cgan" else []
    outputs = network(torch.randn(2, 3, *where.shape), *noise)
    assert outputs.shape == (2, 2, where.wanted.sum())
    outputs.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_a_target_four_times_finer_gets_the_papers_two_doublings():
    where = geometry((4, 6), (np.arange(16) - 1.5) / 4, (np.arange(24) - 1.5) / 4)
    *_, first, second, (last, _) = pkgutil.resolve_name(ROWS["unet-large"].code)(20, 3, where)
    assert [type(stage[0]) for stage in (first, second)] == [torch.nn.ConvTranspose2d] * 2
    assert last.weight.shape == (3, 64, 1, 1)


def test_interpolation_agrees_with_scipy_and_has_the_right_gradient():
    where, x = GEOMETRIES["finer"], torch.randn(2, 3, 3, 5, dtype=torch.float64, requires_grad=True)
    layer = Interpolate(where).double()
    expected = map_coordinates(x[1, 2].detach(), np.moveaxis(where.positions, -1, 0), order=1, mode="nearest")
    np.testing.assert_allclose(layer(x)[1, 2].detach(), expected, atol=1e-6)
    np.testing.assert_allclose(where.interpolate(x.detach().numpy())[1, 2], expected.ravel(), atol=1e-8)
    assert torch.autograd.gradcheck(layer, x)


@given(
    st.sampled_from(["additive", "multiplicative"]),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.sampled_from([1e-3, 1, 30, 1e4]),
    st.sampled_from([-40, 0, 280]),
)
def test_constrained_heads_keep_the_order(name, dtype, size, level):
    torch.manual_seed(0)
    head = heads.HEADS[name](3, 50)
    head.mean.copy_(level + 5 * torch.randn(3, 50))  # even a climatology that is out of order
    head.std.uniform_(0.1, 8)
    values = head.to(dtype)(size * torch.randn(200, 3, 50).to(dtype))
    assert not (values[:, 1:] < values[:, :-1]).any()
    overflows = size > 30 and dtype == torch.float16  # a quarter of these values pass its largest, 65504
    assert values.isfinite().float().mean() >= (0.7 if overflows else 1)


@pytest.mark.parametrize("name", heads.HEADS)
def test_heads_start_at_climatology_and_reach_a_cold_day(name):
    head = heads.HEADS[name](3, 1)
    head.mean.copy_(torch.tensor([[-2.0], [3], [9]]))
    head.std.fill_(6)
    torch.testing.assert_close(head(torch.zeros(1, 3, 1))[0], head.mean, atol=1e-3, rtol=0)
    assert head(torch.full((1, 3, 1), -5.0))[0, 0] == pytest.approx(-32, abs=0.1)


def test_the_bernoulli_gamma_loss_is_scipys_likelihood():
    head, raw = heads.BernoulliGamma(1, 4), torch.tensor([0.3, -0.2, 1.1]).view(1, 1, 3, 1).expand(1, 1, 3, 4)
    rain = np.array([0, 0.5, 1, 17])
    wet = stats.logistic.cdf(0.3)
    expected = np.where(rain >= 1, wet * stats.gamma.pdf(rain - 0.99, np.exp(-0.2), scale=np.exp(1.1)), 1 - wet)
    np.testing.assert_allclose(head.loss(raw, torch.tensor(rain).float())[0, 0], -np.log(expected), rtol=1e-5)


@pytest.fixture
def with_gaps():
    random = np.random.default_rng(0)
    x = random.standard_normal((120, 2, 3, 5)).astype("f4")
    y = (x.reshape(120, -1) @ random.standard_normal((30, 84)) + 10 + random.standard_normal((120, 84))).astype("f4")
    y[:, 1:][random.random((120, 83)) < 0.3] = np.nan
    y[10:, 2] = np.nan
    return x, y, {"geometry": GEOMETRIES["finer"], "blocks": np.arange(120) // 10, "seed": 0}


def test_ridge_is_scikit_learns_on_each_points_own_days(with_gaps):
    x, y, options = with_gaps
    found, flat = ridge.predict(ridge.fit(x, y, **options, penalty=0.01), x, None), x.reshape(120, -1).astype(float)
    for point in range(4):
        known = ~np.isnan(y[:, point])
        expected = Ridge(0.01 * 120 * flat.var(axis=0).sum()).fit(flat[known], y[known, point]).predict(flat)
        np.testing.assert_allclose(found[:, point], expected, atol=1e-3)


def test_ridge_in_pieces_keeps_the_leading_components(with_gaps, monkeypatch):
    x, y, options = with_gaps
    patterns = np.random.default_rng(1).standard_normal((30, 200))
    wide = (x.reshape(120, 30) @ patterns).reshape(120, 2, 10, 10).astype("f4")
    whole = ridge.fit(wide, y, **options, penalty="search")
    monkeypatch.setattr(ridge, "MOST_COMPONENTS", 40)
    monkeypatch.setattr(ridge, "VALUES_A_PIECE", 17 * 200)
    cut = ridge.fit(wide, y, **options, penalty="search")
    assert (len(cut["directions"]), cut["penalty"]) == (40, whole["penalty"])
    np.testing.assert_allclose(ridge.predict(cut, wide, None), ridge.predict(whole, wide, None), atol=0.01)


def test_ridge_finds_a_weak_penalty_for_a_signal_and_a_strong_one_for_noise(with_gaps):
    x, y, options = with_gaps
    assert ridge.fit(x, y, **options, penalty="search")["penalty"] < 1e-3
    assert ridge.fit(x[::-1], y, **options, penalty="search")["penalty"] >= 0.1


def test_linear_is_least_squares_on_the_points_own_values(with_gaps):
    x, y, options = with_gaps
    found = linear.predict(linear.fit(x, y, **options), x, options["geometry"])
    local, known = options["geometry"].interpolate(x)[:, :, 5], ~np.isnan(y[:, 5])
    np.testing.assert_allclose(found[:, 5], LinearRegression().fit(local[known], y[known, 5]).predict(local), atol=0.02)


def test_stored_regression_trees_predict_as_scikit_learns():
    x = np.random.default_rng(0).standard_normal((40_000, 3))
    fitted = RandomForestRegressor(3, random_state=0).fit(x[:500], x[:500].prod(axis=1))
    values = np.concatenate([member.tree_.value[:, 0, 0] for member in fitted])
    np.testing.assert_allclose(forest.mean_of_leaves(forest.nodes_of(fitted), values, x), fitted.predict(x))
