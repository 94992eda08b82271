"""Several answers together, against the same answers one at a time."""

import json
import tempfile
from pathlib import Path
from statistics import median

from ours import Ours
from report import Row

TITLE = "8 sequences on the CPU, bf16"
NEW_TOKENS = 64
PROMPTS = [
    "Why is the sky blue?",
    "Write a short story about a lighthouse.",
    "How does a bicycle work?",
    "Explain what a prime number is, with examples.",
    "Describe the seasons of the year.",
    "What are the steps to bake bread?",
    "Tell me about the history of printing.",
    "Give me five tips for learning a language.",
]


def measure(ours: Ours, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "prompts.jsonl"
        path.write_text("\n".join(json.dumps({"prompt": prompt}) for prompt in PROMPTS))
        pairs = [
            [ours.answer_all(path, NEW_TOKENS, size) for size in (len(PROMPTS), 1)]
            for _ in range(rounds)
        ]
    together, alone = ([pair[side]["tokens_per_s"] for pair in pairs] for side in (0, 1))
    answers = zip(pairs[0][0]["results"], pairs[0][1]["results"], strict=True)
    same = sum(first["tokens"] == second["tokens"] for first, second in answers)
    ratios = [first / second for first, second in zip(together, alone, strict=True)]
    return [
        Row("tokens/s", median(together), "one at a time", median(alone), ("≥", 3), ratios),
        # A near tie between two tokens can fall either way, since sums are taken in another order.
        Row("answers that are the same", same, "all", len(PROMPTS)),
    ]
