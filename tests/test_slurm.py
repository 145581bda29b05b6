"""Job scripts and submitit on a real Slurm of two nodes, with real Horovod."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
import submitit
from helpers import (
    QUICK,
    ROOT,
    assert_same_arrays,
    command,
    has_mpi,
    provenance,
    sets,
    stored,
    times_below,
    wait_for,
    weights,
)

import hpcml
from hpcml import Experiment, InputError, scheduler
from hpcml.errors import MemberWarning, UnfinishedError
from hpcml.store.claims import Holder
from hpcml.store.folder import RunFolder

pytestmark = [pytest.mark.needs("slurm"), pytest.mark.usefixtures("slurm")]

LOCAL = ROOT / "slurm/local.toml"
SHORT = {"train.models": ["lenet", "tree"], "train.members": 2, "models.lenet.steps": 5}
LONG = {
    "train.models": ["lenet"],
    "train.members": 1,
    "models.lenet.steps": 200,
    "models.lenet.patience": 999,
    "train.checkpoint_seconds": 0.05,
}


@pytest.fixture(scope="module", autouse=True)
def one_core():
    """Equal threads make equal roundings, in a job or not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture(scope="module")
def short_run(small, tmp_path_factory):
    return hpcml.run(Experiment.load(small, SHORT), tmp_path_factory.mktemp("short"))


@pytest.fixture(scope="module")
def long_run(small, tmp_path_factory):
    return hpcml.run(Experiment.load(small, LONG), tmp_path_factory.mktemp("long"))


def write_experiment(small, path, settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(Experiment.load(small, settings).to_toml())
    return path


def sbatch(script, *arguments, options=()):
    line = ["sbatch", "--parsable", "--output=%A.log", *options, ROOT / "jobs" / script, *arguments]
    return subprocess.check_output(line, text=True).strip()


def ended(job):
    """The states in which a job's tasks end, and their log."""
    wait_for(lambda: time.sleep(0.2) or not any(task.is_active for task in scheduler.queue([job])))
    return {task.state for task in scheduler.queue([job])}, Path(f"{job}.log").read_text()


def freeze_worker(out):
    """In mid-training, so that the member cannot finish before what the test does next."""
    wait_for(Path(out, "members/lenet/0/progress.json").exists)
    (worker,) = RunFolder(out).workers()
    os.kill(worker.pid, signal.SIGSTOP)
    return worker


def warn(job, out):
    worker = freeze_worker(out)
    scheduler.ask("scancel", "--signal=USR2", job)
    os.kill(worker.pid, signal.SIGCONT)


def assert_close_scores(out, expected):
    found, expected = (run.scores().query("model in ['lenet', 'tree']") for run in (hpcml.open_run(out), expected))
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    assert Path(out, "report.html").exists()


def test_an_array_takes_an_experiment_to_its_report(small, short_run, tmp_path):
    folder = tmp_path / 'it\'s "my" $HOME 100%j\nruns'
    wild = {"train.models": ["lenet", "wild", "tree"], "models.wild": {"base": "lenet", "lr": 1e30, "steps": 5}}
    experiment = write_experiment(small, folder / "a b.toml", SHORT | wild)
    shards = sbatch("preprocess.sh", experiment, folder / "out", options=[f"--ntasks={2 if has_mpi() else 1}"])
    options = ["--array=1-3%2", f"--dependency=afterok:{shards}", "--kill-on-invalid-dep=yes"]
    states, log = ended(sbatch("train_ensemble.sh", experiment, folder / "out", options=options))
    assert ended(shards)[0] == {"COMPLETED"}
    assert stored(folder / "out")[0] == stored(short_run.path)[0]
    assert_close_scores(folder / "out", short_run)
    # Each member once, although the third task starts after the failures.
    assert sorted(re.findall(r" (\w+/\d): (?:.* in [\d.]+ s|FAILED)", log)) == [
        f"{model}/{number}" for model in ("lenet", "tree", "wild") for number in (0, 1)
    ]
    assert "FAILED" in states
    assert "wild/1 failed: diverged" in command("status", folder / "out", status=1).stdout
    assert "wild/1: diverged" in (folder / "out/report.html").read_text()


def test_without_arguments_two_nodes_share_the_demo(tmp_path):
    options = ["--nodes=2", "--gres=none", "--cpus-per-task=1"]
    states, log = ended(sbatch("train_ensemble.sh", *sets({"train.models": ["lasso-eof"]}), options=options))
    assert states == {"COMPLETED"}, log
    assert hpcml.open_run(tmp_path / "runs/demo").ranking().auc["lasso-eof"] > 0.8


@pytest.mark.parametrize("name", ['it\'s "my" $HOME #1', "100%j\nof it"])
def test_a_dry_run_shows_the_scripts_that_are_queued(small, tmp_path, capsys, name):
    experiment, out = Experiment.load(small, SHORT), tmp_path / name
    profile = tmp_path / "site.toml"
    profile.write_text(LOCAL.read_text() + "members_per_job = 1\n[sbatch]\nhold = true\n")
    hpcml.submit(experiment, out, profile=profile, dry_run=True)
    assert not out.exists()
    run = hpcml.submit(experiment, out, profile=profile)

    def general(script):
        return re.sub(r"\d{8}-\d{6}-\w{6}|(?<=afterok:)\w+|(?<=afterany:)\w+", "", script).strip()

    shown = general(capsys.readouterr().out)
    assert all(general(job.paths.submission_file.read_text()) in shown for job in run.jobs)
    listed = scheduler.ask("squeue", "--noheader", "--array", "--sort=j", "--format=%j %b")
    assert listed.replace("gres/", "gres:").splitlines() == [  # later versions of Slurm write a slash
        "hpcml-evaluate N/A",
        *["hpcml-networks gres:gpu:v100:1"] * 2,
        "hpcml-preprocess N/A",
        "hpcml-shallow N/A",
    ]
    assert f"StdOut={run.jobs[0].paths.stdout}\n" in scheduler.ask("scontrol", "show", "job", run.jobs[0].job_id)
    assert "(networks): pending, reason JobHeldUser (2 tasks)" in str(run.status())

    copy = shutil.copytree(out, tmp_path / "copy", symlinks=True)
    assert "Nothing is running or queued" in command("cancel", copy).stdout
    assert "Stopping job" in command("cancel", out).stdout
    with pytest.raises(UnfinishedError, match="Nothing is running or queued"):
        run.wait(60)
    assert all(job.done(force_check=True) for job in run.jobs)


def test_submit_takes_an_experiment_to_its_report(small, short_run, tmp_path):
    path, out = write_experiment(small, tmp_path / "my.toml", SHORT), tmp_path / 'it\'s "my" 100%a run'
    run = hpcml.submit(path, out, profile=LOCAL)
    path.write_text("edited while the jobs wait")
    assert not run.wait(200).failures
    assert_close_scores(out, short_run)
    assert [job.result() for job in run.jobs] == [None] * 4
    assert not hpcml.submit(Experiment.load(small, SHORT), out).jobs


def test_a_refused_job_leaves_none_queued(small, tmp_path):
    profile = tmp_path / "site.toml"
    profile.write_text(LOCAL.read_text().replace('"v100"', '"a100"'))
    with pytest.raises(InputError, match=r"(?s)none is queued.*networks.*not available"):
        hpcml.submit(small, tmp_path / "run", profile=profile)
    assert not scheduler.ask("squeue", "--noheader", "--states=PENDING")


def test_a_job_survives_a_warning_and_a_preemption_bit_for_bit(small, long_run, tmp_path):
    path, out = write_experiment(small, tmp_path / "my.toml", LONG), tmp_path / "runs/my"
    job = sbatch("train_ensemble.sh", path, options=["--nodelist=n1"])
    warn(job, out)
    path.write_text("edited while the job waits")
    wait_for(lambda: "resuming after step" in Path(f"{job}.log").read_text())
    freeze_worker(out)  # Slurm wakes a job that it ends
    subprocess.run(["srun", "--partition=urgent", "--nodelist=n1", "--exclusive", "true"], check=True, timeout=60)
    states, log = ended(job)
    assert states == {"COMPLETED"}, log
    resumed = [str(attempt["from_step"]) for attempt in provenance(out, "lenet/0")["attempts"][1:]]
    assert len(resumed) == scheduler.queue([job])[0].restarts == 2
    assert re.findall(r"saved after step (\d+)", log) == resumed
    assert_same_arrays(weights(out, "lenet/0"), weights(long_run.path, "lenet/0"))
    assert (out / "scores.csv").read_text() == (long_run.path / "scores.csv").read_text()


def test_a_killed_job_costs_no_report_and_a_cancelled_one_stays_cancelled(small, long_run, tmp_path):
    experiment, out = Experiment.load(small, LONG), tmp_path / "run"
    hpcml.run(experiment, out, stages=["preprocess"])
    run = hpcml.submit(experiment, out, profile=LOCAL)
    assert not replace(freeze_worker(out), host="another").is_gone()
    scheduler.ask("scancel", "--signal=KILL", run.jobs[0].job_id)
    with pytest.warns(MemberWarning):
        assert "jobs ended before it was done" in run.wait(100).failures["lenet/0"]
    assert "lenet/0: the training jobs ended" in (out / "report.html").read_text()

    run = hpcml.submit(experiment, out, profile=LOCAL)
    wait_for(lambda: "resuming after step" in (run.jobs[0].stdout() or ""))
    freeze_worker(out)
    run.cancel()
    with pytest.raises(UnfinishedError, match="lenet/0 waiting: saved at step"):
        run.wait(60)
    assert "saved after step" in run.jobs[0].stdout()
    assert {job.get_info()["State"] for job in run.jobs} == {"CANCELLED"}
    hpcml.run(experiment, out)
    assert_same_arrays(weights(out, "lenet/0"), weights(long_run.path, "lenet/0"))


def test_a_claim_passes_on_only_when_slurm_shows_its_holder_gone():
    job = subprocess.check_output(["sbatch", "--parsable", "--wrap=srun true; srun sleep 100"], text=True).strip()
    wait_for(lambda: f"{job}.1" in scheduler.ask("squeue", "--steps", "--format=%i"))
    step = scheduler.JobStep("local", job, 0, 1, os.getuid())

    def is_gone(**changes):
        return Holder("another", 1, 0, replace(step, **changes)).is_gone()

    assert not is_gone()
    assert not is_gone(number=None)
    assert is_gone(number=0)
    assert is_gone(restarts=1)
    assert is_gone(job="999999")
    assert not is_gone(job="999999", cluster="another")


def test_many_holders_cost_two_questions_and_a_newer_one_is_not_taken_for_dead(monkeypatch):
    def started(*options):
        line = ["sbatch", "--parsable", "--mem=50", *options, "--wrap=srun sleep 100"]
        job = subprocess.check_output(line, text=True).strip()
        ids = [f"{job}_{task}" for task in range(4)] if options else [job]
        wait_for(lambda: all(f"{one}.0" in scheduler.ask("squeue", "--steps", "--format=%i") for one in ids))
        return [Holder("another", 1, 0, scheduler.JobStep("local", one, 0, 0, os.getuid())) for one in ids]

    holders, asked, ask = started("--array=0-3"), [], scheduler.ask
    monkeypatch.setattr(scheduler, "_SECONDS_BETWEEN_QUESTIONS", 10**9)
    monkeypatch.setattr(scheduler, "ask", lambda *line: asked.append(line[0]) or ask(*line))
    assert not any(holder.is_gone() for holder in holders * 3)
    assert asked.count("squeue") == 2
    assert not started()[0].is_gone()


def test_jobs_go_to_the_account_that_the_environment_names(small, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "grant7")
    run = hpcml.submit(Experiment.load(small, SHORT), tmp_path / "run")
    assert set(scheduler.ask("squeue", "--noheader", "--format=%a").split()) == {"grant7"}
    run.cancel()


def test_a_holder_on_a_hidden_partition_lives_for_a_user_who_is_not_root(tmp_path, monkeypatch):
    scheduler.ask("scontrol", "create", "PartitionName=hidden", "Nodes=n1", "Hidden=YES")
    line = ["sbatch", "--parsable", "--partition=hidden", "--wrap=srun sleep 100"]
    job = subprocess.check_output(line, text=True).strip()
    wait_for(lambda: f"{job}.0" in scheduler.ask("squeue", "--all", "--steps", "--format=%i"))
    as_nobody = tmp_path / "squeue"
    as_nobody.write_text(
        f'#!/bin/sh\nexec setpriv --reuid=65534 --regid=65534 --clear-groups {shutil.which("squeue")} "$@"'
    )
    as_nobody.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert job not in scheduler.ask("squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%i")
    assert not Holder("another", 1, 0, scheduler.JobStep("local", job, 0, 0, os.getuid())).is_gone()
    assert Holder("another", 1, 0, scheduler.JobStep("local", job, 0, 1, os.getuid())).is_gone()


def test_a_job_that_dies_before_hpcml_starts_fails_the_status(small, tmp_path):
    profile = tmp_path / "site.toml"
    profile.write_text(LOCAL.read_text().replace("setup = [", 'setup = ["exit 7", '))
    with pytest.raises(UnfinishedError):
        hpcml.submit(small, tmp_path / "run", profile=profile).wait(60)
    assert "(preprocess): failed" in command("status", tmp_path / "run", status=1).stdout


def test_a_queued_force_spares_members_from_files_that_change_meanwhile(small, short_run, tmp_path):
    data, out = shutil.copytree(small.parent, tmp_path / "data"), shutil.copytree(short_run.path, tmp_path / "run")
    before, profile = times_below(out / "members/lenet"), tmp_path / "site.toml"
    profile.write_text(LOCAL.read_text() + "[sbatch]\nhold = true\n")
    changed = Experiment.load(data / "demo.toml", QUICK | SHORT | {"models.tree.trees": 3})
    run = hpcml.submit(changed, out, profile=profile, force=True)
    (data / "synthetic_era5_2001.nc").write_text("half a download")
    scheduler.ask("scontrol", "release", ",".join(job.job_id for job in run.jobs))
    assert not run.wait(100).failures
    assert run.experiment.models["tree"].trees == 3
    assert times_below(out / "members/lenet") == before


def test_a_file_edited_before_its_sbatch_job_starts_is_refused(small, tmp_path):
    path = write_experiment(small, tmp_path / "my.toml", SHORT)
    job = sbatch("train_ensemble.sh", path, options=["--begin=now+2"])
    time.sleep(1.1)
    write_experiment(small, path, LONG)
    states, log = ended(job)
    assert states == {"FAILED"}
    assert "was edited while job" in log
    assert not (tmp_path / "runs").exists()


@pytest.mark.needs("horovod")
def test_one_member_trains_across_two_nodes_with_a_gpu_for_each_rank(small, short_run, tmp_path):
    states, log = ended(sbatch("train_large.sh", small, "out", *sets(SHORT), options=["--gres=gpu:2"]))
    assert states == {"COMPLETED"}, log
    assert re.findall(r"(n\d) GPU (\d)", log) == [("n1", "0"), ("n1", "1"), ("n2", "0"), ("n2", "1")]
    (attempt,) = provenance(tmp_path / "out", "lenet/0")["attempts"]
    assert (attempt["backend"], attempt["ranks"]) == ("horovod", 4)
    assert_close_scores(tmp_path / "out", short_run)


@pytest.mark.needs("horovod")
def test_a_signal_to_one_rank_requeues_a_group_bit_for_bit(small, tmp_path):
    experiment = Experiment.load(small, LONG | {"train.ranks": 2, "models.lenet.steps": 80})
    hpcml.run(experiment, tmp_path / "whole", stages=["train"])
    out = Path(shutil.copytree(tmp_path / "whole", tmp_path / "cut", ignore=shutil.ignore_patterns("members")))
    profile = tmp_path / "site.toml"
    profile.write_text(LOCAL.read_text().replace("gpus_per_node = 4", "gpus_per_node = 1"))
    run = hpcml.submit(experiment, out, profile=profile)
    leader = freeze_worker(out)
    marks = {"SLURM_CONF": os.environ["SLURM_CONF"], "SLURM_JOB_ID": run.jobs[0].job_id, "SLURM_PROCID": "1"}.items()
    (other,) = (each for each in psutil.process_iter(["environ"]) if marks <= (each.info["environ"] or {}).items())
    other.send_signal(signal.SIGUSR2)
    os.kill(leader.pid, signal.SIGCONT)
    run.wait(200)
    assert "n1 GPU 0 (no driver, so CPU), n2 GPU 0" in run.jobs[0].task(0).stdout()
    attempts = provenance(out, "lenet/0")["attempts"]
    assert [(attempt["backend"], attempt["ranks"]) for attempt in attempts] == [("horovod", 2)] * 2
    assert_same_arrays(weights(out, "lenet/0"), weights(tmp_path / "whole", "lenet/0"))


@pytest.mark.needs("mpi")
def test_two_ranks_on_one_gpu_are_refused(small):
    srun = ["srun", "--nodes=1", "--ntasks=2", "--gres=gpu:1", "--mpi=pmix"]
    assert "more ranks than its 1 GPUs" in command("train", small, launcher=srun, status=2).stderr


def test_ranks_that_are_each_alone_are_caught(small, tmp_path):
    srun = ["srun", "--ntasks=2", "--mpi=none"]
    assert "2 tasks is alone" in command("doctor", launcher=srun, status=1).stdout
    assert "2 tasks is alone" in command("train", small, "--set=train.ranks=2", launcher=srun, status=2).stderr
    assert not (tmp_path / "runs").exists()


def test_users_can_map_the_member_task_and_it_is_requeued(small, long_run, tmp_path):
    task = hpcml.MemberTask(Experiment.load(small, LONG), tmp_path / "run")
    executor = submitit.AutoExecutor(tmp_path / "logs")
    (job,) = executor.map_array(task, task.members)
    warn(job.job_id, tmp_path / "run")
    wait_for(job.paths.result_pickle.exists)
    assert job.result() == tmp_path / "run/members/lenet/0"
    assert provenance(tmp_path / "run", "lenet/0")["attempts"][1]["from_step"] > 0
    assert_same_arrays(weights(tmp_path / "run", "lenet/0"), weights(long_run.path, "lenet/0"))


def test_the_benchmark_job_measures_and_leaves_nothing(tmp_path):
    states, log = ended(sbatch("benchmark.sh", "logreg", "--seconds=0.1"))
    assert states == {"COMPLETED"}, log
    assert int(re.search(r"^logreg +1 at once, on 1 cores +32 +(\d+)", log, re.M)[1]) > 0
    assert not list(tmp_path.glob("hpcml-bench*"))


@pytest.mark.needs("horovod")
def test_the_scaling_job_sweeps_the_nodes(small, tmp_path):
    experiment = write_experiment(small, tmp_path / "short.toml", {"train.models": ["logreg"]})
    job = sbatch("scaling.sh", "--experiment", experiment, "--seconds=0.1", options=["--gres=gpu:1", "--mincpus=1"])
    states, log = ended(job)
    assert states == {"COMPLETED"}, log
    points = json.loads(Path(f"scaling-{job}.json").read_text())["measurements"]
    assert [(p["ranks"], p["batch"], p["communication"] > 0) for p in points] == [
        (1, 32, False),
        (2, 32, True),
        (2, 64, True),
    ]
    assert Path(f"scaling-{job}.png").stat().st_size > 10_000


def test_a_job_asks_for_memory_only_where_slurm_would_give_less(small, tmp_path, capsys):
    assert scheduler.memory_of(None, 3, 1) == (6000, 16000)
    one_core = tmp_path / "site.toml"
    one_core.write_text("gpus_per_node = 0\ncores_per_node = 1")
    for profile, asks in ((LOCAL, False), (one_core, True)):
        hpcml.submit(Experiment.load(small, SHORT), tmp_path / "run", profile=profile, dry_run=True)
        assert ("--mem=4096M" in capsys.readouterr().out.rpartition("#!/bin/bash")[2]) == asks


def test_the_jobs_of_an_array_share_a_search(small, tmp_path):
    settings = {"train.models": ["nls-eof"], "train.members": 2, "models.nls-eof.penalty": [0.001, 0.1, 10.0]}
    site = tmp_path / "site.toml"
    site.write_text("gpus_per_node = 0\ncores_per_node = 1\nmembers_per_job = 7")
    run = hpcml.submit(Experiment.load(small, settings), tmp_path / "run", profile=site).wait(200)
    logs = "".join(path.read_text() for path in run.path.glob("submissions/*/*.out"))
    tried = re.findall(r"nls-eof/(trial-\d-fold-\d): penalty", logs)
    assert len(run.jobs) == 4 and len(tried) == len(set(tried)) == 11
    assert "The search for nls-eof" in (run.path / "report.html").read_text()
