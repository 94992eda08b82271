// The models in the Hugging Face cache, whichever program put them there.

import { onDisk } from "../../io/bytes.js";
import { system } from "../../runtime/environment.js";
import type { Repository } from "../hub.js";
import type { CachedModel } from "../types.js";
import { FOLDER_PREFIX, Layout } from "./layout.js";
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
    const hasOnlyOwnBlobs =
      own.size > 0 && blobs.every((blob) => own.has(blob.replace(/\.npm\.incomplete$/, "")));
    // Without symbolic links, Python puts a file itself in the snapshot.
    const hasOnlyLinks = (await filesUnder(layout.path("snapshots"))).every(({ nlink }) => nlink > 1);
    if (hasOnlyOwnBlobs && hasOnlyLinks) await remove(id);
  }
}

/** The size of the revision's files, if the cache has it whole. */
export async function cachedBytes({ id, revision }: Repository): Promise<number | undefined> {
  const layout = new Layout(id);
  const commit = await layout.commitOf(revision);
  if (!commit || !(await isWhole(layout, commit))) return undefined;
  let bytes = 0;
  for (const file of await layout.names("snapshots", commit)) {
    bytes += (await layout.open("snapshots", commit, file))?.size ?? 0;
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
  if (!has("config.json")) return false;
  if (has("model.safetensors")) return true;
  try {
    const index = await layout.text("snapshots", commit, "model.safetensors.index.json");
    return Object.values(
      (JSON.parse(index ?? "") as { weight_map: Record<string, string> }).weight_map,
    ).every(has);
  } catch {
    return false; // there is no index, or a damaged one
  }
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
