// The models in the Hugging Face cache, whichever program put them there.

import { onDisk } from "../../io/bytes.js";
import { system } from "../../runtime/environment.js";
import { keyOf } from "../hub.js";
import { type Inventory, inventoryOf, readerOf, totalOf } from "../inventory.js";
import type { Repository } from "../repository.js";
import { fromFolder } from "../source.js";
import type { CachedModel } from "../types.js";
import { DRAFT_SUFFIX, FOLDER_PREFIX, Layout } from "./layout.js";
import { cacheRoot } from "./settings.js";

export async function list(): Promise<CachedModel[]> {
  const models: CachedModel[] = [];
  for (const source of await ids()) {
    const layout = new Layout(source);
    let complete = false;
    for (const commit of await layout.names("snapshots")) complete ||= await isWhole(layout, commit);
    const files = await filesUnder(layout.folder);
    models.push({ source, bytes: files.reduce((sum, { size }) => sum + size, 0), complete });
  }
  return models;
}

export function remove(id: string): Promise<void> {
  const { folder } = new Layout(id);
  return onDisk(folder, () => system().disk.rm(folder, { recursive: true, force: true }));
}

/** Removes the models of which this package downloaded every file. */
export async function removeOwn(): Promise<void> {
  for (const id of await ids()) {
    const layout = new Layout(id);
    const own = new Set(await layout.names(".brainfloat/npm"));
    const blobs = await layout.names("blobs");
    const hasOnlyOwnBlobs = own.size > 0 && blobs.every((blob) => own.has(blob.replace(DRAFT_SUFFIX, "")));
    // Without symbolic links, Python puts a file itself in the snapshot.
    const hasOnlyLinks = (await filesUnder(layout.path("snapshots"))).every(({ nlink }) => nlink > 1);
    if (hasOnlyOwnBlobs && hasOnlyLinks) await remove(id);
  }
}

/** The size of the revision's model, if the cache has it whole. */
export async function cachedBytes({ id, revision }: Repository): Promise<number | undefined> {
  const layout = new Layout(id);
  const commit = await layout.commitOf(revision);
  const inventory = commit && (await modelIn(layout, commit));
  return inventory ? totalOf(inventory) : undefined;
}

/** How much of these files a load would take from other revisions, and from downloads that broke off. */
export async function reusableBytes({ id }: Repository, inventory: Inventory): Promise<number> {
  const layout = new Layout(id);
  let bytes = 0;
  for (const { size, version } of inventory.values()) {
    const etag = keyOf(version);
    if (!etag) continue;
    const isWhole = (await layout.open("blobs", etag))?.size === size;
    const held = isWhole ? size : ((await layout.open("blobs", etag + DRAFT_SUFFIX))?.size ?? 0);
    if (held <= size) bytes += held;
  }
  return bytes;
}

async function ids(): Promise<string[]> {
  const { disk, fs } = system();
  const root = cacheRoot();
  const names = fs.existsSync(root) ? await onDisk(root, () => disk.readdir(root)) : [];
  const folders = names.filter((name) => name.startsWith(FOLDER_PREFIX)).sort();
  return folders.map((name) => name.slice(FOLDER_PREFIX.length).replaceAll("--", "/"));
}

/** Whether a snapshot has the config and all the weights of a model or an adapter. */
async function isWhole(layout: Layout, commit: string): Promise<boolean> {
  const has = (file: string) => layout.exists("snapshots", commit, file);
  if (has("adapter_config.json")) return has("adapter_model.safetensors") || has("adapters.safetensors");
  return (await modelIn(layout, commit)) !== undefined;
}

/** `undefined` if a file of the model is missing, or its index is damaged. */
function modelIn(layout: Layout, commit: string): Promise<Inventory | undefined> {
  const folder = system().url.pathToFileURL(layout.path("snapshots", commit, "/"));
  return inventoryOf(readerOf(fromFolder(folder))).catch(() => undefined);
}

/** Every file that takes space: links are left out. */
async function filesUnder(folder: string) {
  const { disk, fs, path } = system();
  if (!fs.existsSync(folder)) return [];
  return onDisk(folder, async () => {
    const names = await disk.readdir(folder, { recursive: true });
    const entries = names.map((name) => fs.lstatSync(path.join(folder, name), { throwIfNoEntry: false }));
    return entries.flatMap((entry) => (entry?.isFile() ? [entry] : []));
  });
}
