"""The keyword arguments of the model API, and their way into the core."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from brainfloat import _core

Path = str | os.PathLike[str]
Prompt = str | Sequence[Mapping[str, object]] | Sequence[int]
"""A text, messages as OpenAI's API spells them, or token ids."""
Data = Path | Sequence[Mapping[str, object]]
"""A file or a folder of examples, or the examples themselves."""
Float = Literal["bf16", "f16", "f32"]


class DeviceOptions(TypedDict, total=False):
    backend: Literal["auto", "gpu", "cpu"]
    dtype: Float | None
    default_limits: bool
    kernel: str | None
    autotune: bool | None
    memory_limit: int | None
    max_tensor_bytes: int | None


class LoadOptions(DeviceOptions, total=False):
    activations: Float
    compress: Literal["lossless", "q8", "q4"] | None
    context: int | None
    random_weights: bool
    lora: Path | None
    revision: str | None


class GenerateOptions(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float]
    logprobs: int | None
    seed: int | None
    stop: str | Sequence[str]
    raw: bool
    system: str | None
    think: bool | None
    template_vars: Mapping[str, object]
    continue_final_message: bool
    tools: Sequence[Mapping[str, object]]
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, object]
    parallel_tool_calls: bool
    schema: Mapping[str, object] | None
    batch_size: int


class EmbedOptions(TypedDict, total=False):
    prompt_name: str | None
    truncate: bool


class DataOptions(TypedDict, total=False):
    prompt_key: str | None
    completion_key: str | None
    text_key: str | None


class EvaluateOptions(DataOptions, total=False):
    max_tokens: int | None


class FinetuneOptions(DataOptions, total=False):
    steps: int | None
    batch_size: int
    max_length: int | None
    learning_rate: float
    schedule: Literal["constant", "cosine"]
    warmup: int | None
    weight_decay: float
    max_grad_norm: float
    rank: int | None
    alpha: float | None
    targets: Sequence[str]
    shuffle: bool
    seed: int
    validate_every: int | None
    activation_bytes: int | None


def to_json(value: object) -> str:
    return json.dumps(value, allow_nan=False, default=os.fspath)


def options_json(options: Mapping[str, object]) -> str:
    """The core takes options by their names in JavaScript. `None` leaves one at its default."""
    given = {}
    for name, value in options.items():
        if value is not None:
            is_one_of_many = name in ("stop", "targets") and isinstance(value, str)
            camel_case = re.sub("_([a-z])", lambda letter: letter[1].upper(), name)
            given[camel_case] = [value] if is_one_of_many else value
    return to_json(given)


def split_json(options: Mapping[str, object], kind: type) -> tuple[str, str]:
    """The options that `kind` declares, and the others."""
    own = {name: value for name, value in options.items() if name in kind.__annotations__}
    others = {name: value for name, value in options.items() if name not in own}
    return options_json(own), options_json(others)


_has_opened = False


def device_defaults() -> dict[str, object]:
    """What the environment asks of a device that is about to be opened."""
    global _has_opened
    if not _has_opened and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_core.mark_forked)
    _has_opened = True
    limit = os.environ.get("BRAINFLOAT_MEMORY_LIMIT")
    return {
        "backend": os.environ.get("BRAINFLOAT_BACKEND", "").lower() or None,
        "memory_limit": int(limit) if limit else None,
    }
