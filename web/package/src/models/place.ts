// What a caller means by a model's source.

import { locate, node } from "../environment.js";
import { refuse } from "../failure.js";
import type { ModelSource } from "./types.js";

/** A folder's URL with its name in the cache, or files by their names within the model. */
export type Place = { folder: string; name: string } | { files: Map<string, Blob> };

const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;

export function placeOf(op: string, source: ModelSource): Place {
  if (typeof source === "string" || source instanceof URL) return folderOf(op, source);
  const files: unknown[] = Symbol.iterator in Object(source) ? [...source] : [];
  if (files.length === 0 || !files.every((file) => file instanceof File)) {
    throw refuse(op, "a Hub id, a folder's URL or a list of one File or more", source);
  }
  // A chosen folder can hold other files of the same names further down, so the shallowest wins.
  const depth = (file: Partial<File>) => file.webkitRelativePath?.split("/").length ?? 0;
  return { files: new Map(files.sort((a, b) => depth(b) - depth(a)).map((file) => [file.name, file])) };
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
