import numpy as np
from helpers import day_numbers
from hypothesis import given
from hypothesis import strategies as st

from hpcml.data import days
from hpcml.data.shards import blocks, moments
from hpcml.data.shards.sampler import Sampler


def test_a_winter_is_one_block():
    winters = days.in_months(day_numbers("1990-12-01", "1996-02-29"), [12, 1, 2], "standard")
    assert np.bincount(blocks.blocks(winters, "standard")).tolist() == [90, 91, 90, 90, 90, 91]


def test_few_seasons_are_cut_into_weeks_that_cross_no_gap():
    mays = days.in_months(day_numbers("2001-01-01", "2002-12-31"), [5], "standard")
    assert np.bincount(blocks.blocks(mays, "standard")).tolist() == [7, 7, 7, 7, 3] * 2


@given(samples=st.integers(1, 9000), batch=st.integers(50, 300), seed=st.integers(0, 99))
def test_each_epoch_uses_each_sample_once_and_any_step_can_be_asked_for(samples, batch, seed):
    rows = np.arange(samples) * 3
    sampler = Sampler(rows, batch, seed)
    batches = [sampler(step) for step in range(2 * samples // batch + 1)]
    stream = np.concatenate(batches)
    for epoch in (stream[:samples], stream[samples : 2 * samples]):
        np.testing.assert_array_equal(np.sort(epoch), rows)
    np.testing.assert_array_equal(Sampler(rows, batch, seed)(len(batches) - 1), batches[-1])
    if samples > 20:
        assert (stream[:samples] != stream[samples : 2 * samples]).any()


@given(cuts=st.sets(st.integers(1, 39), max_size=5))
def test_merged_moments_equal_those_of_the_whole(cuts):
    x = 1e5 + np.random.default_rng(0).normal(size=(40, 2, 3, 3)) * np.arange(40)[:, None, None, None]
    merged = moments.merge([moments.of(piece) for piece in np.split(x, sorted(cuts))])
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(merged[name], getattr(x, name)(axis=(0, 2, 3)), rtol=1e-10)


def test_batches_from_400_years_are_nearly_as_mixed_as_a_full_shuffle():
    sampler = Sampler(np.arange(146_000), 32, 0)
    batches = np.array([sampler(step) for step in range(1000)])
    years, months = batches // 365, batches % 365 // 31
    assert np.mean([len(set(batch)) for batch in years]) > 23  # 31 in a full shuffle
    assert np.mean([len(set(batch)) for batch in months]) > 10.5  # 11.3
    assert (np.abs(np.diff(batches.ravel())) < 10).mean() < 0.01
    assert abs(np.corrcoef(np.arange(1000), batches.mean(axis=1))[0, 1]) < 0.5
    assert batches.mean(axis=1).std() < 1.4 * 146_000 / np.sqrt(12 * 32)
