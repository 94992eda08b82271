"""Fused attention. Its gradient runs the forward pass again, and keeps nothing but the inputs."""

import math
from typing import Any

import torch
from torch import Tensor

from brainfloat._core import Unsupported
from brainfloat.torch._device import FLOATS, core
from brainfloat.torch._table import kernel, need

_OP = "scaled_dot_product_attention"


def _options(is_causal: bool, scale: float | None) -> str:
    need(scale is None or math.isfinite(scale))
    flag = "true" if is_causal else "false"
    return f'{{"isCausal": {flag}, "scale": {"null" if scale is None else float(scale)}}}'


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, options: str, *operands: Tensor | None) -> Tensor:
        context.save_for_backward(*operands)
        context.options = options
        return core.call(_OP, getattr(operands[0], "dtype", None), *operands, options)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        places = [
            place for place, is_wanted in enumerate(context.needs_input_grad[1:]) if is_wanted
        ]
        found = core.gradients(_OP, g, places, *context.saved_tensors, context.options)
        return None, *map(dict(zip(places, found, strict=True)).get, range(4))


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """What the kernel cannot take, such as dropout, goes to PyTorch's formula."""
    try:
        need(dropout == 0 and q.dtype in FLOATS and q.dtype == k.dtype == v.dtype)
        need(mask is None or not is_causal and mask.dtype in (torch.bool, torch.float32, q.dtype))
        need(enable_gqa or q.shape[-3:-2] == k.shape[-3:-2] == v.shape[-3:-2])
        options = _options(is_causal, scale)
        if torch.is_grad_enabled() and any(
            x is not None and x.requires_grad for x in (q, k, v, mask)
        ):
            return _Attention.apply(options, q, k, v, mask)
        return core.call(_OP, q.dtype, q, k, v, mask, options)
    except Unsupported:
        pass
    formula = torch.ops.aten.scaled_dot_product_attention.default.decompose
    return formula(q, k, v, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)


# A tensor that claims the CPU gets the CPU's fused ops, whose names changed in PyTorch 2.3. Only
# the gradient reads their other results, and ours has no use for them.


@kernel("_scaled_dot_product_flash_attention_for_cpu")
def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    need(dropout == 0)
    return core.call(_OP, q.dtype, q, k, v, attn_mask, _options(is_causal, scale)), q.new_empty(0)


@kernel("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_backward(
    g: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, attn_mask: Any = None, scale: Any = None
) -> tuple[Tensor, ...]:
    return tuple(core.gradients(_OP, g, [0, 1, 2], q, k, v, attn_mask, _options(rest[3], scale)))


if not hasattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu"):

    @kernel("_scaled_dot_product_flash_attention")
    def first_flash(
        q: Tensor, k: Tensor, v: Tensor, *rest: Any, scale: Any = None
    ) -> tuple[Any, ...]:
        y, unused = flash(q, k, v, *rest[:2], scale=scale)
        return (
            y,
            unused,
            *[q.new_empty(0) for _ in range(2)],
            0,
            0,
            *[q.new_empty(0) for _ in range(3)],
        )

    @kernel("_scaled_dot_product_flash_attention_backward")
    def first_flash_backward(
        g: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, scale: Any = None
    ) -> tuple[Tensor, ...]:
        return flash_backward(g, q, k, v, *rest[4:], scale=scale)
