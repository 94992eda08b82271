// What the Hugging Face cache knows of a commit's files, apart from their content. The binary keeps the same.

import { system } from "../../runtime/environment.js";
import { type Content, keyOf, type Lookup } from "../hub.js";
import type { Layout } from "./layout.js";

const RECORDS = ".brainfloat/files";

/** Every program that loads a model asks for these, so a cache with no word of them is not whole. */
const ALWAYS_ASKED_FOR = ["generation_config.json", "modules.json", "tokenizer_config.json"];

/** A file is `unlisted` if a mirror lacked it but named no commit. That holds only while nobody can be asked. */
export type FileRecord = Content | "absent" | "unlisted";

/** The list of a commit's files that Python's `snapshot_download` keeps. */
interface Tree {
  files: Record<string, { size: number; blob_id: string; lfs_sha256?: string } | undefined>;
}

export async function recorded(
  layout: Layout,
  commit: string,
  file: string,
): Promise<FileRecord | undefined> {
  if (layout.exists(".no_exist", commit, file)) return "absent";
  const own = await layout.text(RECORDS, commit, file);
  if (own === "unlisted") return own;
  const [, etag, size] = /^([\w-]+) (\d+)$/.exec(own ?? "") ?? [];
  return etag ? { etag, size: Number(size) } : fromTree(await layout.text("trees", `${commit}.json`), file);
}

function fromTree(json: string | undefined, file: string): FileRecord | undefined {
  try {
    const entry = (JSON.parse(json ?? "") as Tree).files[file];
    if (!entry) return "absent";
    const etag = keyOf(entry.lfs_sha256 ?? entry.blob_id);
    return etag ? { etag, size: entry.size } : undefined;
  } catch {
    return undefined; // there is no list, or one of another form
  }
}

/** Notes the Hub's answer. A cache that cannot be written still serves a load, so that is no error. */
export async function record(layout: Layout, commit: string, file: string, lookup: Lookup): Promise<void> {
  const { content } = lookup;
  const isAbsent = !content && lookup.commit !== undefined;
  const folder = isAbsent ? ".no_exist" : RECORDS;
  const text = content ? `${content.etag} ${content.size}` : isAbsent ? "" : "unlisted";
  if ((await layout.text(folder, commit, file)) === text) return;
  await layout.write(layout.path(folder, commit, file), text).catch(() => undefined);
}

/**
 * Whether a file with no record is taken as absent. Programs differ in which files they ask for, and those that
 * download a whole repository or use a mirror mark none.
 */
export function impliesAbsence(layout: Layout, commit: string, file: string): boolean {
  const { fs, path } = system();
  const isWholeRepository = layout.exists("snapshots", commit, ".gitattributes");
  // The 0.1.0 binary alone made this lock. It fetched the weights last, and marked nothing for a mirror.
  const isFromMirror =
    fs.existsSync(path.join(layout.locks, "main.lock")) && !layout.exists(".no_exist", commit);
  return !ALWAYS_ASKED_FOR.includes(file) || isWholeRepository || isFromMirror;
}
