"""The manifest of the shards, as typed objects over its JSON. docs/formats.md explains each key."""

import math
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

STATIC, INDEX = "static", "index"  # stand as the statistic of a predictor that has no time steps of its own


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        """Content of another shape counts as damaged, and gives an empty record."""
        try:
            return cls.model_validate(content)
        except ValidationError:
            return cls()

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def given(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set}

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Part(Record):
    """One HDF5 file."""

    file: str
    split: str
    samples: int
    climate: str = ""
    bytes: int = 0
    crc32: int | None = None
    source: int | None = None  # of a resized part: the checksum of the part that it was made from


class Channel(Record):
    """One predictor."""

    name: str
    units: str
    statistic: str = "mean"
    transform: str | None = None
    level: float | None = None  # in hPa
    seconds: float | None = None  # that a total covers
    stated_for: list[str] | None = None  # the name and units in the files for which the user has stated units or totals
    always_missing: str | None = None


class Variable(Record):
    """One variable of a target of fields."""

    name: str
    units: str  # of the shards and the scores
    is_rain: bool
    is_temperature: bool
    per_file_unit: float  # how many of `units` make one of the target file's
    attributes: dict[str, Any]  # for files that are written


class Statistics(Record):
    """Of each predictor over the training period."""

    mean: list[float] = []
    std: list[float] = []
    min: list[float] = []
    max: list[float] = []


class SplitSummary(Record):
    samples: int
    target: str = ""  # in words
    left_out: dict[str, int] = {}  # days, by the reason
    groups: int = 0  # simulations or rain days
    mean: float = 0
    missing: int = 0


class StepGrid(Record):
    """Where the fine cells of a ladder's step lie on its coarse grid."""

    shape: tuple[int, ...]
    ratio: float
    conserves: bool
    rows: list[float]
    columns: list[float]


class ClimateSummary(Record):
    calendar: str
    outlines: list[Any]
    steps: list[StepGrid]
    unpaired: int = 0
    splits: dict[str, SplitSummary]


class SplitDigests(Record):
    predictors: dict[str, int]
    others: str


class Digests(Record):
    train: SplitDigests
    test: SplitDigests
    rows: str


class Manifest(Record):
    """An empty one, which is false, stands for shards that are missing or damaged."""

    format: int = 0
    fingerprint: str = ""
    same_as: list[str] = []  # the fingerprints of earlier settings or files that gave the very same values
    recipe: dict[str, Any] = {}
    files: dict[str, list[str]] = {}  # the digests of the input files
    parts: list[Part] = []
    checksums: dict[str, int] = {}
    digests: Digests | None = None
    splits: dict[str, SplitSummary] = {}
    notes: list[str] = []

    # The predictors
    shape: tuple[int, ...] = ()  # of one sample
    channels: list[Channel] = []
    statistics: Statistics = Statistics.model_construct()
    lat: list[float] = []
    lon: list[float] = []
    calendar: str = "standard"

    # The target
    target: str = ""  # in words
    target_shape: tuple[int, ...] = ()
    target_dimensions: list[str] = []
    variables: list[Variable] = []
    ordered: bool = False
    lead: int = 0
    stamp: float | None = None  # the time of day in the target's files, in days
    history: int = 0  # the time steps that a label is predicted from, where it has such a history
    day_start: int = 0

    # The rungs
    name: str = ""
    rungs: list[float] = []  # in km
    dimensions: list[str] = []
    climates: dict[str, ClimateSummary] = {}
    hours: float | None = None
    mean: float = 0  # in mm an hour

    def __bool__(self) -> bool:
        return bool(self.fingerprint)

    @property
    def fingerprints(self) -> list[str]:
        return [*self.same_as, self.fingerprint] if self else []

    @property
    def calendars(self) -> list[str]:
        return [climate.calendar for climate in self.climates.values()] or [self.calendar]

    @property
    def training_summaries(self) -> list[SplitSummary]:
        return [climate.splits["train"] for climate in self.climates.values()] or [self.splits["train"]]

    @property
    def steps_a_day(self) -> int:
        """Several are kept below each other, so that in memory a sample is always channels x rows x columns."""
        return math.prod(self.shape[1:-2])

    @property
    def days_before(self) -> int:
        """How many earlier days a sample holds, for the history of its first label."""
        if not self.history:
            return 0
        return max(0, math.ceil((self.history - self.steps_a_day // self.target_shape[0]) / self.steps_a_day))

    def has_values_of(self, other: "Manifest") -> bool:
        if self.digests and other.digests:
            return self.digests == other.digests
        return self.fingerprint in other.fingerprints
