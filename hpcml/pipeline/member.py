"""The unit that trains one member of an ensemble."""

import csv
import shutil
import time
import traceback
from datetime import UTC, datetime
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from hpcml.data import blocks
from hpcml.data.shards import Shards
from hpcml.errors import InputError, MemberError
from hpcml.experiment.variants import Model
from hpcml.pipeline import fitting
from hpcml.pipeline.job import Job
from hpcml.pipeline.worker import Seat
from hpcml.store import atomic
from hpcml.store.fingerprints import Recipe, changes, fingerprint
from hpcml.store.folder import FORMAT_VERSION
from hpcml.tasks.base import Arrays, MemberOutput

_CONSTANT_BELOW = 1e-6  # the range of predictions


def members_of(job: Job) -> list["Member"]:
    """The longest first, so that no core is left alone with one at the end."""

    def effort(model: Model) -> float:
        return model.row.megabytes_a_sample * model.settings.get("batch", 0) * model.settings.get("steps", 0)

    models = sorted(job.experiment.trained_models, key=effort, reverse=True)
    return [Member(job, model, number) for model in models for number in range(job.experiment.train.members)]


class Member:
    def __init__(self, job: Job, model: Model, number: int) -> None:
        self.job, self.model, self.number = job, model, number
        self.name = f"{model.name}/{number}"
        self.files = job.folder.member(model.name, number)
        self.claim = job.folder.claim(f"members/{self.name}")
        train = job.experiment.train
        self.fold = int(blocks.fold_of(number)) if train.validation == "folds" else None
        self.recipe: Recipe = {
            "format": FORMAT_VERSION,
            "data": job.data_fingerprint,
            "base": model.base,
            "variables": model.variables,
            "seed": train.seed,
            "member": number,
            "validation": train.validation,
            **({"precision": train.precision} if model.row.is_network else {}),
            **model.settings,
        }

    def is_settled(self) -> bool:
        return self.is_done() or self.failure() is not None

    def is_done(self) -> bool:
        products = (self.files.provenance, self.files.weights, self.files.predictions)
        return all(path.exists() for path in products) and not self._changes()

    def failure(self) -> str | None:
        return atomic.read_json(self.files.failure).get("cause") if not self._changes() else None

    def stale_changes(self) -> list[str]:
        """How this member differs from one whose work lies in its folder."""
        return self._changes() if self.files.provenance.exists() or self.files.checkpoint.exists() else []

    def output(self) -> MemberOutput:
        return MemberOutput(**load_file(self.files.predictions))

    def do(self, seat: Seat) -> None:
        seat.replicas.on_leader(self._prepare_folder)
        try:
            self._train(seat)
        except MemberError as error:
            if seat.replicas.is_leader:
                self.files.checkpoint.unlink(missing_ok=True)
                self.fail(str(error), seat)
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            try:
                self.fail(cause, seat, traceback.format_exc())
            finally:
                seat.replicas.abort(f"{self.name} failed: {cause}")
            if seat.resources.gpu is not None:
                raise SystemExit(1) from None  # a CUDA error stays with its process; the pool starts a new one

    def fail(self, cause: str, seat: Seat, details: str = "") -> None:
        atomic.write_json(self.files.failure, {"cause": cause, "traceback": details})
        seat.progress.finish(self.name, f"FAILED: {cause}")

    def _changes(self) -> list[str]:
        return changes(atomic.read_json(self.files.recipe), self.recipe)

    def _prepare_folder(self) -> None:
        if not self.job.force and self.stale_changes():
            raise InputError(f"another submission has trained {self.name} with other settings.")
        self.files.provenance.unlink(missing_ok=True)
        if self._changes() and self.files.path.exists():
            shutil.rmtree(self.files.path)
        atomic.remove_drafts(self.files.path)
        atomic.write_json(self.files.recipe, self.recipe)

    def _train(self, seat: Seat) -> None:
        started = time.monotonic()
        shards = self.job.shards(self.model.row.resolution)
        assignment = self._assignment(shards)
        if problem := self.job.task.check_learnable(shards.y[assignment.training_rows]):
            raise MemberError(f"outside its validation fold, {problem}.")
        fit = (fitting.network if self.model.row.is_network else fitting.shallow)(assignment, seat)

        fit_rows = assignment.training_rows if self.fold is None else assignment.validation_rows
        output = MemberOutput(fit_rows, fit.predict(fit_rows), fit.predict(shards.rows("test")))
        if not (np.isfinite(output.fit).all() and np.isfinite(output.test).all()):
            raise MemberError("some of its predictions are not finite.")
        if np.ptp(output.fit, axis=0).max() < _CONSTANT_BELOW:
            raise MemberError(
                f"it predicts a constant, {output.fit.mean():.3g}. Try a lower lr or penalty, or other predictors."
            )
        if seat.replicas.is_leader:
            self._publish(fit, output, shards, time.monotonic() - started)
            seat.progress.finish(self.name, f"{fit.summary} in {time.monotonic() - started:.1f} s")

    def _assignment(self, shards: Shards) -> fitting.Assignment:
        rows, row_blocks = shards.rows("train"), shards.blocks("train")
        held = blocks.fold_of(row_blocks) == self.fold
        if held.sum() < 2 and self.fold is not None:
            raise MemberError(f"fold {self.fold} has {held.sum()} days. Give a longer training period.")
        # Models share a member's seed, so that variants differ only in what the user changed.
        seed = int(np.random.SeedSequence([self.job.experiment.train.seed, self.number]).generate_state(1)[0])
        return fitting.Assignment(
            self.job,
            self.model,
            self.name,
            self.files,
            shards,
            rows[~held],
            row_blocks[~held],
            rows[held],
            seed,
        )

    def _publish(self, fit: fitting.Fit, output: MemberOutput, shards: Shards, seconds: float) -> None:
        for path, arrays in ((self.files.weights, fit.weights), (self.files.predictions, vars(output))):
            with atomic.writing(path) as temporary:
                temporary.write_bytes(_serialised(arrays))
        if fit.curve:
            with atomic.writing(self.files.curve) as temporary, temporary.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(fit.curve[0]))
                writer.writeheader()
                writer.writerows(fit.curve)
        mean, std = shards.scaling(self.model.variables)
        provenance: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "fingerprint": fingerprint(self.recipe),
            "fold": self.fold,
            "resolution": self.model.row.resolution,
            "scaling": {"mean": mean.tolist(), "std": std.tolist()},
            **fit.provenance,
            "seconds": round(seconds + fit.earlier_seconds, 2),
            "finished": datetime.now(UTC).isoformat(),
        }
        atomic.write_json(self.files.provenance, provenance)
        self.files.checkpoint.unlink(missing_ok=True)


def _serialised(arrays: Arrays) -> bytes:
    # safetensors stores an array's memory as it lies, whatever its strides.
    return save(
        {name: np.asarray(values, order="C") for name, values in arrays.items()},
        {"format_version": str(FORMAT_VERSION)},
    )
