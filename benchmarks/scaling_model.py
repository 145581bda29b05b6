"""A model, not a measurement, of efficiency on many V100s: python -m benchmarks.scaling_model

Prints the table of docs/scaling.md, which gives the formulas and their assumptions.
"""

import argparse
import math
import pkgutil
from dataclasses import dataclass

from torch import nn

from hpcml.models.table import MODELS
from hpcml.training.messages import factors_pay

# Measured on one H100 (docs/benchmarks.md): steps, and seconds for five members by hpcml and by the hand-tuned loop.
H100 = {"lenet": (750, 1.5, 11.2), "resnet": (225, 1.3, 10.3), "googlenet": (90, 5.6, 18.3), "alexnet": (300, 16, 16.8)}
MEMBERS_MEASURED = 5
CHANNELS = 3

# Published.
MEMORY_RATIO = 3350 / 900  # GB/s of an H100 and a V100, both SXM
NVLINK, INFINIBAND = 2 * 25e9, 100e9 / 8  # bytes a second each way: two links between V100s; EDR
ETHERNET = 1e9 / 8
V100_FLOPS = 14e12  # in single precision
SECONDS_A_HOP = 5e-6  # between nodes, in NCCL's own tuning model
HOROVOD_CYCLE = 1e-3

# Assumed.
GPUS_A_NODE = 4
SECONDS_THROUGH_THE_HOST = 50e-6  # for batch norm's sums
HIDING_SHARE = 0.5  # of a step: the part of the backward pass during which messages travel


@dataclass(frozen=True)
class Network:
    batch: int
    card: float  # seconds that a step takes of a full V100
    launches: float  # seconds that the host needs for a step without a graph
    gradient_bytes: int
    batch_norms: int
    dense: list[nn.Linear]

    @property
    def alone(self):
        """In a graph, a member alone on a card is no slower than it is among five, or than it is without a graph."""
        return min(MEMBERS_MEASURED * self.card, self.launches)


def describe(name, slower):
    row, (steps, by_hpcml, by_hand) = MODELS["events"][name], H100[name]
    network = pkgutil.resolve_name(row.code)(CHANNELS)
    return Network(
        row.defaults["batch"],
        slower * by_hpcml / (MEMBERS_MEASURED * steps),
        by_hand / (MEMBERS_MEASURED * steps),
        sum(parameter.nbytes for parameter in network.parameters()),
        sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()),
        [layer for layer in network.modules() if isinstance(layer, nn.Linear)],
    )


def latency(gpus):
    return 2 * math.log2(gpus) * SECONDS_A_HOP


def speed(gpus, between_nodes):
    return NVLINK if gpus <= GPUS_A_NODE else between_nodes


def plain_step(network, gpus, share, link):
    transfer = 2 * (gpus - 1) / gpus * network.gradient_bytes / speed(gpus, link)
    norms = 2 * network.batch_norms * (SECONDS_THROUGH_THE_HOST + latency(gpus))
    return max(share * network.card, network.launches) + HOROVOD_CYCLE + latency(gpus) + transfer + norms


def overlapped_step(network, gpus, share, link):
    """In a graph, through NCCL."""
    rows = gpus * math.ceil(share * network.batch)
    factored = [layer.weight for layer in network.dense if factors_pay(layer, rows)]
    summed = network.gradient_bytes - sum(weight.nbytes for weight in factored)
    sent = (gpus - 1) / gpus * (2 * summed + sum(4 * rows * sum(weight.shape) for weight in factored))
    products = sum(2 * rows * weight.numel() for weight in factored) / V100_FLOPS
    compute = max(share * network.card, network.alone)
    waiting = max(0, sent / speed(gpus, link) - HIDING_SHARE * compute)
    return compute + products + waiting + (1 + 2 * network.batch_norms) * latency(gpus)


def of_members(network, gpus, members):
    return members * network.card / gpus / max(math.ceil(members / gpus) * network.card, network.alone)


def of_ranks(network, gpus, share, link):
    """Each rank has a `share` of the default batch."""
    if share * network.batch < 1:
        return "-"
    steps = (step(network, gpus, share, link) for step in (plain_step, overlapped_step))
    return " / ".join(f"{share * network.card / seconds:.0%}" for seconds in steps)


def table(slower=MEMORY_RATIO, members=200, sizes=(4, 16, 64, 256)):
    rows = [["network", "gradients, MB", "placement", *(f"{gpus} GPUs" for gpus in sizes)], ["---"] * (3 + len(sizes))]
    for name in H100:
        net = describe(name, slower)
        ways = {
            f"{members} members": [f"{of_members(net, n, members):.0%}" for n in sizes],
            "ranks, the same batch": [of_ranks(net, n, 1 / n, INFINIBAND) for n in sizes],
            "ranks, a batch each": [of_ranks(net, n, 1, INFINIBAND) for n in sizes],
            "a batch each, 1 Gbit/s": [of_ranks(net, n, 1, ETHERNET) for n in sizes],
        }
        for number, (way, cells) in enumerate(ways.items()):
            rows.append([*(["", ""] if number else [name, f"{net.gradient_bytes / 1e6:.1f}"]), way, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slower", type=float, default=MEMORY_RATIO, help="a V100's time over an H100's")
    parser.add_argument("--members", type=int, default=200)
    print(f"Predicted, not measured.\n\n{table(**vars(parser.parse_args()))}")
