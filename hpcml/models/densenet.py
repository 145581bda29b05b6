"""DenseNet-40-12 (Huang et al., 2017). It maps batch x channels x 32 x 32 to two logits."""

import torch
from torch import Tensor, nn

from hpcml.models.parts import CLASSES, GlobalMean, classifier

GROWTH = 12
LAYERS_A_BLOCK = 12


class DenseLayer(nn.Module):
    """Appends `GROWTH` new channels to its input."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = _preactivated(inputs, GROWTH, 3)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], dim=1)


def densenet(channels: int) -> nn.Module:
    width = 16
    layers: list[nn.Module] = [nn.Conv2d(channels, width, 3, padding=1, bias=False)]
    for block in range(3):
        if block:
            layers += [_preactivated(width, width, 1), nn.AvgPool2d(2)]
        layers += [DenseLayer(width + GROWTH * index) for index in range(LAYERS_A_BLOCK)]
        width += GROWTH * LAYERS_A_BLOCK
    return classifier(*layers, nn.BatchNorm2d(width), nn.ReLU(inplace=True), GlobalMean(), nn.Linear(width, CLASSES))


def _preactivated(inputs: int, width: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False),
        nn.Dropout(0.2),
    )
