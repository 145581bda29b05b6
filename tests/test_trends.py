import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from hpcml.data.predictors.adjustment import Adjustment, RunningClimate, monthly_sums
from hpcml.data.quantities.names import quantity
from hpcml.tasks.common import seasons
from hpcml.tasks.common.monthly import COLUMNS
from hpcml.verify import trends

YEARS = np.arange(1951, 2011)


def test_trend_and_change_agree_with_scipy():
    values = 0.02 * YEARS + np.random.default_rng(0).standard_normal(60)
    found, expected = trends.trend(YEARS, values), stats.linregress(YEARS, values)
    assert (found.slope, found.plain_p) == pytest.approx((100 * expected.slope, expected.pvalue))
    welch = stats.ttest_ind(values[40:], values[:30], equal_var=False).confidence_interval()
    assert trends.change(values[:30], values[40:])[1:] == pytest.approx(tuple(welch))


@pytest.mark.parametrize(("persistence", "most"), [(0, 0.06), (0.5, 0.09)])
def test_without_a_trend_about_one_trial_in_twenty_is_significant(persistence, most):
    noise = signal.lfilter([1], [1, -persistence], np.random.default_rng(0).standard_normal((3000, 80)))[:, 20:]
    assert 0.035 < np.mean([trends.trend(YEARS, values).p < 0.05 for values in noise]) < most


def test_no_line_goes_through_a_gap_of_decades():
    years = np.r_[1983:2003, 2081:2101]
    assert trends.trend(years, years * 1.0) is None
    assert [len(part) for part in trends.stretches(years)] == [20, 20]


def test_a_winter_is_one_season_and_half_a_winter_is_none():
    months = [200001, 200002, 200012, 200101, 200102, 200112]
    table = pd.DataFrame(
        [("m", "ensemble", "test", "pr", "mean", month, 30, n) for n, month in enumerate(months)], columns=COLUMNS
    )
    assert seasons.seasonal(table, [1, 2, 12])[["year", "value"]].values.tolist() == [[2000, 3]]
    assert seasons.within([("1999", "2002")], [1, 2, 12]).tolist() == [1999, 2000, 2001]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (("t@850",), ("ta850",), True),
        (("hus", 500), ("q@500",), True),
        (("msl",), ("PSL",), True),
        (("tcwv",), ("prw",), True),
        (("tcw",), ("prw",), False),
        (("u100",), ("ua@100",), False),
        (("z",), ("zg500",), False),
    ],
)
def test_names_of_one_quantity(one, other, same):
    assert (quantity(*one) == quantity(*other)) == same


def test_the_monthly_adjustment_removes_a_planted_bias_and_keeps_a_planted_trend():
    random, months = np.random.default_rng(0), np.repeat(np.arange(12), 30)
    cycle = np.cos(months / 2)[:, None, None, None]

    def weather():
        return np.concatenate(
            [280 + 8 * cycle + 2 * random.standard_normal((360, 1, 2, 2)), random.gamma(0.5, 4, (360, 1, 2, 2))], 1
        )

    def model(year):
        x = weather()
        x[:, :1] = 1.6 * (x[:, :1] - 280) + 284 + 0.04 * (year - 1965)
        x[:, 1] *= 1.5 * (1 + 0.003 * (year - 1965))
        return x

    observed, simulated = np.array([weather() for _ in range(30)]), {year: model(year) for year in range(1951, 2101)}
    adjust = Adjustment(
        "monthly",
        monthly_sums((months, x) for x in observed),
        np.add.outer(100 * np.arange(1951, 1981), np.arange(1, 13)).ravel(),
        RunningClimate(lambda year: monthly_sums([(months, simulated[year])]), list(simulated)),
        np.array([False, True]),
    )
    found = np.array([adjust(year, months, x) for year, x in simulated.items()])
    for month in (0, 6):
        np.testing.assert_allclose(*(x[:30, months == month].mean((0, 1)) for x in (found, observed)), rtol=1e-9)
        np.testing.assert_allclose(*(x[:30, months == month, 0].std((0, 1)) for x in (found, observed)), rtol=0.03)
    warming, wetting = (np.polyfit(list(simulated), found[:, :, number].mean((1, 2, 3)), 1)[0] for number in range(2))
    assert warming == pytest.approx(0.04, rel=0.01)
    assert wetting == pytest.approx(2 * 0.003, rel=0.1)
    assert found[:, :, 1].min() >= 0
