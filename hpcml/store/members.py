"""The folder of one ensemble member, and checks that its files are intact."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from hpcml.store import atomic, fresh
from hpcml.store.checksums import Checksums
from hpcml.store.versions import FORMAT_VERSION


class MemberFolder:
    def __init__(self, path: Path, checksums: Checksums | None = None) -> None:
        self.path, self._checksums = path, checksums or Checksums()
        self.recipe = path / "recipe.json"  # written first
        self.checkpoint = path / "checkpoint.pt"
        self.progress = path / "progress.json"  # how far the checkpoint is, for those who do not load torch
        self.weights = path / "weights.safetensors"
        self.predictions = path / "predictions.safetensors"
        self.curve = path / "curve.csv"
        self.failure = path / "failure.json"
        self.provenance = path / "provenance.json"  # written once the weights are whole
        self.ledger = path / "checksums.json"  # with copies of the recipe and provenance, which cannot be made again

    def read_recipe(self) -> dict[str, Any]:
        plain = atomic.read_json(self.recipe)  # in any case, since that refuses a newer format
        return self.read_ledger().get("recipe") or plain

    def read_provenance(self) -> dict[str, Any]:
        return atomic.read_json(self.provenance) or self.read_ledger().get("provenance", {})

    def read_ledger(self) -> dict[str, Any]:
        return atomic.read_json(self.ledger)

    def has_work(self) -> bool:
        """Whether training has left something that it would cost time to make again."""
        return bool(self.read_provenance()) or fresh.exists(self.checkpoint)

    def seconds(self) -> float:
        """Return the seconds spent on training this member, times its number of ranks."""
        record = self.read_provenance() or atomic.read_json(self.progress)
        return record.get("seconds", 0) * record.get("attempts", [{}])[-1].get("ranks", 1)

    def checksum(self, path: Path) -> int | None:
        return self._checksums.of(path)

    def is_whole(self, path: Path) -> bool:
        """Tell whether a file is intact. If it was stored without a checksum, only its index and length are checked."""
        if "checksums" in (ledger := self.read_ledger()):
            return path.name in ledger["checksums"] and ledger["checksums"][path.name] == self.checksum(path)
        if path == self.weights and (copy := atomic.read_json(self.provenance).get("weights_crc32")):
            return copy == self.checksum(path)
        if not fresh.exists(path) or path.suffix != ".safetensors":
            return fresh.exists(path)
        try:
            with safe_open(path, "numpy"):
                return True
        except SafetensorError:
            return False

    def begin(self, recipe: dict[str, Any]) -> None:
        atomic.write_record(self.ledger, {"format": FORMAT_VERSION, "recipe": recipe})
        atomic.write_json(self.recipe, recipe)

    def finish(self, recipe: dict[str, Any], provenance: dict[str, Any], predicted: dict[str, str], *new: Path) -> None:
        """Record checksums of the `new` files and of those still intact.

        `predicted` says which samples were predicted.
        """
        kept = [path for path in (self.weights, self.predictions, self.curve) if path in new or self.is_whole(path)]
        checksums = self._checksums.listing(self.path, [path.name for path in kept])
        for path, content in ((self.recipe, recipe), (self.provenance, provenance)):
            if atomic.read_json(path) != content:
                atomic.write_json(path, content)
        copies = {"recipe": recipe, "provenance": provenance}
        atomic.write_record(self.ledger, {"format": FORMAT_VERSION, "checksums": checksums, **predicted, **copies})
