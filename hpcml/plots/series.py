"""Values through time."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcml.plots.panels import BLUE, GREEN, GREY, ORANGE, WIDTH, panels

_STYLES: dict[str, dict] = {
    "model": {"color": BLUE, "linewidth": 0.9, "marker": ".", "markersize": 2.5},
    "observed": {"color": "black", "linestyle": "", "marker": "o", "markersize": 2.5},
    "significant": {"color": ORANGE, "linewidth": 1.6},
    "insignificant": {"color": ORANGE, "linewidth": 1.6, "linestyle": "--"},
}


class Line(NamedTuple):
    label: str
    style: Literal["model", "observed", "significant", "insignificant"]
    years: np.ndarray
    values: np.ndarray
    band: np.ndarray | None = None  # the lowest and the highest member of each year


def annual_panels(lines: Mapping[str, Sequence[Line]], x_label: str, y_label: str, *, share: bool = True) -> Figure:
    """A panel for each title. A line is broken wherever a year is missing."""
    figure, axes = panels(lines, x_label, y_label, most_columns=2, width=4.8)
    keys: dict[str, Artist] = {}
    for panel, panel_lines in zip(axes, lines.values(), strict=True):
        for line in panel_lines:
            breaks = np.flatnonzero((np.diff(line.years) > 1) & (line.style == "model")) + 1
            years, values = (np.insert(array.astype(float), breaks, np.nan) for array in (line.years, line.values))
            (keys[line.label],) = panel.plot(years, values, **_STYLES[line.style])
            if line.band is not None:
                low, high = np.insert(line.band, breaks, np.nan, axis=1)
                colour = _STYLES[line.style]["color"]
                keys["range of the members"] = panel.fill_between(
                    years, low, high, color=colour, alpha=0.25, linewidth=0
                )
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.ticklabel_format(useOffset=False)
        if share and panel is not axes[0]:
            panel.sharey(axes[0])
    axes[0].autoscale()
    figure.legend(
        keys.values(), keys, loc="outside upper right", ncols=min(len(keys), 2 * len(axes)), frameon=False, fontsize=8
    )
    return figure


def annual_cycle(months: Sequence[str], lines: Mapping[str, np.ndarray], y_label: str) -> Figure:
    """Draw values by month. The first of `lines` is the reference, in black."""
    figure = Figure(figsize=(7, 3), layout="constrained")
    panel = figure.subplots()
    for (label, values), colour, marker in zip(
        lines.items(), ("black", BLUE, ORANGE, GREEN, "#CC79A7"), "os^Dv", strict=False
    ):
        panel.plot(months, values, color=colour, marker=marker, markersize=4, linewidth=1.2, label=label)
    panel.set_ylabel(y_label)
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def probability_series(
    dates: Sequence[str], models: Mapping[str, np.ndarray], events: np.ndarray, marked: int
) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.9), layout="constrained")
    panel, days = figure.subplots(), np.arange(len(dates))
    panel.bar(days, events, 1, color=GREY, alpha=0.35, label="observed event")
    for (name, values), colour, marker in zip(models.items(), (BLUE, ORANGE, GREEN), "os^", strict=False):
        panel.plot(days, values, color=colour, marker=marker, markersize=3, linewidth=1.2, label=name)
    panel.axvline(marked, color="black", linewidth=0.8, linestyle="--")
    panel.set(ylim=(0, 1), ylabel="Probability", xticks=days[marked % 5 :: 5], xticklabels=dates[marked % 5 :: 5])
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=4, frameon=False, fontsize=8)
    return figure
