// The checksums that the Hub's etags hold. WebCrypto is of no use for them, since it cannot hash in pieces.

/*! The bundle holds @noble/hashes: MIT License, Copyright (c) 2022 Paul Miller (https://paulmillr.com) */
import { sha1 } from "@noble/hashes/legacy.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import type { Bytes } from "../io/bytes.js";
import { node } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";

/** Files up to this size are hashed at every load. Hashing the weights too would take longer than loading them. */
export const SMALL_BYTES = 16 << 20;
const SLICE_BYTES = 4 << 20;

interface Hasher {
  update(bytes: Uint8Array): unknown;
  digest(): Uint8Array;
}

/** A large file's etag is its SHA-256, and a small one's its Git object id. A mirror's may be neither. */
export function isHash(etag: string): boolean {
  return /^([\da-f]{40}|[\da-f]{64})$/i.test(etag);
}

function hasher(name: "sha1" | "sha256"): Hasher {
  return node()?.crypto.createHash(name) ?? { sha1, sha256 }[name].create();
}

export class Checksum {
  readonly #etag: string;
  readonly #sha256: Hasher | undefined;
  /** A Git object's header holds its size, which a browser knows only at the end. Git holds only small files. */
  readonly #gitChunks: Uint8Array[] | undefined;

  constructor(etag = "") {
    this.#etag = etag.toLowerCase();
    if (!isHash(etag)) return;
    if (etag.length === 64) this.#sha256 = hasher("sha256");
    else this.#gitChunks = [];
  }

  update(chunk: Uint8Array): void {
    this.#sha256?.update(chunk);
    this.#gitChunks?.push(chunk);
  }

  async updateFrom(file: Bytes): Promise<void> {
    if (!isHash(this.#etag)) return;
    for (let at = 0; at < file.size; at += SLICE_BYTES) {
      this.update(await file.read(at, Math.min(SLICE_BYTES, file.size - at)));
    }
  }

  /** Ends the hash. An etag that is no hash matches anything. */
  matches(): boolean {
    if (this.#sha256) return bytesToHex(this.#sha256.digest()) === this.#etag;
    if (!this.#gitChunks) return true;
    const git = hasher("sha1");
    const size = this.#gitChunks.reduce((sum, chunk) => sum + chunk.length, 0);
    git.update(new TextEncoder().encode(`blob ${size}\0`));
    for (const chunk of this.#gitChunks) git.update(chunk);
    return bytesToHex(git.digest()) === this.#etag;
  }

  /** After a resumed download the fault may lie in what an earlier attempt left, so a new one is worth it. */
  mismatch(name: string, wasResumed: boolean): FileError {
    const cause = `the download does not match its ${this.#sha256 ? "SHA-256" : "Git SHA-1"} checksum; try again`;
    return new FileError(wasResumed ? "network" : "format", `${name}: ${cause}`);
  }
}

export async function hasHash(file: Bytes, etag: string): Promise<boolean> {
  const checksum = new Checksum(etag);
  await checksum.updateFrom(file);
  return checksum.matches();
}

/** Whether a cached file has its size and, if it is small, its checksum. */
export async function isSound(file: Bytes, { etag, size }: { etag: string; size: number }): Promise<boolean> {
  return file.size === size && (size > SMALL_BYTES || (await hasHash(file, etag)));
}
