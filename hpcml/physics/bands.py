"""Splitting fields on an even plane grid into bands of wavelength. Arrays end in y and x; lengths are in m."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

SMALL_SCALES = 25e3  # the default bands have an edge here

_BANDS = 11
_ON_EDGE = 1 + 1e-5  # coordinates in single precision must not move a wave across an edge
_TAPERED = 0.1  # of an open axis, at each end
_ROUGHEST_SEAM = 3


class Bands:
    """Bands of wavelength: band 0 is the horizontal mean, and the others run from long waves to short ones.

    A wave on an edge is in the longer band. `shape`, `spacing` and `periodic` are for y and x.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        spacing: tuple[float, float],
        periodic: Sequence[bool] = (True, True),
        edges: Sequence[float] | None = None,
    ) -> None:
        self.shape, self.periodic = shape, periodic
        self.rows = np.rint(fft.fftfreq(shape[0]) * shape[0]).astype(int)[:, None]
        self.columns = np.arange(shape[1] // 2 + 1)[None]
        self.fundamental = 2 * np.pi / np.multiply(shape, spacing)
        with np.errstate(divide="ignore"):
            lengths = 2 * np.pi / np.hypot(self.rows * self.fundamental[0], self.columns * self.fundamental[1])
        waves = np.unique(lengths)[:-1]
        inner = _default_edges(waves, 2 * max(spacing)) if edges is None else np.unique(edges)
        self.edges = np.r_[inner.max(initial=waves[-1]), inner[::-1], inner.min(initial=waves[0])]
        self.count = len(self.edges)
        self.labels = self.count - 1 - np.searchsorted(inner, lengths * _ON_EDGE)
        self.labels[0, 0] = 0
        # A real transform leaves out the mirror image of most columns.
        self.copies = np.where((self.columns == 0) | (2 * self.columns == shape[1]), 1.0, 2.0)
        tapers = [np.ones(size) if wraps else _taper(size) for size, wraps in zip(shape, periodic, strict=True)]
        self.window = np.outer(tapers[0], tapers[1])

    def departure(self, fields: np.ndarray) -> np.ndarray:
        """Return the fields less their mean, and less their least-squares trend along each non-periodic axis."""
        departure = fields - fields.mean(axis=(-2, -1), keepdims=True)
        for axis, wraps in zip((-2, -1), self.periodic, strict=True):
            if not wraps:
                ramp = np.linspace(-1, 1, self.shape[axis]).reshape((-1, 1) if axis == -2 else (1, -1))
                departure -= ramp * (departure * ramp).mean(axis=(-2, -1), keepdims=True) / np.mean(ramp**2)
        return departure

    def kept(self, variance: np.ndarray, power: int = 2) -> float:
        """Return the share of a product of `power` anomalies that survives the taper, given a map of their variance.

        It is 1 for a storm clear of the edges, and never less than for a uniform variance.
        """
        if all(self.periodic) or not variance.any():
            return 1.0
        weights = self.window**power
        return max(np.vdot(weights, variance) / variance.sum(), weights.mean())

    def spectrum(self, departure: np.ndarray) -> np.ndarray:
        """Return the Fourier coefficients of the tapered fields, as ... x ny x (nx // 2 + 1)."""
        return fft.rfft2(departure * self.window, norm="forward")

    def cospectrum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each band's part of the mean product of two fields: the sum of Re(a b*) over its coefficients."""
        return np.bincount(self.labels.ravel(), (self.copies * (first * second.conj()).real).ravel(), self.count)


def roughness(field: np.ndarray) -> np.ndarray:
    """Return, for y and x, the mean squared step between opposite edges and that between neighbouring cells.

    `field` has the axes level, y and x. The 2 x 2 results of several times can be added, for `is_periodic`.
    """
    found = []
    for axis, others in ((1, (0, 2)), (2, (0, 1))):
        seam, *steps = np.square(field - np.roll(field, 1, axis)).mean(axis=others)
        found.append((seam, max(np.mean(steps), steps[0], steps[-1])))
    return np.array(found)


def is_periodic(roughness: np.ndarray) -> np.ndarray:
    """Tell whether each axis wraps around: its opposite edges differ little more than neighbouring cells do."""
    return roughness[..., 0] <= _ROUGHEST_SEAM * roughness[..., 1]


def _taper(size: int) -> np.ndarray:
    place = (np.arange(size) + 0.5) / size
    return np.sin(np.pi / 2 * np.minimum(1, np.minimum(place, 1 - place) / _TAPERED)) ** 2


def _default_edges(waves: np.ndarray, shortest: float) -> np.ndarray:
    """Space band edges evenly in log wavelength on either side of `SMALL_SCALES`, leaving no band empty."""
    longest = waves[-1]
    if shortest * _ON_EDGE < SMALL_SCALES < longest:
        below = int(
            np.clip(round(_BANDS * np.log(SMALL_SCALES / shortest) / np.log(longest / shortest)), 1, _BANDS - 1)
        )
        small = np.geomspace(shortest, SMALL_SCALES, below + 1)[1:-1]
        edges = np.r_[SMALL_SCALES, small, np.geomspace(SMALL_SCALES, longest, _BANDS - below + 1)[1:-1]]
    else:
        edges = np.geomspace(shortest, longest, _BANDS + 1)[1:-1]
    return edges[np.unique(np.searchsorted(waves * _ON_EDGE, edges), return_index=True)[1]]
