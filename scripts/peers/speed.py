"""Speed and memory, on the GPU and on the CPU."""

import math
import sys
from collections.abc import Callable
from statistics import median

import torch
from safetensors import safe_open
from transformers import AutoTokenizer

from llama import LlamaCpp
from ours import Json, Ours, speed_of
from pytorch import PyTorch
from report import Row
from workload import NEW_TOKENS, PROMPT_TOKENS, TEXT_IDS, Speed

MB = 1e6
PROMPT, DECODE = "prompt, tokens/s", "decoding, tokens/s"


def interleave(rounds: int, contenders: dict[str, Callable[[], Speed]]) -> list[Speed]:
    """Each one's medians. They take turns, so that a busy spell slows them alike."""
    runs: dict[str, list[Speed]] = {name: [] for name in contenders}
    for turn in range(1, rounds + 1):
        for name, run in contenders.items():
            runs[name].append(last := run())
            figures = f"prompt {last.prompt:.1f}, decoding {last.decode:.1f} tokens/s"
            print(f"round {turn}, {name}: {figures}", file=sys.stderr)
    return [
        Speed(median(run.prompt for run in each), median(run.decode for run in each), each)
        for each in runs.values()
    ]


def beside(us: Speed, name: str, peer: Speed, aims: tuple[float, float]) -> list[Row]:
    """The prompt's row and decoding's, each with its ratio in every round."""
    rounds = list(zip(us.rounds, peer.rounds, strict=True))
    prompts = [ours.prompt / theirs.prompt for ours, theirs in rounds]
    decodes = [ours.decode / theirs.decode for ours, theirs in rounds]
    return [
        Row(PROMPT, us.prompt, name, peer.prompt, ("≥", aims[0]), prompts),
        Row(DECODE, us.decode, name, peer.decode, ("≥", aims[1]), decodes),
    ]


def keeping(runs: list[Json], bench: Callable[[], Json]) -> Callable[[], Speed]:
    """A contender that adds each of its reports to `runs`."""

    def run() -> Speed:
        runs.append(bench())
        return speed_of(runs[-1])

    return run


def generate(ours: Ours, backend: str) -> Json:
    """A real run of the benchmark's size, for its memory."""
    prompt = AutoTokenizer.from_pretrained(ours.model).decode(TEXT_IDS[:PROMPT_TOKENS])
    return ours.greedy(backend, prompt, NEW_TOKENS, "--raw")


def count_weights(ours: Ours) -> int:
    with safe_open(ours.model / "model.safetensors", "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.offset_keys())


def gpu(ours: Ours, llama: LlamaCpp, rounds: int) -> list[Row]:
    runs: list[Json] = []
    device = ours.device("gpu")
    us, peer = interleave(
        rounds,
        {
            "brainfloat": keeping(runs, lambda: ours.bench("gpu", "bf16")),
            "llama.cpp": lambda: llama.on_gpu(device),
        },
    )
    facts = runs[0]
    weights, cache = facts["weight_bytes"] / MB, facts["kv_cache_bytes"] / MB
    peak = facts["peak_device_bytes"] / MB
    run = generate(ours, "gpu")
    host = run["peak_resident_bytes"] / MB
    if "llvmpipe" in device["adapter"]:  # its buffers are part of the process
        host -= run["peak_device_bytes"] / MB
    host_ms = median(run["host_seconds_per_token"] for run in runs) * 1e3
    dispatches, layers = facts["dispatches_per_token"], facts["layers"]
    return [
        *beside(us, "llama.cpp", peer, (2, 1.2)),
        # The 0.01 leaves room for padding.
        Row("weights, MB", weights, "weights, millions", count_weights(ours) / MB, ("≤", 2.01)),
        Row("peak device memory, MB", peak, "weights + KV cache", weights + cache, ("≤", 1.2)),
        Row("peak host memory besides, MB", host, "a copy of the weights", weights, ("≤", 1)),
        Row("dispatches a decoded token", dispatches, "layers", layers, ("≤", 6)),
        Row("host time a decoded token, ms", host_ms, "the aim", 1, ("≤", 1)),
    ]


def cpu(ours: Ours, llama: LlamaCpp, rounds: int) -> list[Row]:
    runs: list[Json] = []
    f32_runs: list[Json] = []
    us, us_f32, fp32, bf16, peer = interleave(
        rounds,
        {
            "brainfloat bf16": keeping(runs, lambda: ours.bench("cpu", "bf16")),
            "brainfloat f32": keeping(f32_runs, lambda: ours.bench("cpu", "f32")),
            "PyTorch fp32": PyTorch.load(ours.model, torch.float32).bench,
            "PyTorch bf16": PyTorch.load(ours.model, torch.bfloat16).bench,
            "llama.cpp": llama.on_cpu,
        },
    )
    facts, f32_facts = runs[0], f32_runs[0]
    weights, cache = facts["weight_bytes"] / MB, facts["kv_cache_bytes"] / MB
    bandwidth = median(run["ceilings"]["read_gb_per_s"] for run in runs)
    allowed = bandwidth * 1e9 / facts["weight_bytes"]
    resident = generate(ours, "cpu")["peak_resident_bytes"] / MB
    budget = weights + cache + 150
    return [
        *beside(us, "llama.cpp", peer, (1, 1)),
        *beside(us, "PyTorch fp32", fp32, (1.1, 2.5)),
        Row(PROMPT, us.prompt, "PyTorch bf16", bf16.prompt),
        Row(DECODE, us.decode, "PyTorch bf16", bf16.decode, ("≥", 2.5)),
        Row(PROMPT, us.prompt, "brainfloat f32", us_f32.prompt),
        Row(DECODE, us.decode, "brainfloat f32", us_f32.decode, ("≥", 1.5)),
        Row(DECODE, us.decode, f"reading memory at {bandwidth:.1f} GB/s", allowed, ("≥", 0.7)),
        Row("weights, MB", weights, "brainfloat f32", f32_facts["weight_bytes"] / MB, ("≤", 0.505)),
        Row("peak resident memory, MB", resident, "weights + KV cache + 150", budget, ("≤", 1)),
    ]
