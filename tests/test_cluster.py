"""Profiles, plans, status and doctor, as far as they need no Slurm."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, command, sets

import hpcml
from hpcml import Experiment, InputError, scheduler
from hpcml.cluster import doctor, requeue
from hpcml.cluster.profile import Profile, minutes
from hpcml.cluster.requests import waves
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.planning import preview
from hpcml.pipeline.stages import Stage, stages_of
from hpcml.store.folder import RunFolder
from hpcml.training import cards
from hpcml.workers import placement
from hpcml.workers.progress import Progress

NETWORKS = ["logreg", "simple", "lenet", "cifar", "alexnet", "allcnn", "resnet", "densenet", "googlenet"]
STUDY = {"train.models": [*NETWORKS, "tree"], "train.members": 20, "train.solver": "paper", "models": {}}
V100 = Profile.load(ROOT / "slurm/v100.toml")


@pytest.fixture
def no_slurm(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))


def planned(small, out, settings, **profile):
    plan = preview(Experiment.load(small, settings), RunFolder(out), False, Progress())
    members = members_of(plan)
    return waves(plan, members, stages_of(plan, members), V100.model_copy(update=profile))


def test_only_networks_take_gpus_and_short_members_share_a_job(small, tmp_path):
    (shards,), (networks, shallow), (scoring,) = planned(small, tmp_path, {})
    assert (networks.jobs, networks.gpus, networks.cores, len(networks.members)) == (1, 1, 4, 5)
    assert (shards.gpus, shallow.gpus, scoring.gpus) == (0, 0, 0)
    assert scoring.stages == ("evaluate", "importance", "changes", "report")
    assert 4 < planned(small, tmp_path, STUDY)[1][0].jobs < 16


@pytest.mark.parametrize("cap", [1, 2, 7])
def test_no_more_jobs_run_at_once_than_the_cap(small, tmp_path, cap):
    plan = planned(small, tmp_path, STUDY, max_jobs=cap, members_per_job=1)
    assert max(sum(request.jobs for request in wave) for wave in plan) == cap
    assert sum(len(request.members or ()) for wave in plan for request in wave) == 200


@pytest.mark.parametrize(("ranks", "nodes", "each"), [(2, 1, 2), (6, 2, 3), (8, 2, 4)])
def test_a_group_gets_one_gpu_a_rank(small, tmp_path, ranks, nodes, each):
    pytest.importorskip("mpi4py")
    networks, shallow = planned(small, tmp_path, {"train.ranks": ranks})[1]
    assert (networks.nodes, networks.tasks, networks.gpus, shallow.ranks) == (nodes, each, each, 1)


def test_only_what_is_missing_is_planned(small, own_run):
    assert planned(small, own_run, {}) == []
    (own_run / "members/tree/3/provenance.json").unlink()
    assert [request.name for (request,) in planned(small, own_run, {})] == ["shallow", "evaluate"]


def test_a_later_stage_of_many_work_items_becomes_an_array(small, tmp_path):
    plan = preview(Experiment.load(small), RunFolder(tmp_path), False, Progress())
    members = members_of(plan)
    stages = stages_of(plan, members)
    stages.insert(-1, Stage("pieces", members[:3], "apart"))
    later = waves(plan, members, stages, V100)[2:]
    assert [(r.stages, r.jobs) for (r,) in later] == [
        (("evaluate", "importance", "changes"), 1),
        (("pieces",), 3),
        (("report",), 1),
    ]


def test_every_gpu_gets_a_worker_of_its_own(small, monkeypatch):
    monkeypatch.setattr(placement, "count_cards", lambda: 4)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    seats = placement.pool(Experiment.load(small).trained_models, None, 0)
    assert [seat.gpu for seat in seats] == [0, 1, 2, 3, None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('partiton = "gpu"', "Did you mean 'partition'"),
        ('time = "12:00"', "hours:minutes:seconds"),
        ('account = "a\\necho"', "line break"),
        ("sbatch.array = '1-9'", "sets this option itself"),
    ],
)
def test_a_mistaken_profile_is_refused(tmp_path, line, message):
    (tmp_path / "site.toml").write_text(f"gpus_per_node = 4\ncores_per_node = 8\n{line}")
    with pytest.raises(InputError, match=message):
        Profile.load(tmp_path / "site.toml")


def test_the_shipped_profiles_load_and_the_manual_has_every_key():
    limits = {path.stem: minutes(Profile.load(path).time) for path in ROOT.glob("slurm/*.toml")}
    assert limits == {"v100": 240, "cpu": 480, "local": 30}
    assert minutes("1-02:03:04") == 1564
    first_cells = "".join(re.findall(r"^\|([^|]*)", (ROOT / "docs/cluster.md").read_text(), re.M))
    assert set(Profile.model_fields) <= set(re.findall(r"`\[?(\w+)]?`", first_cells))


def test_without_slurm_submit_runs_here(small, tmp_path, no_slurm):
    arguments = [small, "--out", tmp_path / "run", *sets({"train.models": ["nls"], "train.members": 1})]
    assert "#SBATCH --job-name=hpcml-shallow" in command("submit", *arguments, "--dry-run").stdout
    assert not (tmp_path / "run").exists()
    run = hpcml.submit(Experiment.load(small, {"train.models": ["nls"], "train.members": 1}), tmp_path / "run")
    assert (run.jobs, list(run.wait().ranking().index)) == ([], ["nls", "climatology"])


def test_init_from_a_wheel_writes_the_repositorys_scripts(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    build = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path, source]
    subprocess.run([sys.executable, "-m", "pip", *build], check=True)
    shutil.rmtree(source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    project = tmp_path / "project"
    (project / "slurm").mkdir(parents=True)
    (project / "slurm/cpu.toml").write_text("mine")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "hpcml", "init", "events"], cwd=project, env=environment, check=True)
    for path in [*ROOT.glob("jobs/*.sh"), *ROOT.glob("slurm/*")]:
        written = project / path.relative_to(ROOT)
        assert written.read_text() == ("mine" if path.name == "cpu.toml" else path.read_text())
        assert os.access(written, os.X_OK) == (path.suffix == ".sh")


def test_status_names_each_state_without_torch(own_run):
    folder = RunFolder(own_run)
    for number in (1, 2, 3):
        folder.member("lenet", number).provenance.unlink()
    folder.member("lenet", 1).failure.write_text('{"cause": "diverged"}')
    folder.member("lenet", 2).checkpoint.touch()
    folder.member("lenet", 2).progress.write_text('{"step": 10, "steps": 30, "seconds": 600}')
    for number in (0, 4):
        path = folder.member("lenet", number).provenance
        path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 1800}))
    assert folder.claim("members/lenet/2").take()
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hpcml", "status", own_run], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert re.search(r"^lenet +2 +1 +1 +1$", result.stdout, re.M)
    assert "lenet/1 failed: diverged" in result.stdout
    assert re.search(r"lenet/2 running: .* on \S+, saved at step 10 of 30", result.stdout)
    assert "train: running, evaluate: waiting, importance: waiting, changes: waiting, report: waiting" in result.stdout
    assert "about 50 min" in result.stdout
    assert not re.search(r"\| +torch$", result.stderr, re.M)


def test_a_job_that_saves_nothing_is_not_requeued_for_ever(own_run):
    def is_fruitless(restarts):
        return requeue._is_fruitless(scheduler.JobStep("local", "1", restarts, 0, 0), RunFolder(own_run))

    assert [is_fruitless(restarts) for restarts in range(4)] == [False, False, False, True]
    (own_run / "members/lenet/0/checkpoint.pt").touch()
    assert not is_fruitless(4)


def test_doctor_catches_a_torch_without_v100_kernels():
    with pytest.raises(InputError, match=r"no kernels for this cluster's V100s.*cu126"):
        doctor.judge_torch("2.13.0+cu130", ["sm_75", "sm_80", "compute_120"], cluster_has_v100=True)
    assert "has V100 kernels" in doctor.judge_torch("2.10.0", ["sm_70", "sm_80"], cluster_has_v100=True)


@pytest.mark.needs("horovod")
def test_doctor_catches_a_horovod_built_for_another_torch(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(importlib.util.find_spec("horovod").origin).parent, tmp_path / "horovod")
    (copy / "metadata.json").write_text('{"pytorch": "2.1.0"}')
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    findings = command("doctor", status=1).stdout
    assert re.search(r"PROBLEM Horovod .*built for torch 2.1.0.*install_horovod.sh", findings)
    assert "two ranks under mpirun see each other" in findings


@pytest.mark.needs("mpi")
def test_training_refuses_a_rank_that_sees_none_of_the_others(small, tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")  # as under the launcher of another MPI
    assert "2 ranks were launched, but this one sees 1" in command("train", small, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(("cuda", "error", "count"), [("12.6", 0, 2), ("12.6", 100, 0), (None, 0, 0)])
def test_a_pool_counts_cards_by_the_driver_and_the_build(monkeypatch, cuda, error, count):
    driver = SimpleNamespace(cuInit=lambda _: error, cuDeviceGetCount=lambda found: setattr(found._obj, "value", 2))
    read = cards.runpy.run_path
    assert "cuda" in read(str(Path(importlib.util.find_spec("torch").origin).with_name("version.py")))
    monkeypatch.setattr(cards, "_driver", lambda: driver)
    monkeypatch.setattr(cards.runpy, "run_path", lambda path: read(path) | {"cuda": cuda})
    assert cards.count_cards() == count
    monkeypatch.setenv("SLURM_JOB_GPUS", "0,1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with nullcontext() if count else pytest.raises(InputError, match=r"this job has GPUs, but torch .* sees none"):
        cards.count_cards()


@pytest.mark.gpu
def test_the_driver_and_torch_count_the_same_cards():
    assert cards.count_cards() == cards.count_gpus() > 0


def test_a_workers_refusal_of_its_card_is_the_runs(small, own_run, tmp_path, monkeypatch):
    refusing = "def refuse(): raise hpcml.InputError('no kernels for this GPU')\ncards.count_gpus = refuse"
    (tmp_path / "sitecustomize.py").write_text(f"import hpcml\nfrom hpcml.training import cards\n{refusing}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(placement, "count_cards", lambda: 1)
    (own_run / "members/lenet/0/weights.safetensors").unlink()
    with pytest.raises(InputError, match=r"^no kernels for this GPU$"):
        hpcml.run(small, own_run, stages=["train"])
    assert not (own_run / "members/lenet/0/failure.json").exists()


def test_help_and_the_parent_of_a_pool_load_no_torch():
    modules = "import runpy, hpcml.pipeline.execution; runpy.run_module('hpcml', run_name='__main__')"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", modules, "--help"], capture_output=True, text=True
    )
    assert "bench" in result.stdout
    assert not re.search(r"\| +torch$", result.stderr, re.M)


def test_sbatch_variables_fill_what_the_profile_leaves_open(small, tmp_path, monkeypatch, no_slurm, capsys):
    (profile := tmp_path / "site.toml").write_text('gpus_per_node = 4\ncores_per_node = 8\nqos = "own"')
    for name, value in {"ACCOUNT": "grant 7", "QOS": "other", "RESERVATION": "course", "TIMELIMIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    hpcml.submit(small, tmp_path / "run", profile=profile, dry_run=True)
    scripts = capsys.readouterr().out
    for option in ("--account='grant 7'", "--qos=own", "--reservation=course", "--time=240"):
        assert scripts.count(f"#SBATCH {option}\n") == scripts.count("#!/bin/bash") > 2
    monkeypatch.setenv("SBATCH_ACCOUNT", "a\ntouch b")
    with pytest.raises(InputError, match="SBATCH_ variable"):
        hpcml.submit(small, tmp_path / "run", profile=profile, dry_run=True)


@pytest.mark.needs("mpi")
def test_without_an_mpi_library_one_process_preprocesses(small, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcml.cluster.requests._INPUT_BYTES_A_RANK", 100)
    assert planned(small, tmp_path, {})[0][0].ranks == 8
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    assert planned(small, tmp_path, {})[0][0].ranks == 1
    with pytest.raises(InputError, match="with an MPI library"):
        planned(small, tmp_path, {"train.ranks": 2}, setup=[])


@pytest.mark.parametrize(("limit", "threads"), [("", 8), ("3", 3), ("2,1", 2), ("0", 8), ("64", 8)])
def test_the_limits_on_threads_and_of_a_container_are_honoured(small, tmp_path, monkeypatch, limit, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(placement, "count_cores", lambda: 8)
    monkeypatch.setattr(placement, "_CONTAINER_LIMITS", [tmp_path / "unlimited", tmp_path / "limited"])
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text(f"{2**30}\n")
    (seat,) = placement.pool(Experiment.load(small, {"train.models": ["tree"]}).trained_models, None, 0)
    assert (seat.threads, seat.cache_bytes) == (threads, 2**30 // 4)


def test_status_for_scripts(finished):
    found = json.loads(command("status", finished.path, "--json").stdout)
    assert found["is_finished"] and not found["is_active"]
    assert found["members"]["tree/0"] == {"state": "done", "detail": ""}
