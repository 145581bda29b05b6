"""Drawing fine rain with trained members: one step or a chain, on scenes of any size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcml.chunks import spans
from hpcml.experiment.ladder import part_name
from hpcml.models import cgp
from hpcml.models.steps import LadderStep
from hpcml.models.table import row_of
from hpcml.store.members import MemberFolder
from hpcml.tasks.common.ensembles import member_seed
from hpcml.tasks.common.results import load_weights
from hpcml.tasks.ladder.data.shards import steps_of

if TYPE_CHECKING:
    from hpcml.models.ladder import Generator

TILE = 128  # coarse cells along a side, without the margin

_FINE_CELLS_AT_ONCE = 2**16  # on a CPU, few enough for its cache

Draw = Callable[[LadderStep, np.ndarray, Sequence[np.random.Generator]], np.ndarray]


class LadderMember:
    """One member's models for all steps, as trained in one climate."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any], climate: str) -> None:
        km, trained = manifest["rungs"], steps_of(manifest, climate)
        folders = [MemberFolder(folder / part_name(climate, *km[rung : rung + 2])) for rung in range(len(trained))]
        self.recipe = folders[0].read_recipe()
        self.samples = "draws" in self.recipe
        self._draw = [_load(own, step, manifest) for own, step in zip(folders, trained, strict=True)]

    def climb(
        self, start: int, steps: Sequence[LadderStep], coarse: np.ndarray, keys: np.ndarray, draws: int
    ) -> Iterator[np.ndarray]:
        """Samples x draws x rows x columns after each of the `steps` from rung `start`; one draw if it cannot sample.

        A draw follows from the member, the rung, its number and its sample's key, and from nothing else.
        """
        draws = draws if self.samples else 1
        fields = coarse.repeat(draws, axis=0)
        for rung, step in enumerate(steps, start):
            seeds = product(keys.astype(np.uint64).tolist(), range(draws))
            randoms = [
                np.random.default_rng([self.recipe["seed"], self.recipe["member"], rung, n, *key]) for key, n in seeds
            ]
            fields = self._draw[rung](step, fields, randoms)
            yield fields.reshape(len(coarse), draws, *step.fine_shape)


def draws_each(wanted: int, members: int) -> int:
    """The members share the draws, and each needs two for a fair CRPS."""
    return max(2, math.ceil(wanted / members))


def _load(files: MemberFolder, trained: LadderStep, manifest: Mapping[str, Any]) -> Draw:
    arrays, recipe = load_weights(files, manifest), files.read_recipe()
    if not row_of("ladder", recipe["base"]).is_network:
        return lambda step, coarse, randoms: cgp.draw(arrays, trained, step, coarse, randoms)
    import torch

    from hpcml.tasks.ladder.objectives import generator_for
    from hpcml.training import devices

    with devices.seeded(member_seed(recipe["seed"], recipe["member"])):
        generator = generator_for(recipe, trained, manifest["mean"])
    own = {name.removeprefix("averaged."): values for name, values in arrays.items() if name.startswith("averaged.")}
    generator.load_state_dict({name: torch.from_numpy(values) for name, values in own.items()})
    devices.prepare_to_predict(generator, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    return lambda step, coarse, randoms: in_tiles(generator, step, coarse, randoms if "draws" in recipe else None)


def in_tiles(
    generator: Generator,
    step: LadderStep,
    coarse: np.ndarray,
    randoms: Sequence[np.random.Generator] | None,
    side: int = TILE,
) -> np.ndarray:
    """Each tile has a margin as wide as the generator sees, and its piece of the scene's noise, so none shows."""
    import torch

    from hpcml.models.ladder import Grids, noise_shapes
    from hpcml.training import devices

    device = next(generator.parameters()).device
    noise = [np.zeros((len(coarse), *shape), np.float32) for shape in noise_shapes(step)]
    for number, random in enumerate(randoms or ()):
        for maps in noise:
            random.standard_normal(dtype=np.float32, out=maps[number])
    result = np.empty((len(coarse), *step.fine_shape), np.float32)
    for down, across in product(*(_tiles(step, axis, side, generator.reach) for axis in range(2))):
        seen, fine, kept = zip(down, across, strict=True)
        rows, columns = (own[cut] - whole.start for own, cut, whole in zip(step.positions, fine, seen, strict=True))
        tile = LadderStep(coarse[0][seen].shape, (rows, columns), step.ratio, step.conserves)
        grids, inputs = Grids(tile).to(device), [coarse[:, None, *seen], noise[0][:, :, *seen], noise[1][:, :, *fine]]
        inner = [slice(own.start - whole.start, own.stop - whole.start) for own, whole in zip(kept, fine, strict=True)]
        size = devices.chunk_size(max(1, _FINE_CELLS_AT_ONCE // math.prod(tile.fine_shape)), device)
        with torch.no_grad(), devices.in_full_precision():
            for span in spans(len(coarse), size):
                drawn = generator(*(torch.from_numpy(own[span]).to(device) for own in inputs), grids)
                result[span, *kept] = drawn[:, *inner].cpu().numpy()
    result[step.spread(np.isnan(coarse))] = np.nan
    return result


def _tiles(step: LadderStep, axis: int, side: int, margin: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along an axis: the coarse cells that a tile sees, the fine ones in these, and the fine ones that it keeps."""
    size, parents = step.shape[axis], step.parents[axis]
    side = size if size <= side + 2 * margin else side
    for start in range(0, size, side):
        seen = [max(0, start - margin), min(size, start + side + margin)]
        if np.ptp(kept := np.searchsorted(parents, [start, start + side])):
            yield slice(*seen), slice(*np.searchsorted(parents, seen)), slice(*kept)
