"""Summing an update's gradients over the ranks, in one message."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hpcml.training import fast
from hpcml.training.replicas import Replicas

_ALIGNMENT = 16  # values; fused optimisers are slower on gradients that start elsewhere


class Exchange:
    """Gradients are copied once, into a flat buffer that keeps their layout. The optimiser reads them there."""

    def __init__(self, parameters: Sequence[Tensor], replicas: Replicas) -> None:
        self.parameters, self.replicas = parameters, replicas
        sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        *pieces, self.loss = self.flat.split([*sizes, 1])
        self.places = [piece.as_strided(own.shape, own.stride()) for piece, own in zip(pieces, parameters, strict=True)]

    def sum_(self, loss: Tensor) -> Tensor:
        """Returns the sum of the losses, which holds until the next call."""
        gradients = [own.grad if own.grad is not None else torch.zeros_like(own) for own in self.parameters]
        fast.in_place("copy_", self.places, gradients)
        self.loss.copy_(loss)
        self.replicas.sum_(self.flat)
        for parameter, place in zip(self.parameters, self.places, strict=True):
            if parameter.grad is not None:  # or else weight decay would reach an unused one
                parameter.grad = place
        return self.loss[0]
