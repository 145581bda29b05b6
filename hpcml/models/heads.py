"""Output heads, which turn a network's raw outputs (batch x variables x points) into physical units.

A raw 0 gives each point's `mean`, and a raw 1 about one `std` more. The constrained heads of González-Abad et al.
(2023) build each variable on the one before, so that Tmin <= Tmean <= Tmax holds in any floating-point precision.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

WET_FROM = 0.99  # mm a day; just under 1, which records often hold exactly

_SOFTPLUS_IS_ONE = math.log(math.e - 1)
_SMALLEST_GAP = 0.05  # standard deviations
_ZERO_BELOW_MEAN = 10  # standard deviations


class Unconstrained(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, variables: int, points: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(variables, points))
        self.register_buffer("std", torch.ones(variables, points))

    def forward(self, raw: Tensor) -> Tensor:
        return self.mean + self.std * raw


class Additive(Unconstrained):
    """y_k = y_(k-1) + gap_k, where gap_k is the climatological difference times a softplus of the raw output."""

    def forward(self, raw: Tensor) -> Tensor:
        values = [self.mean[0] + self.std[0] * raw[:, 0]]
        # Not cumsum, whose parallel form on a GPU rounds each sum in its own way.
        for gap in self._gaps(raw).unbind(1):
            values.append(values[-1] + gap)
        return torch.stack(values, dim=1)

    def _gaps(self, raw: Tensor) -> Tensor:
        usual = self.mean.diff(dim=0).maximum(_SMALLEST_GAP * self.std[0])
        return usual * softplus(raw[:, 1:] + _SOFTPLUS_IS_ONE)


class Multiplicative(Additive):
    """y_k = y_(k-1) (1 + r_k) with r_k >= 0, on a scale whose zero lies far below any value."""

    def forward(self, raw: Tensor) -> Tensor:
        zero = self.mean.amin(0) - _ZERO_BELOW_MEAN * self.std.amax(0)
        usual = self.mean - zero
        levels = [self.std[0] * softplus(raw[:, 0] + usual[0] / self.std[0])]
        for share in (self._gaps(raw) / usual[:-1]).unbind(1):
            levels.append(levels[-1] * (1 + share))
        return zero + torch.stack(levels, dim=1)


class BernoulliGamma(nn.Module):
    """Rain as a wet-day probability p and a gamma distribution of the excess y over `WET_FROM` (Cannon, 2008)."""

    wet_odds: Tensor
    wet_mean: Tensor

    def __init__(self, variables: int, points: int) -> None:
        super().__init__()
        self.register_buffer("wet_odds", torch.ones(variables, points))
        self.register_buffer("wet_mean", torch.ones(variables, points))

    def forward(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-odds of p, the shape and the scale, from batch x variables x 3 x points."""
        shape, scale = raw[:, :, 1:].clamp(-8, 4).exp().unbind(2)
        return raw[:, :, 0] + self.wet_odds.log(), shape, scale * self.wet_mean

    def loss(self, raw: Tensor, rain: Tensor) -> Tensor:
        """Return each value's negative log-likelihood: -ln(1 - p) if dry, and -ln(p Gamma(y; shape, scale)) if wet."""
        log_odds, shape, scale = self(raw)
        is_wet = rain > WET_FROM
        excess = torch.where(is_wet, rain - WET_FROM, 1)
        log_density = (shape - 1) * excess.log() - shape * scale.log() - shape.lgamma() - excess / scale
        return torch.where(is_wet, softplus(-log_odds) - log_density, softplus(log_odds))


HEADS = {"single": Unconstrained, "shared": Unconstrained, "additive": Additive, "multiplicative": Multiplicative}


class SideBySide(nn.ModuleList):
    """Separate networks on the same inputs, with their outputs joined."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat([network(*inputs) for network in self], dim=1)
