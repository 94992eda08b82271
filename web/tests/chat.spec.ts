import { expect } from "@playwright/test";
import { chat, error, test, TINY } from "./page";

test("a chat and a growing history run only what is new, and answer as a fresh prompt does", async ({
  page,
}) => {
  const got = await page.evaluate(
    async ({ source, prompt }) => {
      const model = await openModel(source, { dtype: "f32" });
      const options = { maxTokens: 12, temperature: 0 };
      const idle = (await model.memory()).liveBytes;
      const chat = model.chat(options);
      const first = chat.send(prompt);
      await first.finish();
      const history = [...chat.messages, { role: "user", content: "And?" }];
      const [cold, warm] = [model.generate(history.slice(0, 1), options), model.generate(history, options)];
      await cold.finish();
      await warm.finish();
      const progress: number[] = [];
      const second = chat.send("And?", { onPrompt: ({ read, total }) => progress.push(total - read) });
      await second.finish();
      const fresh = await model.generate(second.promptTokens, options).finish();
      const held = (await model.memory()).liveBytes - idle;
      const roles = chat.messages.map(({ role }) => role);
      chat.dispose();
      return {
        texts: [first.text, second.text === fresh, warm.text === fresh],
        reused: [first, cold, second, warm].map((answer) =>
          Math.min(answer.reusedTokens, first.promptTokens.length),
        ),
        bytes: [held > 0, (await model.memory()).liveBytes - idle],
        rest: [roles, progress, (await caught(() => chat.send("Hi"))).code],
      };
    },
    { source: TINY, prompt: chat.prompt },
  );
  const { length } = chat.prompt_tokens;
  expect(got).toEqual({
    texts: [chat.text, true, true],
    reused: [0, 0, length, length],
    bytes: [true, 0],
    rest: [["user", "assistant", "user", "assistant"], [0], "disposed"],
  });
});

test(
  "a chat keeps what is cut short, survives errors, and forgets old turns",
  { tag: "@once" },
  async ({ page }) => {
    const got = await page.evaluate(async (source) => {
      const model = await openModel(source, { context: 128 });
      const chat = model.chat({ system: "Be brief.", maxTokens: 4, logitBias: { 68: 100 } });
      const said = () => chat.messages.map(({ content }) => content);
      const stop = new AbortController();
      const stopped = await caught(async () => {
        for await (const { token } of chat.send("One", { signal: stop.signal })) if (token) stop.abort("no");
      });
      const tooLong = await caught(() => chat.send("long ".repeat(99)).finish());
      const overtaken = chat.send("Two");
      await overtaken.next();
      await chat.send("Three").finish();
      const [before, late] = [said(), await caught(() => overtaken.next())];
      const last = chat.send("Four ".repeat(5));
      await last.finish();
      const after = said();
      chat.reset();
      return { stopped, tooLong, late, before, after, forgotten: last.forgottenMessages, reset: said() };
    }, TINY);
    expect([got.stopped.name, got.late.name]).toEqual(["no", expect.stringContaining("AbortError")]);
    expect(got.tooLong).toEqual(error("ModelError", "context", /do not fit/));
    expect(got.before).toEqual(["One", "b", "Two", "b", "Three", "bbbb"]);
    expect(got.forgotten).toBeGreaterThan(0);
    expect([got.after, got.reset]).toEqual([
      [...got.before.slice(got.forgotten), "Four ".repeat(5), "bbbb"],
      [],
    ]);
  },
);

test("tools, template variables and log-probabilities reach a model", { tag: "@once" }, async ({ page }) => {
  const got = await page.evaluate(
    async ({ source, prompt }) => {
      const names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
      const fetched = names.map(
        async (name) => new File([await (await fetch(`${source}/${name}`)).blob()], name),
      );
      const template = `{{ greeting }}{{ tools[0].function.name if tools }}{% for m in messages %}|{{ m.content }}
        {%- for call in m.tool_calls or [] %}<tool_call>{{ call.function.arguments.city }}{% endfor %}{% endfor %}`;
      const model = await openModel([
        ...(await Promise.all(fetched)),
        new File([template], "chat_template.jinja"),
      ]);
      const messages = [
        { role: "user", content: prompt },
        {
          role: "assistant",
          content: "",
          toolCalls: [{ id: "a", name: "weather", arguments: '{"city":"Oslo"}' }],
        },
        { role: "tool", content: "rain", toolCallId: "a" },
      ];
      const options = {
        tools: [{ name: "weather" }],
        templateVars: { greeting: "Hi " },
        logprobs: 2,
        maxTokens: 3,
      };
      const answer = model.generate(messages, options);
      await answer.finish();
      const { perplexity } = await model.score([...answer.promptTokens, ...answer.tokens]);
      const before = await model.score(answer.promptTokens);
      const count = answer.promptTokens.length - 1;
      const scored = count * Math.log(before.perplexity ?? NaN) - (count + 3) * Math.log(perplexity ?? NaN);
      return { prompt: await model.decode(answer.promptTokens), logprobs: answer.logprobs, scored };
    },
    { source: TINY, prompt: chat.prompt },
  );
  expect(got.prompt).toBe(`Hi weather|${chat.prompt}|<tool_call>Oslo|rain`);
  expect(got.logprobs.map(({ token, top }) => [token === top?.[0]?.token, top?.length])).toEqual(
    Array(3).fill([true, 2]),
  );
  expect(got.logprobs.reduce((sum, { logprob }) => sum + logprob, 0)).toBeCloseTo(got.scored, 1);
});

test(
  "a tokenizer works by itself, and fetches no weights",
  { tag: "@no-webgpu" },
  async ({ page, server }) => {
    const got = await page.evaluate(
      async ({ source, chat }) => {
        const tokenizer = await models.loadTokenizer(source);
        const ids = await tokenizer.encode([{ role: "user", content: chat.prompt }]);
        const texts = [
          await tokenizer.decode(chat.tokens),
          await tokenizer.decode(await tokenizer.encode("héllo")),
        ];
        const wrong = await caught(() => tokenizer.decode([-1]));
        tokenizer.dispose();
        const absent = await caught(() => models.loadTokenizer("/fixtures/nn/"));
        return {
          ids,
          texts,
          codes: [wrong.code, (await caught(() => tokenizer.encode("a"))).code, absent.code],
        };
      },
      { source: TINY, chat },
    );
    expect(got).toEqual({
      ids: chat.prompt_tokens,
      texts: [chat.text, "héllo"],
      codes: ["argument", "disposed", "not-found"],
    });
    expect(server.requests.join()).not.toContain("safetensors");
  },
);

test("tensors and models can share one wasm file", async ({ page, server, webgpu }) => {
  const got = await page.evaluate(
    async ({ entry, source, prompt, backend }) => {
      const all = (await import(entry)) as typeof bf & typeof models;
      const device = await all.createDevice({ backend });
      const model = await all.loadModel(source, { backend });
      const layer = new all.nn.RmsNorm(device, 2);
      const sum = await layer
        .forward(device.tensor([3, 3]))
        .sum()
        .backward()
        .get(layer.weight)
        .toArray();
      return [sum, await model.generate(prompt, { maxTokens: 12 }).finish()];
    },
    { entry: "/dist/all.js", source: TINY, prompt: chat.prompt, backend: webgpu ? "gpu" : "cpu" } as const,
  );
  expect(got).toEqual([[1, 1], chat.text]);
  expect([...new Set(server.requests.filter((path) => path.endsWith(".wasm")))]).toEqual([
    "/dist/models.wasm",
  ]);
});
