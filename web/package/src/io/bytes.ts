// Files that wasm reads in slices, wherever they are.

import { node, shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import { messageOf } from "../runtime/failure.js";
import { type Access, bodyOf, discard, refusal, request, sizeOf, versionOf } from "./request.js";
import { persist } from "./retry.js";

export interface Bytes {
  /** How messages name the file. */
  readonly name: string;
  readonly size: number;
  read(offset: number, length: number): Promise<Uint8Array>;
}

/** A small read fetches this much, so that a run of small tensors takes one request. */
const READ_AHEAD = 1 << 20;

/** Turns the failure of a step with the file `name` into one of our errors. */
export async function onDisk<T>(name: string, step: () => Promise<T>): Promise<T> {
  try {
    return await step();
  } catch (cause) {
    if (cause instanceof FileError) throw cause;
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
    throw new FileError("unsupported", `${shown(url)}: a page cannot read this; serve it over HTTP`);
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
  return persist(async () => {
    const response = await request(url, { range: "0-" });
    if (!response.ok) throw refusal(url, response);
    const size = sizeOf(response, 0);
    if (response.status === 206 && size !== undefined) {
      discard(response);
      return byRanges(url, size, versionOf(response));
    }
    return fromBlob(shown(url), await bodyOf(url, response, "blob"));
  });
}

export function byRanges(url: URL, size: number, version: string | null, access: Access = {}): Bytes {
  const name = shown(url);
  let last = { start: 0, bytes: new Uint8Array() };
  const fetchRange = async (start: number, end: number) => {
    const response = await request(url, { ...access, range: `${start}-${end - 1}` });
    if (!response.ok) throw refusal(url, response, access);
    if (response.status !== 206 || versionOf(response) !== version) {
      discard(response);
      throw new FileError("network", `${name}: the file changed while it was being read; try again`);
    }
    const bytes = new Uint8Array(await bodyOf(url, response, "arrayBuffer"));
    if (bytes.length < end - start) throw cutOff(url, start + bytes.length, size);
    return { start, bytes };
  };
  const read = async (offset: number, length: number) => {
    let block = last;
    if (offset < block.start || offset + length > block.start + block.bytes.length) {
      const end = Math.min(size, offset + Math.max(length, READ_AHEAD));
      block = last = await persist(() => fetchRange(offset, end), access);
    }
    return block.bytes.subarray(offset - block.start, offset - block.start + length);
  };
  return { name, size, read };
}

export function cutOff(url: URL, done: number, size: number): FileError {
  return new FileError(
    "network",
    `${shown(url)}: the download was cut off after ${done} of ${size} bytes; try again`,
  );
}
