// A worker has no import map, so a program's imports are rewritten in its text.

import { type Import, init, parse } from "es-module-lexer";

/** Points each import whose name is in `addresses` at that address. Every line keeps its number. */
export async function redirectImports(code: string, addresses: Map<string, string>): Promise<string> {
  await init();
  let redirected = "";
  let copied = 0;
  for (const { type, specifier, start, end } of importsOf(code)) {
    const address = addresses.get(specifier ?? "");
    if (!address) continue;
    // Only a dynamic import's range includes the quotes.
    redirected += code.slice(copied, start) + (type === "dynamic" ? JSON.stringify(address) : address);
    copied = end;
  }
  return redirected + code.slice(copied);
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
