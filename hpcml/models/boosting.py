"""Gradient-boosted trees by CatBoost (Prokhorenkova et al., 2018), stored in its format as an array of bytes."""

import tempfile
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier, Pool
from scipy.ndimage import maximum_filter, uniform_filter

_PATIENCE = 50


def features(x: np.ndarray, patch: int) -> np.ndarray:
    """Return each cell's values, with their mean and maximum over the `patch` x `patch` cells around it.

    `x` is samples x steps x channels x rows x columns, and the result is samples x cells x features.
    """
    around = [statistic(x, patch, mode="nearest", axes=(3, 4)) for statistic in (uniform_filter, maximum_filter)]
    joined = np.concatenate([x, *around] if patch > 1 else [x], axis=1)
    return joined.reshape(len(x), -1, x.shape[3] * x.shape[4]).transpose(0, 2, 1)


def fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray, is_held: np.ndarray, *, seed: int, trees: int) -> np.ndarray:
    """Fit cases x features to 0/1 `y`. The cases `is_held` choose the number of trees; then all cases are fitted."""
    options = {"depth": 6, "learning_rate": 0.05, "random_seed": seed, "thread_count": 1, "border_count": 64}
    options |= {"verbose": False, "allow_writing_files": False}
    if all(len(np.unique(y[mask])) == 2 for mask in (is_held, ~is_held)):
        rest, held = (Pool(x[mask], y[mask], weight=weights[mask], thread_count=1) for mask in (~is_held, is_held))
        trial = CatBoostClassifier(trees, **options).fit(rest, eval_set=held, early_stopping_rounds=_PATIENCE)
        trees = min(trees, max(_PATIENCE, trial.tree_count_))
    with tempfile.TemporaryDirectory() as scratch:
        CatBoostClassifier(trees, **options).fit(x, y, sample_weight=weights).save_model(f"{scratch}/model")
        return np.frombuffer(Path(scratch, "model").read_bytes(), np.uint8)


def log_odds(model: np.ndarray, x: np.ndarray) -> np.ndarray:
    return CatBoostClassifier().load_model(blob=model.tobytes()).predict(x, "RawFormulaVal", thread_count=1)
