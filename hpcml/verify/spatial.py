"""Scores of the texture of fields. The last two axes are rows and columns, and NaN marks a missing cell."""

import numpy as np
from scipy import fft, ndimage

from hpcml.verify.bootstrap import ratio


def subgrid_squares(fields: np.ndarray, parents: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return each field's sum of (value - mean of its coarse cell)².

    `parents` gives the coarse row of each fine row, and the same for columns.
    """
    rows, columns = (np.equal.outer(np.unique(parent), parent).astype(np.float32) for parent in parents)
    values = np.nan_to_num(fields)
    total, cells = (rows @ layer @ columns.T for layer in (values, np.float32(1) - np.isnan(fields)))
    return np.square(values).sum(axis=(-2, -1), dtype=float) - (total**2 / cells.clip(1)).sum(
        axis=(-2, -1), dtype=float
    )


def roughness(fields: np.ndarray) -> np.ndarray:
    """Return each field's sum of |f[i - 1] - 2 f[i] + f[i + 1]| along both axes."""
    return np.add(*(np.nansum(np.abs(np.diff(fields, 2, axis)), axis=(-2, -1), dtype=float) for axis in (-2, -1)))


def fraction_sums(forecast: np.ndarray, truth: np.ndarray, threshold: float, window: int) -> np.ndarray:
    """Return each field's sums of (f - g)^2 and f^2 + g^2, as ... x 2. The fractions skill score is 1 - their ratio.

    f and g are the forecast and true shares of the known cells in `window` x `window` that reach the threshold (Roberts
    and Lean, 2008).
    """
    known = ~np.isnan(forecast + truth)
    # Mostly nothing is missing, and one count serves all fields.
    counted = known.reshape(-1, *known.shape[-2:])[0] if known.all() else known
    f, g, cells = (
        ndimage.uniform_filter(mask, window, np.float32, "constant", axes=(-2, -1))
        for mask in (known & (forecast >= threshold), known & (truth >= threshold), counted)
    )
    weights = counted / cells.clip(1e-6) ** 2
    return np.stack([(term * weights).sum(axis=(-2, -1), dtype=float) for term in ((f - g) ** 2, f**2 + g**2)], -1)


def power_spectrum(fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return wavelengths in cells and the radially averaged power spectrum, as a mean over the fields.

    A mode's power is |FFT / cells|², so all modes add up to the variance. A missing cell takes the field's mean.
    """
    shape, known = fields.shape[-2:], ~np.isnan(fields)
    mean = np.nansum(fields, axis=(-2, -1), keepdims=True) / known.sum(axis=(-2, -1), keepdims=True).clip(1)
    modes = fft.fft2(np.where(known, fields - mean.astype(fields.dtype), 0), norm="forward")
    power = (modes.real**2 + modes.imag**2).reshape(-1, modes[..., 0].shape[-1] * shape[1]).mean(axis=0, dtype=float)
    ring = np.rint(min(shape) * np.hypot(*np.meshgrid(*map(fft.fftfreq, shape), indexing="ij"))).astype(int).ravel()
    rings = np.arange(1, min(shape) // 2 + 1)
    return min(shape) / rings, ratio(np.bincount(ring, power), np.bincount(ring).astype(float))[rings]


def rank_counts(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the rank histogram (draws + 1 counts) of `truth` among the draws on the second axis of `draws`.

    Ties share their ranks evenly. Cells in which all draws equal the truth, as in dry areas, are left out.
    """
    size = draws.shape[1] + 1
    below, equal = ((test(draws, truth[:, None])).sum(axis=1) for test in (np.less, np.equal))
    counted = ~np.isnan(truth + draws[:, 0]) & (equal < size - 1)
    first, ties = below[counted], equal[counted] + 1
    return np.cumsum(np.bincount(first, 1 / ties, size + 1) - np.bincount(first + ties, 1 / ties, size + 1))[:size]


def eigenspectrum(samples: np.ndarray, modes: int = 60, resamples: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances of the leading EOFs of samples x cells, and their bootstrap standard deviations.

    The variance of mode k is s_k² / (samples - 1), with s_k the singular value of the anomalies (Yan et al., 2026).
    """
    centred = np.nan_to_num(samples).astype(float)
    centred -= centred.mean(axis=0)
    count, modes = len(centred), min(modes, len(centred) - 1, centred.shape[1])
    if centred.shape[1] > count:  # the same distances between the samples, in fewer dimensions
        values, vectors = np.linalg.eigh(centred @ centred.T)
        centred = vectors * np.sqrt(values.clip(0))

    def variances(counts: np.ndarray) -> np.ndarray:
        rows = ((centred - counts @ centred / count) * np.sqrt(counts)[:, None])[counts > 0]
        found = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)[::-1].clip(0)
        return np.pad(found, (0, modes))[:modes] / (count - 1)

    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    spread = np.std(list(map(variances, drawn)), axis=0, ddof=1) if resamples else np.full(modes, np.nan)
    return variances(np.ones(count)), spread
