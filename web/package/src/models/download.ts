// A model's folder on a server, behind the browser's cache if there is one.

import { type Bytes, fromBlob } from "../io/bytes.js";
import { claimsToBePage, HtmlPage } from "../io/html.js";
import { type Access, confirmsAbsence, request } from "../io/request.js";
import { Refusal } from "../io/retry.js";
import { shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import type { ModelCache } from "./browser/cache.js";
import type { Entry, Manifest } from "./browser/layout.js";
import { isUnchanged } from "./browser/revalidate.js";
import { isHash } from "./checksum.js";
import { Hub } from "./hub.js";
import type { Folder } from "./place.js";
import { folderAt } from "./repository.js";
import { fileIn, type Listener, type Source } from "./source.js";
import { Transfer } from "./transfer.js";

interface Storage {
  cache?: ModelCache;
  /** Whether a large file that is not cached is held in memory, and not read by ranges. */
  holdsWhole?: boolean;
}

/** The first answer fixes the version, so that a push in the middle of a load cannot mix two. */
interface Decision {
  /** Where the server has commits. */
  commit?: string;
  /** Whether this load is of the version in the cache. */
  usesCache: boolean;
  /** Why the server is not asked again. */
  failure?: FileError;
}

export class Download implements Source {
  readonly #folder: Folder;
  readonly #listener: Listener;
  readonly #storage: Storage;
  readonly #access: Access;
  readonly #hub: Hub | undefined;
  #decision: Decision | undefined;
  /** What this load has downloaded, or found in another version. */
  readonly #files = new Map<string, Entry>();
  /** Each file that the server has said it lacks, and its words. */
  readonly #absent = new Map<string, string>();

  constructor(folder: Folder, access: Access, listener: Listener, storage: Storage) {
    this.#folder = folder;
    this.#listener = listener;
    this.#storage = storage;
    this.#access = { ...access, note: listener.warn };
    this.#hub = folder.repository && new Hub(folder.repository, this.#access);
  }

  describe(file: string): string {
    return shown(fileIn(new URL(this.#folder.url), file));
  }

  whyMissing(file: string): string | undefined {
    return this.#absent.get(file);
  }

  async contains(file: string): Promise<boolean> {
    if (this.#decision?.failure) return false;
    const response = await request(this.#urlOf(file), { ...this.#access, method: "HEAD" });
    return response.ok && !claimsToBePage(response);
  }

  async open(file: string, ifKnown = false): Promise<Bytes | undefined> {
    const { usesCache, failure } = (this.#decision ??= await this.#decide(file));
    const kept = this.#storage.cache?.kept;
    if (usesCache && kept) {
      const cached = await kept.read(file);
      if (cached) return fromBlob(this.describe(file), cached);
      const known = kept.has(file);
      if (known === false || (failure && ifKnown && known === undefined)) return undefined;
      if (failure) {
        const cause = `not in the cache, and asking the server failed (${failure.message})`;
        throw new FileError("network", `${this.describe(file)}: ${cause}; load it once while online`);
      }
    }
    try {
      return await this.#fetch(file);
    } catch (error) {
      const isAbsent = error instanceof HtmlPage || (error instanceof Refusal && confirmsAbsence(error));
      // The Hub has said that the file exists.
      if (!isAbsent || this.#decision.commit) throw error;
      this.#absent.set(file, error.message.slice(`${this.describe(file)}: `.length));
      return undefined;
    }
  }

  /** Ends a load that succeeded. Only now do its files replace those of the version before. */
  async keep(): Promise<void> {
    const { cache } = this.#storage;
    if (!cache || !this.#decision || this.#decision.failure) return;
    const before = this.#decision.usesCache ? cache.kept?.manifest : undefined;
    const manifest: Manifest = {
      commit: this.#decision.commit,
      files: { ...before?.files, ...Object.fromEntries(this.#files) },
      absent: [...new Set([...(before?.absent ?? []), ...this.#absent.keys()])],
    };
    await cache.commit(manifest);
  }

  /** Ends a load that failed. A new version that is damaged leaves the cached one alone. */
  async abandon(isDamaged: boolean): Promise<void> {
    if (isDamaged && this.#decision?.usesCache) await this.#storage.cache?.kept?.forget();
    await this.#storage.cache?.abandon(isDamaged);
  }

  async #decide(file: string): Promise<Decision> {
    const kept = this.#storage.cache?.kept;
    try {
      const commit = await this.#hub?.commit(file, !!kept);
      if (!kept) return { commit, usesCache: false };
      if (commit) return { commit, usesCache: commit === kept.manifest?.commit };
      return { usesCache: await isUnchanged(new URL(this.#folder.url), this.#access, file, kept.manifest) };
    } catch (failure) {
      if (!kept || !(failure instanceof FileError)) throw failure;
      return { usesCache: true, failure };
    }
  }

  async #fetch(file: string): Promise<Bytes | undefined> {
    const commit = this.#decision?.commit;
    let hash: string | undefined;
    if (commit && this.#hub) {
      const { exists, content } = await this.#hub.lookUp(commit, file);
      if (!exists) {
        this.#absent.set(file, "no such file on the Hub");
        return undefined;
      }
      const etag = (content ?? (await this.#hub.listed(commit, file))?.content)?.etag;
      if (etag && isHash(etag)) hash = etag;
    }
    const { report } = this.#listener;
    const transfer = new Transfer({
      ...this.#storage,
      file,
      url: this.#urlOf(file),
      hash,
      access: this.#access,
      report,
    });
    const { bytes, entry } = await transfer.run();
    this.#files.set(file, entry);
    return bytes;
  }

  #urlOf(file: string): URL {
    const { url, repository } = this.#folder;
    const commit = this.#decision?.commit;
    return fileIn(repository && commit ? folderAt(repository, commit) : new URL(url), file);
  }
}
