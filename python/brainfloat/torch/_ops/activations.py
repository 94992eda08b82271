"""Activations and their gradients."""

from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import core
from brainfloat.torch._ops.arithmetic import promoted
from brainfloat.torch._table import kernel

F32 = torch.float32
_GELU = {"none": "Gelu", "tanh": "GeluTanh"}


@kernel("relu")
def relu(x: Tensor) -> Tensor:
    return core.map("Maximum", x.dtype, x, 0)


@kernel("threshold_backward")
def threshold_backward(g: Tensor, x: Tensor, threshold: Any) -> Tensor:
    return core.map("Where", promoted(g, x), x <= threshold, 0, g)


@kernel("hardshrink_backward", "softshrink_backward")
def shrink_backward(g: Tensor, x: Tensor, limit: Any) -> Tensor:
    return core.map("Where", promoted(g, x), x.abs() <= limit, 0, g)


@kernel("silu")
def silu(x: Tensor) -> Tensor:
    return core.map("Silu", x.dtype, x)


@kernel("silu_backward.default")
def silu_backward(g: Tensor, x: Tensor) -> Tensor:
    return core.map("SiluGrad", promoted(g, x), x, g)


@kernel("gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return core.map(_GELU.get(approximate, approximate), x.dtype, x)


@kernel("gelu_backward")
def gelu_backward(g: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return core.map(_GELU.get(approximate, approximate) + "Grad", promoted(g, x), x, g)


@kernel("sigmoid_backward")
def sigmoid_backward(g: Tensor, y: Tensor) -> Tensor:
    return core.map("Mul", promoted(g, y), core.map("Mul", F32, g, core.map("Sub", F32, 1, y)), y)


@kernel("tanh_backward")
def tanh_backward(g: Tensor, y: Tensor) -> Tensor:
    return core.map("Mul", promoted(g, y), g, core.map("Sub", F32, 1, core.map("Mul", F32, y, y)))
