"""Starts `brainfloat serve`, and makes small models for it."""

import contextlib
import http.client
import itertools
import json
import re
import shutil
import subprocess
import sys
import time

import anthropic
import numpy as np
import openai
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer

from conftest import BACKEND, ROOT

FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "llama/tied"
CHAT = json.loads((TINY / "chat.json").read_text())
COMMAND = [sys.executable, "-m", "brainfloat"]
ASKED = [{"role": "user", "content": CHAT["prompt"]}]
CITY = {"type": "string", "enum": ["Oslo", "Lima"]}
WEATHER = {
    "name": "weather",
    "description": "Gives a city's weather.",
    "parameters": {"type": "object", "properties": {"city": CITY}, "required": ["city"]},
}


class Server:
    def __init__(self, process, said, key):
        self.process, self.said = process, said
        self.port = int(re.search(r"http://[\d.]+:(\d+)", said)[1])
        address = f"http://127.0.0.1:{self.port}"
        self.openai = openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=address, api_key=key, max_retries=0)

    def chat(self, messages=ASKED, **options):
        return self.openai.chat.completions.create(model="any", messages=messages, **options)

    def open(self, path, body=None, headers=None, method=None):
        """A connection on which a request has been sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def send(self, *request, **options):
        """The response, with its body as `json`."""
        with contextlib.closing(self.open(*request, **options)) as connection:
            response = connection.getresponse()
            response.json = json.loads(response.read() or "null")
            return response

    def wait_for_answers(self, count):
        for _ in range(3000):
            if self.send("/health").json["answers"] == count:
                return
            time.sleep(0.02)
        raise TimeoutError(f"the server never had {count} answers")


@contextlib.contextmanager
def serve(*flags, key="none", backend=BACKEND):
    command = [*COMMAND, "serve", "--port", "0", "--backend", backend, *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "listening on" not in said:
                said += (line := process.stderr.readline())
                assert line, said
            yield Server(process, said, key)
        finally:
            process.kill()


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def longer(folder, template=None):
    """The tiny Llama with a long context, and perhaps with another chat template."""
    shutil.copytree(TINY, folder, dirs_exist_ok=True)
    change(folder / "config.json", max_position_embeddings=100_000)
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


# It is no published template, but has their structure.
REASONING_TEMPLATE = """
{%- if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.reasoning_content }}{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
{%- endfor %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}{{ greeting }}
{%- if messages[-1].role == "tool" %}<|told|>
{%- elif enable_thinking is defined and not enable_thinking %}<think></think>
{%- else %}<|asked|>{% endif %}{% endif %}"""
CALL = '\n{"name": "weather", "arguments": {"city": "Oslo"}}\n'
SCRIPTS = [
    ["<|asked|>", "<think>", "\nI ponder.\n", "</think>", "\n\nLet me", " look.", "<tool_call>"],
    ["<tool_call>", CALL, "</tool_call>", "<|im_end|>"],
    ["<|told|>", "It rains.", "<|im_end|>"],
]


def scripted(folder, scripts=SCRIPTS, template=REASONING_TEMPLATE):
    """A model that follows each token of `scripts` with the next. Its tags are special tokens."""
    longer(folder, template)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    pieces = dict.fromkeys(itertools.chain(*scripts))
    tokenizer.add_tokens([AddedToken(piece, special=piece.startswith("<")) for piece in pieces])
    tokenizer.save(str(folder / "tokenizer.json"))
    size, width = tokenizer.get_vocab_size(), 48
    embedding, head = np.zeros((2, size, width), np.float32)
    embedding[:, -1] = 1
    pairs = itertools.chain(*map(itertools.pairwise, scripts))
    for column, (before, after) in enumerate(pairs):
        embedding[tokenizer.token_to_id(before), column] = 1
        head[tokenizer.token_to_id(after), column] = 10
    weights = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    weights["model.norm.weight"] = np.ones(width, np.float32)
    for name in ["input_layernorm", "post_attention_layernorm"]:
        weights[f"model.layers.0.{name}.weight"] = np.ones(width, np.float32)
    names = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    for name in names:
        weights[f"model.layers.0.{name}_proj.weight"] = np.zeros((width, width), np.float32)
    save_file(weights, folder / "model.safetensors")
    sizes = {"num_hidden_layers": 1, "num_key_value_heads": 6, "intermediate_size": width}
    change(folder / "config.json", vocab_size=size, tie_word_embeddings=False, **sizes)
    return folder
