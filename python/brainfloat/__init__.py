"""bfloat16 on every GPU: language models here, and a PyTorch device in `brainfloat.torch`."""

from brainfloat._core import __version__
from brainfloat.errors import Error
from brainfloat.generation import Chat, Generation
from brainfloat.model import FinetuneResult, Model, load_model
from brainfloat.reports import (
    Answer,
    Audit,
    Chunk,
    Evaluation,
    Logprob,
    Preview,
    Progress,
    PromptProgress,
    Score,
    ToolCall,
    TrainingStep,
)

__all__ = [
    "Answer",
    "Audit",
    "Chat",
    "Chunk",
    "Error",
    "Evaluation",
    "FinetuneResult",
    "Generation",
    "Logprob",
    "Model",
    "Preview",
    "Progress",
    "PromptProgress",
    "Score",
    "ToolCall",
    "TrainingStep",
    "__version__",
    "load_model",
]
