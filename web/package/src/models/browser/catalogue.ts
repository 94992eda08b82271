// The models in this origin's caches, of every format.

import { shown } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { messageOf } from "../../runtime/failure.js";
import type { Folder } from "../place.js";
import type { CachedModel } from "../types.js";
import { FIRST_PREFIX, openFirstFormat } from "./first-format.js";
import { cacheName, deleteCache, key, type Manifest, manifestKey, PREFIX } from "./layout.js";

/** Runs `work` on the names of the caches that hold models. An insecure page has none. */
async function withCaches<T>(work: (names: string[]) => Promise<T>): Promise<T> {
  try {
    const names = "caches" in globalThis ? await caches.keys() : [];
    return await work(names.filter((name) => name.startsWith(PREFIX) || name.startsWith(FIRST_PREFIX)));
  } catch (cause) {
    throw new FileError("io", `the browser's cache failed: ${messageOf(cause)}`, { cause });
  }
}

function sourceOf(name: string): string {
  return shown(name.slice(name.indexOf(" ") + 1));
}

/** The caches of one address, under several queries or in two formats, count as one model. */
export function list(): Promise<CachedModel[]> {
  return withCaches(async (names) => {
    const models = new Map<string, CachedModel>();
    for (const name of names) {
      const source = sourceOf(name);
      const model = models.get(source) ?? { source, bytes: 0, complete: false };
      const cache = await caches.open(name);
      for (const response of await cache.matchAll()) model.bytes += (await response.blob()).size;
      model.complete ||= (await cache.keys()).some(({ url }) => url.startsWith(key("manifest")));
      models.set(source, model);
    }
    return [...models.values()];
  });
}

export function clear(source?: string): Promise<void> {
  return withCaches(async (names) => {
    for (const name of names) {
      if (source === undefined || sourceOf(name) === source) await deleteCache(name);
    }
  });
}

/** The size of the files that a load without a network would read, if it has them. */
export async function cachedBytes(folder: Folder): Promise<number | undefined> {
  const stored = await caches.match(manifestKey(folder), { cacheName: await cacheName(folder) });
  if (!stored) return (await openFirstFormat(folder))?.bytes;
  const { files } = (await stored.json()) as Manifest;
  return Object.values(files).reduce((sum, { size }) => sum + size, 0);
}
