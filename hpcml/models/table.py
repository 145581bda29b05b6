"""Every built-in model by name. Rows name their code as text, so that reading the table needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

SOURCE_GRID = "source"


@dataclass(frozen=True)
class Row:
    """How to make one model.

    A network's `code` takes the number of channels and returns a `torch.nn.Module`. A shallow method's
    is a module with `fit` and `predict`. `defaults` lists every setting that the model has, and `paper`
    what `solver = "paper"` changes.
    """

    code: str
    defaults: Mapping[str, Any]
    paper: Mapping[str, Any] = field(default_factory=dict)
    resolution: str = SOURCE_GRID
    megabytes_a_sample: float = 0  # training memory on a CPU, which limits how many members run at once

    @property
    def is_network(self) -> bool:
        return ":" in self.code


def _shallow(name: str, module: str, paper: Mapping[str, Any], **defaults: Any) -> dict[str, Row]:
    row = Row(f"hpcml.models.{module}", {"oversample": False, **defaults}, paper)
    truncated = replace(row, defaults={**row.defaults, "eofs": "north"}, paper={**paper, "eofs": "authors"})
    return {name: row, f"{name}-eof": truncated}


_SOLVER = {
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
    return Row(f"hpcml.models.{code}", _SOLVER | defaults, {**_PAPER_SOLVER, **paper}, str(size), megabytes)


def _paper(batch: int, steps: int, **others: Any) -> dict[str, Any]:
    return {"batch": batch, "steps": steps, **others}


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
        "alexnet": _network("alexnet:alexnet", 227, 60, _paper(50, 500), lr=3e-5),
        "allcnn": _network("allcnn:allcnn", 32, 5, _paper(100, 1000, lr=1.7e-3, power=0.5)),
        "resnet": _network("resnet:resnet", 32, 3, _paper(100, 100), steps=300),
        "densenet": _network("densenet:densenet", 32, 30, _paper(10, 500), batch=16),
        "googlenet": _network("googlenet:googlenet", 224, 70, _paper(10, 500), batch=16, lr=1e-4),
    },
}
