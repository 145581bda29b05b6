"""Which samples make up each batch."""

import numpy as np

from hpcml.chunks import cut

BLOCK = 64  # neighbouring samples, which a shard gives cheaply
WINDOW = 64 * BLOCK  # samples that are shuffled among each other


class Sampler:
    """A batch depends only on the seed and the step, so resuming needs no state and ranks need no messages.

    Each epoch shuffles blocks of samples, then the samples within a window. Batches run on across epochs,
    so all have one size and every sample is used equally often.
    """

    def __init__(self, rows: np.ndarray, batch: int, seed: int) -> None:
        self.rows, self.batch, self.seed = rows, batch, seed
        self._latest = (-1, rows)

    def __call__(self, step: int) -> np.ndarray:
        epochs, places = np.divmod(np.arange(step * self.batch, (step + 1) * self.batch), len(self.rows))
        return np.concatenate([self._order(e)[places[epochs == e]] for e in range(epochs[0], epochs[-1] + 1)])

    def _order(self, epoch: int) -> np.ndarray:
        if self._latest[0] != epoch:
            random = np.random.default_rng([self.seed, epoch])
            block = np.arange(len(self.rows)) // BLOCK
            order = self.rows[np.argsort(random.permutation(block[-1] + 1)[block], kind="stable")]
            for window in cut(order, WINDOW):
                random.shuffle(window)
            self._latest = (epoch, order)
        return self._latest[1]


def random_of_day(seed: int, day: int) -> np.random.Generator:
    """Return a generator that depends only on the seed and the date, and not on how days are grouped."""
    return np.random.default_rng([seed, int(day) % 2**32])
