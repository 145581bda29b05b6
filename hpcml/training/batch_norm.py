"""Batch norm over the batch of all ranks. Horovod's and torch's own versions need a GPU."""

from typing import Any

import torch
from torch import Tensor, nn

from hpcml.training.replicas import Replicas


def synchronise(network: nn.Module, replicas: Replicas) -> None:
    """Make the network's batch norms use global statistics. Its state dict stays as it is."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.BatchNorm2d):
                setattr(parent, name, SharedBatchNorm(layer, replicas))


class SharedBatchNorm(nn.BatchNorm2d):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, layer: nn.BatchNorm2d, replicas: Replicas) -> None:
        super().__init__(layer.num_features, layer.eps, layer.momentum)
        self.load_state_dict(layer.state_dict(keep_vars=True), assign=True)
        self.replicas = replicas

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        precise = x.to(self.weight.dtype)
        with torch.no_grad():
            count, mean, variance = self._statistics(precise)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        return _Normalise.apply(precise, self.weight, self.bias, count, mean, variance, self).to(x.dtype)

    def _statistics(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, variance = torch.batch_norm_update_stats(x, None, None, 0)
        # Sums of squares lose the variance to rounding unless they are doubles.
        mean, variance = mean.double(), variance.double()
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (x.numel() // x.shape[1])
        self.replicas.sum_(sums)
        count, mean, mean_square = sums[0], sums[1] / sums[0], sums[2] / sums[0]
        return count.to(x.dtype), mean.to(x.dtype), (mean_square - mean**2).clamp(min=0).to(x.dtype)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, count: Tensor, mean: Tensor, variance: Tensor,
        layer: SharedBatchNorm,
    ) -> Tensor:  # fmt: skip
        ctx.layer = layer
        ctx.save_for_backward(x, weight, count, mean, (variance + layer.eps).rsqrt())
        return nn.functional.batch_norm(x, mean, variance, weight, bias, eps=layer.eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, count, mean, inverse_std = ctx.saved_tensors
        normalised = (x - mean[:, None, None]).mul_(inverse_std[:, None, None])
        own = torch.stack([(gradient * normalised).sum((0, 2, 3)), gradient.sum((0, 2, 3))])
        shared = own.clone()
        ctx.layer.replicas.sum_(shared)
        along_scale, along_shift = (shared / count)[..., None, None]
        to_input = normalised.mul_(-along_scale).add_(gradient).sub_(along_shift)
        # The parameters get this rank's share alone, since the loop sums gradients over the ranks.
        return to_input.mul_((weight * inverse_std)[:, None, None]), own[0], own[1], None, None, None, None
