// Asks a server about a model's files, and downloads only the small ones that list others.

import { claimsToBePage } from "../io/html.js";
import { type Access, bodyOf, confirmsAbsence, discard, refusal, request, sizeOf } from "../io/request.js";
import { node, shown } from "../runtime/environment.js";
import { Hub } from "./hub.js";
import type { Reader } from "./inventory.js";
import type { Folder } from "./place.js";
import { folderAt } from "./repository.js";
import { fileIn } from "./source.js";
import { stampOf } from "./transfer.js";

export async function survey({ url, repository }: Folder, access: Access): Promise<Reader> {
  const plain = onServer(new URL(url), access);
  const hub = repository && new Hub(repository, access);
  const commit = await hub?.commit("config.json");
  if (!repository || !hub || !commit) return plain;
  const pinned = onServer(folderAt(repository, commit), access);
  return {
    describe: (file) => plain.describe(file),
    async stat(file) {
      // A browser hides the headers that give a file's size, so it reads the listing.
      const found = await (node() ? hub.lookUp(commit, file) : hub.listed(commit, file));
      if (found?.exists === false) return undefined;
      const { size = NaN, etag } = found?.content ?? {};
      return Number.isSafeInteger(size) ? { size, version: etag } : pinned.stat(file);
    },
    read: (file) => pinned.read(file),
  };
}

function onServer(folder: URL, access: Access): Reader {
  return {
    describe: (file) => shown(fileIn(folder, file)),
    async stat(file) {
      const url = fileIn(folder, file);
      const response = await request(url, { ...access, method: "HEAD" });
      // Some servers take only GET, and some answer for any missing file with their page.
      if (response.status === 405 || response.status === 501) return { size: NaN };
      if (claimsToBePage(response) || confirmsAbsence(response)) return undefined;
      // A bucket refuses what it lacks, so only the first file's refusal is an error.
      if (response.status === 403 && file !== "config.json") return undefined;
      if (!response.ok) throw refusal(url, response, access);
      // Text is often compressed on the fly, with no length, and is little beside the weights.
      const size = sizeOf(response, 0) ?? (file.endsWith(".json") ? 0 : NaN);
      return { size, version: stampOf(response, 0) };
    },
    async read(file) {
      const url = fileIn(folder, file);
      const response = await request(url, access);
      if (response.ok) return new Uint8Array(await bodyOf(url, response, "arrayBuffer"));
      // A server that takes only GET has not yet said whether it has the file.
      if (!confirmsAbsence(response) && response.status !== 403) throw refusal(url, response, access);
      discard(response);
      return undefined;
    },
  };
}
