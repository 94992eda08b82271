"""Elementary functions. Those without an op of their own are formulas in f32, rounded once."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from brainfloat.torch._device import core
from brainfloat.torch._ops.arithmetic import Operand, as_float, promoted
from brainfloat.torch._table import kernel


def _unary(name: str, x: Tensor) -> Tensor:
    return core.map(name, as_float(x.dtype), x)


def _binary(name: str, a: Operand, b: Operand) -> Tensor:
    return core.map(name, as_float(promoted(a, b)), a, b)


def _formula(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return core.cast(function(core.cast(x, torch.float32)), as_float(x.dtype))


def _cosine_of_arcsine(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).sqrt()


def _sinh(x: Tensor) -> Tensor:
    # The product of halves overflows only when the result does.
    return 2 * _cosh(x / 2).square() * (x / 2).tanh()


def _cosh(x: Tensor) -> Tensor:
    root = (x.abs() / 2).exp()
    return 0.5 * root * root + 0.5 / root / root


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = (size + x * x / (1 + (1 + x * x).sqrt())).log1p()
    return torch.where(size > 1e9, size.log() + math.log(2), near).copysign(x)


def _acosh(x: Tensor) -> Tensor:
    near = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()
    return torch.where(x > 1e9, x.log() + math.log(2), near)


def _atanh(x: Tensor) -> Tensor:
    return (0.5 * (2 * x.abs() / (1 - x.abs())).log1p()).copysign(x)


def _logarithm(base: int, x: Tensor) -> Tensor:
    """Exact for whole powers, since programs often round it next."""
    estimate = x.log() / math.log(base)
    whole = estimate.round()
    powers = torch.pow(base, whole)
    is_power = powers == x if base == 2 else (powers / x - 1).abs() < 1e-7
    return torch.where(is_power, whole, estimate)


_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "reciprocal": lambda x: core.map("Div", x.dtype, 1, x),
    "exp2": lambda x: core.map("Pow", x.dtype, 2, x),
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "tan": lambda x: x.sin() / x.cos(),
    "atan": lambda x: core.map("Atan2", x.dtype, x, 1),
    "asin": lambda x: x.atan2(_cosine_of_arcsine(x)),
    "acos": lambda x: _cosine_of_arcsine(x).atan2(x),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}

for _name in "exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf erfc".split():
    kernel(_name)(functools.partial(_unary, _name.capitalize()))
for _name, _function in _FORMULAS.items():
    kernel(_name)(functools.partial(_formula, _function))
kernel("atan2")(functools.partial(_binary, "Atan2"))
kernel("copysign")(functools.partial(_binary, "CopySign"))


@kernel("signbit")
def signbit(x: Tensor) -> Tensor:
    return core.map("CopySign", torch.float32, 1, x) < 0


@kernel("hypot")
def hypot(a: Tensor, b: Tensor) -> Tensor:
    sizes = [core.map("Abs", torch.float32, x) for x in (a, b)]
    high = torch.maximum(*sizes)
    length = high * (1 + (torch.minimum(*sizes) / high).square()).sqrt()
    length = torch.where(a.isinf() | b.isinf(), math.inf, torch.where(high == 0, 0, length))
    return core.cast(length, promoted(a, b))
