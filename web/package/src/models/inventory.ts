// The files that make up nearly all of a model's size, found without reading its weights.

import { FileError } from "../runtime/errors.js";
import { type Source, staysInside } from "./source.js";

const WEIGHTS = "model.safetensors";
const INDEX = "model.safetensors.index.json";
const MODULES = "modules.json";
/** How many files a list may name. The largest open models have a few hundred shards. */
const MAX_LISTED = 1000;
const MAX_LIST_BYTES = 64 << 20;
/** The modules of sentence-transformers that have weights in a folder of their own. */
const WEIGHTED_MODULE = /\.(Dense|LayerNorm)$/;

export interface Stat {
  /** NaN if the server does not tell. */
  size: number;
  /** What a cache would keep the file under. */
  version?: string;
}

/** A model's folder, wherever it is. */
export interface Reader {
  describe(file: string): string;
  /** `undefined` if there is no such file. */
  stat(file: string): Promise<Stat | undefined>;
  read(file: string): Promise<Uint8Array | undefined>;
}

export type Inventory = Map<string, Stat>;

/** For a source whose `open` downloads nothing. */
export function readerOf(source: Source): Reader {
  return {
    describe: (file) => source.describe(file),
    stat: (file) => source.open(file),
    read: (file) => source.open(file).then((bytes) => bytes?.read(0, bytes.size)),
  };
}

/** The config, the tokenizer and every file of weights. It fails as `not-found` if a load would. */
export async function inventoryOf(folder: Reader): Promise<Inventory> {
  const required = async (file: string, advice?: string): Promise<[string, Stat]> => {
    const stat = await folder.stat(file);
    if (!stat) throw missing(folder, file, advice);
    return [file, stat];
  };
  const inventory = new Map([await required("config.json", "; a model's folder has one")]);
  const [tokenizer, single, modules] = await Promise.all([
    folder.stat("tokenizer.json"),
    folder.stat(WEIGHTS),
    moduleWeights(folder),
  ]);
  if (tokenizer) inventory.set("tokenizer.json", tokenizer);
  if (single) inventory.set(WEIGHTS, single);
  const others = single ? modules : [...(await shards(folder)), ...modules];
  return new Map([...inventory, ...(await Promise.all(others.map((file) => required(file))))]);
}

export function totalOf(inventory: Inventory): number {
  return [...inventory.values()].reduce((sum, { size }) => sum + size, 0);
}

function missing(folder: Reader, file: string, advice = ""): FileError {
  return new FileError("not-found", `${folder.describe(file)}: no such file${advice}`);
}

async function shards(folder: Reader): Promise<string[]> {
  const files = await filesListed(folder, INDEX, "JSON with a `weight_map`", (index) =>
    Object.values((index as { weight_map: object }).weight_map),
  );
  if (!files) throw missing(folder, WEIGHTS, "; only safetensors weights can be loaded");
  return files;
}

async function moduleWeights(folder: Reader): Promise<string[]> {
  const weightsIn = (modules: unknown) =>
    (modules as { path: string; type: string }[])
      .filter(({ type }) => WEIGHTED_MODULE.test(type))
      .map(({ path }) => `${path}/${WEIGHTS}`);
  try {
    return (await filesListed(folder, MODULES, "a list of modules", weightsIn)) ?? [];
  } catch (error) {
    // A model that generates loads whatever this file holds, so only a load can judge it.
    if (error instanceof FileError && error.code === "format") return [];
    throw error;
  }
}

/** The files that the JSON file `list` names, or `undefined` if the folder has no such list. */
async function filesListed(
  folder: Reader,
  list: string,
  expected: string,
  namesIn: (json: unknown) => unknown[],
): Promise<string[] | undefined> {
  const damaged = (cause: string) => new FileError("format", `${folder.describe(list)}: ${cause}`);
  const stat = await folder.stat(list);
  if (stat && stat.size > MAX_LIST_BYTES) throw damaged("it is past 64 MiB");
  const bytes = stat && (await folder.read(list));
  if (!bytes) return undefined;
  let names: unknown[];
  try {
    names = [...new Set(namesIn(JSON.parse(new TextDecoder().decode(bytes))))];
  } catch {
    throw damaged(`expected ${expected}`);
  }
  if (names.length > MAX_LISTED) throw damaged(`it names more than ${MAX_LISTED} files`);
  return names.map((name) => {
    const inside = typeof name === "string" && staysInside(name);
    if (!inside) throw damaged(`${JSON.stringify(name)} is outside the model's folder`);
    return name;
  });
}
