"""Scatter plots of two scores of an ensemble's members."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import BLUE, ORANGE, panels


def member_scatter(models: Mapping[str, tuple[np.ndarray, np.ndarray]], x_label: str, y_label: str) -> Figure:
    """Draw a panel for each model, from its members' scores (members x 2) and the ensemble's two scores."""
    figure, axes = panels(models, x_label, y_label)
    for panel, (members, ensemble) in zip(axes, models.values(), strict=True):
        panel.plot(*members.T, "o", color=BLUE, markersize=4, alpha=0.7, label="member")
        panel.plot(*ensemble, "D", color=ORANGE, markersize=5, label="ensemble")
        if panel is not axes[0]:
            panel.sharex(axes[0])
            panel.sharey(axes[0])
    axes[0].autoscale()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    return figure
