"""Scores with their intervals, model by model."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import BLUE, ORANGE, WIDTH

_STYLES = {"validation": (ORANGE, "s", -0.15), "test": (BLUE, "o", 0.15)}


def ranking_chart(models: Sequence[str], scores: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """`scores[heading][split]` holds a value, a low and a high for each model."""
    figure = Figure(figsize=(WIDTH, 1 + 0.32 * len(models)), layout="constrained")
    rows = np.arange(len(models))
    axes = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for panel, (heading, splits) in zip(axes, scores.items(), strict=True):
        for split, (value, low, high) in splits.items():
            colour, marker, offset = _STYLES[split]
            panel.hlines(rows + offset, low, high, color=colour, linewidth=1.2)
            panel.plot(value, rows + offset, marker, color=colour, markersize=4, label=split)
        panel.set_xlabel(heading)
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set(yticks=rows, yticklabels=models, ylim=(len(models) - 0.5, -0.5))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure
