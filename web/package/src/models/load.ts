import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { node } from "../runtime/environment.js";
import { refuse } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import { checkToken } from "./access.js";
import * as browser from "./browser/catalogue.js";
import { connect, locateWasm } from "./connection.js";
import * as disk from "./disk/catalogue.js";
import { Model } from "./model.js";
import { adapterPlaceOf, folderOf, placeOf, repositoryOnDisk } from "./place.js";
import type { CachedModel, LoadOptions, ModelSource } from "./types.js";

/**
 * Starts a worker, opens a device there, and streams a model's weights to it. A download is kept in the
 * browser's cache, or in Node in the Hugging Face cache. The next load only asks whether the model has changed,
 * and works without a network.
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
    revision,
    token,
    signal,
    onDevice,
    onProgress,
    onWarning = console.warn,
    ...settings
  } = optionsOf(op, options);
  const {
    wasmUrl,
    workerUrl,
    cache = true,
    activations,
    compress,
    context,
    randomWeights,
    ...device
  } = settings;
  checkSignal(op, signal);
  if (typeof cache !== "boolean") throw refuse(op, "true or false as `cache`", cache);
  for (const [name, callback] of Object.entries({ onDevice, onProgress, onWarning }))
    checkCallback(op, name, callback);
  const load = {
    wasmUrl: locateWasm(`${op}: \`wasmUrl\``, wasmUrl),
    place: placeOf(op, source, { revision }),
    lora: lora === undefined ? undefined : adapterPlaceOf(op, lora),
    token: checkToken(op, token),
    cache,
    randomWeights: !!randomWeights,
    deviceOptions: toJson(op, device),
    modelOptions: toJson(op, { activations, compress, context, randomWeights }),
  };
  signal?.throwIfAborted();

  const connection = connect(`${op}: \`workerUrl\``, workerUrl, (notice) => {
    if ("device" in notice) onDevice?.(notice.device);
    else if ("progress" in notice) onProgress?.(notice.progress);
    else if ("warning" in notice) onWarning(notice.warning);
  });
  try {
    return new Model(connection, await abortable(signal, () => connection.request("load", load)));
  } catch (error) {
    connection.close(() => error);
    throw error;
  } finally {
    connection.onNotice = undefined;
  }
}

/** The models in this origin's cache, or in Node in the Hugging Face cache. Unfinished downloads are included. */
export async function listCache(): Promise<CachedModel[]> {
  return node() ? disk.list() : browser.list();
}

/**
 * Removes one model from the cache, with all its revisions, or else every model. Node shares its cache with other
 * programs, so there a call without a source removes only the models that this package alone has downloaded.
 */
export async function clearCache(source?: string | URL): Promise<void> {
  if (source === undefined) return node() ? disk.removeOwn() : browser.clear();
  const folder = folderOf("clearCache", source);
  if (!node()) return browser.clear(folder.name);
  const repository = repositoryOnDisk(folder);
  if (repository) await disk.remove(repository.id);
}
