"""Checks that PEFT loads our adapters and transformers our merged models, to our logits.

`finetune/learning.rs` runs it in the full tests, with the binary and an adapter for SmolLM2.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from peft import PeftModel
from safetensors.torch import load_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Whole layers, some modules, one layer of a loaded adapter, and a multimodal model's names.
TINY: dict[str, list[object]] = {
    "llama/odd": [],
    "families/qwen3_tied": ["--targets", "k_proj,up_proj", "--rank", 5, "--alpha", 2.5],
    "llama/biased": ["--lora", FIXTURES / "lora/biased"],
    "families/qwen2": ["--lora", FIXTURES / "lora/qwen2"],
    "families/gemma3_nested": [],
}
# Adapters of other trainers, to be trained further, saved and merged.
FOREIGN = ["head", "embedding", "saved", "saved_tied", "norms", "vision", "mlx", "mlx_embedding"]


def brainfloat(*args: object) -> None:
    command = [sys.argv[1], *map(str, args)]
    if args[0] != "merge":
        command += ["--backend", "cpu", "--dtype", "f32"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def load(model: str | Path) -> Any:
    kind = getattr(hf, hf.AutoConfig.from_pretrained(model).architectures[0])
    loaded, report = kind.from_pretrained(model, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return loaded


def check(model: str | Path, adapter: Path, ids: list[int], scratch: Path) -> None:
    both, path = ["--model", model, "--lora", adapter], scratch / "logits.safetensors"
    brainfloat("score", *both, "--ids", ",".join(map(str, ids)), "--logits", path)
    brainfloat("merge", *both, "--out", scratch / "merged")
    ours = load_file(path)["logits"]

    def error(theirs: Any) -> float:
        return float((theirs(torch.tensor([ids])).logits[0] - ours).abs().max() / ours.abs().max())

    base = load(model)
    without = error(base)
    # PEFT only warns of a key that it misses.
    with warnings.catch_warnings(action="error", category=UserWarning):
        # It gives this advice for any adapter on a tied head, its own too.
        warnings.filterwarnings("ignore", message="Model has `tie_word_embeddings=True`")
        adapted = error(PeftModel.from_pretrained(base, adapter))
    merged = error(load(scratch / "merged"))
    hf.AutoTokenizer.from_pretrained(scratch / "merged")
    print(f"{Path(model).name}: PEFT {adapted:.1e}, merged {merged:.1e}, no adapter {without:.1e}")
    assert max(adapted, merged) < 1e-4 and without > 1e-2


def check_tiny(name: str, flags: list[object], scratch: Path) -> None:
    model, adapter = scratch / Path(name).name, scratch / "adapter"
    shutil.copytree(FIXTURES / name, model)
    for file in (FIXTURES / "lora").glob("tokenizer*.json"):
        shutil.copy(file, model)
    data = ["--data", FIXTURES / "lora/data.jsonl", "--learning-rate", 0.01]
    brainfloat("finetune", "--model", model, "--out", adapter, *data, *flags)
    check(model, adapter, list(range(3, 40)), scratch)


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    cases = list(TINY.items())
    for lora in (FIXTURES / "adapters" / name for name in FOREIGN):
        cases.append((json.loads((lora / "expected.json").read_text())["model"], ["--lora", lora]))
    for name, flags in cases:
        with tempfile.TemporaryDirectory() as folder:
            check_tiny(name, flags, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        ids = json.loads((FIXTURES / "smollm2/expected.json").read_text())["ids"][:64]
        check(SMOLLM2, Path(sys.argv[2]), ids, Path(folder))
