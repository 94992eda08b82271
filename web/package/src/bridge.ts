// Starts either wasm build, and carries options in and errors and reports out.

import { node, overNetwork } from "./environment.js";
import { BrainfloatError, InternalError } from "./errors.js";
import { camelCase, type Failure, messageOf, refuse, toError } from "./failure.js";
import { bodyOf } from "./request.js";

interface Glue<Exports> {
  default(options: { module_or_path: BufferSource }): Promise<Exports>;
  onPanic(report: (message: string) => void): void;
}

/** Rejects each call that is waiting for wasm. */
const pending = new Set<(error: Error) => void>();
let lastPanic: string | undefined;

export async function instantiate<Exports>(glue: Glue<Exports>, url: URL): Promise<Exports> {
  try {
    const exports = await glue.default({ module_or_path: await fetchWasm(url) });
    glue.onPanic((message) => {
      lastPanic = message;
      for (const reject of pending) reject(bug(message));
    });
    return exports;
  } catch (cause) {
    const hint = "`wasmUrl` says where it is; it needs wasm SIMD, and 'wasm-unsafe-eval' under a CSP";
    throw new InternalError("wasm", `could not start ${url.href} (${messageOf(cause)}); ${hint}`, { cause });
  }
}

/** As bytes and not as a stream, so that the server's MIME type does not matter. */
async function fetchWasm(url: URL): Promise<BufferSource> {
  const builtIn = node();
  if (builtIn && url.protocol === "file:") return builtIn.fs.promises.readFile(url);
  const response = await overNetwork(url, fetch(url));
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const bytes = await bodyOf(url, response, "arrayBuffer");
  if (/^\s*</.test(new TextDecoder().decode(bytes.slice(0, 64)))) throw new Error("this is an HTML page");
  return bytes;
}

function bug(message: string, cause?: unknown): InternalError {
  return new InternalError("internal", `brainfloat has a bug, please report it: ${message}`, { cause });
}

function revive(caught: unknown): unknown {
  if (caught instanceof BrainfloatError) return caught;
  if (caught instanceof WebAssembly.RuntimeError) return bug(lastPanic ?? caught.message, caught);
  if (caught instanceof Error) return caught;
  const failure = caught as Failure & { thrown?: unknown };
  return "thrown" in failure ? failure.thrown : toError(failure);
}

/** Makes a call into wasm. */
export function call<T>(work: () => T): T {
  try {
    return work();
  } catch (caught) {
    throw revive(caught);
  }
}

/** Makes a call into wasm that gives a promise. It starts at once, and every error is a rejection. */
export async function callAsync<T>(work: () => Promise<unknown>): Promise<T> {
  let abandon!: (error: Error) => void;
  try {
    return (await new Promise<unknown>((resolve, reject) => {
      pending.add((abandon = reject));
      work().then(resolve, reject);
    })) as T;
  } catch (caught) {
    throw revive(caught);
  } finally {
    pending.delete(abandon);
  }
}

/** Checks that options are an object, before they are taken apart. */
export function optionsOf<T extends object>(op: string, options: T): T {
  if (Object.prototype.toString.call(options) === "[object Object]") return options;
  throw refuse(op, "an object of options", options);
}

/** Refuses what is left over of options that wasm never sees. */
export function noMoreOptions(op: string, rest: object): void {
  const [unknown] = Object.keys(rest);
  if (unknown !== undefined) throw refuse(op, "known options", unknown);
}

/** Options as JSON, for the core to check. Refuses here what JSON would drop or change. */
export function toJson(op: string, options: object): string {
  return stringify(op, optionsOf(op, options), (key, value) => {
    const kept = ["string", "boolean", "object", "undefined"].includes(typeof value);
    if (kept || Number.isFinite(value)) return value;
    throw refuse(op, `a valid \`${key}\``, value);
  });
}

/** `JSON.stringify`, with an error of ours for a circle or a bigint. */
export function stringify(
  op: string,
  data: unknown,
  check?: (key: string, value: unknown) => unknown,
): string {
  try {
    return JSON.stringify(data, check);
  } catch (error) {
    throw error instanceof TypeError ? refuse(op, "plain data", error.message.split("\n")[0]) : error;
  }
}

/** A report, with the command line's keys in camelCase. */
export function fromJson(json: string): unknown {
  return JSON.parse(json, (name, value: unknown) => {
    if (name === "metadata") return value; // its keys are the file's own
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [camelCase(key), item]));
  });
}
