// Files that wasm reads in slices, wherever they are.

import { networkError, node, overNetwork } from "./environment.js";
import { FileError } from "./errors.js";
import { messageOf } from "./failure.js";

export interface Bytes {
  /** How messages name the file. */
  readonly name: string;
  readonly size: number;
  read(offset: number, length: number): Promise<Uint8Array>;
}

/** A small read fetches this much, so that a run of small tensors takes one request. */
const READ_AHEAD = 1 << 20;

async function onDisk<T>(name: string, step: () => Promise<T>): Promise<T> {
  try {
    return await step();
  } catch (cause) {
    const absent = (cause as { code?: unknown }).code === "ENOENT";
    const message = `${name}: ${absent ? "no such file" : messageOf(cause)}`;
    throw new FileError(absent ? "not-found" : "io", message, { cause });
  }
}

export function fromBlob(name: string, blob: Blob): Bytes {
  const read = (offset: number, length: number) =>
    onDisk(name, async () => new Uint8Array(await blob.slice(offset, offset + length).arrayBuffer()));
  return { name, size: blob.size, read };
}

/** A `file:` URL, which only Node can read. */
export async function fromDisk(url: URL): Promise<Bytes> {
  const builtIn = node();
  if (!builtIn)
    throw new FileError("unsupported", `${url.href}: a page cannot read this; serve it over HTTP`);
  const [name, { open, stat }] = [builtIn.url.fileURLToPath(url), builtIn.fs.promises];
  const read = async (offset: number, length: number) => {
    const file = await open(url);
    try {
      const { buffer, bytesRead } = await file.read(new Uint8Array(length), 0, length, offset);
      return buffer.subarray(0, bytesRead);
    } finally {
      await file.close();
    }
  };
  const { size } = await onDisk(name, () => stat(url));
  return { name, size, read: (offset, length) => onDisk(name, () => read(offset, length)) };
}

/** Reads by range requests where the server takes them, and otherwise downloads the file first. */
export async function fromUrl(url: URL): Promise<Bytes> {
  if (url.protocol === "file:") return fromDisk(url);
  const response = await request(url, "0-");
  if (!response.ok) throw refusal(url, response);
  const size = sizeOf(response, 0);
  if (response.status === 206 && size !== undefined) {
    discard(response);
    return byRanges(url, size, versionOf(response));
  }
  return fromBlob(url.href, await bodyOf(url, response, "blob"));
}

export function byRanges(url: URL, size: number, version: string | null): Bytes {
  let last = { start: 0, bytes: new Uint8Array() };
  const fetchRange = async (start: number, end: number) => {
    const response = await request(url, `${start}-${end - 1}`);
    if (response.status === 206 && versionOf(response) === version) {
      return { start, bytes: new Uint8Array(await bodyOf(url, response, "arrayBuffer")) };
    }
    if (!response.ok) throw refusal(url, response);
    discard(response);
    throw new FileError("network", `${url.href}: the file changed while it was being read; try again`);
  };
  const read = async (offset: number, length: number) => {
    let block = last;
    if (offset < block.start || offset + length > block.start + block.bytes.length) {
      const attempt = () => fetchRange(offset, Math.min(size, offset + Math.max(length, READ_AHEAD)));
      // A model takes hundreds of requests, and one that drops should not waste the others.
      block = last = await attempt().catch((error: unknown) => {
        if (error instanceof FileError && error.code === "network") return attempt();
        throw error;
      });
    }
    return block.bytes.subarray(offset - block.start, offset - block.start + length);
  };
  return { name: url.href, size, read };
}

/** Bypasses the HTTP cache, which would keep a second copy, or answer a retry with the same bad file. */
export function request(url: URL, range?: string): Promise<Response> {
  return overNetwork(
    url,
    fetch(url, { cache: "no-store", headers: range ? { range: `bytes=${range}` } : {} }),
  );
}

/** A response's body, which fails when the server falls silent. */
export function paced(url: URL, response: Response): ReadableStream<Uint8Array<ArrayBuffer>> {
  const reader = (response.body ?? new Blob().stream()).getReader();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await overNetwork(url, reader.read());
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: () => reader.cancel(),
  });
}

/** The whole of a `paced` body. */
export async function bodyOf<As extends "blob" | "arrayBuffer">(url: URL, response: Response, as: As) {
  try {
    return (await new Response(paced(url, response))[as]()) as Awaited<ReturnType<Response[As]>>;
  } catch (cause) {
    // Browsers replace the error of a body's stream with their own.
    throw networkError(url, cause);
  }
}

export function discard(response: Response): void {
  response.body?.cancel().catch(() => undefined);
}

/** The whole file's size, from the answer to a request for all from `offset` on. */
export function sizeOf({ headers }: Response, offset: number): number | undefined {
  const [total, length] = [
    headers.get("content-range")?.match(/\/(\d+)$/)?.[1],
    headers.get("content-length"),
  ];
  if (total) return Number(total);
  return length ? offset + Number(length) : undefined;
}

/** What tells two versions of a file apart, if the server says. */
export function versionOf({ headers }: Response): string | null {
  return headers.get("etag") ?? headers.get("last-modified");
}

/** The error for a response that is not OK. */
export function refusal(url: URL, response: Response): FileError {
  discard(response);
  const { status } = response;
  const failed = (code: FileError["code"], cause: string) =>
    new FileError(code, `${url.href}: ${cause} (HTTP ${status})`);
  if (status === 404 || status === 410) return failed("not-found", "no such file");
  if (status === 401 || status === 403) return failed("not-found", "it does not exist, or needs a sign-in");
  if (status === 416) return failed("format", "the file is empty or cut off");
  return failed("network", "the server failed");
}
