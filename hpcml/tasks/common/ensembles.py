"""Names and helpers that the ensembles of all tasks share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score

if TYPE_CHECKING:
    import pandas as pd

    from hpcml.tasks.common.task import Outputs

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


def search_factor(name: str, outputs: "Outputs") -> float:
    """What a model's validation error is multiplied by, for having been chosen. The blend gets the largest factor."""
    chosen = outputs.values() if name == "blend" else [outputs.get(name, {})]
    return 1 + max((output.allowance for members in chosen for output in members.values()), default=0)


def allowing_for_search(scores: "pd.DataFrame", outputs: "Outputs") -> "pd.DataFrame":
    """Raise the validation errors that a search has minimised, and lower the skill scores that follow from them."""
    factor = scores.model.map({name: search_factor(name, outputs) for name in set(scores.model)})
    is_chosen, scores = (scores.split == "validation") & (factor > 1), scores.copy()
    for column in ("value", "low", "high"):
        values = scores[column]
        for metrics, allowed in (
            (("brier", "mse", "crps"), values * factor),
            (("rmse",), values * factor**0.5),
            (("bss", "skill", "crps_skill"), 1 - (1 - values) * factor),
        ):
            scores[column] = scores[column].mask(is_chosen & scores.metric.isin(metrics), allowed)
    return scores


def member_seed(seed: int, number: int) -> int:
    """Return the seed of member `number`. All models share it, so that variants differ only in their settings."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
