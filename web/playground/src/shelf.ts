// Small records that stay on the visitor's device, as JSON in `localStorage`.

/**
 * Records of one kind. Each has a key of its own, so that two tabs do not overwrite each other's. The key holds the
 * format's version, so a page neither reads nor replaces what another version wrote.
 */
export class Shelf<T> {
  readonly #prefix: string;
  readonly #isValid: (record: Partial<T>) => boolean;

  constructor(kind: string, version: number, isValid: (record: Partial<T>) => boolean) {
    this.#prefix = `brainfloat-playground/${kind}/v${version}/`;
    this.#isValid = isValid;
  }

  /** A browser that forbids storage has no records. */
  ids(): string[] {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
      return keys.map((key) => key.slice(this.#prefix.length));
    } catch {
      return [];
    }
  }

  /** A record that is damaged counts as absent. */
  read(id: string): T | undefined {
    try {
      const record = JSON.parse(localStorage.getItem(this.#prefix + id) ?? "{}") as T;
      return this.#isValid(record) ? record : undefined;
    } catch {
      return undefined;
    }
  }

  /** Gives whether the record was kept. The storage may be full, or forbidden. */
  write(id: string, record: T): boolean {
    try {
      localStorage.setItem(this.#prefix + id, JSON.stringify(record));
      return true;
    } catch {
      return false;
    }
  }

  remove(id: string): void {
    localStorage.removeItem(this.#prefix + id);
  }
}
