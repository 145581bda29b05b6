"""What the networks minimise."""

import math

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits


class CrossEntropy:
    """On two logits. `base_rate` is the true share of events, and `sampled_rate` that after oversampling.

    Training adds the difference to the network's log-odds, so that its own stay the true ones.
    """

    def __init__(self, base_rate: float, sampled_rate: float) -> None:
        self.prior = _log_odds(base_rate)
        self.shift = _log_odds(sampled_rate) - self.prior

    def initialise(self, network: nn.Module) -> None:
        """Start at climatology. Adam moves a bias by one rate a step, too slowly to get there by itself."""
        *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
        if last.bias is not None:
            last.bias.data[1] = self.prior

    def training_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs[:, 1] - outputs[:, 0] + self.shift, y, reduction="none")

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs[:, 1] - outputs[:, 0], y, reduction="none")

    def prediction(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)[:, 1]


def _log_odds(rate: float) -> float:
    return math.log(rate / (1 - rate))
