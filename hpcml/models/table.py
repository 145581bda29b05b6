"""Every built-in model by name. Rows name their code as text, so that reading the table needs no torch."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

from hpcml.errors import InputError

SOURCE_GRID = "source"
CONSTRAINED_HEADS = ("additive", "multiplicative")
DRAWS = 8
MOST_DENSE_WEIGHTS = 2**30  # with gradients and Adam's moments, 16 GB

_CLASSIFYING = "hpcml.tasks.events.objective:cross_entropy"
_FIELDS, _LADDER = "hpcml.tasks.fields.objectives", "hpcml.tasks.ladder.objectives"
_STORMS = "hpcml.tasks.storms.objective"


@dataclass(frozen=True)
class Row:
    """How to make one model. `defaults` lists every setting that it has, and `paper` what `solver = "paper"` changes.

    A shallow method's `code` is a module with `fit` and `predict`, and with `draw` if it samples. A network's `code`
    returns a `torch.nn.Module`, and its `objective` is made from the model, the data's schema and a seed.
    """

    code: str
    defaults: Mapping[str, Any]
    paper: Mapping[str, Any] = field(default_factory=dict)
    resolution: str = SOURCE_GRID
    megabytes_a_sample: float = 0  # to train on a CPU; on the source grid, for each thousand cells
    dense_features: int = 0  # of each input cell, where a dense layer joins them to every output
    adam: Mapping[str, Any] = field(default_factory=dict)  # what `solver = "adam"` changes
    usual_steps: int = 0  # what `steps = "auto"` gives for a thousand training samples
    weight_megabytes: float = 6  # at most, apart from what grows with the grids
    objective: str = ""
    samples: bool = False  # whether it draws by itself
    is_plain: bool = False  # a network from images to images, which `adapters` fits into the task
    extra: str | None = None  # the package that it needs beyond hpcml's own

    def check_installed(self) -> None:
        if self.extra and not find_spec(self.extra):
            raise InputError(f"a model needs {self.extra}, which is not installed. Run: pip install {self.extra}")

    @property
    def is_network(self) -> bool:
        return bool(self.objective)


def call_with(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Call a model's function with those of the `offered` values that it asks for by name."""
    asked = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in asked.values())
    return function(*arguments, **{name: value for name, value in offered.items() if takes_all or name in asked})


def check_dense_layer(weights: int) -> None:
    if weights > MOST_DENSE_WEIGHTS:
        raise InputError(
            f"its dense layer would have {weights:,} weights, and the limit is {MOST_DENSE_WEIGHTS:,}. "
            "Cut a region from the predictors or the target, or use unet."
        )


def _shallow(name: str, module: str, paper: Mapping[str, Any], **defaults: Any) -> dict[str, Row]:
    row = Row(f"hpcml.models.{module}", {"oversample": False, **defaults}, paper)
    truncated = replace(row, defaults={**row.defaults, "eofs": "north"}, paper={**paper, "eofs": "authors"})
    return {name: row, f"{name}-eof": truncated}


_SOLVER = {
    "optimiser": "adam",
    "steps": 500,
    "batch": 32,
    "lr": 3e-4,
    "power": 1.0,
    "betas": (0.9, 0.999),
    "weight_decay": 1e-3,
    "dense_decay": 1.0,
    "input_scale": 1.0,
    "patience": 15,
    "oversample": False,
}
_PAPER_SOLVER = {"lr": 1e-3, "power": 3.0, "betas": (0.99, 0.999), "input_scale": 1 / 256, "patience": 0}


def _network(code: str, size: int, megabytes: float, paper: Mapping[str, Any], **defaults: Any) -> Row:
    return Row(
        f"hpcml.models.{code}",
        _SOLVER | defaults,
        {**_PAPER_SOLVER, **paper},
        str(size),
        megabytes,
        objective=_CLASSIFYING,
    )


def _paper(batch: int, steps: int, **others: Any) -> dict[str, Any]:
    return {"batch": batch, "steps": steps, **others}


_FIELD_SOLVER = {
    "optimiser": "adam",
    "steps": 2000,
    "batch": 32,
    "lr": 2e-3,
    "power": 1.0,
    "betas": (0.9, 0.999),
    "weight_decay": 0.3,
    "patience": 20,
}
_FIELD_LOSS = {"loss": "auto", "huber": 0.25, "draws": DRAWS}
_PLAIN_ADAM = {"power": 0.0, "weight_decay": 0.0, "loss": "mse", "steps": 100_000, "patience": 5}
_RAIN_PAPER = {**_PLAIN_ADAM, "lr": 1e-3, "dropout": 0.3}
_CONSTRAINTS_PAPER = {**_PLAIN_ADAM, "lr": 1e-5, "batch": 64, "dropout": 0.0}


def _field_network(code: str, megabytes: float, paper: Mapping[str, Any], **defaults: Any) -> Row:
    return Row(
        f"hpcml.models.{code}",
        _FIELD_SOLVER | defaults,
        paper,
        megabytes_a_sample=megabytes,
        objective=f"{_FIELDS}:by_loss",
    )


_STORM_SAMPLES = {"patch": 5, "balance": 0.25}
_STORM_SOLVER = {**_FIELD_SOLVER, **_STORM_SAMPLES, "steps": 600, "batch": 16, "dropout": 0.2}
_GENERATOR = {**_FIELD_SOLVER, "batch": 16, "weight_decay": 0.0, "patience": 0, "width": 32, "blocks": 1}
_FULL_GENERATOR = {"width": 64, "blocks": 8, "steps": 40_000, "lr": 2e-4}


def _generator(objective: str, megabytes: float, **defaults: Any) -> Row:
    row = Row("hpcml.models.ladder:Generator", _GENERATOR | defaults, _FULL_GENERATOR)
    return replace(row, megabytes_a_sample=megabytes, objective=f"{_LADDER}:{objective}")


MODELS: dict[str, dict[str, Row]] = {
    "events": {
        **_shallow("lasso", "lasso", {}),
        **_shallow("tree", "forest", {}, trees=200),
        **_shallow("nnet", "nnet", {}, penalty="search"),
        **_shallow("nls", "nls", {"penalty": 0.0}, penalty="search"),
        "logreg": _network("small:logreg", 32, 0.1, _paper(100, 1000), lr=1e-4),
        "simple": _network("small:simple", 32, 1, _paper(100, 1000)),
        "lenet": _network("small:lenet", 28, 1, _paper(100, 1000)),
        "cifar": _network("small:cifar", 32, 1, _paper(10, 1000, dense_decay=250.0)),
        "alexnet": replace(_network("alexnet:alexnet", 227, 60, _paper(50, 500), lr=3e-5), weight_megabytes=230),
        "allcnn": _network("allcnn:allcnn", 32, 5, _paper(100, 1000, lr=1.7e-3, power=0.5)),
        "resnet": _network("resnet:resnet", 32, 3, _paper(100, 100), steps=300),
        "densenet": _network("densenet:densenet", 32, 30, _paper(10, 500), batch=16),
        "googlenet": replace(
            _network("googlenet:googlenet", 224, 70, _paper(10, 500), batch=16, lr=1e-4), weight_megabytes=42
        ),
    },
    "fields": {
        "linear": Row("hpcml.models.linear", {"draws": DRAWS}),
        "glm": Row("hpcml.models.glm", {"draws": DRAWS}),
        "forest": Row("hpcml.models.cell_forest", {"trees": 100, "draws": DRAWS}),
        "ridge": Row("hpcml.models.ridge", {"penalty": "search", "draws": DRAWS}),
        "allconv": _field_network("allconv:allconv", 5, _RAIN_PAPER, **_FIELD_LOSS, dropout=0.3, lr=1e-3),
        "unet": _field_network("unet:unet", 3, _RAIN_PAPER, **_FIELD_LOSS, dropout=0.1, steps=3000),
        "vnet": _field_network("unet:vnet", 30, _RAIN_PAPER, **_FIELD_LOSS, dropout=0.1),
        "deepesd": replace(
            _field_network("deepesd:deepesd", 1, _CONSTRAINTS_PAPER, **_FIELD_LOSS, dropout="auto", steps=4000),
            dense_features=10,
        ),
        "unet-large": replace(
            _field_network("unet:unet_large", 50, _CONSTRAINTS_PAPER, **_FIELD_LOSS, steps=1000), weight_megabytes=33
        ),
        "cgan": replace(
            _field_network("cgan:Generator", 8, {}, dropout=0.0, adversarial=0.01, draws=8),
            objective=f"{_FIELDS}:Gan",
            samples=True,
        ),
    },
    "storms": {
        "catboost": Row("hpcml.models.boosting", {**_STORM_SAMPLES, "trees": 1000}, extra="catboost"),
        "twopart": Row(
            "hpcml.models.storm_nets:TwoPart",
            _STORM_SOLVER,
            megabytes_a_sample=8,
            objective=f"{_STORMS}:WeightedCrossEntropy",
        ),
        "autoencoder": Row(
            "hpcml.models.storm_nets:Autoencoders",
            _STORM_SOLVER | {"reconstruction": 0.5},
            megabytes_a_sample=10,
            objective=f"{_STORMS}:WithReconstruction",
        ),
    },
    "ladder": {
        "cgp": Row("hpcml.models.cgp", {"penalty": "search", "draws": 8}, samples=True),
        "cnn": _generator("SquaredError", 1, steps=1000),
        "gan": replace(_generator("Gan", 2, adversarial=0.005, draws=8), samples=True),
    },
}


def _own(task: str, like: str, *without: str) -> Row:
    """The row of a user's own network, which trains like a built-in one. Its memory is taken to be large."""
    row = MODELS[task][like]
    defaults = {key: value for key, value in row.defaults.items() if key not in without}
    return Row("", defaults, megabytes_a_sample=10, objective=row.objective, samples=row.samples, is_plain=True)


# A user's network keeps Adam and its longer training, which ask less of its design.
OWN_ROWS = {
    "events": _own("events", "lenet"),
    "fields": _own("fields", "vnet", "dropout"),
    "storms": _own("storms", "twopart", "patch", "dropout"),
    "ladder": _own("ladder", "gan", "blocks"),
}


def _with_muon(row: Row, usual_steps: int, lr: float, weight_decay: float) -> Row:
    changed = {"optimiser": "muon", "steps": "auto", "lr": lr, "weight_decay": weight_decay}
    adam = {key: row.defaults[key] for key in changed}
    defaults, paper = {**row.defaults, **changed}, {**adam, **row.paper}
    return replace(row, defaults=defaults, paper=paper, adam=adam, usual_steps=usual_steps)


# The steps for a thousand samples, the learning rate and the weight decay. `benchmarks.skill` compares them with Adam.
# logreg has nothing for Muon to train, and loses by a shorter training.
_MUON = {
    "events": {
        "simple": (150, 2e-3, 1.0),
        "lenet": (150, 2e-3, 1.0),
        "cifar": (150, 2e-3, 1.0),
        "alexnet": (150, 2e-4, 1.0),
        "allcnn": (150, 1e-3, 1.0),
        "resnet": (100, 1e-3, 1.0),
        "densenet": (150, 1e-3, 1.0),
        "googlenet": (150, 5e-4, 1.0),
    },
    "fields": {
        "allconv": (400, 2e-3, 1.0),
        "unet": (500, 2e-3, 1.0),
        "vnet": (400, 2e-3, 1.0),
        "deepesd": (650, 2e-3, 1.0),
        "unet-large": (200, 1e-3, 1.0),
        "cgan": (500, 2e-3, 0.3),
    },
    "storms": {"twopart": (250, 3e-3, 3.0), "autoencoder": (250, 3e-3, 3.0)},
    "ladder": {"cnn": (220, 1e-3, 0.0), "gan": (420, 2e-3, 0.0)},
}
MODELS = {
    task: {name: _with_muon(row, *_MUON[task][name]) if name in _MUON[task] else row for name, row in rows.items()}
    for task, rows in MODELS.items()
}


def row_of(task: str, base: str) -> Row:
    return MODELS[task].get(base) or OWN_ROWS[task]
