import numpy as np
import pytest
from metpy import calc
from metpy.units import units

from hpcml import InputError
from hpcml.data.predictors.indices import UNITS, Indices
from hpcml.data.quantities.units import conversion
from hpcml.data.shards.manifest import Channel
from hpcml.physics import convection

LEVELS = np.arange(1000, 99, -25.0)


@pytest.fixture(scope="module")
def soundings():
    """Levels x columns, from stable to very unstable."""
    random = np.random.default_rng(0)
    heights = 8 * np.log(1000 / LEVELS)[:, None]
    t = np.maximum(random.uniform(285, 305, 12) - random.uniform(5.5, 7.2, 12) * heights, 210)
    relative = random.uniform(0.5, 0.9, 12) * np.exp(-heights / 9)
    return t, convection.specific_humidity(LEVELS[:, None], t, relative)


def at(values, *levels):
    return [values[list(LEVELS).index(level)] for level in levels]


def test_indices_agree_with_metpy(soundings):
    t, q = soundings
    for column in range(t.shape[1]):
        p, own = LEVELS * units.hPa, (t[:, column] * units.K).to("degC")
        dew = calc.dewpoint_from_specific_humidity(p, q[:, column] * units("kg/kg"))
        ts, qs = at(t[:, column], 850, 700, 500), at(q[:, column], 850, 700)
        assert convection.dew_point(850, qs[0]) == pytest.approx(at(dew.m_as("K"), 850)[0], abs=0.02)
        assert convection.k_index(*ts, *qs) == pytest.approx(calc.k_index(p, own, dew).m, abs=0.05)
        assert convection.total_totals(ts[0], ts[2], qs[0]) == pytest.approx(
            calc.total_totals_index(p, own, dew).m, abs=0.05
        )
        theta = calc.equivalent_potential_temperature(p, own, dew).m
        assert convection.theta_e(850, ts[0], qs[0]) == pytest.approx(at(theta, 850)[0], abs=0.1)
        expected = calc.surface_based_cape_cin(p, own, dew)[0].m
        # MetPy has other formulas for the condensation level and saturation. With our coarser steps, a column of
        # 483 J/kg comes out 17 higher.
        assert convection.cape(LEVELS, t, q)[column] == pytest.approx(expected, rel=0.03, abs=20)
    assert convection.cape(LEVELS, t, q).max() > 2000


def test_shear_agrees_with_metpy_which_reading_units_leaves_working():
    assert conversion("Pa", "hPa") == (0.01, 0)
    u, v = np.random.default_rng(0).normal(0, 10, (2, len(LEVELS)))
    parts = calc.bulk_shear(LEVELS * units.hPa, u * units("m/s"), v * units("m/s"), depth=500 * units.hPa)
    assert convection.bulk_shear(u[0], v[0], *at(u, 500), *at(v, 500)) == pytest.approx(np.hypot(*parts).m)


def test_levels_below_the_ground_are_left_out(soundings):
    t, q = soundings
    np.testing.assert_allclose(
        convection.cape(LEVELS, t, q, np.full(12, 930.0)), convection.cape(LEVELS[3:], t[3:], q[3:])
    )


def test_inputs_are_found_under_any_name_and_in_any_units():
    values = {"ta850": 20.0, "t@700": 8.0, "ta@500": -10.0, "zg850": 1500.0, "zg700": 3000.0, "z@500": 5500 * 9.80665}
    values |= {"hur850": 72.9, "q@700": 6.29, "cape": 800.0, "uas": 1.0, "vas": 0.0, "u@500": 4.0, "v@500": 4.0}
    own = ["degC"] * 3 + ["m", "m", "m**2 s**-2", "%", "g/kg", "J kg**-1"] + ["m/s"] * 4
    indices = Indices(list(UNITS), [Channel(name=name, units=unit) for name, unit in zip(values, own, strict=True)])
    found = np.ravel(indices({name: np.array([value]) for name, value in values.items()}))
    # The dew points are 15 and 2 degrees.
    np.testing.assert_allclose(found, [5, 7.5, 7.2, 39, 55, 345.68, 800, 200], atol=0.1)


@pytest.mark.parametrize(
    ("index", "lack"), [("k_index", "'t@700'"), ("shear", "'u@500'"), ("wmaxshear", "'cape', or 't' and 'q'")]
)
def test_an_index_without_its_inputs_is_refused_by_name(index, lack):
    with pytest.raises(InputError, match=f"'{index}' needs {lack}"):
        Indices([index], [Channel(name="t@850", units="K")])
