// What a caller means by a model's source.

import { locate, node, shown } from "../runtime/environment.js";
import { refuse } from "../runtime/failure.js";
import { hubEndpoint } from "./disk/settings.js";
import { folderAt, type Repository } from "./repository.js";
import { staysInside } from "./source.js";
import type { ModelSource } from "./types.js";

/** A folder on a server, or in Node on disk. */
export interface Folder {
  /** Its URL, whose query may hold a signature. */
  url: string;
  /** How lists name it: its Hub id, or its URL without secrets. */
  name: string;
  /** The id that it was given by. */
  hubId?: string;
  /** What it is on the Hub or on a mirror, if its address has that form. */
  repository?: Repository;
}

/** A folder, or files by their names within the model. */
export type Place = Folder | { files: Map<string, Blob> };

const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;
const HUB_PATH = /^(.*?\/)(\w[\w.-]*\/\w[\w.-]*)\/resolve\/(refs\/\w+\/[^/]+|[^/]+)\/(.*)$/;

interface Wanted {
  revision?: string;
  /** The file that marks the wanted folder, among others that were chosen with it. */
  config?: string;
  /** How errors name the source. */
  argument?: string;
}

export function placeOf(
  op: string,
  source: ModelSource,
  { revision, config = "config.json", argument = "`source`" }: Wanted,
): Place {
  if (revision !== undefined) {
    if (typeof revision !== "string" || !staysInside(revision)) {
      throw refuse(op, "a branch, a tag or a commit as `revision`", revision);
    }
    if (!isHubId(source)) throw refuse(op, "no `revision` unless the source is a Hub id", revision);
  }
  if (typeof source === "string" || source instanceof URL)
    return folderOf(op, source, { revision, argument });
  const files: unknown[] = Symbol.iterator in Object(source) ? [...source] : [];
  if (files.length === 0 || !files.every((file) => file instanceof File)) {
    throw refuse(op, `a Hub id, a folder's URL or a list of one File or more as ${argument}`, source);
  }
  return { files: byName(op, files, config, argument) };
}

export function adapterPlaceOf(op: string, source: ModelSource): Place {
  return placeOf(op, source, { config: "adapter_config.json", argument: "`lora`" });
}

/** A chosen folder can hold other models further down, such as checkpoints, whose files must not mix in. */
function byName(op: string, files: File[], config: string, argument: string): Map<string, File> {
  const pathOf = (file: File) => (file as Partial<File>).webkitRelativePath ?? "";
  const depth = (path: string) => path.split("/").length;
  const configs = files.filter((file) => file.name === config).map(pathOf);
  const [first = "", second] = [...new Set(configs)].sort((a, b) => depth(a) - depth(b));
  if (second !== undefined && depth(second) === depth(first)) {
    throw refuse(op, `${argument} to hold one folder with a ${config}`, `${first} and ${second}`);
  }
  const folder = first.slice(0, -config.length);
  const inside = files.filter((file) => pathOf(file).startsWith(folder) || !pathOf(file));
  // Without a config's path to go by, the shallowest file of each name wins.
  inside.sort((a, b) => depth(pathOf(b)) - depth(pathOf(a)));
  return new Map(inside.map((file) => [(folder && pathOf(file).slice(folder.length)) || file.name, file]));
}

function isHubId(source: unknown): boolean {
  return typeof source === "string" && HUB_ID.test(source) && !node()?.fs.existsSync(source);
}

export function folderOf(
  op: string,
  source: string | URL,
  { revision = "main", argument = "`source`" }: Wanted = {},
): Folder {
  if (typeof source === "string" && isHubId(source)) {
    const repository = { endpoint: hubEndpoint().href, id: source, revision, subfolder: "" };
    return { url: folderAt(repository, revision).href, name: source, hubId: source, repository };
  }
  const url = new URL(locate(`${op}: ${argument}`, source));
  if (!/^(https?|file):$/.test(url.protocol))
    throw refuse(op, `a folder's http or https URL as ${argument}`, shown(url));
  url.pathname = url.pathname.replace(/\/?$/, "/");
  url.hash = "";
  return { url: url.href, name: shown(url), repository: repositoryAt(url) };
}

function repositoryAt(url: URL): Repository | undefined {
  const [, root, id, escaped, subfolder = ""] = HUB_PATH.exec(url.pathname) ?? [];
  if (url.protocol === "file:" || !root || !id || !escaped) return undefined;
  const endpoint = new URL(url);
  endpoint.pathname = root;
  try {
    const revision = decodeURIComponent(escaped);
    const repository = { endpoint: endpoint.href, id, revision, subfolder: decodeURIComponent(subfolder) };
    return staysInside(revision) ? repository : undefined;
  } catch {
    return undefined; // no Hub has a name with a broken escape
  }
}

/** The repository that Node keeps in the Hugging Face cache: a whole one, on the Hub that it is set to use. */
export function repositoryOnDisk({ repository }: Folder): Repository | undefined {
  if (!node() || repository?.subfolder !== "") return undefined;
  return repository.endpoint === hubEndpoint().href ? repository : undefined;
}
