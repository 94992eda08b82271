// How large a model is, and how much of it a load would fetch, found without downloading it.

import { abortable, checkSignal } from "../runtime/abort.js";
import { node } from "../runtime/environment.js";
import { noMoreOptions, optionsOf } from "../runtime/json.js";
import { checkToken, hubAccess } from "./access.js";
import * as browser from "./browser/catalogue.js";
import * as disk from "./disk/catalogue.js";
import { refuseIfOffline } from "./disk/settings.js";
import { type Inventory, inventoryOf, readerOf, totalOf } from "./inventory.js";
import { type Folder, placeOf, repositoryOnDisk } from "./place.js";
import { fromFiles, fromFolder, type Source } from "./source.js";
import { survey } from "./survey.js";
import type { LoadOptions, ModelSource } from "./types.js";

/** What {@link modelSize} found. */
export interface ModelSize {
  /** Of the weights, `config.json` and `tokenizer.json`, or `null` if the server keeps a size to itself. */
  bytes: number | null;
  /**
   * How much of `bytes` a load would still download. It is less than all after an unfinished download, or if another
   * revision has the same files. It is 0 if the model is cached, or is given as files or as a folder on disk.
   */
  remainingBytes: number | null;
  /** Whether the cache has the model, so that it loads without a network. A browser then counts all its files. */
  cached: boolean;
}

/** Someone is waiting for the answer, so a server gets one try, and less time than for a download. */
const HASTE = { retries: 0, patienceMs: 10_000 };

/**
 * Finds how much {@link loadModel} would fetch, by `HEAD` requests. It starts no worker and no wasm. If the server is
 * busy or out of reach, it fails with `network` and does not try again.
 *
 * @example
 * ```ts
 * const { bytes, remainingBytes, cached } = await modelSize("HuggingFaceTB/SmolLM2-135M-Instruct");
 * ```
 */
export async function modelSize(
  source: ModelSource,
  options: Pick<LoadOptions, "revision" | "signal" | "token"> = {},
): Promise<ModelSize> {
  const op = "modelSize";
  const { revision, signal, token, ...rest } = optionsOf(op, options);
  noMoreOptions(op, rest);
  checkSignal(op, signal);
  const secret = checkToken(op, token);
  const place = placeOf(op, source, { revision });
  // Requests that are still open when this ends would keep Node's process alive.
  const requests = new AbortController();
  try {
    return await abortable(signal, () => {
      if ("files" in place) return localSize(fromFiles(place.files));
      if (place.url.startsWith("file:")) return localSize(fromFolder(new URL(place.url)));
      return remoteSize(place, secret, requests.signal);
    });
  } finally {
    requests.abort();
  }
}

async function localSize(source: Source): Promise<ModelSize> {
  return { bytes: totalOf(await inventoryOf(readerOf(source))), remainingBytes: 0, cached: false };
}

async function remoteSize(
  folder: Folder,
  token: string | undefined,
  signal: AbortSignal,
): Promise<ModelSize> {
  // A load goes on without a cache that fails, and so does this.
  const kept = await cachedBytes(folder).catch(() => undefined);
  if (kept !== undefined) return { bytes: kept, remainingBytes: 0, cached: true };
  refuseIfOffline(folder);
  const access = { ...hubAccess(folder.repository, token), ...HASTE, signal };
  const inventory = await inventoryOf(await survey(folder, access));
  const bytes = totalOf(inventory);
  if (Number.isNaN(bytes)) return { bytes: null, remainingBytes: null, cached: false };
  const reusable = await reusableBytes(folder, inventory).catch(() => 0);
  return { bytes, remainingBytes: bytes - reusable, cached: false };
}

async function cachedBytes(folder: Folder): Promise<number | undefined> {
  if (!node()) return browser.cachedBytes(folder);
  const repository = repositoryOnDisk(folder);
  return repository && disk.cachedBytes(repository);
}

async function reusableBytes(folder: Folder, inventory: Inventory): Promise<number> {
  if (!node()) return browser.reusableBytes(folder, inventory);
  const repository = repositoryOnDisk(folder);
  return repository ? disk.reusableBytes(repository, inventory) : 0;
}
