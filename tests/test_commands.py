"""The commands, as separate processes."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import HPCML, assert_same_arrays, command, provenance, sets, wait_for, weights

import hpcml

LONGER = {
    "train.models": ["lenet"],
    "train.members": 2,
    "models.lenet.steps": 500,
    "models.lenet.patience": 99,
    "train.checkpoint_seconds": 0.1,
}


def start(*arguments, **options):
    return subprocess.Popen([*HPCML, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)


def test_demo(tmp_path):
    result = command("demo", *sets({"train.models": ["lasso-eof"]}), cwd=tmp_path)
    assert float(re.search(r"^lasso-eof +\S+ +\S+ +(\S+)", result.stdout, re.M)[1]) > 0.8
    assert "\x1b" not in result.stderr
    assert (tmp_path / "runs/demo/report.html").exists()


def test_stages_one_by_one(small, tmp_path):
    arguments, run = [small, *sets({"train.models": ["nls"], "train.members": 1})], tmp_path / "runs/small"
    assert "not trained yet" in command("evaluate", *arguments, cwd=tmp_path, status=2).stderr
    products = {"preprocess": "shards", "train": "members", "evaluate": "scores.csv", "report": "report.html"}
    for stage, product in products.items():
        assert not (run / product).exists()
        command(stage, *arguments, cwd=tmp_path)
        assert (run / product).exists()


def test_a_refusal_is_one_message_before_any_work(small, tmp_path):
    wrong = sets({"predictors.variables": ["cape", "cp", "tcw", "capes"]})
    result = command("run", small, *wrong, cwd=tmp_path, status=2)
    assert result.stderr.count("\n") == 1
    assert "unknown variable 'capes'. Did you mean 'cape'?" in result.stderr
    assert not list(tmp_path.iterdir())


def test_refusing_a_file_loads_no_heavy_library(small):
    line = [sys.executable, "-X", "importtime", "-m", "hpcml", "run", small, "--set", "train.model=1"]
    imports = subprocess.run(line, capture_output=True, text=True).stderr
    assert "Did you mean 'models'" in imports
    assert not re.search(r"\| +(torch|sklearn|xarray)$", imports, re.M)


def test_a_failed_member_gives_exit_status_1(small, tmp_path):
    wild = sets({"train.models": ["lenet"], "train.members": 1, "models.lenet.lr": 1e30})
    assert "lenet/0 failed: diverged" in command("run", small, "--out", tmp_path, *wild, status=1).stderr


def test_a_terminal_gets_progress_bars(small, tmp_path):
    reader, terminal = pty.openpty()
    line = [*HPCML, "train", small, "--out", tmp_path, *sets(LONGER)]
    process = subprocess.Popen(line, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux reports the end of a terminal
        while chunk := os.read(reader, 4096):
            shown += chunk
    assert process.wait() == 0
    assert re.search(r"lenet/0 .*━.*\d+/500", shown.decode())


@pytest.fixture(scope="module")
def undisturbed(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    command("train", small, "--out", out, *sets(LONGER))
    return out


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_no_worker_and_resumes_exactly(small, undisturbed, tmp_path, how):
    arguments = ["train", small, "--out", tmp_path, *sets(LONGER)]
    process = start(*arguments)
    wait_for((tmp_path / "members/lenet/0/checkpoint.pt").exists)
    workers = psutil.Process(process.pid).children()
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    command(*arguments)
    assert not any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers)
    assert provenance(tmp_path, "lenet/0")["attempts"][-1]["from_step"] > 0
    for member in ("lenet/0", "lenet/1"):
        assert_same_arrays(weights(tmp_path, member), weights(undisturbed, member))
    assert not list(tmp_path.rglob("checkpoint.pt"))


def test_cancel_makes_a_run_save_its_last_step(small, undisturbed, tmp_path):
    arguments = ["train", small, "--out", tmp_path, *sets(LONGER)]
    process = start(*arguments)
    wait_for((tmp_path / "members/lenet/0/checkpoint.pt").exists)
    copy = shutil.copytree(tmp_path, tmp_path.with_suffix(".copy"), ignore=shutil.ignore_patterns(".*", "*.pt", "*.h5"))
    assert not hpcml.open_run(copy).cancel()
    assert hpcml.open_run(tmp_path).cancel()
    step = re.search(r"lenet/0: stopped, and saved after step (\d+)", process.communicate()[1])[1]
    assert process.returncode == 3
    assert f"lenet/0: resuming after step {step}" in command(*arguments).stderr
    assert_same_arrays(weights(tmp_path, "lenet/0"), weights(undisturbed, "lenet/0"))


@pytest.mark.parametrize("launcher", [[], pytest.param(["mpirun", "-n", "2"], marks=pytest.mark.needs("mpi"))])
def test_a_full_disk_ends_the_run_at_once_and_fails_no_member(small, undisturbed, tmp_path, launcher):
    shards = sum(path.stat().st_size for path in undisturbed.glob("shards/*/*"))
    mount = ["mount", "-t", "tmpfs", "-o", f"size={shards + 2**19}", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        shutil.copytree(undisturbed, tmp_path / "run", ignore=shutil.ignore_patterns("members"))
        result = command("run", small, "--out", tmp_path / "run", *sets(LONGER), launcher=launcher, status=1)
        assert result.stderr.count("no space is left for") == 1
        assert "Traceback" not in result.stderr
        assert not hpcml.open_run(tmp_path / "run").status().failures
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_killed_worker_fails_its_member_alone(small, tmp_path):
    process = start("train", small, "--out", tmp_path, *sets(LONGER | {"train.workers": 1}))
    wait_for((tmp_path / "members/lenet/0/checkpoint.pt").exists)
    psutil.Process(process.pid).children()[0].kill()
    assert "lenet/0 failed: its process died" in process.communicate()[1]
    assert process.returncode == 1
    assert provenance(tmp_path, "lenet/1")["steps"] == 500


def test_two_runs_in_one_folder_train_no_member_twice(small, finished, tmp_path):
    processes = [start("run", small, "--out", tmp_path) for _ in range(2)]
    logs = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], logs
    assert len(re.findall(r" [\w-]+/\d: .* in [\d.]+ s", logs)) == 15
    assert (tmp_path / "scores.csv").read_text() == (finished.path / "scores.csv").read_text()
