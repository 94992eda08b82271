// Keeps the autotuner's choices for the core. Pages and workers share the cache; losing it only costs a retune.

const CACHE = "brainfloat-tuning";

const key = (name: string) => `https://brainfloat.invalid/${name}`;

/** A browser does not name its driver, but its own version decides how shaders are compiled. */
export function browser(): string {
  return navigator.userAgent;
}

export async function loadTuning(name: string): Promise<string | undefined> {
  try {
    return await (await caches.match(key(name), { cacheName: CACHE }))?.text();
  } catch {
    return undefined;
  }
}

let saving: Promise<unknown> = Promise.resolve();

/** In order, so that the latest stays. */
export function saveTuning(name: string, text: string): void {
  const save = async () => (await caches.open(CACHE)).put(key(name), new Response(text));
  saving = saving.then(save).catch(() => undefined);
}
