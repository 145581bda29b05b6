"""The work item that makes the shards: from the input files on their own grid, and from those at each model's size."""

import math
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from hpcml.chunks import cut
from hpcml.data.grids import latlon
from hpcml.data.shards import hdf5, scratch
from hpcml.data.shards.files import ShardFiles, write_manifest
from hpcml.data.shards.manifest import Manifest, Part
from hpcml.data.shards.reader import MANIFEST
from hpcml.errors import InputError
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members.member import OTHER_VALUES, cost_of, members_of
from hpcml.pipeline.members.trial import trials_of
from hpcml.pipeline.plan import Plan, stored_manifest
from hpcml.pipeline.preprocess import data_recipes, upgrade
from hpcml.pipeline.preprocess.writer import Writer
from hpcml.store import atomic, fresh, removing
from hpcml.store.fingerprints import fingerprint
from hpcml.store.versions import FORMAT_VERSION
from hpcml.tasks.common.sources import Sources
from hpcml.workers.worker import Seat

_VALUES_RESIZED_AT_ONCE = 2**17  # few enough for the processor's cache
_MOST_FINGERPRINTS_KEPT = 100  # of earlier inputs with the same values, which running jobs may still look for


class Preprocess:
    """Makes shards in a work folder. They replace the stored ones once all are complete, if their values differ."""

    name = "preprocess"

    def __init__(self, plan: Plan, sources: Sources | None = None) -> None:
        self.plan, self.sources, self.resolutions = plan, sources, plan.experiment.resolutions
        self.claim = plan.folder.claim(self.name)
        self.reads_all = False  # whether to verify all checksums, and not only those of files touched since

    def is_settled(self) -> bool:
        return all(map(self._is_current, self.resolutions))

    def do(self, seat: Seat) -> None:
        seat.replicas.on_leader(self._prepare)
        for resolution in self.resolutions:
            if not seat.replicas.on_leader(partial(self._is_current, resolution)):
                self._make(ShardFiles(self.plan.folder, resolution), seat)
        seat.replicas.on_leader(self._tidy)

    def _prepare(self) -> None:
        for resolution in self.resolutions:
            ShardFiles(self.plan.folder, resolution).check_replaceable()
        upgrade.add_digests(self.plan)

    def _make(self, files: ShardFiles, seat: Seat) -> None:
        plan, is_source, on_leader = self.plan, files.resolution == SOURCE_GRID, seat.replicas.on_leader
        # The folder's name lets a second attempt keep the parts of the first, unless an input was touched in between.
        stamps = [inputs.stamps for inputs in plan.inputs.values()] if is_source else repr(plan.manifest.digests)
        staging = plan.folder.shards(f".{files.resolution}-{fingerprint({plan.data_fingerprint: stamps})}")
        if not on_leader(lambda: atomic.read_json(staging / MANIFEST)):
            on_leader(lambda: self._note_damage(files, seat))
            on_leader(lambda: self._borrow(files, staging, seat))
            writer = Writer(plan, seat, staging)
            if is_source:
                written = on_leader(self._open_sources).write(writer)
                manifest = written.changed(
                    format=FORMAT_VERSION,
                    fingerprint=plan.data_fingerprint,
                    recipe=plan.data_recipe,
                    files={name: list(inputs.digests) for name, inputs in plan.inputs.items()},
                )
                on_leader(lambda: self._approve(files, staging, manifest, seat))
            else:
                manifest = self._resized(files, writer)
                on_leader(lambda: write_manifest(staging, files.describe(manifest, staging)))
        on_leader(lambda: self._publish(files, staging, seat))

    def _borrow(self, files: ShardFiles, staging: Path, seat: Seat) -> None:
        is_source = files.resolution == SOURCE_GRID
        sources = {(part.file, part.crc32) for part in self.plan.manifest.parts}
        if count := scratch.link_equal_parts(
            files, staging, self.plan.data_fingerprint, lambda part: is_source or (part.file, part.source) in sources
        ):
            seat.progress.note(f"{count} shards are shared with another run on scratch")

    def _publish(self, files: ShardFiles, staging: Path, seat: Seat) -> None:
        files.take_from(staging)
        removing.remove_work(self.plan.folder.path, staging)
        size = "x".join(map(str, files.manifest.shape[-2:]))
        seat.progress.finish(self.name, f"{len(files.manifest.parts)} shards at {size}")

    def _note_damage(self, files: ShardFiles, seat: Seat) -> None:
        if self.plan.data_fingerprint in files.manifest.fingerprints and (damaged := files.damaged()):
            seat.progress.note(f"{files.folder}: making {', '.join(damaged)} again, which is missing or damaged")

    def _resized(self, files: ShardFiles, writer: Writer) -> Manifest:
        source, size = self.plan.shards(SOURCE_GRID), int(files.resolution)
        shape = (len(source.channels), size, size)
        parts = [part.changed(source=part.crc32) for part in source.manifest.parts]
        kept = {(part.file, part.source) for part in files.manifest.parts if files.is_whole(part)}
        wanted = [part for part in parts if (part.file, part.source) not in kept]
        needed = 4 * math.prod(shape) * sum(part.samples for part in wanted)
        writer.check_disk(needed)

        def write(part: Part) -> None:
            if not writer.has(part.file):
                with hdf5.open_part(source.folder / part.file) as file:
                    x, y, time = file["x"][:], file["y"][:], file["time"][:]
                runs = (latlon.resize(run, size) for run in cut(x, _VALUES_RESIZED_AT_ONCE // math.prod(shape)))
                hdf5.write_part(writer.folder / part.file, runs, shape, {"y": y}, time, {})

        with threadpool_limits(1):  # on a busy machine, threads make these small products many times slower
            writer.spread(wanted, write, needed)
        return source.manifest.changed(shape=shape, parts=parts)

    def _open_sources(self) -> Sources:
        plan, manifest = self.plan, stored_manifest(self.plan.folder)
        if not plan.inputs:
            raise InputError(f"the shards in {plan.folder.path} changed while this command used them. Run it again.")
        is_changed = manifest and data_recipes.setting_changes(plan.experiment, manifest, only_training=True)
        if is_changed and not plan.may_replace(self.name, True):
            raise InputError(f"another submission has made other shards in {plan.folder.path}.")
        return self.sources or plan.task.open_sources(plan.experiment, plan.paths)

    def _approve(self, files: ShardFiles, staging: Path, manifest: Manifest, seat: Seat) -> None:
        """Put the manifest beside the new parts, once it is clear that they may replace the stored ones."""
        plan, stored = self.plan, files.manifest
        for inputs in plan.inputs.values():
            inputs.check_unchanged()
        for part in stored.parts:
            path = staging / part.file
            if fresh.exists(path) and files.is_whole(part) and hdf5.are_alike(path, files.folder / path.name):
                removing.remove_files(plan.folder.path, path)
        manifest = files.describe(manifest, staging)
        if stored and stored.has_values_of(manifest):
            earlier = [other for other in stored.fingerprints if other != plan.data_fingerprint]
            manifest = manifest.changed(same_as=earlier[-_MOST_FINGERPRINTS_KEPT:]) if earlier else manifest
        else:
            upgrade.add_digests_of_remade(plan, manifest)
            self._check_losses(manifest, seat)
        write_manifest(staging, manifest)

    def _check_losses(self, manifest: Manifest, seat: Seat) -> None:
        """Refuse to lose members or test days without --force. The new shards show what changed files would cost."""
        plan, stored, members = self.plan, stored_manifest(self.plan.folder), members_of(self.plan)
        stale = [member for member in members if member.stale_changes(manifest) == [OTHER_VALUES]]
        changed = data_recipes.setting_changes(plan.experiment, stored) if stored else []
        cause = "; ".join(changed or data_recipes.file_changes(stored.recipe, plan.data_recipe))
        lost = _samples(stored, "test") - _samples(manifest, "test") if not changed else 0
        is_meant = stored and data_recipes.setting_changes(plan.experiment, stored, only_training=True)
        if not is_meant and (fewer := _samples(stored, "train") - _samples(manifest, "train")) > 0:
            cause = f"the input files now lack {fewer} of the training samples. If files were deleted, restore them"
        advice = "Submit it again with --force" if plan.force else "Add --force"
        if any(member.is_protected(manifest) for member in stale):
            raise InputError(
                f"{plan.folder.path} holds members that were trained on other values: {cause}. {advice} to discard "
                f"{cost_of(stale)}, or choose another folder with --out."
            )
        if lost > 0 and not plan.may_replace(self.name, True):
            raise InputError(
                f"the shards in {plan.folder.path} would lose {lost} test samples: {cause}. Restore any missing files. "
                f"{advice} to go on without them."
            )
        holders = (item.claim.living_holder() for item in [*members, *trials_of(plan)])
        if stored and (holder := next(filter(None, holders), None)):
            raise InputError(f"{holder} is training on the shards that this would replace. Run it again after that.")
        if stale:
            seat.progress.note(f"--force discards {cost_of(stale)}: {cause}")

    def _tidy(self) -> None:
        """Remove unfinished work that nothing will use, and sizes that were made from other values."""
        run = self.plan.folder
        removing.remove_work(run.path, *removing.work_folders(run.shards(""), r"source|\d+"))
        for files in ShardFiles.all_of(run):
            if not files.manifest.has_values_of(self.plan.manifest):
                files.discard()

    def _is_current(self, resolution: str) -> bool:
        files = ShardFiles(self.plan.folder, resolution)
        is_ours = self.plan.data_fingerprint in files.manifest.fingerprints and files.manifest.digests is not None
        return is_ours and files.manifest.has_values_of(self.plan.manifest) and not files.damaged(self.reads_all)


def _samples(manifest: Manifest, split: str) -> int:
    return sum(part.samples for part in manifest.parts if part.split == split)
