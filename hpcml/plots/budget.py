"""The transfer between bands of wavelength, beside their generation and conversion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from hpcml.plots.panels import GREEN, GREY

_PINK = "#CC79A7"


class Panel(NamedTuple):
    """One run's budget by band, in W/kg. Band 0 is the horizontal mean."""

    title: str
    transfer: np.ndarray
    generation: np.ndarray
    conversion: np.ndarray
    dotted: np.ndarray | None = None


def budget_figure(runs: Sequence[Panel], difference: Panel | None, edges: np.ndarray, split: float) -> Figure:
    """Draw a row for each run, on shared scales, and their difference. `edges` (falling) and `split` are in km."""
    rows = [*runs, *([difference] if difference else [])]
    figure = Figure(figsize=(8.5, 0.3 + 4.1 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 2, width_ratios=(3, 2), sharey="row", squeeze=False)
    for row, (matrix, bars) in zip(rows, grid, strict=True):
        alike = [row] if row is difference else runs
        # Exchanges with the mean wind can dwarf those between waves.
        most = max(np.abs(p.transfer[1:, 1:]).max() for p in alike)
        whole = max(np.abs(p.transfer).max() for p in alike)
        most = most if most > 1e-6 * whole else whole
        _matrix(matrix, row, edges, 1e3 * most or 1, whole > most)
        _bars(bars, row)
        for line in np.flatnonzero(np.isclose(edges, split)) + 0.5:
            for draw in (matrix.axhline, matrix.axvline, bars.axhline):
                draw(line, color="black", linestyle="--", linewidth=0.8)
    for bars in grid[1 : len(runs), 1]:
        bars.sharex(grid[0, 1])
        bars.autoscale(axis="x")
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


def _matrix(axes: Axes, panel: Panel, edges: np.ndarray, most: float, is_clipped: bool) -> None:
    image = axes.imshow(1e3 * panel.transfer, cmap="RdBu_r", norm=CenteredNorm(halfrange=most), aspect="auto")
    label = "$T_K$, the receiver's gain (10$^{-3}$ W/kg)"
    axes.figure.colorbar(image, ax=axes, label=label, extend="both" if is_clipped else "neither")
    ticks = [0, *(np.arange(len(edges)) + 0.5)]
    labels = ["mean", *(f"{edge:.0f}" if edge >= 10 else f"{edge:.2g}" for edge in edges)]
    axes.set_xticks(ticks, labels, fontsize=8, rotation=90)
    axes.set_yticks(ticks, labels, fontsize=8)
    axes.set(xlabel="giver's wavelength (km)", ylabel="receiver's wavelength (km)")
    axes.set_title(panel.title, fontsize=10, loc="left", parse_math=False)
    if panel.dotted is not None:
        receivers, givers = np.nonzero(panel.dotted)
        axes.scatter(givers, receivers, s=16, color="black", edgecolors="white", linewidths=0.6)


def _bars(axes: Axes, panel: Panel) -> None:
    places = np.arange(len(panel.generation))
    axes.barh(places - 0.2, 1e3 * panel.generation, 0.4, color=_PINK, label="generation G")
    axes.barh(places + 0.2, 1e3 * panel.conversion, 0.4, color=GREEN, label="conversion C")
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel("10$^{-3}$ W/kg")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
