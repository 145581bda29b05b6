"""Scores of sampled rain fields. Sums are kept per simulation or rain day, and intervals resample those."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse

from hpcml.verify import bootstrap, spatial
from hpcml.verify.fields import fair_crps
from hpcml.verify.invariance import DaySums

DRY = 0.1  # mm an hour; radar and models round less to zero, and networks do not
THRESHOLDS = (1.0, 5.0)  # mm an hour
WINDOWS = (1, 5, 9, 17)  # cells
SCORED_FRACTIONS = (1.0, 5)
QUANTILES = (0.9, 0.97, 0.99, 0.997, 0.999, 0.9997, 0.9999)

_LOG_RANGE, _BINS = (-4.0, 4.0), 1600  # of the rain's histogram, in powers of ten
_MOST_KEPT_SAMPLES, _MOST_KEPT_VALUES = 500, 2**23


class FieldSums:
    """Running sums over the true fields or over a model's draws. `in_detail` adds spectra and histograms.

    `groups` numbers the simulation or rain day of each sample. `parents` gives the coarse row of each fine row, and the
    same for columns.
    """

    def __init__(self, groups: np.ndarray, parents: tuple[np.ndarray, np.ndarray], in_detail: bool = False) -> None:
        self.groups, self.parents, self.in_detail = groups, parents, in_detail
        self.sums: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros((), np.float32))
        self.kept: list[np.ndarray] = []  # evenly spread samples, for the eigenspectrum
        self.wavelengths, self.power = np.empty(0), np.zeros(())
        most = min(_MOST_KEPT_SAMPLES, max(2, _MOST_KEPT_VALUES // (len(parents[0]) * len(parents[1]))))
        self._is_kept = np.isin(np.arange(len(groups)), np.linspace(0, len(groups) - 1, most).round())

    def add(self, samples: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Add `draws` (samples x draws x rows x columns) and return one draw of each. `samples` index `groups`."""
        single, values = draws[np.arange(len(draws)), samples % draws.shape[1]], np.nan_to_num(draws)
        self.keep(
            samples,
            samples=np.ones(len(draws)),
            squares=np.square(values).sum(axis=(2, 3), dtype=float).mean(axis=1),
            totals=values.mean(axis=1).reshape(len(draws), -1),
            subgrid=spatial.subgrid_squares(draws, self.parents).mean(axis=1),
            roughness=spatial.roughness(single),
        )
        if self.in_detail:
            self.wavelengths, power = spatial.power_spectrum(single)
            self.power = self.power + power * len(single) / len(self.groups)
            self.kept += list(single[self._is_kept[samples]].reshape(-1, single[0].size))
            logs = np.log10(single.clip(10 ** _LOG_RANGE[0]))
            bins = ((logs - _LOG_RANGE[0]) * (_BINS / np.ptp(_LOG_RANGE))).clip(0, _BINS - 1)
            counts = [np.bincount(sample[~np.isnan(sample)].astype(int), minlength=_BINS) for sample in bins]
            self.keep(samples, histogram=np.array(counts, float))
        return single

    def keep(self, rows: np.ndarray, /, **by_sample: np.ndarray) -> None:
        places = (self.groups[rows], np.arange(len(rows)))
        by_group = sparse.csr_array((np.ones(len(rows), np.float32), places), (self.groups.max() + 1, len(rows)))
        for name, values in by_sample.items():
            self.sums[name] = self.sums[name] + by_group @ values

    @property
    def by_day(self) -> DaySums:
        return DaySums(self.sums["samples"], self.sums["squares"], self.sums["totals"])

    def quantiles(self, shares: tuple[float, ...], counts: np.ndarray) -> np.ndarray:
        """Return quantiles of rain as resamples x shares, read from the histogram to about 1%."""
        below = (counts @ self.sums["histogram"]).cumsum(axis=1)
        bins = np.column_stack([(below < share * below[:, -1:]).sum(axis=1) for share in shares])
        return np.where(bins, 10 ** (_LOG_RANGE[0] + (bins + 0.5) * np.ptp(_LOG_RANGE) / _BINS), 0)


class ModelSums(FieldSums):
    """Running sums over a model's draws, and over their errors against the truth."""

    def add_against(self, samples: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> None:
        draws = np.where(np.isnan(truth[:, None]), np.nan, draws) if np.isnan(truth).any() else draws
        single, errors = self.add(samples, draws), draws.mean(axis=1) - truth
        crps = fair_crps(draws, truth) if draws.shape[1] > 1 else np.abs(errors)
        terms = {"cells": ~np.isnan(errors), "errors": errors**2, "crps": crps}
        self.keep(samples, **{name: np.nansum(term, axis=(1, 2), dtype=float) for name, term in terms.items()})
        if self.in_detail:
            for threshold in THRESHOLDS:
                for window in WINDOWS:
                    sums = spatial.fraction_sums(single, truth, threshold, window)
                    self.keep(samples, **{str((threshold, window)): sums})
            if draws.shape[1] > 1:
                self.sums["ranks"] = self.sums["ranks"] + spatial.rank_counts(draws.clip(DRY), truth.clip(DRY))

    @property
    def days(self) -> int:
        """The number of simulations or rain days that have been added."""
        return int((self.sums["samples"] > 0).sum())

    def fractions_skill(self, threshold: float, window: int, counts: np.ndarray) -> np.ndarray:
        return 1 - bootstrap.ratio(*(counts @ self.sums[str((threshold, window))]).T)

    def scores(self, truth: FieldSums, reference: "ModelSums") -> dict[str, np.ndarray]:
        """Return each score for the sample itself, then for each resample.

        crps is `fair_crps`, or the absolute error of a model that does not sample, and crps_skill = 1 - crps / (crps of
        `reference`). rmse is that of the mean of the draws, and fss the fractions skill score. The others are ratios of
        single draws to the truth: the variance in time summed over the cells, the variance within coarse cells, the
        mean absolute second difference (roughness), and the 99.9th percentile.
        """
        counts = bootstrap.sample_and_resamples(self.groups.max() + 1)
        # A member has seen only some of the groups.
        counts = counts * (self.sums["samples"] > 0)

        def over(name: str, other: FieldSums, other_name: str | None = None) -> np.ndarray:
            return bootstrap.ratio(counts @ self.sums[name], counts @ other.sums[other_name or name])

        scores = {
            "crps_skill": 1 - over("crps", reference),
            "crps": over("crps", self, "cells"),
            "rmse": np.sqrt(over("errors", self, "cells")),
            "variance_ratio": bootstrap.ratio(self.by_day.variance(counts), truth.by_day.variance(counts)),
            "subgrid_variance_ratio": over("subgrid", truth),
            "roughness": over("roughness", truth),
        }
        if self.in_detail:
            scores["fss"] = self.fractions_skill(*SCORED_FRACTIONS, counts)
            drawn, true = (sums.quantiles((0.999,), counts)[:, 0] for sums in (self, truth))
            scores["p999_ratio"] = bootstrap.ratio(drawn, true)
        return scores
