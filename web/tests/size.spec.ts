// A model's size, before its download.

import { expect } from "@playwright/test";
import { filesOf, ID, MIB, tiny, WEIGHTS } from "./hub";
import { load, measure, test } from "./hub-page";
import { error, TINY } from "./page";

const SHARDED = "/fixtures/llama/odd";
/** It has weights in two subfolders. */
const ENCODER = "/fixtures/sentences/xlm_roberta";

function onDisk(folder: string): number {
  const counted = /^(config\.json|tokenizer\.json|(.*\/)?model.*\.safetensors)$/;
  const files = Object.entries(filesOf(folder)).filter(([name]) => counted.test(name));
  return files.reduce((sum, [, { length }]) => sum + length, 0);
}

test.describe("modelSize", { tag: "@no-webgpu" }, () => {
  test("adds up a model's files, and downloads only those that list others", async ({ page, server }) => {
    server.downloads.length = 0;
    for (const folder of [TINY, SHARDED, ENCODER, "/fixtures/sentences/rank_bert"]) {
      const bytes = onDisk(folder);
      expect(await measure(page, folder)).toEqual({ bytes, remainingBytes: bytes, cached: false });
    }
    const downloads = server.downloads.filter((path) => path !== "/favicon.ico");
    expect(downloads).toEqual([`${SHARDED}/model.safetensors.index.json`, `${ENCODER}/modules.json`]);
  });

  test("says what is left after a download that broke off, and beside another revision", async ({
    page,
    hub,
  }) => {
    const files = tiny(100, 14 * MIB);
    hub.push(files);
    const sizeOf = (...names: string[]) => names.reduce((sum, name) => sum + (files[name]?.length ?? NaN), 0);
    const bytes = sizeOf("config.json", "tokenizer.json", WEIGHTS);
    // The first answer for the weights ends early, and the request for the rest is refused.
    hub.intercept = ({ method, onStorage, range }, response) => {
      if (method !== "GET" || !onStorage) return false;
      if (range !== "bytes=0-") return !!response.writeHead(400).end();
      response.writeHead(206, { "content-range": `bytes 0-${13 * MIB - 1}/${sizeOf(WEIGHTS)}` });
      return !!response.end(files[WEIGHTS]?.subarray(0, 13 * MIB));
    };
    expect(await load(page, ID)).toEqual(error("FileError", "network", /HTTP 400/));
    hub.intercept = undefined;
    const unfinished = await measure(page, ID);

    hub.push(tiny(100, 14 * MIB + 8), "other-weights");
    const other = { bytes: bytes + 8, remainingBytes: bytes + 8, cached: false };
    expect(await measure(page, ID, { revision: "other-weights" })).toEqual(other);

    expect(await load(page, ID)).toBe(100);
    const resumedAt = Number(/\d+/.exec(hub.asked.at(-1)?.range ?? "")?.[0]);
    expect(resumedAt).toBeGreaterThan(0);
    expect(unfinished).toEqual({ bytes, remainingBytes: bytes - resumedAt, cached: false });
    hub.push(tiny(101, 14 * MIB), "other-config");
    const remainingBytes = sizeOf("config.json");
    expect(await measure(page, ID, { revision: "other-config" })).toEqual({
      bytes,
      remainingBytes,
      cached: false,
    });
  });

  test("a server that is busy or gone is not taken for a missing model", async ({ page, hub }) => {
    hub.push(tiny(100));
    for (const [status, message] of [
      [429, /too many requests \(HTTP 429\)/],
      [503, /HTTP 503/],
      [0, /Failed to fetch.*check the connection/],
    ] as const) {
      hub.isDown = status === 0;
      hub.asked.length = 0;
      const askToWait = (seconds: number) => {
        const headers = { ratelimit: `"resolvers";r=0;t=${seconds}` };
        hub.intercept = (_, response) => !!response.writeHead(status, headers).end();
      };
      // A load would sit out the first wait, and not the second.
      askToWait(200);
      expect(await measure(page, ID)).toEqual(error("FileError", "network", message));
      expect(hub.asked.length).toBeLessThan(2);
      askToWait(301);
      expect(await load(page, ID)).toEqual(error("FileError", "network", message));
    }
  });

  test("answers from the cache once the model has loaded", async ({ page, server }) => {
    await page.evaluate(async (source) => (await openModel(source)).dispose(), TINY);
    server.requests.length = 0;
    const size = await page.evaluate((source) => models.modelSize(source), TINY);
    expect(size).toMatchObject({ remainingBytes: 0, cached: true });
    expect(size.bytes).toBeGreaterThanOrEqual(onDisk(TINY));
    expect(server.requests).toEqual([]);
  });

  test("measures files, and refuses an index that is wrong", async ({ page }) => {
    const found = await page.evaluate(async () => {
      const config = new File(["{}"], "config.json");
      const indexed = (json: string) =>
        caught(() => models.modelSize([config, new File([json], "model.safetensors.index.json")]));
      return [
        await models.modelSize([
          config,
          new File(["12345"], "model.safetensors"),
          new File(["x"], "README.md"),
        ]),
        await caught(() => models.modelSize([config])),
        await indexed("[]"),
        await indexed('\uFEFF{"weight_map": {"a": "absent.safetensors"}}'),
        await indexed('{"weight_map": {"a": "../other.safetensors"}}'),
      ];
    });
    expect(found).toEqual([
      { bytes: 7, remainingBytes: 0, cached: false },
      error("FileError", "not-found", /^model\.safetensors: no such file/),
      error("FileError", "format", /weight_map/),
      error("FileError", "not-found", /^absent\.safetensors: no such file/),
      error("FileError", "format", /outside the model's folder/),
    ]);
  });

  test("says when a server hides the size, lacks the model or fails", async ({ page, server }) => {
    const size = () => page.evaluate((source) => models.modelSize(source), TINY);
    const failure = () => page.evaluate((source) => caught(() => models.modelSize(source)), TINY);
    server.intercept = (_, response, { method }) => method === "HEAD" && !!response.writeHead(405).end();
    expect(await size()).toEqual({ bytes: null, remainingBytes: null, cached: false });
    server.intercept = (_, response) => !!response.writeHead(200, { "content-type": "text/html" }).end();
    expect(await failure()).toEqual(error("FileError", "not-found", /config\.json: no such file/));
    server.intercept = (_, response) => !!response.writeHead(500).end();
    expect(await failure()).toEqual(error("FileError", "network", /HTTP 500/));
  });
});
