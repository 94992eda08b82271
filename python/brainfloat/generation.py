"""Answers that are being written, and conversations."""

import json
import weakref
from collections.abc import Callable, Iterator

from brainfloat import _core
from brainfloat.reports import Answer, Chunk, PromptProgress, answer_of, chunk_of

OnPrompt = Callable[[PromptProgress], object] | None


class Generation(Answer, Iterator[Chunk]):
    """An answer as an iterator of its chunks. Its fields fill in as it is looped over.

    Closing it, dropping it or Ctrl-C stops the work.
    """

    def __init__(self, job: _core.Job, on_prompt: OnPrompt) -> None:
        super().__init__()
        self._job = job
        self._on_prompt = on_prompt

    def __next__(self) -> Chunk:
        try:
            for kind, event in self._job:
                fields = json.loads(event)
                if kind == "chunk":
                    chunk = chunk_of(fields)
                    self.text += chunk.text
                    self.tokens += [] if chunk.token is None else [chunk.token]
                    self.reasoning += chunk.reasoning
                    self.content += chunk.content
                    self.tool_calls += chunk.tool_calls
                    self.logprobs += [chunk.logprob] if chunk.logprob else []
                    return chunk
                if kind == "result":
                    vars(self).update(vars(answer_of(fields)))
                elif self._on_prompt:
                    self._on_prompt(PromptProgress(**fields))
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def finish(self) -> str:
        """Runs to the end, and gives the whole text."""
        for _ in self:
            pass
        return self.text

    def close(self) -> None:
        """Stops the answer where it is."""
        self._job.close()


class Chat:
    """A conversation. Each turn runs only the tokens that its KV cache does not hold yet."""

    def __init__(self, start: Callable[[], _core.Chat]) -> None:
        self._start = start
        self._chat = start()
        self._turn: Callable[[], Generation | None] = lambda: None

    def send(self, text: str, *, on_prompt: OnPrompt = None) -> Generation:
        """Starts the answer to `text`. An earlier answer that is unfinished ends where it is."""
        self._end_turn()
        turn = Generation(self._chat.send(text), on_prompt)
        self._turn = weakref.ref(turn)
        return turn

    @property
    def messages(self) -> list[dict[str, str]]:
        """The messages that are still in the context. Asking ends an unfinished answer."""
        self._end_turn()
        messages: list[dict[str, str]] = json.loads(self._chat.messages())
        return messages

    def reset(self) -> None:
        """Forgets the conversation."""
        self._end_turn()
        self._chat = self._start()

    def _end_turn(self) -> None:
        if (turn := self._turn()) is not None:
            turn.close()
