// The one instance of the tensor build, which all devices share.

import { instantiate } from "./bridge.js";
import { asset, locate } from "./environment.js";
import * as wasm from "./generated/tensors.js";

let starting: Promise<unknown> | undefined;
let running = false;

export function started(): boolean {
  return running;
}

/** Starts wasm the first time. After a failure, the next call tries again. */
export async function start(op: string, wasmUrl?: string | URL): Promise<void> {
  const url = wasmUrl === undefined ? asset(new URL("./tensors.wasm", import.meta.url)) : locate(op, wasmUrl);
  starting ??= instantiate(wasm, url).catch((error: unknown) => {
    starting = undefined;
    throw error;
  });
  await starting;
  running = true;
}
