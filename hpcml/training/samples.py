"""Samples from the shards as tensors. Keeping them on the device is only a cache: the values are the same."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise

import numpy as np
import torch
from torch import Tensor

from hpcml.data.shards.reader import Shards

Batch = tuple[Tensor, ...]

BYTES_A_READ = 4 * 2**20  # small batches are read together, which spares the training most interruptions


class Samples:
    """Holds the training period on the device if it fits in `cache_bytes`, and streams all else."""

    def __init__(
        self, shards: Shards, variables: list[str], scale: float, device: torch.device, cache_bytes: int
    ) -> None:
        self.shards, self.variables, self.scale, self.device = shards, variables, scale, device
        rows = shards.rows("train")
        first = self._read(rows[:1])
        self.is_resident = len(rows) * sum(tensor.nbytes for tensor in first) <= cache_bytes
        self.counts = np.zeros(len(shards.days), dtype=np.int64)  # of the known target values in each training row
        self._place = np.full(len(shards.days), -1)
        if self.is_resident:
            self._place[rows] = np.arange(len(rows))
            self._held = [torch.empty((len(rows), *tensor.shape[1:]), device=device) for tensor in first]
        for piece in shards.pieces(rows):
            if self.is_resident:
                batch = self._read(piece)
                for held, tensor in zip(self._held, batch, strict=True):
                    held[self._place[piece[0]] : self._place[piece[-1]] + 1] = tensor
            y = batch[1].numpy() if self.is_resident else shards.targets(piece)
            self.counts[piece] = (~np.isnan(y)).reshape(len(piece), -1).sum(axis=1)
        if not self.is_resident:
            shards.keep_open()
        if device.type == "cuda":
            torch.cuda.current_stream().synchronize()  # other members read them on other streams

    def batches(self, row_lists: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Inputs in channels-last layout, and targets, for each list of rows."""
        for x, y in map(self._fetch, row_lists) if self.is_resident else self._prefetch(row_lists):
            x, y = x.to(self.device, non_blocking=True), y.to(self.device, non_blocking=True)
            yield x.permute(0, 3, 1, 2), y

    def _prefetch(self, row_lists: Iterable[np.ndarray]) -> Iterator[Batch]:
        lists = iter(row_lists)
        at_once = BYTES_A_READ // self.shards.sample_bytes
        groups = ([rows, *islice(lists, max(0, at_once // len(rows) - 1))] for rows in lists)
        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(self._read_together, group) for group in groups)
            for read, _started_ahead in pairwise(chain(reads, [None])):
                if read:
                    yield from read.result()

    def _fetch(self, rows: np.ndarray) -> Batch:
        places = self._place[rows]
        if places.min() < 0:
            return self._read(rows)
        index = torch.from_numpy(places).to(self.device, non_blocking=True)
        return tuple(held.index_select(0, index) for held in self._held)

    def _read(self, rows: np.ndarray) -> Batch:
        return self._read_together([rows])[0]

    def _read_together(self, row_lists: list[np.ndarray]) -> list[Batch]:
        rows, ends = np.concatenate(row_lists), np.cumsum([len(listed) for listed in row_lists[:-1]], dtype=int)
        x, y = self.shards.read(rows, self.variables), self.shards.targets(rows)
        if self.scale != 1:
            x = x * self.scale
        return [
            (self._aligned(torch.from_numpy(inputs).permute(0, 2, 3, 1)), self._aligned(torch.from_numpy(targets)))
            for inputs, targets in zip(np.split(x, ends), np.split(y, ends), strict=True)
        ]

    def _aligned(self, values: Tensor) -> Tensor:
        """Copy into memory that is aligned as a cached batch is, so that no kernel rounds differently."""
        return torch.empty(values.shape, dtype=values.dtype).copy_(values)
