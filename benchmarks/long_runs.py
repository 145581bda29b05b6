"""The pace of a run so long that compiling and start-up cost nothing: python -m benchmarks.long_runs [NETWORK...]

A baseline trains two members, and only the second is timed. hpcml's pace is that of the later half of each member.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import psutil
import torch

from benchmarks import baselines
from benchmarks.training import CASES, Case
from hpcml.pipeline.members.fitting import processor


def milliseconds(case, style):
    if style == "hpcml":
        case.time(style)
        records = [json.loads(path.read_text()) for path in case.folder.glob("members/**/provenance.json")]
        return 1000 / sum(record["attempts"][-1]["steps_a_second"] for record in records)
    networks = baselines.STYLES[style](baselines.members(case.folder), case.folder / "days.h5")
    next(networks)
    started = time.perf_counter()
    next(networks)
    return 1000 * (time.perf_counter() - started) / case.steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(CASES), metavar="NETWORK")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=0.25, help="multiplies the steps")
    arguments, cores = parser.parse_args(), psutil.cpu_count()
    lines, ratios = ["network | tuned | compiled | hpcml | against hand-tuned", " | ".join(["---"] * 5)], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.networks:
            case, styles = Case(name, Path(scratch), arguments.scale, cores), ("tuned", "compiled", "hpcml")
            torch.compiler.reset()
            rounds = [[milliseconds(case, style) for style in styles] for _ in range(arguments.rounds)]
            *theirs, ours = times = [median(of_style) for of_style in zip(*rounds, strict=True)]
            ratios.append(min(theirs) / ours)
            lines.append(" | ".join([name, *(f"{each:.1f}" for each in times), f"{ratios[-1]:.2f}x"]))
    lines.append(f"geometric mean | | | | **{geometric_mean(ratios):.2f}x**")
    title = f"Milliseconds for a step of an ensemble on {cores} cores of {processor()}; torch {torch.__version__}.\n"
    print("\n".join([title, *(f"| {line} |" for line in lines)]))


if __name__ == "__main__":
    main()
