import { expect } from "@playwright/test";
import { chat, error, test, TINY } from "./page";

test("a lossless model takes less memory, and gives transformers' answer", async ({ page }) => {
  const { text, share } = await page.evaluate(
    async ({ source, prompt }) => {
      const model = await openModel(source, { compress: "lossless" });
      const text = await model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish();
      return {
        text,
        share: model.weightBytes / (await models.loadModel(source, { backend: "cpu" })).weightBytes,
      };
    },
    { source: TINY, prompt: chat.prompt },
  );
  expect(text).toBe(chat.text);
  expect(share).toBeLessThan(0.9);
});

test("a checkpoint of MLX's gives its perplexity", async ({ page }) => {
  const { got, expected } = await page.evaluate(async (source) => {
    const device = await bf.createDevice({ backend: "cpu", dtype: "f32" });
    const { ids, logits } = await device.load(`${source}/expected.safetensors`);
    const tokens = (await ids?.toArray()) as number[];
    const rows = (await logits?.toArray()) as number[][];
    const surprise = (row: number[], token: number) =>
      Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0)) - (row[token] ?? NaN);
    const total = tokens.slice(1).reduce((sum, token, i) => sum + surprise(rows[i] ?? [], token), 0);
    const { perplexity } = await (await openModel(source, { dtype: "f32" })).score(tokens);
    return { got: perplexity, expected: Math.exp(total / (tokens.length - 1)) };
  }, "/fixtures/quantised/mixed");
  expect((got ?? NaN) / expected).toBeCloseTo(1, 3);
});

test(
  "a model is quantised as it loads, and one that does not fit says so",
  { tag: "@no-webgpu" },
  async ({ page }) => {
    const result = await page.evaluate(async () => {
      const sizes = {
        vocab_size: 4096,
        hidden_size: 128,
        intermediate_size: 128,
        num_hidden_layers: 1,
        num_attention_heads: 2,
      };
      const files = [new File([JSON.stringify({ model_type: "llama", ...sizes })], "config.json")];
      const options = { randomWeights: true, memoryLimit: 1e6 };
      return {
        plain: await caught(() => openModel(files, options)),
        other: await caught(() => openModel(files, { ...options, compress: "q5" as "q4" })),
        bytes: (await openModel(files, { ...options, compress: "q4" })).weightBytes,
      };
    });
    expect(result).toEqual({
      plain: error("MemoryError", "out-of-memory", /use compress: "q4" \(0.66 MB\), a smaller/),
      other: expect.objectContaining({ message: expect.stringMatching(/q5.*lossless/) }),
      // 4.5 bits for each weight of a matrix, and three norms in bf16.
      bytes: (2 * 4096 + 7 * 128) * 128 * (4.5 / 8) + 3 * 128 * 2,
    });
  },
);
