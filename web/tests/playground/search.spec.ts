import { readFileSync } from "node:fs";
import { inRepository, TINY } from "../page";
import { expect, MARKUP, test } from "./site";

const BERT = "sentences/bert";

/** The tiny encoder's texts, and sentence-transformers' vectors for them. */
function reference(): { text: string; vector: number[] }[] {
  const read = (path: string) => readFileSync(inRepository(`tests/fixtures/${path}`));
  const { texts } = JSON.parse(read("sentences/inputs.json").toString()) as { texts: string[] };
  const file = read(`${BERT}/expected.safetensors`);
  const values = [...new Float32Array(Uint8Array.from(file.subarray(8 + file.readUInt32LE())).buffer)];
  const size = values.length / texts.length;
  return texts.map((text, i) => ({ text, vector: values.slice(i * size, (i + 1) * size) }));
}

test("a search shows its model's size first, and ranks as sentence-transformers does", async ({
  site,
  page,
}) => {
  const asked = await site.serveHub(() => `/fixtures/${BERT}`);
  await site.open({ view: "models" });
  const passages = reference().filter(({ text }) => text.trim());
  const [query = { text: "", vector: [] }] = passages;
  await page.getByLabel("Your text").fill(passages.map(({ text }) => text).join("\n\n"));
  await page.getByLabel("What to look for").fill(query.text);
  expect([...asked]).toEqual([]);
  await site.button("Search").click();
  await expect(site.button(/^Download 2\d.\d.kB$/)).toBeVisible();
  expect(site.server.downloads.filter((path) => /safetensors|models.*wasm/.test(path))).toEqual([]);
  await site.button(/^Download/).click();

  const cosine = (vector: number[]) =>
    vector.reduce((sum, value, i) => sum + value * (query.vector[i] ?? NaN), 0) /
    Math.hypot(...vector) /
    Math.hypot(...query.vector);
  const wanted = passages
    .map(({ text, vector }) => ({ text, score: cosine(vector) }))
    .sort((a, b) => b.score - a.score)
    .slice(0, 5);
  await expect(page.locator(".matches p")).toHaveText(wanted.map(({ text }) => text));
  const scores = await page.locator(".matches .verdict").allInnerTexts();
  // The page shows two decimals.
  scores.forEach((score, i) =>
    expect(Math.abs(Number(score.replace("−", "-")) - (wanted[i]?.score ?? NaN))).toBeLessThan(0.006),
  );
  expect([...asked]).toEqual(["sentence-transformers/all-MiniLM-L6-v2"]);
  await expect(site.button("Remove sentence-transformers/all-MiniLM-L6-v2")).toBeVisible();
  await site.expectUsable();
});

test(
  "a search takes files and long texts, stops, and names what it refuses",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "models", embedder: `/fixtures/${BERT}` });
    const [text, alert] = [page.getByLabel("Your text"), page.getByRole("alert")];
    await site.drop(
      ["notepad.txt", Buffer.from(`\uFEFFthe cod\r\n\r\n${MARKUP}\r\n`, "utf16le")],
      ["b.md", "it rains"],
    );
    await expect(text).toHaveValue(`the cod\n\n${MARKUP}\n\n\nit rains`);
    await site.drop(["photo.txt", Uint8Array.of(1, 0, 2)]);
    await expect(alert).toContainText("photo.txt is not a text file");
    await site.drop(["long.txt", "a".repeat(1_000_001)]);
    await expect(alert).toContainText("longer than 1,000,000 characters");
    await site.drop(["more.txt", "a ship"]);
    await expect(text).toHaveValue(/^the cod.*a ship$/s);

    await page.getByLabel("What to look for").fill("it rains");
    await page.keyboard.press("Enter");
    await site.button(/^Download/).click();
    await expect(page.locator(".matches li").first()).toHaveText("1.00it rains");
    await expect(page.locator(".matches")).toContainText(MARKUP);
    await expect(page.locator("#injected")).toHaveCount(0);

    // One paragraph of many sentences is cut, and its end can be found.
    await text.fill(
      `${Array.from({ length: 40_000 }, (_, i) => `Ship ${i} swims north.`).join(" ")} ${"z".repeat(610)}`,
    );
    await site.button("Search").click();
    await expect(page.getByRole("progressbar", { name: /of 1,\d{3} passages$/ })).toBeVisible();
    await site.button("Stop").click();
    await expect(page.getByText("Stopped.")).toBeVisible();
    await page.getByLabel("What to look for").fill("z".repeat(10));
    await site.button("Search").click();
    await expect(page.locator(".matches li").first()).toHaveText("1.00zzzzzzzzzz");

    await text.fill("a");
    await page.getByLabel("Embedding model").fill(TINY);
    await site.button("Search").click();
    await site.button(/^Download/).click();
    await expect(alert).toContainText("not an embedding model");
  },
);
