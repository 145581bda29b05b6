"""Convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), with their gradients, in float32 on a CPU.

A tile of 4 x 4 outputs takes 36 products in place of 144 for a kernel of 3 x 3, and 64 in place of 400 for one of
5 x 5. Values differ from the direct sum's by up to 5e-5 of their size. A volume's depth is summed directly.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hpcml.chunks import spans
from hpcml.training.fast.winograd_kernel import KERNELS, TILE, Images, ThreadWork, Tiling, run

_VECTOR = 16  # floats

# Costs, counted in vector multiplications: of transforming a vector of values, of weights, and of one call.
_COST_OF_A_VALUE, _COST_OF_A_WEIGHT, _COST_OF_A_CALL = 15, 25, 300_000
_COST_OF_A_DIRECT_ONE = 1.15  # oneDNN does not quite reach the processor's peak
_FEWEST_TILES_AT_ONCE = 48


class Shape(NamedTuple):
    """The shape of a convolution with a stride of 1. A 3D convolution must be padded to keep its depth."""

    kernel: int
    taps: int  # along the depth
    padding: tuple[int, int]
    groups: int

    def outputs(self, inputs: Sequence[int]) -> tuple[int, ...]:
        return tuple(size + 2 * pad - self.kernel + 1 for size, pad in zip(inputs[-2:], self.padding, strict=True))

    @property
    def side(self) -> int:
        return TILE + self.kernel - 1


def fits(layer: nn.Conv2d | nn.Conv3d) -> bool:
    *taps, rows, columns = layer.kernel_size
    keeps_depth = all(2 * pad + 1 == size for size, pad in zip(taps, _padding(layer), strict=False))
    is_plain = {*layer.stride, *layer.dilation} == {1} and layer.padding_mode == "zeros"
    splits_vectors = layer.groups > 1 and math.gcd(layer.in_channels, layer.out_channels) % (layer.groups * _VECTOR)
    return is_plain and keeps_depth and not splits_vectors and rows == columns and rows in KERNELS


def shape_of(layer: nn.Conv2d | nn.Conv3d) -> Shape:
    return Shape(layer.kernel_size[-1], math.prod(layer.kernel_size[:-2]), _padding(layer)[-2:], layer.groups)


def pays(x: Tensor, weight: Tensor, shape: Shape) -> bool:
    """Tell whether Winograd's method is faster. It counts and never times, so a resumed member decides alike."""
    images, outputs = len(x) * math.prod(x.shape[2:-2]), shape.outputs(x.shape)
    tiles, vectors = images * math.prod(map(_tiles, outputs)), _whole(len(weight)) // _VECTOR
    weights, threads = shape.taps * weight.shape[1] * vectors, torch.get_num_threads()
    a_tile = weights + _COST_OF_A_VALUE * (_whole(x.shape[1]) // _VECTOR + vectors)
    cost = shape.side**2 * (tiles * a_tile + threads * _COST_OF_A_WEIGHT * weights) + threads * _COST_OF_A_CALL
    direct = images * math.prod(outputs) * shape.kernel**2 * weights
    return min(outputs) > 0 and cost < _COST_OF_A_DIRECT_ONE * direct


class Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
        x = x.contiguous(memory_format=_layout(x))
        sizes = (len(x), len(weight), *x.shape[2:-2], *shape.outputs(x.shape))
        y = torch.empty(sizes, dtype=x.dtype, device=x.device, memory_format=_layout(x))
        by_input = weight.unflatten(0, (shape.groups, -1)).transpose(1, 2).movedim(2, -1)
        kernels, start = by_input.contiguous().flatten(0, 1).movedim(-1, 1), x.new_zeros(_whole(len(weight)))
        if bias is not None:
            start[: len(bias)] = bias
        _convolve(shape, True, x, kernels, start, y)
        ctx.save_for_backward(x, weight)
        ctx.shape = shape
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, needs_weight, needs_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        gradient, weight = (tensor.contiguous(memory_format=_layout(x)) for tensor in (gradient, weight))
        to_x, start = torch.empty_like(x) if needs_x else None, x.new_zeros(_whole(x.shape[1]))
        to_weight = _convolve(ctx.shape, False, gradient, weight, start, to_x, x if needs_weight else None)
        return to_x, to_weight, gradient.sum([0, *range(2, x.ndim)]) if needs_bias else None, None


def _convolve(
    shape: Shape, is_forward: bool, source: Tensor, weight: Tensor, start: Tensor, target: Any, partner: Any = None
) -> Any:
    """Fill the `target`, if there is one. With a `partner`, return the gradient of the weights."""
    other = partner if target is None else target
    if other is None:
        return None
    depth, side, rooms = math.prod(source.shape[2:-2]), shape.side, []
    rows, columns = map(_tiles, (other if is_forward else source).shape[-2:])
    # Wide layers take more at once, since their weights come from beyond the cache each time.
    at_once = -(-max(_FEWEST_TILES_AT_ONCE, min(source.shape[1], other.shape[1])) // (8 * depth)) * 8
    inputs, outputs = (depth * at_once, side, *shape.padding), (depth * at_once, TILE, 0, 0)
    kernels = (shape.taps * len(weight), shape.kernel, 0, 0)

    def images(values: Tensor, first: int, count: int, span: int, top: int, left: int) -> Images:
        sizes, width = values.shape, _whole(values.shape[1])
        plane = count * width | _VECTOR  # an odd number of cache lines spreads the products over the cache's sets
        rooms.append(torch.empty(side**2 * plane + 8 * width, dtype=torch.float32, device="cpu"))
        room = _address(rooms[-1])
        return Images(_address(values, first), sizes[-2], sizes[-1], sizes[1], span, top, left, room, width, plane)

    shares, gradients = [], []
    for span in spans(len(source), -(-len(source) // torch.get_num_threads())):
        sources = images(source, span.start, *(inputs if is_forward else outputs))
        others = images(other, span.start, *(outputs if is_forward else inputs))
        targets = partners = sums = others._replace(address=0)
        if target is not None:
            targets = others
        if partner is not None:
            gradients.append(torch.empty_like(weight))
            partners, sums = others._replace(address=_address(partner, span.start)), images(gradients[-1], 0, *kernels)
        tiling = Tiling(side, rows, columns, depth, shape.taps, shape.groups, span.stop - span.start, at_once)
        shares.append(
            ThreadWork(sources, images(weight, 0, *kernels), targets, partners, sums, tiling, _address(start))
        )
    run(shares)
    return sum(gradients[1:], gradients[0]) if gradients else None


def _address(values: Tensor, sample: int = 0) -> int:
    return values.data_ptr() // 4 + sample * math.prod(values.shape[1:])


def _padding(layer: Any) -> Any:
    """Return the padding in cells, also where the layer was given "same" or "valid"."""
    return tuple(layer._reversed_padding_repeated_twice[::-2])


def _layout(x: Tensor) -> torch.memory_format:
    return torch.channels_last if x.ndim == 4 else torch.channels_last_3d


def _tiles(outputs: int) -> int:
    return -(-outputs // TILE)


def _whole(channels: int) -> int:
    return -(-channels // _VECTOR) * _VECTOR
