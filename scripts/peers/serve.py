"""`brainfloat serve`, with one client and with eight, beside `llama-server` on the same weights."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from batch import NEW_TOKENS, PROMPTS
from llama import LlamaCpp
from ours import Ours
from report import Row

TITLE = "The server on the CPU, bf16"
# Of about 1,000 tokens.
DOCUMENT = (Path(__file__).parents[2] / "tests/fixtures/smollm2/long.txt").read_text()


class Server:
    def __init__(self, port: int) -> None:
        self.address = f"http://127.0.0.1:{port}"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready(self) -> bool:
        with contextlib.suppress(urllib.error.URLError), self.opener.open(f"{self.address}/health"):
            return True
        return False

    def ask(self, turns: list[str], count: int) -> tuple[float, str, int]:
        """The seconds, the text and the tokens of a streamed greedy answer."""
        roles = ["user", "assistant"]
        body = {
            "messages": [{"role": roles[i % 2], "content": text} for i, text in enumerate(turns)],
            "max_tokens": count,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        url, headers = f"{self.address}/v1/chat/completions", {"Content-Type": "application/json"}
        start = time.perf_counter()
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with self.opener.open(request) as response:
            lines = response.read().splitlines()
        seconds = time.perf_counter() - start
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        deltas = [choice["delta"] for event in events for choice in event["choices"]]
        text = "".join(delta.get("content") or "" for delta in deltas)
        return seconds, text, events[-1]["usage"]["completion_tokens"]

    def speed(self, clients: int) -> float:
        """Tokens a second over all the prompts."""
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            answers = list(pool.map(lambda prompt: self.ask([prompt], NEW_TOKENS), PROMPTS))
        return sum(tokens for _, _, tokens in answers) / (time.perf_counter() - start)

    def first_tokens(self) -> tuple[float, float]:
        """The seconds to the first token of a long first turn, and of a short second one."""
        first, text, _ = self.ask([DOCUMENT], 1)
        return first, self.ask([DOCUMENT, text, "Say it in one sentence."], 1)[0]


@contextlib.contextmanager
def serving(command: list[Any], threads: int) -> Iterator[Server]:
    """A new process, so that it has none of the prompts in its cache."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [str(word) for word in [*command, "--port", port]]
    env = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdout=quiet, stderr=quiet, env=env) as process:
        try:
            server = Server(port)
            while not server.is_ready():
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} exited with {process.returncode}")
                time.sleep(0.1)
            server.ask(["Hello."], 4)
            yield server
        finally:
            process.kill()


def measure(ours: Ours, llama: LlamaCpp, rounds: int) -> list[Row]:
    on_cpu = ["-t", ours.threads, "-dev", "none", "-np", len(PROMPTS), "-c", 16384]
    commands: dict[str, list[Any]] = {
        "ours": [ours.binary, "serve", "--model", ours.model, "--backend", "cpu"],
        "llama": [os.environ["LLAMA_SERVER"], "-m", llama.weights, *on_cpu],
    }
    runs: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.txt"
        prompts.write_text("\n".join(PROMPTS))
        for _ in range(rounds):
            run = {"generate": ours.answer_all(prompts, NEW_TOKENS, 1)["tokens_per_s"]}
            for name, command in commands.items():
                with serving(command, ours.threads) as server:
                    run[f"{name} 1"] = server.speed(1)
                with serving(command, ours.threads) as server:
                    run[f"{name} 8"] = server.speed(8)
                    run[f"{name} first"], run[f"{name} second"] = server.first_tokens()
            runs.append(run)

    def row(measure: str, own: str, against: str, other: str, target: Any = None) -> Row:
        mine, theirs = (median(run[key] for run in runs) for key in (own, other))
        return Row(measure, mine, against, theirs, target, [run[own] / run[other] for run in runs])

    second = "a second turn's first token, s"
    return [
        row("8 clients, tokens/s", "ours 8", "one client", "ours 1", ("≥", 3)),
        row("8 clients, tokens/s", "ours 8", "llama-server", "llama 8"),
        row("one client, tokens/s", "ours 1", "generate", "generate", ("≥", 0.95)),
        row("one client, tokens/s", "ours 1", "llama-server", "llama 1"),
        row(second, "ours second", "the first turn's", "ours first", ("≤", 0.2)),
        row(second, "ours second", "llama-server", "llama second"),
    ]
