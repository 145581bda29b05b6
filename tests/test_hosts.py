"""Ranks on two hosts: network namespaces with their own names and addresses, joined by a link that can be cut."""

import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from helpers import sets, wait_for
from test_ranks import FEW_STEPS, HOROVOD, MPI, alone, assert_agrees  # noqa: F401

from benchmarks.hosts import ADDRESSES, Hosts

pytestmark = pytest.mark.needs("hosts")


class Launching(Hosts):
    @contextmanager
    def launched(self, launcher, each, arguments, seconds=200, code="runpy.run_module('hpcml', run_name='__main__')"):
        """Yields the launchers' processes, whose output goes to the file `log`."""
        (script := self.folder / "command.py").write_text(
            f"import runpy\nfrom hpcml.training import replicas\nreplicas._SECONDS_FOR_A_SUM = {seconds}\n{code}"
        )
        if launcher == "mpirun":
            lines = [[*self.mpirun(each), sys.executable]]
        else:
            options = f"--nnodes 2 --nproc-per-node {each} --master-addr {ADDRESSES['one']} --node-rank"
            torchrun = f"{sys.executable} -m torch.distributed.run {options}"
            lines = [[self.enter, host, f"{torchrun} {rank}"] for rank, host in enumerate(ADDRESSES.values())]
        environment = {key: value for key, value in os.environ.items() if value != "lo"} | {"OMP_NUM_THREADS": "1"}
        command = " ".join(f"'{word}'" for word in [script, *arguments])
        with (self.folder / "log").open("w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            yield [subprocess.Popen([*line, command], env=environment, **pipes) for line in lines]

    @property
    def log(self):
        return (self.folder / "log").read_text()


@pytest.fixture
def hosts(tmp_path):
    with Launching(tmp_path) as hosts:
        yield hosts


@pytest.mark.parametrize(
    ("launcher", "each", "backend"),
    [
        pytest.param("mpirun", 2, "horovod", marks=HOROVOD),
        pytest.param("mpirun", 1, "torch", marks=MPI),
        pytest.param("torchrun", 1, "torch"),
    ],
)
def test_ranks_on_two_hosts_agree_with_one_process(small, alone, hosts, tmp_path, launcher, each, backend):  # noqa: F811
    arguments = ["run", small, "--out", tmp_path / "run", *sets(FEW_STEPS | {"train.backend": backend})]
    with hosts.launched(launcher, each, arguments) as processes:
        assert not any(process.wait(250) for process in processes), hosts.log
    assert "one CPU, two CPU" in hosts.log
    assert_agrees(tmp_path / "run", alone, {"torch": "torch.distributed"}.get(backend, backend), 2 * each)


@pytest.mark.parametrize("launcher", [pytest.param("mpirun", marks=HOROVOD), "torchrun"])
def test_a_link_cut_in_mid_step_ends_all_ranks_and_keeps_the_checkpoint(small, hosts, tmp_path, launcher):
    endless = {"steps": 10**6, "patience": 0}
    settings = {"train.models": ["lenet"], "train.members": 1, "train.checkpoint_seconds": 0.5}
    settings |= {f"models.lenet.{key}": value for key, value in endless.items()}
    member = tmp_path / "run/members/lenet/0"
    with hosts.launched(launcher, 1, ["train", small, "--out", tmp_path / "run", *sets(settings)], 10):
        wait_for((member / "progress.json").exists)
        assert_a_cut_ends_both_ranks(hosts)
    assert (member / "checkpoint.pt").exists()


@pytest.mark.parametrize("launcher", [pytest.param("mpirun", marks=MPI), "torchrun"])
def test_ranks_wait_for_a_busy_leader_past_the_limit_until_the_link_is_cut(hosts, tmp_path, launcher):
    busy = f"time.sleep(6), open({str(tmp_path / 'late')!r}, 'w'), time.sleep(600)"
    with hosts.launched(launcher, 1, [], 4, f"import time\nreplicas.connect().on_leader(lambda: ({busy}))"):
        wait_for((tmp_path / "late").exists)
        assert_a_cut_ends_both_ranks(hosts)


def assert_a_cut_ends_both_ranks(hosts):
    everyone = [psutil.Process(int(pid)) for name in ADDRESSES for pid in hosts.processes(name)]
    ranks = [process for process in everyone if {"RANK", "OMPI_COMM_WORLD_RANK"} & process.environ().keys()]
    hosts.run("two", "ip link set wire down")
    # A launcher may go on waiting for its other host, by its own limits.
    assert len(ranks) == 2 and not psutil.wait_procs(ranks, 90)[1], hosts.log
    assert "timed out" in hosts.log.lower()
