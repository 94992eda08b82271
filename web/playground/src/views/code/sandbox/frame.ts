// Runs a worker in a sandboxed frame. Its origin is opaque, so it has no storage and cannot reach the site's.

import { h } from "../../../ui/dom";
import { messageOf } from "../../../ui/notice";
import type { Listeners } from "../protocol";
import preludeUrl from "./prelude.ts?worker&url";
import type { Start } from "./protocol";
import { serveSite } from "./site";

/** How long the frame may take to start a worker and report to the page. */
const PATIENCE_MS = 60_000;

/** Starts `script` there, and sends it `message`. Gives the function that ends it. */
export function startInSandbox(
  script: URL,
  message: unknown,
  { onOutput, onFailure }: Listeners,
): () => void {
  const frame = h("iframe", {
    src: "sandbox.html",
    sandbox: "allow-scripts",
    title: "Sandbox",
    hidden: true,
  });
  const worker = new MessageChannel();
  const site = new MessageChannel();
  const ending = new AbortController();
  const silence = setTimeout(onFailure, PATIENCE_MS, "The sandbox did not start. Run again.");

  worker.port1.onmessage = ({ data }: MessageEvent<{ output: unknown } | { failure: string }>) => {
    if ("output" in data) onOutput(data.output);
    else onFailure(data.failure);
  };
  // A worker's first act is to ask for its script.
  site.port1.addEventListener("message", () => clearTimeout(silence), { once: true });
  serveSite(site.port1, new URL(".", script), ending.signal);

  const start = async () => {
    const response = await fetch(preludeUrl, { signal: ending.signal });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const prelude = `data:text/javascript,${encodeURIComponent(await response.text())}`;
    const first: Start = { prelude, script: script.href };
    frame.contentWindow?.postMessage(first, "*", [worker.port2, site.port2]);
    worker.port1.postMessage(message);
  };
  frame.onload = () => {
    start().catch((error: unknown) => {
      clearTimeout(silence);
      onFailure(`The sandbox did not load (${messageOf(error)}). Check the connection, and run again.`);
    });
  };
  document.body.append(frame);

  return () => {
    clearTimeout(silence);
    ending.abort();
    worker.port1.close();
    site.port1.close();
    frame.remove();
  };
}
