"""A least-squares line for each point, from the predictors interpolated to that point."""

import numpy as np

from hpcml.chunks import Rows, spans
from hpcml.models.geometry import Geometry

_STABILISER = 1e-6  # for predictors that are constant at a point, such as orography
_VALUES_A_PIECE = 2**22


def fit(x: Rows, y: Rows, *, geometry: Geometry, blocks: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Fit y = b + w.x at each point. `x` is days x variables x rows x columns, `y` days x points with NaN for gaps."""
    size = x.shape[1] + 1
    gram, moments = np.zeros((y.shape[1], size, size)), np.zeros((y.shape[1], size, 1))
    for span in day_spans(x.shape, y.shape[1]):
        values = y[span].T[:, :, None].astype(float)
        local = geometry.interpolate(x[span]).transpose(2, 0, 1)
        design = np.concatenate([local, np.ones_like(values)], axis=2) * ~np.isnan(values)
        gram += design.mT @ design
        moments += design.mT @ np.nan_to_num(values)
    # A point with fewer days than unknowns still gets a sane line, from a prior worth a tenth of a day.
    penalty = (0.1 + _STABILISER * gram[:, -1:, -1:]) * np.diag([1.0] * (size - 1) + [1e-12])
    return {"weights": np.linalg.solve(gram + penalty, moments)[..., 0].T}


def predict(arrays: dict[str, np.ndarray], x: np.ndarray, geometry: Geometry) -> np.ndarray:
    slopes, intercepts = arrays["weights"][:-1], arrays["weights"][-1]
    local = (geometry.interpolate(x[span]) for span in day_spans(x.shape, len(intercepts)))
    return np.concatenate([np.einsum("dvp,vp->dp", piece, slopes) for piece in local]) + intercepts


def day_spans(shape: tuple[int, ...], points: int) -> list[slice]:
    """Split the days of an array of this `shape` into slices that stay small after interpolation to `points`."""
    return spans(shape[0], _VALUES_A_PIECE // (shape[1] * max(points, shape[2] * shape[3])))
