"""A site profile: what a cluster offers and asks for. docs/cluster.md explains each key."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError

from hpcml import scheduler
from hpcml.errors import InputError
from hpcml.experiment.experiment import explain, read_toml
from hpcml.experiment.sections import Count, Section

_OWN_OPTIONS = (
    "account", "array", "constraint", "cpus-per-task", "dependency", "error", "gpus", "gpus-per-node", "gpus-per-task",
    "gres", "job-name", "mem", "mem-per-cpu", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "open-mode", "output",
    "partition", "qos", "signal", "time",
)  # fmt: skip

# What sites and users set for all their jobs, as SBATCH_ACCOUNT and the like. Sizes and times are the profile's alone.
_KEYS_FROM_VARIABLES, _OPTIONS_FROM_VARIABLES = ("account", "qos", "partition", "constraint"), ("reservation", "wckey")


def minutes(time: str) -> int:
    """Convert a time limit to minutes. Ambiguous forms are refused: Slurm reads "12:00" as twelve minutes."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", time)):
        raise ValueError(f"write '{time}' as hours:minutes:seconds or days-hours:minutes:seconds")
    days, hours, whole, seconds = (int(part or 0) for part in match.groups())
    if not (total := math.ceil((days * 24 + hours) * 60 + whole + seconds / 60)):
        raise ValueError("give a limit above zero")
    return total


def _time(text: str) -> str:
    minutes(text)
    return text


def _one_line(text: str) -> str:
    if not text or not text.isprintable() or "\\" in text:
        raise ValueError("an #SBATCH line cannot be empty, or hold a line break or a backslash")
    return text


def _further_option(name: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)*", name):
        raise ValueError("give an option's long name without its leading dashes, as in mail-type")
    if name in _OWN_OPTIONS:
        raise ValueError("hpcml sets this option itself, from the profile's other keys")
    return name


Text = Annotated[str, AfterValidator(_one_line)]


class Profile(Section):
    partition: Text | None = None
    cpu_partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    time: Annotated[str, AfterValidator(_time)] = "04:00:00"
    gpus_per_node: int = Field(ge=0, strict=True)
    gpu_type: Text | None = None
    cores_per_node: Count
    megabytes_per_core: Count | None = None
    whole_nodes: bool = False
    max_jobs: Count = 16
    members_per_job: Count | None = None
    mpi: Text = "pmix"
    setup: list[str] = []
    sbatch: dict[Annotated[str, AfterValidator(_further_option)], Text | bool | int] = {}

    @classmethod
    def load(cls, path: str | Path) -> Self:
        settings = read_toml(Path(path).expanduser(), "'hpcml init' writes site profiles into slurm/.")
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise InputError(f"{path}: {explain(error)}") from None

    def with_sbatch_variables(self) -> Self:
        """Submitit hides these variables from sbatch, whose jobs would then be billed to the default account."""

        def given(names: tuple[str, ...]) -> dict[str, str]:
            return {name: value for name in names if (value := os.environ.get(f"SBATCH_{name.upper()}"))}

        settings = given(_KEYS_FROM_VARIABLES) | self.model_dump(exclude_none=True)
        try:
            return self.model_validate(settings | {"sbatch": given(_OPTIONS_FROM_VARIABLES) | self.sbatch})
        except ValidationError as error:
            raise InputError(f"an SBATCH_ variable: {explain(error)}") from None

    @classmethod
    def of_default_partition(cls) -> Self:
        """What the smallest node of the default partition offers, which SBATCH_PARTITION may name."""
        named = list(filter(None, os.environ.get("SBATCH_PARTITION", "").split(",")))
        rows = [line.split("|") for line in scheduler.ask("sinfo", "-h", "--exact", "-o", "%P|%c|%l|%G").splitlines()]
        if not (rows := [row for row in rows if (row[0].rstrip("*") in named if named else row[0].endswith("*"))]):
            lacking = f"partition {named[0]}, which SBATCH_PARTITION names" if named else "default partition"
            raise InputError(f"this cluster has no {lacking}. Give a site profile with --profile.")
        gpus = (re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)", gres) for *_, gres in rows)
        times = [cls.model_fields["time"].default]
        if ":" in (limit := rows[0][2]):
            times.append(limit if limit.count(":") == 2 else f"00:{limit:0>5}")
        return cls(
            gpus_per_node=min(sum(map(int, counts)) for counts in gpus),
            cores_per_node=min(int(row[1]) for row in rows),
            time=min(times, key=minutes),
        )
