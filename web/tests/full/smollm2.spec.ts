import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { type Chat, inRepository, test, visit } from "../page";
import { snapshot } from "./snapshot";

const NEW_TOKENS = 24;
/** Logits closer than this may swap places once the KV cache is rounded to bf16. */
const NEAR_TIE = 0.05;
const expected = JSON.parse(
  readFileSync(inRepository("tests/fixtures/smollm2/expected.json"), "utf8"),
) as Chat & {
  margins: number[];
};

test("SmolLM2-135M gives transformers' tokens, and loads again without a download", async ({
  page,
  server,
  webgpu,
}) => {
  server.mounts["/smollm2/"] = snapshot("HuggingFaceTB/SmolLM2-135M-Instruct");
  const got = await page.evaluate(
    async ({ prompt, maxTokens }) => {
      let [longestPause, last] = [0, performance.now()];
      setInterval(() => {
        [longestPause, last] = [Math.max(longestPause, performance.now() - last), performance.now()];
      }, 10);
      const model = await openModel("/smollm2");
      const answer = model.generate(prompt, { maxTokens, temperature: 0 });
      await answer.finish();
      return {
        promptTokens: answer.promptTokens,
        tokens: answer.tokens,
        longestPause,
        ...(await model.memory()),
      };
    },
    { prompt: expected.prompt, maxTokens: NEW_TOKENS },
  );
  console.log(
    `wasm memory ${got.wasmBytes} bytes; the page's longest pause ${Math.round(got.longestPause)} ms`,
  );
  expect(got.promptTokens).toEqual(expected.prompt_tokens);
  expect(got.tokens).toHaveLength(NEW_TOKENS);
  const parting = got.tokens.findIndex((token, i) => token !== expected.tokens[i]);
  console.log(`${parting < 0 ? NEW_TOKENS : parting} of ${NEW_TOKENS} tokens agree`);
  expect(parting < 0 ? 0 : expected.margins[parting], `the margin at token ${parting}`).toBeLessThan(
    NEAR_TIE,
  );
  // On the CPU, wasm memory holds the weights too.
  expect(got.wasmBytes - (webgpu ? 0 : got.peakBytes)).toBeLessThan(150e6);

  await visit(page, server, webgpu);
  server.downloads.length = 0;
  expect(await page.evaluate(async () => (await openModel("/smollm2")).vocabularySize)).toBe(49_152);
  expect(server.downloads.filter((path) => !path.startsWith("/dist/"))).toEqual([]);
});
