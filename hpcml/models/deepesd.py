"""DeepESD (Baño-Medina et al., 2022), as González-Abad et al. (2023) use it."""

from itertools import pairwise

from torch import nn

from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import small
from hpcml.models.table import check_dense_layer

WIDTHS = (50, 25, 10)


def deepesd(channels: int, outputs: int, geometry: Geometry, dropout: float = 0.0) -> nn.Module:
    """Three convolutions and a dense layer, from batch x channels x rows x columns to batch x outputs x points."""
    features, points = WIDTHS[-1] * geometry.shape[0] * geometry.shape[1], len(geometry.points)
    check_dense_layer(features * outputs * points)
    hidden = [layer for pair in pairwise([channels, *WIDTHS]) for layer in (nn.Conv2d(*pair, 3, padding=1), nn.ReLU())]
    dense = small(nn.Linear(features, outputs * points))
    return nn.Sequential(*hidden, nn.Flatten(), nn.Dropout(dropout), dense, nn.Unflatten(1, (outputs, points)))
