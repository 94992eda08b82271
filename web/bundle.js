// Bundles web/package/src into web/package/dist.

import { build } from "esbuild";

const shared = {
  absWorkingDir: `${import.meta.dirname}/package`,
  outdir: "dist",
  bundle: true,
  target: "es2022",
  minify: true,
  sourcemap: true,
};

// The entry points share a chunk, so that an error of one is an instance of the other's classes.
await build({
  ...shared,
  entryPoints: { index: "src/index.ts", models: "src/models/index.ts" },
  format: "esm",
  splitting: true,
  chunkNames: "shared-[hash]",
});
// The worker imports nothing, so that a bundler only has to copy it.
await build({ ...shared, entryPoints: { worker: "src/models/worker.ts" }, format: "iife" });
