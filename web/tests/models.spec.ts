import { cpSync, readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { filesOf, Hub, ID } from "./hub";
import { chat, error, inRepository, test, TINY } from "./page";

test("a tiny model gives transformers' greedy answer", async ({ page }) => {
  const got = await page.evaluate(
    async ({ source, prompt }) => {
      const events: string[] = [];
      const model = await openModel(source, {
        onDevice: () => events.push("device"),
        onProgress: ({ phase, done, total }) => done === total && events.push(phase),
      });
      const answer = model.generate(prompt, { maxTokens: 12, temperature: 0 });
      const chunks = [];
      for await (const chunk of answer) chunks.push(chunk);
      const messages = [{ role: "user", content: prompt, id: 1 }];
      const { text, tokens, promptTokens, stopReason } = answer;
      return {
        events: [...new Set(events)],
        streamed: { text: chunks.map(({ text }) => text).join(""), tokens: chunks.map(({ token }) => token) },
        answer: { text, tokens, promptTokens, stopReason },
        // Two answers at once, from messages and from ids.
        others: await Promise.all(
          [messages, promptTokens].map((prompt) =>
            model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish(),
          ),
        ),
        roundTrip: await model.decode(await model.encode("é🦀\uD83E")),
      };
    },
    { source: TINY, prompt: chat.prompt },
  );
  const { text, tokens } = chat;
  expect(got).toEqual({
    events: ["device", "download", "load"],
    streamed: { text, tokens },
    answer: { text, tokens, promptTokens: chat.prompt_tokens, stopReason: "length" },
    others: [text, text],
    roundTrip: "é🦀\uFFFD",
  });
});

test("a sharded model without a tokenizer scores as transformers does", async ({ page }) => {
  const { wanted, got } = await page.evaluate(async (source) => {
    const expected = await (await openDevice()).load(`${source}/expected.safetensors`);
    const [ids, logits] = [
      (await expected.ids?.toArray()) as number[],
      (await expected.logits?.toArray()) as number[][],
    ];
    const losses = logits.slice(0, -1).map((row, i) => {
      return Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0)) - (row[ids[i + 1] ?? NaN] ?? NaN);
    });
    const perplexity = Math.exp(losses.reduce((a, b) => a + b) / losses.length);
    const model = await openModel(source, { dtype: "f32" });
    return { wanted: { perplexity, tokenCount: ids.length }, got: await model.score(ids) };
  }, "/fixtures/llama/odd");
  expect(got.tokenCount).toBe(wanted.tokenCount);
  expect((got.perplexity ?? NaN) / wanted.perplexity).toBeCloseTo(1, 4);
});

test(
  "a model that cannot fit is refused before its weights are fetched",
  { tag: "@once" },
  async ({ page }) => {
    const hub = await Hub.start();
    try {
      hub.push(filesOf(TINY));
      const failure = await page.evaluate(
        (url) => caught(() => openModel(url, { memoryLimit: 10_000 })),
        `${hub.server.origin}/${ID}/resolve/main/`,
      );
      expect(failure).toEqual(error("MemoryError", "out-of-memory", /at least 0\.10 MB, and 0\.01 MB/));
      expect(hub.takeDownloads()).toEqual(["config.json"]);
    } finally {
      hub.close();
    }
  },
);

test("chosen files load, and are audited and timed", async ({ page }) => {
  await page.setContent('<input type="file" webkitdirectory>');
  await page.locator("input").setInputFiles(inRepository(`tests${TINY}`));
  const got = await page.evaluate(async (prompt) => {
    const files = [...(document.querySelector("input")?.files ?? [])];
    const model = await openModel(files);
    const greedy = { maxTokens: 12, temperature: 0 };
    return {
      text: await model.generate(prompt, greedy).finish(),
      penalised: await model.generate(prompt, { ...greedy, repetitionPenalty: 10 }).finish(),
      audit: await model.audit(prompt, { maxTokens: 2 }),
      speed: await model.bench({ promptTokens: 8, newTokens: 2 }),
      weightBytes: model.weightBytes,
      without: await caught(() => openModel(files.filter(({ name }) => name !== "model.safetensors"))),
    };
  }, chat.prompt);
  expect(got).toMatchObject({
    text: chat.text,
    penalised: expect.not.stringContaining("lll"),
    audit: {
      f16Safe: true,
      layers: expect.arrayContaining([expect.objectContaining({ maxAbs: expect.any(Number) })]),
    },
    speed: { layers: 2, weightBytes: got.weightBytes },
    without: error("FileError", "not-found", /^model\.safetensors: .*not among/),
  });
  const file = readFileSync(inRepository(`tests${TINY}/model.safetensors`));
  expect(got.weightBytes).toBe(file.length - 8 - file.readUInt32LE());
});

test("a chosen folder's checkpoints are not mixed in", { tag: "@once" }, async ({ page }, { outputDir }) => {
  cpSync(inRepository("tests/fixtures/llama/odd"), `${outputDir}/run/sharded`, { recursive: true });
  cpSync(inRepository(`tests${TINY}`), `${outputDir}/run/sharded/checkpoint-1`, { recursive: true });
  cpSync(inRepository(`tests${TINY}`), `${outputDir}/run/other`, { recursive: true });
  await page.setContent('<input type="file" webkitdirectory>');
  const choose = async (folder: string) => {
    await page.locator("input").setInputFiles(`${outputDir}/${folder}`);
    return page.evaluateHandle(() => [...(document.querySelector("input")?.files ?? [])]);
  };
  const [chosen, alone] = await (
    await choose("run/sharded")
  ).evaluate(async (files) => {
    const both = await Promise.all([openModel(files), openModel("/fixtures/llama/odd")]);
    return Promise.all(both.map((model) => model.score([1, 2, 3])));
  });
  expect(chosen).toEqual(alone);
  expect(await (await choose("run")).evaluate((files) => caught(() => openModel(files)))).toEqual(
    error("ArgumentError", "argument", /one folder with a config\.json, got "run\/.* and run\//),
  );
});

test("live bytes are flat over 200 generations, half of them cancelled", async ({ page }) => {
  const got = await page.evaluate(async (source) => {
    const model = await openModel(source);
    const options = { maxTokens: 4, temperature: 0, raw: true };
    await model.generate("Hi", options).finish();
    const before = await model.memory();
    const ends: Record<string, number> = {};
    for (let turn = 0; turn < 200; turn++) {
      const controller = new AbortController();
      const answer = model.generate("Hi", { ...options, signal: controller.signal });
      const { name } = await caught(async () => {
        for await (const { token } of answer) {
          if (token !== null && turn % 4 === 1) break;
          if (turn % 4 === 3) controller.abort("aborted");
        }
      });
      const end = answer.stopReason ?? name;
      ends[end] = (ends[end] ?? 0) + 1;
    }
    const after = await model.memory();
    await model.generate("Hi", options).next();
    const held = (await model.memory()).liveBytes;
    await collect(async () => (await model.memory()).liveBytes === before.liveBytes);
    return { before, after, ends, held, collected: (await model.memory()).liveBytes };
  }, TINY);
  expect(got.ends).toEqual({ length: 100, aborted: 50, "nothing was thrown": 50 });
  expect(got.after).toEqual(got.before);
  expect(got.held).toBeGreaterThan(got.before.liveBytes);
  expect(got.collected).toBe(got.before.liveBytes);
});

test("wrong calls are named, and the model works afterwards", { tag: "@once" }, async ({ page }) => {
  const got = await page.evaluate(async (source) => {
    const model = await openModel(source, { context: 64 });
    const answer = (prompt: unknown, options?: object) =>
      caught(() => model.generate(prompt as never, options).finish());
    const fail = () => {
      throw new RangeError("mine");
    };
    const failures = {
      prompt: await answer(1),
      message: await answer([{ role: "user" }]),
      token: await answer([1000]),
      option: await answer("Hi", { max_tokens: 1 }),
      value: await answer("Hi", { topK: -1 }),
      signal: await answer("Hi", { signal: true }),
      aborted: await answer("Hi", { signal: AbortSignal.abort("early") }),
      long: await answer("x".repeat(100)),
      source: await caught(() => openModel({} as never)),
      lora: await caught(() => openModel(source, { lora: 1 } as never)),
      callback: await caught(() => openModel(source, { onProgress: fail })),
      worker: await caught(() => openModel(source, { workerUrl: "/absent.js" })),
    };
    const running = model.generate("Hi", { temperature: 0 });
    const first = await running.next();
    const pending = [running.next(), model.score("Hi")];
    model[Symbol.dispose]();
    const disposed = await Promise.all([...pending, model.memory()].map((promise) => caught(() => promise)));
    return { ...failures, works: !first.done, disposed };
  }, TINY);
  expect(got).toEqual({
    prompt: error("ArgumentError", "argument", /got 1/),
    message: error("ArgumentError", "argument", /`prompt\[0\]\.content`/),
    token: error("ShapeError", "index", /below 259/),
    option: error("ArgumentError", "argument", /max_tokens/),
    value: error("ArgumentError", "argument", /`topK`/),
    signal: error("ArgumentError", "argument", /AbortSignal/),
    aborted: { name: "early" },
    long: error("ModelError", "context", /context of 64/),
    source: error("ArgumentError", "argument", /a Hub id/),
    lora: error("ArgumentError", "argument", /a Hub id/),
    callback: { name: "RangeError: mine" },
    worker: error("InternalError", "worker", /absent\.js did not load/),
    works: true,
    disposed: Array(3).fill(error("DisposedError", "disposed", /model was disposed/)),
  });
  await expect.poll(() => page.workers()).toEqual([]);
});

test("a forgotten model's worker ends", { tag: "@once" }, async ({ page }) => {
  await page.evaluate((source) => openModel(source).then(() => undefined), TINY);
  await expect.poll(() => page.requestGC().then(() => page.workers().length), { timeout: 20_000 }).toBe(0);
});

test("a worker that dies in silence fails what is pending", { tag: "@once" }, async ({ page }) => {
  const model = await page.evaluateHandle((source) => openModel(source), TINY);
  await page.workers()[0]?.evaluate(() => {
    self.postMessage = () => self.close();
  });
  const failure = await model.evaluate((model) => caught(() => model.generate("Hi").finish()));
  expect(failure).toEqual(error("InternalError", "worker", /load the model again/));
});

test(
  "a device lost between two tokens is an error, and a reload works",
  { tag: "@webgpu" },
  async ({ page }) => {
    const answer = await page.evaluateHandle(
      async (source) => (await openModel(source)).generate("Hi", { temperature: 0 }),
      TINY,
    );
    await answer.evaluate((answer) => answer.next());
    await page.workers()[0]?.evaluate(() => {
      const create = Reflect.get(GPUDevice.prototype, "createCommandEncoder");
      GPUDevice.prototype.createCommandEncoder = function (descriptor) {
        this.destroy();
        return create.call(this, descriptor);
      };
    });
    expect(await answer.evaluate((answer) => caught(() => answer.next()))).toEqual(
      error("DeviceError", "device-lost", /load again/),
    );
    const text = await page.evaluate(
      async ({ source, prompt }) =>
        (await openModel(source)).generate(prompt, { maxTokens: 12, temperature: 0 }).finish(),
      { source: TINY, prompt: chat.prompt },
    );
    expect(text).toBe(chat.text);
  },
);
