"""Users' own networks and losses."""

import shutil
import sys

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT, command, provenance, sets, weights

import hpcml
from hpcml import Experiment, InputError
from hpcml.tasks.fields import demo as fields
from hpcml.tasks.ladder import demo as ladder
from hpcml.tasks.storms import demo as storms

CODE = """
from pathlib import Path

import torch
from torch import nn

Path(__file__).with_suffix(".ran").touch()


class Flat(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.last = nn.Conv2d(channels, 4, 3), nn.LazyLinear(1)
        self.register_buffer("unsaved", torch.randn(4, 1, 1), persistent=False)

    def forward(self, x):
        return self.last((self.first(x) + self.unsaved).relu().view(len(x), -1))


def maps(channels, outputs):
    return nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, outputs, 1))


def pinball(prediction, truth):
    return (truth - prediction) * (0.9 - (truth < prediction).float())


def mean(prediction, truth):
    return (prediction - truth).abs().mean()
"""


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("_own_")]:
        del sys.modules[name]


@pytest.fixture
def code(tmp_path):
    forget_modules()
    (tmp_path / "my nets.py").write_text(CODE)
    return tmp_path / "my nets.py"


def forget_code(code):
    forget_modules()
    code.with_suffix(".ran").unlink()


def test_a_classifier_is_scored_and_predicts_only_with_its_own_file(small, code, tmp_path):
    settings = {"train.models": ["nls-eof", f"{code}:Flat"], "train.members": 2, "train.steps": 120, "train.lr": 3e-3}
    experiment = Experiment.load(small, settings)
    run = hpcml.run(experiment, tmp_path / "run")
    assert run.ranking().auc["Flat"] > 0.7
    assert "blend" in run.ranking().index

    forget_code(code)
    run = hpcml.open_run(shutil.move(run.path, tmp_path / "moved"))
    assert run.status().is_finished
    (tmp_path / "other.py").write_text(CODE + "# edited")
    for given in ((), tmp_path / "other.py"):
        with pytest.raises(InputError, match=r"--code my nets\.py"):
            run.predict(experiment.predictors.files, "Flat", code=given)
    assert not list(tmp_path.glob("*.ran"))
    expected = run.predictions("Flat").probability
    found = run.predict(experiment.predictors.files, "Flat", code=shutil.copy(code, tmp_path / "copy.py"))
    np.testing.assert_allclose(found.probability.sel(time=expected.time), expected, atol=1e-5)

    code.write_text(CODE + "# edited")
    with pytest.raises(InputError, match="members of Flat: the base contents changed"):
        hpcml.run(experiment, run.path)


def test_a_quantile_loss_gives_its_quantile_and_a_mean_is_refused(code, tmp_path):
    path = fields.write(tmp_path, range(2001, 2003), (5, 7), (9, 13))
    tables = {name: {"base": "my nets.py:maps", "loss": f"my nets.py:{name}"} for name in ("pinball", "mean")}
    settings = {"split": {"train": ["2001", "2001"], "test": ["2002", "2002"]}, "models": tables}
    settings |= {"train": {"models": list(tables), "members": 1, "steps": 200, "lr": 0.02}, "target.variables": "tmean"}
    with pytest.warns(UserWarning, match="mean/0"):
        run = hpcml.run(Experiment.load(path, settings), tmp_path / "run", stages=["train", "evaluate"])
    assert "a loss for each value" in run.failures["mean/0"]
    excess = (run.predictions("pinball").tmean - xr.load_dataset(tmp_path / "synthetic_observations.nc").tmean).values
    assert np.mean(excess[~np.isnan(excess)] > 0) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("task", ["storms", "ladder"])
def test_the_other_tasks_take_a_network_from_a_module(code, tmp_path, monkeypatch, task):
    shutil.copy(code, tmp_path / f"own_{task}.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    settings = {"train": {"models": [f"own_{task}:maps"], "members": 1, "steps": 60}, "models": {}}
    if task == "storms":
        path = storms.write(tmp_path, range(2001, 2003), (4, 5))
        settings |= {"split": {"train": ["2001", "2001"], "test": ["2002", "2002"]}, "train.lr": 0.02}
    else:
        path = ladder.write(tmp_path, 16)
        settings |= {"climates": {}, "rungs": [{"km": 6}, {"km": 3, "files": "synthetic_current.nc"}], "train.width": 4}
        settings |= {"split": {"train": ["2001-06", "2001-08"], "test": ["2001-09", "2001-09"]}}
    run = hpcml.run(Experiment.load(path, settings), tmp_path / "run", stages=["train", "evaluate"])
    assert run.ranking().iloc[0].name in ("maps", ("all", "maps"))


@pytest.mark.parametrize(("name", "cause"), [("absent.py:f", "no file or module"), ("{}:absent", "has no function")])
def test_missing_code_is_refused_before_any_work(small, code, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        hpcml.run(Experiment.load(small, {"train.models": name.format(code)}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.needs("slurm", "horovod")
def test_it_trains_on_two_ranks_through_slurm(small, code, tmp_path, slurm):
    settings = {"train.models": [f"{code}:Flat"], "train.members": 1, "train.steps": 5}
    hpcml.run(Experiment.load(small, settings), tmp_path / "one", stages=["train"])
    profile = ["--profile", ROOT / "slurm/local.toml", "--wait"]
    command("submit", small, "--out", tmp_path / "two", *sets(settings | {"train.ranks": 2}), *profile)
    assert provenance(tmp_path / "two", "Flat/0")["attempts"][-1]["ranks"] == 2
    one, two = (weights(tmp_path / name, "Flat/0") for name in ("one", "two"))
    for name in one:
        np.testing.assert_allclose(one[name], two[name], atol=1e-4)
