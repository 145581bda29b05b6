"""Shards on a cluster's other disks: on scratch, where runs share equal files, and on a node's own disk."""

import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.manifest import Part
from hpcml.data.shards.reader import Shards
from hpcml.store import atomic, fresh
from hpcml.store.checksums import Checksums
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import scratch_folder

NODE_DISK = "HPCML_NODE_DISK"


def link_equal_parts(files: ShardFiles, staging: Path, data: str, is_wanted: Callable[[Part], bool]) -> int:
    """Put into `staging` hard links to the parts that other runs have made from the same `data`, and count them.

    No file is ever changed in place, so each run can replace or delete its own name for one and harm no other.
    """
    linked = 0
    for folder in fresh.children(scratch) if (scratch := scratch_folder()) else ():
        other = ShardFiles(files.run, files.resolution, folder / files.resolution)
        with suppress(OSError, ValueError):  # another user's files, or a later format; the parts are then made anew
            if other.manifest.fingerprint != data or other.folder == files.folder.resolve():
                continue
            wanted = [
                part for part in other.manifest.parts if is_wanted(part) and not fresh.exists(staging / part.file)
            ]
            for part in filter(other.is_whole, wanted):
                staging.mkdir(parents=True, exist_ok=True)
                os.link(other.folder / part.file, staging / part.file)
                linked += 1
    return linked


def on_node_disk(shards: Shards, note: Callable[[str], None]) -> Path:
    """Return the folder to stream from: a copy on the node's own disk, if the user has named one and it has room."""
    if not (disk := os.environ.get(NODE_DISK)):
        return shards.folder
    listing = {part.file: part.crc32 or 0 for part in shards.manifest.parts}
    copy, checksums = Path(disk).expanduser() / f"hpcml-{os.getuid()}-{fingerprint(listing)}", Checksums()
    try:
        copy.mkdir(0o700, parents=True, exist_ok=True)
        with (copy / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the node's other workers then find the copy
            missing = checksums.damaged(copy, listing)
            if sum(part.bytes for part in shards.manifest.parts if part.file in missing) > shutil.disk_usage(copy).free:
                raise OSError("it has too little room")
            for name in missing:
                with atomic.writing(copy / name) as temporary:
                    shutil.copyfile(shards.folder / name, temporary)
            if checksums.damaged(copy, listing):
                raise OSError("the copy differs from the shards")
    except (OSError, ValueError) as error:
        note(f"{NODE_DISK} ({disk}) is not used: {error}")
        return shards.folder
    return copy
