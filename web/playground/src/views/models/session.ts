// The one model that the page holds. Models chats with it, and Train fine-tunes it.

import { loadModel, type Model, type Progress } from "brainfloat/models";
import { wasStopped } from "../../jobs/runner";
import { backend, choice, text } from "../../settings";

export interface Source {
  name: string;
  /** A Hub id, a folder's URL, or the files of a folder. */
  place: string | File[];
}

export type State =
  | { phase: "none" }
  | { phase: "loading"; source: Source; progress?: Progress; warning?: string }
  | { phase: "failed"; source: Source; error: unknown }
  | { phase: "ready"; source: Source; model: Model; adapter?: File[]; warning?: string };

/** How weights, the KV cache and activations are all stored: a fair comparison sets them alike. */
export const format = choice("format", ["bf16", "f16", "f32"], "bf16");
export const compress = choice("compress", ["off", "lossless", "q8", "q4"], "off");
/** The most megabytes that a model may take. */
export const memory = text("memory", "");

const listeners = new Set<() => void>();
let loading: AbortController | undefined;
let adapterInUse: File[] | undefined;
let endTraining: (() => Promise<unknown>) | undefined;

export let state: State = { phase: "none" };

function enter(next: State): void {
  state = next;
  for (const listener of listeners) listener();
}

/** Calls `listener` now, and after each change of `state`. */
export function watch(listener: () => void): void {
  listeners.add(listener);
  listener();
}

/** Has `end` called and awaited before the model is freed, so that a run can save its adapter. */
export function beforeUnload(end: typeof endTraining): void {
  endTraining = end;
}

/** Frees the model, or gives up loading it. A download resumes at the next load. */
export function unload(): void {
  loading?.abort();
  if (state.phase === "ready") {
    const { model } = state;
    if (endTraining) void endTraining().finally(() => model.dispose());
    else model.dispose();
  }
  enter({ phase: "none" });
}

export async function load(source: Source, adapter?: File[]): Promise<void> {
  unload();
  const { signal } = (loading = new AbortController());
  let warning: string | undefined;
  adapterInUse = adapter;
  enter({ phase: "loading", source });
  try {
    const model = await loadModel(source.place, {
      backend: backend.value,
      dtype: format.value,
      activations: format.value,
      ...(compress.value !== "off" && { compress: compress.value }),
      ...(Number(memory.value) > 0 && { memoryLimit: Math.round(Number(memory.value) * 1e6) }),
      ...(adapter && { lora: adapter }),
      signal,
      onProgress: (progress) => enter({ phase: "loading", source, progress }),
      onWarning(message) {
        enter({ phase: "loading", source, warning: message });
        // A wait is over once the model has loaded.
        if (!message.startsWith("waiting")) warning = message;
      },
    });
    enter({ phase: "ready", source, model, adapter, warning });
  } catch (error) {
    if (!wasStopped(error)) enter({ phase: "failed", source, error });
  }
}

/** Loads the same model again: in another format, or after a failure. */
export function reload(): void {
  if (state.phase !== "none") void load(state.source, adapterInUse);
}

/** Puts an adapter on the loaded model, or with `null` takes it off. The weights stay where they are. */
export async function setAdapter(adapter: File[] | null): Promise<void> {
  const before = state;
  if (before.phase !== "ready" || before.adapter === (adapter ?? undefined)) return;
  await before.model.setLora(adapter);
  if (state === before) enter({ ...before, adapter: (adapterInUse = adapter ?? undefined) });
}
