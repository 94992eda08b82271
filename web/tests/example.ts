// Runs web/examples as a user would: outside the checkout, on the packed tarball.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import { chat, inRepository, test as base } from "./page";

export function run(folder: string, command: string, ...parameters: string[]): string {
  const env = { ...process.env, FORCE_COLOR: "0", NEXT_TELEMETRY_DISABLED: "1" };
  return execFileSync(command, parameters, { cwd: folder, env, encoding: "utf8", timeout: 500_000 });
}

/** `install(example, ...packages)` gives the folder of a copy of the example, with its packages installed. */
export const test = base.extend<object, { install: (example: string, ...packages: string[]) => string }>({
  install: [
    // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
    async ({}, use) => {
      const root = mkdtempSync(join(tmpdir(), "brainfloat-"));
      const tarball = join(root, run(root, "npm", "pack", "--silent", inRepository("web/package")).trim());
      await use((example, ...packages) => {
        const folder = join(root, [example, ...packages].join("-"));
        if (existsSync(folder)) return folder;
        cpSync(inRepository(`web/examples/${example}`), folder, { recursive: true });
        run(folder, "npm", "install", "--no-audit", "--no-fund", "--loglevel=error", tarball, ...packages);
        return folder;
      });
      rmSync(root, { recursive: true });
    },
    { scope: "worker" },
  ],
});

/** Opens an example's page, and checks its sum, its model's answer and both their back ends. */
export async function expectToWork(page: Page, url: string, model: string, webgpu: boolean): Promise<void> {
  const failed = new Promise<never>((_, reject) => page.on("pageerror", reject));
  await page.goto(`${url}?model=${model}${webgpu ? "&backend=gpu" : ""}`);
  await Promise.race([failed, page.locator("#status:not(:empty)").waitFor({ timeout: 120_000 })]);
  const backend = webgpu ? "webgpu" : "cpu";
  const shown = await page.locator("#sum, #answer, #status").allTextContents();
  expect(shown).toEqual([`4,6 on ${backend}`, chat.text, `done on ${backend}`]);
}
