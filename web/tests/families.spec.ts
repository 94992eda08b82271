import { expect } from "@playwright/test";
import { test } from "./page";

for (const family of ["mistral", "qwen2_tied", "qwen3", "gemma3_nested", "t5_flan"]) {
  test(`a tiny ${family} gives transformers' tokens`, async ({ page, webgpu }) => {
    // A software adapter would otherwise never run the variants that real GPUs get.
    const kernel = webgpu && family === "gemma3_nested" ? { kernel: "hardware" } : {};
    const { got, wanted } = await page.evaluate(
      async ({ source, kernel }) => {
        const expected = await (await openDevice()).load(`${source}/expected.safetensors`);
        const ids = async (name: string) => (await expected[name]?.toArray()) as number[];
        const model = await openModel(source, { dtype: "f32", ...kernel });
        const got = [];
        for (const repetitionPenalty of [1, 1.6]) {
          const answer = model.generate(await ids("ids"), { maxTokens: 12, repetitionPenalty });
          await answer.finish();
          got.push(answer.tokens);
        }
        return { got, wanted: [await ids("greedy"), await ids("penalized")] };
      },
      { source: `/fixtures/families/${family}`, kernel },
    );
    expect(got).toEqual(wanted);
  });
}
