// A lock between Node's processes. Node has no `flock`, so it is a folder that its holder keeps touching.

import { onDisk } from "../../io/bytes.js";
import { sleep } from "../../io/retry.js";
import { system } from "../../runtime/environment.js";

const TOUCH_MS = 1000;
/** A lock that was not touched for this long was left by a process that was killed. */
const STALE_MS = 10_000;
const POLL_MS = 100;

/** Waits for the lock at `path`, and gives the function that frees it. */
export async function lock(path: string): Promise<() => void> {
  const { disk, fs } = system();
  await onDisk(path, async () => {
    while (!(await tryLock(path))) await sleep(POLL_MS);
  });
  const touch = () => void disk.utimes(path, new Date(), new Date()).catch(() => undefined);
  const touching = setInterval(touch, TOUCH_MS);
  return () => {
    clearInterval(touching);
    fs.rmSync(path, { recursive: true, force: true });
  };
}

async function tryLock(path: string): Promise<boolean> {
  const { disk, fs } = system();
  try {
    await disk.mkdir(path);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
  }
  const touched = fs.statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? Date.now();
  if (Math.abs(Date.now() - touched) > STALE_MS) fs.rmSync(path, { recursive: true, force: true });
  return false;
}
