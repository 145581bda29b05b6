import numpy as np
import pytest
import scores
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from hpcml.tasks.common.forecast import mean_of
from hpcml.verify import bootstrap
from hpcml.verify.fields import Scorer, fair_crps, violations

BLOCKS = np.arange(400) // 50


@pytest.fixture(scope="module")
def rain():
    random = np.random.default_rng(0)
    truth = random.gamma(0.5, 4, (400, 7))
    draws = truth[:, None] * random.gamma(3, 0.3, (400, 4, 7))
    truth[random.random(truth.shape) < 0.2] = np.nan
    truth[:, 6] = np.nan
    return draws, truth


def by_the_book(draws, truth):
    f, y = (xr.DataArray(values, dims=["day", "point"]) for values in (draws.mean(axis=1), truth))
    mean = draws.mean(axis=1)
    members = xr.DataArray(draws, dims=["day", "draw", "point"])
    known = ~np.isnan(truth)
    return {
        "mse": scores.continuous.mse(f, y),
        "rmse": scores.continuous.rmse(f, y),
        "mae": scores.continuous.mae(f, y),
        "bias": scores.continuous.additive_bias(f, y),
        "skill": 1 - scores.continuous.mse(f, y) / np.nanmean((2 - truth) ** 2),
        "pearson": xr.corr(f, y, "day").mean(),
        "crps": scores.probability.crps_for_ensemble(members, y, "draw", method="fair"),
        "wet_frequency": (mean[known] >= 1).mean(),
        "wet_frequency_bias": (mean[known] >= 1).mean() - (truth[known] >= 1).mean(),
        "p98_bias": np.mean([p98(mean[known[:, p], p]) - p98(truth[known[:, p], p]) for p in range(6)]),
    }


def p98(values):
    return np.quantile(values, 0.98, method="inverted_cdf")


@pytest.mark.parametrize("cut", [7, 3])
def test_scores_agree_with_other_libraries_in_any_pieces(rain, cut):
    (draws, truth), scorer = rain, Scorer(BLOCKS, is_rain=True)
    for points in np.array_split(np.arange(7), range(cut, 7, cut)):
        scorer.add(
            draws.mean(axis=1)[:, points], truth[:, points], np.full((400, len(points)), 2.0), draws[..., points]
        )
    expected = {name: float(value) for name, value in by_the_book(draws, truth).items()}
    assert {name: score.value for name, score in scorer.scores().items()} == pytest.approx(expected)


def test_a_resample_is_the_score_of_the_repeated_blocks(rain):
    draws, truth = rain
    scorer = Scorer(BLOCKS)
    scorer.add(draws.mean(axis=1), truth, np.full(truth.shape, 2.0))
    for number, counts in enumerate(bootstrap.block_counts(8)[:3], start=1):
        days = np.repeat(np.arange(400), counts[BLOCKS].astype(int))
        expected = by_the_book(np.repeat(draws.mean(axis=1, keepdims=True), 4, axis=1)[days], truth[days])
        for name, values in scorer.resampled().items():
            assert values[number] == pytest.approx(float(expected[name])), name


def test_crps_and_violations_by_hand():
    assert fair_crps(np.array([[1.0, 4]]), np.array([0.0])) == pytest.approx(2.5 - 1.5)
    points = np.array([[1, 2, 3], [2, 2, 2], [3, 2, 4], [3, np.nan, 2], [np.nan, 5, np.nan]])
    assert [count.item() for count in violations(points.T[None])] == [2, 4]


@given(st.integers(1, 20), st.integers(0, 99))
def test_means_keep_an_order_that_rests_on_the_last_digit(members, seed):
    random = np.random.default_rng(seed)
    low = random.normal(280, 30, (members, 500)).astype("f4")
    pairs = np.stack([low, np.where(random.random(low.shape) < 0.1, np.nextafter(low, np.inf), low)], axis=1)
    mean = mean_of(list(pairs), list(random.dirichlet(np.ones(members))))
    assert (mean[0] <= mean[1]).all()
