// Holds each entry point of the built package to its size, gzipped, with every file that it can load.

import { readdirSync, readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

const DIST = new URL("package/dist/", import.meta.url);
const chunks = readdirSync(DIST).filter((file) => /^shared-.*\.js$/.test(file));
const ENTRIES = [
  { name: "brainfloat", limit: 440_000, files: ["index.js", "tensors.wasm", ...chunks] },
  {
    name: "brainfloat/models",
    limit: 2_150_000,
    files: ["models.js", "models.wasm", "worker.js", ...chunks],
  },
  { name: "brainfloat/all", limit: 2_150_000, files: ["all.js", "models.wasm", "worker.js"] },
];

for (const { name, limit, files } of ENTRIES) {
  let total = 0;
  for (const file of files) total += gzipSync(readFileSync(new URL(file, DIST))).length;
  console.log(`${name}: ${total} bytes gzipped, of at most ${limit}`);
  if (total > limit) process.exitCode = 1;
}
