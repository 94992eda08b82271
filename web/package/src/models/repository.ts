// Where a model lies on the Hugging Face Hub, or on a mirror of it.

import { fileIn } from "./source.js";

export interface Repository {
  /** The Hub's URL, with a slash at the end of its path. */
  endpoint: string;
  id: string;
  revision: string;
  /** Where the model lies in the repository: nothing, or a path that ends in a slash. */
  subfolder: string;
}

/** The model's folder at a revision, which is one segment even if it has slashes, as `refs/pr/1` does. */
export function folderAt({ endpoint, id, subfolder }: Repository, revision: string): URL {
  const root = new URL(endpoint);
  return fileIn(new URL(`${id}/resolve/${encodeURIComponent(revision)}/${root.search}`, root), subfolder);
}
