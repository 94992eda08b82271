// What differs between a page, a worker and Node. Nothing here runs on import.

import { FileError } from "./errors.js";
import { messageOf, refuse } from "./failure.js";

/**
 * Node's built-in modules, or `undefined` in a browser. They are looked up and not imported, so that no
 * bundler tries to resolve them.
 */
export function node() {
  const { process } = globalThis as { process?: Partial<NodeJS.Process> & { type?: string } };
  const load = process?.getBuiltinModule;
  // An Electron page has Node's modules too, but is a browser.
  if (!load || process.type === "renderer" || process.type === "worker") return undefined;
  return { fs: load("node:fs"), url: load("node:url"), threads: load("node:worker_threads") };
}

/** Resolves an address against the page, or a path against Node's working folder. */
export function locate(op: string, address: string | URL): URL {
  if (address instanceof URL) return address;
  if (typeof address !== "string" || !address) throw refuse(op, "a URL", address);
  const builtIn = node();
  if (builtIn && !/^(https?|file|blob|data):/.test(address)) return builtIn.url.pathToFileURL(address);
  const { document, location } = globalThis as Partial<typeof globalThis>;
  try {
    return new URL(address, document?.baseURI ?? location?.href);
  } catch {
    throw refuse(op, "a URL", address);
  }
}

/**
 * Where one of the package's own files is. Up to version 7, Vite's dev server moves the code and leaves the
 * files behind; Next.js gives a stand-in for a URL, whose `href` is relative.
 */
export function asset({ href }: URL): URL {
  return locate("asset", href.replace("/node_modules/.vite/deps/", "/node_modules/brainfloat/dist/"));
}

/** How long a server may stay silent before a request counts as failed. */
export const PATIENCE_MS = 60_000;

/** Waits for one step of a request to `url`. */
export async function overNetwork<T>(url: URL, step: Promise<T>): Promise<T> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const silence = new Promise<never>((_, reject) => {
    timer = setTimeout(reject, PATIENCE_MS, new Error(`no answer for ${PATIENCE_MS / 1000} s`));
  });
  try {
    return await Promise.race([step, silence]);
  } catch (cause) {
    throw networkError(url, cause);
  } finally {
    clearTimeout(timer);
  }
}

export function networkError(url: URL, cause: unknown): FileError {
  if (cause instanceof FileError) return cause;
  const hint = "check the connection, and that the server allows this origin (CORS)";
  return new FileError("network", `${url.href}: the download failed (${messageOf(cause)}); ${hint}`, {
    cause,
  });
}
