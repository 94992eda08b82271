"""Times a llama.cpp that was built for this processor. It runs in that build's own Python.

usage: llama_built_here.py WEIGHTS THREADS PROMPT_TOKENS NEW_TOKENS FORMAT
It prints the tokens a second of the prompt and of decoding, as a JSON list.
"""

import json
import sys
import time
from pathlib import Path

import llama_cpp
import numpy as np


def in_format(weights: Path, kind: str) -> Path:
    """llama.cpp's own quantiser writes it beside the bf16 file, once."""
    path = weights.with_name(weights.name.replace("bf16", kind.lower()))
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        partial = path.with_suffix(".partial")
        llama_cpp.set_verbose(False)
        if llama_cpp.llama_model_quantize(bytes(weights), bytes(partial), settings):
            raise SystemExit(f"llama.cpp could not write {kind}")
        partial.rename(path)
    return path


def main() -> None:
    threads, prompt_tokens, new_tokens = map(int, sys.argv[2:5])
    model = llama_cpp.Llama(
        str(in_format(Path(sys.argv[1]), sys.argv[5])),
        n_ctx=prompt_tokens + new_tokens,
        n_threads=threads,
        n_threads_batch=threads,
        verbose=False,
    )
    vocabulary = model.n_vocab()

    def next_token(tokens: list[int]) -> int:
        # `eval` only fills a batch and calls `llama_decode`.
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (vocabulary,)).argmax())

    def run(count: int) -> list[float]:
        model.reset()
        start = time.perf_counter()
        token = next_token([i * 127 % vocabulary for i in range(prompt_tokens)])
        middle = time.perf_counter()
        for _ in range(count):
            token = next_token([token])
        return [prompt_tokens / (middle - start), count / (time.perf_counter() - middle)]

    run(4)
    print(json.dumps(run(new_tokens)))


if __name__ == "__main__":
    main()
