"""New files must have something in common with the training climate."""

import numpy as np
import pytest
import xarray as xr
from helpers import fields

import hpcml
from hpcml import Experiment, InputError

# As in the tropics, where the weather hardly varies.
CLIMATE = {"t2m": ("K", 299, 2), "z": ("m", 5850, 40), "pr": ("mm/day", 0, 10), "x": ("g/kg", 5, 5)}


def weather(start="2001-01-01", **changes):
    data = xr.Dataset()
    for name, (units, least, spread) in CLIMATE.items():
        values = fields(start, 730, "D", name, units=units)[name]
        data[name] = values.copy(data=changes.get(name, np.positive)(least + spread * values.values))
    return data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tropics")
    weather().to_netcdf(folder / "synthetic.nc")
    settings = {
        "task": "fields",
        "predictors": {"files": "synthetic.nc", "variables": list(CLIMATE)},
        "target": {"files": "synthetic.nc", "variables": "t2m"},
        "split": {"train": [2001, 2001], "test": [2002, 2002]},
        "train": {"models": "linear", "members": 1, "workers": 1},
    }
    return hpcml.run(Experiment.from_dict(settings, folder), folder / "run")


def test_a_strong_warming_passes_in_any_spelling(run):
    hot = weather("2091-01-01", t2m=lambda t: t + 12, z=lambda z: z + 300, pr=lambda pr: pr / 4, x=lambda x: 2.2 * x)
    spelt = hot.assign(t2m=(hot.t2m - 273.15).assign_attrs(units="degrees C"))
    found = run.predict(spelt, adjust="none")
    assert "t2m 100.00%" in found.comment
    np.testing.assert_allclose(found.t2m, run.predict(hot, adjust="none").t2m, atol=1e-3)


@pytest.mark.parametrize("adjust", ["none", "monthly"])
@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("z", lambda z: z * 9.81, "geopotential and its height"),
        ("z", lambda z: z / 2, "another level"),
        ("x", lambda x: x / 1000, "kg and g"),
        ("pr", lambda pr: pr / 86400, "a second and the other for a day"),
        ("pr", lambda pr: pr * 24, "an hour and the other for a day"),
        ("t2m", lambda t: t - 40, "another level"),
    ],
)
def test_a_future_in_other_units_is_refused_with_its_likely_cause(run, name, change, cause, adjust):
    data = xr.concat([weather(), weather("2091-01-01", **{name: change})], "time")
    with pytest.raises(InputError, match=f"in 2091, '{name}' lies wholly outside the training climate.*{cause}"):
        run.predict(data, adjust=adjust)
