"""The PyTorch peer: transformers on the CPU."""

import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from workload import NEW_TOKENS, PROMPT_TOKENS, TEXT_IDS, Speed


class PyTorch:
    def __init__(self, model: Path, dtype: torch.dtype) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=dtype)

    def logits(self, ids: list[int]) -> torch.Tensor:
        with torch.inference_mode():
            return self.model(torch.tensor([ids])).logits[0].float()

    def bench(self) -> Speed:
        self._time(new_tokens=2)  # warm-up
        return self._time(NEW_TOKENS)

    def _time(self, new_tokens: int) -> Speed:
        """A bare loop, without the bookkeeping of `generate`."""
        prompt = torch.tensor([TEXT_IDS[:PROMPT_TOKENS]])
        with torch.inference_mode():
            start = time.perf_counter()
            output = self.model(prompt, use_cache=True, logits_to_keep=1)
            middle = time.perf_counter()
            for _ in range(new_tokens):
                output = self.model(output.logits.argmax(-1), cache=output.cache, use_cache=True)
            end = time.perf_counter()
        assert output.cache.get_seq_length() == PROMPT_TOKENS + new_tokens
        return Speed(PROMPT_TOKENS / (middle - start), new_tokens / (end - middle))
