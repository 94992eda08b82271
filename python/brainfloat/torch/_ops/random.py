"""Random numbers, all of which follow `torch.manual_seed`.

Floats are drawn on the device, from a seed that the CPU's generator gives. Integers, and whatever
is asked of a `generator`, are drawn on the host, and so equal the CPU's.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from brainfloat.torch._device import FLOATS, core
from brainfloat.torch._memory import resize, store, upload
from brainfloat.torch._table import aten, kernel, need, overloads

F32 = torch.float32


def _draw(name: str, x: Tensor, dtype: torch.dtype, a: float, b: float) -> Tensor:
    seed = int(torch.randint(1 << 53, (), device="cpu"))
    return core.create(name, dtype, [x.numel()], a, b, seed).view(x.shape)


def _on_host(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    store(x, op(torch.empty(x.shape, dtype=x.dtype, device="cpu"), *args, **kwargs))
    return x


for _op in [
    op
    for name in ("random_", "cauchy_", "geometric_", "log_normal_", "exponential_")
    for op in overloads(name)
]:
    kernel(f"{_op.overloadpacket.__name__}.{_op._overloadname}")(functools.partial(_on_host, _op))


@kernel("uniform_")
def uniform_(x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Tensor:
    if generator is not None or low >= high or x.dtype not in FLOATS:
        return _on_host(aten.uniform_.default, x, low, high, generator=generator)
    core.assign(x, _draw("uniform", x, x.dtype, low, high))
    return x


@kernel("normal_")
def normal_(x: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    if generator is not None or x.dtype not in FLOATS:
        return _on_host(aten.normal_.default, x, mean, std, generator=generator)
    core.assign(x, _draw("normal", x, x.dtype, mean, std))
    return x


@kernel("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(mean: Any, std: Any = 1, *, generator: Any = None) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    dtype = tensors[0].dtype
    need(generator is None and dtype in FLOATS and torch.as_tensor(std >= 0).all())
    noise = _draw("normal", torch.broadcast_tensors(*tensors)[0], F32, 0, 1)
    return core.map("MulAdd", dtype, noise, std, mean)


@kernel("rand_like.default")
def rand_like(x: Tensor, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).uniform_()


@kernel("randn_like.default")
def randn_like(x: Tensor, **options: Any) -> Tensor:
    return torch.empty_like(x, **options).normal_()


@kernel("bernoulli_.float")
def bernoulli_(x: Tensor, p: float = 0.5, *, generator: Any = None) -> Tensor:
    if generator is not None or not 0 <= p <= 1:
        return _on_host(aten.bernoulli_.float, x, p, generator=generator)
    core.assign(x, _draw("uniform", x, F32, 0, 1) < p)
    return x


@kernel("bernoulli_.Tensor")
def bernoulli_each_(x: Tensor, p: Tensor, *, generator: Any = None) -> Tensor:
    need(generator is None and ((p >= 0) & (p <= 1)).all())
    core.assign(x, core.test("Lt", F32, _draw("uniform", x, F32, 0, 1), p))
    return x


@kernel("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    need(x.dtype in FLOATS and 0 <= p <= 1)
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _draw("uniform", x, F32, 0, 1) >= p
    return dropout_backward(x, kept, 1 / (1 - p) if p < 1 else 0), kept


@kernel("native_dropout_backward")
def dropout_backward(g: Tensor, kept: Tensor, scale: float) -> Tensor:
    need(g.dtype in FLOATS)
    return core.map("Mul", g.dtype, core.map("Mul", F32, g, kept), scale)


@kernel("randperm.generator_out")
def randperm(count: int, *, generator: Any, out: Tensor) -> Tensor:
    order = torch.randperm(count, generator=generator, dtype=out.dtype, device="cpu")
    store(resize(out, order.shape), order)
    return out


@kernel("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """It races the CPU's own noise, so a seed samples the same tokens as it does there."""
    need(weights.dtype in FLOATS and weights.dim() in (1, 2) and 0 < count <= weights.shape[-1])
    need(count == 1 or not replacement)
    peaks = weights.amax(-1)
    need(((peaks > 0) & (peaks < math.inf) & (weights.amin(-1) >= 0)).all())
    noise = torch.empty(weights.shape, dtype=weights.dtype, device="cpu")
    scores = weights / upload(noise.exponential_(1, generator=generator))
    return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
