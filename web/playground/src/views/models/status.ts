// How the page's model is doing.

import type { Progress } from "brainfloat/models";
import { backendName } from "../../shell/badge";
import { button } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { facts, progress, tag } from "../../ui/layout";
import { detail, failure, notice, sentence } from "../../ui/notice";
import { mayEndRun, reload } from "./consent";
import { memory, type Ready, state, unload, watch } from "./session";

export function progressOf(step: Progress | undefined): HTMLElement {
  if (!step) return progress("Starting the model runtime…");
  const doing = step.phase === "download" ? `Downloading ${step.file}` : "Copying the weights to the device";
  const amount = step.total ? `${bytes(step.done)} of ${bytes(step.total)}` : bytes(step.done);
  return progress(`${doing}: ${amount}`, step.total ? step.done / step.total : undefined);
}

/** `message` is a warning of the package's that starts with "waiting". */
export function waitOf(message: string): HTMLElement {
  if (message.startsWith("waiting for another tab"))
    return progress("Waiting for another tab, which is loading this model…");
  const seconds = /^waiting (\d+) s/.exec(message)?.[1];
  return progress(
    seconds ? `The server is busy, and has asked for a wait of ${seconds} s…` : sentence(message),
  );
}

/** Any other warning is about the cache, or about the device. */
export function warningOf(message: string): HTMLElement {
  if (!/cached/.test(message)) return notice("warning", "Note.", sentence(message));
  const element = notice(
    "warning",
    "Not cached.",
    "The browser did not keep this download for the next visit.",
  );
  element.append(detail(message));
  return element;
}

function withoutLimit(): void {
  memory.value = "";
  void reload();
}

function described({ source, model, compress, adapter, warning }: Ready): Child {
  return [
    facts("list", {
      Model: source.name,
      Weights: [
        bytes(model.weightBytes),
        " in ",
        tag(model.device.dtype),
        compress !== "off" && `, ${compress}`,
      ],
      "Runs on": backendName(model.device),
      ...(adapter && { Adapter: adapter.name }),
    }),
    warning && warningOf(warning),
    button("Unload", () => {
      if (mayEndRun()) void unload();
    }),
  ];
}

export function modelStatus(): HTMLElement {
  const element = h("div", "stack model-status");
  // These stay in place as the progress changes, so that a click or the focus is not lost.
  const bar = h("div");
  const cancel = button("Cancel", () => void unload());
  watch(() => {
    if (state.phase === "loading") {
      fill(bar, state.waiting ? waitOf(state.waiting) : progressOf(state.progress));
      if (bar.parentElement !== element) fill(element, bar, cancel);
    } else if (state.phase === "failed") {
      const unlimited = !!memory.value && button("Remove the memory limit", withoutLimit);
      fill(
        element,
        failure("The model did not load.", state.error, () => void reload(), unlimited),
      );
    } else {
      fill(element, state.phase === "ready" && described(state));
    }
  });
  return element;
}
