"""How one member's throughput grows with its ranks."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from hpcml.plots.panels import GREY, panels

Rates = Mapping[int, float]  # samples a second, by ranks


def scaling(kinds: Mapping[str, Mapping[str, Rates]], ranks_label: str) -> Figure:
    """Draw a panel for each kind of scaling, with each network's speed-up relative to its fewest ranks."""
    figure, axes = panels(kinds, ranks_label, "Speed-up in samples a second", width=4)
    figure.set_size_inches(2 + 4 * len(kinds), 4)
    everything = [rates for networks in kinds.values() for rates in networks.values()]
    ticks = sorted({ranks for rates in everything for ranks in rates})
    names = list(dict.fromkeys(name for networks in kinds.values() for name in networks))
    keys = {}
    for panel, networks in zip(axes, kinds.values(), strict=True):
        (keys["ideal"],) = panel.plot(ticks, ticks, "--", color=GREY, linewidth=1)
        for name, rates in networks.items():
            ranks, number = sorted(rates), names.index(name)
            speed_ups = [ranks[0] * rates[count] / rates[ranks[0]] for count in ranks]
            (keys[name],) = panel.plot(ranks, speed_ups, color=f"C{number}", marker="os^"[number // 10 % 3])
        if panel is not axes[0]:
            panel.sharey(axes[0])
        panel.set_xscale("log", base=2)
        panel.set_yscale("log", base=2)
        panel.set_xticks(ticks, map(str, ticks))
        panel.yaxis.set_major_formatter("{x:.3g}")
        panel.minorticks_off()
    figure.legend(keys.values(), keys, loc="outside right upper", frameon=False, fontsize=8)
    return figure
