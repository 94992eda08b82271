"""A thousand sentences through MiniLM, beside sentence-transformers. Each runs in a new process."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from report import Row

if TYPE_CHECKING:
    from ours import Ours

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TITLE = "1,000 sentences through MiniLM on the CPU, bf16 beside fp32"
WORDS = (Path(__file__).parents[2] / "tests/fixtures/smollm2/long.txt").read_text().split()
# Of 5 to 30 words. web/peers/embed.js makes the same.
SENTENCES = [" ".join(WORDS[i * 7 % (len(WORDS) - 30) :][: 5 + i * 11 % 26]) for i in range(1000)]


def run_peer(threads: int) -> dict[str, Any]:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MODEL, device="cpu", model_kwargs={"dtype": torch.float32})
    model.encode(SENTENCES[:32])
    start = time.perf_counter()
    vectors = model.encode(SENTENCES)
    seconds = time.perf_counter() - start
    return {"texts_per_s": len(SENTENCES) / seconds, "embeddings": vectors[:50].tolist()}


def measure(ours: "Ours", rounds: int) -> list[Row]:
    launcher = [sys.executable, str(Path(__file__).with_name("peak_memory.py"))]
    command = [*launcher, sys.executable, __file__, str(ours.threads)]
    mine, peers = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sentences.txt"
        path.write_text("\n".join(SENTENCES))
        for _ in range(rounds):
            mine.append(replace(ours, model=Path(MODEL)).embed(path))
            peers.append(json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)))

    def row(measure: str, key: str, unit: float, target: Any) -> Row:
        own, other = ([run[key] / unit for run in runs] for runs in (mine, peers))
        ratios = [a / b for a, b in zip(own, other, strict=True)]
        return Row(measure, median(own), "sentence-transformers", median(other), target, ratios)

    pairs = zip(mine[0]["embeddings"], peers[0]["embeddings"], strict=False)
    cosine = min(sum(a * b for a, b in zip(*pair, strict=True)) for pair in pairs)
    return [
        row("sentences/s", "texts_per_s", 1, ("≥", 1.2)),
        row("peak resident MB", "peak_resident_bytes", 1e6, ("≤", 0.5)),
        Row("1 − the least cosine", 1 - cosine, "the limit", 0.0005, ("≤", 1)),
    ]


if __name__ == "__main__":
    print(json.dumps(run_peer(int(sys.argv[1]))))
