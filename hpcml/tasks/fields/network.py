"""A body from the table of models, with the head and the training climatology that give it physical units."""

import numpy as np
import torch
from torch import Tensor, nn

from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.experiment.variants import Model
from hpcml.models import adapters
from hpcml.models.cgan import NOISE_MAPS
from hpcml.models.heads import HEADS, SideBySide
from hpcml.tasks.fields.variables import floors, learned

_RAIN_DROPOUT = 0.4  # rain is noisy enough to need it, and temperature loses by it
_LEAST_STD = 0.1  # of a point, against that of its variable


class Downscaler(nn.Module):
    """`width` is the number of raw outputs for each variable and point."""

    learned: Tensor
    scale: Tensor
    floors: Tensor

    def __init__(self, model: Model, schema: Schema, width: int = 1) -> None:
        super().__init__()
        variables, points = len(schema.manifest.variables), len(schema.points)
        options = {key: model.settings[key] for key in ("dropout",) if key in model.settings}
        if options.get("dropout") == "auto":
            options["dropout"] = _RAIN_DROPOUT * any(variable.is_rain for variable in schema.manifest.variables)

        def body(outputs: int) -> nn.Module:
            build, channels, geometry = model.builder(), len(model.variables), schema.geometry
            if not model.row.is_plain:
                return build(channels, outputs, geometry, **options)
            if model.row.samples:
                return adapters.WithNoise(
                    adapters.for_points(build, channels + NOISE_MAPS, outputs, geometry), NOISE_MAPS
                )
            return adapters.for_points(build, channels, outputs, geometry)

        is_single = model.settings["head"] == "single"
        self.body = SideBySide(body(width) for _ in range(variables)) if is_single else body(variables * width)
        self.head = HEADS[model.settings["head"]](variables, points)
        self.register_buffer("learned", torch.ones(variables, points, dtype=torch.bool))
        self.register_buffer("scale", torch.ones(variables, 1))  # of errors; ordered variables share one
        self.register_buffer("floors", torch.from_numpy(floors(schema)), persistent=False)

    def raw(self, *inputs: Tensor) -> Tensor:
        """Batch x variables x width x points, in full precision."""
        return self.body(*inputs).to(self.scale.dtype).unflatten(1, (len(self.scale), -1))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.raw(*inputs)[:, :, 0])

    def finish(self, values: Tensor) -> np.ndarray:
        return torch.where(self.learned, values.maximum(self.floors), torch.nan).cpu().numpy()

    def against(self, values: Tensor, y: Tensor) -> Tensor:
        """Values as a loss sees them. Rain below zero counts as zero on a dry day, and learns to rise on a wet one."""
        return torch.where(y > self.floors, values, values.maximum(self.floors))

    def adapt(self, schema: Schema, y: Tally) -> None:
        has_values = y.count > 0
        pooled = np.average(y.mean, axis=1, weights=y.count, keepdims=True)
        # A variable without values at a point lies between the others as it does elsewhere.
        offset = ((y.mean - pooled) * has_values).sum(axis=0) / has_values.sum(axis=0).clip(1)
        variance = np.average(y.variance, axis=1, weights=y.count, keepdims=True)
        scale = np.sqrt(np.full_like(variance, variance.mean()) if schema.manifest.ordered else variance)
        self.head.mean.copy_(torch.from_numpy(np.where(has_values, y.mean, pooled + offset * schema.manifest.ordered)))
        self.head.std.copy_(torch.from_numpy(np.where(has_values, np.sqrt(y.variance), scale).clip(_LEAST_STD * scale)))
        self.scale.copy_(torch.from_numpy(scale))
        self.learned.copy_(torch.from_numpy(learned(schema, y.count)))
