"""A random forest (Breiman, 2001) for events, fitted by scikit-learn and stored as flat arrays of nodes."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from hpcml.chunks import cut, spans

_WALKS_AT_ONCE = 2**15  # pairs of a sample and a tree; this many stay in cache


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, trees: int) -> dict[str, np.ndarray]:
    # A second thread takes the core that idles while a pool's last member is fitted. It changes no tree.
    forest = RandomForestClassifier(trees, random_state=seed, n_jobs=2).fit(x, y)
    return nodes_of(forest) | {"probability": np.concatenate([member.tree_.value[:, 0, 1] for member in forest])}


def predict(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the share of the trees' votes for an event, for each row of samples x features."""
    return mean_of_leaves(arrays, arrays["probability"], x)


def nodes_of(forest: Any) -> dict[str, np.ndarray]:
    """Return the nodes of all trees as flat arrays, numbered consecutively. A leaf has itself as both children."""
    fitted = [member.tree_ for member in forest]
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
    }


def mean_of_leaves(arrays: dict[str, np.ndarray], values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return, for each row of samples x features, the mean of `values` at the leaves that it reaches."""
    x = np.ascontiguousarray(x, np.float32)  # scikit-learn places its thresholds between float32 values
    roots, children, feature = (arrays[name].astype(np.intp).ravel() for name in ("roots", "children", "feature"))
    total = np.zeros(len(x))
    for span in spans(len(x), _WALKS_AT_ONCE):
        for some_roots in cut(roots, _WALKS_AT_ONCE // len(x[span])):
            leaves = _walk(some_roots, children, feature, arrays["threshold"], x[span])
            for of_one_tree in values[leaves]:  # in a fixed order, so that the size of `x` changes no rounding
                total[span] += of_one_tree
    return total / len(roots)


def _walk(
    roots: np.ndarray, children: np.ndarray, feature: np.ndarray, threshold: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Return the leaf that each sample reaches in each tree, as trees x samples."""
    leaves = np.repeat(roots, len(x))
    nodes, walks, rows = leaves, np.arange(len(leaves)), np.tile(np.arange(len(x)) * x.shape[1], len(roots))
    while len(walks):
        for _ in range(4):
            above, nodes = (
                nodes,
                children.take(2 * nodes + (x.take(rows + feature.take(nodes)) > threshold.take(nodes))),
            )
        leaves[walks] = nodes
        moving = np.flatnonzero(above != nodes)
        nodes, walks, rows = nodes[moving], walks[moving], rows[moving]
    return leaves.reshape(len(roots), len(x))
