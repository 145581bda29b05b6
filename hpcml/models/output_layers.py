"""The output layers of convolutional networks: from features on the predictors' grid to the target's points."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from hpcml.models.geometry import Geometry, bilinear_weights

WIDTH = 32
LEARNED_MAPS = 8


def exit_to(geometry: Geometry, features: int, outputs: int, kernel: int) -> nn.Module:
    """Return the output layer: the published last convolution if the target is on the predictors' grid, or `Refine`."""
    if geometry.is_aligned:
        return nn.Sequential(small(nn.Conv2d(features, outputs, kernel, padding="same")), own_cells(geometry))
    return Refine(geometry, features, outputs)


def own_cells(geometry: Geometry) -> nn.Module:
    """Return a layer that picks the cells of the predictors' grid on which the target's points lie."""
    return Pick(geometry.points.round().astype(int) @ [geometry.shape[1], 1])


def stacked(*maps: Tensor) -> Tensor:
    """Concatenate along the channels. The result has the channels-last memory layout, whichever the inputs have."""
    return torch.cat([tensor.movedim(1, -1) for tensor in maps], dim=-1).movedim(-1, 1)


def small(layer: Any) -> Any:
    """Shrink a last layer's initial weights, so that the untrained network predicts about the climatology."""
    layer.weight.data.mul_(0.1)
    nn.init.zeros_(layer.bias)
    return layer


class Pick(nn.Module):
    cells: Tensor

    def __init__(self, cells: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("cells", torch.from_numpy(cells), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).index_select(2, self.cells)


class Refine(nn.Module):
    """Interpolates the features to the target, and applies two convolutions there.

    Nothing in coarse features tells a valley from a ridge, so each point also has a few learned inputs and its own
    correction to the last layer's weights. `noise` is the number of random maps that `forward` takes.
    """

    def __init__(self, geometry: Geometry, features: int, outputs: int, noise: int = 0) -> None:
        super().__init__()
        image, kernel = geometry.as_image(), 3 if geometry.is_grid else 1
        self.interpolate = Interpolate(image)
        self.maps = nn.Parameter(0.1 * torch.randn(1, LEARNED_MAPS, *image.wanted.shape))
        self.hidden = nn.Sequential(
            nn.Conv2d(features + LEARNED_MAPS + noise, WIDTH, kernel, padding="same"), nn.ReLU()
        )
        self.last = small(nn.Conv2d(WIDTH, outputs, 1))
        self.local = nn.Parameter(torch.zeros(outputs, WIDTH, *image.wanted.shape))
        self.pick = Pick(np.flatnonzero(image.wanted))

    def forward(self, x: Tensor, *noise: Tensor) -> Tensor:
        x = self.hidden(stacked(self.interpolate(x), self.maps.expand(len(x), -1, -1, -1), *noise))
        values = torch.stack([(x * weights).sum(1) for weights in self.local + self.last.weight], dim=1)
        return self.pick(values + self.last.bias[:, None, None])


class Interpolate(nn.Module):
    """Interpolates bilinearly to a target grid. Unlike torch's function, it has a deterministic gradient on a GPU."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.shape = geometry.wanted.shape
        weights = bilinear_weights(geometry.positions, geometry.shape)
        self.matrix, self.transposed = _SparseMatrix(weights), _SparseMatrix(weights.T.tocsr())

    def forward(self, x: Tensor) -> Tensor:
        by_cell = x.permute(2, 3, 0, 1).reshape(-1, x.shape[0] * x.shape[1]).to(self.matrix.weights.dtype)
        return _Multiply.apply(by_cell, self).view(*self.shape, *x.shape[:2]).permute(2, 3, 0, 1)


class _SparseMatrix(nn.Module):
    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        self.register_buffer("columns", torch.from_numpy(matrix.indices).long(), persistent=False)
        self.register_buffer("starts", torch.from_numpy(matrix.indptr[:-1]).long(), persistent=False)
        self.register_buffer("weights", torch.from_numpy(matrix.data).float(), persistent=False)

    def forward(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns, dense.detach().contiguous(), self.starts, mode="sum", per_sample_weights=self.weights
        )


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, by_cell: Tensor, layer: Interpolate) -> Tensor:
        ctx.layer = layer
        return layer.matrix(by_cell)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None
