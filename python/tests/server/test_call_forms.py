"""A required call in each family's form fits its tool, whatever a random model would write."""

import json

import jsonschema
import pytest

import brainfloat
from serving import ASKED, CITY, WEATHER, longer, scripted

SIGNS = ["<tool_call>", "<function=", "ipython", "[TOOL_CALLS]", "[ARGS]", "<|tool_call>"]
SIGNS += ["<|tool_call_start|>", "<|tool_call|>", "<|/tool|>"]
PLACE = {"type": "object", "properties": {"city": CITY, "far": {"type": "boolean"}}}
PARAMETERS = {
    "type": "object",
    "$defs": {"day": {"type": "integer", "minimum": 1, "maximum": 31}},
    "properties": {
        "code": {"type": "string", "pattern": "^[0-9]{2}$"},
        "from": PLACE | {"additionalProperties": False},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 2},
        "day": {"$ref": "#/$defs/day"},
        "to": CITY,
    },
    "required": ["day"],
}
TOOLS = [
    WEATHER,
    {"name": "weather_on", "parameters": PARAMETERS, "strict": True},
    {"name": "rest"},
]


@pytest.mark.parametrize("sign", SIGNS)
def test_a_required_call_fits_its_tool(tmp_path, sign):
    template = "{# tools " + sign + " #}{{ messages[-1].content }}"
    model = brainfloat.load_model(longer(tmp_path, template), backend="cpu")
    options = {"tools": TOOLS, "tool_choice": "required", "temperature": 9, "top_k": 0}
    calls = []
    for seed in range(40):
        answer = model.generate(ASKED, seed=seed, parallel_tool_calls=seed % 2 == 0, **options)
        answer.finish()
        assert (answer.content, answer.stop_reason) == ("", "eos"), answer.text
        assert len(answer.tool_calls) == 1 or (answer.tool_calls and seed % 2 == 0)
        calls += answer.tool_calls
    schemas = {tool["name"]: tool.get("parameters", {"const": {}}) for tool in TOOLS}
    keys = set()
    for call in calls:
        jsonschema.validate(arguments := json.loads(call.arguments), schemas[call.name])
        keys |= {call.name, *arguments}
    assert keys == {*schemas, *PARAMETERS["properties"], "city"}


NOTE = 'Say "é", <b>\n  {twice}\\'
QUOTED = json.dumps(NOTE, ensure_ascii=False)
WRITTEN = {
    "<tool_call>": [
        "<tool_call>",
        '\n{"name": "note", "arguments": {"text": ' + QUOTED + "}}\n",
        "</tool_call>",
    ],
    "<function=": [
        "<tool_call>",
        f"\n<function=note>\n<parameter=text>\n{NOTE}\n</parameter>\n</function>\n",
        "</tool_call>",
    ],
    "<|tool_call>": ["<|tool_call>", 'call:note{text:<|"|>' + NOTE + '<|"|>}', "<tool_call|>"],
    "<|tool_call_start|>": ["<|tool_call_start|>", f"[note(text={QUOTED})]", "<|tool_call_end|>"],
}


@pytest.mark.parametrize("sign", WRITTEN)
@pytest.mark.parametrize(
    ("choice", "strict"), [("auto", False), ("auto", True), ("required", False)]
)
def test_any_text_can_be_an_argument(tmp_path, sign, choice, strict):
    before = [] if choice == "required" else ["Noted."]
    script = ["<|asked|>", *before, *WRITTEN[sign], "<|im_end|>"]
    folder = scripted(tmp_path, [script], "{# tools " + sign + " #}<|asked|>")
    parameters = {"type": "object", "properties": {"text": {"type": "string"}}}
    tools = [{"name": "note", "parameters": parameters, "strict": strict}]
    model = brainfloat.load_model(folder, backend="cpu")
    answer = model.generate(ASKED, tools=tools, tool_choice=choice, max_tokens=9)
    assert answer.finish() == "".join(script[1:-1])
    assert answer.content == "".join(before)
    assert [json.loads(call.arguments) for call in answer.tool_calls] == [{"text": NOTE}]
