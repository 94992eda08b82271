// The visitor's adapters. They are kept on the device, or failing that until the page is closed.

import { changes } from "../changes";
import type { Source } from "../source";
import { type Adapter, withDatabase } from "./database";

export type { Adapter };

const { tell, watch } = changes();
/** The id of each model's adapter, by the key of its source. */
const choices = new Map<string, string>();

/** The newest is first. */
export let adapters: readonly Adapter[] = [];
/** Those that the browser would not store. */
export const unsaved = new Set<Adapter>();
/** Why the adapters of earlier visits could not be read. */
export let readError: unknown;
export { watch as watchShelf };

async function read(): Promise<void> {
  try {
    await withDatabase(async (database) => {
      adapters = (await database.getAll("adapters")).sort((a, b) => b.created - a.created);
      for (const { model, adapter } of await database.getAll("choices")) choices.set(model, adapter);
    });
  } catch (error) {
    const isLater = error instanceof DOMException && error.name === "VersionError";
    readError = isLater ? new Error("A later version of this page stored them. Reload the page.") : error;
  }
  tell();
}

const opened = read();

/** An adapter that has a name of its own, and is not on the shelf yet. */
export async function newAdapter(files: File[], origin: string): Promise<Adapter> {
  await opened;
  const last = Math.max(0, ...adapters.map(({ name }) => Number(/\d+$/.exec(name)?.[0] ?? 0)));
  const created = Date.now();
  const id = `${created}-${Math.random().toString(36).slice(2)}`;
  return { id, name: `Adapter ${last + 1}`, origin, created, files };
}

export async function keep(adapter: Adapter): Promise<void> {
  await withDatabase((database) => database.put("adapters", adapter)).catch(() => unsaved.add(adapter));
  // Unlike a model, an adapter cannot be downloaded again, so the browser is asked not to evict it.
  if (isSecureContext) navigator.storage.persist().catch(() => undefined);
  adapters = [adapter, ...adapters];
  tell();
}

export async function discard(adapter: Adapter): Promise<void> {
  if (!unsaved.has(adapter)) await withDatabase((database) => database.delete("adapters", adapter.id));
  unsaved.delete(adapter);
  adapters = adapters.filter((other) => other !== adapter);
  tell();
}

/** The adapter that the visitor last left on this model. */
export async function chosenFor({ key }: Source): Promise<Adapter | undefined> {
  await opened;
  return adapters.find(({ id }) => id === choices.get(key));
}

export async function rememberChoice({ key }: Source, adapter: Adapter | undefined): Promise<void> {
  if (adapter) choices.set(key, adapter.id);
  else choices.delete(key);
  // Without storage, the choice still holds for this visit.
  await withDatabase<unknown>((database) =>
    adapter ? database.put("choices", { model: key, adapter: adapter.id }) : database.delete("choices", key),
  ).catch(() => undefined);
}
