"""Reading scores.csv, and tabulating its ensembles."""

import pandas as pd

from hpcml.store import products
from hpcml.store.folder import RunFolder
from hpcml.tasks import TASKS
from hpcml.tasks.common.results import StoredRun, read_table

PARTS = ["value", "low", "high"]


def read_scores(folder: RunFolder) -> pd.DataFrame:
    return read_table(products.checked_scores(folder))


def tables_by_variable(stored: StoredRun) -> dict[str, dict[str, pd.DataFrame]]:
    """For each split and variable, the models in validation's order by (value, low or high; metric)."""
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    ensembles = stored.scores.query("member == 'ensemble' and split in ['validation', 'test']")
    for (split, variable), scores in ensembles.groupby(["split", "variable"], sort=False):
        metrics = [metric for metric in TASKS[stored.results.task].metrics if metric in set(scores.metric)]
        table = scores.pivot(index="model", columns="metric", values=PARTS)
        table = table.reindex(index=stored.models, columns=pd.MultiIndex.from_product([PARTS, metrics]))
        tables.setdefault(str(split), {})[str(variable)] = table.rename_axis(index=None)
    return tables


def rankings(folder: RunFolder) -> dict[str, pd.DataFrame]:
    """One table for each split. With several variables, its rows are (variable, model)."""
    return {
        split: pd.concat(tables) if len(tables) > 1 else next(iter(tables.values()))
        for split, tables in tables_by_variable(StoredRun(folder)).items()
    }
