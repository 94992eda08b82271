"""Elementwise arithmetic, comparisons and logic, with PyTorch's promotion of types."""

import functools
from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, INTEGERS, core
from brainfloat.torch._table import kernel, need

Operand = Any
"""A tensor or a number."""


def promoted(a: Operand, b: Operand) -> torch.dtype:
    if isinstance(a, Tensor):
        dtype = a.dtype
        if (
            b.dtype is dtype
            if isinstance(b, Tensor)
            else dtype in FLOATS and type(b) is not complex
        ):
            return dtype
    return torch.result_type(a, b)


def promoted_of(*operands: Operand) -> torch.dtype:
    """Scalars count only where they are of a higher kind than the tensors with axes."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    leaders = [x for x in tensors if x.dim() > 0] or tensors
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in leaders])
    if all(x.dtype == dtype for x in tensors) and (
        dtype in FLOATS or len(tensors) == len(operands)
    ):
        return dtype
    model = torch.empty([1] * leaders[0].dim(), dtype=dtype, device="meta")
    return functools.reduce(torch.promote_types, [torch.result_type(model, x) for x in operands])


def as_float(dtype: torch.dtype) -> torch.dtype:
    """The type of a result that cannot be an integer."""
    return torch.get_default_dtype() if dtype in INTEGERS else dtype


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type to hold values in between, so that a result is rounded once."""
    return torch.float32 if dtype in FLOATS else dtype


def _binary(name: str, a: Operand, b: Operand) -> Tensor:
    return core.map(name, promoted(a, b), a, b)


def _scaled(name: str, a: Operand, b: Operand, alpha: Any = 1) -> Tensor:
    dtype = promoted(a, b)
    if name == "Sub":
        need(torch.bool not in (getattr(a, "dtype", None), getattr(b, "dtype", None)))
    if alpha != 1:
        need(dtype in FLOATS or isinstance(alpha, int))
        b = core.map("Mul", widened(dtype), b, alpha)
    return core.map(name, dtype, a, b)


kernel("add")(functools.partial(_scaled, "Add"))
kernel("sub")(functools.partial(_scaled, "Sub"))
kernel("mul")(functools.partial(_binary, "Mul"))
kernel("maximum")(functools.partial(_binary, "Maximum"))
kernel("minimum")(functools.partial(_binary, "Minimum"))
kernel("fmod")(functools.partial(_binary, "Rem"))
kernel("bitwise_and")(functools.partial(_binary, "And"))
kernel("bitwise_or")(functools.partial(_binary, "Or"))
kernel("bitwise_xor")(functools.partial(_binary, "Xor"))


def _ignoring_nan(name: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = promoted(a, b)
    return core.map(name, dtype, torch.where(a.isnan(), b, a), torch.where(b.isnan(), a, b))


kernel("fmax")(functools.partial(_ignoring_nan, "Maximum"))
kernel("fmin")(functools.partial(_ignoring_nan, "Minimum"))


@kernel("rsub")
def rsub(a: Tensor, b: Operand, alpha: Any = 1) -> Tensor:
    return _scaled("Sub", b, a, alpha)


@kernel("div")
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    dtype = promoted(a, b)
    if rounding_mode is None:
        return core.map("Div", as_float(dtype), a, b)
    if rounding_mode == "floor":
        return floor_divide(a, b)
    need(rounding_mode == "trunc" and dtype != torch.bool)
    return trunc(core.map("Div", dtype, a, b))


def _rest(a: Operand, b: Operand, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """What is left of a division towards zero, and where that division was not downwards."""
    need(dtype != torch.bool)
    rest = core.map("Rem", dtype, a, b)
    signs = core.map("Mul", dtype, core.map("Sign", dtype, rest), b)
    return rest, core.test("Lt", dtype, signs, 0)


@kernel("remainder")
def remainder(a: Operand, b: Operand) -> Tensor:
    dtype = promoted(a, b)
    rest, is_up = _rest(a, b, widened(dtype))
    return core.map("Add", dtype, rest, core.map("Where", rest.dtype, is_up, b, 0))


@kernel("floor_divide")
def floor_divide(a: Operand, b: Operand) -> Tensor:
    dtype = promoted(a, b)
    wide = widened(dtype)
    rest, is_up = _rest(a, b, wide)
    quotient = core.map("Div", wide, core.map("Sub", wide, a, rest), b)
    quotient = core.map("Sub", wide, quotient, is_up)
    if dtype not in FLOATS:
        return quotient
    is_plain = core.test("Eq", wide, b, 0)
    return core.map(
        "Where", dtype, is_plain, core.map("Div", wide, a, b), core.map("Round", wide, quotient)
    )


@kernel("pow")
def power(a: Operand, b: Operand) -> Tensor:
    dtype = promoted(a, b)
    if isinstance(b, Tensor):
        return core.map("Pow", dtype, a, b)
    need(dtype in FLOATS or isinstance(b, int) and b >= 0)
    # These are exact, where the general form goes through a logarithm.
    if b == 2:
        return core.map("Mul", dtype, a, a)
    if b == 3:
        return core.map("Mul", dtype, core.map("Mul", widened(dtype), a, a), a)
    if b in (0.5, -0.5, 1):
        return core.map({0.5: "Sqrt", -0.5: "Rsqrt", 1: "Copy"}[b], dtype, a)
    return core.map("Pow", dtype, a, b)


def _same_type(name: str, x: Tensor) -> Tensor:
    need(x.dtype != torch.bool)
    return core.map(name, x.dtype, x)


def _to_whole(name: str, x: Tensor) -> Tensor:
    return _same_type("Copy" if x.dtype in INTEGERS else name, x)


kernel("neg")(functools.partial(_same_type, "Neg"))
kernel("abs")(functools.partial(_same_type, "Abs"))
kernel("sign", "sgn")(functools.partial(_same_type, "Sign"))
kernel("floor")(functools.partial(_to_whole, "Floor"))
kernel("ceil")(functools.partial(_to_whole, "Ceil"))
kernel("round.default")(functools.partial(_to_whole, "Round"))


@kernel("trunc")
def trunc(x: Tensor) -> Tensor:
    if x.dtype in INTEGERS:
        return _same_type("Copy", x)
    return core.map("CopySign", x.dtype, _to_whole("Floor", _same_type("Abs", x)), x)


@kernel("clamp")
def clamp(x: Tensor, low: Operand = None, high: Operand = None) -> Tensor:
    bounds = [bound for bound in (low, high) if bound is not None]
    need(bounds)
    name = "Clamp" if len(bounds) == 2 else "Maximum" if high is None else "Minimum"
    return core.map(name, promoted_of(x, *bounds), x, *bounds)


kernel("clamp_min")(functools.partial(_binary, "Maximum"))
kernel("clamp_max")(functools.partial(_binary, "Minimum"))


@kernel("where.self")
def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    need(condition.dtype == torch.bool)
    return core.map("Where", promoted(a, b), condition, a, b)


@kernel("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    need(mask.dtype == torch.bool)
    if isinstance(value, Tensor):
        need(value.dim() == 0)
    else:
        # PyTorch refuses a value that overflows the type.
        value = torch.full((), value, dtype=x.dtype, device="cpu")
    return core.map("Where", x.dtype, mask, value, x)


def _fused_product(name: str, x: Tensor, a: Tensor, b: Tensor, *, value: Any = 1) -> Tensor:
    dtype = promoted_of(x, a, b)
    need(dtype in FLOATS or name == "Mul")
    wide = widened(dtype)
    return core.map("Add", dtype, x, core.map(name, wide, core.map("Mul", wide, a, value), b))


kernel("addcmul")(functools.partial(_fused_product, "Mul"))
kernel("addcdiv")(functools.partial(_fused_product, "Div"))


@kernel("lerp")
def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    need(start.dtype in FLOATS and start.dtype == end.dtype)
    distance = core.map("Sub", torch.float32, end, start)
    # From the nearer end, so that both ends are exact.
    if not isinstance(weight, Tensor):
        is_near = abs(weight) < 0.5
        return core.map(
            "MulAdd", start.dtype, distance, weight - (not is_near), start if is_near else end
        )
    weight = weight.float()
    is_near = weight.abs() < 0.5
    origin = torch.where(is_near, start, end)
    return core.map(
        "MulAdd", start.dtype, distance, torch.where(is_near, weight, weight - 1), origin
    )


def _compare(name: str, is_swapped: bool, a: Tensor, b: Operand) -> Tensor:
    return core.test(name, promoted(a, b), *((b, a) if is_swapped else (a, b)))


kernel("eq")(functools.partial(_compare, "Eq", False))
kernel("ne")(functools.partial(_compare, "Ne", False))
kernel("lt")(functools.partial(_compare, "Lt", False))
kernel("le")(functools.partial(_compare, "Le", False))
kernel("gt")(functools.partial(_compare, "Lt", True))
kernel("ge")(functools.partial(_compare, "Le", True))


@kernel("isnan")
def isnan(x: Tensor) -> Tensor:
    return core.test("Ne", x.dtype, x, x)


def _logical(name: str, *operands: Tensor) -> Tensor:
    masks = [x if x.dtype == torch.bool else core.cast(x, torch.bool) for x in operands]
    return core.map(name, torch.bool, *masks)


kernel("logical_and")(functools.partial(_logical, "And"))
kernel("logical_or")(functools.partial(_logical, "Or"))
kernel("logical_xor")(functools.partial(_logical, "Xor"))


@kernel("logical_not")
def logical_not(x: Tensor) -> Tensor:
    return core.test("Eq", x.dtype, x, 0)


@kernel("bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    all_ones = {torch.bool: 1, torch.uint8: 255}.get(x.dtype, -1)
    return core.map("Xor", x.dtype, x, all_ones)


@kernel("bitwise_left_shift.Tensor_Scalar", "__lshift__.Scalar")
def shift_left(x: Tensor, places: int) -> Tensor:
    need(x.dtype == torch.int64 and 0 <= places < 31)
    return core.map("Mul", x.dtype, x, 1 << places)


@kernel("bitwise_right_shift.Tensor_Scalar", "__rshift__.Scalar")
def shift_right(x: Tensor, places: int) -> Tensor:
    need(x.dtype in INTEGERS and 0 <= places < min(31, 8 * x.element_size() - 1))
    return floor_divide(x, 1 << places)
