"""What a member leaves in its folder: weights, predictions, a learning curve and provenance."""

from __future__ import annotations

import csv
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.errors import DiskFullError, MemberError
from hpcml.pipeline.members import fitting
from hpcml.store import atomic
from hpcml.store.arrays import read_arrays, write_arrays
from hpcml.store.filling import write_in_pieces
from hpcml.store.fingerprints import as_stored, fingerprint
from hpcml.store.versions import FORMAT_VERSION
from hpcml.tasks.common.ensembles import member_seed
from hpcml.tasks.common.task import Arrays
from hpcml.workers.worker import Seat

if TYPE_CHECKING:
    from hpcml.pipeline.members.member import Member

_CONSTANT_BELOW = 1e-6  # the range of predictions


def make(member: Member, seat: Seat) -> None:
    started = time.monotonic()
    shards = member.shards()
    assignment = assignment_of(member, shards)
    if problem := member.plan.task.check_learnable(shards.tally(assignment.training_rows)):
        raise MemberError(f"outside its validation fold, {problem}.")
    fit = (fitting.network if member.model.row.is_network else fitting.shallow)(assignment, seat)
    _predict(member, assignment, fit.predict, seat)
    if seat.replicas.is_leader:
        _publish(member, fit, shards, time.monotonic() - started)
        seat.progress.finish(member.name, f"{fit.summary} in {time.monotonic() - started:.1f} s")


def mend(member: Member, seat: Seat) -> None:
    """Make what a member with whole weights lacks, without training it."""
    files = member.files
    if is_predicted := not seat.replicas.on_leader(member.has_predictions):
        assignment = assignment_of(member, member.shards())
        _predict(member, assignment, fitting.restored(assignment, read_arrays(files.weights), seat), seat)
    if seat.replicas.is_leader:
        recipe = member.stored_recipe() | {"training": member.recipe()["training"]}
        files.finish(recipe, files.read_provenance(), member.predicted(), *[files.predictions] * is_predicted)
        member.remove(files.checkpoint, files.failure)
        seat.progress.finish(member.name, "predicted anew from its weights" if is_predicted else "records restored")


def _predict(member: Member, assignment: fitting.Assignment, predict: fitting.Predict, seat: Seat) -> None:
    shards = assignment.shards
    fit_rows = assignment.training_rows if member.fold is None else assignment.validation_rows
    splits = {"fit": fit_rows, "test": shards.rows("test")} if member.plan.task.members_predict else {}
    _write_predictions(member, _predictions(predict, shards, splits), splits, fit_rows, seat.replicas.is_leader)


def _name(split: str, kind: str) -> str:
    return split if kind == "mean" else f"{split}_{kind}"


def _predictions(predict: fitting.Predict, shards: Shards, splits: Arrays) -> Iterator[tuple[str, Arrays]]:
    """In pieces, which are checked as they pass."""
    low = high = np.empty(0)
    for split, rows in splits.items():
        for piece in map(predict, shards.pieces(rows)):
            if not low.size:
                low = high = piece["mean"][:1]
            # A point that had no values in the member's training days is missing throughout.
            predicted = ~np.isnan(low[0])
            if not (predicted.any() and all((np.isfinite(values) == predicted).all() for values in piece.values())):
                raise MemberError("some of its predictions are not finite.")
            if split == "fit":
                low, high = np.minimum(low, piece["mean"].min(axis=0)), np.maximum(high, piece["mean"].max(axis=0))
            yield split, piece
        if np.nanmax(high - low) < _CONSTANT_BELOW:
            raise MemberError(
                f"it predicts a constant, {np.nanmean(low):.3g}. Try a lower lr or penalty, or other predictors."
            )


def _write_predictions(
    member: Member, pieces: Iterator[tuple[str, Arrays]], splits: Arrays, fit_rows: np.ndarray, is_leader: bool
) -> None:
    """Every rank has its part in each piece, also after the leader has found the disk full."""
    full_disk = None
    if is_leader:
        first = list(islice(pieces, 1))
        layout = {
            _name(split, kind): np.broadcast_to(values[0], (len(rows), *values.shape[1:]))
            for _, piece in first
            for kind, values in piece.items()
            for split, rows in splits.items()
        }
        named = ({_name(split, kind): own for kind, own in piece.items()} for split, piece in chain(first, pieces))
        rows = {"fit_rows": fit_rows}
        try:
            write_in_pieces(member.files.predictions, rows | layout, chain([rows], named))
        except DiskFullError as error:
            full_disk = error
    deque(pieces, maxlen=0)
    if full_disk:
        raise full_disk


def assignment_of(member: Member, shards: Shards) -> fitting.Assignment:
    rows, row_blocks = shards.rows("train"), shards.blocks("train")
    held = blocks.fold_of(row_blocks) == member.fold
    if held.sum() < 2 and member.fold is not None:
        raise MemberError(f"fold {member.fold} has {held.sum()} days. Give a longer training period.")
    seed = member_seed(member.plan.experiment.train.seed, member.number)
    return fitting.Assignment(
        member.plan,
        member.model,
        member.name,
        member.files,
        shards,
        rows[~held],
        row_blocks[~held],
        rows[held],
        seed,
    )


def _publish(member: Member, fit: fitting.Fit, shards: Shards, seconds: float) -> None:
    write_arrays(member.files.weights, fit.weights)
    if fit.curve:
        with atomic.writing(member.files.curve) as temporary, temporary.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(fit.curve[0]))
            writer.writeheader()
            writer.writerows(fit.curve)
    recipe, files = member.recipe(), member.files
    mean, std = shards.scaling(member.model.variables)
    provenance: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "fingerprint": fingerprint(recipe),
        "fold": member.fold,
        "resolution": member.model.row.resolution,
        "scaling": {"mean": mean.tolist(), "std": std.tolist()},
        **fit.provenance,
        "seconds": round(seconds + fit.earlier_seconds, 2),
        "finished": datetime.now(UTC).isoformat(),
    }
    written = [files.weights, files.predictions, *[files.curve] * bool(fit.curve)]
    files.finish(recipe, as_stored(provenance), member.predicted(), *written)
    member.remove(files.checkpoint)
