"""Batch norm and the ReLU after it, in two passes over memory each way, in float32 on one thread of a CPU.

The kernel sees a channels-last tensor as rows of several cells, so that its loops are long however few the channels.
"""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hpcml.training.fast import compiling

_ROW = 256  # values, at least
_MOMENTS, _NORMALISE, _SUMS, _PROPAGATE = range(4)


def _pass(kind: int, size: int, width: int, x: Any, gradient: Any, out: Any, table: Any, sums: Any) -> None:
    mean, gain, bias, slope, offset, zero = 0, width, 2 * width, 3 * width, 4 * width, np.float32(0)  # rows of `table`
    for start in range(0, size, width):
        count = min(width, size - start)
        if kind == _MOMENTS:
            for i in range(count):
                value = np.float64(x[start + i])
                sums[i] += value
                sums[width + i] += value * value
        elif kind == _NORMALISE:
            for i in range(count):
                result = (x[start + i] - table[mean + i]) * table[gain + i] + table[bias + i]
                out[start + i] = zero if result < zero else result  # which keeps a NaN
        elif kind == _SUMS:
            for i in range(count):
                centred, incoming = x[start + i] - table[mean + i], gradient[start + i]
                passed = incoming if centred * table[gain + i] + table[bias + i] > zero else zero
                sums[i] += passed
                sums[width + i] += passed * centred
        else:
            for i in range(count):
                centred, incoming = x[start + i] - table[mean + i], gradient[start + i]
                passed = incoming if centred * table[gain + i] + table[bias + i] > zero else zero
                out[start + i] = passed * table[gain + i] + centred * table[slope + i] + table[offset + i]


@functools.cache
def _kernel() -> Any:
    floats, doubles = numba.types.CPointer(numba.float32), numba.types.CPointer(numba.float64)
    compiled = compiling.cached(numba.cfunc, numba.void(*[numba.int64] * 3, *[floats] * 4, doubles), _pass)
    return compiled, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 5)(compiled.address)


def _run(kind: int, table: np.ndarray, x: Tensor, gradient: Tensor, out: Tensor) -> np.ndarray:
    """Do one pass with a `table` of five values for each channel, and return its two sums for each."""
    rows = np.tile(table, -(-_ROW // table.shape[1]))
    sums = np.zeros((2, rows.shape[1]))
    addresses = x.data_ptr(), gradient.data_ptr(), out.data_ptr(), rows.ctypes.data, sums.ctypes.data
    _kernel()[1](kind, x.numel(), rows.shape[1], *addresses)
    return sums.reshape(2, -1, table.shape[1]).sum(1)


def suits(x: Tensor, layer: Any) -> bool:
    is_plain = x.is_cpu and x.dtype == layer.weight.dtype == torch.float32 and x.ndim == 4
    return is_plain and x.shape[1] == layer.num_features and x.numel() > x.shape[1] and torch.get_num_threads() == 1


class Normalise(torch.autograd.Function):
    """The `layer` gives its running statistics, and the `replicas` over whose batches they are taken."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Any) -> Tensor:
        x, table = x.contiguous(memory_format=torch.channels_last), np.zeros((5, x.shape[1]), np.float32)
        sums = np.concatenate([np.full((1, x.shape[1]), x.numel() / x.shape[1]), _run(_MOMENTS, table, x, x, x)])
        layer.replicas.sum_small_(torch.from_numpy(sums))
        count, mean = sums[0], sums[1] / sums[0]
        variance = np.maximum(sums[2] / count - mean * mean, 0)
        for running, latest in ((layer.running_mean, mean), (layer.running_var, variance * count / (count - 1))):
            running.numpy()[:] += layer.momentum * (latest - running.numpy())
        layer.num_batches_tracked.add_(1)
        inverse_std = (variance + layer.eps) ** -0.5
        table[:3] = mean, weight.detach().numpy() * inverse_std, bias.detach().numpy()
        _run(_NORMALISE, table, x, x, result := torch.empty_like(x))
        ctx.save_for_backward(x)
        ctx.known = table, count, inverse_std, layer.replicas
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (table, count, inverse_std, replicas) = ctx.saved_tensors, ctx.known
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        sums = _run(_SUMS, table, x, gradient, x)
        sums[1] *= inverse_std
        to_bias, to_weight = torch.from_numpy(sums.astype(np.float32))  # this rank's share, as the loop sums them
        replicas.sum_small_(torch.from_numpy(sums))
        table[3:] = -table[1] / count * [sums[1] * inverse_std, sums[0]]
        _run(_PROPAGATE, table, x, gradient, to_x := torch.empty_like(x))
        return to_x, to_weight, to_bias, None
