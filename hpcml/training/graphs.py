"""Replaying a step as one CUDA graph. Launching a small network's kernels one by one takes longer than they run."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 2  # they make the optimiser's state and load the kernels, which a capture must not


class Replayed:
    """Runs `step` as a CUDA graph, with the same results. The tensors that it is given must keep their shapes."""

    def __init__(self, step: Callable[..., None]) -> None:
        self.step, self.calls = step, 0
        self.inputs: list[Tensor] = []
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *batch: Tensor) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            return self.step(*batch)
        if not self.inputs:
            self.inputs = [torch.empty_like(tensor) for tensor in batch]
            torch.cuda.empty_cache()  # earlier graphs' memory cannot be reclaimed during a capture
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.step(*self.inputs)
            finally:
                self.graph.capture_end()
        for place, tensor in zip(self.inputs, batch, strict=True):
            place.copy_(tensor)
        self.graph.replay()
