"""Layers that compute what torch's own do, faster on a CPU. They leave the state dict as it is."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d

from hpcml.models.adapters import built_in
from hpcml.models.small import WithinChannelNorm
from hpcml.training.fast import winograd


def substitute(network: nn.Module) -> None:
    for layer in built_in(network):
        if type(layer) is nn.Conv2d and layer.kernel_size == layer.stride == (1, 1):
            # On one thread, torch avoids its fast library oneDNN for such a layer if the batch is under 16, unless
            # the layer is dilated. Dilating a kernel of one cell changes no value.
            layer.dilation = (2, 2)
        elif (faster := _FASTER.get(type(layer))) and faster.replaces(layer):
            layer.__class__ = faster


class _Convolution(nn.modules.conv._ConvNd):
    """Uses Winograd's method at the sizes where that is faster."""

    replaces = staticmethod(winograd.fits)

    def _conv_forward(self: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # The compiled kernel checks nothing, so any unusual input goes to torch, for its result or its error.
        is_usual = x.ndim == weight.ndim and x.shape[1] == self.in_channels and _are_plain_floats(x, weight)
        if is_usual and winograd.pays(x, weight, shape := winograd.shape_of(self)):
            return winograd.Convolve.apply(x, weight, bias, shape)
        return super()._conv_forward(x, weight, bias)


class Conv2d(_Convolution, nn.Conv2d): ...


class Conv3d(_Convolution, nn.Conv3d): ...


def _are_plain_floats(*tensors: Tensor) -> bool:
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


class Dropout(nn.Dropout):
    """Draws 16 random bits a value, many times faster than a Bernoulli draw. The rate is rounded to n / 65536."""

    @staticmethod
    def replaces(layer: Any) -> bool:
        return 0 < layer.p < 0.999

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        dropped, seed = round(self.p * 2**16), int(torch.randint(2**62, ()))
        bits = np.random.SFC64(seed).random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        mask = torch.from_numpy(np.multiply(bits >= dropped, 1 / (1 - dropped / 2**16), dtype=np.float32))
        return x * mask.as_strided(x.shape, torch.empty_like(x, device="meta").stride())


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute a dense layer as a convolution, which is twice as fast as torch's matrix product on AMD processors."""
    cells = x.contiguous().view(1, -1, 1, x.shape[1]).movedim(-1, 1)
    return conv2d(cells, weight[..., None, None], bias, dilation=2).movedim(1, -1).reshape(len(x), -1)


class Linear(nn.Linear):
    """Passes its weights as the image and the batch as the kernel, since oneDNN copies the kernel at each call."""

    @staticmethod
    def replaces(layer: Any) -> bool:
        return layer.bias is not None and min(layer.weight.shape) >= 256

    def forward(self, x: Tensor) -> Tensor:
        return dense(self.weight, x).T.contiguous() + self.bias if x.ndim == 2 and len(x) else super().forward(x)


class GRUCell(nn.GRUCell):
    @staticmethod
    def replaces(layer: Any) -> bool:
        return layer.bias

    def forward(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        # A separate product for each gate keeps the later operations on contiguous memory.
        gates = zip(self.weight_ih.chunk(3), self.bias_ih.chunk(3), strict=True)
        reset, update, new = (dense(x, *gate) for gate in gates)
        kept = self.bias_hh.chunk(3)
        if state is not None:
            kept = tuple(dense(state, *gate) for gate in zip(self.weight_hh.chunk(3), kept, strict=True))
        new, update = new.addcmul((reset + kept[0]).sigmoid_(), kept[2]).tanh_(), (update + kept[1]).sigmoid_()
        return new.addcmul(new, update, value=-1) if state is None else new.lerp(state, update)


class LocalResponseNorm(nn.LocalResponseNorm):
    """Works on one sample at a time, so that its many passes stay in the processor's cache."""

    @staticmethod
    def replaces(layer: Any) -> bool:
        return layer.beta == 0.75 and layer.size % 2 == 1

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


class ChannelNorm(WithinChannelNorm):
    """Takes square roots in place of a power, and has a gradient of few passes."""

    @staticmethod
    def replaces(layer: Any) -> bool:
        return True

    def forward(self, x: Tensor) -> Tensor:
        return _NormaliseChannels.apply(x, self.ALPHA)


class _NormaliseChannels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: float) -> Tensor:
        base = avg_pool2d(x * x, 3, 1, 1).mul_(alpha).add_(1)
        factor = (root := base.rsqrt()).sqrt().mul_(root)
        ctx.save_for_backward(x, base, factor)
        ctx.alpha = alpha
        return x * factor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, base, factor = ctx.saved_tensors
        direct = gradient * factor
        return direct.addcmul_(x, avg_pool2d((direct * x).div_(base), 3, 1, 1), value=-1.5 * ctx.alpha), None


_FASTER: dict[type, Any] = {
    kind.__bases__[-1]: kind for kind in (Conv2d, Conv3d, Dropout, Linear, GRUCell, LocalResponseNorm, ChannelNorm)
}
