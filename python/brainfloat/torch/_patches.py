"""Stands in for what PyTorch expects a device to have in C++, and Python cannot register."""

import json
from typing import Any

import torch
from torch import Tensor

from brainfloat import _core
from brainfloat.torch._device import NAME, core


def install(ops: Any) -> None:
    _support_storages()
    _support_printing()
    _support_accelerator()
    # A `DataLoader` pins its batches once there is an accelerator. Our uploads gain nothing by it.
    ops.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")


def _support_storages() -> None:
    """PyTorch has no allocator for a device from Python, so we make the storages that it would."""
    original = torch.UntypedStorage.clone

    def copy_of(storage: Any) -> Any:
        return core.zero_bytes(storage.nbytes()).untyped_storage().copy_(storage.cpu())

    def clone(storage: Any) -> Any:
        return copy_of(storage) if _core.Core.holds(storage.data_ptr()) else original(storage)

    def restore(storage: Any, location: str) -> Any:
        return copy_of(storage) if location.partition(":")[0] == NAME else None

    # `copy.deepcopy` goes through the first, and `torch.load` through the second.
    torch.UntypedStorage.clone = clone
    torch.serialization.register_package(19, lambda storage: None, restore)


def _support_printing() -> None:
    """PyTorch would choose a format with dozens of small ops on the device, in float64."""
    original = torch._tensor_str._tensor_str

    def text_of(tensor: Tensor, indent: int) -> str:
        return original(tensor.cpu() if tensor.device.type == NAME else tensor, indent)

    torch._tensor_str._tensor_str = text_of


def _support_accelerator() -> None:
    """`torch.accelerator` now means this device, and libraries call it whatever they run on."""

    def statistics(device: object) -> dict[str, Any]:
        memory = json.loads(core.status())["memory"]
        return {"allocated_bytes": {"all": {"current": memory["live"], "peak": memory["peak"]}}}

    torch._C._accelerator_isAllocatorInitialized = lambda: True
    torch._C._accelerator_emptyCache = lambda: core.empty_cache()
    torch._C._accelerator_getDeviceStats = statistics
    torch._C._accelerator_synchronizeDevice = lambda device: core.synchronize()
