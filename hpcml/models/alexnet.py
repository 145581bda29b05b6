"""AlexNet (Krizhevsky et al., 2012). It maps batch x channels x 227 x 227 to two logits."""

from torch import nn

from hpcml.models.parts import CLASSES, classifier, max_pool


def alexnet(channels: int) -> nn.Module:
    return classifier(
        nn.Conv2d(channels, 96, 11, stride=4),
        nn.ReLU(inplace=True),
        nn.LocalResponseNorm(5),
        max_pool(),
        nn.Conv2d(96, 256, 5, padding=2, groups=2),
        nn.ReLU(inplace=True),
        nn.LocalResponseNorm(5),
        max_pool(),
        nn.Conv2d(256, 384, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(384, 384, 3, padding=1, groups=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(384, 256, 3, padding=1, groups=2),
        nn.ReLU(inplace=True),
        max_pool(),
        nn.Flatten(),
        *_dense(256 * 6 * 6),
        *_dense(4096),
        nn.Linear(4096, CLASSES),
    )


def _dense(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout(0.5)]
