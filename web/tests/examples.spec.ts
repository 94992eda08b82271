// The pages that people copy, as they are. On the Hub that they see, a tiny model has the real one's name.

import { expect, mergeTests } from "@playwright/test";
import { test as withExamples } from "./example";
import { filesOf } from "./hub";
import { test as withHub } from "./hub-page";

const test = mergeTests(withExamples, withHub);
const patiently = expect.configure({ timeout: 120_000 });
const MARKUP = '<img src="x">';

test.describe("the example", { tag: "@no-webgpu" }, () => {
  test("search ranks lines by their vectors, and shows an error", async ({ page, server, hub, install }) => {
    const id = "sentence-transformers/all-MiniLM-L6-v2";
    server.mounts["/app/"] = install("search");
    await page.goto(`${server.origin}/app/`);
    await patiently(page.getByRole("alert")).toContainText("no such model on the Hub");
    await expect(page.getByRole("button")).toBeDisabled();

    hub.push(filesOf("/fixtures/sentences/modernbert"), "main", id);
    await page.reload();
    const lines = ["the cat sat", MARKUP, "a dog runs in the park"];
    await page.getByLabel("Texts").fill(`${lines.join("\n\n")}\n`);
    // The second search finds every line's vector from the first.
    for (const query of ["a dog runs in the park", MARKUP]) {
      await page.getByLabel("Query").fill(query);
      await page.getByRole("button").click();
      await patiently(page.getByRole("listitem").first()).toHaveText(`${query} (1.00)`);
      const shown = await page.getByRole("listitem").allTextContents();
      const scores = shown.map((text) => Number(/\((.*)\)$/.exec(text)?.[1]));
      expect(scores).toHaveLength(lines.length);
      expect(scores).toEqual([...scores].sort((a, b) => b - a));
      expect(scores.at(-1)).toBeLessThan(1);
    }
    await expect(page.locator("img")).toHaveCount(0);
  });
});
