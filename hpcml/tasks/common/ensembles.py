"""Names and helpers that the ensembles of all tasks share."""

from collections.abc import Mapping

import numpy as np

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score

SCORE_COLUMNS = ["model", "member", "split", "variable", "metric", "value", "low", "high"]
REFERENCES = ("climatology", "persistence", "bilinear")
CLIMATE_MODEL, MAPPED_CLIMATE_MODEL = "climate-model", "climate-model-qdm"  # in the column `model` of a scenario
ENSEMBLE = "ensemble"  # in the column `member`, for the whole ensemble
ALL_VARIABLES = "all"  # in the column `variable`, for a score that covers several variables


def leads(ranked: list[str], test_skill: Mapping[str, np.ndarray], blocks: int) -> dict[str, Score]:
    """Return the best model's lead in test skill over the second and the references, by a paired bootstrap."""
    rivals = [name for name in ranked[1:] if name == ranked[1] or name in REFERENCES]
    resampled = blocks if blocks >= bootstrap.FEWEST_BLOCKS else 0  # few blocks give too narrow an interval
    return {name: bootstrap.summary(test_skill[ranked[0]] - test_skill[name], resampled) for name in rivals}


def member_seed(seed: int, number: int) -> int:
    """Return the seed of member `number`. All models share it, so that variants differ only in their settings."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
