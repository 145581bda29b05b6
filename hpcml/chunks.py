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


def cut(values: np.ndarray, length: int) -> list[np.ndarray]:
    return [values[span] for span in spans(len(values), length)]


def joined(pieces: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the pieces' arrays, name by name."""
    pieces = list(pieces)
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
