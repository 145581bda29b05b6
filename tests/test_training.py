"""The loop, in this process."""

import copy
import gc
import io
import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from helpers import GPU
from torch import nn

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.sampler import Sampler
from hpcml.errors import InputError, MemberError
from hpcml.models.table import MODELS
from hpcml.tasks.events.objective import CrossEntropy
from hpcml.training import devices
from hpcml.training import samples as streaming
from hpcml.training.loop import Phase, Trainer, Update
from hpcml.training.replicas import Replicas
from hpcml.training.samples import Samples
from hpcml.training.supervised import SupervisedTraining

VARIABLES = ["cape", "cp", "tcw"]


def tiny_network(dropout=0.3):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(dropout), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(96, 2))


@pytest.fixture
def shards(finished):
    return Shards(finished.path / "shards/source")


@pytest.fixture
def make(shards):
    def training(network=None, precision="fp32", device="cpu", cache_bytes=2**30, **changed):
        settings = {**MODELS["events"]["lenet"].defaults, "steps": 40, "batch": 16, **changed}
        device = torch.device(device) if device == "cpu" else devices.open_device(0, 1)
        objective = CrossEntropy(network or tiny_network(), settings, 0)
        rows, held = np.split(shards.rows("train"), [200])
        # The network's own start stays, so that a textbook loop can begin from the same.
        start = copy.deepcopy(objective.network.state_dict())
        chosen = objective.adapt(shards, rows)
        objective.network.load_state_dict(start)
        devices.prepare(objective.network, device, precision, Replicas())
        samples = Samples(shards, VARIABLES, settings["input_scale"], device, cache_bytes)
        return SupervisedTraining(objective, samples, chosen, held, Replicas(), precision)

    return training


def trained(training):
    list(training.run())
    return training


def assert_identical(one, other):
    torch.testing.assert_close(one.network.state_dict(), other.network.state_dict(), rtol=0, atol=0)
    assert one.trainer.state.curve == other.trainer.state.curve


def test_the_loop_equals_a_textbook_one(make, shards):
    solver = {"lr": 0.01, "power": 3, "betas": (0.99, 0.999), "weight_decay": 0.01, "dense_decay": 250}
    ours = trained(make(tiny_network(0), optimiser="adam", steps=10, patience=0, input_scale=0.5, **solver))

    network = tiny_network(0)
    *others, dense, bias = network.parameters()
    groups = [{"params": [*others, bias]}, {"params": [dense], "weight_decay": 2.5}]
    optimiser = torch.optim.Adam(groups, 0.01, (0.99, 0.999), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, 10, power=3)
    for rows in map(Sampler(shards.rows("train")[:200], 16, 0), range(10)):
        optimiser.zero_grad()
        outputs = network(0.5 * torch.from_numpy(shards.read(rows, VARIABLES)))
        nn.functional.cross_entropy(outputs, torch.from_numpy(shards.y[rows]).long()).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(ours.network.state_dict(), network.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("stop", [1, 19, 40])
def test_resuming_is_bit_identical(make, device, precision, stop):
    interrupted, resumed, whole = (make(precision=precision, device=device, lr=0.03) for _ in range(3))
    list(itertools.islice(interrupted.run(), stop))
    torch.save(interrupted.trainer.state_dict(), checkpoint := io.BytesIO())
    checkpoint.seek(0)
    resumed.trainer.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    assert_identical(trained(resumed), trained(whole))


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_streaming_equals_resident_data(make, device):
    streamed, resident = make(device=device, cache_bytes=0), make(device=device)
    assert (streamed.samples.is_resident, resident.samples.is_resident) == (False, True)
    assert_identical(trained(streamed), trained(resident))


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_follows_full_precision(make, shards, device, precision):
    if device != "cpu" and precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU with bf16")
    mixed, full = (trained(make(tiny_network(0), p, d)) for p, d in ((precision, device), ("fp32", "cpu")))
    assert mixed.trainer.scaler.is_enabled() == (precision == "fp16")
    np.testing.assert_allclose(
        mixed.predict(shards.rows("test"))["mean"], full.predict(shards.rows("test"))["mean"], atol=0.05
    )


def test_an_overflow_in_fp16_skips_the_step_and_lowers_the_scale(make):
    training = make(precision="fp16")
    training.trainer.scaler = torch.GradScaler("cpu", init_scale=2.0**40)
    before = copy.deepcopy(list(training.network.parameters()))
    next(training.run())
    torch.testing.assert_close(list(training.network.parameters()), before, rtol=0, atol=0)
    assert training.trainer.scaler.get_scale() == 2.0**39


def test_precision_follows_the_card():
    assert [devices.precision_for("auto", card) for card in (None, (7, 0), (8, 0))] == ["fp32", "fp16", "bf16"]
    with pytest.raises(InputError, match="no bf16"):
        devices.precision_for("bf16", (7, 0))


def test_a_torch_without_kernels_for_the_card_is_refused():
    devices.check_kernels((7, 0), ["sm_70", "sm_80"])
    devices.check_kernels((8, 9), ["sm_86"])
    devices.check_kernels((12, 0), ["sm_90a", "compute_90"])
    with pytest.raises(InputError, match="For a V100"):
        devices.check_kernels((7, 0), ["sm_60", "sm_75", "sm_120", "compute_120"])


def test_early_stopping_keeps_the_best_weights(make, shards):
    training = trained(make(tiny_network(0), steps=600, lr=0.03, patience=3))
    state = training.trainer.state
    best = min(state.curve, key=lambda point: point["validation"])
    assert state.step < 600
    assert state.curve[-4] == best
    held = shards.rows("train")[200:]
    p = training.predict(held)["mean"]
    assert -np.log(np.where(shards.y[held] == 1, p, 1 - p)).mean() == pytest.approx(best["validation"], rel=1e-4)


def test_an_oversampled_network_gives_the_true_frequency(make, shards):
    rows = shards.rows("train")[:200]
    bias_only = nn.Sequential(nn.Dropout(1.0), nn.Flatten(), nn.Linear(90, 2))
    training = trained(make(bias_only, oversample=True, steps=300, lr=0.03, patience=0, weight_decay=0))
    assert shards.y[training.sampler.rows].mean() == 0.5
    assert set(training.sampler.rows) == set(rows)
    assert bias_only[2].bias.softmax(0)[1].item() == pytest.approx(shards.y[rows].mean(), abs=0.02)


def test_divergence_is_noticed(make):
    with pytest.raises(MemberError, match="diverged"):
        trained(make(lr=1e30))


def test_phases_run_in_order_with_each_of_their_updates():
    network = nn.ParameterList([torch.zeros(()), torch.zeros(())])
    first, second = (Update(lambda x, y, p=p: -p * x, torch.optim.SGD([p]), lambda done: 1 - done) for p in network)
    trainer = Trainer(network, [Phase(2, [first], 1), Phase(4, [first, second], 2)], Replicas(), "fp32", 0)
    list(trainer.run(lambda _: itertools.repeat((torch.ones(()), None))))
    assert [p.item() for p in network] == [1.5 + 2.5, 2.5]
    assert [point["step"] for point in trainer.state.curve] == [1, 2, 4, 6]


@pytest.mark.parametrize("stop", [3, 22])
def test_streamed_training_resumes_within_a_read_as_if_resident(make, shards, monkeypatch, stop):
    monkeypatch.setattr(streaming, "BYTES_A_READ", 5 * 16 * shards.sample_bytes)
    interrupted, resumed = (make(cache_bytes=0, input_scale=0.3) for _ in range(2))
    list(itertools.islice(interrupted.run(), stop))
    resumed.trainer.load_state_dict(copy.deepcopy(interrupted.trainer.state_dict()))
    assert_identical(trained(resumed), trained(make(input_scale=0.3)))


def test_the_optimiser_does_not_load_torchs_compiler():
    script = """
import sys, torch
from hpcml.training.supervised import optimiser_for
settings = {"optimiser": "muon", "lr": 0.1, "betas": (0.9, 0.99), "weight_decay": 0}
optimiser = optimiser_for(layer := torch.nn.Conv2d(9, 9, 1), settings, True)
optimiser.zero_grad()
layer(torch.ones(9, 1, 1)).sum().backward()
optimiser.step()
optimiser.load_state_dict(optimiser.state_dict())
print(len(optimiser.state_dict()["state"]), "torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"


def test_a_finished_member_is_freed_at_once(make):
    gc.disable()
    try:
        network = weakref.ref(trained(make(steps=4)).network)
        assert network() is None
    finally:
        gc.enable()
