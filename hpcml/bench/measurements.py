"""What `hpcml bench` finds: its JSON file, its table and its figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.store import atomic
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.store.versions import FORMAT_VERSION, check_format

_WORTH_A_CHANGE = 1.1  # smaller gains over the default are noise
_FREE_SETTINGS = (
    "steps",
    "start",
    "start contents",
    "lr",
    "power",
    "betas",
    "weight_decay",
    "dense_decay",
    "input_scale",
    "patience",
    "oversample",
)


class Measurement(BaseModel, frozen=True, allow_inf_nan=False):
    """The measured speed of one network in one placement. docs/scaling.md explains each field."""

    model: str
    part: str
    workload: str
    placement: str
    settings: dict[str, int]
    scaling: list[Literal["strong", "weak"]]
    device: str
    gpus: int
    cores: PositiveInt
    members: PositiveInt
    ranks: PositiveInt
    backend: str
    precision: str
    batch: PositiveInt
    samples_a_second: PositiveFloat
    flops_a_second: float
    peak_megabytes: float
    data: float
    compute: float
    communication: float

    @property
    def name(self) -> str:
        return f"{self.model}/{self.part}".removesuffix("/")


class _File(BaseModel):
    format: int
    measurements: list[Measurement]


@dataclass(frozen=True)
class Files:
    """The files that measurements are added to. The data of a `figure` is kept in a JSON file of the same name."""

    tables: Sequence[Path] = ()
    figure: Path | None = None

    def check(self) -> None:
        """Refuse files that cannot be read or written, before any time is spent on measuring."""
        if self.figure and self.figure.suffix.lower() != ".png":
            raise InputError(f"--scaling takes the name of a .png file, not '{self.figure}'.")
        for path in self._json_files():
            if path.exists():
                read(path)
            try:
                with atomic.draft(path) as probe:
                    probe.touch()
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}.") from None

    def add(self, new: Sequence[Measurement]) -> list[Path]:
        """Add the measurements to each file, and return the paths that were written."""
        for path in self._json_files():
            add(path, new)
        if self.figure:
            plot(read(self.figure.with_suffix(".json")), self.figure)
        return [*self._json_files(), *filter(None, [self.figure])]

    def _json_files(self) -> list[Path]:
        return list(dict.fromkeys([*self.tables, *([self.figure.with_suffix(".json")] if self.figure else [])]))


def workload_of(experiment: Experiment, model: Model) -> str:
    """Return a fingerprint that is equal for networks whose training steps cost the same."""
    settings = {key: value for key, value in model.settings.items() if key not in _FREE_SETTINGS}
    data = experiment.data_settings() if model.row.resolution == SOURCE_GRID else {}
    shape = {"base": model.base, "channels": len(model.variables), "precision": experiment.train.precision}
    return fingerprint(shape | settings | data)


def file_of(folder: RunFolder) -> Path:
    return folder.path / "bench.json"


def read(path: Path) -> list[Measurement]:
    try:
        content = _File.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is not a file that 'hpcml bench' wrote, or is damaged.") from None
    check_format({"format": content.format}, path)
    return content.measurements


def add(path: Path, new: Iterable[Measurement]) -> None:
    """Append measurements to a file. Each replaces any earlier one of the same case."""
    latest: dict[Any, Measurement] = {}
    for entry in [*(read(path) if path.exists() else []), *new]:
        key = (entry.name, entry.workload, entry.device, entry.placement, tuple(entry.scaling))
        latest.pop(key, None)
        latest[key] = entry
    atomic.write_json(path, _File(format=FORMAT_VERSION, measurements=list(latest.values())).model_dump())


def plot(measurements: Sequence[Measurement], path: Path) -> None:
    """Plot strong and weak scaling on the device that was measured last."""
    from hpcml.plots.scaling import scaling

    titles = {"strong": "Strong scaling: the same batch", "weak": "Weak scaling: the same batch for each rank"}
    kinds: dict[str, dict[str, dict[int, float]]] = {title: {} for title in titles.values()}
    device = measurements[-1].device
    for entry in measurements:
        for kind in entry.scaling if entry.device == device else ():
            kinds[titles[kind]].setdefault(entry.name, {})[entry.ranks] = entry.samples_a_second
    with atomic.writing(path) as picture:
        scaling(kinds, f"Ranks, on {device}").savefig(picture, format="png", dpi=130)


def describe(measurements: Sequence[Measurement]) -> str:
    rows: list[tuple[str, ...]] = [
        ("model", "placement", "batch", "samples/s", "a member", "GFLOP/s", "peak MB", "data", "compute", "comm.")
    ]
    for entry in measurements:
        amounts = (entry.samples_a_second, entry.samples_a_second / entry.members, entry.flops_a_second / 1e9)
        figures = [f"{amount:.{0 if amount >= 100 else 1}f}" for amount in amounts]
        shares = [f"{share:.0%}" for share in (entry.data, entry.compute, entry.communication)]
        rows.append((entry.name, entry.placement, str(entry.batch), *figures, f"{entry.peak_megabytes:.0f}", *shares))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(f"{cell:{'<' if k < 2 else '>'}{widths[k]}}" for k, cell in enumerate(row)) for row in rows]
    where = dict.fromkeys(f"On {entry.device}, in {entry.precision}." for entry in measurements)
    return "\n\n".join("\n".join(block) for block in ([*where, *lines], _advice(measurements)) if block)


def _advice(measurements: Sequence[Measurement]) -> list[str]:
    """Recommend the quickest placement for each model. A model's first placement is the default."""
    lines = []
    for model in dict.fromkeys(entry.model for entry in measurements):
        of_model = [entry for entry in measurements if entry.model == model and not entry.scaling]
        ways = {entry.placement: entry.settings for entry in of_model}
        if len(ways) > 1:
            cost = {
                way: sum(1 / entry.samples_a_second for entry in of_model if entry.placement == way) for way in ways
            }
            default, quickest = of_model[0].placement, min(cost, key=cost.__getitem__)
            best = quickest if cost[default] > _WORTH_A_CHANGE * cost[quickest] else default
            how = " ".join(f"--set {key}={value}" for key, value in ways[best].items()) or "no setting needed"
            lines.append(f"For an ensemble of {model}: {best} ({how}).")
    return lines
