"""The time from starting the command to its first token, against that of reading the weights."""

import mmap
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from ours import Ours
from report import Row
from workload import model_folder

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TITLE = f"Start-up of {MODEL} on the CPU"
PROMPT = "Why is the sky blue?"
STREAM_BYTES = 1 << 20


def first_token(ours: Ours, *more: str) -> float:
    flags = ["--model", str(ours.model), "--backend", "cpu", "--temperature", "0", *more]
    command = [str(ours.binary), "generate", PROMPT, "--max-tokens", "1", *flags]
    env = os.environ | {"RAYON_NUM_THREADS": str(ours.threads)}
    pipe = subprocess.PIPE
    start = time.perf_counter()
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
    ) as child:
        assert child.stdout
        text = child.stdout.read(1)
        seconds = time.perf_counter() - start
        _, errors = child.communicate()
    if child.returncode != 0 or not text:
        raise SystemExit(f"brainfloat exited with {child.returncode}:\n{errors.decode()}")
    return seconds


def read_whole(file: Path) -> float:
    """Into new memory, on one thread. Freeing that memory is not timed."""
    start = time.perf_counter()
    content = file.read_bytes()
    seconds = time.perf_counter() - start
    del content
    return seconds


def stream(file: Path) -> float:
    """Through one small buffer, keeping nothing."""
    buffer = bytearray(STREAM_BYTES)
    start = time.perf_counter()
    with file.open("rb", buffering=0) as opened:
        while opened.readinto(buffer):
            pass
    return time.perf_counter() - start


def evict(file: Path) -> None:
    """Drops the file from the page cache."""
    if sys.platform == "linux":
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def touch_memory(size: int) -> None:
    """A virtual machine may lend its free memory to the host, and take seconds to get it back.

    This has it do so before the clock starts, and not at the cost of whoever comes next.
    """
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        if sys.platform == "linux":
            with suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        for at in range(0, size, mmap.PAGESIZE):
            memory[at] = 1


def compare(ours: Ours, cache: str, prepare: Callable[[Path], object], rounds: int) -> list[Row]:
    file = ours.model / "model.safetensors"
    contenders = [partial(first_token, ours), partial(read_whole, file), partial(stream, file)]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, taken in zip(contenders, times, strict=True):
            prepare(file)
            touch_memory(file.stat().st_size)
            taken.append(contender())
    first, whole, streamed = times

    def row(against: str, other: list[float]) -> Row:
        ratios = [a / b for a, b in zip(first, other, strict=True)]
        measure = f"first token, {cache} page cache, s"
        return Row(measure, median(first), against, median(other), ratios=ratios)

    return [
        replace(row("reading the file into memory", whole), target=("≤", 2)),
        row("streaming the file", streamed),
    ]


def measure(ours: Ours, rounds: int) -> list[Row]:
    ours = replace(ours, model=model_folder(MODEL))
    rows = compare(ours, "warm", stream, rounds)
    if sys.platform == "linux":
        rows += compare(ours, "cold", evict, rounds)
    else:
        print("\nA cold page cache is not measured: only Linux lets a user evict one file.")
    resident = ours.greedy("cpu", PROMPT, 1)["peak_resident_bytes"]
    size = (ours.model / "model.safetensors").stat().st_size
    return [*rows, Row("peak resident memory, MB", resident / 1e6, "the file", size / 1e6)]
