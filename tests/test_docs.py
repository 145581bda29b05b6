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


def test_the_manual_gives_each_networks_settings():
    page = (ROOT / "docs/events.md").read_text()
    for name, row in MODELS["events"].items():
        if row.is_network:
            default, paper = (f"{s['batch']}, {s['steps']}, {s['lr']:g}" for s in (row.defaults, row.paper))
            assert re.search(rf"^\| `{name}` \| {row.resolution} \|.*\| {default} \| {paper} \|$", page, re.M), name


def test_the_manual_gives_the_settings_of_each_network_for_fields():
    page = (ROOT / "docs/fields.md").read_text()
    for name, row in MODELS["fields"].items():
        if row.is_network:
            default, paper = (
                f"{s['batch']}, {s['steps']}, {s['lr']:g}" for s in (row.defaults, {**row.defaults, **row.paper})
            )
            assert re.search(
                rf"^\| `{name}` \|.*\| {default} \| {paper if row.paper else 'the same'} \|$", page, re.M
            ), name
