// Where the worker finds a model's files.

import { type Bytes, fromBlob, fromDisk } from "../io/bytes.js";
import { FileError } from "../runtime/errors.js";
import type { Progress } from "./types.js";

/** Hears how a download goes. */
export interface Listener {
  report: (progress: Progress) => void;
  warn: (message: string) => void;
}

/** A shorter wait is not worth a warning. A load that was just cancelled frees its lock within this time. */
const QUIET_MS = 1000;

/** Waits for `wait`, and tells the listener why if that takes long enough to be noticed. */
export function warnIfSlow<T>(wait: Promise<T>, { warn }: Listener, message: string): Promise<T> {
  const timer = setTimeout(warn, QUIET_MS, message);
  return wait.finally(() => clearTimeout(timer));
}

/** How long a load waits for word of a newer version, when it has the model at hand. */
export const REVALIDATION_MS = 5000;

/** What `src/wasm/models/source.rs` calls. */
export interface Source {
  /** How messages name `file`. */
  describe(file: string): string;
  /**
   * `undefined` means that there is no such file. With `ifKnown`, it also stands for a file that cannot be
   * fetched and that the cache knows nothing of.
   */
  open(file: string, ifKnown?: boolean): Promise<Bytes | undefined>;
  contains(file: string): Promise<boolean>;
  /** What to say of a file that `open` did not find, where there is more to say. */
  whyMissing(file: string): string | undefined;
}

/** Whether `path`, joined to a folder, stays inside it on every platform. */
export function staysInside(path: string): boolean {
  const isPlain = !/[\\:\p{Cc}\p{Surrogate}]/u.test(path);
  return isPlain && path.split("/").every((part) => !["", ".", ".."].includes(part));
}

/** A file's URL. It keeps the folder's query, which may hold a signature. */
export function fileIn(folder: URL, file: string): URL {
  return new URL(file.split("/").map(encodeURIComponent).join("/") + folder.search, folder);
}

export function fromFiles(files: Map<string, Blob>): Source {
  return {
    describe: (file) => file,
    open(file) {
      const blob = files.get(file);
      return Promise.resolve(blob && fromBlob(file, blob));
    },
    contains: (file) => Promise.resolve(files.has(file)),
    whyMissing() {
      // A dropped folder comes as one file that cannot be read.
      const hint = files.size === 1 ? " (for a folder, give the files inside it)" : "";
      return `it is not among the files that were given${hint}`;
    },
  };
}

/** A folder on disk, in Node. */
export function fromFolder(folder: URL): Source {
  const open = (file: string) =>
    fromDisk(fileIn(folder, file)).catch((error: unknown) => {
      if (error instanceof FileError && error.code === "not-found") return undefined;
      throw error;
    });
  return {
    describe: (file) => decodeURIComponent(fileIn(folder, file).pathname),
    open,
    contains: async (file) => !!(await open(file)),
    whyMissing: () => undefined,
  };
}
