"""OpenAI's routes through its own client, on a tiny Llama whose answers transformers gave."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from serving import ASKED, CHAT, FIXTURES, TINY, WEATHER, longer, serve

SENTENCES = FIXTURES / "sentences"
INPUTS = json.loads((SENTENCES / "inputs.json").read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    others = [f"--embedding-model={SENTENCES / name}" for name in ["bert", "rank_bert"]]
    with serve("--model", longer(tmp_path_factory.mktemp("tiny")), "--dtype=f32", *others) as found:
        yield found


@pytest.fixture(scope="module")
def reference():
    """The logits with which transformers follows the prompt and some more tokens."""
    model = transformers.LlamaForCausalLM.from_pretrained(TINY, dtype=torch.float32)
    return lambda more: model(torch.tensor([CHAT["prompt_tokens"] + more])).logits[0, -1].detach()


def test_a_greedy_answer_is_transformers_whole_and_streamed(server):
    answer = server.chat(max_tokens=12, temperature=0)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (
        CHAT["text"],
        "length",
    )
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
        len(CHAT["prompt_tokens"]),
        12,
    )

    parts = [{"role": "user", "content": [{"type": "text", "text": CHAT["prompt"]}]}]
    options = {"max_completion_tokens": 12, "stream_options": {"include_usage": True}}
    *chunks, last = server.chat(parts, stream=True, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == CHAT["text"]
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        "length",
    )
    assert last.usage.prompt_tokens_details.cached_tokens == last.usage.prompt_tokens - 1


def test_a_conversation_stays_cached_while_others_run(server):
    def turn(name, *more):
        history = [{"role": "user", "content": name * 300}, *more]
        return server.chat(history, max_tokens=2).usage

    firsts = [turn(name) for name in "ABCDEFGHIJKL"]
    more = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}]
    assert firsts[0].prompt_tokens_details.cached_tokens < 16
    assert turn("A", *more).prompt_tokens_details.cached_tokens == firsts[0].prompt_tokens


def test_clients_together_get_the_answers_that_they_get_alone(server):
    def ask(i):
        messages = [{"role": "user", "content": "Count. " * (1 + 9 * i)}]
        answer = server.chat(messages, max_tokens=5 + i, temperature=i % 2, seed=i)
        return answer.choices[0].message.content

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(12))) == [ask(i) for i in range(12)]


def test_a_seed_repeats_each_of_several_choices(server):
    first, again, other = (
        [choice.message.content for choice in server.chat(n=3, seed=seed, max_tokens=9).choices]
        for seed in [-1, -1, 2]
    )
    assert first == again
    assert len({*first, *other}) == 6
    likeliest = server.chat(max_tokens=12, temperature=2, extra_body={"min_p": 1})
    assert likeliest.choices[0].message.content == CHAT["text"]


def test_a_stop_string_ends_the_answer(server):
    stop = CHAT["text"][4:6]
    choice = server.chat(max_tokens=12, stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == (CHAT["text"].split(stop)[0], "stop")


def test_bias_penalties_and_logprobs_follow_their_definitions(server, reference):
    bias = {CHAT["tokens"][0]: -100, 40: 9, 41: 8.5, 2: -100}
    penalties = {"presence_penalty": 1.5, "frequency_penalty": 0.75}
    tokens, wanted = [], []
    for _ in range(14):
        logits = reference(tokens)
        counts = torch.bincount(torch.tensor(tokens, dtype=torch.long), minlength=len(logits))
        changed = logits - 1.5 * (counts > 0) - 0.75 * counts
        changed[list(bias)] += torch.tensor(list(bias.values()))
        tokens.append(int(changed.argmax()))
        logprobs = logits.log_softmax(0)
        wanted.append([logprobs[tokens[-1]], *logprobs.topk(3).values])
    assert 1 < len(set(tokens)) < len(tokens)

    options = {
        "max_tokens": 14,
        "logit_bias": bias,
        "logprobs": True,
        "top_logprobs": 3,
    } | penalties
    choice = server.chat(**options).choices[0]
    streamed = [chunk.choices[0].logprobs for chunk in server.chat(stream=True, **options)]
    streamed = [entry for logprobs in streamed if logprobs for entry in logprobs.content]
    for entries in [choice.logprobs.content, streamed]:
        got = [[each.logprob for each in [entry, *entry.top_logprobs]] for entry in entries]
        np.testing.assert_allclose(got, wanted, atol=1e-3)
        joined = b"".join(bytes(entry.bytes) for entry in entries)
        assert joined.decode(errors="replace") == choice.message.content


def test_completions_continue_texts_and_ids(server):
    def complete(prompt, **options):
        return server.openai.completions.create(
            model="any", prompt=prompt, max_tokens=12, **options
        )

    choice = complete(CHAT["prompt_tokens"], logprobs=2).choices[0]
    assert choice.text == CHAT["text"]
    assert [
        max(top.values()) for top in choice.logprobs.top_logprobs
    ] == choice.logprobs.token_logprobs
    both = complete(["One", "Two"], echo=True).choices
    assert [(choice.index, choice.text[:3]) for choice in both] == [(0, "One"), (1, "Two")]
    assert (
        "".join(part.choices[0].text for part in complete("Two", echo=True, stream=True))
        == both[1].text
    )


class Trip(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]
    nights: int = pydantic.Field(ge=1, le=30)
    note: str | None = pydantic.Field(max_length=6)


def test_even_a_random_model_keeps_to_a_schema(server):
    request = {"model": "any", "temperature": 1.5}
    answers = server.openai.chat.completions.parse(
        messages=ASKED, response_format=Trip, n=8, **request
    )
    assert len({choice.message.parsed.nights for choice in answers.choices}) > 1
    assert isinstance(
        server.openai.responses.parse(input="Plan.", text_format=Trip, **request).output_parsed,
        Trip,
    )
    closing = {ord("}") - ord("!") + 3: 100}
    plain = server.chat(response_format={"type": "json_object"}, logit_bias=closing).choices[0]
    assert (plain.message.content, plain.finish_reason) == ("{}", "stop")


def test_a_template_without_tools_still_takes_them(server):
    tools = [
        {"type": "function", "function": WEATHER},
        {"type": "function", "function": {"name": "rest"}},
    ]
    choice = server.chat(
        tools=tools, tool_choice={"type": "function", "function": {"name": "weather"}}
    ).choices[0]
    (call,) = choice.message.tool_calls
    assert (call.function.name, choice.finish_reason, choice.message.content) == (
        "weather",
        "tool_calls",
        None,
    )
    assert json.loads(call.function.arguments)["city"] in ["Oslo", "Lima"]

    def prompt_tokens(result, **options):
        told = [
            *ASKED,
            choice.message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        return server.chat(told, tools=tools, max_tokens=1, **options).usage.prompt_tokens

    assert prompt_tokens("rain") == prompt_tokens("") + 4
    assert prompt_tokens("", tool_choice="none") < prompt_tokens("") - len(json.dumps(WEATHER))


def test_embeddings_and_rankings_are_those_of_sentence_transformers(server):
    def embed(**options):
        found = server.openai.embeddings.create(model="any", input=INPUTS["texts"], **options)
        return np.array([item.embedding for item in found.data])

    cut = {"extra_body": {"truncate": True}}
    wanted = load_file(SENTENCES / "bert/expected.safetensors")["embeddings"]
    for options in [{}, {"encoding_format": "float"}]:
        np.testing.assert_allclose(embed(**cut, **options), wanted, atol=1e-4)
    short = wanted[:, :5] / np.linalg.norm(wanted[:, :5], axis=1, keepdims=True)
    np.testing.assert_allclose(embed(dimensions=5, **cut), short, atol=1e-4)
    with pytest.raises(openai.BadRequestError, match=r"texts\[3\]"):
        embed()

    request = {"query": INPUTS["query"], "documents": INPUTS["texts"], "truncate": True}
    results = server.send("/v1/rerank", request | {"top_n": 3, "return_documents": True}).json[
        "results"
    ]
    scores = load_file(SENTENCES / "rank_bert/expected.safetensors")["scores"]
    assert [result["index"] for result in results] == list(np.argsort(-scores)[:3])
    assert results[0]["relevance_score"] == pytest.approx(scores.max(), abs=1e-4)
    assert results[0]["document"]["text"] == INPUTS["texts"][scores.argmax()]


def test_only_what_is_served_can_be_named(server):
    generator, encoder, _ = (model.id for model in server.openai.models.list())
    assert server.openai.models.retrieve(generator).id == server.chat(max_tokens=1).model
    for name in ["owner/other", str(TINY), encoder]:
        with pytest.raises(openai.NotFoundError):
            server.openai.chat.completions.create(model=name, messages=ASKED)
    with pytest.raises(openai.BadRequestError, match="does not embed"):
        server.openai.embeddings.create(model=generator, input="Hi")


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///a"}}]}]


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mirostat": 2}, "mirostat"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"messages": IMAGE}, "image_url"),
        ({"messages": []}, "no messages"),
        ({"messages": [{"role": "user", "content": "a" * 200_000}]}, "context"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top-p"),
        ({"n": 0}, "from 1 to 64"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"logit_bias": {"999": 1}}, "logit bias"),
        ({"top_logprobs": 3}, "logprobs"),
        ({"stop": ["a"] * 99}, "limit"),
        ({"tool_choice": "required"}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": [{"name": 'a"b'}]}, "name"),
        ({"chat_template_kwargs": {"messages": []}}, "variables"),
        (with_schema({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (with_schema({"$ref": "file:///etc/hosts"}), "schema"),
        (with_schema({"type": "integer", "minimum": 2, "maximum": 1}), "schema"),
        (with_schema({"enum": ["a" * 300_000]}), "256 KiB"),
        (with_schema({}) | {"stop": "}"}, "stop strings"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, change, cause):
    response = server.send("/v1/chat/completions", {"messages": ASKED, "stream": True} | change)
    assert (response.status, response.json["error"]["type"]) == (400, "invalid_request_error")
    assert cause in response.json["error"]["message"]
