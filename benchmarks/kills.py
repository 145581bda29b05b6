"""Kill a run at random moments and resume it: python -m benchmarks.kills EXPERIMENT [--set KEY=VALUE]...

Each trial starts in an empty folder, gets SIGKILL on all its processes, and is run again. It passes if it ends
identical to an undisturbed run, redid nothing that was finished, and resumed each network from its last checkpoint.
The trials take the stages in turn, at a random moment of each, since some stages are far shorter than others.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import xarray as xr

STAGES = ("preprocess", "train", "evaluate", "scenarios", "report")


def stage_of(out):
    if not (out / "claims/preprocess").exists():
        return None
    if not (out / "experiment.toml").exists():
        return "preprocess"
    if not (out / "claims/evaluate").exists():
        return "train"
    if not (out / "results.json").exists():
        return "evaluate"
    if (out / "figures/index.json").exists():
        return "done"
    # The report is the third to claim the results. The predictors' importance counts with the scenarios.
    return "report" if (out / "claims/evaluate/3").exists() else "scenarios"


def start(line, out):
    return subprocess.Popen([*line, out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)


def time_stages(line, out):
    process, seconds, before = start(line, out), Counter(), time.monotonic()
    while process.poll() is None:
        time.sleep(0.002)
        now = time.monotonic()
        seconds[stage_of(out)] += now - before
        before = now
    if process.returncode:
        sys.exit("The undisturbed run failed.")
    return seconds


def kill_in(stage, delay, line, out):
    """Returns the stage that the kill hit."""
    process = start(line, out)
    while stage_of(out) not in (*STAGES[STAGES.index(stage) :], "done") and process.poll() is None:
        time.sleep(0.002)
    time.sleep(delay)
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    time.sleep(0.1)  # for its workers to die
    return stage_of(out)


def finished_work(out):
    """Each finished file by its inode and time, which a rename keeps."""
    paths = [
        *out.glob("shards/*/part-*.h5"),
        *out.glob("members/*/*/provenance.json"),
        *out.glob("results.json"),
        *out.glob("scenarios/*/summary.json"),
    ]
    return {(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def saved_steps(out):
    unfinished = (p for p in out.glob("members/*/*/checkpoint.pt") if not p.with_name("provenance.json").exists())
    return {path.parent: torch.load(path)["trainer"]["state"]["step"] for path in unfinished}


def differences(out, expected):
    patterns = ("shards/*/*", "members/*/*/*.safetensors", "members/*/*/curve.csv", "scores.csv", "report.html")
    for path in (
        path for pattern in (*patterns, "predictions/*.nc", "scenarios/*/*.nc") for path in expected.glob(pattern)
    ):
        other = out / path.relative_to(expected)
        if not other.exists():
            yield f"{other} is missing"
        elif not (
            xr.load_dataset(path).identical(xr.load_dataset(other))
            if path.suffix == ".nc"
            else content(path) == content(other)
        ):
            yield f"{other} differs"


def content(path):
    """A report ends with the hours spent, which do differ."""
    return path.read_bytes().partition(b"<h2>Cost and settings")[0]


def resume(line, out, expected):
    """What went wrong, and how many networks resumed from a checkpoint."""
    finished, steps = finished_work(out), saved_steps(out)
    if status := start(line, out).wait():
        return [f"exit status {status}"], 0
    faults = list(differences(out, expected))
    if not finished <= finished_work(out):
        faults.append("finished work was redone")
    for member, step in steps.items():
        if json.loads((member / "provenance.json").read_text())["attempts"][-1]["from_step"] != step:
            faults.append(f"{member} did not resume after step {step}")
    return faults, len(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    line = [sys.executable, "-m", "hpcml", "run", arguments.experiment, *(f"--set={s}" for s in arguments.set), "--out"]
    chance = random.Random(arguments.seed)
    turns = ["train", "preprocess", "train", "evaluate", "scenarios", "report"]
    hits, passed, resumed = Counter(), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        # One name for both, since the report shows it.
        expected, out = Path(scratch, "whole/run"), Path(scratch, "killed/run")
        seconds = time_stages(line, expected)
        print("Undisturbed:", ", ".join(f"{stage} {seconds[stage]:.1f} s" for stage in STAGES), flush=True)
        while hits.total() < arguments.kills:
            shutil.rmtree(out, ignore_errors=True)
            stage = turns[hits.total() % len(turns)]
            hit = kill_in(stage, chance.uniform(0, seconds[stage]), line, out)
            if hit == "done":  # too late to count
                continue
            faults, networks = resume(line, out, expected)
            hits[hit] += 1
            passed, resumed = passed + (not faults), resumed + networks
            print(f"{hits.total()}: killed in {hit}; {'; '.join(faults) or 'identical'}", flush=True)
    print(f"{passed} of {hits.total()} ended identical. Kills: {dict(hits)}. Resumed from a checkpoint: {resumed}.")
    sys.exit(passed < hits.total())


if __name__ == "__main__":
    main()
