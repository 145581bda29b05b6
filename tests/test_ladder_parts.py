"""The ladder's models and scores, on arrays."""

from itertools import groupby

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis, t
from scores.probability import crps_for_ensemble
from scores.spatial import fss_2d_single_field
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from hpcml.models import cgp
from hpcml.models.ladder import Generator
from hpcml.models.steps import LadderStep, block_means
from hpcml.plots import rain as plots
from hpcml.tasks.ladder.data.rungs import group
from hpcml.tasks.ladder.demo import HOURS, synthetic_rain
from hpcml.tasks.ladder.drawing import in_tiles
from hpcml.verify import invariance, spatial
from hpcml.verify.draws import FieldSums, ModelSums
from hpcml.verify.invariance import DaySums


def rain(seed, *shape):
    return np.random.default_rng(seed).gamma(0.3, 4, shape).round(1).astype("f4")


def randoms(count):
    return [np.random.default_rng(number) for number in range(count)]


def wild_generator(step, seed=0):
    torch.manual_seed(seed)
    generator = Generator(step.factor, step.conserves, 0.05, width=4)
    for layer in generator.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return generator.eval()


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(2, 9), st.sampled_from([1e-3, 1, 300]))
def test_any_weights_conserve_the_rain_and_leave_gaps(seed, factor, rows, scale):
    coarse, step = scale * rain(seed, 2, rows, 5), LadderStep.regular((rows, 5), factor, True)
    coarse[0, 0, :2] = np.nan
    fine = in_tiles(wild_generator(step, seed), step, coarse, randoms(2))
    assert np.nanmin(fine) >= 0
    np.testing.assert_allclose(fine.reshape(2, rows, factor, 5, factor).mean((2, 4)), coarse, rtol=1e-5)


@pytest.mark.parametrize(("ratio", "conserves"), [(4, True), (48 / 25, False)])
def test_tiles_give_the_whole_scene(ratio, conserves):
    coarse, step = rain(0, 1, 70, 61), LadderStep.regular((70, 61), ratio, conserves)
    coarse[:, 20:40, 10:14] = np.nan
    tiled, whole = (in_tiles(wild_generator(step), step, coarse, randoms(1), side) for side in (13, 100))
    np.testing.assert_allclose(tiled, whole, rtol=2e-3, atol=1e-4)


def test_bilinear_agrees_with_torch():
    coarse = rain(0, 3, 5, 7)
    expected = torch.nn.functional.interpolate(torch.from_numpy(coarse)[None], scale_factor=4, mode="bilinear")[0]
    np.testing.assert_allclose(LadderStep.regular((5, 7), 4, True).bilinear(coarse), expected, atol=1e-5)


def test_the_gaussian_process_is_ridge_regression():
    coarse, step = rain(0, 60, 3, 4), LadderStep.regular((3, 4), 1.5, False)
    fine = step.bilinear(coarse) + rain(1, 60, *step.fine_shape)
    arrays = cgp.fit(coarse, fine, step, np.arange(60) // 6, 0.05)
    x, new = coarse.reshape(60, -1), rain(2, 5, 3, 4)
    ridge = Ridge(0.05 * 60 * x.var(axis=0).sum()).fit(x, fine.reshape(60, -1))
    found = cgp.draw(arrays | {"residuals": 0 * arrays["residuals"]}, step, step, new, randoms(5))
    expected = ridge.predict(new.reshape(5, -1))
    expected = expected.clip(0) * (expected.sum(axis=1) / expected.clip(0).sum(axis=1))[:, None]
    np.testing.assert_allclose(found.reshape(5, -1), expected, atol=1e-4)


def test_the_gaussian_process_adds_no_rain_by_clipping_where_no_coarse_cell_holds_it():
    coarse, step = rain(0, 300, 3, 4), LadderStep.regular((3, 4), 2, False)
    fine = step.bilinear(coarse) * rain(1, 300, *step.fine_shape)
    arrays = cgp.fit(coarse, fine, step, np.arange(300) // 6, "search")
    coarse[0, 0, 0] = np.nan
    drawn = cgp.draw(arrays, step, step, coarse, randoms(300))
    assert np.isnan(drawn).sum() == 4
    assert np.nanmin(drawn) == 0
    assert np.nanmean(drawn) == pytest.approx(fine.mean(), rel=0.05)


def test_the_gaussian_process_covers_a_larger_scene_without_seams():
    fine, step = 5 + np.random.default_rng(0).normal(size=(400, 8, 8)).astype("f4"), LadderStep.regular((4, 4), 2, True)
    arrays = cgp.fit(block_means(fine, 2), fine, step, np.arange(400) // 10, "search")
    scene = np.random.default_rng(1).normal(5, 0.5, (600, 9, 7)).astype("f4")
    drawn = cgp.draw(arrays, step, LadderStep.regular((9, 7), 2, True), scene, randoms(600))
    np.testing.assert_allclose(block_means(drawn, 2), scene, rtol=1e-5)
    for axis in (1, 2):
        np.testing.assert_allclose(drawn.var(axis=0).mean(axis=axis - 1), 1, atol=0.17)


def test_scores_agree_with_the_scores_package_and_with_numpy():
    truth, draws, step = rain(0, 12, 8, 8), rain(1, 12, 4, 8, 8), LadderStep.regular((2, 2), 4, True)
    groups = np.arange(12) // 3
    model, true = ModelSums(groups, step.parents, True), FieldSums(groups, step.parents, True)
    for own in np.split(np.arange(12), [5]):
        model.add_against(own, draws[own], truth[own])
        true.add(own, truth[own, None])
    found = {name: values[0] for name, values in model.scores(true, model).items()}
    single = draws[np.arange(12), np.arange(12) % 4]

    def within_blocks(fields):
        return fields.reshape(-1, 2, 4, 2, 4).var(axis=(2, 4)).mean()

    def rough(fields):
        return sum(np.abs(np.diff(fields, 2, axis)).mean() for axis in (1, 2))

    crps = crps_for_ensemble(
        xr.DataArray(draws, dims=[*"tmyx"]), xr.DataArray(truth, dims=[*"tyx"]), "m", method="fair"
    )
    expected = {
        "crps": float(crps),
        "rmse": np.sqrt(((draws.mean(axis=1) - truth) ** 2).mean()),
        "variance_ratio": draws.var(axis=(0, 1)).sum() / truth.var(axis=0).sum(),
        "subgrid_variance_ratio": within_blocks(draws) / within_blocks(truth),
        "roughness": rough(single) / rough(truth),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    highest = [np.quantile(own, 0.999, method="inverted_cdf") for own in (single, truth)]
    assert found["p999_ratio"] == pytest.approx(highest[0] / highest[1], rel=0.02)


def test_the_fractions_skill_score_agrees_with_the_scores_package():
    forecast, truth = np.zeros((2, 30, 30), "f4")
    forecast[5:-5, 5:-5], truth[5:-5, 5:-5] = rain(0, 2, 20, 20)  # the two treat an edge differently
    errors, worst = spatial.fraction_sums(forecast, truth, 1.05, 5)
    expected = fss_2d_single_field(forecast, truth, event_threshold=1.05, window_size=(5, 5))
    assert 1 - errors / worst == pytest.approx(expected, rel=1e-5)


def test_a_wave_has_all_its_power_at_its_wavelength():
    wavelengths, power = spatial.power_spectrum(np.broadcast_to(3 + np.sin(np.arange(64) * np.pi / 4), (32, 64)))
    assert wavelengths[power > 1e-12].tolist() == [8]


def test_ranks_are_flat_for_a_calibrated_ensemble_with_ties_and_hollow_for_a_narrow_one():
    fields = rain(0, 50, 6, 40, 40).round()
    np.testing.assert_allclose((counts := spatial.rank_counts(fields[:, 1:], fields[:, 0])) / counts.sum(), 1 / 6, 0.03)
    narrow = spatial.rank_counts(1 + 0.01 * fields[:, 1:], fields[:, 0] + 0.3)
    assert narrow[[0, -1]].sum() > 0.99 * narrow.sum()


@pytest.mark.parametrize("cells", [20, 300])
def test_the_eigenspectrum_agrees_with_pca_and_its_band_with_theory(cells):
    samples = np.random.default_rng(0).normal(size=(200, cells)) * np.r_[20, np.ones(cells - 1)]
    variances, spread = spatial.eigenspectrum(samples, 15, 60)
    np.testing.assert_allclose(variances, PCA(15, svd_solver="full").fit(samples).explained_variance_)
    assert spread[0] == pytest.approx(variances[0] * np.sqrt((kurtosis(samples[:, 0]) + 2) / 200), rel=0.25)


@pytest.mark.parametrize(("shape", "rungs"), [((207, 315), 2), ((28, 28), 2), ((28, 28), 3)])
def test_no_label_of_the_rungs_is_cut_off(shape, rungs):
    row = {f"{km} km": rain(0, *shape) for km in range(rungs)}
    figure = plots.side_by_side(dict.fromkeys(["truth", "cgp", "gan", "bilinear"], row), "Rain")
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners())


@pytest.mark.parametrize(("panels", "grid"), [(3, (1, 3)), (6, (2, 3)), (10, (2, 5))])
def test_each_of_two_climates_has_a_row_of_curves(panels, grid):
    lines = {str(number): {"truth": plots.Curve(np.arange(3), np.ones(3))} for number in range(panels)}
    assert plots.curves(lines, "x", "y").axes[0].get_gridspec().get_geometry() == grid


def test_a_simulation_or_a_night_of_rain_stays_together_and_a_long_record_is_cut():
    hour, periods = 3600, {"train": np.arange(10), "test": np.arange(10, 40)}
    seconds = hour * np.r_[1, 20, 47, 49, 9 * 24 + np.arange(36), 12 * 24]
    groups, splits = group(seconds, seconds, periods)
    assert groups.tolist() == [0, 0, 1, 1, *[2] * 36, 3]
    assert splits.tolist() == ["train"] * 40 + ["test"]
    groups, splits = group(*[hour * np.arange(30 * 24)] * 2, periods)
    assert np.bincount(groups).sum() == 720 > 24 * 7 == np.bincount(groups).max()
    assert (splits == "train").sum() == 240
    begun = hour * 24 * np.arange(5, 15).repeat(36)  # simulations that overlap, from day to day
    splits = group(begun, begun + hour * np.tile(np.arange(1, 37), 10), periods)[1]
    assert splits.tolist() == ["train"] * 5 * 36 + [""] * 12 + ["test"] * (5 * 36 - 12)


@pytest.mark.parametrize(("hours", "sizes"), [(6, [28, 12, 16, 24]), (24, [7, 3, 4, 6]), (48, [1] * 10)])
def test_a_record_without_gaps_is_cut_into_weeks_at_any_step_up_to_a_day(hours, sizes):
    seconds = 3600 * np.arange(0, 20 * 24, hours)
    groups, _ = group(seconds, seconds, {"train": np.arange(10), "test": np.arange(10, 20)})
    assert [len(list(members)) for _, members in groupby(groups)] == sizes


def by_day(fields, days):
    fields = fields.reshape(days, -1, fields[0].size).astype(float)
    return DaySums(np.full(days, float(fields.shape[1])), (fields**2).sum(axis=(1, 2)), fields.sum(axis=1))


def test_the_paired_p_value_follows_the_papers_recipe():
    one, other = 1.1 * rain(0, 7, 5, 9), rain(1, 7, 5, 9)

    def statistic(keep):
        return np.log(one[keep].var(axis=(0, 1)).sum() / other[keep].var(axis=(0, 1)).sum())

    error = np.sqrt(6) * np.std([statistic(np.arange(7) != day) for day in range(7)])
    found = invariance.compare([by_day(one.reshape(35, 9), 7)], [by_day(other.reshape(35, 9), 7)], [])
    assert found.ratio == pytest.approx(np.exp(statistic(slice(None))), rel=1e-4)
    assert found.paired_p == pytest.approx(2 * t.sf(abs(np.log(found.ratio)) / error, 6), rel=1e-3)
    assert np.isnan(found.p)  # one member
    assert invariance.compare(*([by_day(scale * one.reshape(35, 9), 7)] for scale in (2, 1)), []).swap_p == 2 / 2**7


def rejections(trials, member_noise, day_noise, effect=1):
    """Toy models multiply their input by what their training days suggest, and by an error of their own."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        held_out = random.gamma(0.5, size=(13, 6, 20)) * random.lognormal(0, 0.5, (13, 1, 1))
        sides, training = [], []
        for factor in (effect, 1):
            coarse = random.gamma(0.5, size=(40, 6, 20))
            fine = factor * coarse * random.lognormal(0, day_noise, (40, 1, 1))
            training.append([by_day(own.reshape(240, 20), 40) for own in (fine, coarse)])
            others = [np.arange(40) % 5 != fold for fold in range(3)]
            gains = [fine[own].std() / coarse[own].std() * random.lognormal(0, member_noise) for own in others]
            drawn = (gain * held_out * random.lognormal(0, 0.1, held_out.shape) for gain in gains)
            sides.append([by_day(own.reshape(78, 20), 13) for own in drawn])
        test = invariance.compare(*sides, training)
        found.append([test.p < 0.05, test.paired_p < 0.05])
    return np.mean(found, axis=0)


def test_with_identical_climates_the_test_rejects_at_its_nominal_rate_where_days_alone_would_not():
    ours, papers = rejections(400, 0.05, 0.2)
    assert 0.025 < ours < 0.08
    assert papers > 0.3


def test_it_finds_a_break_of_the_papers_size():
    assert rejections(50, 0.02, 0.1, np.sqrt(0.75))[0] > 0.9


def test_fitted_gaussian_processes_of_identical_climates_are_rarely_told_apart():
    random, step, rejected = np.random.default_rng(0), LadderStep.regular((2, 2), 4, True), []
    groups = np.arange(20).repeat(HOURS)
    for _ in range(40):
        held_out, sides, training = block_means(synthetic_rain(random, 8, 8, 0.5), 4), [], []
        for fine in (synthetic_rain(random, 20, 8, 0.5) for _ in range(2)):
            coarse = block_means(fine, 4)
            fits = [cgp.fit(coarse[own], fine[own], step, groups[own], 1e-3) for own in groups % 5 != np.c_[:3]]
            sides.append([by_day(cgp.draw(own, step, step, held_out, [random] * len(held_out)), 8) for own in fits])
            training.append([by_day(fine, 20), by_day(coarse, 20)])
        rejected.append(invariance.compare(*sides, training).p < 0.05)
    assert np.mean(rejected) <= 0.1
