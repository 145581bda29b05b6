"""Time to skill, the default training against `solver = "adam"`: python -m benchmarks.skill EXPERIMENT...

Each network of an experiment's task trains on one thread, once for each validation fold, with that member's seed. The
time is the processor's, for the steps and the validation. No test day is read. A ladder trains its finest step.

Early stopping keeps the lowest of many noisy validation losses, which flatters a training that is checked more often.
So the table also has the loss when alternate weeks of the fold choose the step for each other.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hpcml
from hpcml.models.table import MODELS
from hpcml.pipeline.members import fitting
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.planning import stored_plan
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Progress
from hpcml.workers.worker import Seat


def train(member):
    training = fitting.set_up(member.assignment(), Seat(Progress(), resources=Resources(cache_bytes=2**31)))
    checks, apply = [], training.apply
    training.apply = lambda *arguments: checks.append(apply(*arguments)) or checks[-1]
    started = time.process_time()
    *_, state = training.run()
    seconds, losses = time.process_time() - started, np.array([np.concatenate(check) for check in checks], float)
    kept = [point["step"] for point in state.curve].index(state.best_step)
    is_odd = np.arange(losses.shape[1]) // 7 % 2 == 1
    chosen = [
        losses[:, ~half].sum(1).argmin() if member.model.settings["patience"] else -1 for half in (is_odd, ~is_odd)
    ]
    crossed = losses[chosen[0], is_odd].sum() + losses[chosen[1], ~is_odd].sum()
    return {"seconds": seconds, "steps": state.step, "loss": losses[kept].sum(), "crossed": crossed}


def measure(path, names, folds, work):
    for name in [name for name, row in MODELS[hpcml.Experiment.load(path).task].items() if row.is_network]:
        for solver in ("adam", "default") if name in (names or [name]) else ():
            settings = {"train.models": [name], "train.members": folds, "train.solver": solver, "scenarios": {}}
            experiment, folder = hpcml.Experiment.load(path, settings), work / path.stem
            hpcml.run(experiment, folder, stages=["preprocess"])
            for member in members_of(stored_plan(experiment, RunFolder.at(folder))):
                steps = member.model.steps(len(member.assignment().training_rows))
                record = work / f"{fingerprint(member.recipe() | {'steps': steps})}.json"
                if member.part == experiment.parts[0]:
                    if not record.exists():
                        record.write_text(json.dumps(train(member)))
                    print(path.stem, member.name, solver, record.read_text(), file=sys.stderr, flush=True)
                    yield {"network": name, "data": path.stem, "solver": solver} | json.loads(record.read_text())


def table(rows):
    cases = pd.DataFrame(rows).groupby(["network", "data", "solver"], sort=False)
    means, folds = cases.mean(), cases.size().xs("adam", level="solver")
    adam, default = (means.xs(solver, level="solver") for solver in ("adam", "default"))
    ratios = (default / adam)[["seconds", "loss", "crossed"]]
    lines = ["network | data | folds | steps, Adam | steps | seconds, Adam | seconds | time | loss | crossed loss"]
    lines.append(" | ".join(["---"] * 10))
    for case in ratios.index:
        sides = [f"{side.steps[case]:.0f}" for side in (adam, default)] + [
            f"{s.seconds[case]:.1f}" for s in (adam, default)
        ]
        lines.append(
            " | ".join([*case, str(folds[case]), *sides, "{:.2f} | {:.3f} | {:.3f}".format(*ratios.loc[case])])
        )
    mean = np.exp(np.log(ratios).groupby("network").mean().mean())
    lines.append("geometric mean of the networks" + " |" * 7 + " **{:.2f}** | **{:.3f}** | **{:.3f}**".format(*mean))
    return "\n".join([f"On one core of {fitting.processor()}.\n", *(f"| {line} |" for line in lines)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="+", metavar="EXPERIMENT[:FOLDS[:NETWORK,...]]", help="five folds and all networks by default"
    )
    parser.add_argument("--work", type=Path, help="a folder that keeps the shards and what has been measured")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            path, folds, names, *_ = [*case.split(":"), "", ""]
            rows += measure(Path(path), names and names.split(","), int(folds or 5), arguments.work or Path(scratch))
    print(table(rows))


if __name__ == "__main__":
    main()
