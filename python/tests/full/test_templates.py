"""Each family's published chat template, as TRL collects them, against transformers."""

import importlib.metadata
import json

import pytest
import transformers

import brainfloat
from serving import ASKED, WEATHER, longer

WITH_TOOLS = ["qwen2_5", "qwen3", "qwen3_5_think", "qwen3_5_nothink", "qwen3_coder", "gemma4"]
WITH_TOOLS += ["gemma4_v10", "lfm2_v2", "lfm2_2_5_v3", "llama3_1", "llama3_2", "mistral_7b_v0_3"]
WITH_TOOLS += ["mistral_nemo", "mistral_medium_3_5"]
OTHERS = ["gemma", "gemma3", "lfm2", "phi3", "phi3_5", "phi4_mini", "smollm2", "smollm3"]
TOOLS = [{"type": "function", "function": WEATHER}]
FUNCTION = {"name": "weather", "arguments": {"city": "Oslo"}}
CALL = {"id": "abcdefgh1", "type": "function", "function": FUNCTION}
CALLED = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": CALL["id"], "content": "rain"}
TALK = [
    *ASKED,
    {"role": "assistant", "content": "Light scatters."},
    {"role": "user", "content": "How?"},
]


def load(name, folder):
    path = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    longer(folder, path.read_text())
    return brainfloat.load_model(folder, backend="cpu"), transformers.AutoTokenizer.from_pretrained(
        folder
    )


def finished(model, messages, **options):
    answer = model.generate(messages, **options)
    answer.finish()
    return answer


@pytest.mark.parametrize("name", WITH_TOOLS + OTHERS)
def test_a_conversation_has_transformers_ids(name, tmp_path):
    model, tokenizer = load(name, tmp_path)
    cases = [
        (TALK, {}, {}),
        (TALK, {"template_vars": {"enable_thinking": False}}, {"enable_thinking": False}),
    ]
    if name in WITH_TOOLS:
        cases += [
            (messages, {"tools": TOOLS}, {"tools": TOOLS})
            for messages in [ASKED, [*ASKED, CALLED, RESULT]]
        ]
    for messages, ours, theirs in cases:
        wanted = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **theirs)
        got = finished(model, messages, max_tokens=1, **ours).prompt_tokens
        assert tokenizer.decode(got) == tokenizer.decode(wanted["input_ids"])
        assert got == wanted["input_ids"]


@pytest.mark.parametrize("name", WITH_TOOLS + OTHERS)
def test_a_call_is_read_and_goes_back_into_the_prompt(name, tmp_path):
    model, tokenizer = load(name, tmp_path)
    # The bias keeps the random model from starting to reason, and from leaving out a space.
    space, letter = tokenizer.encode(" h")
    options = {"tools": TOOLS, "think": False, "logit_bias": {space: 99, letter: -99}}
    answer = finished(model, ASKED, tool_choice={"name": "weather"}, max_tokens=200, **options)
    (call,) = answer.tool_calls
    city = json.loads(call.arguments)["city"]
    told = [*ASKED, answer.to_message(), RESULT | {"tool_call_id": call.id}]
    prompt = tokenizer.decode(finished(model, told, max_tokens=1, **options).prompt_tokens)
    assert WEATHER["description"] in prompt
    # The template writes the call as the grammar had the model write it.
    written = answer.text[: answer.text.index(city)].replace(" ", "").replace('"', "'")
    later = prompt.split(ASKED[0]["content"])[1]
    assert written in later.replace(" ", "").replace('"', "'")
    assert "rain" in later
