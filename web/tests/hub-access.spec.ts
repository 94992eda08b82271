// What the Hub lets a page of another origin see, with a token and without.

import { expect } from "@playwright/test";
import { filesOf, FORMER_ID, HOSTS, ID, MIB, tiny, TOKENS, WEIGHTS, withWrongByte } from "./hub";
import { load, measure, test } from "./hub-page";
import { error } from "./page";

test.describe("huggingface.co, from another origin", { tag: "@no-webgpu" }, () => {
  test("a renamed model is checked and cached, whichever files are on the storage host", async ({
    page,
    hub,
  }) => {
    const files = tiny(100, 8);
    files["tokenizer.json"] = Buffer.from(`${String(files["tokenizer.json"])} `);
    hub.push(files);
    hub.large = /\.safetensors$|^tokenizer\.json$/;
    for (const wrong of ["tokenizer.json", WEIGHTS]) {
      hub.tamper = (file, content) => (file === wrong ? withWrongByte(content) : content);
      expect(await load(page, FORMER_ID)).toEqual(
        error("FileError", "format", RegExp(`${wrong}: .* SHA-256`)),
      );
    }
    hub.tamper = undefined;
    const bytes = Buffer.concat(
      ["config.json", "tokenizer.json", WEIGHTS].flatMap((file) => files[file] ?? []),
    ).length;
    expect(await measure(page, FORMER_ID)).toEqual({ bytes, remainingBytes: bytes, cached: false });
    hub.log.hub.length = 0;
    expect(await load(page, FORMER_ID)).toBe(100);
    // The Hub allows few requests for listings, so none is made twice.
    const listings = hub.log.hub.filter((line) => line.startsWith(`GET /api/models/${ID}/`));
    expect(listings).toEqual([...new Set(listings)]);
    expect(hub.log.storage.join()).toContain('"origin":"null"');
    hub.isDown = true;
    expect(await load(page, FORMER_ID)).toBe(100);
  });

  test("a model whose config is on the storage host is fetched from one commit", async ({ page, hub }) => {
    hub.large = /./;
    hub.push(tiny(100, 8));
    hub.tamper = (file, content) => (file === WEIGHTS ? withWrongByte(content) : content);
    expect(await load(page, ID)).toEqual(error("FileError", "format", /model\.safetensors: .* SHA-256/));
    hub.tamper = undefined;
    expect(await load(page, ID)).toBe(100);
    hub.push(tiny(101, 8));
    expect(await load(page, ID)).toBe(101);
  });

  test("an encoder's files in subfolders are measured, checked and cached", async ({ page, hub }) => {
    const files = filesOf("/fixtures/sentences/gemma");
    hub.push(files);
    const counted = Object.entries(files).filter(([file]) =>
      /^(config|tokenizer)\.json$|model\.safetensors$/.test(file),
    );
    const bytes = Buffer.concat(counted.map(([, content]) => content)).length;
    expect(await measure(page, ID)).toEqual({ bytes, remainingBytes: bytes, cached: false });
    hub.tamper = (file, content) =>
      file === `3_Dense/${WEIGHTS}` ? Buffer.from(content).fill(1, content.length - 2) : content;
    expect(await load(page, ID)).toEqual(
      error("FileError", "format", /3_Dense\/model\.safetensors: .* SHA-256/),
    );
    hub.tamper = undefined;
    const context = await load(page, ID);
    expect(context).toEqual(expect.any(Number));
    hub.isDown = true;
    expect(await load(page, ID)).toBe(context);
  });

  test("each refusal names its cause and the way out, and no token", async ({ page, hub }) => {
    hub.push(tiny(100));
    const folder = `https://${HOSTS.hub}/${ID}/resolve/main`;
    for (const [visibility, source, options, message] of [
      ["public", "owner/absent", {}, /no such model on the Hub; check the name/],
      ["public", ID, { revision: "v9" }, /no branch, tag or commit "v9"/],
      ["private", ID, {}, /if it is private, pass a Hub token as `token`/],
      ["private", ID, { token: TOKENS.stranger }, /if it is private, check the account behind `token`/],
      [
        "gated",
        ID,
        { token: " " },
        /gated.*terms at https:\/\/huggingface\.co\/owner\/name and pass .*`token`/,
      ],
      ["gated", folder, { token: TOKENS.stranger }, /gated and the token gives no access.*accept its terms/],
      ["gated", ID, { token: TOKENS.narrow }, /enable access to public gated repositories.*`token`/],
      ["gated", ID, { token: "hf_secret_expired" }, /does not accept the token.*expired.*`token`/],
    ] as const) {
      hub.visibility = visibility;
      const failures = [await load(page, source, options), await measure(page, source, options)];
      expect(failures).toEqual(Array(2).fill(error("FileError", "not-found", message)));
      expect(JSON.stringify(failures)).not.toContain("secret");
    }
    for (const token of ["hf_secret\nmore", "hf_secret…", { secret: 1 } as unknown as string]) {
      const failures = [await load(page, ID, { token }), await measure(page, ID, { token })];
      expect(failures).toEqual(Array(2).fill(error("ArgumentError", "argument", /`token`/)));
      expect(JSON.stringify(failures)).not.toContain("secret");
    }
    expect(await page.evaluate(() => caches.keys())).toEqual([]);
  });

  test("a token opens a model and its adapters, and goes nowhere but to the Hub", async ({
    page,
    hub,
    server,
  }) => {
    const token = TOKENS.granted;
    hub.visibility = "private";
    hub.push(tiny(100, 9 * MIB));
    hub.push(filesOf("/fixtures/families/gemma3"), "main", "owner/base");
    hub.push(filesOf("/fixtures/lora/gemma3"), "main", "owner/adapter");
    const heardByOthers: string[] = [];
    server.intercept = (_, __, { url, headers }) => !heardByOthers.push(JSON.stringify({ url, headers }));
    server.mounts["/owner/name/resolve/main/"] = `${server.mounts["/fixtures/"] ?? ""}/lora/gemma3`;

    expect(await measure(page, FORMER_ID, { token })).toMatchObject({ cached: false });
    // Without a cache the weights are read by ranges, and with one a download that is cut goes on by a range.
    expect(await load(page, FORMER_ID, { token: `${token}\n`, cache: false })).toBe(100);
    hub.cut = { after: 5 * MIB, times: 1 };
    expect(await load(page, ID, { token })).toBe(100);
    expect(await load(page, "/fixtures/families/gemma3", { token, lora: "owner/adapter" })).toEqual(
      expect.any(Number),
    );
    await page.evaluate(async (token) => {
      const model = await openModel("owner/base", { token, lora: "/fixtures/lora/gemma3" });
      await model.setLora("owner/adapter");
      await model.setLora("/owner/name/resolve/main");
      model.dispose();
    }, token);

    expect(hub.log.hub.join()).toMatch(/OPTIONS [^}]*"access-control-request-headers":"authorization"/);
    expect(hub.log.storage.join()).toMatch(/"range":"bytes=\d+-\d+"/);
    expect(heardByOthers.join()).toContain("/owner/name/resolve/main/adapter_config.json");
    expect([...hub.log.storage, ...heardByOthers].join()).not.toMatch(/authorization|hf_secret/);
    const stored = await page.evaluate(async () => {
      const texts = await caches.keys();
      for (const name of await caches.keys()) {
        const cache = await caches.open(name);
        for (const request of await cache.keys()) {
          const response = (await cache.match(request)) ?? new Response();
          texts.push(
            request.url,
            [...request.headers, ...response.headers].join(),
            (await response.text()).trim(),
          );
        }
      }
      return texts.join();
    });
    expect(stored).toContain("/manifest/main");
    expect(stored.includes("secret")).toBe(false);
  });
});
