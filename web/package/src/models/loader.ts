// Picks the source for a place, and keeps what a successful load has downloaded.

import type { Access } from "../io/request.js";
import { node } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import { hubAccess } from "./access.js";
import { ModelCache } from "./browser/cache.js";
import { refuseIfOffline } from "./disk/settings.js";
import { DiskSource } from "./disk/source.js";
import { Download } from "./download.js";
import { type Folder, type Place, repositoryOnDisk } from "./place.js";
import { fromFiles, fromFolder, type Listener, type Source, warnIfSlow } from "./source.js";

/** What a load reads. A config alone shows too little to count as cached. */
type Wanted = "model" | "adapter" | "config";

/** Reads from a source, and gives a handle. */
type Read = (source: Source) => Promise<number>;

export class Loader {
  /** The user's token for the Hub, which serves the model and every later adapter. */
  token: string | undefined;
  readonly #listener: Listener;
  /** The cache of a load that is under way. */
  #filling: ModelCache | DiskSource | undefined;

  constructor(listener: Listener) {
    this.#listener = listener;
  }

  async load(place: Place, wanted: Wanted, useCache: boolean, read: Read): Promise<number> {
    if ("files" in place) return read(fromFiles(place.files));
    if (place.url.startsWith("file:")) return read(fromFolder(new URL(place.url)));
    const access = hubAccess(place.repository, this.token);
    const repository = useCache && repositoryOnDisk(place);
    if (repository)
      return this.#throughDisk(new DiskSource(repository, access, this.#listener), wanted, read);
    if (useCache && !node() && wanted === "model") return this.#throughBrowser(place, access, read);
    refuseIfOffline(place);
    // An adapter is small enough to hold in memory, where its checksum can be checked.
    return read(new Download(place, access, this.#listener, { holdsWhole: wanted === "adapter" }));
  }

  /** Tidies up after a load that is cancelled, before its worker ends. */
  async abort(): Promise<void> {
    await this.#filling?.abort();
  }

  async #throughDisk(source: DiskSource, wanted: Wanted, read: Read): Promise<number> {
    this.#filling = source;
    try {
      const handle = await read(source);
      if (wanted !== "config") await source.keep();
      return handle;
    } finally {
      this.#filling = undefined;
    }
  }

  async #throughBrowser(folder: Folder, access: Access, read: Read): Promise<number> {
    const cache = new ModelCache(folder, this.#listener.warn);
    const download = new Download(folder, access, this.#listener, { cache });
    const notice = `waiting for another tab or worker, which is loading ${folder.name}`;
    const unlock = await warnIfSlow(lock(`brainfloat download ${folder.name}`), this.#listener, notice);
    try {
      await cache.open();
      this.#filling = cache;
      const handle = await read(download);
      await download.keep();
      return handle;
    } catch (error) {
      await download.abandon(error instanceof FileError && error.code === "format");
      throw error;
    } finally {
      this.#filling = undefined;
      unlock();
    }
  }
}

/** Waits for other tabs and workers, so that one downloads and the rest find the model in the cache. */
function lock(name: string): Promise<() => void> {
  return new Promise((acquired) => {
    const without = () => acquired(() => undefined);
    if (!("locks" in navigator)) without();
    else navigator.locks.request(name, () => new Promise<void>(acquired)).catch(without);
  });
}
