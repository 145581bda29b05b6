"""Every benchmark, one after another: python -m benchmarks [PART [OPTION...]]

Each part's table replaces the one between its marks in docs/benchmarks.md, and the training's also draws the chart.
Time to skill and searches need real data, and have their own commands.
Options go to the one part that is named. Run it on an otherwise idle machine; all of it takes hours on two cores.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hpcml.plots.panels import BLUE, ORANGE
from hpcml.workers.placement import count_gpus

PARTS = ("training", "long_runs", "ranks", "scoring", "preprocessing", "size", "indices")
DOCS = Path(__file__).parents[1] / "docs"


def draw_chart(table):
    rows = re.findall(r"^\| ([\w-]+) \|.*\| ([\d.]+)x \| ([\d.]+)x \|$", table, re.M)
    names, *ratios = zip(*rows, strict=True)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panel, places = figure.subplots(), np.arange(len(names))
    sides = zip(ratios, ("a plain loop", "a hand-tuned loop"), (BLUE, ORANGE), (-0.2, 0.2), strict=True)
    for values, label, colour, shift in sides:
        panel.bar(places + shift, np.array(values, float), 0.4, color=colour, label=f"against {label}")
    panel.axhline(1, color="black", linewidth=0.6)
    panel.set_xticks(places, names, rotation=40, ha="right")
    panel.set_ylabel("Times as fast, on a CPU")
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    figure.savefig(DOCS / "speed.png", dpi=100)


def main(part=None, *options):
    if part not in (None, *PARTS):
        sys.exit(f"{__doc__}\nParts: {', '.join(PARTS)}")
    for name in [part] if part else PARTS:
        line = [sys.executable, "-m", f"benchmarks.{name}", *options]
        table = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
        print(table, flush=True)
        mark = f"{name} on a GPU" if name == "training" and count_gpus() else name
        before, start, rest = (DOCS / "benchmarks.md").read_text().partition(f"<!-- {mark} -->\n")
        (DOCS / "benchmarks.md").write_text(f"{before}{start}{table}\n\n{rest[rest.index('<!-- end -->') :]}")
        if mark == "training":
            draw_chart(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
