// Values as text, as a console writes them.

import { Tensor } from "brainfloat";

const SHOWN_ITEMS = 100;
const MAX_DEPTH = 4;

/** `parents` are the objects that `value` lies in. */
function describe(value: unknown, parents: object[] = []): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${String(value)}n`;
  if (typeof value === "function") return `[Function ${value.name || "(anonymous)"}]`;
  if (Object.is(value, -0)) return "-0";
  if (typeof value !== "object" || value === null) return String(value);
  if (parents.includes(value)) return "[Circular]";
  return summary(value) ?? (parents.length < MAX_DEPTH ? contents(value, [...parents, value]) : "…");
}

/** For objects whose properties would say nothing. */
function summary(value: object): string | undefined {
  if (value instanceof Error) return `${value.name}: ${value.message}`;
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
  if (value instanceof RegExp || value instanceof URL) return String(value);
  if (value instanceof Promise) return "Promise (await it for the value)";
  if (value instanceof ArrayBuffer) return `ArrayBuffer of ${value.byteLength} bytes`;
  if (value instanceof File) return `File ${JSON.stringify(value.name)} of ${value.size} bytes`;
  if (value instanceof Blob) return `Blob of ${value.size} bytes`;
  if (value instanceof Tensor) {
    return `Tensor [${value.shape.join(", ")}] of ${value.dtype} (await its format() for the values)`;
  }
  return undefined;
}

function listed<Item>(items: Iterable<Item>, write: (item: Item) => string): string {
  const shown: string[] = [];
  for (const item of items) {
    if (shown.length === SHOWN_ITEMS) return `${shown.join(", ")}, …`;
    shown.push(write(item));
  }
  return shown.join(", ");
}

/** Only collections are walked, since reading an iterator would use it up. */
function contents(value: object, parents: object[]): string {
  const inner = (item: unknown) => describe(item, parents);
  const type = (value.constructor as { name?: string } | undefined)?.name || "Object";
  if (Array.isArray(value)) return `[${listed(value, inner)}]`;
  if (ArrayBuffer.isView(value) && Symbol.iterator in value)
    return `${type} [${listed(value as Uint8Array, inner)}]`;
  const items =
    value instanceof Map
      ? listed(value, ([key, item]) => `${inner(key)} => ${inner(item)}`)
      : value instanceof Set
        ? listed(value, inner)
        : listed(Object.entries(value), ([key, item]) => `${key}: ${inner(item)}`);
  return `${type === "Object" ? "" : `${type} `}${items ? `{ ${items} }` : "{}"}`;
}

const plain = (value: unknown) => (typeof value === "string" ? value : describe(value));
const whole = (value: unknown) => describe(typeof value === "bigint" ? value : Number.parseInt(plain(value)));

const SPECIFIERS: Record<string, (value: unknown) => string> = {
  "%s": plain,
  "%d": whole,
  "%i": whole,
  "%f": (value) => describe(Number.parseFloat(plain(value))),
  "%o": (value) => describe(value),
  "%O": (value) => describe(value),
  "%c": () => "",
};

/** The arguments of `console.log` as one text. A first string may have specifiers, such as `%d`, for the others. */
export function format(...values: unknown[]): string {
  const [first, ...rest] = values;
  if (typeof first !== "string" || rest.length === 0) return values.map(plain).join(" ");
  const filled = first.replace(/%./g, (specifier) => {
    const write = SPECIFIERS[specifier];
    if (specifier === "%%") return "%";
    return write && rest.length > 0 ? write(rest.shift()) : specifier;
  });
  return [filled, ...rest.map(plain)].join(" ");
}
