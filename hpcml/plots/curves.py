"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hpcml.plots.panels import BLUE, ORANGE, panels


class Curve(NamedTuple):
    steps: np.ndarray
    train: np.ndarray
    validation: np.ndarray | None
    kept_step: int


def learning_curves(models: Mapping[str, Sequence[Curve]]) -> Figure:
    figure, axes = panels(models, "Step", "Loss")
    for panel, curves in zip(axes, models.values(), strict=True):
        losses = []
        for curve in curves:
            panel.plot(curve.steps, curve.train, color=BLUE, linewidth=0.8, alpha=0.7)
            losses.append(curve.train)
            if curve.validation is not None:
                panel.plot(curve.steps, curve.validation, color=ORANGE, linewidth=0.8, alpha=0.7)
                kept = curve.steps == curve.kept_step
                panel.plot(curve.steps[kept], curve.validation[kept], "o", color="black", markersize=3, zorder=3)
                losses.append(curve.validation)
        # One early spike would flatten all the rest.
        everything = np.concatenate(losses)
        panel.set(xlim=(0, None), ylim=(0, 1.05 * min(everything.max(), 2 * np.percentile(everything, 80)) or 1))
    keys = {"training": Line2D([], [], color=BLUE)}
    if any(curve.validation is not None for curves in models.values() for curve in curves):
        keys["validation"] = Line2D([], [], color=ORANGE)
        keys["kept"] = Line2D([], [], color="black", marker="o", markersize=3, linestyle="")
    figure.legend(keys.values(), keys, loc="outside upper right", ncols=3, frameon=False, fontsize=8)
    return figure
