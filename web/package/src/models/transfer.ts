// Fetches one file into the browser's cache, or past it: resumed after a break, and checked.

import { byRanges, type Bytes, cutOff, fromBlob } from "../io/bytes.js";
import { HtmlPage, isPage, SNIFFED_BYTES } from "../io/html.js";
import { type Access, chunksOf, discard, paced, refusal, request, sizeOf, versionOf } from "../io/request.js";
import { persist } from "../io/retry.js";
import { shown } from "../runtime/environment.js";
import type { ModelCache } from "./browser/cache.js";
import { type Entry, PART_BYTES } from "./browser/layout.js";
import { Checksum } from "./checksum.js";
import type { Progress } from "./types.js";

/** A file's size and version as the server gives them, in the answer to a request for all from `offset` on. */
export function stampOf(response: Response, offset: number): string {
  return `${sizeOf(response, offset) ?? ""} ${versionOf(response) ?? ""}`;
}

interface Order {
  file: string;
  url: URL;
  /** The Hub's checksum. */
  hash: string | undefined;
  access: Access;
  cache?: ModelCache;
  holdsWhole?: boolean;
  report: (progress: Progress) => void;
}

interface Fetched {
  bytes: Bytes;
  entry: Entry;
}

export class Transfer {
  readonly #order: Order;
  /** The whole parts so far, if the download can go on from them, and the version that they are of. */
  #parts: Blob[] = [];
  #version: string | undefined;

  constructor(order: Order) {
    this.#order = order;
  }

  async run(): Promise<Fetched> {
    const { file, hash, access, cache } = this.#order;
    const known = hash && (await this.#reuse(hash, ""));
    if (known) return known;
    const partial = await cache?.partial(file);
    if (partial && (!hash || partial.version === hash)) {
      this.#parts = partial.parts;
      this.#version = partial.version;
    }
    return persist(() => this.#attempt(), { ...access, progress: () => this.#parts.length });
  }

  async #reuse(version: string, stamp: string): Promise<Fetched | undefined> {
    const blob = await this.#order.cache?.find(this.#order.file, version);
    return blob && this.#fetched(blob, version, stamp);
  }

  async #attempt(): Promise<Fetched> {
    const { file, url, hash, access } = this.#order;
    const from = this.#parts.length * PART_BYTES;
    // A range turns compression off, which text gains from and weights do not.
    const response = await request(url, {
      ...access,
      range: file.endsWith(".safetensors") ? `${from}-` : undefined,
    });
    if (!response.ok && !(from > 0 && response.status === 416)) throw refusal(url, response, access);
    const isRange = response.status === 206;
    const stamp = stampOf(response, isRange ? from : 0);
    const version = hash ?? (versionOf(response) === null ? undefined : stamp);
    if (from > 0 && (!isRange || version !== this.#version)) {
      discard(response);
      this.#parts = [];
      return this.#attempt();
    }
    const known = !hash && version && (await this.#reuse(version, stamp));
    if (known) {
      discard(response);
      return known;
    }
    this.#version = version;
    try {
      return await this.#receive(response, stamp);
    } finally {
      discard(response);
    }
  }

  async #receive(response: Response, stamp: string): Promise<Fetched> {
    const { file, url, hash, access, cache, holdsWhole, report } = this.#order;
    const parts = [...this.#parts];
    const wasResumed = parts.length > 0;
    let done = parts.length * PART_BYTES;
    const size = sizeOf(response, done);
    const rangedSize = response.status === 206 ? size : undefined;
    const canResume = !!this.#version && rangedSize !== undefined && rangedSize > PART_BYTES;
    // A file that its server does not name must not be taken for any other.
    const version = this.#version ?? `unnamed ${Math.random()}`;
    const checksum = new Checksum(hash);
    await checksum.updateFrom(fromBlob(shown(url), new Blob(parts)));

    const onChunk = (chunk: Uint8Array) => {
      checksum.update(chunk);
      done += chunk.length;
      report({ phase: "download", file, done, total: size && size >= done ? size : undefined });
    };
    for await (const part of inParts(paced(url, response), onChunk)) {
      if (parts.length === 0) {
        const start = new Uint8Array(await part.slice(0, SNIFFED_BYTES).arrayBuffer());
        if (isPage(start)) throw new HtmlPage(url);
        await cache?.begin(file, version, canResume);
      }
      const stored = await cache?.store(file, version, parts.length, part);
      // With nowhere to keep the rest, fetch each slice when it is needed.
      if (!stored && !holdsWhole && rangedSize && part.size === PART_BYTES && done < rangedSize) {
        const bytes = byRanges(url, rangedSize, versionOf(response), access);
        return { bytes, entry: { size: rangedSize, version, stamp } };
      }
      parts.push(stored ?? part);
      if (canResume && part.size === PART_BYTES && done < rangedSize) this.#parts = [...parts];
    }
    if (rangedSize && done < rangedSize) throw cutOff(url, done, rangedSize);
    if (!checksum.matches()) {
      this.#parts = [];
      throw checksum.mismatch(shown(url), wasResumed);
    }
    return this.#fetched(new Blob(parts), version, stamp);
  }

  #fetched(blob: Blob, version: string, stamp: string): Fetched {
    return { bytes: fromBlob(shown(this.#order.url), blob), entry: { size: blob.size, version, stamp } };
  }
}

/** Cuts a stream into blobs of `PART_BYTES`, of which the last may be shorter. */
async function* inParts(stream: ReadableStream<Uint8Array>, onChunk: (chunk: Uint8Array) => void) {
  const part = new Uint8Array(PART_BYTES);
  let filled = 0;
  for await (let chunk of chunksOf(stream)) {
    while (chunk.length > 0) {
      const piece = chunk.subarray(0, PART_BYTES - filled);
      part.set(piece, filled);
      filled += piece.length;
      chunk = chunk.subarray(piece.length);
      onChunk(piece);
      if (filled < PART_BYTES) continue;
      yield new Blob([part]);
      filled = 0;
    }
  }
  if (filled > 0) yield new Blob([part.subarray(0, filled)]);
}
