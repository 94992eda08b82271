"""Softmax and norms. Statistics stay in f32 whatever the input's type, as they do on CUDA."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, core
from brainfloat.torch._ops.reductions import moments
from brainfloat.torch._table import aten, kernel, need, run_decomposed

F32 = torch.float32
Maybe: TypeAlias = Tensor | None
_LONGEST_FUSED_ROW = 16_384


def _softmax(name: str, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    if x.dim() == 0:
        return _softmax(name, x.view(1), dim, half_to_float).view(())
    x = core.cast(x, F32) if half_to_float else x
    return core.call(name, x.dtype, x, dim)


def _softmax_backward(is_log: bool, g: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    if y.dim() == 0:
        return _softmax_backward(is_log, g.view(1), y.view(1), dim, dtype).view(())
    return core.call("softmax_grad", dtype, y, g, dim, is_log, dtype)


kernel("_softmax")(functools.partial(_softmax, "softmax"))
kernel("_log_softmax")(functools.partial(_softmax, "log_softmax"))
kernel("_softmax_backward_data")(functools.partial(_softmax_backward, False))
kernel("_log_softmax_backward_data")(functools.partial(_softmax_backward, True))


def _flat(x: Maybe, first: int = 0) -> Maybe:
    return x if x is None or x.dim() == first + 1 else x.flatten(first)


@kernel("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> tuple[Tensor, ...]:
    first = x.dim() - len(shape)
    need(shape and x.numel() > 0 and list(x.shape[first:]) == shape)
    need(all(each is None or list(each.shape) == shape for each in (weight, bias)))
    arguments = (_flat(x, first), _flat(weight), _flat(bias), eps)
    y, mean, factor = core.call_for_list("layer_norm_with_stats", [x.dtype, F32, F32], *arguments)
    if len(shape) == 1:
        return y, mean, factor
    kept = [*x.shape[:first]] + [1] * len(shape)
    return y.view(x.shape), mean.view(kept), factor.view(kept)


@kernel("native_layer_norm_backward")
def layer_norm_backward(
    g: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    factor: Tensor,
    weight: Maybe,
    bias: Maybe,
    wanted: list[bool],
) -> tuple[Maybe, ...]:
    length = math.prod(shape)
    if length > _LONGEST_FUSED_ROW or x.numel() == 0:
        op = aten.native_layer_norm_backward.default
        return run_decomposed(op, g, x, shape, mean, factor, weight, bias, wanted)
    rows, g = x.reshape(-1, length), g.reshape(-1, length)
    of_x = of_weight = of_bias = None
    if wanted[0]:
        of_x = core.call("layer_norm_grad", x.dtype, rows, g, _flat(weight), factor).view(x.shape)
    if wanted[1] and weight is not None:
        unit = core.map("Sub", F32, rows, mean.reshape(-1, 1)) * factor.reshape(-1, 1)
        of_weight = core.sum(unit * g, [0], 1, False, weight.dtype).view(shape)
    if wanted[2] and bias is not None:
        of_bias = core.sum(g, [0], 1, False, bias.dtype).view(shape)
    return of_x, of_weight, of_bias


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    need(values.shape == x.shape[1:2])
    return values.view([-1] + [1] * (x.dim() - 2))


def _scaled_and_shifted(unit: Tensor, weight: Maybe, bias: Maybe, dtype: torch.dtype) -> Tensor:
    factor = 1 if weight is None else _by_channel(weight, unit)
    return core.map("MulAdd", dtype, unit, factor, 0 if bias is None else _by_channel(bias, unit))


@kernel("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    batch: int,
    channels: int,
    rest: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    need(x.numel() > 0 and channels % groups == 0)
    rows = core.cast(x, F32).reshape(batch, groups, -1)
    unit, mean, factor = core.call_for_list(
        "layer_norm_with_stats", [F32] * 3, rows, None, None, eps
    )
    y = _scaled_and_shifted(unit.view(x.shape), weight, bias, x.dtype)
    return y, mean.view(batch, groups), factor.view(batch, groups)


@kernel("native_batch_norm", "_native_batch_norm_legit.default")
def batch_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    need(x.dim() >= 2 and x.dtype in FLOATS and (running_mean is None) == (running_var is None))
    if training:
        variance, mean = moments(x, [0, *range(2, x.dim())], 0, False)
    else:
        need(running_mean is not None)
        mean, variance = running_mean, running_var
    factor = core.map("Rsqrt", F32, core.map("Add", F32, variance, eps))
    unit = core.map("Sub", F32, x, _by_channel(mean, x)) * _by_channel(factor, x)
    y = _scaled_and_shifted(unit, weight, bias, x.dtype)
    if not training:
        return y, x.new_empty(0), x.new_empty(0)
    if running_mean is not None and running_var is not None:
        count = x.numel() // x.shape[1]
        unbiased = variance * (count / (count - 1) if count > 1 else math.nan)
        pairs = ((running_mean, mean), (running_var, unbiased))
        for old, new in [
            (old, momentum * own + (1 - momentum) * core.cast(old, F32)) for old, own in pairs
        ]:
            core.assign(old, new)
    return y, mean, factor


@kernel("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Tensor, weight: Maybe, bias: Maybe, *rest: Any
) -> tuple[Tensor, ...]:
    return batch_norm(x, weight, bias, None, None, *rest)
