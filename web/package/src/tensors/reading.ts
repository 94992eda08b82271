// Opens a tensor file in wasm, and loads from it.

import * as wasm from "../generated/tensors.js";
import { type Bytes, fromBlob, fromUrl } from "../io/bytes.js";
import { callAsync } from "../runtime/bridge.js";
import { locate } from "../runtime/environment.js";
import { refuse } from "../runtime/failure.js";
import { bytesOf } from "./arrays.js";
import { takeNamed } from "./named.js";
import type { Resource } from "./resource.js";
import { start } from "./start.js";
import type { Tensor } from "./tensor.js";

/**
 * A safetensors or `.npy` file: a `File` or `Blob`, its bytes, a URL or, in Node, a path. It is read in
 * slices, and so may be larger than memory. Its content tells its format, not its name.
 */
export type FileSource = Blob | ArrayBuffer | ArrayBufferView | string | URL;

/**
 * Reads and checks the header, and gives a handle that the caller must release.
 * @internal
 */
export async function openFile(source: FileSource): Promise<number> {
  const bytes = await bytesFrom(source);
  await start("open");
  return callAsync(() => wasm.openFile(bytes));
}

/**
 * The tensor called `name`, or else all of them.
 * @internal
 */
export async function loadFrom(
  file: number,
  device: Resource,
  name?: string,
): Promise<Record<string, Tensor>> {
  return takeNamed(device, await callAsync(() => wasm.load(file, device.handle("load"), name)));
}

async function bytesFrom(source: FileSource): Promise<Bytes> {
  if (source instanceof Blob) return fromBlob((source as Partial<File>).name ?? "blob", source);
  if (typeof source === "string" || source instanceof URL) return fromUrl(locate("open", source));
  if (!(source instanceof ArrayBuffer) && !ArrayBuffer.isView(source)) {
    throw refuse("open", "a File, a Blob, bytes or a URL", source);
  }
  const bytes = source instanceof ArrayBuffer ? new Uint8Array(source) : bytesOf(source);
  const read = (offset: number, length: number) => Promise.resolve(bytes.subarray(offset, offset + length));
  return { name: "bytes", size: bytes.length, read };
}
