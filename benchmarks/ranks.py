"""One member on two ranks, beside two independent processes and the stock wrappers: python -m benchmarks.ranks

Every process has one thread, and takes the network's default batch at each step. The time is that of a step in the
later half of a training. The second table is for two hosts on a slow link. It needs Horovod, and two idle cores.

The stock contestants have resident data, channels-last, fused Adam and hpcml's settings of glibc and Open MPI. Their
batch norm sees only its own rank's samples, since both synchronised versions need a GPU. That is less work than
hpcml's, and another gradient.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median

import torch

import hpcml
from benchmarks.hosts import Hosts
from hpcml.data.shards.reader import Shards
from hpcml.pipeline.members.fitting import processor
from hpcml.tasks.events import demo as events
from hpcml.tasks.fields import demo as fields
from hpcml.training import devices
from hpcml.training.objective import objective_for

# Synthetic data, a test period, and each network's steps.
CASES = {
    "events": (
        lambda folder: events.write(folder, range(2001, 2004)),
        "2003-05",
        {"lenet": 300, "resnet": 40, "alexnet": 4},
    ),
    "fields": (
        lambda folder: fields.write(folder, range(2001, 2004), (8, 10), (29, 37)),
        "2003-01",
        {"unet": 60, "deepesd": 300},
    ),
}
OURS = {"hpcml": "horovod", "hpcml, torch": "torch"}
CONTESTANTS = ("independent", *OURS, "horovod", "ddp")


def measure(rounds, scale, mpirun, contestants=CONTESTANTS, networks=()):
    """Each contestant's milliseconds a step in each round, by network."""
    times = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        runs = [prepare(task, Path(scratch, task), scale, networks) for task in CASES]
        for number in range(rounds):
            for run in filter(None, runs):
                for contestant in contestants[:: -1 if number % 2 else 1]:
                    for network, seconds in time_steps(contestant, run, mpirun).items():
                        times[network][contestant].append(1000 * seconds)
                        print(f"{network} {contestant}: {1000 * seconds:.1f} ms", file=sys.stderr, flush=True)
    return times


def table(times, link):
    def cell(times):
        return f"{median(times):.1f}" + (f" ({min(times):.1f}-{max(times):.1f})" if len(times) > 1 else "")

    def ratios(row):
        stock = min(median(row["horovod"]), median(row["ddp"]))
        return [median(row["independent"]) / median(row["hpcml"]), *(stock / median(row[ours]) for ours in OURS)]

    def worded(efficiency, *against):
        return [f"{efficiency:.0%}", *(f"{ratio:.2f}x" for ratio in against)]

    header = ["network", *CONTESTANTS, "efficiency", "against stock", "against stock, torch"]
    lines = [header, ["---"] * len(header)]
    lines += [[name, *(cell(row[c]) for c in CONTESTANTS), *worded(*ratios(row))] for name, row in times.items()]
    means = map(geometric_mean, zip(*map(ratios, times.values()), strict=True))
    lines.append(["geometric mean", *[""] * len(CONTESTANTS), *worded(*means)])
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "horovod"))
    where = f"as two hosts with a link of {link}/s" if link else "of one machine"
    title = f"Milliseconds a step on two cores {where}; {processor()}, {versions}.\n"
    return "\n".join([title, *(f"| {' | '.join(line)} |" for line in lines)])


def prepare(task, folder, scale, wanted):
    write, test, networks = CASES[task]
    if not (networks := {name: steps for name, steps in networks.items() if name in (wanted or networks)}):
        return None
    settings = {
        "split": {"train": ["2001", "2002"], "test": [test, test]},
        "train": {"models": list(networks), "validation": "none", "solver": "adam"},
        "models": {name: {"steps": max(4, round(scale * steps))} for name, steps in networks.items()},
    }
    hpcml.run(hpcml.Experiment.load(write(folder), settings), folder / "run", stages=["preprocess"])
    shutil.copy(folder / "run/experiment.toml", folder / "settings.toml")  # each training rewrites the run's own
    return folder / "run"


def time_steps(contestant, run, mpirun):
    """Seconds a step, for each network of the run."""
    if contestant in ("horovod", "ddp"):
        (run / "store").unlink(missing_ok=True)
        launch([*mpirun, sys.executable, "-m", "benchmarks.ranks", "--stock", contestant, run])
        return json.loads((run / "stock.json").read_text())
    models = hpcml.Experiment.load(run.parent / "settings.toml").trained_models
    shutil.rmtree(run / "members", ignore_errors=True)
    train = [sys.executable, "-m", "hpcml", "train", run.parent / "settings.toml", "--out", run]
    if contestant in OURS:
        batches = [f"--set=models.{model.name}.batch={2 * model.settings['batch']}" for model in models]
        launch([*mpirun, *train, "--set=train.members=1", f"--set=train.backend={OURS[contestant]}", *batches])
    else:
        launch([*train, "--set=train.members=2", "--set=train.workers=2"], LOKY_MAX_CPU_COUNT="2")
    seconds = {}
    for model in models:
        records = [json.loads(path.read_text()) for path in run.glob(f"members/{model.name}/*/provenance.json")]
        seconds[model.name] = len(records) / sum(record["attempts"][-1]["steps_a_second"] for record in records)
    return seconds


def launch(line, **variables):
    shared = {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    loopback = {"OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_oob_tcp_if_include": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    interfaces = loopback if line[0] == "mpirun" else {"GLOO_SOCKET_IFNAME": "wire"}
    environment = os.environ | shared | interfaces | variables | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(line, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, line))} failed:\n{result.stdout}{result.stderr}")


class Loss(torch.nn.Module):
    def __init__(self, objective):
        super().__init__()
        self.objective, self.network = objective, objective.network

    def forward(self, x, y):
        return self.objective.training_loss(x, y).sum() / y.numel()


def train_stock(contestant, run):
    """On each rank."""
    rank, device = int(os.environ["OMPI_COMM_WORLD_RANK"]), devices.open_device(None, 1)
    if contestant == "horovod":
        import horovod.torch as hvd

        hvd.init()
    else:
        torch.distributed.init_process_group("gloo", (run / "store").as_uri(), rank=rank, world_size=2)
    experiment, seconds = hpcml.Experiment.load(run.parent / "settings.toml"), {}
    for model in experiment.trained_models:
        shards, settings = Shards(run / "shards" / model.row.resolution), model.settings
        torch.manual_seed(0)
        objective = objective_for(model, shards, 0)
        rows = objective.adapt(shards, shards.rows("train"))
        x = torch.from_numpy(shards.read(rows, model.variables)).permute(0, 2, 3, 1).contiguous()
        y = torch.from_numpy(shards.targets(rows))
        loss = devices.place(Loss(objective), device)
        kind = torch.optim.AdamW if objective.decouples_decay else torch.optim.Adam
        optimiser = kind(loss.parameters(), settings["lr"], weight_decay=settings["weight_decay"], fused=True)
        if contestant == "horovod":
            # It needs contiguous gradients, and so the weights' ordinary layout.
            for parameter in loss.parameters():
                parameter.data = parameter.data.contiguous()
            named = [(f"{model.name}.{name}", parameter) for name, parameter in loss.named_parameters()]
            optimiser = hvd.DistributedOptimizer(optimiser, named)
        else:
            loss = torch.nn.parallel.DistributedDataParallel(loss, gradient_as_bucket_view=True)
        torch.manual_seed(rank)
        steps, times = settings["steps"], []
        for chosen in torch.randint(len(y), (steps, settings["batch"])):
            times.append(time.perf_counter())
            optimiser.zero_grad()
            loss(x[chosen].permute(0, 3, 1, 2), y[chosen]).backward()
            optimiser.step()
        seconds[model.name] = (time.perf_counter() - times[steps // 2]) / (steps - steps // 2)
    if rank == 0:
        (run / "stock.json").write_text(json.dumps(seconds))
    if contestant == "ddp":
        torch.distributed.barrier()
        os._exit(0)  # the default group's threads outlive it, and can abort an ordinary exit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps")
    parser.add_argument("--link", default="1gbit", help="the rate between two hosts, which need root; or none")
    parser.add_argument("--stock", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stock:
        train_stock(arguments.stock[0], Path(arguments.stock[1]))
        return
    print(table(measure(arguments.rounds, arguments.scale, ["mpirun", "-n", "2"]), None))
    if arguments.link != "none":
        with tempfile.TemporaryDirectory() as folder, Hosts(Path(folder), arguments.link) as hosts:
            print(f"\n{table(measure(arguments.rounds, arguments.scale, hosts.mpirun()), arguments.link)}")


if __name__ == "__main__":
    main()
