"""The one device of the process, which is opened when it is first used."""

import functools
import json
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, cast

import torch

from brainfloat import _core, errors
from brainfloat.options import device_defaults, options_json

NAME = "brainfloat"

HAS_DEVICE = hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")
"""Whether Python can register a device. If not, our tensors are a subclass that claims the CPU."""

FLOATS = (torch.bfloat16, torch.float32, torch.float16)
INTEGERS = (torch.int64, torch.bool, torch.int32, torch.int16, torch.int8, torch.uint8)
TYPES = frozenset(FLOATS + INTEGERS)


class _OutOfMemoryError(errors.OutOfMemoryError, torch.cuda.OutOfMemoryError):
    """Programs that shrink their batch when memory runs out catch PyTorch's class."""


errors.CLASSES["out-of-memory"] = _OutOfMemoryError


class _Opener:
    """Stands for the core. Once a method has been asked for, finding it costs nothing."""

    subclass: type | None = None
    """The class of the device's tensors, where they need one."""
    _lock = threading.Lock()
    _opened: _core.Core | None = None

    def __getattr__(self, name: str) -> Any:
        with self._lock:
            if self._opened is None:
                self._opened = self._open()
        method = getattr(self._opened, name)
        setattr(self, name, method)
        return method

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gives that class to a tensor that PyTorch's C++ has made over one of our storages."""
        return torch.Tensor._make_subclass(self.subclass, tensor) if self.subclass else tensor

    def _open(self) -> _core.Core:
        limit = os.environ.get("BRAINFLOAT_MAX_TENSOR_BYTES")
        options = device_defaults() | {"max_tensor_bytes": int(limit) if limit else None}
        make = torch._C._from_dlpack
        # The numbers are DLPack's for an extension's device and for the CPU.
        if HAS_DEVICE:
            opened = _core.Core(torch, options_json(options), make, 12)
        else:
            opened = _core.Core(torch, options_json(options), lambda c: self.adopt(make(c)), 1)
        info = json.loads(opened.info())
        if info["fallback"]:
            warnings.warn(f"brainfloat runs on {info['adapter']}: {info['fallback']}", stacklevel=2)
        return opened


opener = _Opener()
core = cast(_core.Core, opener)


def is_ours(tensor: torch.Tensor) -> bool:
    """Whether the tensor is on the device."""
    if HAS_DEVICE:
        return tensor.device.type == NAME
    # Assigning to `data` can give the subclass real memory, and an empty tensor has no address.
    is_subclass = getattr(tensor, "on_brainfloat", False)
    return is_subclass and (tensor.numel() == 0 or _core.Core.holds(tensor.data_ptr()))


def on_cpu_kernel(op: Any) -> Callable[..., Any]:
    """PyTorch's CPU kernel for an op that only changes how a tensor views its storage."""
    has_own = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")
    keys = torch._C.DispatchKey
    return functools.partial(op._op_dk, keys.CPU if has_own else keys.CompositeExplicitAutograd)
