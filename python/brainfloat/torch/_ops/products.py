"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, core
from brainfloat.torch._table import kernel, need


@kernel("mm.default")
def mm(a: Tensor, b: Tensor) -> Tensor:
    need(a.dim() == b.dim() == 2)
    return core.matmul(a, b, False, None)


@kernel("bmm.default")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    need(a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0])
    return core.matmul(a, b, False, None)


@kernel("mv")
def mv(a: Tensor, b: Tensor) -> Tensor:
    need(a.dim() == 2 and b.dim() == 1)
    return core.matmul(a, b, False, None)


@kernel("dot", "vdot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    need(a.dim() == b.dim() == 1)
    return core.matmul(a, b, False, None)


def _added(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    need(x.dtype == product.dtype and x.dim() <= product.dim())
    # With a beta of zero, not even a NaN in `x` counts.
    term = 0 if beta == 0 else core.map("Mul", torch.float32, x, beta)
    y = core.map("MulAdd", x.dtype, product, alpha, term)
    need(y.shape == product.shape)
    return y


@kernel("addmm.default")
def addmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if beta == alpha == 1 and a.dim() == b.dim() == 2 and x.shape == b.shape[1:]:
        return core.matmul(a, b, False, x)
    return _added(x, mm(a, b), beta, alpha)


@kernel("baddbmm.default")
def baddbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, bmm(a, b), beta, alpha)


@kernel("addmv")
def addmv(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, mv(a, b), beta, alpha)


@kernel("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    need(a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0])
    return _added(x, mm(a.transpose(0, 1).flatten(1), b.flatten(0, 1)), beta, alpha)


@kernel("linear.default")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dim() == 2 and x.dtype in FLOATS and (bias is None or bias.shape == weight.shape[:1]):
        return core.matmul(x, weight, True, bias)
    y = x @ weight.t()
    return y if bias is None else y + bias


@kernel("linear_backward")
def linear_backward(
    x: Tensor, g: Tensor, weight: Tensor, wanted: list[bool]
) -> tuple[Tensor | None, ...]:
    """PyTorch's CPU lacks this op, so it is written with others that can fall back."""
    matrix = weight if weight.dim() == 2 else weight.unsqueeze(0)
    count = x.shape[:-1].numel()
    rows = g.reshape(count, matrix.shape[0])
    of_x = (rows @ matrix.conj()).view(x.shape) if wanted[0] else None
    of_weight = None
    if wanted[1]:
        of_weight = (rows.t() @ x.reshape(count, matrix.shape[1]).conj()).view(weight.shape)
    # Autograd sums this down to the shape of the bias.
    return of_x, of_weight, g.clone() if wanted[2] else None
