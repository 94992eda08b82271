"""Whole layers of `torch.nn`, which PyTorch hands to a device as single ops."""

import math
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from brainfloat.torch._table import kernel, need

Maybe: TypeAlias = Tensor | None
_KEY_PADDING_MASK = 1


def _gates(products: Tensor, bias: Maybe) -> Tensor:
    return products.float() if bias is None else products.float() + bias


# Autograd sees the ops inside the two cells, so their last result, a workspace, stays empty.


def lstm_cell(
    of_input: Tensor, of_state: Tensor, cell: Tensor, bias: Maybe = None, state_bias: Maybe = None
) -> tuple[Tensor, ...]:
    gates = _gates(of_input, bias) + _gates(of_state, state_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    new_cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    state = emit.sigmoid() * new_cell.tanh()
    return state.to(of_input.dtype), new_cell.to(of_input.dtype), cell.new_empty(0)


def gru_cell(
    of_input: Tensor, of_state: Tensor, state: Tensor, bias: Maybe = None, state_bias: Maybe = None
) -> tuple[Tensor, ...]:
    reset, keep, candidate = _gates(of_input, bias).chunk(3, 1)
    state_reset, state_keep, state_candidate = _gates(of_state, state_bias).chunk(3, 1)
    candidate = (candidate + (reset + state_reset).sigmoid() * state_candidate).tanh()
    new_state = candidate + (keep + state_keep).sigmoid() * (state - candidate)
    return new_state.to(of_input.dtype), state.new_empty(0)


@kernel("_nested_tensor_from_mask_left_aligned")
def can_nest(x: Tensor, mask: Tensor) -> bool:
    """The device has no nested tensors, so `nn.TransformerEncoder` keeps its padded batch."""
    return False


@kernel("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Maybe = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Maybe]:
    """On `[batch, length, width]`. A boolean mask is true where a key is hidden."""
    need(query.dim() == 3 and (mask is None or mask_type is not None))
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(mask, -math.inf)
    if mask is not None and mask_type == _KEY_PADDING_MASK:
        mask = mask[:, None, None]
    weights = None
    if need_weights:
        scores = q / math.sqrt(width // heads) @ k.mT
        weights = (scores if mask is None else scores + mask).softmax(-1).to(v.dtype)
        mixed = weights @ v
        weights = weights.mean(1) if average_weights else weights
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@kernel("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up: Tensor,
    up_bias: Tensor,
    down: Tensor,
    down_bias: Tensor,
    mask: Maybe = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        layer = (width, heads, weight, bias, out_weight, out_bias)
        return multi_head_attention(x, x, x, *layer, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, up, up_bias)
        return F.linear(F.gelu(hidden) if use_gelu else hidden.relu(), down, down_bias)

    blocks = ((attend, first_scale, first_shift), (feed_forward, second_scale, second_shift))
    for block, scale, shift in blocks:
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, eps)
    return x
