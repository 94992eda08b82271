"""`torch.autocast("brainfloat")`, with the casts that PyTorch makes on CUDA."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from brainfloat.torch._device import FLOATS, NAME

KEY = "AutocastPrivateUse1"

_NARROW = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d convolution einsum linalg_multi_dot linalg_vecdot linear matmul mm mv prelu
    scaled_dot_product_attention gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell
"""
_WIDE = """
    acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh
    cosine_embedding_loss cosine_similarity cross_entropy_loss cumprod cumsum dist erfinv exp expm1
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_vector_norm log
    log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss nll_loss nll_loss2d norm pdist poisson_nll_loss pow prod reciprocal
    renorm rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus sum tan triplet_margin_loss
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"


def install(ops: Any, all_ops: Any) -> None:
    torch.set_autocast_dtype(NAME, torch.bfloat16)
    all_ops.fallback(torch.library.fallthrough_kernel, KEY)
    for names, rule in ((_NARROW, _narrow), (_WIDE, _wide), (_WIDEST, _widest)):
        for packet in [getattr(torch.ops.aten, name) for name in names.split()]:
            for op in [getattr(packet, overload) for overload in packet.overloads()]:
                if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable:
                    ops.impl(op, functools.partial(_run, op, rule), KEY)


def _narrow(tensors: list[Tensor]) -> torch.dtype:
    return torch.get_autocast_dtype(NAME)


def _wide(tensors: list[Tensor]) -> torch.dtype:
    return torch.float32


def _widest(tensors: list[Tensor]) -> torch.dtype:
    return functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])


def _is_eligible(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in FLOATS and value.device.type == NAME


def _run(op: Any, rule: Any, *args: Any, **kwargs: Any) -> Any:
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if _is_eligible(leaf)]
    torch.set_autocast_enabled(NAME, False)
    try:
        if tensors:
            dtype = rule(tensors)
            args, kwargs = tree_map(lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs))
        return op(*args, **kwargs)
    finally:
        torch.set_autocast_enabled(NAME, True)
