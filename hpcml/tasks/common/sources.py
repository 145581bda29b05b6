"""What preprocessing asks of a task's input files, and what it offers them for writing the shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from hpcml.data.shards.manifest import Manifest

T = TypeVar("T")

SPLITS = ("train", "test")
MOST_BYTES_A_PART = 64 * 2**20  # on the source grid


class Extent(NamedTuple):
    """How large a run's data is. The manifest need only have the shapes of a sample."""

    manifest: Manifest = Manifest()
    training_samples: int = 0
    test_samples: int = 0
    shard_bytes: int = 0


class ShardWriter(Protocol):
    """Every rank of a launch makes the same calls."""

    folder: Path  # where the new files gather

    def note(self, text: str) -> None: ...

    def on_leader(self, action: Callable[[], T]) -> T:
        """Do it on one rank, and give all of them its result."""

    def check_disk(self, needed: int) -> None:
        """Refuse to begin shards of so many bytes if they will not fit."""

    def spread(self, items: Sequence[Any], action: Callable[[Any], T], size: int = 0) -> list[T]:
        """The result for each item, with the work shared among ranks or, if its `size` in bytes is large, cores."""

    def part(self, number: int, write: Callable[[Path], None]) -> dict[str, Any]:
        """The summary of a part, which is written unless a whole one is there."""


class Sources(ABC):
    """A task's input files, opened and checked as far as their headers allow."""

    @abstractmethod
    def write(self, writer: ShardWriter) -> Manifest:
        """Write the parts, and describe them."""

    @abstractmethod
    def extent(self) -> Extent:
        """The most that `write` will make."""

    def describe(self) -> Manifest:
        """What is known before that, by which models and scenarios can be refused early."""
        return Manifest()

    def count_points(self) -> int:
        """A number of target points that the models will at least predict."""
        return 0
