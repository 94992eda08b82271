"""Language models: loading, generating, embedding, scoring and fine-tuning."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from brainfloat import _core, errors
from brainfloat.generation import Chat, Generation, OnPrompt
from brainfloat.options import (
    Data,
    DataOptions,
    DeviceOptions,
    EmbedOptions,
    EvaluateOptions,
    FinetuneOptions,
    GenerateOptions,
    LoadOptions,
    Path,
    Prompt,
    device_defaults,
    options_json,
    split_json,
    to_json,
)
from brainfloat.reports import (
    Answer,
    Audit,
    Evaluation,
    LayerAudit,
    Preview,
    Progress,
    Score,
    TrainingStep,
    answer_of,
    evaluation_of,
)

if TYPE_CHECKING:
    from typing import Unpack


def load_model(
    model: Path,
    *,
    on_progress: Callable[[Progress], object] | None = None,
    **options: Unpack[LoadOptions],
) -> Model:
    """Loads from a folder, or else by id from the Hugging Face Hub, through its standard cache."""
    device, others = split_json(device_defaults() | options, DeviceOptions)
    job = _core.load_model(os.fspath(model), device, others)
    report = on_progress or (lambda _: None)
    return Model(_result(job, progress=lambda event: report(Progress(**event)), note=warnings.warn))


class Model:
    """A language model on a device. Several threads may use it at once."""

    def __init__(self, model: _core.Model) -> None:
        self._adopt(model)

    def _adopt(self, model: _core.Model) -> None:
        self._model = model
        info = json.loads(model.info())
        self.device: dict[str, str | None] = info["device"]
        """What it runs on, and why: `backend`, `adapter`, `dtype` and `fallback`."""
        self.weight_bytes: int = info["weight_bytes"]
        self.context: int = info["context"]
        """The most tokens in a prompt and its answer together."""
        self.vocabulary_size: int = info["vocabulary_size"]
        self.embedding_size: int | None = info["embedding_size"]
        """The length of the vectors that `embed` gives, if this model embeds."""

    def generate(
        self, prompt: Prompt, *, on_prompt: OnPrompt = None, **options: Unpack[GenerateOptions]
    ) -> Generation:
        """Starts an answer. Loop over it for the chunks, or call `finish` for the whole text."""
        return Generation(self._model.generate(to_json(prompt), options_json(options)), on_prompt)

    def generate_batch(
        self, prompts: Sequence[Prompt], **options: Unpack[GenerateOptions]
    ) -> list[Answer]:
        """Answers several prompts together, which is much faster than one after another."""
        job = self._model.generate_batch(to_json(prompts), options_json(options))
        return [answer_of(answer) for answer in json.loads(_result(job))]

    def chat(self, **options: Unpack[GenerateOptions]) -> Chat:
        """Starts a conversation that keeps its KV cache."""
        model = self._model
        return Chat(lambda: model.chat(options_json(options)))

    def embed(self, texts: Sequence[str], **options: Unpack[EmbedOptions]) -> list[list[float]]:
        """The vector of each text, as sentence-transformers gives it."""
        job = self._model.embed(None, _texts("embed", texts), options_json(options))
        vectors: list[list[float]] = _result(job)
        return vectors

    def rerank(
        self, query: str, texts: Sequence[str], **options: Unpack[EmbedOptions]
    ) -> list[float]:
        """How well each text matches the query, by a cross-encoder. Higher is better."""
        if not isinstance(query, str):
            raise errors.make("argument", f"rerank: expected a string as the query, got {query!r}")
        job = self._model.embed(query, _texts("rerank", texts), options_json(options))
        return [score for (score,) in _result(job)]

    def encode(self, text: str) -> list[int]:
        """The ids of plain text, with the start or end token that the tokenizer adds."""
        return self._model.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of ids, without special tokens."""
        return self._model.decode(tokens)

    def score(self, text: str | Sequence[int]) -> Score:
        """How well the model predicts a plain text, or its ids."""
        tokens = self.encode(text) if isinstance(text, str) else text
        return Score(**json.loads(_result(self._model.score(tokens))))

    def audit(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Audit:
        """Finds each layer's largest activation over a prompt and a short greedy answer."""
        report = json.loads(_result(self._model.audit(to_json(prompt), options_json(options))))
        return Audit([LayerAudit(**layer) for layer in report["layers"]], report["f16_safe"])

    def set_lora(self, lora: Path | None) -> None:
        """Swaps the adapter without loading the weights again; `None` removes it."""
        self._adopt(_result(self._model.with_lora(None if lora is None else os.fspath(lora))))

    def finetune(
        self,
        data: Data,
        *,
        validation: Data | None = None,
        out: Path | None = None,
        resume: bool = False,
        overwrite: bool = False,
        save_every: int | None = None,
        on_step: Callable[[TrainingStep], object] | None = None,
        **options: Unpack[FinetuneOptions],
    ) -> FinetuneResult:
        """Trains a LoRA adapter. This model does not change: the result has the tuned one.

        With `out`, which has to be new or empty, the adapter and a checkpoint are saved there:
        after the first step, every 30 seconds or `save_every` steps, at the end, and if the run is
        interrupted. `resume` goes on from that checkpoint. `overwrite` replaces an earlier run,
        once this one has ended well.
        """
        steps: list[TrainingStep] = []
        report: dict[str, Any] = {}

        def note_step(event: dict[str, Any]) -> None:
            steps.append(TrainingStep(**event))
            if on_step:
                on_step(steps[-1])

        folder = _claim(out, resume, overwrite, save_every)
        training = None
        try:
            training = self._start_training(data, validation, options)
            tuned = _result(training.run(folder), step=note_step, report=report.update)
        finally:
            if folder:
                folder.close(training)
        return FinetuneResult(model=Model(tuned), _training=training, **report)

    def preview(
        self, data: Data, *, validation: Data | None = None, **options: Unpack[FinetuneOptions]
    ) -> Preview:
        """Trains nothing. Says how `finetune` would understand the data."""
        return Preview(**json.loads(self._start_training(data, validation, options).preview(3)))

    def evaluate(self, data: Data, **options: Unpack[EvaluateOptions]) -> Evaluation:
        """Gives the loss on held-out data, and the model's answers beside the expected ones."""
        keys, others = split_json(options, DataOptions)
        job = _dataset("data", data, keys).evaluate(self._model, others)
        return evaluation_of(json.loads(_result(job)))

    def _start_training(
        self, data: Data, validation: Data | None, options: FinetuneOptions
    ) -> _core.Training:
        keys, others = split_json(options, DataOptions)
        examples = _dataset("data", data, keys)
        held_out = None if validation is None else _dataset("validation", validation, keys)
        job = _core.Training.start(self._model, examples, held_out, others)
        training: _core.Training = _result(job)
        return training


@dataclass(frozen=True)
class FinetuneResult:
    """A finished run. Each of `validation_losses` has a `step` and a `loss`."""

    model: Model
    """The model with the trained adapter. It shares the frozen weights."""
    steps: int
    losses: list[float]
    validation_losses: list[dict[str, float]]
    examples: int
    skipped: int
    truncated: int
    validation_skipped: int
    tokens_per_s: float
    peak_device_bytes: int
    _training: _core.Training = field(repr=False)

    def save(self, folder: Path) -> None:
        """Writes the adapter as PEFT's files, and a checkpoint, in place of any that are there."""
        self._training.save(folder)


def _result(job: _core.Job, **listeners: Callable[[Any], object]) -> Any:
    """Waits for a job's result. Each other event goes to the listener that is named after it."""
    with closing(job):
        for kind, event in job:
            if kind == "result":
                return event
            if kind in listeners:
                listeners[kind](json.loads(event))
    raise errors.Error("the work ended without a result")


def _texts(op: str, texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise errors.make("argument", f"{op}: expected a list of texts, got one string")
    return list(texts)


def _dataset(name: str, data: Data, keys: str) -> _core.Dataset:
    if isinstance(data, str | os.PathLike):
        return _core.Dataset.read(data, keys)
    return _core.Dataset.parse(name, "\n".join(map(to_json, data)), keys)


def _claim(
    out: Path | None, resume: bool, overwrite: bool, save_every: int | None
) -> _core.RunFolder | None:
    if resume and overwrite:
        raise errors.make("argument", "finetune: give `resume` or `overwrite`, and not both")
    if save_every is not None and not (isinstance(save_every, int) and 0 < save_every < 2**32):
        cause = f"expected a whole number from 1 on for `save_every`, got {save_every!r}"
        raise errors.make("argument", f"finetune: {cause}")
    if out is not None:
        return _core.RunFolder(out, bool(resume), bool(overwrite), save_every)
    for name, value in {"resume": resume, "overwrite": overwrite, "save_every": save_every}.items():
        if value:
            raise errors.make("argument", f"finetune: `{name}` needs `out`")
    return None
