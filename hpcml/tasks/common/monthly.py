"""Monthly means over the whole target, from which the report makes seasons, changes and trends."""

from collections.abc import Iterator

import numpy as np

from hpcml.data.shards.schema import Schema
from hpcml.tasks.common.ensembles import ALL_VARIABLES
from hpcml.verify.fields import violations

COLUMNS = ["model", "member", "split", "variable", "statistic", "month", "days", "value"]
# These stand as the model. No model can have such a name.
OBSERVED, INPUTS = "(observed)", "(inputs)"


def by_month(months: np.ndarray, top: np.ndarray, bottom: np.ndarray) -> list[tuple[int, int, float]]:
    """From two sums for each day: each month as YYYYMM, its days with values, and the ratio of the sums."""
    names, month = np.unique(months[bottom > 0], return_inverse=True)
    ratios = np.bincount(month, top[bottom > 0]) / np.bincount(month, bottom[bottom > 0])
    return list(zip(names.tolist(), np.bincount(month).tolist(), ratios.tolist(), strict=True))


class DailySums:
    """Of one ensemble or member. It takes its values in any pieces of days or points."""

    def __init__(self, days: int, variables: list[str], schema: Schema) -> None:
        self.variables, self.is_ordered = variables, schema.manifest.ordered
        self.totals, self.counts, self.known = np.zeros((3, days, len(variables)))
        self.broken, self.breakable = np.zeros((2, days))

    def add(
        self,
        values: np.ndarray,
        days: slice | np.ndarray = slice(None),
        truth: np.ndarray | None = None,
        usual: np.ndarray | float = np.nan,
    ) -> "DailySums":
        """Days, or days x variables x points.

        Where `truth` has a gap, the `usual` value stands in, so that a mean does not jump when a cold station opens.
        """
        values = values.reshape(len(values), len(self.variables), -1)
        is_gap = np.isnan(values if truth is None else truth.reshape(values.shape))
        paired = np.where(is_gap, usual, values)
        self.known[days] += (~is_gap).sum(axis=2)
        self.totals[days] += np.nansum(paired, axis=2, dtype=float)
        self.counts[days] += (~np.isnan(paired)).sum(axis=2)
        if self.is_ordered:
            broken, breakable = violations(values)
            self.broken[days] += broken
            self.breakable[days] += breakable
        return self

    def rows(self, months: np.ndarray) -> Iterator[tuple]:
        """The last five of `COLUMNS`. Violations are in percent."""
        counts = self.counts * (self.known > 0)
        sums = {(name, "mean"): (self.totals[:, n], counts[:, n]) for n, name in enumerate(self.variables)}
        if self.is_ordered:
            sums[ALL_VARIABLES, "violations"] = 100 * self.broken, self.breakable
        for key, (top, bottom) in sums.items():
            yield from ((*key, *row) for row in by_month(months, top, bottom))
