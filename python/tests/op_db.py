"""Runs PyTorch's own op tests on the device, against its CPU. Names as arguments pick entries.

An entry is right if its samples give the CPU's results in f32 and bf16, and in f32 its gradients
too. It is on the device if none of its forward passes fell back.
"""

import argparse
import itertools
import sys
import traceback
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import brainfloat.torch as bt

SHARE_RIGHT = 0.97
ON_DEVICE = 300

CANCELS = "a gradient whose terms cancel comes out as rounding noise, and not as the CPU's noise"
COMPACT = "in bf16, PyTorch chooses a less accurate formula for every device but the CPU"

# The entries that are not right, and why.
WRONG = {
    "sparse.sampled_addmm": "the device has no sparse tensors",
    "sparse.mm.reduce": "the device has no sparse tensors",
    "to_sparse": "the device has no sparse tensors",
    "cdist": "for near points its product cancels, and a gradient is 6e-5 off on a GPU",
    "cov": CANCELS,
    "nn.functional.normalize": CANCELS,
    "nn.functional.linear_cross_entropy.chunked": COMPACT,
    "nn.functional.linear_cross_entropy.chunked_none": COMPACT,
    "nn.functional.multi_head_attention_forward": "in bf16 it is 14% from f64, and the CPU 19%",
    "nn.functional.scaled_dot_product_attention": "for scores near 100, a gradient is 2e-5 off",
    "pca_lowrank": "it projects at random, and the device's numbers are not the CPU's",
    "svd_lowrank": "it projects at random, and the device's numbers are not the CPU's",
}

# Their values are random or unspecified, so only shapes and types are compared.
UNSPECIFIED = """
    bernoulli empty empty_like empty_permuted empty_strided new_empty new_empty_strided normal
    normal.in_place normal.number_mean rand_like randn randn_like uniform nn.functional.dropout
    nn.functional.dropout2d nn.functional.dropout3d nn.functional.alpha_dropout
    nn.functional.feature_alpha_dropout.with_train nn.functional.rrelu resize_ resize_as_
    nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d
""".split()

# They give places among values that may be equal, so the values are compared.
TIES = {"topk", "kthvalue", "median", "sort", "mode"}

# Their statistics stay in f32, as on CUDA.
WIDE_STATISTICS = {
    "native_layer_norm",
    "native_group_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
}

# The relative error allowed, of each value or of the result's largest.
TOLERANCES = {
    torch.float32: (1e-4, 1e-5),
    torch.bfloat16: (1.6e-2, 8e-3),
    torch.float16: (2e-3, 1e-3),
}


class Mismatch(Exception):
    """Values differ by more than is allowed."""


def unmoved(tensor):
    return tensor


def moved(value, move):
    """A copy of a sample's argument that has the same strides, offset and surroundings."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            return move(value.detach().clone())
        whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
        copy = move(whole.clone()).as_strided(value.shape, value.stride(), value.storage_offset())
        return copy.detach().requires_grad_(value.requires_grad)
    if move is bt.to and isinstance(value, str | torch.device) and str(value) == "cpu":
        return bt.to(torch.zeros(1)).device
    return value


def run(entry, sample, move):
    """The results, and the inputs that need gradients."""
    x, args, kwargs = (sample.input, sample.args, sample.kwargs)
    # Some take their indices on the CPU whatever the device.
    kept = args if entry.name == "tensor_split" else None
    x, args, kwargs = tree_map(lambda value: moved(value, move), (x, args, kwargs))
    torch.manual_seed(0)
    result = entry(x, *(kept or args), **kwargs)
    if entry.name == "argsort" and x.dim() > 0:
        result = x.detach().take_along_dim(result, args[0] if args else kwargs.get("dim", -1))
    inputs = [
        leaf for leaf in tree_leaves((x, args, kwargs)) if getattr(leaf, "requires_grad", False)
    ]
    return result, inputs


def widened(value):
    floats = (torch.bfloat16, torch.float32)
    if isinstance(value, torch.Tensor):
        wide = value.detach().double() if value.dtype in floats else value
        return wide.requires_grad_(value.requires_grad)
    return torch.float64 if isinstance(value, torch.dtype) and value in floats else value


def compare(name, got, expected, dtype, same_types=True):
    got, expected = tree_leaves(got), tree_leaves(expected)
    assert len(got) == len(expected), "the results differ in number"
    pairs = list(zip(got, expected, strict=True))
    for ours, theirs in pairs[:1] if name in TIES else pairs:
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or ours != ours and theirs != theirs, f"{ours} for {theirs}"
            continue
        ours, theirs = ours.detach().cpu(), theirs.detach()
        assert ours.shape == theirs.shape, f"shape {ours.shape} for {theirs.shape}"
        if same_types and name not in WIDE_STATISTICS:
            assert ours.dtype == theirs.dtype, f"{ours.dtype} for {theirs.dtype}"
        if name in UNSPECIFIED:
            continue
        tolerances = {"rtol": 0, "atol": 0}
        if theirs.is_floating_point() or theirs.is_complex():
            each, of_largest = TOLERANCES.get(
                ours.dtype if dtype == torch.float32 else dtype, TOLERANCES[torch.float32]
            )
            largest = theirs.abs().nan_to_num(0, 0, 0).max().item() if theirs.numel() else 0
            tolerances = {"rtol": each, "atol": of_largest * max(largest, 0.1)}
        try:
            torch.testing.assert_close(
                ours, theirs, equal_nan=True, check_dtype=False, **tolerances
            )
        except AssertionError as error:
            raise Mismatch(error) from None


def gradients(result, inputs, move):
    outputs = [y for y in tree_leaves(result) if getattr(y, "requires_grad", False)]
    # The phase of a complex eigenvector is arbitrary.
    outputs = [y.abs() if y.is_complex() else y for y in outputs]
    generator = torch.Generator().manual_seed(0)
    weights = [move(torch.randn(y.shape, generator=generator).to(y.dtype)) for y in outputs]
    found = torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else []
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=False)]


def check(entry, dtype, most):
    """Raises if the entry is wrong, and tells whether its forward passes stayed on the device."""
    name = entry.full_name
    needs_grad = dtype == torch.float32 and entry.supports_autograd and name not in UNSPECIFIED
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype, requires_grad=needs_grad))
    step = max(1, -(-len(samples) // most))
    on_device = True
    for sample in itertools.islice(samples, 0, None, step):
        if sample.kwargs.get("dropout_p") or sample.kwargs.get("training") and "attention" in name:
            continue
        expected, cpu_inputs = run(entry, sample, unmoved)
        before = bt.fallbacks()
        got, inputs = run(entry, sample, bt.to)
        on_device &= bt.fallbacks() == before
        with_gradients = needs_grad and name not in TIES
        got_gradients = gradients(got, inputs, bt.to) if with_gradients else []
        try:
            compare(name, got, expected, dtype)
            if with_gradients:
                compare("", got_gradients, gradients(expected, cpu_inputs, unmoved), dtype)
        except Mismatch:
            # The CPU has rounding errors too, so its result in f64 decides.
            exact, wide_inputs = run(entry, sample.transform(widened), unmoved)
            compare(name, got, exact, dtype, same_types=False)
            if with_gradients:
                compare("", got_gradients, gradients(exact, wide_inputs, unmoved), dtype, False)
    return on_device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=1000, help="the most for an entry and type")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    types = (torch.float32, torch.bfloat16)
    entries = [
        entry for entry in op_db if any(entry.supports_dtype(dtype, "cpu") for dtype in types)
    ]
    # The CPU itself cannot run these.
    entries = [entry for entry in entries if not entry.name.startswith("jiterator")]
    entries = [
        entry for entry in entries if entry.full_name in arguments.names or not arguments.names
    ]
    wrong, on_device = set(), 0
    for entry in entries:
        try:
            stayed = [
                check(entry, dtype, arguments.samples)
                for dtype in types
                if entry.supports_dtype(dtype, "cpu")
            ]
            on_device += all(stayed)
        except Exception as error:
            wrong.add(entry.full_name)
            cause = " ".join(str(error).split())[:200]
            cause = WRONG.get(entry.full_name, f"{type(error).__name__}: {cause}")
            print(f"{entry.full_name}: {cause}", flush=True)
            if arguments.names:
                traceback.print_exc(-4)
    right = len(entries) - len(wrong)
    print(f"{right} of {len(entries)} entries are right on {bt.device_info()['adapter']}")
    print(f"{on_device} of them are wholly on the device")
    print("These ops fell back:", " ".join(sorted(bt.fallbacks())))
    reaches_targets = right >= SHARE_RIGHT * len(entries) and on_device >= ON_DEVICE
    return 0 if wrong <= set(WRONG) and (arguments.names or reaches_targets) else 1


if __name__ == "__main__":
    sys.exit(main())
