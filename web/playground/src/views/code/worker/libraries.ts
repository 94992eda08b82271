// What a program can import.

import * as tensors from "brainfloat";
import * as models from "brainfloat/models";
import { bytes } from "../../../ui/figures";
import type { Loading, Message, Program } from "../protocol";
import { tracked, trackMethods } from "./activity";
import { plot, time } from "./helpers";

function loading(progress: models.Progress): Loading {
  const { done, total } = progress;
  const doing = progress.phase === "load" ? "Loading the weights" : `Downloading ${progress.file}`;
  return total
    ? { label: `${doing}: ${bytes(done)} of ${bytes(total)}`, share: done / total }
    : { label: `${doing}: ${bytes(done)}` };
}

/** The page shows how far the load has come. */
async function loadVisibly(source: models.ModelSource, options: models.LoadOptions): Promise<models.Model> {
  const show = (progress: Loading | undefined) =>
    postMessage({ kind: "progress", progress } satisfies Message);
  const onProgress = (progress: models.Progress) => {
    show(loading(progress));
    options.onProgress?.(progress);
  };
  show({ label: "Opening the model…" });
  try {
    return await models.loadModel(source, { ...options, onProgress });
  } finally {
    show(undefined);
  }
}

/** A program that waits for anything in the library counts as running. */
function watched(library: Record<string, unknown>): object {
  const exports = { ...library };
  for (const [name, value] of Object.entries(library)) {
    if (typeof value !== "function") continue;
    if (/^[A-Z]/.test(name)) trackMethods(value);
    else exports[name] = tracked(value);
  }
  return exports;
}

/** The package as it is, except that the page's back end is the default, and the sandbox has no cache. */
export function libraries({ backend, isSandboxed }: Program): Record<string, object> {
  const createDevice: typeof tensors.createDevice = (options) =>
    tensors.createDevice({ backend, ...options });
  const loadModel: typeof models.loadModel = (source, options) =>
    loadVisibly(source, { backend, cache: !isSandboxed, ...options });
  return {
    brainfloat: watched({ ...tensors, createDevice }),
    "brainfloat/models": watched({ ...models, loadModel }),
    playground: { plot, time },
  };
}
