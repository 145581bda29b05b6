"""ZIP archives, unpacked into the temporary folder while they are in use."""

import functools
import shutil
import tempfile
import zipfile
import zlib
from multiprocessing.util import Finalize
from pathlib import Path

from hpcml.data import limits
from hpcml.errors import InputError


class Unpacked:
    def __init__(self, path: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hpcml-"))
        # Unlike a TemporaryDirectory, this is removed by the process that made it and by none of its forks.
        Finalize(self, shutil.rmtree, (self.folder,), {"ignore_errors": True}, exitpriority=0)
        try:
            with zipfile.ZipFile(path) as archive:
                self._check(path, archive.infolist())
                archive.extractall(self.folder)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is a truncated or damaged ZIP archive ({error}).") from None

    def _check(self, path: Path, members: list[zipfile.ZipInfo]) -> None:
        size, most = sum(member.file_size for member in members), 10**9 + limits.ARCHIVE_GROWTH * path.stat().st_size
        limits.check(path, len(members), limits.ARCHIVE_MEMBERS, "members", "Unpack it first.")
        limits.check(path, size, most, "bytes when unpacked", "Unpack it first.")
        if size > shutil.disk_usage(self.folder).free:
            raise InputError(
                f"{path} unpacks to {size / 1e9:.1f} GB, for which {self.folder.parent} has no room. "
                "Unpack it first, or name another folder in TMPDIR."
            )


def stamp(path: Path) -> tuple[int, ...]:
    """Return the size and times that tell a file from an earlier one of the same name."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=8)
def unpacked(path: Path, stamp: tuple[int, ...]) -> Unpacked:
    return Unpacked(path)
