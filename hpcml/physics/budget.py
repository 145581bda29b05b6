"""The spectral energy budget of Augier and Lindborg (2013), moved from the sphere to a plane. All units are SI."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.integrate import cumulative_trapezoid

from hpcml.errors import InputError
from hpcml.physics.bands import Bands
from hpcml.physics.convection import DRY_GAS_CONSTANT, GRAVITY, HEAT_CAPACITY, KAPPA

REFERENCE_PRESSURE = 1e5

_LEAST_STABILITY = 1e-6  # N², or 0.03 K/km; G and A grow without bound as it nears zero
_LEAST_CHANGE = 1e-6  # of the largest value; below it lies the rounding of single precision


class Levels(NamedTuple):
    values: np.ndarray  # from the ground up
    is_pressure: bool

    def label(self, index: int) -> str:
        return f"{self.values[index] / 100:g} hPa" if self.is_pressure else f"{self.values[index]:g} m"

    def exner(self, profile: np.ndarray, is_potential: bool = True) -> np.ndarray:
        """Return the Exner function Π = T/θ of each level, which is (p / 1000 hPa)^κ.

        On height levels it is hydrostatic, from a `profile` of θ (or of T) and 1000 hPa at height zero.
        """
        if self.is_pressure:
            return (self.values / REFERENCE_PRESSURE) ** KAPPA
        integral = self.values[0] / profile[0] + cumulative_trapezoid(1 / profile, self.values, initial=0)
        fall = GRAVITY / HEAT_CAPACITY * integral
        return 1 - fall if is_potential else np.exp(-fall)

    def density(self, theta: np.ndarray) -> np.ndarray:
        """Return the density p / (R Π θ) of each level, from a profile of θ."""
        return REFERENCE_PRESSURE * self.exner(theta) ** (1 / KAPPA - 1) / (DRY_GAS_CONSTANT * theta)

    def per_metre(self, theta: np.ndarray) -> np.ndarray:
        """Return the vertical coordinate's change per metre of height: -g times density for pressure, or else 1."""
        return -GRAVITY * self.density(theta) if self.is_pressure else np.ones(len(theta))


class State(NamedTuple):
    """The fields at one time, each with the axes level, y and x."""

    u: np.ndarray
    v: np.ndarray
    w: np.ndarray  # dp/dt on pressure levels
    theta: np.ndarray
    heating: np.ndarray  # of theta


class Budget(NamedTuple):
    """The terms of the budget, as mass-weighted means over the levels."""

    bands: np.ndarray  # 4 x bands: K, A, G and C
    totals: np.ndarray  # the same four, from the unfiltered and untapered fields
    transfer: np.ndarray  # receiver x giver


def budget(state: State, levels: Levels, bands: Bands) -> Budget:
    """Return each band's kinetic and available potential energy (K, A), generation G, conversion C and transfer T.

    With s the height or the pressure, w its rate of change, Q the heating, <> the horizontal mean, and B = g/<θ> on
    height levels or -R Π/p on pressure levels, band n has

        K = ½<u_n·u_n>    A = ½ B/∂s<θ> <θ_n²>    G = B/∂s<θ> <θ_n Q_n>    C = B <w_n θ_n>
        T(n, m) = -<u_n·(u·∇u_m + ½ u_m ∇·u)> + ½<w (u_m·∂s u_n - u_n·∂s u_m)>

    T is the gain of band n from band m. The linearised ∂t θ' = Q' - w' ∂s<θ> gives ∂t A = G - C.
    """
    theta = state.theta.mean(axis=(1, 2))
    derivative = np.asarray(np.gradient(np.eye(len(theta)), levels.values, axis=0))
    lapse, per_metre = derivative @ theta, levels.per_metre(theta)
    _check_stable(GRAVITY / theta * lapse * per_metre, levels)
    buoyancy = GRAVITY / (theta * per_metre)
    thickness = np.convolve(np.abs(np.diff(levels.values)), [0.5, 0.5])
    mass = thickness * levels.density(theta) / np.abs(per_metre)

    by_band, totals, transfer = np.zeros((4, bands.count)), np.zeros(4), np.zeros((bands.count, bands.count))
    for level, share in enumerate(mass / mass.sum()):
        near = slice(max(0, level - 1), level + 2)
        shear = [np.tensordot(derivative[level, near], wind[near], 1) for wind in (state.u, state.v)]
        fields = np.stack([*(field[level] for field in state), *shear])
        fields[3] -= theta[level]
        spectra, triples_kept = _spectra(fields, bands)
        gamma = buoyancy[level] / lapse[level]
        # Each product of two fields: its term, its factor, and the fields' places in `State`.
        products = [(0, 0.5, 0, 0), (0, 0.5, 1, 1), (1, gamma / 2, 3, 3), (2, gamma, 3, 4), (3, buoyancy[level], 3, 2)]
        for term, factor, first, second in products:
            by_band[term] += share * factor * bands.cospectrum(spectra[first], spectra[second])
            totals[term] += share * factor * np.mean(fields[first] * fields[second])
        exchange = _transfer(spectra[:3], spectra[5:], bands)
        exchange[1:, 1:] /= triples_kept  # an exchange with the mean wind is a product of only two departures
        transfer += share * exchange
    by_band[1:, 0] = 0  # θ' has no mean
    return Budget(by_band, totals, transfer)


def steady_changes(series: np.ndarray) -> np.ndarray:
    """1 for what rises at every step along the first axis, -1 for what falls at every step, and otherwise 0."""
    steps, least = np.diff(series, axis=0), _LEAST_CHANGE * np.abs(series).max()
    return (steps > least).all(axis=0).astype("i1") - (steps < -least).all(axis=0)


def _check_stable(stability: np.ndarray, levels: Levels) -> None:
    unstable = np.flatnonzero(~(stability >= _LEAST_STABILITY))
    if len(unstable):
        ends = " to ".join(map(levels.label, np.unique(unstable[[0, -1]])))
        raise InputError(
            f"the mean stratification is neutral or unstable on {len(unstable)} of {len(stability)} levels ({ends}), "
            "where available potential energy has no meaning. Leave them out with --bottom or --top."
        )


def _spectra(fields: np.ndarray, bands: Bands) -> tuple[np.ndarray, float]:
    """Return the Fourier coefficients of a level's `State` and shear, rescaled for the variance lost to the taper.

    Also return the share of a triple product of wind anomalies that remains after this rescaling.
    """
    departure = bands.departure(fields)
    u, v, *others = departure[:5] ** 2
    wind = bands.kept(u + v)
    kept = np.array([wind, wind, *map(bands.kept, others), wind, wind])
    spectra = bands.spectrum(departure) / np.sqrt(kept)[:, None, None]
    spectra[:, 0, 0] = fields.mean(axis=(1, 2))
    return spectra, bands.kept(u + v, 3) / wind**1.5


def _transfer(wind: np.ndarray, shear: np.ndarray, bands: Bands) -> np.ndarray:
    """T on one level, from the coefficients of u, v, w and of the vertical derivatives of u, v.

    T is antisymmetric, so each band need only give to the longer ones. Those triads fit without aliasing on a grid that
    shrinks with the band's wavenumbers, and all bands together cost about two on the grid padded by 3/2.
    """
    # The two-cell wave of an even axis has no phase, and so no derivative.
    most = (np.array(bands.shape) - 1) // 2
    found, receiving = np.zeros((bands.count, bands.count)), np.zeros(2, int)
    for giver in range(1, bands.count):
        band = bands.labels == giver
        extent = [
            np.abs(bands.rows[band.any(axis=1)]).max(initial=0),
            bands.columns[:, band.any(axis=0)].max(initial=0),
        ]
        giving = np.minimum(extent, most)
        carrying = np.minimum(giving + receiving, most)
        shape = tuple(fft.next_fast_len(int(n), real=True) for n in giving + receiving + carrying + 1)

        ky, kx = _wavenumbers(bands, carrying)
        carrier = _cut(wind, carrying)
        u, v, w, divergence = _on_grid(np.stack([*carrier, 1j * (kx * carrier[0] + ky * carrier[1])]), shape)
        ky, kx = _wavenumbers(bands, receiving)
        gain = np.zeros((len(ky), kx.size))
        for component in (0, 1):
            part, part_shear = _on_grid(
                _cut(np.stack([wind[component], shear[component]]), giving) * _cut(band, giving), shape
            )
            products = np.stack([u * part, v * part, w * part, divergence * part - w * part_shear])
            flux_x, flux_y, flux_up, rest = _coefficients(products, receiving)
            tendency = rest / 2 - 1j * (kx * flux_x + ky * flux_y)
            gain += (_cut(wind[component], receiving).conj() * tendency).real
            gain += (_cut(shear[component], receiving).conj() * flux_up).real / 2
        gain *= bands.copies[:, : kx.size]
        found[:giver, giver] = np.bincount(_cut(bands.labels, receiving).ravel(), gain.ravel(), giver)[:giver]
        receiving = np.maximum(receiving, giving)
    return found - found.T


@functools.cache
def _rows(waves: int) -> np.ndarray:
    return np.r_[: waves + 1, -waves:0]


def _cut(coefficients: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Keep the coefficients of up to `reach` waves along y and x."""
    return coefficients[..., _rows(reach[0]), : reach[1] + 1]


def _wavenumbers(bands: Bands, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _rows(reach[0])[:, None] * bands.fundamental[0], np.arange(reach[1] + 1) * bands.fundamental[1]


def _on_grid(cut: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Transform coefficients to a grid, one axis at a time so that the columns of zeros are skipped."""
    padded = np.zeros((len(cut), shape[0], cut.shape[2]), complex)
    padded[:, _rows(cut.shape[1] // 2)] = cut
    return fft.irfft(fft.ifft(padded, axis=1, norm="forward", overwrite_x=True), shape[1], norm="forward")


def _coefficients(fields: np.ndarray, reach: np.ndarray) -> np.ndarray:
    return _cut(fft.fft(fft.rfft(fields, norm="forward")[..., : reach[1] + 1], axis=1, norm="forward"), reach)
