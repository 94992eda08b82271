// Downloads and the cache. They are the same on every back end, so they run on one.

import { cpSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { expect, type Page } from "@playwright/test";
import type { LoadOptions } from "../package/dist/types/models/index.js";
import { MIB, padded } from "./hub";
import { chat, error, inRepository, test as base, TINY, visit } from "./page";

const WEIGHTS = "/model/model.safetensors";

/** The tiny model at /model, its header padded so that its weights take four parts. */
const test = base.extend<{ weights: string }>({
  weights: [
    async ({ server }, use, { outputDir }) => {
      cpSync(inRepository(`tests${TINY}`), (server.mounts["/model/"] = outputDir), { recursive: true });
      const path = `${outputDir}/model.safetensors`;
      writeFileSync(path, padded(readFileSync(path), 14 * MIB));
      await use(path);
    },
    { auto: true },
  ],
});

/** Loads a model, and gives its answer or the error, and what is then cached. */
function load(page: Page, source = "/model", options: Omit<LoadOptions, "lora"> & { abortAt?: number } = {}) {
  return page.evaluate(
    async ({ source, options: { abortAt = Infinity, ...options }, prompt }) => {
      const [warnings, controller] = [[] as string[], new AbortController()];
      let text = undefined as string | undefined;
      const failure = await caught(async () => {
        const model = await openModel(source, {
          ...options,
          signal: controller.signal,
          onWarning: (warning) => warnings.push(warning),
          onProgress: ({ done }) => done >= abortAt && controller.abort("aborted"),
        });
        text = await model.generate(prompt, { maxTokens: 12, temperature: 0 }).finish();
        model.dispose();
      });
      const cached = (await models.listCache()).map(({ complete }) => (complete ? "complete" : "unfinished"));
      return { outcome: text ?? failure, warnings, cached };
    },
    { source, options, prompt: chat.prompt },
  );
}

const LOADED = { outcome: chat.text, warnings: [], cached: ["complete"] };

test.describe("downloads", { tag: "@no-webgpu" }, () => {
  test("a second load downloads nothing, until the cache is cleared", async ({ page, server }) => {
    expect(await load(page)).toEqual(LOADED);
    await visit(page, server, false);
    server.downloads.length = 0;
    expect(await load(page, `${server.origin}/model/`)).toEqual(LOADED);
    expect(server.downloads.filter((path) => !path.startsWith("/dist/"))).toEqual([]);

    const [listed] = await page.evaluate(() => models.listCache());
    expect(listed?.source).toBe(`${server.origin}/model/`);
    expect((listed?.bytes ?? NaN) / MIB).toBeCloseTo(14.1, 1);
    expect(await page.evaluate(() => models.clearCache("/other").then(models.listCache))).toHaveLength(1);
    expect(await page.evaluate(() => models.clearCache("/model").then(models.listCache))).toEqual([]);
    expect(await load(page, "/model", { cache: false })).toEqual({ ...LOADED, cached: [] });
    expect(server.downloads).toContain("/model/config.json");
  });

  test("a list gives the exact size, and reads no full part of the weights", async ({ page }) => {
    expect(await load(page)).toEqual(LOADED);
    const { listed, read, stored } = await page.evaluate(async () => {
      const sizeOf = async (responses: readonly Response[]) =>
        new Blob(await Promise.all(responses.map((response) => response.blob()))).size;
      const stored = await sizeOf(await (await caches.open((await caches.keys())[0] ?? "")).matchAll());
      const matched: Response[] = [];
      for (const name of ["match", "matchAll"]) {
        const method = Reflect.get(Cache.prototype, name) as () => Promise<Response | Response[]>;
        Reflect.set(Cache.prototype, name, async function (this: Cache, ...given: []) {
          const found = await method.apply(this, given);
          matched.push(...[found].flat().map((response) => response.clone()));
          return found;
        });
      }
      return { listed: await models.listCache(), read: await sizeOf(matched), stored };
    });
    expect(listed).toMatchObject([{ bytes: stored }]);
    expect(read).toBe(stored - 12 * MIB);
  });

  test("a model that is removed while a list is being made is in no list", async ({ page }) => {
    expect(await load(page)).toEqual(LOADED);
    const lists = await page.evaluate(async () => {
      const keys = caches.keys.bind(caches);
      caches.keys = async () => {
        caches.keys = keys;
        const names = await keys();
        await models.clearCache();
        return names;
      };
      return [await models.listCache(), await models.listCache()];
    });
    expect(lists).toEqual([[], []]);
  });

  test("a file that the server changes, adds or removes is followed", async ({ page }, { outputDir }) => {
    const reload = async () => (await load(page)).outcome;
    expect(await reload()).toBe(chat.text);
    writeFileSync(`${outputDir}/generation_config.json`, JSON.stringify({ eos_token_id: chat.tokens[0] }));
    expect(await reload()).toBe("");
    rmSync(`${outputDir}/generation_config.json`);
    expect(await reload()).toBe(chat.text);
    writeFileSync(`${outputDir}/chat_template.jinja`, "{{ raise_exception('added') }}");
    expect(await reload()).toMatchObject({ message: expect.stringContaining("added") });
    const [listed] = await page.evaluate(() => models.listCache());
    expect((listed?.bytes ?? NaN) / MIB).toBeCloseTo(14.1, 1);
  });

  test("an optional file that is refused or out of reach is not absent", async ({ page, server }) => {
    for (const [file, status] of [
      ["generation_config.json", 401],
      ["generation_config.json", 403],
      ["chat_template.jinja", 403],
      ["tokenizer_config.json", 500],
    ] as const) {
      server.intercept = (path, response) => path.endsWith(`/${file}`) && !!response.writeHead(status).end();
      const { outcome } = await load(page);
      expect(outcome).toMatchObject({ message: expect.stringMatching(`${file}: .*HTTP ${status}`) });
    }
    server.intercept = undefined;
    expect(await load(page)).toEqual(LOADED);
    await page.evaluate(async () => {
      const cache = await caches.open((await caches.keys())[0] ?? "");
      const lost = (await cache.keys()).find(({ url }) => url.includes("generation_config"));
      await cache.delete(lost ?? "");
    });
    server.intercept = (path, response) => path.startsWith("/model/") && !!response.destroy();
    const { outcome } = await load(page);
    expect(outcome).toEqual(error("FileError", "network", /generation_config\.json: not in the cache/));
  });

  test("a signature and a password are sent, and never shown", async ({ page, server }) => {
    const signed = (path: string) => `${server.origin.replace("//", "//me:secret@")}${path}?signature=secret`;
    server.intercept = (path, response, { url, headers }) => {
      const isSigned =
        url?.endsWith("?signature=secret") && headers.authorization === `Basic ${btoa("me:secret")}`;
      if (path.startsWith("/down/")) return !!response.destroy();
      return path.startsWith("/model/") && !isSigned && !!response.writeHead(403).end();
    };
    expect(await load(page, signed("/model"))).toEqual(LOADED);
    // The query may choose the model, so another one is not served from this one's cache.
    expect((await load(page, "/model?other")).outcome).toEqual(error("FileError", "not-found", /HTTP 403/));
    const shown = await page.evaluate(
      async (sources) => ({
        listed: await models.listCache(),
        names: await caches.keys(),
        errors: await Promise.all(
          sources.flatMap((source) =>
            [openModel, models.modelSize, bf.inspect].map((open) => caught(() => open(source))),
          ),
        ),
      }),
      [signed("/absent"), signed("/down/"), "s3://me:secret@host/model?secret", "http://me:secret@[?secret"],
    );
    expect(shown.listed).toMatchObject([{ source: `${server.origin}/model/` }]);
    expect(shown.errors.filter(({ message }) => !message)).toEqual([]);
    expect(JSON.stringify(shown)).not.toContain("secret");
    expect(await page.evaluate(() => models.clearCache("/model").then(models.listCache))).toEqual([]);
  });

  test("a wrong argument is named", async ({ page }) => {
    const wrong = {
      lora: [1, "", "ftp://host/"],
      revision: [1],
      token: [1],
      cache: [1],
      onWarning: [1],
      wasmUrl: [1],
      workerUrl: [""],
    };
    for (const [name, values] of Object.entries(wrong)) {
      for (const value of values) {
        const failure = await page.evaluate((options) => caught(() => openModel("/model", options)), {
          [name]: value,
        });
        expect(failure).toEqual(error("ArgumentError", "argument", RegExp(`^loadModel: .*\`${name}\``)));
      }
    }
    for (const source of [1, "", "ftp://host/"] as string[]) {
      const failures = await page.evaluate(
        (source) =>
          Promise.all(
            [openModel, models.modelSize, models.clearCache].map((call) => caught(() => call(source))),
          ),
        source,
      );
      expect(failures).toEqual(Array(3).fill(error("ArgumentError", "argument", /`source`/)));
    }
  });

  test("a Hub id is fetched from the Hub, and cached by that id", async ({ page, context, server }) => {
    await context.route("https://huggingface.co/**", async (route) => {
      const url = route
        .request()
        .url()
        .replace("https://huggingface.co/some/model/resolve/main", server.origin + TINY);
      await route.fulfill({
        response: await route.fetch({ url: url.startsWith(server.origin) ? url : server.origin }),
      });
    });
    server.headers["access-control-allow-origin"] = "*";
    expect(await load(page, "some/model")).toEqual(LOADED);
    expect(await page.evaluate(() => models.listCache())).toMatchObject([{ source: "some/model" }]);
  });

  test("a load says that it waits for another tab, and downloads nothing", async ({
    page,
    server,
    weights,
  }) => {
    const asked = new Promise<ServerResponse>((resolve) => {
      server.intercept = (path, response) => path === WEIGHTS && (resolve(response), true);
    });
    const first = load(page);
    const response = await asked;
    const tab = await page.context().newPage();
    await visit(tab, server, false);
    const warned = tab.waitForEvent("console", (message) => message.type() === "warning");
    const second = tab.evaluate(async () => (await openModel("/model")).context);
    expect((await warned).text()).toMatch(/^waiting for another tab.*\/model\/$/);
    // From here on, a request for the weights can only be the second tab's check that they are the same.
    server.intercept = undefined;
    const head = await fetch(server.origin + WEIGHTS, { method: "HEAD" });
    response.writeHead(200, Object.fromEntries(head.headers)).end(readFileSync(weights));
    expect(await Promise.all([first, second])).toEqual([LOADED, 512]);
    expect(server.downloads.filter((path) => path === WEIGHTS)).toHaveLength(1);
  });

  test("an architecture that is not supported is refused by name, before the weights", async ({
    page,
    server,
  }, { outputDir }) => {
    writeFileSync(
      `${outputDir}/config.json`,
      '{"model_type": "mamba", "architectures": ["MambaForCausalLM"]}',
    );
    const outcome = error("FileError", "unsupported", /mamba/);
    expect(await load(page)).toEqual({ outcome, warnings: [], cached: [] });
    expect(server.requests.filter((path) => path.startsWith("/model/"))).toEqual(["/model/config.json"]);
  });

  test("a dropped connection is resumed", async ({ page, server }) => {
    server.interrupt = { after: 9 * MIB, then: "drop" };
    expect(await load(page)).toEqual(LOADED);
    const ranges = server.requests.filter((path) => path.startsWith(WEIGHTS));
    expect(ranges).toEqual([`${WEIGHTS} bytes=0-`, expect.stringMatching(/bytes=(4194304|8388608)-$/)]);
  });

  for (const changed of [false, true]) {
    const title = changed ? "starts again if the file has changed" : "is resumed by the next";
    test(`an aborted load ${title}`, async ({ page, server, weights }) => {
      server.interrupt = { after: 14 * MIB, then: "stall" };
      const aborted = await load(page, "/model", { abortAt: 9 * MIB });
      expect(aborted).toEqual({ outcome: { name: "aborted" }, warnings: [], cached: ["unfinished"] });
      if (changed) utimesSync(weights, 1, 1);
      const { bytes, remainingBytes } = await page.evaluate(() => models.modelSize("/model"));
      server.requests.length = 0;
      expect(await load(page)).toEqual(LOADED);
      const ranges = server.requests.filter((path) => path.startsWith(WEIGHTS));
      expect(ranges).toEqual([
        expect.stringMatching(/bytes=[1-9]\d+-$/),
        ...(changed ? [`${WEIGHTS} bytes=0-`] : []),
      ]);
      expect(ranges.at(-1)).toBe(`${WEIGHTS} bytes=${Number(bytes) - Number(remainingBytes)}-`);
    });
  }

  test("bad answers are named and not cached, and a retry works", async ({ page, server, weights }) => {
    const html = "<!DOCTYPE html><title>My app</title>";
    for (const [file, status, body, failure] of [
      ["config.json", 200, html, error("FileError", "not-found", /config\.json: .*HTML page/)],
      ["model.safetensors", 200, html, error("FileError", "not-found", /model\.safetensors: .*HTML page/)],
      ["config.json", 404, "", error("FileError", "not-found", /config\.json: no such file \(HTTP 404\)/)],
      ["config.json", 401, "", error("FileError", "not-found", /sign-in/)],
      ["tokenizer.json", 503, "", error("FileError", "network", /tokenizer\.json: .*HTTP 503/)],
      ["tokenizer.json", 200, '{"version": ', error("FileError", "format", /tokenizer\.json/)],
      [
        "model.safetensors",
        200,
        readFileSync(weights).subarray(0, -1),
        error("FileError", "format", /cut off/),
      ],
    ] as const) {
      server.intercept = (path, response) =>
        path === `/model/${file}` && !!response.writeHead(status).end(body);
      expect(await load(page)).toEqual({ outcome: failure, warnings: [], cached: [] });
    }
    server.intercept = undefined;
    server.ranges = false;
    server.interrupt = { after: MIB, then: "drop" };
    expect(await load(page)).toEqual(LOADED);

    // An optional file that is absent, on a server that answers for it with its page; then offline.
    server.intercept = (path, response) => path.endsWith(".jinja") && !!response.end(html);
    expect(await load(page)).toEqual(LOADED);
    server.intercept = (path, response) => path.startsWith("/model/") && !!response.destroy();
    expect(await load(page)).toEqual(LOADED);
  });

  test("no page is taken for a chat template, and the real one is once it exists", async ({
    page,
    server,
  }) => {
    const answerWith = (body: string) => {
      server.intercept = (path, response) => path.endsWith(".jinja") && !!response.end(body);
    };
    for (const html of ["<!-- licence -->\n<html>", "\uFEFF<HEAD>", '<meta charset="utf-8">']) {
      answerWith(html);
      expect(await load(page)).toEqual(LOADED);
    }
    answerWith("<s>{{ raise_exception('the real one') }}");
    expect((await load(page)).outcome).toMatchObject({ message: expect.stringContaining("the real one") });
  });

  test("without a cache, a dropped range is asked for again", async ({ page, server }) => {
    let dropped = 0;
    server.intercept = (path, response, { headers }) => {
      if (path !== WEIGHTS || !/-\d+$/.test(headers.range ?? "") || dropped++ > 0) return false;
      return !!response.writeHead(503).end();
    };
    expect(await load(page, "/model", { cache: false })).toEqual({ ...LOADED, cached: [] });
    expect(dropped).toBeGreaterThan(1);
  });

  test("a load that is cancelled on a full cache leaves nothing", async ({ page, server }) => {
    const browser = await page.context().newCDPSession(page);
    await browser.send("Storage.overrideQuotaForOrigin", { origin: server.origin, quotaSize: 6 * MIB });
    server.intercept = (path, _, { headers }) => path === WEIGHTS && /-\d+$/.test(headers.range ?? "");
    const failure = await page.evaluate(() => {
      const controller = new AbortController();
      const onWarning = () => controller.abort("full");
      return caught(() => openModel("/model", { signal: controller.signal, onWarning }));
    });
    expect(failure).toEqual({ name: "full" });
    await expect.poll(() => page.evaluate(() => models.listCache())).toEqual([]);
  });

  for (const ranges of [true, false]) {
    test(`a full cache warns once, ${ranges ? "with" : "without"} ranges`, async ({ page, server }) => {
      server.ranges = ranges;
      const browser = await page.context().newCDPSession(page);
      await browser.send("Storage.overrideQuotaForOrigin", { origin: server.origin, quotaSize: 6 * MIB });
      const warnings = [expect.stringMatching(/not cached.*storage is full/)];
      expect(await load(page)).toEqual({ outcome: chat.text, warnings, cached: [] });
    });
  }

  test("a folder in the cache's first format loads offline, and is renewed online", async ({
    page,
    server,
  }) => {
    await page.evaluate(async (source) => {
      const cache = await caches.open(`brainfloat-v1 ${location.origin}/old/?secret`);
      const files: Record<string, number> = {};
      for (const file of ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]) {
        const blob = await (await fetch(`${source}/${file}`)).blob();
        await cache.put(`https://brainfloat.invalid/${file}/0`, new Response(blob));
        files[file] = blob.size;
      }
      await cache.put("https://brainfloat.invalid/manifest", Response.json({ files, absent: {} }));
    }, TINY);
    expect(await load(page, "/old?secret")).toEqual(LOADED);
    expect(await page.evaluate(() => models.listCache())).toMatchObject([
      { source: `${server.origin}/old/` },
    ]);
    server.mounts["/old/"] = inRepository(`tests${TINY}`);
    expect(await load(page, "/old?secret")).toEqual(LOADED);
    expect(await page.evaluate(() => caches.keys())).toEqual([expect.stringMatching(/^brainfloat-v2 /)]);
  });
});
