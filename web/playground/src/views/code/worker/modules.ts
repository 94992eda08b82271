// Makes modules of a program and of its libraries. A worker has no import map, so imports are rewritten in the text.

import { type Import, init, parse } from "es-module-lexer";
import { track } from "./activity";

/** The address of each module that was made here, by its name. */
const addresses = new Map<string, string>();
const PROGRAM = "program.js";

/** An import that names no module. The browser's own message has no line, and advises a relative path. */
export class ImportError extends Error {
  override name = "ImportError";
  line: number | undefined;
}

function define(name: string, code: string): string {
  const address = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  addresses.set(name, address);
  return address;
}

function resolve(specifier: string, line?: number): string {
  const address = addresses.get(specifier) ?? (URL.canParse(specifier) && specifier);
  if (address) return address;
  const names = [...addresses.keys()].filter((name) => name !== PROGRAM).map((name) => `"${name}"`);
  const advice = `A program can import ${names.join(", ")} or a whole URL.`;
  throw Object.assign(new ImportError(`There is no module "${specifier}". ${advice}`), { line });
}

/** Stands in for a program's `import()`. */
async function load(specifier: unknown): Promise<unknown> {
  return track(import(/* @vite-ignore */ resolve(String(specifier))));
}

/** A program that cannot be read has none. The browser then reports its syntax error, in better words. */
function importsOf(code: string): readonly Import[] {
  try {
    const [imports] = parse(code);
    return imports;
  } catch {
    return [];
  }
}

/** Every line keeps its number. */
function redirectImports(code: string): string {
  let [redirected, copied] = ["", 0];
  const replace = (start: number, end: number, text: string) => {
    redirected += code.slice(copied, start) + text;
    copied = end;
  };
  for (const found of importsOf(code)) {
    const { start, end, importStart } = found;
    if (found.type === "import-meta") continue;
    if (found.type !== "dynamic")
      replace(start, end, resolve(found.specifier, code.slice(0, start).split("\n").length));
    // Only a file at a URL is imported with attributes.
    else if (found.attributesStart < 0)
      replace(importStart, importStart + "import".length, "playgroundModules.load");
  }
  return redirected + code.slice(copied);
}

/** Runs `code`, which can import the `libraries` by their names. */
export async function runModule(code: string, libraries: Record<string, object>): Promise<void> {
  Object.assign(globalThis, { playgroundModules: { libraries, load } });
  for (const [name, library] of Object.entries(libraries)) {
    define(name, `export const { ${Object.keys(library).join()} } = playgroundModules.libraries["${name}"];`);
  }
  await init();
  await import(/* @vite-ignore */ define(PROGRAM, redirectImports(code)));
}

/** `text`, with the name of each module in place of its address. */
export function withNames(text: string): string {
  return [...addresses].reduce((named, [name, address]) => named.replaceAll(address, name), text);
}

/** The program's first line among `places`, which are written as in a stack trace. */
export function lineAmong(places: string): number | undefined {
  const [, after = ""] = withNames(places).split(`${PROGRAM}:`);
  return Number.parseInt(after) || undefined;
}
