"""The all-convolutional network of Gómez Gonzalez et al. (2020)."""

from itertools import pairwise

from torch import nn

from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import exit_to

WIDTHS = (128, 64, 32, 16)


def allconv(channels: int, outputs: int, geometry: Geometry, dropout: float = 0.3) -> nn.Module:
    """Build five 5x5 convolutions, from batch x channels x rows x columns to batch x outputs x points."""
    hidden = [
        layer
        for inputs, width in pairwise([channels, *WIDTHS])
        for layer in (nn.Conv2d(inputs, width, 5, padding=2), nn.ReLU(), nn.Dropout(dropout))
    ]
    return nn.Sequential(*hidden, exit_to(geometry, WIDTHS[-1], outputs, 5))
