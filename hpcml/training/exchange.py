"""Summing an update's gradients over the ranks, while the backward pass still goes on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from torch import Tensor, nn

from hpcml.models.adapters import built_in
from hpcml.training.messages import Bucket, Factors, bucket_ends, factors_pay
from hpcml.training.replicas import Replicas, Wait


class Exchange:
    """Gives each of the `parameters` the gradient of the ranks' summed losses.

    Messages leave in the reverse order of the layers, each once it is complete. They follow from the shapes alone, so
    that a resumed training rounds as before. Unless it `overlaps`, one message leaves after the backward pass.
    """

    def __init__(self, network: nn.Module, parameters: Sequence[Tensor], replicas: Replicas, overlaps: bool) -> None:
        wanted = set(parameters)
        self.parameters = [parameter for parameter in network.parameters() if parameter in wanted]
        self.replicas, self.overlaps = replicas, overlaps
        self.messages: list[Bucket | Factors] = []
        # A user's network might use a layer's weights without calling it.
        layers = built_in(network) if overlaps else []
        self._dense = [layer for layer in layers if isinstance(layer, nn.Linear) and layer.weight in wanted]
        self._shapes: defaultdict[nn.Linear, list[tuple[int, ...]]] = defaultdict(list)  # of each call's input
        self._factors: dict[nn.Linear, Factors] = {}
        self._buckets: list[Bucket] = []
        self._waits: list[Wait] = []

    def sum_(self, forward: Callable[[], Tensor], backward: Callable[[Tensor, list[Tensor]], None]) -> Tensor:
        """Do both passes, and return the summed loss, which the next call overwrites."""
        with ExitStack() as hooks:
            for layer in self._dense:
                hooks.enter_context(layer.register_forward_hook(self._watch))
            loss = forward()
            if not self.messages:
                self._plan()
            total = self._buckets[-1].loss.copy_(loss.detach())
            for bucket in self._buckets[:-1]:
                for parameter in bucket.parameters[-2:]:  # a layer's weights and bias arrive in either order
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._send_what_is_ready))
            backward(loss, [parameter for bucket in self._buckets for parameter in bucket.parameters])
        waits, self._waits = self._waits, []
        waits += [message.send(self.replicas) for message in self.messages[len(waits) :]]
        for message, wait in zip(self.messages, waits, strict=True):
            wait()
            message.deliver()
        return total[0]

    def _watch(self, layer: nn.Linear, inputs: tuple[Tensor], outputs: Tensor) -> None:
        if not self.messages:
            self._shapes[layer].append(inputs[0].shape)
        outputs.register_hook(partial(self._note, layer, inputs[0].detach()))

    def _note(self, layer: nn.Linear, inputs: Tensor, gradients: Tensor) -> None:
        if layer in self._factors:
            self._factors[layer].note(inputs, gradients)
            self._send_what_is_ready()

    def _send_what_is_ready(self, _: Tensor | None = None) -> None:
        for message in self.messages[len(self._waits) : -1]:
            if not message.is_ready():
                break
            self._waits.append(message.send(self.replicas))

    def _plan(self) -> None:
        """Lay out the messages, once the first forward pass has shown how many rows each dense layer gets."""
        replicas = self.replicas
        once = [layer for layer in self._dense if [len(shape) for shape in self._shapes[layer]] == [2]]
        rows_of_ranks = replicas.gather([self._shapes[layer][0][0] for layer in once]) if once else []
        for layer, *rows in zip(once, *rows_of_ranks, strict=True):
            if factors_pay(layer, replicas.size * max(rows)):
                self._factors[layer] = Factors(layer, max(rows), replicas, f"factors {len(self._factors)}")
        self._dense = list(self._factors)
        by_weight: dict[Tensor, Bucket | Factors] = {layer.weight: each for layer, each in self._factors.items()}
        summed = [parameter for parameter in self.parameters[::-1] if parameter not in by_weight]
        # Between the cores of one machine, those that compute also do the copying, so nothing can be hidden.
        is_early = self.overlaps and not (replicas.is_one_host and summed[0].is_cpu)
        ends = bucket_ends([parameter.nbytes for parameter in summed]) if is_early else [len(summed)]
        for start, end in zip([0, *ends], ends, strict=False):
            self._buckets.append(Bucket(summed[start:end], f"bucket {start}"))
        by_weight |= {bucket.parameters[-1]: bucket for bucket in self._buckets[:-1]}
        self.messages = [*(by_weight[p] for p in self.parameters[::-1] if p in by_weight), self._buckets[-1]]
