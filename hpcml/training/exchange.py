"""Summing an update's gradients over the ranks, in one message."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hpcml.training import fast
from hpcml.training.replicas import Replicas

_ALIGNMENT = 16  # in values; fused optimisers are slower on gradients that start at other offsets


class Exchange:
    """Copies the gradients into one flat buffer and sums that over the ranks. The optimiser then reads them there."""

    def __init__(self, parameters: Sequence[Tensor], replicas: Replicas) -> None:
        self.parameters, self.replicas = parameters, replicas
        sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        *pieces, self.loss = self.flat.split([*sizes, 1])
        self.places = [piece.as_strided(p.shape, p.stride()) for piece, p in zip(pieces, parameters, strict=True)]

    def sum_(self, loss: Tensor) -> Tensor:
        """Sum the gradients and the loss over the ranks. The returned loss is overwritten by the next call."""
        gradients = [p.grad if p.grad is not None else torch.zeros_like(p) for p in self.parameters]
        fast.in_place("copy_", self.places, gradients)
        self.loss.copy_(loss)
        self.replicas.sum_(self.flat)
        for parameter, place in zip(self.parameters, self.places, strict=True):
            if parameter.grad is not None:  # weight decay must not reach a parameter that the loss does not use
                parameter.grad = place
        return self.loss[0]
