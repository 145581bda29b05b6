"""Drawing fine rain with trained members, over one step or several in a row, on domains of any size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcml.chunks import spans, tiles
from hpcml.data.shards.manifest import Manifest
from hpcml.experiment.ladder import part_name
from hpcml.experiment.variants import Model
from hpcml.models.steps import LadderStep
from hpcml.store.members import MemberFolder
from hpcml.tasks.common.ensembles import member_seed
from hpcml.tasks.common.members import load_network, load_weights
from hpcml.tasks.ladder.data.shards import StepSchema, steps_of

if TYPE_CHECKING:
    from hpcml.models.ladder import Generator

TILE = 128  # coarse cells along a side, without the margin

_FINE_CELLS_AT_ONCE = 2**16  # few enough for a CPU's cache

Draw = Callable[[LadderStep, np.ndarray, Sequence[np.random.Generator]], np.ndarray]


class LadderMember:
    """One member's models for all steps, as trained in one climate."""

    def __init__(self, model: Model, number: int, folder: Path, manifest: Manifest, climate: str) -> None:
        self.samples, self._seeds, km = model.row.samples, [model.settings["seed"], number], manifest.rungs
        self._draw = [
            _load(model, number, MemberFolder(folder / part_name(climate, *km[rung : rung + 2])), step, manifest)
            for rung, step in enumerate(steps_of(manifest, climate))
        ]

    def climb(
        self, start: int, steps: Sequence[LadderStep], coarse: np.ndarray, keys: np.ndarray, draws: int
    ) -> Iterator[np.ndarray]:
        """Yield samples x draws x rows x columns after each of the `steps` from rung `start`.

        A model that cannot sample gives one draw. The noise depends only on the member, rung, draw and sample's key.
        """
        draws = draws if self.samples else 1
        fields = coarse.repeat(draws, axis=0)
        for rung, step in enumerate(steps, start):
            seeds = product(keys.astype(np.uint64).tolist(), range(draws))
            randoms = [np.random.default_rng([*self._seeds, rung, n, *key]) for key, n in seeds]
            fields = self._draw[rung](step, fields, randoms)
            yield fields.reshape(len(coarse), draws, *step.fine_shape)


def draws_each(wanted: int, members: int) -> int:
    """Return each member's share of the `wanted` draws. It is at least two, which the fair CRPS needs."""
    return max(2, math.ceil(wanted / members))


def _load(model: Model, number: int, files: MemberFolder, trained: LadderStep, manifest: Manifest) -> Draw:
    weights = load_weights(files, manifest)
    if not model.row.is_network:
        return partial(model.builder().draw, weights, trained)
    schema = StepSchema(manifest, files.path)
    schema.step = trained
    generator: Any = load_network(model, schema, member_seed(model.settings["seed"], number), weights).network.averaged
    return lambda step, coarse, randoms: in_tiles(generator, step, coarse, randoms if model.row.samples else None)


def in_tiles(
    generator: Generator,
    step: LadderStep,
    coarse: np.ndarray,
    randoms: Sequence[np.random.Generator] | None,
    side: int = TILE,
) -> np.ndarray:
    """Apply the generator tile by tile. Tiles overlap by its reach and share one noise field, so no seams show."""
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
        rows, columns = (at[cut] - whole.start for at, cut, whole in zip(step.positions, fine, seen, strict=True))
        tile = LadderStep(coarse[0][seen].shape, (rows, columns), step.ratio, step.conserves)
        grids, inputs = Grids(tile).to(device), [coarse[:, None, *seen], noise[0][:, :, *seen], noise[1][:, :, *fine]]
        inner = [slice(cut.start - whole.start, cut.stop - whole.start) for cut, whole in zip(kept, fine, strict=True)]
        size = devices.chunk_size(max(1, _FINE_CELLS_AT_ONCE // math.prod(tile.fine_shape)), device)
        with torch.no_grad(), devices.in_full_precision():
            for span in spans(len(coarse), size):
                drawn = generator(*(torch.from_numpy(maps[span]).to(device) for maps in inputs), grids)
                result[span, *kept] = drawn[:, *inner].cpu().numpy()
    result[step.spread(np.isnan(coarse))] = np.nan
    return result


def _tiles(step: LadderStep, axis: int, side: int, margin: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield for each tile along an axis: the coarse cells that it reads, the fine cells in those, and those kept."""
    for seen, kept in tiles(step.shape[axis], side, margin):
        fine_seen, fine_kept = (np.searchsorted(step.parents[axis], [span.start, span.stop]) for span in (seen, kept))
        if np.ptp(fine_kept):
            yield seen, slice(*fine_seen), slice(*fine_kept)
