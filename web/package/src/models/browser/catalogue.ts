// The models in this origin's caches, of every format.

import { shown } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { messageOf } from "../../runtime/failure.js";
import type { Inventory } from "../inventory.js";
import type { Folder } from "../place.js";
import type { CachedModel } from "../types.js";
import { FIRST_PREFIX, openFirstFormat } from "./first-format.js";
import {
  cacheName,
  deleteCache,
  entryIn,
  key,
  type Manifest,
  manifestKey,
  PART_BYTES,
  PREFIX,
} from "./layout.js";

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

function isManifest(url: string): boolean {
  return url.startsWith(key("manifest"));
}

/**
 * WebKit reads the whole body of every entry that is matched. In both formats a part is full if another
 * follows it, so only the last part of each file is matched.
 */
async function bytesIn(cache: Cache, urls: Set<string>): Promise<number> {
  let bytes = 0;
  for (const url of urls) {
    const next = url.replace(/\/(\d+)$/, (_, index) => `/${Number(index) + 1}`);
    const isFull = next !== url && urls.has(next) && !isManifest(url);
    bytes += isFull ? PART_BYTES : ((await entryIn(cache, url))?.size ?? 0);
  }
  return bytes;
}

/** The caches of one address, under several queries or in two formats, count as one model. */
export function list(): Promise<CachedModel[]> {
  return withCaches(async (names) => {
    const models = new Map<string, CachedModel>();
    for (const name of names) {
      const cache = await caches.open(name);
      const urls = (await cache.keys()).map(({ url }) => url);
      // If the cache was deleted just now, opening it has made an empty one.
      if (urls.length === 0) continue;
      const source = sourceOf(name);
      const model = models.get(source) ?? { source, bytes: 0, complete: false };
      model.bytes += await bytesIn(cache, new Set(urls));
      model.complete ||= urls.some(isManifest);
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

/** How much of these files a load would take from other revisions, and from downloads that broke off. */
export async function reusableBytes(folder: Folder, inventory: Inventory): Promise<number> {
  const name = await cacheName(folder);
  if (!(await caches.has(name))) return 0;
  const cache = await caches.open(name);
  const urls = new Set((await cache.keys()).map(({ url }) => url));
  const manifests: Manifest[] = [];
  for (const url of [...urls].filter(isManifest)) {
    const stored = await cache.match(url);
    if (stored) manifests.push((await stored.json()) as Manifest);
  }
  let bytes = 0;
  for (const [file, { size, version }] of inventory) {
    if (version === undefined) continue;
    if (manifests.some(({ files }) => files[file]?.version === version)) {
      bytes += size;
    } else if (version === (await (await entryIn(cache, key("partial", file)))?.text())) {
      // A resumed download fetches its last part again, so a part counts only if another follows it.
      for (let next = 1; urls.has(key("files", file, version, next)); next++) bytes += PART_BYTES;
    }
  }
  return bytes;
}
