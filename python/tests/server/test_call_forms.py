"""A required call in each family's form fits its tool, whatever a random model would write."""

import json

import jsonschema
import pytest

import brainfloat
from serving import ASKED, CITY, WEATHER, longer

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
