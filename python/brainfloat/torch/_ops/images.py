"""Convolution, pooling and resizing."""

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, core
from brainfloat.torch._memory import arange, zeros
from brainfloat.torch._table import aten, kernel, need, run_decomposed

Sizes = Sequence[int]
F32 = torch.float32


def _each(values: Sizes, rank: int) -> list[int]:
    """One value may stand for all axes."""
    need(len(values) in (1, rank))
    return list(values) * (rank // len(values))


class _Convolution:
    """A convolution's settings. A signal is taken as an image that is one pixel high."""

    def __init__(
        self, x: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
    ) -> None:
        self.rank = x.dim() - 2
        need(self.rank in (1, 2), "it has no kernel in three dimensions")
        self.stride = self.pair(stride, 1)
        self.padding = self.pair(padding, 0)
        self.dilation = self.pair(dilation, 1)
        steps = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        self.options = json.dumps({**steps, "groups": groups})

    def pair(self, values: Sizes, height: int) -> list[int]:
        return [height] * (2 - self.rank) + _each(values, self.rank)

    def image(self, x: Tensor) -> Tensor:
        return x if self.rank == 2 else x.unsqueeze(2)

    def restored(self, y: Tensor) -> Tensor:
        return y if self.rank == 2 else y.squeeze(2)


@kernel("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    need(x.dtype == weight.dtype and (bias is None or bias.dtype == x.dtype))
    conv = _Convolution(x, stride, padding, dilation, groups)
    operands = (conv.image(x), conv.image(weight), bias)
    if transposed:
        extra = conv.pair(output_padding, 0)
        return conv.restored(core.call("conv_transpose2d", x.dtype, *operands, extra, conv.options))
    return conv.restored(core.call("conv2d", x.dtype, *operands, conv.options))


@kernel("convolution_backward")
def convolution_backward(
    g: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    conv = _Convolution(x, stride, padding, dilation, groups)
    g, x, weight = conv.image(g), conv.image(x), conv.image(weight)
    of_x = of_weight = of_bias = None
    if wanted[0] and transposed:
        of_x = core.call("conv2d", x.dtype, g, weight, None, conv.options)
        of_x = conv.restored(of_x[..., : x.shape[2], : x.shape[3]].contiguous())
    elif wanted[0]:
        # The pixels that the last window left out.
        reach = [conv.dilation[i] * (weight.shape[2 + i] - 1) + 1 for i in (0, 1)]
        extra = [(x.shape[2 + i] + 2 * conv.padding[i] - reach[i]) % conv.stride[i] for i in (0, 1)]
        of_x = conv.restored(
            core.call("conv_transpose2d", x.dtype, g, weight, None, extra, conv.options)
        )
    if wanted[1]:
        images, results = (g, x) if transposed else (x, g)
        of_weight = conv.restored(
            core.call("conv2d_weight", weight.dtype, images, weight, results, conv.options)
        )
    if wanted[2]:
        of_bias = core.sum(core.sum(g, [2, 3], 1, False, F32), [0], 1, False, g.dtype)
    return of_x, of_weight, of_bias


class _Pool:
    """The windows of a pooling over the last `rank` axes."""

    def __init__(
        self,
        rank: int,
        shape: Sizes,
        size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        need(len(shape) - rank in (1, 2) and 0 not in shape[-rank - 1 :])
        self.rank = rank
        self.lengths = list(shape[-rank:])
        self.size = _each(size, rank)
        self.stride = _each(stride or size, rank)
        self.padding = _each(padding or [0], rank)
        self.dilation = _each(dilation or [1], rank)
        need(min(self.size + self.stride + self.dilation) > 0)
        self.out = [self._count(axis, ceil_mode) for axis in range(rank)]
        need(
            min(self.out) > 0
            and all(0 <= p <= k // 2 for p, k in zip(self.padding, self.size, strict=True))
        )
        # With `ceil_mode` a window may be far larger than the image, as EfficientNet's is.
        for axis in range(rank):
            room = self.lengths[axis] + 2 * self.padding[axis]
            self.size[axis] = min(self.size[axis], (room - 1) // self.dilation[axis] + 1)
        self.shape = [*shape[:-rank], *self.out]
        self.taps = list(range(-rank, 0))

    def _reach(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def _count(self, axis: int, ceil_mode: bool) -> int:
        stride = self.stride[axis]
        room = self.lengths[axis] + 2 * self.padding[axis] - self._reach(axis)
        count = (room + (stride - 1) * ceil_mode) // stride + 1
        # The last window must start before the padding.
        return count - (
            ceil_mode and (count - 1) * stride >= self.lengths[axis] + self.padding[axis]
        )

    def widths(self) -> list[int]:
        """The padding that the windows reach into, in the order of `F.pad`."""
        widths = []
        for axis in reversed(range(self.rank)):
            end = (self.out[axis] - 1) * self.stride[axis] + self._reach(axis)
            widths += [self.padding[axis], end - self.lengths[axis] - self.padding[axis]]
        return widths

    def windows(self, x: Tensor, fill: float) -> Tensor:
        """A view [.., *out, *size] of `x` with its padding."""
        widths = self.widths()
        if any(widths):
            x = torch.constant_pad_nd(x, widths, fill)
        steps = x.stride()[-self.rank :]
        strides = [
            step * n
            for each in (self.stride, self.dilation)
            for step, n in zip(steps, each, strict=True)
        ]
        shape = [*x.shape[: -self.rank], *self.out, *self.size]
        return x.as_strided(shape, [*x.stride()[: -self.rank], *strides])

    def along(self, axis: int) -> Tensor:
        """Where each window starts on an axis, shaped to broadcast against the results."""
        starts = arange(self.out[axis]) * self.stride[axis] - self.padding[axis]
        return starts.view([-1] + [1] * (self.rank - 1 - axis))


def _max_pool(
    rank: int,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (),
    dilation: Sizes = (),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    need(x.dtype in FLOATS)
    pool = _Pool(rank, x.shape, size, stride, padding, dilation, ceil_mode)
    windows = pool.windows(x, -math.inf).flatten(-rank)
    tap = core.call_later("argmax", pool.shape, torch.int64, windows, -1, False)
    places: Any = 0
    for axis in range(rank):
        step = core.map(
            "Rem",
            torch.int64,
            core.map("Div", torch.int64, tap, math.prod(pool.size[axis + 1 :])),
            pool.size[axis],
        )
        # In a window that is all −∞, the padding wins.
        place = (pool.along(axis) + step * pool.dilation[axis]).clamp(0, pool.lengths[axis] - 1)
        places = places * pool.lengths[axis] + place
    return windows.amax(-1), places


def _max_pool_backward(rank: int, g: Tensor, x: Tensor, *rest: Any) -> Tensor:
    sums = zeros(x.shape, g.dtype).flatten(-rank)
    return sums.scatter_add(-1, rest[-1].flatten(-rank), g.flatten(-rank)).view(x.shape)


def _divisors(pool: _Pool, count_padding: bool, divisor: int | None) -> Any:
    if divisor is not None:
        need(divisor != 0)
        return divisor
    counts: Any = 1
    for axis in range(pool.rank):
        margin = pool.padding[axis] * count_padding
        start = pool.along(axis)
        counts = counts * (
            (start + pool.size[axis]).clamp(max=pool.lengths[axis] + margin)
            - start.clamp(min=-margin)
        )
    return counts


def _average_pool(
    rank: int,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    pool = _Pool(rank, x.shape, size, stride, padding, (), ceil_mode)
    sums = core.sum(pool.windows(x, 0), pool.taps, 1, False, F32)
    return core.map("Div", x.dtype, sums, _divisors(pool, count_padding, divisor))


def _average_pool_backward(
    rank: int,
    g: Tensor,
    x: Tensor,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    pool = _Pool(rank, x.shape, size, stride, padding, (), ceil_mode)
    shares = core.map("Div", F32, g, _divisors(pool, count_padding, divisor))
    # Along one axis at a time, each tap of the windows adds its share to the padded image.
    for axis in range(rank):
        dim = axis - rank
        end = (pool.out[axis] - 1) * pool.stride[axis] + pool.size[axis]
        shape = list(shares.shape)
        shape[dim] = max(end, pool.padding[axis] + pool.lengths[axis])
        sums = zeros(shape, F32)
        taps = sums.narrow(dim, 0, end).unfold(dim, pool.size[axis], pool.stride[axis])
        for tap in taps.unbind(-1):
            tap.add_(shares)
        shares = sums.narrow(dim, pool.padding[axis], pool.lengths[axis])
    return core.cast(shares, g.dtype)


for _rank in (2, 3):
    kernel(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    kernel(f"max_pool{_rank}d_with_indices_backward", f"adaptive_max_pool{_rank}d_backward")(
        functools.partial(_max_pool_backward, _rank)
    )
    kernel(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    kernel(f"avg_pool{_rank}d_backward")(functools.partial(_average_pool_backward, _rank))


def _adaptive_windows(length: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The places in `count` windows on an axis, which of them count, and how many do in each."""
    starts = arange(count).unsqueeze(1) * length // count
    ends = ((arange(count).unsqueeze(1) + 1) * length + count - 1) // count
    places = starts + arange(min(length, -(-length // count) + 1))
    return places.clamp(max=length - 1).flatten(), places < ends, ends - starts


def _adaptive_average_pool(rank: int, x: Tensor, size: Sizes) -> Tensor:
    need(
        x.dtype in FLOATS
        and x.dim() - rank in (1, 2)
        and x.numel() > 0
        and len(size) == rank
        and min(size) > 0
    )
    y = x
    for dim, count in zip(range(-rank, 0), size, strict=True):
        places, is_inside, counts = _adaptive_windows(x.shape[dim], count)
        windows = y.transpose(dim, -1).index_select(-1, places).unflatten(-1, is_inside.shape)
        sums = core.sum(windows.where(is_inside, 0), [-1], 1, False, F32)
        y = (sums / counts.flatten()).transpose(dim, -1)
    return core.cast(y.contiguous(), x.dtype)


def _adaptive_average_pool_backward(rank: int, g: Tensor, x: Tensor) -> Tensor:
    need(g.dtype in FLOATS and x.numel() > 0)
    for dim in range(-rank, 0):
        places, is_inside, counts = _adaptive_windows(x.shape[dim], g.shape[dim])
        shares = core.map("Div", F32, g.transpose(dim, -1).unsqueeze(-1), counts)
        sums = zeros([*shares.shape[:-2], x.shape[dim]], F32)
        g = sums.index_add(-1, places, shares.where(is_inside, 0).flatten(-2)).transpose(dim, -1)
    return core.cast(g.contiguous(), x.dtype)


for _rank in (2, 3):
    kernel(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_average_pool, _rank))
    kernel(f"_adaptive_avg_pool{_rank}d_backward")(
        functools.partial(_adaptive_average_pool_backward, _rank)
    )


@kernel("grid_sampler_2d")
def grid_sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    """PyTorch's decomposition would round the coordinates to the input's type."""
    need(x.dtype in FLOATS and x.dtype == grid.dtype)
    y = run_decomposed(aten.grid_sampler_2d.default, x.float(), grid.float(), *options)
    return core.cast(y, x.dtype)


def _resizing(mode: str, shape: Sizes, size: Sizes, rest: Sequence[Any]) -> tuple[Any, ...]:
    """The core's arguments. Only modes that mix neighbours have `align_corners`."""
    need(len(shape) == len(size) + 2)
    is_nearest = mode.startswith("nearest")
    factors = [factor if factor and factor > 0 else None for factor in rest[not is_nearest :]]
    for axis, factor in enumerate(factors):
        # PyTorch copies an axis that keeps its length, whatever its factor.
        is_kept = size[axis] == shape[2 + axis] and mode in ("nearest", "linear")
        factors[axis] = None if is_kept else factor
    return size, factors, mode, not is_nearest and rest[0]


def _resize(mode: str, x: Tensor, size: Sizes, *rest: Any) -> Tensor:
    return core.call("interpolate_by", x.dtype, x, *_resizing(mode, x.shape, size, rest))


def _resize_backward(mode: str, g: Tensor, size: Sizes, shape: Sizes, *rest: Any) -> Tensor:
    x = zeros(shape, g.dtype)
    return core.gradients("interpolate_by", g, [0], x, *_resizing(mode, shape, size, rest))[0]


_MODES = {
    "nearest": ["upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"],
    "nearest-exact": [f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)],
    "linear": ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"],
    "cubic": ["upsample_bicubic2d"],
}
for _mode, _names in _MODES.items():
    kernel(*[f"{name}.default" for name in _names])(functools.partial(_resize, _mode))
    kernel(*[f"{name}_backward.default" for name in _names])(
        functools.partial(_resize_backward, _mode)
    )
