"""ALL-CNN-C (Springenberg et al., 2015). It maps batch x channels x 32 x 32 to two logits."""

from torch import nn

from hpcml.models.parts import CLASSES, GlobalMean, classifier


def allcnn(channels: int) -> nn.Module:
    return classifier(
        nn.Dropout(0.2),
        *_stage(channels, 96),
        *_stage(96, 192),
        *_convolution(192, 192, 3),
        *_convolution(192, 192, 1),
        # The original has a ReLU after this layer too, which can pin both logits at zero for good.
        nn.Conv2d(192, CLASSES, 1),
        GlobalMean(),
    )


def _stage(inputs: int, width: int) -> list[nn.Module]:
    return [
        *_convolution(inputs, width, 3, padding=1),
        *_convolution(width, width, 3, padding=1),
        *_convolution(width, width, 3, stride=2, padding=1),
        nn.Dropout(0.5),
    ]


def _convolution(inputs: int, width: int, kernel: int, stride: int = 1, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, kernel, stride, padding), nn.ReLU(inplace=True)]
