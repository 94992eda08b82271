// Whether a folder on a server without commits is still what the cache holds.

import { HtmlPage, isPage } from "../../io/html.js";
import {
  type Access,
  chunksOf,
  confirmsAbsence,
  discard,
  paced,
  refusal,
  request,
} from "../../io/request.js";
import { fileIn, REVALIDATION_MS } from "../source.js";
import { stampOf } from "../transfer.js";
import type { Manifest } from "./layout.js";

/** Throws if the server cannot tell, or no longer has `first`, the file that every load starts with. */
export async function isUnchanged(
  folder: URL,
  access: Access,
  first: string,
  manifest: Manifest | undefined,
): Promise<boolean> {
  const brief = { ...access, patienceMs: REVALIDATION_MS };
  const isSame = async (file: string) => {
    const url = fileIn(folder, file);
    const stamp = manifest?.files[file]?.stamp;
    const head = await request(url, { ...brief, method: "HEAD" });
    if (head.ok && stampOf(head, 0) === stamp) return true;
    // Some servers take only GET, and only a body tells a file from a page in its place.
    const response = confirmsAbsence(head) ? head : await request(url, brief);
    if (response.ok && !(await startsAsPage(url, response))) return stampOf(response, 0) === stamp;
    const isAbsent = response.ok || confirmsAbsence(response);
    if (!isAbsent || file === first) throw response.ok ? new HtmlPage(url) : refusal(url, response);
    discard(response);
    return stamp === undefined;
  };
  const files = manifest ? [...Object.keys(manifest.files), ...manifest.absent] : [first];
  const answers = await Promise.all(files.map(isSame));
  return !answers.includes(false);
}

async function startsAsPage(url: URL, response: Response): Promise<boolean> {
  for await (const chunk of chunksOf(paced(url, response))) return isPage(chunk);
  return false;
}
