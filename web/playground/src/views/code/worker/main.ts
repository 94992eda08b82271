// Runs one program. As in Node, it goes on while it waits for anything, and an error that it does not catch ends it.

import type { Message, Program } from "../protocol";
import { track, trackBrowser } from "./activity";
import { redirectConsole, textOf } from "./console";
import { libraries } from "./libraries";
import { ImportError, lineAmong, runModule } from "./modules";

/** A syntax error has no stack. The browser tells its line only to a listener, once it is reported as uncaught. */
function onError(event: ErrorEvent): void {
  event.preventDefault();
  const error: unknown = event.error;
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  const line = error instanceof ImportError ? error.line : undefined;
  const places = `${stack}\n${event.filename}:${event.lineno}`;
  postMessage({ kind: "failed", text: textOf(error), line: line ?? lineAmong(places) } satisfies Message);
}

onmessage = ({ data: program }: MessageEvent<Program>) => {
  // The package's own calls may not crowd the program's out of a stack.
  Object.assign(Error, { stackTraceLimit: 50 });
  addEventListener("error", onError);
  addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    reportError(event.reason);
  });
  redirectConsole();
  trackBrowser();
  void track(runModule(program.code, libraries(program)).catch(reportError));
};
