// How models lie in the Cache API: one cache for each, and each file in parts.
//
//   /manifest/<revision>           the files of the last load that succeeded
//   /files/<file>/<version>/<n>    part n; a new version lies beside the old until its manifest is written
//   /partial/<file>                the version whose download can be resumed

import type { Folder } from "../place.js";

/** Another layout takes another version, so that no release misreads what another wrote. */
export const PREFIX = "brainfloat-v2 ";
export const PART_BYTES = 4 << 20;

export interface Entry {
  size: number;
  /** What its parts are stored under: the Hub's checksum, or else what tells it from the file's other versions. */
  version: string;
  /** What a server without commits has to say again for the file to count as unchanged. */
  stamp: string;
}

export interface Manifest {
  /** Where the server has commits. */
  commit: string | undefined;
  files: Record<string, Entry>;
  /** Files that the server has said it lacks. */
  absent: string[];
}

/** The whole model that a cache holds for a revision. */
export interface Kept {
  /** The first format has none that can be compared with a server's. */
  manifest: Manifest | undefined;
  /** Whether the model has `file`, if that is known. */
  has(file: string): boolean | undefined;
  /** A file, if all of it is still here. */
  read(file: string): Promise<Blob | undefined>;
  forget(): Promise<void>;
}

/** Only a name: the Cache API wants a URL, and nothing is ever fetched from this one. */
export function key(...path: (string | number)[]): string {
  return `https://brainfloat.invalid/${path.map(encodeURIComponent).join("/")}`;
}

/** A URL's query may choose the model and may be a secret, so the name has its hash. */
export async function cacheName({ url, name }: Folder): Promise<string> {
  const { search } = new URL(url);
  if (!search) return PREFIX + name;
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(search)));
  return `${PREFIX}${name}#${btoa(String.fromCharCode(...hash))}`;
}

export function manifestKey({ repository }: Folder): string {
  return key("manifest", repository?.revision ?? "main");
}

export async function entryIn(cache: Cache, key: string): Promise<Blob | undefined> {
  try {
    return await (await cache.match(key))?.blob();
  } catch {
    return undefined; // an entry that cannot be read is downloaded again
  }
}

/** The parts under `path`, up to the first that is missing. */
export async function partsIn(cache: Cache, ...path: string[]): Promise<Blob[]> {
  const parts: Blob[] = [];
  for (let part; (part = await entryIn(cache, key(...path, parts.length)));) parts.push(part);
  return parts;
}

export async function deleteCache(name: string): Promise<void> {
  // Entry by entry, since a deleted cache keeps its space for as long as anything has it open.
  const cache = await caches.open(name);
  await Promise.all((await cache.keys()).map((request) => cache.delete(request)));
  await caches.delete(name);
}
