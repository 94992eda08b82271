import { expect } from "@playwright/test";
import { test } from "./page";

const EARLIER = ["mistral", "qwen2_tied", "qwen3", "gemma3_nested", "t5_flan"];
const PUBLISHED = [
  "gemma2",
  "gemma4",
  "gpt2",
  "granite4",
  "lfm2",
  "phi4_short",
  "qwen3_5",
  "qwen3_moe",
  "smollm3",
];
const ON_HARDWARE = ["families/gemma3_nested", "published/qwen3_5"];

for (const family of [
  ...EARLIER.map((name) => `families/${name}`),
  ...PUBLISHED.map((name) => `published/${name}`),
]) {
  test(`a tiny ${family} gives transformers' tokens`, async ({ page, webgpu }) => {
    // A software adapter would otherwise never run the variants that real GPUs get.
    const kernel = webgpu && ON_HARDWARE.includes(family) ? { kernel: "hardware" } : {};
    const { got, wanted } = await page.evaluate(
      async ({ source, kernel }) => {
        const expected = await (await openDevice()).load(`${source}/expected.safetensors`);
        const ids = async (name: string) => (await expected[name]?.toArray()) as number[];
        const model = await openModel(source, { dtype: "f32", ...kernel });
        const got = [];
        for (const repetitionPenalty of [1, 1.6]) {
          const answer = model.generate(await ids("ids"), {
            maxTokens: 12,
            temperature: 0,
            repetitionPenalty,
          });
          await answer.finish();
          got.push(answer.tokens);
        }
        return { got, wanted: [await ids("greedy"), await ids("penalized")] };
      },
      { source: `/fixtures/${family}`, kernel },
    );
    expect(got).toEqual(wanted);
  });
}
