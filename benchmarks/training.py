"""Wall time to train an ensemble of each network: python -m benchmarks.training [NETWORK...]

Prints the table of docs/benchmarks.md. Run it on an otherwise idle machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median

import h5py

import hpcml
from hpcml.data.shards import Shards
from hpcml.pipeline.fitting import processor
from hpcml.tasks.events import demo

MEMBERS = 4
# Steps that keep hpcml's start-up under a tenth of its time on two cores, and a training period that they
# pass through about five times or more, as real training does.
LONG, SHORT = ["2001", "2005"], ["2001-05", "2001-06"]
CASES = {
    "logreg": (10000, LONG),
    "simple": (3500, LONG),
    "lenet": (2700, LONG),
    "cifar": (1100, LONG),
    "alexnet": (17, SHORT),
    "allcnn": (56, SHORT),
    "resnet": (250, LONG),
    "densenet": (48, SHORT),
    "googlenet": (15, SHORT),
}
# A baseline is the faster of two styles. The first round finds it, and later ones repeat only that.
BASELINES = {"plain": ("plain", "lightning"), "hand-tuned": ("tuned", "compiled")}


class Case:
    def __init__(self, name, source, scale):
        steps, period = CASES[name]
        self.name, self.steps = name, max(1, round(steps * scale))
        self.folder = source.parent / name
        overrides = {
            "split.train": period,
            "split.test": ["2006-05-01", "2006-08-31" if period is LONG else "2006-05-12"],
            "train.models": [name],
            "train.members": MEMBERS,
            "train.steps": self.steps,
            "train.patience": 10**6,  # validates and keeps the best weights as usual, but takes every step
        }
        experiment = hpcml.Experiment.load(source, overrides)
        hpcml.run(experiment, self.folder, stages=["preprocess"])
        (model,) = experiment.trained_models
        self.batch = model.settings["batch"]
        shards = Shards(self.folder / "shards" / model.row.resolution)
        rows = shards.rows("train")
        with h5py.File(self.folder / "days.h5", "w") as file:
            file["x"], file["y"] = shards.read(rows, model.variables), shards.y[rows].astype("i8")
        self.seconds = defaultdict(list)

    def time(self, style):
        if style == "hpcml":
            shutil.rmtree(self.folder / "members", ignore_errors=True)
            arguments = ["hpcml", "train", self.folder / "experiment.toml", "--out", self.folder]
        else:
            arguments = ["benchmarks.baselines", style, self.name, self.folder / "days.h5", self.steps, MEMBERS]
        with tempfile.TemporaryDirectory() as empty_cache:
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty_cache}
            line = [sys.executable, "-m", *map(str, arguments)]
            started = time.perf_counter()
            result = subprocess.run(line, env=environment, capture_output=True, text=True)
            self.seconds[style].append(time.perf_counter() - started)
        if result.returncode:
            sys.exit(f"{style} failed on {self.name}:\n{result.stderr}")
        print(f"{self.name} {style}: {self.seconds[style][-1]:.1f} s", file=sys.stderr, flush=True)

    def faster(self, styles):
        return min((style for style in styles if self.seconds[style]), key=lambda style: median(self.seconds[style]))

    def ratio(self, styles):
        return median(self.seconds[self.faster(styles)]) / median(self.seconds["hpcml"])

    def cell(self, style):
        times = self.seconds[style]
        spread = f" ({min(times):.1f}-{max(times):.1f})" if len(times) > 1 else ""
        return f"{median(times):.1f}{spread}" if times else "not run"


def table(cases):
    styles = [*(style for pair in BASELINES.values() for style in pair), "hpcml"]
    header = ["network", "batch x steps", *styles, *(f"against {name}" for name in BASELINES)]
    rows = [header, ["---"] * len(header)]
    for case in cases:
        ratios = [f"{case.ratio(pair):.2f}x" for pair in BASELINES.values()]
        rows.append([case.name, f"{case.batch} x {case.steps}", *map(case.cell, styles), *ratios])
    # logreg's ratio is the loader's overhead and nothing else.
    if counted := [case for case in cases if case.name != "logreg"]:
        means = [f"**{geometric_mean(case.ratio(pair) for case in counted):.2f}x**" for pair in BASELINES.values()]
        rows.append(["geometric mean, without logreg", *[""] * (len(styles) + 1), *means])
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "lightning"))
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [f"Seconds for {MEMBERS} members on {os.cpu_count()} cores of {processor()}; {versions}.\n", *lines]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(CASES), metavar="NETWORK")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps; raise it on a faster machine")
    parser.add_argument("--skip", nargs="+", default=[], choices=["lightning", "compiled"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = demo.write(Path(scratch), range(2001, 2007))
        cases = [Case(name, source, arguments.scale) for name in arguments.networks]
        for number in range(arguments.rounds):
            for case in cases:
                styles = [style for pair in BASELINES.values() for style in ([case.faster(pair)] if number else pair)]
                styles = ["hpcml", *(style for style in styles if style not in arguments.skip)]
                for style in styles[:: -1 if number % 2 else 1]:
                    case.time(style)
            print(f"After round {number + 1}:\n{table(cases)}", file=sys.stderr, flush=True)
    print(table(cases))


if __name__ == "__main__":
    main()
