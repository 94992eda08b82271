import { defineConfig } from "@playwright/test";
import { FULL } from "./tests/mode";
import type { Settings } from "./tests/page";

/** The browser that CHROMIUM names, or else Playwright's own full build. */
export function chromium(...flags: string[]) {
  const executablePath = process.env.CHROMIUM || undefined;
  const args = ["--disable-quic", "--js-flags=--expose-gc", ...flags];
  return { channel: "chromium", launchOptions: { executablePath, args } };
}

// A test runs in both browsers, unless its tag names one. A test that hardly depends on the back end has the tag
// @once, and runs with WebGPU only in a full run.
export default defineConfig<Settings>({
  testDir: "tests",
  testIgnore: FULL ? [] : ["**/full/**"],
  reporter: "list",
  forbidOnly: true,
  workers: 2,
  timeout: 600_000, // a software adapter compiles shaders slowly
  projects: [
    {
      name: "webgpu",
      grepInvert: FULL ? /@no-webgpu/ : /@no-webgpu|@once/,
      use: { ...chromium("--enable-unsafe-webgpu"), webgpu: true },
    },
    { name: "no-webgpu", grepInvert: /@webgpu/, use: { ...chromium("--disable-gpu"), webgpu: false } },
  ],
});
