"""A search against its full grid: python -m benchmarks.search EXPERIMENT MODEL KEY=LIST...

After the search, every trial that it left out is run too. The seconds are those of the trials. A search's include five
more for the winner's members, which a full grid has trained already.
"""

import sys
import tempfile
from statistics import fmean

import hpcml
from hpcml.experiment.experiment import parse_assignments
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.members.search import Search
from hpcml.pipeline.members.trial import Trial
from hpcml.pipeline.planning import stored_plan
from hpcml.store.folder import RunFolder
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Log
from hpcml.workers.worker import Seat, work


def main(path, name, *lists):
    settings = parse_assignments(f"models.{name}.{text}" for text in lists)
    experiment = hpcml.Experiment.load(path, settings | {"train.models": [name], "train.members": 1, "scenarios": {}})
    with tempfile.TemporaryDirectory() as out:
        hpcml.run(experiment, out, stages=["train"])
        plan = stored_plan(experiment, RunFolder.at(out))
        outcome, model, (part,) = members_of(plan)[0].found(), plan.models[name], experiment.parts
        search, numbers = Search(plan, model), range(len(model.candidates))
        trials = [Trial(search, 0, number, fold, part) for number in numbers for fold in range(5)]
        work(trials, Seat(Log(), resources=Resources(cache_bytes=2**31)))
        grid = [[search.record(number, fold, part) for fold in range(5)] for number in numbers]
    errors = [fmean(record.get("error", float("inf")) for record in records) for records in grid]
    seconds = [sum(record.get("seconds", 0) for record in records) for records in grid]
    winner = model.candidates.index(outcome["settings"])
    spent = sum(trial["seconds"] for trial in outcome["trials"]) + seconds[winner]
    print(f"{len(errors)} candidates, with errors from {min(errors):.4f} to {max(errors):.4f}")
    rank = 1 + sorted(errors).index(errors[winner])
    print(f"The search chose number {rank}: {outcome['settings']}, with {errors[winner]:.4f}")
    trainings = 5 + sum(len(trial["errors"]) for trial in outcome["trials"])
    print(f"It trained {trainings} times, and the grid {5 * len(errors)}")
    print(f"It took {spent:.0f} s, or {spent / sum(seconds):.0%} of the grid's {sum(seconds):.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
