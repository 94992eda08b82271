"""A PyTorch device that has bfloat16 on every GPU.

import brainfloat.torch as bt

model = model.to("brainfloat")  # or bt.to(model), which works on every PyTorch from 2.2 on
"""

import copy
import json
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch

from brainfloat.torch import _ops as _ops  # Importing it fills the table of kernels.
from brainfloat.torch._device import HAS_DEVICE, NAME, core
from brainfloat.torch._distributed import all_reduce_gradients
from brainfloat.torch._fallback import counts as _fallback_counts

if HAS_DEVICE:
    from brainfloat.torch import _backend as _mode
else:
    from brainfloat.torch import _subclass as _mode  # type: ignore[no-redef]

__all__ = [
    "all_reduce_gradients",
    "autocast",
    "counters",
    "device_info",
    "empty_cache",
    "fallbacks",
    "max_memory_allocated",
    "memory_allocated",
    "synchronize",
    "to",
]

_mode.install()

_T = TypeVar("_T")


def to(value: _T) -> _T:
    """Moves a module, a tensor, or a list, tuple or dict of them, to the device.

    A module is changed in place, so make its optimiser afterwards. Other values stay as they are.
    """
    moved: Any = value
    if isinstance(value, torch.nn.Module):
        moved = _mode.move_module(value)
    elif isinstance(value, torch.Tensor):
        moved = _mode.move_tensor(value)
    elif isinstance(value, list | tuple):
        items = [to(item) for item in value]
        moved = value._make(items) if hasattr(value, "_make") else type(value)(items)
    elif hasattr(value, "keys") and hasattr(value, "__setitem__"):
        moved = copy.copy(value)
        for key in list(moved.keys()):
            moved[key] = to(moved[key])
    result: _T = moved
    return result


def autocast(
    dtype: torch.dtype = torch.bfloat16, enabled: bool = True
) -> AbstractContextManager[object]:
    """`torch.autocast` for the device's tensors, on every PyTorch."""
    return torch.autocast(NAME if HAS_DEVICE else "cpu", dtype=dtype, enabled=enabled)


def device_info() -> dict[str, str | None]:
    """What the device runs on, and why: `backend`, `adapter`, `dtype` and `fallback`."""
    return json.loads(core.info())


def fallbacks() -> dict[str, int]:
    """The ops that PyTorch's CPU has had to run, and how often."""
    return dict(_fallback_counts)


def counters() -> dict[str, int]:
    """The `dispatches` up to the last time that the host waited, and how many such `readbacks`."""
    return json.loads(core.status())["counts"]


def synchronize() -> None:
    """Waits until all queued work is done, and reports a bad index that no read has."""
    core.synchronize()


def memory_allocated() -> int:
    """The bytes that tensors hold on the device."""
    return json.loads(core.status())["memory"]["live"]


def max_memory_allocated() -> int:
    """The most bytes that the device has ever held, with the idle buffers kept for reuse."""
    return json.loads(core.status())["memory"]["peak"]


def empty_cache() -> None:
    """Frees the idle buffers that the device keeps for reuse."""
    core.empty_cache()
