"""ResNet-20 (He et al., 2016). It maps batch x channels x 32 x 32 to two logits."""

from torch import Tensor, nn

from hpcml.models.parts import CLASSES, GlobalMean, classifier


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions and a shortcut. A block that widens also halves the grid."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = 1 if inputs == width else 2
        self.body = nn.Sequential(
            *_normalised(inputs, width, 3, stride), nn.ReLU(inplace=True), *_normalised(width, width, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Sequential(*_normalised(inputs, width, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet(channels: int) -> nn.Module:
    widths = [16] * 3 + [32] * 3 + [64] * 3
    return classifier(
        *_normalised(channels, 16, 3),
        nn.ReLU(inplace=True),
        *map(ResidualBlock, [16, *widths], widths),
        GlobalMean(),
        nn.Linear(64, CLASSES),
    )


def _normalised(inputs: int, width: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, kernel, stride, kernel // 2), nn.BatchNorm2d(width)]
