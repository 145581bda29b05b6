"""Scoring, prediction and a shallow ensemble beside the usual ways: python -m benchmarks.scoring [PART...]

Prints a table of docs/benchmarks.md; `measure` returns its rows. Run it on an otherwise idle machine.
All data is synthetic. Each pair's results are compared before a time is reported.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import scores
import torch
import xarray as xr
from safetensors.torch import load_file

import hpcml
from benchmarks import large_inputs
from benchmarks.size import table
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.models.resnet import resnet
from hpcml.models.small import lenet
from hpcml.store import atomic
from hpcml.tasks.common.ensembles import member_seed
from hpcml.verify import bootstrap, events, fields

ROUNDS, MEMBERS = 3, 5


class Row(NamedTuple):
    what: str
    against: str
    theirs: float  # seconds
    ours: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def side_by_side(ours, theirs, tolerance, clock, rounds=ROUNDS):
    """The median seconds of `theirs` and of `ours`, which must return the same numbers."""
    seconds, results = {ours: [], theirs: []}, {}
    for number in range(rounds):
        for action in [ours, theirs][:: -1 if number % 2 else 1]:
            started = clock()
            results[action] = action()
            seconds[action].append(clock() - started)
        np.testing.assert_allclose(results[ours], results[theirs], rtol=0, atol=tolerance)
    return median(seconds[theirs]), median(seconds[ours])


def resamples(day_blocks):
    """The days of hpcml's own draws, the sample itself first, so that the intervals can be compared."""
    counts = bootstrap.sample_and_resamples(day_blocks.max() + 1).astype(int)
    return [np.repeat(np.arange(len(day_blocks)), drawn[day_blocks]) for drawn in counts]


def event_scores(scratch, clock):
    """Ten summers. `scores` gets all resamples at once along a dimension, as from its own `block_bootstrap`."""
    random, day_blocks = np.random.default_rng(0), np.arange(1230) // 123
    p = random.random(len(day_blocks))
    y = (random.random(len(p)) < p).astype(float)

    def ours():
        found = events.score(p, y, threshold=0.5, base_rate=0.5, blocks=day_blocks)
        return [found[name] for name in ("ets", "f1", "recall", "brier")]

    def theirs():
        days = xr.DataArray(resamples(day_blocks), dims=["draw", "day"])
        f, o = (xr.DataArray(values, dims="time").isel(time=days) for values in (p, y))
        counts = scores.categorical.BinaryContingencyManager(1.0 * (f > 0.5), o).transform(preserve_dims="draw")
        brier = scores.probability.brier_score(f, o, preserve_dims="draw")
        return [
            bootstrap.summary(score.values, day_blocks.max() + 1)
            for score in (counts.equitable_threat_score(), counts.f1_score(), counts.recall(), brier)
        ]

    return [Row("scores of events with intervals", "`scores`", *side_by_side(ours, theirs, 1e-9, clock))]


def field_scores(scratch, clock):
    """Five winters at 324 cells. All resamples at once would take 10 GB, so `scores` gets 50 at a time."""
    random, day_blocks = np.random.default_rng(0), np.arange(450) // 90
    y = random.gamma(0.5, 4, (len(day_blocks), 324)).astype("f4")
    f = y * random.gamma(3, 0.3, y.shape).astype("f4")

    def ours():
        scorer = fields.Scorer(day_blocks, is_rain=True)
        scorer.add(f, y, np.full_like(y, 2))
        found = scorer.scores()
        return [found[name] for name in ("mse", "mae", "bias", "pearson")]

    def theirs():
        found, continuous = [], scores.continuous
        for days in np.array_split(resamples(day_blocks), 20):
            pair = [xr.DataArray(values[days], dims=["draw", "day", "point"]) for values in (f, y)]
            means = [
                score(*pair, preserve_dims="draw")
                for score in (continuous.mse, continuous.mae, continuous.additive_bias)
            ]
            found.append([*means, continuous.correlation.pearsonr(*pair, reduce_dims="day").mean("point")])
        return [bootstrap.summary(np.concatenate(pieces), day_blocks.max() + 1) for pieces in zip(*found, strict=True)]

    return [Row("scores of fields with intervals", "`scores`", *side_by_side(ours, theirs, 1e-4, clock, 1))]


def plain_prediction(run, name, build, files):
    """Stock modules on all threads, one member after another, in the batches of training."""
    about = atomic.read_json(run / "members" / name / "0/provenance.json")
    mean, std = (torch.tensor(about["scaling"][key])[:, None, None] for key in ("mean", "std"))
    data = xr.merge([xr.load_dataset(path, decode_times=False) for path in files], compat="equals")
    x = torch.from_numpy(data.to_dataarray().transpose("time", ...).values).float()
    x = (torch.nn.functional.interpolate(x, int(about["resolution"]), mode="bilinear", antialias=True) - mean) / std
    members = []
    for number in range(MEMBERS):
        network = build(x.shape[1]).eval()
        network.load_state_dict(load_file(run / "members" / name / str(number) / "weights.safetensors"))
        with torch.no_grad():
            members.append(torch.cat([network(batch).softmax(dim=1)[:, 1] for batch in x.split(32)]))
    return torch.stack(members).mean(dim=0).numpy()


def prediction(scratch, clock):
    """From files to the ensemble's probability."""
    networks = {"lenet": (lenet, 30), "resnet": (resnet, 12)}
    settings = {"train": {"models": list(networks), "members": MEMBERS, "steps": 2}}
    run = hpcml.run(large_inputs.write(scratch, "events", 0, settings), scratch / "run", stages=["train", "evaluate"])
    rows = []
    for name, (build, years) in networks.items():
        large_inputs.write_predictors(scratch / name, "events", years)
        files = sorted((scratch / name).iterdir())
        seconds = side_by_side(
            lambda name=name, files=files: run.predict(files, name).probability.values,
            lambda name=name, build=build, files=files: plain_prediction(run.path, name, build, files),
            1e-4,
            clock,
        )
        rows.append(Row(f"`{name}`, {MEMBERS} members, predicts {years} summers", "a plain PyTorch loop", *seconds))
    return rows


FORESTS = """
import pickle, sys
import numpy as np
from sklearn.ensemble import RandomForestClassifier
data, found = np.load(sys.argv[1] + "/days.npz"), []
for fold, seed in enumerate(data["seeds"]):
    x, y, held = data["x"], data["y"], data["folds"] == fold
    forest = RandomForestClassifier(200, random_state=seed, n_jobs=-1).fit(x[~held], y[~held])
    forest.predict_proba(x[held])
    found.append(forest.predict_proba(data["test"])[:, 1])
    with open(f"{sys.argv[1]}/forest-{fold}.pickle", "wb") as file:
        pickle.dump(forest, file)
np.save(sys.argv[1] + "/test.npy", found)
"""


def shallow(scratch, clock):
    """Both as commands, from prepared days to stored forests and their predictions, on all cores."""
    path, run = (
        large_inputs.write(scratch, "events", 0.25, {"train": {"models": ["tree"], "members": MEMBERS}}),
        scratch / "run",
    )
    experiment = hpcml.run(path, run, stages=["preprocess"]).experiment
    shards = Shards(run / "shards/source")
    x, test = (
        shards.read(rows, shards.channels).reshape(len(rows), -1) for rows in map(shards.rows, ["train", "test"])
    )
    seeds = [member_seed(experiment.train.seed, number) for number in range(MEMBERS)]
    y, folds = shards.y[shards.rows("train")], blocks.fold_of(shards.blocks("train"))
    np.savez(scratch / "days.npz", x=x, y=y, test=test, folds=folds, seeds=seeds)

    def ours():
        shutil.rmtree(run / "members", ignore_errors=True)
        subprocess.run([sys.executable, "-m", "hpcml", "train", path, "--out", run], check=True, capture_output=True)
        return [load_file(run / f"members/tree/{number}/predictions.safetensors")["test"] for number in range(MEMBERS)]

    def theirs():
        subprocess.run([sys.executable, "-c", FORESTS, scratch], check=True)
        return np.load(scratch / "test.npy")

    return [Row(f"{MEMBERS} random forests", "scikit-learn", *side_by_side(ours, theirs, 1e-9, clock, 1))]


PARTS = {"events": event_scores, "fields": field_scores, "prediction": prediction, "shallow": shallow}


def measure(parts=tuple(PARTS), clock=time.perf_counter):
    rows = []
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows += PARTS[part](Path(scratch), clock)
    return rows


def cpu_time():
    return time.process_time() + sum(os.times()[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cpu-time", action="store_true", help="of all threads and processes, for a busy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    cells = [
        [row.what, row.against, f"{row.theirs:.3g}", f"{row.ours:.3g}", f"{row.ratio:.2f}x"]
        for row in measure(arguments.parts, cpu_time if arguments.cpu_time else time.perf_counter)
    ]
    print(table([["what", "against", "its seconds", "hpcml's", "ratio"], *cells]))


if __name__ == "__main__":
    main()
