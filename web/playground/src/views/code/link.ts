// The program that the page's address names: `#code=` has its text, and `draft=` its id on the device that edited it.

import { address, hash } from "../../settings";
import { readDraft, type Source } from "./drafts";

/** Longer addresses are cut off by many of the programs that links pass through. */
const MAX_LINK_CHARACTERS = 60_000;

const encoded = (code: string) => new URLSearchParams({ code }).toString();

export const fitsInLink = (code: string) => encoded(code).length <= MAX_LINK_CHARACTERS;

/** Throws if the address names a program that cannot be had. */
export function linkedSource(): Source | undefined {
  const parameters = new URLSearchParams(hash.value);
  const [id, code] = [parameters.get("draft"), parameters.get("code")];
  const draft = readDraft(id ?? "");
  if (draft) return draft;
  if (code === null && id !== null)
    throw new Error("it was too long for a link, and is not kept on this device");
  if (code === null) return undefined;
  if (!fitsInLink(code)) throw new Error(`it is longer than ${MAX_LINK_CHARACTERS} characters`);
  return { title: "From a link", code, isSandboxed: true };
}

/** An example needs nothing after the `#`, and a link's program is there already. */
export function putInAddress({ id, code, isSandboxed }: Source): void {
  const parts = [(id || isSandboxed) && fitsInLink(code) && encoded(code), id && `draft=${id}`];
  hash.value = parts.filter(Boolean).join("&");
}

/** A link to the program as it is now, which later edits do not change. */
export function linkTo({ code }: Source): string {
  const [page = ""] = address().split("#");
  return location.origin + page + (hash.value && `#${encoded(code)}`);
}
