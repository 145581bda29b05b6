"""Per-channel statistics that can be taken in pieces and merged."""

from typing import Any

import numpy as np

Moments = dict[str, Any]


def of(x: np.ndarray) -> Moments:
    """Return the count, mean, standard deviation and range of each channel, from samples x channels x space."""
    found = []
    for channel in range(x.shape[1]):
        values = x[:, channel].astype(np.float64).ravel()
        low, high, mean = values.min(), values.max(), values.mean()
        values -= mean
        found.append((mean, np.sqrt(np.square(values, out=values).mean()), low, high))
    return {"count": x.size // x.shape[1]} | dict(
        zip(("mean", "std", "min", "max"), np.transpose(found).tolist(), strict=True)
    )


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
