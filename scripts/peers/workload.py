"""The work that every contender does."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 128
NEW_TOKENS = 32

_FIXTURE = Path(__file__).parents[2] / "tests/fixtures/smollm2/expected.json"
EXPECTED = json.loads(_FIXTURE.read_text())
TEXT_IDS: list[int] = EXPECTED["ids"]


@dataclass(frozen=True)
class Speed:
    """Tokens a second: reading the prompt, then decoding after it."""

    prompt: float
    decode: float
    # For medians, the rounds that they are of.
    rounds: Sequence["Speed"] = ()


def model_folder(model: str = MODEL) -> Path:
    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=patterns))
