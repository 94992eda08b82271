"""LoRA training on the CPU: speed and memory beside PEFT, and memory at ten times the length."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from transformers import AutoTokenizer

from ours import Json, Ours
from report import Row
from workload import TEXT_IDS

LENGTH, STEPS, RANK = 128, 4, 8
# For each batch size, the least speed and the most memory beside PEFT's.
AIMS = {1: (1, 0.5), 4: (1.3, 1 / 3)}
BATCHES = list(AIMS)
TITLE = f"LoRA of rank {RANK} on the CPU, {STEPS} steps on examples of {LENGTH} tokens"
MB = 1e6
HERE = Path(__file__).parent


def write_examples(ours: Ours, path: Path) -> None:
    """Texts that are longer than any limit here, so that each is cut to exactly that."""
    tokenizer = AutoTokenizer.from_pretrained(ours.model)
    ids = TEXT_IDS * (1 + 20 * LENGTH // len(TEXT_IDS))
    texts = (tokenizer.decode(ids[16 * i :][: 12 * LENGTH]) for i in range(STEPS * max(BATCHES)))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def train(ours: Ours, data: Path, length: int, batch: int, steps: int) -> Json:
    sizes = ["--max-length", length, "--batch-size", batch, "--steps", steps, "--rank", RANK]
    return ours.finetune("--data", data, *sizes, "--no-shuffle", "--schedule", "constant")


def train_peft(ours: Ours, data: Path, batch: int) -> Json:
    """In a process of its own, for its peak memory."""
    command = [sys.executable, HERE / "peak_memory.py", sys.executable, HERE / "finetune_peft.py"]
    arguments = [ours.model, data, LENGTH, batch, STEPS, RANK, ours.threads]
    result: Json = json.loads(subprocess.check_output([str(word) for word in command + arguments]))
    return result


def beside_peft(ours: Ours, data: Path, batch: int, rounds: int) -> list[Row]:
    pairs = []
    for turn in range(1, rounds + 1):
        pairs.append(
            pair := (train(ours, data, LENGTH, batch, STEPS), train_peft(ours, data, batch))
        )
        speeds = " and ".join(f"{run['tokens_per_s']:.1f}" for run in pair)
        print(
            f"round {turn}, batch {batch}, brainfloat and PEFT: {speeds} tokens/s", file=sys.stderr
        )
        # Both adapters start by changing nothing, so other losses would mean other work.
        if abs(pair[0]["losses"][0] / pair[1]["losses"][0] - 1) > 1e-3:
            raise SystemExit(f"the first losses differ: {pair}")
    faster, share = AIMS[batch]
    speed, peak = (
        [median(pair[side][key] for pair in pairs) / unit for side in (0, 1)]
        for key, unit in [("tokens_per_s", 1), ("peak_resident_bytes", MB)]
    )
    return [
        Row(f"batch {batch}, tokens/s", speed[0], "PEFT fp32", speed[1], ("≥", faster)),
        Row(
            f"batch {batch}, peak resident memory, MB", peak[0], "PEFT fp32", peak[1], ("≤", share)
        ),
    ]


def at_ten_times(ours: Ours, data: Path) -> list[Row]:
    short, long = (train(ours, data, length, 1, 1) for length in (LENGTH, 10 * LENGTH))
    besides = [(run["peak_device_bytes"] - run["weight_bytes"]) / MB for run in (long, short)]
    resident = [run["peak_resident_bytes"] / MB for run in (long, short)]
    start, against = f"{10 * LENGTH} tokens", f"{LENGTH} tokens"
    return [
        Row(
            f"{start}, tensors besides the weights, MB", besides[0], against, besides[1], ("≤", 10)
        ),
        Row(f"{start}, peak resident memory, MB", resident[0], against, resident[1]),
        Row(f"{start}, tokens/s", long["tokens_per_s"], against, short["tokens_per_s"]),
    ]


def measure(ours: Ours, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_examples(ours, data := Path(folder) / "texts.jsonl")
        rows = [row for batch in BATCHES for row in beside_peft(ours, data, batch, rounds)]
        return rows + at_ten_times(ours, data)
