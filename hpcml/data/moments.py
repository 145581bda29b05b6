"""Per-channel statistics that can be taken in pieces and merged."""

from typing import Any

import numpy as np

Moments = dict[str, Any]


def of(x: np.ndarray) -> Moments:
    """Of samples x channels x space."""
    axes = (0, *range(2, x.ndim))
    return {
        "count": x.size // x.shape[1],
        "mean": x.mean(axis=axes, dtype=np.float64).tolist(),
        "std": x.std(axis=axes, dtype=np.float64).tolist(),
        "min": x.min(axis=axes).tolist(),
        "max": x.max(axis=axes).tolist(),
    }


def merge(pieces: list[Moments]) -> Moments:
    count, mean, std, low, high = (np.array([p[key] for p in pieces]) for key in ("count", "mean", "std", "min", "max"))
    overall = np.average(mean, axis=0, weights=count)
    variance = np.average(std**2 + (mean - overall) ** 2, axis=0, weights=count)
    return {
        "count": int(count.sum()),
        "mean": overall.tolist(),
        "std": np.sqrt(variance).tolist(),
        "min": low.min(axis=0).tolist(),
        "max": high.max(axis=0).tolist(),
    }
