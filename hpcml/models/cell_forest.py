"""One random forest (Breiman, 2001) for all points. It sees a point's predictors, position and mean value."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from hpcml.chunks import Rows
from hpcml.models.forest import mean_of_leaves, nodes_of
from hpcml.models.geometry import Geometry
from hpcml.models.linear import day_spans

MOST_CASES = 500_000
MOST_CASES_A_TREE = 20_000
FEWEST_CASES_A_LEAF = 5


def fit(x: Rows, y: Rows, *, geometry: Geometry, blocks: np.ndarray, seed: int, trees: int) -> dict[str, np.ndarray]:
    """Fit anomalies. `x` is days x variables x rows x columns, and `y` days x points with NaN for gaps."""
    pieces, random = day_spans(x.shape, y.shape[1]), np.random.default_rng(seed)
    total, known = np.zeros((2, y.shape[1]))
    for values in (y[days] for days in pieces):
        total += np.nansum(values, axis=0, dtype=float)
        known += (~np.isnan(values)).sum(axis=0)
    mean, share, cases, anomalies = total / known.clip(1), MOST_CASES / known.sum(), [], []
    for days in pieces:
        values = y[days]
        chosen = ~np.isnan(values) & (random.random(values.shape) < share)
        cases.append(_features(x[days], geometry, mean)[chosen])
        anomalies.append((values - mean)[chosen])
    features = np.concatenate(cases)
    forest = RandomForestRegressor(
        trees,
        min_samples_leaf=FEWEST_CASES_A_LEAF,
        max_features=0.5,
        max_samples=min(MOST_CASES_A_TREE, len(features)),
        random_state=seed,
    ).fit(features, np.concatenate(anomalies))
    values = np.concatenate([member.tree_.value[:, 0, 0] for member in forest]).astype(np.float32)
    return nodes_of(forest) | {"anomaly": values, "mean": mean}


def predict(arrays: dict[str, np.ndarray], x: np.ndarray, geometry: Geometry) -> np.ndarray:
    anomalies = []
    for days in day_spans(x.shape, len(arrays["mean"])):
        features = _features(x[days], geometry, arrays["mean"])
        anomalies.append(mean_of_leaves(arrays, arrays["anomaly"], features.reshape(-1, features.shape[-1])))
    return np.concatenate(anomalies).reshape(len(x), -1) + arrays["mean"]


def _features(x: np.ndarray, geometry: Geometry, mean: np.ndarray) -> np.ndarray:
    """Return days x points x features: the interpolated predictors, then the point's position and mean."""
    place = np.column_stack([geometry.points, mean]).astype(np.float32)
    local = geometry.interpolate(x).transpose(0, 2, 1)
    return np.concatenate([local, np.broadcast_to(place, (len(x), *place.shape))], axis=2)
