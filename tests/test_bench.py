"""What `hpcml bench` measures, and the estimate that follows from it."""

import itertools
import json
import re

import pytest
import torch
from helpers import ROOT
from torch import nn

import hpcml
from hpcml import Experiment, InputError, api
from hpcml.bench import measurements, timing
from hpcml.cluster.estimate import estimate
from hpcml.pipeline.planning import preview
from hpcml.store.folder import RunFolder
from hpcml.tasks.events.objective import CrossEntropy
from hpcml.training import devices
from hpcml.training.loop import Phase, Trainer, Update
from hpcml.training.replicas import Replicas
from hpcml.workers import placement
from hpcml.workers.progress import Progress

LENET = {"train.models": ["lenet", "tree"], "train.members": 6, "models.lenet.steps": 90_000}


def measured(**changed):
    names = {"model": "lenet", "part": "", "workload": "", "placement": "pool", "device": "V100"}
    counts = {"gpus": 2, "cores": 2, "members": 10, "ranks": 1, "batch": 32, "samples_a_second": 100}
    others = {"settings": {}, "scaling": [], "backend": "single", "precision": "fp16"}
    amounts = dict.fromkeys(["flops_a_second", "peak_megabytes", "data", "compute", "communication"], 0)
    return measurements.Measurement(**names | counts | others | amounts | changed)


def test_flops_are_those_counted_by_hand():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2))
    convolution, dense = 2 * 27 * 36, 2 * 36 * 2
    # The first layer passes no gradient to its input.
    flops = timing.count_flops(CrossEntropy(network, {}, 0), torch.ones(2, 3, 5, 5), torch.ones(2))
    assert flops == 2 * convolution + 3 * dense


def test_time_is_shared_out_by_phase_and_cause(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def spend(seconds, result=None):
        now[0] += seconds
        return result

    class Slow(Replicas):
        size = 2

        def start_sum(self, tensor, name):
            return lambda: spend(2)

    def phase(steps, seconds):
        update = Update(lambda x: spend(seconds, network(x).sum()), torch.optim.SGD(network.parameters()), lambda _: 0)
        return Phase(steps, [update], 1)

    network, stopwatch = nn.Linear(1, 1), timing.Stopwatch(is_on_gpu=False)
    trainer = Trainer(network, [phase(3, 4), phase(1, 8)], timing.TimedReplicas(Slow(), stopwatch), "fp32", 0)
    batches = (spend(1, [torch.ones(1)]) for _ in itertools.count())
    spent = timing.time_steps(trainer, lambda _: batches, stopwatch, 200, lambda: None)
    assert spent == pytest.approx({"data": 1, "communication": 2, "total": 1 + 2 + (3 * 4 + 8) / 4})


@pytest.mark.gpu
def test_the_stopwatch_times_the_card_without_waiting_for_it():
    stopwatch, large = timing.Stopwatch(is_on_gpu=True), torch.ones(8192, 8192, device="cuda")
    (large @ large).sum().item()
    with stopwatch.timing("products"):
        for _ in range(20):
            large @ large
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert stopwatch.take()["products"] > 20 * 2 * 8192**3 / 1e16


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_measured_experiment_gets_an_estimate(small, tmp_path, monkeypatch, capsys, has_gpu):
    monkeypatch.setattr(placement, "count_cores", lambda: 1)
    experiment = Experiment.load(small, LENET)
    table = api.bench([], None, 0.05, experiment, tmp_path)
    default, *_ = json.loads((tmp_path / "bench.json").read_text())["measurements"]
    assert re.search(rf"^lenet +{default['placement']} +32 ", table, re.M)
    assert (bool(default["gpus"]), default["communication"]) == (has_gpu, 0)
    assert 0 < default["data"] < 1
    assert default["flops_a_second"] > 1e6 * default["samples_a_second"]
    assert default["peak_megabytes"] > 5
    assert not [*tmp_path.glob("hpcml-bench*"), *tmp_path.glob("members/*")]
    hpcml.submit(experiment, tmp_path, profile=ROOT / "slurm/v100.toml", dry_run=True)
    plan = capsys.readouterr().out
    assert f"{'GPU' if has_gpu else 'core'} hours of {default['device']} (lenet " in plan
    assert ("not measured on GPUs" in plan) != has_gpu


def test_measuring_other_settings_leaves_a_finished_run_as_it_is(small, own_run, monkeypatch):
    monkeypatch.setattr(placement, "count_cores", lambda: 1)
    monkeypatch.setattr(devices, "open_device", lambda *_: torch.device("cpu"))  # which would tune this process

    def contents():
        return {path: path.read_bytes() for path in own_run.glob("*.*")}

    before = contents()
    table = api.bench(
        [], None, 0.01, Experiment.load(small, {"train.models": ["logreg"]}), own_run, figure=own_run / "s.png"
    )
    assert "one member on 1 rank" in table
    assert before.items() < contents().items()


def test_the_estimate_takes_only_a_measurement_of_the_same_work(small, tmp_path):
    def estimated(**settings):
        job = preview(Experiment.load(small, LENET | settings), RunFolder(tmp_path / "run"), False, Progress())
        return estimate(job, True, tmp_path / "a.json")

    experiment = Experiment.load(small, LENET)
    own = {"workload": measurements.workload_of(experiment, experiment.trained_models[0])}
    others = [measured(**own, gpus=0, device="CPU"), measured(**own, placement="alone", scaling=["weak"])]
    measurements.add(tmp_path / "a.json", [measured(**own), *others])
    measurements.add(tmp_path / "a.json", [measured(**own, samples_a_second=800), *others])
    # 6 members x 90,000 steps x 32 samples take 6 hours at 800 a second, on two GPUs.
    assert estimated().startswith("Estimate: 12 GPU hours of V100 (lenet 12).")
    assert "24 GPU hours" in estimated(**{"models.lenet.steps": 180_000, "models.lenet.lr": 1e-5})
    for change in ({"models.lenet.batch": 64}, {"train.ranks": 2}, {"train.precision": "fp32"}):
        assert re.match(r"No estimate .* lenet.*\n +sbatch jobs/\w+.sh --experiment", estimated(**change))


@pytest.mark.parametrize("content", ["", '{"scores": 1}', '{"format": 1, "measurements": [{"model": "lenet"}]}'])
def test_another_file_is_refused_and_kept(tmp_path, content):
    (tmp_path / "mine.json").write_text(content)
    with pytest.raises(InputError, match=r"mine\.json is not a file that 'hpcml bench' wrote"):
        api.bench(["lenet"], None, 1, json=tmp_path / "mine.json")
    assert (tmp_path / "mine.json").read_text() == content


@pytest.mark.parametrize(("rate", "advice"), [(105, "pool (no setting needed)"), (150, "group (--set train.ranks=4)")])
def test_bench_leaves_the_default_only_for_a_clear_gain(rate, advice):
    group = measured(placement="group", settings={"train.ranks": 4}, samples_a_second=rate)
    assert advice in measurements.describe([measured(), group])
