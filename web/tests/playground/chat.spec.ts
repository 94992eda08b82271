import { chat } from "../page";
import { writeScripted } from "./scripted";
import { expect, MARKUP, test } from "./site";

/** The prompt's last token says what the template was given. */
const TEMPLATE = `
{%- for message in messages %}{{ message.content }}{% endfor %}
{%- if messages[0].content == "Be brief." and messages[0].role == "system" %}<|told|>
{%- elif enable_thinking is defined and not enable_thinking %}<think></think><|hurried|>
{%- elif messages | length == 3 and messages[1].content.startswith("# Title") %}<|reminded|>
{%- else %}<|asked|>{% endif %}`;

const MARKDOWN = [
  "# Title\n\nSome **bold",
  "** and `code` &amp; more.\n\n3. three\n4. four\n\n",
  `\`\`\`js\nif (a < b) ${"veryLong".repeat(20)}();\n\`\`\`\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n`,
  `${MARKUP}\n\n<script>document.title = "run"</script>\n\n`,
  "[web](https://example.com/a) [script](javascript:alert(1)) [coded](&#106;avascript:alert(1)) [data](data:image/png;base64,AA) ",
  "[own](?view=code) ![a chart](https://example.com/chart.png)",
];

test.describe("a chat", { tag: "@no-webgpu" }, () => {
  test("folds reasoning, shows safe Markdown, and takes a system prompt", async ({ site, page }, {
    outputDir,
  }) => {
    writeScripted((site.server.mounts["/scripted/"] = outputDir), TEMPLATE, [
      ["<|asked|>", "<think>", "I ponder.", "</think>", ...MARKDOWN],
      ["<|reminded|>", "As I said."],
      ["<|told|>", "Briefly."],
      ["<|hurried|>", "At once."],
    ]);
    await site.loadModel({ model: "/scripted", tokens: 32 });
    const answer = await site.ask("Hi");
    await expect(answer.getByText("I ponder.")).toBeHidden();
    await answer.getByText("Reasoning", { exact: true }).click();
    await expect(answer.getByText("I ponder.")).toBeVisible();

    const bubble = answer.locator(".bubble");
    await expect(bubble).not.toContainText(/ponder|think/);
    await expect(bubble.locator("strong")).toHaveText(["Title", "bold"]);
    await expect(bubble.locator("ol[start='3'] li")).toHaveText(["three", "four"]);
    await expect(bubble.locator("pre")).toHaveText(/^if \(a < b\)/);
    await expect(bubble.getByRole("cell")).toHaveText(["1", "2"]);
    await expect(bubble).toContainText("code & more");
    await expect(bubble).toContainText(MARKUP);
    await expect(bubble.locator("img, script")).toHaveCount(0);
    expect(
      await bubble
        .locator("a")
        .evaluateAll((links: HTMLAnchorElement[]) => links.map(({ href, rel }) => [href, rel])),
    ).toEqual([
      ["https://example.com/a", "noopener noreferrer"],
      ["https://example.com/chart.png", "noopener noreferrer"],
    ]);
    await page.getByText("System prompt and sampling").click();
    await site.expectUsable();

    // The next prompt has the answer without its reasoning.
    await expect((await site.ask("Again")).locator(".bubble")).toHaveText("As I said.");
    await page.getByRole("radio", { name: "Off" }).check();
    const hurried = await site.ask("Quick");
    await expect(hurried.locator(".bubble")).toHaveText("At once.");
    await expect(hurried.locator(".reasoning")).toBeHidden();
    await page.getByLabel("System prompt").fill("Be brief.");
    await expect((await site.ask("Now")).locator(".bubble")).toHaveText("Briefly.");
    await expect(page.getByText(/sampling: a system prompt, greedy, no reasoning$/)).toBeVisible();
    await expect(page).toHaveURL(/reasoning=off/);
    expect(page.url()).not.toContain("brief");
  });

  test("samples as its settings say, and sends once on a double click", async ({ site, page }) => {
    await site.loadModel({ format: "f32" });
    await page.getByLabel("Message").fill(chat.prompt);
    await site.button("Send").dblclick();
    await expect(page.locator(".answer .hint")).toHaveText([/12 tokens.*length limit$/]);

    const next = async () => {
      await site.button("New chat").click();
      return (await site.ask(chat.prompt)).locator(".bubble").textContent();
    };
    await page.getByText("System prompt and sampling").click();
    await expect(page.getByLabel("Top-k")).toBeDisabled();
    await page.getByLabel("Temperature").press("End");
    expect(await next()).not.toBe(chat.text);
    await page.getByLabel("Top-k").press("Home");
    expect(await next()).toBe(chat.text);
    await page.getByLabel("Repetition penalty").press("End");
    expect(await next()).not.toBe(chat.text);
    await expect(page).toHaveURL(/temperature=2&top-k=1&penalty=1.5/);
  });
});
