"""A run's finished members, loaded from their stored arrays, as ensembles that predict."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hpcml.chunks import joined, spans
from hpcml.data.grids import latlon
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID, row_of
from hpcml.tasks import DAILY_TASKS
from hpcml.tasks.common.ensembles import REFERENCES, member_seed
from hpcml.tasks.common.forecast import Forecast, ensemble_of, mean_of
from hpcml.tasks.common.results import StoredRun, load_weights
from hpcml.tasks.common.task import Arrays
from hpcml.workers import placement

if TYPE_CHECKING:
    import torch

_BYTES_KEPT = 2**29  # of weights; members beyond that are loaded anew for each run of days
_VALUES_AT_ONCE = 2**24
_MEGABYTES_AT_ONCE = 500  # by the estimate for training, of which a prediction takes about a third

Predict = Callable[[np.ndarray, np.ndarray], Arrays]


class TrainedModels:
    def __init__(self, stored: StoredRun) -> None:
        self.stored, self.schema, self.task = stored, stored.schema, DAILY_TASKS[stored.results["task"]]
        self.members: Mapping[str, list[int]] = stored.results["members"]
        self.names = [name for name in stored.models if name not in REFERENCES]
        self._kept: dict[tuple[str, int], Predict] = {}
        self._room = _BYTES_KEPT

    @property
    def days_at_once(self) -> int:
        """As many as keep the largest ensemble's values, and the largest network's inputs, small."""
        models = self.models.values()
        copies = max(len(self.members[model.name]) * (1 + model.settings.get("draws", 0)) for model in models)
        sides = [model.row.resolution for model in models]
        inputs = max((int(side) ** 2 * len(self.schema.channels) for side in sides if side != SOURCE_GRID), default=1)
        outputs = max(copies, len(models)) * int(np.prod(self.schema.manifest.get("target_shape", 1)))
        return max(1, _VALUES_AT_ONCE // max(inputs, outputs, self.schema.sample_bytes))

    def forecasts(self, names: list[str], x: np.ndarray, days: np.ndarray) -> Iterator[tuple[str, Forecast]]:
        """From samples as the shards hold them on the source grid."""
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
        task, recipes = self.stored.results["task"], {name: self.stored.recipe(name) for name in self.members}
        return {
            name: Model(name, own["base"], row_of(task, own["base"]), own["variables"], own)
            for name, own in recipes.items()
        }

    def _member(self, model: Model, number: int) -> Predict:
        if kept := self._kept.get((model.name, number)):
            return kept
        model.row.check_installed()
        arrays = load_weights(self.stored.folder.member(model.name, number), self.schema.manifest)
        predict = self._network(model, number, arrays) if model.row.is_network else self._shallow(model, arrays)
        if (size := sum(values.nbytes for values in arrays.values())) <= self._room:
            self._kept[model.name, number], self._room = predict, self._room - size
        return predict

    def _shallow(self, model: Model, arrays: Arrays) -> Predict:
        return lambda x, _: {"mean": self.task.predict_shallow(model, self.schema, arrays, x)}

    def _network(self, model: Model, number: int, arrays: Arrays) -> Predict:
        import torch

        from hpcml.training import devices, predicting

        seed = member_seed(model.settings["seed"], number)
        with devices.seeded(seed):
            objective = self.task.objective(model, self.schema, seed)
        objective.network.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})
        devices.prepare_to_predict(objective.network, self._device)
        # Threads gain little on one batch of a small network.
        batches = min(_MEGABYTES_AT_ONCE // placement.megabytes(model, self.schema), torch.get_num_threads() ** 2)
        size = max(devices.chunk_size(model.settings["batch"], self._device), int(batches) * model.settings["batch"])

        def predict(x: np.ndarray, days: np.ndarray) -> Arrays:
            scaled = torch.from_numpy(x * np.float32(model.settings.get("input_scale", 1)))
            inputs = scaled.to(self._device, memory_format=torch.channels_last)
            return joined(predicting.predict(objective, inputs[span], days[span]) for span in spans(len(x), size))

        return predict

    @cached_property
    def _device(self) -> "torch.device":
        import torch

        return torch.device("cuda", torch.cuda.current_device()) if placement.count_gpus() else torch.device("cpu")
