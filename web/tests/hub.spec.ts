// Models from the Hub, in the browser's cache.

import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { expect, type Page } from "@playwright/test";
import { filesOf, ID, MIB, tiny, WEIGHTS, withWrongByte } from "./hub";
import { load, test } from "./hub-page";
import { chat, error, inRepository, TINY } from "./page";

const listCache = (page: Page) => page.evaluate(() => models.listCache());

test.describe("the Hub, in a browser", { tag: "@no-webgpu" }, () => {
  test("a push in the middle of a load waits for the next, which fetches what changed", async ({
    page,
    hub,
    url,
  }) => {
    const first = hub.push(tiny(100));
    hub.intercept = ({ method }) => method === "GET" && !hub.push(tiny(101));
    expect(await load(page, url)).toBe(100);
    expect(new Set(hub.asked.slice(1).map(({ revision }) => revision))).toEqual(new Set([first]));
    const entries = () =>
      page.evaluate(async () => (await (await caches.open((await caches.keys())[0] ?? "")).keys()).length);
    const before = await entries();

    hub.asked.length = 0;
    expect(await load(page, url)).toBe(101);
    expect(hub.takeDownloads()).toEqual(["config.json"]);
    expect(await entries()).toBe(before);
    expect(await load(page, url)).toBe(101);
    expect(hub.asked).toMatchObject([{ revision: "main" }, { method: "HEAD", file: "config.json" }]);
  });

  test("a new commit that breaks off leaves the old one to run offline", async ({ page, hub, url }) => {
    hub.push(tiny(100));
    expect(await load(page, url)).toBe(100);
    hub.push(tiny(101, 9 * MIB));
    hub.cut = { after: 5 * MIB, times: 1 };
    hub.intercept = ({ file }, response) => file === WEIGHTS && hub.cut.times === 0 && !!response.destroy();
    expect(await load(page, url)).toEqual(error("FileError", "network", /model\.safetensors/));
    hub.isDown = true;
    expect(await load(page, url)).toBe(100);
    hub.isDown = false;
    hub.intercept = undefined;
    expect(await load(page, url)).toBe(101);
  });

  test("a wrong byte is a checksum error, and replaces nothing", async ({ page, hub, url }) => {
    hub.push(tiny(100));
    expect(await load(page, url)).toBe(100);
    hub.push({ ...tiny(101, 8), "generation_config.json": Buffer.from('{"eos_token_id": 2}') });
    for (const [wrong, checksum] of [
      ["generation_config.json", /generation_config\.json: .* Git SHA-1 checksum/],
      [WEIGHTS, /model\.safetensors: .* SHA-256 checksum/],
    ] as const) {
      hub.tamper = (file, content) => (file === wrong ? withWrongByte(content) : content);
      expect(await load(page, url)).toEqual(error("FileError", "format", checksum));
    }
    hub.isDown = true;
    expect(await load(page, url)).toBe(100);
  });

  test("a cached file that is cut short or changed is downloaded again", async ({ page, hub, url }) => {
    hub.push(tiny(100));
    await load(page, url);
    await page.evaluate(async () => {
      const cache = await caches.open((await caches.keys())[0] ?? "");
      for (const request of await cache.keys()) {
        const blob = (await (await cache.match(request))?.blob()) ?? new Blob();
        if (request.url.includes("/model.safetensors/"))
          await cache.put(request, new Response(blob.slice(0, 99)));
        if (request.url.includes("/config.json/")) {
          await cache.put(request, new Response((await blob.text()).replace(":100", ":999")));
        }
      }
    });
    hub.asked.length = 0;
    expect(await load(page, url)).toBe(100);
    expect(hub.takeDownloads()).toEqual(["config.json", WEIGHTS]);
  });

  test("a rate limit is waited out, unless that takes too long", async ({ page, hub, url }) => {
    hub.push(tiny(100));
    const limit = (headers: Record<string, string>) => {
      hub.asked.length = 0;
      hub.intercept = (_, response) => hub.asked.length === 1 && !!response.writeHead(429, headers).end();
    };
    // The Hub itself hides this header from a page.
    limit({ "retry-after": "301", "access-control-expose-headers": "retry-after" });
    expect(await load(page, url)).toEqual(error("FileError", "network", /429.*in 301 s.*at most 300 s/));
    limit({ ratelimit: '"resolvers";r=0;t=1' });
    const warnings = await page.evaluate(async (url) => {
      const warnings: string[] = [];
      (await openModel(url, { onWarning: (warning) => warnings.push(warning) })).dispose();
      return warnings;
    }, url);
    expect(warnings).toEqual([expect.stringMatching(/^waiting 1 s for .*config\.json: .*429/)]);
  });

  test("each revision is escaped, and cached beside the others", async ({ page, hub }) => {
    hub.redirects = false;
    const commit = hub.push(tiny(100));
    hub.push(tiny(101), "refs/pr/1");
    hub.push(tiny(102), "v1#b?c");
    for (const isDown of [false, true]) {
      hub.isDown = isDown;
      const revisions = [undefined, "refs/pr/1", "v1#b?c", commit];
      for (const [index, revision] of revisions.entries()) {
        expect(await load(page, ID, { revision })).toBe(100 + (index % 3));
      }
    }
    expect(hub.asked.filter(({ method, file }) => method === "GET" && file === WEIGHTS)).toHaveLength(1);
    expect(await listCache(page)).toMatchObject([{ source: ID, complete: true }]);
    hub.isDown = false;
    hub.push(tiny(103), "next");
    const sizes = await page.evaluate(
      (id) => Promise.all(["refs/pr/1", "next"].map((revision) => models.modelSize(id, { revision }))),
      ID,
    );
    expect(sizes).toMatchObject([{ cached: true }, { cached: false }]);
    expect(await load(page, ID, { revision: "v9" })).toEqual(
      error("FileError", "not-found", /no branch.*"v9"/),
    );
    expect(await load(page, ID, { revision: "../x" })).toEqual(
      error("ArgumentError", "argument", /a branch/),
    );
    expect(await load(page, TINY, { revision: "v1" })).toEqual(error("ArgumentError", "argument", /Hub id/));
  });

  // Each fixture is the whole Cache API after one load of the tiny model as `ID`, by the code of that format.
  for (const version of [1, 2]) {
    test(`format ${version} opens offline, and online without a download`, async ({ page, hub }) => {
      const fixture = gunzipSync(
        readFileSync(inRepository(`tests/fixtures/browser-cache/v${version}.json.gz`)),
      );
      const { name, entries } = JSON.parse(String(fixture)) as {
        name: string;
        entries: Record<string, string>;
      };
      await page.evaluate(
        async ({ name, entries }) => {
          const cache = await caches.open(name);
          for (const [key, base64] of Object.entries(entries)) {
            await cache.put(key, new Response(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))));
          }
        },
        { name, entries },
      );
      const bytes = Object.values(entries).reduce((sum, base64) => sum + atob(base64).length, 0);
      expect(await listCache(page)).toEqual([{ source: ID, bytes, complete: true }]);
      const answer = () =>
        page.evaluate(
          async ({ id, prompt }) =>
            (await openModel(id)).generate(prompt, { maxTokens: 12, temperature: 0 }).finish(),
          { id: ID, prompt: chat.prompt },
        );
      hub.push(filesOf(TINY));
      for (const isDown of [true, false, true]) {
        hub.isDown = isDown;
        expect(await page.evaluate((id) => models.modelSize(id), ID)).toMatchObject({ cached: true });
        expect(await answer()).toBe(chat.text);
        expect(await listCache(page)).toMatchObject([{ source: ID, complete: true }]);
      }
      expect(hub.takeDownloads()).toEqual([]);
      expect(await page.evaluate(() => caches.keys())).toEqual([`brainfloat-v2 ${ID}`]);
    });
  }
});
