"""Makes tensors on the device, and moves values between it and the CPU.

A type that the device lacks is kept as plain bytes on the host, so its tensors have views and
aliases like any other.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from brainfloat._core import Unsupported
from brainfloat.torch._device import TYPES, core, is_ours, on_cpu_kernel, opener

aten = torch.ops.aten
_view_as_type = on_cpu_kernel(aten.view.dtype)
_as_strided = on_cpu_kernel(aten.as_strided.default)
_set = on_cpu_kernel(aten.set_.source_Storage_storage_offset)


def strides_for(
    shape: Sequence[int], memory_format: torch.memory_format | None = None
) -> list[int]:
    order = list(range(len(shape)))
    if memory_format in (torch.channels_last, torch.channels_last_3d):
        if len(shape) != (4 if memory_format == torch.channels_last else 5):
            raise RuntimeError(f"{memory_format} does not fit a tensor of {len(shape)} axes")
        order = [0, *order[2:], 1]
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many values lie from a view's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def zeros(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Tensor:
    if any(length < 0 for length in shape):
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    strides = strides_for(shape) if strides is None else strides
    if dtype in TYPES:
        return core.zeros(shape, strides, dtype)
    values = _view_as_type(core.zero_bytes(extent(shape, strides) * dtype.itemsize), dtype)
    return opener.adopt(_as_strided(values, shape, strides, 0))


def arange(length: int) -> Tensor:
    return core.create("arange", torch.int64, 0, length, 1)


def upload(tensor: Tensor) -> Tensor:
    """A copy of a CPU tensor."""
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise NotImplementedError("brainfloat has no sparse or quantised tensors; use the CPU")
    if tensor._is_zerotensor():
        return zeros(tensor.shape, tensor.dtype)
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    try:
        return core.upload(tensor)
    except Unsupported:
        copy = zeros(tensor.shape, tensor.dtype)
    if tensor.numel() > 0:
        core.write_bytes(copy, tensor)
    return copy


def download(tensor: Tensor) -> Tensor:
    """A copy on the CPU."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    try:
        core.download(tensor, copy)
    except Unsupported:
        if tensor.numel() > 0:
            copy.copy_(_surroundings(tensor).as_strided(tensor.shape, tensor.stride()))
    return _with_flags_of(tensor, copy)


def store(target: Tensor, source: Tensor) -> None:
    """Overwrites a tensor on the device with one on the CPU, which is broadcast and cast."""
    source = _with_flags_of(target, source.to(target.dtype))
    if target.dtype in TYPES:
        try:
            return core.assign(target, upload(source))
        except Unsupported:
            pass
    around = _surroundings(target)
    around.as_strided(target.shape, target.stride()).copy_(source)
    if target.numel() > 0:
        core.write_bytes(target, around)
    return None


def resize(tensor: Tensor, shape: Sequence[int], strides: Sequence[int] | None = None) -> Tensor:
    """Gives a tensor another shape in place, and a larger storage if it needs one."""
    strides = strides_for(shape) if strides is None else strides
    storage = tensor.untyped_storage()
    had = storage.nbytes() // tensor.element_size()
    needs = tensor.storage_offset() + extent(shape, strides)
    if needs > had and 0 not in shape:
        grown = zeros([needs], tensor.dtype)
        if had > 0:
            grown[:had] = opener.adopt(_as_strided(tensor, [had], [1], 0))
        storage = grown.untyped_storage()
    _set(tensor, storage, tensor.storage_offset(), shape, strides)
    return tensor


def fitted(target: Tensor, shape: Sequence[int]) -> Tensor:
    """An `out=` tensor, resized unless it has its result's shape already."""
    return target if target.shape == shape else resize(target, shape)


def on_device(tensor: Tensor) -> Tensor:
    """For the arguments that PyTorch lets stay on the CPU, such as indices."""
    return tensor if is_ours(tensor) else upload(tensor)


def _surroundings(tensor: Tensor) -> Tensor:
    """A CPU vector of all that lies from the tensor's first value to its last."""
    around = torch.empty(extent(tensor.shape, tensor.stride()), dtype=tensor.dtype, device="cpu")
    if around.numel() > 0:
        core.read_bytes(tensor, around)
    return around


def _with_flags_of(view: Tensor, values: Tensor) -> Tensor:
    """Applies the conjugation and the negation that a view may have put off."""
    if view.is_conj():
        values = values.conj_physical()
    return -values if view.is_neg() else values
