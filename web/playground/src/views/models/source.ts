// Which model a visitor means by what they type, paste or drop.

import { withoutSecrets } from "../../settings";
import { presetOf } from "./presets";

export interface Source {
  name: string;
  /** Tells models apart, from one visit to the next too. It has no secrets. */
  key: string;
  /** A Hub id, a folder's URL, or the files of a folder. */
  place: string | File[];
}

const HUB = /^(?:https?:\/\/)?(?:www\.)?(?:huggingface\.co|hf\.co)(?:\/|$)/i;
/** An id, and then perhaps one of the model's pages, or a folder or a file at some revision. */
const HUB_PATH =
  /^(?<id>\w[\w.-]*\/\w[\w.-]*)(?:\/(?<kind>tree|blob|raw|resolve)\/(?<revision>refs\/\w+\/[^/]+|[^/]+)(?<path>.*)|\/(?:discussions|commits?)\b.*|\/*)$/;
const NOT_A_MODEL = /^(datasets|spaces|collections|docs|blog|papers)\//;
const FOLDER = /^(https?:\/\/|\.{0,2}\/)/i;
const FILE_NAME = /\/[^/]+\.(json|safetensors|jinja|model|md|txt|bin|gguf|onnx)$/i;

const FORM =
  "An id has an owner and a name, as openai-community/gpt2 has. A link to the model's page works too, and so does a folder's address that starts with https:// or a slash.";

function placeOnHub(path: string): string {
  const parts = NOT_A_MODEL.test(path) ? undefined : HUB_PATH.exec(path)?.groups;
  if (!parts?.id) throw new Error(FORM);
  const { id, kind = "tree", revision = "main", path: inside = "" } = parts;
  const isFile = kind === "blob" || kind === "raw" || FILE_NAME.test(inside);
  const folder = inside.replace(isFile ? /\/[^/]*$/ : /\/+$/, "");
  return revision === "main" && !folder ? id : `https://huggingface.co/${id}/resolve/${revision}${folder}`;
}

function placeOf(text: string): string {
  const [, path = "", query = ""] = /^([^?#]*)(\?[^#]*)?/.exec(text) ?? [];
  if (HUB.test(path) || !FOLDER.test(path)) return placeOnHub(path.replace(HUB, ""));
  if (!URL.canParse(text, location.href)) throw new Error(FORM);
  return path.replace(FILE_NAME, "") + query;
}

/** It throws an error that explains the forms, if `text` has none of them. */
export function typedSource(text: string): Source & { place: string } {
  const place = placeOf(text.trim());
  const key = withoutSecrets(place).replace(/\/$/, "");
  return { name: presetOf(place)?.name ?? key, key, place };
}

/**
 * The model that a link chooses. A link may name any server, and none but ours and the Hub is asked before the visitor
 * says so. Its folder may be relative to the page.
 */
export function linkedSource(text: string): Source | undefined {
  const isRelative = /^[\w-]+\/[^?#]*\/[^/?#]/.test(text) && !HUB_PATH.test(text);
  try {
    const source = typedSource(isRelative ? `./${text}` : text);
    return new URL(source.place, location.href).origin === location.origin ? source : undefined;
  } catch {
    return undefined;
  }
}

export function droppedSource(files: File[]): Source {
  const weights = files.filter(({ name }) => name.endsWith(".safetensors"));
  return {
    name: files[0]?.webkitRelativePath.split("/")[0] || "Your files",
    // A drop does not tell the folder's name.
    key: `files ${weights
      .map(({ size, lastModified }) => `${size}@${lastModified}`)
      .sort()
      .join()}`,
    place: files,
  };
}
