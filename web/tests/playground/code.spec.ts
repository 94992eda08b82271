import { chat, TINY } from "../page";
import { expect, MARKUP, type Site, test } from "./site";

const linkTo = (code: string) => `#${new URLSearchParams({ code })}`;

async function run(site: Site, code: string): Promise<void> {
  await site.page.getByLabel("Program").fill(code);
  await site.button("Run").click();
}

test("the examples run, and print what they should", async ({ site, page }) => {
  await site.open({ view: "code" });
  const [lines, status] = [page.locator(".output pre"), page.locator(".pane-bar [role=status]")];
  await expect(lines).toHaveText([`${site.backend.toLowerCase()} bf16`, "[[7, 10], [15, 22]]"]);
  await expect(page.locator(".timing")).toHaveText([/first run[\d.,]+\s.?s$/, /again[\d.,]+\s.?s$/]);
  await expect(page.getByRole("img", { name: "Two activations" }).locator("canvas")).toBeVisible();
  await site.expectUsable();

  for (const [example, ...expected] of [
    ["rounding", "0.1 in bf16 is 0.10009765625"],
    ["gradients", /^loss 0\.[45]\d* to 0\.0[01]/],
    ["attention", "[1, 1.5, 2, 2.5]", /^bf16 scores \[102400,/, /^f16 scores \[Infinity,/],
    ["files", /max: 262144.*overF16: 2/, /the value 9\.8304e4 overflows f16/, "[0.5, -3, 98304, 262144]"],
  ] as const) {
    await page.getByLabel("Example").selectOption(example);
    await expect(lines).toHaveText(expected);
    await expect(status).toHaveText(/^Finished/);
  }
  await page.getByLabel("Example").selectOption("model");
  await expect(page.getByText("Press Run to download")).toBeVisible();
});

test("a program from a link computes and runs a model in its sandbox", async ({ site, page }) => {
  site.expectedErrors = /status of 404/; // the page asks for the model's optional files
  const code = `
    import { createDevice } from "brainfloat";
    import { loadModel } from "brainfloat/models";
    const device = await createDevice();
    console.log(self.origin, device.info.backend, await device.ones([3]).sum().item());
    const model = await loadModel("${TINY}");
    const answer = model.generate(${JSON.stringify(chat.prompt)}, { maxTokens: 12, temperature: 0 });
    console.log(model.device.backend, await answer.finish());
    undefined.x;`;
  await site.open({ view: "code" }, linkTo(code));
  await site.button("Run").click();
  const backend = site.backend.toLowerCase();
  await expect(page.locator(".output pre")).toHaveText([
    `null ${backend} 3`,
    `${backend} ${chat.text}`,
    /^TypeError.*\(line 9\)$/,
  ]);
});

test.describe("a program", { tag: "@no-webgpu" }, () => {
  test("from a link waits for Run", async ({ site, page }) => {
    const code = `await fetch("/fixtures/llama/tied/chat.json"); console.log(${JSON.stringify(MARKUP)});`;
    await site.open({ view: "code" }, linkTo(code));
    await expect(page.getByLabel("Program")).toHaveText(code);
    await expect(page.getByText("came with the link")).toBeVisible();
    await site.goTo("Bits");
    await site.goTo("Code");
    await site.expectUsable();
    expect(page.workers()).toHaveLength(1); // the badge's
    expect(site.server.requests.join()).not.toContain("chat.json");

    await site.button("Run").click();
    await expect(page.locator(".output pre")).toHaveText(MARKUP);
    await expect(page.locator("#injected")).toHaveCount(0);
    expect(site.server.requests.join()).toContain("chat.json");

    // A link that differs only after the # waits too.
    await page.evaluate((hash) => (location.hash = hash), linkTo("console.log(2)"));
    await expect(page.getByLabel("Program")).toHaveText("console.log(2)");
    await expect(page.getByText("Nothing has run yet.")).toBeVisible();
  });

  test("from a link cannot reach the site's storage, however it is edited", async ({ site, page }) => {
    await site.loadModel();
    const before = await page.evaluate(() => caches.keys());
    const code = `
      const attempt = (work) => Promise.try(work).then(() => "reached", ({ name }) => name);
      console.log(self.origin);
      console.log(await attempt(async () => caches.delete((await caches.keys())[0])));
      console.log(await attempt(() => indexedDB.open("any")));
      console.log(await attempt(() => navigator.storage.getDirectory()));
      console.log(await attempt(() => fetch("/fixtures/", { method: "POST" })));
      postMessage({ kind: { id: "injected" }, text: "x" });`;
    await site.open({ view: "code" }, linkTo(code));
    const refusals = ["null", "SecurityError", "SecurityError", "SecurityError", "TypeError"];
    await site.button("Run").click();
    await expect(page.locator(".output pre")).toHaveText(refusals);
    await page.getByLabel("Example").selectOption("rounding");
    await expect(page.locator(".output pre")).toHaveText(/^0\.1 in bf16/);
    await run(site, `${code} // edited`);
    await expect(page.locator(".pane-bar [role=status]")).toHaveText(/^Finished/);
    await expect(page.locator(".output pre")).toHaveText(refusals);
    expect(await page.evaluate(() => caches.keys())).toEqual(before);
    expect(before).toHaveLength(1);
    await site.button("Stop").click();
    await expect(page.locator("iframe")).toHaveCount(0);
  });

  test("goes into the link as it is edited, up to a limit", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const code = 'console.log("é + 100% & #");';
    await page.getByLabel("Program").fill(code);
    await expect(page).toHaveURL(/#code=/);
    await page.reload();
    await expect(page.getByLabel("Program")).toHaveText(code);
    await site.open({ view: "code" }, linkTo("x".repeat(60_000)));
    await expect(page.getByRole("alert")).toContainText("longer than 60000 characters");
  });

  test("can be stopped, fail or flood, and the next one runs", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const lines = page.locator(".output pre");
    await run(site, "for (let i = 0; ; i++) console.log(i);");
    await expect(lines.last()).toHaveText("Output ends after 500 entries.");
    await site.button("Stop").click();
    await expect.poll(() => page.workers().length).toBe(1);

    await run(
      site,
      'import { createDevice } from "brainfloat";\nconst x = (await createDevice()).ones([2, 3]);\nx.matmul(x);',
    );
    await expect(lines).toHaveText(/^ShapeError: matmul.*\(line 3\)$/);
    await run(site, "let let");
    await expect(lines).toHaveText(/^SyntaxError/);
    await run(site, 'import { plot } from "playground"; plot("Uneven", { a: [1], b: [1, 2] });');
    await expect(lines).toHaveText(/^TypeError: plot: expected/);

    await run(site, `import { plot } from "playground"; plot('${MARKUP}', { '${MARKUP}': [1, 2] });`);
    await expect(page.locator(".u-legend")).toContainText(MARKUP);
    await expect(page.locator("#injected")).toHaveCount(0);
  });

  test("has its imports redirected, but not text that looks like one", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const lines = page.locator(".output pre");
    const code = `
      import { createDevice } from /* a comment */ "brainfloat";
      export * from 'playground';
      const { loadModel } = await import("brainfloat/models");
      console.log(typeof createDevice, typeof loadModel, 'from "brainfloat"');`;
    await run(site, code);
    await expect(lines).toHaveText('function function from "brainfloat"');
    await run(site, 'import { plot } from "playground"; plot("unclosed');
    await expect(lines).toHaveText(/^SyntaxError/);
  });

  test("plots any range", async ({ site, page }) => {
    await site.open({ view: "code" });
    // uPlot's logarithmic ticks would never end on the first three.
    const lines =
      "[[0.145, 1], [0.0145, 9], [0.00149, 1], [5e-324, 1.7e308], [3, 3], [0, -1], [1e17, 1e17 + 16]]";
    const plots = `for (const log of [true, false]) for (const y of ${lines}) plot("y", { y }, { log });`;
    await run(site, `import { plot } from "playground"; ${plots}`);
    await expect(page.locator(".output .plot canvas")).toHaveCount(14);
    await site.expectUsable();
  });

  test("can run the model example", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const example = await page.getByLabel("Program").innerText();
    await run(site, example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "/fixtures/llama/tied"));
    await expect(page.locator(".output pre")).toHaveText([/^cpu \d+ bytes of weights$/, /6llllllh/]);
  });
});
