"""Registers the device with a PyTorch that lets Python do so. Its tensors are plain ones."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from brainfloat.torch import _autocast, _patches
from brainfloat.torch._device import NAME, core, on_cpu_kernel
from brainfloat.torch._ops.attention import scaled_dot_product_attention
from brainfloat.torch._ops.layers import gru_cell, lstm_cell
from brainfloat.torch._table import KERNELS, in_place_forms, overloads, runner

KEY = "PrivateUse1"

# These only change how a tensor views its storage. All other views are built on them.
_VIEWS = (
    "as_strided",
    "view.default",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "is_set_to",
    "set_.source_Storage",
    "set_.source_Storage_storage_offset",
    "set_.source_Tensor",
)

# A registration ends when its library is collected.
_ops = torch.library.Library("aten", "IMPL")
_all_ops = torch.library.Library("_", "IMPL")


class _Module:
    """`torch.brainfloat`: what PyTorch and its libraries expect of any device."""

    def is_available(self) -> bool:
        return True

    def is_initialized(self) -> bool:
        return True

    def is_bf16_supported(self) -> bool:
        return True

    def _is_in_bad_fork(self) -> bool:
        return False

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def set_device(self, device: object) -> None:
        """There is only one."""

    @contextlib.contextmanager
    def device(self, device: object) -> Iterator[None]:
        yield

    def synchronize(self, device: object = None) -> None:
        core.synchronize()

    def empty_cache(self) -> None:
        core.empty_cache()

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    # Random numbers are seeded from the CPU's generator, which is thus the device's too.

    def manual_seed_all(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    manual_seed = manual_seed_all

    def get_rng_state(self, device: object = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: object = None) -> None:
        torch.set_rng_state(state)


def install() -> None:
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
    for op in {*KERNELS, *in_place_forms()}:
        _ops.impl(op, runner(op), KEY)
    for op in [op for name in _VIEWS for op in overloads(name)]:
        _ops.impl(op, on_cpu_kernel(op), KEY)
    _all_ops.fallback(lambda op, *args, **kwargs: runner(op)(*args, **kwargs), KEY)
    for key in (KEY, "Autograd" + KEY):
        _ops.impl("scaled_dot_product_attention", scaled_dot_product_attention, key)
        _ops.impl("_thnn_fused_lstm_cell", lstm_cell, key)
        _ops.impl("_thnn_fused_gru_cell", gru_cell, key)
        _ops.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)
    _autocast.install(_ops, _all_ops)
    _patches.install(_ops)


def move_tensor(tensor: Tensor) -> Tensor:
    return tensor.to(NAME)


def move_module(module: torch.nn.Module) -> torch.nn.Module:
    # Its own `to` may refuse a device that it does not know.
    return torch.nn.Module.to(module, NAME)


def _can_swap_data(tensor: Tensor, other: Tensor) -> bool:
    """Lets `Module.to` keep each parameter's identity, and so tied weights and optimisers."""
    kinds = (Tensor, torch.nn.Parameter)
    return all(
        type(each) in kinds and each.layout == torch.strided and each.device.type in (NAME, "cpu")
        for each in (tensor, other)
    )
