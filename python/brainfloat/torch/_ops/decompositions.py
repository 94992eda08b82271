"""The long tail of ops, which run as PyTorch's own decompositions into our kernels."""

from brainfloat.torch._table import decompose

NAMES = """
    _prelu_kernel _prelu_kernel_backward _safe_softmax _weight_norm_interface addr aminmax
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits block_diag
    celu channel_shuffle col2im count_nonzero deg2rad diag_embed elu elu_backward fill frac glu
    glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh
    hardtanh_backward heaviside huber_loss huber_loss_backward im2col isinf isneginf isposinf
    leaky_relu leaky_relu_backward linalg_cross log_sigmoid_backward log_sigmoid_forward logaddexp
    logaddexp2 logit logit_backward logsumexp max_unpool2d max_unpool3d mish mish_backward mse_loss
    mse_loss_backward multi_margin_loss multilabel_margin_loss_forward nan_to_num nansum
    native_batch_norm_backward native_group_norm_backward nll_loss2d_backward nll_loss2d_forward
    nll_loss_backward nll_loss_forward pixel_shuffle pixel_unshuffle rad2deg reflection_pad1d
    reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward reflection_pad3d
    reflection_pad3d_backward renorm repeat replication_pad1d replication_pad2d replication_pad3d
    rot90 round.decimals sinc smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward softplus softplus_backward softshrink special_entr special_xlog1py
    stack take threshold trace unfold_backward xlogy
""".split()


def declare() -> None:
    decompose(*NAMES)
