"""Where everything lies in a run folder. docs/formats.md describes the files."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcml.errors import InputError
from hpcml.store import atomic, fresh, removing
from hpcml.store.checksums import Checksums
from hpcml.store.claims import Claim, Holder
from hpcml.store.members import MemberFolder
from hpcml.store.versions import FORMAT_VERSION

SCRATCH = "HPCML_SCRATCH"

_OWN_NAMES = (
    "experiment.toml",
    "shards",
    "members",
    "search",
    "scores.csv",
    "predictions",
    "scenarios",
    "schema",
    "tables",
    "figures",
    "maps",
    "results.json",
    "report.html",
    "superseded",
)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    checksums: Checksums = field(default_factory=Checksums, compare=False, repr=False)
    records: atomic.Records = field(default_factory=atomic.Records, compare=False, repr=False)

    @classmethod
    def at(cls, out: str | Path | None, name: str = "experiment") -> "RunFolder":
        """Return the run folder at `out`, by default runs/`name`."""
        return cls(Path(out or Path("runs", name)).expanduser().resolve())

    @property
    def stamp(self) -> Path:
        return self.path / removing.STAMP

    @property
    def settings(self) -> Path:
        return self.path / "experiment.toml"

    @property
    def adoption(self) -> Path:
        """The file that records when the present settings were submitted."""
        return self.path / "adopted.json"

    @property
    def digests(self) -> Path:
        return self.path / "inputs.json"

    @property
    def scores(self) -> Path:
        return self.path / "scores.csv"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def submissions(self) -> Path:
        return self.path / "submissions"

    @property
    def schema(self) -> Path:
        return self.path / "schema"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    def table(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.csv"

    def maps(self, name: str) -> Path:
        return self.path / "maps" / f"{name}.nc"

    def scenario(self, name: str) -> Path:
        return self.path / "scenarios" / name

    def shards(self, resolution: str) -> Path:
        return self.path / "shards" / resolution

    def member(self, model: str, number: int, part: str = "") -> MemberFolder:
        return MemberFolder(self.path / "members" / model / str(number) / part, self.checksums)

    def trials(self, model: str) -> Path:
        return self.path / "search" / model

    def stored_members(self, model: str = "") -> Iterator[MemberFolder]:
        """Yield every member folder with a recipe, of one model or of all, even if the settings no longer name it."""
        for folder in _folders_below(self.path / "members" / model):
            if (member := MemberFolder(folder, self.checksums)).read_recipe():
                yield member

    def set_aside(self, path: Path) -> Path:
        """Return where an outdated result is kept until its replacement is ready."""
        return self.path / "superseded" / path.relative_to(self.path)

    def predictions(self, model: str) -> Path:
        return self.path / "predictions" / f"{model}.nc"

    def claim(self, item: str) -> Claim:
        return Claim(self.path / "claims" / item)

    def workers(self) -> set[Holder]:
        """The living processes that hold a claim."""
        claims = map(Claim, _folders_below(self.claim("").folder))
        return {holder for claim in claims if (holder := claim.living_holder())}

    def is_run(self) -> bool:
        """Tell whether hpcml made this folder, by its stamp or, if that is lost, by another record of hpcml's."""
        if stamp := atomic.read_json(self.stamp):
            return stamp.get("program") == "hpcml"
        records = [self.results, *[self.shards("source") / "manifest.json"] * (not self.shards("").is_symlink())]
        return "submitted" in atomic.read_json(self.adoption) or any(
            {"format", "fingerprint"} <= set(atomic.read_json(path)) for path in records
        )

    def check(self) -> None:
        """Refuse a newer format, and a folder in which a run would overwrite files that are not its own."""
        if fresh.exists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose another run folder with --out.")
        for link in (self.path / name for name in _OWN_NAMES):
            if link.is_symlink() and not fresh.exists(link):
                raise InputError(f"{link} is a link to {link.readlink()}, which is gone. Remove it, or restore that.")
        # Listed before the stamp is read, since a worker that starts the run writes the stamp first.
        paths = (self.path / name for name in (*_OWN_NAMES, self.stamp.name, self.digests.name, self.adoption.name))
        present = [path for path in paths if fresh.exists(path) and not (path.name == "shards" and path.is_symlink())]
        if present and not self.is_run():
            raise InputError(
                f"{self.path} is not a run folder, and a run would overwrite its {present[0].name}. "
                "Choose another with --out."
            )

    def create(self, defaults: dict[str, Any] | None = None) -> None:
        """Create or update the folder's stamp.

        It keeps each setting's first default, which later versions may change.
        """
        stamp = atomic.read_json(self.stamp)
        wanted = {"program": "hpcml", "format": FORMAT_VERSION, **stamp}
        wanted["defaults"] = (defaults or {}) | self.defaults()
        if wanted != stamp:
            atomic.write_json(self.stamp, wanted)
        if (scratch := scratch_folder()) and not fresh.exists(self.shards("")):
            self._link_shards(scratch / f"{self.path.name}-{uuid.uuid4().hex[:8]}")  # a renamed run keeps its own
        for link in (self.path / name for name in _OWN_NAMES):
            if link.is_symlink() and link.is_dir():
                removing.mark_link(self.path, link)

    def _link_shards(self, target: Path) -> None:
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{SCRATCH}: cannot make {target}: {error.strerror}.") from None
        try:
            self.shards("").symlink_to(target)
        except FileExistsError:  # another job of the run was quicker
            removing.remove_if_empty(target)

    def defaults(self) -> dict[str, Any]:
        found = atomic.read_json(self.stamp).get("defaults")
        return found if isinstance(found, dict) else {}


def scratch_folder() -> Path | None:
    return Path(named).expanduser().resolve() if (named := os.environ.get(SCRATCH)) else None


def _folders_below(folder: Path, depth: int = 4) -> Iterator[Path]:
    for path in fresh.children(folder) if depth else ():
        if path.is_dir():
            yield path
            yield from _folders_below(path, depth - 1)
