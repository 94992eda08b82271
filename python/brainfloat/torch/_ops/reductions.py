"""Reductions, running folds and sorting."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, INTEGERS, core
from brainfloat.torch._memory import arange
from brainfloat.torch._table import kernel, need

Dims = int | Sequence[int] | None
F32 = torch.float32


def _axes(x: Tensor, dim: Dims) -> list[int] | None:
    """`None` stands for all axes. So does an empty list, and the axis that a scalar claims."""
    axes = [dim] if isinstance(dim, int) else list(dim or [])
    return None if not axes or x.dim() == 0 and axes in ([0], [-1]) else axes


def _count(x: Tensor, axes: list[int] | None) -> int:
    shape = x.shape
    need(all(-len(shape) <= axis < len(shape) for axis in axes or []))
    return x.numel() if axes is None else math.prod(shape[axis] for axis in axes)


def _as_sum(x: Tensor, dtype: Any) -> Tensor:
    """The input in the type of its sum."""
    return _in_type(x, dtype or _wide(x.dtype))


def _in_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Results that are small integers go through this too, since those wrap only in a cast."""
    return x if x.dtype == dtype else core.cast(x, dtype)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype in INTEGERS else dtype


@kernel("sum")
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = _as_sum(x, dtype)
    if x.dtype in FLOATS:
        return core.sum(x, _axes(x, dim), 1, keepdim, x.dtype)
    return _in_type(core.call("sum", torch.int64, x, _axes(x, dim), keepdim), x.dtype)


@kernel("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    need((dtype or x.dtype) in FLOATS)
    x = _as_sum(x, dtype)
    axes = _axes(x, dim)
    return core.sum(x, axes, 1 / (_count(x, axes) or math.nan), keepdim, x.dtype)


@kernel("prod")
def product(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = _as_sum(x, dtype)
    axes = _axes(x, dim)
    y = _in_type(core.call("product", _wide(x.dtype), x, axes), x.dtype)
    return y.unsqueeze(axes[0]) if keepdim and axes else y


def _extreme(name: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return core.call(name, x.dtype, x, _axes(x, dim), keepdim)


def _place(name: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return core.call(name, torch.int64, x, _axes(x, dim), keepdim)


def _extreme_and_place(
    name: str, x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    values = _extreme(name, x, dim, keepdim)
    arguments = (x, _axes(x, dim), keepdim)
    return values, core.call_later("arg" + name, values.shape, torch.int64, *arguments)


def _truth(name: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    dtype = torch.uint8 if x.dtype == torch.uint8 else torch.bool
    if isinstance(dim, list) and not dim:
        return core.cast(core.cast(x, torch.bool), dtype)
    return core.call(name, dtype, x, _axes(x, dim), keepdim)


for _name in ("max", "min"):
    kernel(f"a{_name}", f"{_name}.default")(functools.partial(_extreme, _name))
    kernel(f"{_name}.dim")(functools.partial(_extreme_and_place, _name))
    kernel(f"arg{_name}")(functools.partial(_place, "arg" + _name))
kernel("any")(functools.partial(_truth, "any"))
kernel("all")(functools.partial(_truth, "all"))


def moments(x: Tensor, dim: Dims, correction: float, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The variance and the mean, in f32."""
    need(x.dtype in FLOATS)
    axes = _axes(x, dim)
    count = _count(x, axes)
    need(count > correction, "there are too few values")
    center = core.sum(x, axes, 1 / count, True, F32)
    distances = core.map("Sub", F32, x, center)
    squares = core.map("Mul", F32, distances, distances)
    variance = core.sum(squares, axes, 1 / (count - correction), keepdim, F32)
    return variance, center.reshape(variance.shape)


def _spread(
    function: str,
    with_mean: bool,
    x: Tensor,
    dim: Dims = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Any:
    variance, center = moments(x, dim, 1 if correction is None else correction, keepdim)
    spread = core.map(function, x.dtype, variance)
    return (spread, core.cast(center, x.dtype)) if with_mean else spread


kernel("var.correction")(functools.partial(_spread, "Copy", False))
kernel("std.correction")(functools.partial(_spread, "Sqrt", False))
kernel("var_mean.correction")(functools.partial(_spread, "Copy", True))
kernel("std_mean.correction")(functools.partial(_spread, "Sqrt", True))


@kernel("linalg_vector_norm")
def vector_norm(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    need(x.dtype in FLOATS and x.numel() > 0)
    sizes = core.cast(x, F32) if order == 2 else core.map("Abs", F32, x)
    if math.isinf(order):
        norm = _extreme("max" if order > 0 else "min", sizes, dim, keepdim)
    elif order == 0:
        norm = total(sizes != 0, dim, keepdim, dtype=F32)
    else:
        norm = total(sizes**order, dim, keepdim) ** (1 / order)
    return core.cast(norm, dtype or x.dtype)


@kernel("norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype")
def norm(x: Tensor, order: float | None = 2, *rest: Any, **options: Any) -> Tensor:
    return vector_norm(x, 2 if order is None else order, *rest, **options)


def _running(function: str, x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    x = _as_sum(x, dtype)
    y = core.call("scan", _wide(x.dtype), torch.atleast_1d(x), function, dim)
    return _in_type(y, x.dtype).view(x.shape)


kernel("cumsum")(functools.partial(_running, "Sum"))
kernel("cumprod")(functools.partial(_running, "Product"))


def _running_extreme(function: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    row = torch.atleast_1d(x)
    values = core.call("scan", x.dtype, row, function, dim)
    places = arange(row.shape[dim]).view([-1] + [1] * (row.dim() - 1 - dim % row.dim()))
    latest = torch.where((values == row) | row.isnan(), places, 0)
    return values.view(x.shape), core.call("scan", torch.int64, latest, "Max", dim).view(x.shape)


kernel("cummax")(functools.partial(_running_extreme, "Max"))
kernel("cummin")(functools.partial(_running_extreme, "Min"))


@kernel("sort.default", "sort.stable")
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> tuple[Tensor, Tensor]:
    values, places = core.call_for_list(
        "sort", [x.dtype, torch.int64], torch.atleast_1d(x), dim, descending
    )
    return values.view(x.shape), places.view(x.shape)


@kernel("topk")
def topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, Tensor]:
    if x.dim() == 0:
        need(k == 1)
        return sort(x, dim)
    if largest:
        values, places = core.call_for_list("topk", [x.dtype, torch.int64], x, k, dim)
        return values, places
    values, places = sort(x, dim)
    need(0 <= k <= x.shape[dim])
    return values.narrow(dim, 0, k).contiguous(), places.narrow(dim, 0, k).contiguous()


@kernel("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, places = sort(x, dim)
    need(1 <= k <= _count(x, _axes(x, dim)))
    if x.dim() == 0:
        return values, places
    values, places = values.narrow(dim, k - 1, 1).clone(), places.narrow(dim, k - 1, 1).clone()
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


@kernel("median.dim")
def median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, places = kthvalue(x, (_count(x, _axes(x, dim)) + 1) // 2, dim, keepdim)
    # The largest value is NaN if any is, and then so is the median.
    peaks, peak_places = _extreme_and_place("max", x, dim, keepdim)
    return torch.where(peaks.isnan(), peaks, values), torch.where(
        peaks.isnan(), peak_places, places
    )


@kernel("median.default")
def median(x: Tensor) -> Tensor:
    return median_along(x.flatten(), 0)[0]
