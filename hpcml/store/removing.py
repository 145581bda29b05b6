"""The one place that deletes from a run folder.

A file goes only if hpcml chose its name, or if a record lists it and its contents are as listed. A folder goes only
if it is one of hpcml's hidden work folders, or empty. No link is followed into what belongs to another run.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hpcml.errors import InputError
from hpcml.store import atomic, fresh

STAMP = "run.json"
OWNER = ".hpcml-run.json"  # in a folder that a run links to

_PLAIN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.+-]*"
_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
_WORK_FOLDER = re.compile(r"\.[a-z0-9]+-[0-9a-f]{16}|\d{8}-\d{6}-[0-9a-f]{6}|hpcml-bench-\w{8}")


def is_plain(name: object, nested: bool = False) -> bool:
    """Whether a name that was read from a run folder stays below the folder that it is joined to."""
    pattern = f"{_PLAIN_NAME}(/{_PLAIN_NAME})*" if nested else _PLAIN_NAME
    return isinstance(name, str) and bool(re.fullmatch(pattern, name))


def remove_files(run: Path, *paths: Path) -> None:
    """Delete files that hpcml named, or that the caller has found to be as a record lists them."""
    for path in filter(fresh.exists, paths):
        check_ours(run, path.parent)
        path.unlink(missing_ok=True)


def remove_drafts(run: Path, folder: Path) -> None:
    """Remove what killed writers left. Only the holder of the folder's claim may call this."""
    remove_files(run, *(path for path in fresh.children(folder) if _DRAFT.fullmatch(path.name)))


def work_folders(parent: Path, kind: str) -> list[Path]:
    """Return the hidden folders that hold unfinished work of this kind. Each is named by its inputs' fingerprint."""
    return [path for path in fresh.children(parent) if re.fullmatch(rf"\.({kind})-[0-9a-f]{{16}}", path.name)]


def remove_work(run: Path, *folders: Path) -> None:
    """Delete work folders with all that is in them. Any other folder is refused."""
    for folder in folders:
        if not _WORK_FOLDER.fullmatch(folder.name):
            raise ValueError(f"{folder} is no work folder")
        check_ours(run, folder.parent)
        fresh.children(folder)
        shutil.rmtree(folder, ignore_errors=True)  # it follows no link; NFS keeps a file that is still open


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def check_ours(run: Path, folder: Path) -> None:
    """Refuse to change a folder that a link leads to, if it is another run's."""
    if ".." in folder.relative_to(run).parts:
        raise ValueError(f"{folder} is outside {run}")
    if other := next(_other_runs(run, folder.resolve()), None):
        raise InputError(
            f"{folder} leads into the files of the run {other}, which this one must not change. "
            "Remove the link, or point it at a folder of its own."
        )


def mark_link(run: Path, link: Path) -> None:
    """Note in a linked folder which run uses it, unless another does. A copy of a run has the same links."""
    target, mark = link.resolve(), {"link": str(link)}
    if not any(_other_runs(run, target)) and atomic.read_json(target / OWNER) != mark:
        with suppress(OSError):  # shards may be shared for reading only
            atomic.write_json(target / OWNER, mark)


def _other_runs(run: Path, real: Path) -> Iterator[Path]:
    home = run.resolve()
    for folder in (real, *real.parents):
        if folder.is_relative_to(home) or home.is_relative_to(folder):
            return
        if atomic.read_json(folder / STAMP).get("program") == "hpcml":
            yield folder
        link = Path(str(atomic.read_json(folder / OWNER).get("link", folder)))
        if link.is_symlink() and link.resolve() == folder and fresh.is_another_folder(str(link.parent), run):
            yield link.parent
