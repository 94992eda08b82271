// Reads training data in the worker.

import * as wasm from "../generated/models.js";
import { fromBlob } from "../io/bytes.js";
import { call } from "../runtime/bridge.js";
import type { Data } from "./protocol.js";

/** One byte past the limit for training data, which the core then refuses. */
const DATA_BYTES = 2 ** 28 + 1;

type Split = "train" | "validation" | "test";

/** Calls `use` with a way to read data sets, and frees them afterwards. */
export async function withDatasets<T>(
  use: (read: (data: Data, split: Split) => Promise<number>) => Promise<T>,
) {
  const handles: number[] = [];
  try {
    return await use(async (data, split) => {
      const { name, content } = fileOf(data, split);
      const bytes = await fromBlob(name, content).read(0, DATA_BYTES);
      const handle = call(() => wasm.dataset(name, bytes, data.options));
      handles.push(handle);
      return handle;
    });
  } finally {
    for (const handle of handles) wasm.release(handle);
  }
}

/** `data`, if it is a folder that has validation data. */
export function validationIn(data: Data): Data | undefined {
  return "folder" in data && choose(data, "validation", false) ? data : undefined;
}

function fileOf(data: Data, split: Split): { name: string; content: Blob } {
  if (!("folder" in data)) return data;
  const [only, ...others] = data.folder;
  const content = others.length === 0 ? only : choose(data, split, true);
  return { name: content?.name ?? data.name, content: content ?? new Blob() };
}

function choose({ name, folder }: { name: string; folder: File[] }, split: Split, required: boolean) {
  const files = folder.length > 1 ? folder.filter((file) => file.size > 0) : [];
  const names = JSON.stringify(files.map((file) => file.name));
  const chosen = call(() => wasm.chooseSplit(name, names, JSON.stringify(split), required));
  return files.find((file) => file.name === chosen);
}
