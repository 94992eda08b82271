// Which files may import which. Imports of types count too.

import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "@playwright/test";
import ts from "typescript";
import { inRepository } from "./page";

/** The package's folders. Each imports only from itself and from those before it. */
const LAYERS = ["runtime", "generated", "io", "tensors", "nn", "models", "index.ts", "all.ts"];

/** Each TypeScript file under `folder` and what it imports, with relative paths resolved within the folder. */
function importsUnder(folder: string): Map<string, string[]> {
  const imports = new Map<string, string[]>();
  for (const file of readdirSync(inRepository(folder), { recursive: true, encoding: "utf8" })) {
    if (!file.endsWith(".ts")) continue;
    const { importedFiles } = ts.preProcessFile(readFileSync(inRepository(`${folder}/${file}`), "utf8"));
    const resolve = (name: string) =>
      name.startsWith(".") ? posix.join(posix.dirname(file), name).replace(/\.js$/, ".ts") : `npm:${name}`;
    imports.set(
      file,
      importedFiles.map(({ fileName }) => resolve(fileName)),
    );
  }
  return imports;
}

/** The imports for which `matches` holds, in words. */
function importsWhere(imports: Map<string, string[]>, matches: (file: string, target: string) => boolean) {
  return [...imports].flatMap(([file, targets]) =>
    targets.filter((target) => matches(file, target)).map((target) => `${file} imports ${target}`),
  );
}

test.describe("imports", { tag: "@no-webgpu" }, () => {
  test("run one way between the package's folders", () => {
    const imports = importsUnder("web/package/src");
    const layerOf = (file: string) => LAYERS.indexOf(file.replace(/\/.*/, ""));
    expect([...imports.keys()].filter((file) => layerOf(file) < 0)).toEqual([]);
    expect(importsWhere(imports, (file, target) => layerOf(target) > layerOf(file))).toEqual([]);
  });

  test("form no cycle in the package", () => {
    const imports = importsUnder("web/package/src");
    const reachedFrom = (start: string) => {
      const reached = new Set([start]);
      for (const file of reached) imports.get(file)?.forEach((target) => reached.add(target));
      return reached;
    };
    expect(reachedFrom("index.ts")).toContain("runtime/errors.ts");
    expect(importsWhere(imports, (file, target) => reachedFrom(target).has(file))).toEqual([]);
  });

  test("reach the package from the playground only through its public entries", () => {
    const imports = importsUnder("web/playground/src");
    const entries = ["npm:brainfloat", "npm:brainfloat/models", "npm:brainfloat/package.json"];
    const leadsToPackage = (target: string) =>
      target.startsWith("npm:brainfloat") || target.startsWith("../../package/");
    const used = new Set([...imports.values()].flat().filter(leadsToPackage));
    expect([...used].sort()).toEqual(entries);
  });
});
