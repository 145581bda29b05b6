import re

import pytest
from helpers import ROOT

from hpcml.experiment import ladder, sections, targets
from hpcml.models.table import MODELS


@pytest.mark.parametrize(
    "section",
    [
        sections.Predictors,
        sections.Split,
        sections.Train,
        sections.ModelTable,
        sections.Stations,
        sections.Scenario,
        sections.Report,
        ladder.Rung,
        ladder.ClimateTable,
        *targets.TARGETS.values(),
    ],
)
def test_every_setting_is_in_the_manual(section):
    first_cells = "".join(re.findall(r"^\|([^|]*)", (ROOT / "docs/settings.md").read_text(), re.M))
    assert set(section.model_fields) <= set(re.findall(r"`(\w+)`", first_cells))


@pytest.mark.parametrize("task", ["events", "fields"])
def test_the_manual_gives_each_networks_settings(task):
    page = (ROOT / f"docs/{task}.md").read_text()
    for name, row in MODELS[task].items():
        if row.is_network:
            solvers = (
                {**row.defaults, **changed}
                for changed in ({"steps": row.usual_steps or row.defaults["steps"]}, row.adam, row.paper)
            )
            cells = " | ".join(f"{s['batch']}, {s['steps']}, {s['lr']:g}" for s in solvers)
            size = f" {row.resolution} " if task == "events" else "[^|]*"
            assert re.search(rf"^\| `{name}` \|{size}\|.*\| {re.escape(cells)} \|$", page, re.M), name
