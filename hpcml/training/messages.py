"""The two ways in which gradients travel between ranks: summed in a bucket, or as the factors of a dense layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpcml.training import fast
from hpcml.training.replicas import Replicas, Wait

_ALIGNMENT = 16  # in values; fused optimisers are slower on gradients that start at other offsets
_FEWEST_BYTES = 2**18  # of a bucket; a smaller message costs more in latency than it gains by leaving early
_MOST_BUCKETS = 8


def bucket_ends(sizes: Sequence[int]) -> list[int]:
    """Cut gradients of these bytes into buckets, and return the index after each."""
    least, ends, filled = max(_FEWEST_BYTES, sum(sizes) / _MOST_BUCKETS), [], 0
    for end, size in enumerate(sizes, 1):
        filled += size
        if filled >= least or end == len(sizes):
            ends.append(end)
            filled = 0
    return ends


class Bucket:
    """Gradients that are copied into one flat buffer and summed there, with one more number for the loss."""

    def __init__(self, parameters: Sequence[Tensor], name: str) -> None:
        self.parameters, self.name = parameters, name
        sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        *pieces, self.loss = self.flat.split([*sizes, 1])
        self.places = [piece.as_strided(p.shape, p.stride()) for piece, p in zip(pieces, parameters, strict=True)]

    def is_ready(self) -> bool:
        return all(parameter.grad is not None for parameter in self.parameters)

    def send(self, replicas: Replicas) -> Wait:
        gradients = [p.grad if p.grad is not None else torch.zeros_like(p) for p in self.parameters]
        fast.in_place("copy_", self.places, gradients)
        return replicas.start_sum(self.flat, self.name)

    def deliver(self) -> None:
        for parameter, place in zip(self.parameters, self.places, strict=True):
            if parameter.grad is not None:  # weight decay must not reach a parameter that the loss does not use
                parameter.grad = place


def factors_pay(layer: nn.Linear, rows: int) -> bool:
    """Tell whether a dense layer's factors, with this many rows over all ranks, are under half of its gradient."""
    return 2 * rows * sum(layer.weight.shape) <= layer.weight.numel()


class Factors:
    """A dense layer's inputs and output gradients. Every rank gets those of all, and their product is the gradient.

    That is the "sufficient factor broadcasting" of Poseidon (Zhang et al., 2017).
    """

    def __init__(self, layer: nn.Linear, most_rows: int, replicas: Replicas, name: str) -> None:
        self.layer, self.name, self._is_ready = layer, name, False
        self._multiply = fast.multiplier(layer.weight)
        # A rank with a smaller share of the batch leaves rows of zeros.
        self.table = layer.weight.new_zeros(replicas.size, most_rows, sum(layer.weight.shape))
        self.own_gradients, self.own_inputs = self.table[replicas.rank].split([*layer.weight.shape], dim=1)

    def note(self, inputs: Tensor, gradients: Tensor) -> None:
        self.own_inputs[: len(inputs)], self.own_gradients[: len(inputs)], self._is_ready = inputs, gradients, True

    def is_ready(self) -> bool:
        return self._is_ready

    def send(self, replicas: Replicas) -> Wait:
        self._is_ready = False
        return replicas.start_gather(self.table, self.name)

    def deliver(self) -> None:
        gradients, inputs = self.table.flatten(0, 1).split([*self.layer.weight.shape], dim=1)
        self.layer.weight.grad = self._multiply(gradients.T, inputs)
