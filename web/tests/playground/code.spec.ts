import { FULL } from "../mode";
import { chat, TINY } from "../page";
import { storedV1 } from "./stored";
import { expect, MARKUP, type Site, test } from "./site";

const linkTo = (code: string) => `#${new URLSearchParams({ code })}`;

async function run(site: Site, code: string): Promise<void> {
  await site.page.getByLabel("Program").fill(code);
  await site.button("Run").click();
}

const statusOf = ({ page }: Site) => page.locator(".pane-bar [role=status]");
const edits = ({ page }: Site) => page.locator("optgroup[label^='Your edits'] option");

test("the examples run, and print what they should", async ({ site, page }) => {
  await site.open({ view: "code" });
  const [lines, status] = [page.locator(".output pre"), statusOf(site)];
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

test("the kernel and the GPT run, where they can", async ({ site, page }) => {
  await site.open({ view: "code", example: "kernel" });
  const output = page.locator(".output");
  await expect(output).toContainText(site.webgpu ? "bf16 with slopes up to 2" : "no GPU adapter");
  // A software adapter takes minutes over its 200 steps.
  if (site.webgpu && !FULL) return;
  await page.getByLabel("Example").selectOption("gpt");
  await expect(output).toContainText("keeps the range and gives up the digits.", { timeout: 550_000 });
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
    await expect(statusOf(site)).toHaveText(/^Finished/);
    await expect(page.locator(".output pre")).toHaveText(refusals);
    expect(await page.evaluate(() => caches.keys())).toEqual(before);
    expect(before).toHaveLength(1);

    // The edit stays in the sandbox on later visits too.
    await site.open({ view: "code", example: "model" });
    await page.getByLabel("Example").selectOption({ label: await edits(site).first().innerText() });
    await expect(page.getByText("may hold code from a link")).toBeVisible();
    await run(site, "console.log(self.origin); setInterval(() => {}, 100);");
    await expect(page.locator(".output pre")).toHaveText("null");
    await site.button("Stop").click();
    await expect(page.locator("iframe")).toHaveCount(0);
  });

  test("is kept as it is edited, whatever becomes of the address", async ({ site, page, context }) => {
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await site.open({ view: "code", example: "model" });
    const [program, code] = [page.getByLabel("Program"), 'console.log("é + 100% & #", self.origin);'];
    await program.fill(code);
    await expect(page).toHaveURL(/#code=/);
    await page.reload();
    await expect(program).toHaveText(code);
    await expect(page.getByText("Nothing has run yet.")).toBeVisible();
    await expect(page.locator("main .notice")).toHaveCount(0);
    await site.button("Run").click();
    await expect(page.locator(".output pre")).toHaveText(`é + 100% & # ${site.server.origin}`);
    await site.button("Copy link").click();
    expect(new URL(await page.evaluate(() => navigator.clipboard.readText())).hash).toBe(linkTo(code));

    await page.evaluate((hash) => (location.hash = hash), linkTo("console.log(2)"));
    await expect(page.getByText("came with the link")).toBeVisible();
    await page.goBack();
    await expect(program).toHaveText(code);

    await page.getByLabel("Example").selectOption("attention");
    await expect(page).toHaveURL(/example=attention$/);
    await page.reload();
    await page.getByLabel("Example").selectOption({ label: await edits(site).innerText() });
    await expect(program).toHaveText(code);

    await program.fill(`console.log("${"é".repeat(10_000)}".length);`);
    await expect(site.button("Copy link")).toBeDisabled();
    await expect(page).toHaveURL(/#draft=\d+$/);
    await page.reload();
    await site.button("Run").click();
    await expect(page.locator(".output pre")).toHaveText("10000");

    const address = page.url();
    page.once("dialog", (dialog) => void dialog.accept());
    await site.button("Delete").click();
    await expect(edits(site)).toHaveCount(0);
    await page.goto(address);
    await expect(page.getByRole("alert")).toContainText("is not kept on this device");
    await site.open({ view: "code" }, linkTo("x".repeat(60_000)));
    await expect(page.getByRole("alert")).toContainText("longer than 60000 characters");
  });

  test("that was kept in version 1 opens, and two tabs lose neither's edit", async ({
    site,
    page,
    context,
  }) => {
    await storedV1(site);
    await site.open({ view: "code" }, "#draft=17");
    await expect(edits(site)).toHaveText([
      /^From a link, edited \d+ Jan 2027/,
      /^Attention, edited \d+ Jan 2027/,
    ]);
    await expect(page.getByLabel("Program")).toHaveText('console.log("kept");');
    const other = await context.newPage();
    await other.goto(page.url());
    await other.getByLabel("Program").fill("// there");
    // Storage takes a moment to reach another tab.
    await expect.poll(() => page.evaluate(() => JSON.stringify(localStorage))).toContain("// there");
    await page.getByLabel("Program").fill("// here");
    await page.getByLabel("Example").selectOption("17");
    await expect(page.getByLabel("Program")).toHaveText("// there");
    await expect(edits(site)).toHaveCount(3);

    await page.evaluate(() => {
      Storage.prototype.setItem = () => {
        throw new DOMException("full", "QuotaExceededError");
      };
    });
    await page.getByLabel("Program").fill("// no room");
    await expect(page.getByText("This edit is not kept.")).toBeVisible();
  });

  test("is running until it has nothing to wait for", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const [lines, status, stop] = [page.locator(".output pre"), statusOf(site), site.button("Stop")];
    const main = (body: string) => `async function main() {
      const { createDevice } = await import("brainfloat");
      await (await createDevice()).ones([2]).toArray();
      await new Promise((resolve) => setTimeout(resolve, 50));
      ${body}
    }
    main();`;
    // Every state that is shown, in order.
    const states = await status.evaluateHandle((element) => {
      const seen: string[] = [];
      new MutationObserver(() => seen.push(element.textContent)).observe(element, { childList: true });
      return seen;
    });
    const finishes = async () => (await states.jsonValue()).filter((state) => state.startsWith("Finished"));

    await run(site, main('throw new RangeError("late");'));
    await expect(lines).toHaveText("RangeError: late (line 5)");
    await expect(status).toHaveText("Failed");
    await expect(stop).toBeDisabled();
    for (const endless of [
      main('console.log("on"); for (;;);'),
      'let n = 0; setInterval(() => ++n === 9 && console.log("on"), 9);',
    ]) {
      await run(site, endless);
      await expect(lines).toHaveText("on");
      await expect(status).toHaveText("Running…");
      await stop.click();
      await expect(status).toHaveText("Stopped");
    }
    expect(await finishes()).toEqual([]);
    const answer = `const model = await (await import("brainfloat/models")).loadModel("${TINY}");
      for await (const _ of model.generate("Hello", { maxTokens: 12 }));`;
    await run(site, main(`${answer} clearInterval(setInterval(() => {}, 9)); console.log("done");`));
    await expect(status).toHaveText(/^Finished/);
    expect(await lines.allTextContents()).toEqual(["done"]);
    expect(await finishes()).toHaveLength(1);
    await expect(stop).toBeDisabled();
  });

  for (const place of ["of the visitor's", "from a link"]) {
    test(`${place} has its faulty line marked`, async ({ site, page }) => {
      await site.open({ view: "code", example: "model" }, place === "from a link" ? linkTo("1") : "");
      for (const [line, message] of [
        ["f(1 2);", /^SyntaxError: missing \)/],
        ['f("open);', /^SyntaxError/],
        ["let f;", /^SyntaxError: .*already been declared/],
        ['import { createDevise } from "brainfloat";', /module 'brainfloat' does not .* 'createDevise'/],
        [
          'import * as all from "brainflaot";',
          /no module "brainflaot"\. A program can import "brainfloat", /,
        ],
        ['await import("./" + "near.js");', /no module "\.\/near\.js"/],
      ] as const) {
        await run(site, `const f = () => {};\n${line}\nf();`);
        await expect(page.getByRole("alert")).toHaveText(message);
        await expect(page.getByRole("alert")).toHaveText(/^(?!.*blob:).*\(line 2\)$/);
        await expect(page.locator(".cm-line.faulty")).toHaveText(line);
      }
      await page.getByLabel("Program").press("Space");
      await expect(page.locator(".faulty")).toHaveCount(0);
    });
  }

  test("has its errors in sight, after any amount of output", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const flood = "for (let i = 0; i < 600; i++) console.log(i);";
    await run(site, `${flood} console.error("logged");`);
    await expect(page.locator(".output .error")).toBeInViewport();
    await page.setViewportSize({ width: 360, height: 640 });
    await run(site, `${flood}\nnull.x;`);
    await expect(page.getByRole("alert")).toHaveText(/^TypeError.*\(line 2\)$/);
    await expect(page.getByRole("alert")).toBeInViewport({ ratio: 0.9 });
    await site.expectUsable();
  });

  test("prints as a console does", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const printed = {
      "-0, [-0], 2n, {}, /a/g": "-0 [-0] 2n {} /a/g",
      "new Date(0), new Date(NaN)": "1970-01-01T00:00:00.000Z Invalid Date",
      '"%d items, %s, %f%%%c %d", 3.7, "b", "0.5", "color: red"': "3 items, b, 0.5% %d",
      '"100%", 1': "100% 1",
      'new Map([["a", new Set([1])]]), Float32Array.of(1)': 'Map { "a" => Set { 1 } } Float32Array [1]',
      "new (class Point { x = 1; self = this })(), Math.max":
        "Point { x: 1, self: [Circular] } [Function max]",
      "Object.create(null), new ArrayBuffer(3)": "{} ArrayBuffer of 3 bytes",
    };
    const logs = Object.keys(printed).map((values) => `console.log(${values});`);
    await run(site, `${logs.join("")} console.count(); console.assert(false, "why");`);
    await expect(page.locator(".output pre")).toHaveText([
      ...Object.values(printed),
      "default: 1",
      "Assertion failed: why",
    ]);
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

  test("plots any values, and marks those that have no place", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const lines =
      "[[0.145, 1], [5e-324, 1.7e308], [-1.7e308, 1.7e308], [3, 3], [0, -1], [1e17, 1e17 + 16], [7]]";
    const plots = `for (const log of [true, false]) for (const y of ${lines}) plot("y", { y }, { log, x: y });`;
    const strays = 'plot("Strays", { a: [1, Infinity, 2, NaN, 3] }, { x: [4, 3, 0, 1, NaN] });';
    await run(site, `import { plot } from "playground"; ${strays} ${plots}`);
    await expect(page.locator(".output .plot canvas")).toHaveCount(15);
    await expect(page.locator(".plot > .hint").first()).toHaveText(
      "a: 1 at +∞ (▲), 1 NaN (×). Left out, with no finite x: 1 point.",
    );
    await expect(page.getByText("The x axis counts from 1e17. The y axis counts from 1e17.")).toHaveCount(2);
    const plot = page.getByRole("img", { name: "Strays" });
    await plot.locator(".u-over").hover({ position: { x: 1, y: 50 } });
    await expect(plot.locator(".u-value")).toHaveText(["0", "2"]);
    // Both points stand alone, so the line's colour is only near the two ends and the signs.
    const painted = await plot.locator("canvas").evaluate((canvas: HTMLCanvasElement) => {
      const { data } = (canvas.getContext("2d") as CanvasRenderingContext2D).getImageData(
        0,
        0,
        canvas.width,
        canvas.height,
      );
      return data.filter((blue, i) => i % 4 === 2 && blue > (data[i - 1] ?? 0) + 80).length;
    });
    expect(painted).toBeGreaterThan(60);
    expect(painted).toBeLessThan(300);
    await site.expectUsable();
  });

  test("shows the download of a model", async ({ site, page }) => {
    await site.open({ view: "code", example: "model" });
    const example = (await page.locator(".cm-line").allTextContents()).join("\n");
    const local = example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", TINY);
    site.server.interrupt = { after: 20_000, then: "stall" };
    await run(site, local);
    const bar = page.getByRole("progressbar", { name: /^Downloading model\.safetensors: 20\skB of/ });
    await expect(bar).toHaveAttribute("value", /^0\.\d/);
    await site.button("Run").click();
    await expect(page.locator(".output pre")).toHaveText([/^cpu \d+ bytes of weights$/, /6llllllh/]);
    await expect(page.getByRole("progressbar")).toHaveCount(0);
    await expect(statusOf(site)).toHaveText(/^Finished/);
  });
});
