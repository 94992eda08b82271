// Runs one program at a time, and shows whether it is running, or how it ended.

import { backend } from "../../settings";
import { button } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { duration } from "../../ui/figures";
import type { Source } from "./drafts";
import { outputPane } from "./output";
import { isMessage, type Message } from "./protocol";
import { start } from "./start";

const NO_WORKER = "The worker did not load. Check the connection, and run again.";

/** `onFault` gets the line at which a program has failed. */
export function execution(onFault: (line: number) => void) {
  const output = outputPane();
  const status = h("span", { class: "hint", role: "status" });
  const stopButton = button("Stop", stop);
  let endWorker: (() => void) | undefined;

  function say(state: string, isRunning = false): void {
    fill(status, state);
    stopButton.disabled = !isRunning;
  }

  /** A finished program keeps its worker until this, since an event can still wake it. */
  function stop(): void {
    endWorker?.();
    endWorker = undefined;
    output.showProgress(undefined);
    if (!stopButton.disabled) say("Stopped");
  }

  function hear(message: Message): void {
    if (message.kind === "running") say("Running…", true);
    else if (message.kind === "finished") say(`Finished in ${duration(message.seconds)}`);
    else if (message.kind === "progress") output.showProgress(message.progress);
    else if (message.kind !== "failed") output.add(message);
    else {
      stop();
      say("Failed");
      if (message.line) onFault(message.line);
      output.showFailure(message.line ? `${message.text} (line ${message.line})` : message.text);
    }
  }

  /** `hint` stands in the empty pane. */
  function reset(hint?: string): void {
    stop();
    say("");
    output.clear(hint);
  }

  function run({ code, isSandboxed }: Source): void {
    reset();
    say("Running…", true);
    const mine = start(
      { code, backend: backend.value, isSandboxed },
      {
        onOutput: (data) => endWorker === mine && isMessage(data) && hear(data),
        onFailure: (text) => endWorker === mine && hear({ kind: "failed", text: text || NO_WORKER }),
      },
    );
    endWorker = mine;
  }

  const bar = h("div", "pane-bar spread", h("h2", "card-title", "Output"), status);
  return { element: h("section", "pane", bar, output.element), stopButton, run, stop, reset };
}
