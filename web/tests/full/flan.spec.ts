import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { type Chat, inRepository, test } from "../page";
import { snapshot } from "./snapshot";

const fixture = inRepository("tests/fixtures/families/flan-t5-small.json");
const expected = JSON.parse(readFileSync(fixture, "utf8")) as Chat & { peak: number };

test("Flan-T5 translates in bf16, and reports its overflow in f16", async ({ page, server }) => {
  server.mounts["/flan/"] = snapshot("google/flan-t5-small");
  const got = await page.evaluate(async (prompt) => {
    const bf16 = await openModel("/flan", { dtype: "bf16", activations: "bf16" });
    const text = await bf16.generate(prompt).finish();
    const { layers, f16Safe } = await bf16.audit(prompt);
    bf16.dispose();
    const f16 = await openModel("/flan", { dtype: "f16", activations: "f16" });
    const failure = await caught(() => f16.generate(prompt).finish());
    return { text, f16Safe, peak: Math.max(...layers.map(({ maxAbs }) => maxAbs)), code: failure.code };
  }, expected.prompt);
  expect(got).toMatchObject({ text: expected.text, f16Safe: false, code: "overflow" });
  // The weights are rounded to bf16, whose step is 2^-7.
  expect(Math.abs(got.peak / expected.peak - 1)).toBeLessThan(2 ** -7);
});
