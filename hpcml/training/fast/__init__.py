"""Faster replacements for parts of torch. They rely on its internals, which no code outside this package touches.

HPCML_STOCK_TORCH=1 turns all of them off.
"""

import importlib
import os
from collections.abc import Callable, Sequence
from inspect import unwrap
from types import ModuleType

import torch
from torch import Tensor, nn

SWITCH = "HPCML_STOCK_TORCH"


class _Adam(torch.optim.Adam):
    """Adam without the decorators for `torch.compile`, whose import takes over a second."""

    add_param_group = unwrap(torch.optim.Adam.add_param_group)
    zero_grad = unwrap(torch.optim.Adam.zero_grad)
    state_dict = unwrap(torch.optim.Adam.state_dict)
    load_state_dict = unwrap(torch.optim.Adam.load_state_dict)
    step = torch.no_grad()(unwrap(torch.optim.Adam.step))


def adam_class() -> type[torch.optim.Adam]:
    return _Adam if _is_on() else torch.optim.Adam


def loss_scaling(optimiser: torch.optim.Optimizer) -> tuple[Tensor, Tensor] | None:
    """Return the gradients' scale, and 1 if any has overflowed, as a `GradScaler` gives them to a fused Adam."""
    found = getattr(optimiser, "found_inf", None)
    return None if found is None else (optimiser.grad_scale, found.clamp(max=1).reshape(()))  # type: ignore[attr-defined]


def layers_for(device: torch.device, precision: str) -> ModuleType | None:
    """Return the module of faster layers, or None if they are turned off or cannot work on this torch and processor."""
    is_suited = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    probe = nn.Conv2d(1, 1, 1, device="meta")
    has_hooks = hasattr(probe, "_conv_forward") and hasattr(probe, "_reversed_padding_repeated_twice")
    if (device.type, precision) != ("cpu", "fp32") or not (_is_on() and is_suited and has_hooks):
        return None
    try:
        return importlib.import_module(".layers", __name__)  # only here, since it loads a compiler
    except (ImportError, AttributeError, OSError):  # no Numba, or a torch without GNU OpenMP
        return None


def multiplier(like: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the fastest function that multiplies two large matrices on this tensor's device."""
    layers = layers_for(like.device, "fp32") if like.dtype == torch.float32 else None
    return (lambda left, right: layers.dense(left, right.T)) if layers else torch.mm


def in_place(operation: str, targets: Sequence[Tensor], sources: Sequence[Tensor], *arguments: float) -> None:
    """Apply a method such as `copy_` or `lerp_` to each target and its source, in one call where torch has one."""
    if _is_on() and (together := getattr(torch, f"_foreach_{operation}", None)):
        together(list(targets), list(sources), *arguments)
    else:
        for target, source in zip(targets, sources, strict=True):
            getattr(target, operation)(source, *arguments)


def _is_on() -> bool:
    return os.environ.get(SWITCH, "") in ("", "0")
