"""Reliability diagrams."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import BLUE, GREY, panels


def reliability_diagrams(models: Mapping[str, tuple[np.ndarray, ...]]) -> Figure:
    """Draw a panel for each model, from the bins that `verify.events.reliability` returns."""
    figure, axes = panels(models, "Forecast probability", "Observed frequency")
    for panel, (cases, probability, frequency) in zip(axes, models.values(), strict=True):
        share, width, filled = cases / cases.sum(), 1 / len(cases), cases > 0
        panel.bar((np.arange(len(cases)) + 0.5) * width, share, 0.9 * width, color=GREY, alpha=0.35)
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
        panel.plot(probability[filled], frequency[filled], color=BLUE, linewidth=1)
        panel.scatter(probability, frequency, 4 + 60 * np.sqrt(share), color=BLUE, clip_on=False, zorder=3)
        panel.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure
