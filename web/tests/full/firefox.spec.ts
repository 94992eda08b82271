import { expect, test } from "@playwright/test";
import { chat, TINY } from "../page";
import { PATH, serveSite } from "../playground/site";
import { launchFirefox } from "./firefox";

test("the page computes in Firefox", { tag: "@no-webgpu" }, async () => {
  const server = await serveSite();
  const browser = await launchFirefox();
  try {
    const page = await browser.newPage();
    const errors: string[] = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => errors.push(String(error)));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    const shows = async (selector: string, expected: RegExp) => {
      const text = () =>
        page.$$eval(selector, (found) => found.map(({ textContent }) => textContent).join(" "));
      await expect.poll(text, { timeout: 120_000 }).toMatch(expected);
    };
    const goTo = (view: string) => page.click(`nav [data-view=${view}]`);

    await page.goto(`${server.origin}${PATH}?size=64&steps=100&model=${TINY}&format=f32&tokens=12`);
    await shows(".verdict", /^In range \d+% overflowed In range$/);
    await shows(".badge strong", /^(CPU|WebGPU)$/);
    await goTo("bits");
    await shows(".bits-facts dd", /^0\.10009765625 /);
    await goTo("train");
    await shows(".race-step", /^Step 100 of 100$/);
    await goTo("code");
    await shows(".output pre", /\[\[7, 10\], \[15, 22\]\]/);
    await goTo("models");
    await page.locator(".button.primary::-p-text(Download)").click();
    await shows(".model-status", /Unload/);
    await page.type("textarea[aria-label=Message]", chat.prompt);
    await page.keyboard.press("Enter");
    await shows(".answer .hint", /12 tokens/);
    expect(await page.$eval(".answer .bubble", ({ textContent }) => textContent)).toBe(chat.text);

    const code = `import { loadModel } from "brainfloat/models";
      console.log(self.origin, (await loadModel("${TINY}")).vocabularySize);`;
    await page.goto(`${server.origin}${PATH}?view=code#${new URLSearchParams({ code })}`);
    await page.locator(".button.primary::-p-text(Run)").click();
    await shows(".output pre", /^null 259$/);
    expect(errors).toEqual([]);
  } finally {
    await browser.close();
    server.close();
  }
});
