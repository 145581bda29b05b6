"""Taking long arrays a piece at a time."""

from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np


class Rows(Protocol):
    """An array, or something that reads a run of its rows when asked."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, span: slice, /) -> np.ndarray: ...


def spans(total: int, length: int) -> list[slice]:
    """Return consecutive slices that cover `total` places. Each has `length` places (at least 1), but for the last."""
    length = max(1, length)
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def tiles(size: int, side: int, margin: int) -> list[tuple[slice, slice]]:
    """Along one axis of a scene: the cells that each tile sees, with its margin, and those that it keeps."""
    kept = spans(size, size if size <= side + 2 * margin else side)
    return [(slice(max(0, span.start - margin), min(size, span.stop + margin)), span) for span in kept]


def cut(values: np.ndarray, length: int) -> list[np.ndarray]:
    return [values[span] for span in spans(len(values), length)]


def joined(pieces: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the pieces' arrays, name by name."""
    pieces = list(pieces)
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
