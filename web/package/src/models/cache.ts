// Downloaded models in the Cache API: one cache for each model, each file in parts.
//
//   /manifest          which files were checked by a successful load, and which are absent
//   /<file>/<n>        part n of a file
//   /<file>/version    the server's version of a file of several parts, for resuming it

import { FileError } from "../errors.js";
import { messageOf } from "../failure.js";

/** Another layout takes another version, so that no release misreads what another wrote. */
const PREFIX = "brainfloat-v1 ";
export const PART_BYTES = 4 << 20;

export interface Manifest {
  /** The size of each file. */
  files: Record<string, number>;
  /** Files that the server did not have, and whether that answer is taken as final. */
  absent: Record<string, boolean>;
}

/** A model in this origin's cache. */
export interface CachedModel {
  /** Its Hub id, or its folder's URL. */
  source: string;
  /** The space that it takes. */
  bytes: number;
  /** Whether it has loaded successfully. If not, its next load resumes the download. */
  complete: boolean;
}

/** Only a name: the Cache API wants a URL, and nothing is ever fetched from this one. */
function key(...path: (string | number)[]): string {
  return `https://brainfloat.invalid/${path.map(encodeURIComponent).join("/")}`;
}

/** Runs `work` on this origin's caches. Insecure pages and Node have none. */
async function withCaches<T>(otherwise: T, work: (names: string[]) => Promise<T>): Promise<T> {
  if (!("caches" in globalThis)) return otherwise;
  try {
    return await work((await caches.keys()).filter((name) => name.startsWith(PREFIX)));
  } catch (cause) {
    throw new FileError("io", `the browser's cache failed: ${messageOf(cause)}`, { cause });
  }
}

export function list(): Promise<CachedModel[]> {
  const describe = async (name: string) => {
    const cache = await caches.open(name);
    let bytes = 0;
    for (const response of await cache.matchAll()) bytes += (await response.blob()).size;
    return { source: name.slice(PREFIX.length), bytes, complete: !!(await cache.match(key("manifest"))) };
  };
  return withCaches([], (names) => Promise.all(names.map(describe)));
}

export function clear(source?: string): Promise<void> {
  return withCaches(undefined, async (names) => {
    for (const name of names.filter((name) => source === undefined || name === PREFIX + source)) {
      // Entry by entry, since a deleted cache keeps its space for as long as anything has it open.
      const cache = await caches.open(name);
      await Promise.all((await cache.keys()).map((request) => cache.delete(request)));
      await caches.delete(name);
    }
  });
}

/** One model's cache during a load. It never fails: it warns once, and stops storing. */
export class ModelCache {
  manifest: Manifest | undefined;
  #cache: Cache | undefined;
  #failed = false;
  readonly #source: string;
  readonly #warn: (message: string) => void;

  constructor(source: string, warn: (message: string) => void) {
    this.#source = source;
    this.#warn = warn;
  }

  async open(): Promise<void> {
    if (!("caches" in globalThis)) {
      this.#fail("only browsers have a cache, on pages from HTTPS or localhost");
      return;
    }
    try {
      this.#cache = await caches.open(PREFIX + this.#source);
      this.manifest = (await (await this.#cache.match(key("manifest")))?.json()) as Manifest | undefined;
    } catch (error) {
      this.#fail(messageOf(error));
    }
  }

  /** A file that an earlier load checked, if all of it is still here. */
  async checked(file: string): Promise<Blob | undefined> {
    const size = this.manifest?.files[file];
    const blob = size === undefined ? undefined : new Blob(await this.#parts(file));
    return blob?.size === size ? blob : undefined;
  }

  /** What an interrupted download left. The last part is fetched again, so there is always one to ask for. */
  async partial(file: string): Promise<{ version?: string; parts: Blob[] }> {
    const version = await (await this.#get(key(file, "version")))?.text();
    return version ? { version, parts: (await this.#parts(file)).slice(0, -1) } : { parts: [] };
  }

  /** Forgets a file's parts. With a `version`, a later load can resume the parts that follow. */
  async restart(file: string, version?: string): Promise<void> {
    await this.#change(async (cache) => {
      await cache.delete(key(file, "version"));
      const stale = (await cache.keys()).filter(({ url }) => url.startsWith(`${key(file)}/`));
      await Promise.all(stale.map((request) => cache.delete(request)));
      if (version) await cache.put(key(file, "version"), new Response(version));
    });
  }

  /** Stores a part, and gives the stored copy, which takes no memory. */
  async store(file: string, index: number, part: Blob): Promise<Blob | undefined> {
    const stored = await this.#change((cache) => cache.put(key(file, index), new Response(part)));
    return stored ? this.#get(key(file, index)) : undefined;
  }

  /** Ends a load that succeeded, and so checked its files. */
  async commit(manifest: Manifest): Promise<void> {
    const json = JSON.stringify(manifest);
    if (json === JSON.stringify(this.manifest)) return;
    if (!(await this.#change((cache) => cache.put(key("manifest"), new Response(json))))) await this.#clear();
  }

  /** Ends a load that failed, keeping only what the next one can use. */
  async abandon(damaged: boolean): Promise<void> {
    const keys = (await this.#cache?.keys().catch(() => undefined)) ?? [];
    const useful = keys.some(({ url }) => url === key("manifest") || url.endsWith("/version"));
    if (damaged || this.#failed || !useful) await this.#clear();
  }

  /** Ends a load that was cancelled. What it stored stays for the next, unless that is all the room there is. */
  async abort(): Promise<void> {
    if (this.#failed) await this.#clear();
  }

  async #parts(file: string): Promise<Blob[]> {
    const parts: Blob[] = [];
    for (let part; (part = await this.#get(key(file, parts.length)));) parts.push(part);
    return parts;
  }

  async #get(key: string): Promise<Blob | undefined> {
    try {
      return await (await this.#cache?.match(key))?.blob();
    } catch {
      return undefined; // an entry that cannot be read is downloaded again
    }
  }

  async #change(change: (cache: Cache) => Promise<void>): Promise<boolean> {
    if (!this.#cache || this.#failed) return false;
    try {
      await change(this.#cache);
    } catch (error) {
      const full = error instanceof Error && error.name === "QuotaExceededError";
      this.#fail(full ? "the browser's storage is full" : messageOf(error));
    }
    return !this.#failed;
  }

  async #clear(): Promise<void> {
    if (this.#cache) await clear(this.#source).catch(() => undefined);
  }

  #fail(cause: string): void {
    this.#failed = true;
    this.#warn(`${this.#source} is not cached, and will be downloaded again next time: ${cause}`);
  }
}
