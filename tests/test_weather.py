"""Draws of daily weather, climate indices and quantile mapping, on synthetic arrays whose truth is known."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import GammaRegressor, LogisticRegression

from hpcml.data.shards.sampler import random_of_day
from hpcml.models import glm, quantile_mapping, weather
from hpcml.verify import indices
from hpcml.verify.climates import PeriodClimate, Season, discoveries

DAYS, POINTS = 3000, 40
NEIGHBOURS, LAG = 0.9, 0.4


def red(random, shape, correlation, axis):
    values = np.moveaxis(random.standard_normal(shape), axis, 0)
    for number in range(1, len(values)):
        values[number] = correlation * values[number - 1] + np.sqrt(1 - correlation**2) * values[number]
    return np.moveaxis(values, 0, axis)


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.fixture(scope="module")
def world():
    """Rain and a temperature whose errors are shared between them, between neighbours and between days."""
    random, days = np.random.default_rng(0), np.arange(DAYS)
    errors = red(random, (DAYS, 2, POINTS), NEIGHBOURS, 2)
    for day in days[1:]:
        errors[day] = LAG * errors[day - 1] + np.sqrt(1 - LAG**2) * errors[day]
    errors[:, 1] = -0.5 * errors[:, 0] + np.sqrt(0.75) * errors[:, 1]
    lift, wetness = random.standard_normal((DAYS, 1)), np.linspace(1, 4, POINTS)
    mean_rain = wetness * ((lift[..., None] + stats.norm.ppf(np.linspace(0.005, 0.995, 100))).clip(0) ** 2).mean(-1)
    usual = 10 + 5 * random.standard_normal((DAYS, 1)) + np.zeros(POINTS)
    truth = np.stack([wetness * (lift + errors[:, 0]).clip(0) ** 2, usual + 1 + 2 * errors[:, 1]], axis=1)
    return weather.HeldOutDays(days, days // 30 % 12, np.stack([mean_rain, usual], 1).astype("f4"), truth.astype("f4"))


def fitted(world):
    pieces = [weather.HeldOutDays(*(values[rows] for values in world)) for rows in np.split(np.arange(DAYS), 3)]
    return weather.fit(lambda: pieces, DAYS, [True, False])


def drawn(arrays, world, rows=slice(None), count=3, points=slice(None), seed=0):
    given = world.mean[rows][..., points], world.days[rows], world.months[rows]
    return weather.draw(arrays, *given, partial(random_of_day, seed), count, points)


@pytest.fixture(scope="module")
def arrays(world):
    return fitted(world)


def test_draws_have_the_truths_distribution_and_coherence(world, arrays):
    draws, truth = drawn(arrays, world), world.truth
    rain, errors = draws[:, :, 0], draws[:, :, 1] - world.mean[:, None, 1]
    assert (rain > 0.1).mean() == pytest.approx((truth[:, 0] > 0.1).mean(), abs=0.02)
    np.testing.assert_allclose(rain.mean((0, 1)), truth[:, 0].mean(0), rtol=0.1)
    # The record is too short for its own far tail, so the truth is the law that it was drawn from.
    law = (
        np.linspace(1, 4, POINTS)
        * stats.norm(0, np.sqrt(2)).ppf((np.arange(10**5)[:, None] + 0.5) / 10**5).clip(0) ** 2
    )
    np.testing.assert_allclose(*(np.quantile(values, [0.9, 0.99, 0.999]) for values in (rain, law)), rtol=0.05)
    assert correlation(rain[..., 1:], rain[..., :-1]) == pytest.approx(
        correlation(truth[:, 0, 1:], truth[:, 0, :-1]), abs=0.03
    )
    assert (errors.mean(), errors.std()) == pytest.approx((1, 2), abs=0.1)
    assert correlation(errors[..., 1:], errors[..., :-1]) == pytest.approx(NEIGHBOURS, abs=0.02)
    assert correlation(errors[1:], errors[:-1]) == pytest.approx(LAG, abs=0.04)
    assert correlation(errors, rain) == pytest.approx(correlation((truth - world.mean)[:, 1], truth[:, 0]), abs=0.05)
    assert abs(correlation(errors[:, 0], errors[:, 1])) < 0.05


@given(st.integers(0, 700), st.integers(1, 400), st.integers(0, POINTS - 1), st.integers(1, 3))
def test_a_draw_follows_from_the_seed_and_the_date_whatever_the_pieces(world, arrays, first, length, point, count):
    whole, rows = drawn(arrays, world, slice(1100)), slice(first, first + length, 1 + first % 3)
    np.testing.assert_allclose(
        drawn(arrays, world, rows, count, slice(point, None)), whole[rows, :count, :, point:], atol=2e-3, rtol=1e-4
    )


def test_another_seed_gives_other_weather(world, arrays):
    assert not np.allclose(*(drawn(arrays, world, slice(9), seed=seed) for seed in (0, 1)), atol=0.1)


def test_false_observations_and_gaps_do_not_become_weather(world):
    truth, random = world.truth.copy(), np.random.default_rng(1)
    truth[:, 1][random.random((DAYS, POINTS)) < 0.04] -= 30
    truth[random.random(truth.shape) < 0.2] = np.nan
    errors = drawn(fitted(world._replace(truth=truth)), world)[:, :, 1] - world.mean[:, None, 1]
    assert (errors.mean(), errors.std()) == pytest.approx((1, 2), abs=0.12)
    assert errors.min() > -10
    assert correlation(errors[..., 1:], errors[..., :-1]) == pytest.approx(NEIGHBOURS, abs=0.05)


def test_what_is_stored_grows_no_faster_than_the_points():
    def size(points):
        mean, truth = np.random.default_rng(0).random((2, 200, 1, points), "f4")
        piece = weather.HeldOutDays(np.arange(200), np.zeros(200, int), mean, truth)
        return sum(values.nbytes for values in weather.fit(lambda: [piece], 200, [False]).values())

    assert size(8000) < 4.1 * size(2000)


def test_rain_that_is_mostly_dry_keeps_its_persistence_and_its_seasons():
    random, days = np.random.default_rng(0), np.arange(20_000)
    months = days // 30 % 12
    wetness = np.where(months < 6, 0.5, 2)[:, None, None]  # which the prediction does not know
    truth = wetness * 30 * (red(random, (len(days), 1, 2), 0.5, 0) - 1).clip(0) ** 2
    record = weather.HeldOutDays(days, months, random.uniform(1, 3, truth.shape).astype("f4"), truth.astype("f4"))
    draws = drawn(weather.fit(lambda: [record], len(days), [True]), record, count=4)
    assert correlation(draws[1:] > 0, draws[:-1] > 0) == pytest.approx(
        correlation(truth[1:] > 0, truth[:-1] > 0), abs=0.04
    )
    for month in (2, 8):
        assert draws[months == month].mean() == pytest.approx(truth[months == month].mean(), rel=0.25)


def by_xclim(rain, warmth):
    from xclim import atmos

    time = pd.date_range("2001", periods=365)
    pr, t = (
        xr.DataArray(v, {"time": time}, ("time", "x"), attrs={"units": u})
        for v, u in ((rain, "mm/d"), (warmth, "degC"))
    )
    expected = {
        "wet_days": atmos.wetdays(pr) * 100 / 365,
        "sdii": atmos.daily_pr_intensity(pr),
        "rx1day": atmos.max_1day_precipitation_amount(pr),
        "rx5day": atmos.max_n_day_precipitation_amount(pr, window=5),
        "r95p": atmos.wet_precip_accumulation(pr, thresh="20 mm/d"),
        "dry_spell": atmos.dry_spell_max_length(pr, thresh="1 mm", window=1),
        "wet_spell": atmos.wet_spell_max_length(pr, thresh="1 mm", window=1),
        "txx": atmos.tx_max(t) - 273.15,
        "tnn": atmos.tn_min(t) - 273.15,
        "frost_days": atmos.frost_days(t),
        "summer_days": atmos.tx_days_above(t, thresh="25 degC"),
    }
    return {name: xr.merge([values]).to_dataarray().squeeze().values for name, values in expected.items()}


def test_indices_agree_with_xclim():
    random = np.random.default_rng(0)
    rain, warmth = 8 * red(random, (365, 6), 0.6, 0).clip(0) ** 2, 12 + 10 * red(random, (365, 6), 0.8, 0)
    # xclim replaces pint's registry, which would break MetPy in later tests.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        expected = apart.submit(by_xclim, rain, warmth).result()
    found = indices.of_rain(rain, np.full(6, 20.0)) | indices.of_maxima(warmth, 25) | indices.of_minima(warmth, 0)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, err_msg=name)


def test_correlations_and_spells_around_gaps():
    values = red(np.random.default_rng(0), (5000, 2), 0.7, 0) @ [[1, 0.6], [0, 0.8]]
    values[::7, 0] = np.nan
    found = indices.coherence(3 * values, np.array([1, 0]))
    np.testing.assert_allclose([found[name] for name in found], np.repeat([[3], [0.7], [0.6]], 2, 1), rtol=0.06)
    assert indices.of_rain(np.array([[0], [0], [np.nan], [0], [0], [0], [2]]), np.ones(1))["dry_spell"] == 3


def test_a_return_level_an_area_quantile_and_significance():
    random, before, after = np.random.default_rng(0), PeriodClimate(), PeriodClimate()
    areas = random.gamma(1, 3, (400, 90, 1))
    for season in areas:
        before.add(Season({"rx1day": random.gumbel(30, 8, (1, 200))}, season))
        after.add(Season({"rx1day": random.gumbel(30, 8, (1, 200)) + 5 * (np.arange(200) < 50)}))
    found = before.resampled()
    assert found["return_level"][0] == pytest.approx(stats.gumbel_r.ppf(0.95, 30, 8), rel=0.005)
    assert found["area_p99"][0] == pytest.approx(np.quantile(areas, 0.99), rel=0.002)
    is_significant = after.differs_from(before)["rx1day"]
    assert is_significant[:50].all() and is_significant[50:].sum() <= 12


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=30))
def test_the_false_discovery_rate_is_scipys(p):
    np.testing.assert_array_equal(
        discoveries(np.array(p) ** 2, 0.1003), stats.false_discovery_control(np.array(p) ** 2) <= 0.1003
    )


@pytest.mark.parametrize("is_rain", [False, True])
def test_quantile_mapping_removes_a_bias_and_keeps_the_change_of_each_quantile(is_rain):
    observed, past, future = np.random.default_rng(0).gamma(2, 3, (3, 40_000, 2))
    past, future = 1.5 * past + 2, (1.5 * future + 2) * 1.2 if is_rain else 1.5 * future + 2 + 4
    tables = [quantile_mapping.quantiles(values) for values in (future, past, observed)]
    found, levels = quantile_mapping.adjust(future, *tables, is_rain), [0.1, 0.5, 0.9, 0.99]
    usual = np.quantile(observed, levels, axis=0)
    np.testing.assert_allclose(np.quantile(found, levels, axis=0), 1.2 * usual if is_rain else usual + 4, rtol=0.04)


def test_the_glm_is_scikit_learns():
    random = np.random.default_rng(0)
    x = random.standard_normal((4000, 3))
    rain = (random.random(4000) < stats.logistic.cdf(x @ [1, -0.5, 0])) * (
        0.1 + random.gamma(2, np.exp(x @ [0.3, 0, 0.2]))
    )
    wet, fields = rain > 0, x[:, :, None, None]
    chance = LogisticRegression(C=np.inf).fit(x, wet).predict_proba(x)[:, 1]
    expected = chance * GammaRegressor(alpha=0).fit(x[wet], rain[wet]).predict(x)
    np.testing.assert_allclose(
        glm.predict(glm.fit(fields, rain[:, None], is_rain=True), fields)[:, 0], expected, rtol=0.02
    )
    warmth = 280 + x @ [[2.0], [0], [-1]]
    np.testing.assert_allclose(glm.predict(glm.fit(fields, warmth, is_rain=False), fields), warmth, atol=0.01)
