"""Ops that make, copy, cast and read tensors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brainfloat._core import Unsupported
from brainfloat.torch._device import FLOATS, HAS_DEVICE, NAME, TYPES, core, is_ours
from brainfloat.torch._memory import download, fitted, resize, store, strides_for, upload, zeros
from brainfloat.torch._table import kernel, need, overloads

Shape = Sequence[int]


def _type_of(
    dtype: torch.dtype | None, layout: object = None, device: Any = None, **_: object
) -> torch.dtype:
    """The type for a factory's options, which must ask for a dense tensor on the only device."""
    if layout not in (None, torch.strided):
        raise NotImplementedError(f"brainfloat has no {layout} tensors; use the CPU")
    if device is not None and device.index:
        raise RuntimeError(f"there is one brainfloat device, and so no {device}")
    return dtype or torch.get_default_dtype()


def _stays(device: Any) -> bool:
    return device is None or device.type == (NAME if HAS_DEVICE else "cpu")


@kernel("empty.memory_format", "zeros.default", "_efficientzerotensor")
def empty(size: Shape, *, dtype: Any = None, memory_format: Any = None, **options: Any) -> Tensor:
    return zeros(size, _type_of(dtype, **options), strides_for(size, memory_format))


@kernel("empty_strided")
def empty_strided(size: Shape, stride: Shape, *, dtype: Any = None, **options: Any) -> Tensor:
    return zeros(size, _type_of(dtype, **options), stride)


@kernel("empty_like", "zeros_like")
def empty_like(
    x: Tensor, *, dtype: Any = None, device: Any = None, memory_format: Any = None, **options: Any
) -> Tensor:
    strides = strides_for(x.shape, memory_format)
    if memory_format in (None, torch.preserve_format) and not x.is_contiguous():
        twin = torch.empty_strided(x.shape, x.stride(), device="meta")
        strides = torch.empty_like(twin).stride()
    if not _stays(device):
        return torch.empty_strided(x.shape, strides, dtype=dtype or x.dtype, device=device).zero_()
    return zeros(x.shape, _type_of(dtype or x.dtype, device=device, **options), strides)


@kernel("full_like")
def full_like(x: Tensor, value: Any, **options: Any) -> Tensor:
    return empty_like(x, **options).fill_(value)


@kernel("ones_like")
def ones_like(x: Tensor, **options: Any) -> Tensor:
    return full_like(x, 1, **options)


@kernel("new_empty_strided")
def new_empty_strided(
    x: Tensor, size: Shape, stride: Shape, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    if not _stays(device):
        return torch.empty_strided(size, stride, dtype=dtype or x.dtype, device=device).zero_()
    return empty_strided(size, stride, dtype=dtype or x.dtype, device=device, **options)


@kernel("new_empty", "new_zeros")
def new_empty(x: Tensor, size: Shape, **options: Any) -> Tensor:
    return new_empty_strided(x, size, strides_for(size), **options)


@kernel("new_full")
def new_full(x: Tensor, size: Shape, value: Any, **options: Any) -> Tensor:
    return new_empty(x, size, **options).fill_(value)


@kernel("new_ones")
def new_ones(x: Tensor, size: Shape, **options: Any) -> Tensor:
    return new_full(x, size, 1, **options)


@kernel("arange.start_out")
def arange(start: Any, end: Any, step: Any = 1, *, out: Tensor) -> Tensor:
    is_whole = all(isinstance(number, int) for number in (start, end, step))
    if is_whole and step != 0 and out.dtype in (torch.int64, torch.int32, torch.float32):
        values = core.create("arange", torch.int64, start, end, step)
    else:
        # The CPU steps in double precision.
        values = upload(torch.arange(start, end, step, dtype=out.dtype, device="cpu"))
    if out.numel() != values.numel():
        resize(out, values.shape)
    return copy_(out, values.view(out.shape))


def _from_host(op: Any, *args: Any, out: Tensor) -> Tensor:
    """For constants, which the CPU works out in double precision."""
    values = op(*args, out=torch.empty(0, dtype=out.dtype, device="cpu"))
    store(fitted(out, values.shape), values)
    return out


for _name in ("eye.out", "eye.m_out", "linspace.out", "logspace.out"):
    kernel(_name)(functools.partial(_from_host, *overloads(_name)))


@kernel("fill_.Scalar", "fill_.Tensor")
def fill_(x: Tensor, value: Any) -> Tensor:
    # Unlike other writes, this one is allowed on an expanded view.
    target = x
    if 0 in x.stride():
        shape = [
            min(length, 1) if stride == 0 else length
            for length, stride in zip(x.shape, x.stride(), strict=True)
        ]
        target = x.as_strided(shape, x.stride())
    if isinstance(value, Tensor):
        need(value.dim() == 0)
        copy_(target, value)
    elif x.dtype in FLOATS and not isinstance(value, complex) and not _overflows(value, x.dtype):
        core.assign(target, value)
    else:
        number = torch.full((), value, dtype=x.dtype, device="cpu")
        if x.dtype in TYPES and abs(number.item()) < 2**31:
            core.assign(target, number.item())
        else:
            store(target, number)
    return x


def _overflows(value: float, dtype: torch.dtype) -> bool:
    return math.isfinite(value) and abs(value) > torch.finfo(dtype).max


@kernel("zero_")
def zero_(x: Tensor) -> Tensor:
    return fill_(x, 0)


def _castable(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Turns −∞ into the least integer, as CUDA does. T5 casts log(0), and then masks it."""
    if dtype not in (torch.int64, torch.int32) or x.dtype not in FLOATS:
        return x
    return core.map("Where", torch.float32, x == -math.inf, -(2.0**31), x)


@kernel("copy_.default")
def copy_(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return fill_(target, source)
    if not is_ours(target):
        return target.copy_(download(source))
    if not is_ours(source):
        store(target, source.cpu())
    elif target.dtype == source.dtype and target.dtype not in TYPES:
        store(target, download(source))
    else:
        need(target.is_neg() == source.is_neg())
        core.assign(target, _castable(source, target.dtype))
    return target


@kernel("_to_copy", "clone")
def to_copy(
    x: Tensor,
    *,
    dtype: Any = None,
    device: Any = None,
    memory_format: Any = None,
    non_blocking: bool = False,
    **options: Any,
) -> Tensor:
    if not is_ours(x):
        values = x.to("cpu", dtype or x.dtype)
        if values.is_contiguous() and memory_format in (None, torch.preserve_format):
            _type_of(dtype, device=device, **options)
            return upload(values)
    elif device is None and memory_format in (None, torch.preserve_format) and not x.is_neg():
        try:
            return core.cast(_castable(x, dtype), dtype or x.dtype)
        except Unsupported:
            pass
    copy = empty_like(x, dtype=dtype, device=device, memory_format=memory_format, **options)
    return copy.copy_(x)


@kernel("resize_.default")
def resize_(x: Tensor, size: Shape, *, memory_format: Any = None) -> Tensor:
    if list(x.shape) == list(size) and memory_format is None:
        return x
    return resize(x, size, strides_for(size, memory_format))


@kernel("set_.default")
def set_(x: Tensor) -> Tensor:
    return x.set_(zeros([0], x.dtype))


@kernel("_local_scalar_dense")
def item(x: Tensor) -> Any:
    return download(x).item()


@kernel("equal")
def equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@kernel("_assert_async")
def assert_async(condition: Tensor, message: str = "an assertion has failed") -> None:
    if not condition:
        raise RuntimeError(message)


@kernel("cat")
def cat(tensors: list[Tensor], dim: int = 0) -> Tensor:
    dtype = tensors[0].dtype
    for tensor in tensors:
        dtype = dtype if tensor.dtype == dtype else torch.promote_types(dtype, tensor.dtype)
    # An empty vector joins tensors of any shape.
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors
    return core.cat(parts, dim, dtype)


@kernel("constant_pad_nd")
def constant_pad(x: Tensor, pad: Shape, value: Any = 0) -> Tensor:
    need(len(pad) % 2 == 0 and len(pad) <= 2 * x.dim())
    shape = list(x.shape)
    inside = [slice(None)] * x.dim()
    for axis, before, after in zip(reversed(range(x.dim())), pad[::2], pad[1::2], strict=False):
        kept = shape[axis] + min(before, 0) + min(after, 0)
        need(kept >= 0)
        x = x.narrow(axis, max(-before, 0), kept)
        shape[axis] += before + after
        inside[axis] = slice(max(before, 0), max(before, 0) + kept)
    padded = fill_(zeros(shape, x.dtype), value)
    copy_(padded[tuple(inside)], x)
    return padded
