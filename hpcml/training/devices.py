"""Setting up a process and a network for the device at hand."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from hpcml.errors import InputError
from hpcml.memory import keep_freed_memory
from hpcml.models.adapters import built_in
from hpcml.training import batch_norm, fast, gpu_sharing
from hpcml.training.replicas import Replicas

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def open_device(gpu: int | None, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    if gpu is None:
        torch.set_flush_denormal(True)  # weight decay makes denormal numbers, which are slow to compute with
        keep_freed_memory()
        return torch.device("cpu")
    torch.cuda.set_device(gpu)
    if torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())  # a CUDA graph cannot be captured on the default stream
    # Kernels chosen by timing would differ between a run and its resumption.
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda", gpu)


def check_kernels(capability: tuple[int, int], architectures: list[str]) -> None:
    """Refuse a torch without kernels for this GPU. sm_80 code runs on later 8.x cards, compute_80 on all later ones."""
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures)):
        built_for = divmod(int(number), 10)
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return
    raise InputError(
        f"torch {torch.__version__} has no kernels for this GPU (compute capability {capability[0]}.{capability[1]}). "
        "For a V100, install torch 2.10, or a cu126 build up to 2.14."
    )


def precision_for(setting: str, capability: tuple[int, int] | None) -> str:
    """Choose the precision for a GPU of this compute `capability`, or for a CPU (None). bf16 needs 8.0 or more."""
    if setting == "bf16" and capability and capability < (8, 0):
        raise InputError('this GPU has no bf16; set train.precision to "auto" or "fp16".')
    if setting != "auto":
        return setting
    return "fp32" if capability is None else "bf16" if capability >= (8, 0) else "fp16"


def capability(device: torch.device) -> tuple[int, int] | None:
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else None


def in_full_precision() -> AbstractContextManager[Any]:
    """Turn off TF32, in which GPUs since the A100 round a convolution's inputs to ten bits."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def chunk_size(batch: int, device: torch.device) -> int:
    """Return how many samples to predict at once. A GPU needs little longer for eight batches than for one."""
    return batch * (8 if device.type == "cuda" else 1)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch within the block, and then restore the caller's random state."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def use_generator(generator: torch.Generator, seed: int) -> None:
    """Like `torch.manual_seed` for one device, and quick enough to call at every step."""
    if generator.device.type == "cuda":
        # Graphs that share a generator's state would overwrite each other's seed while they wait on the card.
        torch.cuda.default_generators[generator.device.index].graphsafe_set_state(generator.manual_seed(seed))
    else:
        torch.default_generator.manual_seed(seed)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        with gpu_sharing.letting_others_run():
            torch.cuda.current_stream().synchronize()


def prepare(network: nn.Module, device: torch.device, precision: str, replicas: Replicas) -> nn.Module:
    """Make the network fast on `device` and equal on all ranks. Its results and state dict stay the same."""
    _freeze_idle_biases(network)
    if layers := fast.layers_for(device, precision):
        layers.substitute(network)
    if replicas.size > 1:
        batch_norm.synchronise(network, replicas)
        # The same seed can round differently on another node's processor, so all ranks take the leader's weights.
        weights = nn.utils.parameters_to_vector(network.parameters()).detach() * replicas.is_leader
        replicas.sum_(weights)
        for parameter, values in zip(
            network.parameters(), weights.split([p.numel() for p in network.parameters()]), strict=True
        ):
            parameter.data.copy_(values.view_as(parameter))
    return place(network, device)


def prepare_to_predict(network: nn.Module, device: torch.device) -> None:
    """Fold each batch norm into the convolution before it. The state dict then differs from the stored one."""
    for parent, number in _normalised_convolutions(network.eval()):
        parent[number], parent[number + 1] = fuse_conv_bn_eval(parent[number], parent[number + 1]), nn.Identity()
    prepare(network, device, "fp32", Replicas())


def place(network: nn.Module, device: torch.device) -> nn.Module:
    for parameter in (p for module in built_in(network.to(device)) for p in module.parameters(recurse=False)):
        if layout := _CHANNELS_LAST.get(parameter.ndim):
            parameter.data = parameter.data.to(memory_format=layout)
    return network


def _freeze_idle_biases(network: nn.Module) -> None:
    """Freeze each bias before a batch norm. Its gradient is only rounding noise, which Adam would amplify."""
    for parent, number in _normalised_convolutions(network):
        if parent[number].bias is not None:
            parent[number].bias.requires_grad_(False)


def _normalised_convolutions(network: nn.Module) -> list[tuple[Any, int]]:
    """List each built-in convolution that a batch norm follows, as its `Sequential` and its index there."""
    return [
        (parent, number)
        for parent in built_in(network)
        if isinstance(parent, nn.Sequential)
        for number, (layer, following) in enumerate(pairwise(parent))
        if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d)
    ]
