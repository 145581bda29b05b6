"""Balancing the classes by repeating days of the rarer one."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def balanced_rows(settings: Mapping[str, Any], y: np.ndarray, seed: int) -> np.ndarray:
    """Return sorted indices into `y` to train on. Each occurs once, unless the model oversamples."""
    rows = np.arange(len(y))
    if not settings["oversample"]:
        return rows
    fewer, more = sorted([rows[y == 1], rows[y == 0]], key=len)
    repeated = np.resize(np.random.default_rng(seed).permutation(fewer), len(more))
    return np.sort(np.concatenate([repeated, more]))
