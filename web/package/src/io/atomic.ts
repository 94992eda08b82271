// Writes a file in Node so that no reader sees half of it.

import { system } from "../runtime/environment.js";

/** Has `make` complete the file `draft`, and then renames it to `target`. After a failure the draft stays. */
export async function writeAtomically(
  target: string,
  draft: string,
  make: (draft: string) => Promise<void>,
): Promise<void> {
  const { disk, path } = system();
  await disk.mkdir(path.dirname(target), { recursive: true });
  await make(draft);
  await disk.rename(draft, target);
}
