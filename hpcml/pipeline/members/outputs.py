"""What a member leaves in its folder: weights, predictions, a learning curve and provenance."""

import csv
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.errors import DiskFullError, MemberError
from hpcml.pipeline.members import fitting
from hpcml.store import atomic
from hpcml.store.arrays import write_arrays
from hpcml.store.filling import write_in_pieces
from hpcml.store.fingerprints import Recipe, as_stored, fingerprint
from hpcml.store.members import MemberFolder
from hpcml.store.versions import FORMAT_VERSION
from hpcml.tasks.common.task import Arrays
from hpcml.workers.worker import Seat

_CONSTANT_BELOW = 1e-6  # the range of predictions


def write_predictions(assignment: fitting.Assignment, predict: fitting.Predict, seat: Seat) -> None:
    shards = assignment.shards
    fit_rows = assignment.training_rows if assignment.fold is None else assignment.validation_rows
    splits = {"fit": fit_rows, "test": shards.rows("test")} if assignment.plan.task.members_predict else {}
    _write(
        assignment.files.predictions, _predictions(predict, shards, splits), splits, fit_rows, seat.replicas.is_leader
    )


def _name(split: str, kind: str) -> str:
    return split if kind == "mean" else f"{split}_{kind}"


def _predictions(predict: fitting.Predict, shards: Shards, splits: Arrays) -> Iterator[tuple[str, Arrays]]:
    """Yield the predictions chunk by chunk, and refuse any that are not finite or are constant."""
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


def _write(
    path: Path, pieces: Iterator[tuple[str, Arrays]], splits: Arrays, fit_rows: np.ndarray, is_leader: bool
) -> None:
    """Write the predictions on the leader. All ranks must compute every chunk, even after the disk has filled."""
    full_disk = None
    if is_leader:
        first = list(islice(pieces, 1))
        layout = {
            _name(split, kind): np.broadcast_to(values[0], (len(rows), *values.shape[1:]))
            for _, piece in first
            for kind, values in piece.items()
            for split, rows in splits.items()
        }
        named = (
            {_name(split, kind): values for kind, values in piece.items()} for split, piece in chain(first, pieces)
        )
        rows = {"fit_rows": fit_rows}
        try:
            write_in_pieces(path, rows | layout, chain([rows], named))
        except DiskFullError as error:
            full_disk = error
    deque(pieces, maxlen=0)
    if full_disk:
        raise full_disk


def write_fit(files: MemberFolder, fit: fitting.Fit) -> list[Path]:
    """Write the weights and any learning curve, and return their paths."""
    write_arrays(files.weights, fit.weights)
    if fit.curve:
        with atomic.writing(files.curve) as temporary, temporary.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(fit.curve[0]))
            writer.writeheader()
            writer.writerows(fit.curve)
    return [files.weights, *[files.curve] * bool(fit.curve)]


def provenance(assignment: fitting.Assignment, fit: fitting.Fit, recipe: Recipe, seconds: float) -> dict[str, Any]:
    mean, std = assignment.shards.scaling(assignment.model.variables)
    record = {
        "format": FORMAT_VERSION,
        "fingerprint": fingerprint(recipe),
        "weights_crc32": assignment.files.checksum(assignment.files.weights),  # in case checksums.json is lost
        "fold": assignment.fold,
        "resolution": assignment.model.row.resolution,
        "scaling": {"mean": mean.tolist(), "std": std.tolist()},
        **fit.provenance,
        "seconds": round(seconds + fit.earlier_seconds, 2),
        "finished": datetime.now(UTC).isoformat(),
    }
    return as_stored(record)
