// The pages that people copy, as they are. On the Hub that they see, a tiny model has the real one's name.

import type { ServerResponse } from "node:http";
import { expect, mergeTests } from "@playwright/test";
import { test as withExamples } from "./example";
import { filesOf, tiny, WEIGHTS } from "./hub";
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

  test("chat shows its download, streams text, stops, and shows an error", async ({
    page,
    server,
    hub,
    install,
  }) => {
    // Every token of this model reads as markup.
    const files = tiny(512);
    const decoder = { type: "Replace", pattern: { Regex: "^.+$" }, content: MARKUP };
    const tokenizer = { ...(JSON.parse(String(files["tokenizer.json"])) as object), decoder };
    files["tokenizer.json"] = Buffer.from(JSON.stringify(tokenizer));
    files["generation_config.json"] = Buffer.from('{"max_new_tokens": 8}');
    hub.push(files, "main", "HuggingFaceTB/SmolLM2-135M-Instruct");
    const weights = files[WEIGHTS] as Buffer;
    const half = weights.length / 2;
    const download = new Promise<ServerResponse>((resolve) => {
      hub.intercept = ({ method, onStorage }, response) =>
        method === "GET" && onStorage && (resolve(response), true);
    });
    server.mounts["/app/"] = install("chat");
    await page.goto(`${server.origin}/app/`);
    (await download).writeHead(200, { "content-length": weights.length }).write(weights.subarray(0, half));
    await patiently(page.getByRole("progressbar", { name: WEIGHTS })).toHaveAttribute("value", "0.5");
    (await download).end(weights.subarray(half));
    await patiently(page.getByRole("status")).toHaveText("Ready, on cpu.");

    const button = (name: string) => page.getByRole("button", { name });
    const turns = page.getByRole("log").locator("p");
    const send = async (message: string) => {
      await page.getByLabel("Message").fill(message);
      await page.keyboard.press("Enter");
      await patiently(button("Send")).toBeEnabled();
    };
    await send(MARKUP);
    await expect(turns).toHaveText([MARKUP, MARKUP.repeat(8)]);
    await expect(page.locator("img")).toHaveCount(0);
    await button("New chat").click();

    // The page itself presses Stop at the first word, since the answer would end before a click from outside.
    await button("Stop").evaluate((stop: HTMLElement) => {
      new MutationObserver((_, observer) => {
        if (!document.querySelector(".assistant")?.textContent) return;
        stop.click();
        observer.disconnect();
      }).observe(document.body, { childList: true, subtree: true });
    });
    await send(MARKUP);
    await expect(turns).toHaveText([MARKUP, MARKUP]);
    await expect(page.getByRole("alert")).toBeEmpty();

    const tooLong = "x".repeat(10_000);
    await send(tooLong);
    await expect(page.getByRole("alert")).toContainText("context");
    await expect(page.getByLabel("Message")).toHaveValue(tooLong);
    await expect(turns).toHaveText([MARKUP, MARKUP]);
  });
});
