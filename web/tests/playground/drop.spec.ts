// Folders that are dragged from the disk, so that the page sees real directories.

import { cpSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import type { Page } from "@playwright/test";
import { chat, error, inRepository, TINY, visit } from "../page";
import { expect, fact, test } from "./site";

/** It has a `config.json` in four subfolders, and weights in two. */
const ENCODER = "/fixtures/sentences/gemma";
const ENCODER_FOLDER = inRepository(`tests${ENCODER}`);

async function drag(page: Page, ...files: string[]): Promise<void> {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files, dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"] as const) {
    await session.send("Input.dispatchDragEvent", { type, x: 300, y: 300, data });
  }
}

function fill(folder: string, count: number): void {
  mkdirSync(folder, { recursive: true });
  for (let index = 0; index < count; index++) writeFileSync(`${folder}/note-${index}.txt`, "");
}

test.describe("a dragged folder", { tag: "@no-webgpu" }, () => {
  test("gives a decoder among many other files, and too many are refused", async ({ site, page }, {
    outputDir,
  }) => {
    const folder = `${outputDir}/my model`;
    cpSync(inRepository(`tests${TINY}`), folder, { recursive: true });
    cpSync(inRepository("tests/fixtures/families/gemma3"), `${folder}/checkpoint-1`, { recursive: true });
    fill(folder, 1000);
    fill(`${folder}/venv/lib`, 10_001);
    await site.open({ view: "bits", format: "f32", tokens: 12 });
    await drag(page, `${folder}/venv`);
    await expect(page.getByRole("alert")).toContainText("more than 10000 entries");

    await drag(page, folder);
    await site.button("Load 102 kB").click();
    await expect(fact(page, "Model")).toHaveText("my model");
    expect(await (await site.ask(chat.prompt)).locator(".bubble").textContent()).toBe(chat.text);
  });

  test("gives an encoder with its subfolders, and so do its entries and the picker", async ({
    site,
    page,
  }) => {
    const entries = readdirSync(ENCODER_FOLDER).map((name) => `${ENCODER_FOLDER}/${name}`);
    for (const [name, choose] of [
      ["gemma", () => drag(page, ENCODER_FOLDER)],
      ["Your files", () => drag(page, ...entries)],
      ["gemma", () => page.locator("input[webkitdirectory]").first().setInputFiles(ENCODER_FOLDER)],
    ] as const) {
      await site.open({ view: "models" });
      await choose();
      await site.button("Load 23.7 kB").click();
      await expect(fact(page, "Model")).toHaveText(name);
    }
  });

  test("goes from a picker straight into loadModel, which says why it cannot from a drop", async ({
    site,
    page,
  }) => {
    site.server.mounts["/"] = inRepository("web/tests");
    site.server.mounts["/dist/"] = inRepository("web/package/dist");
    await visit(page, site.server, false);
    await page.setContent('<input type="file" webkitdirectory>');
    await page.locator("input").setInputFiles(ENCODER_FOLDER);
    const [picked, served] = await page.evaluate(async (url) => {
      const embed = async (source: Iterable<File> | string) =>
        Array.from((await (await openModel(source)).embed(["A cat sleeps."]))[0] ?? []);
      return [await embed(document.querySelector("input")?.files ?? []), await embed(url)];
    }, ENCODER);
    expect(picked.length).toBeGreaterThan(0);
    expect(picked).toEqual(served);

    const dropped = await page.evaluateHandle(() => {
      addEventListener("dragover", (event) => event.preventDefault());
      const failure = new Promise((resolve) => {
        addEventListener("drop", (event) => {
          event.preventDefault();
          resolve(caught(() => openModel(event.dataTransfer?.files ?? [])));
        });
      });
      return { failure };
    });
    await drag(page, ENCODER_FOLDER);
    expect(await dropped.evaluate(({ failure }) => failure)).toEqual(
      error("FileError", "not-found", /config\.json: .*for a folder, give the files inside it/),
    );
  });
});
