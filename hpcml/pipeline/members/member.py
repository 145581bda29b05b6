"""The work item that trains one member of an ensemble."""

import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from hpcml import faults, stopping
from hpcml.data.shards import blocks, digests
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.errors import DiskFullError, InputError, MemberError, Stopped
from hpcml.experiment.variants import Model
from hpcml.pipeline.members import fitting, member_recipes, outputs
from hpcml.pipeline.members.fitting import Assignment
from hpcml.pipeline.members.search import Search
from hpcml.pipeline.plan import Plan, stored_manifest
from hpcml.store import atomic, fresh, removing
from hpcml.store.arrays import read_arrays
from hpcml.store.fingerprints import Recipe, fingerprint
from hpcml.store.versions import FORMAT_VERSION
from hpcml.workers.progress import duration
from hpcml.workers.worker import Seat

OTHER_VALUES = "the training values changed"


def effort(model: Model) -> float:
    """Estimate a network's relative training time, as the megabytes of activations over all steps."""
    return model.row.megabytes_a_sample * model.settings.get("batch", 0) * model.steps()


def members_of(plan: Plan) -> list["Member"]:
    """List the plan's members, the slowest first, so that the cores finish at about the same time."""
    models = sorted(plan.models.values(), key=effort, reverse=True)
    numbers, parts = range(plan.experiment.train.members), plan.experiment.parts
    return [Member(plan, model, number, part) for model in models for part in parts for number in numbers]


def member_name(model: str, number: int | str, part: str) -> str:
    return f"{model}/{number}/{part}".removesuffix("/")


def cost_of(members: Sequence["Member"]) -> str:
    """Say in words how many members these are and how long they trained."""
    seconds = sum(member.files.seconds() for member in members)
    return f"{len(members)} member{'s' * (len(members) != 1)}, which took {duration(seconds)} to train"


class Member:
    """The work item for one member, or for one part of it where the task has several, as a ladder has steps.

    Its weights depend on its settings and training values. Its predictions also depend on the test period, and are
    made again from the weights where only they are outdated or damaged.
    """

    def __init__(self, plan: Plan, model: Model, number: int, part: str) -> None:
        self.plan, self.model, self.number, self.part = plan, model, number, part
        self.name = member_name(model.name, number, part)
        self.files = plan.folder.member(model.name, number, part)
        self.claim = plan.folder.claim(f"members/{self.name}")
        self.fold = int(blocks.fold_of(number)) if plan.experiment.train.validation == "folds" else None
        self.settings = member_recipes.settings_of(plan.experiment, model, number)

    def found(self) -> dict[str, Any]:
        """The outcome of its model's search, if it has one."""
        return Search(self.plan, self.model).outcome() if self.model.search else {}

    def settled_model(self) -> Model:
        return self.model.settled(self.found().get("settings", {}))

    def recipe(self) -> Recipe:
        """Return what its weights are made from. The shards must exist."""
        found = {}
        with suppress(MemberError):  # which it meets again when it trains
            found = {"found": self.found()} if self.model.search else {}
        return {
            "format": FORMAT_VERSION,
            "data": self.plan.data_fingerprint,
            "training": digests.of_split(self._manifest(), "train", self.model.variables),
            **self.settings,
            "chosen": member_recipes.chosen_among(self.settings, self.model.row.defaults),
            **found,
        }

    def stored_recipe(self) -> Recipe:
        """Read the recipe in its folder. If that is lost, use today's, provided that it matches the provenance."""
        if not (stored := self.files.read_recipe()) and (provenance := self.files.read_provenance()):
            for data in stored_manifest(self.plan.folder).fingerprints:
                first_form = {"format": FORMAT_VERSION, "data": data, **self.settings}
                first_form = {key: value for key, value in first_form.items() if key not in member_recipes.UNSTATED}
                stored = first_form if fingerprint(first_form) == provenance.get("fingerprint") else stored
        return stored

    def shards(self) -> Shards:
        return self.plan.task.shards_for(self.plan.shards(self.model.row.resolution), self.part, self.fold)

    def assignment(self) -> Assignment:
        return Assignment.of(
            self.plan, self.settled_model(), self.name, self.files, self.shards(), self.number, self.fold, self.part
        )

    def is_settled(self) -> bool:
        return self.is_done() or self.failure() is not None

    def is_done(self) -> bool:
        has_records = (
            atomic.read_json(self.files.provenance) and atomic.read_json(self.files.recipe) == self.stored_recipe()
        )
        return bool(has_records) and self.has_weights() and self.has_predictions()

    def has_weights(self) -> bool:
        """Tell whether its weights are stored, undamaged and not known to be stale."""
        return bool(self.files.read_provenance()) and not self.changes() and self.files.is_whole(self.files.weights)

    def has_predictions(self) -> bool:
        recipe, ledger, manifest = self.stored_recipe(), self.files.read_ledger(), self.plan.manifest
        made_for = ledger if "training" in recipe or "checksums" in ledger else recipe
        is_current = made_for.get("data") in (self.plan.data_fingerprint, *manifest.fingerprints) or (
            manifest.digests is not None and ledger.get("samples") == self.predicted()["samples"]
        )
        return is_current and self.files.is_whole(self.files.predictions)

    def predicted(self) -> dict[str, str]:
        """Return the digests of the samples that it predicts, as checksums.json records them."""
        samples = digests.of_predicted(self._manifest(), self.model.variables)
        return {"data": self.plan.data_fingerprint, "samples": samples}

    def damage(self) -> str | None:
        """Say which file of a finished member is missing or damaged, if any."""
        if self.files.read_provenance() and not self.changes():
            for path in (self.files.weights, self.files.predictions):
                if not self.files.is_whole(path):
                    return f"{path.name} is missing or damaged"
        return None

    def failure(self) -> str | None:
        cause = atomic.read_json(self.files.failure).get("cause")
        return cause if cause and not self.changes() else None

    def changes(self, manifest: Manifest | None = None) -> list[str]:
        """List how it differs from the member stored in its folder, judged by `manifest` or else by the plan's."""
        if not (stored := self.stored_recipe()):
            return ["the record of its settings is lost"]
        if changed := member_recipes.setting_changes(stored, self.settings, self.model):
            return changed
        if stored.get("data") == self.plan.data_fingerprint or not (manifest := manifest or self.plan.manifest):
            return []
        if "training" in stored and manifest.digests is not None:
            is_same = stored["training"] == digests.of_split(manifest, "train", self.model.variables)
        else:
            is_same = stored.get("data") in manifest.fingerprints
        return [] if is_same else [OTHER_VALUES]

    def stale_changes(self, manifest: Manifest | None = None) -> list[str]:
        """List the `changes`, but only if its folder holds work that they would discard."""
        return self.changes(manifest) if self.files.has_work() else []

    def is_protected(self, manifest: Manifest | None = None) -> bool:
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
        """Record it as failed because no job is left to train it. Its checkpoint stays."""
        self._prepare_folder(seat)
        self.fail("the training jobs ended before it was done. Submit again to go on.", seat, abandoned=True)

    def forget_failure(self, before: float) -> None:
        """Have it tried again if it failed before that time, or was only abandoned."""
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
                (self._mend if is_trained else self._make)(seat)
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

    def _make(self, seat: Seat) -> None:
        started, assignment, files = time.monotonic(), self.assignment(), self.files
        fit = self._fit(assignment, seat)
        outputs.write_predictions(assignment, fit.predict, seat)
        if seat.replicas.is_leader:
            written, recipe = outputs.write_fit(files, fit), self.recipe()
            provenance = outputs.provenance(assignment, fit, recipe, time.monotonic() - started)
            files.finish(recipe, provenance, self.predicted(), files.predictions, *written)
            self.remove(files.checkpoint)
            seat.progress.finish(self.name, f"{fit.summary} in {time.monotonic() - started:.1f} s")

    def _fit(self, assignment: Assignment, seat: Seat) -> fitting.Fit:
        if problem := self.plan.task.check_learnable(assignment.shards.tally(assignment.training_rows)):
            raise MemberError(f"outside its validation fold, {problem}.")
        return (fitting.network if self.model.row.is_network else fitting.shallow)(assignment, seat)

    def _mend(self, seat: Seat) -> None:
        """Restore the predictions or records of a member whose weights are intact, without training it."""
        files = self.files
        if is_predicted := not seat.replicas.on_leader(self.has_predictions):
            assignment = self.assignment()
            outputs.write_predictions(assignment, fitting.restored(assignment, read_arrays(files.weights), seat), seat)
        if seat.replicas.is_leader:
            recipe = self.stored_recipe() | {"training": self.recipe()["training"]}
            files.finish(recipe, files.read_provenance(), self.predicted(), *[files.predictions] * is_predicted)
            self.remove(files.checkpoint, files.failure)
            seat.progress.finish(self.name, "predicted anew from its weights" if is_predicted else "records restored")

    def _manifest(self) -> Manifest:
        return self.plan.manifest or self.shards().manifest

    def _prepare_folder(self, seat: Seat) -> bool:
        """Clear the folder of unusable files, and return whether the stored weights can stay."""
        files = self.files
        if self.is_protected():
            raise InputError(f"another submission has trained {self.name} with other settings or files.")
        removing.check_ours(self.plan.folder.path, files.path)
        removing.remove_drafts(self.plan.folder.path, files.path)
        if self.has_weights():
            return True
        if damage := self.damage():
            seat.progress.note(f"{self.name}: its {damage}, so it is trained again")
        # Remove before writing the recipe, so that a kill never leaves old work under the new recipe.
        unusable = [files.checkpoint, files.progress, files.failure, files.curve] if self.changes() else []
        self.remove(*unusable, files.ledger, files.provenance, files.weights, files.predictions)
        files.begin(self.recipe())
        return False
