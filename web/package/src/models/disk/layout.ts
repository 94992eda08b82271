// One model's part of the Hugging Face cache. `src/sources/hub/cache.rs` describes the layout, to which this adds:
//
//   .brainfloat/npm/ETAG    empty: this package downloaded that blob

import { writeAtomically } from "../../io/atomic.js";
import { type Bytes, fromDisk, onDisk } from "../../io/bytes.js";
import { system } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { keyOf } from "../hub.js";
import { cacheRoot } from "./settings.js";

export const FOLDER_PREFIX = "models--";
/** Ends the name of a blob that is not whole. Python does not heed our locks, so it must not share the name. */
export const DRAFT_SUFFIX = ".npm.incomplete";

export class Layout {
  readonly folder: string;
  readonly locks: string;

  constructor(id: string) {
    const { path } = system();
    const name = FOLDER_PREFIX + id.replaceAll("/", "--");
    this.folder = path.join(cacheRoot(), name);
    this.locks = path.join(cacheRoot(), ".locks", name);
  }

  path(...parts: string[]): string {
    return system().path.join(this.folder, ...parts);
  }

  exists(...parts: string[]): boolean {
    return system().fs.existsSync(this.path(...parts));
  }

  /** A small file's text, if it can be read. */
  text(...parts: string[]): Promise<string | undefined> {
    return system()
      .disk.readFile(this.path(...parts), "utf8")
      .catch(() => undefined);
  }

  /** A folder's entries, or none if it cannot be read. */
  names(...parts: string[]): Promise<string[]> {
    return system()
      .disk.readdir(this.path(...parts))
      .catch(() => []);
  }

  async open(...parts: string[]): Promise<Bytes | undefined> {
    return this.exists(...parts) ? fromDisk(system().url.pathToFileURL(this.path(...parts))) : undefined;
  }

  /** The commit that the cache holds for a branch, a tag or a commit's id. */
  async commitOf(revision: string): Promise<string | undefined> {
    const commit = keyOf(((await this.text("refs", revision)) ?? revision).trim());
    return commit && this.exists("snapshots", commit) ? commit : undefined;
  }

  /** As in Python, a commit's own id gets no ref. */
  async setCommit(revision: string, commit: string): Promise<void> {
    if ((await this.commitOf(revision)) !== commit) await this.write(this.path("refs", revision), commit);
  }

  /** Makes the folders that a download writes in. Gives what stands in the way, if anything does. */
  async obstacle(): Promise<FileError | undefined> {
    const { disk, fs } = system();
    try {
      for (const folder of [this.locks, this.path("blobs"), this.path("snapshots")]) {
        await onDisk(folder, async () => {
          await disk.mkdir(folder, { recursive: true });
          await disk.access(folder, fs.constants.W_OK);
        });
      }
      return undefined;
    } catch (error) {
      if (error instanceof FileError) return error;
      throw error;
    }
  }

  /** Makes a blob visible as `file` of `commit`, in place of whatever was there. */
  link(commit: string, file: string, etag: string): Promise<void> {
    const { disk, os } = system();
    // Relative, so that the cache can be moved. Windows keeps symbolic links for administrators.
    const target = `${"../".repeat(1 + file.split("/").length)}blobs/${etag}`;
    return this.replace(this.path("snapshots", commit, file), (draft) =>
      os.platform() === "win32" ? disk.link(this.path("blobs", etag), draft) : disk.symlink(target, draft),
    );
  }

  write(path: string, text: string): Promise<void> {
    return this.replace(path, (draft) => system().disk.writeFile(draft, text, { flush: true }));
  }

  /** Puts what `make` creates in place of `target`, and leaves no draft behind. */
  replace(target: string, make: (draft: string) => Promise<void>): Promise<void> {
    // Python takes every file under `refs` for a ref, so the draft lies elsewhere.
    const draft = this.path(`.${crypto.randomUUID()}.incomplete`);
    return onDisk(target, async () => {
      try {
        await writeAtomically(target, draft, make);
      } finally {
        await system().disk.rm(draft, { force: true });
      }
    });
  }
}
