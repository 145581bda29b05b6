import datetime
import tomllib

import pytest
from helpers import ROOT

from hpcml import Experiment, InputError, api
from hpcml.errors import unknown
from hpcml.experiment import periods
from hpcml.experiment.conditions import Condition
from hpcml.experiment.experiment import parse_assignments


@pytest.fixture
def load(tmp_path):
    path = api.init("events", tmp_path)
    return lambda overrides=None: Experiment.load(path, overrides)


def by_name(experiment):
    return {model.name: model for model in experiment.trained_models}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"trian.members": 1}, "unknown key 'trian'. Did you mean 'train'"),
        ({"train.member": 1}, "train: unknown key 'member'. Did you mean 'members'"),
        ({"predictors.region": {"lat": [0, 1], "long": [0, 1]}}, "Did you mean 'lon'"),
        ({"train.models": ["resnett"]}, "unknown model 'resnett'. Did you mean 'resnet'"),
        ({"models.lenett.steps": 1}, "Did you mean 'lenet'"),
        ({"models.mine.base": "forrest"}, "models.mine.base: unknown model"),
        ({"models.lenet.step": 1}, "Did you mean 'steps'"),
        ({"models.tree.variables": ["tcwv"]}, "unknown variable 'tcwv'. Did you mean 'tcw'"),
        ({"predictors.transform.CAP": "log"}, "Did you mean 'cape'"),
        ({"task": "event"}, "Did you mean 'events'"),
        ({"models.tree.steps": 5}, "has no 'steps'"),
        ({"models.blend.base": "tree"}, "is taken"),
        ({"models.lenet.base": "resnet"}, "is taken"),
        ({"models": {"../x": {"base": "tree"}}}, "names files"),
        ({"train.models": ["tree-eof"], "train.eofs": {"cape": 3}}, "no count is given for 'cp'"),
        ({"train.members": 0}, "train.members: should be greater than or equal to 1, not 0"),
        ({"train.members": True}, "train.members"),
        ({"train.lr": float("nan")}, "train.lr"),
        ({"split.test": ["2010", "2020"]}, "overlap"),
        ({"split.test": ["2020", "2011"]}, "ends before it starts"),
        ({"split.test": ["2011-13", "2020"]}, "no year, month or day"),
        ({"split.test": "2011"}, "a first and a last date"),
        ({"target.where": ["__import__('os').getcwd()"]}, "not one comparison"),
        ({"target.where": ["Eta > 0 and Duration < 9"]}, "not one comparison"),
        ({"target.where": ["Eta > 0,5"]}, "needs a number"),
        ({"target.files": "rain.nc"}, "either 'catalogue'"),
        ({"predictors.variables": ["cape", "cape"]}, "listed twice"),
        ({"predictors.months": [0]}, "predictors.months"),
    ],
)
def test_mistakes_are_refused_by_name(load, overrides, message):
    with pytest.raises(InputError, match=message):
        load(overrides)


def test_later_tables_win(load):
    models = by_name(
        load(
            {
                "train.models": ["lenet", "dry"],
                "train.steps": 7,
                "train.lr": 0.5,
                "models.lenet.lr": 0.25,
                "models.dry": {"base": ["lenet", "tree"], "variables": ["cape"], "batch": 3},
                "models.lenet-dry.steps": 9,
            }
        )
    )
    assert list(models) == ["lenet", "lenet-dry", "tree-dry"]
    assert [models["lenet"].settings[key] for key in ("steps", "lr")] == [7, 0.25]
    assert [models["lenet-dry"].settings[key] for key in ("steps", "lr", "batch")] == [9, 0.25, 3]
    assert models["tree-dry"].variables == ["cape"]
    assert "batch" not in models["tree-dry"].settings


def test_catrare_holds_the_whole_study_with_the_papers_solver():
    experiment = Experiment.load(ROOT / "jobs/experiments/catrare.toml")
    models = by_name(experiment)
    assert (len(models), experiment.train.members) == (2 * (4 + 4 + 9), 20)
    assert models["resnet-no-cape"].variables == ["cp", "tcw"]
    published = {
        **dict.fromkeys(["logreg", "simple", "lenet", "allcnn"], (100, 1000)),
        **dict.fromkeys(["densenet", "googlenet"], (10, 500)),
        **{"cifar": (10, 1000), "alexnet": (50, 500), "resnet": (100, 100)},
    }
    for name, (batch, steps) in published.items():
        lr, power = (0.0017, 0.5) if name == "allcnn" else (0.001, 3)
        assert models[name].settings == {
            **{"batch": batch, "steps": steps, "lr": lr, "power": power, "betas": (0.99, 0.999)},
            **{"weight_decay": 0.001, "dense_decay": 250 if name == "cifar" else 1, "input_scale": 1 / 256},
            **{"optimiser": "adam", "patience": 0, "oversample": False},
        }


def test_resolved_settings_load_to_the_same_work(tmp_path):
    experiment = Experiment.load(ROOT / "jobs/experiments/catrare.toml")
    (tmp_path / "again.toml").write_text(experiment.to_toml())
    again = Experiment.load(tmp_path / "again.toml")
    assert again.trained_models == experiment.trained_models
    assert again.predictors == experiment.predictors
    assert tomllib.loads(experiment.to_toml())["train"]["validation"] == "folds"


@pytest.mark.parametrize(
    ("value", "bounds"),
    [
        ([2001, "2002"], [(20010101, 20021231)]),
        (["2001-5", datetime.date(2001, 8, 15)], [(20010501, 20010815)]),
        ([["2005", "2005-02-30"], [20010203, "2001/03"]], [(20010203, 20010331), (20050101, 20050230)]),
    ],
)
def test_periods(value, bounds):
    assert periods.bounds(periods.parse(value)) == bounds


def test_conditions():
    assert Condition.parse("Max rain>=2.5e1") == Condition("Max rain", ">=", 25.0)
    assert Condition.parse("tas < -5 degC") == Condition("tas", "<", -5.0, "degC")
    assert Condition.parse("state != 'New York'") == Condition("state", "!=", "New York")


def test_assignments_are_read_as_toml():
    found = parse_assignments(["train.members=5", 'train.models=["a"]', "train.validation=none"])
    assert found == {"train.members": 5, "train.models": ["a"], "train.validation": "none"}
    with pytest.raises(InputError, match="Protect its quotes"):
        parse_assignments(["train.models=[a,b]"])


def test_init_never_overwrites(tmp_path):
    api.init("events", tmp_path).write_text("mine")
    with pytest.raises(InputError, match="exists"):
        api.init("events", tmp_path)
    assert (tmp_path / "events.toml").read_text() == "mine"


@pytest.mark.parametrize(("typed", "suggested"), [("glm", None), ("forest", None), ("CGAM", "cgan"), ("res", "resnet")])
def test_only_a_near_name_is_suggested(typed, suggested):
    suggestion = f" Did you mean '{suggested}'?" if suggested else ""
    expected = f"unknown model '{typed}'.{suggestion} Valid: cgan, resnet, ridge."
    assert unknown("model", typed, ["ridge", "cgan", "resnet"]) == expected
