"""U-NET and V-NET of Gómez Gonzalez et al. (2020), and the UNet of González-Abad et al. (2023).

Like all networks for fields, each maps batch x channels x rows x columns to batch x outputs x points.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import Refine, exit_to, own_cells, small

WIDTHS = (16, 32, 64, 128)
LARGE_WIDTHS = (64, 128, 256, 512)
MOST_DOUBLINGS = 2

Block = Callable[[int, int], nn.Module]


class EncoderDecoder(nn.Module):
    """The body of a U-Net (Ronneberger et al., 2015) for any grid size: pooling rounds up, and the decoder crops."""

    def __init__(self, channels: int, widths: Sequence[int], down: Block, up: Block, dimensions: int = 2) -> None:
        super().__init__()
        transposed = nn.ConvTranspose2d if dimensions == 2 else nn.ConvTranspose3d
        self.pool = (nn.MaxPool2d if dimensions == 2 else nn.MaxPool3d)(2, ceil_mode=True)
        self.encoder = nn.ModuleList(down(*pair) for pair in pairwise([channels, *widths[:-1]]))
        self.bottleneck = up(*widths[-2:])
        self.upsample = nn.ModuleList(transposed(wide, narrow, 2, 2) for wide, narrow in pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(up(2 * width, width) for width in widths[-2::-1])

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.encoder:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.bottleneck(x)
        for upsample, block, skip in zip(self.upsample, self.decoder, skips[::-1], strict=True):
            x = block(torch.cat([upsample(x)[(..., *map(slice, skip.shape[2:]))], skip], dim=1))
        return x


def unet_trunk(channels: int, dropout: float, dimensions: int = 2) -> nn.Module:
    convolution, drop = (nn.Conv2d, nn.Dropout2d) if dimensions == 2 else (nn.Conv3d, nn.Dropout3d)

    def block(inputs: int, width: int, *middle: nn.Module) -> nn.Module:
        first, second = convolution(inputs, width, 3, padding=1), convolution(width, width, 3, padding=1)
        return nn.Sequential(first, nn.ReLU(), *middle, second, nn.ReLU())

    return EncoderDecoder(channels, WIDTHS, lambda *sizes: block(*sizes, drop(dropout)), block, dimensions)


def unet(channels: int, outputs: int, geometry: Geometry, dropout: float = 0.3) -> nn.Module:
    return nn.Sequential(unet_trunk(channels, dropout), exit_to(geometry, WIDTHS[0], outputs, 3))


def vnet(channels: int, outputs: int, geometry: Geometry, dropout: float = 0.3) -> nn.Module:
    """Build a U-NET with 3-D convolutions, which takes the variables as the depth of a volume with one channel."""
    volume = nn.Unflatten(1, (1, channels)), unet_trunk(1, dropout, dimensions=3)
    if geometry.is_aligned:
        last = small(nn.Conv3d(WIDTHS[0], outputs, 3, padding=1))
        return nn.Sequential(*volume, last, DepthMean(), own_cells(geometry))
    return nn.Sequential(*volume, DepthMean(), Refine(geometry, WIDTHS[0], outputs))


def unet_large(channels: int, outputs: int, geometry: Geometry) -> nn.Module:
    """Build the UNet of González-Abad et al. It doubles the grid twice for a target four times finer, or else less."""

    def block(inputs: int, width: int) -> nn.Module:
        layers = [
            (nn.Conv2d(n, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()) for n in (inputs, width)
        ]
        return nn.Sequential(*layers[0], *layers[1])

    width, doublings = LARGE_WIDTHS[0], min(MOST_DOUBLINGS, max(0, round(math.log2(geometry.ratio))))
    return nn.Sequential(
        EncoderDecoder(channels, LARGE_WIDTHS, block, block),
        *(nn.Sequential(nn.ConvTranspose2d(width, width, 2, 2), block(width, width)) for _ in range(doublings)),
        exit_to(geometry.refined(2**doublings), width, outputs, 1),
    )


class DepthMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(2)
