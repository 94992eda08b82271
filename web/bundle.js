// Bundles web/package/src into web/package/dist, and holds each entry point to its size.

import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const shared = {
  absWorkingDir: `${import.meta.dirname}/package`,
  outdir: "dist",
  bundle: true,
  target: "es2022",
  minify: true,
  sourcemap: true,
  metafile: true,
};

// The entry points share a chunk, so that an error of one is an instance of the other's classes.
const { metafile } = await build({
  ...shared,
  entryPoints: { index: "src/index.ts", models: "src/models/index.ts" },
  format: "esm",
  splitting: true,
  chunkNames: "shared-[hash]",
});
// The worker imports nothing, so that a bundler only has to copy it.
await build({ ...shared, entryPoints: { worker: "src/models/worker.ts" }, format: "iife" });

for (const [name, limit, entry, ...assets] of [
  ["brainfloat", 400_000, "dist/index.js", "dist/tensors.wasm"],
  ["brainfloat/models", 1_900_000, "dist/models.js", "dist/models.wasm", "dist/worker.js"],
]) {
  const files = [entry, ...metafile.outputs[entry].imports.map(({ path }) => path), ...assets];
  const sizes = files.map((file) => gzipSync(readFileSync(`${shared.absWorkingDir}/${file}`)).length);
  const total = sizes.reduce((a, b) => a + b);
  console.log(`${name}: ${total} bytes gzipped, of at most ${limit}`);
  if (total > limit) process.exitCode = 1;
}
