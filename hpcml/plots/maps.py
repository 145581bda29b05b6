"""Maps of values on a grid or at stations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import WIDTH

_NO_DATA = "#cccccc"
_WIDEST_PANEL = 3.2  # inches


class MapRow(NamedTuple):
    fields: Mapping[str, np.ndarray | None]  # by title; None leaves a panel empty
    label: str
    colours: str | None = None  # by default a diverging scale around zero
    is_wetness: bool = False  # for rain: a brown-to-green scale in place of blue-to-red
    dotted: Mapping[str, np.ndarray] = {}  # by title: the places to mark, as being significant


def map_rows(lat: np.ndarray, lon: np.ndarray, rows: Sequence[MapRow]) -> Figure:
    """`lat` and `lon` have the shape of the fields. Each row has one colour scale."""
    centre = np.degrees(np.angle(np.exp(1j * np.radians(lon)).mean()))
    is_rising = lon.ndim == 2 and (np.diff(lon, axis=1) > 0).all()
    lon = lon if is_rising else (lon - centre + 180) % 360 - 180 + centre
    stretch = 1 / max(0.2, np.cos(np.radians(lat.mean())))
    columns = max(len(row.fields) for row in rows)
    width = min(_WIDEST_PANEL, (WIDTH - 1.4) / columns)
    height = width * float(np.clip(stretch * (np.ptp(lat) + 0.1) / (np.ptp(lon) + 0.1), 0.4, 1.4))
    figure = Figure(figsize=(1.4 + width * columns, 0.4 + (height + 0.3) * len(rows)), layout="compressed")
    for row, axes in zip(
        rows, figure.subplots(len(rows), columns, sharex=True, sharey=True, squeeze=False), strict=True
    ):
        values = np.ma.masked_invalid([field for field in row.fields.values() if field is not None]).compressed()
        low, high = np.percentile(values, [0.5, 99.5]) if len(values) else (0, 1)
        if row.colours is None:
            low, high = -max(-low, high), max(-low, high)
        style = {
            "cmap": row.colours or ("BrBG" if row.is_wetness else "RdBu_r"),
            "vmin": low,
            "vmax": high if high > low else low + 1,
        }
        for panel, (title, field) in zip(axes, row.fields.items(), strict=False):
            if field is None:
                panel.set_visible(False)
                continue
            if field.ndim == 2 and min(field.shape) > 1:
                drawn = panel.pcolormesh(lon, lat, field, shading="nearest", rasterized=True, **style)
            else:
                size = float(np.clip(4000 / field.size, 6, 90))
                drawn = panel.scatter(lon, lat, size, field, edgecolors="black", linewidths=0.4, **style)
                panel.margins(0.12)
            if title in row.dotted:
                every = (slice(None, None, -(-max(field.shape) // 40) if field.ndim == 2 else 1),) * field.ndim
                is_dotted = row.dotted[title][every] == 1
                panel.plot(lon[every][is_dotted], lat[every][is_dotted], "k.", markersize=2 if field.ndim == 2 else 5)
            panel.set(aspect=stretch, facecolor=_NO_DATA)
            panel.set_title(title, fontsize=9)
            panel.tick_params(labelsize=7)
        bar = figure.colorbar(drawn, ax=axes, extend="both", shrink=0.9, aspect=12, pad=0.01)
        bar.set_label(row.label, fontsize=8)
        bar.ax.tick_params(labelsize=7)
    figure.supxlabel("Longitude, °E", fontsize=9)
    figure.supylabel("Latitude, °N", fontsize=9)
    return figure
