import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { type Chat, inRepository } from "../page";
import { expect, numberIn, PATH, test } from "../playground/site";
import { snapshot } from "./snapshot";

const fixture = inRepository("tests/fixtures/families/flan-t5-small.json");
const expected = JSON.parse(readFileSync(fixture, "utf8")) as Chat & { peak: number };

test("the first result needs at most 650 KB gzipped", async ({ site }) => {
  await site.open();
  await expect(site.region("fp16")).toContainText("% overflowed");
  let total = 0;
  for (const path of site.server.downloads) {
    const file = path.slice(PATH.length) || "index.html";
    total += gzipSync(readFileSync(inRepository(`web/playground/dist/${file}`))).length;
  }
  console.log(`The first result: ${total} bytes gzipped`);
  expect(total).toBeLessThanOrEqual(650_000);
});

test("a visitor watches Flan-T5 break in fp16 and work in bf16", async ({ site, page }) => {
  site.server.mounts["/flan/"] = snapshot("google/flan-t5-small");
  await site.loadModel({ model: "/flan", format: "f16" });
  await expect((await site.ask(expected.prompt)).getByRole("alert")).toContainText("passed 65,504");
  const peak = await numberIn(page.getByText("layers would overflow in fp16"));
  // The weights are rounded to fp16, whose step is 2^-10.
  expect(Math.abs(peak / expected.peak - 1)).toBeLessThan(2 ** -9);
  await site.button("Ask again in bf16").click();
  await expect(page.locator(".answer .bubble").last()).toHaveText(expected.text);
});

test("MiniLM finds a passage that shares no word with the query", async ({ site, page }) => {
  site.server.mounts["/minilm/"] = snapshot("sentence-transformers/all-MiniLM-L6-v2");
  await site.open({ view: "models", embedder: "/minilm" });
  await site.button("Search").click();
  await site.button(/^Download/).click();
  await expect(page.locator(".matches p").first()).toContainText("Tomatoes");
});

// On a software adapter the whole suite would take longer than all the other tests.
test("the whole benchmark runs", { tag: "@no-webgpu" }, async ({ site, page }) => {
  await site.open({ view: "benchmark" });
  await site.button("Run the benchmark").click();
  await expect(page.getByText("Finished.")).toBeVisible({ timeout: 550_000 });
  const group = (name: string) =>
    page.locator(".bars > div").filter({ has: page.getByText(name, { exact: true }) });
  await expect(group("matmul 512×512×512").locator("dd")).toHaveText([/^bf16[\d.,]+\s.?s[\d.,]+%$/, /^fp32/]);
  // 134.5 million weights
  await expect(group("Weights").locator("dd")).toHaveText([/^bf16269\sMB/, /^fp32538\sMB/]);
  await expect(page.getByRole("group", { name: "Report" })).not.toContainText(/unfinished|NaN|undefined/);
  await site.expectUsable();
});

test("the benchmark checks every kernel against the CPU", { tag: "@webgpu" }, async ({ site, page }) => {
  await site.open({ view: "benchmark", suite: "checks" });
  await site.button("Run the benchmark").click();
  await expect(page.getByText("Finished.")).toBeVisible({ timeout: 550_000 });
  await expect(page.getByText(/^(\d\d) of \1 kernels gave the CPU's results/)).toBeVisible();
  const report = page.getByRole("group", { name: "Report" });
  await expect(report).toContainText(/\| matmul_tiled +\| passed/);
  await expect(report).not.toContainText(/FAILED|NaN|undefined/);
  await site.expectUsable();
});
