"""Pieces that several classifiers share."""

from torch import Tensor, nn

CLASSES = 2


class GlobalMean(nn.Module):
    """Mean over the grid. Unlike adaptive pooling, its gradient is deterministic on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def max_pool(window: int = 3, stride: int = 2) -> nn.Module:
    """Max pooling that rounds sizes up, as Caffe does; the published parameter counts rest on that."""
    return nn.MaxPool2d(window, stride, ceil_mode=True)


def classifier(*layers: nn.Module) -> nn.Sequential:
    """The layers in sequence, He-initialised, with a small last layer so that outputs start near its bias."""
    network = nn.Sequential(*layers)
    weighted = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in weighted:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    weighted[-1].weight.data.mul_(0.1)
    return network
