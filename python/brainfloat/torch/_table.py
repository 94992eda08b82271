"""Which function runs each of PyTorch's ops.

A kernel is written once, for the op's plain form. Its in-place and `out=` forms are derived from
it. A kernel that meets what the device lacks, or a call that is wrong, raises `Unsupported` before
it has written anything, and the call then goes to PyTorch's CPU.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves

from brainfloat._core import Unsupported
from brainfloat.torch._device import TYPES, core
from brainfloat.torch._fallback import fall_back
from brainfloat.torch._memory import fitted

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

aten = torch.ops.aten
KERNELS: dict[Any, Function] = {}
DECLARED: dict[str, set[str]] = defaultdict(set)
"""By module, the names of its ops, whether this version of PyTorch has them or not."""

_decomposing = threading.local()


def overloads(name: str) -> list[Any]:
    """The op of a name such as `add.Tensor`, or all the plain forms of one such as `add`.

    There are none if this version of PyTorch lacks it.
    """
    base, _, only = name.partition(".")
    packet = getattr(aten, base, None)
    names = [] if packet is None else packet.overloads()
    ops = [getattr(packet, each) for each in names if each == only or not only]
    return [op for op in ops if _is_dispatched(op) and (only or _is_plain(op))]


def kernel(*names: str) -> Callable[[_F], _F]:
    """Declares the function that runs these ops."""

    def declare(function: _F) -> _F:
        DECLARED[getattr(function, "func", function).__module__].update(names)
        for name in names:
            KERNELS.update(dict.fromkeys(overloads(name), function))
        return function

    return declare


def decompose(*names: str) -> None:
    """Runs these ops as PyTorch's decompositions, where they have one and no kernel."""
    for op in [op for name in names for op in overloads(name)]:
        if op in decomposition_table and op not in KERNELS:
            KERNELS[op] = functools.partial(run_decomposed, op)


def run_decomposed(op: Any, *args: Any, **kwargs: Any) -> Any:
    for leaf in tree_leaves((args, kwargs)):
        dtype = leaf.dtype if isinstance(leaf, Tensor) else leaf
        need(not isinstance(dtype, torch.dtype) or dtype in TYPES, f"the device has no {dtype}")
    # Some decompositions come back to their own op for some arguments.
    active = vars(_decomposing)
    need(op not in active, "it has no kernel")
    active[op] = True
    try:
        result = decomposition_table[op](*args, **kwargs)
    except (AssertionError, NotImplementedError) as error:
        raise Unsupported(str(error)) from None
    finally:
        del active[op]
    need(result is not NotImplemented, "it has no kernel")
    return result


def need(condition: object, reason: str = "it has no kernel for these arguments") -> None:
    if not condition:
        raise Unsupported(reason)


def in_place_forms() -> Iterator[Any]:
    for base in {op.overloadpacket.__name__ for op in KERNELS}:
        yield from (op for op in overloads(base + "_") if _plain_form(op) is not None)


@functools.cache
def runner(op: Any) -> Function:
    """The function that runs `op` on the device's tensors, one way or another."""
    function = KERNELS.get(op) or _derived(op)

    def run(*args: Any, **kwargs: Any) -> Any:
        reason = "it has no kernel"
        if function is not None:
            try:
                return function(*args, **kwargs)
            except Unsupported as error:
                reason = str(error)
        return fall_back(op, args, kwargs, reason)

    return run


def has_kernel(op: Any) -> bool:
    return op in KERNELS or _plain_form(op) is not None


def _derived(op: Any) -> Function | None:
    plain = _plain_form(op)
    if plain is None:
        return None
    function = KERNELS[plain]
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]

    def in_place(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(tensor, *args, **kwargs)
        need(result.shape == tensor.shape)
        need(result.dtype == tensor.dtype or torch.can_cast(result.dtype, tensor.dtype))
        core.assign(tensor, result)
        return tensor

    def into(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        results = function(*args, **kwargs)
        pairs = list(zip(targets, [results] if len(outs) == 1 else results, strict=True))
        need(all(getattr(result, "dtype", None) == target.dtype for target, result in pairs))
        for target, result in pairs:
            core.assign(fitted(target, result.shape), result)
        return targets[0] if len(outs) == 1 else tuple(targets)

    return into if outs else in_place


@functools.cache
def _plain_form(op: Any) -> Any:
    """The op with a kernel that this one is the in-place or the `out=` form of, if any."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return None
    if any(argument.is_out and str(argument.type) != "Tensor" for argument in op._schema.arguments):
        return None
    candidates = overloads(name.removesuffix("_"))
    return next(
        (each for each in candidates if each in KERNELS and _types(each) == _types(op)), None
    )


def _types(op: Any) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


def _is_dispatched(op: Any) -> bool:
    """TorchScript has ops of the same names for plain numbers."""
    return torch._C._dispatch_has_kernel(op.name())


def _is_plain(op: Any) -> bool:
    """Whether it has no `out=`, and is not a mere spelling of other ops that autograd sees."""
    has_out = any(argument.is_out for argument in op._schema.arguments)
    return not has_out and not is_composite(op)


def is_composite(op: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
