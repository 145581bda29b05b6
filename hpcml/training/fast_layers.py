"""Layers that compute what torch's own do, faster on a CPU. They leave the state dict as it is."""

from typing import Any

import torch
from torch import Tensor, nn


def substitute(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.LocalResponseNorm) and layer.beta == 0.75 and layer.size % 2:
                setattr(parent, name, LocalResponseNorm(layer.size, layer.alpha, layer.beta, layer.k))
            elif isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (1, 1):
                # On one thread torch sends such a layer past oneDNN if the batch is under 16, unless it is
                # dilated. Dilating a kernel of one cell changes nothing else.
                layer.dilation = (2, 2)


class LocalResponseNorm(nn.LocalResponseNorm):
    """For an odd size and a beta of 0.75. It goes a sample at a time, which keeps its many passes in cache."""

    def forward(self, x: Tensor) -> Tensor:
        return _NormaliseResponse.apply(x.permute(0, 2, 3, 1), self).permute(0, 3, 1, 2)

    def window_sum(self, x: Tensor) -> Tensor:
        total = x.clone()
        for shift in range(1, self.size // 2 + 1):
            total[..., shift:] += x[..., :-shift]
            total[..., :-shift] += x[..., shift:]
        return total

    def inverse_root(self, x: Tensor) -> Tensor:
        return self.window_sum(x * x).mul_(self.alpha / self.size).add_(self.k).rsqrt_()


class _NormaliseResponse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: LocalResponseNorm) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x)
        result = torch.empty_like(x)
        for sample, out in zip(x, result, strict=True):
            root = layer.inverse_root(sample)
            torch.mul(sample, root.sqrt().mul_(root), out=out)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (x,), layer = ctx.saved_tensors, ctx.layer
        result = torch.empty_like(x)
        for sample, incoming, out in zip(x, gradient, result, strict=True):
            root = layer.inverse_root(sample)
            torch.mul(incoming, root.sqrt().mul_(root), out=out)
            neighbours = layer.window_sum(root.mul_(root).mul_(out).mul_(sample))
            out.addcmul_(sample, neighbours, value=-2 * layer.alpha * layer.beta / layer.size)
        return result, None
