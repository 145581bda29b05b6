"""A random forest, fitted by scikit-learn and kept as flat arrays of nodes."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, trees: int) -> dict[str, np.ndarray]:
    """The nodes of all trees, numbered through. A leaf is its own child on both sides."""
    fitted = [member.tree_ for member in RandomForestClassifier(trees, random_state=seed).fit(x, y)]
    roots = np.cumsum([0] + [tree.node_count for tree in fitted[:-1]])
    children = []
    for root, tree in zip(roots, fitted, strict=True):
        both = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(both < 0, np.arange(tree.node_count)[:, None], both))
    return {
        "roots": roots,
        "children": np.concatenate(children).astype(np.int32),
        "feature": np.concatenate([tree.feature for tree in fitted]).clip(0).astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in fitted]),
        "probability": np.concatenate([tree.value[:, 0, 1] for tree in fitted]),
    }


def predict(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The share of the trees' votes for an event."""
    x = x.astype(np.float32)  # scikit-learn places its thresholds between float32 values
    samples = np.arange(len(x))[:, None]
    nodes = np.tile(arrays["roots"], (len(x), 1))
    while True:
        go_right = x[samples, arrays["feature"][nodes]] > arrays["threshold"][nodes]
        below = arrays["children"][nodes, go_right.astype(np.intp)]
        if np.array_equal(below, nodes):
            return arrays["probability"][nodes].mean(axis=1)
        nodes = below
