"""The unit that trains one member of an ensemble."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hpcml import faults, stopping
from hpcml.data.shards import blocks
from hpcml.data.shards.files import fingerprints_of
from hpcml.data.shards.reader import Shards
from hpcml.errors import DiskFullError, InputError, MemberError, Stopped
from hpcml.experiment.variants import Model
from hpcml.pipeline.members import member_recipes, outputs
from hpcml.pipeline.plan import Plan, stored_manifest
from hpcml.store import atomic, fresh, removing
from hpcml.store.fingerprints import Recipe, fingerprint
from hpcml.store.versions import FORMAT_VERSION
from hpcml.tasks.ladder.data.shards import StepShards
from hpcml.workers.progress import duration
from hpcml.workers.worker import Seat

OTHER_VALUES = "the training values changed"


def effort(model: Model) -> float:
    """Megabytes of activations over all steps, a rough measure of a network's training time."""
    return model.row.megabytes_a_sample * model.settings.get("batch", 0) * model.settings.get("steps", 0)


def members_of(plan: Plan) -> list["Member"]:
    """The longest first, so that no core is left alone with one at the end."""
    models = sorted(plan.experiment.trained_models, key=effort, reverse=True)
    numbers, parts = range(plan.experiment.train.members), plan.experiment.parts
    return [Member(plan, model, number, part) for model in models for part in parts for number in numbers]


def member_name(model: str, number: int, part: str) -> str:
    return f"{model}/{number}/{part}".removesuffix("/")


def cost_of(members: Sequence["Member"]) -> str:
    """In words, how many they are and how long they trained."""
    seconds = sum(member.files.seconds() for member in members)
    return f"{len(members)} member{'s' * (len(members) != 1)}, which took {duration(seconds)} to train"


class Member:
    """One part of a member, where a task has several.

    Its weights depend on its settings and training values. Its predictions also depend on the test period, and are
    made again from the weights where only they are outdated or damaged.
    """

    def __init__(self, plan: Plan, model: Model, number: int, part: str) -> None:
        model = plan.with_digests(model)
        self.plan, self.model, self.number, self.part = plan, model, number, part
        self.name = member_name(model.name, number, part)
        self.files = plan.folder.member(model.name, number, part)
        self.claim = plan.folder.claim(f"members/{self.name}")
        self.fold = int(blocks.fold_of(number)) if plan.experiment.train.validation == "folds" else None
        self.settings = member_recipes.settings_of(plan.experiment, model, number)

    def recipe(self) -> Recipe:
        """Once the shards are there."""
        return {
            "format": FORMAT_VERSION,
            "data": self.plan.data_fingerprint,
            "training": member_recipes.training_digest(self._manifest(), self.model.variables),
            **self.settings,
            "chosen": member_recipes.chosen_among(self.settings, self.model.row.defaults),
        }

    def stored_recipe(self) -> Recipe:
        """Where that is lost, the fingerprint in the provenance can still show that it was today's."""
        if not (stored := self.files.read_recipe()) and (provenance := self.files.read_provenance()):
            for data in fingerprints_of(stored_manifest(self.plan.folder)):
                first_form = {"format": FORMAT_VERSION, "data": data, **self.settings}
                stored = first_form if fingerprint(first_form) == provenance.get("fingerprint") else stored
        return stored

    def shards(self) -> Shards:
        shards = self.plan.shards(self.model.row.resolution)
        return StepShards(shards.folder, self.part, self.fold) if self.part else shards

    def is_settled(self) -> bool:
        return self.is_done() or self.failure() is not None

    def is_done(self) -> bool:
        has_records = atomic.read_json(self.files.provenance) and atomic.read_json(self.files.recipe)
        return bool(has_records) and self.has_weights() and self.has_predictions()

    def has_weights(self) -> bool:
        """Whole ones, which are not known to be stale."""
        return bool(self.files.read_provenance()) and not self.changes() and self.files.is_whole(self.files.weights)

    def has_predictions(self) -> bool:
        recipe, ledger, manifest = self.stored_recipe(), self.files.read_ledger(), self.plan.manifest
        made_for = ledger if "training" in recipe or "checksums" in ledger else recipe
        is_current = made_for.get("data") in (self.plan.data_fingerprint, *fingerprints_of(manifest)) or (
            "digests" in manifest and ledger.get("samples") == self.predicted()["samples"]
        )
        return is_current and self.files.is_whole(self.files.predictions)

    def predicted(self) -> dict[str, str]:
        """What its ledger says of the samples that its predictions are for."""
        samples = member_recipes.prediction_digest(self._manifest(), self.model.variables)
        return {"data": self.plan.data_fingerprint, "samples": samples}

    def damage(self) -> str | None:
        """Which file of a member that was finished is no longer as it was written."""
        if self.files.read_provenance() and not self.changes():
            for path in (self.files.weights, self.files.predictions):
                if not self.files.is_whole(path):
                    return f"{path.name} is missing or damaged"
        return None

    def failure(self) -> str | None:
        cause = atomic.read_json(self.files.failure).get("cause")
        return cause if cause and not self.changes() else None

    def changes(self, manifest: Mapping[str, Any] | None = None) -> list[str]:
        """How it differs from the member in its folder, as far as a `manifest`, by default its job's, can tell."""
        if not (stored := self.stored_recipe()):
            return ["the record of its settings is lost"]
        if changed := member_recipes.setting_changes(stored, self.settings, self.model):
            return changed
        if stored.get("data") == self.plan.data_fingerprint or not (manifest := manifest or self.plan.manifest):
            return []
        if "training" in stored and "digests" in manifest:
            is_same = stored["training"] == member_recipes.training_digest(manifest, self.model.variables)
        else:
            is_same = stored.get("data") in fingerprints_of(manifest)
        return [] if is_same else [OTHER_VALUES]

    def stale_changes(self, manifest: Mapping[str, Any] | None = None) -> list[str]:
        """The same, where there is work to lose."""
        return self.changes(manifest) if self.files.has_work() else []

    def is_protected(self, manifest: Mapping[str, Any] | None = None) -> bool:
        """Whether its work is stale, and the user has not agreed to lose it."""
        changed = self.stale_changes(manifest)
        return bool(changed) and not self.plan.may_replace(self.name, changed == [OTHER_VALUES])

    def do(self, seat: Seat) -> None:
        is_trained = seat.replicas.on_leader(lambda: self._prepare_folder(seat))
        full_disk = None
        try:
            self._make_or_fail(seat, is_trained)
        except DiskFullError as error:
            full_disk = error
        seat.replicas.raise_any(full_disk)  # only the leader writes

    def fail(self, cause: str, seat: Seat, **details: str | bool) -> None:
        atomic.write_json(self.files.failure, {"cause": cause, **details})
        seat.progress.finish(self.name, f"FAILED: {cause}")

    def abandon(self, seat: Seat) -> None:
        """Record that nobody is left to train it. Its checkpoint stays."""
        self._prepare_folder(seat)
        self.fail("the training jobs ended before it was done. Submit again to go on.", seat, abandoned=True)

    def forget_failure(self, before: float) -> None:
        """Have it tried again if it failed before that time, or through no fault of its own."""
        status = fresh.status(self.files.failure)
        if status and (status.st_mtime <= before or atomic.read_json(self.files.failure).get("abandoned")):
            self.remove(self.files.failure)

    def remove(self, *paths: Path) -> None:
        removing.remove_files(self.plan.folder.path, *paths)

    def _make_or_fail(self, seat: Seat, is_trained: bool) -> None:
        replicas = seat.replicas
        try:
            # A network stops between two steps, where it can save.
            with nullcontext() if self.model.row.is_network else stopping.interruptible():
                (outputs.mend if is_trained else outputs.make)(self, seat)
        except DiskFullError:
            raise
        except MemberError as error:
            if replicas.is_leader:
                self.remove(self.files.checkpoint)
                self.fail(str(error), seat)
        except Exception as error:
            unforeseen = faults.lack_of_memory(error) or f"{type(error).__name__}: {error}"
            cause = str(error) if isinstance(error, InputError) else unforeseen
            if stopping.received():  # the job is being ended, and other ranks may be gone already
                replicas.abort(f"{self.name} was cut short: {cause}")
                raise Stopped from error
            is_agreed = replicas.have_all_failed()
            try:
                if replicas.is_leader or not is_agreed:
                    self.fail(cause, seat, traceback=traceback.format_exc())
            finally:
                if not is_agreed:
                    replicas.abort(f"{self.name} failed: {cause}")
            if seat.resources.gpu is not None and replicas.size == 1:
                raise SystemExit(1) from None  # a CUDA error stays with its process; the pool starts a new one
        if replicas.is_leader and not fresh.exists(self.files.checkpoint):
            self.remove(self.files.progress)

    def _manifest(self) -> dict[str, Any]:
        return self.plan.manifest or self.shards().manifest

    def _prepare_folder(self, seat: Seat) -> bool:
        """Returns whether its weights can stay."""
        files = self.files
        if self.is_protected():
            raise InputError(f"another submission has trained {self.name} with other settings or files.")
        removing.check_ours(self.plan.folder.path, files.path)
        removing.remove_drafts(self.plan.folder.path, files.path)
        if self.has_weights():
            return True
        if damage := self.damage():
            seat.progress.note(f"{self.name}: its {damage}, so it is trained again")
        # In this order, no kill leaves old work under the new recipe.
        unusable = [files.checkpoint, files.progress, files.failure, files.curve] if self.changes() else []
        self.remove(*unusable, files.ledger, files.provenance, files.weights, files.predictions)
        files.begin(self.recipe())
        return False
