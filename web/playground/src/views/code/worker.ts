// Runs one program as a module, with its imports pointed at what is bundled here.

import * as tensors from "brainfloat";
import * as models from "brainfloat/models";
import { plot, print, send, time } from "./helpers";
import { redirectImports } from "./imports";
import type { Program } from "./protocol";

const moduleOf = (code: string) => URL.createObjectURL(new Blob([code], { type: "text/javascript" }));

/** The package as it is, except that the page's back end is the default, and the sandbox has no cache. */
function libraries({ backend, isSandboxed }: Program): Record<string, object> {
  const createDevice: typeof tensors.createDevice = (options) =>
    tensors.createDevice({ backend, ...options });
  const loadModel: typeof models.loadModel = (source, options) =>
    models.loadModel(source, { backend, cache: !isSandboxed, ...options });
  return {
    brainfloat: { ...tensors, createDevice },
    "brainfloat/models": { ...models, loadModel },
    playground: { plot, time },
  };
}

/** Gives the address of the program as a module. */
async function link(program: Program): Promise<string> {
  const available = libraries(program);
  Object.assign(globalThis, { playgroundLibraries: available });
  const addresses = new Map<string, string>();
  for (const [name, library] of Object.entries(available)) {
    const names = Object.keys(library).join();
    addresses.set(name, moduleOf(`export const { ${names} } = playgroundLibraries["${name}"];`));
  }
  return moduleOf(await redirectImports(program.code, addresses));
}

function report(error: unknown, address: string): void {
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  const line = /^:(\d+)/.exec(stack.split(address)[1] ?? "")?.[1];
  print("error", error, ...(line ? [`(line ${line})`] : []));
}

onmessage = async ({ data: program }: MessageEvent<Program>) => {
  const address = await link(program);
  for (const kind of ["log", "info", "debug", "table", "warn", "error"] as const) {
    console[kind] = print.bind(null, kind === "warn" || kind === "error" ? kind : "log");
  }
  const uncaught = (event: ErrorEvent | PromiseRejectionEvent) => {
    event.preventDefault();
    report("reason" in event ? event.reason : event.error, address);
  };
  addEventListener("error", uncaught);
  addEventListener("unhandledrejection", uncaught);

  const start = performance.now();
  let failed = false;
  try {
    await import(/* @vite-ignore */ address);
  } catch (error) {
    report(error, address);
    failed = true;
  }
  send({ kind: "end", seconds: (performance.now() - start) / 1000, failed });
};
