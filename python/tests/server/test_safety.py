"""Who may use the server, its limits, and how it ends."""

import contextlib
import json
import re
import signal
import subprocess

import anthropic
import openai
import pytest

from serving import ASKED, CHAT, COMMAND, longer, serve

ROUTE = "/v1/chat/completions"
SHORT = {"messages": ASKED, "max_tokens": 1}
# The bias keeps it from ending.
ENDLESS = {"messages": ASKED, "logit_bias": {"9": 100}}
PAGE = {"Origin": "http://page.example"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return longer(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def server(folder):
    with serve("--model", folder) as found:
        yield found


def test_by_default_only_this_machine_is_served_and_no_page(server):
    assert "http://127.0.0.1:" in server.said
    for host, status in [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("page.example", 403),
        ("localhost.page.example", 403),
    ]:
        assert server.send("/v1/models", headers={"Host": host}).status == status, host
    assert server.send(ROUTE, SHORT, PAGE | {"Content-Type": "text/plain"}).status == 403
    for response in [
        server.send(ROUTE, headers=PAGE, method="OPTIONS"),
        server.send("/v1/models", headers=PAGE),
    ]:
        assert not any(
            name.lower().startswith("access-control") for name, _ in response.getheaders()
        )


def test_a_key_and_an_origin_can_be_given(folder):
    with serve(
        "--model", folder, "--api-key=sesame", "--allow-origin", PAGE["Origin"], key="sesame"
    ) as server:
        assert server.chat(max_tokens=1).choices
        assert server.anthropic.messages.create(model="any", **SHORT).content
        with pytest.raises(openai.AuthenticationError):
            server.openai.with_options(api_key="sesam").models.list()
        with pytest.raises(anthropic.AuthenticationError):
            server.anthropic.with_options(api_key="sesame!").messages.create(model="any", **SHORT)
        assert (server.send("/v1/models").status, server.send("/health").status) == (401, 200)

        asked = PAGE | {"Access-Control-Request-Headers": "authorization"}
        allowed = server.send(ROUTE, headers=asked, method="OPTIONS")
        assert (allowed.status, allowed.getheader("access-control-allow-headers")) == (
            204,
            "authorization",
        )
        assert allowed.getheader("access-control-allow-origin") == PAGE["Origin"]
        other = server.send("/health", headers={"Origin": "http://other.example"})
        assert other.getheader("access-control-allow-origin") is None


def test_another_address_gets_a_key(folder):
    with serve("--model", folder, "--host=0.0.0.0") as server:
        key = re.search(r"bf-\w{32}", server.said)[0]
        assert server.send("/v1/models").status == 401
        assert (
            server.send(
                "/v1/models", headers={"Authorization": f"Bearer {key}", "Host": "box"}
            ).status
            == 200
        )


def test_a_port_in_use_is_named_before_any_download(server):
    command = [*COMMAND, "serve", "--port", str(server.port), "--model", "no/such"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, f"port {server.port}" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (ROUTE, b"{", 400),
        (ROUTE, b"[]", 400),
        (ROUTE, b'{"messages": "\xff"}', 400),
        (ROUTE, b'{"messages":' + b"[" * 100_000, 400),
        (ROUTE, b" " * (9 << 20), 413),
        (ROUTE, None, 405),
        ("/v1/embeddings", {"input": "Hi"}, 400),
        ("/v2", None, 404),
    ],
    ids=range(8),
)
def test_bad_requests_get_errors_in_openais_shape(server, path, body, status):
    response = server.send(path, body)
    assert (response.status, set(response.json["error"])) == (
        status,
        {"message", "type", "param", "code"},
    )


def test_a_client_that_leaves_is_dropped_and_one_that_stalls_holds_nobody_back(server):
    with contextlib.ExitStack() as stack:
        for body in [ENDLESS, ENDLESS | {"stream": True, "logprobs": True, "top_logprobs": 20}]:
            stack.callback(server.open(ROUTE, body).close)
        server.wait_for_answers(2)
        assert server.chat(max_tokens=12).choices[0].message.content == CHAT["text"]
    server.wait_for_answers(0)


def test_a_full_queue_refuses_at_once(server):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.callback(server.open(ROUTE, ENDLESS | {"n": 64}).close)
        server.wait_for_answers(256)
        refused = server.send(ROUTE, SHORT)
        assert (refused.status, refused.getheader("retry-after")) == (429, "1")
    server.wait_for_answers(0)


def test_requests_wait_when_memory_is_short(folder):
    # Each takes a quarter of a megabyte, so that eight do not fit.
    with serve("--model", folder, "--memory-limit=2", "--dtype=f32", backend="cpu") as server:
        answers = server.chat(n=8, max_tokens=1000, logit_bias={9: 100})
        assert answers.usage.completion_tokens == 8000
        cut = server.chat(max_tokens=90_000, logit_bias={9: 100})
        assert cut.choices[0].finish_reason == "length"
        assert 1000 < cut.usage.completion_tokens < 8000
        with pytest.raises(openai.BadRequestError, match="memory"):
            server.openai.completions.create(model="any", prompt=[9] * 90_000, max_tokens=1)


def test_sigterm_lets_answers_finish_and_no_prompt_is_logged(folder):
    with serve("--model", folder) as server:
        connection = server.open(ROUTE, ENDLESS | {"max_tokens": 2000})
        server.wait_for_answers(1)
        server.process.send_signal(signal.SIGTERM)
        assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 2000
        assert server.process.wait(60) == 0
        assert CHAT["prompt"] not in server.said + server.process.stderr.read()
