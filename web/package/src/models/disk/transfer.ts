// Fetches one blob to the disk: resumed after a break, checked, and only then given its name.

import type { FileHandle } from "node:fs/promises";
import { writeAtomically } from "../../io/atomic.js";
import { cutOff, fromDisk, onDisk } from "../../io/bytes.js";
import { type Access, chunksOf, discard, paced, refusal, request } from "../../io/request.js";
import { persist } from "../../io/retry.js";
import { shown, system } from "../../runtime/environment.js";
import { FileError } from "../../runtime/errors.js";
import { Checksum } from "../checksum.js";
import type { Content } from "../hub.js";
import { DRAFT_SUFFIX } from "./layout.js";

interface Order {
  url: URL;
  content: Content;
  access: Access;
  report: (done: number) => void;
}

/** The caller holds the blob's lock. */
export function download(order: Order, blob: string): Promise<void> {
  const draft = blob + DRAFT_SUFFIX;
  return onDisk(draft, () => writeAtomically(blob, draft, () => fill(order, draft)));
}

async function fill(order: Order, path: string): Promise<void> {
  const { disk, fs } = system();
  const file = await disk.open(path, fs.constants.O_RDWR | fs.constants.O_CREAT);
  try {
    const part = new Part(order, file);
    await part.resume(path);
    await persist(() => part.complete(), { ...order.access, progress: () => part.length });
    // Without this, a power cut could leave the name without the content.
    await file.sync();
  } finally {
    await file.close();
  }
}

/** The start of a blob, under a name that nothing takes for the whole. It outlives a failed load. */
class Part {
  length = 0;
  readonly #order: Order;
  readonly #file: FileHandle;
  #checksum: Checksum;

  constructor(order: Order, file: FileHandle) {
    this.#order = order;
    this.#file = file;
    this.#checksum = new Checksum(order.content.etag);
  }

  async resume(path: string): Promise<void> {
    const earlier = await fromDisk(system().url.pathToFileURL(path));
    await this.#checksum.updateFrom(earlier);
    this.length = earlier.size;
  }

  /** One attempt to complete and check it. */
  async complete(): Promise<void> {
    const { url, content } = this.#order;
    const wasResumed = this.length > 0;
    if (this.length < content.size) await this.#receive();
    if (this.length === content.size && this.#checksum.matches()) return;
    const tooLong = `${shown(url)}: the download is longer than the ${content.size} bytes announced; try again`;
    const error =
      this.length > content.size
        ? new FileError("network", tooLong)
        : this.#checksum.mismatch(shown(url), wasResumed);
    await this.#clear();
    throw error;
  }

  async #receive(): Promise<void> {
    const { url, content, access, report } = this.#order;
    const response = await request(url, {
      ...access,
      range: this.length > 0 ? `${this.length}-` : undefined,
    });
    if (!response.ok && response.status !== 416) throw refusal(url, response, access);
    if (!response.headers.get("content-range")?.startsWith(`bytes ${this.length}-`)) {
      await this.#clear();
      if (response.status !== 200) {
        discard(response);
        throw new FileError("network", `${shown(url)}: the server sent the wrong byte range; try again`);
      }
    }
    for await (const chunk of chunksOf(paced(url, response))) {
      await this.#append(chunk);
      if (this.length > content.size) return;
      report(this.length);
    }
    if (this.length < content.size) throw cutOff(url, this.length, content.size);
  }

  async #append(chunk: Uint8Array): Promise<void> {
    for (let at = 0; at < chunk.length;) {
      at += (await this.#file.write(chunk, at, chunk.length - at, this.length + at)).bytesWritten;
    }
    this.#checksum.update(chunk);
    this.length += chunk.length;
  }

  async #clear(): Promise<void> {
    await this.#file.truncate(0);
    this.#checksum = new Checksum(this.#order.content.etag);
    this.length = 0;
  }
}
