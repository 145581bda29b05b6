"""Beginning a network from the weights of another run, without letting held-out days in through them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcml.data import days
from hpcml.data.shards import blocks
from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError, MemberError
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.store.folder import RunFolder
from hpcml.store.members import MemberFolder
from hpcml.tasks import Task
from hpcml.tasks.common.members import check_weights, load_weights, members_to_start_from

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Start:
    """A member of another run. Its dates, as YYYYMMDD, include those of any run that it began from in turn."""

    name: str
    files: MemberFolder
    shards: Shards
    trained_on: np.ndarray
    seen: np.ndarray  # also its validation days, which chose its weights

    def record(self) -> dict[str, Any]:
        dates = {"trained_on": _as_spans(self.trained_on), "seen": _as_spans(self.seen)}
        return {"member": self.name, "weights_crc32": self.files.checksum(self.files.weights), **dates}


def starts_of(model: Model, task: Task, part: str) -> list[Start]:
    """List the finished members, of the run that the model's `start` names, that have its network."""
    run = RunFolder.at(model.settings["start"])
    if not run.is_run():
        raise InputError(f"{model.name}: its start, {run.path}, is not a run folder.")
    if not (members := [files for files in members_to_start_from(model) if not part or files.path.name == part]):
        raise InputError(f"{model.name}: its start, {run.path}, has no finished {model.base} {part}".strip() + ".")
    stored = ShardFiles(run, SOURCE_GRID)
    if not stored.manifest or stored.damaged(reads_all=False):
        raise InputError(
            f"{model.name}: the shards of {run.path} tell which days it has seen, and are gone. Preprocess it again."
        )
    shards = Shards(stored.folder)
    return [_start(files, run, task, shards, part) for files in members]


def choose(starts: list[Start], number: int, validation: np.ndarray, test: np.ndarray) -> Start:
    """Give member `number` a start that has not trained on its validation dates. Members take turns among those."""
    if problem := leak(np.concatenate([start.seen for start in starts]), test):
        raise MemberError(problem)
    clean = [start for start in starts if not np.isin(validation, start.trained_on).any()]
    if not clean:
        raise MemberError(
            "every member of its start has trained on some of its validation days. Begin split.train in the same "
            'season as that run, use other years, or set train.validation = "none".'
        )
    return clean[(number if len(clean) == len(starts) else number // blocks.FOLDS) % len(clean)]


def leak(seen: np.ndarray, test: np.ndarray) -> str | None:
    if not len(both := np.intersect1d(seen, test)):
        return None
    first = f"{both[0] // 10000:04d}-{both[0] // 100 % 100:02d}-{both[0] % 100:02d}"
    return f"its start has seen {len(both)} days of the test period, the first on {first}. Choose other test days."


def seen_by_start(files: MemberFolder) -> np.ndarray:
    """The dates that reached a finished member through its start."""
    return _as_dates(files.read_provenance().get("start", {}).get("seen", []))


def dates_of(shards: Shards, rows: np.ndarray) -> np.ndarray:
    return np.unique(days.stamps(shards.days[rows], shards.calendar))


def take_layers(network: nn.Module, start: Start, variables: list[str]) -> tuple[int, int]:
    """Copy each layer whose weights have the same name and shape, and return how many of all layers those are.

    The target's climatology stays this run's, since it is no layer's weights.
    """
    import torch

    weights, recipe = load_weights(start.files, start.shards.manifest), start.files.read_recipe()
    layers, taken = list(_layers(network)), 0
    for prefix, layer in layers[recipe["variables"] != variables :]:  # the first layer knows only its own predictors
        own = dict[str, torch.Tensor](layer.named_parameters(prefix, recurse=False))
        own |= dict(layer.named_buffers(prefix, recurse=False)) if hasattr(layer, "running_mean") else {}
        if all(name in weights and weights[name].shape == values.shape for name, values in own.items()):
            taken += 1
            for name, values in own.items():
                values.data.copy_(torch.from_numpy(weights[name]))
    if not taken:
        raise MemberError(f"no layer of {start.name} fits it.")
    return taken, len(layers)


def _layers(network: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((name, layer) for name, layer in network.named_modules() if list(layer.parameters(recurse=False)))


def _start(files: MemberFolder, run: RunFolder, task: Task, shards: Shards, part: str) -> Start:
    check_weights(files, shards.manifest)
    provenance = files.read_provenance()
    own = task.shards_for(shards, part, provenance["fold"])
    rows, is_held = own.rows("train"), blocks.fold_of(own.blocks("train")) == provenance["fold"]
    trained_on, seen = (
        np.union1d(dates_of(own, chosen), _as_dates(provenance.get("start", {}).get(key, [])))
        for key, chosen in (("trained_on", rows[~is_held]), ("seen", rows))
    )
    return Start(f"{run.path.name}/{files.path.relative_to(run.path / 'members')}", files, shards, trained_on, seen)


def _as_spans(dates: np.ndarray) -> list[list[int]]:
    """Give the first and last of each stretch within a month, which needs no calendar."""
    return [[int(run[0]), int(run[-1])] for run in np.split(dates, np.flatnonzero(np.diff(dates) > 1) + 1) if len(run)]


def _as_dates(spans: list[list[int]]) -> np.ndarray:
    return np.array([date for first, last in spans for date in range(first, last + 1)], int)
