"""Reading scores.csv, and ranking its ensembles."""

import pandas as pd

from hpcml.errors import InputError, unknown
from hpcml.store.folder import RunFolder
from hpcml.tasks import Task


def read_scores(folder: RunFolder) -> pd.DataFrame:
    return pd.read_csv(
        folder.scores,
        dtype={"model": str, "member": str},
        keep_default_na=False,
        na_values=[""],
    )


def ranking(scores: pd.DataFrame, task: Task, split: str) -> pd.DataFrame:
    """Models by (value, low or high; metric). Validation sets the order; without it, the experiment's stays."""
    ensembles = scores[scores["member"] == "ensemble"]
    if split not in set(ensembles["split"]):
        raise InputError(unknown("split", split, ensembles["split"]))
    deciding = ensembles[(ensembles["split"] == "validation") & (ensembles["metric"] == task.ranked_by)]
    order = deciding.sort_values("value", ascending=False, kind="stable") if len(deciding) else ensembles
    table = ensembles[ensembles["split"] == split].pivot(
        index="model", columns="metric", values=["value", "low", "high"]
    )
    columns = pd.MultiIndex.from_product([["value", "low", "high"], list(task.metrics)])
    return table.reindex(index=order["model"].unique(), columns=columns).rename_axis(index=None)
