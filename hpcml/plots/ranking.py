"""Values with their intervals, row by row."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import BLUE, ORANGE, WIDTH

_STYLES = [(BLUE, "o"), (ORANGE, "s")]


def interval_chart(
    rows: Sequence[str], values: Mapping[str, Mapping[str, np.ndarray]], *, zero: bool = False
) -> Figure:
    """`values[heading][label]` holds a value, a low and a high for each row. A panel has one or two labels."""
    figure = Figure(figsize=(min(WIDTH, 3 + 3.5 * len(values)), 1 + 0.32 * len(rows)), layout="constrained")
    places = np.arange(len(rows))
    axes = figure.subplots(1, len(values), sharey=True, squeeze=False)[0]
    for panel, (heading, by_label) in zip(axes, values.items(), strict=True):
        for number, (label, (value, low, high)) in enumerate(by_label.items()):
            (colour, marker), offset = _STYLES[number], 0.3 * (number - (len(by_label) - 1) / 2)
            panel.hlines(places + offset, low, high, color=colour, linewidth=1.2)
            panel.plot(value, places + offset, marker, color=colour, markersize=4, label=label)
        if zero:
            panel.axvline(0, color="black", linewidth=0.6)
        panel.set_xlabel(heading)
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set(yticks=places, yticklabels=rows, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    return figure
