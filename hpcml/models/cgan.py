"""A conditional GAN after Isola et al. (2017): a U-NET that also takes noise, and a critic of patches."""

import math

import numpy as np
from torch import Tensor, nn

from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import Interpolate, Pick, Refine, stacked
from hpcml.models.unet import WIDTHS, unet_trunk

NOISE_MAPS = 2


def noise_shapes(geometry: Geometry) -> list[tuple[int, ...]]:
    """Coarse noise varies the pattern of a day, and fine noise its texture."""
    return [(NOISE_MAPS, *geometry.shape), (NOISE_MAPS, *geometry.as_image().wanted.shape)]


def noise_size(geometry: Geometry) -> int:
    return sum(map(math.prod, noise_shapes(geometry)))


class Generator(nn.Module):
    """Takes the predictors, and batch x `noise_size` standard normal numbers."""

    def __init__(self, channels: int, outputs: int, geometry: Geometry, dropout: float = 0.0) -> None:
        super().__init__()
        self.shapes = noise_shapes(geometry)
        self.trunk = unet_trunk(channels + NOISE_MAPS, dropout)
        self.exit = Refine(geometry, WIDTHS[0], outputs, NOISE_MAPS)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        pieces = noise.split([math.prod(shape) for shape in self.shapes], dim=1)
        coarse, fine = (piece.unflatten(1, shape) for piece, shape in zip(pieces, self.shapes, strict=True))
        return self.exit(self.trunk(stacked(x, coarse)), fine)


class Critic(nn.Module):
    """Log-odds that each patch is real, from the predictors and batch x outputs x points of scaled values."""

    def __init__(self, channels: int, outputs: int, geometry: Geometry) -> None:
        super().__init__()
        image = geometry.as_image()
        self.interpolate = Interpolate(image)
        # Cells without a point take a zero, which `forward` puts first.
        self.spread = Pick(np.cumsum(image.wanted) * image.wanted.ravel())
        kernel, stride = (3, 2) if geometry.is_grid else (1, 1)
        self.layers = nn.Sequential(
            nn.Conv2d(channels + outputs, 32, kernel, stride, kernel // 2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(32, 64, kernel, stride, kernel // 2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 1, kernel, padding="same"),
        )

    def forward(self, x: Tensor, values: Tensor) -> Tensor:
        maps = self.spread(nn.functional.pad(values, (1, 0))).unflatten(2, self.interpolate.shape)
        return self.layers(stacked(self.interpolate(x), maps)).flatten(1)
