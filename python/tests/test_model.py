"""The model API and the command, against what transformers and PEFT gave for the fixtures."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import brainfloat
from conftest import BACKEND, ROOT

FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "llama/tied"
CHAT = json.loads((TINY / "chat.json").read_text())
GREEDY = {"max_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def model():
    return brainfloat.load_model(TINY)


def test_the_package_and_its_command_need_no_pytorch():
    program = f"""
import sys
sys.modules["torch"] = None
sys.argv = ["brainfloat", "generate", "--json", "--backend=cpu", "--max-tokens=12"]
sys.argv += ["--temperature=0", "--model", {str(TINY)!r}, {CHAT["prompt"]!r}]
from brainfloat.__main__ import main
sys.exit(main())
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, input=b"", check=True
    )
    assert json.loads(done.stdout)["tokens"] == CHAT["tokens"]
    command = [sys.executable, "-m", "brainfloat", "inspect", "absent.npy"]
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_every_kind_of_prompt_gives_the_same_answer(model):
    assert (model.device["backend"] == "cpu") == (BACKEND == "cpu")
    prompts = [CHAT["prompt"], [{"role": "user", "content": CHAT["prompt"]}], CHAT["prompt_tokens"]]
    answers = model.generate_batch(prompts, batch_size=2, **GREEDY)
    for answer in answers:
        assert (answer.prompt_tokens, answer.tokens) == (CHAT["prompt_tokens"], CHAT["tokens"])
        assert (answer.text, answer.content, answer.stop_reason) == (
            CHAT["text"],
            CHAT["text"],
            "length",
        )
    assert [answer.reused_tokens > 0 for answer in answers] == [False, True, True]
    heard = []
    answer = model.generate(CHAT["prompt"], on_prompt=heard.append, **GREEDY)
    assert "".join(chunk.text for chunk in answer) == answer.text == CHAT["text"]
    assert (answer.tokens, answer.stop_reason) == (CHAT["tokens"], "length")
    assert heard[-1].read == heard[-1].total == len(CHAT["prompt_tokens"])
    assert model.decode(model.encode("Ahoy, wörld")) == "Ahoy, wörld"


def test_a_lossless_model_is_smaller_and_gives_the_same_answer(model):
    packed = brainfloat.load_model(TINY, compress="lossless")
    assert packed.weight_bytes < 0.9 * model.weight_bytes
    assert packed.generate(CHAT["prompt"], **GREEDY).finish() == CHAT["text"]


def test_a_chat_keeps_its_cache_and_survives_a_dropped_answer(model):
    chat = model.chat(**GREEDY)
    assert chat.send(CHAT["prompt"]).finish() == CHAT["text"]
    unfinished = chat.send("More")
    next(unfinished)
    reply = chat.send("And more")
    reply.finish()
    assert reply.reused_tokens >= len(CHAT["prompt_tokens"]) and list(unfinished) == []
    assert chat.messages[0] == {"role": "user", "content": CHAT["prompt"]}
    chat.reset()
    assert chat.messages == []


def test_errors_name_their_cause_in_pythons_words(model):
    with pytest.raises(ValueError, match="`max_tokens`"):
        model.generate("Hi", max_tokens=-1)
    with pytest.raises(ValueError, match="unknown field `max_token`"):
        model.generate("Hi", max_token=1)
    with pytest.raises(brainfloat.Error, match="config.json") as caught:
        brainfloat.load_model(FIXTURES / "ops")
    assert caught.value.code == "not-found"


def test_waiting_frees_other_threads_and_ctrl_c_ends_it(model):
    """The signal comes from a thread of Python's, which could not run if the GIL were held."""
    # A background job starts with SIGINT ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        model.generate_batch([[5] * 40] * 20_000, max_tokens=50, batch_size=1)
    assert time.monotonic() - started < 30
    assert model.generate(CHAT["prompt"], **GREEDY).finish() == CHAT["text"]


def test_an_interrupted_run_resumes_to_the_losses_of_peft(tmp_path):
    base = shutil.copytree(FIXTURES / "families/gemma3", tmp_path / "base")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "lora" / name, base)
    expected = json.loads((FIXTURES / "lora/gemma3/expected.json").read_text())
    model = brainfloat.load_model(base, lora=FIXTURES / "lora/gemma3", dtype="f32")
    data, out = FIXTURES / "lora/data.jsonl", tmp_path / "adapter"
    options = {"steps": 20, "batch_size": 3, "max_length": 96, "shuffle": False, "warmup": 3}
    options |= {"learning_rate": 0.01, "weight_decay": 0.1, "max_grad_norm": 0.5}

    def interrupt(step):
        if step.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.finetune(data, out=out, on_step=interrupt, **options)
    with pytest.raises(ValueError, match="resume=True"):
        model.finetune(data, out=out, **options)
    steps = []
    result = model.finetune(data, out=out, resume=True, on_step=steps.append, **options)
    assert result.losses == pytest.approx(expected["losses"], abs=5e-4) and steps[0].step > 5

    records = [{"question": "Hi", "reply": "Ho"}]
    keys = {"prompt_key": "question", "completion_key": "reply"}
    assert model.preview(records, **keys).examples == 1
    tuned = result.model.evaluate(records, max_tokens=2, **keys)
    model.set_lora(out)
    assert model.score("Ahoy!") == result.model.score("Ahoy!")
    model.set_lora(None)
    assert model.evaluate(records, max_tokens=2, **keys) == tuned.base != tuned
    assert model.audit([5, 6], max_tokens=1).f16_safe
