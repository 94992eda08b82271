"""A model with 2 of 16 experts, beside a dense one that has only the weights that a token uses."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from ours import Json, Ours
from report import Row
from workload import NEW_TOKENS, PROMPT_TOKENS

TITLE = "2 of 16 experts, on random weights"
SIZES: Json = {"vocab_size": 4096, "hidden_size": 768, "num_hidden_layers": 12, "head_dim": 64}
SIZES |= {"num_attention_heads": 12, "num_key_value_heads": 2, "tie_word_embeddings": True}
SPARSE = SIZES | {"model_type": "qwen3_moe", "intermediate_size": 1, "moe_intermediate_size": 1024}
SPARSE |= {"num_experts": 16, "num_experts_per_tok": 2}
DENSE = SIZES | {"model_type": "qwen3", "intermediate_size": 2048}


def bench(ours: Ours, config: Json, backend: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        sizes = (PROMPT_TOKENS, NEW_TOKENS) if backend == "cpu" else (16, 4)
        return replace(ours, model=Path(folder)).bench(backend, "bf16", *sizes, "--random-weights")


def measure(ours: Ours, rounds: int) -> list[Row]:
    rows = []
    for backend in ["cpu", "gpu"]:
        runs = [[bench(ours, each, backend) for each in (SPARSE, DENSE)] for _ in range(rounds)]
        for part in ["decode", "prompt"]:
            times = [[1e3 / run[f"{part}_tokens_per_s"] for run in pair] for pair in runs]
            sparse, dense = (median(column) for column in zip(*times, strict=True))
            ratios = [first / second for first, second in times]
            row = Row(f"{backend}, {part}: ms a token", sparse, "dense", dense, None, ratios)
            rows.append(replace(row, target=("≤", 1.3)) if part == "decode" else row)
    return rows
