// Bundles web/package/src into web/package/dist.

import { readFileSync } from "node:fs";
import { join } from "node:path";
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
// The build with models has the tensors' exports too, so this entry point takes it in place of theirs.
const oneWasm = {
  name: "one-wasm",
  /** @param {import("esbuild").PluginBuild} plugin */
  setup(plugin) {
    plugin.onLoad({ filter: /tensors[\\/]start\.ts$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replace("./tensors.wasm", "./models.wasm"),
      loader: "ts",
    }));
    plugin.onResolve({ filter: /generated\/tensors\.js$/ }, () => ({
      path: join(shared.absWorkingDir, "src/generated/models.js"),
    }));
  },
};
await build({ ...shared, entryPoints: { all: "src/all.ts" }, format: "esm", plugins: [oneWasm] });
// The worker imports nothing, so that a bundler only has to copy it.
await build({ ...shared, entryPoints: { worker: "src/models/worker.ts" }, format: "iife" });
