"""The unit that makes the shards: from the source files on their own grid, and from those at each size."""

import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from hpcml.chunks import cut
from hpcml.data.grids import latlon
from hpcml.data.shards import hdf5, reader
from hpcml.data.shards.files import ShardFiles, fingerprints_of, has_same_values
from hpcml.errors import InputError
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members.member import OTHER_VALUES, cost_of, members_of
from hpcml.pipeline.plan import Plan, stored_manifest
from hpcml.pipeline.preprocess import data_recipes, forks, upgrade
from hpcml.store import atomic, fresh, removing
from hpcml.store.fingerprints import as_stored, fingerprint
from hpcml.store.versions import FORMAT_VERSION
from hpcml.workers import placement
from hpcml.workers.worker import Seat

T = TypeVar("T")
Opened = TypeVar("Opened")  # the source files

SPLITS = ("train", "test")
MOST_BYTES_A_PART = 64 * 2**20  # on the source grid
_VALUES_RESIZED_AT_ONCE = 2**17  # which stay in cache
MOST_PROCESSES = 4  # which keeps all of them together under 2 GB
BYTES_A_PROCESS = 32 * 2**20  # of work, below which a fork costs more than it saves
_MOST_FINGERPRINTS_KEPT = 100  # of earlier files with the same values, by which jobs that still run know the shards


class Preprocess(ABC, Generic[Opened]):
    """New parts gather in a work folder. The stored ones stay until those are whole, and if they prove the same."""

    name = "preprocess"

    def __init__(self, plan: Plan, sources: Opened | None = None) -> None:
        self.plan, self.sources = plan, sources
        self.claim = plan.folder.claim(self.name)
        sizes = {model.row.resolution for model in plan.experiment.trained_models} - {SOURCE_GRID}
        self.resolutions = [SOURCE_GRID, *sorted(sizes, key=int)]
        self.reads_all = False  # to find damage that left a file's times as they were

    def is_settled(self) -> bool:
        return all(map(self._is_current, self.resolutions))

    def check_model_sizes(self) -> None:
        """Refuse a model that is too large for these data, before any work is done."""

    def do(self, seat: Seat) -> None:
        seat.replicas.on_leader(self._prepare)
        for resolution in self.resolutions:
            if not seat.replicas.on_leader(partial(self._is_current, resolution)):
                self._make(ShardFiles(self.plan.folder, resolution), seat)
        seat.replicas.on_leader(self._tidy)

    @staticmethod
    @abstractmethod
    def open(experiment: Any, paths: dict[str, list[Path]]) -> Opened:
        """The source files, checked as far as that takes no reading of their values."""

    @abstractmethod
    def _from_sources(self, staging: Path, seat: Seat) -> dict[str, Any]:
        """Write the parts, and return what their manifest says of them."""

    def _prepare(self) -> None:
        for resolution in self.resolutions:
            ShardFiles(self.plan.folder, resolution).check_replaceable()
        upgrade.add_digests(self.plan)

    def _make(self, files: ShardFiles, seat: Seat) -> None:
        plan, is_source = self.plan, files.resolution == SOURCE_GRID
        # The name lets a second attempt keep the parts of the first, unless a file was touched in between.
        stamps = [inputs.stamps for inputs in plan.inputs.values()] if is_source else plan.manifest["digests"]
        staging = plan.folder.shards(f".{files.resolution}-{fingerprint({plan.data_fingerprint: stamps})}")
        if not seat.replicas.on_leader(lambda: atomic.read_json(staging / reader.MANIFEST)):
            seat.replicas.on_leader(lambda: self._note_damage(files, seat))
            if is_source:
                about = {"format": FORMAT_VERSION, "fingerprint": plan.data_fingerprint, "recipe": plan.data_recipe}
                origins = {"files": {name: inputs.digests for name, inputs in plan.inputs.items()}}
                manifest = as_stored(about | self._from_sources(staging, seat) | origins)
                seat.replicas.on_leader(lambda: self._approve(files, staging, manifest, seat))
            else:
                manifest = self._resized(files, staging, seat)
                seat.replicas.on_leader(
                    lambda: atomic.write_record(staging / reader.MANIFEST, files.describe(manifest, staging))
                )
        seat.replicas.on_leader(lambda: self._publish(files, staging, seat))

    def _publish(self, files: ShardFiles, staging: Path, seat: Seat) -> None:
        files.take_from(staging)
        removing.remove_work(self.plan.folder.path, staging)
        size = "x".join(map(str, files.manifest["shape"][-2:]))
        seat.progress.finish(self.name, f"{len(files.manifest['parts'])} shards at {size}")

    def _note_damage(self, files: ShardFiles, seat: Seat) -> None:
        if self.plan.data_fingerprint in fingerprints_of(files.manifest) and (damaged := files.damaged()):
            seat.progress.note(f"{files.folder}: making {', '.join(damaged)} again, which is missing or damaged")

    def _part(self, number: int, staging: Path, write: Callable[[Path], None]) -> dict[str, Any]:
        """The summary of a part on the source grid, which is written unless a whole one is there."""
        files, name = ShardFiles(self.plan.folder, SOURCE_GRID), hdf5.part_name(number)
        is_of_this_job = files.manifest.get("fingerprint") == self.plan.data_fingerprint
        if is_of_this_job and any(part["file"] == name and files.is_whole(part) for part in files.manifest["parts"]):
            return hdf5.read_summary(files.folder / name)
        if not (fresh.exists(staging / name) and hdf5.is_as_written(staging / name)):
            write(staging / name)
        return hdf5.read_summary(staging / name)

    def _resized(self, files: ShardFiles, staging: Path, seat: Seat) -> dict[str, Any]:
        source, size = self.plan.shards(SOURCE_GRID), int(files.resolution)
        shape = (len(source.channels), size, size)
        # Each part names its source by that one's checksum.
        parts = [part | {"source": part["crc32"]} for part in source.manifest["parts"]]
        kept = {(one["file"], one.get("source")) for one in files.manifest.get("parts", ()) if files.is_whole(one)}
        wanted = [part for part in parts if (part["file"], part["source"]) not in kept]
        needed = 4 * math.prod(shape) * sum(part["samples"] for part in wanted)
        seat.replicas.on_leader(lambda: self._check_disk(staging, needed))

        def write(part: dict[str, Any]) -> None:
            if not (fresh.exists(path := staging / part["file"]) and hdf5.is_as_written(path)):
                with hdf5.open_part(source.folder / part["file"]) as file:
                    x, y, time = file["x"][:], file["y"][:], file["time"][:]
                runs = (latlon.resize(run, size) for run in cut(x, _VALUES_RESIZED_AT_ONCE // math.prod(shape)))
                hdf5.write_part(path, runs, shape, {"y": y}, time, {})

        with threadpool_limits(1):  # on a busy machine, threads make these small products many times slower
            self._spread(seat, wanted, write, needed)
        return source.manifest | {"shape": shape, "parts": parts}

    def _open_sources(self) -> Opened:
        plan, manifest = self.plan, stored_manifest(self.plan.folder)
        if not plan.inputs:
            raise InputError(f"the shards in {plan.folder.path} changed while this command used them. Run it again.")
        is_changed = manifest and data_recipes.setting_changes(plan.experiment, manifest, only_training=True)
        if is_changed and not plan.may_replace(self.name, True):
            raise InputError(f"another submission has made other shards in {plan.folder.path}.")
        return self.sources or self.open(plan.experiment, plan.paths)

    def _approve(self, files: ShardFiles, staging: Path, manifest: dict[str, Any], seat: Seat) -> None:
        """Put the manifest beside the new parts, once it is clear that they may replace the stored ones."""
        plan, stored = self.plan, files.manifest
        for inputs in plan.inputs.values():
            inputs.check_unchanged()
        for part in stored.get("parts", ()):
            path = staging / part["file"]
            if fresh.exists(path) and files.is_whole(part) and hdf5.are_alike(path, files.folder / path.name):
                removing.remove_files(plan.folder.path, path)
        manifest = files.describe(manifest, staging)
        if stored and has_same_values(stored, manifest):
            earlier = [one for one in fingerprints_of(stored) if one != plan.data_fingerprint]
            manifest |= {"same_as": earlier[-_MOST_FINGERPRINTS_KEPT:]} if earlier else {}
        else:
            upgrade.add_digests_of_remade(plan, manifest)
            self._check_losses(manifest, seat)
        atomic.write_record(staging / reader.MANIFEST, manifest)

    def _check_losses(self, manifest: dict[str, Any], seat: Seat) -> None:
        """Only the new values show what changed files cost."""
        plan, stored = self.plan, stored_manifest(self.plan.folder)
        members = members_of(plan)
        stale = [member for member in members if member.stale_changes(manifest) == [OTHER_VALUES]]
        changed = data_recipes.setting_changes(plan.experiment, stored) if stored else []
        cause = "; ".join(changed or data_recipes.file_changes(stored.get("recipe", {}), plan.data_recipe))
        lost = _test_samples(stored) - _test_samples(manifest) if not changed else 0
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
        if stored and (holder := next(filter(None, (member.claim.living_holder() for member in members)), None)):
            raise InputError(f"{holder} is training on the shards that this would replace. Run it again after that.")
        if stale:
            seat.progress.note(f"--force discards {cost_of(stale)}: {cause}")

    def _tidy(self) -> None:
        """Remove unfinished work that nothing will use, and sizes that were made from other values."""
        run = self.plan.folder
        removing.remove_work(run.path, *removing.work_folders(run.shards(""), r"source|\d+"))
        for files in ShardFiles.all_of(run):
            if not has_same_values(files.manifest, self.plan.manifest):
                files.discard()

    def _check_disk(self, staging: Path, needed: int) -> None:
        """Refuse to begin shards of `needed` bytes that will not fit. What `staging` has already counts."""
        done = sum(path.stat().st_size for path in staging.glob("*"))
        free = shutil.disk_usage(next(folder for folder in staging.parents if folder.exists())).free
        if needed - done > free:
            raise InputError(
                f"the shards need {(needed - done) / 1e9:.3g} GB, and the disk of {self.plan.folder.path} has "
                f"{free / 1e9:.3g} GB free. Free some, choose another folder with --out, or take fewer days or cells."
            )

    def _spread(self, seat: Seat, items: Sequence[Any], action: Callable[[Any], T], size: int = 0) -> list[T]:
        """`action` on each item, the ranks taking turns; all results, in order, on every rank.

        Where the work has a `size` of enough bytes, a lone rank forks for its cores. Results must then be picklable.
        """
        rank, ranks = seat.replicas.rank, seat.replicas.size
        processes = min(MOST_PROCESSES, size // BYTES_A_PROCESS) if ranks == 1 else 1  # MPI does not survive a fork
        if processes > 1:
            processes = min(processes, self.plan.experiment.train.workers or placement.count_cores())

        def own_share() -> list[T]:
            results: list[T] = []
            with closing(forks.results(action, items[rank::ranks], processes)) as coming:
                for number in range(rank, len(items), ranks):
                    seat.progress.advance(self.name, number, len(items))
                    results.append(next(coming))
            return results

        shares = seat.replicas.everywhere(own_share)
        return [shares[number % ranks][number // ranks] for number in range(len(items))]

    def _is_current(self, resolution: str) -> bool:
        files = ShardFiles(self.plan.folder, resolution)
        is_ours = self.plan.data_fingerprint in fingerprints_of(files.manifest) and "digests" in files.manifest
        return is_ours and has_same_values(files.manifest, self.plan.manifest) and not files.damaged(self.reads_all)


def _test_samples(manifest: dict[str, Any]) -> int:
    return sum(part["samples"] for part in manifest.get("parts", ()) if part["split"] == "test")
