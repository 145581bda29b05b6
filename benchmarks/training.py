"""Wall time to train an ensemble of each network: python -m benchmarks.training [NETWORK...]

Prints the table of docs/benchmarks.md. Run it on an otherwise idle machine.
"""

import argparse
import copy
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median

import h5py
import psutil
import torch

import hpcml
from benchmarks import baselines
from hpcml.pipeline.launch import child
from hpcml.pipeline.members.fitting import processor
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.planning import make_plan
from hpcml.store.folder import RunFolder
from hpcml.tasks.events import demo as events
from hpcml.tasks.fields import demo as fields
from hpcml.tasks.ladder import demo as ladder
from hpcml.tasks.storms import demo as storms
from hpcml.workers.placement import Resources, count_gpus
from hpcml.workers.progress import Progress
from hpcml.workers.worker import Seat

IS_ON_GPU = count_gpus() > 0
# Synthetic data, each with a training and a test period. On a CPU, slow networks get few days, so that they pass
# through them about five times or more, as real training does.
SOURCES = {
    "events": (lambda folder: events.write(folder, range(2001, 2007)), ["2001", "2005"], ["2006", "2006"]),
    "few events": (
        lambda folder: events.write(folder, range(2001, 2003)),
        ["2001-05", "2001-06"],
        ["2002-05-01", "2002-05-12"],
    ),
    "storms": (
        lambda folder: storms.write(folder, range(2001, 2004), (10, 10)),
        ["2001", "2002"],
        ["2003-05", "2003-05"],
    ),
    "same grid": (
        lambda folder: fields.write(folder, range(2001, 2003), (26, 40), (26, 40)),
        ["2001", "2001"],
        ["2002-01", "2002-01"],
    ),
    "finer grid": (
        lambda folder: fields.write(folder, range(2001, 2003), (8, 10), (29, 37)),
        ["2001", "2001"],
        ["2002-01", "2002-01"],
    ),
    "rain tiles": (lambda folder: ladder.write(folder, 64), ["2001-06", "2001-08"], ["2001-09", "2001-09"]),
}
ONE_STEP = {"climates": {}, "rungs": [{"km": 12}, {"km": 3, "files": "synthetic_current.nc"}], "train": {}}
# The data, and the steps on a CPU and on a GPU. On two cores they keep hpcml's start-up to about a tenth of its time.
CASES = {
    "logreg": ("events", 10000, 500),
    "simple": ("events", 1900, 500),
    "lenet": ("events", 2400, 500),
    "cifar": ("events", 850, 500),
    "alexnet": ("few events", 17, 200),
    "allcnn": ("few events", 66, 400),
    "resnet": ("events", 240, 150),
    "densenet": ("few events", 44, 80),
    "googlenet": ("few events", 12, 60),
    "allconv": ("same grid", 95, 400),
    "unet": ("same grid", 260, 250),
    "vnet": ("same grid", 75, 200),
    "deepesd": ("finer grid", 2100, 500),
    "unet-large": ("finer grid", 54, 150),
    "cgan": ("finer grid", 300, 150),
    "twopart": ("storms", 850, 400),
    "autoencoder": ("storms", 500, 250),
    "cnn": ("rain tiles", 270, 150),
    "gan": ("rain tiles", 130, 100),
}
# A baseline is the faster of two styles. The first round finds it, and later ones repeat only that.
BASELINES = {"plain": ("plain", "lightning"), "hand-tuned": ("tuned", "compiled")}


class Case:
    def __init__(self, name, scratch, scale, members):
        data, *steps = CASES[name]
        write, train, test = SOURCES[data]
        source = scratch / data / "demo.toml"
        source = source if source.exists() else write(source.parent)
        self.name, self.steps, self.folder = name, max(1, round(steps[IS_ON_GPU] * scale)), scratch / name
        overrides = {
            **(copy.deepcopy(ONE_STEP) if data == "rain tiles" else {}),
            "split.train": train,
            "split.test": test,
            "train.models": [name],
            "train.members": members,
            "train.solver": "adam",  # as in the baselines
            "train.steps": self.steps,
            "train.patience": 10**6,  # validates and keeps the best weights as usual, but takes every step
        }
        experiment = self.experiment = hpcml.Experiment.load(source, overrides)
        hpcml.run(experiment, self.folder, stages=["preprocess"])
        (model,) = experiment.trained_models
        self.batch = model.settings["batch"]
        shards = baselines.shards_of(experiment, self.folder)
        rows = shards.rows("train")
        with h5py.File(self.folder / "days.h5", "w") as file:
            file["x"], file["y"] = shards.read(rows, model.variables), shards.targets(rows)
        self.seconds = defaultdict(list)

    def time_warm(self, style):
        """In this process, so without Python's and CUDA's start-up."""
        torch.backends.cudnn.benchmark = torch.backends.cudnn.deterministic = False
        started = time.perf_counter()
        if style == "hpcml":
            shutil.rmtree(self.folder / "members", ignore_errors=True)
            plan = make_plan(self.experiment, RunFolder(self.folder), False, 1, Progress())[0]
            child.work_on_gpu(members_of(plan), Seat(Progress(), resources=Resources(gpu=0)))
            assert all(member.is_done() for member in members_of(plan))
        else:
            baselines.train(style, self.folder)
        self.seconds[style].append(time.perf_counter() - started)
        print(f"{self.name} {style}: {self.seconds[style][-1]:.1f} s", file=sys.stderr, flush=True)

    def time(self, style):
        if style == "lightning" and self.name.endswith("gan"):
            return  # its automatic optimisation has one loss
        if style == "hpcml":
            shutil.rmtree(self.folder / "members", ignore_errors=True)
            arguments = ["hpcml", "train", self.folder / "experiment.toml", "--out", self.folder]
        else:
            arguments = ["benchmarks.baselines", style, self.folder]
        is_challenger = style == "compiled" and not self.seconds[style]  # stopped once it has lost
        with tempfile.TemporaryDirectory() as empty_cache:
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty_cache}
            line = [sys.executable, "-m", *map(str, arguments)]
            started = time.perf_counter()
            process = subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            try:
                output, _ = process.communicate(timeout=self.seconds["tuned"][0] if is_challenger else None)
            except subprocess.TimeoutExpired:
                for running in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        running.kill()
                process.communicate()
                self.seconds[style].append(math.inf)
            else:
                self.seconds[style].append(time.perf_counter() - started)
                if process.returncode:
                    sys.exit(f"{style} failed on {self.name}:\n{output.decode()}")
        print(f"{self.name} {style}: {self.seconds[style][-1]:.1f} s", file=sys.stderr, flush=True)

    def faster(self, styles):
        return min((style for style in styles if self.seconds[style]), key=lambda style: median(self.seconds[style]))

    def ratio(self, styles):
        return median(self.seconds[self.faster(styles)]) / median(self.seconds["hpcml"])

    def cell(self, style):
        times = self.seconds[style]
        if math.inf in times:
            return "slower"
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
    card = f" with one {torch.cuda.get_device_name()}" if IS_ON_GPU else ""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    members, machine = cases[0].experiment.train.members, f"{os.cpu_count()} cores of {processor()}{card}"
    return "\n".join([f"Seconds for {members} members on {machine}; {versions}.\n", *lines])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(CASES), metavar="NETWORK")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps; raise it on a faster machine")
    parser.add_argument("--skip", nargs="+", default=[], choices=["lightning", "compiled"])
    parser.add_argument("--members", type=int, default=20 if IS_ON_GPU else 4)
    parser.add_argument("--warm", action="store_true", help="on a GPU: all in one process, without start-up")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = [Case(name, Path(scratch), arguments.scale, arguments.members) for name in arguments.networks]
        for number in range(arguments.rounds):
            for case in cases:
                styles = [style for pair in BASELINES.values() for style in ([case.faster(pair)] if number else pair)]
                styles = ["hpcml", *(style for style in styles if style not in arguments.skip)]
                for style in styles[:: -1 if number % 2 else 1]:
                    (case.time_warm if arguments.warm else case.time)(style)
            print(f"After round {number + 1}:\n{table(cases)}", file=sys.stderr, flush=True)
    print(table(cases))


if __name__ == "__main__":
    main()
