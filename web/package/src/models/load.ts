import { optionsOf, toJson } from "../bridge.js";
import { asset, locate, node } from "../environment.js";
import { refuse } from "../failure.js";
import { abortable, checkSignal } from "./abort.js";
import { type CachedModel, clear, list } from "./cache.js";
import { Connection } from "./connection.js";
import { Model } from "./model.js";
import { adapterPlaceOf, folderOf, placeOf } from "./place.js";
import type { LoadOptions, ModelSource } from "./types.js";

/**
 * Starts a worker, opens a device there, and streams a model's weights to it. A download is kept in the
 * browser's cache, so the next load needs no network.
 *
 * @example
 * ```ts
 * using model = await loadModel("HuggingFaceTB/SmolLM2-135M-Instruct");
 * const answer = await model.generate("Why is the sky blue?").finish();
 * ```
 */
export async function loadModel(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const op = "loadModel";
  const {
    lora,
    signal,
    onDevice,
    onProgress,
    onWarning = console.warn,
    ...settings
  } = optionsOf(op, options);
  const { wasmUrl, workerUrl, cache = !node(), activations, context, randomWeights, ...device } = settings;
  checkSignal(op, signal);
  if (typeof cache !== "boolean") throw refuse(op, "true or false as `cache`", cache);
  for (const [name, callback] of Object.entries<unknown>({ onDevice, onProgress, onWarning })) {
    if (callback !== undefined && typeof callback !== "function")
      throw refuse(op, `a function as \`${name}\``, callback);
  }
  const load = {
    wasmUrl: (wasmUrl === undefined ? asset(new URL("./models.wasm", import.meta.url)) : locate(op, wasmUrl))
      .href,
    place: placeOf(op, source),
    lora: lora === undefined ? undefined : adapterPlaceOf(op, lora),
    // Without weights, a load checks too little to count as cached.
    cache: cache && !randomWeights,
    deviceOptions: toJson(op, device),
    modelOptions: toJson(op, { activations, context, randomWeights }),
  };
  signal?.throwIfAborted();

  const connection = new Connection(workerUrl === undefined ? undefined : locate(op, workerUrl));
  connection.onNotice = (notice) => {
    try {
      if ("device" in notice) onDevice?.(notice.device);
      else if ("progress" in notice) onProgress?.(notice.progress);
      else onWarning(notice.warning);
    } catch (error) {
      connection.close(() => error);
    }
  };
  try {
    return new Model(connection, await abortable(signal, () => connection.request("load", load)));
  } catch (error) {
    connection.close(() => error);
    throw error;
  } finally {
    connection.onNotice = undefined;
  }
}

/** The models in this origin's cache, unfinished downloads included. */
export function listCache(): Promise<CachedModel[]> {
  return list();
}

/** Removes one model from the cache, or all of them. The next load fetches the server's current files. */
export async function clearCache(source?: string | URL): Promise<void> {
  return clear(source === undefined ? undefined : folderOf("clearCache", source).name);
}
