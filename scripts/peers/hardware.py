"""A hardware GPU against its own ceilings and against PyTorch, with SmolLM2-1.7B's shape."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from ours import Ours, speed_of
from pytorch import PyTorch
from report import Row
from shapes import write_config
from speed import DECODE, PROMPT, interleave
from workload import NEW_TOKENS, PROMPT_TOKENS

MODEL = "1.7B"
MATMUL = "4096,4096,4096"
# In f32 this is the largest matrix that every GPU can bind.
MATVEC = "1,4096,8192"


def measure(ours: Ours, rounds: int) -> list[Row]:
    if fallback := ours.device("auto")["fallback"]:
        raise SystemExit(f"there is no hardware GPU to measure: {fallback}")
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        print("\nNo model is compared: this PyTorch sees no GPU. REFERENCE_PYTHON selects another.")
        return kernels(ours)
    return kernels(ours) + model(ours, device, rounds)


def kernels(ours: Ours) -> list[Row]:
    matmul = ours.matmul("bf16", MATMUL)
    matvec, matvec_f32 = ours.matmul("bf16", MATVEC), ours.matmul("f32", MATVEC)
    peak, copy = matmul["ceilings"]["gflops"], matvec["ceilings"]["copy_gb_per_s"]
    rates = [1 / run["seconds"] for run in (matvec, matvec_f32)]
    return [
        Row(f"matmul {MATMUL}, GFLOP/s", matmul["gflops"], "fp32 peak", peak, ("≥", 0.5)),
        Row(f"matvec {MATVEC}, GB/s", matvec["gb_per_s"], "copy", copy, ("≥", 0.75)),
        Row(f"matvec {MATVEC}, a second", rates[0], "brainfloat f32", rates[1], ("≥", 1.7)),
    ]


def model(ours: Ours, device: torch.device, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as parent:
        large = replace(ours, model=write_config(MODEL, Path(parent)))
        work = (PROMPT_TOKENS, NEW_TOKENS, "--random-weights")
        us, peer = interleave(
            rounds,
            {
                "brainfloat": lambda: speed_of(large.bench("gpu", "bf16", *work)),
                "PyTorch": PyTorch.random(large.model, device).bench,
            },
        )
    return [
        Row(PROMPT, us.prompt, f"PyTorch eager, {device}", peer.prompt),
        Row(DECODE, us.decode, f"PyTorch eager, {device}", peer.decode, ("≥", 2)),
    ]
