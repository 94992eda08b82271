// Models from the Hub in Node, in the cache on disk that it shares with the binary and with Python.

import { execFile } from "node:child_process";
import * as fs from "node:fs";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, test as base } from "@playwright/test";
import { etagOf, filesOf, FORMER_ID, Hub, ID, MIB, tiny, TOKENS, WEIGHTS, withWrongByte } from "./hub";
import { BINARY, inRepository } from "./page";

type Variables = Record<string, string>;

const OFFLINE = { HF_HUB_OFFLINE: "1" };

/** Node and the binary, with a Hub and a home of their own and none of this machine's settings. */
class User {
  readonly folder: string;

  constructor(
    readonly hub: Hub,
    readonly home: string,
  ) {
    this.folder = `${home}/hub/models--owner--name`;
  }

  async execute(command: string, parameters: string[], variables: Variables = {}): Promise<string> {
    const env = { HF_HOME: this.home, HF_ENDPOINT: this.hub.server.origin, ...variables };
    return (await promisify(execFile)(command, parameters, { env, timeout: 120_000 })).stdout;
  }

  /** The value of an expression, which has the package as `models`. */
  async evaluate(expression: string, variables?: Variables): Promise<unknown> {
    const code = `import * as models from "${pathToFileURL(inRepository("web/package/dist/models.js")).href}";
      console.log(JSON.stringify(await (${expression}) ?? null));`;
    return JSON.parse(await this.execute(process.execPath, ["--input-type=module", "-e", code], variables));
  }

  /** The context of the model that loaded, which tells the commits apart, or the error; and then any warnings. */
  load(variables?: Variables, options: object = {}, source = ID): Promise<unknown> {
    return this.evaluate(
      `(async (warnings) => [
        await models.loadModel("${source}", { ...${JSON.stringify(options)}, onWarning: (text) => warnings.push(text) })
          .then(({ context }) => context, ({ code, message }) => code + ": " + message),
        ...warnings,
      ])([])`,
      variables,
    );
  }

  /** What `modelSize` finds, or the error. */
  measure(variables?: Variables, options: object = {}): Promise<unknown> {
    const size = `models.modelSize("${ID}", ${JSON.stringify(options)})`;
    return this.evaluate(`${size}.catch(({ code, message }) => code + ": " + message)`, variables);
  }

  /** Puts a file in the model's folder, as another program would. */
  write(path: string, content: string | Buffer): void {
    fs.mkdirSync(dirname(`${this.folder}/${path}`), { recursive: true });
    fs.writeFileSync(`${this.folder}/${path}`, content);
  }
}

const test = base.extend<{ hub: Hub; user: User }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
  hub: async ({}, use) => {
    const hub = await Hub.start();
    await use(hub);
    hub.close();
  },
  user: ({ hub }, use, { outputDir }) => use(new User(hub, outputDir)),
});

const like = (pattern: RegExp): unknown => expect.stringMatching(pattern);

test.describe("the Hub, in Node", { tag: "@no-webgpu" }, () => {
  test("a model is downloaded once, for Node and the binary alike", async ({ hub, user }) => {
    const files = tiny(100);
    const commit = hub.push(files);
    expect(await user.measure()).toMatchObject({ cached: false });
    expect(await user.load(OFFLINE)).toEqual([
      like(/config\.json: not in the cache, and HF_HUB_OFFLINE is set/),
    ]);
    // On a slow machine, one of them also says that it waits.
    expect(await Promise.all([user.load(), user.load()])).toEqual(
      Array(2).fill(expect.arrayContaining([100])),
    );
    expect(hub.asked.filter(({ method, onStorage }) => method === "GET" && onStorage)).toHaveLength(1);
    expect(fs.readFileSync(`${user.folder}/refs/main`, "utf8")).toBe(commit);
    expect(fs.existsSync(`${user.folder}/.no_exist/${commit}/chat_template.jinja`)).toBe(true);
    const link = fs.readlinkSync(`${user.folder}/snapshots/${commit}/${WEIGHTS}`);
    expect(link).toBe(`../../blobs/${etagOf(WEIGHTS, files[WEIGHTS] as Buffer)}`);

    hub.asked.length = 0;
    const score = ["score", "--model", ID, "--ids", "1,2,3", "--backend", "cpu", "--json"];
    expect(await user.execute(BINARY, score, OFFLINE)).toContain("perplexity");
    expect(await user.load()).toEqual([100]);
    expect(await user.measure(OFFLINE)).toMatchObject({ remainingBytes: 0, cached: true });
    expect(hub.asked).toMatchObject([{ revision: "main" }, { method: "HEAD", file: "config.json" }]);

    hub.push(tiny(101), "refs/pr/1");
    await user.execute(BINARY, [...score, "--revision", "refs/pr/1"]);
    expect(await user.load(OFFLINE, { revision: "refs/pr/1" })).toEqual([101]);
    expect(await user.load(OFFLINE, { revision: commit })).toEqual([100]);
    expect(await user.load(OFFLINE, {}, `${hub.server.origin}/${ID}/resolve/refs%2Fpr%2F1`)).toEqual([101]);
  });

  test("a load says that it waits for another process", async ({ hub, user }) => {
    const files = tiny(100);
    hub.push(files);
    const lock = `${user.home}/hub/.locks/models--owner--name/${etagOf(WEIGHTS, files[WEIGHTS] as Buffer)}.npm`;
    // The lock is taken just before the load needs it, so that it is not yet stale.
    hub.intercept = ({ file }) => {
      if (file === WEIGHTS) fs.mkdirSync(lock, { recursive: true });
      return false;
    };
    const warning = await user.evaluate(
      `new Promise((warned) => {
        const stop = new AbortController();
        const onWarning = (text) => (warned(text), stop.abort());
        models.loadModel("${ID}", { signal: stop.signal, onWarning }).catch(() => {});
      })`,
    );
    expect(warning).toBe(`waiting for another process, which is downloading ${ID}/${WEIGHTS}`);
  });

  test("an adapter is cached too, and `cache: false` writes nothing", async ({ hub, user }) => {
    hub.push(filesOf("/fixtures/lora/gemma3"));
    const base = inRepository("tests/fixtures/families/gemma3");
    expect(await user.load({}, { lora: ID, cache: false }, base)).toEqual([expect.any(Number)]);
    expect(fs.existsSync(user.folder)).toBe(false);
    for (const variables of [{}, OFFLINE]) {
      expect(await user.load(variables, { lora: ID }, base)).toEqual([expect.any(Number)]);
    }
  });

  test("a new commit that breaks off leaves the old one, and is resumed", async ({ hub, user }) => {
    hub.push(tiny(100));
    await user.load();
    hub.push(tiny(101, MIB));
    hub.cut = { after: 1000, times: 1 };
    hub.intercept = ({ range }, response) => !!range && !!response.writeHead(400).end();
    expect(await user.load()).toEqual([like(/^network: .*model\.safetensors/)]);
    expect(await user.load(OFFLINE)).toEqual([100]);
    hub.isDown = true;
    expect(await user.load()).toEqual([
      100,
      like(/^using the cached owner\/name, since asking the Hub failed/),
    ]);
    hub.isDown = false;
    hub.intercept = undefined;
    expect(await user.load()).toEqual([101]);
    expect(hub.asked.at(-1)).toMatchObject({ file: WEIGHTS, range: "bytes=1000-" });
  });

  test("modelSize counts an encoder's subfolders, and what a load that broke off has left", async ({
    hub,
    user,
  }) => {
    const files = filesOf("/fixtures/sentences/gemma");
    const commit = hub.push(files);
    const sizeOf = (...names: string[]) => names.reduce((sum, name) => sum + (files[name]?.length ?? NaN), 0);
    const weights = sizeOf(WEIGHTS, `2_Dense/${WEIGHTS}`, `3_Dense/${WEIGHTS}`);
    const bytes = weights + sizeOf("config.json", "tokenizer.json");
    expect(await user.measure()).toEqual({ bytes, remainingBytes: bytes, cached: false });
    hub.cut = { after: 1000, times: 1 };
    hub.intercept = ({ range }, response) => !!range && !!response.writeHead(400).end();
    expect(await user.load()).toEqual([like(/^network: /)]);
    expect(await user.measure()).toEqual({ bytes, remainingBytes: weights - 1000, cached: false });
    hub.intercept = undefined;
    await user.load();
    expect(await user.measure(OFFLINE)).toEqual({ bytes, remainingBytes: 0, cached: true });
    fs.rmSync(fs.realpathSync(`${user.folder}/snapshots/${commit}/3_Dense/${WEIGHTS}`));
    expect(await user.measure()).toEqual({
      bytes,
      remainingBytes: sizeOf(`3_Dense/${WEIGHTS}`),
      cached: false,
    });

    hub.intercept = (_, response) => !!response.writeHead(429, { "retry-after": "200" }).end();
    expect(await user.measure()).toMatch(/^network: .*HTTP 429/);
    hub.isDown = true;
    expect(await user.measure()).toMatch(/^network: .*other side closed/);
  });

  test("a first request for the weights that is cut is made again", async ({ hub, user }) => {
    hub.push(tiny(100, 5 * MIB));
    for (const cache of [false, true]) {
      hub.cut = { after: 1000, times: 1 };
      expect(await user.load({}, { cache })).toEqual([100]);
      expect(hub.cut.times).toBe(0);
    }
  });

  test("a wrong byte is a checksum error, and a damaged blob is fetched again", async ({ hub, user }) => {
    const files = tiny(100, 8);
    const commit = hub.push(files);
    for (const wrong of ["tokenizer_config.json", WEIGHTS]) {
      hub.tamper = (file, content) => (file === wrong ? withWrongByte(content) : content);
      expect(await user.load()).toEqual([like(new RegExp(`^format: .*${wrong}: .* checksum`))]);
    }
    hub.tamper = undefined;
    expect(await user.load()).toEqual([100]);
    fs.truncateSync(`${user.folder}/snapshots/${commit}/${WEIGHTS}`, 50_000);
    expect(await user.load(OFFLINE)).toEqual([like(/model\.safetensors: the cached copy is damaged/)]);
    expect(await user.load()).toEqual([100, like(/model\.safetensors differs from the Hub's/)]);
    expect(
      fs.readFileSync(`${user.folder}/snapshots/${commit}/${WEIGHTS}`).equals(files[WEIGHTS] as Buffer),
    ).toBe(true);
  });

  test("a cache that cannot be written serves its model, with a warning", async ({ hub, user }) => {
    hub.push(tiny(100));
    await user.load();
    // Permissions would not stop root.
    fs.rmSync(`${user.home}/hub/.locks`, { recursive: true });
    fs.writeFileSync(`${user.home}/hub/.locks`, "");
    hub.push(tiny(101));
    expect(await user.load()).toEqual([100, like(/newer commit cannot be stored/)]);
  });

  test("only a confirmed absence counts, and Python's cache loads offline", async ({ hub, user }) => {
    const { "generation_config.json": generation, ...others } = tiny(100);
    hub.push(tiny(100));
    for (const status of [401, 403]) {
      hub.intercept = ({ file }, response) =>
        file.startsWith("generation") && !!response.writeHead(status).end();
      expect(await user.load()).toEqual([like(/generation_config\.json: .*set HF_TOKEN/)]);
    }
    user.write("refs/main", "c1");
    for (const [file, content] of Object.entries(others)) user.write(`snapshots/c1/${file}`, content);
    expect(await user.load(OFFLINE)).toEqual([like(/^network: .*generation_config\.json: not in the cache/)]);
    for (const [path, content] of [
      [".no_exist/c1/generation_config.json", ""],
      ["snapshots/c1/generation_config.json", generation ?? ""],
      ["trees/c1.json", '{"format_version": 1, "files": {}}'],
    ] as const) {
      user.write(path, content);
      expect(await user.load(OFFLINE), path).toEqual([100]);
      fs.rmSync(`${user.folder}/${path}`);
    }
  });

  test("a rate limit is waited out, and names HF_TOKEN", async ({ hub, user }) => {
    hub.push(tiny(100));
    const limit = (seconds: number) => {
      const headers = { ratelimit: `"resolvers";r=0;t=${seconds}` };
      hub.asked.length = 0;
      hub.intercept = (_, response) => hub.asked.length === 1 && !!response.writeHead(429, headers).end();
    };
    limit(301);
    expect(await user.load()).toEqual([like(/^network: .*HF_TOKEN.*at most 300 s/)]);
    limit(1);
    expect(await user.load()).toEqual([100, like(/^waiting 1 s .*429.*HF_TOKEN/)]);
  });

  test("the token goes only to the Hub, and never in the clear", async ({ hub, user }) => {
    hub.push(tiny(100));
    hub.visibility = "gated";
    expect(await user.load()).toEqual([like(/gated and needs a sign-in.*set HF_TOKEN or pass `token`/)]);
    user.write("../../token", `${TOKENS.granted}\n`);
    expect(await user.measure({ HF_TOKEN: "expired" })).toMatch(/does not accept the token.*HF_TOKEN/);
    expect(await user.measure({}, { token: TOKENS.stranger })).toMatch(/gated and the token.*behind `token`/);
    hub.asked.length = 0;
    expect(await user.load({}, { cache: false }, FORMER_ID)).toEqual([100]);
    expect(await user.load({ HF_TOKEN: "expired" }, { token: TOKENS.granted }, FORMER_ID)).toEqual([100]);
    const tokens = hub.asked.map(({ onStorage, token }) => `${String(onStorage)} ${String(token)}`);
    expect(new Set(tokens)).toEqual(new Set([`false Bearer ${TOKENS.granted}`, "true undefined"]));

    // `fetch` is replaced, so that nothing leaves this machine.
    const sentTo = (endpoint: string, source = ID) =>
      user.evaluate(
        `new Promise((sent) => {
          globalThis.fetch = async (_, { headers }) => (sent(headers.authorization), new Response(null, { status: 401 }));
          models.modelSize("${source}", { revision: ${source === ID ? '"other"' : "undefined"} }).catch(() => {});
        })`,
        { HF_ENDPOINT: endpoint, HF_TOKEN: "given" },
      );
    expect(await sentTo("https://hub.invalid")).toBe("Bearer given");
    expect(await sentTo("http://hub.invalid")).toBeNull();
    expect(await sentTo("http://127.0.0.1.invalid")).toBeNull();
    expect(await sentTo("https://hub.invalid", `https://other.invalid/${ID}/resolve/main`)).toBeNull();
  });

  test("clearCache() leaves what other programs have downloaded", async ({ hub, user }) => {
    const list = () => user.evaluate("models.listCache()");
    expect(await list()).toEqual([]);
    hub.push(tiny(100));
    await user.load();
    user.write("../models--python--model/blobs/e", "12345");
    const theirs = { source: "python/model", bytes: 5, complete: false };
    expect(await list()).toEqual([
      { source: ID, bytes: expect.closeTo(102_000, -4), complete: true },
      theirs,
    ]);
    await user.evaluate("models.clearCache()");
    expect(await list()).toEqual([theirs]);

    // A model that Python has added a file to is Python's too.
    await user.load();
    user.write("blobs/e", "12345");
    await user.evaluate("models.clearCache()");
    expect(await user.load(OFFLINE)).toEqual([100]);
    await user.evaluate(`models.clearCache("${ID}")`);
    expect(await list()).toEqual([theirs]);
  });
});
