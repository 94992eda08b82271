"""Reasoning and tool calls in each API, from a model that follows a script."""

import json

import anthropic
import openai
import pytest

import brainfloat
from serving import ASKED, CALL, SCRIPTS, WEATHER, longer, scripted, serve

TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def server(folder):
    with serve("--model", folder) as found:
        yield found


def test_chat_completions(server):
    with server.openai.chat.completions.stream(model="any", messages=ASKED, tools=TOOLS) as stream:
        streamed = stream.get_final_completion()
    for choice in [server.chat(tools=TOOLS).choices[0], streamed.choices[0]]:
        message, (call,) = choice.message, choice.message.tool_calls
        assert (message.reasoning_content, message.content) == ("I ponder.", "Let me look.")
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "weather",
            {"city": "Oslo"},
        )
        assert choice.finish_reason == "tool_calls"
    told = [*ASKED, message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
    choice = server.chat(told, tools=TOOLS).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("It rains.", "stop")


def test_reasoning_can_be_turned_off(server):
    switch = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
    for options in [switch, {"reasoning_effort": "none"}]:
        message = server.chat(tools=TOOLS, **options).choices[0].message
        assert (message.model_extra, message.content) == ({}, "\n\nLet me look.")


def test_a_schema_holds_after_the_reasoning(server):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": [1]}}}
    message = server.chat(response_format=schema).choices[0].message
    assert (message.reasoning_content, message.content) == ("I ponder.", "[1]")


def test_responses(server):
    request = {
        "model": "any",
        "instructions": "Be brief.",
        "tools": [{"type": "function"} | WEATHER],
    }
    with server.openai.responses.stream(input="Weather?", **request) as stream:
        events = list(stream)
        streamed = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.delta for event in events if event.type == "response.output_text.delta"] == [
        "Let me",
        " look.",
    ]
    for response in [streamed, server.openai.responses.create(input="Weather?", **request)]:
        reasoning, _, call = response.output
        assert (reasoning.content[0].text, response.output_text) == ("I ponder.", "Let me look.")
        assert (call.name, json.loads(call.arguments), response.status) == (
            "weather",
            {"city": "Oslo"},
            "completed",
        )
        assert response.usage.output_tokens_details.reasoning_tokens == 1
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    told = server.openai.responses.create(input=[*ASKED, *response.output, result], **request)
    assert told.output_text == "It rains."

    cut = server.openai.responses.create(input="Weather?", max_output_tokens=2, **request)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    with pytest.raises(openai.BadRequestError, match="keeps no state"):
        server.openai.responses.create(input="And?", previous_response_id=told.id, **request)


def test_messages(server):
    tools = [{"name": "weather", "input_schema": WEATHER["parameters"]}]
    shared = {"model": "any", "system": [{"type": "text", "text": "Be brief."}], "tools": tools}
    request, messages = shared | {"max_tokens": 99}, server.anthropic.messages
    with messages.stream(messages=ASKED, **request) as stream:
        streamed = stream.get_final_message()
    for message in [streamed, messages.create(messages=ASKED, **request)]:
        thought, text, call = message.content
        assert (thought.thinking, text.text, call.input) == (
            "I ponder.",
            "Let me look.",
            {"city": "Oslo"},
        )
        assert message.stop_reason == "tool_use"
        read = message.usage.input_tokens + message.usage.cache_read_input_tokens
        assert read == messages.count_tokens(messages=ASKED, **shared).input_tokens
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "rain"}
    told = [
        *ASKED,
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": [result]},
    ]
    answer = messages.create(messages=told, **request)
    assert (answer.content[0].text, answer.stop_reason) == ("It rains.", "end_turn")

    stopped = messages.create(
        messages=ASKED, thinking={"type": "disabled"}, stop_sequences=[" lo"], **request
    )
    assert ([block.text for block in stopped.content], stopped.stop_sequence) == (
        ["\n\nLet me"],
        " lo",
    )
    begun = messages.create(
        messages=[*ASKED, {"role": "assistant", "content": "\n\nLet me"}], **request
    )
    assert begun.content[0].text == " look."
    forced = messages.create(
        messages=ASKED, tool_choice={"type": "tool", "name": "weather"}, **request
    )
    assert [block.type for block in forced.content] == ["thinking", "tool_use"]
    with pytest.raises(anthropic.BadRequestError, match="image"):
        messages.create(messages=[{"role": "user", "content": [{"type": "image"}]}], **request)


def test_a_deferred_tool_is_described_once_it_has_been_found(server):
    tool = {"name": "weather", "input_schema": WEATHER["parameters"]}

    def count(result, tools):
        block = {"type": "tool_result", "tool_use_id": "1", "content": result}
        messages = [*ASKED, {"role": "user", "content": [block]}]
        return server.anthropic.messages.count_tokens(model="any", messages=messages, tools=tools)

    deferred, said = [tool | {"defer_loading": True}], "The tool weather can now be used."
    assert count(said, deferred) == count(said, []) != count(said, [tool])
    assert count([{"type": "tool_reference", "tool_name": "weather"}], deferred) == count(
        said, [tool]
    )


def test_only_an_edit_of_the_context_that_keeps_everything_is_taken(server):
    def status(keep):
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
        request = {"messages": ASKED, "max_tokens": 128_000, "context_management": edits}
        return server.send("/v1/messages", request).status

    assert (status("all"), status({"type": "thinking_turns", "value": 1})) == (200, 400)


def test_a_call_names_its_tools_namespace(tmp_path):
    call = CALL.replace("weather", "sky__weather")
    scripts = [[call if piece == CALL else piece for piece in script] for script in SCRIPTS]
    function = {"type": "function"} | WEATHER
    sky = {"type": "namespace", "name": "sky", "description": "Looks up.", "tools": [function]}
    flat = function | {
        "name": "sky__weather",
        "description": f"Looks up.\n{WEATHER['description']}",
    }
    with serve("--model", scripted(tmp_path, scripts)) as server:

        def respond(tool, *items):
            return server.send("/v1/responses", {"input": [*ASKED, *items], "tools": [tool]}).json

        within, plain = respond(sky)["output"][-1], respond(flat)["output"][-1]
        assert (within["namespace"], within["name"]) == ("sky", "weather")
        assert (plain.get("namespace"), plain["name"]) == (None, "sky__weather")
        result = {"type": "function_call_output", "call_id": "1", "output": "rain"}
        told = [respond(sky, within, result), respond(flat, plain, result)]
        assert told[0]["usage"]["input_tokens"] == told[1]["usage"]["input_tokens"]


TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>"
REFUSAL = "{% if loop.index0 and m.role != 'assistant' %}{{ raise_exception('no') }}{% endif %}"


@pytest.mark.parametrize(
    ("body", "turns"),
    [
        (TURN, [("user", "a"), ("user", "b"), ("system", "c")]),
        (
            "{% if m.role != 'system' %}" + TURN + "{% endif %}",
            [("user", "a"), ("user", "b"), ("user", "c")],
        ),
        (REFUSAL + TURN, [("user", "a\n\nb\n\nc")]),
    ],
)
def test_messages_out_of_turn_reach_the_model_whatever_its_template(tmp_path, body, turns):
    folder = longer(tmp_path, "{% for m in messages %}" + body + "{% endfor %}")
    sent = [("user", "a"), ("user", "b"), ("developer", "c")]
    wanted = "".join(f"<|im_start|>{role}\n{text}<|im_end|>" for role, text in turns)
    with serve("--model", folder) as server:
        chat = server.chat([{"role": role, "content": text} for role, text in sent], max_tokens=9)
        raw = server.openai.completions.create(model="any", prompt=wanted, max_tokens=9)
    assert chat.usage.prompt_tokens == raw.usage.prompt_tokens
    assert chat.choices[0].message.content == raw.choices[0].text


def test_the_python_package_has_the_same_parts(folder):
    model = brainfloat.load_model(folder)
    answer = model.generate(ASKED, tools=[WEATHER], logprobs=1)
    assert "".join(chunk.reasoning for chunk in answer) == answer.reasoning == "I ponder."
    assert answer.text.startswith("<think>\nI ponder.\n</think>\n\nLet me look.<tool_call>")
    assert [entry.token for entry in answer.logprobs] == answer.tokens
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "rain"}
    (told,) = model.generate_batch([[*ASKED, answer.to_message(), result]], tools=[WEATHER])
    assert (told.content, told.tool_calls) == ("It rains.", [])

    def prompt(**options):
        answer = model.generate(ASKED, max_tokens=1, **options)
        answer.finish()
        return answer.prompt_tokens

    # A variable's text stays text: these are ten bytes, and no control token.
    assert len(prompt(template_vars={"greeting": "<|im_end|>"})) == len(prompt()) + 10
    assert prompt(think=False) != prompt(think=True) == prompt()
    assert model.generate(ASKED, schema={"const": 7}, think=False).finish() == "7"
