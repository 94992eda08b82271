// How large a model is, found without downloading it.

import { claimsToBePage } from "../io/html.js";
import { type Access, bodyOf, refusal, request, sizeOf } from "../io/request.js";
import { abortable, checkSignal } from "../runtime/abort.js";
import { node, shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import { noMoreOptions, optionsOf } from "../runtime/json.js";
import * as browser from "./browser/catalogue.js";
import * as disk from "./disk/catalogue.js";
import { hubAccess, refuseIfOffline } from "./disk/settings.js";
import { type Place, placeOf, repositoryOnDisk } from "./place.js";
import { fileIn, fromFiles, fromFolder, staysInside } from "./source.js";
import type { LoadOptions, ModelSource } from "./types.js";

/** What {@link modelSize} found. */
export interface ModelSize {
  /** Of the weights, `config.json` and `tokenizer.json`, or `null` if the server keeps a size to itself. */
  bytes: number | null;
  /** Whether the cache has the model, so that it loads without a network. Then `bytes` is the space that it takes there. */
  cached: boolean;
}

const WEIGHTS = "model.safetensors";
const INDEX = "model.safetensors.index.json";
/** How many shards are asked for at most. The largest open models have a few hundred. */
const MAX_SHARDS = 1000;
const MAX_INDEX_BYTES = 64 << 20;

interface Folder {
  describe(file: string): string;
  /** `undefined` if there is no such file, and NaN if its size is not told. */
  size(file: string): Promise<number | undefined>;
  read(file: string): Promise<Uint8Array | undefined>;
}

/**
 * Finds how much {@link loadModel} would fetch, by `HEAD` requests. It starts no worker and no wasm.
 *
 * @example
 * ```ts
 * const { bytes, cached } = await modelSize("HuggingFaceTB/SmolLM2-135M-Instruct");
 * ```
 */
export async function modelSize(
  source: ModelSource,
  options: Pick<LoadOptions, "revision" | "signal"> = {},
): Promise<ModelSize> {
  const { revision, signal, ...rest } = optionsOf("modelSize", options);
  noMoreOptions("modelSize", rest);
  checkSignal("modelSize", signal);
  const place = placeOf("modelSize", source, { revision });
  return abortable(signal, async () => {
    // A load goes on without a cache that fails, and so does this.
    const kept = await cachedBytes(place).catch(() => undefined);
    if (kept !== undefined) return { bytes: kept, cached: true };
    const bytes = await measure(folderAt(place, signal));
    return { bytes: Number.isNaN(bytes) ? null : bytes, cached: false };
  });
}

async function cachedBytes(place: Place): Promise<number | undefined> {
  if ("files" in place) return undefined;
  if (!node()) return browser.cachedBytes(place);
  const repository = repositoryOnDisk(place);
  return repository && disk.cachedBytes(repository);
}

async function measure(folder: Folder): Promise<number> {
  const missing = (file: string, advice = "") =>
    new FileError("not-found", `${folder.describe(file)}: no such file${advice}`);
  const required = async (file: string, advice?: string) => {
    const size = await folder.size(file);
    if (size === undefined) throw missing(file, advice);
    return size;
  };
  const config = await required("config.json", "; a model's folder has one");
  const [tokenizer = 0, single] = await Promise.all([folder.size("tokenizer.json"), folder.size(WEIGHTS)]);
  if (single !== undefined) return config + tokenizer + single;

  const index = await required(INDEX).catch((error: unknown) => {
    const absent = error instanceof FileError && error.code === "not-found";
    throw absent ? missing(WEIGHTS, "; only safetensors weights can be loaded") : error;
  });
  if (index > MAX_INDEX_BYTES) throw new FileError("format", `${folder.describe(INDEX)}: it is past 64 MiB`);
  const shards = shardsIn(await folder.read(INDEX), folder.describe(INDEX));
  const sizes = await Promise.all(shards.map((shard) => required(shard)));
  return sizes.reduce((a, b) => a + b, config + tokenizer);
}

function shardsIn(index: Uint8Array | undefined, name: string): string[] {
  const damaged = (cause: string) => new FileError("format", `${name}: ${cause}`);
  let shards: unknown[];
  try {
    const { weight_map } = JSON.parse(new TextDecoder().decode(index)) as { weight_map: object };
    shards = [...new Set(Object.values(weight_map))];
  } catch {
    throw damaged("expected JSON with a `weight_map`");
  }
  if (shards.length > MAX_SHARDS) throw damaged(`it names more than ${MAX_SHARDS} shards`);
  return shards.map((shard) => {
    const inside = typeof shard === "string" && staysInside(shard);
    if (!inside) throw damaged(`shard ${JSON.stringify(shard)} is outside the model's folder`);
    return shard;
  });
}

function folderAt(place: Place, signal?: AbortSignal): Folder {
  if ("url" in place && !place.url.startsWith("file:")) {
    refuseIfOffline(place);
    return onServer(new URL(place.url), hubAccess(place.repository), signal);
  }
  const source = "files" in place ? fromFiles(place.files) : fromFolder(new URL(place.url));
  return {
    describe: (file) => source.describe(file),
    size: async (file) => (await source.open(file))?.size,
    read: (file) => source.open(file).then((bytes) => bytes?.read(0, bytes.size)),
  };
}

function onServer(folder: URL, access: Access, signal?: AbortSignal): Folder {
  return {
    describe: (file) => shown(fileIn(folder, file)),
    async size(file) {
      const url = fileIn(folder, file);
      const response = await request(url, { ...access, method: "HEAD", signal });
      // Some servers take only GET, and some answer for any missing file with their page.
      if (response.status === 405 || response.status === 501) return NaN;
      if (claimsToBePage(response) || response.status === 404) return undefined;
      // A bucket refuses what it lacks, so only the first file's refusal is an error.
      if (response.status === 403 && file !== "config.json") return undefined;
      if (!response.ok) throw refusal(url, response, access);
      // Text is often compressed on the fly, with no length, and is little beside the weights.
      return sizeOf(response, 0) ?? (file.endsWith(".json") ? 0 : NaN);
    },
    async read(file) {
      const url = fileIn(folder, file);
      const response = await request(url, { ...access, signal });
      if (!response.ok) throw refusal(url, response, access);
      return new Uint8Array(await bodyOf(url, response, "arrayBuffer"));
    },
  };
}
