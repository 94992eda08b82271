// The visitor's edits, which are kept on the device.

import { Shelf } from "../../shelf";

/** A program that can be in the editor: an example, one from a link, or an edit of either. */
export interface Source {
  title: string;
  code: string;
  /** Whether it may hold a stranger's code. */
  isSandboxed: boolean;
  /** Only an edit has these. The time is in milliseconds since 1970. */
  id?: string;
  editedAt?: number;
}

/** This is a stored format: a change to it needs a new version below. */
export type Draft = Required<Source>;

const shelf = new Shelf<Draft>(
  "draft",
  1,
  ({ id, title, code, isSandboxed, editedAt }) =>
    [id, title, code].every((text) => typeof text === "string") &&
    typeof isSandboxed === "boolean" &&
    typeof editedAt === "number",
);

export const readDraft = (id: string) => shelf.read(id);

export const removeDraft = (id: string) => shelf.remove(id);

/** The newest comes first. */
export function allDrafts(): Draft[] {
  const drafts = shelf.ids().flatMap((id) => shelf.read(id) ?? []);
  return drafts.sort((a, b) => b.editedAt - a.editedAt);
}

/** Keeps an edit of `source`. It replaces only the text that it was made from, which another tab may have changed. */
export function keepEdit(
  source: Source,
  changes: Pick<Source, "code" | "isSandboxed">,
): { draft: Draft; isKept: boolean } {
  const kept = shelf.read(source.id ?? "");
  const id = kept?.code === source.code ? kept.id : crypto.getRandomValues(new Uint32Array(2)).join("");
  const draft = { ...source, ...changes, id, editedAt: Date.now() };
  return { draft, isKept: shelf.write(id, draft) };
}
