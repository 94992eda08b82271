// What differs between a page, a worker and Node. Nothing here runs on import.

import { InternalError } from "./errors.js";
import { refuse } from "./failure.js";

/**
 * Node's built-in modules, or `undefined` in a browser. They are looked up and not imported, so that no
 * bundler tries to resolve them.
 */
export function node() {
  const { process } = globalThis as { process?: Partial<NodeJS.Process> & { type?: string } };
  const load = process?.getBuiltinModule;
  // An Electron page has Node's modules too, but is a browser.
  if (!load || process.type === "renderer" || process.type === "worker") return undefined;
  return {
    fs: load("node:fs"),
    os: load("node:os"),
    path: load("node:path"),
    url: load("node:url"),
    threads: load("node:worker_threads"),
    crypto: load("node:crypto"),
    env: process.env ?? {},
  };
}

/** Node's modules, for code that runs nowhere else. */
export function system() {
  const builtIn = node();
  if (!builtIn) throw new InternalError("internal", "only Node has a disk");
  return { ...builtIn, disk: builtIn.fs.promises };
}

/** An address as messages and lists give it: without the query and the password, which may be secrets. */
export function shown(address: string | URL): string {
  return String(address)
    .replace(/^([^/?#]*\/\/)[^/?#]*@/, "$1")
    .replace(/[?#].*/s, "");
}

/** Resolves an address against the page, or a path against Node's working folder. */
export function locate(op: string, address: string | URL): URL {
  if (address instanceof URL) return address;
  if (typeof address !== "string" || !address) throw refuse(op, "a URL", address);
  const builtIn = node();
  const isUrl = /^\s*((https?|file|blob|data):|[a-z][a-z\d+.-]+:\/\/)/i.test(address);
  if (builtIn && !isUrl) return builtIn.url.pathToFileURL(address);
  const { document, location } = globalThis as Partial<typeof globalThis>;
  try {
    return new URL(address, document?.baseURI ?? location?.href);
  } catch {
    throw refuse(op, "a URL", shown(address.replace(/\/\/.*@/s, "//")));
  }
}

/**
 * Where one of the package's own files is. Up to version 7, Vite's dev server moves the code and leaves the
 * files behind; Next.js gives a stand-in for a URL, whose `href` is relative.
 */
export function asset({ href }: URL): URL {
  return locate("asset", href.replace("/node_modules/.vite/deps/", "/node_modules/brainfloat/dist/"));
}
