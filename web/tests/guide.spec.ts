// Builds the page of docs/guides/web-page.md from its code blocks, and uses it. A tiny model stands in for the Hub's.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { test } from "./example";
import { chat, inRepository, TINY } from "./page";

const guide = readFileSync(inRepository("docs/guides/web-page.md"), "utf8");

function blocks(language: string): string {
  const fence = new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms");
  return [...guide.matchAll(fence)].map(([, code]) => code).join("\n");
}

test(
  "the guide's page answers, stops, and names an error",
  { tag: "@no-webgpu" },
  async ({ page, context, server, install }, { outputDir }) => {
    mkdirSync(outputDir, { recursive: true });
    writeFileSync(`${outputDir}/index.html`, blocks("html"));
    writeFileSync(`${outputDir}/main.js`, blocks("js"));
    server.mounts["/chat/"] = outputDir;
    server.mounts["/chat/node_modules/"] = `${install("plain")}/node_modules`;
    server.headers["access-control-allow-origin"] = "*";
    await context.route("https://huggingface.co/**", async (route) => {
      const file = route.request().url().split("/SmolLM2-135M-Instruct/resolve/main")[1] ?? "/absent";
      await route.fulfill({ response: await route.fetch({ url: server.origin + TINY + file }) });
    });

    const status = page.getByRole("status");
    const lines = page.getByRole("log").locator("p");
    const question = page.getByLabel("Question");
    const send = page.getByRole("button", { name: "Send" });
    const patience = { timeout: 120_000 };
    await page.goto(`${server.origin}/chat/`);
    await expect(status).toHaveText("Ready, on cpu", patience);

    // Both clicks come in one task, so that the answer cannot end between them.
    await question.fill("Never mind.");
    await page.getByRole("button").evaluateAll((buttons: HTMLElement[]) => {
      for (const button of buttons) button.click();
    });
    await expect(status).toHaveText("Stopped", patience);

    // This is transformers' answer only if the stopped question has stayed out of the conversation.
    await question.fill(chat.prompt);
    await send.click();
    await expect(status).toHaveText("Done", patience);
    const [asked, answer = ""] = (await lines.allTextContents()).slice(-2);
    expect(asked).toBe(chat.prompt);
    expect(answer.slice(0, chat.text.length)).toBe(chat.text);

    await question.fill("x".repeat(10_000));
    await send.click();
    await expect(status).toContainText("context", patience);
    await expect(send).toBeEnabled();
  },
);
