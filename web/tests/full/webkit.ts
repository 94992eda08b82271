// Drives the system's WebKitGTK, which has Safari's JavaScript engine and Cache API, and no WebGPU.
// Under WebDriver it browses privately and forgets a cache that nothing has open, so a page fetches its work instead.

import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdirSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { defineGlobals } from "../page";
import { Server } from "../server";
import type { Evaluate } from "./portable";

/** Runs `work` in a new browser on a virtual display, with a page of `site`. What it stores stays in `profile`. */
export async function inWebKit(
  site: Server,
  profile: string,
  work: (evaluate: Evaluate) => Promise<void>,
): Promise<void> {
  const executable = process.env.WEBKIT;
  if (!executable) throw new Error("set WEBKIT to the path of a MiniBrowser, as scripts/test --full does");
  const page = new EventEmitter();
  const driver = await Server.start();
  driver.headers["access-control-allow-origin"] = "*";
  driver.intercept = (_, response, request) => page.emit("report", request, response);

  const url = `${site.origin}/full/remote.html?driver=${driver.origin}`;
  mkdirSync(profile, { recursive: true });
  const env = { ...process.env };
  for (const name of ["XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TMPDIR"]) env[name] = profile;
  const browser = spawn("xvfb-run", ["--auto-servernum", executable, url], {
    env,
    detached: true,
    stdio: "ignore",
  });
  const ended = once(browser, "exit");

  /** The page's next request. It has the last script's outcome, and its answer is the next script. */
  const report = async () => {
    const crashed = ended.then(() => Promise.reject(new Error("WebKit has exited")));
    const [request, response] = (await Promise.race([once(page, "report"), crashed])) as [
      IncomingMessage,
      ServerResponse,
    ];
    return { ...((await json(request)) as { value?: unknown; error?: string }), response };
  };
  try {
    let last = await report();
    const evaluate: Evaluate = async (script, argument) => {
      last.response.end(`(${String(script)})(${JSON.stringify(argument)})`);
      last = await report();
      if (last.error) throw new Error(`in WebKit: ${last.error}`);
      return last.value as never;
    };
    await evaluate(defineGlobals, { webgpu: false, dist: "/dist" });
    await work(evaluate);
  } finally {
    driver.close();
    // The display and the browser's processes are in this group.
    if (browser.pid && browser.exitCode === null) process.kill(-browser.pid);
    await ended;
  }
}
