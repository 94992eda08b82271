// Playwright drives only its own build of Firefox, so the tests go through Puppeteer and WebDriver BiDi.

import { type Browser, launch } from "puppeteer-core";

export function launchFirefox(extraPrefsFirefox: Record<string, boolean> = {}): Promise<Browser> {
  const executablePath = process.env.FIREFOX;
  if (!executablePath) throw new Error("set FIREFOX to the path of a Firefox, as scripts/test --full does");
  // A software adapter compiles shaders for longer than Puppeteer would wait. The test's own limit still holds.
  return launch({ browser: "firefox", executablePath, extraPrefsFirefox, protocolTimeout: 600_000 });
}
