"""A model, not a measurement, of efficiency on many V100s: python -m benchmarks.scaling_model

Prints the table of docs/scaling.md, which gives the formulas and their assumptions.
"""

import argparse
import math
import pkgutil
from dataclasses import dataclass

from torch import nn

from hpcml.models.table import MODELS

# Measured on one H100 (docs/benchmarks.md): steps, and seconds for five members by hpcml and by the hand-tuned loop.
H100 = {"lenet": (750, 1.5, 11.2), "resnet": (225, 1.3, 10.3), "googlenet": (90, 5.6, 18.3), "alexnet": (300, 16, 16.8)}
MEMBERS_MEASURED = 5
CHANNELS = 3

# Published.
MEMORY_RATIO = 3350 / 900  # GB/s of an H100 and a V100, both SXM
NVLINK, INFINIBAND = 2 * 25e9, 100e9 / 8  # bytes a second each way: two links between V100s; EDR
SECONDS_A_HOP = 5e-6  # between nodes, in NCCL's own tuning model
HOROVOD_CYCLE = 1e-3

# Assumed.
GPUS_A_NODE = 4
SECONDS_THROUGH_THE_HOST = 50e-6  # for batch norm's sums


@dataclass(frozen=True)
class Network:
    batch: int
    card: float  # seconds that a step takes of a full V100
    launches: float  # seconds that the host needs for a step without a graph
    gradient_bytes: int
    batch_norms: int


def describe(name, slower):
    row, (steps, by_hpcml, by_hand) = MODELS["events"][name], H100[name]
    network = pkgutil.resolve_name(row.code)(CHANNELS)
    return Network(
        row.defaults["batch"],
        slower * by_hpcml / (MEMBERS_MEASURED * steps),
        by_hand / (MEMBERS_MEASURED * steps),
        sum(parameter.nbytes for parameter in network.parameters()),
        sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()),
    )


def exchange(network, gpus):
    latency = 2 * math.log2(gpus) * SECONDS_A_HOP
    transfer = 2 * (gpus - 1) / gpus * network.gradient_bytes / (NVLINK if gpus <= GPUS_A_NODE else INFINIBAND)
    return HOROVOD_CYCLE + latency + transfer + 2 * network.batch_norms * (SECONDS_THROUGH_THE_HOST + latency)


def of_members(network, gpus, members):
    # A member alone on a card is no slower than it is among five, or than it is without a graph.
    alone = min(MEMBERS_MEASURED * network.card, network.launches)
    return members * network.card / gpus / max(math.ceil(members / gpus) * network.card, alone)


def of_ranks(network, gpus, share):
    """Each rank has a `share` of the default batch."""
    return share * network.card / (max(share * network.card, network.launches) + exchange(network, gpus))


def table(slower=MEMORY_RATIO, members=200, sizes=(4, 16, 64, 256)):
    rows = [["network", "gradients, MB", "placement", *(f"{gpus} GPUs" for gpus in sizes)], ["---"] * (3 + len(sizes))]
    for name in H100:
        net = describe(name, slower)
        ways = {
            f"{members} members": [f"{of_members(net, n, members):.0%}" for n in sizes],
            "ranks, the same batch": [f"{of_ranks(net, n, 1 / n):.0%}" if n <= net.batch else "-" for n in sizes],
            "ranks, a batch each": [f"{of_ranks(net, n, 1):.0%}" for n in sizes],
        }
        for number, (way, cells) in enumerate(ways.items()):
            rows.append([*(["", ""] if number else [name, f"{net.gradient_bytes / 1e6:.1f}"]), way, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slower", type=float, default=MEMORY_RATIO, help="a V100's time over an H100's")
    parser.add_argument("--members", type=int, default=200)
    print(f"Predicted, not measured.\n\n{table(**vars(parser.parse_args()))}")
