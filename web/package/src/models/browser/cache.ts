// One model's cache during a load. It never fails: it warns once, and stops storing.

import { fromBlob } from "../../io/bytes.js";
import { messageOf } from "../../runtime/failure.js";
import { hasHash, isHash, isSound } from "../checksum.js";
import type { Folder } from "../place.js";
import { type FirstFormat, firstName, openFirstFormat } from "./first-format.js";
import {
  cacheName,
  deleteCache,
  type Entry,
  entryIn,
  type Kept,
  key,
  type Manifest,
  manifestKey,
  PART_BYTES,
  partsIn,
} from "./layout.js";

export class ModelCache {
  /** The model as it last loaded at this revision. */
  kept: Kept | undefined;
  readonly #folder: Folder;
  readonly #warn: (message: string) => void;
  #name = "";
  #cache: Cache | undefined;
  /** Of every revision, by their keys. */
  readonly #manifests = new Map<string, Manifest>();
  #firstFormat: FirstFormat | undefined;
  #failed = false;

  constructor(folder: Folder, warn: (message: string) => void) {
    this.#folder = folder;
    this.#warn = warn;
  }

  async open(): Promise<void> {
    if (!("caches" in globalThis)) {
      this.#fail("browsers have a cache only on pages from HTTPS or localhost");
      return;
    }
    try {
      this.kept = this.#firstFormat = await openFirstFormat(this.#folder);
      this.#name = await cacheName(this.#folder);
      const cache = (this.#cache = await caches.open(this.#name));
      for (const { url } of await cache.keys()) {
        const stored = url.startsWith(key("manifest", "")) && (await cache.match(url));
        if (stored) this.#manifests.set(url, (await stored.json()) as Manifest);
      }
      const manifest = this.#manifests.get(manifestKey(this.#folder));
      if (manifest) this.kept = this.#keptAs(manifest);
    } catch (error) {
      this.#fail(messageOf(error));
    }
  }

  /** This version of a file, if an earlier load of any revision or format has it. */
  async find(file: string, version: string): Promise<Blob | undefined> {
    for (const { files } of this.#manifests.values()) {
      if (files[file]?.version === version) return this.#read(file, files[file]);
    }
    const old = await this.#firstFormat?.read(file);
    if (!old) return undefined;
    const isCurrent = isHash(version)
      ? await hasHash(fromBlob(file, old), version)
      : (await this.#firstFormat?.stampOf(file)) === version;
    return isCurrent ? this.#copy(file, version, old) : undefined;
  }

  /** What an interrupted download left. The last part is fetched again, so there is always one to ask for. */
  async partial(file: string): Promise<{ version: string; parts: Blob[] } | undefined> {
    const version = this.#cache && (await (await entryIn(this.#cache, key("partial", file)))?.text());
    if (!this.#cache || !version) return undefined;
    const parts = (await partsIn(this.#cache, "files", file, version)).slice(0, -1);
    return parts.every((part) => part.size === PART_BYTES) ? { version, parts } : undefined;
  }

  /** Starts a version of a file afresh. If it `canResume`, a later load goes on from the parts that follow. */
  async begin(file: string, version: string, canResume: boolean): Promise<void> {
    await this.#change(async (cache) => {
      await cache.delete(key("partial", file));
      const stale = (await cache.keys()).filter(({ url }) => url.startsWith(key("files", file, version, "")));
      await Promise.all(stale.map((request) => cache.delete(request)));
      if (canResume) await cache.put(key("partial", file), new Response(version));
    });
  }

  /** Stores a part, and gives the stored copy, which takes no memory. */
  async store(file: string, version: string, index: number, part: Blob): Promise<Blob | undefined> {
    const name = key("files", file, version, index);
    const stored = await this.#change((cache) => cache.put(name, new Response(part)));
    return stored && this.#cache ? entryIn(this.#cache, name) : undefined;
  }

  /** Ends a load that succeeded. One write makes its files the model, and the version before it is dropped. */
  async commit(manifest: Manifest): Promise<void> {
    const name = manifestKey(this.#folder);
    const json = JSON.stringify(manifest);
    if (json === JSON.stringify(this.#manifests.get(name))) return;
    const written = await this.#change((cache) => cache.put(name, new Response(json)));
    if (written) this.#manifests.set(name, manifest);
    await this.#sweep(false);
    const old = firstName(this.#folder);
    if (written && old) await deleteCache(old).catch(() => undefined);
  }

  /** Ends a load that failed, keeping only what the next one can use. */
  async abandon(isDamaged: boolean): Promise<void> {
    await this.#sweep(!isDamaged && !this.#failed);
  }

  /** Ends a load that was cancelled. What it stored stays for the next, unless that is all the room there is. */
  async abort(): Promise<void> {
    if (this.#failed) await this.#sweep(false);
  }

  #keptAs(manifest: Manifest): Kept {
    const entries = new Map(Object.entries(manifest.files));
    return {
      manifest,
      has: (file) => (entries.has(file) ? true : manifest.absent.includes(file) ? false : undefined),
      read: (file) => this.#read(file, entries.get(file)),
      forget: async () => {
        this.#manifests.delete(manifestKey(this.#folder));
        await this.#cache?.delete(manifestKey(this.#folder)).catch(() => undefined);
      },
    };
  }

  async #read(file: string, entry: Entry | undefined): Promise<Blob | undefined> {
    if (!this.#cache || !entry) return undefined;
    const blob = new Blob(await partsIn(this.#cache, "files", file, entry.version));
    const sound = await isSound(fromBlob(file, blob), { etag: entry.version, size: entry.size }).catch(
      () => false,
    );
    return sound ? blob : undefined;
  }

  /** Where there is no room for the copy, the load goes on from the original. */
  async #copy(file: string, version: string, blob: Blob): Promise<Blob> {
    await this.begin(file, version, false);
    for (let index = 0; index * PART_BYTES < blob.size && !this.#failed; index++) {
      await this.store(file, version, index, blob.slice(index * PART_BYTES, (index + 1) * PART_BYTES));
    }
    return blob;
  }

  /** Deletes all that no manifest names, and the cache itself if that leaves nothing. */
  async #sweep(keepsPartial: boolean): Promise<void> {
    const cache = this.#cache;
    if (!cache) return;
    try {
      const urls = (await cache.keys()).map(({ url }) => url);
      const wanted = new Set(this.#manifests.keys());
      for (const { files } of this.#manifests.values()) {
        for (const [file, { version }] of Object.entries(files)) wanted.add(key("files", file, version, ""));
      }
      for (const url of urls.filter((url) => keepsPartial && url.startsWith(key("partial", "")))) {
        const file = decodeURIComponent(url.slice(key("partial", "").length));
        wanted.add(url).add(key("files", file, (await (await entryIn(cache, url))?.text()) ?? "", ""));
      }
      const unwanted = urls.filter((url) => !wanted.has(url) && !wanted.has(url.replace(/\d+$/, "")));
      await Promise.all(unwanted.map((url) => cache.delete(url)));
      if (wanted.size === 0) await caches.delete(this.#name);
    } catch {
      // What is left only takes space, and the next load sweeps again.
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

  #fail(cause: string): void {
    this.#failed = true;
    const outcome = this.kept
      ? "keeps its earlier copy in the cache"
      : "is not cached, and will be downloaded again next time";
    this.#warn(`${this.#folder.name} ${outcome}: ${cause}`);
  }
}
