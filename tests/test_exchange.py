"""The exchange of gradients, with ranks that are threads of this process. test_ranks.py has the real backends."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from hpcml.models.adapters import Classifier
from hpcml.models.resnet import resnet
from hpcml.models.small import lenet
from hpcml.training import devices
from hpcml.training.exchange import Exchange
from hpcml.training.loop import Phase, Trainer, Update
from hpcml.training.messages import Factors, bucket_ends
from hpcml.training.replicas import Replicas


class Thread(Replicas):
    def __init__(self, rank, barrier, board):
        self.rank, self.size, self.barrier, self.board, self.sent = rank, barrier.parties, barrier, board, []

    def gather(self, value):
        self.board[self.rank] = value
        self.barrier.wait(20)
        values = [self.board[rank] for rank in range(self.size)]
        self.barrier.wait(20)
        return values

    def start_sum(self, tensor, name):
        self.sent.append(tensor.numel())
        early = tensor.clone()  # a gradient that is finished only later would be missed
        return lambda: tensor.copy_(sum(self.gather(early)))

    def start_gather(self, table, name):
        self.sent.append(table.numel())
        early = table[self.rank].clone()
        return lambda: table.copy_(torch.stack(self.gather(early)))


def backward(loss, parameters):
    loss.backward(inputs=parameters)


def exchanged(network, x, ranks, overlaps=True, loss=lambda network, x: network(x).square().sum()):
    """Two steps on each rank. Checks them against one process, and returns the first rank's exchange."""
    barrier, board = threading.Barrier(ranks), {}

    def work(rank):
        own = copy.deepcopy(network)
        exchange = Exchange(own, list(own.parameters()), Thread(rank, barrier, board), overlaps)
        for batch in (x + 1, x):
            own.zero_grad()
            exchange.replicas.sent.clear()
            total = exchange.sum_(lambda: loss(own, batch[rank::ranks]), backward)  # noqa: B023
        return exchange, total

    with ThreadPoolExecutor(ranks) as threads:
        results = list(threads.map(work, range(ranks)))
    (expected := loss(network, x)).backward()
    for exchange, total in results:
        torch.testing.assert_close(total, expected)
        for found, truth in zip(exchange.parameters, network.parameters(), strict=True):
            torch.testing.assert_close(found.grad, truth.grad)
            assert found.grad is None or found.grad.stride() == found.stride()
    return results[0][0]


def factored(exchange):
    return [tuple(message.layer.weight.shape) for message in exchange.messages if isinstance(message, Factors)]


@given(st.integers(2, 4), st.integers(4, 40), st.lists(st.integers(1, 300), min_size=2, max_size=4), st.booleans())
def test_the_gradient_is_that_of_the_whole_batch(ranks, batch, widths, overlaps):
    torch.manual_seed(0)
    layers = [layer for pair in zip(widths, widths[1:], strict=False) for layer in (nn.Linear(*pair), nn.ReLU(True))]  # noqa: RUF007
    exchanged(nn.Sequential(*layers).double(), torch.randn(batch, widths[0]).double(), ranks, overlaps)


def test_lenet_sends_a_sixth_of_its_gradient_until_the_batch_is_large():
    torch.manual_seed(0)
    network = devices.place(lenet(3).double(), torch.device("cpu"))
    exchange = exchanged(copy.deepcopy(network), torch.randn(32, 3, 28, 28).double(), 2)
    assert factored(exchange) == [(500, 800)]
    assert sum(exchange.replicas.sent) < sum(p.numel() for p in network.parameters()) / 6
    assert factored(exchanged(network, torch.randn(160, 3, 28, 28).double(), 2)) == []


def test_a_layer_that_is_used_twice_or_is_a_users_is_summed():
    torch.manual_seed(0)
    twice = nn.Linear(100, 100).double()
    assert factored(exchanged(nn.Sequential(twice, twice), torch.randn(4, 100).double(), 2)) == []
    own = Classifier(lambda *_, **__: nn.Sequential(nn.Flatten(), nn.Linear(100, 100), nn.Linear(100, 2)), 1, 10, 10)
    assert factored(exchanged(own.double(), torch.randn(4, 1, 10, 10).double(), 2)) == []


def test_an_unused_weight_gets_no_gradient():
    network = nn.ModuleList([nn.Linear(300, 300), nn.Linear(300, 300), nn.Linear(300, 300)])
    exchange = exchanged(network, torch.randn(4, 300), 2, loss=lambda network, x: network[1](x).sum())
    assert [p.grad is None for p in exchange.parameters] == [True, True, False, False, True, True]


@pytest.mark.parametrize(("overlaps", "early"), [(True, 3), (False, 0)])
def test_messages_leave_before_the_first_layer_has_its_gradient(overlaps, early):
    network, replicas, seen = resnet(3), Thread(0, threading.Barrier(1), {}), []
    network[0].weight.register_hook(lambda _: seen.append(len(replicas.sent)))
    exchange = Exchange(network, list(network.parameters()), replicas, overlaps)
    exchange.sum_(lambda: network(torch.randn(2, 3, 8, 8)).sum(), backward)
    assert (seen, len(replicas.sent)) == ([early], early + 1)


@given(st.lists(st.integers(4, 2**24), min_size=1, max_size=200))
def test_buckets_are_few_and_hold_every_gradient(sizes):
    ends = bucket_ends(sizes)
    assert ends == sorted(set(ends)) and ends[-1] == len(sizes) and len(ends) <= 9


def test_after_its_first_step_a_group_needs_nothing_that_a_graph_cannot_record():
    class Twins(Replicas):
        size, questions = 2, 0

        def gather(self, value):
            self.questions += 1
            return [value] * 2

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert function is not torch.ops.aten._local_scalar_dense.default
            return function(*args, **(kwargs or {}))

    network, replicas = nn.Sequential(*resnet(3), nn.Linear(2, 200), nn.Linear(200, 200)).double(), Twins()
    devices.prepare(network, torch.device("cpu"), "fp32", replicas)
    update = Update(lambda x: network(x).sum(), torch.optim.SGD(network.parameters()), lambda _: 0)
    steps = Trainer(network, [Phase(9, [update], 9)], replicas, "fp32", 0).run(
        lambda _: iter(torch.randn(9, 1, 2, 3, 8, 8).double())
    )
    next(steps)
    with Reads():
        next(steps)
    assert replicas.questions == 1
