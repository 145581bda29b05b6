"""Looking at files past the caches of a network file system.

A client remembers for up to a minute that a name was absent, and how long a file was. Workers on several machines
decide by each other's files, so every such look goes through here.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path


def exists(path: Path) -> bool:
    """Tell whether a file exists, refreshing this machine's cache so that the file can be opened afterwards."""
    try:
        os.close(os.open(path.parent, os.O_RDONLY))  # NFS forgets absent names once it sees that their folder changed
    except FileNotFoundError:
        if not exists(path.parent):
            return False
    except (NotADirectoryError, PermissionError):
        return path.exists()
    if sys.platform == "linux":
        # FUSE looks a name up anew only when asked to create it. Linux links no folder, so nothing is created.
        # The dot is needed where the folder is reached by a symbolic link, which could itself be linked.
        with suppress(OSError):
            os.link(f"{path.parent}/.", path)
    return path.exists()


def status(path: Path) -> os.stat_result | None:
    """Return a file's current size and times, or None if there is no file."""
    if not exists(path):
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # NFS asks for a file's size and times on opening it
    except FileNotFoundError:
        return None
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def children(folder: Path) -> list[Path]:
    """Return a folder's entries sorted by name, or none if there is no folder."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if exists(folder):
            return [path for path in sorted(folder.iterdir()) if exists(path)]
    return []


def is_another_folder(recorded: str | None, folder: Path) -> bool:
    """Tell whether a recorded path is another folder, as in a copied run. Two mounts of one folder are the same."""
    try:
        return bool(recorded) and Path(str(recorded)).stat().st_ino != folder.stat().st_ino
    except (OSError, ValueError):
        return False
