// A model's folder on a server, behind the cache.

import { byRanges, type Bytes, discard, fromBlob, paced, refusal, request } from "../bytes.js";
import { sizeOf, versionOf } from "../bytes.js";
import { overNetwork } from "../environment.js";
import { FileError } from "../errors.js";
import { type Manifest, type ModelCache, PART_BYTES } from "./cache.js";
import { fileIn, type Source } from "./source.js";
import type { Progress } from "./types.js";

/** A model loads without these, but whoever forgot to upload one will add it and reload. */
const ALWAYS_ASKED_FOR = ["tokenizer.json", "tokenizer_config.json"];

/**
 * Dev servers and single-page hosts answer for any missing file with their page. The content type does not
 * tell, since some give HTML's to all that they do not know; and a chat template may start with `<s>`.
 */
const PAGE = /^\s*<(!doctype|!--|\?xml|(html|head|meta|title|link|script|style|body|div)[\s/>])/i;

export class Download implements Source {
  /** What this load has found so far. */
  readonly manifest: Manifest = { files: {}, absent: {} };
  readonly #whyMissing = new Map<string, string>();
  readonly #folder: URL;
  readonly #cache: ModelCache;
  readonly #report: (progress: Progress) => void;

  constructor(folder: URL, cache: ModelCache, report: (progress: Progress) => void) {
    this.#folder = folder;
    this.#cache = cache;
    this.#report = report;
  }

  describe(file: string): string {
    return fileIn(this.#folder, file).href;
  }

  whyMissing(file: string): string | undefined {
    return this.#whyMissing.get(file);
  }

  async contains(file: string): Promise<boolean> {
    const url = fileIn(this.#folder, file);
    const { ok, headers } = await overNetwork(url, fetch(url, { method: "HEAD" }));
    return ok && !headers.get("content-type")?.startsWith("text/html");
  }

  async open(file: string): Promise<Bytes | undefined> {
    const { files, absent } = this.manifest;
    const final = this.#cache.manifest?.absent[file];
    try {
      const cached = await this.#cache.checked(file);
      const bytes = cached
        ? fromBlob(this.describe(file), cached)
        : final
          ? undefined
          : await this.#fetch(file);
      if (bytes) files[file] = bytes.size;
      else absent[file] = true;
      return bytes;
    } catch (error) {
      if (!(error instanceof FileError)) throw error;
      // Without a network, what was absent last time is absent now.
      if (error.code !== "not-found" && final === undefined) throw error;
      this.#whyMissing.set(file, error.message.slice(`${this.describe(file)}: `.length));
      absent[file] = error.message.endsWith("(HTTP 404)") && !ALWAYS_ASKED_FOR.includes(file);
      return undefined;
    }
  }

  /** Downloads a file, going on after an interruption for as long as each attempt gets further. */
  async #fetch(file: string): Promise<Bytes> {
    const state = await this.#cache.partial(file);
    for (let furthest = state.parts.length; ; furthest = state.parts.length) {
      try {
        return await this.#attempt(file, state);
      } catch (error) {
        const interrupted = error instanceof FileError && error.code === "network";
        if (!interrupted || !state.version || state.parts.length <= furthest) throw error;
      }
    }
  }

  async #attempt(file: string, state: { version?: string; parts: Blob[] }): Promise<Bytes> {
    const url = fileIn(this.#folder, file);
    let done = state.parts.length * PART_BYTES;
    // A range turns compression off, which text gains from and weights do not.
    const response = await request(url, file.endsWith(".safetensors") ? `${done}-` : undefined);
    const ranged = response.status === 206;
    if (!response.ok && !(done > 0 && response.status === 416)) throw refusal(url, response);
    const [size, tag] = [sizeOf(response, ranged ? done : 0), versionOf(response)];
    const version = ranged && tag && size && size > PART_BYTES ? `${size} ${tag}` : undefined;
    if (done > 0 && version !== state.version) {
      discard(response);
      state.parts = [];
      return this.#attempt(file, state);
    }
    state.version = version;

    const report = (count: number) => {
      done += count;
      this.#report({ phase: "download", file, done, total: size && size >= done ? size : undefined });
    };
    for await (const part of inParts(paced(url, response), report)) {
      if (state.parts.length === 0) {
        if (PAGE.test(await part.slice(0, 256).text())) {
          throw new FileError(
            "not-found",
            `${url.href}: the server sent an HTML page, not the file; check the address`,
          );
        }
        await this.#cache.restart(file, version);
      }
      const stored = await this.#cache.store(file, state.parts.length, part);
      // With nowhere to keep the rest, fetch each slice when it is needed.
      if (!stored && ranged && size && done < size) return byRanges(url, size, tag);
      state.parts.push(stored ?? part);
    }
    if (ranged && size && done < size) {
      state.parts = state.parts.filter((part) => part.size === PART_BYTES);
      throw new FileError("network", `${url.href}: the download was cut off after ${done} of ${size} bytes`);
    }
    return fromBlob(url.href, new Blob(state.parts));
  }
}

/** Cuts a stream into blobs of `PART_BYTES`, of which the last may be shorter. */
async function* inParts(stream: ReadableStream<Uint8Array>, onBytes: (count: number) => void) {
  const [reader, part] = [stream.getReader(), new Uint8Array(PART_BYTES)];
  let filled = 0;
  try {
    for (let chunk; (chunk = (await reader.read()).value);) {
      while (chunk.length > 0) {
        const piece = chunk.subarray(0, PART_BYTES - filled);
        part.set(piece, filled);
        [filled, chunk] = [filled + piece.length, chunk.subarray(piece.length)];
        onBytes(piece.length);
        if (filled < PART_BYTES) continue;
        yield new Blob([part]);
        filled = 0;
      }
    }
    if (filled > 0) yield new Blob([part.subarray(0, filled)]);
  } finally {
    reader.cancel().catch(() => undefined);
  }
}
