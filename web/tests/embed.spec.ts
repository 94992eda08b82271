import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { test } from "./page";

const inputs = JSON.parse(
  readFileSync(new URL("../../tests/fixtures/sentences/inputs.json", import.meta.url), "utf8"),
) as { query: string; texts: string[] };

for (const name of ["bert", "mpnet", "modernbert", "gemma", "qwen3", "rank_xlm_roberta"]) {
  test(`a tiny ${name} gives sentence-transformers' results`, async ({ page }) => {
    const { got, wanted } = await page.evaluate(
      async ({ source, query, texts }) => {
        const { embeddings, scores } = await (await openDevice()).load(`${source}/expected.safetensors`);
        const model = await openModel(source, { dtype: "f32" });
        const got = scores
          ? await model.rerank(query, texts, { truncate: true })
          : (await model.embed(texts, { truncate: true })).flatMap((vector) => [...vector]);
        return { got, wanted: ((await (scores ?? embeddings)?.toArray()) as number[]).flat() };
      },
      { source: `/fixtures/sentences/${name}`, ...inputs },
    );
    expect(got).toHaveLength(wanted.length);
    const worst = Math.max(...got.map((value, i) => Math.abs(value - (wanted[i] ?? NaN))));
    expect(worst).toBeLessThan(1e-3 * Math.max(...wanted.map(Math.abs)));
  });
}

test("embedding reports progress, stops when asked, and names what it refuses", async ({ page }) => {
  const found = await page.evaluate(async ({ texts }) => {
    const model = await openModel("/fixtures/sentences/bert");
    const failure = (work: Promise<unknown>) => work.then(String, String);
    const many = new Array<string>(300).fill("the cod swims north.");
    const done: number[] = [];
    const vectors = await model.embed(many, { onProgress: (progress) => done.push(progress.done) });
    const stop = new AbortController();
    return {
      done,
      bytes: [model.embeddingSize, vectors[299]?.buffer.byteLength],
      none: await model.embed([]),
      stopped: await failure(model.embed(many, { signal: stop.signal, onProgress: () => stop.abort() })),
      long: await failure(model.embed(texts)),
      one: await failure(model.embed("a text" as never)),
      stray: await failure(model.embed(["a", 7 as never])),
      other: await failure(model.rerank("a", ["b"])),
    };
  }, inputs);
  expect(found.done.length).toBeGreaterThan(1);
  expect([found.done.at(-1), found.bytes, found.none]).toEqual([300, [18, 72], []]);
  expect(found.stopped).toContain("Abort");
  expect(found.long).toMatch(/texts\[3\].*truncate/);
  expect(found.one).toContain("an array of texts");
  expect(found.stray).toContain("texts[1]");
  expect(found.other).toContain("`embed`");
});
