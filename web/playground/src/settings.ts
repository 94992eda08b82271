// Settings live in the URL's query, so that a link reproduces what its sender saw. A default is left out.

const query = new URLSearchParams(location.search);
let fragment = location.hash;
let pending: ReturnType<typeof setTimeout> | undefined;

export interface Setting<T> {
  value: T;
}

/** This page's address, with `changes` to its settings. An empty value removes one. */
export function address(changes: Record<string, string> = {}): string {
  const changed = new URLSearchParams(query);
  for (const [key, value] of Object.entries(changes)) put(changed, key, value || undefined);
  const search = changed.toString().replaceAll("%2F", "/");
  return location.pathname + (search && `?${search}`) + fragment;
}

function put(parameters: URLSearchParams, key: string, value: string | undefined): void {
  if (value === undefined) parameters.delete(key);
  else parameters.set(key, value);
}

/** Browsers limit how often the address may change, and a slider moves faster than that. */
function publish(): void {
  clearTimeout(pending);
  pending = setTimeout(() => history.replaceState(history.state, "", address()), 150);
}

function setting<T extends string | number>(
  key: string,
  initial: T,
  parse: (text: string) => T | undefined,
): Setting<T> {
  return {
    get value() {
      const text = query.get(key);
      return (text === null ? undefined : parse(text)) ?? initial;
    },
    set value(value) {
      put(query, key, value === initial ? undefined : String(value));
      publish();
    },
  };
}

export function text(key: string, initial: string): Setting<string> {
  return setting(key, initial, (text) => text);
}

export function choice<const T extends string>(key: string, options: readonly T[], initial: T): Setting<T> {
  return setting(key, initial, (text) => options.find((option) => option === text.toLowerCase()));
}

/** One of the positive `stops`. A link with another number gets the nearest by ratio. */
export function stop(key: string, stops: readonly number[], initial: number): Setting<number> {
  return setting(key, initial, (text) => {
    const distance = (stop: number) => Math.abs(Math.log(stop / Number(text)));
    const nearest = stops.reduce((best, stop) => (distance(stop) < distance(best) ? stop : best));
    return Number.isFinite(distance(nearest)) ? nearest : undefined;
  });
}

/** What follows the `#`, which no server is sent. */
export const hash: Setting<string> = {
  get value() {
    return fragment.slice(1);
  },
  set value(value) {
    fragment = value && `#${value}`;
    publish();
  },
};

/** An address without its query and its password, which may be secrets. */
export function withoutSecrets(address: string): string {
  return address.replace(/^([^/?#]*\/\/)?[^/?#]*@/, "$1").replace(/[?#].*/s, "");
}

/** The model that a link names under `key`. Its secrets serve this visit, and leave the address at once. */
function linked(key: string): string {
  const given = query.get(key) ?? "";
  if (given !== withoutSecrets(given)) {
    query.set(key, withoutSecrets(given));
    history.replaceState(history.state, "", address());
  }
  return given;
}

export const linkedModel = linked("model");
export const model = text("model", "");

export const DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2";
export const linkedEmbedder = linked("embedder") || DEFAULT_EMBEDDER;
export const embedder = text("embedder", DEFAULT_EMBEDDER);

export const backend = choice("backend", ["auto", "gpu", "cpu"], "auto");
