// A model on the Hub, kept in the cache that Python and the binary use. It follows `src/sources/hub.rs`.

import type { Bytes } from "../../io/bytes.js";
import type { Access } from "../../io/request.js";
import { system } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { messageOf } from "../../runtime/failure.js";
import { isSound, SMALL_BYTES } from "../checksum.js";
import { type Content, Hub, type Lookup } from "../hub.js";
import { folderAt, type Repository } from "../repository.js";
import { fileIn, type Listener, type Source, staysInside, warnIfSlow } from "../source.js";
import { Layout } from "./layout.js";
import { lock } from "./lock.js";
import { impliesAbsence, record, recorded } from "./records.js";
import { isOffline } from "./settings.js";
import { download } from "./transfer.js";

/**
 * The first answer fixes the commit, so that a push in the middle of a load cannot mix two versions. With a
 * `reason`, nothing can be downloaded, and what the cache holds of the commit, if any, is all there is.
 */
type Decision = { commit: string; reason?: undefined } | { commit: string | undefined; reason: string };

/** A file in the cache, one to download, or none. */
type Found = Bytes | { commit: string; content: Content } | undefined;

export class DiskSource implements Source {
  readonly #repository: Repository;
  readonly #listener: Listener;
  readonly #layout: Layout;
  readonly #access: Access;
  readonly #hub: Hub;
  #decision: Decision | undefined;
  #unlock: (() => void) | undefined;

  constructor(repository: Repository, access: Access, listener: Listener) {
    this.#repository = repository;
    this.#listener = listener;
    this.#layout = new Layout(repository.id);
    this.#access = { ...access, note: listener.warn };
    this.#hub = new Hub(repository, this.#access);
  }

  describe(file: string): string {
    return `${this.#repository.id}/${file}`;
  }

  whyMissing(): string {
    const reason = this.#decision?.reason;
    return reason
      ? `not in the cache, and ${reason}; download it once while online`
      : "no such file on the Hub";
  }

  async contains(file: string): Promise<boolean> {
    return (await this.#find(file, true)) !== undefined;
  }

  async open(file: string, ifKnown = false): Promise<Bytes | undefined> {
    const found = await this.#find(file, ifKnown);
    if (!found || "read" in found) return found;
    const obstacle = await this.#layout.obstacle();
    if (obstacle) {
      const cause = `it cannot be stored (${obstacle.message})`;
      const wayOut = "set HF_HOME to a folder that you can write, or pass `cache: false`";
      if (!ifKnown) throw new FileError("io", `${this.describe(file)}: ${cause}; ${wayOut}`);
      this.#listener.warn(`${this.describe(file)} is left out, since ${cause}`);
      return undefined;
    }
    const locking = lock(system().path.join(this.#layout.locks, `${found.content.etag}.npm`));
    const notice = `waiting for another process, which is downloading ${this.describe(file)}`;
    this.#unlock = await warnIfSlow(locking, this.#listener, notice);
    try {
      return await this.#fetch(found.commit, file, found.content);
    } finally {
      this.abort();
    }
  }

  /** The ref moves only now, so that a load that broke off leaves the last whole snapshot in use. */
  async keep(): Promise<void> {
    if (!this.#decision || this.#decision.reason !== undefined) return;
    const { id, revision } = this.#repository;
    await this.#layout.setCommit(revision, this.#decision.commit).catch((error: unknown) => {
      this.#listener.warn(`this commit of ${id} will not be found offline (${messageOf(error)})`);
    });
  }

  /** Frees the lock of a download, so that the next load does not wait for it. */
  abort(): void {
    this.#unlock?.();
    this.#unlock = undefined;
  }

  async #find(file: string, ifKnown: boolean): Promise<Found> {
    if (!staysInside(file)) {
      throw new FileError(
        "format",
        `${this.#repository.id}: ${JSON.stringify(file)} is outside the model's folder`,
      );
    }
    const decision = (this.#decision ??= await this.#decide(file));
    if (!decision?.commit) return undefined;
    if (decision.reason === undefined) return this.#findOnline(decision.commit, file);
    return this.#findCached(decision.commit, file, ifKnown, decision.reason);
  }

  /** Asks which commit the revision is at. A mirror that lacks `file` does not say. */
  async #decide(file: string): Promise<Decision | undefined> {
    const { id, revision } = this.#repository;
    const cached = await this.#layout.commitOf(revision);
    if (isOffline()) return { commit: cached, reason: "HF_HUB_OFFLINE is set" };
    const files = cached ? await this.#layout.names("snapshots", cached) : [];
    let reason: string;
    try {
      const lookup = await this.#lookUp(
        revision,
        file,
        files.some((name) => name.endsWith(".safetensors")),
      );
      if (!lookup.commit) return undefined;
      const obstacle = cached && cached !== lookup.commit && (await this.#layout.obstacle());
      if (!obstacle) return { commit: lookup.commit };
      reason = `the Hub's newer commit cannot be stored (${obstacle.message})`;
    } catch (error) {
      if (!cached || !(error instanceof FileError)) throw error;
      reason = `asking the Hub failed (${error.message})`;
    }
    this.#listener.warn(`using the cached ${id}, since ${reason}`);
    return { commit: cached, reason };
  }

  async #lookUp(revision: string, file: string, hasCopy: boolean): Promise<Lookup> {
    const lookup = await this.#hub.lookUp(revision, file, hasCopy);
    if (lookup.exists && !(lookup.commit && Number.isSafeInteger(lookup.content?.size))) {
      const cause = "the answer lacks a valid commit, etag or size; check HF_ENDPOINT and any proxy";
      throw new FileError("network", `${this.describe(file)}: ${cause}`);
    }
    return lookup;
  }

  async #findOnline(commit: string, file: string): Promise<Found> {
    const cached = await this.#layout.open("snapshots", commit, file);
    const known = await recorded(this.#layout, commit, file);
    if (cached && typeof known === "object" && (await isSound(cached, known))) return cached;
    if (!cached && known === "absent") return undefined;
    // A copy that nothing speaks against is used if the Hub cannot confirm it.
    const unchecked = typeof known === "object" ? undefined : cached;
    const lookup = await this.#lookUp(commit, file, !!unchecked).catch((error: unknown) => {
      if (!unchecked) throw error;
    });
    if (!lookup || (unchecked && !lookup.content)) return unchecked;
    await record(this.#layout, commit, file, lookup);
    const { content } = lookup;
    if (!content) return undefined;
    return cached && (await isSound(cached, content)) ? cached : { commit, content };
  }

  async #findCached(commit: string, file: string, ifKnown: boolean, reason: string): Promise<Found> {
    const cached = await this.#layout.open("snapshots", commit, file);
    const known = await recorded(this.#layout, commit, file);
    if (cached) {
      if (typeof known !== "object" || (await isSound(cached, known))) return cached;
      const cause = `the cached copy is damaged, and ${reason}; load it once while online`;
      throw new FileError("format", `${this.describe(file)}: ${cause}`);
    }
    const isAbsent = known
      ? typeof known === "string"
      : ifKnown || impliesAbsence(this.#layout, commit, file);
    if (isAbsent) return undefined;
    throw new FileError("network", `${this.describe(file)}: ${this.whyMissing()}`);
  }

  async #fetch(commit: string, file: string, content: Content): Promise<Bytes | undefined> {
    const layout = this.#layout;
    const cached = await layout.open("snapshots", commit, file);
    if (cached && !(await isSound(cached, content))) await this.#setAside(commit, file, cached);
    // Another commit may share the blob, or another process may have fetched it while we waited.
    const blob = await layout.open("blobs", content.etag);
    if (!blob || !(await isSound(blob, content))) {
      if (!blob && !cached) await layout.write(layout.path(".brainfloat/npm", content.etag), "");
      const url = fileIn(folderAt(this.#repository, commit), file);
      const report = (done: number) =>
        this.#listener.report({ phase: "download", file, done, total: content.size });
      await download({ url, content, access: this.#access, report }, layout.path("blobs", content.etag));
    }
    await layout.link(commit, file, content.etag);
    return layout.open("snapshots", commit, file);
  }

  /** Copies a small file that is about to be replaced, since it may be one that the user has edited. */
  async #setAside(commit: string, file: string, cached: Bytes): Promise<void> {
    let note = `the cached ${this.describe(file)} differs from the Hub's, and is replaced`;
    if (cached.size <= SMALL_BYTES) {
      const copy = this.#layout.path(".brainfloat/replaced", commit, file);
      await this.#layout.replace(copy, (draft) => system().disk.copyFile(cached.name, draft));
      note += `; the old one is now ${copy}`;
    }
    this.#listener.warn(note);
  }
}
