"""Fitting a user's own network into a task. It maps images to images or to flat values, and need know nothing else."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hpcml.errors import MemberError
from hpcml.models.geometry import Geometry
from hpcml.models.output_layers import Interpolate, Pick


class PlainNetwork(nn.Module):
    """`build` is given those of the sizes that it asks for by name. `shapes` are what one sample may give.

    The network and its inputs keep torch's usual layout, since `view` fails on any other.
    """

    def __init__(self, build: Callable[..., Any], shapes: Sequence[tuple[int, ...]], **sizes: int) -> None:
        super().__init__()
        asked = inspect.signature(build).parameters
        takes_all = any(own.kind is own.VAR_KEYWORD for own in asked.values())
        try:
            self.network = build(**{name: size for name, size in sizes.items() if takes_all or name in asked})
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
    """All modules but a user's own."""
    return (
        []
        if isinstance(network, PlainNetwork)
        else [network, *(m for child in network.children() for m in built_in(child))]
    )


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
    own = PlainNetwork(build, shapes, channels=channels, outputs=outputs, rows=rows, columns=columns, points=points)
    if len(own.shape) < 3:
        return nn.Sequential(own, nn.Flatten(), nn.Unflatten(1, (outputs, points)))
    image = geometry.as_image()
    return nn.Sequential(own, Interpolate(image), Pick(image.wanted.ravel().nonzero()[0]))


def for_maps(build: Callable[..., Any], channels: int, outputs: int, rows: int, columns: int) -> nn.Module:
    return PlainNetwork(
        build, [(outputs, rows, columns)], channels=channels, outputs=outputs, rows=rows, columns=columns
    )
