"""What all tasks do alike with the held-out predictions of their models."""

from collections.abc import Mapping

import numpy as np

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score

SCORE_COLUMNS = ["model", "member", "split", "variable", "metric", "value", "low", "high"]
REFERENCES = ("climatology", "persistence", "bilinear")
CLIMATE_MODEL, MAPPED_CLIMATE_MODEL = "climate-model", "climate-model-qdm"  # stand as models in a scenario
ENSEMBLE = "ensemble"  # stands as the member
ALL_VARIABLES = "all"  # stands as the variable of a score that covers several


def leads(ranked: list[str], test_skill: Mapping[str, np.ndarray], blocks: int) -> dict[str, Score]:
    """The first model's lead over the second and the references, in the same resamples of the test period."""
    rivals = [name for name in ranked[1:] if name == ranked[1] or name in REFERENCES]
    resampled = blocks if blocks >= bootstrap.FEWEST_BLOCKS else 0  # no verdict on an interval that is too narrow
    return {name: bootstrap.summary(test_skill[ranked[0]] - test_skill[name], resampled) for name in rivals}


def member_seed(seed: int, number: int) -> int:
    """Models share a member's seed, so that variants differ only in what the user changed."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
