"""Lookups and scatters. An index out of range is an error when the result is read."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import core
from brainfloat.torch._memory import arange, on_device, zeros
from brainfloat.torch._table import aten, kernel, need

Indices = Sequence[Tensor | None]
_PLACES = (torch.int64, torch.int32)
_MASKS = (torch.bool, torch.uint8)
_FOLDS = {
    "sum": "Sum",
    "add": "Sum",
    "prod": "Product",
    "multiply": "Product",
    "amax": "Max",
    "amin": "Min",
}


@kernel("embedding")
def embedding(table: Tensor, ids: Tensor, *_: object) -> Tensor:
    need(ids.dtype in _PLACES)
    return core.embedding(table, ids)


@kernel("embedding_dense_backward")
def embedding_backward(
    g: Tensor, ids: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    need(not by_frequency)
    if padding >= 0:
        g = g.masked_fill((ids == padding).unsqueeze(-1), 0)
    width = g.shape[-1]
    return index_add(zeros([rows, width], g.dtype), 0, ids.flatten(), g.reshape(ids.numel(), width))


@kernel("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    need(index.dtype in _PLACES and index.dim() <= 1 and (x.dim() > 0 or index.numel() == 1))
    y = core.call(
        "index_select", x.dtype, torch.atleast_1d(x), dim, torch.atleast_1d(on_device(index))
    )
    return y if x.dim() else y.view(())


def _covered(x: Tensor, dim: int | None, index: Tensor) -> Tensor:
    """The part of `x` that `index` reaches on the axes other than `dim`."""
    need(x.dim() == index.dim() and -x.dim() <= (dim or 0) < x.dim())
    for axis, length in enumerate(index.shape):
        if length != x.shape[axis] and (dim is None or axis != dim % x.dim()):
            need(length < x.shape[axis])
            x = x.narrow(axis, 0, length)
    return x


@kernel("gather")
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if index.numel() == 0:
        return zeros(index.shape, x.dtype)
    need(index.dtype in _PLACES)
    places = torch.atleast_1d(index)
    y = core.call("gather", x.dtype, _covered(torch.atleast_1d(x), dim, places), dim, places)
    return y if index.dim() else y.view(())


def _scatter(fold: str, x: Tensor, dim: int, index: Tensor, values: Any) -> Tensor:
    y = core.cast(x, x.dtype)
    if index.numel() == 0:
        return y
    if not isinstance(values, Tensor):
        values = x.new_full((), values).expand(index.shape)
    need(index.dtype in _PLACES and values.dtype == x.dtype)
    index = torch.atleast_1d(index)
    part = _covered(torch.atleast_1d(y), dim, index)
    values = _covered(torch.atleast_1d(values), None, index)
    wide = x.dtype if x.is_floating_point() or fold == "Last" else torch.int64
    core.assign(part, core.call("scatter_with", wide, part, fold, dim, index, values))
    return y


kernel("scatter_add")(functools.partial(_scatter, "Sum"))


@kernel("scatter")
def scatter(
    x: Tensor, dim: int, index: Tensor, values: Any, *, reduce: str | None = None
) -> Tensor:
    need(reduce in (None, "add", "multiply"))
    return _scatter(_FOLDS[reduce] if reduce else "Last", x, dim, index, values)


@kernel("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    need(reduce in _FOLDS or reduce == "mean" and x.is_floating_point())
    if not include_self:
        # Any of a place's values can start an extreme.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, values)
        x = _scatter("Last", x, dim, index, start)
    if reduce != "mean":
        return _scatter(_FOLDS[reduce], x, dim, index, values)
    counts = _scatter("Sum", zeros(x.shape, torch.float32), dim, index, 1) + include_self
    return (_scatter("Sum", x.float(), dim, index, values.float()) / counts.clamp(min=1)).to(
        x.dtype
    )


def _spread(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """A vector of indices along `dim`, in the shape of `values`, which are slices of `x`."""
    x, values = torch.atleast_1d(x, values)
    need(index.dim() <= 1 and x.dim() == values.dim() and -x.dim() <= dim < x.dim())
    shape = list(x.shape)
    shape[dim] = index.numel()
    need(list(values.shape) == shape)
    return (
        on_device(index)
        .reshape([index.numel()] + [1] * (x.dim() - 1 - dim % x.dim()))
        .expand(shape)
    )


@kernel("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, values: Tensor, *, alpha: Any = 1) -> Tensor:
    values = values if alpha == 1 else (values * alpha).to(values.dtype)
    return _scatter("Sum", x, dim, _spread(x, dim, index, values), values)


@kernel("index_copy")
def index_copy(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    return _scatter("Last", x, dim, _spread(x, dim, index, values), values)


@kernel("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, **options: Any
) -> Tensor:
    return scatter_reduce(x, dim, _spread(x, dim, index, values), values, reduce, **options)


@kernel("index_fill")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    row = torch.atleast_1d(x)
    need(index.dim() <= 1 and -row.dim() <= dim < row.dim())
    values = x.new_zeros(()).fill_(value)
    return index_put(row, [None] * (dim % row.dim()) + [index], values).view(x.shape)


def _with_view_replaced(view: Any, x: Tensor, values: Tensor, *where: Any, **named: Any) -> Tensor:
    y = core.cast(x, x.dtype)
    part = view(y, *where, **named)
    need(part.shape == values.shape)
    core.assign(part, values)
    return y


def _view_backward(view: Any, g: Tensor, shape: Sequence[int], *where: Any) -> Tensor:
    return _with_view_replaced(view, zeros(shape, g.dtype), g, *where)


for _view in (aten.slice.Tensor, aten.select.int, aten.diagonal.default):
    _name = _view.overloadpacket.__name__
    kernel(f"{_name}_scatter")(functools.partial(_with_view_replaced, _view))
    kernel(f"{_name}_backward")(functools.partial(_view_backward, _view))


@kernel("nonzero")
def nonzero(x: Tensor) -> Tensor:
    """The shape of its result depends on the values, so it has to wait for the device."""
    mask = core.cast(x, torch.bool).flatten()
    count = int(mask.sum())
    places = mask.sort(descending=True, stable=True).indices[:count]
    coordinates = zeros([count, x.dim()], torch.int64)
    for axis in range(x.dim() if count else 0):
        coordinates[:, axis] = places // math.prod(x.shape[axis + 1 :]) % x.shape[axis]
    return coordinates


class _Lookup:
    """PyTorch's advanced indexing, as one vector of places along one axis of a reshaped tensor."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        by_axis = _without_masks(x, indices)
        axes = list(by_axis)
        others = [axis for axis in range(x.dim()) if axis not in by_axis]
        # The indices' axes stay where they were if they were neighbours, and else go first.
        self.axis = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        self.order = others[: self.axis] + axes + others[self.axis :]
        before = [x.shape[axis] for axis in others[: self.axis]]
        after = [x.shape[axis] for axis in others[self.axis :]]
        total = math.prod(x.shape[axis] for axis in axes)
        places = _flat_places(list(by_axis.values()), [x.shape[axis] for axis in axes])
        self.table = x.permute(self.order).reshape([*before, total, *after])
        self.places = places.flatten()
        self.shape = [*before, *places.shape, *after]
        self.flat_shape = [*before, places.numel(), *after]


def _without_masks(x: Tensor, indices: Indices) -> dict[int, Tensor]:
    """The integer index of each axis that has one."""
    by_axis: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        if index is not None and index.dtype in _MASKS:
            need(index.dim() > 0 and index.shape == x.shape[axis : axis + index.dim()])
            by_axis.update(enumerate(on_device(index.nonzero()).unbind(1), axis))
            axis += index.dim() - 1
        elif index is not None:
            need(index.dtype in _PLACES)
            by_axis[axis] = on_device(index)
        axis += 1
    need(by_axis and axis <= x.dim())
    return by_axis


def _flat_places(indices: list[Tensor], lengths: list[int]) -> Tensor:
    """Row-major places. One that is out of range on any axis is out of range in all."""
    wrapped = [
        core.map("Where", torch.int64, index < 0, index + length, index)
        for index, length in zip(indices, lengths, strict=True)
    ]
    places = wrapped[0]
    for index, length in zip(wrapped[1:], lengths[1:], strict=True):
        is_inside = (index >= 0) & (index < length)
        places = core.map("Where", torch.int64, is_inside, places * length + index, -1)
    return places


@kernel("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, indices: Indices) -> Tensor:
    lookup = _Lookup(x, indices)
    return index_select(lookup.table, lookup.axis, lookup.places).view(lookup.shape)


@kernel("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    need(values.dtype == x.dtype)
    values = on_device(values)
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and not accumulate:
        need(mask.shape == x.shape[: mask.dim()])
        mask = on_device(mask).reshape([*mask.shape] + [1] * (x.dim() - mask.dim()))
        return core.map("Where", x.dtype, mask, values.view(()), x)
    lookup = _Lookup(x, indices)
    values = values.expand(lookup.shape).reshape(lookup.flat_shape)
    y = (index_add if accumulate else index_copy)(lookup.table, lookup.axis, lookup.places, values)
    y = y.reshape([x.shape[axis] for axis in lookup.order])
    return y.permute([lookup.order.index(axis) for axis in range(x.dim())]).contiguous()


@kernel("_index_put_impl_")
def index_put_in_place(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    core.assign(x, index_put(x, indices, values, accumulate))
    return x


@kernel("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    need(mask.dtype == torch.bool)
    x, mask = torch.broadcast_tensors(x, mask)
    return index(x.flatten(), [mask.flatten()])


@kernel("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    need(mask.dtype == torch.bool and values.dtype == x.dtype and values.numel() > 0)
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, index_select(values.flatten(), 0, places).view(x.shape), x)


@kernel("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    rank = max(x.dim(), 1)
    need(
        all(-rank <= dim < rank for dim in dims) and len({dim % rank for dim in dims}) == len(dims)
    )
    y = core.cast(x, x.dtype)
    for dim in dims if x.dim() else []:
        y = index_select(y, dim, core.create("arange", torch.int64, x.shape[dim] - 1, -1, -1))
    return y


@kernel("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).view(x.shape)
    need(len(shifts) == len(dims) and all(-x.dim() <= dim < x.dim() for dim in dims))
    for shift, dim in zip(shifts, dims, strict=True):
        moved = shift % max(x.shape[dim], 1)
        head, tail = x.split([x.shape[dim] - moved, moved], dim)
        x = core.cat([tail, head], dim, x.dtype)
    return x


def _triangle(is_lower: bool, x: Tensor, diagonal: int = 0) -> Tensor:
    need(x.dim() >= 2)
    distance = arange(x.shape[-1]) - arange(x.shape[-2]).unsqueeze(1)
    return core.map(
        "Where", x.dtype, distance <= diagonal if is_lower else distance >= diagonal, x, 0
    )


kernel("tril")(functools.partial(_triangle, True))
kernel("triu")(functools.partial(_triangle, False))


@kernel("searchsorted.Tensor")
def searchsorted(
    edges: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Tensor:
    need(side in (None, "right") or not right)
    need(edges.dim() == 1 or edges.dim() == x.dim() > 0 and edges.shape[:-1] == x.shape[:-1])
    edges = edges if sorter is None else gather(edges, -1, sorter)
    keys = x.flatten() if edges.dim() == 1 else x
    length = edges.shape[-1]
    found = zeros(keys.shape, torch.int64)
    for step in [1 << bit for bit in reversed(range(length.bit_length()))]:
        edge = gather(edges, -1, (found + (step - 1)).clamp(max=length - 1))
        is_before = edge > keys if right or side == "right" else edge >= keys
        found = torch.where(is_before | (found + step > length), found, found + step)
    return found.view(x.shape).to(torch.int32 if out_int32 else torch.int64)


@kernel("repeat_interleave.Tensor")
def repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    """Each place in `counts`, as often as it says. It waits for the device to check them."""
    need(counts.dim() == 1 and counts.dtype in _PLACES and (counts >= 0).all())
    total = int(counts.sum())
    need(output_size in (None, total))
    return searchsorted(counts.cumsum(0), arange(total), right=True).to(counts.dtype)


@kernel("bucketize.Tensor")
def bucketize(x: Tensor, edges: Tensor, **options: Any) -> Tensor:
    need(edges.dim() == 1)
    return searchsorted(edges, x, **options)


@kernel("isin.Tensor_Tensor")
def isin(x: Tensor, wanted: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    wanted = wanted.flatten()
    if wanted.numel() <= 16:
        found = (x.unsqueeze(-1) == wanted).any(-1)
    else:
        need(not wanted.is_floating_point())
        wanted = wanted.sort().values
        places = searchsorted(wanted, x).clamp(max=wanted.numel() - 1)
        found = index(wanted, [places.flatten()]).view(x.shape) == x
    return ~found if invert else found


@kernel("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    need(x.dim() == 1 and x.numel() > 0 and x.dtype in _PLACES and minlength >= 0)
    need(weights is None or weights.dtype == torch.float32)
    terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return index_add(zeros([max(int(x.max()) + 1, minlength)], terms.dtype), 0, x, terms)


@kernel("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Like CUDA's it takes integers, which is how transformers counts each expert's tokens."""
    need(
        bins > 0
        and -math.inf < low < high < math.inf
        and (x.dtype == torch.float32 or x.dtype in _PLACES)
    )
    x = x.flatten()
    is_inside = (x >= low) & (x <= high)
    places = (
        ((x.float() - low) * bins / (high - low)).where(is_inside, 0).long().clamp(max=bins - 1)
    )
    return index_add(zeros([bins], x.dtype), 0, places, is_inside.to(x.dtype))
