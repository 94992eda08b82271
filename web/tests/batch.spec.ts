import { expect } from "@playwright/test";
import { chat, test, TINY } from "./page";

test("a batch gives transformers' answers in the prompts' order", async ({ page }) => {
  const got = await page.evaluate(
    async ({ source, chat }) => {
      const model = await openModel(source);
      const prompts = [chat.prompt, "Hi", [{ role: "user", content: chat.prompt }], chat.prompt_tokens];
      const heard: number[] = [];
      const options = { maxTokens: 12, temperature: 0 };
      const answers = await model.generateBatch(prompts, {
        ...options,
        batchSize: 3,
        onAnswer: (_, index) => heard.push(index),
      });
      const stop = new AbortController();
      const cancelled = await model
        .generateBatch(prompts, {
          ...options,
          batchSize: 1,
          signal: stop.signal,
          onAnswer: () => stop.abort("no"),
        })
        .catch((reason: unknown) => reason);
      return {
        answers,
        heard,
        cancelled,
        alone: await model.generate("Hi", options).finish(),
        none: await model.generateBatch([]),
        refused: (await caught(() => model.generateBatch(["Hi", [1e6]]))).message,
        notAList: (await caught(() => model.generateBatch("Hi" as never))).message,
      };
    },
    { source: TINY, chat },
  );
  const expected = {
    text: chat.text,
    tokens: chat.tokens,
    promptTokens: chat.prompt_tokens,
    stopReason: "length",
  };
  expect(got.answers).toEqual([expected, expect.objectContaining({ text: got.alone }), expected, expected]);
  expect(got).toMatchObject({ heard: [0, 1, 2, 3], cancelled: "no", none: [] });
  expect(got.refused).toMatch(/^prompts\[1\]: .*token ids below/);
  expect(got.notAList).toContain("an array of prompts");
});

test("a long prompt reports its chunks, and stops after one", async ({ page }) => {
  const got = await page.evaluate(async (source) => {
    const model = await openModel(source);
    const prompt = new Array<number>(300).fill(5);
    const whole: unknown[] = [];
    await model.generate(prompt, { maxTokens: 1, onPrompt: (progress) => whole.push(progress) }).finish();
    const stop = new AbortController();
    let chunks = 0;
    const onPrompt = () => {
      chunks++;
      stop.abort("enough");
    };
    const answer = model.generate(prompt, { signal: stop.signal, onPrompt });
    const reason = await answer.finish().catch((reason: unknown) => reason);
    return { whole, chunks, reason, tokens: answer.tokens };
  }, TINY);
  const whole = [256, 300].map((read) => ({ read, total: 300 }));
  expect(got).toEqual({ whole, chunks: 1, reason: "enough", tokens: [] });
});
