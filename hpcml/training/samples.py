"""Samples from the shards as tensors. Keeping them on the device is only a cache: the values are the same."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor

from hpcml.data.shards import Shards

Batch = tuple[Tensor, Tensor]

_BYTES_A_READ = 32 * 2**20


class Samples:
    """Holds the training period on the device if it fits in `cache_bytes`, and streams all else."""

    def __init__(
        self, shards: Shards, variables: list[str], scale: float, device: torch.device, cache_bytes: int
    ) -> None:
        self.shards, self.variables, self.scale, self.device = shards, variables, scale, device
        rows = shards.rows("train")
        shape = (*shards.manifest["shape"][1:], len(variables))
        sample_bytes = 4 * int(np.prod(shape))
        self.is_resident = len(rows) * sample_bytes <= cache_bytes
        self._place = np.full(len(shards.y), -1)
        if self.is_resident:
            self._place[rows] = np.arange(len(rows))
            self._x = torch.empty((len(rows), *shape), device=device)
            self._y = torch.from_numpy(shards.y[rows]).to(device)
            length = max(1, _BYTES_A_READ // sample_bytes)
            for start in range(0, len(rows), length):
                self._x[start : start + length] = self._read(rows[start : start + length])[0]

    def batches(self, row_lists: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Inputs in channels-last layout, and targets, for each list of rows."""
        for x, y in map(self._fetch, row_lists) if self.is_resident else self._prefetch(row_lists):
            x, y = x.to(self.device, non_blocking=True), y.to(self.device, non_blocking=True)
            yield x.permute(0, 3, 1, 2), y

    def _prefetch(self, row_lists: Iterable[np.ndarray]) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(self._read, rows) for rows in row_lists)
            for read, _started_ahead in pairwise(chain(reads, [None])):
                if read:
                    yield read.result()

    def _fetch(self, rows: np.ndarray) -> Batch:
        places = self._place[rows]
        if places.min() < 0:
            return self._read(rows)
        index = torch.from_numpy(places).to(self.device, non_blocking=True)
        return self._x.index_select(0, index), self._y.index_select(0, index)

    def _read(self, rows: np.ndarray) -> Batch:
        x = self.shards.read(rows, self.variables).transpose(0, 2, 3, 1)
        return torch.from_numpy(np.multiply(x, self.scale, order="C")), torch.from_numpy(self.shards.y[rows])
