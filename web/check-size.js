// Holds each entry point of the built package to its size, gzipped, with every file that it can load.

import { readdirSync, readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

const DIST = new URL("package/dist/", import.meta.url);
const ENTRIES = [
  { name: "brainfloat", limit: 400_000, files: ["index.js", "tensors.wasm"] },
  { name: "brainfloat/models", limit: 1_900_000, files: ["models.js", "models.wasm", "worker.js"] },
];

const chunks = readdirSync(DIST).filter((file) => /^shared-.*\.js$/.test(file));
for (const { name, limit, files } of ENTRIES) {
  let total = 0;
  for (const file of [...files, ...chunks]) total += gzipSync(readFileSync(new URL(file, DIST))).length;
  console.log(`${name}: ${total} bytes gzipped, of at most ${limit}`);
  if (total > limit) process.exitCode = 1;
}
