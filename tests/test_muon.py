"""Muon against an SVD and torch's own, and the length of the default training."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hpcml import Experiment
from hpcml.training import devices, muon
from hpcml.training.supervised import optimiser_for, rate_at

SETTINGS = {"optimiser": "muon", "lr": 0.003, "betas": (0.9, 0.999), "weight_decay": 2.0, "power": 1.0}


@given(st.integers(8, 64), st.integers(2, 9), st.floats(-8, 8))
def test_whitening_keeps_the_singular_vectors_and_evens_the_values(rows, times, exponent):
    torch.manual_seed(rows)
    matrix = 10**exponent * torch.randn(rows, times * rows)
    left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = left.T @ (muon.whitening((matrix @ matrix.T)[None])[0] @ matrix).double() @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert values.diag().min() > 0.65 and values.diag().max() < 1.21


def test_a_gradient_of_zero_or_of_one_direction_stays_bounded():
    for matrix in (torch.zeros(20, 50), torch.randn(20, 1) @ torch.randn(1, 50)):
        assert torch.linalg.matrix_norm(muon.whitening((matrix @ matrix.T)[None])[0] @ matrix, 2) < 1.21


@pytest.mark.parametrize("shape", [(20, 10, 3), (50, 3, 3), (64, 16, 1)])
def test_steps_agree_with_torchs_muon_and_adamw(shape):
    torch.manual_seed(0)
    layer = devices.place(nn.Conv2d(shape[1], shape[0], shape[2]), torch.device("cpu"))
    start, ours = layer.weight.detach().flatten(1).clone(), optimiser_for(layer, SETTINGS, False)
    matrix, bias = start.clone().requires_grad_(), layer.bias.detach().clone().requires_grad_()
    theirs = torch.optim.Muon([matrix], 0.03, 0.2, 0.9), torch.optim.AdamW([bias], 0.003, weight_decay=2)
    for _ in range(5):
        layer.weight.grad, layer.bias.grad = torch.randn_like(layer.weight), torch.randn_like(bias)
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimiser in (ours, *theirs):
            optimiser.step()
    assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # torch's iterates in bf16
    torch.testing.assert_close(layer.bias, bias)


def test_a_wide_layer_moves_in_strips_and_an_output_layer_by_adam():
    network = nn.Sequential(nn.Conv2d(50, 100, 3), nn.Conv2d(100, 2, 1), nn.Flatten(), nn.Linear(20, 20))
    before, optimiser = copy.deepcopy(network), optimiser_for(network, SETTINGS | {"weight_decay": 0}, True)
    for parameter in network.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimiser.step()
    values = torch.linalg.svdvals((network[0].weight - before[0].weight).view(2, 50, -1)) / 0.03
    assert values.min() > 0.65 and values.max() < 1.21
    for number in (1, 3):
        assert (network[number].weight - before[number].weight).abs().median().item() == pytest.approx(0.003, 0.01)


def test_loss_scaling_changes_no_step_and_an_overflow_leaves_no_trace():
    torch.manual_seed(0)
    layers, x = [layer := nn.Conv2d(9, 12, 1), copy.deepcopy(layer)], torch.randn(3, 30, 9, 1, 1)
    plain, scaled = (optimiser_for(each, SETTINGS, True) for each in layers)
    scaler = torch.GradScaler("cpu")
    for batch in (x[0], x[1] * torch.inf, x[2]):
        scaled.zero_grad()
        scaler.scale(layers[1](batch).square().sum()).backward()
        scaler.step(scaled)
        scaler.update()
        if batch.isfinite().all():
            plain.zero_grad()
            layers[0](batch).square().sum().backward()
            plain.step()
    torch.testing.assert_close(layers[1].state_dict(), layers[0].state_dict(), atol=1e-5, rtol=0)


def test_the_rate_rises_for_a_tenth_of_the_steps_and_then_falls():
    rates = [rate_at(SETTINGS, 100, step / 100) / 0.003 for step in (0, 9, 50)]
    assert rates == pytest.approx([0.1, 0.91, 0.5])
    assert rate_at(SETTINGS | {"optimiser": "adam"}, 100, 0) == 0.003


def test_the_length_follows_the_data_and_the_other_solvers_keep_adam(small):
    def lenet(**train):
        return Experiment.load(small, {"models": {}, "train": {"models": ["lenet"], **train}}).trained_models[0]

    assert [lenet().steps(samples) for samples in (20, 250, 1000, 4000, 10**6)] == [60, 75, 150, 300, 300]
    assert lenet(steps=7).steps(4000) == 7
    found = [
        [lenet(solver=s).settings[key] for key in ("optimiser", "steps", "lr", "weight_decay")]
        for s in ("adam", "paper")
    ]
    assert found == [["adam", 500, 3e-4, 1e-3], ["adam", 1000, 1e-3, 1e-3]]
