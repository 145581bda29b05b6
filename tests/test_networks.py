"""Every task's networks in the loop: on a GPU, on two ranks, and resumed."""

import io
import itertools
import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
import torch
import xarray as xr
from helpers import GPU, HPCML, assert_same_arrays, command, provenance, sets, wait_for, weights

import hpcml
from hpcml.data.shards.reader import Shards
from hpcml.models.table import MODELS
from hpcml.tasks.fields import demo
from hpcml.tasks.ladder import demo as ladder
from hpcml.tasks.ladder.data.shards import StepShards
from hpcml.tasks.storms import demo as storms
from hpcml.training import devices, gpu_sharing
from hpcml.training.fast import layers, winograd
from hpcml.training.objective import objective_for
from hpcml.training.replicas import Replicas
from hpcml.training.samples import Samples
from hpcml.training.supervised import SupervisedTraining

MPIRUN = ["mpirun", "-n", "2"]
NETWORKS = [(task, name) for task, rows in MODELS.items() for name, row in rows.items() if row.is_network]
TEMPERATURES = {"target.variables": ["tmin", "tmean", "tmax"], "target.ordered": True}
CASES = [
    *((task, name, {}) for task, name in NETWORKS),
    ("fields", "deepesd", {"train.loss": "bernoulli-gamma"}),
    ("fields", "vnet", {"target.regrid": True}),
    ("fields", "unet", TEMPERATURES | {"train.head": "multiplicative"}),
    ("fields", "cgan", TEMPERATURES | {"train.head": "single"}),
]


@pytest.fixture(scope="module")
def files(small, tmp_path_factory):
    """An experiment file for each task. The rain has gaps that differ widely from day to day."""
    path = demo.write(tmp_path_factory.mktemp("fields"), range(2001, 2002), (5, 7), (9, 13))
    observed, random = xr.load_dataset(path.parent / "synthetic_observations.nc"), np.random.default_rng(0)
    observed.where(random.random(observed.pr.shape) < random.random((365, 1, 1))).to_netcdf(path.parent / "gaps.nc")
    settings = {"target.files": "gaps.nc", "split.train": ["2001-01", "2001-04"], "split.test": ["2001-05", "2001-05"]}
    path.write_text(hpcml.Experiment.load(path, settings | {"train.models": ["linear"]}).to_toml())
    of_storms = storms.write(path.parent / "storms", range(2001, 2003), (4, 5))
    settings = {"split.train": ["2001", "2001"], "split.test": ["2002-05", "2002-05"], "predictors.history": 3}
    of_storms.write_text(hpcml.Experiment.load(of_storms, settings).to_toml())
    of_ladder = ladder.write(path.parent / "ladder", 32)
    return {"ladder": of_ladder, "events": small, "fields": path, "storms": of_storms}


@pytest.fixture
def make(files, tmp_path):
    def training(task, name, settings, device, precision, steps=12):
        experiment = hpcml.Experiment.load(files[task], settings | {"train.models": [name], "models": {}})
        (model,) = experiment.trained_models
        model = replace(model, settings=model.settings | {"steps": steps, "batch": 8})
        shards = Shards(hpcml.run(experiment, tmp_path, stages=["preprocess"]).path / "shards" / model.row.resolution)
        shards = StepShards(shards.folder, part, None) if (part := experiment.parts[0]) else shards
        device = devices.open_device(None if device == "cpu" else 0, 1)
        torch.manual_seed(0)
        objective = objective_for(model, shards, 0)
        rows, held = np.split(shards.rows("train")[:48], [40])
        chosen = objective.adapt(shards, rows)
        devices.prepare(objective.network, device, precision, Replicas())
        samples = Samples(shards, model.variables, 1.0, device, 2**30)
        return SupervisedTraining(objective, samples, chosen, held, Replicas(), precision)

    return training


@pytest.mark.parametrize(("task", "name"), [pair for pair in NETWORKS if pair[0] != "events"])
def test_faster_layers_keep_a_networks_loss_and_gradients(make, monkeypatch, task, name):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)  # at any size
    fast = make(task, name, {}, "cpu", "fp32")
    monkeypatch.setenv("HPCML_STOCK_TORCH", "1")
    plain, (x, y, _), found = make(task, name, {}, "cpu", "fp32"), next(fast.batches_from(0)), []
    assert any(isinstance(layer, layers.Conv2d | layers.Conv3d) for layer in fast.network.modules())
    for training in (fast, plain):
        training.network.eval()  # dropout draws other masks
        torch.manual_seed(0)
        (loss := training.objective.training_loss(x, y).sum()).backward()
        found.append([loss.detach(), *(own.grad for own in training.network.parameters() if own.grad is not None)])
    noise = 1e-5 * max(own.norm() for own in found[1][1:])  # all that a bias gets which cancels out
    for one, other in zip(*found, strict=True):
        assert (one - other).norm() <= 1e-2 * other.norm() + noise  # a ReLU near zero may flip


def assert_end_alike(*trainings):
    for training in trainings:
        list(training.run())
    torch.testing.assert_close(*(training.network.state_dict() for training in trainings), rtol=0, atol=0)
    assert trainings[0].trainer.state.curve == trainings[1].trainer.state.curve


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "auto"])
@pytest.mark.parametrize(("task", "name", "settings"), CASES)
def test_a_graph_replays_the_plain_step_bit_for_bit(make, task, name, settings, precision):
    precision = devices.precision_for(precision, torch.cuda.get_device_capability())
    replayed, plain = (make(task, name, settings, "cuda", precision) for _ in range(2))
    assert replayed.trainer.uses_graphs
    plain.trainer.uses_graphs = False
    assert_end_alike(replayed, plain)
    on_gpu = replayed.predict(replayed.validation_rows)
    on_cpu = make(task, name, settings, "cpu", "fp32")
    on_cpu.network.load_state_dict(replayed.network.state_dict())
    np.testing.assert_allclose(on_gpu["mean"], on_cpu.predict(replayed.validation_rows)["mean"], atol=0.01)


@pytest.mark.gpu
def test_members_that_share_a_card_end_as_they_would_alone(make):
    def train(name, results):
        training = make("fields", name, {"train.dropout": 0.3}, "cuda", "fp16", steps=200)
        list(training.run())
        results.append((name, training.network.state_dict()))

    names, alone, together = ["unet", "cgan", "allconv", "deepesd"], [], []
    for name in names:
        train(name, alone)
    gpu_sharing.side_by_side([partial(train, name, together) for name in names * 2])
    assert len(together) == 8
    for name, found in together:
        torch.testing.assert_close(found, dict(alone)[name], rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(("gan", "stop"), [(("fields", "cgan"), 4), (("fields", "cgan"), 6), (("ladder", "gan"), 10)])
def test_a_gan_resumes_exactly_in_either_phase(make, device, gan, stop):
    interrupted, resumed, whole = (make(*gan, {}, device, "fp32") for _ in range(3))
    list(itertools.islice(interrupted.run(), stop))
    torch.save(interrupted.trainer.state_dict(), checkpoint := io.BytesIO())
    checkpoint.seek(0)
    resumed.trainer.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    assert_end_alike(resumed, whole)


@pytest.mark.gpu
@pytest.mark.parametrize(("task", "name"), [("events", "cifar"), ("fields", "unet"), ("storms", "autoencoder")])
def test_a_pool_on_a_gpu_stops_at_a_signal_and_ends_as_if_undisturbed(files, tmp_path, task, name):
    settings = {"train.models": [name], "train.members": 6}
    arguments = [str(files[task]), f"--set=models={{{name}={{steps=1200, patience=0}}}}"]
    arguments += [*sets(settings | {"train.checkpoint_seconds": 0.5}), "--out"]
    command("train", *arguments, tmp_path / "whole")
    process = subprocess.Popen([*HPCML, "train", *arguments, tmp_path / "cut"], stdin=subprocess.DEVNULL)
    wait_for(lambda: any(tmp_path.glob("cut/members/*/*/checkpoint.pt")))
    process.terminate()
    assert process.wait(60) == 3
    command("train", *arguments, tmp_path / "cut")
    attempts = [provenance(tmp_path / "cut", f"{name}/{number}")["attempts"] for number in range(6)]
    assert any(len(own) > 1 for own in attempts)
    assert "gpu" in attempts[0][-1]
    for number in range(6):
        assert_same_arrays(*(weights(tmp_path / run, f"{name}/{number}") for run in ("cut", "whole")))

    run = hpcml.run(tmp_path / "cut/experiment.toml", tmp_path / "cut", stages=["evaluate"])
    expected = next(iter(run.predictions(name).values()))
    found = run.predict(run.experiment.predictors.files, name)[expected.name].sel(time=expected.time)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_gaps_change_neither_the_loss_nor_the_gradient_of_other_points(make):
    training = make("fields", "deepesd", {}, "cpu", "fp32")
    ((x, y),) = training.samples.batches([np.arange(8)])
    network, known = training.network.eval(), ~y.isnan()
    found = training.objective.training_loss(x, y).sum()
    values = network(x)
    expected = (torch.where(y > 0, values, values.relu())[known] - y[known]).square().sum() / network.scale.item() ** 2
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(network.parameters())) for loss in (found, expected)))


@pytest.mark.needs("horovod")
def test_with_uneven_gaps_two_ranks_agree_with_one(files, tmp_path):
    settings = {"train.models": ["deepesd", "unet"], "train.members": 1, "train.steps": 5, "train.batch": 9}
    settings |= {"train.dropout": 0.0, "train.patience": 0}
    hpcml.run(hpcml.Experiment.load(files["fields"], settings), tmp_path / "one", stages=["train"])
    command("train", files["fields"], "--out", tmp_path / "two", *sets(settings), launcher=MPIRUN)
    for member in ("deepesd/0", "unet/0"):
        one, two = (np.concatenate([a.ravel() for a in weights(tmp_path / n, member).values()]) for n in ("one", "two"))
        assert np.linalg.norm(one - two) < 1e-5 * np.linalg.norm(one)


@pytest.mark.needs("horovod")
def test_unet_vnet_and_cgan_resume_exactly_on_two_horovod_ranks(files, tmp_path):
    settings = {"train.models": ["vnet", "cgan", "unet"], "train.members": 1, "train.checkpoint_seconds": 0}
    arguments = ["train", str(files["fields"]), *sets(settings | {"train.steps": 16, "train.batch": 4}), "--out"]
    command(*arguments, tmp_path / "whole", launcher=MPIRUN)
    for name in settings["train.models"]:
        process = subprocess.Popen([*MPIRUN, *HPCML, *arguments, tmp_path / "cut"], stdin=subprocess.DEVNULL)
        wait_for((tmp_path / f"cut/members/{name}/0/checkpoint.pt").exists)
        for rank in psutil.Process(process.pid).children():
            rank.kill()
        assert process.wait(60) != 0
    command(*arguments, tmp_path / "cut", launcher=MPIRUN)
    for member in (f"{name}/0" for name in settings["train.models"]):
        resumed = provenance(tmp_path / "cut", member)["attempts"][-1]
        assert (resumed["backend"], resumed["ranks"], resumed["from_step"] > 0) == ("horovod", 2, True)
        assert_same_arrays(weights(tmp_path / "cut", member), weights(tmp_path / "whole", member))
