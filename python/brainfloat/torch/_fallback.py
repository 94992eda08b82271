"""Runs on PyTorch's CPU what the device cannot."""

import os
import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from brainfloat.torch._device import NAME, is_ours
from brainfloat.torch._memory import download, fitted, store, upload

counts: Counter[str] = Counter()

# Batch norms update these without their schemas saying so.
_STATISTICS = ("running_mean", "running_var")


def fall_back(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
    """Runs `op` on the CPU, and counts it. If the call is wrong, PyTorch's own error is raised."""
    name = f"{op.namespace}.{op.overloadpacket.__name__.strip('_')}"
    if os.environ.get("BRAINFLOAT_FALLBACK") == "0":
        raise NotImplementedError(
            f"brainfloat cannot run {name} ({reason}), and BRAINFLOAT_FALLBACK=0 forbids the CPU"
        )
    result = run_on_cpu(op, args, kwargs)
    counts[name] += 1
    if counts[name] == 1:
        message = f"brainfloat runs {name} on PyTorch's CPU ({reason}); see bt.fallbacks()"
        warnings.warn(message, stacklevel=3)
    return result


def run_on_cpu(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Copies the arguments to the CPU, and the results and what was written back."""
    copies: dict[int, Tensor] = {}

    def lower(value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == NAME:
            return torch.device("cpu")
        if not isinstance(value, Tensor) or not is_ours(value):
            return value
        if id(value) not in copies:
            copies[id(value)] = download(value)
        return copies[id(value)]

    with torch.autocast("cpu", enabled=False):
        result = op(*tree_map(lower, args), **tree_map(lower, kwargs))

    originals: dict[int, Tensor] = {}
    for tensor in written(op, args, kwargs):
        copy = lower(tensor)
        originals[id(copy)] = tensor
        if copy is not tensor:
            store(fitted(tensor, copy.shape), copy)

    def lift(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return originals[id(value)] if id(value) in originals else upload(value)

    return tree_map(lift, result)


def written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that a call writes to."""
    tensors = []
    for place, argument in enumerate(op._schema.arguments):
        is_declared = argument.alias_info is not None and argument.alias_info.is_write
        if is_declared or argument.name in _STATISTICS:
            value = args[place] if place < len(args) else kwargs.get(argument.name)
            tensors += [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
    return tensors
