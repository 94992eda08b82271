// How adapters are stored in the browser. A change to these records needs a new version, which upgrades the old ones.

import { type DBSchema, type IDBPDatabase, openDB } from "idb";

const [NAME, VERSION] = ["brainfloat-playground-adapters", 1];

export interface Adapter {
  id: string;
  name: string;
  /** Where it came from, in a few words. */
  origin: string;
  /** In milliseconds since 1970. */
  created: number;
  /** As PEFT or mlx-lm wrote them. */
  files: File[];
}

/** The adapter that the visitor has put on a model. `model` is the key of its source. */
export interface Choice {
  model: string;
  adapter: string;
}

interface Schema extends DBSchema {
  adapters: { key: string; value: Adapter };
  choices: { key: string; value: Choice };
}

export type Database = IDBPDatabase<Schema>;

/** It is open only during `work`, so that no idle tab holds up another's upgrade. */
export async function withDatabase<T>(work: (database: Database) => Promise<T>): Promise<T> {
  const database = await openDB<Schema>(NAME, VERSION, {
    upgrade(database) {
      database.createObjectStore("adapters", { keyPath: "id" });
      database.createObjectStore("choices", { keyPath: "model" });
    },
  });
  try {
    return await work(database);
  } finally {
    database.close();
  }
}
