// `brainfloat serve`, through OpenAI's client for JavaScript. The Python tests cover the server in depth.

import { spawn } from "node:child_process";
import { expect, test } from "@playwright/test";
import OpenAI from "openai";
import { BINARY, chat, inRepository, TINY } from "./page";

test("OpenAI's client gets answers, calls, vectors and errors", { tag: "@no-webgpu" }, async () => {
  const models = [
    "--model",
    inRepository(`tests${TINY}`),
    "--embedding-model",
    inRepository("tests/fixtures/sentences/bert"),
  ];
  const server = spawn(BINARY, ["serve", "--port=0", "--backend=cpu", "--api-key=sesame", ...models]);
  try {
    const origin = await new Promise<string>((resolve, reject) => {
      let said = "";
      server.stderr.on("data", (text: Buffer) =>
        /http:\S+(?=\n)/.exec((said += text.toString()))?.forEach(resolve),
      );
      server.on("exit", () => reject(new Error(said)));
    });
    const client = new OpenAI({ baseURL: `${origin}/v1`, apiKey: "sesame", maxRetries: 0 });
    const request = {
      model: "any",
      messages: [{ role: "user" as const, content: chat.prompt }],
      max_tokens: 12,
    };

    const stream = client.chat.completions.stream({
      ...request,
      logprobs: true,
      stream_options: { include_usage: true },
    });
    const { choices, usage } = await stream.finalChatCompletion();
    expect([choices[0]?.message.content, choices[0]?.logprobs?.content?.length]).toEqual([chat.text, 12]);
    expect(usage).toMatchObject({ prompt_tokens: chat.prompt_tokens.length, completion_tokens: 12 });
    const response = await client.responses
      .stream({ model: "any", input: chat.prompt, max_output_tokens: 12 })
      .finalResponse();
    expect(response.output_text).toBe(chat.text);
    expect(response.usage?.input_tokens_details.cached_tokens).toBe(chat.prompt_tokens.length - 1);
    const plain = await client.completions.create({
      model: "any",
      prompt: chat.prompt_tokens,
      max_tokens: 12,
    });
    expect(plain.choices[0]?.text).toBe(chat.text);

    const schema = {
      type: "object",
      properties: { far: { type: "boolean" } },
      required: ["far"],
      additionalProperties: false,
    };
    const response_format = { type: "json_schema", json_schema: { name: "trip", schema } } as const;
    const sampled = await client.chat.completions.parse({
      ...request,
      max_tokens: 40,
      response_format,
      n: 2,
      seed: 1,
    });
    expect(sampled.choices.map(({ message }) => message.parsed)).toEqual(
      Array(2).fill({ far: expect.any(Boolean) }),
    );
    const tools = [{ type: "function" as const, function: { name: "go", parameters: schema } }];
    const forced = {
      ...request,
      max_tokens: 99,
      tools,
      tool_choice: "required",
      parallel_tool_calls: false,
    } as const;
    const [called] = (await client.chat.completions.stream(forced).finalChatCompletion()).choices;
    expect(called?.message.tool_calls).toMatchObject([
      { function: { name: "go", arguments: expect.stringContaining('"far"') } },
    ]);

    const { data } = await client.embeddings.create({ model: "any", input: ["a", "b"] });
    const floats = await client.embeddings.create({
      model: "any",
      input: ["a", "b"],
      encoding_format: "float",
    });
    expect(data.map(({ embedding }) => embedding)).toEqual(
      floats.data.map(({ embedding }) => embedding.map(Math.fround)),
    );
    expect((await client.models.list()).data).toHaveLength(2);
    await expect(client.chat.completions.create({ ...request, n: 0 })).rejects.toThrow(
      OpenAI.BadRequestError,
    );
    await expect(client.withOptions({ apiKey: "other" }).models.list()).rejects.toThrow(
      OpenAI.AuthenticationError,
    );
  } finally {
    server.kill();
  }
});
