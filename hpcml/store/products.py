"""Results that consist of several files, with a record that lists their checksums and is written last."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcml.errors import InputError
from hpcml.store import atomic, fresh, removing
from hpcml.store.checksums import damage_of
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.store.versions import FORMAT_VERSION

_ALWAYS_READ_BELOW = 2**30


@dataclass(frozen=True)
class Product:
    """The files lie below `base`. A record without checksums names NetCDF files by its `models`, in `models_in`."""

    run: RunFolder
    base: Path
    record: Path
    models_in: str = ""
    shared: str = ""  # a file that another product adds to, and lists

    def read(self) -> dict[str, Any]:
        """The record, which must not be changed. It is empty if it is missing, damaged, or names a file elsewhere."""
        return self.run.records.read(self.record, if_plainly_named)

    def is_current(self, made_from: str) -> bool:
        """A very large file is read through only if it was touched after the record."""
        if self.read().get("fingerprint") != made_from or not (written := fresh.status(self.record)):
            return False
        statuses = {name: fresh.status(self.base / name) for name in self._listed()}
        wanted = {
            name: self._listed()[name]
            for name, status in statuses.items()
            if not status or status.st_size < _ALWAYS_READ_BELOW or status.st_ctime_ns > written.st_ctime_ns
        }
        return not self.run.checksums.damaged(self.base, wanted)

    def checksum(self, path: Path) -> int | None:
        """As it was written; None where the record has none."""
        return self._listed().get(path.relative_to(self.base).as_posix())

    def checked(self, path: Path) -> Path:
        """One of the files, once it is known to be as it was written."""
        if not fresh.exists(path) or self.checksum(path) not in (None, self.run.checksums.of(path)):
            raise damage_of(path)
        return path

    def check_all(self, folder: Path) -> None:
        for path in (self.base / name for name in self._listed()):
            if path.is_relative_to(folder):
                self.checked(path)

    @contextmanager
    def replacing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A folder to write the new files into. They replace the old ones only when all of them are whole.

        The caller holds the product's claim, and may fill `record` in the meantime.
        """
        root = self.run.path
        staging = self.base / f".new-{fingerprint({'record': self.record.relative_to(root).as_posix()})}"
        removing.remove_work(root, staging)
        try:
            staging.mkdir(parents=True, exist_ok=True)
            yield staging
            names = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
            listing = self.run.checksums.listing(staging, [name for name in names if name != self.shared])
            for name in names:
                self._check_replaceable(name)
            removing.remove_files(root, *(self.base / name for name in self._proven(but=names)))
            for name in names:
                atomic.move(staging / name, self.base / name)
            atomic.write_record(self.record, {"format": FORMAT_VERSION, **record, "checksums": listing})
        finally:
            removing.remove_work(root, staging)

    def set_aside(self, *others: Path) -> None:
        """Move it, with `others` of hpcml's own naming, to where it cannot pass for a result of today's settings."""
        if not self.read():
            return
        earlier = self.earlier()
        earlier.discard()
        for path in filter(fresh.exists, [*others, *(self.base / name for name in self._proven()), self.record]):
            removing.check_ours(self.run.path, path.parent)
            atomic.move(path, self.run.set_aside(path))

    def earlier(self) -> "Product":
        return Product(self.run, self.run.set_aside(self.base), self.run.set_aside(self.record), self.models_in)

    def discard(self, *others: Path) -> None:
        if not self.read():
            return
        paths = [*others, *(self.base / name for name in self._proven()), self.record]
        removing.remove_files(self.run.path, *paths)
        folders = {folder for path in paths for folder in path.parents if self.run.path in folder.parents}
        removing.remove_if_empty(*sorted(folders, reverse=True))

    def _listed(self) -> dict[str, int]:
        return self.read().get("checksums", {})

    def _proven(self, but: Collection[str] = ()) -> list[str]:
        """The files that hpcml can be shown to have written for this record."""
        if self._listed():
            listed = {name: checksum for name, checksum in self._listed().items() if name not in but}
            return sorted(set(listed) - set(self.run.checksums.damaged(self.base, listed)))
        record = self.read()
        netcdf = (f"{self.models_in}{model}.nc" for model in record.get("models", ()))
        figures = (f"figures/{name}" for name in record.get("files", ()) if name[:2].isdigit())
        names = [*(name for name in netcdf if is_written_by_hpcml(self.base / name)), *figures]
        return [name for name in names if name not in but]

    def _check_replaceable(self, name: str) -> None:
        if not fresh.exists(path := self.base / name):
            return
        removing.check_ours(self.run.path, path.parent)
        is_known = name in self._listed() or path.stem in self.read().get("models", ())
        if path.suffix == ".nc" and path.parent != self.run.schema and not (is_known or is_written_by_hpcml(path)):
            raise InputError(f"{path} is no result of this run, and one would replace it. Move it away.")


def is_written_by_hpcml(path: Path) -> bool:
    import netCDF4

    try:
        with netCDF4.Dataset(path) as file:
            return str(getattr(file, "source", "")).startswith("hpcml")
    except OSError:
        return False


def if_plainly_named(record: dict[str, Any]) -> dict[str, Any]:
    """The record, or an empty one if a name in it could lead out of the run folder."""
    try:
        numbers = [number for numbers in record.get("members", {}).values() for number in numbers]
        names = [name for key in ("models", "members", "files") for name in record.get(key, ())]
        is_plain = (
            all(isinstance(number, int) for number in numbers)
            and all(map(removing.is_plain, [*names, *filter(None, record.get("parts", ()))]))
            and all(removing.is_plain(name, nested=True) for name in record.get("checksums", ()))
        )
    except (AttributeError, TypeError):
        return {}
    return record if is_plain else {}


def results(run: RunFolder) -> Product:
    """The scores, the test period's predictions, and all that later predictions need beside the weights."""
    return Product(run, run.path, run.results, "predictions/", run.scores.name)


def importance(run: RunFolder) -> Product:
    return Product(run, run.path, run.table("importance").with_suffix(".json"))


def scenario(run: RunFolder, name: str) -> Product:
    return Product(run, run.scenario(name), run.scenario(name) / "summary.json")


def scenarios(run: RunFolder) -> dict[str, Product]:
    """The finished ones, by name."""
    found = {path.name: scenario(run, path.name) for path in fresh.children(run.scenario(""))}
    return {name: product for name, product in found.items() if product.read()}


def scenario_scores(run: RunFolder) -> Product:
    """scores.csv with the scenarios' rows, and the tables and maps of their indices."""
    return Product(run, run.path, run.table("changes").with_suffix(".json"))


def report(run: RunFolder) -> Product:
    return Product(run, run.path, run.figures / "index.json")


def set_aside_dependents(run: RunFolder, with_scenarios: bool) -> None:
    """What was made from the results: the report and, unless the models predict as before, all else."""
    if with_scenarios:
        for product in (*scenarios(run).values(), importance(run)):
            product.set_aside()
    scenario_scores(run).set_aside()
    report(run).set_aside(run.report)


def set_aside_results(run: RunFolder) -> None:
    set_aside_dependents(run, with_scenarios=True)
    results(run).set_aside(run.scores)


def discard_superseded(run: RunFolder, finished_scenarios: list[str]) -> None:
    """Once the report stands, whatever has a successor."""
    for product in (*(scenario(run, name) for name in finished_scenarios), importance(run), scenario_scores(run)):
        product.earlier().discard()
    report(run).earlier().discard(run.set_aside(run.report))
    results(run).earlier().discard(run.set_aside(run.scores))


def checked_scores(run: RunFolder) -> Path:
    """scores.csv is the evaluation's table, perhaps with the scenarios' rows added."""
    written = [results(run).checksum(run.table("scores")), scenario_scores(run).checksum(run.scores)]
    if not fresh.exists(run.scores) or (written[0] is not None and run.checksums.of(run.scores) not in written):
        raise damage_of(run.scores)
    return run.scores
