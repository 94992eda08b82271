// Reads the cache's first format. It has no commits and no checksums, so it serves a load without a network as
// it is, and otherwise hands over the files that turn out to be current.
//
//   /manifest          the size of each file that a successful load read, and which were absent
//   /<file>/<n>        part n of a file
//   /<file>/version    the server's size and version of a file of several parts

import type { Folder } from "../place.js";
import { deleteCache, entryIn, type Kept, key, partsIn } from "./layout.js";

export const FIRST_PREFIX = "brainfloat-v1 ";

export interface FirstFormat extends Kept {
  bytes: number;
  stampOf(file: string): Promise<string | undefined>;
}

/** It holds only the main branch of a Hub id, and has a URL's query in its name. */
export function firstName({ url, hubId, repository }: Folder): string | undefined {
  if (!hubId) return FIRST_PREFIX + url;
  return repository?.revision === "main" ? FIRST_PREFIX + hubId : undefined;
}

/** `undefined` unless such a cache holds a whole model. */
export async function openFirstFormat(folder: Folder): Promise<FirstFormat | undefined> {
  const name = firstName(folder);
  const manifest = name && (await caches.match(key("manifest"), { cacheName: name }));
  if (!manifest) return undefined;
  const sizes = new Map(Object.entries(((await manifest.json()) as { files: Record<string, number> }).files));
  const cache = await caches.open(name);
  return {
    manifest: undefined,
    bytes: [...sizes.values()].reduce((a, b) => a + b, 0),
    has: (file) => sizes.has(file),
    async read(file) {
      const blob = new Blob(await partsIn(cache, file));
      return blob.size === sizes.get(file) ? blob : undefined;
    },
    stampOf: async (file) => (await entryIn(cache, key(file, "version")))?.text(),
    forget: () => deleteCache(name).catch(() => undefined),
  };
}
