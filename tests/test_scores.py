import numpy as np
import pytest
import scores
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize
from sklearn import metrics
from sklearn.calibration import calibration_curve

from hpcml.tasks.common.ensembles import leads
from hpcml.verify import bootstrap, storms
from hpcml.verify.combining import weights_from_products
from hpcml.verify.condensing import MOST_KEPT, Condensed
from hpcml.verify.events import best_threshold, reliability, score


def forecasts(seed, cases=120):
    random = np.random.default_rng(seed)
    p = random.uniform(0.01, 0.99, cases).round(2)  # rounded, so that there are ties
    return p, (random.random(cases) < p).astype(float)


def oracle_ets(forecast, outcome):
    arrays = (xr.DataArray(values.astype(float)) for values in (forecast, outcome))
    return float(scores.categorical.BinaryContingencyManager(*arrays).equitable_threat_score())


def oracle(p, o, threshold, base_rate):
    return {
        "ets": oracle_ets(p > threshold, o),
        "cross_entropy": metrics.log_loss(o, p),
        "brier": metrics.brier_score_loss(o, p),
        "bss": 1 - metrics.brier_score_loss(o, p) / metrics.brier_score_loss(o, np.full(len(o), base_rate)),
        "auc": metrics.roc_auc_score(o, p),
        "f1": metrics.f1_score(o, p > threshold),
        "recall": metrics.recall_score(o, p > threshold),
    }


def test_a_case_worked_by_hand():
    p, o = np.array([0.9, 0.8, 0.6, 0.4, 0.1, np.nan]), np.array([1, 1, 0, 1, 0, 1])
    found = score(p, o, threshold=0.5, base_rate=0.5, blocks=np.zeros(6))
    # Two hits, one false alarm, one miss; 1.8 hits by chance.
    expected = {"ets": 0.2 / 2.2, "recall": 2 / 3, "f1": 2 / 3, "auc": 5 / 6, "brier": 0.156, "bss": 0.376}
    assert {name: found[name].value for name in expected} == pytest.approx(expected)
    assert np.isnan(found["ets"].low)


@given(seed=st.integers(0, 999), threshold=st.sampled_from([0.2, 0.5, 0.77]))
def test_scores_agree_with_the_scores_package_and_scikit_learn(seed, threshold):
    p, o = forecasts(seed)
    found = score(p, o, threshold=threshold, base_rate=0.4, blocks=np.arange(len(p)) // 7)
    assert {name: s.value for name, s in found.items()} == pytest.approx(oracle(p, o, threshold, 0.4))


def test_intervals_equal_those_of_rescoring_each_resample(monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 60)
    p, o = forecasts(1)
    blocks = np.arange(len(p)) // 11
    resamples = (np.repeat(np.arange(len(p)), counts[blocks].astype(int)) for counts in bootstrap.block_counts(11))
    draws = [oracle(p[rows], o[rows], 0.5, 0.4) for rows in resamples]
    tails = stats.norm.cdf(np.sqrt(11 / 10) * np.array(stats.t.interval(0.95, 10)))
    for name, found in score(p, o, threshold=0.5, base_rate=0.4, blocks=blocks).items():
        assert (found.low, found.high) == pytest.approx(np.quantile([d[name] for d in draws], tails))


@pytest.mark.parametrize(("seasons", "least"), [(5, 0.9), (10, 0.93), (20, 0.93)])
def test_intervals_cover_the_truth_from_few_seasons(seasons, least):
    means = np.random.default_rng(0).normal(size=(2000, seasons))
    found = [bootstrap.summary(bootstrap.sample_and_resamples(seasons) @ own, seasons) for own in means]
    assert least < np.mean([own.low < 0 < own.high for own in found]) < 0.97


def test_a_calm_season_leaves_a_perfect_forecast_perfect():
    blocks = np.arange(30) // 10
    o = 1.0 * ((np.arange(30) % 3 == 0) & (blocks > 0))
    found = score(o, o, threshold=0.5, base_rate=0.2, blocks=blocks)
    assert found["f1"] == found["recall"] == (1, 1, 1)


def test_a_lead_is_not_tested_on_too_few_blocks():
    skill = {"first": np.linspace(1, 2, 1001), "second": np.zeros(1001)}
    assert leads(list(skill), skill, 5)["second"].low > 0
    assert np.isnan(leads(list(skill), skill, 4)["second"].low)


def test_intervals_cover_the_truth_although_days_of_a_block_are_alike():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        p = random.random(60)
        p, o = p.repeat(7), (random.random(60) < p).repeat(7)
        brier = score(p, o, threshold=0.5, base_rate=0.5, blocks=np.arange(420) // 7)["brier"]
        covered.append(brier.low < 1 / 6 < brier.high)
    assert 0.89 < np.mean(covered) < 0.99


def test_undefined_scores():
    found = score(np.full(9, 0.2), np.zeros(9), threshold=0.5, base_rate=0.2, blocks=np.arange(9))
    assert np.isnan([found["auc"].value, found["ets"].value]).all()
    assert (found["f1"].value, found["recall"].value, found["bss"].value) == (0, 0, 0)


@pytest.mark.parametrize("rarity", [1, 6])
def test_a_threshold_from_200_days_is_nearly_the_best_for_all_time(rarity):
    random = np.random.default_rng(0)
    p = random.random(20000) ** rarity
    o = (random.random(len(p)) < p).astype(float)
    best = max(oracle_ets(p > threshold, o) for threshold in np.linspace(0.1, 0.9, 17))
    fitted = [oracle_ets(p > best_threshold(p[rows], o[rows]), o) for rows in np.arange(2000).reshape(10, 200)]
    assert np.mean(fitted) > best - 0.015


def test_a_threshold_separates_what_can_be_separated():
    p = np.array([0.01] * 95 + [0.02, 0.03, 0.2, 0.3, 0.9])
    assert 0.03 < best_threshold(p, p > 0.1) < 0.2


def test_reliability_agrees_with_scikit_learn():
    p, o = forecasts(0, cases=500)
    cases, probability, frequency = reliability(p + 1e-4, o)
    np.testing.assert_allclose([frequency, probability], calibration_curve(o, p + 1e-4, n_bins=10))
    assert cases.sum() == 500


def test_blend_weights_solve_their_constrained_problem():
    random = np.random.default_rng(0)
    errors = random.normal(size=(3, 5000)) * [[0.1], [0.2], [0]]
    errors[2] = 3 * errors[0]  # only a negative weight could use this model
    weights = weights_from_products(errors @ errors.T, 5000)
    best = minimize(
        lambda w: np.sum((w @ errors) ** 2),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    np.testing.assert_allclose(weights, best.x, atol=0.005)
    np.testing.assert_allclose(weights, [0.8, 0.2, 0], atol=0.02)


def test_many_storms_in_pieces_have_exact_scores_and_nearly_exact_intervals(monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 20)
    random, blocks = np.random.default_rng(0), np.arange(60) // 10
    p = random.random((60, 600)) ** 4
    o = np.where(random.random(p.shape) < 0.1, np.nan, random.random(p.shape) < p)
    o[blocks == 2] = np.nan
    scorer = storms.Scorer(blocks, p[o == 1], 0.2, np.arange(60) % 12 + 1)
    for days in np.split(np.arange(60), [7, 8, 41]):
        scorer.add(days, p[days], o[days], 0.4)
    for number, counts in enumerate(bootstrap.sample_and_resamples(5)[:4]):
        days = np.repeat(np.arange(60), np.insert(counts, 2, 0)[blocks].astype(int))
        own, truth = (values[days][~np.isnan(o[days])] for values in (p, o))
        expected = oracle(own, truth, 0.4, 0.2) | {"average_precision": metrics.average_precision_score(truth, own)}
        found = {name: scorer.resampled()[name][number] for name in expected}
        assert found == pytest.approx(expected, abs=5e-5 if number else 1e-8)


def test_condensed_cases_give_the_calibration_of_all_in_any_pieces():
    random = np.random.default_rng(0)
    p = random.random(100_000) ** 6
    o = (random.random(len(p)) < p**0.8).astype(float)
    condensed = Condensed.join(Condensed.of(p[own], o[own]) for own in np.split(np.arange(len(p)), [10, 60_000]))
    assert len(condensed.cases) <= MOST_KEPT
    np.testing.assert_allclose(condensed, Condensed.of(p, o))
    exact = storms.fit_calibration(Condensed(p, o, np.ones(len(p))))
    assert storms.fit_calibration(condensed) == pytest.approx(exact, abs=1e-4)
    assert condensed.squared_error() == pytest.approx(((p - o) ** 2).sum(), rel=1e-5)
