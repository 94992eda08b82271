import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { chat, inRepository, TINY } from "../page";
import { expect, fact, MARKUP, numberIn, type Site, test } from "./site";

const FOLDER = inRepository(`tests${TINY}`);

async function expectTheAnswer(site: Site): Promise<void> {
  expect(await (await site.ask(chat.prompt)).locator(".bubble").textContent()).toBe(chat.text);
}

/** Serves a copy of the tiny model at /changed, with one file changed. */
function serveChanged(
  site: Site,
  folder: string,
  name: string,
  change: (content: Buffer) => Buffer | string,
): void {
  cpSync(FOLDER, (site.server.mounts["/changed/"] = folder), { recursive: true });
  writeFileSync(`${folder}/${name}`, change(readFileSync(`${folder}/${name}`)));
}

test("a model shows its size, downloads, chats, and is cached", async ({ site, page }) => {
  await site.open({ view: "models", model: TINY, tokens: 12, format: "f32" });
  await expect(site.button("Download 102 kB")).toBeVisible();
  expect(site.server.downloads.filter((path) => /fixtures|models.*wasm/.test(path))).toEqual([]);
  await site.button("Download 102 kB").click();
  await expect(page.locator(".model-status dd")).toHaveText([TINY, /kB in fp32/, site.backend]);
  const wide = await numberIn(fact(page, "Weights"));

  await expectTheAnswer(site);
  await expect(page.locator(".answer .hint")).toHaveText(/^fp32 · 12 tokens · [\d.,]+ tokens\/s/);
  await expect(page.locator(".columns i")).toHaveCount(2);
  await expect(page.getByText(/so fp16 holds this message/)).toBeVisible();
  await site.expectUsable();

  // Another format asks the same question again, without the network.
  site.server.downloads.length = 0;
  await page.getByRole("radio", { name: "bf16", exact: true }).check();
  await expect(page.locator(".answer .hint").nth(1)).toHaveText(/^bf16 · 12 tokens/);
  expect((await numberIn(fact(page, "Weights"))) / wide).toBeCloseTo(0.5, 1);
  expect(site.server.downloads.filter((path) => path.includes("fixtures"))).toEqual([]);

  await site.button("Unload").click();
  await expect(site.button(/^Load .* from the cache$/)).toBeVisible();
  await site.button(/^Remove http/).click();
  await expect(site.button("Download 102 kB")).toBeVisible();
  await expect(page.getByText("Nothing yet.")).toBeVisible();
});

test(
  "an overflow in fp16 is shown, and bf16 answers",
  { tag: "@no-webgpu" },
  async ({ site, page }, { outputDir }) => {
    // Adding 10 to the exponents of two bf16 matrices makes their layer a million times louder.
    serveChanged(site, outputDir, "model.safetensors", (file) => {
      const start = 8 + file.readUInt32LE();
      const header = JSON.parse(file.toString("utf8", 8, start)) as Record<
        string,
        { data_offsets: number[] }
      >;
      for (const name of ["up_proj", "down_proj"]) {
        const [from = 0, to = 0] = header[`model.layers.0.mlp.${name}.weight`]?.data_offsets ?? [];
        for (let at = start + from; at < start + to; at += 2)
          file.writeUInt16LE(file.readUInt16LE(at) + (10 << 7), at);
      }
      return file;
    });
    await site.loadModel({ model: "/changed", format: "f16" });
    await expect((await site.ask("Hi")).getByRole("alert")).toContainText(
      "65,504, the largest that fp16 holds",
    );
    await expect(page.getByText("2 of 2 layers would overflow in fp16")).toBeVisible();
    await site.button("Ask again in bf16").click();
    await expect(page.locator(".answer .hint").nth(1)).toHaveText(/^bf16 · \d+ tokens/);
    await expect(page.getByRole("alert")).toHaveCount(1);
  },
);

test("a lost device gives a message, and another try answers", { tag: "@webgpu" }, async ({ site, page }) => {
  await site.loadModel({ format: "f32" });
  await site.loseDevices();
  await expect((await site.ask(chat.prompt)).getByRole("alert")).toContainText("lost");
  await site.button("Try again").click();
  await expect.poll(() => page.locator(".answer .bubble").last().textContent()).toBe(chat.text);
});

test("Stop ends an answer, and the next one works", { tag: "@webgpu" }, async ({ site, page }) => {
  await site.loadModel({ format: "f32", tokens: 256 });
  await page.getByLabel("Message").fill(chat.prompt);
  // From within the page, so that the answer cannot end first.
  await site.button("Send").evaluate(async (send: HTMLElement) => {
    send.click();
    const bubble = document.querySelector(".answer .bubble") as HTMLElement;
    await new Promise((written) => new MutationObserver(written).observe(bubble, { childList: true }));
    send.click();
  });
  await expect(page.locator(".answer .hint")).toHaveText(/ 1 token · stopped$/);
  await site.button("New chat").click();
  await page.getByLabel("Longest answer").press("Home");
  await expectTheAnswer(site);
});

test.describe("choosing a model", { tag: "@no-webgpu" }, () => {
  test("a preset, an id or any link to the Hub is understood, once it is chosen", async ({ site, page }) => {
    const asked = await site.serveHub(() => TINY);
    await site.open({ view: "models", format: "f32", tokens: 12 });
    await site.expectUsable();
    expect([...asked]).toEqual([]);
    const hub = "https://huggingface.co";
    for (const [typed, meant] of [
      [` ${hub}/owner/a/tree/main `, "owner/a"],
      ["owner/b/", "owner/b"],
      [`${hub}/owner/c/blob/main/config.json`, "owner/c"],
      ["hf.co/owner/d/resolve/main/model.safetensors?download=true", "owner/d"],
      [`${hub}/owner/e/discussions/3#top`, "owner/e"],
      [`${hub}/owner/f/tree/v2`, `${hub}/owner/f/resolve/v2`],
      [`${TINY}/config.json`, TINY],
    ] as const) {
      await site.check(typed);
      await expect(page.getByLabel("Or a Hub id")).toHaveValue(meant);
      await expect(site.button("Download 102 kB")).toBeVisible();
    }
    site.server.requests.length = 0;
    for (const typed of ["gpt2", `${hub}/gpt2`, `${hub}/datasets/owner/name`, "two words", "https://"]) {
      await site.check(typed);
      await expect(page.getByRole("alert")).toContainText("An id has an owner and a name");
    }
    expect(site.server.requests.filter((path) => path.includes("config"))).toEqual([]);

    asked.clear();
    await page.getByRole("radio", { name: "SmolLM2 135M" }).check();
    await site.button("Download 102 kB").click();
    await expect(page.getByLabel("Message")).toHaveValue(chat.prompt);
    await expectTheAnswer(site);
    expect([...asked]).toEqual(["HuggingFaceTB/SmolLM2-135M-Instruct"]);
    await expect(page).toHaveURL(/model=HuggingFaceTB\/SmolLM2-135M-Instruct/);
  });

  test("a failed check names its cause, and leaves the model and the conversation", async ({
    site,
    page,
  }) => {
    site.expectedErrors = /status of (404|429|503)|ERR_EMPTY_RESPONSE/;
    await site.loadModel({ format: "f32" });
    await expectTheAnswer(site);
    const words = page.getByRole("alert").locator("p");
    await site.check("/nobody/nothing");
    await expect(words).toHaveText(/^No model was found there. There is no config.json/);
    for (const [status, cause] of [
      [429, "too many requests"],
      [503, "down or overloaded"],
      [0, "could not be reached"],
    ] as const) {
      site.server.intercept = (_, response) =>
        !!(status ? response.writeHead(status).end() : response.destroy());
      await site.button("Try again").click();
      await expect(words).toHaveText(new RegExp(`^The model could not be checked.*${cause}`));
    }
    await expect(page.getByText("CORS")).toBeHidden();
    await page.getByText("Details").click();
    await expect(page.getByText("CORS")).toBeVisible();

    await expect(fact(page, "Model")).toHaveText(TINY);
    await expect(page).toHaveURL(/model=[^&]*tied/);
    await expect(page.locator(".answer")).toHaveCount(1);
    await expect((await site.ask("And then?")).locator(".hint")).toContainText("12 tokens");
  });

  test("a model that has left the cache is not fetched again unasked", async ({ site, page }) => {
    await site.loadModel();
    await site.button(/^Remove http/).click();
    await expect(page.getByText("Nothing yet.")).toBeVisible();
    site.server.downloads.length = 0;
    const toF32 = () => page.getByRole("radio", { name: "fp32" }).click();
    expect(await site.answerDialog("dismiss", toF32)).toMatch(/Download 102.kB again/);
    await expect(page.getByRole("radio", { name: "bf16", exact: true })).toBeChecked();
    await expect(fact(page, "Weights")).toContainText("bf16");
    expect(site.server.downloads.filter((path) => path.includes("fixtures"))).toEqual([]);
    await site.answerDialog("accept", toF32);
    await expect(fact(page, "Weights")).toContainText("fp32");
  });

  test("what a model cannot do is said before the visitor tries", async ({ site, page }, { outputDir }) => {
    site.expectedErrors = /status of 404/; // these models lack optional files
    cpSync(inRepository("tests/fixtures/families/t5_flan"), (site.server.mounts["/t5/"] = outputDir), {
      recursive: true,
    });
    cpSync(inRepository("tests/fixtures/sentences/bert/tokenizer.json"), `${outputDir}/tokenizer.json`);
    await site.serveHub((id) => (id.includes("t5") ? "/t5" : TINY));
    await site.open({ view: "models", steps: 100 });
    for (const [preset, sample] of [
      ["SmolLM2 135M", /^Why/],
      ["Flan-T5", /^Translate/],
    ] as const) {
      await page.getByRole("radio", { name: preset }).check();
      await site.button(/^Download/).click();
      await expect(page.getByLabel("Message")).toHaveValue(sample);
    }
    await site.goTo("Train");
    await expect(page.getByText("T5 cannot be fine-tuned here")).toBeVisible();
    await expect(site.button("Fine-tune")).toBeDisabled();

    await site.goTo("Models");
    for (const [folder, limit] of [
      ["llama/half", "has no tokenizer.json"],
      ["sentences/bert", "writes none"],
    ] as const) {
      await site.check(`/fixtures/${folder}`);
      await site.button(/^Download/).click();
      await expect(page.getByRole("log")).toContainText(limit);
      await expect(site.button("Send")).toBeDisabled();
    }
  });

  test("a signed address loads, and its signature stays out of the page's", async ({ site, page }) => {
    site.server.intercept = (path, response, { url }) =>
      path.startsWith(TINY) && !url?.endsWith("?signature=secret") && !!response.writeHead(403).end();
    const expectNoSecret = async () => {
      await expect(page).toHaveURL(/model=[^&]*tied(&|$)/);
      const links = await page.locator("a").evaluateAll((links) => links.map(String));
      expect([page.url(), ...links, await page.locator("body").innerText()].join()).not.toContain("secret");
    };
    await site.open({ view: "bits", model: `${TINY}?signature=secret`, embedder: "/e?key=secret" });
    await expectNoSecret();
    await site.goTo("Models");
    await site.button(/^Download/).click();
    await expect(site.button(/^Remove http/)).toBeVisible();
    await expectNoSecret();

    await site.button("Unload").click();
    await site.check(`${site.server.origin.replace("//", "//me:secret@")}${TINY}?signature=secret`);
    await expect(page).toHaveURL(/model=http/);
    await expectNoSecret();
  });

  test("a folder can be chosen, or its files dropped on any view", async ({ site, page }) => {
    await site.open({ size: 64, format: "f32", tokens: 12 });
    const names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    await site.drop(...names.map((name) => `tests${TINY}/${name}`));
    await site.button("Load 102 kB").click();
    await expect(fact(page, "Model")).toHaveText("Your files");
    await expectTheAnswer(site);
    await page.locator("input[webkitdirectory]").setInputFiles(FOLDER);
    await site.button("Load 102 kB").click();
    await expect(fact(page, "Model")).toHaveText("tied");
  });

  test("a folder can be dropped", async ({ site, page, context }) => {
    await site.open({ view: "bits" });
    const session = await context.newCDPSession(page);
    const data = { items: [], files: [FOLDER], dragOperationsMask: 1 };
    for (const type of ["dragEnter", "dragOver", "drop"] as const) {
      await session.send("Input.dispatchDragEvent", { type, x: 300, y: 300, data });
    }
    await expect(site.button("Load 102 kB")).toBeVisible();
  });

  test("a missing, failing, cancelled or too large model leaves a way on", async ({ site, page }) => {
    site.expectedErrors = /status of (404|503)/;
    const alert = page.getByRole("alert");
    await site.open({ view: "models", model: "/nothing/here" });
    await expect(alert).toContainText("config.json: no such file");

    await site.open({ view: "models", model: TINY, memory: 0.02 });
    await site.button(/^Download/).click();
    await expect(alert).toContainText(/out of memory.*Choose something smaller/i);
    await expect(site.button("Remove the memory limit")).toBeVisible();

    // Any request to this server would fail the test.
    await site.open({ view: "models", model: "https://elsewhere.invalid/model/" });
    await expect(page.getByLabel(/Hub id/)).toHaveValue("https://elsewhere.invalid/model/");

    await site.open({ view: "models", model: TINY });
    await expect(site.button(/^Download/)).toBeVisible();
    site.server.interrupt = { after: 50_000, then: "stall" };
    await site.button(/^Download/).click();
    await expect(page.getByRole("progressbar", { name: /model\.safetensors: 50.kB of 98.kB/ })).toBeVisible();
    await site.button("Cancel").click();
    await expect(site.button(/^Download/)).toBeVisible();
    site.server.intercept = (path, response) =>
      path.endsWith(".safetensors") && !!response.writeHead(503).end();
    await site.button(/^Download/).click();
    await expect(alert).toContainText(/down or overloaded.*HTTP 503/);
    site.server.intercept = undefined;
    await site.button("Try again").click();
    await expect(site.button("Unload")).toBeVisible();
  });

  test("an unfinished download says what is left, and a second tab what it waits for", async ({
    site,
    page,
  }, { outputDir }) => {
    // Spaces in the header make the file long enough to be cached in parts.
    serveChanged(site, outputDir, "model.safetensors", (file) => {
      const [end, padding] = [8 + file.readUInt32LE(), Buffer.alloc(16e6, " ")];
      file.writeUInt32LE(file.readUInt32LE() + padding.length);
      return Buffer.concat([file.subarray(0, end), padding, file.subarray(end)]);
    });
    await site.open({ view: "models", model: "/changed" });
    site.server.interrupt = { after: 14e6, then: "stall" };
    await site.button(/^Download 16.1.MB$/).click();
    await expect(page.getByRole("progressbar", { name: /14.MB of/ })).toBeVisible();
    const second = await page.context().newPage();
    await second.goto(page.url());
    await second.getByRole("button", { name: /^(Download|Resume)/ }).click();
    await expect(second.getByRole("progressbar", { name: "Waiting for another tab" })).toBeVisible();
    await second.close();
    await site.button("Cancel").click();
    await site.button(/^Resume: 7.71.MB of 16.1.MB left$/).click();
    await expect(site.button("Unload")).toBeVisible();
  });

  test("a model with no chat template gets plain text, and its words stay text", async ({ site, page }, {
    outputDir,
  }) => {
    serveChanged(site, outputDir, "tokenizer.json", (file) => {
      const everyToken = { type: "Replace", pattern: { Regex: "^.+$" }, content: MARKUP };
      return JSON.stringify({ ...(JSON.parse(file.toString()) as object), decoder: everyToken });
    });
    writeFileSync(`${outputDir}/tokenizer_config.json`, "{}");
    await site.loadModel({ model: "/changed" });
    await expect((await site.ask(MARKUP)).locator(".bubble")).toContainText(MARKUP);
    await expect(page.locator(".question")).toHaveText(MARKUP);
    await expect(page.locator("#injected")).toHaveCount(0);
  });
});

test(
  "compression loads the model again in less memory, and keeps its answer",
  { tag: "@once" },
  async ({ site, page }) => {
    await site.open({ view: "models", model: TINY, tokens: 12 });
    await site.button("Download 102 kB").click();
    await expect(fact(page, "Weights")).toHaveText(/kB in bf16$/);
    const plain = await numberIn(fact(page, "Weights"));
    const answer = await (await site.ask(chat.prompt)).locator(".bubble").textContent();

    await page.getByRole("radio", { name: "Lossless" }).check();
    await expect(page.locator(".answer .hint").nth(1)).toHaveText(/12 tokens/);
    expect(await page.locator(".answer .bubble").nth(1).textContent()).toBe(answer);
    expect(await numberIn(fact(page, "Weights"))).toBeLessThan(0.9 * plain);
    await expect(page).toHaveURL(/compress=lossless/);
    await site.expectUsable();
  },
);
