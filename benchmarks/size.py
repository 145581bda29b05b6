"""Time and memory at the papers' sizes and ten times those: python -m benchmarks.size [PART...] [--scale 1 10]

Prints the tables of docs/benchmarks.md. Run it on an otherwise idle machine, with 15 GB free in TMPDIR.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import hpcml
from benchmarks import large_inputs
from hpcml.data.shards.reader import Shards
from hpcml.training.objective import objective_for

# Memory does not depend on the steps, and each of a member's first five costs a pass over its validation days.
TRAINING = {
    "events": {"models": ["lenet", "nls-eof"], "members": 2, "steps": 1, "eofs": 20},
    "fields": {"models": ["unet", "linear"], "members": 1, "steps": 1},
    "storms": {"models": ["twopart"], "members": 1, "steps": 1, "patch": 1},
}
PREDICTING = {"events": "lenet", "fields": "linear"}
STREAMED = {"events": ["simple", "lenet", "cifar", "resnet", "allcnn"], "fields": ["deepesd", "unet", "allconv"]}
MEGABYTES_ALLOWED = 4096  # as by a Slurm job; samples that exceed a quarter of a worker's share stream
ROUNDS, SECONDS_A_ROUND = 5, 0.4


def measure(*arguments):
    """Seconds of a command, on the clock and of the CPU, and the peak in GB of the largest of its processes."""
    line, started = [sys.executable, "-m", "hpcml", *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"SLURM_MEM_PER_NODE": str(MEGABYTES_ALLOWED)}
        with subprocess.Popen(line, env=environment, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(line)} failed:\n{log.read()}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def stages(task, scale, training):
    """Each stage's name and measurements."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = Path(scratch), Path(scratch, "run")
        path = large_inputs.write(folder, task, scale, {"train": training})
        commands = {stage: [stage, path, "--out", run] for stage in ("preprocess", "train", "evaluate", "report")}
        if task in PREDICTING:
            model = PREDICTING[task] if PREDICTING[task] in training["models"] else training["models"][0]
            commands["predict"] = [
                "predict",
                run,
                *folder.glob("predictors/*"),
                "--model",
                model,
                "--out",
                folder / "p.nc",
            ]
        if task == "events":
            large_inputs.write_predictors(folder / "scenario", task, round(scale * large_inputs.SCENARIO_YEARS))
            commands["scenario"] = [*commands["report"], f'--set=scenarios.long.files="{folder}/scenario/*.nc"']
        for stage, command in commands.items():
            found = measure(*command)
            print(
                f"{task} {stage} at {scale:g}: {found[0]:.1f} s, CPU {found[1]:.1f} s, {found[2]:.2f} GB",
                file=sys.stderr,
            )
            yield stage, found


def size_rows(tasks, scales, changed):
    header = ["task", "stage", *(f"{what} at {scale:g}x" for what in ("seconds", "peak GB") for scale in scales)]
    rows = [header]
    for task in tasks:
        by_scale = [dict(stages(task, scale, TRAINING[task] | changed)) for scale in scales]
        for stage in by_scale[0]:
            seconds, _, peaks = zip(*(by_stage[stage] for by_stage in by_scale), strict=True)
            rows.append([task, stage, *(f"{value:.1f}" for value in seconds), *(f"{value:.2f}" for value in peaks)])
    return rows


def steps_of(experiment, model, run, cache_bytes):
    """Training without end and without validation, a step at a time."""
    import torch

    from hpcml.training import devices
    from hpcml.training.replicas import Replicas
    from hpcml.training.samples import Samples
    from hpcml.training.supervised import SupervisedTraining

    shards, device = Shards(run / "shards" / model.row.resolution), devices.open_device(None, 1)
    torch.manual_seed(0)
    objective = objective_for(model, shards, 0)
    rows = objective.adapt(shards, shards.rows("train"))
    devices.prepare(objective.network, device, "fp32", Replicas())
    samples = Samples(shards, model.variables, 1.0, device, cache_bytes)
    return SupervisedTraining(objective, samples, rows, rows[:0], Replicas(), "fp32").run()


def rate(steps, clock):
    started, done = clock(), 0
    while clock() - started < SECONDS_A_ROUND:
        next(steps)
        done += 1
    return done / (clock() - started)


def streaming_rows(clock):
    """On one core, as in a full pool, so that reading ahead has no idle core to itself."""
    rows, cores = [["network", "resident, steps a second", "streamed", "ratio"]], os.sched_getaffinity(0)
    for task, names in STREAMED.items():
        with tempfile.TemporaryDirectory() as scratch:
            path = large_inputs.write(Path(scratch), task, 0.5, {"train": {"models": names, "steps": 10**6}})
            experiment = hpcml.Experiment.load(path)
            run = hpcml.run(experiment, Path(scratch, "run"), stages=["preprocess"]).path
            os.sched_setaffinity(0, [min(cores)])
            for model in experiment.trained_models:
                both = [steps_of(experiment, model, run, cache_bytes) for cache_bytes in (2**40, 0)]
                for steps in both:
                    list(islice(steps, 3))
                rounds = [[rate(steps, clock) for steps in both] for _ in range(ROUNDS)]
                resident, streamed = map(median, zip(*rounds, strict=True))
                rows.append([model.name, f"{resident:.1f}", f"{streamed:.1f}", f"{streamed / resident:.0%}"])
            os.sched_setaffinity(0, cores)
    return rows


def table(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*TRAINING, "streaming"]
    parser.add_argument("parts", nargs="*", default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument("--scale", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--models", nargs="+", help="other models, for one task")
    parser.add_argument("--members", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="count steps by it, on a busy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    changed = {key: value for key in ("models", "members") if (value := getattr(arguments, key))}
    # Before torch is loaded here, since a process's peak counts from the size of its parent.
    if tasks := [part for part in arguments.parts if part in TRAINING]:
        print(table(size_rows(tasks, arguments.scale, changed)), end="\n\n", flush=True)
    if "streaming" in arguments.parts:
        print(table(streaming_rows(time.process_time if arguments.cpu_time else time.perf_counter)))


if __name__ == "__main__":
    main()
