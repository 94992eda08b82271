import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { test as base, expect, type Page } from "@playwright/test";
import type * as Tensors from "../package/dist/types/index.js";
import type * as Models from "../package/dist/types/models/index.js";
import { Server } from "./server";

export interface Settings {
  /** Whether the browser has an adapter. */
  webgpu: boolean;
}

export interface Caught {
  /** The class's name, if the error is one of the package's, or else what the value is as a string. */
  name: string;
  code?: string;
  message?: string;
}

declare global {
  const bf: typeof Tensors;
  const models: typeof Models;
  /** `createDevice` and `loadModel` for this browser. They fail on any other back end than its own. */
  const openDevice: typeof Tensors.createDevice;
  const openModel: typeof Models.loadModel;
  /** What `work` throws or rejects with. */
  function caught(work: () => unknown): Promise<Caught>;
  /** Collects garbage until `done`, or for ten seconds. */
  function collect(done: () => boolean | Promise<boolean>): Promise<void>;
}

/** A path within the repository. */
export function inRepository(path: string): string {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}

/** The native binary, which `cargo test` has built. */
export const BINARY = `${process.env.CARGO_TARGET_DIR ?? inRepository("target")}/debug/brainfloat`;

/** A tiny model with a tokenizer, and transformers' greedy answer from it. */
export const TINY = "/fixtures/llama/tied";
export const chat = JSON.parse(readFileSync(inRepository(`tests${TINY}/chat.json`), "utf8")) as Chat;

export interface Chat {
  prompt: string;
  prompt_tokens: number[];
  tokens: number[];
  text: string;
}

/** Defines the globals above. It runs in the page. */
export async function defineGlobals({ webgpu, dist }: Settings & { dist: string }): Promise<void> {
  const bf = (await import(`${dist}/index.js`)) as typeof Tensors;
  const models = (await import(`${dist}/models.js`)) as typeof Models;
  const backend = webgpu ? "gpu" : "auto";
  const check = (info: Tensors.DeviceInfo) => {
    if (info.backend !== (webgpu ? "webgpu" : "cpu") || (info.fallback === null) !== webgpu) {
      throw new Error(`the wrong device: ${JSON.stringify(info)}`);
    }
  };
  Object.assign(globalThis, {
    bf,
    models,
    async openDevice(options?: Tensors.DeviceOptions) {
      const device = await bf.createDevice({ backend, ...options });
      check(device.info);
      return device;
    },
    async openModel(source: Models.ModelSource, options?: Models.LoadOptions) {
      const model = await models.loadModel(source, { backend, ...options });
      check(model.device);
      return model;
    },
    async caught(work: () => unknown): Promise<Caught> {
      try {
        await work();
        return { name: "nothing was thrown" };
      } catch (error) {
        if (!(error instanceof bf.BrainfloatError)) return { name: String(error) };
        return { name: error.name, code: error.code as string, message: error.message };
      }
    },
    async collect(done: () => boolean | Promise<boolean>) {
      for (let turn = 0; turn < 200 && !(await done()); turn++) {
        gc?.();
        await new Promise((resolve) => setTimeout(resolve, 50));
      }
    },
  });
}

/** Opens a blank page with those globals. */
export async function visit(page: Page, server: Server, webgpu: boolean): Promise<void> {
  await page.goto(`${server.origin}/blank.html`);
  await page.evaluate(defineGlobals, { webgpu, dist: "/dist" });
}

/** A page on the loopback interface, since WebGPU needs a secure context. Uncaught errors fail the test. */
export const test = base.extend<Settings & { server: Server }>({
  webgpu: [true, { option: true }],
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
  server: async ({}, use) => {
    const server = await Server.start();
    server.mounts["/"] = inRepository("web/tests");
    server.mounts["/dist/"] = inRepository("web/package/dist");
    server.mounts["/fixtures/"] = inRepository("tests/fixtures");
    await use(server);
    server.close();
  },
  page: async ({ page, server, webgpu }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(error.message));
    await visit(page, server, webgpu);
    await use(page);
    expect(errors).toEqual([]);
  },
});

/** Matches an error of the package. */
export function error(name: string, code: string, message: RegExp) {
  return { name, code, message: expect.stringMatching(message) };
}
