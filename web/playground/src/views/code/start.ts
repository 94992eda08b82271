// Starts a program's worker, on the page's own origin or in the sandbox.

import type { Listeners, Program } from "./protocol";
import { startInSandbox } from "./sandbox/frame";
import workerUrl from "./worker/main.ts?worker&url";

/** Gives the function that ends it. */
export function start(program: Program, listeners: Listeners): () => void {
  const script = new URL(workerUrl, location.href);
  if (program.isSandboxed) return startInSandbox(script, program, listeners);
  const worker = new Worker(script, { type: "module" });
  worker.onmessage = ({ data }) => listeners.onOutput(data);
  worker.onerror = (event) => {
    event.preventDefault();
    listeners.onFailure(event.message);
  };
  worker.postMessage(program);
  return () => worker.terminate();
}
