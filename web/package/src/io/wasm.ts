// Fetches and starts either wasm build.

import { reportPanic } from "../runtime/bridge.js";
import { node } from "../runtime/environment.js";
import { InternalError } from "../runtime/errors.js";
import { messageOf } from "../runtime/failure.js";
import { isPage } from "./html.js";
import { overNetwork } from "./network.js";
import { bodyOf } from "./request.js";

interface Glue<Exports> {
  default(options: { module_or_path: BufferSource }): Promise<Exports>;
  onPanic(report: (message: string) => void): void;
}

export async function instantiate<Exports>(glue: Glue<Exports>, url: URL): Promise<Exports> {
  try {
    const exports = await glue.default({ module_or_path: await fetchWasm(url) });
    glue.onPanic(reportPanic);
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
  if (isPage(new Uint8Array(bytes))) throw new Error("this is an HTML page");
  return bytes;
}
