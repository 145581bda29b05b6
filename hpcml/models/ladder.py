"""A generator of fine rain from coarse rain and its critic, after Wang et al. (2018), ESRGAN."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu, pixel_shuffle

from hpcml.models.output_layers import small, stacked
from hpcml.models.steps import LadderStep, linear_weights

COARSE_NOISE, FINE_NOISE = 4, 2  # maps

_SLOPE = 0.2
_RESIDUAL = 0.2
_REACH_OF_A_BODY = 64
_MOST_GAIN = 8.0  # the logarithm of the largest factor on the coarse rain


def noise_shapes(step: LadderStep) -> list[tuple[int, ...]]:
    return [(COARSE_NOISE, *step.shape), (FINE_NOISE, *step.fine_shape)]


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


class Zoom(nn.Module):
    """Interpolates bilinearly to a step's fine grid, from a grid `factor` times finer than its coarse grid."""

    rows: Tensor
    columns: Tensor

    def __init__(self, step: LadderStep, factor: int = 1) -> None:
        super().__init__()
        for name, positions, size in zip(("rows", "columns"), step.positions, step.shape, strict=True):
            weights = linear_weights(positions, (np.arange(size * factor) + 0.5) / factor - 0.5)
            self.register_buffer(name, torch.from_numpy(weights), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.rows @ x.to(self.rows.dtype) @ self.columns.T


class Grids(nn.Module):
    """The interpolation layers for one pair of grids. They are kept apart so that a generator works on any domain."""

    def __init__(self, step: LadderStep) -> None:
        super().__init__()
        self.rain = Zoom(step)
        self.features = nn.Identity() if step.conserves else Zoom(step, step.factor)


class _DenseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        growth = width // 2
        self.growing = nn.ModuleList(_convolution(width + number * growth, growth) for number in range(4))
        self.last = _convolution(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        seen = x
        for layer in self.growing:
            seen = torch.cat([seen, leaky_relu(layer(seen), _SLOPE)], dim=1)
        return x.add(self.last(seen), alpha=_RESIDUAL)


class _ResidualInResidual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*(_DenseBlock(width) for _ in range(3)))

    def forward(self, x: Tensor) -> Tensor:
        return x.add(super().forward(x), alpha=_RESIDUAL)


class Generator(nn.Module):
    """Predicts fine rain as a factor on the interpolated coarse rain, from that rain and noise.

    If it `conserves`, each block of fine cells is scaled to the mean of its coarse cell (the softmax layer of Harder et
    al., 2023). Rain enters as ln(1 + rain / `drizzle`). A `body` replaces the residual blocks, and must map `width`
    channels on the coarse grid to as many.
    """

    def __init__(
        self,
        factor: int,
        conserves: bool,
        drizzle: float,
        width: int = 32,
        blocks: int = 1,
        body: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.factor, self.conserves, self.drizzle = factor, conserves, drizzle
        # The receptive field's radius, in coarse cells.
        self.reach = _REACH_OF_A_BODY if body is not None else 15 * blocks + 7
        fine = width // 2
        self.first = _convolution(1 + COARSE_NOISE, width)
        layers = [_ResidualInResidual(width) for _ in range(blocks)] if body is None else [body]
        self.trunk = nn.Sequential(*layers, _convolution(width, width))
        self.up = nn.Sequential(_convolution(width, 2 * width), nn.LeakyReLU(_SLOPE))
        self.cells = nn.Conv2d(2 * width, fine * factor**2, 1)
        self.fine = nn.Sequential(
            _convolution(fine + 1 + FINE_NOISE, fine), nn.LeakyReLU(_SLOPE), small(_convolution(fine, 1))
        )

    def forward(self, rain: Tensor, coarse_noise: Tensor, fine_noise: Tensor, grids: Grids) -> Tensor:
        """Map batch x 1 x rows x columns, with NaN for missing cells, to batch x fine rows x fine columns."""
        rain = filled(rain)
        smooth = self.logarithm(grids.rain(rain))
        x = self.first(stacked(self.logarithm(rain) / 2, coarse_noise))
        x = pixel_shuffle(self.cells(self.up(x + self.trunk(x))), self.factor)
        gain = self.fine(stacked(grids.features(leaky_relu(x, _SLOPE)), smooth / 2, fine_noise)).to(smooth.dtype)
        if not self.conserves:
            return self.drizzle * (smooth + gain.clamp(max=_MOST_GAIN)).exp()[:, 0]
        rows, columns = rain.shape[2:]
        blocks = (smooth + gain).reshape(-1, rows, self.factor, columns, self.factor)
        shares = (blocks - blocks.detach().amax((2, 4), keepdim=True)).exp()
        fine = shares * (rain.reshape(-1, rows, 1, columns, 1) / shares.mean((2, 4), keepdim=True))
        return fine.reshape(-1, rows * self.factor, columns * self.factor)

    def logarithm(self, rain: Tensor) -> Tensor:
        return (rain / self.drizzle).log1p()


def filled(rain: Tensor) -> Tensor:
    """Fill each missing cell with the mean of its known neighbours, or with zero if it has none."""
    known, values = ~rain.isnan(), rain.nan_to_num()
    total, share = (avg_pool2d(layer, 3, 1, 1) for layer in (values, known.to(rain.dtype)))
    return torch.where(known, values, total / share.clamp(min=1e-6))


class Critic(nn.Sequential):
    """Rates how real each patch of a fine field looks. Its two channels are fine and interpolated coarse log rain."""

    def __init__(self, width: int = 32) -> None:
        super().__init__(
            *(_convolution(2, width // 2, 2), nn.LeakyReLU(_SLOPE)),
            *(_convolution(width // 2, width, 2), nn.LeakyReLU(_SLOPE)),
            *(_convolution(width, 2 * width, 2), nn.LeakyReLU(_SLOPE)),
            nn.Conv2d(2 * width, 1, 1),
        )
