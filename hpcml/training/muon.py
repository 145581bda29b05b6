"""Muon (Jordan et al., 2024) for the weights of convolutions and GRUs, and AdamW for all others.

Muon takes a layer's momentum as a matrix, and moves the weights along it with all singular values set to about one.
Torch's own version takes no convolutions, and needs bf16, which a V100 lacks.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hpcml.training import fast

RATE = 10  # times Adam's
MOMENTUM = 0.9

_KINDS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.GRUCell)
_FEWEST_ROWS = 8  # a narrower matrix is an output layer, which Adam trains better
_MOST_ROWS = 64  # a wider matrix is cut into strips, so that the work grows only as the number of weights
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


def matrices_of(network: nn.Module) -> list[Tensor]:
    layers = (layer for layer in network.modules() if isinstance(layer, _KINDS))
    weights = dict.fromkeys(p for layer in layers for p in layer.parameters(recurse=False) if p.ndim > 1)
    return [weight for weight in weights if weight.requires_grad and len(_as_matrix(weight)) >= _FEWEST_ROWS]


def whitening(grams: Tensor) -> Tensor:
    """For each G = M M^T, return a Q such that Q M has singular values near one.

    This is the Newton-Schulz iteration, carried out on the small G in place of the wide M.
    """
    a, b, c = _POLYNOMIAL
    traces = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
    grams, product = grams / traces, grams
    for done in range(_ITERATIONS):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor @ product if done else factor
        grams = factor @ grams @ factor if done < _ITERATIONS - 1 else grams
    return product * traces.rsqrt()


class _Strip(NamedTuple):
    weights: Tensor
    direction: Tensor
    gain: float


class Muon(fast.adam_class()):  # type: ignore[misc]
    """As a fused Adam it does its own loss scaling and never waits for the device, so a CUDA graph can replay it."""

    def __init__(self, groups: list[dict[str, Any]], matrices: Sequence[Tensor], **options: Any) -> None:
        super().__init__(groups, **options)
        self.matrices = list(matrices)
        self._of_groups = [[p for p in group["params"] if p in set(matrices)] for group in self.param_groups]
        self.momenta = [torch.zeros_like(weight) for weight in matrices]
        self._directions = [torch.zeros_like(weight) for weight in matrices]
        by_size = defaultdict(list)  # strips of a like size are whitened together
        for weight, direction in zip(matrices, self._directions, strict=True):
            gain, count = max(1, len(weight) / weight[0].numel()) ** 0.5, -(-len(_as_matrix(weight)) // _MOST_ROWS)
            for strip, of_strip in zip(*(_as_matrix(each).chunk(count) for each in (weight, direction)), strict=True):
                by_size[_MOST_ROWS // 2 if 2 * len(strip) <= _MOST_ROWS else _MOST_ROWS].append(
                    _Strip(strip, of_strip, gain)
                )
        self._batches = [(strips, matrices[0].new_zeros(len(strips), size, size)) for size, strips in by_size.items()]

    @torch.no_grad()
    def step(self) -> None:
        gradients = [weight.grad if weight.grad is not None else torch.zeros_like(weight) for weight in self.matrices]
        for weight in self.matrices:
            weight.grad = None  # so that Adam leaves it alone
        super().step()
        if not gradients:
            return
        rate, share = self.param_groups[0]["lr"], 1 - MOMENTUM
        if scaling := fast.loss_scaling(self):
            scale, has_overflowed = scaling
            gradients = [gradient.nan_to_num_(0, 0, 0).mul_((1 - has_overflowed) / scale) for gradient in gradients]
            rate = rate * (1 - has_overflowed)
            fast.in_place("mul_", self.momenta, [1 - share * (1 - has_overflowed)] * len(gradients))
            fast.in_place("add_", self.momenta, [share * gradient for gradient in gradients])
        else:
            fast.in_place("lerp_", self.momenta, gradients, share)
        fast.in_place("copy_", self._directions, gradients)
        fast.in_place("lerp_", self._directions, self.momenta, MOMENTUM)  # Nesterov's look ahead
        for group, matrices in zip(self.param_groups, self._of_groups, strict=True):
            kept = 1 - rate * group["weight_decay"]
            for weight in matrices:
                weight.mul_(kept)
        for strips, grams in self._batches:
            for (_, direction, _), gram in zip(strips, grams, strict=True):
                torch.mm(direction, direction.T, out=gram[: len(direction), : len(direction)])
            for (weights, direction, gain), factor in zip(strips, whitening(grams) * rate, strict=True):
                weights.addmm_(factor[: len(weights), : len(weights)], direction, alpha=-RATE * gain)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"momenta": self.momenta}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        for momentum, values in zip(self.momenta, saved["momenta"], strict=True):
            momentum.copy_(values)


def _as_matrix(weight: Tensor) -> Tensor:
    """View weights as a matrix that is no taller than wide. The order of its columns does not matter."""
    matrix = (weight if weight.is_contiguous() else weight.movedim(1, -1)).detach().view(len(weight), -1)
    return matrix if len(matrix) <= matrix.shape[1] else matrix.T
