"""Measures brainfloat beside PyTorch and llama.cpp. Exits with 1 if it misses a target."""

import argparse
import functools
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch
import transformers

import accuracy
import batch
import compress
import embed
import experts
import finetune
import hardware
import scaling
import serve
import speed
import startup
import torch_device
from llama import LlamaCpp
from ours import Ours
from report import Row, print_table
from workload import MODEL, NEW_TOKENS, PROMPT_TOKENS, model_folder

SECTIONS = ["accuracy", "gpu", "cpu", "compress", "batch", "serve", "embed", "experts"]
SECTIONS += ["finetune", "torch"]
# These take long, or need a large download or a GPU.
ON_REQUEST = ["large", "startup", "scaling", "hardware"]


def cpu_name() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else os.uname().machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-peers", description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS + ON_REQUEST))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every contender")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.sections) - {*SECTIONS, *ON_REQUEST}:
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    sections = args.sections or SECTIONS
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(args.threads)
    ours = Ours(args.binary, model_folder(), args.threads)
    llama = functools.partial(LlamaCpp, ours.model, args.cache, args.threads)

    print(f"# {MODEL}\n")
    print(f"- CPU: {cpu_name()}, {args.threads} threads")
    if {"accuracy", "gpu", "hardware"} & set(sections):
        device = ours.device("gpu")
        print(f"- Adapter: {device['adapter']}, {device['backend']}")
    print(f"- Peers: PyTorch {torch.__version__}, transformers {transformers.__version__}")
    print(f"- Speeds: {PROMPT_TOKENS} prompt tokens, then {NEW_TOKENS} new ones;", end=" ")
    print(f"the median of {args.rounds} interleaved rounds", flush=True)

    rows: list[Row] = []
    if "accuracy" in sections:
        rows += print_table("Accuracy", accuracy.measure(ours))
    if "gpu" in sections:
        rows += print_table("GPU, bf16", speed.gpu(ours, llama(), args.rounds))
    if "cpu" in sections:
        rows += print_table("CPU, bf16", speed.cpu(ours, llama(), args.rounds))
    if "compress" in sections:
        measured = compress.measure(ours, llama(), args.rounds) + compress.accuracy(ours)
        rows += print_table("CPU, plain and compressed", measured)
    if "large" in sections:
        large = replace(ours, model=model_folder(startup.MODEL))
        peer = LlamaCpp(large.model, args.cache, args.threads)
        rows += print_table(startup.MODEL, compress.measure(large, peer, args.rounds))
    if "batch" in sections:
        rows += print_table(batch.TITLE, batch.measure(ours, args.rounds))
    if "serve" in sections:
        rows += print_table(serve.TITLE, serve.measure(ours, llama(), args.rounds))
    if "embed" in sections:
        rows += print_table(embed.TITLE, embed.measure(ours, args.rounds))
    if "experts" in sections:
        rows += print_table(experts.TITLE, experts.measure(ours, args.rounds))
    if "finetune" in sections:
        rows += print_table(finetune.TITLE, finetune.measure(ours, args.rounds))
    if "torch" in sections:
        rows += print_table(torch_device.TITLE, torch_device.measure(args.rounds, args.threads))
    if "startup" in sections:
        rows += print_table(startup.TITLE, startup.measure(ours, args.rounds))
    if "hardware" in sections:
        rows += print_table("A hardware GPU, bf16", hardware.measure(ours, args.rounds))
    if "scaling" in sections:
        scaling.print_table(ours)
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
