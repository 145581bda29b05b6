"""A run's finished members as ensembles that predict from days of predictors."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from hpcml.chunks import joined, spans
from hpcml.data.grids import latlon
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.tasks.common.ensembles import REFERENCES, member_seed
from hpcml.tasks.common.forecast import Forecast, ensemble_of, mean_of
from hpcml.tasks.common.members import load_network, load_weights
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import Arrays, Task
from hpcml.training.cards import training_megabytes

_BYTES_KEPT = 2**29  # of weights; members beyond that are loaded anew for each run of days
_VALUES_AT_ONCE = 2**24
_MEGABYTES_AT_ONCE = 500  # by the estimate for training, of which a prediction takes about a third

Predict = Callable[[np.ndarray, np.ndarray], Arrays]  # from standardised predictors and their days


class TrainedModels:
    def __init__(self, stored: StoredRun, task: Task) -> None:
        self.stored, self.schema, self.task, self.members = stored, stored.schema, task, stored.results.members
        self.names = [name for name in stored.models if name not in REFERENCES]
        self._kept: dict[tuple[str, int], Predict] = {}
        self._room = _BYTES_KEPT

    @property
    def days_at_once(self) -> int:
        """As many days as keep the largest ensemble's values, and the largest network's inputs, small."""
        models = self.models.values()
        draws = {
            m.name: m.settings.get("draws", 0) * (len(self.members[m.name]) if m.row.samples else 1) for m in models
        }
        copies = max(len(self.members[name]) + count for name, count in draws.items())
        sides = [model.row.resolution for model in models]
        inputs = max((int(side) ** 2 * len(self.schema.channels) for side in sides if side != SOURCE_GRID), default=1)
        outputs = max(copies, len(models)) * int(np.prod(self.schema.manifest.target_shape))
        return max(1, _VALUES_AT_ONCE // max(inputs, outputs, self.schema.sample_bytes))

    def forecasts(self, names: list[str], x: np.ndarray, days: np.ndarray) -> Iterator[tuple[str, Forecast]]:
        """Each named model's forecast, from samples as the shards hold them on the source grid."""
        weights = self.task.blend_weights(self.stored) if "blend" in names else {}
        means = {}
        for name in self.members:
            if name in names or name in weights:
                forecast = ensemble_of(dict(self.each_member(name, self.members[name], x, days)))
                means[name] = forecast.mean
                if name in names:
                    yield name, forecast
        if weights:
            yield "blend", Forecast(mean_of([means[name] for name in weights], list(weights.values())))

    def each_member(
        self, name: str, numbers: list[int], x: np.ndarray, days: np.ndarray
    ) -> Iterator[tuple[int, Forecast]]:
        model = self.models[name]
        if model.row.resolution != SOURCE_GRID:
            x = latlon.resize(x, int(model.row.resolution))
        inputs = self.schema.standardise(x, model.variables)
        for number in numbers:
            found = self._member(model, number)(inputs, days)
            yield number, Forecast(self.task.calibrated(self.stored, name, found["mean"]), found.get("draws"))

    @cached_property
    def models(self) -> dict[str, Model]:
        return {name: self.stored.model(name) for name in self.members}

    def _member(self, model: Model, number: int) -> Predict:
        if kept := self._kept.get((model.name, number)):
            return kept
        model.row.check_installed()
        arrays = load_weights(self.stored.folder.member(model.name, number), self.schema.manifest)
        predict = predictor(self.task, model, self.schema, member_seed(model.settings["seed"], number), arrays)
        if (size := sum(values.nbytes for values in arrays.values())) <= self._room:
            self._kept[model.name, number], self._room = predict, self._room - size
        return predict


def predictor(task: Task, model: Model, schema: Schema, seed: int, arrays: Arrays) -> Predict:
    if not model.row.is_network:
        return partial(task.predict_shallow, model, schema, arrays, seed=seed)
    import torch

    from hpcml.training import devices, predicting

    objective, batch = load_network(model, schema, seed, arrays), model.settings["batch"]
    device = next(objective.network.parameters()).device
    # Threads gain little on one batch of a small network.
    batches = min(_MEGABYTES_AT_ONCE // training_megabytes(model, schema), torch.get_num_threads() ** 2)
    size = max(devices.chunk_size(batch, device), int(batches) * batch)

    def predict(x: np.ndarray, days: np.ndarray) -> Arrays:
        scaled = torch.from_numpy(x * np.float32(model.settings.get("input_scale", 1)))
        inputs = scaled.to(device, memory_format=torch.channels_last)
        return joined(predicting.predict(objective, inputs[span], days[span]) for span in spans(len(x), size))

    return predict
