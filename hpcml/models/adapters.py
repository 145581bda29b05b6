"""Fitting a plain network, such as a user's own, into a task. It maps images to images or to flat values."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hpcml.errors import MemberError
from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import Interpolate, Pick, stacked
from hpcml.models.table import call_with


class PlainNetwork(nn.Module):
    """`build` is given those of the sizes that it asks for by name. `shapes` are what one sample may give.

    The network and its inputs keep torch's usual layout, since `view` fails on any other.
    """

    def __init__(self, build: Callable[..., Any], shapes: Sequence[tuple[int, ...]], **sizes: int) -> None:
        super().__init__()
        try:
            self.network = call_with(build, **sizes)
        except TypeError as error:
            raise MemberError(f"{error}. It is offered these by name: {', '.join(sizes)}.") from error
        if not isinstance(self.network, nn.Module):
            raise MemberError(f"{build.__name__} must return a torch.nn.Module.")
        with torch.no_grad():  # which also gives lazy layers their sizes
            self.shape = tuple(
                self.network.eval()(torch.zeros(2, sizes["channels"], sizes["rows"], sizes["columns"])).shape[1:]
            )
        if self.shape not in shapes:
            raise MemberError(f"{build.__name__} gives {self.shape} for a sample, and must give one of {list(shapes)}.")

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.contiguous())


def built_in(network: nn.Module) -> list[nn.Module]:
    """All modules outside plain networks, which may be a user's."""
    if isinstance(network, PlainNetwork):
        return []
    return [network, *(module for child in network.children() for module in built_in(child))]


class Classifier(nn.Module):
    """Two logits, from one or two. The second starts at the `prior` log-odds."""

    prior: Tensor

    def __init__(self, build: Callable[..., Any], channels: int, rows: int, columns: int) -> None:
        super().__init__()
        self.own = PlainNetwork(build, [(), (1,), (2,)], channels=channels, outputs=1, rows=rows, columns=columns)
        self.register_buffer("prior", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        logits = self.own(x).reshape(len(x), -1)
        log_odds = (logits.diff() if logits.shape[1] == 2 else logits) + self.prior
        return nn.functional.pad(log_odds, (1, 0))


def for_points(build: Callable[..., Any], channels: int, outputs: int, geometry: Geometry) -> nn.Module:
    """Maps on the predictors' grid are interpolated to the target."""
    points, (rows, columns) = len(geometry.points), geometry.shape
    shapes = [(outputs, rows, columns), (outputs, points), (outputs * points,)]
    plain = PlainNetwork(build, shapes, channels=channels, outputs=outputs, rows=rows, columns=columns, points=points)
    if len(plain.shape) < 3:
        return nn.Sequential(plain, nn.Flatten(), nn.Unflatten(1, (outputs, points)))
    image = geometry.as_image()
    return nn.Sequential(plain, Interpolate(image), Pick(image.wanted.ravel().nonzero()[0]))


class WithNoise(nn.Module):
    """Gives a network further input maps, from the first of a flat batch of normal numbers."""

    def __init__(self, network: nn.Module, maps: int) -> None:
        super().__init__()
        self.network, self.maps = network, maps

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        return self.network(stacked(x, noise[:, : self.maps * x[0, 0].numel()].unflatten(1, (-1, *x.shape[2:]))))


def for_maps(build: Callable[..., Any], channels: int, outputs: int, rows: int, columns: int) -> nn.Module:
    return PlainNetwork(
        build, [(outputs, rows, columns)], channels=channels, outputs=outputs, rows=rows, columns=columns
    )
