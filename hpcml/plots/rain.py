"""Fields of rain side by side, and curves that describe their texture."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from hpcml.plots.panels import BLUE, GREEN, GREY, ORANGE, WIDTH, panels

_COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9")
_FIXED = {"truth": "black", "bilinear": GREY}


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    band: np.ndarray | None = None  # its half width


def side_by_side(rows: Mapping[str, Mapping[str, np.ndarray]], label: str) -> Figure:
    """Rows of titled fields, south first, on one logarithmic scale. Dry cells are white and missing ones grey."""
    fields = [field for row in rows.values() for field in row.values()]
    top = max(np.nanpercentile(field, 99.9) for field in fields) or 1
    columns, (height, width) = len(next(iter(rows.values()))), fields[-1].shape
    side = min(2.2, (WIDTH - 1.2) / columns)
    size = (1.2 + side * columns, 0.4 + side * float(np.clip(height / width, 0.4, 1.5)) * len(rows))
    figure = Figure(figsize=size, layout="compressed")
    colours = matplotlib.colormaps["YlGnBu"].with_extremes(under="white", bad="#cccccc")
    axes = figure.subplots(len(rows), columns, squeeze=False)
    for (name, row), row_axes in zip(rows.items(), axes, strict=True):
        for (title, field), panel in zip(row.items(), row_axes, strict=True):
            scale = LogNorm(top / 300, top)
            drawn = panel.imshow(field.clip(1e-9), colours, scale, origin="lower", interpolation="nearest")
            panel.set(xticks=[], yticks=[])
            panel.set_title(title if panel in axes[0] else "", fontsize=10)
        row_axes[0].set_ylabel(name)
    figure.colorbar(drawn, ax=axes, extend="both", shrink=0.6, aspect=35, label=label, format="{x:g}")
    return figure


def curves(
    lines: Mapping[str, Mapping[str, Curve]], x_label: str, y_label: str, log: str = "", *, from_zero: bool = True
) -> Figure:
    """A panel for each title, and one colour for each label. `log` names the logarithmic axes."""
    columns = math.ceil(len(lines) / math.ceil(len(lines) / 5))  # in rows of equal length
    figure, axes = panels(lines, x_label, y_label, columns, 3 if columns <= 3 else 9.6 / columns)
    labels = list(dict.fromkeys(label for by_label in lines.values() for label in by_label))
    free = [label for label in labels if label not in _FIXED]
    colours, keys = {label: _COLOURS[n % len(_COLOURS)] for n, label in enumerate(free)} | _FIXED, {}
    for panel, by_label in zip(axes, lines.values(), strict=True):
        for label, (x, y, band) in by_label.items():
            y = np.where(y > 1e-9 * y.max(), y, np.nan) if "y" in log else y
            (keys[label],) = panel.plot(x, y, color=colours[label], linewidth=1.2, marker="." if len(x) < 12 else "")
            if band is not None:
                panel.fill_between(x, (y - band).clip(y / 10), y + band, color=colours[label], alpha=0.2, linewidth=0)
        if "x" in log:
            panel.set_xscale("log")
            _label_plainly(panel.xaxis)
        if "y" in log and any((line.y > 1e-12).any() for line in by_label.values()):
            panel.set_yscale("log")
            _label_plainly(panel.yaxis)
        elif from_zero:
            panel.set_ylim(0, None)
    figure.legend(keys.values(), keys, loc="outside upper right", ncols=6, frameon=False, fontsize=8)
    return figure


def _label_plainly(axis: Axis) -> None:
    """The usual labels of a logarithmic axis are formulas, which a report does not parse."""
    is_short = np.ptp(np.log10(np.clip(axis.get_data_interval(), 1e-12, None))) < 1.3
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_short else (1,)))
    axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
