"""The replacements for torch's layers on a CPU, against those layers."""

import copy
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from hpcml.models.resnet import resnet
from hpcml.models.small import WithinChannelNorm
from hpcml.training import devices
from hpcml.training.fast import layers, winograd


def assert_same_with_gradients(found, expected, inputs, tolerance):
    weights = torch.randn_like(expected)
    sides = [
        [own, *torch.autograd.grad((own * weights).sum(), wrt, materialize_grads=True)]
        for own, wrt in zip((found, expected), inputs, strict=True)
    ]
    for one, other in zip(*sides, strict=True):
        assert (one - other).norm() <= tolerance * other.norm()


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@given(
    kernel=st.sampled_from([3, 5]),
    size=st.tuples(st.integers(5, 23), st.integers(5, 23)),
    padding=st.tuples(st.integers(0, 4), st.integers(0, 4)),
    channels=st.one_of(st.tuples(st.integers(1, 70), st.integers(1, 70), st.just(1)), st.just((32, 96, 2))),
    depth=st.sampled_from([None, None, 1, 2, 5]),
    samples=st.integers(1, 5),
    count=st.integers(1, 3),
    frozen=st.sampled_from([None, 0, 1, 2]),
)
@settings(max_examples=150, deadline=None)
def test_winograd_is_a_convolution(kernel, size, padding, channels, depth, samples, count, frozen):
    torch.manual_seed(0)
    inputs, outputs, groups = channels
    if depth:
        layer = nn.Conv3d(inputs, outputs, kernel, padding=(kernel // 2, *padding), groups=groups)
    else:
        layer = nn.Conv2d(inputs, outputs, kernel, padding=padding, groups=groups)
    assert winograd.fits(layer)
    single = [torch.randn(samples, inputs, *[depth] * bool(depth), *size), layer.weight.detach(), layer.bias.detach()]
    double = [own.double() for own in single]
    learned = [[own.requires_grad_() for k, own in enumerate(side) if k != frozen] for side in (single, double)]
    expected = layer._conv_forward(*double)
    torch.full((2**20,), torch.nan)  # freed memory, of which the kernel must use none before it writes there
    with threads(count):
        assert_same_with_gradients(winograd.Convolve.apply(*single, winograd.shape_of(layer)), expected, learned, 5e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
def test_winograd_is_a_convolution_without_avx512_and_with_nowhere_to_cache():
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    line = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_winograd_is_a_convolution"]
    result = subprocess.run(line, env=os.environ | features | nowhere, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"groups": 4}, {"kernel_size": (3, 5)}],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(options):
    layer = nn.Conv2d(32, 32, **{"kernel_size": 3, "padding": 1} | options)
    layers.substitute(layer)
    assert type(layer) is nn.Conv2d


@pytest.mark.parametrize("x", [torch.zeros(16, 63, 32, 32), torch.zeros(16, 64, 32, 32).double()])
def test_an_input_that_does_not_fit_gets_the_error_of_torch(x):
    layer = nn.Conv2d(64, 64, 3)
    layers.substitute(layer)
    with pytest.raises(RuntimeError, match=r"expected|should be the same"):
        layer(x)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (nn.Conv2d(96, 96, 3, padding=1), [(16, 96, 32, 32)]),
        (nn.Conv2d(128, 64, 5, padding=2), [(4, 128, 26, 40)]),
        (nn.Conv3d(32, 16, 3, padding="same"), [(8, 32, 4, 26, 40)]),
        (nn.Linear(800, 500), [(32, 800)]),
        (nn.GRUCell(9, 16), [(500, 9)]),
        (nn.GRUCell(9, 16), [(500, 9), (500, 16)]),
    ],
)
def test_a_replacement_has_the_values_and_gradients_of_its_layer(layer, shapes):
    torch.manual_seed(0)
    fast, inputs = copy.deepcopy(layer), [torch.randn(shape, requires_grad=True) for shape in shapes]
    layers.substitute(fast)
    assert type(fast) is not type(layer)
    assert fast.state_dict().keys() == layer.state_dict().keys()
    learned = [[*inputs, *own.parameters()] for own in (fast, layer)]
    assert_same_with_gradients(fast(*inputs), layer(*inputs), learned, 2e-5)


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    layer, x = nn.Dropout(0.3), torch.ones(50, 9, 31, 33).contiguous(memory_format=torch.channels_last)
    layers.substitute(layer)
    torch.manual_seed(0)
    first, second = layer(x), layer(x)
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.09, abs=0.003)
    assert float(first.mean()) == pytest.approx(1, abs=0.004)
    torch.manual_seed(0)
    assert torch.equal(layer(x), first)
    assert torch.equal(layer.eval()(x), x)


def test_a_prediction_with_folded_batch_norms_is_the_plain_one():
    torch.manual_seed(0)
    plain, x = resnet(3), torch.randn(32, 3, 32, 32)
    plain(3 * x + 1)  # moves the running statistics
    devices.prepare_to_predict(folded := copy.deepcopy(plain), torch.device("cpu"))
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded(x), plain.eval()(x), rtol=1e-4, atol=1e-4)


def test_the_norm_within_a_channel_has_the_plain_ones_values_and_gradient():
    layers.substitute(ours := WithinChannelNorm())
    x = (300 * torch.randn(2, 3, 5, 4, dtype=torch.float64)).requires_grad_()
    torch.testing.assert_close(ours(x), WithinChannelNorm()(x))
    assert type(ours) is layers.ChannelNorm and torch.autograd.gradcheck(ours, x)
