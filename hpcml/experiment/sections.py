"""The tables of an experiment file. docs/settings.md explains each key."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from hpcml.errors import unknown
from hpcml.experiment import own_code, periods, spaces


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"'{value}' is listed twice")
    return values


def _odd(cells: int) -> int:
    if cells % 2 == 0:
        raise ValueError("give an odd number, so that the patch has a centre")
    return cells


def _loss(name: str) -> str:
    if name not in (known := ("auto", "mse", "huber", "bernoulli-gamma")) and not own_code.is_reference(name):
        raise ValueError(f'{unknown("loss", name, known)} For your own, write "file.py:function".')
    return name


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] < pair[1]:
        raise ValueError("give the lowest value, then the highest")
    return pair


def check_variable(name: str) -> str:
    if not re.fullmatch(r"[^@]+(@\d+(\.\d+)?)?", name):
        raise ValueError(f"'{name}' is no variable; write a name, or a name and a level in hPa as in 'u@850'")
    return name


Names = Annotated[list[str], BeforeValidator(as_list), AfterValidator(_distinct), Field(min_length=1)]
Variables = Annotated[Names, AfterValidator(lambda names: [check_variable(name) for name in names])]
Period = Annotated[periods.Period, BeforeValidator(periods.parse)]
Months = Annotated[
    list[Annotated[int, Field(ge=1, le=12)]],
    BeforeValidator(as_list),
    AfterValidator(lambda m: sorted(set(m))),
    Field(min_length=1),
]
Bound = Annotated[float, Field(allow_inf_nan=True)]
Range = Annotated[tuple[Bound, Bound], AfterValidator(_rising)]
TimeStep = Annotated[
    Literal["1D", "12h", "8h", "6h", "4h", "3h", "2h", "1h"],
    BeforeValidator(
        lambda step: "1D" if step in ("1d", "24h") else step.replace("H", "h") if isinstance(step, str) else step
    ),
]
Index = Literal["shear", "lapse_850_500", "lapse_700_500", "k_index", "total_totals", "theta_e", "cape", "wmaxshear"]
Statistic = Literal["mean", "sum", "min", "max"]
Transform = Literal["log", "log1p", "sqrt"]
Count = Annotated[int, Field(ge=1, strict=True)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

STATEMENTS = ("units", "kind", "totals")
BY_VARIABLE = ("statistic", "valid", *STATEMENTS)  # the keys of `GriddedInput` whose tables name variables


def per_day(step: str) -> int:
    return 1 if step == "1D" else 24 // int(step.removesuffix("h"))


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return table


class Region(Section):
    lat: tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-90, le=90)]]
    lon: tuple[Annotated[float, Field(ge=-360, le=360)], Annotated[float, Field(ge=-360, le=360)]]


class Reading(Section):
    """What the user says of files that leave something open or get it wrong."""

    units: dict[str, str] = {}
    kind: dict[str, Literal["rain", "other"]] = {}
    totals: dict[str, Literal["step", "since-midnight", "since-start"]] = {}
    select: dict[str, int | float | str] = {}

    def check_names(self, variables: list[str], *keys: str) -> None:
        for key in keys:
            for name in getattr(self, key):
                if name not in variables:
                    raise ValueError(f"{key}: {unknown('variable', name, variables)}")

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Fingerprints are made of whole tables, and must not change with keys that nobody set."""
        return {key: value for key, value in dump(self).items() if value or key not in Reading.model_fields}


class GriddedInput(Reading):
    """What predictors and a gridded target have in common."""

    region: Region | None = None
    statistic: dict[str, Statistic] = {}
    valid: dict[str, Range] = {}


class Predictors(GriddedInput):
    files: Names
    variables: Variables
    months: Months = list(range(1, 13))
    step: TimeStep = "1D"
    history: Annotated[Count, Field(le=240)] | None = None
    indices: Annotated[list[Index], BeforeValidator(as_list), AfterValidator(_distinct)] | None = None
    day_start: int = Field(default=0, ge=-23, le=23)
    transform: dict[str, Transform] = {}

    @property
    def channels(self) -> list[str]:
        return [*self.variables, *(self.indices or ())]

    @property
    def steps_a_day(self) -> int:
        return per_day(self.step)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _distinct(self.channels)
        self.check_names(self.variables, *BY_VARIABLE)
        self.check_names(self.channels, "transform")
        return self


class Split(Section):
    train: Period
    test: Period

    @model_validator(mode="after")
    def _check(self) -> Self:
        if periods.overlap(self.train, self.test):
            raise ValueError(
                f"train ({periods.describe(self.train)}) and test ({periods.describe(self.test)}) overlap; "
                "both ends of a period are included"
            )
        return self


class Tuning(Section):
    """What `[train]` sets for every model that has it, and `[models.NAME]` for one. Most can be searched."""

    solver: Literal["default", "adam", "paper"] | None = None
    optimiser: Literal["muon", "adam"] | None = None
    oversample: bool | None = None
    steps: Annotated[Count, Field(le=10**9)] | Literal["auto"] | None = None
    batch: Annotated[Count, Field(le=65536)] | None = None
    lr: Annotated[float, Field(gt=0)] | None = None
    power: Annotated[float, Field(ge=0)] | None = None
    betas: tuple[Fraction, Fraction] | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    dense_decay: Annotated[float, Field(ge=0)] | None = None
    input_scale: Annotated[float, Field(gt=0)] | None = None
    patience: Annotated[int, Field(ge=0, strict=True)] | None = None
    dropout: Fraction | Literal["auto"] | None = None
    head: Literal["single", "shared", "additive", "multiplicative"] | None = None
    loss: Annotated[str, AfterValidator(_loss)] | None = None
    huber: Annotated[float, Field(gt=0)] | None = None
    adversarial: Annotated[float, Field(ge=0)] | None = None
    draws: Annotated[int, Field(ge=2, le=100, strict=True)] | None = None
    width: Annotated[int, Field(ge=4, le=256, multiple_of=2, strict=True)] | None = None
    blocks: Annotated[Count, Field(le=23)] | None = None
    patch: Annotated[Count, Field(le=33), AfterValidator(_odd)] | None = None
    balance: Annotated[float, Field(ge=0, le=1)] | None = None
    reconstruction: Annotated[float, Field(ge=0)] | None = None
    trees: Annotated[Count, Field(le=10000)] | None = None
    penalty: Annotated[float, Field(ge=0)] | Literal["search"] | None = None
    eofs: Literal["north", "authors"] | Count | dict[str, Count] | None = None
    trials: Annotated[int, Field(ge=2, le=spaces.MOST_TRIALS, strict=True)] | None = None
    start: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("*", mode="wrap")
    @classmethod
    def _allow_a_search(cls, value: Any, check: Callable[[Any], Any], info: ValidationInfo) -> Any:
        key = str(info.field_name)
        is_searched = key in Tuning.model_fields and spaces.is_space(key, value)
        return spaces.checked(key, value, check) if is_searched else check(value)

    @field_serializer("*")
    def _as_it_is(self, value: Any) -> Any:
        return value

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Tuning.model_fields), exclude_none=True)


class Train(Tuning):
    models: Names
    members: Annotated[Count, Field(le=1000)] = 5
    seed: int = Field(default=0, ge=0, lt=2**32)
    validation: Literal["folds", "none"] = "folds"
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    ranks: Annotated[Count, Field(le=1024)] = 1
    backend: Literal["auto", "horovod", "torch"] = "auto"
    exchange: Literal["auto", "plain", "overlapped"] = "auto"
    workers: Count | None = None
    checkpoint_seconds: float = Field(default=120.0, ge=0)


class ModelTable(Tuning):
    base: str | Names | None = None
    variables: Names | None = None


class Stations(GriddedInput):
    """Observations that no model trains on."""

    files: Names
    variables: dict[str, str] = {}


class Scenario(Reading):
    files: Names
    reference: Period | None = None
    adjust: Literal["monthly", "anomaly", "none"] = "monthly"
    variables: dict[str, str] = {}
    periods: Period | None = None
    warming: Literal["kept", "learned"] = "kept"
    group: str | None = None

    def of_predictors(self, predictors: list[str]) -> Self:
        """Without what it says of the target's variables in its files."""
        tables = {key: getattr(self, key) for key in ("variables", *STATEMENTS)}
        return self.model_copy(update={key: {n: t[n] for n in t if n in predictors} for key, t in tables.items()})


class Report(Section):
    date: Annotated[str, BeforeValidator(lambda date: periods.parse([date, date])[0][0])] | None = None
    months: Months | None = None
    rank_by: str | None = None
