"""The memory and disk that a run needs, from the sizes of its data and models. The figures err upwards."""

import math
from collections.abc import Sequence
from pathlib import Path

from hpcml.cluster.requests import Request
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.preprocess.writer import MOST_PROCESSES
from hpcml.training import cards
from hpcml.workers.placement import CACHE_SHARE, MEGABYTES_A_WORKER
from hpcml.workers.progress import size

_MEGABYTES_TO_PREPROCESS = 1000  # in each process, beside a day's hours in double precision
_MEGABYTES_TO_SCORE = 4000
_MEGABYTES_FOR_CUDA = 5000  # of main memory: its libraries
_MEGABYTES_TO_PREDICT = 500  # the chunks of a member's predictions
_MOST_MEGABYTES_RESIDENT = 500  # a worker's; larger samples are streamed, which costs no time
_COPIES_IN_A_SHALLOW_FIT = 6  # of the training samples, partly in double precision
_MOST_MEGABYTES_IN_CHUNKS = 2000  # for shallow methods that read their samples piece by piece


def megabytes(request: Request, plan: Plan) -> int:
    """Return the main memory for each node of a job, rounded up to a whole gigabyte."""
    a_sample = _schema(plan).sample_bytes / 2**20
    if request.is_after_training:  # a day of every member and draw is the least that is held at once
        copies = max((plan.experiment.train.members + 1) * (1 + _draws(model)) for model in plan.models.values())
        needed = _MEGABYTES_TO_SCORE + 4 * copies * a_sample
    elif request.members is None:
        needed = (_MEGABYTES_TO_PREPROCESS + 50 * a_sample) * (request.tasks if request.tasks > 1 else MOST_PROCESSES)
    elif request.gpus:
        batch = max(model.settings.get("batch", 0) for model in plan.models.values())
        needed = (_MEGABYTES_FOR_CUDA + 8 * batch * a_sample) * request.gpus
    else:
        models = [plan.models[name.partition("/")[0]] for name in request.members]
        workers = request.tasks if request.ranks > 1 else min(request.cores, len(models))
        largest = max(_to_train(model, plan) for model in models)
        needed = MEGABYTES_A_WORKER + workers * (MEGABYTES_A_WORKER + _MEGABYTES_TO_PREDICT + largest)
    return 1024 * math.ceil(needed / 1024)


def disk(plan: Plan, requests: Sequence[Request]) -> str:
    extent, experiment = plan.extent, plan.experiment
    a_day = 4 * math.prod(extent.manifest.target_shape)
    samples = extent.training_samples + extent.test_samples
    members = len(experiment.parts) * experiment.train.members
    of_members = sum(
        members * (cards.weight_bytes(model, _schema(plan)) + samples * a_day * (1 + model.row.samples * _draws(model)))
        for model in plan.models.values()
    )
    # Each model's files, and the blend's, hold its mean, its draws and one of them under the plain name.
    of_files = a_day * sum(3 + _draws(model) for model in [*plan.models.values(), *list(plan.models.values())[:1]])
    lines = [
        f"Disk: up to {size(extent.shard_bytes)} for the shards, and "
        f"{size(of_members + extent.test_samples * of_files + 10**7)} for the members and results."
    ]
    if experiment.scenarios:
        lines.append(f"Each year of a scenario adds up to {size(31 * len(experiment.predictors.months) * of_files)}.")
    networks = [model for model in plan.models.values() if model.row.is_network]
    if any(request.gpus for request in requests):
        on_card = max(cards.training_megabytes(model, _schema(plan)) for model in networks) / experiment.train.ranks
        lines.append(f"A member takes about {size(on_card * 2**20)} of a GPU's memory.")
    return " ".join(lines)


def _to_train(model: Model, plan: Plan) -> float:
    samples = plan.extent.training_samples * _schema(plan).sample_bytes / 2**20
    if not model.row.is_network:
        whole = _COPIES_IN_A_SHALLOW_FIT * samples
        return whole if plan.experiment.task == "events" else min(whole, _MOST_MEGABYTES_IN_CHUNKS) + 1000
    working = cards.training_megabytes(model, _schema(plan)) / plan.experiment.train.ranks
    return max(working / (1 - CACHE_SHARE), working + min(samples, _MOST_MEGABYTES_RESIDENT))


def _schema(plan: Plan) -> Schema:
    return Schema(plan.extent.manifest, Path())


def _draws(model: Model) -> int:
    return model.settings.get("draws", 0)
