"""Stock transformers on the PyTorch device's CPU back end, against PyTorch's own CPU."""

import copy
import importlib
import os
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import transformers

from report import Row
from workload import MODEL, NEW_TOKENS, PROMPT_TOKENS

TITLE = "transformers on the PyTorch device, CPU back end"
CALLS = 5000


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decoding_speed(model: Any) -> float:
    """An answer of one token takes out the prompt's time."""
    ids = torch.arange(10, 10 + PROMPT_TOKENS, device=model.device)[None]

    def answer(tokens: int) -> object:
        length = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        mask = torch.ones_like(ids)
        return model.generate(
            ids, attention_mask=mask, do_sample=False, pad_token_id=0, **length
        ).cpu()

    return NEW_TOKENS / (seconds(lambda: answer(NEW_TOKENS + 1)) - seconds(lambda: answer(1)))


def microseconds(op: Callable[[], object]) -> float:
    return seconds(lambda: [op() is None for _ in range(CALLS)]) / CALLS * 1e6


def measure(rounds: int, threads: int) -> list[Row]:
    # It registers a device, which the other measurements should not have to live with.
    os.environ.update(BRAINFLOAT_BACKEND="cpu", RAYON_NUM_THREADS=str(threads))
    bt = importlib.import_module("brainfloat.torch")
    narrow = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval()
    models = [bt.to(copy.deepcopy(narrow)), narrow, copy.deepcopy(narrow).float()]
    weight_bytes = bt.memory_allocated() / narrow.num_parameters()
    turns = [[decoding_speed(model) for model in models] for _ in range(rounds + 1)][1:]

    rows = []
    for place, name in ((1, "PyTorch bf16"), (2, "PyTorch fp32")):
        ours, theirs = (median(turn[side] for turn in turns) for side in (0, place))
        ratios = [turn[0] / turn[place] for turn in turns]
        rows.append(Row("decoding, tokens/s", ours, name, theirs, ("≥", 1), ratios))
    x = bt.to(torch.ones(8, 8, dtype=torch.bfloat16))
    ops: dict[str, Callable[[], object]] = {
        "x + x": lambda: x + x,
        "x.add_(0)": lambda: x.add_(0),
        "x.t()": lambda: x.t(),
        "x @ x": lambda: x @ x,
        "x.mean(-1)": lambda: x.mean(-1),
    }
    for name, op in ops.items():
        taken = median(microseconds(op) for _ in range(rounds))
        rows.append(Row(f"`{name}`, µs", taken, "the target", 20, ("≤", 1)))
    return [*rows, Row("bytes a weight", weight_bytes, "bf16", 2, ("≤", 1.01))]
