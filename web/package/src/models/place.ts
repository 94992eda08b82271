// What a caller means by a model's source.

import { locate, node } from "../environment.js";
import { refuse } from "../failure.js";
import type { ModelSource } from "./types.js";

/** A folder's URL with its name in the cache, or files by their names within the model. */
export type Place = { folder: string; name: string } | { files: Map<string, Blob> };

const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;

/** `config` is the file that marks the wanted folder, among others that were chosen with it. */
export function placeOf(op: string, source: ModelSource, config = "config.json"): Place {
  if (typeof source === "string" || source instanceof URL) return folderOf(op, source);
  const files: unknown[] = Symbol.iterator in Object(source) ? [...source] : [];
  if (files.length === 0 || !files.every((file) => file instanceof File)) {
    throw refuse(op, "a Hub id, a folder's URL or a list of one File or more", source);
  }
  return { files: byName(op, files, config) };
}

export function adapterPlaceOf(op: string, source: ModelSource): Place {
  return placeOf(op, source, "adapter_config.json");
}

/** A chosen folder can hold other models further down, such as checkpoints, whose files must not mix in. */
function byName(op: string, files: File[], config: string): Map<string, File> {
  const pathOf = (file: File) => (file as Partial<File>).webkitRelativePath ?? "";
  const depth = (path: string) => path.split("/").length;
  const configs = files.filter((file) => file.name === config).map(pathOf);
  const [first = "", second] = [...new Set(configs)].sort((a, b) => depth(a) - depth(b));
  if (second !== undefined && depth(second) === depth(first)) {
    throw refuse(op, `one folder with a ${config}`, `${first} and ${second}`);
  }
  const folder = first.slice(0, -config.length);
  const inside = files.filter((file) => pathOf(file).startsWith(folder) || !pathOf(file));
  // Without a config's path to go by, the shallowest file of each name wins.
  inside.sort((a, b) => depth(pathOf(b)) - depth(pathOf(a)));
  return new Map(inside.map((file) => [(folder && pathOf(file).slice(folder.length)) || file.name, file]));
}

export function folderOf(op: string, source: string | URL): { folder: string; name: string } {
  if (typeof source === "string" && HUB_ID.test(source) && !node()?.fs.existsSync(source)) {
    return { folder: `https://huggingface.co/${source}/resolve/main/`, name: source };
  }
  const url = new URL(locate(op, source));
  if (!/^(https?|file):$/.test(url.protocol)) throw refuse(op, "a folder's http or https URL", url.href);
  url.pathname = url.pathname.replace(/\/?$/, "/");
  url.hash = "";
  return { folder: url.href, name: url.href };
}
