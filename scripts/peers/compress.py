"""Compressed weights on the CPU: speed beside llama.cpp's formats, and accuracy beside mlx-lm's."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file

import startup
from accuracy import mean_kl
from llama import LlamaCpp
from ours import Json, Ours
from pytorch import PyTorch
from report import Row
from speed import DECODE, MB, beside, interleave, keeping
from workload import NEW_TOKENS, PROMPT_TOKENS, TEXT_IDS, Speed

ROOT = Path(__file__).parents[2]
# Each of our settings, with llama.cpp's format of the same size.
QUANTISED = {"q8": "Q8_0", "q4": "Q4_0"}
LONG_CONTEXT = 2000


def speeds(ours: Ours, llama: LlamaCpp, rounds: int) -> list[Row]:
    flags = {
        "bf16": [],
        "bf16 activations": ["--activations", "bf16"],
        **{name: ["--compress", name] for name in ["lossless", *QUANTISED]},
    }
    runs: dict[str, list[Json]] = {name: [] for name in flags}
    bench = partial(ours.bench, "cpu", "bf16", PROMPT_TOKENS, NEW_TOKENS)
    contenders: dict[str, Callable[[], Speed]] = {
        **{name: keeping(runs[name], partial(bench, *flags[name])) for name in flags},
        **{kind: partial(llama.on_cpu, kind) for kind in ["BF16", *QUANTISED.values()]},
    }
    speed = dict(zip(contenders, interleave(rounds, contenders), strict=True))

    def rows(name: str, against: str, aims: tuple[float, float]) -> list[Row]:
        """The prompt's row and decoding's. An aim of zero is none."""
        peer = f"our {against}" if against in flags else f"llama.cpp {against}"
        pair = zip(beside(speed[name], peer, speed[against], aims), aims, strict=True)
        return [
            replace(row, measure=f"{name}: {row.measure}", target=row.target if aim else None)
            for row, aim in pair
        ]

    size = {name: each[0]["weight_bytes"] / MB for name, each in runs.items()}
    has_bf16_dots = "avx512_bf16" in subprocess.getoutput("cat /proc/cpuinfo")
    return [
        *rows("bf16", "BF16", (0 if has_bf16_dots else 1, 1.05)),
        rows("bf16 activations", "BF16", (1, 0))[0],
        *rows("lossless", "bf16", (0.95, 1.2)),
        Row("lossless: weights, MB", size["lossless"], "our bf16", size["bf16"], ("≤", 0.76)),
        *(row for name, kind in QUANTISED.items() for row in rows(name, kind, (0, 1))),
    ]


def loading(ours: Ours, rounds: int) -> Row:
    pairs = []
    for _ in range(rounds):
        times = []
        for flags in (["--compress", "lossless"], []):
            startup.touch_memory((ours.model / "model.safetensors").stat().st_size)
            times.append(startup.first_token(ours, "--raw", *flags))
        pairs.append(times)
    packed, plain = map(median, zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    return Row("lossless: load and one token, s", packed, "our bf16", plain, ("≤", 1.5), ratios)


def long_context(ours: Ours, rounds: int) -> Row:
    runs = [ours.bench("cpu", "bf16", LONG_CONTEXT, NEW_TOKENS) for _ in range(rounds)]
    shares = [run["decode_share_of_ceiling"] for run in runs]
    speed = median(run["decode_tokens_per_s"] for run in runs)
    measure = f"bf16: {DECODE} after {LONG_CONTEXT} tokens"
    return Row(measure, speed, "reading memory", speed / median(shares), ("≥", 0.8), shares)


def of_mlx(ours: Ours, bits: str) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder:
        path, ids = Path(folder) / "logits.safetensors", ",".join(map(str, TEXT_IDS))
        script = [ROOT / "scripts/mlx-python", ROOT / "tests/models/with_mlx.py"]
        words = [str(word) for word in [*script, ours.model, ids, path, bits]]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        return load_file(path)["logits"].clone()


def accuracy(ours: Ours) -> list[Row]:
    """mlx-lm computes in fp32 here, which is to its advantage."""
    reference = PyTorch.load(ours.model, torch.float32).logits(TEXT_IDS)
    rows = []
    for name in QUANTISED:
        kl = mean_kl(reference, ours.logits("cpu", "bf16", TEXT_IDS, "--compress", name))
        peer = mean_kl(reference, of_mlx(ours, name[1]))
        measure = f"{name}: mean KL from fp32, {len(TEXT_IDS)} tokens"
        rows.append(Row(measure, kl, "mlx-lm", peer, ("≤", 1)))
    return rows


def measure(ours: Ours, llama: LlamaCpp, rounds: int) -> list[Row]:
    return [*speeds(ours, llama, rounds), loading(ours, rounds), long_context(ours, rounds)]
