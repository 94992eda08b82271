"""Averages gradients among the processes of `torch.distributed`."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from brainfloat.torch._device import is_ours
from brainfloat.torch._memory import upload

_MESSAGE_VALUES = 1 << 23


@torch.no_grad()
def all_reduce_gradients(model: torch.nn.Module, group: Any = None) -> None:
    """Replaces each gradient with its mean over the processes, in a few large messages.

    Every process calls it between `backward` and the optimiser's step. The messages go through
    the CPU in f32, so the group needs the gloo back end. A parameter that only some processes have
    used counts as zero in the others.
    """
    parameters = [each for each in model.parameters() if each.requires_grad]
    users = torch.tensor(
        [each.grad is not None for each in parameters], dtype=torch.int32, device="cpu"
    )
    dist.all_reduce(users, group=group)
    used = [each for each, count in zip(parameters, users.tolist(), strict=True) if count]
    for parameter in used:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    for gradients in _messages([each.grad for each in used]):
        parts = [gradient.flatten() for gradient in gradients]
        message = (torch.cat(parts) if len(parts) > 1 else parts[0]).cpu()
        message = message.to(torch.promote_types(message.dtype, torch.float32))
        dist.all_reduce(message, group=group)
        message = (message / dist.get_world_size(group)).to(gradients[0].dtype)
        message = upload(message) if is_ours(gradients[0]) else message
        means = message.split([part.numel() for part in parts])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))


def _messages(gradients: list[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of gradients of one type and on one device."""
    run: list[Tensor] = []
    size = 0
    for gradient in gradients:
        is_alike = run and (run[0].dtype, is_ours(run[0])) == (gradient.dtype, is_ours(gradient))
        if run and (not is_alike or size + gradient.numel() > _MESSAGE_VALUES):
            yield run
            run, size = [], 0
        run.append(gradient)
        size += gradient.numel()
    if run:
        yield run
