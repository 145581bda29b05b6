"""Balancing the classes by repeating days of the rarer one."""

import numpy as np

from hpcml.experiment.variants import Model


def balanced_rows(model: Model, y: np.ndarray, seed: int) -> np.ndarray:
    """Rising indices into `y` to train on: each once, unless the model oversamples."""
    rows = np.arange(len(y))
    if not model.settings["oversample"]:
        return rows
    fewer, more = sorted([rows[y == 1], rows[y == 0]], key=len)
    repeated = np.resize(np.random.default_rng(seed).permutation(fewer), len(more))
    return np.sort(np.concatenate([repeated, more]))
