"""Runs the brainfloat binary."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from workload import NEW_TOKENS, PROMPT_TOKENS, Speed

Json = dict[str, Any]


@dataclass(frozen=True)
class Ours:
    binary: Path
    model: Path
    threads: int

    def _run(self, *command: object) -> Json:
        words = [str(word) for word in command]
        env = os.environ | {"RAYON_NUM_THREADS": str(self.threads)}
        done = subprocess.run(words, input="", capture_output=True, text=True, env=env)
        if done.returncode != 0:
            raise SystemExit(f"brainfloat exited with {done.returncode}:\n{done.stderr}")
        result: Json = json.loads(done.stdout)
        return result

    def _compute(self, backend: str, dtype: str, *args: object, measured: bool = False) -> Json:
        launcher = [sys.executable, Path(__file__).with_name("peak_memory.py")] if measured else []
        flags = ["--model", self.model, "--backend", backend, "--dtype", dtype, "--json"]
        result = self._run(*launcher, self.binary, *args, *flags)
        device = result["device"]
        on_cpu = device["backend"] == "cpu"
        if device["fallback"] or device["dtype"] != dtype or on_cpu != (backend == "cpu"):
            raise SystemExit(f"asked for {dtype} on the {backend}, but got {device}")
        return result

    def device(self, backend: str) -> Json:
        device: Json = self._run(self.binary, "doctor", "--backend", backend, "--json")["device"]
        return device

    def bench(
        self,
        backend: str,
        dtype: str,
        prompt_tokens: int = PROMPT_TOKENS,
        new_tokens: int = NEW_TOKENS,
        *flags: str,
    ) -> Json:
        sizes = ["--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens]
        return self._compute(backend, dtype, "bench", "model", *sizes, *flags)

    def matmul(self, dtype: str, size: str) -> Json:
        return self._compute("gpu", dtype, "bench", "matmul", "--size", size)

    def logits(self, backend: str, dtype: str, ids: list[int], *flags: str) -> torch.Tensor:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "logits.safetensors"
            listed = ",".join(map(str, ids))
            self._compute(backend, dtype, "score", "--ids", listed, "--logits", path, *flags)
            return load_file(path)["logits"].clone()

    def greedy(self, backend: str, prompt: str, count: int, *flags: str) -> Json:
        """The result of `generate`, with `peak_resident_bytes` added."""
        args = ["generate", prompt, "--temperature", 0, "--max-tokens", count, *flags]
        return self._compute(backend, "bf16", *args, measured=True)

    def answer_all(self, prompts: Path, count: int, batch_size: int) -> Json:
        """The result of `generate --input` on the CPU."""
        flags = ["--temperature", 0, "--max-tokens", count, "--batch-size", batch_size]
        return self._compute("cpu", "bf16", "generate", "--input", prompts, *flags)

    def embed(self, texts: Path) -> Json:
        """The result of `embed --input` on the CPU, with `peak_resident_bytes` added."""
        return self._compute("cpu", "bf16", "embed", "--input", texts, measured=True)

    def finetune(self, *flags: object) -> Json:
        """The result of `finetune` on the CPU, with `peak_resident_bytes` added."""
        with tempfile.TemporaryDirectory() as out:
            return self._compute("cpu", "bf16", "finetune", "--out", out, *flags, measured=True)


def speed_of(bench: Json) -> Speed:
    return Speed(bench["prompt_tokens_per_s"], bench["decode_tokens_per_s"])
