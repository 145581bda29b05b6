"""Reading scores.csv, and tabulating its ensembles."""

import pandas as pd

from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.tasks import TASKS


def read_scores(folder: RunFolder) -> pd.DataFrame:
    return pd.read_csv(folder.scores, dtype={"model": str, "member": str}, keep_default_na=False, na_values=[""])


def rankings(folder: RunFolder) -> dict[str, pd.DataFrame]:
    """For each split, the models in validation's order by (value, low or high; metric)."""
    results = atomic.read_json(folder.results)
    parts = ["value", "low", "high"]
    columns = pd.MultiIndex.from_product([parts, list(TASKS[results["task"]].metrics)])
    return {
        str(split): scores.pivot(index="model", columns="metric", values=parts)
        .reindex(index=results["models"], columns=columns)
        .rename_axis(index=None)
        for split, scores in read_scores(folder).query("member == 'ensemble'").groupby("split", sort=False)
    }
