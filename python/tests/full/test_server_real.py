"""SmolLM2 behind the server, on the CPU."""

import contextlib
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from serving import FIXTURES, WEATHER, serve

EXPECTED = json.loads((FIXTURES / "smollm2/expected.json").read_text())
ROUTE = "/v1/chat/completions"


@pytest.fixture(scope="module")
def server():
    with serve(backend="cpu") as found:
        yield found


def asking(text):
    return [{"role": "user", "content": text}]


def test_every_api_gives_the_answer_of_generate(server):
    question = "Why is the sky blue?"
    command = [
        *server.process.args[:3],
        "generate",
        question,
        "--backend=cpu",
        "--max-tokens=48",
        "--json",
    ]
    generated = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
    assert generated["tokens"] == EXPECTED["tokens"][:48]
    completion = server.openai.completions.create(
        model="any", prompt=EXPECTED["prompt_tokens"], max_tokens=48
    )
    message = server.anthropic.messages.create(
        model="any", messages=asking(question), max_tokens=48
    )
    assert {generated["text"]} == {
        server.chat(asking(question), max_tokens=48, temperature=0).choices[0].message.content,
        server.openai.responses.create(
            model="any", input=question, max_output_tokens=48
        ).output_text,
        completion.choices[0].text,
        message.content[0].text,
    }


class Person(pydantic.BaseModel):
    name: str
    age: int


def test_a_schema_and_a_tool_are_filled_in_from_the_question(server):
    messages = asking("Ada is 36 years old. Give her name and age as JSON.")
    answer = server.openai.chat.completions.parse(
        model="any", messages=messages, response_format=Person
    )
    assert answer.choices[0].message.parsed == Person(name="Ada", age=36)
    # Given a list of cities, so small a model takes the first, in transformers too.
    parameters = WEATHER["parameters"] | {"properties": {"city": {"type": "string"}}}
    tool = WEATHER | {"parameters": parameters}
    options = {"tools": [{"type": "function", "function": tool}], "parallel_tool_calls": False}
    choice = server.chat(
        asking("How is the weather in Lima?"), tool_choice="required", **options
    ).choices[0]
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"city": "Lima"}


def resident_megabytes(server):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])) / 1e3


def test_2000_requests_of_which_a_third_go_wrong(server):
    countries = ["Spain", "France", "Italy", "Japan", "Egypt", "Germany", "Greece", "Russia"]
    bodies = [
        {"messages": asking(f"What is the capital of {name}?"), "max_tokens": 7}
        for name in countries
    ]
    wanted = [server.send(ROUTE, body).json["choices"][0]["message"] for body in bodies]
    assert "Madrid" in wanted[0]["content"]

    def run(number):
        chance = random.Random(number)
        body = bodies[which := chance.randrange(len(bodies))]
        if number % 6 == 0:
            text = json.dumps(body).encode()
            assert server.send(ROUTE, text[: chance.randrange(len(text))]).status == 400
        elif number % 6 == 3:
            story = {
                "messages": asking(f"Tell story number {number}."),
                "stream": chance.random() < 0.7,
            }
            with contextlib.closing(server.open(ROUTE, story)) as connection:
                if story["stream"]:
                    connection.getresponse().read(chance.randrange(600))
        else:
            assert server.send(ROUTE, body).json["choices"][0]["message"] == wanted[which]

    sizes = []
    with ThreadPoolExecutor(32) as pool:
        for first in range(0, 2000, 500):
            list(pool.map(run, range(first, first + 500)))
            server.wait_for_answers(0)
            sizes.append(resident_megabytes(server))
    print(f"resident MB after each 500: {sizes}")
    assert sizes[-1] < 1.05 * sizes[1]
