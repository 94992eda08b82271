// A model's kernels in a browser: one that fails gives way, and tuning waits until the worker is idle.

import { expect } from "@playwright/test";
import { BROKEN_ATTENTION, serveBrokenWorker } from "./broken-worker";
import { chat, error, test, TINY } from "./page";

for (const [fault, replacement] of Object.entries(BROKEN_ATTENTION)) {
  test(
    `a variant that is ${fault} gives way as the model loads`,
    { tag: "@webgpu" },
    async ({ page, server }) => {
      const result = await page.evaluate(
        async ({ source, prompt, workerUrl }) => {
          const warnings: string[] = [];
          const onWarning = (text: string) => warnings.push(text);
          const model = await models.loadModel(source, {
            backend: "gpu",
            kernel: "attention_tiled",
            workerUrl,
            onWarning,
          });
          const text = await model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish();
          return { text, warnings, device: model.device };
        },
        { source: TINY, prompt: chat.prompt, workerUrl: serveBrokenWorker(server, replacement) },
      );
      const note = expect.stringMatching(/^running attention_\w+ in place of attention_tiled/);
      expect(result).toMatchObject({
        text: chat.text,
        warnings: [note],
        device: { backend: "webgpu", fallback: note },
      });
    },
  );
}

test(
  "a model is tuned once its worker is idle, and not while it answers",
  { tag: "@webgpu" },
  async ({ page }) => {
    const isTuned = () =>
      page.evaluate(async () => (await (await caches.open("brainfloat-tuning")).keys()).length > 0);
    const model = await page.evaluateHandle((source) => openModel(source, { autotune: true }), TINY);
    const answer = await model.evaluateHandle(async (model, prompt) => {
      const answer = model.generate(prompt, { maxTokens: 12, temperature: 0 });
      await answer[Symbol.asyncIterator]().next();
      return answer;
    }, chat.prompt);
    await page.waitForTimeout(2000); // a slow reader
    expect(await isTuned()).toBe(false);
    expect(await answer.evaluate((answer) => answer.finish())).toBe(chat.text);

    await expect.poll(isTuned, { timeout: 60_000 }).toBe(true);
    const again = await model.evaluate(
      (model, prompt) => model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish(),
      chat.prompt,
    );
    expect(again).toBe(chat.text);
  },
);

test("there is nothing to check without a GPU", { tag: "@no-webgpu" }, async ({ page }) => {
  const result = await page.evaluate(async () => ({
    checks: await models.checkKernels(),
    gpu: await caught(() => models.checkKernels({ backend: "gpu" })),
    stopped: await caught(() => models.checkKernels({ signal: AbortSignal.abort("stopped") })),
  }));
  expect(result).toEqual({
    checks: [],
    gpu: error("DeviceError", "no-adapter", /offers no adapter/),
    stopped: { name: "stopped" },
  });
});
