"""What the tests of the device share."""

import copy
import os
import subprocess
import sys
import textwrap

import torch
from torch.utils._pytree import tree_leaves

import brainfloat.torch as bt

HAS_DEVICE = hasattr(torch, "brainfloat")


def moved(module):
    """A copy on the device, by the shortest way that this PyTorch has."""
    twin = copy.deepcopy(module)
    return twin.to("brainfloat") if HAS_DEVICE else bt.to(twin)


def assert_same(got, expected, **tolerances):
    for ours, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, **tolerances)


def assert_as_on_cpu(program, *tensors, **tolerances):
    """Runs `program` on copies of `tensors` in both places, and compares results and copies."""
    ours = [bt.to(tensor.clone()) for tensor in tensors]
    theirs = [tensor.clone() for tensor in tensors]
    assert_same([program(*ours), ours], [program(*theirs), theirs], **tolerances)


def error_of(got, exact):
    """The relative error of a whole tensor."""
    return ((got.cpu().double() - exact.double()).norm() / exact.double().norm()).item()


def run_python(code, **environment):
    """Runs a program in a process with a device of its own, and gives what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
