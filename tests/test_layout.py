"""What the layout promises: a new model is one file and its rows, and torch's internals can be left alone."""

import shutil
import sys

import grimp
import numpy as np
import pytest
import torch
from helpers import ROOT, command, provenance, sets, weights

import hpcml
from hpcml.tasks.fields import demo as fields
from hpcml.tasks.ladder import demo as ladder
from hpcml.training import fast

MODEL = """
import numpy as np
from torch import nn


def network(channels, outputs):
    return nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, outputs, 1))


def fit(x, y, dates):
    values, month = y[:], dates // 100 % 100
    return {"mean": np.array([values[month == m].mean(axis=0) for m in range(1, 13)]), "std": values.std(axis=0)}


def predict(arrays, x, dates):
    return arrays["mean"][dates // 100 % 100 - 1]


def draw(arrays, x, dates, randoms, draws):
    noise = np.array([random.standard_normal((draws, 1)) for random in randoms])
    return predict(arrays, x, dates)[:, None] + arrays["std"] * noise
"""
ROWS = """
_TINY = Row("hpcml.models.tiny:network", _GENERATOR | {"draws": 4}, samples=True, is_plain=True)
MODELS["fields"]["tiny"] = replace(_TINY, objective=f"{_FIELDS}:Crps")
MODELS["ladder"]["tiny"] = replace(_TINY, objective=f"{_LADDER}:Crps")
MODELS["fields"]["seasonal"] = Row("hpcml.models.tiny", {"draws": 4}, samples=True)
MODELS["ladder"]["absent"] = replace(MODELS["ladder"]["gan"], code="hpcml.models.absent:Generator")
"""
TRAIN = {"members": 1, "steps": 150, "lr": 0.01}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of hpcml with a further model, which commands then use."""
    copy = shutil.copytree(ROOT / "hpcml", tmp_path / "copy/hpcml")
    (copy / "models/tiny.py").write_text(MODEL)
    (copy / "models/table.py").write_text((copy / "models/table.py").read_text() + ROWS)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.chdir(tmp_path)


def scores_of(path, settings, status=0):
    command("train", path, "--out=run", *(f"--set={key}={value}" for key, value in settings.items()), status=status)
    command("evaluate", "run/experiment.toml", "--out=run", status=status)
    scores = hpcml.open_run("run").scores().query("split == 'test' and member == 'ensemble'")
    return scores.set_index(["model", "metric", "variable"]).value.sort_index()


def as_toml(settings):
    return {f"train.{key}": value for key, value in (TRAIN | settings).items()}


def test_one_file_and_its_rows_add_sampling_models_to_fields(package, tmp_path):
    path = fields.write(tmp_path, range(2001, 2004), (5, 7), (5, 7))
    split = {"split.train": ["2001", "2002"], "split.test": ["2003", "2003"], "target.variables": ["tmean", "pr"]}
    scores = scores_of(path, as_toml({"models": ["tiny", "seasonal"]}) | split)
    assert scores["tiny", "crps", "tmean"] < 0.9 * scores["tiny", "mae", "tmean"]
    # Rain follows from the predictors. Temperature follows mostly from the date, which only climatology knows.
    assert scores["tiny", "skill", "pr"] > 0.3
    assert scores["seasonal", "skill", "tmean"] == pytest.approx(0, abs=0.05)  # it has used its dates
    assert hpcml.open_run("run").predictions("seasonal").tmean_draws.std("draw").mean() > 1


def test_the_same_file_serves_the_ladder_and_a_row_without_its_code_fails(package, tmp_path):
    settings = as_toml({"models": ["tiny", "absent"], "width": 4})
    settings |= {"rungs": "[{km = 6}, {km = 3, files = 'synthetic_current.nc'}]", "climates": {}, "models": {}}
    settings |= {"split.train": ["2001-06", "2001-08"], "split.test": ["2001-09", "2001-09"]}
    scores = scores_of(ladder.write(tmp_path, 16), settings, status=1)
    assert scores["tiny", "crps"].item() < 0.9 * scores["bilinear", "crps"].item()
    assert "hpcml.models.absent" in hpcml.open_run("run").failures["absent/0/6to3"]


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("hpcml", cache_dir=None)
    imports = {(a, b) for a in graph.modules - {"hpcml"} for b in graph.find_modules_directly_imported_by(a)}
    assert len(imports) > 500
    assert not {(a, b) for a, b in imports if (b, a) in imports}


def test_the_switch_gives_stock_torch_and_the_same_member(small, tmp_path, monkeypatch):
    settings = sets({"train.models": ["cifar"], "train.members": 1, "train.steps": 5})
    command("train", small, "--out", tmp_path / "fast", *settings)
    monkeypatch.setenv(fast.SWITCH, "1")
    command("train", small, "--out", tmp_path / "stock", *settings)
    assert provenance(tmp_path / "stock", "cifar/0")["attempts"][0]["layers"] == "stock"
    assert fast.adam_class() is torch.optim.Adam
    for name, values in weights(tmp_path / "stock", "cifar/0").items():
        assert np.abs(weights(tmp_path / "fast", "cifar/0")[name] - values).mean() < 1e-5


@pytest.mark.parametrize("lack", ["compiler", "processor"])
def test_stock_layers_run_where_the_faster_ones_cannot(monkeypatch, lack):
    if lack == "processor":
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    else:
        for name in ("layers", "winograd", "winograd_kernel"):
            monkeypatch.delitem(sys.modules, f"hpcml.training.fast.{name}", raising=False)
            monkeypatch.delattr(fast, name, raising=False)
        monkeypatch.setitem(sys.modules, "numba", None)
    assert fast.layers_for(torch.device("cpu"), "fp32") is None
