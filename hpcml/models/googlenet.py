"""BN-Inception (Ioffe and Szegedy, 2015) without auxiliary heads: batch x channels x 224 x 224 to two logits."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hpcml.models.parts import CLASSES, GlobalMean, classifier, max_pool


class Widths(NamedTuple):
    """The filters in each branch of an Inception module. A module with no pointwise branch halves the grid."""

    pointwise: int
    single: tuple[int, int]
    double: tuple[int, int]
    pooled: int
    pool: type[nn.AvgPool2d] | type[nn.MaxPool2d] = nn.AvgPool2d


MODULES = (
    Widths(64, (64, 64), (64, 96), 32),
    Widths(64, (64, 96), (64, 96), 64),
    Widths(0, (128, 160), (64, 96), 0),
    Widths(224, (64, 96), (96, 128), 128),
    Widths(192, (96, 128), (96, 128), 128),
    Widths(160, (128, 160), (128, 160), 96),
    Widths(96, (128, 192), (160, 192), 96),
    Widths(0, (128, 192), (192, 256), 0),
    Widths(352, (192, 320), (160, 224), 128),
    Widths(352, (192, 320), (192, 224), 128, nn.MaxPool2d),
)


class Inception(nn.Module):
    def __init__(self, inputs: int, widths: Widths) -> None:
        super().__init__()
        stride = 1 if widths.pointwise else 2
        narrow, wide = widths.double
        branches: list[nn.Module] = [
            nn.Sequential(_unit(inputs, widths.single[0], 1), _unit(*widths.single, 3, stride)),
            nn.Sequential(_unit(inputs, narrow, 1), _unit(narrow, wide, 3), _unit(wide, wide, 3, stride)),
        ]
        if widths.pointwise:
            pooled = nn.Sequential(widths.pool(3, 1, 1), _unit(inputs, widths.pooled, 1))
            self.branches = nn.ModuleList([_unit(inputs, widths.pointwise, 1), *branches, pooled])
        else:
            self.branches = nn.ModuleList([*branches, max_pool()])
        self.outputs = widths.pointwise + widths.single[1] + wide + (widths.pooled or inputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


def googlenet(channels: int) -> nn.Module:
    layers = [_unit(channels, 64, 7, 2), max_pool(), _unit(64, 64, 1), _unit(64, 192, 3), max_pool()]
    width = 192
    for widths in MODULES:
        layers.append(module := Inception(width, widths))
        width = module.outputs
    return classifier(*layers, GlobalMean(), nn.Linear(width, CLASSES))


def _unit(inputs: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )
