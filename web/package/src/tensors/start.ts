// The one instance of the tensor build, which all devices share.

import * as wasm from "../generated/tensors.js";
import { instantiate } from "../io/wasm.js";
import { asset, locate } from "../runtime/environment.js";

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
