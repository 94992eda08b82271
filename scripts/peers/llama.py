"""The llama.cpp peer: a build for this processor on the CPU, and llama-bench on a GPU."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from to_gguf import write_gguf
from workload import NEW_TOKENS, PROMPT_TOKENS, Speed

# The prefix of llama.cpp's device names, by the name of our back end.
DEVICES = {"vulkan": "Vulkan", "metal": "MTL"}


class LlamaCpp:
    def __init__(self, model: Path, cache: Path, threads: int) -> None:
        self.threads = threads
        self.weights = cache / f"{model.name}.gguf"  # the folder's name is the revision
        if not self.weights.exists():
            write_gguf(model, self.weights)

    def on_cpu(self, kind: str = "BF16") -> Speed:
        """`kind` is one of llama.cpp's formats."""
        script = Path(__file__).with_name("llama_built_here.py")
        sizes = [self.threads, PROMPT_TOKENS, NEW_TOKENS, kind]
        words = [str(word) for word in [os.environ["LLAMA_PYTHON"], script, self.weights, *sizes]]
        return Speed(*json.loads(subprocess.check_output(words, text=True)))

    def on_gpu(self, device: dict[str, Any]) -> Speed:
        """Runs where brainfloat did: `device` is from our JSON."""
        prompt = self._rate(device, "-p", PROMPT_TOKENS, "-n", 0)
        return Speed(prompt, self._rate(device, "-p", 0, "-n", NEW_TOKENS, "-d", PROMPT_TOKENS))

    def _rate(self, device: dict[str, Any], *work: object) -> float:
        place = ["-ngl", 99, "-sm", "none"]
        command = [os.environ["LLAMA_BENCH"], "-m", self.weights, "-t", self.threads, *place, *work]
        words = [str(word) for word in [*command, "-r", 1, "-o", "json", "-v"]]
        env = dict(os.environ)
        if "llvmpipe" in device["adapter"]:
            env.setdefault("GGML_VK_VISIBLE_DEVICES", "0")  # or it passes over software adapters
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=env)
        if done.returncode != 0:
            raise SystemExit(f"llama-bench failed:\n{done.stderr[-2000:]}")
        check_offloaded(done.stderr, device["backend"], device["adapter"])
        (result,) = json.loads(done.stdout)
        return float(result["avg_ts"])


def check_offloaded(log: str, backend: str, adapter: str) -> None:
    """llama.cpp runs on the CPU without complaint when it finds no GPU."""
    if backend not in DEVICES:
        raise SystemExit(f"brainfloat ran on {backend}, which llama.cpp does not have")
    used = re.search(rf"using device {DEVICES[backend]}\d* \((.*)", log)
    if not used or adapter not in used[1]:
        raise SystemExit(f"llama.cpp did not use {adapter}; set GGML_VK_VISIBLE_DEVICES to it")
    if not re.search(r"offloaded (\d+)/\1 layers to GPU", log):
        raise SystemExit("llama.cpp kept some layers on the CPU")
