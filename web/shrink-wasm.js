// Rearranges a wasm file and its JavaScript glue so that they compress better, and behave as before.
// usage: node shrink-wasm.js WASM GLUE

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";

const CODE_SECTION = 10;
/** Functions are compared by their runs of this many bytes. */
const RUN = 5;
/** A run that more functions share says nothing about any of them. */
const MOST_OWNERS = 200;
/** A function's pull on the next ones fades over this many bytes, as gzip prefers near matches. */
const REACH = 8000;

/** The code of each function that the module defines. */
function bodiesOf(wasm) {
  let at = 8;
  function number() {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      value |= (wasm[at] & 127) << shift;
      if (wasm[at++] < 128) return value;
    }
  }
  function item() {
    const length = number();
    at += length;
    return wasm.subarray(at - length, at);
  }
  while (wasm[at++] !== CODE_SECTION) item();
  number();
  return Array.from({ length: number() }, item);
}

/** The functions' indices, each followed by the one that has most in common with those just before it. */
function orderOf(bodies) {
  const owners = new Map();
  const runs = bodies.map((body, index) => {
    const own = new Set();
    for (let at = 0; at + RUN <= body.length; at++) own.add(body.readUIntLE(at, RUN));
    for (const run of own) {
      if (!owners.has(run)) owners.set(run, []);
      owners.get(run).push(index);
    }
    return own;
  });
  const pull = new Float64Array(bodies.length);
  const left = new Set(bodies.keys());
  const order = [];
  let next = 0;
  while (left.delete(next)) {
    order.push(next);
    const fading = Math.exp(-bodies[next].length / REACH);
    for (const run of runs[next]) {
      const sharers = owners.get(run);
      if (sharers.length < MOST_OWNERS)
        for (const index of sharers) pull[index] += 1 / sharers.length / fading;
    }
    let best = -1;
    for (const index of left) {
      pull[index] *= fading;
      const score = pull[index] / Math.sqrt(bodies[index].length + 20);
      if (score > best) [best, next] = [score, index];
    }
  }
  return order;
}

/** A section that names each function by its place in `order`. */
function nameSection(order, imports) {
  const number = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...number(value >> 7)]);
  const item = (bytes) => [...number(bytes.length), ...bytes];
  const names = [];
  order.forEach((index, place) => {
    names[index] = [...number(imports + index), ...item(Buffer.from(String(place).padStart(6, "0")))];
  });
  const functionNames = [1, ...item([...number(names.length), ...names.flat()])];
  return Buffer.from([0, ...item([...item(Buffer.from("name")), ...functionNames])]);
}

const [wasmPath, gluePath] = process.argv.slice(2);
const wasm = readFileSync(wasmPath);
const imports = WebAssembly.Module.imports(new WebAssembly.Module(wasm));
const functions = imports.filter(({ kind }) => kind === "function");
writeFileSync(wasmPath, Buffer.concat([wasm, nameSection(orderOf(bodiesOf(wasm)), functions.length)]));
execFileSync("wasm-opt", ["--reorder-functions-by-name", "--strip-debug", wasmPath, "--output", wasmPath]);

// An import's name ends in a hash, which does not compress. A count of the same length keeps it unique.
const counts = new Map();
const plain = new Map();
for (const { name } of functions) {
  const stem = name.replace(/[0-9a-f]{16}$/, "");
  counts.set(stem, (counts.get(stem) ?? 0) + 1);
  if (stem !== name) plain.set(name, stem + String(counts.get(stem)).padStart(16, "0"));
}
for (const path of [wasmPath, gluePath]) {
  const text = readFileSync(path, "latin1");
  const renamed = text.replace(/__wb\w+?_[0-9a-f]{16}/g, (name) => plain.get(name) ?? name);
  writeFileSync(path, renamed, "latin1");
}
