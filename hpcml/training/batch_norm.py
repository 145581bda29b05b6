"""Batch norm over the batch of all ranks. Horovod's and torch's own versions need a GPU."""

from typing import Any

import torch
from torch import Tensor, nn

from hpcml.training.replicas import Replicas


def synchronise(network: nn.Module, replicas: Replicas) -> None:
    """Make the network's batch norms use global statistics. Its state dict stays as it is."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.BatchNorm2d) and layer.affine and layer.momentum and layer.track_running_stats:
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
        count, mean, variance = self._statistics(precise.detach())
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance.addcdiv(variance, count - 1), self.momentum)
        self.num_batches_tracked.add_(1)
        return _Normalise.apply(precise, self.weight, self.bias, count, mean, variance, self).to(x.dtype)

    def _statistics(self, x: Tensor) -> tuple[Tensor, ...]:
        mean, variance = torch.batch_norm_update_stats(x, None, None, 0)
        # Sums of squares lose the variance to rounding unless they are doubles.
        sums = torch.stack([torch.ones_like(mean), mean, variance]).double()
        count, mean, squares = sums.unbind()
        squares.addcmul_(mean, mean)
        self.replicas.sum_small_(sums.mul_(x.numel() // x.shape[1]))
        sums[1:].div_(count)
        squares.addcmul_(mean, mean, value=-1).clamp_(min=0)
        return sums.to(x.dtype).unbind()


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, count: Tensor, mean: Tensor, variance: Tensor,
        layer: SharedBatchNorm,
    ) -> Tensor:  # fmt: skip
        ctx.layer = layer
        ctx.save_for_backward(x, weight, count, mean, variance)
        return nn.functional.batch_norm(x, mean, variance, weight, bias, eps=layer.eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, count, mean, variance = ctx.saved_tensors
        eps = ctx.layer.eps
        inverse_std = (variance + eps).rsqrt_()
        if x.is_contiguous(memory_format=torch.channels_last):  # torch's quick kernels need equal layouts
            gradient = gradient.contiguous(memory_format=torch.channels_last)
        _, *local = torch.ops.aten.native_batch_norm_backward.default(
            gradient, x, weight, None, None, mean, inverse_std, True, eps, [False, True, True]
        )
        shared = torch.stack(local)
        ctx.layer.replicas.sum_small_(shared)
        gain = weight * inverse_std
        # What reaches the input through the statistics is linear in its normalised value: one pass of a batch norm.
        slope, offset = shared.mul_(gain).div_(count).neg_().unbind()
        to_input = nn.functional.batch_norm(x, mean, variance, slope, offset, eps=eps)
        # The parameters get this rank's share alone, since the loop sums gradients over the ranks.
        return to_input.addcmul_(gradient, gain.view(-1, 1, 1)), *local, None, None, None, None
