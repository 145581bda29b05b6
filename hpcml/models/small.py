"""The four small classifiers of Bürger and Heistermann (2023). Each maps an image to two logits."""

from torch import Tensor, nn
from torch.nn import functional

from hpcml.models.parts import CLASSES, classifier, max_pool


class WithinChannelNorm(nn.Module):
    """Caffe's local response normalisation over 3x3 cells of one channel."""

    ALPHA = 5e-5

    def forward(self, x: Tensor) -> Tensor:
        return x / (1 + self.ALPHA * functional.avg_pool2d(x * x, 3, stride=1, padding=1)) ** 0.75


def logreg(channels: int) -> nn.Module:
    """Logistic regression on 32x32 cells."""
    return classifier(nn.Flatten(), nn.Linear(channels * 32 * 32, CLASSES))


def simple(channels: int) -> nn.Module:
    """One convolution and two dense layers, on 32x32 cells."""
    return classifier(
        nn.Conv2d(channels, 32, 5, padding=2),
        max_pool(),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * 16 * 16, 32),
        nn.Linear(32, CLASSES),
    )


def lenet(channels: int) -> nn.Module:
    """Caffe's LeNet-5, on 28x28 cells."""
    return classifier(
        nn.Conv2d(channels, 20, 5),
        max_pool(2),
        nn.Conv2d(20, 50, 5),
        max_pool(2),
        nn.Flatten(),
        nn.Linear(50 * 4 * 4, 500),
        nn.ReLU(inplace=True),
        nn.Linear(500, CLASSES),
    )


def cifar(channels: int) -> nn.Module:
    """Caffe's full CIFAR-10 network, on 32x32 cells."""
    return classifier(
        nn.Conv2d(channels, 32, 5, padding=2),
        max_pool(),
        nn.ReLU(inplace=True),
        WithinChannelNorm(),
        nn.Conv2d(32, 32, 5, padding=2),
        nn.ReLU(inplace=True),
        nn.AvgPool2d(3, 2, ceil_mode=True),
        WithinChannelNorm(),
        nn.Conv2d(32, 64, 5, padding=2),
        nn.ReLU(inplace=True),
        nn.AvgPool2d(3, 2, ceil_mode=True),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, CLASSES),
    )
