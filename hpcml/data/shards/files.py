"""The files of one resolution's shards: checking them, and replacing them by new ones."""

import re
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from hpcml.data.shards import digests, hdf5, schema
from hpcml.data.shards.manifest import Manifest, Part
from hpcml.data.shards.reader import MANIFEST
from hpcml.errors import InputError
from hpcml.store import atomic, fresh, removing
from hpcml.store.checksums import in_threads
from hpcml.store.folder import RunFolder

EXTRAS = (schema.CONSTANTS, schema.COORDINATES)


class ShardFiles:
    def __init__(self, run: RunFolder, resolution: str, elsewhere: Path | None = None) -> None:
        self.run, self.resolution, self.folder = run, resolution, elsewhere or run.shards(resolution)
        self.manifest_path = self.folder / MANIFEST

    @classmethod
    def all_of(cls, run: RunFolder) -> list["ShardFiles"]:
        names = (path.name for path in fresh.children(run.shards("")) if re.fullmatch(r"source|\d+", path.name))
        return [files for files in (cls(run, name) for name in names) if files.manifest]

    @property
    def manifest(self) -> Manifest:
        """The manifest, which is empty if its file is missing, damaged or not hpcml's."""
        return self.run.records.read(self.manifest_path, _trusted)

    def damaged(self, reads_all: bool = True) -> list[str]:
        """The names of the files that are missing or changed.

        Without `reads_all`, only a part that was touched after its manifest is read through.
        """
        manifest, status = self.manifest, fresh.status(self.manifest_path)
        since = -1 if reads_all or not status else status.st_ctime_ns
        parts = {self.folder / part.file: part for part in manifest.parts}
        is_whole = in_threads(lambda path: self.is_whole(parts[path], since), list(parts))
        extras = {name: checksum for name, checksum in manifest.checksums.items() if name in EXTRAS}
        broken = [path.name for path, whole in zip(parts, is_whole, strict=True) if not whole]
        return broken + self.run.checksums.damaged(self.folder, extras)

    def is_whole(self, part: Part, touched_since: int = -1) -> bool:
        path = self.folder / part.file
        if not (status := fresh.status(path)) or status.st_size != part.bytes:
            return False
        touched = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns  # another run's link is no change
        is_read = part.crc32 is not None and (touched_since < 0 or touched > touched_since)
        return not is_read or self.run.checksums.of(path) == part.crc32

    def describe(self, manifest: Manifest, staging: Path) -> Manifest:
        """Add to the manifest the sizes, checksums and digests of the files in `staging`, or else the stored ones."""
        paths = [(staging if fresh.exists(staging / part.file) else self.folder) / part.file for part in manifest.parts]
        parts = [
            part.changed(bytes=path.stat().st_size, crc32=checksum)
            for part, path, checksum in zip(
                manifest.parts, paths, in_threads(self.run.checksums.of, paths), strict=True
            )
        ]
        described = manifest.changed(parts=parts, checksums=self.run.checksums.listing(staging, EXTRAS))
        if manifest.digests:
            return described
        constants = load_file(staging / schema.CONSTANTS) if schema.CONSTANTS in described.checksums else {}
        return described.changed(digests=digests.of_shards(manifest, map(hdf5.read_digests, paths), constants))

    def check_replaceable(self) -> None:
        removing.check_ours(self.run.path, self.folder)
        if (found := atomic.read_json(self.manifest_path)) and "fingerprint" not in found:
            raise InputError(f"{self.manifest_path} is not hpcml's, and the shards would replace it. Move it away.")

    def take_from(self, staging: Path) -> None:
        """Move in the files that the manifest in `staging` lists, and that manifest last. It may be called again."""
        manifest = _trusted(atomic.read_json(staging / MANIFEST))
        names = [*(part.file for part in manifest.parts), *(name for name in EXTRAS if name in manifest.checksums)]
        for name in names:
            if fresh.exists(staging / name):
                atomic.move(staging / name, self.folder / name)
        removing.remove_files(self.run.path, *(self.folder / name for name in self._names() if name not in names))
        atomic.move(staging / MANIFEST, self.manifest_path)

    def discard(self) -> None:
        removing.remove_files(self.run.path, *(self.folder / name for name in self._names()), self.manifest_path)
        removing.remove_if_empty(self.folder)

    def _names(self) -> list[str]:
        return [*(part.file for part in self.manifest.parts), *EXTRAS] if self.manifest else []


def write_manifest(folder: Path, manifest: Manifest) -> None:
    atomic.write_record(folder / MANIFEST, manifest.as_json())


def _trusted(content: dict[str, Any]) -> Manifest:
    manifest = Manifest.parse(content)
    has_plain_names = all(hdf5.PART_NAME.fullmatch(part.file) for part in manifest.parts)
    return manifest if has_plain_names and manifest.recipe and manifest.parts else Manifest()
