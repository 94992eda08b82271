"""What the model API gives back."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

StopReason = Literal["eos", "length", "stop", "context"]


@dataclass(frozen=True)
class Progress:
    """How many bytes of a download, or of the weights, have arrived."""

    phase: Literal["download", "load"]
    file: str | None
    done: int
    total: int


@dataclass(frozen=True)
class PromptProgress:
    """How many of a prompt's tokens have run. `reused` of those came from the KV cache."""

    read: int
    total: int
    reused: int


@dataclass(frozen=True)
class ToolCall:
    """A model's request that a tool be run. Its `arguments` are a JSON object, as text."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Logprob:
    """How likely the model found a token. `top` has the likeliest ones in its place."""

    token: int
    text: str
    logprob: float
    top: list["Logprob"]


def logprob_of(fields: dict[str, Any]) -> Logprob:
    top = [logprob_of(other) for other in fields.get("top", [])]
    return Logprob(fields["token"], fields["text"], fields["logprob"], top)


@dataclass(frozen=True)
class Chunk:
    """A token and its text. Half a character, or what may begin a stop string, waits."""

    text: str
    token: int | None
    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprob: Logprob | None = None


def chunk_of(fields: dict[str, Any]) -> Chunk:
    calls = [ToolCall(**call) for call in fields["tool_calls"]]
    logprob = fields["logprob"] and logprob_of(fields["logprob"])
    return replace(Chunk(**fields), tool_calls=calls, logprob=logprob)


@dataclass
class Answer:
    """What a model wrote. `stop_reason` is `None` while it runs, and if it was cut short."""

    text: str = ""
    prompt_tokens: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    stop_reason: StopReason | None = None
    reused_tokens: int = 0
    """How many of the prompt's tokens the KV cache already held."""
    forgotten_messages: int = 0
    """How many of a chat's oldest messages were dropped to make room."""
    reasoning: str = ""
    """What the model thought before it answered."""
    content: str = ""
    """The text without its reasoning and its tool calls."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    def to_message(self) -> dict[str, object]:
        """The answer as a turn of the next prompt."""
        return {
            "role": "assistant",
            "content": self.content,
            "reasoning_content": self.reasoning,
            "tool_calls": [asdict(call) for call in self.tool_calls],
        }


def answer_of(fields: dict[str, Any]) -> Answer:
    calls = [ToolCall(**call) for call in fields.get("tool_calls", [])]
    logprobs = [logprob_of(logprob) for logprob in fields.get("logprobs", [])]
    content = fields.get("content", fields["text"])
    return replace(Answer(**fields), content=content, tool_calls=calls, logprobs=logprobs)


@dataclass(frozen=True)
class Score:
    """How well a model predicts a text. One token alone has no perplexity."""

    token_count: int
    perplexity: float | None


@dataclass(frozen=True)
class LayerAudit:
    name: str
    max_abs: float
    f16_safe: bool


@dataclass(frozen=True)
class Audit:
    """Each layer's largest activation, against fp16's limit."""

    layers: list[LayerAudit]
    f16_safe: bool


@dataclass(frozen=True)
class TrainingStep:
    """One update. The loss is from before it, and the validation loss from after."""

    step: int
    steps: int
    loss: float
    tokens_per_s: float
    validation_loss: float | None


@dataclass(frozen=True)
class Preview:
    """How data would be trained on. Each of `texts` has its `line`, and `spans` of its tokens."""

    data: str
    validation: str | None
    steps: int
    examples: int
    skipped: int
    truncated: int
    tokens: int
    counted_tokens: int
    longest: int
    texts: list[dict[str, Any]]


@dataclass(frozen=True)
class EvaluatedExample:
    line: int
    prompt: str
    expected: str
    answer: str
    matches: bool
    stop_reason: StopReason


@dataclass(frozen=True)
class Evaluation:
    """A model's loss and answers on held-out data. With an adapter, `base` has them without."""

    loss: float
    exact_match: float | None
    examples: list[EvaluatedExample]
    base: "Evaluation | None"


def evaluation_of(report: dict[str, Any]) -> Evaluation:
    examples = [EvaluatedExample(**example) for example in report["examples"]]
    base = evaluation_of(report["base"]) if report.get("base") else None
    return Evaluation(report["loss"], report["exact_match"], examples, base)
