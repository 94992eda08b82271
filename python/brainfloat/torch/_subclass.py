"""The device on a PyTorch that cannot register one: a tensor subclass that claims the CPU.

Libraries then make plain CPU tensors beside ours, and those are uploaded where the two meet.
"""

import copy
import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from brainfloat.torch._device import NAME, is_ours, opener
from brainfloat.torch._fallback import run_on_cpu, written
from brainfloat.torch._memory import download, store, upload
from brainfloat.torch._table import Function, has_kernel, is_composite, runner

aten = torch.ops.aten
_ops = torch.library.Library("aten", "IMPL")
# These give views without their schemas saying so.
_HIDDEN_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


class BrainfloatTensor(Tensor):
    """A tensor on the device. Its methods are PyTorch's, but for those that read its memory."""

    on_brainfloat = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _handler(op)(*args, **kwargs or {})

    def cpu(self, *args: Any, **kwargs: Any) -> Tensor:
        return _Download.apply(self).cpu(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """Only the string `"cpu"` leaves the device, since `x.device` is the CPU's too."""
        device = args[0] if args else kwargs.get("device")
        if not isinstance(device, str) or device not in ("cpu", NAME):
            return super().to(*args, **kwargs)
        kwargs.pop("device", None)
        return Tensor.to(self.cpu() if device == "cpu" else self, "cpu", *args[1:], **kwargs)

    def numpy(self, *, force: bool = False) -> Any:
        return self.cpu().numpy(force=force)

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __repr__(self) -> str:
        text = repr(self.detach().cpu())
        return f"{text[:-1]}, device={NAME!r}{', requires_grad=True' * self.requires_grad})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else super().__format__(spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a CPU tensor."""
        plain = self.detach().cpu().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        return plain.__reduce_ex__(protocol)


class _Upload(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return upload(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient.cpu()


class _Download(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return download(tensor) if is_ours(tensor) else _plain(tensor).clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return move_tensor(gradient)


def install() -> None:
    opener.subclass = BrainfloatTensor
    _ops.impl("_has_compatible_shallow_copy_type", _can_swap_data, "AutogradCPU")


def move_tensor(tensor: Tensor) -> Tensor:
    return tensor if is_ours(tensor) else _Upload.apply(tensor.cpu())


def move_module(module: torch.nn.Module) -> torch.nn.Module:
    @functools.cache
    def moved(tensor: Tensor) -> Tensor:
        """Tensors hash by identity, so tied weights stay tied."""
        if is_ours(tensor):
            return tensor
        twin = upload(tensor.detach().cpu())
        if isinstance(tensor, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, tensor.requires_grad)
            twin.grad = None if tensor.grad is None else move_tensor(tensor.grad)
        return twin

    for part in module.modules():
        for table in (part._parameters, part._buffers):
            table.update({name: moved(each) for name, each in table.items() if each is not None})
    return module


def _can_swap_data(tensor: Tensor, other: Tensor) -> bool:
    """A plain tensor that took our storage as its `data` would read an address that is not real."""
    if is_ours(other):
        return isinstance(tensor, BrainfloatTensor)
    return aten._has_compatible_shallow_copy_type.default.decompose(tensor, other)


def _plain(tensor: Tensor) -> Tensor:
    """A plain view of a tensor that has real memory, whatever its class."""
    if not isinstance(tensor, BrainfloatTensor):
        return tensor
    with torch._C._DisableTorchDispatch():
        return aten.alias.default(tensor)


@functools.cache
def _handler(op: Any) -> Function:
    if op is aten._has_compatible_shallow_copy_type.default:
        return _can_swap_data
    if not has_kernel(op) and is_composite(op):
        return op.decompose
    is_view = op.is_view or op.overloadpacket in _HIDDEN_VIEWS or torch.Tag.inplace_view in op.tags
    return functools.partial(_view if is_view and not has_kernel(op) else _compute, op)


def _view(op: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    takes_ours = op is aten.set_.source_Tensor and is_ours(args[0])
    if takes_ours and not isinstance(tensor, BrainfloatTensor):
        raise RuntimeError("a CPU tensor cannot share the storage of one on brainfloat")
    with torch._C._DisableTorchDispatch():
        result = op(tensor, *args, **kwargs)
    return tensor if op._schema.is_mutable else tree_map(opener.adopt, result)


def _compute(op: Any, *args: Any, **kwargs: Any) -> Any:
    if op._schema.is_mutable and not all(map(is_ours, written(op, args, kwargs))):
        # The result belongs on the CPU, so this is no fallback.
        with torch._C._DisableTorchDispatch():
            return run_on_cpu(op, args, kwargs)
    if op is aten.copy_.default and not is_ours(args[1]):
        store(args[0], _plain(args[1]))
        return args[0]
    return runner(op)(*map(_lift, args), **{name: _lift(value) for name, value in kwargs.items()})


def _lift(value: Any) -> Any:
    if isinstance(value, list):
        return [_lift(item) for item in value]
    if not isinstance(value, Tensor) or is_ours(value):
        return value
    # A scalar of a type that the device lacks acts as a number.
    is_number = value.dim() == 0 and value.dtype == torch.float64
    return value.item() if is_number else upload(_plain(value))
