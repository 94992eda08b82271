// Dev servers and single-page hosts answer for any missing file with their page. This tells it from the file.

import { shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";

/** How much of a body `isPage` looks at. */
export const SNIFFED_BYTES = 256;
/** Not every tag counts, since a chat template may start with `<s>`. */
const PAGE = /^\s*<(!doctype|!--|\?xml|(html|head|meta|title|link|script|style|body|div)[\s/>])/i;

export class HtmlPage extends FileError {
  constructor(url: URL) {
    super("not-found", `${shown(url)}: the server sent an HTML page, not the file; check the address`);
  }
}

/** Whether a body that starts with these bytes is a page. */
export function isPage(start: Uint8Array): boolean {
  return PAGE.test(new TextDecoder().decode(start.subarray(0, SNIFFED_BYTES)));
}

/** A guess for the answer to `HEAD`, which has no body. Some servers give HTML's type to all that they do not know. */
export function claimsToBePage({ ok, headers }: Response): boolean {
  return ok && (headers.get("content-type") ?? "").startsWith("text/html");
}
