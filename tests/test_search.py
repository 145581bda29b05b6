"""Searching for settings, and beginning from another run's weights."""

import json
import math
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import HPCML, assert_same_arrays, provenance, sets, times_below, wait_for, weights
from scipy.stats import qmc

import hpcml
from hpcml import Experiment, InputError
from hpcml.errors import MemberWarning
from hpcml.experiment import spaces
from hpcml.pipeline.members import search
from hpcml.pipeline.members.trial import retry_failed_searches
from hpcml.pipeline.planning import stored_plan
from hpcml.store.folder import RunFolder

PENALTIES = [1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0]
SEARCH = {"train.models": ["nls-eof"], "models.nls-eof.penalty": PENALTIES}
LENET = {"train.models": ["lenet"], "train.members": 2, "models.lenet.steps": 4, "models.lenet.patience": 0}


def found(out, model="nls-eof"):
    return json.loads((out / f"members/{model}/0/recipe.json").read_text())["found"]


def errors(out, model="nls-eof"):
    return [(trial["settings"], trial["errors"]) for trial in found(out, model)["trials"]]


@pytest.fixture(scope="module")
def searched(small, tmp_path_factory):
    return hpcml.run(Experiment.load(small, SEARCH), tmp_path_factory.mktemp("searched"))


def test_the_winner_trains_as_if_it_had_been_set_and_its_score_allows_for_the_choice(small, searched, tmp_path):
    outcome = found(searched.path)
    assert [len(trial["errors"]) for trial in outcome["trials"]] == [5, 5, 1, 1, 1, 1]
    fixed = SEARCH | {"models.nls-eof.penalty": outcome["settings"]["penalty"]}
    plain = hpcml.run(Experiment.load(small, fixed), tmp_path, stages=["train", "evaluate"])
    assert_same_arrays(weights(searched.path, "nls-eof/3"), weights(tmp_path, "nls-eof/3"))
    brier = [
        run.scores().query("metric == 'brier' and model == 'nls-eof' and member == 'ensemble'").set_index("split").value
        for run in (searched, plain)
    ]
    assert outcome["allowance"] > 0
    assert (brier[0] / brier[1]).to_dict() == pytest.approx({"validation": 1 + outcome["allowance"], "test": 1})
    # A trial's error is the Brier score of its fold, over the variance in the other folds.
    assert np.mean(outcome["trials"][0]["errors"]) * (66 / 246) * (180 / 246) == pytest.approx(
        brier[1]["validation"], 0.1
    )
    page = (searched.path / "report.html").read_text()
    assert "The search for nls-eof" in page and all(f"<th>{penalty}</th>" in page for penalty in PENALTIES)
    data = xr.load_dataset(small.parent / "synthetic_era5_2003.nc")
    xr.testing.assert_equal(*(run.predict(data, "nls-eof").probability for run in (searched, plain)))


def test_a_killed_search_loses_no_trial_and_never_sees_the_test_period(small, searched, tmp_path):
    settings = SEARCH | {"split.test": ["2003-07", "2003-07"], "train.workers": 1}
    process = subprocess.Popen([*HPCML, "train", small, "--out", tmp_path, *sets(settings)])
    wait_for(lambda: len(list(tmp_path.glob("search/*/*/provenance.json"))) > 2)
    process.kill()
    process.wait()
    before = {name: times for name, times in times_below(tmp_path / "search").items() if name.endswith("e.json")}
    hpcml.run(Experiment.load(small, settings), tmp_path, stages=["train"])
    assert before.items() <= times_below(tmp_path / "search").items()
    assert errors(tmp_path) == errors(searched.path)


def test_more_members_keep_the_winner_and_a_wider_search_reuses_the_trials(small, searched, tmp_path):
    out = shutil.copytree(searched.path, tmp_path / "run")
    before, wider = (
        times_below(out / "search"),
        Experiment.load(small, SEARCH | {"models.nls-eof.penalty": [*PENALTIES, 99]}),
    )
    with pytest.raises(InputError, match="penalty"):
        hpcml.run(wider, out)
    hpcml.run(wider, out, stages=["train"], force=True)
    assert len(times_below(out / "search").items() - before.items()) == 1
    shutil.rmtree(out / "search")
    run = hpcml.run(Experiment.load(out / "experiment.toml", {"train.members": 6}), out, stages=["train"])
    assert not (out / "search").exists() and run.status().members["nls-eof/5"].state == "done"


@pytest.mark.needs("mpi")
def test_ranks_search_a_network_and_pass_over_a_candidate_that_diverges(small, tmp_path):
    settings = LENET | {"train.members": 1, "models.lenet.lr": [1e30, 1e-3, 1e-6], "train.backend": "torch"}
    subprocess.run(
        ["mpirun", "-n", "2", *HPCML, "train", small, "--out", tmp_path, *sets(settings)], check=True, timeout=200
    )
    *_, last = found(tmp_path, "lenet")["trials"]
    assert (last["settings"], last["errors"], last["cause"][:8]) == ({"lr": 1e30}, [None], "diverged")
    # A job that begins late must not reopen a round on which the others have built.
    shutil.rmtree(tmp_path / "members")
    before = times_below(tmp_path / "search")
    retry_failed_searches(stored_plan(Experiment.load(small, settings), RunFolder(tmp_path)), ["lenet"], math.inf)
    assert times_below(tmp_path / "search") == before


def test_the_allowance_undoes_the_winners_luck_and_spares_a_clear_winner():
    def race(table):
        errors, field = {n: {} for n in range(len(table))}, range(len(table))
        for number, folds in enumerate(search.ROUNDS):
            field = field[: search.places(len(table), number)]
            for n in field:
                errors[n] |= {fold: table[n, fold] for fold in folds}
            field = search.best_first(errors)
        return field[0], search.allowance(errors, field[0])

    random = np.random.default_rng(0)
    for spread, least, most in ((0.02, 0.7, 1.3), (0, 0.4, 1)):  # of the true errors, beside a noise of 0.02
        truths = random.normal(1, spread, (1000, 16))
        tables = random.normal(truths[..., None], 0.02, (1000, 16, 5))
        winners, allowances = zip(*map(race, tables), strict=True)
        luck = (truths - tables.mean(2))[range(1000), winners].mean()
        assert least * luck < np.mean(allowances) < most * luck
    tables[0, 7] -= 0.2
    assert race(tables[0]) == (7, 0)


def test_a_range_is_covered_evenly_by_valid_values():
    ranges = {"dropout": {"from": 0.0, "to": 1.0}, "lr": {"from": 1e-4, "to": 1.0}, "patch": {"from": 1, "to": 9}}
    table, expected = pd.DataFrame(spaces.candidates(ranges, 20)), qmc.Halton(2, scramble=False).random(21)[1:]
    np.testing.assert_allclose(np.c_[table.dropout, 1 + np.log10(table.lr) / 4], expected, atol=2e-3)
    assert set(table.patch) == {1, 3, 5, 7, 9}
    assert len(spaces.candidates({"blocks": {"from": 1, "to": 3}}, None)) == 3


def test_a_search_survives_being_written_out(small, tmp_path):
    train = {"models": ["lenet"], "lr": {"from": 1e-4, "to": 0.1}, "betas": [[0.9, 0.99], [0.8, 0.9]], "steps": [9]}
    experiment = Experiment.load(small, {"models": {}, "train": train | {"trials": 5}})
    (tmp_path / "again.toml").write_text(experiment.to_toml())
    (first,), (second,) = experiment.trained_models, Experiment.load(tmp_path / "again.toml").trained_models
    assert first.candidates == second.candidates and len(first.candidates) == 5
    assert (set(first.search), first.settings["steps"]) == ({"lr", "betas"}, 9)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"lr": [0.1, -1]}, "greater than 0"),
        ({"lr": []}, "each value to try once"),
        ({"lr": [0.1, 0.1]}, "each value to try once"),
        ({"lr": {"from": 0.1, "to": 0.01}}, "the lower first"),
        ({"lr": {"from": 0.1}}, "range of numbers"),
        ({"solver": ["paper", "default"]}, "cannot be searched"),
        ({"steps": list(range(1, 21)), "batch": list(range(1, 21))}, "400 combinations"),
    ],
)
def test_a_mistaken_search_is_refused(small, setting, message):
    with pytest.raises(InputError, match=message):
        Experiment.load(small, {"models.lenet": setting})


def started(small, finished, out, stages=("train",), **others):
    settings = LENET | {"models.lenet.start": str(finished.path), "models.lenet.lr": 1e-12}
    return hpcml.run(Experiment.load(small, settings | others), out, stages=stages)


def test_each_member_begins_from_the_one_that_held_out_its_fold(small, finished, tmp_path):
    started(small, finished, tmp_path)
    for member in ("lenet/0", "lenet/1"):
        assert provenance(tmp_path, member)["start"]["member"] == f"run/{member}"
        for name, values in weights(finished.path, member).items():
            np.testing.assert_allclose(weights(tmp_path, member)[name], values, atol=1e-8)
    moved, before = shutil.copytree(finished.path, tmp_path / "moved"), times_below(tmp_path / "members")
    started(small, hpcml.open_run(moved), tmp_path)
    assert times_below(tmp_path / "members") == before
    shutil.rmtree(moved / "members/lenet/0")
    with pytest.raises(InputError, match="start contents"):
        started(small, hpcml.open_run(moved), tmp_path)


def test_other_predictors_keep_a_first_layer_of_their_own(small, finished, tmp_path):
    started(small, finished, tmp_path, **{"models.lenet.variables": ["tcw", "cp", "cape"], "train.members": 1})
    new, old = weights(tmp_path, "lenet/0"), weights(finished.path, "lenet/0")
    assert [np.allclose(new[name], old[name]) for name in ("0.weight", "2.weight")] == [False, True]


def test_a_start_that_has_seen_the_test_days_is_refused_also_at_second_hand(small, finished, tmp_path):
    earlier = {"split.train": ["2003", "2003"], "split.test": ["2002", "2002"], "train.members": 1}
    with pytest.raises(InputError, match="seen 123 days of the test period, the first on 2002-05-01"):
        started(small, finished, tmp_path / "a", **earlier)
    middle = started(
        small,
        finished,
        tmp_path / "b",
        **earlier | {"split.train": ["2003-05", "2003-07"], "split.test": ["2003-08", "2003-08"]},
    )
    with pytest.raises(InputError, match="seen 123 days"):
        started(small, middle, tmp_path / "c", **earlier)
    with pytest.raises(InputError, match="seen 123 days"):  # a new test period needs no training
        started(small, finished, middle.path, **earlier | {"split.train": ["2003-05", "2003-07"]})
    for name in ("provenance.json", "checksums.json"):  # as if it had been interrupted
        (middle.path / "members/lenet/0" / name).rename(middle.path / "members/lenet/0/checkpoint.pt")
    with pytest.raises(InputError, match="seen 123 days"):
        started(small, finished, middle.path, **earlier | {"split.train": ["2003-05", "2003-07"]})


def test_a_start_that_has_trained_on_the_validation_days_is_refused(small, finished, tmp_path):
    with pytest.warns(MemberWarning):
        run = started(small, finished, tmp_path, **{"split.train": ["2001-05-04", "2002"], "train.members": 1})
    assert "has trained on some of its validation days" in run.failures["lenet/0"]
